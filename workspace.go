package main

// The place where loops run, one after another: a work tree, with its sandbox,
// its job and its journal.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
)

type workspace struct {
	dir         string   // where the agent works
	sharedDir   string   // a folder outside the work tree that it may write too, if any
	project     string   // the user's checkout, if dir is a worktree elsewhere
	configFiles []string // those that the next run will read
	accept      bool     // -accept has yet to be done.

	repo    *repo
	out     *printer
	budget  *budget
	journal *journal
	job     *job
	safe    *safe

	box         sandbox
	boxSettings string   // those that box was opened with
	refused     sync.Map // the hosts that the sandboxes have kept the agent from
	cannotStart bool     // The last one could not be opened, or lacks the agent.

	iterations int           // of all the loops here
	recorded   int           // how many of the current loop's commits the journal has
	removed    []removedLine // what the tests had lost when a loop last looked
}

// pursue runs a loop and reports its end. With last, it closes the sandbox first,
// since that can still fail the run.
func (ws *workspace) pursue(ctx context.Context, opts *options, g goal, last bool) outcome {
	l := newLoop(ws, opts, g)
	j := ws.job
	j.newCommits, ws.recorded = nil, 0
	ws.repo.limit = opts.timeout

	view := "~" + ws.out.mark // This sorts below the table of items.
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
	if g.writesCode {
		ws.removed = l.doubts.removed
	}

	// A success ends the job too, unless the loop was only a step in it.
	isOver := end.isSuccess() && !j.Disposable && (g.writesCode || !j.Builds)
	if err := cmp.Or(j.leave(isOver), ws.journal.save()); err != nil && end.reason != reasonError {
		end = because(reasonError, "%v", err)
	}
	if j.isSeen && (last || g.writesCode) { // An item's other phases store little.
		j.store.tidy(ctx)
	}
	if !end.isSuccess() && len(l.objections()) > 0 && !strings.Contains(end.detail, "-accept") {
		end.detail += "\nhint: that stands in the next run too; -accept takes things as they stand"
	}

	var losses []string
	if ws.safe != nil {
		isMeantToChange := func(path string) bool {
			return j.isDiary(path) || slices.Contains(g.watch, pathFrom(ws.repo.top, path))
		}
		losses = ws.safe.losses(ctx, j.now, isMeantToChange)
	}
	l.recordStop(end, losses)
	return end
}

// keepUsersWork saves what is the user's, whenever ralph takes the tree from them. c is
// what has changed since ralph last had it.
func (ws *workspace) keepUsersWork(ctx context.Context, c change) error {
	j := ws.job
	changed := byPath(c.edits)
	if !ws.repo.isGit() || j.Disposable && !slices.ContainsFunc(pathsOf(c.edits), j.now.isDirty) {
		return nil
	}
	if ws.safe == nil {
		ws.safe = openSafe(j.store, ws.out)
	}

	// After a kill, the user's latest edits pass for the agent's, so all that has changed is kept.
	isUsers := func(path string) bool {
		isLoops := j.Disposable || j.isInWork(path) || j.ToCommit[path] || j.MadeByCheck[path]
		return changed[path].path != "" || !isLoops
	}
	stashes := keepIf(j.now.stashes, func(s stash) bool { return j.Stashes[s.commit] == byUser || c.by == byAgent })
	return ws.safe.keep(ctx, j.now, j.Private.Ignored.sorted(), isUsers, stashes)
}

// record puts an event in the journal, with the commits that have been made since the last.
func (ws *workspace) record(e event, phase phaseName, opts *options) error {
	if j := ws.job; j != nil {
		e.head().newCommits = j.newCommits[ws.recorded:]
		ws.recorded = len(j.newCommits)
		ws.journal.noteDoubts(j.Doubts)
	}
	return ws.journal.record(e, phase, ws.out, opts.reportOptions)
}

// announce reports the end of a phase that is no loop, just as a loop would.
func (ws *workspace) announce(phase phaseName, opts *options, end outcome) {
	ws.record(&stopEvent{header: header{Event: eventStop}, result: result{}.endedBy(end), end: end}, phase, opts)
}

// openSandbox reports whether it started one. A loop with the same settings as the last keeps its sandbox.
func (ws *workspace) openSandbox(ctx context.Context, opts *options, agents []*agent, lists []string) (bool, error) {
	settings := fmt.Sprintln(opts.setup, opts.isFenced, opts.writable)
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
		opts:    opts.sandboxOptions,
		pushes:  opts.push,
		repo:    ws.repo,
		dir:     ws.dir,
		itemDir: ws.sharedDir,
		scratch: ws.journal.dir,
		lists:   lists,
		diaries: diaries,
		say:     ws.out.say,
		warn:    ws.out.warnOnce,
		refused: func(host string) {
			if _, isKnown := ws.refused.LoadOrStore(host, true); !isKnown {
				ws.out.warn("refused %s, which is not on the -network list", host)
			}
		},
	}
	for _, a := range agents {
		p.logins = append(p.logins, a.login())
	}
	box, err := openSandbox(ctx, p)
	ws.cannotStart = err != nil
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
