package main

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Telling a list of ideas from other text. Each idea costs a pull request, so a
// text that would be misread is refused whole.

const askHint = "ralph ideas -ask has an agent read any text; or write one idea to a line"

// In these patterns \x60 is a backquote.
const (
	// specSection matches the heading of a part whose lines are no work of their own.
	specSection = `(?i)^[\W\d]*(` +
		`(out.of|not in|in).scope|scope|non.?goals?|goals?|not (doing|planned|now)|won.?t (do|fix|have)|rejected|` +
		`(acceptance|success)( criteria)?|definition of done|((non.?)?functional |technical )?requirements|` +
		`constraints|assumptions|background|context|overview|summary|motivation|rationale|problem( statement)?|` +
		`(proposed )?solution|alternatives( considered)?|risks|(open )?questions|references|attendees|decisions|` +
		`steps to reproduce|to reproduce|(expected|actual)( \w+)?|environment|describe the bug|` +
		`done|completed|shipped` +
		`)\W*(\(.*\)\W*)?$`

	tableLine = `^\s*\|.*\||^[\s:|-]*-\s*\|[\s:|-]*$`
	columns   = `\S\t+\S|^[\pL_]+([,;][\pL_]+)+$`
	codeLine  = `^\s*(\x60{3}|~{3}|>|[})\]]+[;,]?$|</?\w+[^>]*>$|#!/|#include\b|@@ |diff --git |\$ )|(\{|\);)$|` +
		`^(def|class) \w.*:$`
	outputLine = `^(Traceback \(|goroutine \d+ \[|Exception in thread|Caused by: |--- FAIL|npm ERR!|` +
		`\S+\.\w+:\d+:\d+: |\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d|(From|Subject): )|` + stackFrame
	stackFrame = `^\s*(at \S.*:\d+(:\d+)?\)?$|File ".*", line \d|from \S+:\d+:in |/\S+:\d+ \+0x)`
	underline  = `^===+\s*$`

	fullStop      = `[.!?。]$`
	sentenceBreak = `\p{Ll}{2}[.!?] +\p{Lu}|。.`
	openEnd       = `([,，、]|\s(the|an|and|or|of|that|which|but|is|are))$`
	lowerStart    = `^\p{Ll}+([\s,.]|$)`
	upperStart    = `^\W*\p{Lu}`
)

// A listDoubter follows a text from one would-be idea to the next, to tell whether it is a list at all.
// Each idea costs a pull request, so a text that would be misread is refused whole.
type listDoubter struct {
	isMarkedUp bool   // The text has headings or bullets.
	section    string // the heading of the part of a specification that it is in, if any
	depth      int    // of that heading; 0 for a mere label
}

func isMarkup(line string) bool {
	return indentOf(line) == 0 && (re(ideaHeading).MatchString(line) || re(ideaBullet).MatchString(line))
}

// objection says why a line, with the one after it, shows that the text is no list.
func (d *listDoubter) objection(line, next string, isIdea bool) string {
	heading := re(ideaHeading).FindStringSubmatch(line)
	isBullet := re(ideaBullet).MatchString(line)
	if heading != nil {
		d.enter(heading[2], len(heading[1]))
	} else if !isBullet && (re(ideaLabel).MatchString(line) || re(specSection).MatchString(line)) {
		d.enter(line, 0)
	}

	switch {
	case !isIdea:
		return ""
	case d.section != "":
		return fmt.Sprintf("belongs to the part %q of a document", clip(oneLine(d.section), 40))
	case heading != nil:
		return ""
	case isWrapped(line, next):
		return "goes on in the next line"
	case isBullet:
		return ""
	case re(tableLine).MatchString(line), re(columns).MatchString(line) && strings.ContainsAny(next, ",;\t"):
		return "looks like a row of a table"
	case re(outputLine).MatchString(line), re(stackFrame).MatchString(next):
		return "looks like a program's output"
	case re(codeLine).MatchString(line):
		return "looks like code or a quotation"
	case re(underline).MatchString(next), d.isProse(line):
		return "looks like prose"
	}
	return ""
}

// enter notes a heading or a label. A part of a specification takes in the lesser ones below it.
func (d *listDoubter) enter(title string, depth int) {
	isInside := d.section != "" && d.depth > 0 && (depth == 0 || depth > d.depth)
	if isInside {
		return
	}
	d.section = re(specSection).FindString(title)
	d.depth = depth
}

func (d *listDoubter) isProse(line string) bool {
	length := utf8.RuneCountInString(line)
	breaks := len(re(sentenceBreak).FindAllString(line, 2))
	return length > 200 || breaks > 1 || breaks > 0 && length > 100 || d.isMarkedUp && re(fullStop).MatchString(line)
}

// isWrapped reports whether a sentence runs on into a line that would be taken for another idea.
func isWrapped(line, next string) bool {
	const (
		shortestWrapped = 40
		usuallyWrapped  = 60
	)
	if blank(next) || indentOf(next) > indentOf(line) || re(ideaBullet).MatchString(next) ||
		re(ideaHeading).MatchString(next) || re(ideaDivider).MatchString(next) || re(fullStop).MatchString(line) {
		return false
	}
	next = strings.TrimSpace(next)
	isLong := utf8.RuneCountInString(line) >= shortestWrapped
	endsThere := re(fullStop).MatchString(next) || re(sentenceBreak).MatchString(next)
	isOpen := re(openEnd).MatchString(line) || re(sentenceBreak).MatchString(line)
	if re(lowerStart).MatchString(next) {
		return isOpen || isLong && (endsThere || re(upperStart).MatchString(line))
	}
	return isOpen && endsThere || utf8.RuneCountInString(line) >= usuallyWrapped && endsThere
}
