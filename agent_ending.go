package main

// How a turn ended: well, or in a failure, a limit, an outage or a refused login. And when a limit ends.

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An ending is how one run of an agent ended.
type ending int

const (
	succeeded ending = iota
	failed
	limited  // It met a usage limit or an overloaded service.
	outage   // The service or the program is away for a while.
	unpaid   // Its balance is empty. judge makes that a limit, or hopeless.
	hopeless // Trying again cannot help.
)

// A judgement is an ending with its cause.
type judgement struct {
	ending ending
	why    string    // It is empty if the turn succeeded.
	resets time.Time // A limit ends then, if the agent said so.
}

// These are looked for in a preset's error, or else in the last lines of its stderr.
const (
	statusWords = `(?i)(?:^|\b(?:status|error|code|http))"?:? ?([45]\d\d)\b`

	limitWords = `(?i)(rate|usage|spend\w*|weekly|daily|monthly|hour|session).limit|(hit|reached) your .*limit|` +
		`too many requests|overloaded|at capacity|high demand|resource.exhausted|` +
		`exhausted .*quota|exceeded your .*quota|have no quota|(^|: )quota exceeded|out of (extra )?usage`

	// Google says "Quota exceeded for" and "exceeded your current quota" of limits that last a minute.
	balanceWords = `(?i)billing_error|credit balance|insufficient.(balance|credits?|funds|quota)|out of credits|` +
		`(^|: )quota exceeded([.,:\n]|$)|exceeded your current quota.*openai`

	outageWords = `(?i)internal server error|bad gateway|service unavailable|gateway time-?out|` +
		`connection (error|failed|refused|reset|closed|lost|dropped|timed out)|` +
		`(unable to|cannot|could not|couldn.t) connect|cannot reach \w+ servers|network timeout|stream timed out|` +
		`socket (hang up|connection was closed)|stream (disconnected|ended|closed|idle)|premature close|` +
		`fetch failed|network error|error sending request|request timed out|^\W*(api error: )?terminated\b|` +
		`\b(econnreset|econnrefused|etimedout|enotfound|eai_again|enetunreach|ehostunreach)\b`

	// cursor gives this name to each error that is worth another try, whatever its text.
	retriableWords = `\bRetriableError`

	loginWords = `(?i)unauthori[sz]ed|unauthenticated|not (logged|signed) in|(log|sign) ?in again|run \W?/login|` +
		`(authentication|login).(required|failed|error)|failed to authenticate|no auth(entication| type)|` +
		`(invalid|incorrect|missing|no).(x-)?api.key|` +
		`api.key (environment variable )?(is )?(not (valid|found|set)|invalid|expired|missing)|` +
		`(token|session|login|credentials?) (has |have |is |was )?(been )?(expired|revoked)|` +
		`could not be refreshed|token refresh failed|invalid_grant`

	// An agent logs errors of these services too, and works on without them.
	sideServices = `(?i)mcp|telemetry|websocket`
	ownService   = retriableWords + `|Amp server`

	// No wait mends a prompt that is too long, though codex words that as a broken stream.
	tooLongWords = `(?i)context (window|length)|prompt is too long`
)

// A plain command's output may be the project's, so only an agent's own notices count there.
const (
	limitNotice = `(?i)^\W*(error: )?(you.ve (hit|reached) your .*limit|you.re out of (extra )?usage|` +
		`(claude (ai )?)?usage limit reached|api error: .*\b(429|529)\b)`
	outageNotice = `(?i)^\W*(api error: (5\d\d\b|connection error|request timed out|unable to connect)|` +
		`(error: )?(stream disconnected before completion|unexpected status 5\d\d\b))`

	balanceNotice = `(?i)^\W*(error: )?(credit balance is too low|quota exceeded\. check your plan)`
	loginNotice   = `(?i)· please run /login$`
)

const (
	missingProgram = `(?i) ['‘]?([^\s'‘’]+)['’]?: ((command )?not found|no such file|permission denied|text file busy)`
	missingModule  = `Cannot find module|MODULE_NOT_FOUND`
	rootRefusal    = "cannot be used with root/sudo"
	rootWayOut     = "hint: run ralph as a user who is not root, or with -sandbox docker"
	exitTempFail   = 75
	stderrLines    = 20
)

// judge tells how the agent ended. Its status comes first, then the words of its
// error. What it said in the course of its work is never searched. now is in the agent's zone.
func (a *agent) judge(r reply, exit int, stderr string, now time.Time) judgement {
	why := a.whyNotGood(r, exit)
	if why == "" {
		return judgement{ending: succeeded}
	}
	stderr = lastLines(stderr, stderrLines)
	if last := lastLines(stderr, 1); strings.Contains(last, rootRefusal) {
		return judgement{ending: hopeless, why: last + "\n" + rootWayOut}
	}
	if a.wasMissing(exit, stderr) {
		return judgement{ending: outage, why: oneLine(cmp.Or(lastLines(stderr, 1), why))}
	}

	var kind ending
	var said string
	if a.isPlain() {
		kind, said = readPlainError(r.message, stderr)
	} else {
		kind, said = readPresetError(cmp.Or(a.preset.statuses[exit], r.status), r.failure, r.prose+"\n"+stderr)
	}
	if r.isUnpaid {
		kind = unpaid
	}
	said = oneLine(cmp.Or(said, lastLines(stderr, 1), why))
	switch {
	case kind == hopeless:
		why = fmt.Sprintf("the login was refused: %s\nhint: log in to %s, or set its key", said, a.name)
		return judgement{ending: hopeless, why: why}
	case r.resets.After(now):
		return judgement{ending: limited, why: said, resets: r.resets}
	case exit == exitTempFail:
		kind = limited
	case kind == failed:
		return judgement{ending: failed, why: oneLine(why)}
	}
	// A notice of several lines may give the time on another of them.
	resets := statedReset(said, now)
	if resets.IsZero() && r.failure == "" {
		resets = statedReset(stderr, now)
	}
	switch {
	case kind != unpaid:
		return judgement{ending: kind, why: said, resets: resets}
	case !resets.IsZero():
		return judgement{ending: limited, why: said, resets: resets}
	}

	// No wait refills a balance, so the run is left to the other agent, if there is one that can still pay.
	a.isUnpaid = true
	if a.other != nil && !a.other.isUnpaid {
		return judgement{ending: limited, why: said, resets: now.AddDate(1, 0, 0)}
	}
	const form = "the balance is empty: %s\nhint: add credit for %s, or name another agent with -fallback"
	return judgement{ending: hopeless, why: fmt.Sprintf(form, said, a.name)}
}

// whyNotGood is empty if the turn succeeded. A good result stands whatever the
// exit status, because an agent that trips as it shuts down has still done its work.
func (a *agent) whyNotGood(r reply, exit int) string {
	var why string
	switch {
	case r.result == goodResult:
		return ""
	case r.failure != "":
		return r.failure
	case exit != 0:
		why = fmt.Sprint("exit status ", exit)
	case a.isPlain(), r.result == interimResult:
		return ""
	case r.result == badResult:
		why = "it reported an error"
	default:
		why = "its output ended with no final message"
	}
	if r.oddity != "" {
		why += ": " + clip(hide(r.oddity), 200)
	}
	return why
}

// cannotRun reports whether exit is a shell's status for a program that it could not start.
func cannotRun(exit int) bool { return exit == 126 || exit == 127 }

// wasMissing reports whether the agent's own program, or a part of it, was not there.
func (a *agent) wasMissing(exit int, stderr string) bool {
	if a.hasRun && !a.isPlain() && (cannotRun(exit) || exit != 0 && re(missingModule).MatchString(stderr)) {
		return true
	}
	found := re(missingProgram).FindStringSubmatch(lastLines(stderr, 1))
	if !cannotRun(exit) || found == nil {
		return false
	}
	// A script also exits with 127 if one of its own commands is missing, which is an ordinary failure.
	// So the missing name must be the agent's, which may come late in a command such as "cd app && agent".
	name := found[1]
	_, isPreset := presetFor(name)
	return name == a.program || a.hasRun && (isPreset || slices.Contains(strings.Fields(a.name), name))
}

// readPresetError gives the kind of a preset's error, and the words that show it.
// It reads stderr only if the stream gave no error, since agents log much there that is harmless.
func readPresetError(status int, failure, stderr string) (ending, string) {
	if failure != "" || status != 0 {
		return errorKind(status, failure), failure
	}
	kind := failed
	var said string
	for line := range strings.SplitSeq(stderr, "\n") {
		if re(sideServices).MatchString(line) && !re(ownService).MatchString(line) {
			continue
		}
		// The last kind of error counts. Its first line is quoted, since later ones tend to be details.
		if next := errorKind(0, line); next != failed && next != kind {
			kind = next
			said = line
		}
	}
	return kind, said
}

// errorKind gives the kind of one error. If its HTTP status is 0, its text may hold one.
func errorKind(status int, text string) ending {
	if m := re(statusWords).FindStringSubmatch(text); status == 0 && m != nil {
		status, _ = strconv.Atoi(m[1])
	}
	switch {
	case status == 401:
		return hopeless
	case re(balanceWords).MatchString(text):
		return unpaid
	case status == 402, status == 429, status == 529, re(limitWords).MatchString(text):
		return limited
	case re(retriableWords).MatchString(text):
		return outage
	case re(tooLongWords).MatchString(text):
		return failed
	case status >= 500, status == 408, status == 0 && re(outageWords).MatchString(text):
		return outage
	case re(loginWords).MatchString(text):
		return hopeless
	}
	return failed
}

// readPlainError does the same for a plain command. A limit's notice may take
// several lines of stderr. Any other notice must be the last thing printed.
func readPlainError(stdout, stderr string) (ending, string) {
	for _, line := range []string{lastLines(stdout, 1), lastLines(stderr, 1)} {
		switch {
		case re(limitNotice).MatchString(line):
			return limited, line
		case re(outageNotice).MatchString(line) && !re(tooLongWords).MatchString(line):
			return outage, line
		case re(balanceNotice).MatchString(line):
			return unpaid, line
		case re(loginNotice).MatchString(line):
			return hopeless, line
		}
	}
	for line := range strings.SplitSeq(stderr, "\n") {
		if re(limitNotice).MatchString(line) {
			return limited, line
		}
	}
	return failed, ""
}

const (
	// As in "usage limit reached|1798201358".
	resetUnix = `\|(\d{10})\b`

	// As in "try again in 2 hours 5 minutes".
	resetDelay = `(?i)(?:again|retry|resets?) (?:in|after) ((?:[\d.]+ ?(?:ms|[dhms])[a-z]*,? ?(?:and )?)+)`
	delayPart  = `([\d.]+) ?(ms|[dhms])`

	// As in "resets Dec 28, 9:42pm (UTC)". The day and the zone may be left out.
	resetDay   = `(?:([a-z]{3})[a-z]* (\d+)\w*,? (?:\d{4},? )?(?:at )?)?`
	resetClock = `(?i)(?:again at|resets?(?: at)?) ` + resetDay + `(\d+)(:\d\d)?\W?([ap]m)(?: \((.+?)\))?`
)

var delayUnits = map[string]time.Duration{
	"d":  24 * time.Hour,
	"h":  time.Hour,
	"m":  time.Minute,
	"s":  time.Second,
	"ms": time.Millisecond,
}

// statedReset gives the time that text states, or the zero time. A time with no
// zone is taken to be in that of now.
func statedReset(text string, now time.Time) time.Time {
	if m := re(resetUnix).FindStringSubmatch(text); m != nil {
		seconds, _ := strconv.ParseInt(m[1], 10, 64)
		return time.Unix(seconds, 0)
	}
	if m := re(resetDelay).FindStringSubmatch(text); m != nil {
		for _, part := range re(delayPart).FindAllStringSubmatch(strings.ToLower(m[1]), -1) {
			n, _ := strconv.ParseFloat(part[1], 64)
			now = now.Add(time.Duration(n * float64(delayUnits[part[2]])))
		}
		return now.Local()
	}
	m := re(resetClock).FindStringSubmatch(text)
	if m == nil {
		return time.Time{}
	}
	if zone, err := time.LoadLocation(m[6]); m[6] != "" && err == nil {
		now = now.In(zone)
	}
	day := strings.TrimSpace(m[1] + " " + m[2])
	clock := m[3] + cmp.Or(m[4], ":00") + strings.ToUpper(m[5])
	stated := now.Format("2006 ") + cmp.Or(day, now.Format("Jan 2")) + " " + clock
	at, err := time.ParseInLocation("2006 Jan 2 3:04PM", stated, now.Location())
	switch {
	case err != nil:
		return time.Time{}
	case now.Sub(at) < 10*time.Minute:
		// A time that is just past does not mean tomorrow: its seconds were cut off, or the clocks differ.
	case day == "":
		at = at.AddDate(0, 0, 1)
	case now.Month() == time.December && at.Month() == time.January:
		at = at.AddDate(1, 0, 0)
	}
	return at.Local()
}
