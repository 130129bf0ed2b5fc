package main

// The gates, which say how the work stands. A new rule is one function here and
// one entry in a list.

import (
	"context"
	"slices"
)

// A gate looks at the work after a turn, or before the first. It also sees what
// the gates before it have found. An error ends the run.
type gate func(ctx context.Context, l *loop, e evidence) (findings, error)

// codeGates judge a loop that builds something.
func codeGates() []gate {
	return []gate{turnGate, listGate, checkGate, protectGate, branchGate}
}

// stepGates judge a loop that writes a plan, a list or a verdict. The task list
// and the check have no say there, and the step's own gates come in their place.
func stepGates(own ...gate) []gate {
	return slices.Concat([]gate{turnGate, followList}, own, []gate{protectGate, branchGate})
}

// turnGate tells the agent what went wrong with its last turn.
func turnGate(_ context.Context, _ *loop, e evidence) (findings, error) {
	if e.turn.passedOver {
		return advise(kindTurn, "The last iteration's signal was passed over. "+
			"It counts only alone on a line of the final message, and not quoted or in a code fence."), nil
	}
	if e.turn.timedOut {
		return advise(kindTurn, "The last iteration timed out ("+e.turn.why+"). "+
			"Take a smaller step, and run nothing that waits for ever."), nil
	}
	return nil, nil
}

// listGate holds the work to its task list.
func listGate(_ context.Context, l *loop, e evidence) (findings, error) {
	return l.list.update(e.turn.ran, l.opts.attempts), nil
}

// followList keeps the list's progress current, and finds nothing.
func followList(ctx context.Context, l *loop, e evidence) (findings, error) {
	_, err := listGate(ctx, l, e)
	return nil, err
}

// checkGate runs -check and -until.
func checkGate(ctx context.Context, l *loop, e evidence) (findings, error) {
	commands := slices.Compact([]string{l.opts.check, l.opts.until})
	commands = slices.DeleteFunc(commands, func(command string) bool { return command == "" })
	couldBeDone := e.turn.ran || e.findings.any(levelProof) || l.opts.until != ""
	if len(commands) == 0 || !couldBeDone {
		if e.turn.ran && e.turn.ending == succeeded {
			l.ws.baseline.Unanswered = ""
		}
		return unansweredCheck(l), nil
	}

	var result scriptResult
	err := l.ws.aside(ctx, func() (err error) {
		for _, command := range commands {
			if result, err = l.script(ctx, command, false); err != nil || result.failure != "" {
				break
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	l.ws.baseline.Unanswered = result.failure
	if result.failure != "" {
		advice := "The check failed. The end of its output:\n" + fenced(result.failure)
		return findings{{Level: levelFault, Kind: kindCheckFails, Text: "the check fails", advice: advice, output: result.failure}}, nil
	}
	passes := found(levelSupport, kindCheckPasses, "the check passes")
	if l.opts.until != "" {
		passes = append(passes, found(levelProof, kindUntil, "-until is met")...)
	}
	return passes, nil
}

// unansweredCheck passes on a failure of the check that ended the last run.
func unansweredCheck(l *loop) findings {
	output := l.ws.baseline.Unanswered
	if output == "" || !l.goal.writesCode {
		return nil
	}
	return advise(kindTurn, "The check failed when the last run ended. The end of its output:\n"+fenced(output))
}

// protectGate holds the -protect paths to how they were found.
func protectGate(ctx context.Context, l *loop, _ evidence) (findings, error) {
	b := l.ws.baseline
	now, err := l.ws.repo.matching(ctx, l.ws.dir, l.goal.protect)
	if err != nil {
		return nil, err
	}
	madeByCheck := func(path string) bool { return b.Protected[path] == "" && b.Spared[path] != "" }
	paths := slices.DeleteFunc(differing(b.Protected, now), madeByCheck)
	if len(paths) == 0 {
		return nil, nil
	}
	return found(levelFault, kindProtected, "protected paths have changed and must be restored: "+some(paths)), nil
}

// branchGate wants git at rest, and on the right branch.
func branchGate(_ context.Context, l *loop, _ evidence) (findings, error) {
	if problem := l.ws.repo.astray(l.ws.baseline.Seen, l.goal.branch); problem != "" {
		return found(levelFault, kindBranch, problem), nil
	}
	return nil, nil
}

// noCodeGate is for a step that may change no code.
func noCodeGate(_ context.Context, l *loop, _ evidence) (findings, error) {
	b := l.ws.baseline
	if b.Frozen == nil {
		now := b.Seen
		b.Frozen = &now
	}
	touched, err := b.touched(l.ws.repo)
	if len(touched) == 0 || err != nil {
		return nil, err
	}
	return found(levelFault, kindResult, "this step may not change code, so undo the changes to "+some(touched)), nil
}

// resultGate makes the gate for a step that ends when it has a result. missing
// says what is still lacking, if anything, and made names the result.
func resultGate(made string, missing func(*turn) string) gate {
	return func(_ context.Context, _ *loop, e evidence) (findings, error) {
		lacking := missing(e.turn)
		if lacking == "" {
			return found(levelProof, kindResult, made), nil
		}
		if !e.turn.ran {
			return nil, nil // Before the first turn that is no news to the agent.
		}
		return found(levelFault, kindResult, lacking), nil
	}
}
