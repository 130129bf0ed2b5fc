package main

// The signal, by which an agent says that it is done or blocked.

import (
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

	// signalReach is how far from the end of a message a signal still counts.
	signalReach = 16 << 10
)

// signals are the ways in which an agent may say that it is done.
type signals struct {
	complete []string
	asked    bool // The prompt holds one of them.
}

// chooseSignals takes -signal if it is set, and else ralph's own.
func chooseSignals(configured, prompt string) signals {
	s := signals{complete: []string{completeSignal, "PROMISE COMPLETE"}}
	if signal := strings.TrimSpace(configured); signal != "" {
		s.complete = []string{signal}
	}
	s.asked = slices.ContainsFunc(s.complete, func(signal string) bool { return strings.Contains(prompt, signal) })
	return s
}

// findClaim reads the end of a final message. passedOver reports a signal that
// stood there but does not count.
func findClaim(message, prompt string, complete []string) (found claim, passedOver bool) {
	message = printable(message)
	all := append([]string{blockedSignal}, complete...)
	var code fence
	end := 0
	for line := range strings.Lines(message) {
		start := end
		end += len(line)
		inCode := code.holds(line)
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
			case inCode, !closesLine(line[:i], line[after:]):
				passedOver = true
			case echoes(prompt, message[:start+i], signal, message[start+after:]):
				passedOver = true
			case signal == blockedSignal:
				return claimBlocked, false
			default:
				found = claimComplete
			}
		}
	}
	return found, passedOver && found == ""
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
	if before == "" {
		return true
	}
	return re(sentenceEnd).MatchString(before) && !re(falseSentenceEnd).MatchString(before)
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
