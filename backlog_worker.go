package main

// Working through the backlog, many items at once.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// An order says what a worker is to do. The zero order takes every ready item to a pull request.
type order struct {
	id        string    // only this item
	phase     phaseName // only this phase
	firstOnly bool      // only the first item that can be had
	text      string    // what to revise, if the user says
}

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

type worker struct {
	ctx        context.Context
	repo       *repo // the user's checkout
	out        *printer
	opts       *options
	optionsFor func(scopes ...string) (*options, error)
	order      order
	backlog    *backlog
	remote     *remote
	hub        *hub
	budget     *budget

	mu       sync.Mutex
	taken    []itemRow
	suspects int  // items in a row whose agent only ever failed
	isUnfit  bool // No item could succeed here.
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

// run carries out the order, and returns the exit status of the first item that failed.
func (w *worker) run() (int, error) {
	items := w.backlog.items
	if !w.opts.dryRun {
		if err := mendWorktrees(w.ctx, w.repo); err != nil {
			return 0, err
		}
		if err := w.remote.fetch(); err != nil {
			return 0, err
		}
		// Only its claim may know which item a pull request is for.
		if strings.HasPrefix(w.order.id, "#") || re(pullURL).MatchString(w.order.id) {
			for _, it := range items {
				w.adoptClaim(it)
			}
		}
	}
	related := items
	if w.order.id != "" {
		it, err := w.backlog.find(w.order.id)
		if err != nil {
			return 0, err
		}
		items = []*item{it}
		related = []*item{it}
		for _, id := range it.DependsOn {
			if other, err := w.backlog.find(id); err == nil {
				related = append(related, other)
			}
		}
	}
	if !w.opts.dryRun {
		if err := w.catchUp(related); err != nil {
			return 0, err
		}
	}
	ready, err := w.ready(items)
	if err != nil {
		return 0, err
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
	return status, nil
}

// catchUp learns what has happened elsewhere: pull requests opened, merged or closed.
func (w *worker) catchUp(items []*item) error {
	m := w.remote
	if ahead, _ := w.repo.git("rev-list", "--count", m.base+"..refs/heads/"+m.baseName); ahead != "" && ahead != "0" {
		w.out.warn("items start from %s/%s, which lacks %s of your commits; push to include them",
			m.name, m.baseName, ahead)
	}
	for _, it := range items {
		if it.broken != nil {
			continue
		}
		w.adoptClaim(it)
		mayBeMerged := it.State == inPR && installed("gh") || it.State == implementing && it.Head != ""
		if mayBeMerged && w.order.phase != phaseComplete {
			w.workOn(it, phaseComplete)
			it.load()
		}
	}
	return context.Cause(w.ctx)
}

func (w *worker) branchOf(it *item) string { return cmp.Or(it.Branch, w.opts.prefix+it.name()) }

// ready picks the items that can be worked on, and says what holds up the others.
func (w *worker) ready(items []*item) (ready []*item, err error) {
	named := w.order.id != ""
	phase := w.order.phase
	for _, it := range items {
		switch waits := w.backlog.awaits(it); {
		case it.broken != nil:
			w.out.fail(it.broken)
		case phase == phaseComplete, phase == phaseDrop:
			ready = append(ready, it)
		case phase == phaseRevise && it.State != inPR && named:
			return nil, fmt.Errorf("%s is %s, and has no open pull request\n"+
				"hint: ralph run opens one, and ralph ideas adds more work", it.id, it.State)
		case phase == phaseRevise && it.State != inPR:
		case it.State == inPR && w.wantsOpenItem(it):
			ready = append(ready, it)
		case it.State == inPR && named:
			w.out.say("%s is in_pr already, at %s\nhint: ralph revise %[1]s changes it; to do it again from the base, "+
				"ralph drop %[1]s and add the idea again", it.id, it.URL)
		case !it.State.before(inPR):
			if named {
				w.out.say("%s is %s already", it.id, joinNonEmpty(" ", string(it.State), it.URL))
			}
		case len(waits) > 0 && !named:
			w.out.say("%s waits for %s to be merged", it.id, abbreviate(waits))
		case len(waits) > 0 && !w.opts.force:
			return nil, fmt.Errorf("%s waits for %s to be merged\nhint: -force starts it all the same",
				it.id, abbreviate(waits))
		default:
			ready = append(ready, it)
		}
	}
	slices.SortStableFunc(ready, func(x, y *item) int { return cmp.Compare(x.priority(), y.priority()) })
	return ready, nil
}

// wantsOpenItem reports whether the order applies to an item whose pull request is open.
// ralph run only pushes finished work there, and says what else is needed.
func (w *worker) wantsOpenItem(it *item) bool {
	if w.order.phase != "" {
		return w.order.phase == phaseRevise || w.opts.force
	}
	r := w.newRun(it)
	if !installed("gh") || w.repo.checkBranch(r.branch) != nil || strings.Contains(it.LastError, closedUnmerged) {
		return false
	}
	if r.isUnpushed() && !it.hasOpenStories() && exists(it.path("prd.json")) {
		return true
	}
	if !w.opts.dryRun && w.remote.fetch(r.branch) == nil {
		r.suggestRevising()
	}
	return false
}

// jobs is how many items may be worked on at once.
func (w *worker) jobs() int {
	if w.opts.step || w.opts.dryRun || w.order.firstOnly {
		return 1
	}
	if w.opts.sandbox == spriteSandbox && w.opts.maxVMs > 0 {
		return min(w.opts.jobs, w.opts.maxVMs)
	}
	return w.opts.jobs
}

// An itemResult is how the work on one item ended.
type itemResult struct {
	exit    int
	skipped bool // Another worker has it.
	claimed bool // and that is in another clone
}

// workOnAll works on items side by side, and returns the first bad exit status.
func (w *worker) workOnAll(items []*item) (status int) {
	var running sync.WaitGroup
	var stopped error
	free := make(chan struct{}, w.jobs())
	results := make([]itemResult, len(items))
	for i, it := range items {
		free <- struct{}{}
		if w.order.firstOnly && i > 0 && !results[i-1].skipped {
			break
		}
		if stopped = w.budget.over(w.opts.budgetOptions); stopped != nil {
			break
		}
		if !w.canGoOn() {
			w.out.warn("left %s alone, since the agent cannot work here", count(len(items)-i, "item"))
			break
		}
		running.Add(1)
		go func() {
			defer running.Done()
			results[i] = w.workOn(it, w.order.phase)
			<-free
		}()
	}
	running.Wait()
	console.hide(statusView)

	if err := context.Cause(w.ctx); err != nil {
		stopped = err
	}
	if stopped != nil {
		w.out.say("%v; ralph run goes on from here", stopped)
		status = outcomeOf(w.ctx, stopped).exit
	}
	var claimed []string
	for i, result := range results {
		status = cmp.Or(status, result.exit)
		if result.claimed {
			claimed = append(claimed, items[i].id)
		}
	}
	if len(claimed) > 0 {
		w.out.say("skipped as claimed by other clones: %s\nhint: ralph doctor -fix releases a claim that is a day old",
			abbreviate(claimed))
	}
	if len(w.taken) > 0 {
		w.out.say("the items now stand so:\n%s", itemTable(w.taken))
	} else if len(items) == 0 && w.order.id == "" && w.order.phase == phaseRevise {
		w.out.say("no pull request is open")
	} else if len(items) == 0 && w.order.id == "" {
		w.out.say("no item is ready")
	}
	return status
}

func (w *worker) newRun(shared *item) *itemRun {
	it := *shared // Others read the shared one meanwhile.
	out := newPrinter(w.opts.reportOptions)
	out.mark = "[" + it.id + "] "
	r := &itemRun{worker: w, item: &it, opts: w.opts, branch: w.branchOf(&it)}
	r.tree = worktreeOf(w.repo, &it)
	r.ws = &workspace{
		sharedDir:   it.dir,
		project:     w.repo.top,
		configFiles: configFiles(w.repo),
		accept:      w.opts.accept,
		out:         out,
		budget:      w.budget,
	}
	return r
}

// workOn takes one item through a phase or, given none, through all that are due.
func (w *worker) workOn(shared *item, only phaseName) itemResult {
	r := w.newRun(shared)
	it := r.item
	out := r.ws.out
	failure := func(err error) itemResult {
		out.fail(err)
		return itemResult{exit: exitFailure}
	}
	if w.opts.dryRun {
		if err := r.dryRun(only); err != nil {
			return failure(err)
		}
		return itemResult{}
	}

	byHand := only != "" && only == w.order.phase && w.order.id != ""
	lock, err := loopSlot.take(it.dir)
	if err != nil && byHand {
		return failure(err)
	}
	if err != nil {
		out.say("skipped: %s", firstLine(err))
		return itemResult{skipped: true}
	}
	defer lock.Close()
	if r.ws.journal, err = openJournal(w.repo, "items/"+it.name(), out); err != nil {
		return failure(err)
	}
	defer r.ws.journal.close()
	r.ws.journal.item = it.id

	err = r.advance(only)
	w.assign(r.blame(err))
	if closeErr := r.ws.closeSandbox(); closeErr != nil {
		err = closeErr
	}
	if err == nil || err == errNothingDue || err == errUnmerged && !byHand {
		return itemResult{}
	}
	if errors.Is(err, errTaken) && !byHand {
		out.say("skipped: %v", err)
		return itemResult{skipped: true, claimed: true}
	}
	return itemResult{exit: r.fail(cmp.Or(r.phase, only, r.due()), err)}
}

// show keeps the table of the items that this run has taken, live on a terminal.
func (w *worker) show(it *item) {
	const longestTable = 10
	row := it.rowIn(w.repo)
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.IndexFunc(w.taken, func(r itemRow) bool { return r.ID == row.ID }); i >= 0 {
		w.taken[i] = row
	} else {
		w.taken = append(w.taken, row)
	}
	text := strings.TrimSpace(itemTable(w.taken[max(0, len(w.taken)-longestTable):]))
	console.show(statusView, func() string { return text })
}
