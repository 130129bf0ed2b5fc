package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
)

// Making an item's worktree ready for a phase.

// enter makes sure of the claim and the worktree.
func (r *itemRun) enter() (err error) {
	w := r.worker
	w.show(r.item)
	if err := r.claim(); err != nil || r.ws.repo != nil {
		return err
	}
	// What it depends on may have just been merged, and a reviewer may have pushed.
	if err := w.remote.fetch(r.branch); err != nil {
		return err
	}
	if r.item.State == raw && r.item.Branch == "" {
		if err := r.startAfresh(); err != nil {
			return err
		}
	}
	start := cmp.Or(r.localTip(), r.pushedTip(), w.remote.base)
	if folder := w.folder(); folder != "." && !w.repo.ok("cat-file", "-e", start+":"+folder) {
		return fmt.Errorf("the item's branch has no folder %s\nhint: commit and push that, or run ralph from above it",
			folder)
	}
	if err := addWorktree(w.ctx, w.repo, w.remote, r.tree, r.branch); err != nil {
		return err
	}
	if r.ws.repo, err = openWorktree(w.ctx, r.tree); err != nil {
		return err
	}
	if r.ws.baseline, r.ws.baselineFile, err = worktreeBaseline(r.ws.repo, r.ws.out); err != nil {
		return err
	}
	if !exists(r.ws.baselineFile) && r.ws.baseline.Ignored == nil { // No agent has been here.
		err := gitSlot.during(w.ctx, w.repo.common, func() error { return r.ws.repo.fillSubmodules(w.ctx) })
		if err != nil {
			r.ws.out.warn("cannot fill in the submodules, so -setup must: %v", err)
		}
	}
	if r.force {
		r.ws.baseline.Frozen = nil
	}
	if w.opts.accept {
		r.ws.baseline.accept()
	}
	return r.item.set(field("branch", r.branch))
}

// startAfresh keeps a new item from inheriting the work of an earlier one that had its name.
// That branch stays, here and on the remote, so the new one needs another name.
func (r *itemRun) startAfresh() error {
	w := r.worker
	if err := retireWorktree(w.ctx, w.repo, r.tree, r.ws.out); err != nil {
		return err
	}
	isEmpty := w.repo.isAncestor("refs/heads/"+r.branch, w.remote.base)
	if isEmpty && !slices.Contains(keptBranches(r), r.branch) {
		w.repo.git("branch", "-q", "-D", r.branch)
	}
	usual := r.branch
	for n := 2; r.localTip() != "" || r.pushedTip() != ""; n++ {
		r.branch = fmt.Sprint(usual, "-", n)
	}
	if r.branch != usual {
		r.ws.out.say("the branch %s holds earlier work, so this starts from the base as %s", usual, r.branch)
	}
	return nil
}

// spareGate tells the agent what -setup and the check have written, which may be secret.
// ralph would not commit those files, but the agent's git add -A would.
func spareGate(_ context.Context, l *loop, _ evidence) (findings, error) {
	b := l.ws.baseline
	paths := keepIf(slices.Sorted(maps.Keys(b.Generated)), func(path string) bool {
		return b.Seen.codes[path] == "??" && b.Seen.Files[path] == b.Generated[path]
	})
	if len(paths) == 0 {
		return nil, nil
	}
	return advise(kindCommit, "The setup or the check wrote these files, so keep them out of your commits "+
		"unless the story needs them: "+some(paths)), nil
}
