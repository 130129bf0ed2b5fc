package main

// The commands that print what is built in: the help and the prompts.

import (
	"fmt"
	"io/fs"
	"strings"
)

func printUsage(*cli) error {
	return printData(fmt.Sprintf(embedded("usage.txt"), strings.Join(presetNames(), " ")))
}

func helpCommand(c *cli) error {
	if len(c.words) > 0 {
		return explain(c.words[0])
	}
	const row = "  %-28s  %s\n"
	var commandRows, flagRows, keyRows string
	for _, cmd := range commands() {
		commandRows += fmt.Sprintf(row, cmd.name+" "+cmd.args, cmd.about)
	}
	for _, f := range c.opts.commandLineFlags() {
		flagRows += fmt.Sprintf(row, f.synopsis(), flagMeaning(f))
	}
	for _, f := range c.opts.configKeys() {
		keyRows += fmt.Sprintf(row, f.names, f.help)
	}
	agents := strings.Join(presetNames(), ", ")
	return printData(fmt.Sprintf(embedded("help.txt"), commandRows, flagRows, keyRows, agents))
}

// explain prints all that goes by one name: prompt is a command and a flag, and -prompt only the flag.
func explain(word string) error {
	name := strings.ReplaceAll(strings.TrimLeft(word, "-"), "_", "-")
	var topics, known []string
	for _, cmd := range commands() {
		known = append(known, cmd.name)
		if cmd.name == word {
			topics = append(topics, topic(join(" ", "ralph", cmd.name, cmd.args), cmd.about, cmd.name))
		}
	}
	opts := defaults()
	if f, ok := findFlag(opts.commandLineFlags(), name); ok {
		topics = append(topics, topic(f.synopsis(), flagMeaning(f), "-"+f.name()))
	}
	if f, ok := findFlag(opts.configKeys(), name); ok {
		topics = append(topics, topic(f.name()+", in ralph.toml", f.help, f.name()+" ="))
	}
	if len(topics) > 0 {
		return printData(strings.Join(topics, "\n"))
	}

	for _, f := range opts.flags() {
		known = append(known, strings.Fields(f.names)...)
	}
	hint := "ralph help lists them"
	if near := nearest(name, known); near != "" {
		hint = "did you mean ralph help " + near + "?"
	}
	return usagef("%q is no command, flag or key\nhint: %s", word, hint)
}

// topic is a synopsis, its meaning, and the indented lines under a heading of assets/examples.txt.
func topic(synopsis, meaning, heading string) string {
	const width = 78
	text := synopsis + "\n" + wrap("  "+meaning, width) + "\n\n"
	_, below, _ := strings.Cut("\n"+embedded("examples.txt"), "\n"+heading+"\n")
	for line := range strings.Lines(below) {
		if !strings.HasPrefix(line, " ") {
			break
		}
		text += line
	}
	return text
}

func flagMeaning(f flag) string {
	if only := flagCommands[f.name()]; only != nil {
		return strings.Join(only, ", ") + ": " + f.help
	}
	return f.help
}

func promptCommand(c *cli) error {
	top, _ := fs.Glob(files, "prompts/*.md")
	below, _ := fs.Glob(files, "prompts/*/*.md")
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
