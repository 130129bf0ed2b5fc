package main

// Taking one backlog item to a pull request: a table of phases over the one loop.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

type phase struct {
	needs, reaches itemState
	run            func(*itemRun, phaseName) error
	missing        func(*itemRun, *turn) string // for a phase that may not change code
}

func phases() map[phaseName]phase {
	return map[phaseName]phase{
		"research": {raw, researched, (*itemRun).loop, func(r *itemRun, _ *turn) string { return r.lacks("research.md") }},
		"plan": {researched, planned, (*itemRun).loop, func(r *itemRun, _ *turn) string {
			return join("; ", r.lacks("plan.md"), cmp.Or(r.lacks("prd.json"), validPRD(r.path("prd.json"))))
		}},
		"implement": {planned, implementing, (*itemRun).implement, nil},
		"critique":  {implementing, implementing, (*itemRun).critique, (*itemRun).verdictMissing},
		"pr":        {implementing, inPR, (*itemRun).propose, nil},
		"complete":  {implementing, raw, (*itemRun).complete, nil},
	}
}

// An itemRun is the work on one item, in its own worktree.
type itemRun struct {
	*item
	*crew
	w        *workspace
	o        *options
	branch   string
	memo     memo
	force    bool
	verified bool // the check has passed on the branch as it stands
	verdict  review
}

// A memo is what a worktree remembers between runs, in its git folder.
type memo struct {
	Found    map[string]string // what -setup and the check left uncommitted
	Baseline *snapshot         // the code as an unfinished read-only phase found it
}

// A review is a critic's answer, in wreckit's form, and the commit that it is about.
type review struct {
	Status   reviewStatus `json:"status"`
	Reason   string       `json:"reason"`
	Critique string       `json:"critique"`
	Commit   string       `json:"commit"`
}

type reviewStatus string

const (
	approved reviewStatus = "approved"
	rejected reviewStatus = "rejected"
)

// due is the phase that comes next, going by the files.
func (r *itemRun) due() phaseName {
	list, err := readTasks(r.path("prd.json"))
	switch {
	case !r.State.before(inPR):
		return ""
	case r.State == raw:
		return "research"
	case r.State == researched || err != nil || len(list.tasks) == 0:
		return "plan"
	case !r.verified || list.progress().Done < len(list.tasks):
		return "implement"
	case r.Review.Commit != r.w.seen.Head:
		return "critique"
	}
	return "pr"
}

// advance runs one phase by hand or, given none, all that are due.
func (r *itemRun) advance(only phaseName) error {
	if p := phases()[only]; only != "" && r.State.before(p.needs) {
		return fmt.Errorf("%s is %s, which is too early for %s\nhint: ralph %s %[1]s", r.id, r.State, only, r.due())
	}
	queue := []phaseName{cmp.Or(only, r.due())}
	if only == "" && r.c.o.force {
		queue = []phaseName{"research", "plan"}
	}
	for ; len(queue) > 0 && queue[0] != ""; queue = queue[1:] {
		name := queue[0]
		r.force = r.c.o.force && (only != "" || name == "research" || name == "plan")
		if err := r.enter(name); err != nil {
			return err
		} else if err := phases()[name].run(r, name); err != nil {
			return err
		} else if err := r.reach(phases()[name].reaches); err != nil {
			return err
		} else if only == "" && len(queue) == 1 {
			queue = append(queue, r.due())
		}
	}
	return nil
}

// reach moves the state forward, never back.
func (r *itemRun) reach(state itemState) error {
	defer r.show(r.item)
	if r.State.before(state) {
		return r.set(r.b.spell(state), field("last_error", nullable("")))
	}
	return nil
}

// enter takes up a phase's settings, and makes sure of the claim and the worktree.
func (r *itemRun) enter(name phaseName) (err error) {
	if r.o, err = r.c.options("run", string(name)); err != nil || name == "complete" {
		return err
	}
	r.show(r.item)
	r.o.branch, r.o.commit, r.o.push = r.branch, name == "implement" || name == "pr", r.o.push && name == "implement"
	r.o.protect = append(r.o.protect, strings.TrimPrefix(r.b.dir, r.w.home+"/")) // a copy in the pull request would block git pull
	if err := r.claim(r.State); err != nil || r.w.repo != nil {
		return err
	}
	return r.openWorktree()
}

func (r *itemRun) openWorktree() (err error) {
	if err := r.addWorktree(r.w.dir, r.branch, len(r.DependsOn) > 0); err != nil {
		return err
	}
	if r.w.repo, err = findRepo(r.w.dir); err != nil || r.w.repo.top != r.w.dir {
		return cmp.Or(err, fmt.Errorf("%s is no worktree\nhint: move it away", relative(r.w.dir)))
	}
	file := filepath.Join(r.w.repo.gitDir, "ralph.json")
	r.memo.Found = map[string]string{}
	readJSON(file, &r.memo)
	r.w.found, r.w.remember = r.memo.Found, func() error { return writeFile(file, encode(r.memo, ""), 0o600) }
	return r.set(field("branch", r.branch))
}

func (r *itemRun) lacks(name string) string {
	return when(strings.TrimSpace(r.text(name)) == "", r.w.box.path(r.path(name))+" has not been written")
}

// goal is a phase as the loop sees it.
func (r *itemRun) goal(name phaseName) goal {
	file := filepath.Join(r.b.dir, "prompts", string(name)+".md")
	g := goal{phase: name, name: either(exists(file), relative(file), "built-in"),
		watch: []string{r.path("research.md"), r.path("plan.md"), r.path("prd.json")}}
	g.prompt = func() (string, error) {
		template, err := readText(file)
		if !exists(file) {
			template, err = builtIn("backlog/"+string(name)), nil
		}
		return fill(strings.TrimRight(template, "\n")+embedded("phases.txt"), r.variables(name)), err
	}
	missing := phases()[name].missing
	if missing == nil {
		g.list = &tracker{places: []string{r.path("prd.json")}, required: true}
		return g
	}
	g.ungated, g.test = true, func(t *turn) string {
		if now := r.w.seen; r.memo.Baseline == nil {
			r.memo.Baseline = &now
		}
		touched, err := r.w.repo.changes(*r.memo.Baseline, r.w.seen)
		touched = slices.DeleteFunc(touched, func(path string) bool {
			return filepath.IsAbs(path) || r.w.found[path] != "" && r.w.found[path] == r.w.seen.Files[path]
		})
		return join("; ", missing(r, t), when(r.force && !t.worked(), "it has not been done again"),
			when(len(touched) > 0 || err != nil, "this step may not change code, so undo the changes to "+some(touched)))
	}
	return g
}

// variables are wreckit's, and a few for assets/phases.txt.
func (r *itemRun) variables(name phaseName) map[string]string {
	box := cmp.Or(r.w.box, sandbox(&host{})) // the prompt is first read before there is one
	start, _ := r.c.repo.git("merge-base", r.base, "refs/heads/"+r.branch)
	return map[string]string{
		"id": r.id, "title": r.Title, "overview": r.Overview, "section": cmp.Or(r.Section, "items"), "item_path": box.path(r.dir),
		"branch_name": r.branch, "base_branch": r.baseName, "completion_signal": r.o.signals()[0], "sdk_mode": "", "skill_context": "", "scope_limits": "",
		"research": r.text("research.md"), "plan": r.text("plan.md"), "prd": r.text("prd.json"), "progress": lastBytes(r.text("progress.log"), 64<<10),
		"is_" + string(name): "true", "json_id": tomlString(r.id), "json_branch": tomlString(r.branch), "start": cmp.Or(start, r.baseName),
	}
}

// record is the keys of item.json that say how far an item has come.
const record = "state branch head_sha review pr_url pr_number"

// pursue runs a loop. The agent can write item.json, but its word there is no evidence.
func (r *itemRun) pursue(g goal) error {
	before, err := readObject(r.path("item.json"))
	if err != nil {
		return err
	}
	stop := r.w.pursue(r.c.ctx, r.o, g, false)
	if err := r.restore(before, record); err != nil {
		return err
	}
	if stop.reason != done {
		return reportedHalt{stop}
	}
	r.memo.Baseline = nil
	return r.w.remember()
}

// A reportedHalt is a loop's ending, which the loop has told the user of.
type reportedHalt struct{ halt }

func (r *itemRun) loop(name phaseName) error { return r.pursue(r.goal(name)) }

func (r *itemRun) implement(name phaseName) error {
	if err := r.reach(implementing); err != nil {
		return err
	}
	r.memo.Baseline = nil
	err := r.loop(name)
	r.verified = err == nil
	return err
}

// verdictMissing looks for the last JSON object in the final message that is a review.
func (r *itemRun) verdictMissing(t *turn) string {
	text := lastBytes(t.message, 32<<10)
	for i := strings.LastIndex(text, "{"); i >= 0 && t.worked(); i = strings.LastIndex(text[:i], "{") {
		var v struct{ Status, Reason, Critique any }
		json.NewDecoder(strings.NewReader(text[i:])).Decode(&v)
		if status := reviewStatus(fold(scalar(v.Status))); status == approved || status == rejected {
			points, _ := texts(v.Critique)
			r.verdict = review{status, scalar(v.Reason), strings.Join(points, "\n"), r.w.seen.Head}
			return ""
		}
	}
	return `the final message has no JSON object whose "status" is "approved" or "rejected"`
}

const reviewStory = "Address the review: "

// critique turns a rejection into a story, twice at most.
func (r *itemRun) critique(name phaseName) error {
	if !r.force && r.Review.Commit != "" && r.Review.Commit == r.c.repo.resolve("refs/heads/"+r.branch) {
		r.w.out.say("this commit has been reviewed; -force does it again")
		return nil
	} else if err := r.loop(name); err != nil {
		return err
	}
	v := r.verdict
	r.w.out.say("the review: %s", join(": ", string(v.Status), v.Reason))
	prd, _ := readObject(r.path("prd.json"))
	for _, m := range prd {
		var stories []json.RawMessage
		if v.Status == rejected && strings.Count(string(m.value), `"`+reviewStory) < 2 && slices.Contains(listKeys, fold(m.key)) &&
			json.Unmarshal(m.value, &stories) == nil {
			n := len(stories) + 1
			for ; strings.Contains(string(m.value), fmt.Sprintf(`"US-%03d"`, n)); n++ {
			}
			story := object{field("id", fmt.Sprintf("US-%03d", n)), field("title", reviewStory+v.Reason),
				field("acceptance_criteria", []string{cmp.Or(v.Critique, v.Reason), "The check passes"}),
				field("priority", 1), field("status", "pending"), field("notes", "")}
			return writeFile(r.path("prd.json"), encode(prd.with(field(m.key, append(stories, encode(story, "")))), "  "), 0o644)
		}
	}
	return r.set(field("review", v))
}

// A pull is a pull request, as gh describes it.
type pull struct {
	URL, State, BaseRefName, MergedAt string
	Number                            int
	MergeCommit                       struct{ Oid string }
}

func (r *itemRun) gh(stdin string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(r.c.ctx, 2*time.Minute)
	defer cancel()
	return runner(execute).output(ctx, job{argv: append([]string{"gh"}, args...), dir: r.w.home, stdin: strings.NewReader(stdin),
		env: []string{"GH_PROMPT_DISABLED=1"}})
}

func (r *itemRun) view(which string) (p pull, err error) {
	out, err := r.gh("", "pr", "view", which, "--json", "url,number,state,baseRefName,mergeCommit,mergedAt")
	err = cmp.Or(err, parseJSON("gh's answer", out, &p))
	return p, err
}

// propose pushes the finished branch and opens its pull request, unless there is one.
func (r *itemRun) propose(name phaseName) error {
	if g := r.goal("implement"); !r.verified {
		g.noAgent = true
		if err := r.pursue(g); err != nil {
			return err
		}
	}
	if r.c.repo.ok("diff", "--quiet", "--no-ext-diff", r.base+"..."+r.w.seen.Head, "--") {
		return errors.New("every story is done, but the branch changes nothing\nhint: open a story again in prd.json, or delete the item")
	}
	proposed := r.Head == r.w.seen.Head // else a merged pull request is about older work
	if err := r.set(field("head_sha", r.w.seen.Head)); err != nil {
		return err
	} else if r.remote == "" || !installed("gh") {
		return fmt.Errorf("the work is finished on the branch %s, but a pull request needs %s\nhint: add that and run ralph again, or: git merge %[1]s", r.branch, either(r.remote == "", "a remote", "gh"))
	} else if err := r.c.repo.push(r.c.ctx, r.branch, append(r.o.protected, r.baseName)); err != nil {
		return hinted(err, "the work is on the branch "+r.branch+"; ralph run tries again")
	}
	p, err := r.view(r.branch)
	if err != nil || p.State == "CLOSED" || p.State == "MERGED" && !proposed {
		if _, err = r.gh(r.body(), "pr", "create", "--base", r.baseName, "--head", r.branch, "--title", clip(r.Title, 200),
			"--body-file", "-"); err == nil {
			p, err = r.view(r.branch)
		}
	} else if r.c.o.force {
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
	return r.set(r.b.spell(inPR), field("pr_url", p.URL), field("pr_number", p.Number), field("last_error", nullable("")))
}

func (r *itemRun) body() string {
	var stories string
	if list, err := readTasks(r.path("prd.json")); err == nil {
		for _, t := range list.tasks {
			stories += "- [x] " + t.label() + "\n"
		}
	}
	check, v := join(" && ", r.o.check, r.o.until), r.Review
	verdict := map[reviewStatus]string{approved: "Approved by a reviewing agent. " + v.Reason,
		rejected: "**Still rejected. What is left:** " + join("\n\n", v.Reason, v.Critique)}[v.Status]
	return join("\n\n", clip(r.Overview, 5000), "## Plan\n\n"+clip(strings.TrimSpace(r.text("plan.md")), 30000),
		"## Stories\n\n"+clip(strings.TrimSpace(stories), 15000),
		"## Check\n\n"+either(check != "", "`"+check+"` passed at "+r.w.seen.Head+".", "No check was set."),
		"## Review\n\n"+either(v.Commit == r.w.seen.Head, clip(verdict, 10000), "This commit was not reviewed.")) + "\n"
}

var errUnmerged = errors.New("it has not been merged yet")

// complete marks the item done if it has been merged, with gh or by hand.
func (r *itemRun) complete(name phaseName) (err error) {
	p := pull{MergedAt: timestamp()}
	if r.State == inPR {
		if p, err = r.view(either(r.Number > 0, fmt.Sprint(r.Number), r.branch)); err != nil {
			return err
		} else if p.State == "CLOSED" || p.State == "MERGED" && p.BaseRefName != r.baseName {
			return fmt.Errorf("%s was closed without being merged into %s\nhint: reopen it, or open another with ralph pr -force %s",
				p.URL, r.baseName, r.id)
		} else if p.State != "MERGED" {
			if r.LastError != "" {
				r.set(field("last_error", nullable("")))
			}
			return errUnmerged
		}
	} else if r.State == merged {
		return nil
	} else if !re(`^\w+$`).MatchString(r.Head) || !slices.ContainsFunc([]string{r.base, "refs/heads/" + r.baseName}, func(base string) bool { return r.c.repo.ok("merge-base", "--is-ancestor", r.Head, base) }) {
		return errUnmerged
	}
	if err := r.tidy(); err != nil {
		r.w.out.warn("%v", err)
	}
	r.announce(name, halt{done, 0, "merged"})
	return r.set(r.b.spell(merged), field("completed_at", timestamp()), field("merged_at", nullable(p.MergedAt)),
		field("merge_commit_sha", nullable(p.MergeCommit.Oid)), field("last_error", nullable("")))
}

// tidy removes a merged item's worktree and branches, unless they hold more than was merged.
func (r *itemRun) tidy() error {
	repo, ref := r.c.repo, "refs/heads/"+r.branch
	if !r.o.cleanUp || r.Head == "" || slices.Contains(append(r.o.protected, r.baseName), r.branch) {
		return nil
	} else if err := r.removeWorktree(r.w.dir); err != nil {
		return err
	}
	if repo.resolve(ref) == r.Head {
		repo.git("branch", "-q", "-D", r.branch)
	}
	if r.remote != "" && r.o.deleteRemote {
		if there, _ := repo.host(r.c.ctx, "", "ls-remote", "--", r.remote, ref); strings.HasPrefix(there, r.Head+"\t") {
			repo.host(r.c.ctx, "", "push", "-q", "--no-verify", "--", r.remote, ":"+ref)
		}
	}
	return nil
}

// announce reports on a phase that is no loop just as a loop would.
func (r *itemRun) announce(name phaseName, stop halt) {
	r.w.store.result = result{}
	(&loop{workspace: r.w, goal: goal{phase: name, list: &tracker{}}, o: r.o, began: time.Now()}).finish(stop)
}
