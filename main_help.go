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
	const row = "  %-29s %s\n"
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
