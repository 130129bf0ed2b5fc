package main

// Which signal a prompt asks for.

import (
	"cmp"
	"slices"
	"strings"
)

// signals are the ways in which an agent may say that it is done.
type signals struct {
	complete   []string
	asked      bool     // The prompt holds one of them.
	foreign    bool     // The first of them is the prompt's own.
	passedOver []string // These are in the prompt, and may mean that less than all is done.
}

const (
	// taggedPattern gives the opening tag's name, the words and the closing tag's name.
	taggedPattern = `<([A-Za-z][\w-]*)> ?(\w[\w -]{0,80})</([\w-]+)>`

	// bareSignalPattern matches LOOP_COMPLETE and its like, but not in the name of a variable or a file.
	bareSignalPattern = `(?:^|[^\w$/.{>:])(<<<[A-Z_:]+>>>|<` + bareWordPattern + `>|` + bareWordPattern + `)` +
		`(?:$|[^\w=.]|\.(?:\W|$))`
	bareWordPattern = `(?:LOOP|RALPH|ALL|PROJECT|PRD)(?:_[A-Z]+)*_(?:COMPLETE|DONE)`

	makesFilePattern = `(?i)\btouch\W+\w+_|\bfile (called|named)\b`

	asksForStatusPattern = `EXIT_SIGNAL\b.*\b(?i:true)\b|---RALPH_STATUS---`

	// These match a signal's words, in capitals and with spaces between.
	finishedPattern   = `\b(COMPLETED?|DONE|FINISHED|FIXED|SUCCESS)\b|^ALL .*\bPASS`
	unfinishedPattern = `\b(NOT|NO|PARTIAL|PARTIALLY|ALMOST|ITERATION|STEP|CONTINUE|FAILED|BLOCKED)\b`
	wholeJobPattern   = `\b(ALL|LOOP|PROJECT|EVERYTHING)\b`
	onePartPattern    = `\b(TASK|STORY|ITEM|FEATURE|ISSUE|TICKET|PHASE|MILESTONE)\b`

	// oneAtATimePattern matches a prompt that has the agent take one part of the work in each iteration.
	oneAtATimePattern = `(?i)\b(one|single|next|each|first|priority)\W+(\w+\W+){0,2}` +
		`(task|story|item|feature|issue|ticket|phase|milestone)\b`
)

var htmlTags = []string{"b", "i", "em", "strong", "code", "kbd", "span", "td", "th", "li", "summary", "button"}

// chooseSignals takes -signal if it is set, and else ralph's own. If the prompt
// holds none of those, the one that it asks for comes before them.
func chooseSignals(configured, prompt string) signals {
	if signal := strings.TrimSpace(configured); signal != "" {
		return signals{complete: []string{signal}, asked: strings.Contains(prompt, signal)}
	}
	s := signals{complete: []string{completeSignal, "PROMISE COMPLETE"}}
	s.asked = slices.ContainsFunc(s.complete, func(signal string) bool { return strings.Contains(prompt, signal) })
	if s.asked {
		return s
	}
	s.passedOver = endingsIn(prompt)
	slices.SortStableFunc(s.passedOver, func(a, b string) int { return cmp.Compare(reachOf(b), reachOf(a)) })
	best := first(s.passedOver)
	if reachOf(best) == reachUnknown || reachOf(best) == reachOnePart && re(oneAtATimePattern).MatchString(prompt) {
		return s
	}
	s.complete = append([]string{best}, s.complete...)
	s.asked = true
	s.foreign = true
	s.passedOver = s.passedOver[1:]
	return s
}

// endingsIn lists what a prompt has that looks like a way to say that something is finished.
func endingsIn(prompt string) (endings []string) {
	const most = 20
	for line := range strings.Lines(prompt) {
		for _, signal := range signalsOnLine(line) {
			mayEnd := reachOf(signal) != reachUnknown || strings.HasPrefix(signal, "<promise>")
			goesOn := re(unfinishedPattern).MatchString(signalWords(signal))
			if mayEnd && !goesOn && !slices.Contains(endings, signal) && len(endings) < most {
				endings = append(endings, signal)
			}
		}
	}
	return endings
}

// signalsOnLine tries no pattern that cannot match, because the prompt is read in every iteration.
func signalsOnLine(line string) (all []string) {
	if strings.Contains(line, "</") {
		for _, m := range re(taggedPattern).FindAllStringSubmatch(line, -1) {
			standsOut := m[1] == "promise" || m[1] == "ralph" || m[2] == strings.ToUpper(m[2])
			if m[1] == m[3] && standsOut && !slices.Contains(htmlTags, m[1]) {
				all = append(all, m[0])
			}
		}
	}
	hasBareWord := strings.Contains(line, "_COMPLETE") || strings.Contains(line, "_DONE")
	if hasBareWord && !re(makesFilePattern).MatchString(line) {
		for _, m := range re(bareSignalPattern).FindAllStringSubmatch(line, -1) {
			all = append(all, m[1])
		}
	}
	if strings.Contains(line, "EXIT_SIGNAL") || strings.Contains(line, "RALPH_STATUS") {
		if re(asksForStatusPattern).MatchString(line) {
			all = append(all, statusSignal)
		}
	}
	return all
}

func signalWords(signal string) string {
	if m := re(taggedPattern).FindStringSubmatch(signal); m != nil {
		signal = m[2]
	}
	return strings.TrimSpace(strings.NewReplacer("_", " ", "-", " ").Replace(strings.ToUpper(signal)))
}

// A reach is how much of the work a signal speaks of. The widest ends the loop.
type reach int

const (
	reachUnknown reach = iota // Its words do not mean finished.
	reachOnePart
	reachUnsaid
	reachComplete // Beside DONE, this is the word for the whole.
	reachWholeJob
)

func reachOf(signal string) reach {
	switch words := signalWords(signal); {
	case signal == statusSignal:
		return reachWholeJob
	case !re(finishedPattern).MatchString(words):
		return reachUnknown
	case re(wholeJobPattern).MatchString(words):
		return reachWholeJob
	case re(onePartPattern).MatchString(words):
		return reachOnePart
	case words == "COMPLETE":
		return reachComplete
	}
	return reachUnsaid
}
