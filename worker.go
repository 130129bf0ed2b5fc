package main

// The commands that work on the backlog, and the worker that takes many items at once through their phases.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

func runCommand(c *cli) error  { return workBacklog(c, order{id: first(c.words)}) }
func nextCommand(c *cli) error { return workBacklog(c, order{firstOnly: true}) }

func reviseCommand(c *cli) error {
	o := order{id: first(c.words), phase: phaseRevise, hasText: len(c.words) > 1}
	if o.id == "-" || o.hasText && c.words[1] != "-" {
		return usagef("revise cannot take %s\nhint: ralph revise ID - reads the story for that item from stdin",
			quote(c.words...))
	}
	return workBacklog(c, o)
}

func phaseCommand(phase phaseName) func(*cli) error {
	return func(c *cli) error { return workBacklog(c, order{id: first(c.words), phase: phase}) }
}

// An order says what a worker is to do. The zero order takes every ready item to a pull request.
type order struct {
	id        string    // only this item
	phase     phaseName // only this phase
	firstOnly bool      // only the first item that can be had
	hasText   bool      // Stdin says what to revise.
	text      string
}

// builds reports whether the order may call an agent or commit.
func (o order) builds() bool { return o.phase != phaseComplete && o.phase != phaseDrop }

// scopes are the tables in ralph.toml that apply to a phase of this order.
func (o order) scopes(phase phaseName) []string {
	scopes := []string{"run"}
	if o.firstOnly {
		scopes = append(scopes, "next")
	}
	if o.phase == phaseRevise {
		scopes = append(scopes, string(phaseRevise))
	}
	if phase == phasePR { // The pull request answers for the implement phase's check.
		scopes = append(scopes, string(phaseImplement))
	}
	return append(scopes, string(phase))
}

// workBacklog is every command that works on items.
func workBacklog(c *cli, o order) error {
	b, err := openBacklog(c)
	if err != nil {
		return err
	}
	if err := c.settle(o.scopes(o.phase)...); err != nil {
		return err
	}
	remote, err := openRemote(c.ctx, c.repo, c.opts)
	if err != nil {
		return err
	}
	building, err := c.optionsFor(o.scopes(phaseImplement)...)
	if err != nil {
		return err
	}
	if err := checkOrder(c, o, building); err != nil {
		return err
	}

	budget, err := c.newBudget()
	if err != nil {
		return err
	}
	defer budget.close()
	if o.hasText { // The budget's clock is running by now, since stdin may never end.
		data, err := readInput(c.ctx, "-", c.out)
		if o.text = printable(decodeText(data)); err != nil || blank(o.text) {
			return cmp.Or(err, errors.New("there is nothing on stdin\nhint: pipe in what is to change, or leave out -"))
		}
	}
	if o.builds() && !c.opts.dryRun && building.sandbox == noSandbox {
		report, err := keepCheckout(c, b.dir)
		if err != nil {
			return err
		}
		defer report()
	}
	w := &worker{cli: c, order: o, backlog: b, remote: remote, hub: openHub(remote), budget: budget}
	return w.run()
}

// checkOrder refuses, before any item is claimed, what would fail or go wrong for every item.
// building are the options of the implement phase.
func checkOrder(c *cli, o order, building *options) error {
	if c.opts.merge != "" && c.opts.merge != "pr" {
		return fmt.Errorf("merge mode %q is refused: it would put unreviewed work on the base branch\n"+
			"hint: set merge_mode to \"pr\"", c.opts.merge)
	}
	if c.config.secretScan {
		return errors.New("wreckit's secret_scan is refused: ralph has no scanner, and would push what it stops\n" +
			"hint: add a scanner such as gitleaks to pr_checks.commands, and set secret_scan to false")
	}
	if o.builds() {
		_, err := agentsFor(c.opts)
		err = cmp.Or(err, checkJudges(building))
		if !c.opts.dryRun {
			err = cmp.Or(err, c.repo.canCommit())
		}
		if building.sandbox != noSandbox {
			err = cmp.Or(err, checkPushNeedsNoHook(c.repo))
		}
		if err != nil {
			return err
		}
	}
	if c.opts.dryRun {
		return nil
	}
	return refuseAgentsConfig(c, c.repo.currentBranch())
}

// keepCheckout keeps a copy of the user's work while a backlog is worked, since an agent on the
// host can leave its worktree. The function that it returns says what has changed, and what is lost.
func keepCheckout(c *cli, backlogDir string) (report func(), err error) {
	checkout := *c.repo
	checkout.isExposed = true // An earlier run's sandbox could write in the backlog.
	s, err := findStore(&checkout)
	if err == nil {
		err = s.create()
	}
	if err != nil {
		return nil, err
	}
	lens := newLens(s)
	now, err := lens.look(c.ctx)
	if err != nil {
		return nil, err
	}

	sf := openSafe(s, c.out)
	isUsers := func(path string) bool {
		_, isBacklogs := within(backlogDir, filepath.Join(checkout.top, path))
		return !isBacklogs
	}
	return func() {
		after, err := lens.look(c.ctx)
		if err == nil {
			log, _ := checkout.git("log", "--format=", "--name-only", "-z", after.head, "--not", now.head, "--remotes")
			dirtied := slices.DeleteFunc(slices.Sorted(maps.Keys(after.codes)), now.isDirty)
			if paths := keepIf(distinct(append(splitZ(log), dirtied...)), isUsers); len(paths) > 0 {
				c.out.warn("your checkout changed meanwhile; if that was an agent, "+
					"its pull request lacks the changes to %s", abbreviate(paths))
			}
		}
		for _, loss := range sf.losses(c.ctx, after, func(string) bool { return false }) {
			c.out.print(true, red, rows("lost", loss))
		}
	}, sf.keep(c.ctx, now, checkout.ignored(), isUsers, now.stashes)
}

// A worker carries out one order, from the user's checkout.
type worker struct {
	*cli
	order   order
	backlog *backlog
	remote  *remote
	hub     *hub
	budget  *budget

	isUseless atomic.Bool  // The account, the agent or the sandbox would fail for every item.
	failures  atomic.Int32 // the items in a row on which the agent only ever failed
}

// run carries out the order, and exits as the first item that failed.
func (w *worker) run() error {
	if err := w.fetch(); err != nil {
		return err
	}
	items := w.backlog.items
	related := items
	if w.order.id != "" {
		it, err := w.backlog.find(w.order.id)
		if err != nil {
			return err
		}
		items = []*item{it}
		related = keepIf(related, func(other *item) bool {
			return other == it || slices.ContainsFunc(it.DependsOn, other.answersTo)
		})
	}
	if err := w.catchUp(related); err != nil {
		return err
	}

	ready, err := w.ready(items)
	if err != nil {
		return err
	}
	if len(ready) > 0 && w.order.phase == "" && !w.opts.dryRun {
		if err := w.hub.reach(); err != nil {
			w.out.warn("%v", err)
		}
	}
	status := w.workOnAll(ready)
	if status == 0 && slices.ContainsFunc(items, func(it *item) bool { return it.broken != nil }) {
		status = exitFailure
	}
	return exitWith(status)
}

// backlogPath is the backlog's folder, relative to the top.
func (w *worker) backlogPath() string {
	path, _ := within(w.repo.top, w.backlog.dir)
	return path
}

// folder is where ralph was started, relative to the top. The agent works in the same folder of a worktree.
func (w *worker) folder() string {
	folder, _ := within(w.repo.top, cwd())
	if anyAbove(folder, func(path string) bool { return path == ".ralph" || path == wreckitBacklog }) {
		return "."
	}
	return folder
}

// fetch learns the base and the claims.
func (w *worker) fetch() error {
	if w.opts.dryRun {
		return nil
	}
	if err := cmp.Or(mendWorktrees(w.ctx, w.repo), w.remote.fetch()); err != nil {
		return err
	}
	for _, it := range w.backlog.items { // Only its claim tells of a pull request that another clone has opened.
		w.adoptClaim(it)
	}
	return nil
}

// catchUp learns what has happened elsewhere: pull requests merged or closed.
func (w *worker) catchUp(items []*item) error {
	if w.opts.dryRun {
		return nil
	}
	m := w.remote
	if ahead, _ := w.repo.git("rev-list", "--count", m.base+"..refs/heads/"+m.baseName); ahead != "" && ahead != "0" {
		w.out.warn("items start from %s/%s, which lacks %s of your commits; push to include them",
			m.name, m.baseName, ahead)
	}
	for _, it := range items {
		mayBeMerged := it.State == inPR && installed("gh") || it.State == implementing && it.Head != ""
		if it.broken == nil && mayBeMerged && w.order.phase != phaseComplete {
			w.workOn(it, phaseComplete)
			it.load()
		}
	}
	return context.Cause(w.ctx)
}

func (w *worker) branchOf(it *item) *itemBranch {
	return &itemBranch{w.remote, cmp.Or(it.Branch, w.opts.prefix+it.name())}
}

// printerFor marks each line with the item's id.
func (w *worker) printerFor(it *item) *printer {
	out := newPrinter(w.opts.reportOptions)
	out.mark = "[" + it.id + "] "
	return out
}

// ready picks the items that can be worked on, lowest priority first, and says what holds up the others.
func (w *worker) ready(items []*item) (ready []*item, err error) {
	named := w.order.id != ""
	phase := w.order.phase
	for _, it := range items {
		switch waits := w.backlog.awaits(it); {
		case it.broken != nil:
			w.out.fail(it.broken)
		case phase == phaseComplete, phase == phaseDrop, it.State == inPR && w.wantsOpenItem(it):
			ready = append(ready, it)
		case phase == phaseRevise && named:
			return nil, fmt.Errorf("%s is %s, and has no open pull request\nhint: ralph run opens one", it.id, it.State)
		case phase == phaseRevise, !it.State.before(inPR) && !named:
			continue
		case !it.State.before(inPR):
			w.out.say("%s is %s already\nhint: ralph revise changes an open pull request; to start afresh, "+
				"ralph drop it and add the idea again", it.id, joinNonEmpty(" ", string(it.State), it.URL))
		case len(waits) > 0 && !named:
			w.out.say("%s waits for %s to be merged", it.id, abbreviate(waits))
		case len(waits) > 0 && !w.opts.force:
			return nil, fmt.Errorf("%s waits for %s to be merged\nhint: -force starts it all the same",
				it.id, abbreviate(waits))
		default:
			ready = append(ready, it)
		}
	}
	priority := func(it *item) float64 { return priorityOf(map[string]any{"priority": it.Priority}) }
	slices.SortStableFunc(ready, func(x, y *item) int { return cmp.Compare(priority(x), priority(y)) })
	return ready, nil
}

// wantsOpenItem reports whether the order applies to an item whose pull request is open.
// ralph run only pushes finished work there.
func (w *worker) wantsOpenItem(it *item) bool {
	if w.order.phase != "" {
		return w.order.phase == phaseRevise || w.opts.force
	}
	branch := w.branchOf(it)
	canPush := installed("gh") && w.repo.checkBranch(branch.name) == nil
	isFinished := !it.hasOpenStories() && exists(it.path("prd.json"))
	return canPush && isFinished && !strings.Contains(it.LastError, closedUnmerged) && branch.isUnpushed()
}

// workOnAll works on items side by side, and returns the first bad exit status.
func (w *worker) workOnAll(items []*item) (status int) {
	var running sync.WaitGroup
	var stopped error
	atOnce := w.opts.atOnce
	if w.opts.step || w.opts.dryRun || w.order.firstOnly {
		atOnce = 1
	} else if w.opts.sandbox == spriteSandbox && w.opts.maxVMs > 0 {
		atOnce = min(atOnce, w.opts.maxVMs)
	}
	free := make(chan struct{}, atOnce)
	exits := make([]int, len(items))
	skipped := make([]bool, len(items))
	for i, it := range items {
		free <- struct{}{}
		if w.order.firstOnly && i > 0 && !skipped[i-1] {
			break
		}
		if stopped = w.budget.over(w.opts.budgetOptions); stopped != nil {
			break
		}
		if w.isUseless.Load() {
			w.out.warn("left %s alone, since the agent cannot work here", count(len(items)-i, "item"))
			break
		}
		running.Add(1)
		go func() {
			defer running.Done()
			exits[i], skipped[i] = w.workOn(it, w.order.phase)
			<-free
		}()
	}
	running.Wait()

	if stopped = cmp.Or(context.Cause(w.ctx), stopped); stopped != nil {
		w.out.say("%v; ralph run goes on from here", stopped)
		status = outcomeOf(w.ctx, stopped).exit
	}
	if len(items) == 0 && w.order.id == "" {
		w.out.say("no item is ready")
	} else if len(items) > 0 && !w.opts.dryRun {
		for _, it := range items {
			it.load()
		}
		w.out.say("the items now stand so:\n%s", itemTable((&backlog{items: items}).rows(w.repo)))
	}
	return cmp.Or(status, cmp.Or(exits...))
}

// workOn takes one item through a phase or, given none, through all that are due.
// It skips an item that another worker has.
func (w *worker) workOn(shared *item, only phaseName) (exit int, skipped bool) {
	it := *shared // Other items' runs read the shared one meanwhile.
	branch := w.branchOf(&it)
	out := w.printerFor(&it)
	r := &itemRun{
		worker: w,
		item:   &it,
		branch: branch,
		claim:  &itemClaim{item: &it, branch: branch},
		pull:   &proposal{w.hub, &it, branch, out},
		tree:   worktreeOf(w.repo, &it),
		opts:   w.opts,
		ws: &workspace{
			sharedDir:   it.dir,
			project:     w.repo.top,
			configFiles: configFiles(w.repo),
			accept:      w.opts.accept,
			out:         out,
			budget:      w.budget,
		},
	}
	if w.opts.dryRun {
		if err := r.dryRun(only); err != nil {
			out.fail(err)
			return exitFailure, false
		}
		return 0, false
	}

	byHand := only != "" && only == w.order.phase && w.order.id != ""
	lock, err := loopSlot.take(it.dir)
	if err != nil && !byHand {
		out.say("skipped: %s", firstLine(err))
		return 0, true
	}
	if err == nil {
		defer lock.Close()
		r.ws.journal, err = openJournal(w.repo, "items/"+it.name(), out)
	}
	if err != nil {
		out.fail(err)
		return exitFailure, false
	}
	defer r.ws.journal.close()
	r.ws.journal.item = it.id

	err = r.advance(only)
	if r.doomsOthers(err) {
		w.isUseless.Store(true)
	}
	err = cmp.Or(r.ws.closeSandbox(), err)
	if err == nil || err == errNothingDue || err == errUnmerged && !byHand {
		return 0, false
	}
	if errors.Is(err, errTaken) && !byHand {
		out.say("skipped: %v; ralph doctor -fix releases a claim that is a day old", err)
		return 0, true
	}
	return r.fail(cmp.Or(r.phase.name, only, r.due()), err), false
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
			w.printerFor(it).warn("its work here is in the way of %s: %v", oneLine(t.URL), err)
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
