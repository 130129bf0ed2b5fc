package main

// Pull requests, through gh: opening one, and noticing that it has been merged.

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// propose pushes the finished branch and opens its pull request, unless there is one.
func propose(r *itemRun) error {
	w := r.worker
	it := r.item
	if err := verify(r); err != nil {
		return err
	}
	proposedBefore := it.Head == r.head()
	if it.State != inPR { // Tidying deletes a branch at this commit, so an open item gets it only once it is pushed.
		if err := it.set(field("head_sha", r.head())); err != nil {
			return err
		}
	}
	const unfinishable = "the work is finished on the branch %s, but a pull request needs %s\n" +
		"hint: add that and run ralph again, or: git merge %[1]s"
	if w.remote.name == "" {
		return fmt.Errorf(unfinishable, r.branch, "a remote")
	}
	if !installed("gh") {
		return fmt.Errorf(unfinishable+" && git push", r.branch, "gh")
	}
	if it.State == inPR && !r.force { // It may have been merged or closed while the agent worked.
		if p, err := w.hub.view(r.selector()); err == nil && p.isOver() {
			return fmt.Errorf("%s is no longer open\nhint: the work stays on the branch %s", p.URL, r.branch)
		}
	}
	if err := w.repo.push(w.ctx, r.branch, keptBranches(r)); err != nil {
		return hinted(err, "the work is on the branch "+r.branch+"; ralph run tries again")
	}
	w.repo.git("update-ref", w.remote.tracking(r.branch), r.head()) // A clone of one branch would not note the push.
	p, err := openPull(r, proposedBefore)
	if err != nil {
		return hinted(err, "the work is pushed as "+r.branch+"; see gh auth status, then run ralph again")
	}
	it.URL = p.URL
	it.Number = looseNumber(p.Number)
	t := r.pullTicket()
	t.Tries = tries{r.head(), it.Tries}
	if err := w.remote.claim(it.name(), t); err != nil {
		return err
	}
	r.hasClaim = false
	r.ws.announce(phasePR, r.opts, because(reasonDone, "%s", p.URL))
	return it.edit(func(o object) object {
		return o.without("revising").without("tries").with(
			w.backlog.spell(inPR),
			field("pr_url", p.URL),
			field("pr_number", p.Number),
			field("head_sha", r.head()),
			noError)
	})
}

// verify makes sure that the branch, as it is now, passes the gates and holds all the work.
func verify(r *itemRun) error {
	j := r.ws.job
	isBehind := false
	if r.item.State == inPR { // A reviewer may have pushed while the agent worked.
		if err := r.worker.remote.fetch(r.branch); err != nil {
			return err
		}
		tip := r.pushedTip()
		isBehind = tip != "" && !r.worker.repo.isAncestor(tip, r.head())
	}
	if r.verified != r.proof() || len(j.uncommitted()) > 0 || isBehind {
		g := r.goal(phaseImplement)
		g.judgeOnly = true
		g.push = false
		if err := r.pursue(g); err != nil {
			return err
		}
	}
	const accept = "\nhint: mend that in %s; or -accept takes things as they stand"
	isAccepted := r.worker.opts.accept || r.item.State == inPR && r.item.Head == r.head()
	if v := r.item.Review; v.Status == rejected && !isAccepted {
		return halt{because(reasonRejected, "the review said no three times: %s"+accept, v.Reason, relative(r.tree))}
	}
	if err := j.leak(); err != nil {
		return halt{because(reasonBlocked, "no pull request is opened: %v", err)}
	}
	if doubts := j.Doubts; r.opts.strict && len(doubts) > 0 {
		shown := doubts.lines(shownFindings, "  ")
		return halt{because(reasonDoubted, "the work is in doubt:\n%s"+accept, shown, relative(r.tree))}
	}
	if r.worker.repo.ok("diff", "--quiet", "--no-ext-diff", r.worker.remote.base+"..."+r.head(), "--") {
		return errors.New("every story is done, but the branch changes nothing\n" +
			"hint: open a story again in prd.json, or ralph drop the item")
	}
	return refuseUnpushedSubmodules(r)
}

func refuseUnpushedSubmodules(r *itemRun) error {
	w := r.worker
	fork, _ := w.repo.git("merge-base", w.remote.base, r.head())
	paths := r.ws.repo.unpushedSubmodules(w.ctx, fork, r.pushedTip())
	if len(paths) == 0 {
		return nil
	}
	return fmt.Errorf("the branch points at a commit in the submodule %s that is not pushed\n"+
		"hint: git -C %s push origin HEAD:refs/heads/%s, then run ralph again",
		abbreviate(paths), quote(relative(filepath.Join(r.tree, paths[0]))), r.branch)
}

// openPull gives the branch's pull request, and creates it if need be. A merged
// one is about older work, unless this very commit was proposed before.
func openPull(r *itemRun, proposedBefore bool) (pull, error) {
	w := r.worker
	title := clip(r.item.Title, 200)
	which := r.branch
	isRevision := r.item.State == inPR && !r.force
	if isRevision {
		which = r.selector()
	}
	p, err := w.hub.view(which)
	if !isRevision && (err != nil || p.State == pullClosed || p.State == pullMerged && !proposedBefore) {
		_, err := w.hub.gh(pullBody(r),
			"pr", "create", "--base", w.remote.baseName, "--head", r.branch, "--title", title, "--body-file", "-")
		if err != nil {
			return p, err
		}
		return w.hub.view(r.branch)
	}
	if err != nil {
		return p, err
	}
	if isRevision {
		err = describeRevision(r)
	} else if w.opts.force {
		err = w.hub.describe(p, fmt.Sprint(p.Number), title, pullBody(r))
	}
	if err != nil {
		r.ws.out.warn("the work is pushed, but the text of %s could not be brought up to date: %s",
			p.URL, firstLine(err))
	}
	return p, nil
}

var errUnmerged = errors.New("it has not been merged yet")

const closedUnmerged = " was closed without being merged into "

func closedError(r *itemRun, p pull) error {
	return fmt.Errorf("%s%s%s\nhint: reopen it, or open another with ralph pr -force %s, or give it up with ralph drop",
		p.URL, closedUnmerged, r.worker.remote.baseName, r.item.id)
}

// complete marks the item done if it has been merged.
func complete(r *itemRun) error {
	if !r.item.State.before(merged) {
		return nil
	}
	p, err := findMerge(r)
	if err != nil {
		return err
	}
	var leftOver string
	if r.item.State == inPR && r.localTip() != r.item.Head && r.isUnpushed() {
		leftOver = notPushed + "the branch " + r.branch + " has commits that came too late for the merge"
		r.ws.out.warn("%s", leftOver)
	}
	if err := tidy(r); err != nil {
		r.ws.out.warn("%v", err)
	}
	r.ws.announce(phaseComplete, r.opts, because(reasonDone, "merged"))
	return r.item.edit(func(o object) object {
		return o.without("dropped_at").without("revising").with(
			r.worker.backlog.spell(merged),
			field("completed_at", timestamp()),
			field("merged_at", nullable(p.MergedAt)),
			field("merge_commit_sha", nullable(p.MergeCommit.Oid)),
			field("last_error", nullable(leftOver)))
	})
}

// findMerge finds out how the item was merged, with gh or by hand, if it was.
func findMerge(r *itemRun) (pull, error) {
	const commitID = `^\w+$`
	w := r.worker
	it := r.item
	if it.State != inPR {
		if re(commitID).MatchString(it.Head) && w.repo.isAncestor(it.Head, w.remote.base) {
			return pull{MergedAt: timestamp()}, nil
		}
		return pull{}, errUnmerged
	}
	p, err := w.hub.view(r.selector())
	if err != nil || p.State == pullMerged && p.BaseRefName == w.remote.baseName {
		return p, err
	}
	if p.isOver() {
		return p, closedError(r, p)
	}
	if r.isUnpushed() { // Someone may have pushed it from elsewhere.
		if err := w.remote.fetch(r.branch); err != nil {
			return p, err
		}
	}
	r.showPending()
	return p, errUnmerged
}

// tidy removes a merged item's worktree and branches, unless they hold more than was merged.
func tidy(r *itemRun) error {
	w := r.worker
	head := r.item.Head
	if !r.opts.cleanUp || head == "" || slices.Contains(keptBranches(r), r.branch) {
		return nil
	}
	if err := removeWorktree(w.ctx, w.repo, r.tree, r.ws.out); err != nil {
		return err
	}
	if r.localTip() == head {
		w.repo.git("branch", "-q", "-D", r.branch)
	}
	if w.remote.name == "" || !r.opts.deleteRemote {
		return nil
	}
	ref := "refs/heads/" + r.branch
	if there, _ := w.repo.host(w.ctx, "", "ls-remote", "--", w.remote.name, ref); strings.HasPrefix(there, head+"\t") {
		w.repo.send(w.ctx, "--no-verify", w.remote.name, ":"+ref)
	}
	return nil
}
