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
	asked      bool     // The prompt asks for a signal.
	foreign    bool     // The first of complete is the prompt's own.
	unclear    bool     // None that the prompt asks for plainly means that all is done.
	passedOver []string // These are in the prompt, and may mean that less than all is done.
}

const (
	// taggedPattern gives the opening tag's name, the words and the closing tag's name.
	taggedPattern = `<([A-Za-z][\w-]*)> ?([^<>\n]{1,80})</([\w-]+)>`

	// bareSignalPattern matches LOOP_COMPLETE and its like, but not in the name of a variable or a file.
	bareSignalPattern = `(?:^|[^\w$/.{>:])(<<<[A-Z_:]+>>>|<(?:COMPLETE|DONE|` + bareWordPattern + `)>|` +
		bareWordPattern + `)(?:$|[^\w=.]|\.(?:\W|$))`
	bareWordPattern = `(?:LOOP|RALPH|ALL|PROJECT|PRD)(?:_[A-Z]+)*_(?:COMPLETE|DONE)`

	// orderPattern gives the tag or the capitals that a sentence tells the agent to say.
	// In "make it print DONE", it is a program that is to say them.
	orderPattern = `(?m)(?:^\W*|[,:] |\b[Tt]hen )(?i:` + orderVerbs + `)(?: with| exactly| only)*` +
		"[:\\s\"'`*]+" + `(<[\w-]+>[A-Z_ ]+</[\w-]+>|<\w+ ?/?>|[A-Z]+(?:[ _][A-Z]+)*\b)`
	orderVerbs = "output|print|say|emit|reply|respond"

	sentenceBreakPattern = `[.!?]\s+`
	makesFilePattern     = `(?i)\btouch\W+\w+_|\bfile (called|named)\b`
	asksForStatusPattern = `EXIT_SIGNAL\b.*\b(?i:true)\b|---RALPH_STATUS---`

	// These match a signal's words, in capitals and with spaces between.
	finishedPattern    = `\b(COMPLETED?|DONE|FINISHED|FIXED|SUCCESS)\b|^ALL .*\bPASS`
	unfinishedPattern  = `\b(NOT|PARTIAL|PARTIALLY|ALMOST|ITERATION|STEP|CONTINUE|FAILED|BLOCKED)\b`
	nothingLeftPattern = `^(NO|NOTHING)\b.*\b(TASKS|STORIES|ITEMS|ISSUES|WORK|LEFT|REMAINING|TO DO)$`
	wholeJobPattern    = `\b(ALL|LOOP|PROJECT|EVERYTHING)\b`
	onePartPattern     = `\b` + partPattern + `\b`

	// These match a prompt's words.
	partPattern       = `(?i:task|story|item|feature|issue|ticket|phase|milestone)`
	oneAtATimePattern = `(?i)\b(one|single|next|each|first|priority)\W+(\w+\W+){0,2}` + partPattern + `\b`
	thisPartPattern   = `(?i)\b(the|this|that|your|each|current) ` + partPattern + `( is|,|\.|$)`
	everyPartPattern  = `(?i)\b(all|every|no|last)\W+(\w+\W+){0,2}(task|stor(y|ies)|issue)s?\b`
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
	if len(s.passedOver) == 0 {
		return s
	}
	s.asked = true
	slices.SortStableFunc(s.passedOver, func(a, b string) int { return cmp.Compare(reachOf(b), reachOf(a)) })
	best := s.passedOver[0]
	if !endsJob(best, prompt) {
		s.unclear = true
		return s
	}
	s.complete = append([]string{best}, s.complete...)
	s.foreign = true
	s.passedOver = s.passedOver[1:]
	return s
}

// endsJob reports whether a prompt's signal plainly means that all of the work is finished.
func endsJob(signal, prompt string) bool {
	switch reachOf(signal) {
	case reachWholeJob:
		return true
	case reachUnknown:
		return false
	case reachOnePart: // This one is widely used for a prompt that is itself the task.
		return signal == "<promise>TASK COMPLETE</promise>" && !re(oneAtATimePattern).MatchString(prompt)
	}
	isForOnePart := func(sentence string) bool {
		return strings.Contains(sentence, signal) && re(thisPartPattern).MatchString(sentence) &&
			!re(everyPartPattern).MatchString(sentence)
	}
	return !slices.ContainsFunc(sentencesOf(prompt), isForOnePart) || !re(oneAtATimePattern).MatchString(prompt)
}

func sentencesOf(prompt string) []string { return re(sentenceBreakPattern).Split(prompt, -1) }

// endingsIn lists what a prompt has that looks like a way to say that something is finished.
func endingsIn(prompt string) []string {
	const most = 20
	var all []string
	for line := range strings.Lines(prompt) {
		all = append(all, signalsOnLine(line)...)
	}
	if len(all) == 0 {
		all = orderedSignals(prompt)
	}
	goesOn := func(signal string) bool { return re(unfinishedPattern).MatchString(signalWords(signal)) }
	all = slices.DeleteFunc(distinct(all), goesOn)
	return all[:min(len(all), most)]
}

// signalsOnLine tries no pattern that cannot match, because the prompt is read in every iteration.
func signalsOnLine(line string) (all []string) {
	if strings.Contains(line, "</") {
		for _, m := range re(taggedPattern).FindAllStringSubmatch(line, -1) {
			isForSignals := m[1] == "promise" || m[1] == "ralph"
			standsOut := m[2] == strings.ToUpper(m[2]) && reachOf(m[0]) != reachUnknown
			if m[1] == m[3] && (isForSignals || standsOut) && !slices.Contains(htmlTags, m[1]) {
				all = append(all, m[0])
				line = strings.Replace(line, m[0], "", 1)
			}
		}
	}
	hasBareWord := strings.Contains(line, "COMPLETE") || strings.Contains(line, "DONE")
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

// orderedSignals finds those that do not look like signals, by the order to say them. Plain
// words must speak of the work, or their sentence must, since a program may print DONE too.
func orderedSignals(prompt string) (all []string) {
	for _, sentence := range keepIf(sentencesOf(prompt), hasOrderVerb) {
		for _, m := range re(orderPattern).FindAllStringSubmatch(sentence, -1) {
			signal := m[1]
			isForAll := re(everyPartPattern).MatchString(sentence)
			isTag := strings.HasPrefix(signal, "<")
			reach := reachOf(signal)
			speaksOfWork := reach == reachWholeJob || reach == reachOnePart
			if speaksOfWork || isTag && isForAll || reach != reachUnknown && (isTag || isForAll) {
				all = append(all, signal)
			}
		}
	}
	return all
}

// hasOrderVerb spares most sentences the slower pattern.
func hasOrderVerb(sentence string) bool {
	sentence = strings.ToLower(sentence)
	isThere := func(verb string) bool { return strings.Contains(sentence, verb) }
	return slices.ContainsFunc(strings.Split(orderVerbs, "|"), isThere)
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
	case signal == statusSignal, re(nothingLeftPattern).MatchString(words):
		return reachWholeJob
	case !re(finishedPattern).MatchString(words), strings.HasPrefix(words, "NO "):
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
