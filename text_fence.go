package main

// Markdown's code fences, which open and end as CommonMark says.

import "strings"

const (
	// A marker may be indented by less than this. More makes the line code.
	codeIndent = 4

	quoteMarkerPattern = `^ {0,3}> ?`
	itemMarkerPattern  = `^ {0,3}([-*+]|\d{1,9}[.)])( {1,4}|$)`

	// deepestContainer keeps a line of nothing but markers from slowing every line after it.
	deepestContainer = 100
)

// A container is a block quote, or a list item whose text is indented by so much.
type blockContainer int

const blockQuote blockContainer = 0

// A fence follows code fences from line to line. A fence also ends with the quote or item that it is in.
type fence struct {
	mark        string // what opened the current fence; empty outside any
	containers  []blockContainer
	inParagraph bool
	opened      int // how many fences have begun
}

func (f *fence) isOpen() bool { return f.mark != "" }

// holds takes the next line, and reports whether it is code or a fence's own mark.
func (f *fence) holds(line string) bool {
	line = strings.ReplaceAll(strings.TrimRight(line, " \t\r\n"), "\t", "    ")
	line, continued := f.continueContainers(line)
	if f.isOpen() && continued == len(f.containers) {
		mark, info, indent := splitFenceMark(line)
		if indent < codeIndent && strings.HasPrefix(mark, f.mark) && info == "" {
			f.mark = ""
		}
		return true
	}

	line, added := openContainers(line, deepestContainer-continued)
	mark, info, indent := splitFenceMark(line)
	isInlineCode := strings.HasPrefix(mark, "`") && strings.Contains(info, "`")
	if len(mark) < 3 || isInlineCode {
		mark = ""
	}
	isText := mark == "" && line != "" && line[0] != '#'

	// A paragraph may go on without its indent or its quote marks.
	if !f.inParagraph || !isText || len(added) > 0 {
		f.containers = append(f.containers[:continued], added...)
	}
	f.inParagraph = isText
	f.mark = mark
	if mark == "" {
		return false
	}
	if indent >= codeIndent { // This is indented code, so it ends with its indent.
		f.containers = append(f.containers, blockContainer(indent))
	}
	f.opened++
	return true
}

// continueContainers takes off the markers of the open containers, and counts those that the line is in.
func (f *fence) continueContainers(line string) (rest string, continued int) {
	for i, c := range f.containers {
		width := int(c)
		if c == blockQuote {
			width = len(re(quoteMarkerPattern).FindString(line))
			if width == 0 {
				return line, i
			}
		} else if line == "" {
			continue
		} else if len(line) < width || !blank(line[:width]) {
			return line, i
		}
		line = line[width:]
	}
	return line, len(f.containers)
}

// openContainers takes off the markers of up to most new containers.
func openContainers(line string, most int) (rest string, added []blockContainer) {
	for line != "" && len(added) < most {
		if marker := re(quoteMarkerPattern).FindString(line); marker != "" {
			added = append(added, blockQuote)
			line = line[len(marker):]
		} else if marker := re(itemMarkerPattern).FindString(line); marker != "" {
			added = append(added, blockContainer(len(marker)))
			line = line[len(marker):]
		} else {
			break
		}
	}
	return line, added
}

// splitFenceMark gives the run of backticks or of tildes that a line starts with, and what follows it.
func splitFenceMark(line string) (mark, info string, indent int) {
	text := strings.TrimLeft(line, " ")
	info = strings.TrimLeft(text, "`")
	if info == text {
		info = strings.TrimLeft(text, "~")
	}
	return strings.TrimSuffix(text, info), info, len(line) - len(text)
}

// fenced puts text in a code fence that it cannot close.
func fenced(text string) string {
	mark := "```"
	for strings.Contains(text, mark) {
		mark += "`"
	}
	return mark + "\n" + text + "\n" + mark
}
