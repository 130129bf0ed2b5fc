package main

// The signal, by which an agent says that it is done or blocked: which one a prompt asks for, and when it counts.

import (
	"cmp"
	"slices"
	"strings"
)

// A claim is what an agent signalled.
type claim string

const (
	claimComplete claim = "complete"
	claimBlocked  claim = "blocked"
)

const (
	completeSignal = "<promise>COMPLETE</promise>"
	blockedSignal  = "<promise>BLOCKED</promise>"
	statusSignal   = "EXIT_SIGNAL: true"

	// signalReach is how far from the end of a message a signal still counts.
	signalReach = 16 << 10
)

// signals are the ways in which an agent may say that it is done.
type signals struct {
	complete   []string
	asked      bool     // The prompt asks for a signal.
	foreign    bool     // The first of complete is the prompt's own.
	passedOver []string // These are in the prompt, and may mean that less than all is done.
}

// isUnclear reports that the prompt has signals, and that none of them plainly means that all is done.
func (s signals) isUnclear() bool { return len(s.passedOver) > 0 && !s.foreign }

const (
	// taggedPattern gives the opening tag's name, the words and the closing tag's name.
	taggedPattern = `<([A-Za-z][\w-]*)> ?([^<>\n]{1,80})</([\w-]+)>`

	// bareSignalPattern matches LOOP_COMPLETE and its like, but not in the name of a variable or a file.
	bareSignalPattern = `(?:^|[^\w$/.{>:])(<<<[A-Z_:]+>>>|<(?:COMPLETE|DONE|` + bareWordPattern + `)>|` +
		bareWordPattern + `)(?:$|[^\w=.]|\.(?:\W|$))`
	bareWordPattern = `(?:LOOP|RALPH|ALL|PROJECT|PRD)(?:_[A-Z]+)*_(?:COMPLETE|DONE)`

	asksForStatusPattern = `EXIT_SIGNAL\b.*\b(?i:true)\b|---RALPH_STATUS---`

	// These match a signal's words, in capitals and with spaces between.
	finishedPattern    = `\b(COMPLETED?|DONE|FINISHED|FIXED|SUCCESS)\b|^ALL .*\bPASS`
	unfinishedPattern  = `\b(NOT|PARTIAL|PARTIALLY|ALMOST|ITERATION|STEP|CONTINUE|FAILED|BLOCKED)\b`
	nothingLeftPattern = `^(NO|NOTHING)\b.*\b(TASKS|STORIES|ITEMS|ISSUES|WORK|LEFT|REMAINING|TO DO)$`
	everythingPattern  = `\b(ALL|LOOP|PROJECT|EVERYTHING)\b`
	onePartPattern     = `\b(TASK|STORY|ITEM|FEATURE|ISSUE|TICKET|PHASE|MILESTONE)\b`
)

var htmlTags = []string{"b", "i", "em", "strong", "code", "kbd", "span", "td", "th", "li", "summary", "button"}

// chooseSignals takes -signal if it is set, and else ralph's own. If the prompt
// holds none of those, the widest that it does hold comes before them.
func chooseSignals(configured, prompt string) signals {
	if signal := strings.TrimSpace(configured); signal != "" {
		return signals{complete: []string{signal}, asked: strings.Contains(prompt, signal)}
	}
	ours := []string{completeSignal, "PROMISE COMPLETE"}
	if slices.ContainsFunc(ours, func(signal string) bool { return strings.Contains(prompt, signal) }) {
		return signals{complete: ours, asked: true}
	}

	var theirs []string
	for line := range strings.Lines(prompt) {
		theirs = append(theirs, signalsOnLine(line)...)
	}
	goesOn := func(signal string) bool { return re(unfinishedPattern).MatchString(signalWords(signal)) }
	theirs = slices.DeleteFunc(distinct(theirs), goesOn)
	theirs = theirs[:min(len(theirs), 20)]
	slices.SortStableFunc(theirs, func(a, b string) int { return cmp.Compare(reachOf(b), reachOf(a)) })
	if len(theirs) == 0 || reachOf(theirs[0]) <= reachOnePart {
		return signals{complete: ours, asked: len(theirs) > 0, passedOver: theirs}
	}
	return signals{complete: slices.Concat(theirs[:1], ours), asked: true, foreign: true, passedOver: theirs[1:]}
}

// signalsOnLine lists what looks like a way to say that something is finished.
// It tries no pattern that cannot match, because the prompt is read in every iteration.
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
	if strings.Contains(line, "COMPLETE") || strings.Contains(line, "DONE") {
		for _, m := range re(bareSignalPattern).FindAllStringSubmatch(line, -1) {
			all = append(all, m[1])
		}
	}
	if strings.Contains(line, "_S") && re(asksForStatusPattern).MatchString(line) {
		all = append(all, statusSignal)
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
	reachEverything
)

func reachOf(signal string) reach {
	switch words := signalWords(signal); {
	case signal == statusSignal, re(nothingLeftPattern).MatchString(words):
		return reachEverything
	case !re(finishedPattern).MatchString(words), strings.HasPrefix(words, "NO "):
		return reachUnknown
	case re(everythingPattern).MatchString(words):
		return reachEverything
	case re(onePartPattern).MatchString(words):
		return reachOnePart
	case words == "COMPLETE":
		return reachComplete
	}
	return reachUnsaid
}

// findClaim reads the end of a final message. passedOver reports a signal that
// stood there but does not count.
func findClaim(message, prompt string, complete []string) (found claim, passedOver bool) {
	message = printable(message)
	if slices.Contains(complete, statusSignal) {
		if found, passedOver = findStatus(message, prompt); found == claimBlocked {
			return found, false
		}
	}
	blocked := []string{blockedSignal}
	for _, signal := range complete {
		if m := re(taggedPattern).FindStringSubmatch(signal); m != nil && m[1] != "promise" {
			blocked = append(blocked, "<"+m[1]+">BLOCKED</"+m[1]+">")
		}
	}
	all := slices.DeleteFunc(slices.Concat(blocked, complete), func(s string) bool { return s == statusSignal })
	var code fence
	end := 0
	for line := range strings.Lines(message) {
		start := end
		end += len(line)
		inCode := isCodeInMessage(&code, line)
		if len(message)-end > signalReach {
			continue
		}
		for _, signal := range all {
			i := strings.LastIndex(line, signal)
			if i < 0 {
				continue
			}
			after := i + len(signal)
			switch {
			case inCode, !closesLine(line[:i], line[after:]),
				echoes(prompt, message[:start+i], signal, message[start+after:]):
				passedOver = true
			case slices.Contains(blocked, signal):
				return claimBlocked, false
			default:
				found = claimComplete
			}
		}
	}
	return found, passedOver && found == ""
}

// isCodeInMessage takes the next line. It counts as code even if it breaks out of a
// list item's fence, because an agent may not indent what it quotes there.
func isCodeInMessage(code *fence, line string) bool {
	wasOpen := code.isOpen()
	return code.holds(line) || wasOpen
}

const (
	// statusFieldPattern gives the name and the value on a line of a status block.
	statusFieldPattern = "^\\s*(?:[-*] )?[*`]*([A-Z_]+)[*`]*:[*`\\s]*(.*?)[*`\\s]*$"
	statusRulePattern  = `^\s*---\w+---\s*$`
)

// findStatus reads the status block of a message. A true block is often word for
// word an example in the prompt, so only the text before it can show it to be an echo.
func findStatus(message, prompt string) (found claim, passedOver bool) {
	prompt = printable(prompt)
	var code fence
	var blockStart, end int
	for line := range strings.Lines(message) {
		end += len(line)
		inCode := isCodeInMessage(&code, line)
		if len(message)-end > signalReach {
			blockStart = end
			continue
		}
		field := re(statusFieldPattern).FindStringSubmatch(line)
		if field == nil {
			passedOver = passedOver || strings.Contains(line, statusSignal)
			if !re(statusRulePattern).MatchString(line) {
				blockStart = end
			}
			continue
		}
		name := field[1]
		if name != "STATUS" && name != "EXIT_SIGNAL" {
			continue
		}
		says := name + ": " + strings.ToLower(field[2])
		block := strings.TrimSpace(message[blockStart:end])
		switch {
		case inCode, echoes(prompt, message[:blockStart], block, message[end:]):
			passedOver = passedOver || says == statusSignal || says == "STATUS: blocked"
		case says == "STATUS: blocked":
			found = claimBlocked
		case name == "STATUS", found == claimBlocked:
		case says == statusSignal:
			found = claimComplete
		default:
			found = ""
		}
	}
	return found, passedOver
}

const (
	sentenceEnd = `[.!?。！][)*_]*$`

	// A quotation, a list's number, an abbreviation and an ellipsis only look like a finished sentence.
	falseSentenceEnd = `(?i)^>|^\d+\.$|(\be\.g|\bi\.e|\.\.)\.$`
)

// closesLine reports whether a signal between these two is alone on its line,
// or follows a finished sentence.
func closesLine(before, after string) bool {
	const emphasis = "*_` \t\n"
	if strings.Trim(after, emphasis) != "" {
		return false
	}
	before = strings.TrimSpace(strings.TrimRight(before, emphasis))
	return before == "" || re(sentenceEnd).MatchString(before) && !re(falseSentenceEnd).MatchString(before)
}

// echoes reports whether a signal has the same neighbours as in the prompt: the
// text before it or, if the prompt has none there, the text after.
func echoes(prompt, before, signal, after string) bool {
	const compared = 40
	const searched = 10 * compared // White space is squeezed out first, so more is read.
	before = oneLine(lastBytes(before, searched))

	for from := 0; ; {
		i := strings.Index(prompt[from:], signal)
		if i < 0 {
			return false
		}
		lead := lastBytes(oneLine(lastBytes(prompt[:from+i], searched)), compared)
		from += i + len(signal)
		rest := oneLine(prompt[from:min(len(prompt), from+searched)])
		if lead != "" && strings.HasSuffix(before, lead) {
			return true
		}
		if lead == "" && strings.HasPrefix(oneLine(after), rest[:min(len(rest), compared)]) {
			return true
		}
	}
}
