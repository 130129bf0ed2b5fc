package main

// Bringing into an open item's branch what a reviewer has pushed, and the base if the two
// conflict. ralph starts and concludes each merge, so that what comes in is not taken for
// the agent's work. The agent only resolves conflicts.

import (
	"context"
	"fmt"
	"slices"
)

const (
	kindMerge    findingKind = "merge"
	kindConflict findingKind = "conflict" // This is a note, so users see its name.
)

// A merger brings into an open item's branch what a reviewer has pushed, and the base if the
// two conflict. ralph starts and concludes each merge, so that what comes in is not taken
// for the agent's work. The agent only resolves conflicts.
type merger struct {
	branch *itemBranch
	out    *printer
}

// gate holds the work back until the branch contains all that it must.
func (m merger) gate(ctx context.Context, j *job, e evidence) (findings, error) {
	if unresolved, err := concludeMerge(ctx, j, e.turn.worked()); len(unresolved) > 0 || err != nil {
		return unresolved, err
	}
	if j.now.problem(m.branch.name) != "" {
		return nil, nil // gitGate reports the problem.
	}

	tip := j.repo.resolve(m.branch.tracking())
	if tip != "" && !j.repo.isAncestor(j.Head, tip) && j.repo.wasOn(m.branch.tracking(), j.Head) {
		// Someone has rewritten the branch, and to merge would bring back what they took out.
		stuck, err := m.takeIn(ctx, j, tip, "the rewritten branch", "reset", "-q", "--keep", tip)
		if len(stuck) > 0 || err != nil {
			return stuck, err
		}
	}
	for _, wanted := range []struct{ commit, name string }{
		{tip, "what was pushed to " + m.branch.name},
		{j.Merge.Base, m.branch.remote.baseName},
	} {
		if wanted.commit == "" || j.repo.isAncestor(wanted.commit, j.Head) {
			continue
		}
		args := []string{"merge", "-q", "--ff", "--no-edit", "-m", "Merge " + wanted.name, wanted.commit}
		if stuck, err := m.takeIn(ctx, j, wanted.commit, wanted.name, args...); len(stuck) > 0 || err != nil {
			return stuck, err
		}
	}
	j.Merge = mergeRecord{}
	return nil, nil
}

// takeIn runs a git command whose changes are someone else's. It gives what the agent must do about them.
func (m merger) takeIn(ctx context.Context, j *job, theirs, name string, args ...string) (findings, error) {
	before := j.now
	var refusal error
	c, err := j.lend(ctx, byMerge, func() error {
		_, refusal = j.repo.work(ctx, j.repo.top, "", args...)
		if err := j.repo.updateSubmodules(ctx, before); err != nil {
			m.out.warn("cannot update the submodules: %s", firstLine(err))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	// A file with markers has both sides' tests, so compared with it any resolution would seem to lose some.
	shared := append(keepIf(pathsOf(c.edits), j.isAgents), j.now.unmerged...)
	if err := j.takeTheirs(ctx, theirs, shared); err != nil {
		return nil, err
	}

	if refusal == nil {
		j.HasMerged = true
		m.out.say("took in %s", name)
		return nil, nil
	}
	if j.repo.mergeHead() != "" {
		m.out.say("merging %s, with conflicts in %s", name, abbreviate(j.repo.unmerged()))
		return concludeMerge(ctx, j, false)
	}
	advice := fmt.Sprintf("ralph must merge %s, and git refuses. Commit your work, and restore the other files "+
		"that are in the way. Leave the merge to ralph.\n%s", name, fenced(refusal.Error()))
	text := "git cannot merge " + name + ": " + oneLine(refusal.Error())
	return findings{{Level: levelOpen, Kind: kindMerge, Text: text, advice: advice}}, nil
}

// concludeMerge commits the merge that is in progress, if the agent has been at it and has left no marker.
func concludeMerge(ctx context.Context, j *job, isAttempted bool) (findings, error) {
	record := &j.Merge
	theirs := j.repo.mergeHead()
	if theirs != "" {
		record.Theirs = theirs
		record.Conflicts = slices.Compact(slices.Sorted(slices.Values(append(j.repo.unmerged(), record.Conflicts...))))
	} else if !j.repo.isAncestor(record.Theirs, j.Head) {
		record.Conflicts = nil // There is no merge, or it was aborted and will be started again.
		return nil, nil
	}

	marked := j.repo.withConflictMarkers(record.Conflicts, record.Theirs)
	if len(marked) > 0 || theirs != "" && !isAttempted {
		text := "a merge has conflicts to resolve in " + abbreviate(record.Conflicts)
		advice := "A merge has conflicts in " + abbreviate(record.Conflicts) + ". Resolve them first: keep what both " +
			"sides meant, and leave no marker. ralph then commits the merge. Do not abort it, and do not rebase."
		return findings{{Level: levelFault, Kind: kindMerge, Text: text, advice: advice}}, nil
	}

	if theirs != "" {
		if err := j.repo.commitMerge(ctx, record.Conflicts); err != nil {
			return found(levelFault, kindMerge, "ralph could not commit the merge: "+err.Error()), nil
		}
		if _, err := j.look(ctx, byMerge); err != nil {
			return nil, err
		}
	}
	if len(record.Conflicts) > 0 {
		j.Check.Red = "" // The markers made the check fail, so its passing casts no doubt on the tests.
		j.HasMerged = true
	}
	protected, err := j.protectedIn(ctx, j.Base, j.Seen)
	protected = keepIf(protected, func(e diffEntry) bool { return slices.Contains(record.Conflicts, e.path) })
	for _, e := range protected {
		j.remark(note(kindConflict, e.path, "it is protected, and the agent had to resolve a conflict in it"))
	}
	if err == nil {
		err = j.moveBase(ctx, protected)
	}
	*record = mergeRecord{Base: record.Base}
	return nil, err
}
