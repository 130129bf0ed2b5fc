package main

// Taking one backlog item to a pull request: a table of phases over the one loop.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// A phase is one step in the life of an item.
type phase struct {
	name    phaseName
	needs   itemState
	reaches itemState // empty if run sets the state itself
	run     func(*itemRun) error

	// These describe its loop, which runs in the item's worktree.
	loop       phaseName // whose prompt and name the loop has; empty if there is no loop
	writes     []string  // the item's files that end the loop, once they are written
	writesCode bool      // The loop builds the stories, runs the check and commits.
	judgeOnly  bool      // The loop calls no agent, and pushes nothing.
}

// phaseCalled gives the zero phase for no name.
func phaseCalled(name phaseName) phase {
	p := map[phaseName]phase{
		phaseResearch: {needs: raw, reaches: researched, run: writeFiles,
			loop: phaseResearch, writes: []string{"research.md"}},
		phasePlan: {needs: researched, reaches: planned, run: writeFiles,
			loop: phasePlan, writes: []string{"plan.md", "prd.json"}},
		phaseImplement: {needs: planned, reaches: implementing, run: implement,
			loop: phaseImplement, writesCode: true},
		phaseCritique: {needs: implementing, reaches: implementing, run: critique,
			loop: phaseCritique},
		phasePR: {needs: implementing, reaches: inPR, run: propose,
			loop: phaseImplement, writesCode: true, judgeOnly: true},
		phaseComplete: {needs: implementing, run: complete},
		phaseRevise:   {needs: inPR, run: revise},
		phaseDrop:     {needs: raw, run: drop},
	}[name]
	p.name = name
	return p
}

// writeFiles is a phase that ends when the files in its row of the table are written.
func writeFiles(r *itemRun) error {
	names := r.phase.writes
	return r.pursue(resultGate("the agent has written "+strings.Join(names, " and "), func(t *turn) string {
		var lacking []string
		for _, name := range names {
			if blank(r.item.text(name)) {
				lacking = append(lacking, r.ws.seenAs(r.item.path(name))+" has not been written")
			} else if name == "prd.json" {
				problem := prdProblems(r.item.path(name))
				if problem == "" && readStories(r.item).key == "" { // No story could be added to it.
					problem = `prd.json must have its stories under "user_stories"`
				}
				lacking = append(lacking, problem)
			}
		}
		if r.force && !t.worked() {
			lacking = append(lacking, "it has not been done again")
		}
		return joinNonEmpty("; ", lacking...)
	}))
}

func implement(r *itemRun) error {
	if err := r.reach(implementing); err != nil {
		return err
	}
	r.passedStamp = ""
	if err := r.pursue(); err != nil {
		return err
	}
	r.passedStamp = r.checkStamp()
	r.lastWords = cmp.Or(r.lastTurn.message, r.lastWords)
	return nil
}

// critique is an item's review: an approval settles the doubts, and a rejection becomes
// a story, twice at most. With -review, that agent is the critic.
func critique(r *itemRun) error {
	it := r.item
	if !r.force && r.isReviewed(r.branch.tip()) {
		r.ws.out.say("this commit has been reviewed; -force does it again")
		return nil
	}
	r.opts = cmp.Or(r.opts.reviewer, r.opts)
	var v review
	if err := r.pursue(verdictGate(&v)); err != nil {
		return err
	}
	v.Commit = r.ws.job.Head
	if v.Status == approved {
		r.ws.job.approve()
	}
	if err := r.ws.job.handTo(byUser); err != nil {
		return err
	}

	// The third rejection adds no story, and verify stops on it.
	stories := readStories(it)
	if v.Status == approved || stories.key == "" || stories.rejections() >= mostRejections-1 {
		return it.set(field("review", v))
	}
	if err := it.set(field("review", nullable(""))); err != nil { // An earlier approval no longer stands.
		return err
	}
	return stories.add(story{reviewStory + v.Reason, []string{cmp.Or(v.Critique, v.Reason), "The check passes"}})
}

// errNothingDue ends the work on an item, and is no failure.
var errNothingDue = errors.New("nothing is due")

// An unfinished error is the end of a phase's loop, which has told the user of it.
type unfinished struct{ end outcome }

func (u unfinished) Error() string { return halt(u).Error() }

// An itemRun is the work on one item, in its own worktree.
type itemRun struct {
	worker *worker
	item   *item
	branch *itemBranch
	claim  *itemClaim
	pull   *proposal
	tree   string // the worktree, if there is one
	ws     *workspace

	phase       phase    // the current one
	opts        *options // of the current phase
	force       bool     // The phase must be done again, even if its files are there.
	passedStamp string   // the proof, as of the last time that the check passed

	hasChanged bool // An agent has changed something.
	hasWorked  bool // Some call of an agent has succeeded.
	lastTurn   *turn
	lastWords  string // of the agent that built the stories
}

// advance runs one phase by hand or, given none, all that are due.
func (r *itemRun) advance(only phaseName) error {
	it := r.item
	it.load() // Another run may have worked on the item before this one got its lock.
	if it.broken != nil {
		return it.broken
	}
	r.branch.name = r.worker.branchOf(it).name
	if err := r.worker.repo.checkBranch(r.branch.name); err != nil {
		return err
	}
	if it.State.before(phaseCalled(only).needs) {
		return fmt.Errorf("%s is %s, which is too early for %s\nhint: ralph %s %[1]s", it.id, it.State, only, r.due())
	}
	defer func() {
		hasWork := r.ws.job != nil && r.ws.job.Uncommitted || r.hasChanged && it.State != inPR
		if !hasWork {
			r.claim.releaseIfIdle(r.ws.out)
		}
	}()

	var opening []phaseName
	if only != "" {
		opening = []phaseName{only}
	} else if r.worker.opts.force && it.State.before(inPR) { // The other phases follow from a new plan.
		opening = []phaseName{phaseResearch, phasePlan}
	}
	r.force = r.worker.opts.force
	for _, name := range opening {
		if err := r.take(name); err != nil {
			return err
		}
	}
	if only != "" && only != phaseRevise {
		return nil
	}

	r.force = false
	for name := r.due(); name != ""; name = r.due() {
		if err := r.take(name); err != nil || name == phasePR {
			return err
		}
	}
	return nil
}

// due is the phase that comes next, going by the files.
func (r *itemRun) due() phaseName {
	it := r.item
	list, err := it.stories()
	switch {
	case inPR.before(it.State), it.State == inPR && !r.pull.lacksWork():
		return ""
	case it.State == raw:
		return phaseResearch
	case it.State == researched, it.State != inPR && (err != nil || len(list.tasks) == 0):
		return phasePlan
	case r.passedStamp == "" || err != nil || !list.progress().finished():
		return phaseImplement
	case !r.isReviewed(r.ws.job.Head):
		return phaseCritique
	}
	return phasePR
}

// isReviewed reports whether the critic's verdict is about a commit. An approval
// no longer counts once there are doubts that the critic was not shown.
func (r *itemRun) isReviewed(commit string) bool {
	v := r.item.Review
	hasNewDoubts := v.Status == approved && len(r.ws.job.Doubts) > 0
	return v.Commit != "" && v.Commit == commit && !hasNewDoubts
}

// checkStamp is what a passing check vouches for.
func (r *itemRun) checkStamp() string { return quote(r.ws.job.Head, r.opts.check, r.opts.until) }

// take runs one phase or, in a dry run, prints what its agent would be given.
func (r *itemRun) take(name phaseName) error {
	w := r.worker
	r.phase = phaseCalled(name)
	opts, err := w.optionsFor(w.order.scopes(name)...)
	if err != nil {
		return err
	}
	r.opts = opts
	if w.opts.dryRun {
		r.ws.repo = w.repo
		r.ws.job = &job{jobRecord: &jobRecord{}, repo: w.repo, dir: cwd()}
		return newLoop(r.ws, opts, r.goal(nil)).dryRun()
	}

	if r.phase.loop != "" {
		if err := r.enter(); err != nil {
			return err
		}
	}
	if r.phase.loop != "" && !opts.isSet("setup") { // A worktree lacks the ignored files that the tests need.
		opts.setup = installCommand(r.tree, r.ws.dir)
		if opts.reviewer != nil && !opts.reviewer.isSet("setup") {
			opts.reviewer.setup = opts.setup
		}
		if opts.setup != "" && r.ws.box == nil {
			r.ws.out.say("setup %s, going by the lock file; -setup names another", opts.setup)
		}
	}
	if err := r.phase.run(r); err != nil {
		return err
	}
	return r.reach(r.phase.reaches)
}

// enter renews the claim and, the first time, opens the item's worktree and its job.
func (r *itemRun) enter() (err error) {
	w := r.worker
	ws := r.ws
	branch := r.branch
	if err := r.claim.take(); err != nil || ws.repo != nil {
		return err
	}
	// An item that this one depends on may have just been merged, and a reviewer may have pushed.
	if err := branch.fetch(); err != nil {
		return err
	}
	if r.item.State == raw && r.item.Branch == "" { // Any worktree or branch is an earlier item's, of the same name.
		if err := retireWorktree(w.ctx, w.repo, r.tree, ws.out); err != nil {
			return err
		}
		branch.avoidEarlierWork(w.remote.keptBranches(r.opts))
	}
	start := cmp.Or(branch.tip(), branch.pushedTip(), w.remote.base)
	if folder := w.folder(); folder != "." && !w.repo.ok("cat-file", "-e", start+":"+folder) {
		return fmt.Errorf("the item's branch has no folder %s\nhint: commit and push that, or run ralph from above it",
			folder)
	}

	if r.tree, err = placeWorktree(w.ctx, r.item.name(), branch, ws.out); err != nil {
		return err
	}
	ws.dir = filepath.Join(r.tree, w.folder())
	if ws.repo, err = openWorktree(w.ctx, r.tree); err != nil {
		return err
	}
	if ws.job, err = openItemJob(ws.repo, ws.dir, branch.name, ws.accept); err != nil {
		return err
	}
	if err := copyHooks(w.ctx, w.repo, ws.repo); err != nil {
		return err
	}
	return r.item.set(field("branch", branch.name))
}

// pursue runs the current phase's loop, with any gates of its own. The agent can
// write item.json, so its edits to the item's progress are undone afterwards.
func (r *itemRun) pursue(own ...gate) error {
	before, err := readObject(r.item.path("item.json"))
	if err != nil {
		return err
	}
	r.lastTurn = &turn{}
	end := r.ws.pursue(r.worker.ctx, r.opts, r.goal(own), false)
	if err := r.item.restore(before, r.ws.out); err != nil {
		return err
	}

	// While a story is missing, to give the others ids would hide which one it is.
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

// goal is the current phase as the loop sees it.
func (r *itemRun) goal(own []gate) goal {
	it := r.item
	p := r.phase
	first := []gate{r.noteTurn}
	var list listPlace
	var delivery deliveryOptions
	if p.writesCode {
		list = requiredList(it.path("prd.json"))
		delivery = r.opts.deliveryOptions
		delivery.commit = true

		// An open pull request gets only reviewed work, and no pushed commit may point at an unpushed submodule.
		mustWait := it.State == inPR || exists(filepath.Join(r.tree, ".gitmodules"))
		delivery.push = delivery.push && !p.judgeOnly && !mustWait
	} else {
		own = append(own, noCodeGate(it.State.before(implementing) && !r.force))
	}
	if p.writesCode && it.State == inPR {
		first = append(first, merger{r.branch, r.ws.out}.gate)
	}

	return goal{
		phase:  p.loop,
		title:  string(p.loop),
		event:  eventIteration,
		prompt: r.prompt(),
		variables: func(seenAs func(string) string) map[string]string {
			return map[string]string{"RALPH_ITEM": it.id, "RALPH_ITEM_DIR": seenAs(it.dir)}
		},
		list:            list,
		watch:           []string{it.path("research.md"), it.path("plan.md"), it.path("prd.json")},
		firstGates:      first,
		ownGates:        own,
		branch:          r.branch.name,
		deliveryOptions: delivery,
		publishes:       p.writesCode,
		writesCode:      p.writesCode,
		judgeOnly:       p.judgeOnly,
		isReviewedLater: r.opts.review != "none", // The critique is the review, and may settle the doubts.

		// A copy of the backlog's files in the pull request would block git pull.
		protect: append(slices.Clone(r.opts.protect), ":(top)"+r.worker.backlogPath()),
	}
}

// prompt is the backlog's own template for the current phase, or else the built-in one.
func (r *itemRun) prompt() prompt {
	name := r.phase.loop
	file := filepath.Join(r.worker.backlog.dir, "prompts", string(name)+".md")
	p := prompt{name: "built-in"}
	if exists(file) {
		p.name = relative(file)
	}
	p.read = func() (template string, err error) {
		values := r.promptValues()
		template = builtIn("backlog/" + string(name))
		if exists(file) {
			template, err = readText(file)
			if r.worker.backlog.isWreckits() {
				values["wreckit"] = "true"
			}
		}
		template = strings.TrimRight(template, "\n") + embedded("phases.txt")
		if name == phaseCritique {
			template += embedded("verdict.txt")
		}
		if name == phaseImplement && values["feedback"] != "" {
			template += embedded("revise.txt")
		}
		return fill(template, values), err
	}
	return p
}

// promptValues are those that wreckit's templates use, and a few for the texts that ralph appends.
func (r *itemRun) promptValues() map[string]string {
	const longestProgress = 64 << 10
	it := r.item
	m := r.worker.remote
	var start string
	if r.phase.loop == phaseCritique {
		start, _ = m.repo.git("merge-base", m.base, r.branch.ref())
	}
	values := map[string]string{
		"id":                it.id,
		"title":             it.Title,
		"overview":          it.Overview,
		"section":           cmp.Or(it.Section, "items"),
		"item_path":         r.ws.seenAs(it.dir),
		"branch_name":       r.branch.name,
		"base_branch":       m.baseName,
		"completion_signal": chooseSignals(r.opts.signal, "").complete[0],
		"research":          it.text("research.md"),
		"plan":              it.text("plan.md"),
		"prd":               it.text("prd.json"),
		"progress":          lastBytes(it.text("progress.log"), longestProgress),
		"sdk_mode":          "",
		"skill_context":     "",
		"scope_limits":      "",

		"is_" + string(r.phase.loop): "true",
		"json_id":                    jsonString(it.id),
		"json_branch":                jsonString(r.branch.name),
		"feedback":                   strings.Join(readStories(it).feedback(), "\n\n"),
		"start":                      cmp.Or(start, m.baseName),
	}
	maps.Copy(values, reviewValues(r.ws.job, r.ws.removed, r.lastWords))
	return values
}

// noteTurn is a gate that finds nothing, and keeps what doomsOthers and the claim need to know of each turn.
func (r *itemRun) noteTurn(_ context.Context, _ *job, e evidence) (findings, error) {
	if e.turn.ran {
		r.lastTurn = e.turn
	}
	r.hasWorked = r.hasWorked || e.turn.ran && e.turn.ending == succeeded
	r.hasChanged = r.hasChanged || e.change.by == byAgent && len(e.change.edits) > 0
	return nil, nil
}

// reach moves the state forward, never back.
func (r *itemRun) reach(state itemState) error {
	if r.item.State.before(state) {
		return r.item.set(field("state", state), noError)
	}
	return nil
}

// fail reports an error, unless a loop has, and keeps it with the item. It returns the exit status.
func (r *itemRun) fail(phase phaseName, err error) int {
	it := r.item
	var u unfinished
	if !errors.As(err, &u) {
		u.end = outcomeOf(r.worker.ctx, err)
		r.ws.announce(phase, r.opts, u.end)
	}
	text := firstLine(u)
	if it.State == inPR && r.branch.isUnpushed() {
		text = notPushed + text
	}

	// A command that came too early, or found the item taken, says nothing about the item.
	isEarly := err == errUnmerged || it.State.before(phaseCalled(r.worker.order.phase).needs)
	if !isEarly && !errors.Is(err, errTaken) && it.broken == nil && it.State.before(merged) && text != it.LastError {
		it.set(field("last_error", text))
	}
	return cmp.Or(u.end.exit, exitStuck) // A loop that went idle has exit status 0, but its phase is unfinished.
}

// doomsOthers reports whether a loop's failure would befall every other item too.
func (r *itemRun) doomsOthers(err error) bool {
	var u unfinished
	errors.As(err, &u)
	hasFailed := u.end.reason == reasonAgentFailed
	isRefused := hasFailed && r.lastTurn.ending != failed // The login was refused, or the service stayed away.
	if isRefused || u.end.reason == reasonMaxTime || r.ws.cannotStart {
		return true
	}
	if hasFailed && !r.hasWorked { // One item's prompt can cause that, so it takes two in a row.
		return r.worker.failures.Add(1) >= 2
	}
	r.worker.failures.Store(0)
	return false
}

// dryRun says which phase would run and, for an item that was named, what its agent would be given.
func (r *itemRun) dryRun(only phaseName) error {
	w := r.worker
	p := phaseCalled(cmp.Or(only, r.due()))
	line := fmt.Sprintf("%s: %s, on the branch %s from %s\n",
		r.item.id, cmp.Or(p.name, "nothing to do"), r.branch.name, w.remote.baseName)
	if err := printData(line); err != nil || w.order.id == "" || p.loop == "" || p.judgeOnly {
		return err
	}
	return r.take(p.name)
}
