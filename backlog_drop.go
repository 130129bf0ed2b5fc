package main

// Giving an item up, without losing its commits.

import "fmt"

func drop(r *itemRun) error {
	w := r.worker
	it := r.item
	if it.State == merged {
		return fmt.Errorf("%s has been merged\nhint: git revert undoes that", it.id)
	}
	if it.State == dropped {
		r.ws.out.say("it is dropped already")
		return nil
	}
	if err := r.claim(); err != nil {
		return err
	}
	if err := closePull(r); err != nil {
		return err
	}
	if err := retireWorktree(w.ctx, w.repo, r.tree, r.ws.out); err != nil {
		r.ws.out.warn("%v", err)
	}
	if err := w.remote.fetch(r.branch); err != nil {
		return err
	}
	if tip := r.pushedTip(); tip != "" && r.localTip() == "" { // The remote's branch may be deleted one day.
		w.repo.git("branch", "-q", "--no-track", r.branch, tip)
	}
	if err := w.remote.markDropped(it.name()); err != nil {
		return err
	}
	r.hasClaim = false
	if err := it.markDropped(); err != nil {
		return err
	}

	where := "it had no commits"
	if tip := r.localTip(); tip != "" && !w.repo.isAncestor(tip, w.remote.base) {
		where = "its commits stay on the branch " + r.branch
	}
	r.ws.announce(phaseDrop, r.opts, because(reasonDone, "dropped; %s", where))
	for _, other := range w.backlog.dependents(it.id) {
		r.ws.out.warn("%s depends on it, and waits until depends_on is changed", other)
	}
	return nil
}

func closePull(r *itemRun) error {
	const hint = "see gh auth status, or close it yourself; then drop it again"
	if r.item.State != inPR && r.item.Head == "" {
		return nil
	}
	p, err := r.worker.hub.view(r.selector())
	if err != nil && r.item.State != inPR {
		return nil // Only a run that was cut off could have opened one.
	}
	if err != nil || p.isOver() {
		return hinted(err, hint)
	}
	if _, err := r.worker.hub.gh("", "pr", "close", r.selector()); err != nil {
		return hinted(err, hint)
	}
	r.ws.out.say("closed %s", p.URL)
	return nil
}
