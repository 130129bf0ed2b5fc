package main

// Working through the backlog, many items at once.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// An order says what a worker is to do. The zero order takes every ready item to a pull request.
type order struct {
	id        string    // only this item
	phase     phaseName // only this phase
	firstOnly bool      // only the first item that can be had
}

// scopes are the tables in ralph.toml that apply to a phase of this order.
func (o order) scopes(phase phaseName) []string {
	scopes := []string{"run"}
	if o.firstOnly {
		scopes = append(scopes, "next")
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
	budget     *budget

	mu    sync.Mutex
	taken []itemRow
}

// run carries out the order, and returns the exit status of the first item that failed.
func (w *worker) run() (int, error) {
	items := w.backlog.items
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
	status := w.workOnAll(ready)
	if status == 0 && slices.ContainsFunc(items, func(it *item) bool { return it.broken != nil }) {
		status = exitFailure
	}
	return status, nil
}

// catchUp learns what has happened elsewhere: pull requests opened, merged or closed.
func (w *worker) catchUp(items []*item) error {
	m := w.remote
	if err := m.fetch(); err != nil {
		return err
	}
	if ahead, _ := w.repo.git("rev-list", "--count", m.base+"..refs/heads/"+m.baseName); ahead != "" && ahead != "0" {
		w.out.warn("items start from %s/%s, which lacks %s of your commits; push to include them", m.name, m.baseName, ahead)
	}
	for _, it := range items {
		if it.broken != nil {
			continue
		}
		w.adoptPullRequest(it)
		mayBeMerged := it.State == inPR && installed("gh") || it.State == implementing && it.Head != ""
		if mayBeMerged && w.order.phase != phaseComplete {
			w.workOn(it, phaseComplete)
			it.load()
		}
	}
	return context.Cause(w.ctx)
}

// adoptPullRequest takes an item's state from its claim, if that knows of a newer pull request.
func (w *worker) adoptPullRequest(it *item) {
	t, foreign := w.remote.claimOn(it.name())
	isNewer := it.State.before(inPR) || it.State == inPR && t.Number > it.Number
	if t.State != inPR || !isNewer {
		return
	}
	if !foreign { // The item has been reset here, perhaps to be done again.
		if p, _ := viewPull(w.ctx, w.repo, fmt.Sprint(t.Number)); p.State == pullClosed {
			return
		}
	}
	it.set(w.backlog.spell(inPR), field("branch", w.branchOf(it)), field("pr_url", t.URL), field("pr_number", t.Number))
}

func (w *worker) branchOf(it *item) string { return cmp.Or(it.Branch, w.opts.prefix+it.name()) }

// ready picks the items that can be worked on, and says what holds up the others.
func (w *worker) ready(items []*item) (ready []*item, err error) {
	named := w.order.id != ""
	for _, it := range items {
		again := w.order.phase != "" && w.opts.force && it.State != merged
		switch waits := w.backlog.awaits(it); {
		case it.broken != nil:
			w.out.fail(it.broken)
		case w.order.phase == phaseComplete:
			ready = append(ready, it)
		case !it.State.before(inPR) && !again:
			if named {
				w.out.say("%s is %s already", it.id, join(" ", string(it.State), it.URL))
			}
		case len(waits) > 0 && !named:
			w.out.say("%s waits for %s to be merged", it.id, some(waits))
		case len(waits) > 0 && !w.opts.force:
			return nil, fmt.Errorf("%s waits for %s to be merged\nhint: -force starts it all the same", it.id, some(waits))
		default:
			ready = append(ready, it)
		}
	}
	return ready, nil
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
		if stopped = w.budget.over(w.opts); stopped != nil {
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
	for _, result := range results {
		status = cmp.Or(status, result.exit)
	}
	if len(w.taken) > 0 {
		w.out.say("the items now stand so:\n%s", itemTable(w.taken))
	} else if len(items) == 0 && w.order.id == "" {
		w.out.say("no item is ready")
	}
	return status
}

// workOn takes one item through a phase or, given none, through all that are due.
func (w *worker) workOn(shared *item, only phaseName) itemResult {
	it := *shared // Others read the shared one meanwhile.
	out := newPrinter(w.opts)
	out.mark = "[" + it.id + "] "
	r := &itemRun{worker: w, item: &it, opts: w.opts, branch: w.branchOf(&it)}
	r.tree = filepath.Join(w.repo.top, worktreeDir, it.name())
	r.ws = &workspace{dir: r.tree, item: it.id, itemDir: it.dir, out: out, budget: w.budget}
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

	byHand := only != "" && only == w.order.phase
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

	err = r.advance(only)
	if closeErr := r.ws.closeSandbox(); closeErr != nil {
		err = closeErr
	}
	if err == nil || err == errUnmerged && !byHand {
		return itemResult{}
	}
	if errors.Is(err, errTaken) && only == "" {
		out.say("skipped: %v", err)
		return itemResult{skipped: true}
	}
	return itemResult{exit: r.fail(cmp.Or(only, r.due()), err)}
}

// show keeps the table of the items that this run has taken, live on a terminal.
func (w *worker) show(it *item) {
	const longestTable = 10
	row := it.row()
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
