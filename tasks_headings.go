package main

// What the headings of a Markdown list say of the tasks below them.

import (
	"strconv"
	"strings"
)

const (
	headingPattern = `^ {0,3}(#{1,6})[\s\p{Zs}]+(.*)`

	// headingLeadPattern matches the emoji, emphasis and numbering before a heading's words.
	headingLeadPattern = `^[^\pL(]*`

	// These match a heading in lower case. They are strict about what follows the
	// word, because "Optional chaining" and "High scores" are features.
	headingWordEnd = `( (tasks?|items?|work|features?|enhancements?|improvements?|extras?|goals?|ideas?|steps?))?` +
		`($|\s*[^\pL\pN\s-]|\s+-)`
	optionalPattern = `(^|: )(optional|nice[ -]to[ -]haves?|stretch|future)` + headingWordEnd + `|[(\[]optional[)\]]`
	leftOutPattern  = `^(cancell?ed|deferred|won.?t (do|fix))` + headingWordEnd
	rankPattern     = `^(?:priority:? *)?(critical|high|medium|low)(?:[ -]priority\b|` + headingWordEnd + `)` +
		`|^(?:priority:? *p?|p)(\d)\b`
)

// A section is a heading, and what holds for the tasks below it.
type section struct {
	level, line int
	phase       int // Only the headings under one parent are ranked against each other.
	priority    float64
	ranked      bool
	optional    bool
	leftOut     bool
}

// An outline follows the headings from line to line.
type outline struct {
	open     []section // The outermost comes first.
	lastRank float64
}

// current is the section that a task on the last line is in.
func (o *outline) current() section {
	if len(o.open) == 0 {
		return section{}
	}
	return o.open[len(o.open)-1]
}

// take notes a line if it is a heading.
func (o *outline) take(line string, number int) {
	match := re(headingPattern).FindStringSubmatch(line)
	if match == nil {
		return
	}
	level := len(match[1])
	for o.current().level >= level {
		o.open = o.open[:len(o.open)-1]
	}
	parent := o.current()
	words := re(headingLeadPattern).ReplaceAllString(strings.ToLower(oneLine(match[2])), "")

	s := parent
	s.level = level
	s.line = number
	s.optional = s.optional || re(optionalPattern).MatchString(words)
	s.leftOut = s.leftOut || re(leftOutPattern).MatchString(words)
	if !parent.ranked {
		s.phase = parent.line
		s.priority, s.ranked = rankOf(words)
		if s.ranked {
			o.lastRank = s.priority
		} else { // It must not overtake the heading before it.
			s.priority = max(o.lastRank, priorityWords["medium"])
		}
	}
	o.open = append(o.open, s)
}

// rankOf reads a heading such as "high priority" or "p1: billing".
func rankOf(words string) (priority float64, ranked bool) {
	match := re(rankPattern).FindStringSubmatch(words)
	if match == nil {
		return 0, false
	}
	if n, err := strconv.Atoi(match[len(match)-1]); err == nil {
		return float64(n), true
	}
	return priorityWords[match[1]], true
}
