package main

// Markdown's code fences.

import "strings"

// A fence follows code fences from line to line. It is the mark that opened the
// current one, and is empty outside any.
type fence string

// holds takes the next line, and reports whether it is code or a fence's own mark.
func (f *fence) holds(line string) bool {
	// A fence may open in a quote or a list.
	line = strings.TrimLeft(line, " \t>-*+.)0123456789")
	rest := strings.TrimLeft(line, "`~")
	mark := strings.TrimSuffix(line, rest)

	if *f != "" {
		if strings.HasPrefix(mark, string(*f)) && blank(rest) {
			*f = ""
		}
		return true
	}
	isInlineCode := strings.Contains(rest, "`")
	if strings.HasPrefix(mark, "~~~") || (strings.HasPrefix(mark, "```") && !isInlineCode) {
		*f = fence(mark)
		return true
	}
	return false
}

// fenced puts text in a code fence that it cannot close.
func fenced(text string) string {
	mark := "```"
	for strings.Contains(text, mark) {
		mark += "`"
	}
	return mark + "\n" + text + "\n" + mark
}
