package main

// Task lists in Markdown, where a task is a line with a checkbox, and its headings may rank it or leave it out.

import (
	"cmp"
	"fmt"
	"strings"
)

const (
	// boxPadding allows for the selector that follows a tick which is an emoji.
	boxPadding = `[\s\x{fe0f}]*`

	// boxLead is an indent or quote, then a bullet, heading or number, which may be in a heading, then any emphasis.
	boxLead = `^[\s>]*(?:#+ +)?(?:[-*+•–]|#+|\d[\d.]*\)?)` + boxPadding + `[*_]*`

	// boxMark takes no digit and no letter but x, since [1] and [P] are labels.
	boxMark = `([xX]|[^\]\d\s\pL]?)`

	// checkboxPattern gives the mark and the title. A ( after the box would make it a link.
	checkboxPattern = boxLead + `\[` + boxPadding + boxMark + boxPadding + `\](?:\\?[*_]+\s)?([^(].*)`

	// starredPattern matches Kiro's optional task. A formatter may have escaped the star.
	starredPattern = `^[\s>]*(?:[-*+]|\d[\d.]*[.)])\s*\[[^\]]*\]\\?\*\s`

	// labelledBoxPattern gives the mark on a line such as "- Status: [ ]".
	labelledBoxPattern = `^[-*+\s]*\pL[\pL ]*[*_]*:[*_]* \[([ xX!])\](\s|$)`

	// titleLinePattern gives the words of a heading, a numbered line or a paragraph's line.
	titleLinePattern = `^(?:#+ +)?([\pL\pN].*)`

	// These match a box anywhere. A formatter may have escaped it.
	openBoxPattern   = `\[\s+\\?\]`
	tickedBoxPattern = `\[[xX]\\?\]`
	anyBoxPattern    = `(?:` + openBoxPattern + `|` + tickedBoxPattern + `)`

	// bareBoxPattern matches a box with no bullet, at the start of a line or in a table's row.
	bareBoxPattern = `^\s*(\|.*)?` + anyBoxPattern + `[\s|]`

	struckOutPattern = `^~~[^~]+~~$`

	// codeOrCommentPattern matches code too, because a <!-- in code opens no comment. Nor does
	// one in the middle of a line that does not close it.
	codeOrCommentPattern = "`[^`]*`|<!--.*?-->|^\\s*<!--.*"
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

// A markdownReader takes a list's lines in turn, apart from those in fences and comments.
type markdownReader struct {
	list     *taskList
	sections []listSection // those that are open; the first is the whole file
	lastRank float64
	title    string // the last heading or line of text, which is the title of a labelled box
	blocked  *task  // the task on the last line, or whose reason that was, if it is blocked
}

// readMarkdown fails if a fence or comment that is never closed hides a task.
func (l *taskList) readMarkdown(name string) error {
	reader := markdownReader{list: l, sections: []listSection{{}}}
	var code fence
	blocks := map[int][]string{} // the lines of each fence, by its number
	inComment := false
	hiddenLine := 0 // the line of the first task in the fence or comment that is open.
	number := 0
	for line := range strings.SplitSeq(withPlainSpaces(l.text), "\n") {
		number++
		if inComment && strings.Contains(line, "-->") {
			_, line, _ = strings.Cut(line, "-->")
			inComment = false
		}
		fences := code.opened
		if !inComment && !code.holds(line) {
			hiddenLine = 0
			line, inComment = withoutComments(line)
			reader.take(line, number)
			continue
		}
		if !inComment && !code.isOpen() || code.opened > fences {
			hiddenLine = 0
			continue
		}
		if hiddenLine == 0 && (re(checkboxPattern).MatchString(line) || re(openBoxPattern).MatchString(line)) {
			hiddenLine = number
		}
		if !inComment {
			blocks[fences] = append(blocks[fences], line)
		}
	}
	if hiddenLine > 0 {
		return fmt.Errorf("%s: line %d: this task is in a code fence or comment that is never closed\nhint: close it",
			name, hiddenLine)
	}

	// A file with no checkboxes may have its tasks in JSON. Without "passes", JSON is more likely an example.
	hasBoxes := l.hasStates
	for n := 1; n <= code.opened; n++ {
		text := strings.Join(blocks[n], "\n")
		if hasBoxes || !strings.Contains(text, `"passes"`) || !re(jsonStartPattern).MatchString(text) {
			continue
		}
		if err := l.readJSON(fmt.Sprintf("%s, in code fence %d", name, n), text); err != nil {
			return err
		}
	}
	if len(l.tasks) == 0 {
		return fmt.Errorf("%s: %w: it has no checkboxes\nhint: write each task as - [ ] something to do",
			name, errNoList)
	}
	return nil
}

// take adds the task on a line, if there is one.
func (r *markdownReader) take(line string, number int) {
	r.takeHeading(line, number)
	t, isTask := r.taskOn(line, number)
	if !isTask {
		if r.blocked != nil && strings.TrimLeft(line, " \t") != line { // Text below a blocked task is its reason.
			r.blocked.Reason = joinNonEmpty(" ", r.blocked.Reason, oneLine(line))
		} else if line != "" {
			r.blocked = nil
		}
		if m := re(titleLinePattern).FindStringSubmatch(line); m != nil {
			r.title = oneLine(m[1])
		}
		return
	}

	under := r.section()
	t.Optional = under.optional || re(starredPattern).MatchString(line)
	t.phase = under.phase
	t.priority = under.priority
	if t.unfinished() && (under.leftOut || re(struckOutPattern).MatchString(t.Title)) {
		t.State = taskCancelled
	}
	r.list.tasks = append(r.list.tasks, t)
	r.blocked = nil
	if t.State == taskBlocked {
		r.blocked = &r.list.tasks[len(r.list.tasks)-1]
	}
}

// taskOn reads a checkbox, a labelled box or a bare one. Any other open box is a task too, so that none is overlooked.
func (r *markdownReader) taskOn(line string, number int) (t task, isTask bool) {
	if !strings.Contains(line, "[") {
		return t, false
	}
	if m := re(checkboxPattern).FindStringSubmatch(line); m != nil && !blank(m[2]) {
		r.list.hasStates = true
		return task{State: cmp.Or(boxMarks[m[1]], taskOpen), Title: oneLine(m[2])}, true
	}

	prose := re(codeOrCommentPattern).ReplaceAllString(line, "")
	hasOpenBox := re(openBoxPattern).MatchString(prose)
	isTableRow := strings.HasPrefix(strings.TrimSpace(line), "|")
	if hasOpenBox && re(tickedBoxPattern).MatchString(line) && !isTableRow { // This is a legend.
		return t, false
	}
	if m := re(labelledBoxPattern).FindStringSubmatch(line); m != nil {
		r.list.hasStates = true
		return task{State: cmp.Or(boxMarks[m[1]], taskOpen), Title: cmp.Or(r.title, "untitled")}, true
	}
	if re(bareBoxPattern).MatchString(prose) {
		r.list.hasStates = true
		t = task{State: taskDone, Title: oneLine(re(anyBoxPattern).ReplaceAllString(line, ""))}
		if hasOpenBox {
			t.State = taskOpen
		}
		return t, true
	}
	if hasOpenBox {
		r.list.warn(fmt.Sprintf("the [ ] on line %d counts as an open task (write - [ ] TASK, or `[ ]` if it is none)",
			number))
	}
	return task{State: taskOpen, Title: oneLine(line)}, hasOpenBox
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

const (
	headingPattern = `^ {0,3}(#{1,6})\s+(.*)`

	// headingLeadPattern matches the emoji, emphasis and numbering before a heading's words.
	headingLeadPattern = `^[^\pL(]*`

	// These match a heading in lower case. They are strict about what follows the
	// word, because "Optional chaining" and "High scores" are features.
	headingWordEnd = `( (tasks?|items?|work|features?|enhancements?|improvements?|extras?|goals?|ideas?|steps?))?` +
		`(\s*\(.*\))?([^\pL\pN]*$|\s*[:,/–—]|\s+-)`
	optionalPattern = `(^|: )(optional|nice[ -]to[ -]haves?|stretch|future)` + headingWordEnd + `|[(\[]optional[)\]]`
	leftOutPattern  = `^(cancell?ed|deferred|won.?t (do|fix))` + headingWordEnd
	rankPattern     = `^(?:priority:? *)?(critical|high|medium|low)(?:[ -]priority\b|` + headingWordEnd + `)` +
		`|^(?:priority:? *p?|p)(\d)\b`
)

// A listSection is a heading, and what holds for the tasks below it.
type listSection struct {
	level, line int
	phase       int // Only the headings under one parent are ranked against each other.
	priority    float64
	ranked      bool
	optional    bool
	leftOut     bool
}

// section is the one that the last line is in.
func (r *markdownReader) section() listSection { return r.sections[len(r.sections)-1] }

// takeHeading notes a line if it is a heading.
func (r *markdownReader) takeHeading(line string, number int) {
	match := re(headingPattern).FindStringSubmatch(line)
	if match == nil {
		return
	}
	level := len(match[1])
	for r.section().level >= level {
		r.sections = r.sections[:len(r.sections)-1]
	}
	parent := r.section()
	words := re(headingLeadPattern).ReplaceAllString(strings.ToLower(oneLine(match[2])), "")

	s := parent
	s.level = level
	s.line = number
	s.optional = s.optional || re(optionalPattern).MatchString(words)
	s.leftOut = s.leftOut || re(leftOutPattern).MatchString(words)
	if !parent.ranked {
		s.phase = parent.line
		s.priority = max(r.lastRank, priorityWords["medium"]) // With no rank, it must not overtake the one before it.
		if rank := re(rankPattern).FindStringSubmatch(words); rank != nil {
			s.priority = priorityOf(table{"priority": cmp.Or(rank[1], rank[len(rank)-1])})
			s.ranked = true
			r.lastRank = s.priority
		}
	}
	r.sections = append(r.sections, s)
}
