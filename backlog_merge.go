package main

// Bringing into an open item's branch what a reviewer has pushed, and the base if the two
// conflict. ralph starts and concludes each merge, so that what comes in is not taken for
// the agent's work. The agent only resolves conflicts.

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

const (
	kindMerge    findingKind = "merge"
	kindConflict findingKind = "conflict" // This is a note, so users see its name.
)

// mergeGate holds the work back until the branch contains all that it must.
func (r *itemRun) mergeGate(ctx context.Context, l *loop, e evidence) (findings, error) {
	b := l.ws.baseline
	repo := l.ws.repo
	if unresolved, err := concludeMerge(ctx, l, e.turn.worked()); len(unresolved) > 0 || err != nil {
		return unresolved, err
	}
	if repo.positionProblem(b.Seen, r.branch) != "" {
		return nil, nil // The branch's gate says so.
	}

	pushed := r.worker.remote.tracking(r.branch)
	tip := repo.resolve(pushed)
	if tip != "" && !repo.isAncestor(b.Seen.Head, tip) && repo.wasOn(pushed, b.Seen.Head) {
		// Someone has rewritten the branch, and to merge would bring back what they took out.
		stuck, err := takeIn(ctx, l, "the rewritten branch", "reset", "-q", "--keep", tip)
		if len(stuck) > 0 || err != nil {
			return stuck, err
		}
	}
	for _, wanted := range []struct{ commit, name string }{
		{tip, "what was pushed to " + r.branch},
		{b.Merge.Base, r.worker.remote.baseName},
	} {
		if wanted.commit == "" || repo.isAncestor(wanted.commit, b.Seen.Head) {
			continue
		}
		args := []string{"merge", "-q", "--ff", "--no-edit", "-m", "Merge " + wanted.name, wanted.commit}
		if stuck, err := takeIn(ctx, l, wanted.name, args...); len(stuck) > 0 || err != nil {
			return stuck, err
		}
	}
	b.Merge = mergeRecord{}
	return nil, nil
}

// takeIn runs a git command whose changes are someone else's. It gives what the agent must do about them.
func takeIn(ctx context.Context, l *loop, name string, args ...string) (findings, error) {
	ws := l.ws
	b := ws.baseline
	if err := ws.lookAtProtected(ctx); err != nil { // What the agent has done to them must go on standing.
		return nil, err
	}
	before := b.Seen
	byHand := b.byHand
	var refusal error
	_, err := ws.lend(ctx, byUser, func() error {
		_, refusal = ws.repo.work(ctx, ws.repo.top, "", args...)
		if err := ws.repo.updateSubmodules(ctx, before); err != nil {
			ws.out.warn("cannot update the submodules: %s", firstLine(err))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	b.byHand = byHand
	b.Unanswered = ""
	l.check.isStale = true
	for _, path := range ws.repo.gitlinks() {
		// To commit a submodule that could not be updated would undo the merge there.
		if code := b.Seen.codes[path]; strings.HasSuffix(code, "M") && before.Files[path] == "" {
			b.Spared[path] = b.Seen.Files[path]
		}
	}
	if err := ws.protect(ctx, l.goal.protect); err != nil {
		return nil, err
	}

	if refusal == nil {
		ws.out.say("took in %s", name)
		return nil, nil
	}
	if ws.repo.mergeHead() != "" {
		ws.out.say("merging %s, with conflicts in %s", name, some(ws.repo.unmerged()))
		return concludeMerge(ctx, l, false)
	}
	advice := fmt.Sprintf("ralph must merge %s, and git refuses. Commit your work, and restore the other files "+
		"that are in the way. Leave the merge to ralph.\n%s", name, fenced(refusal.Error()))
	text := "git cannot merge " + name + ": " + oneLine(refusal.Error())
	return findings{{Level: levelOpen, Kind: kindMerge, Text: text, advice: advice}}, nil
}

// concludeMerge commits the merge that is in progress, if the agent has been at it and has left no marker.
func concludeMerge(ctx context.Context, l *loop, isAttempted bool) (findings, error) {
	ws := l.ws
	b := ws.baseline
	record := &b.Merge
	theirs := ws.repo.mergeHead()
	if theirs != "" {
		record.Theirs = theirs
		record.Conflicts = slices.Compact(slices.Sorted(slices.Values(append(ws.repo.unmerged(), record.Conflicts...))))
	} else if !ws.repo.isAncestor(record.Theirs, b.Seen.Head) {
		record.Conflicts = nil // There is no merge, or it was aborted and will be started again.
		return nil, nil
	}
	for _, path := range record.Conflicts {
		delete(b.Spared, path)
		if b.Job.Protected.Want[path] != "" {
			resolved := note(kindConflict, path, "it is protected, and the agent had to resolve a conflict in it")
			b.Job.raise(findings{resolved}, b.Job.Iterations+1)
			b.broughtIn = append(b.broughtIn, path)
		}
	}

	marked := ws.repo.withConflictMarkers(record.Conflicts, record.Theirs)
	if len(marked) > 0 || theirs != "" && !isAttempted {
		// A file with markers has both sides' tests, so beside it any resolution would seem to lose some.
		if err := b.Job.Audit.compareWith(ctx, ws.repo, record.Theirs, record.Conflicts); err != nil {
			return nil, err
		}
		text := "a merge has conflicts to resolve in " + some(record.Conflicts)
		advice := "A merge has conflicts in " + some(record.Conflicts) + ". Resolve them first: keep what both sides " +
			"meant, and leave no marker. ralph then commits the merge. Do not abort it, and do not rebase."
		return findings{{Level: levelFault, Kind: kindMerge, Text: text, advice: advice}}, nil
	}

	if theirs != "" {
		if err := ws.repo.commitMerge(ctx, record.Conflicts); err != nil {
			return found(levelFault, kindMerge, "ralph could not commit the merge: "+err.Error()), nil
		}
		if _, err := ws.scan(ctx, byAgent); err != nil {
			return nil, err
		}
	}
	if len(record.Conflicts) > 0 {
		b.Job.Worked = true
		b.Unanswered = "" // The markers made the check fail, so its passing casts no doubt on the tests.
	}
	*record = mergeRecord{Base: record.Base}
	return nil, nil
}
