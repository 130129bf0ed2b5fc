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
	return []gate{
		turnGate,
		listGate,
		changeGate,
		checkGate,
		attemptsGate,
		protectGate,
		branchGate,
		doubtGate,
		rejectionGate,
		leftoverGate,
	}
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
	if e.turn.ran && e.turn.ending == succeeded && len(e.change.paths) == 0 && e.turn.claim == "" {
		return advise(kindTurn, "The last iteration changed nothing. Nobody is here to answer questions, so decide "+
			"for yourself. If only a person can unblock you, end with "+blockedSignal+" on a line of its own."), nil
	}
	return nil, nil
}

// listGate holds the work to its task list.
func listGate(_ context.Context, l *loop, e evidence) (findings, error) {
	if unreadable := l.list.update(byAgent); len(unreadable) > 0 {
		return unreadable, nil
	}
	l.list.checklists.update(e.change.paths, e.change.by)
	l.list.takeUpChecklist()
	return l.list.standing(), nil
}

// leftoverGate tells the first agent of a run what the last run left uncommitted.
func leftoverGate(_ context.Context, l *loop, e evidence) (findings, error) {
	if e.turn.ran {
		return nil, nil
	}
	leftovers := l.leftovers()
	if len(leftovers) == 0 || !l.ws.baseline.Job.Worked {
		return nil, nil
	}
	return advise(kindCommit, "An earlier run ended with uncommitted work, which may be half done. "+
		"Look at it before you go on: "+some(leftovers)), nil
}

// followList keeps the list's progress current, and finds nothing.
func followList(ctx context.Context, l *loop, e evidence) (findings, error) {
	_, err := listGate(ctx, l, e)
	return nil, err
}

// protectGate holds the -protect paths to how they were found.
func protectGate(ctx context.Context, l *loop, _ evidence) (findings, error) {
	if err := l.ws.lookAtProtected(ctx); err != nil {
		return nil, err
	}
	protected := l.ws.baseline.Job.Protected
	var changed, added []string
	for _, path := range protected.altered() {
		if protected.Want[path] == "" {
			added = append(added, path)
		} else {
			changed = append(changed, path)
		}
	}
	var all findings
	if len(changed) > 0 {
		all = found(levelFault, kindProtected, "protected paths have changed and must be restored: "+some(changed))
	}
	if len(added) > 0 {
		text := "protected paths have changed: these files are new, and must be removed: " + some(added)
		all = append(all, found(levelFault, kindProtected, text)...)
	}
	return all, nil
}

// branchGate wants git at rest, and on the right branch.
func branchGate(_ context.Context, l *loop, _ evidence) (findings, error) {
	if problem := l.ws.repo.positionProblem(l.ws.baseline.Seen, l.goal.branch); problem != "" {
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
