package main

// An item's pull request: the phases that open it, notice its merge and give it up, and what it says.

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// propose pushes the finished branch and opens its pull request, unless there is one.
func propose(r *itemRun) error {
	w := r.worker
	it := r.item
	branch := r.branch.name
	if err := verify(r); err != nil {
		return err
	}
	head := r.ws.job.Head
	proposedBefore := it.Head == head

	// complete deletes a branch that is at head_sha, so an open item gets a new one only after the push.
	if it.State != inPR {
		if err := it.set(field("head_sha", head)); err != nil {
			return err
		}
	}
	if w.remote.name == "" || !installed("gh") {
		return fmt.Errorf("the work is finished on the branch %s, but a pull request needs a remote and gh\n"+
			"hint: add what is missing and run ralph again; or git merge %[1]s, and push if there is a remote", branch)
	}
	isRevision := it.State == inPR && !r.force
	if isRevision { // The pull request may have been merged or closed while the agent worked.
		if p, err := r.pull.view(); err == nil && p.isOver() {
			return fmt.Errorf("%s is no longer open\nhint: the work stays on the branch %s", p.URL, branch)
		}
	}

	// A pre-push hook must see the item's files, but a remote's relative path leads nowhere from the worktree.
	from := r.ws.repo
	url, _ := w.repo.git("remote", "get-url", "--push", w.remote.name)
	if w.repo.isExposed || strings.HasPrefix(url, ".") {
		from = w.repo
	}
	if err := from.push(w.ctx, branch, w.remote.keptBranches(r.opts)); err != nil {
		return hinted(err, "the work is on the branch "+branch+"; ralph run tries again")
	}
	w.repo.git("update-ref", r.branch.tracking(), head) // A clone of one branch would not note the push.

	var p pull
	var err error
	if report := workReport(it, r.ws.job, r.opts.checkOptions); isRevision {
		p, err = r.pull.describeRevision(report)
	} else {
		p, err = r.pull.open(report, proposedBefore, w.opts.force)
	}
	if err != nil {
		return hinted(err, "the work is pushed as "+branch+"; see gh auth status, then run ralph again")
	}

	// The claim tells every clone that the pull request is open, and that nobody is at work on it.
	t := ticket{State: inPR, URL: p.URL, Number: p.Number, Branch: branch, Answered: w.remote.answered(it)}
	t.Tries = tries{head, it.Tries}
	if err := r.claim.push(t); err != nil {
		return err
	}
	r.claim.isHeld = false
	r.ws.announce(phasePR, r.opts, because(reasonDone, "%s", p.URL))
	return it.edit(func(o object) object {
		return o.without("revising").without("tries").with(
			field("state", inPR),
			field("pr_url", p.URL),
			field("pr_number", p.Number),
			field("head_sha", head),
			noError)
	})
}

// verify makes sure that the branch, as it is now, passes the gates and holds all the work.
func verify(r *itemRun) error {
	w := r.worker
	j := r.ws.job
	isBehind := false
	if r.item.State == inPR { // A reviewer may have pushed while the agent worked.
		if err := r.branch.fetch(); err != nil {
			return err
		}
		tip := r.branch.pushedTip()
		isBehind = tip != "" && !w.repo.isAncestor(tip, j.Head)
	}
	if r.passedStamp != r.checkStamp() || len(j.uncommitted()) > 0 || isBehind {
		if err := r.pursue(); err != nil {
			return err
		}
	}

	const accept = "\nhint: mend that in %s; or -accept takes things as they stand"
	isAccepted := w.opts.accept || r.item.State == inPR && r.item.Head == j.Head
	if v := r.item.Review; v.Status == rejected && !isAccepted {
		return halt{because(reasonRejected, "the review said no three times: %s"+accept, v.Reason, relative(r.tree))}
	}
	if err := j.refuseLeaks(); err != nil {
		return halt{because(reasonBlocked, "no pull request is opened: %v", err)}
	}
	if r.opts.strict && len(j.Doubts) > 0 {
		shown := j.Doubts.lines(shownFindings, "  ")
		return halt{because(reasonDoubted, "the work is in doubt:\n%s"+accept, shown, relative(r.tree))}
	}

	fork, _ := w.repo.git("merge-base", w.remote.base, j.Head)
	if w.repo.ok("diff", "--quiet", "--no-ext-diff", fork, j.Head, "--") {
		return errors.New("every story is done, but the branch changes nothing\n" +
			"hint: open a story again in prd.json, or ralph drop the item")
	}
	if paths := j.repo.unpushedSubmodules(w.ctx, fork, r.branch.pushedTip()); len(paths) > 0 {
		return fmt.Errorf("the branch points at a commit in the submodule %s that is not pushed\n"+
			"hint: git -C %s push origin HEAD:%s, then run ralph again",
			abbreviate(paths), quote(relative(filepath.Join(r.tree, paths[0]))), r.branch.ref())
	}
	return nil
}

var errUnmerged = errors.New("it has not been merged yet")

// complete marks the item done if it has been merged, and removes its worktree
// and branches unless they hold more than was merged.
func complete(r *itemRun) error {
	w := r.worker
	it := r.item
	if !it.State.before(merged) {
		return nil
	}
	p, err := r.pull.findMerge()
	if err != nil {
		return err
	}
	var leftOver string
	if it.State == inPR && r.branch.tip() != it.Head && r.branch.isUnpushed() {
		leftOver = notPushed + "the branch " + r.branch.name + " has commits that came too late for the merge"
		r.ws.out.warn("%s", leftOver)
	}
	if r.opts.cleanUp && it.Head != "" && !slices.Contains(w.remote.keptBranches(r.opts), r.branch.name) {
		if err := removeWorktree(w.ctx, w.repo, r.tree); err != nil {
			r.ws.out.warn("%v", err)
		} else {
			r.branch.deleteAt(it.Head, r.opts.deleteRemote)
		}
	}

	r.ws.announce(phaseComplete, r.opts, because(reasonDone, "merged"))
	return it.edit(func(o object) object {
		return o.without("dropped_at").without("revising").with(
			field("state", merged),
			field("completed_at", timestamp()),
			field("merged_at", nullable(p.MergedAt)),
			field("merge_commit_sha", nullable(p.MergeCommit.Oid)),
			field("last_error", nullable(leftOver)))
	})
}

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
	if it.State == inPR || it.Head != "" {
		p, err := r.pull.view()
		if err == nil && !p.isOver() {
			_, err = w.hub.gh("", "pr", "close", r.pull.selector())
		}
		if err != nil && (it.State == inPR || p.URL != "") { // Finished work may have no pull request yet.
			return hinted(err, "see gh auth status, or close it yourself; then drop it again")
		}
	}
	if err := retireWorktree(w.ctx, w.repo, r.tree, out); err != nil {
		out.warn("%v", err)
	}
	if err := r.branch.fetch(); err != nil {
		return err
	}
	r.branch.createAt(r.branch.pushedTip()) // The remote's branch may be deleted one day.

	if last, foreign := w.remote.claimOn(it.name()); w.remote.name != "" && !foreign { // This tells other clones.
		if err := w.remote.post(w.ctx, it.name(), ticket{State: dropped}, last); err != nil {
			return err
		}
	}
	r.claim.isHeld = false
	if err := it.markDropped(); err != nil {
		return err
	}

	r.ws.announce(phaseDrop, r.opts, because(reasonDone, "dropped; any commits stay on the branch %s", r.branch.name))
	return nil
}

// These are parts of an item's last error.
const (
	closedUnmerged = " was closed without being merged into "
	notPushed      = "not pushed: "
)

// A proposal is an item's pull request, whether or not it has been opened.
type proposal struct {
	hub    *hub
	item   *item
	branch *itemBranch
	out    *printer
}

// selector names the pull request to gh. If it is in another repository, its number here would be another's.
func (pr *proposal) selector() string {
	it := pr.item
	ours := strings.ToLower("/" + pr.hub.name)
	match := re(pullURL).FindStringSubmatch(it.URL)
	if match != nil && pr.hub.name != "" && !strings.HasSuffix(ours, strings.ToLower("/"+match[2])) {
		return it.URL
	}
	if it.Number > 0 {
		return fmt.Sprint(it.Number)
	}
	return pr.branch.name
}

func (pr *proposal) view(more ...string) (pull, error) { return pr.hub.view(pr.selector(), more...) }

// open gives the branch's pull request, and creates it if need be. A merged one is about older
// work, unless this very commit was proposed before. With rewrite, an open one gets a new text.
func (pr *proposal) open(report string, proposedBefore, rewrite bool) (pull, error) {
	h := pr.hub
	branch := pr.branch.name
	title := clip(pr.item.Title, 200)
	body := pr.body(report)
	p, err := h.view(branch)
	if err == nil && p.State != pullClosed && (p.State != pullMerged || proposedBefore) {
		if rewrite {
			pr.describe(p, fmt.Sprint(p.Number), body)
		}
		return p, nil
	}
	base := h.remote.baseName
	_, err = h.gh(body, "pr", "create", "--base", base, "--head", branch, "--title", title, "--body-file", "-")
	if err != nil {
		return p, err
	}
	return h.view(branch)
}

// describeRevision writes only between its own marks, since people may have edited the rest of the text.
func (pr *proposal) describeRevision(report string) (pull, error) {
	const (
		opening = "<!-- ralph: revision -->"
		closing = "<!-- ralph: end of revision -->"
	)
	p, err := pr.view("body")
	if err != nil {
		return p, err
	}
	before, rest, _ := strings.Cut(p.Body, opening)
	_, after, _ := strings.Cut(rest, closing)
	section := "# After the last revision\n\n" + pr.public(report)
	body := joinNonEmpty("\n\n", strings.TrimSpace(before), opening, section, closing, strings.TrimSpace(after)) + "\n"
	pr.describe(p, pr.selector(), body)
	return p, nil
}

// describe sets the pull request's text, and only warns if it cannot, since the work has been pushed.
// Older releases of gh pr edit ask for a field that GitHub has withdrawn, so the API is tried next.
func (pr *proposal) describe(p pull, which, body string) {
	if _, err := pr.hub.gh(body, "pr", "edit", which, "--body-file", "-"); err == nil {
		return
	}
	changes := object{field("body", body)}
	path := fmt.Sprint("pulls/", p.Number)
	if _, err := pr.hub.api(p, string(encode(changes, "")), path, "--method", "PATCH", "--input", "-"); err != nil {
		pr.out.warn("the work is pushed, but the text of %s could not be brought up to date: %s", p.URL, firstLine(err))
	}
}

// lacksWork reports whether there is work, done or not, that the open pull request does not have.
func (pr *proposal) lacksWork() bool {
	return pr.item.Revising || pr.item.hasOpenStories() || pr.branch.isUnpushed()
}

func (pr *proposal) closedError(p pull) error {
	return fmt.Errorf("%s%s%s\nhint: reopen it, or open another with ralph pr -force %s, or give it up with ralph drop",
		p.URL, closedUnmerged, pr.hub.remote.baseName, pr.item.id)
}

// findMerge finds out how the item was merged, on GitHub or by hand, if it was.
func (pr *proposal) findMerge() (pull, error) {
	const commitID = `^\w+$`
	m := pr.hub.remote
	if it := pr.item; it.State != inPR {
		if re(commitID).MatchString(it.Head) && m.repo.isAncestor(it.Head, m.base) {
			return pull{MergedAt: timestamp()}, nil
		}
		return pull{}, errUnmerged
	}
	p, err := pr.view()
	if err != nil || p.State == pullMerged && p.BaseRefName == m.baseName {
		return p, err
	}
	if p.isOver() {
		return p, pr.closedError(p)
	}
	// The last error stays for as long as it says why the pull request lacks some work.
	if was := pr.item.LastError; was != "" && !pr.lacksWork() || strings.Contains(was, closedUnmerged) {
		pr.item.set(noError)
	}
	return p, errUnmerged
}

// body stays within GitHub's limit of 65,536 characters, with room for a revision's report.
func (pr *proposal) body(report string) string {
	it := pr.item
	var closes string
	if issue := issueReference(it.Issue); issue != "" {
		closes = "Closes " + issue
	}
	return pr.public(joinNonEmpty("\n\n",
		closes, // This comes first, since an overview that is cut short inside a code fence would hide it.
		clip(it.Overview, 5000),
		"## Plan", clip(strings.TrimSpace(it.text("plan.md")), 15000),
		report,
	)) + "\n"
}

// public makes a text fit for a pull request. An agent's plan or verdict may name files
// by their paths on this machine, which become relative to the project.
func (pr *proposal) public(text string) string {
	const wordStart = `(^|[\s"'\x60(\[])`
	repo := pr.hub.remote.repo
	for _, dir := range []string{cmp.Or(worktreeOf(repo, pr.item), repo.top), repo.top} {
		text = re(wordStart+regexp.QuoteMeta(dir+"/")).ReplaceAllString(text, "$1")
	}
	return printable(text)
}

// workReport is the part of a pull request's text that says what was built and how it was judged.
func workReport(it *item, j *job, opts checkOptions) string {
	var stories []string
	if list, err := it.stories(); err == nil {
		for _, t := range list.tasks {
			stories = append(stories, "- [x] "+t.label())
		}
	}
	parts := []string{"## Stories", clip(strings.Join(stories, "\n"), 7000), "## Check", checkReport(j, opts)}
	if len(j.Doubts) > 0 {
		parts = append(parts, "## Doubts", fenced(clip(j.Doubts.lines(30, ""), 4000)))
	}
	if len(j.Notes) > 0 {
		parts = append(parts, "## Notes", fenced(clip(j.Notes.lines(30, ""), 4000)))
	}
	verdict := "This commit was not reviewed."
	if v := it.Review; v.Commit == j.Head && v.Status == approved {
		verdict = "Approved by a reviewing agent. " + v.Reason
	} else if v.Commit == j.Head {
		verdict = "**Still rejected. What is left:** " + v.String()
	}
	return joinNonEmpty("\n\n", append(parts, "## Review", clip(verdict, 5000))...)
}

func checkReport(j *job, opts checkOptions) string {
	check := joinNonEmpty(" && ", opts.check, opts.until)
	if opts.guesses {
		check = j.Check.Guess
	}
	if check == "" {
		return "No check was set."
	}
	text := "`" + check + "` passed at " + j.Head
	if modified := j.now.modified(); len(modified) > 0 {
		text += ", with uncommitted changes to " + abbreviate(modified)
	}
	return text + "."
}
