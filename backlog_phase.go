package main

// Taking one backlog item to a pull request: a table of phases over the one loop.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

type phase struct {
	needs, reaches itemState // reaches is empty if the phase sets the state itself
	run            func(*itemRun, phaseName) error
	missing        func(*itemRun, *turn) string // for a phase that may not change code
}

func phases() map[phaseName]phase {
	return map[phaseName]phase{
		phaseResearch:  {raw, researched, (*itemRun).loop, (*itemRun).researchMissing},
		phasePlan:      {researched, planned, (*itemRun).loop, (*itemRun).planMissing},
		phaseImplement: {planned, implementing, (*itemRun).implement, nil},
		phaseCritique:  {implementing, implementing, (*itemRun).critique, (*itemRun).verdictMissing},
		phasePR:        {implementing, inPR, (*itemRun).propose, nil},
		phaseComplete:  {implementing, "", (*itemRun).complete, nil},
	}
}

// An itemRun is the work on one item, in its own worktree.
type itemRun struct {
	*item
	*crew
	w        *workspace
	opts     *options
	branch   string
	memo     memo
	force    bool
	verified string // the proof, as of the last time that the check passed
	verdict  review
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
	list, err := r.stories()
	switch {
	case !r.State.before(inPR):
		return ""
	case r.State == raw:
		return phaseResearch
	case r.State == researched || err != nil || len(list.tasks) == 0:
		return phasePlan
	case r.verified == "" || !list.progress().finished():
		return phaseImplement
	case r.Review.Commit != r.w.seen.Head:
		return phaseCritique
	}
	return phasePR
}

// advance runs one phase by hand or, given none, all that are due.
func (r *itemRun) advance(only phaseName) error {
	r.load()
	if err := cmp.Or(r.broken, r.c.repo.checkBranch(r.branch)); err != nil {
		return err
	}
	if only != "" && r.State.before(phases()[only].needs) {
		return fmt.Errorf("%s is %s, which is too early for %s\nhint: ralph %s %[1]s", r.id, r.State, only, r.due())
	}
	r.force = r.c.opts.force
	if only != "" {
		return r.take(only)
	}
	if r.force { // the other phases follow from a new plan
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
func (r *itemRun) take(name phaseName) error {
	if err := r.enter(name); err != nil {
		return err
	}
	if err := phases()[name].run(r, name); err != nil {
		return err
	}
	return r.reach(phases()[name].reaches)
}

func (r *itemRun) dryRun(only phaseName) (err error) {
	name := cmp.Or(only, r.due())
	err = printData(fmt.Sprintf("%s: %s, on the branch %s from %s\n", r.id, cmp.Or(name, "nothing to do"), r.branch, r.baseName))
	if err != nil || len(r.c.words) == 0 || builtIn("backlog/"+string(name)) == "" {
		return err
	}
	if r.opts, err = r.options(name); err != nil {
		return err
	}
	r.w.repo = r.c.repo
	return r.w.newLoop(r.opts, r.goal(name)).dryRun()
}

// reach moves the state forward, never back.
func (r *itemRun) reach(state itemState) error {
	defer r.show(r.item)
	if r.State.before(state) {
		return r.set(r.b.spell(state), noError)
	}
	return nil
}

// options are a phase's settings. The pull request answers for the implement phase's check.
func (r *itemRun) options(name phaseName) (*options, error) {
	return r.c.options("run", when(r.c.name == "next", "next"), when(name == phasePR, string(phaseImplement)), string(name))
}

// enter takes up a phase's settings, and makes sure of the claim and the worktree.
func (r *itemRun) enter(name phaseName) (err error) {
	if r.opts, err = r.options(name); err != nil || name == phaseComplete {
		return err
	}
	r.show(r.item)
	r.opts.branch, r.opts.commit, r.opts.push = r.branch, name == phaseImplement || name == phasePR, r.opts.push && name == phaseImplement
	r.opts.protect = append(r.opts.protect, strings.TrimPrefix(r.b.dir, r.c.repo.top+"/")) // a copy in the pull request would block git pull
	if err := r.claim(r.State); err != nil || r.w.repo != nil {
		return err
	}
	if err := r.addWorktree(r.w.dir, r.branch, len(r.DependsOn) > 0); err != nil {
		return err
	}
	if r.w.repo, r.memo, err = openWorktree(r.w.dir); err != nil {
		return err
	}
	if r.force {
		r.memo.Baseline = nil
	}
	r.w.found, r.w.ignored = r.memo.Found, r.memo.Ignored
	r.w.remember = func() error {
		r.memo.Ignored = r.w.ignored
		return writeFile(r.w.repo.gitDir+memoFile, encode(r.memo, ""), 0o600)
	}
	return r.set(field("branch", r.branch))
}

func (r *itemRun) lacks(name string) string {
	return when(blank(r.text(name)), r.w.box.path(r.path(name))+" has not been written")
}

func (r *itemRun) researchMissing(*turn) string { return r.lacks("research.md") }

func (r *itemRun) planMissing(*turn) string {
	_, key, _ := r.storyList()
	return join("; ", r.lacks("plan.md"),
		cmp.Or(r.lacks("prd.json"), validPRD(r.path("prd.json")), when(key == "", `prd.json must have its stories under "user_stories"`)))
}

// storyList finds the list in prd.json that a review can add to.
func (r *itemRun) storyList() (prd object, key string, stories []json.RawMessage) {
	prd, _ = readObject(r.path("prd.json"))
	for _, name := range listKeys {
		for _, m := range prd {
			if fold(m.key) == name && re(`^\[\s*\{`).Match(m.value) && json.Unmarshal(m.value, &stories) == nil {
				return prd, m.key, stories
			}
		}
	}
	return nil, "", nil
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
		g.list = tracker{places: []string{r.path("prd.json")}, required: true}
		return g
	}
	g.ungated, g.test = true, func(t *turn) string {
		now := r.w.seen
		r.memo.Baseline = cmp.Or(r.memo.Baseline, &now)
		touched, err := r.touched()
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
		"branch_name": r.branch, "base_branch": r.baseName, "completion_signal": chooseSignals(r.opts.signal, "").complete[0],
		"research": r.text("research.md"), "plan": r.text("plan.md"), "prd": r.text("prd.json"),
		"progress": lastBytes(r.text("progress.log"), 64<<10), "sdk_mode": "", "skill_context": "", "scope_limits": "",
		"is_" + string(name): "true", "json_id": jsonString(r.id), "json_branch": jsonString(r.branch), "start": cmp.Or(start, r.baseName),
	}
}

// pursue runs a loop. The agent can write item.json, but its word there is no evidence.
func (r *itemRun) pursue(g goal) error {
	before, err := readObject(r.path("item.json"))
	if err != nil {
		return err
	}
	stop := r.w.pursue(r.c.ctx, r.opts, g, false)
	if touched, err := r.touched(); stop.reason != broke && len(touched) == 0 && err == nil {
		r.memo.Baseline = nil // what changes before the next run is the user's doing
	}
	if err := errors.Join(r.restore(before, r.w.out), r.w.remember()); err != nil || stop.reason == done {
		return err
	}
	return reportedHalt{stop}
}

// touched lists the code that the agent has changed in a phase that may change none.
func (r *itemRun) touched() ([]string, error) {
	if r.memo.Baseline == nil {
		return nil, nil
	}
	paths, err := r.w.repo.changes(*r.memo.Baseline, r.w.seen)
	return slices.DeleteFunc(paths, func(path string) bool {
		excused := r.w.found[path] != "" && r.w.found[path] == r.w.seen.Files[path]
		return excused || filepath.IsAbs(path) || slices.Contains(r.w.byHand, path)
	}), err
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
	r.verified = when(err == nil, r.proof())
	return err
}

// proof is what a passing check vouches for.
func (r *itemRun) proof() string { return quote(r.w.seen.Head, r.opts.check, r.opts.until) }

// verdictMissing looks for the last review in the final message, not counting what is inside one.
func (r *itemRun) verdictMissing(t *turn) string {
	text := when(t.worked(), lastBytes(t.message, 32<<10))
	r.verdict = review{}
	for i := strings.Index(text, "{"); i >= 0; i = strings.Index(text, "{") {
		var v struct{ Status, Reason, Critique any }
		dec, used := json.NewDecoder(strings.NewReader(text[i:])), 1
		dec.Decode(&v)
		if status := reviewStatus(fold(scalar(v.Status))); status == approved || status == rejected {
			points, _ := texts(v.Critique)
			r.verdict, used = review{status, scalar(v.Reason), strings.Join(points, "\n"), r.w.seen.Head}, int(dec.InputOffset())
		}
		text = text[i+used:]
	}
	return when(r.verdict.Status == "", `the final message has no JSON object whose "status" is "approved" or "rejected"`)
}

const reviewStory = "Address the review: "

// critique turns a rejection into a story, twice at most.
func (r *itemRun) critique(name phaseName) error {
	if !r.force && r.Review.Commit != "" && r.Review.Commit == r.c.repo.resolve("refs/heads/"+r.branch) {
		r.w.out.say("this commit has been reviewed; -force does it again")
		return nil
	}
	if err := r.loop(name); err != nil {
		return err
	}
	v := r.verdict
	r.w.out.say("the review: %s", join(": ", string(v.Status), v.Reason))
	prd, key, stories := r.storyList()
	text, n := r.text("prd.json"), len(stories)+1
	if v.Status != rejected || key == "" || strings.Count(text, `"`+reviewStory) >= 2 {
		return r.set(field("review", v))
	}
	for strings.Contains(text, fmt.Sprintf(`"US-%03d"`, n)) {
		n++
	}
	story := object{field("id", fmt.Sprintf("US-%03d", n)), field("title", reviewStory+v.Reason),
		field("acceptance_criteria", []string{cmp.Or(v.Critique, v.Reason), "The check passes"}),
		field("priority", 1), field("status", "pending"), field("notes", "")}
	if err := r.set(field("review", nullable(""))); err != nil { // an earlier approval no longer stands
		return err
	}
	return writeFile(r.path("prd.json"), encode(prd.with(field(key, append(stories, encode(story, "")))), "  "), 0o644)
}

// announce reports on a phase that is no loop just as a loop would.
func (r *itemRun) announce(name phaseName, stop halt) {
	r.w.store.result = result{}
	r.w.newLoop(r.opts, goal{phase: name}).finish(stop)
}
