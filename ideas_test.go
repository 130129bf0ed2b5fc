package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestNoIdeaIsLost(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(4, 4))
	pieces := []string{"a", "word", " ", `"`, "'", `\`, "é", "日本", "<", "#", "=", "]", "{", ","}
	forms := []string{
		"%s\n",
		"- %s\n",
		"3. %s\n  more\n",
		"* [ ] %s\n\n",
		"## %s\nA paragraph.\n\n",
		"## %s\n\n```\n- code\n```\n\n",
	}
	for range 500 {
		var text strings.Builder
		var want []string
		for i := range rng.IntN(8) {
			title := fmt.Sprint("t", i)
			for range 5 {
				title += pieces[rng.IntN(len(pieces))]
			}
			title += "z"
			want = append(want, title)
			fmt.Fprintf(&text, forms[rng.IntN(len(forms))], title)
		}
		ideas, _, err := parseIdeas("ideas", text.String())
		if err != nil {
			t.Fatalf("%s\ngave %v", &text, err)
		}
		if !slices.EqualFunc(ideas, want, func(got idea, title string) bool { return got.Title == title }) {
			t.Fatalf("%s\ngave %q", &text, ideas)
		}
	}
}
