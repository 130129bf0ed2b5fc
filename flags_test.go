package main

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// flagInHelp matches a flag's line in "ralph help": its names, and what stands for its value.
var flagInHelp = regexp.MustCompile(`(?m)^  (-[\w-]+(?:, -[\w-]+)*)( \S+)?  `)

type documentedFlag struct {
	names      []string
	takesValue bool
}

func documentedFlags(t *testing.T) []documentedFlag {
	help := newScene(t).sh("ralph help")
	matches := flagInHelp.FindAllStringSubmatch(help, -1)
	if len(matches) == 0 || len(matches) != strings.Count(help, "\n  -") {
		t.Fatalf("could read only %d flags in:\n%s", len(matches), help)
	}
	var flags []documentedFlag
	for _, match := range matches {
		if match[1] == "-sandbox" {
			continue // Its value is optional, so the word after it matters.
		}
		names := strings.Split(match[1][1:], ", -")
		flags = append(flags, documentedFlag{names, match[2] != ""})
	}
	return flags
}

func TestFlagsReadTheSameInAnyFormAndOrder(t *testing.T) {
	t.Parallel()
	flags := documentedFlags(t)
	rng := rand.New(rand.NewPCG(5, 5))
	pick := func(list ...string) string { return list[rng.IntN(len(list))] }
	pieces := []string{"a", "word", " ", "\n", "\t", `"`, "'", `\`, "é", "日本", "\x01", "<", "#", "=", "]", "{", ","}
	for range 500 {
		var args, wantWords []string
		var want []setting
		for range rng.IntN(8) {
			value := pick("", "-")
			for range rng.IntN(4) {
				value += pick(pieces...)
			}
			f := flags[rng.IntN(len(flags))]
			name := pick("-", "--") + pick(f.names...)
			switch form := pick("word", "apart", "joined"); {
			case form == "word":
				args = append(args, "w"+value)
				wantWords = append(wantWords, "w"+value)
				continue
			case !f.takesValue:
				args = append(args, name)
				value = "true"
			case form == "apart":
				args = append(args, name, value)
			default:
				args = append(args, name+"="+value)
			}
			want = append(want, setting{name: f.names[0], value: value})
		}
		got, words, err := parseArgs(args)
		sameSetting := func(a, b setting) bool { return a.name == b.name && a.value == b.value }
		if err != nil || !slices.EqualFunc(got, want, sameSetting) || !slices.Equal(words, wantWords) {
			t.Fatalf("%q gave %v, %q, %v", args, got, words, err)
		}
	}
}
