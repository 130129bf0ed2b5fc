package main

// An item's claim: taking it, and giving it back if nothing came of it.

import (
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
	if b := r.ws.baseline; b != nil && b.Job.Worked && len(b.agentsUncommitted()) > 0 {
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
	return it.State != inPR && r.isResumed && slices.ContainsFunc([]string{"research.md", "plan.md", "prd.json"}, isWritten)
}
