package main

// Giving an item up, without losing its commits.

import (
	"fmt"
	"slices"
)

// drop gives an item up, and keeps its commits.
func drop(r *itemRun) error {
	w := r.worker
	it := r.item
	out := r.ws.out
	if it.State == merged {
		return fmt.Errorf("%s has been merged\nhint: git revert undoes that", it.id)
	}
	if it.State == dropped {
		out.say("it is dropped already")
		return nil
	}
	if err := r.claim.take(); err != nil {
		return err
	}
	if err := r.pull.close(); err != nil {
		return hinted(err, "see gh auth status, or close it yourself; then drop it again")
	}
	if err := retireWorktree(w.ctx, w.repo, r.tree, out); err != nil {
		out.warn("%v", err)
	}
	if err := r.branch.fetch(); err != nil {
		return err
	}
	r.branch.createAt(r.branch.pushedTip()) // The remote's branch may be deleted one day.
	if err := r.claim.drop(); err != nil {
		return err
	}
	if err := it.markDropped(); err != nil {
		return err
	}

	where := "it had no commits"
	if tip := r.branch.tip(); tip != "" && !w.repo.isAncestor(tip, w.remote.base) {
		where = "its commits stay on the branch " + r.branch.name
	}
	r.ws.announce(phaseDrop, r.opts, because(reasonDone, "dropped; %s", where))
	for _, other := range w.backlog.items {
		if other.State.before(inPR) && slices.Contains(w.backlog.dependencies(other), w.backlog.byID[it.id]) {
			out.warn("%s depends on it, and waits until depends_on is changed", other.id)
		}
	}
	return nil
}

// close closes the pull request, if one is open.
func (pr *proposal) close() error {
	if pr.item.State != inPR && pr.item.Head == "" {
		return nil
	}
	p, err := pr.view()
	if err != nil && pr.item.State != inPR {
		return nil // The work was finished, but no pull request was opened for it.
	}
	if err != nil || p.isOver() {
		return err
	}
	if _, err := pr.hub.gh("", "pr", "close", pr.selector()); err != nil {
		return err
	}
	pr.out.say("closed %s", p.URL)
	return nil
}
