package main

// Pull requests, through gh: opening one, and noticing that it has been merged.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A pull is a pull request, as gh describes it.
type pull struct {
	URL         string
	Number      int
	State       pullState
	BaseRefName string
	MergedAt    string
	MergeCommit struct{ Oid string }
}

type pullState string

const (
	pullClosed pullState = "CLOSED"
	pullMerged pullState = "MERGED"
)

func gh(ctx context.Context, r *repo, stdin string, args ...string) (string, error) {
	j := job{
		argv:  append([]string{"gh"}, args...),
		stdin: stdin,
		dir:   r.top,
		env:   []string{"GH_PROMPT_DISABLED=1"},
		limit: 2 * time.Minute,
	}
	return j.output(ctx, execute)
}

// viewPull takes a pull request's number or its branch.
func viewPull(ctx context.Context, r *repo, which string) (p pull, err error) {
	out, err := gh(ctx, r, "", "pr", "view", which, "--json", "url,number,state,baseRefName,mergeCommit,mergedAt")
	if err != nil {
		return p, err
	}
	return p, parseJSON("gh's answer", out, &p)
}

// propose pushes the finished branch and opens its pull request, unless there is one.
func propose(r *itemRun) error {
	w := r.worker
	it := r.item
	if err := verify(r); err != nil {
		return err
	}
	proposedBefore := it.Head == r.head()
	if err := it.set(field("head_sha", r.head())); err != nil {
		return err
	}
	const unfinishable = "the work is finished on the branch %s, but a pull request needs %s\n" +
		"hint: add that and run ralph again, or: git merge %[1]s"
	if w.remote.name == "" {
		return fmt.Errorf(unfinishable, r.branch, "a remote")
	}
	if !installed("gh") {
		return fmt.Errorf(unfinishable+" && git push", r.branch, "gh")
	}
	if err := w.repo.push(w.ctx, r.branch, keptBranches(r)); err != nil {
		return hinted(err, "the work is on the branch "+r.branch+"; ralph run tries again")
	}
	p, err := openPull(r, proposedBefore)
	if err != nil {
		return hinted(err, "the work is pushed as "+r.branch+"; see gh auth status, then run ralph again")
	}
	it.URL = p.URL
	it.Number = p.Number
	if err := r.claim(inPR); err != nil {
		return err
	}
	r.ws.announce(phasePR, r.opts, because(reasonDone, "%s", p.URL))
	return it.set(w.backlog.spell(inPR), field("pr_url", p.URL), field("pr_number", p.Number), noError)
}

// keptBranches are never pushed or deleted.
func keptBranches(r *itemRun) []string {
	return append(slices.Clone(r.opts.protectedBranches), r.worker.remote.baseName)
}

// verify makes sure that the branch, as it is now, passes the gates and holds all the work.
func verify(r *itemRun) error {
	b := r.ws.baseline
	if r.verified != r.proof() || len(b.byHand) > 0 {
		g := r.goal(phaseImplement)
		g.judgeOnly = true
		g.push = false
		if err := r.pursue(g); err != nil {
			return err
		}
	}
	const accept = "\nhint: mend that in %s; or -accept takes things as they stand"
	if v := b.Job.Rejection; v != nil {
		return halt{because(reasonRejected, "the review said no three times: %s"+accept, v.Reason, relative(r.tree))}
	}
	if doubts := b.Job.doubts(); r.opts.strict && len(doubts) > 0 {
		return halt{because(reasonDoubted, "-strict allows no doubt:\n%s"+accept, doubts.lines(shownFindings, "  "), relative(r.tree))}
	}
	if r.worker.repo.ok("diff", "--quiet", "--no-ext-diff", r.worker.remote.base+"..."+r.head(), "--") {
		return errors.New("every story is done, but the branch changes nothing\n" +
			"hint: open a story again in prd.json, or delete the item")
	}
	return nil
}

// openPull gives the branch's pull request, and creates it if need be. A merged
// one is about older work, unless this very commit was proposed before.
func openPull(r *itemRun, proposedBefore bool) (pull, error) {
	w := r.worker
	title := clip(r.item.Title, 200)
	p, err := viewPull(w.ctx, w.repo, r.branch)
	if err != nil || p.State == pullClosed || p.State == pullMerged && !proposedBefore {
		_, err := gh(w.ctx, w.repo, pullBody(r),
			"pr", "create", "--base", w.remote.baseName, "--head", r.branch, "--title", title, "--body-file", "-")
		if err != nil {
			return p, err
		}
		return viewPull(w.ctx, w.repo, r.branch)
	}
	if w.opts.force {
		_, err = gh(w.ctx, w.repo, pullBody(r), "pr", "edit", fmt.Sprint(p.Number), "--title", title, "--body-file", "-")
	}
	return p, err
}

// pullBody stays within GitHub's limit of 65,536 characters.
func pullBody(r *itemRun) string {
	it := r.item
	var stories string
	if list, err := it.stories(); err == nil {
		for _, t := range list.tasks {
			stories += "- [x] " + t.label() + "\n"
		}
	}
	return join("\n\n",
		clip(it.Overview, 5000),
		"## Plan", clip(strings.TrimSpace(it.text("plan.md")), 24000),
		"## Stories", clip(strings.TrimSpace(stories), 15000),
		"## Check", checkReport(r),
		findingsReport("Doubts", r.ws.baseline.Job.doubts()),
		findingsReport("Notes", r.ws.baseline.Job.findings().at(levelNote)),
		"## Review", clip(reviewReport(it.Review, r.head()), 10000),
	) + "\n"
}

func findingsReport(heading string, all findings) string {
	if len(all) == 0 {
		return ""
	}
	return "## " + heading + "\n\n" + fenced(clip(all.lines(30, ""), 4000))
}

func checkReport(r *itemRun) string {
	check := join(" && ", r.opts.check, r.opts.until)
	if check == "" {
		return "No check was set."
	}
	text := "`" + check + "` passed at " + r.head()
	if modified := r.ws.baseline.Seen.modified(); len(modified) > 0 {
		text += ", with uncommitted changes to " + some(modified)
	}
	return text + "."
}

func reviewReport(v review, head string) string {
	if v.Commit != head {
		return "This commit was not reviewed."
	}
	if v.Status == approved {
		return "Approved by a reviewing agent. " + v.Reason
	}
	return "**Still rejected. What is left:** " + join("\n\n", v.Reason, v.Critique)
}

var errUnmerged = errors.New("it has not been merged yet")

// complete marks the item done if it has been merged.
func complete(r *itemRun) error {
	if r.item.State == merged {
		return nil
	}
	p, err := findMerge(r)
	if err != nil {
		return err
	}
	if err := tidy(r); err != nil {
		r.ws.out.warn("%v", err)
	}
	r.ws.announce(phaseComplete, r.opts, because(reasonDone, "merged"))
	return r.item.set(
		r.worker.backlog.spell(merged),
		field("completed_at", timestamp()),
		field("merged_at", nullable(p.MergedAt)),
		field("merge_commit_sha", nullable(p.MergeCommit.Oid)),
		noError)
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
	which := r.branch
	if it.Number > 0 {
		which = fmt.Sprint(it.Number)
	}
	p, err := viewPull(w.ctx, w.repo, which)
	if err != nil || p.State == pullMerged && p.BaseRefName == w.remote.baseName {
		return p, err
	}
	if p.State == pullMerged || p.State == pullClosed {
		return p, fmt.Errorf("%s was closed without being merged into %s\n"+
			"hint: reopen it, or open another with ralph pr -force %s", p.URL, w.remote.baseName, it.id)
	}
	if it.LastError != "" { // It has been opened again.
		it.set(noError)
	}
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
	ref := "refs/heads/" + r.branch
	if w.repo.resolve(ref) == head {
		w.repo.git("branch", "-q", "-D", r.branch)
	}
	if w.remote.name == "" || !r.opts.deleteRemote {
		return nil
	}
	if there, _ := w.repo.host(w.ctx, "", "ls-remote", "--", w.remote.name, ref); strings.HasPrefix(there, head+"\t") {
		w.repo.send(w.ctx, "--no-verify", w.remote.name, ":"+ref)
	}
	return nil
}
