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
	statusSignal   = "EXIT_SIGNAL: true"

	// signalReach is how far from the end of a message a signal still counts.
	signalReach = 16 << 10
)

// findClaim reads the end of a final message. passedOver reports a signal that
// stood there but does not count.
func findClaim(message, prompt string, complete []string) (found claim, passedOver bool) {
	message = printable(message)
	if slices.Contains(complete, statusSignal) {
		if found, passedOver = findStatus(message, prompt); found == claimBlocked {
			return found, false
		}
	}
	blocked := blockedSignals(complete)
	all := slices.Concat(blocked, keepIf(complete, func(signal string) bool { return signal != statusSignal }))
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
			case inCode, !closesLine(line[:i], line[after:]):
				passedOver = true
			case echoes(prompt, message[:start+i], signal, message[start+after:]):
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

// blockedSignals are ralph's own, and the same word in the tags of the other signals.
func blockedSignals(complete []string) []string {
	blocked := []string{blockedSignal}
	for _, signal := range complete {
		if m := re(taggedPattern).FindStringSubmatch(signal); m != nil && m[1] != "promise" {
			blocked = append(blocked, "<"+m[1]+">BLOCKED</"+m[1]+">")
		}
	}
	return blocked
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
		says := field[1] + ": " + strings.ToLower(field[2])
		if field[1] != "STATUS" && field[1] != "EXIT_SIGNAL" {
			continue
		}
		block := strings.TrimSpace(message[blockStart:end])
		switch {
		case inCode, echoes(prompt, message[:blockStart], block, message[end:]):
			passedOver = passedOver || says == statusSignal || says == "STATUS: blocked"
		case says == "STATUS: blocked":
			found = claimBlocked
		case field[1] == "STATUS", found == claimBlocked:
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
