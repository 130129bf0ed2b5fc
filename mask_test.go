package main

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestMaskerIgnoresWhereWritesEnd(t *testing.T) {
	set := new(secretSet).with([]string{
		"A_KEY=secret-ones", "B_KEY=secret-ones-and-more", "C_TOKEN=12345678", "D_SECRET=two\nlines here",
	})
	parts := [][2]string{
		{"secret-ones", "[hidden]"},
		{"secret-ones-and-more", "[hidden]"},
		{"x12345678y", "x[hidden]y"},
		{"two\nlines here", "[hidden]"},
		{`two\nlines here`, "[hidden]"},
		{"db://me:p@ss@host/a", "db://me:[hidden]@host/a"},
		{"redis://:12345678@host", "redis://:[hidden]@host"},
		{"https://ghp_0123456701234567x@host", "https://[hidden]@host"},
		{"secret-on", "secret-on"},
		{"http://host:80", "http://host:80"},
		{"me@host:", "me@host:"},
	}
	for seed := range uint64(2000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var text, want strings.Builder
		for range rng.IntN(8) {
			part := parts[rng.IntN(len(parts))]
			gap := []string{" ", "\n", `"`, "/"}[rng.IntN(4)]
			text.WriteString(gap + part[0])
			want.WriteString(gap + part[1])
		}

		var got bytes.Buffer
		m := &masker{to: &got, secrets: set}
		for rest := []byte(text.String()); len(rest) > 0; {
			n := min(len(rest), 1+rng.IntN(30))
			m.Write(rest[:n])
			rest = rest[n:]
		}
		m.flush()
		if got.String() != want.String() {
			t.Fatalf("seed %d: got %q, want %q", seed, &got, &want)
		}
	}
}
