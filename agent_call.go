package main

// One call of an agent: cat PROMPT.md | agent.

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A request is all that one call of an agent needs.
type request struct {
	prompt  string
	signals signals

	run     runner
	zone    *time.Location // The agent states times in this zone.
	timeout time.Duration
	silence time.Duration

	raw   io.Writer    // It gets all that the agent prints.
	words func([]byte) // It gets what the agent says.
	doing func(string) // It gets each tool call, and what the agent waits for.
	warn  func(string) // It gets what the user must hear at once, and once in a run.
}

// A turn is one run of an agent.
type turn struct {
	ran   bool
	began time.Time
	exit  int

	judgement
	timedOut bool
	cutShort error // An interruption or a dead sandbox ends the run.

	message    string // This is the final message.
	claim      claim
	asked      bool // The prompt holds the signal.
	passedOver bool // The agent gave a signal that does not count.

	cost   *float64
	tokens tokens

	stderr     string // Only the last lines are kept.
	showStderr bool   // They may explain a failure.
	clues      string // What the agent said, and its last output if it failed or is blocked.
	refusal    string // It tells the next agent that the fence may have stopped this one.
}

func (t *turn) worked() bool { return t.ran && t.ending == succeeded && t.claim != claimBlocked }

// call runs the agent once, and tells what that came to.
func (a *agent) call(ctx context.Context, r request) *turn {
	l := newListener(a.preset, r)
	l.keyPays = func() { a.warnOfIdleSubscription(r.warn) }
	stderr := &tail{max: 4 << 10}
	heard := sink(func([]byte) { l.watch.heard() })
	stdout := &tail{max: 16 << 10}
	maskedOut := newMasker(io.MultiWriter(r.raw, stdout))
	maskedErr := newMasker(io.MultiWriter(r.raw, stderr))
	c := cmd{
		argv:    a.argv,
		stdin:   r.prompt,
		secrets: a.secrets(),
		stdout:  io.MultiWriter(heard, maskedOut, l), // A mask could break an event, so l masks for itself.
		stderr:  io.MultiWriter(heard, maskedErr),
		rewind:  l.rewind,
	}
	if a.preset.spool {
		c.argv = spooled(c.argv)
	}

	t := &turn{ran: true, began: time.Now(), asked: r.signals.asked}
	// The watch keeps the time-out, since it alone knows whether the result came first.
	exit, overdue, err := runUntil(ctx, r.run, c, l.watch.overdue)
	maskedOut.flush()
	maskedErr.flush()
	l.close()
	t.exit = exit
	if overdue == errLingered {
		t.exit = 0
		overdue = nil
	}

	switch {
	case err != nil && ctx.Err() == nil && a.failedToStart(err):
		t.judgement = judgement{ending: outage, why: firstLine(err)}
	case err != nil:
		t.judgement = judgement{ending: failed, why: err.Error()}
		t.cutShort = err
	case overdue != nil:
		t.judgement = judgement{ending: failed, why: overdue.Error()}
		t.timedOut = true
	default:
		t.judgement = a.judge(l.reply, t.exit, stderr.String(), time.Now().In(r.zone))
		a.hasRun = a.hasRun || !cannotRun(t.exit)
	}

	t.why = hide(t.why)
	t.message = hide(l.reply.message)
	if t.ending == succeeded {
		t.claim, t.passedOver = findClaim(l.reply.message, r.prompt, r.signals.complete)
	}
	t.clues = joinNonEmpty("\n", stderr.String(), t.why, t.message)
	if !t.worked() {
		t.clues += stdout.String()
	}
	t.cost = l.reply.cost
	t.tokens = l.reply.tokens.plus(l.reply.unbilled)
	if a.preset.inputHasCache {
		t.tokens.Input = max(0, t.tokens.Input-t.tokens.Cached)
	}
	if t.cutShort == nil {
		a.warnOfSpending(r.warn, l.reply, t)
		t.stderr = lastLines(stderr.String(), 8)
		t.showStderr = t.ending == failed || t.ending == hopeless && !strings.Contains(t.why, t.stderr)
	}
	return t
}

// failedToStart reports whether err says that the program is gone, or is half
// written, as it is while it updates itself. A sandbox tells that by exit status.
func (a *agent) failedToStart(err error) bool {
	if a.sandboxed {
		return false
	}
	if !installed(a.argv[0]) {
		return true
	}
	var errno syscall.Errno
	halfWritten := []syscall.Errno{syscall.ETXTBSY, syscall.ENOEXEC, syscall.ENOENT, syscall.EACCES}
	return a.hasRun && errors.As(err, &errno) && slices.Contains(halfWritten, errno)
}

// warnOfSpending tells of spending that the user would not otherwise see.
func (a *agent) warnOfSpending(warn func(string), r reply, t *turn) {
	if r.extraUsage {
		warn(a.name + " is past its plan's limit and goes on with paid extra usage")
	}
	if r.subagents {
		warn(a.name + " does not report what its subagents spend, so the cost and tokens shown are too low")
	}

	free := t.cost == nil || *t.cost == 0
	switch {
	case a.preset.reportsCost && t.timedOut && (t.cost == nil || r.unbilled != tokens{}):
		warn(a.name + " timed out without reporting its cost, so that cost is unknown and is not counted")
	case a.capsCost && free && (t.ending == succeeded || t.tokens.Output > 0):
		warn(a.name + " reported no cost for its work, which -max-cost therefore does not count")
	}
	if a.capsTokens && (t.tokens == tokens{}) && (t.ending == succeeded || t.timedOut) {
		warn(a.name + " reported no tokens for its work, which -max-tokens therefore does not count")
	}
}

// warnOfIdleSubscription is called when claude says that an API key pays. It reads claude's
// settings too, because on macOS the credentials are in the keychain.
func (a *agent) warnOfIdleSubscription(warn func(string)) {
	const planPattern = `"claudeAiOauth":\s*\{|"billingType":\s*"\w*subscription`
	credentials, _ := readFile(a.onHost(".claude/.credentials.json"))
	settings, _ := readFile(expandHome(cmp.Or(a.getenv("CLAUDE_CONFIG_DIR"), "~") + "/.claude.json"))
	if a.getenv("CLAUDE_CODE_OAUTH_TOKEN") != "" || re(planPattern).Match(append(credentials, settings...)) {
		warn("ANTHROPIC_API_KEY pays for this run, and not the subscription that claude is logged in to\n" +
			"hint: to use the subscription, stop ralph and unset ANTHROPIC_API_KEY")
	}
}
