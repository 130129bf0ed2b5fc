package main

// Properties of the decoders, and of the reader of reset times.

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

const doneSignal = "<promise>COMPLETE</promise>"

func TestStatedReset(t *testing.T) {
	utc := time.Date(2026, 12, 25, 10, 30, 20, 0, time.UTC)
	west := utc.In(time.FixedZone("west", -8*60*60))
	for _, c := range []struct {
		text string
		now  time.Time
		want string
	}{
		{"resets 12:22pm (UTC)", utc, "2026-12-25T12:22:00Z"},
		{"resets 12:22pm (UTC)", west, "2026-12-25T12:22:00Z"},
		{"resets 3am", utc, "2026-12-26T03:00:00Z"},
		{"resets 3am", west, "2026-12-25T11:00:00Z"},
		{"resets Dec 28, 9:42pm (UTC)", utc, "2026-12-28T21:42:00Z"},
		{"try again at 12:18 PM.", utc, "2026-12-25T12:18:00Z"},
		{"try again at 10:30 AM.", utc, "2026-12-25T10:30:00Z"},
		{"try again at Jan 1st, 2027 9:45 PM.", utc, "2027-01-01T21:45:00Z"},
		{"try again in 1 day 2 hours 5 minutes", utc, "2026-12-26T12:35:20Z"},
		{"reset in 2 hours and 5 minutes", utc, "2026-12-25T12:35:20Z"},
		{"Please retry in 40.5s", utc, "2026-12-25T10:31:00Z"},
		{"usage limit reached|1798201358", utc, "2026-12-25T12:22:38Z"},
		{"try again later", utc, "0001-01-01T00:00:00Z"},
	} {
		if got := statedReset(c.text, c.now).UTC().Format(time.RFC3339); got != c.want {
			t.Errorf("%q at %v: got %s, want %s", c.text, c.now, got, c.want)
		}
	}
}

func quietListener(p preset) *listener {
	return newListener(p, request{words: func([]byte) {}, doing: func(string) {}})
}

// decodeInPieces feeds a stream to a decoder in pieces of random sizes.
func decodeInPieces(p preset, stream []byte, lineMax int, rng *rand.Rand) reply {
	l := quietListener(p)
	l.lines.max = lineMax
	for len(stream) > 0 {
		n := 1 + rng.IntN(min(len(stream), 100))
		l.Write(stream[:n])
		stream = stream[n:]
	}
	l.close()
	return l.reply
}

func TestFinalMessageSurvivesAnySplitAndLength(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	pieces := []string{"a", "word", " ", "\n", "\t", `"`, "'", `\`, "é", "日本", "\x01", "<", "#", "=", "]", "{", ","}
	for range 500 {
		var text strings.Builder
		for range rng.IntN(3000) {
			text.WriteString(pieces[rng.IntN(len(pieces))])
		}
		text.WriteString("\n" + doneSignal)
		encoded, _ := json.Marshal(text.String())
		line := fmt.Appendf(nil, `{"result":%s,"type":"result"}`+"\n", encoded)

		if got := decodeInPieces(presets[0], line, 1<<20, rng).message; got != text.String() {
			t.Fatalf("got %q, want %q", got, text.String())
		}
		if got := decodeInPieces(presets[0], line, 512, rng).message; !strings.HasSuffix(got, "\n"+doneSignal) {
			t.Fatalf("%q has lost its end: %q", text.String(), got)
		}
	}
}

func TestRewindForgetsEverything(t *testing.T) {
	l := quietListener(presets[0])
	l.Write([]byte(`{"type":"result","is_error":true,"api_error_status":429}` + "\n"))
	for range 4 {
		l.Write([]byte(strings.Repeat("{", 1<<20)))
	}
	l.rewind()
	l.Write([]byte(`{"type":"system"}`))
	l.close()
	if l.reply.status != 0 || l.reply.result != noResult || l.watch.stage != agentWorking {
		t.Errorf("it remembers %+v, at stage %v", l.reply, l.watch.stage)
	}
}

func wantSoundDecoding(t *testing.T, p preset, stream []byte) {
	rng := rand.New(rand.NewPCG(1, 2))
	got := decodeInPieces(p, stream, 1<<20, rng)
	if again := decodeInPieces(p, stream, 1<<20, rng); again.message != got.message {
		t.Fatalf("%s: the split changed %q to %q", p.name, got.message, again.message)
	}
	decodeInPieces(p, stream, 64, rng)

	a := &agent{preset: p}
	if a.judge(got, 0, "", time.Now()).ending == succeeded && (got.failure != "" || got.message == "") {
		t.Fatalf("%s succeeded with the error %q and the message %q", p.name, got.failure, got.message)
	}
	// Control characters are dropped before the search, so they may split a signal.
	mayHoldSignal := regexp.MustCompile(`<promise>|[\x00-\x08\x0b-\x1f\x7f-\x9f]`).MatchString(got.message)
	if found, _ := findClaim(got.message, got.message, []string{doneSignal}); found != "" && !mayHoldSignal {
		t.Fatalf("found a claim in %q", got.message)
	}
}

func readCaptures(t testing.TB, prefix string) [][]byte {
	paths, _ := filepath.Glob("testdata/transcripts/" + prefix + "*")
	var captures [][]byte
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		captures = append(captures, data)
	}
	return captures
}

func TestEveryDecoderOnEveryCapture(t *testing.T) {
	captures := readCaptures(t, "")
	if len(captures) <= 30 {
		t.Fatalf("there are only %d captures", len(captures))
	}
	for _, capture := range captures {
		for _, p := range presets {
			wantSoundDecoding(t, p, capture)
		}
	}
}

// FuzzDecoders starts from pairs of captured events, since whole captures make it slow.
func FuzzDecoders(f *testing.F) {
	shortEvent := regexp.MustCompile(`(?m)^\{.{0,1000}\n`)
	for i, p := range presets {
		captures := readCaptures(f, p.name+"-")
		if len(captures) == 0 {
			captures = readCaptures(f, "claude-success")
		}
		for _, capture := range captures {
			for pair := range slices.Chunk(shortEvent.FindAllString(string(capture), -1), 2) {
				f.Add(uint8(i), []byte(strings.Join(pair, "")))
			}
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, stream []byte) {
		wantSoundDecoding(t, presets[int(which)%len(presets)], stream)
	})
}
