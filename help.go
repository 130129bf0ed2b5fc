package main

// The commands that print what is built in: the help, in each of its forms, and the prompts.

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

func printUsage(*cli) error {
	return printData(fmt.Sprintf(embedded("usage.txt"), strings.Join(presetNames(), " ")))
}

func helpCommand(c *cli) error {
	switch first(c.words) {
	case "":
		return printData(helpPage(func(line string) string { return line }, helpTopic.row))
	case "man":
		return printData(manPage())
	case "bash":
		return printData(bashCompletion())
	}
	return explainWord(c.words[0])
}

// A helpTopic is a command, a flag or a key.
type helpTopic struct {
	id       string // such as "status", "-n" or "args =", which heads its lines in assets/examples.txt
	synopsis string
	meaning  string
}

func helpTopics() (all []helpTopic) {
	for _, cmd := range commands() {
		all = append(all, helpTopic{cmd.name, joinNonEmpty(" ", cmd.name, cmd.args), cmd.about})
	}
	for _, f := range defaultOptions().commandLineFlags() {
		meaning := joinNonEmpty(": ", strings.Join(flagCommands[f.name()], ", "), f.help)
		synopsis := joinNonEmpty(" ", "-"+strings.ReplaceAll(f.names, " ", ", -"), f.arg)
		all = append(all, helpTopic{"-" + f.name(), synopsis, meaning})
	}
	for _, f := range defaultOptions().configKeys() {
		all = append(all, helpTopic{f.name() + " =", f.name() + " = " + cmp.Or(f.arg, "BOOL"), f.help})
	}
	return all
}

func (t helpTopic) row() string {
	const left, right = 26, 50
	indent := "\n" + strings.Repeat(" ", left+4)
	meaning := strings.ReplaceAll(wrap(t.meaning, right), "\n  ", indent)
	if len(t.synopsis) > left {
		return "  " + t.synopsis + indent + meaning + "\n"
	}
	return fmt.Sprintf("  %-*s  %s\n", left, t.synopsis, meaning)
}

// example gives the indented lines below the topic's id in assets/examples.txt.
func (t helpTopic) example() string {
	_, below, _ := strings.Cut("\n"+embedded("examples.txt"), "\n"+t.id+"\n")
	return re(`^( .*\n)*`).FindString(below)
}

// helpPage formats assets/help.txt. There, a line that starts with @ stands for the
// topics whose ids match its patterns, less those that are already on the page.
func helpPage(prose func(line string) string, entry func(helpTopic) string) (page string) {
	left := helpTopics()
	text := fill(embedded("help.txt"), map[string]string{"presets": strings.Join(presetNames(), " ")})
	for line := range strings.Lines(text) {
		patterns, isList := strings.CutPrefix(line, "@")
		if !isList {
			page += prose(line)
			continue
		}
		for _, pattern := range strings.Fields(patterns) {
			left = slices.DeleteFunc(left, func(t helpTopic) bool {
				matches, _ := path.Match(pattern, t.id)
				if matches {
					page += entry(t)
				}
				return matches
			})
		}
	}
	return page
}

// manPage is the help, and each topic's example, in roff.
func manPage() string {
	const heading = `^[A-Z][^.]*:\n`
	escape := strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "~", `\(ti`).Replace
	prose := func(line string) string {
		switch {
		case blank(line):
			return ".PP\n"
		case re(heading).MatchString(line):
			return ".SH " + strings.ToUpper(strings.Replace(line, ":", "", 1))
		case strings.HasPrefix(line, " "):
			return escape(line)
		}
		return `\&` + escape(line) // Without \&, roff takes a line that starts with a dot for a request.
	}
	entry := func(t helpTopic) string {
		return fmt.Sprintf(".TP 4\n\\fB%s\\fR\n\\&%s\n%s", escape(t.synopsis), escape(t.meaning), escape(t.example()))
	}
	page := strings.Replace(helpPage(prose, entry), `\&ralph`, `ralph \-`, 1)
	return ".TH RALPH 1\n.nh\n.ad l\n.SH NAME\n" + page
}

// bashCompletion is a script for bash, which zsh can load too.
func bashCompletion() string {
	var flags []string
	var cases string
	for _, f := range defaultOptions().commandLineFlags() {
		names := strings.Fields("-" + strings.ReplaceAll(f.names, " ", " -"))
		flags = append(flags, names...)
		if f.arg != "" {
			cases += fmt.Sprintf("\t%s) ;;\n", strings.Join(names, " | "))
		}
	}
	for _, cmd := range commands() {
		choices := re(`[a-z]+`).FindAllString(cmd.args, -1) // In a synopsis, the rest is in capitals.
		cases += fmt.Sprintf("\t%s) choices='%s' ;;\n", cmd.name, strings.Join(choices, " "))
	}
	return fill(embedded("completion.bash"), map[string]string{
		"commands":  strings.Join(commandNames(), " "),
		"flags":     strings.Join(flags, " "),
		"presets":   strings.Join(presetNames(), " "),
		"sandboxes": strings.Join(sandboxWords, " "),
		"cases":     cases,
	})
}

// explainWord prints all that goes by one name: prompt is a command and a flag, and -prompt only the flag.
func explainWord(word string) error {
	const width = 78
	name := strings.ReplaceAll(strings.TrimLeft(word, "-"), "_", "-")
	flags := defaultOptions().flags()
	if f, ok := findFlag(flags, name); ok {
		name = f.name()
	}
	var texts []string
	for _, t := range helpTopics() {
		switch t.id {
		case "-" + name:
		case word:
			t.synopsis = "ralph " + t.synopsis
		case name + " =":
			t.synopsis += ", in ralph.toml"
		default:
			continue
		}
		texts = append(texts, t.synopsis+"\n"+wrap("  "+t.meaning, width)+"\n\n"+t.example())
	}
	if len(texts) > 0 {
		return printData(strings.Join(texts, "\n"))
	}

	hint := suggest(name, append(commandNames(), flagNames(flags)...), "ralph help %s", "ralph help lists them")
	return usagef("%q is no command, flag or key\nhint: %s", word, hint)
}

func promptCommand(c *cli) error {
	top, _ := fs.Glob(embeddedFiles, "prompts/*.md")
	below, _ := fs.Glob(embeddedFiles, "prompts/*/*.md")
	var names []string
	for _, path := range append(top, below...) {
		names = append(names, strings.TrimSuffix(strings.TrimPrefix(path, "prompts/"), ".md"))
	}
	if len(c.words) == 0 {
		return printData(strings.Join(names, "\n") + "\n")
	}
	text := builtIn(c.words[0])
	if text == "" {
		return usagef("no prompt is called %q\nhint: there are %s", c.words[0], strings.Join(names, ", "))
	}
	return printData(strings.Replace(text, "{{interview}}", builtIn("interview"), 1))
}
