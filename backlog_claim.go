package main

// An item's claim: taking it, giving it back if nothing came of it, and learning from another's.

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// claim takes the item or renews its claim.
func (r *itemRun) claim() error {
	m := r.worker.remote
	it := r.item
	last, foreign := m.claimOn(it.name())
	t := ticket{State: it.State}
	if it.State == inPR {
		t = r.pullTicket()
		t.Answered = last.Answered // What this clone answers counts for others once it is pushed.
		t.Tries = last.Tries
		t.Revising = true
	}
	if err := m.claim(it.name(), t); err != nil {
		return err
	}
	if !r.hasClaim {
		r.isResumed = last.Clone != "" && !foreign
	}
	r.hasClaim = true
	return nil
}

// pullTicket tells every clone that the pull request is open, and that nobody is at work on it.
func (r *itemRun) pullTicket() ticket {
	it := r.item
	return ticket{State: inPR, URL: it.URL, Number: int(it.Number), Branch: r.branch, Answered: r.answered()}
}

// releaseIfIdle gives back a claim that has no work behind it, even after an interruption.
func (r *itemRun) releaseIfIdle() {
	m := r.worker.remote
	if !r.hasClaim || m.name == "" || r.hasWork() {
		return
	}
	ctx, release := withGrace(m.ctx, 5*time.Second)
	defer release()
	last, foreign := m.claimOn(r.item.name())
	if foreign {
		return
	}
	if err := m.release(ctx, r.item.name(), last); err != nil {
		r.ws.out.warn("cannot release the claim: %s", firstLine(err))
	}
}

// hasWork reports whether this clone has something of the item that another would have to do again.
func (r *itemRun) hasWork() bool {
	it := r.item
	if j := r.ws.job; j != nil && j.Uncommitted {
		return true
	}
	if r.hasChanged && it.State != inPR {
		return true
	}
	// Git cannot answer long after an interruption, and then the work must be taken to be there.
	beyond := []string{"rev-list", "-1", "--ignore-missing", "refs/heads/" + r.branch, "--not", r.worker.remote.base}
	if it.State == inPR {
		beyond = append(beyond, r.worker.remote.tracking(r.branch))
	}
	if commit, err := r.worker.repo.git(beyond...); commit != "" || err != nil {
		return true
	}
	isWritten := func(name string) bool { return it.text(name) != "" }
	hasFiles := slices.ContainsFunc([]string{"research.md", "plan.md", "prd.json"}, isWritten)
	return it.State != inPR && r.isResumed && hasFiles
}

// adoptClaim takes an item's state from its claim, if that knows of a drop or a newer pull request.
func (w *worker) adoptClaim(it *item) {
	t, foreign := w.remote.claimOn(it.name())
	if it.broken != nil || !it.State.before(merged) {
		return
	}
	// An item that has been dropped here and is back is one that the user wants after all.
	if t.State == dropped && it.DroppedAt == "" && t.Holder != w.remote.holder() {
		it.markDropped()
	}
	isNewer := it.State.before(inPR) || t.Number > int(it.Number)
	if t.State != inPR || !isNewer {
		return
	}
	if !foreign { // The item has been reset here, perhaps to be done again.
		if p, _ := w.hub.view(fmt.Sprint(t.Number)); p.State == pullClosed {
			return
		}
	}
	if it.State.before(inPR) {
		r := w.newRun(it)
		if err := r.giveWay(foreign); err != nil {
			r.ws.out.warn("it has a pull request, at %s, but its work here is in the way: %v", oneLine(t.URL), err)
			return
		}
	}
	branch := cmp.Or(t.Branch, w.branchOf(it))
	it.set(w.backlog.spell(inPR), field("branch", branch), field("pr_url", t.URL), field("pr_number", t.Number))
}

// giveWay ends this clone's own attempt at an item whose pull request is open. Its stories and
// commits would otherwise pass for a revision, and be added to that pull request.
func (r *itemRun) giveWay(toOtherClone bool) error {
	w := r.worker
	if r.item.hasOpenStories() {
		if err := readStories(r.item).finishAll(); err != nil {
			return err
		}
	}
	if !toOtherClone || w.repo.checkBranch(r.branch) != nil || r.localTip() == "" {
		return nil
	}
	lock, err := loopSlot.take(r.item.dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := retireWorktree(w.ctx, w.repo, r.tree, r.ws.out); err != nil || !r.isUnpushed() {
		return err
	}
	aside := r.branch + "-" + r.localTip()[:7]
	if _, err := w.repo.git("branch", "-m", r.branch, aside); err != nil {
		return err
	}
	r.ws.out.say("another clone has done it; what was begun here is on the branch %s", aside)
	return nil
}
