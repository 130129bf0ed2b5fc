package main

// The command line: flags in any place, and words.

import (
	"slices"
	"strings"
	"unicode"
)

// flagCommands names the commands that take a flag, for the flags that not all take.
var flagCommands = map[string][]string{
	"j":             {"run", "revise"},
	"ask":           {"ideas"},
	"force":         {"init", "prd", "run", "next", "research", "plan", "implement", "critique", "pr", "complete"},
	"file":          {"ideas", "image"},
	"print":         {"image"},
	"watch":         {"status"},
	"after":         {"cancel"},
	"last":          {"revert"},
	"all":           {"clean"},
	"fix":           {"doctor"},
	"project-name":  {"init"},
	"description":   {"init"},
	"test-command":  {"init"},
	"build-command": {"init"},
	"lint-command":  {"init"},
}

// sandboxWords are the words that belong to a -sandbox before them.
var sandboxWords = []string{"fence", "docker", "sprite", "none"}

// parseArgs separates settings from words.
func parseArgs(args []string) (settings []setting, words []string, err error) {
	const dashedText = `^-+\s` // a prompt that starts with a list item or front matter
	flags := defaultOptions().commandLineFlags()
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		switch {
		case arg == "--":
			for _, word := range args {
				settings = append(settings, setting{name: "args", value: word})
			}
			return settings, words, nil
		case arg == "sprite" && len(words) == 0: // The rest is for the sprite CLI.
			return settings, append([]string{arg}, args...), nil
		case len(args) == 0 && slices.Equal(words, []string{"help"}): // Here a flag is the word to explain.
			words = append(words, arg)
		case arg == "-" || !strings.HasPrefix(arg, "-") || re(dashedText).MatchString(arg):
			words = append(words, arg)
		default:
			var s setting
			if s, args, err = parseFlag(flags, arg, args); err != nil {
				return nil, nil, err
			}
			settings = append(settings, s)
		}
	}
	return settings, words, nil
}

// parseFlag reads one flag, and returns the arguments that are left after its value.
func parseFlag(flags []option, arg string, args []string) (setting, []string, error) {
	const withNumber = `^([nj])(\d+)$` // as in make -j4
	name, value, joined := strings.Cut(strings.TrimPrefix(arg[1:], "-"), "=")
	if m := re(withNumber).FindStringSubmatch(name); m != nil {
		name = m[1]
		value = m[2]
		joined = true
	}
	f, known := findFlag(flags, name)
	if !known {
		hint := suggest(name, flagNames(flags), "-%s", "ralph help lists them; flags for the agent go after --")
		return setting{}, nil, usagef("unknown flag -%s\nhint: %s", name, hint)
	}

	bareSandbox := name == "sandbox" && !slices.Contains(sandboxWords, first(args))
	switch {
	case joined:
	case f.arg == "" || bareSandbox:
		value = "true"
	case len(args) == 0:
		return setting{}, nil, usagef("-%s needs a value\nhint: -%[1]s %s", name, f.arg)
	default:
		value = args[0]
		args = args[1:]
	}
	return setting{name: f.name(), value: value}, args, nil
}

// readBareWords reads words that come with no command: a number is -n, and one other
// is the prompt's file or, if it has a space and is no file, the prompt's text.
func (c *cli) readBareWords() error {
	const wholeNumber = `^\d+$`
	hasPrompt := c.opts.prompt != ""
	for _, word := range c.words {
		isFile := exists(pathFrom(c.opts.dir, word))
		switch {
		case re(wholeNumber).MatchString(word):
			c.settings = append(c.settings, setting{name: "n", value: word})
		case hasPrompt:
			return usagef("unexpected word %q\n"+
				"hint: ralph takes one prompt; quote its text, or a flag's value, if it has spaces", word)
		case word != "" && blank(word):
			return usagef("the prompt is empty\nhint: write down what the agent is to do")
		case !isFile && strings.ContainsFunc(word, unicode.IsSpace):
			c.promptText = word
			hasPrompt = true
		case isFile || word == "-" || strings.ContainsAny(word, "./"):
			c.settings = append(c.settings, setting{name: "prompt", value: word})
			hasPrompt = true
		default:
			hint := suggest(word, commandNames(), "ralph %s",
				`ralph -h lists the commands; a prompt's text goes in quotes: ralph "fix the login bug"`)
			return usagef("%q is no command and no file\nhint: %s", word, hint)
		}
	}
	c.words = nil
	return nil
}

// checkUsage refuses words and flags that do not suit the command.
func (cmd command) checkUsage(words []string, settings []setting) error {
	if len(words) == 0 && cmd.args == "ID" {
		return usagef("%s needs an id\nhint: ralph %[1]s %s", cmd.name, cmd.args)
	}
	if len(words) > 0 && !wordsFit(cmd.args, words) {
		return usagef("%s cannot take %s\nhint: ralph %[1]s %[3]s", cmd.name, quote(words...), cmd.args)
	}
	for _, s := range settings {
		if only := flagCommands[s.name]; only != nil && !slices.Contains(only, cmd.name) {
			return usagef("-%s does not apply here\nhint: it is for ralph %s", s.name, strings.Join(only, ", "))
		}
	}
	return nil
}

// wordsFit compares words with a command's synopsis, such as "[plan|build]" or "[ID] [N]".
func wordsFit(synopsis string, words []string) bool {
	if strings.HasSuffix(synopsis, "...") {
		return true
	}
	places := strings.Fields(synopsis)
	if len(words) > len(places) {
		return false
	}
	for i, word := range words {
		choices := strings.Split(strings.Trim(places[i], "[]"), "|")
		if len(choices) > 1 && !slices.Contains(choices, word) {
			return false
		}
	}
	return true
}
