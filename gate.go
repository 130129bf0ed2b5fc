package main

// The gates, which say how the work stands. Together they are the one rule for exit 0: no task is
// owed, the tests pass, a fresh agent has approved the change, and what was to be delivered is.

import (
	"context"
	"fmt"
	"slices"
)

// A gate looks at the job after a turn, or before the first. It also sees what
// the gates before it have found. An error ends the run.
type gate func(ctx context.Context, j *job, e evidence) (findings, error)

// evidence is all that is known after a turn. Before the first, the turn is empty.
type evidence struct {
	turn     *turn
	change   change
	task     task // the one that the turn was given
	findings findings
	isLast   bool // No iteration is left.
}

// isDone reports whether the agent or the list says that the work is finished, and nothing says otherwise.
func (e evidence) isDone() bool {
	return (e.turn.claim == claimComplete || e.findings.anyAt(levelProof)) && e.findings.against() == ""
}

// pass adds the findings of some gates.
func (e *evidence) pass(ctx context.Context, j *job, gates ...gate) error {
	for _, gate := range gates {
		found, err := gate(ctx, j, *e)
		e.findings = append(e.findings, found...)
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// turnGate tells the agent what went wrong with its last turn.
func turnGate(_ context.Context, _ *job, e evidence) (findings, error) {
	if e.turn.passedOver {
		return advise(kindTurn, "The last iteration's signal was passed over. "+
			"It counts only alone on a line of the final message, and not quoted or in a code fence."), nil
	}
	if e.turn.timedOut {
		return advise(kindTurn, "The last iteration timed out ("+e.turn.why+"). "+
			"Take a smaller step, and run nothing that waits for ever."), nil
	}
	if e.turn.ran && e.turn.ending == succeeded && len(e.change.edits) == 0 && e.turn.claim == "" {
		return advise(kindTurn, "The last iteration changed nothing. Nobody is here to answer questions, so decide "+
			"for yourself. If only a person can unblock you, end with "+blockedSignal+" on a line of its own."), nil
	}
	return nil, nil
}

// leftoverGate tells the first agent of a run what the last run left uncommitted.
func leftoverGate(_ context.Context, j *job, e evidence) (findings, error) {
	if e.turn.ran || !slices.ContainsFunc(j.leftovers(), j.isInWork) {
		return nil, nil
	}
	return advise(kindCommit, "An earlier run ended with uncommitted work, which may be half done. "+
		"Look at it before you go on: "+abbreviate(j.leftovers())), nil
}

// protectGate holds the -protect paths to how the job found them.
func protectGate(ctx context.Context, j *job, _ evidence) (findings, error) {
	altered, err := j.protectedIn(ctx, j.Base, j.Seen)
	if len(altered) == 0 {
		return nil, err
	}
	text := "protected paths have changed and must be restored: " + abbreviate(pathsOf(altered))
	if added := keepIf(altered, diffEntry.isAddition); len(added) > 0 {
		text += "; these files are new, and must be removed: " + abbreviate(pathsOf(added))
	}
	all := found(levelFault, kindProtected, text)
	return all.lastingAs("changed protected paths (" + abbreviate(pathsOf(altered)) + ")"), nil
}

// gitGate makes the gate that wants git at rest, with nothing put aside or thrown away.
// branch is where the work belongs, if that matters.
func gitGate(branch string) gate {
	var began string
	return func(_ context.Context, j *job, _ evidence) (all findings, err error) {
		now := j.now
		if began == "" {
			began = now.branch
		}
		if problem := now.problem(branch); problem != "" {
			return found(levelFault, kindBranch, problem), nil
		}
		if now.branch == detachedHead && began != detachedHead {
			const form = "HEAD is detached, so the work is on no branch; bring it to the branch %s"
			all = found(levelFault, kindBranch, fmt.Sprintf(form, j.Branch))
		}
		for i, s := range now.stashes {
			if j.Stashes[s.commit] == byAgent {
				text := fmt.Sprintf("work was put aside in stash@{%d}, which must be popped or dropped", i)
				all = append(all, found(levelFault, kindBranch, text).lastingAs("the agent's stash")...)
			}
		}
		if len(j.Dropped) > 0 {
			text := "commits that the branch had are gone from it, and must be brought back: " +
				oneLine(j.repo.subjects(j.Dropped[max(0, len(j.Dropped)-5):]))
			all = append(all, found(levelFault, kindBranch, text).lastingAs("dropped commits")...)
		}
		return all, nil
	}
}

// noCodeGate makes the gate of a step that may change no code. If the agent
// may not have changed any in earlier steps either, isUntouched is set.
func noCodeGate(isUntouched bool) gate {
	var before map[string]diffEntry
	if isUntouched {
		before = map[string]diffEntry{}
	}
	return func(_ context.Context, j *job, _ evidence) (findings, error) {
		if before == nil {
			before = j.workByPath
		}
		touched := pathSet{}
		for _, work := range []map[string]diffEntry{before, j.workByPath} {
			for path := range work {
				isIgnoredList := j.Watch[path] && !j.now.isDirty(path) && !j.now.tracked[path]
				isNoCode := isIgnoredList || isLitter(path) && j.now.isUntracked(path)
				if !before[path].hasSameResult(j.workByPath[path]) && !j.isDiary(path) && !isNoCode {
					touched.add(path)
				}
			}
		}
		if len(touched) == 0 {
			return nil, nil
		}
		text := "this step may not change code, so undo the changes to " + abbreviate(touched.sorted())
		return found(levelFault, kindResult, text), nil
	}
}

// resultGate makes the gate for a step that ends when it has a result. missing
// says what is still lacking, if anything, and made names the result.
func resultGate(made string, missing func(*turn) string) gate {
	return func(_ context.Context, _ *job, e evidence) (findings, error) {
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
