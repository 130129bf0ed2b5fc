package main

// Task lists in Markdown, where a task is a line with a checkbox.

import (
	"cmp"
	"fmt"
	"strings"
)

const (
	// boxPadding allows for the selector that follows a tick which is an emoji.
	boxPadding = `[\s\p{Zs}\x{fe0f}]*`

	// boxLead is an indent or quote, then a bullet, heading or number, which may be in a heading, then any emphasis.
	boxLead = `^[\s\p{Zs}>]*(?:#+ +)?(?:[-*+•–]|#+|\d[\d.]*[.)])` + boxPadding + `[*_]*`

	// boxMark takes no digit and no letter but x, since [1] and [P] are labels.
	boxMark = `([xX]|[^\]\d\s\p{Zs}\pL]?)`

	// checkboxPattern gives the mark and the title. A ( after the box would make it a link.
	checkboxPattern = boxLead + `\[` + boxPadding + boxMark + boxPadding + `\](?:\\?[*_]+[\s\p{Zs}])?([^(].*)`

	// starredPattern matches Kiro's optional task. A formatter may have escaped the star.
	starredPattern = `^[\s\p{Zs}>]*(?:[-*+]|\d[\d.]*[.)])[\s\p{Zs}]*\[[^\]]*\]\\?\*[\s\p{Zs}]`

	struckOutPattern = `^~~[^~]+~~$`

	// codeOrCommentPattern matches code too, because a <!-- in code opens no comment.
	codeOrCommentPattern = "`[^`]*`|<!--.*?-->|<!--.*"
)

// boxMarks has the marks that do not leave a task open.
var boxMarks = map[string]taskState{
	"x": taskDone,
	"X": taskDone,
	"✓": taskDone,
	"✔": taskDone,
	"✅": taskDone,
	"!": taskBlocked,
}

// readMarkdown fails if a fence or comment that is never closed hides a task.
func (l *taskList) readMarkdown(name string) error {
	var code fence
	var headings outline
	inComment := false
	hiddenLine := 0 // It is that of the first task in the fence or comment that is open.
	number := 0
	for line := range strings.SplitSeq(printable(l.text), "\n") {
		number++
		fences := code.opened
		if inComment {
			inComment = !strings.Contains(line, "-->")
		} else if !code.holds(line) {
			hiddenLine = 0
			line, inComment = withoutComments(line)
			headings.take(line, number)
			if err := l.addCheckbox(line, headings.current()); err != nil {
				return err
			}
			continue
		}
		if !inComment && !code.isOpen() || code.opened > fences {
			hiddenLine = 0
		} else if hiddenLine == 0 && re(checkboxPattern).MatchString(line) {
			hiddenLine = number
		}
	}
	if hiddenLine > 0 {
		return fmt.Errorf("%s: line %d: this task is in a code fence or comment that is never closed\nhint: close it",
			name, hiddenLine)
	}
	if len(l.tasks) == 0 {
		if err := l.readWithoutCheckboxes(name); err != nil {
			return err
		}
	}
	if len(l.tasks) == 0 {
		return fmt.Errorf("%s: %w: it has no checkboxes\nhint: write each task as - [ ] something to do",
			name, errNoList)
	}
	return nil
}

// addCheckbox adds the task on a line, if there is one.
func (l *taskList) addCheckbox(line string, under section) error {
	match := re(checkboxPattern).FindStringSubmatch(line)
	if match == nil || blank(match[2]) {
		return nil
	}
	t := task{
		State:    cmp.Or(boxMarks[match[1]], taskOpen),
		Title:    oneLine(match[2]),
		Optional: under.optional || re(starredPattern).MatchString(line),
		phase:    under.phase,
		priority: under.priority,
	}
	if t.unfinished() && (under.leftOut || re(struckOutPattern).MatchString(t.Title)) {
		t.State = taskCancelled
	}
	l.hasStates = true
	return l.add(t)
}

// withoutComments drops a line's HTML comments, and reports whether the last is left open.
func withoutComments(line string) (rest string, leftOpen bool) {
	if !strings.Contains(line, "<!--") {
		return line, false
	}
	rest = re(codeOrCommentPattern).ReplaceAllStringFunc(line, func(part string) string {
		if strings.HasPrefix(part, "`") {
			return part
		}
		leftOpen = !strings.HasSuffix(part, "-->")
		return ""
	})
	return rest, leftOpen
}
