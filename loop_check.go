package main

// The gate that runs -check and -until.

import (
	"context"
	"fmt"
	"slices"
)

// A checkHistory is how the check has gone in one loop.
type checkHistory struct {
	passes   bool
	isStale  bool   // The user has changed something since it ran.
	brokeIn  int    // the job's iteration in which it began to fail, or 0 if it failed from the start
	notFound int    // iterations in a row in which its program was missing
	failure  string // the end of its output after the last iteration, if it failed
}

// since says whether the agent broke the check.
func (h checkHistory) since() string {
	if h.failure == "" {
		return ""
	}
	if h.brokeIn == 0 {
		return "it was failing before this run"
	}
	return fmt.Sprint("it broke in iteration ", h.brokeIn)
}

func checkGate(ctx context.Context, l *loop, e evidence) (findings, error) {
	b := l.ws.baseline
	if l.opts.check == "" && l.opts.until == "" {
		if e.turn.ran && e.turn.ending == succeeded {
			b.Unanswered = ""
		}
		return unansweredCheck(l), nil
	}
	isUnchanged := len(e.change.paths) == 0 && !l.check.isStale
	if l.check.passes && isUnchanged && e.turn.ending != succeeded {
		return checkPasses(l.opts), nil
	}

	result, err := runCheck(ctx, l)
	if err != nil {
		return nil, err
	}
	wasFailing := b.Unanswered != ""
	b.Unanswered = result.failure
	if l.check.passes && result.failure != "" {
		l.check.brokeIn = b.Job.Iterations + 1
	}
	l.check.passes = result.failure == ""
	l.check.isStale = false
	if result.failure != "" {
		return checkFails(l, e, result)
	}

	l.check.notFound = 0
	all := checkPasses(l.opts)
	if wasFailing && isUnchanged && e.turn.ran {
		const text = "the check is flaky: it failed, and then passed with nothing changed"
		l.ws.out.warn(text)
		b.Job.raise(findings{note(kindFlakyCheck, "", text)}, b.Job.Iterations+1)
	} else if wasFailing {
		all = append(all, found(levelAdvice, kindCheckMended, "")...)
	}
	return all, nil
}

// runCheck stops at the first command that fails.
func runCheck(ctx context.Context, l *loop) (result scriptResult, err error) {
	_, err = l.ws.lend(ctx, byScript, func() (err error) {
		for _, command := range slices.Compact([]string{l.opts.check, l.opts.until}) {
			if command == "" {
				continue
			}
			if result, err = l.script(ctx, command, false); err != nil || result.failure != "" {
				break
			}
		}
		return err
	})
	return result, err
}

func checkPasses(opts *options) findings {
	all := found(levelSupport, kindCheckPasses, "the check passes")
	if opts.until != "" {
		all = append(all, found(levelProof, kindUntil, "-until is met")...)
	}
	return all
}

// checkFails also ends the run if the check's program stays missing. The first
// iterations get their chance, since they may be what installs it.
func checkFails(l *loop, e evidence, result scriptResult) (findings, error) {
	advice := "The check failed."
	if !e.turn.ran {
		advice = "The check was failing already, before you came."
	}
	// With -until a failing check is the task itself, not something in its way.
	if l.opts.until == "" {
		advice += " Mend that before you start the next task."
	}
	advice += " The end of its output:\n" + fenced(result.failure)
	all := found(levelFault, kindCheckFails, "the check fails")
	all[0].advice = advice
	all[0].output = result.failure

	const notFoundStatus = 127
	if result.status != notFoundStatus {
		l.check.notFound = 0
		return all, nil
	}
	missing := "the check's program was not found: " + oneLine(lastLines(result.failure, 2))
	l.ws.out.warnOnce(missing)
	if e.turn.ran {
		l.check.notFound++
	}
	if l.opts.failures > 0 && l.check.notFound >= l.opts.failures {
		return all, fmt.Errorf("%s\nhint: install it, or mend the check", missing)
	}
	return all, nil
}

// unansweredCheck passes on a failure of the check that ended the last run.
func unansweredCheck(l *loop) findings {
	output := l.ws.baseline.Unanswered
	if output == "" || !l.goal.writesCode {
		return nil
	}
	return advise(kindTurn, "The check failed when the last run ended. The end of its output:\n"+fenced(output))
}
