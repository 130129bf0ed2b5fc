package main

// Taking one backlog item to a pull request: a table of phases over the one loop.

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

type phase struct {
	needs   itemState
	reaches itemState // empty if the phase sets the state itself
	run     func(*itemRun) error
}

func phases() map[phaseName]phase {
	return map[phaseName]phase{
		phaseResearch:  {raw, researched, research},
		phasePlan:      {researched, planned, plan},
		phaseImplement: {planned, implementing, implement},
		phaseCritique:  {implementing, implementing, critique},
		phasePR:        {implementing, inPR, propose},
		phaseComplete:  {implementing, "", complete},
	}
}

// An itemRun is the work on one item, in its own worktree.
type itemRun struct {
	worker *worker
	item   *item
	branch string
	tree   string // the worktree
	ws     *workspace

	opts     *options // of the current phase
	force    bool     // The phase must be done again, even if its files are there.
	verified string   // the proof, as of the last time that the check passed
}

// An unfinished error is the end of a phase's loop, which has told the user of it.
type unfinished struct{ end outcome }

func (u unfinished) Error() string { return halt(u).Error() }

// due is the phase that comes next, going by the files.
func (r *itemRun) due() phaseName {
	it := r.item
	list, err := it.stories()
	switch {
	case !it.State.before(inPR):
		return ""
	case it.State == raw:
		return phaseResearch
	case it.State == researched || err != nil || len(list.tasks) == 0:
		return phasePlan
	case r.verified == "" || !list.progress().finished():
		return phaseImplement
	case it.Review.Commit != r.head():
		return phaseCritique
	}
	return phasePR
}

// head is the worktree's commit at the last look.
func (r *itemRun) head() string { return r.ws.baseline.Seen.Head }

// proof is what a passing check vouches for.
func (r *itemRun) proof() string { return quote(r.head(), r.opts.check, r.opts.until) }

// advance runs one phase by hand or, given none, all that are due.
func (r *itemRun) advance(only phaseName) error {
	it := r.item
	it.load()
	if it.broken != nil {
		return it.broken
	}
	if err := r.worker.repo.checkBranch(r.branch); err != nil {
		return err
	}
	if only != "" && phases()[only].run == nil {
		return fmt.Errorf("%s is not built yet", only)
	}
	if only != "" && it.State.before(phases()[only].needs) {
		return fmt.Errorf("%s is %s, which is too early for %s\nhint: ralph %s %[1]s", it.id, it.State, only, r.due())
	}
	r.force = r.worker.opts.force
	if only != "" {
		return r.take(only)
	}
	if r.force { // The other phases follow from a new plan.
		for _, name := range []phaseName{phaseResearch, phasePlan} {
			if err := r.take(name); err != nil {
				return err
			}
		}
		r.force = false
	}
	for name := r.due(); name != ""; name = r.due() {
		if err := r.take(name); err != nil {
			return err
		}
	}
	return nil
}

// take runs one phase.
func (r *itemRun) take(name phaseName) (err error) {
	if r.opts, err = r.worker.optionsFor(r.worker.order.scopes(name)...); err != nil {
		r.opts = r.worker.opts
		return err
	}
	if name != phaseComplete {
		if err := r.enter(); err != nil {
			return err
		}
	}
	if err := phases()[name].run(r); err != nil {
		return err
	}
	return r.reach(phases()[name].reaches)
}

// enter makes sure of the claim and the worktree.
func (r *itemRun) enter() (err error) {
	w := r.worker
	w.show(r.item)
	if err := r.claim(r.item.State); err != nil || r.ws.repo != nil {
		return err
	}
	if len(r.item.DependsOn) > 0 && !exists(r.tree) { // What it depends on may have just been merged.
		if err := w.remote.fetch(); err != nil {
			return err
		}
	}
	if err := addWorktree(w.ctx, w.repo, w.remote, r.tree, r.branch); err != nil {
		return err
	}
	if r.ws.repo, err = openWorktree(w.ctx, r.tree); err != nil {
		return err
	}
	if r.ws.baseline, r.ws.baselineFile, err = worktreeBaseline(r.ws.repo, r.ws.out); err != nil {
		return err
	}
	if r.force {
		r.ws.baseline.Frozen = nil
	}
	if w.opts.accept {
		r.ws.baseline.accept()
	}
	return r.item.set(field("branch", r.branch))
}

func (r *itemRun) claim(state itemState) error {
	it := r.item
	return r.worker.remote.claim(it.name(), ticket{State: state, URL: it.URL, Number: it.Number}, r.force && it.State == inPR)
}

// reach moves the state forward, never back.
func (r *itemRun) reach(state itemState) error {
	defer r.worker.show(r.item)
	if r.item.State.before(state) {
		return r.item.set(r.worker.backlog.spell(state), noError)
	}
	return nil
}

// fail reports an error, unless a loop has, and keeps it with the item. It returns the exit status.
func (r *itemRun) fail(phase phaseName, err error) int {
	var u unfinished
	if !errors.As(err, &u) {
		u.end = outcomeOf(r.worker.ctx, err)
		r.ws.announce(phase, r.opts, u.end)
	}
	isLasting := err != errUnmerged && !errors.Is(err, errTaken)
	if text := firstLine(u); isLasting && text != r.item.LastError {
		r.item.set(field("last_error", text))
	}
	r.worker.show(r.item)
	return cmp.Or(u.end.exit, exitStuck) // Going idle is no way to end a phase.
}

// pursue runs a loop. The agent can write item.json, but its word there is no evidence.
func (r *itemRun) pursue(g goal) error {
	before, err := readObject(r.item.path("item.json"))
	if err != nil {
		return err
	}
	end := r.ws.pursue(r.worker.ctx, r.opts, g, false)
	if err := r.item.restore(before, r.ws.out); err != nil {
		return err
	}
	if end.reason != reasonDone {
		return unfinished{end}
	}
	return nil
}

func (r *itemRun) dryRun(only phaseName) (err error) {
	w := r.worker
	name := cmp.Or(only, r.due())
	line := fmt.Sprintf("%s: %s, on the branch %s from %s\n", r.item.id, cmp.Or(name, "nothing to do"), r.branch, w.remote.baseName)
	if err := printData(line); err != nil || w.order.id == "" || builtIn("backlog/"+string(name)) == "" {
		return err
	}
	if r.opts, err = w.optionsFor(w.order.scopes(name)...); err != nil {
		return err
	}
	r.ws.repo = w.repo
	r.ws.baseline = &baseline{}
	return newLoop(r.ws, r.opts, r.goal(name)).dryRun()
}

// goal is a phase as the loop sees it. own are the gates of a phase that may change no code.
func (r *itemRun) goal(name phaseName, own ...gate) goal {
	it := r.item
	g := stepGoal(r.opts, name, r.prompt(name), append(own, noCodeGate)...)
	g.commit = false
	g.push = false
	if name == phaseImplement {
		g = codeGoal(r.opts, r.prompt(name))
		g.phase = name
		g.list = listPlace{paths: []string{it.path("prd.json")}, required: true}
		g.commit = true

		// The review is a phase of its own here. If there is one, it may settle the doubts.
		g.lastGates = nil
		if r.opts.strict && r.opts.review == "" {
			g.lastGates = []gate{strictGate}
		}
	}
	g.branch = r.branch
	g.watch = []string{it.path("research.md"), it.path("plan.md"), it.path("prd.json")}

	// A copy of the backlog's files in the pull request would block git pull.
	backlogDir, _ := within(r.worker.repo.top, r.worker.backlog.dir)
	g.protect = append(slices.Clone(g.protect), backlogDir)
	return g
}

// prompt is the backlog's own template for a phase, or else the built-in one.
func (r *itemRun) prompt(name phaseName) prompt {
	file := filepath.Join(r.worker.backlog.dir, "prompts", string(name)+".md")
	p := prompt{name: "built-in"}
	if exists(file) {
		p.name = relative(file)
	}
	p.read = func() (template string, err error) {
		template = builtIn("backlog/" + string(name))
		if exists(file) {
			template, err = readText(file)
		}
		template = strings.TrimRight(template, "\n") + embedded("phases.txt")
		if name == phaseCritique {
			template += embedded("verdict.txt")
		}
		return fill(template, r.variables(name)), err
	}
	return p
}

// variables are wreckit's, and a few for assets/phases.txt.
func (r *itemRun) variables(name phaseName) map[string]string {
	const longestProgress = 64 << 10
	it := r.item
	m := r.worker.remote
	start, _ := r.worker.repo.git("merge-base", m.base, "refs/heads/"+r.branch)
	return map[string]string{
		"id":                 it.id,
		"title":              it.Title,
		"overview":           it.Overview,
		"section":            cmp.Or(it.Section, "items"),
		"item_path":          r.ws.seenAs(it.dir),
		"branch_name":        r.branch,
		"base_branch":        m.baseName,
		"completion_signal":  chooseSignals(r.opts.signal, "").complete[0],
		"research":           it.text("research.md"),
		"plan":               it.text("plan.md"),
		"prd":                it.text("prd.json"),
		"progress":           lastBytes(it.text("progress.log"), longestProgress),
		"sdk_mode":           "",
		"skill_context":      "",
		"scope_limits":       "",
		"is_" + string(name): "true",
		"json_id":            jsonString(it.id),
		"json_branch":        jsonString(r.branch),
		"doubts":             r.ws.baseline.Job.doubts().lines(50, "- "),
		"start":              cmp.Or(start, m.baseName),
	}
}

// writes makes the gate of a phase that ends when some files are written.
func (r *itemRun) writes(made string, missing func() string) gate {
	return resultGate(made, func(t *turn) string {
		if r.force && !t.worked() {
			return join("; ", missing(), "it has not been done again")
		}
		return missing()
	})
}

// lacks says that one of the item's files is missing, if it is.
func (r *itemRun) lacks(name string) string {
	if blank(r.item.text(name)) {
		return r.ws.seenAs(r.item.path(name)) + " has not been written"
	}
	return ""
}

func research(r *itemRun) error {
	missing := func() string { return r.lacks("research.md") }
	return r.pursue(r.goal(phaseResearch, r.writes("research.md is written", missing)))
}

func plan(r *itemRun) error {
	missing := func() string {
		prd := cmp.Or(r.lacks("prd.json"), prdProblems(r.item.path("prd.json")))
		if prd == "" && readStories(r.item).key == "" {
			prd = `prd.json must have its stories under "user_stories"`
		}
		return join("; ", r.lacks("plan.md"), prd)
	}
	return r.pursue(r.goal(phasePlan, r.writes("plan.md and prd.json are written", missing)))
}

func implement(r *itemRun) error {
	if err := r.reach(implementing); err != nil {
		return err
	}
	r.ws.baseline.Frozen = nil
	r.verified = ""
	if err := r.pursue(r.goal(phaseImplement)); err != nil {
		return err
	}
	r.verified = r.proof()
	return nil
}

// critique turns a rejection into a story, twice at most. With -review, that agent
// is the critic, and its approval settles the doubts.
func critique(r *itemRun) error {
	const reviewStory = "Address the review: "
	it := r.item
	if !r.force && it.Review.Commit != "" && it.Review.Commit == r.worker.repo.resolve("refs/heads/"+r.branch) {
		r.ws.out.say("this commit has been reviewed; -force does it again")
		return nil
	}
	isAskedFor := r.opts.reviewer != nil
	if isAskedFor {
		r.opts = r.opts.reviewer
	}
	var v review
	if err := r.pursue(r.goal(phaseCritique, verdictGate(&v))); err != nil {
		return err
	}
	v.Commit = r.head()
	job := &r.ws.baseline.Job
	job.Rejection = nil
	if v.Status == approved && isAskedFor {
		job.approve()
	}
	stories := readStories(it)
	isLast := stories.key == "" || strings.Count(it.text("prd.json"), `"`+reviewStory) >= mostRejections-1
	if v.Status == rejected && isLast && (isAskedFor || r.opts.strict) {
		job.Rejection = &v
	}
	if err := r.ws.handTo(byUser); err != nil {
		return err
	}
	if v.Status == approved || isLast {
		return it.set(field("review", v))
	}
	if err := it.set(field("review", nullable(""))); err != nil { // An earlier approval no longer stands.
		return err
	}
	return stories.add(reviewStory+v.Reason, cmp.Or(v.Critique, v.Reason), "The check passes")
}
