package main

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	claimRefs = "refs/ralph/claims/"
	staleAge  = 24 * time.Hour
)

// A ticket is a claim. Each is a commit on top of the last, so a plain push is
// an atomic test that nobody else came first.
type ticket struct {
	Holder string    `json:"holder"`
	Clone  string    `json:"clone"` // empty once released
	At     time.Time `json:"at"`
	State  itemState `json:"state"`
	URL    string    `json:"pr_url,omitempty"`
	Number int       `json:"pr_number,omitempty"`
	commit string
}

var errTaken = errors.New("taken")

// fetch learns the base and the claims, and gives this clone its id if it has none.
func (w *crew) fetch() error {
	if w.remote == "" {
		return nil
	}
	return w.exclusively(func() error {
		file := filepath.Join(w.c.repo.common, "ralph-clone")
		if !exists(file) {
			writeFile(file, fmt.Appendf(nil, "%016x", rand.Uint64()), 0o644)
		}
		clone, unread := readText(file)
		_, err := w.c.repo.host(w.c.ctx, "", "fetch", "-q", "--prune", "--no-tags", "--no-write-fetch-head", "--no-auto-gc",
			"--no-recurse-submodules", "--", w.remote, "+refs/heads/"+w.baseName+":"+w.base, "+"+claimRefs+"*:"+claimRefs+"*")
		if err := cmp.Or(unread, err); err != nil {
			return fmt.Errorf("cannot fetch %s and the claims from %s: %w\nhint: check the remote, and that the branch is pushed",
				w.baseName, w.remote, err)
		}
		refs, err := w.c.repo.git("for-each-ref", "--format=%(refname:lstrip=3) %(objectname) %(subject)", claimRefs)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.clone, w.tickets = clone, map[string]ticket{}
		for _, m := range re(`(?m)^(\S+) (\w+) (.*)`).FindAllStringSubmatch(refs, -1) {
			t := ticket{commit: m[2]}
			parseJSON("a claim", m[3], &t)
			w.tickets[m[1]] = t
		}
		return err
	})
}

func (w *crew) ticket(name string) (t ticket, foreign bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t = w.tickets[name]
	return t, t.Clone != "" && t.Clone != w.clone
}

// post pushes a ticket of this clone's on top of the one last seen. One that is not held is a release.
func (w *crew) post(name string, t ticket, held bool) (err error) {
	r := w.c.repo
	machine, _ := os.Hostname()
	w.mu.Lock()
	t.Holder, t.Clone, t.At = machine+":"+r.top, when(held, w.clone), time.Now().UTC().Round(time.Second)
	last := w.tickets[name].commit
	w.mu.Unlock()
	empty, _ := r.git("mktree")
	args := []string{"-c", "user.name=ralph", "-c", "user.email=ralph", "commit-tree", "--no-gpg-sign", "-m", string(encode(t, "")), empty}
	if last != "" {
		args = append(args, "-p", last)
	}
	if t.commit, err = r.git(args...); err != nil {
		return err
	}
	if err := r.send(w.c.ctx, "--no-verify", w.remote, t.commit+":"+claimRefs+name); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tickets[name] = t
	return nil
}

// claim takes the item or renews its claim. A refused push means looking again.
func (r *itemRun) claim(state itemState) (err error) {
	for tries := 0; r.remote != "" && tries < 3; tries++ {
		if t, foreign := r.ticket(r.name()); foreign && !(r.force && r.State == inPR && t.State == inPR) { // nobody is at work on a finished one
			return fmt.Errorf("%w by %s at %s", errTaken, oneLine(t.Holder), stamp(t.At))
		}
		if err = r.post(r.name(), ticket{State: state, URL: r.URL, Number: r.Number}, true); err == nil {
			return nil
		}
		if err := r.fetch(); err != nil {
			return err
		}
	}
	return hinted(err, "an item is claimed by pushing "+claimRefs+"NAME to the remote")
}

// A pull is a pull request, as gh describes it.
type pull struct {
	URL, State, BaseRefName, MergedAt string
	Number                            int
	MergeCommit                       struct{ Oid string }
}

func (w *crew) gh(stdin string, args ...string) (string, error) {
	j := job{argv: append([]string{"gh"}, args...), stdin: stdin, dir: w.c.repo.top, env: []string{"GH_PROMPT_DISABLED=1"}, limit: 2 * time.Minute}
	return j.output(w.c.ctx, execute)
}

func (w *crew) view(which string) (p pull, err error) {
	out, err := w.gh("", "pr", "view", which, "--json", "url,number,state,baseRefName,mergeCommit,mergedAt")
	if err == nil {
		err = parseJSON("gh's answer", out, &p)
	}
	return p, err
}

// propose pushes the finished branch and opens its pull request, unless there is one.
func (r *itemRun) propose(name phaseName) error {
	if g := r.goal(phaseImplement); r.verified != r.proof() || len(r.w.byHand) > 0 {
		g.noAgent = true
		if err := r.pursue(g); err != nil {
			return err
		}
	}
	if left := keepIf(r.w.seen.uncommitted(r.w.found), r.w.repo.isNested); len(left) > 0 {
		return fmt.Errorf("the pull request would lack %s, in a nested repository\nhint: commit or remove that in %s", some(left), relative(r.w.dir))
	}
	if r.c.repo.ok("diff", "--quiet", "--no-ext-diff", r.base+"..."+r.w.seen.Head, "--") {
		return errors.New("every story is done, but the branch changes nothing\nhint: open a story again in prd.json, or delete the item")
	}
	proposed := r.Head == r.w.seen.Head // else a merged pull request is about older work
	if err := r.set(field("head_sha", r.w.seen.Head)); err != nil {
		return err
	}
	if r.remote == "" || !installed("gh") {
		return fmt.Errorf("the work is finished on the branch %s, but a pull request needs %s\n"+
			"hint: add that and run ralph again, or: git merge %[1]s%[3]s", r.branch, either(r.remote == "", "a remote", "gh"), when(r.remote != "", " && git push"))
	}
	if err := r.c.repo.push(r.c.ctx, r.branch, append(r.opts.protected, r.baseName)); err != nil {
		return hinted(err, "the work is on the branch "+r.branch+"; ralph run tries again")
	}
	p, err := r.view(r.branch)
	if err != nil || p.State == "CLOSED" || p.State == "MERGED" && !proposed {
		_, err = r.gh(r.body(), "pr", "create", "--base", r.baseName, "--head", r.branch, "--title", clip(r.Title, 200), "--body-file", "-")
		if err == nil {
			p, err = r.view(r.branch)
		}
	} else if r.c.opts.force {
		_, err = r.gh(r.body(), "pr", "edit", fmt.Sprint(p.Number), "--title", clip(r.Title, 200), "--body-file", "-")
	}
	if err != nil {
		return hinted(err, "the work is pushed as "+r.branch+"; see gh auth status, then run ralph again")
	}
	r.URL, r.Number = p.URL, p.Number
	if err := r.claim(inPR); err != nil {
		return err
	}
	r.announce(name, halt{done, 0, p.URL})
	return r.set(r.b.spell(inPR), field("pr_url", p.URL), field("pr_number", p.Number), noError)
}

func (r *itemRun) body() string {
	var stories string
	if list, err := r.stories(); err == nil {
		for _, t := range list.tasks {
			stories += "- [x] " + t.label() + "\n"
		}
	}
	check, v := join(" && ", r.opts.check, r.opts.until), r.Review
	modified := some(r.w.seen.modified())
	besides := when(modified != "", ", with uncommitted changes to "+modified)
	verdict := map[reviewStatus]string{approved: "Approved by a reviewing agent. " + v.Reason,
		rejected: "**Still rejected. What is left:** " + join("\n\n", v.Reason, v.Critique)}[v.Status]
	return join("\n\n", clip(r.Overview, 5000), "## Plan\n\n"+clip(strings.TrimSpace(r.text("plan.md")), 30000),
		"## Stories\n\n"+clip(strings.TrimSpace(stories), 15000),
		"## Check\n\n"+either(check != "", "`"+check+"` passed at "+r.w.seen.Head+besides+".", "No check was set."),
		"## Review\n\n"+either(v.Commit == r.w.seen.Head, clip(verdict, 10000), "This commit was not reviewed.")) + "\n"
}

var errUnmerged = errors.New("it has not been merged yet")

// merge finds out how the item was merged, with gh or by hand, if it was.
func (r *itemRun) merge() (pull, error) {
	if r.State != inPR {
		if re(`^\w+$`).MatchString(r.Head) && r.c.repo.isAncestor(r.Head, r.base) {
			return pull{MergedAt: timestamp()}, nil
		}
		return pull{}, errUnmerged
	}
	p, err := r.view(either(r.Number > 0, fmt.Sprint(r.Number), r.branch))
	switch {
	case err != nil || p.State == "MERGED" && p.BaseRefName == r.baseName:
		return p, err
	case p.State == "MERGED" || p.State == "CLOSED":
		return p, fmt.Errorf("%s was closed without being merged into %s\nhint: reopen it, or open another with ralph pr -force %s", p.URL, r.baseName, r.id)
	case r.LastError != "": // it has been opened again
		r.set(noError)
	}
	return p, errUnmerged
}

// complete marks the item done if it has been merged.
func (r *itemRun) complete(name phaseName) error {
	if r.State == merged {
		return nil
	}
	p, err := r.merge()
	if err != nil {
		return err
	}
	if err := r.tidy(); err != nil {
		r.w.out.warn("%v", err)
	}
	r.announce(name, halt{done, 0, "merged"})
	return r.set(r.b.spell(merged), field("completed_at", timestamp()), field("merged_at", nullable(p.MergedAt)),
		field("merge_commit_sha", nullable(p.MergeCommit.Oid)), noError)
}

// tidy removes a merged item's worktree and branches, unless they hold more than was merged.
func (r *itemRun) tidy() error {
	repo, ref := r.c.repo, "refs/heads/"+r.branch
	if !r.opts.cleanUp || r.Head == "" || slices.Contains(append(r.opts.protected, r.baseName), r.branch) {
		return nil
	}
	if err := r.removeWorktree(r.w.dir); err != nil {
		return err
	}
	if repo.resolve(ref) == r.Head {
		repo.git("branch", "-q", "-D", r.branch)
	}
	if r.remote != "" && r.opts.deleteRemote {
		if there, _ := repo.host(r.c.ctx, "", "ls-remote", "--", r.remote, ref); strings.HasPrefix(there, r.Head+"\t") {
			repo.send(r.c.ctx, "--no-verify", r.remote, ":"+ref)
		}
	}
	return nil
}
