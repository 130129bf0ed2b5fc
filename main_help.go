package main

import (
	"fmt"
	"io/fs"
	"strings"
)

func (c *cli) help() error {
	var list, flags, keys string
	for _, cmd := range commands() {
		list += fmt.Sprintf("  %-29s %s\n", cmd.name+" "+cmd.args, cmd.about)
	}
	for _, f := range c.opts.flags() {
		if f.only == "config" {
			keys += fmt.Sprintf("  %-29s %s\n", f.names, f.help)
		} else {
			flags += fmt.Sprintf("  %-29s %s\n", f.synopsis(), f.meaning())
		}
	}
	return printData(fmt.Sprintf(embedded("help.txt"), list, flags, keys))
}

func (c *cli) prompt() error {
	top, _ := fs.Glob(files, "prompts/*.md")
	below, _ := fs.Glob(files, "prompts/*/*.md")
	names := strings.NewReplacer("prompts/", "", ".md", "").Replace(strings.Join(append(top, below...), "\n"))
	if len(c.words) == 0 {
		return printData(names + "\n")
	}
	if builtIn(c.words[0]) == "" {
		return usagef("no prompt is called %q\nhint: there are %s", c.words[0], strings.ReplaceAll(names, "\n", ", "))
	}
	return printData(strings.Replace(builtIn(c.words[0]), "{{interview}}", builtIn("interview"), 1))
}
