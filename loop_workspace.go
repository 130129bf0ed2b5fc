package main

// The place where loops run, one after another: a work tree, with its sandbox,
// its baseline and its journal.

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// lastLookGrace is how long ralph may go on looking at the work of an agent that was interrupted.
const lastLookGrace = 3 * time.Second

type workspace struct {
	dir     string // where the agent works
	item    string // in a backlog, the item's id
	itemDir string // and its folder
	repo    *repo
	out     *printer
	budget  *budget
	journal *journal

	baseline     *baseline
	baselineFile string
	watch        []string    // the current goal's
	trees        treeHistory // of the current loop
	isSeen       bool        // Nobody has changed the tree since the last look.

	copies   []*savedWork // of the user's uncommitted work
	lostWork []string

	box         sandbox
	boxSettings string // those that box was opened with
	refused     refusals
	boxFailed   bool // The last one could not be opened.

	iterations int      // of all the loops here
	commits    []string // of the current loop
	recorded   int      // how many of those the journal has
}

// pursue runs a loop and reports its end. With last, it closes the sandbox first,
// since that can still fail the run.
func (ws *workspace) pursue(ctx context.Context, opts *options, g goal, last bool) outcome {
	l := newLoop(ws, opts, g)
	ws.commits = nil
	ws.recorded = 0
	ws.trees = treeHistory{}
	view := "~" + ws.item // This sorts below the table of items.
	console.show(view, func() string { return ws.out.mark + liveLine(ws.journal.current()) })
	var end outcome
	e, err := l.begin(ctx)
	if err == nil {
		end, err = l.run(ctx, e)
	}
	console.hide(view)
	if err != nil {
		end = outcomeOf(ctx, err)
	}
	if last {
		if err := ws.closeSandbox(); err != nil {
			end = because(reasonError, "%v", err)
		}
	}

	reportLostWork(ctx, ws)
	if err := ws.leave(g, end); err != nil && end.reason != reasonError {
		end = because(reasonError, "%v", err)
	}
	if !end.isSuccess() && len(ws.baseline.Job.objections(opts.strict)) > 0 {
		end.detail += "\nhint: that stands in the next run too; -accept takes things as they stand"
	}
	l.recordStop(end)
	return end
}

// leave saves the baseline at a loop's end. A success ends the job too, unless
// the loop was only a step in it. If ralph could not look at the tree after the
// agent's last turn, it leaves things as a kill would.
func (ws *workspace) leave(g goal, end outcome) error {
	b := ws.baseline
	if ws.isSeen {
		b.leave(ws.repo)
	}
	if end.isSuccess() && ws.item == "" && (g.writesCode || !b.Job.Builds) {
		b.Job.Open = false
	}
	ws.keepBaseline()
	return ws.journal.save()
}

// record puts an event in the journal, with the commits that have been made since the last.
func (ws *workspace) record(e event, phase phaseName, opts *options) error {
	h := e.head()
	if ws.item != "" {
		h.Item = ws.item
		h.Phase = phase
	}
	h.newCommits = ws.commits[ws.recorded:]
	ws.recorded = len(ws.commits)
	ws.keepBaseline()
	return ws.journal.record(e, ws.out, opts)
}

// announce reports the end of a phase that is no loop, just as a loop would.
func (ws *workspace) announce(phase phaseName, opts *options, end outcome) {
	ws.record(&stopEvent{header: header{Event: eventStop}, result: result{}.endedBy(end), end: end}, phase, opts)
}

func (ws *workspace) keepBaseline() {
	if ws.baseline != nil {
		ws.journal.keep(ws.baselineFile, encode(ws.baseline, ""))
	}
	if ws.baseline != nil && ws.item != "" {
		doubts := ws.baseline.Job.doubts()
		ws.journal.update(func(s *state) { s.ItemDoubts = doubts })
	}
}

// survey takes a loop's first look at the tree, and gives the change since the last run.
func (ws *workspace) survey(ctx context.Context, g goal) (change, error) {
	ws.watch = g.watch
	ws.repo.diaryDirs = []string{ws.dir}
	for _, path := range append([]string{g.prompt.path}, g.watch...) {
		if path != "" {
			ws.repo.diaryDirs = append(ws.repo.diaryDirs, filepath.Dir(absolute(path)))
		}
	}
	now, err := ws.repo.snapshot(ctx, ws.watch)
	if err != nil {
		return change{}, err
	}
	b := ws.baseline
	c, err := b.enter(ctx, ws.repo, now)
	if err != nil {
		return c, err
	}
	b.Job.Builds = b.Job.Builds || g.writesCode
	ws.repo.noteHistory()
	ws.trees.visit(ws.repo, b, change{})
	if c.by == byAgent {
		return c, ws.lookAtProtected(ctx)
	}
	return c, nil
}

// protect fixes what the agent must leave alone, and hands the tree to it. What
// someone else has done to those paths meanwhile is how they should be.
func (ws *workspace) protect(ctx context.Context, specs []string) error {
	job := &ws.baseline.Job
	job.Protect = slices.Clone(specs)
	for _, path := range job.Protected.altered() { // These stay protected, whatever the flags now say.
		job.Protect = append(job.Protect, pathFrom(ws.repo.top, path))
	}
	now, err := ws.repo.matching(ctx, ws.dir, job.Protect)
	if err != nil {
		return err
	}
	job.Protected.adopt(now)
	ws.baseline.broughtIn = nil
	return ws.handTo(byAgent)
}

// lookAtProtected notes what the agent has done to the protected paths. A file that the check made is none of them.
func (ws *workspace) lookAtProtected(ctx context.Context) error {
	b := ws.baseline
	protected := &b.Job.Protected
	now, err := ws.repo.matching(ctx, ws.dir, b.Job.Protect)
	if err != nil {
		return err
	}
	maps.DeleteFunc(now, func(path, _ string) bool { return protected.Want[path] == "" && b.Spared[path] != "" })
	protected.Seen = now
	for _, path := range b.broughtIn {
		delete(protected.Want, path)
		if now[path] != "" && protected.Want != nil {
			protected.Want[path] = now[path]
		}
	}
	b.broughtIn = nil
	return nil
}

// handTo notes on disk who may change the tree from now on, in case ralph is killed.
func (ws *workspace) handTo(who actor) error {
	ws.baseline.Actor = who
	ws.keepBaseline()
	return ws.journal.save()
}

// lend gives the tree to someone else while do runs. Their changes are not the
// agent's, even if they fail or are interrupted.
func (ws *workspace) lend(ctx context.Context, who actor, do func() error) (change, error) {
	if err := ws.handTo(who); err != nil {
		return change{}, err
	}
	doErr := do()
	c, err := ws.scan(ctx, who)
	if err == nil && who == byScript {
		err = ws.handTo(byAgent)
	}
	if doErr != nil {
		return c, doErr
	}
	return c, err
}

// scan looks at the tree, and puts what has changed since the last look down to who.
func (ws *workspace) scan(ctx context.Context, who actor) (change, error) {
	ws.isSeen = false
	before := ws.baseline.Seen
	now, err := ws.repo.snapshot(ctx, ws.watch)
	if err != nil {
		return change{}, err
	}
	ctx, release := withGrace(ctx, lastLookGrace)
	defer release()
	c, err := ws.baseline.advance(ctx, ws.repo, now, who)
	if err != nil {
		return c, err
	}
	ws.isSeen = !now.isStale
	if len(c.paths) > 0 {
		c.revisited = ws.trees.visit(ws.repo, ws.baseline, c)
	}
	if who != byUser {
		ws.commits = append(ws.commits, ws.repo.newCommits(before.Head, now.Head)...)
	}
	if who == byAgent && now.Head != "" && now.Branch != before.Branch {
		ws.out.say("the agent moved from %s to %s", before.Branch, now.Branch)
	}
	return c, nil
}

// openSandbox reports whether it started one. A loop with the same settings as the last keeps its sandbox.
func (ws *workspace) openSandbox(ctx context.Context, opts *options, agents []*agent, lists []string) (bool, error) {
	settings := fmt.Sprintln(opts.setup, opts.isFenced(), opts.writable)
	if opts.sandbox != noSandbox {
		settings += fmt.Sprintln(opts.sandbox, opts.image, opts.network, opts.memory, opts.cpus,
			opts.mounts, opts.env, opts.agent, opts.fallback, opts.review)
	}
	if ws.box != nil && ws.boxSettings == settings {
		return false, nil
	}
	if err := ws.closeSandbox(); err != nil {
		return false, err
	}
	p := policy{
		opts:    opts,
		repo:    ws.repo,
		dir:     ws.dir,
		itemDir: ws.itemDir,
		scratch: ws.journal.dir,
		lists:   lists,
		out:     ws.out,
		refused: func(host string) {
			if ws.refused.add(host) {
				ws.out.warn("refused %s, which is not on the -network list", host)
			}
		},
	}
	for _, a := range agents {
		p.logins = append(p.logins, a.login())
	}
	box, err := openSandbox(ctx, p)
	ws.boxFailed = err != nil
	if err != nil {
		return false, err
	}
	ws.box = box
	ws.boxSettings = settings
	return true, nil
}

func (ws *workspace) closeSandbox() error {
	box := ws.box
	if box == nil {
		return nil
	}
	ws.box = nil
	return box.close()
}

// seenAs is a path as the agent sees it. Before there is a sandbox, that is as it is.
func (ws *workspace) seenAs(path string) string {
	if ws.box == nil {
		return path
	}
	return ws.box.path(path)
}

// refusals are the hosts that a workspace's sandboxes have kept the agent from.
type refusals struct {
	mu    sync.Mutex
	hosts []string
}

// add reports whether the host is a new one.
func (r *refusals) add(host string) bool {
	const most = 100
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.Contains(r.hosts, host) || len(r.hosts) >= most {
		return false
	}
	r.hosts = append(r.hosts, host)
	return true
}

func (r *refusals) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.hosts, ", ")
}
