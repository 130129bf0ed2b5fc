package main

// Taking one backlog item to a pull request: a table of phases over the one loop.

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
)

// errNothingDue ends the work on an item, and is no failure.
var errNothingDue = errors.New("nothing is due")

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
		phaseRevise:    {inPR, "", revise},
		phaseDrop:      {raw, "", drop},
	}
}

// An itemRun is the work on one item, in its own worktree.
type itemRun struct {
	worker *worker
	item   *item
	branch string
	tree   string // the worktree, if there is one
	ws     *workspace

	phase    phaseName // the current one
	opts     *options  // of the current phase
	force    bool      // The phase must be done again, even if its files are there.
	verified string    // the proof, as of the last time that the check passed

	hasClaim   bool // and the item is not yet handed over in a pull request
	isResumed  bool // The claim was this clone's before this run.
	hasChanged bool // An agent has changed something.
	hasWorked  bool // Some call of an agent has succeeded.
	lastTurn   *turn
	lastWords  string // of the agent that built the stories
}

// An unfinished error is the end of a phase's loop, which has told the user of it.
type unfinished struct{ end outcome }

func (u unfinished) Error() string { return halt(u).Error() }

// due is the phase that comes next, going by the files.
func (r *itemRun) due() phaseName {
	it := r.item
	list, err := it.stories()
	switch {
	case inPR.before(it.State), it.State == inPR && !r.isUnfinished():
		return ""
	case it.State == raw:
		return phaseResearch
	case it.State == researched, it.State != inPR && (err != nil || len(list.tasks) == 0):
		return phasePlan
	case r.verified == "" || err != nil || !list.progress().finished():
		return phaseImplement
	case !r.isReviewed(r.head()):
		return phaseCritique
	}
	return phasePR
}

// isReviewed reports whether the critic's verdict is about a commit, and any doubts about it have had their hearing.
func (r *itemRun) isReviewed(commit string) bool {
	v := r.item.Review
	hasNewDoubts := v.Status == approved && len(r.ws.job.Doubts) > 0
	return v.Commit != "" && v.Commit == commit && !hasNewDoubts
}

// head is the worktree's commit at the last look.
func (r *itemRun) head() string { return r.ws.job.Head }

// proof is what a passing check vouches for.
func (r *itemRun) proof() string { return quote(r.head(), r.opts.check, r.opts.until) }

// advance runs one phase by hand or, given none, all that are due.
func (r *itemRun) advance(only phaseName) error {
	it := r.item
	it.load()
	if it.broken != nil {
		return it.broken
	}
	r.branch = r.worker.branchOf(it)
	if err := r.worker.repo.checkBranch(r.branch); err != nil {
		return err
	}
	if only != "" && it.State.before(phases()[only].needs) {
		return fmt.Errorf("%s is %s, which is too early for %s\nhint: ralph %s %[1]s", it.id, it.State, only, r.due())
	}
	defer r.releaseIfIdle()
	r.force = r.worker.opts.force && (only != "" || it.State.before(inPR))
	if only != "" {
		if err := r.take(only); err != nil {
			return err
		}
		if only != phaseRevise {
			if it.State == inPR {
				r.showPending()
			}
			return nil
		}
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
		if err := r.take(name); err != nil || name == phasePR {
			return err
		}
	}
	return nil
}

// take runs one phase.
func (r *itemRun) take(name phaseName) (err error) {
	r.phase = name
	if r.opts, err = r.worker.optionsFor(r.worker.order.scopes(name)...); err != nil {
		r.opts = r.worker.opts
		return err
	}
	if phases()[name].reaches != "" { // The others need no worktree, or not always.
		if err := r.enter(); err != nil {
			return err
		}
		r.guessSetup()
	}
	if err := phases()[name].run(r); err != nil {
		return err
	}
	return r.reach(phases()[name].reaches)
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
	isLasting := err != errUnmerged && !errors.Is(err, errTaken) && r.item.broken == nil &&
		r.item.State.before(merged) && !r.item.State.before(phases()[r.worker.order.phase].needs)
	text := firstLine(u)
	if r.item.State == inPR && r.isUnpushed() {
		text = notPushed + text
	}
	if isLasting && text != r.item.LastError {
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
	r.lastTurn = &turn{}
	g.firstGates = append([]gate{r.noteTurn}, g.firstGates...)
	calls := r.ws.iterations
	checkout := lookAtCheckout(r)
	end := r.ws.pursue(r.worker.ctx, r.opts, g, false)
	if err := r.item.restore(before, r.ws.out); err != nil {
		return err
	}
	if r.ws.iterations > calls {
		if err := reportStrays(r, checkout); err != nil {
			return err
		}
	}
	// A story that is given an id could no longer be told from one that has vanished.
	if r.worker.backlog.isWreckits() && r.ws.job.isSeen && len(r.ws.job.List.lost()) == 0 {
		if err := readStories(r.item).fitForWreckit(); err != nil {
			return err
		}
	}
	if end.reason != reasonDone {
		return unfinished{end}
	}
	return nil
}

func (r *itemRun) dryRun(only phaseName) (err error) {
	w := r.worker
	name := cmp.Or(only, r.due())
	line := fmt.Sprintf("%s: %s, on the branch %s from %s\n",
		r.item.id, cmp.Or(name, "nothing to do"), r.branch, w.remote.baseName)
	if err := printData(line); err != nil || w.order.id == "" || builtIn("backlog/"+string(name)) == "" {
		return err
	}
	if r.opts, err = w.optionsFor(w.order.scopes(name)...); err != nil {
		return err
	}
	r.ws.repo = w.repo
	r.ws.job = &job{jobRecord: &jobRecord{}, repo: w.repo, dir: cwd()}
	return newLoop(r.ws, r.opts, r.goal(name)).dryRun()
}

// goal is a phase as the loop sees it. own are the gates of a phase that may change no code.
func (r *itemRun) goal(name phaseName, own ...gate) goal {
	it := r.item
	g := goal{
		phase:           name,
		title:           string(name),
		event:           eventIteration,
		prompt:          r.prompt(name),
		watch:           []string{it.path("research.md"), it.path("plan.md"), it.path("prd.json")},
		branch:          r.branch,
		writesCode:      name == phaseImplement,
		isReviewedLater: r.opts.review != "none", // The critique is the review, and may settle the doubts.

		// A copy of the backlog's files in the pull request would block git pull.
		protect: append(slices.Clone(r.opts.protect), ":(top)"+r.worker.backlogPath()),
	}
	g.variables = func(seenAs func(string) string) map[string]string {
		return map[string]string{"RALPH_ITEM": it.id, "RALPH_ITEM_DIR": seenAs(it.dir)}
	}
	if !g.writesCode {
		g.ownGates = append(own, noCodeGate(it.State.before(implementing) && !r.force))
		return g
	}

	g.list = requiredList(it.path("prd.json"))
	g.publishes = true
	g.deliveryOptions = r.opts.deliveryOptions
	g.commit = true
	if it.State == inPR {
		g.firstGates = []gate{r.mergeGate}
	}

	// An open pull request gets only reviewed work, and none may point at an unpushed submodule.
	if it.State == inPR || exists(filepath.Join(r.tree, ".gitmodules")) {
		g.push = false
	}
	return g
}

// writes makes the gate of a phase that ends when some files are written.
func (r *itemRun) writes(made string, missing func() string) gate {
	return resultGate(made, func(t *turn) string {
		if r.force && !t.worked() {
			return joinNonEmpty("; ", missing(), "it has not been done again")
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
		return joinNonEmpty("; ", r.lacks("plan.md"), prd)
	}
	return r.pursue(r.goal(phasePlan, r.writes("plan.md and prd.json are written", missing)))
}

func implement(r *itemRun) error {
	if err := r.reach(implementing); err != nil {
		return err
	}
	r.verified = ""
	if err := r.pursue(r.goal(phaseImplement)); err != nil {
		return err
	}
	r.verified = r.proof()
	r.lastWords = cmp.Or(r.lastTurn.message, r.lastWords)
	return nil
}

// critique is an item's review: an approval settles the doubts, and a rejection becomes
// a story, twice at most. With -review, that agent is the critic.
func critique(r *itemRun) error {
	it := r.item
	if !r.force && r.isReviewed(r.localTip()) {
		r.ws.out.say("this commit has been reviewed; -force does it again")
		return nil
	}
	if r.opts.reviewer != nil {
		r.opts = r.opts.reviewer
	}
	var v review
	if err := r.pursue(r.goal(phaseCritique, verdictGate(&v))); err != nil {
		return err
	}
	v.Commit = r.head()
	if v.Status == approved {
		r.ws.job.approve()
	}
	if err := r.ws.job.handTo(byUser); err != nil {
		return err
	}
	stories := readStories(it)
	if v.Status == approved || stories.key == "" || stories.rejections() >= mostRejections-1 {
		return it.set(field("review", v))
	}
	if err := it.set(field("review", nullable(""))); err != nil { // An earlier approval no longer stands.
		return err
	}
	return stories.add(reviewStory+v.Reason, cmp.Or(v.Critique, v.Reason), "The check passes")
}
