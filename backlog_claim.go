package main

// An item's claim: taking it, giving it back if nothing came of it, and learning from another's.

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"
)

// An itemClaim is this clone's hold on one item.
type itemClaim struct {
	item   *item
	branch *itemBranch
	remote *remote

	isHeld    bool // and the item is not yet handed over in a pull request
	isResumed bool // The claim was this clone's before this run.
}

// take claims the item or renews its claim.
func (c *itemClaim) take() error {
	it := c.item
	last, foreign := c.remote.claimOn(it.name())
	t := ticket{State: it.State}
	if it.State == inPR {
		t = ticket{State: inPR, URL: it.URL, Number: int(it.Number), Branch: c.branch.name, Revising: true}
		t.Answered = last.Answered // What this clone answers counts for others only once it is pushed.
		t.Tries = last.Tries
	}
	if err := c.push(t); err != nil {
		return err
	}
	if !c.isHeld {
		c.isResumed = last.Clone != "" && !foreign
	}
	c.isHeld = true
	return nil
}

// handOver tells every clone that the pull request is open at a commit, and that nobody is at work on it.
func (c *itemClaim) handOver(p pull, commit string) error {
	t := ticket{State: inPR, URL: p.URL, Number: p.Number, Branch: c.branch.name}
	t.Answered = c.remote.answered(c.item)
	t.Tries = tries{commit, c.item.Tries}
	err := c.push(t)
	c.isHeld = err != nil
	return err
}

// push makes a ticket this clone's claim. An item whose pull request is open may be
// taken from another clone, if nobody is at work on it.
func (c *itemClaim) push(t ticket) (err error) {
	m := c.remote
	name := c.item.name()
	if m.name == "" {
		return nil
	}
	for range 3 {
		last, foreign := m.claimOn(name)
		if foreign && (last.isAtWork() || t.State != inPR) {
			return fmt.Errorf("%w by %s at %s", errTaken, oneLine(last.Holder), stamp(last.At))
		}
		t.Clone = last.Clone
		stored, _ := readText(claimFile(m.repo, name))
		if foreign || !slices.Contains(strings.Fields(stored), last.Clone) {
			t.Clone = fmt.Sprintf("%016x", rand.Uint64())
			if err := writeFile(claimFile(m.repo, name), []byte(stored+t.Clone+"\n"), 0o644); err != nil {
				return err
			}
		}
		if err = m.post(m.ctx, name, t, last); err == nil {
			return nil
		}
		// The push may have been refused because another clone came first.
		if err := m.fetch(); err != nil {
			return err
		}
	}
	return hinted(err, "an item is claimed by pushing "+claimRefs+"NAME to the remote")
}

// drop releases the claim, and tells other clones not to take the item up.
func (c *itemClaim) drop() error {
	last, foreign := c.remote.claimOn(c.item.name())
	if c.remote.name == "" || foreign {
		return nil
	}
	err := c.remote.post(c.remote.ctx, c.item.name(), ticket{State: dropped}, last)
	c.isHeld = err != nil
	return err
}

// releaseIfIdle gives the claim back, even after an interruption, unless
// this clone has commits or files that another would have to make again.
func (c *itemClaim) releaseIfIdle(out *printer) {
	m := c.remote
	it := c.item
	last, foreign := m.claimOn(it.name())
	if !c.isHeld || m.name == "" || foreign {
		return
	}
	beyond := []string{"rev-list", "-1", "--ignore-missing", c.branch.ref(), "--not", m.base}
	if it.State == inPR {
		beyond = append(beyond, c.branch.tracking())
	} else if c.isResumed && it.text("research.md")+it.text("plan.md")+it.text("prd.json") != "" {
		return
	}
	// Git is not run long after an interruption, and without its answer the claim is kept.
	if commit, err := m.repo.git(beyond...); commit != "" || err != nil {
		return
	}

	ctx, cancel := withGrace(m.ctx, 5*time.Second)
	defer cancel()
	if err := m.release(ctx, it.name(), last); err != nil {
		out.warn("cannot release the claim: %s", firstLine(err))
	}
}

// answered gives the keys of an item's feedback that this clone or another has made stories of.
func (m *remote) answered(it *item) []string {
	t, _ := m.claimOn(it.name())
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.Answered, it.Answered))))
}

// adoptClaim takes an item's state from its claim, if that knows of a drop or a newer pull request.
func (w *worker) adoptClaim(it *item) {
	if it.broken != nil || !it.State.before(merged) {
		return
	}
	t, foreign := w.remote.claimOn(it.name())

	// If the item was dropped here and the user has set its state back, they want it after all.
	if t.State == dropped && it.DroppedAt == "" && t.Holder != w.remote.holder() {
		it.markDropped()
	}
	isNewer := it.State.before(inPR) || t.Number > int(it.Number)
	if t.State != inPR || !isNewer {
		return
	}
	if !foreign { // The item has been reset here, and may be built again if its pull request is closed.
		if p, _ := w.hub.view(fmt.Sprint(t.Number)); p.State == pullClosed {
			return
		}
	}
	if it.State.before(inPR) {
		if err := w.giveWay(it, foreign); err != nil {
			const form = "it has a pull request, at %s, but its work here is in the way: %v"
			w.printerFor(it).warn(form, oneLine(t.URL), err)
			return
		}
	}
	branch := cmp.Or(t.Branch, w.branchOf(it).name)
	it.set(field("state", inPR), field("branch", branch), field("pr_url", t.URL), field("pr_number", t.Number))
}

// giveWay ends this clone's own attempt at an item whose pull request is open. Its stories and
// commits are set aside, or they would pass for a revision and be added to that pull request.
func (w *worker) giveWay(it *item, toOtherClone bool) error {
	if it.hasOpenStories() {
		if err := os.Rename(it.path("prd.json"), unusedName(it.path("prd.json.bak"))); err != nil {
			return err
		}
	}
	branch := w.branchOf(it)
	if !toOtherClone || w.repo.checkBranch(branch.name) != nil || branch.tip() == "" {
		return nil
	}
	lock, err := loopSlot.take(it.dir)
	if err != nil {
		return err
	}
	defer lock.Close()

	out := w.printerFor(it)
	if err := retireWorktree(w.ctx, w.repo, worktreeOf(w.repo, it), out); err != nil || !branch.isUnpushed() {
		return err
	}
	aside := branch.name + "-" + branch.tip()[:7]
	if _, err := w.repo.git("branch", "-m", branch.name, aside); err != nil {
		return err
	}
	out.say("another clone has done it; what was begun here is on the branch %s", aside)
	return nil
}
