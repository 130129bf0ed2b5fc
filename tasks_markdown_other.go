package main

// The two ways in which a Markdown file that has no checkbox lines may still hold tasks.

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
)

const (
	// labelledBoxPattern gives the mark on a line such as "- Status: [ ]".
	labelledBoxPattern = `^[-*+\s]*\pL[\pL ]*[*_]*:[*_]* \[([ xX!])\](\s|$)`

	// titleLinePattern gives the words of a heading, a numbered line or a paragraph's line.
	titleLinePattern = `^(?:#+ +)?([\pL\pN].*)`
)

// readWithoutCheckboxes takes each labelled box for a task that is titled by the
// text above it, and each fence of JSON whose entries have "passes" for a list.
func (l *taskList) readWithoutCheckboxes(name string) error {
	var code fence
	var block strings.Builder
	title := ""
	for line := range strings.Lines(printable(l.text)) {
		wasOpen := code.isOpen()
		isCode := code.holds(line)
		var err error
		switch {
		case wasOpen && code.isOpen():
			block.WriteString(line)
		case wasOpen:
			err = l.addFenced(name, block.String())
			block.Reset()
		case isCode:
		case re(labelledBoxPattern).MatchString(line):
			mark := re(labelledBoxPattern).FindStringSubmatch(line)[1]
			l.hasStates = true
			err = l.add(task{State: cmp.Or(boxMarks[mark], taskOpen), Title: cmp.Or(title, "untitled")})
		case re(titleLinePattern).MatchString(line):
			title = oneLine(re(titleLinePattern).FindStringSubmatch(line)[1])
		}
		if err != nil {
			return err
		}
	}
	return l.addFenced(name, block.String())
}

// addFenced adds the list or the one task in a fence. Without "passes", JSON there is more likely an example.
func (l *taskList) addFenced(name, text string) error {
	if !strings.Contains(text, `"passes"`) || !re(jsonStartPattern).MatchString(text) {
		return nil
	}
	if hasTooManyValues(text) {
		return l.tooLarge()
	}
	var root any
	if err := json.Unmarshal([]byte(text), &root); err != nil {
		return fmt.Errorf("%s: the tasks in a code fence are not JSON: %w\nhint: mend them", name, err)
	}
	if fields(root)["passes"] != nil {
		root = []any{root}
	}
	if _, err := l.addList(root, 0); err != nil {
		return fmt.Errorf("%s: in a code fence, %w\nhint: mend it", name, err)
	}
	return nil
}
