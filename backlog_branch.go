package main

// Where an item's branch stands: here, on the remote, and in its pull request.

import "slices"

func (r *itemRun) selector() string { return r.worker.hub.selector(r.item, r.branch) }

func (r *itemRun) localTip() string { return r.worker.repo.resolve("refs/heads/" + r.branch) }

func (r *itemRun) pushedTip() string {
	return r.worker.repo.resolve(r.worker.remote.tracking(r.branch))
}

// isUnpushed reports whether the branch has commits that the remote has never had.
func (r *itemRun) isUnpushed() bool {
	repo := r.worker.repo
	m := r.worker.remote
	tip := r.localTip()
	if tip == "" || repo.isAncestor(tip, m.tracking(r.branch)) || repo.isAncestor(tip, m.base) {
		return false
	}
	return !repo.wasOn(m.tracking(r.branch), tip)
}

// keptBranches are never pushed or deleted.
func keptBranches(r *itemRun) []string {
	return append(slices.Clone(r.opts.protectedBranches), r.worker.remote.baseName)
}
