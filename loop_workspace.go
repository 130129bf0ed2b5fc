package main

// The place where loops run, one after another: a work tree, with its sandbox,
// its baseline and its journal.

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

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
	watch        []string // the current goal's

	box         sandbox
	boxSettings string // those that box was opened with
	refused     refusals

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
	view := "~" + ws.item // This sorts below the table of items.
	console.show(view, func() string { return ws.out.mark + liveLine(ws.journal.current()) })
	end, err := l.run(ctx)
	console.hide(view)
	if err != nil {
		end = outcomeOf(ctx, err)
	}
	if last {
		if err := ws.closeSandbox(); err != nil {
			end = because(reasonError, "%v", err)
		}
	}

	ws.baseline.leave(ws.repo)
	ws.keepBaseline()
	if err := ws.journal.save(); err != nil && end.reason != reasonError {
		end = because(reasonError, "%v", err)
	}
	l.recordStop(end)
	return end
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
}

// survey takes a loop's first look at the tree, and learns what has happened since the last run.
func (ws *workspace) survey(ctx context.Context, g goal) error {
	ws.watch = g.watch
	ws.repo.diaryDirs = []string{ws.dir, filepath.Dir(absolute(g.prompt.path))}
	for _, path := range g.watch {
		ws.repo.diaryDirs = append(ws.repo.diaryDirs, filepath.Dir(path))
	}
	now, err := ws.repo.snapshot(ctx, ws.watch)
	if err != nil {
		return err
	}
	ws.baseline.enter(ws.repo, now)
	ws.repo.noteHistory()
	return nil
}

// settle fixes what the agent must leave alone. It comes after -setup, whose work is not the agent's.
func (ws *workspace) settle(ctx context.Context, g goal) error {
	b := ws.baseline
	if b.Ignored == nil {
		b.Ignored = ws.repo.ignored()
	}
	protected, err := ws.repo.matching(ctx, ws.dir, g.protect)
	if err != nil {
		return err
	}
	if len(g.protect) > 0 && len(protected) == 0 && ws.item == "" {
		ws.out.warn("-protect matches no file: %s", some(g.protect))
	}
	b.Protected = protected
	return ws.handTo(byAgent)
}

// handTo notes on disk who may change the tree from now on, in case ralph is killed.
func (ws *workspace) handTo(who actor) error {
	ws.baseline.Actor = who
	ws.keepBaseline()
	return ws.journal.save()
}

// aside runs commands whose changes to the tree are not the agent's, even if they fail or are interrupted.
func (ws *workspace) aside(ctx context.Context, run func() error) error {
	if err := ws.handTo(byScript); err != nil {
		return err
	}
	runErr := run()
	_, err := ws.scan(ctx, byScript)
	if err == nil {
		err = ws.handTo(byAgent)
	}
	if runErr != nil {
		return runErr
	}
	return err
}

// scan looks at the tree, and puts what has changed since the last look down to who.
func (ws *workspace) scan(ctx context.Context, who actor) (change, error) {
	before := ws.baseline.Seen
	now, err := ws.repo.snapshot(ctx, ws.watch)
	if err != nil {
		return change{}, err
	}
	c, err := ws.baseline.advance(ws.repo, now, who)
	if who != byUser {
		ws.commits = append(ws.commits, ws.repo.newCommits(before.Head, now.Head)...)
	}
	if who == byAgent && now.Head != "" && now.Branch != before.Branch {
		ws.out.say("the agent moved from %s to %s", before.Branch, now.Branch)
	}
	return c, err
}

// openSandbox reports whether it started one. A loop with the same settings as the last keeps its sandbox.
func (ws *workspace) openSandbox(ctx context.Context, opts *options, agents []*agent, lists []string) (bool, error) {
	settings := opts.setup
	if opts.sandbox != noSandbox {
		settings += fmt.Sprintln(opts.sandbox, opts.image, opts.network, opts.memory, opts.cpus,
			opts.mounts, opts.env, opts.agent, opts.fallback)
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
