package main

// What ralph itself does in the work tree, round the agent's turns: moving in,
// gathering evidence, and delivering the work.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// A workspace is a place where loops run, one after another.
type workspace struct {
	dir      string // where the agent works
	repo     *repo
	store    *store
	out      *printer
	budget   *budget
	box      sandbox
	boxedAs  string            // the settings that box was opened with
	refused  refusals          // where box kept the agent from going
	item     string            // in a backlog: the item's id,
	itemDir  string            // and its folder
	found    map[string]string // uncommitted files that are not the agent's work
	ignored  map[string]bool   // the files and folders that git ignored before the agent first came
	byHand   []string          // what the user changed in an item's worktree at a pause
	seen     snapshot          // the tree at the last look
	remember func() error      // if set, saves what must outlast the run
	earlier  int               // iterations that earlier loops used
}

func (w *workspace) newLoop(o *options, g goal) *loop {
	l := &loop{workspace: w, goal: g, opts: o, began: time.Now()}
	l.limits = limits{left: -1, idle: o.idle, failures: o.failures, cost: o.maxCost, planning: g.planning}
	if g.noAgent {
		l.limits.left = 0
	} else if o.n > 0 {
		l.limits.left = max(o.n-w.earlier, 0)
	}
	l.list.out = w.out
	l.list.trusted = func(path string) error { return trusted(o, path, w.repo.top, w.itemDir) }
	return l
}

// pursue runs a loop and reports on it. last closes the workspace first.
func (w *workspace) pursue(ctx context.Context, o *options, g goal, last bool) halt {
	l := w.newLoop(o, g)
	l.tally.spent = w.budget.spend(nil)
	w.store.Run, w.store.Started = fmt.Sprint(l.began.Format("20060102-150405-"), os.Getpid()), l.began
	w.store.result, w.store.Sandboxed = result{}, w.store.Sandboxed || o.sandbox != noSandbox
	stop := asHalt(ctx, l.run(ctx))
	console.show("~"+w.item, nil)
	if last {
		if err := w.close(); err != nil {
			stop = halt{broke, 1, err.Error()}
		}
	}
	l.finish(stop)
	w.earlier = l.iterations()
	return stop
}

func (w *workspace) close() error {
	box := w.box
	if box == nil {
		return nil
	}
	w.box = nil
	return box.close()
}

// read finds out the agents, the prompt and the list, and changes nothing.
func (l *loop) read() (err error) {
	if l.agents, err = l.opts.validate(); err != nil {
		return err
	}
	decided := slices.ContainsFunc(l.opts.given, func(s setting) bool { return oneOf(s.name, "sandbox no-sandbox") })
	if l.opts.network != "all" && !decided {
		l.out.warn("the config limits the network, but turns no sandbox on, so nothing enforces that")
	}
	if l.text, err = l.prompt(); err != nil {
		return err
	}
	return l.list.begin(l.ungated)
}

// begin makes everything ready, and gives the evidence before the first iteration.
func (l *loop) begin(ctx context.Context) (e evidence, err error) {
	if err := l.read(); err != nil {
		return e, err
	}
	if !l.repo.isGit() && (l.opts.commit || l.opts.push) {
		return e, errors.New("-commit and -push need a git repository\nhint: git init")
	}
	l.emit(encode(startEvent{l.header(eventStart), l.store.Run, l.agents[0].name, l.name, l.opts.n}, ""))
	l.out.say("%s", l.settings())
	l.live("starting")
	if err := l.store.save(); err != nil {
		return e, err
	}
	if err := l.moveIn(ctx); err != nil {
		return e, err
	}
	for _, a := range l.agents {
		if err := a.probe(ctx, l.box.run, l.dir, l.opts.sandbox); err != nil {
			return e, err
		}
	}
	if l.ignored == nil {
		l.ignored = l.repo.ignored()
	}
	l.from = l.seen.Head
	if l.protected, err = l.repo.matching(ctx, l.dir, l.opts.protect); err != nil {
		return e, err
	}
	if len(l.opts.protect) > 0 && len(l.protected) == 0 && l.item == "" {
		l.out.warn("-protect matches no file: %s", some(l.opts.protect))
	}
	if e, err = l.weigh(ctx, &turn{}); err != nil {
		return e, err
	}
	return e, l.save()
}

// moveIn opens the sandbox, takes a first look at the tree, and runs -setup. A
// loop with the same settings as the last one keeps its sandbox.
func (l *loop) moveIn(ctx context.Context) (err error) {
	o, wanted := l.opts, l.opts.setup
	if o.sandbox != noSandbox {
		wanted += fmt.Sprintln(o.sandbox, o.image, o.network, o.memory, o.cpus, o.mounts, o.env, o.agent, o.fallback)
	}
	fresh := l.box == nil || l.boxedAs != wanted
	if fresh {
		if err := l.close(); err != nil {
			return err
		}
		p := policy{opts: o, repo: l.repo, dir: l.dir, itemDir: l.itemDir, scratch: l.store.dir, lists: l.watch, out: l.out, refused: l.refuse}
		for _, a := range l.agents {
			p.logins = append(p.logins, a.login())
		}
		if l.box, err = openSandbox(ctx, p); err != nil {
			return err
		}
		l.boxedAs = wanted
	}
	if l.seen, err = l.repo.snapshot(ctx, l.watch); err != nil {
		return err
	}
	if l.found == nil {
		l.found = maps.Clone(l.seen.Files)
		maps.DeleteFunc(l.found, func(path, sum string) bool { return l.store.Uncommitted[path] == sum })
	}
	l.repo.noteHistory()
	if !fresh || o.setup == "" {
		return nil
	}
	switch failure, err := l.script(ctx, o.setup, true); {
	case err != nil:
		return err
	case failure != "":
		return fmt.Errorf("-setup failed\n%s", lastLines(failure, 20))
	}
	return l.excuse(ctx)
}

// look notes what has happened to the work tree since it last looked.
func (l *loop) look(ctx context.Context) (changes []string, err error) {
	now, err := l.repo.snapshot(ctx, l.watch)
	if err != nil {
		return nil, err
	}
	l.spareIgnored(now)
	changes, err = l.repo.changes(l.seen, now)
	commits := l.repo.newCommits(l.seen.Head, now.Head)
	l.seen, l.commits, l.store.Commits = now, append(l.commits, commits...), append(l.store.Commits, commits...)
	return changes, err
}

// spareIgnored keeps what a change to .gitignore has exposed out of -commit: it may be the user's secrets.
func (l *loop) spareIgnored(now snapshot) {
	var exposed []string
	for path, code := range now.codes {
		if (code == "??" || code[0] == 'A') && anyAbove(path, func(path string) bool { return l.ignored[path] }) {
			if l.found[path] == "" {
				exposed = append(exposed, path)
			}
			l.found[path] = now.Files[path]
		}
	}
	if len(exposed) > 0 && l.opts.commit {
		l.out.warn("not committing what git ignored at the start: %s", some(slices.Sorted(slices.Values(exposed))))
	}
}

// excuse looks at the tree, and puts what has changed down to someone else.
func (l *loop) excuse(ctx context.Context) error {
	before := l.seen
	_, err := l.look(ctx)
	for _, path := range differing(before.Files, l.seen.Files) {
		if before.Files[path] == l.found[path] {
			l.found[path] = l.seen.Files[path]
		}
	}
	return err
}

// resume takes in what the user did at a pause. Their commits are not the run's.
// Their edits stay theirs, except in an item's worktree, which will be removed.
func (l *loop) resume(ctx context.Context) error {
	defer func(made, kept []string) { l.commits, l.store.Commits = made, kept }(l.commits, l.store.Commits)
	if l.item == "" {
		return l.excuse(ctx)
	}
	changes, err := l.look(ctx)
	l.byHand = append(l.byHand, changes...)
	return err
}

// weigh asks the list, the checks and the goal how the work stands, and commits
// and pushes it if nothing is wrong. Before the first iteration t is empty.
func (l *loop) weigh(ctx context.Context, t *turn) (evidence, error) {
	e, worked := evidence{turn: t, check: checkNone}, l.list.current
	if standing := l.list.update(t.ran, l.opts.attempts); !l.ungated {
		e.standing = standing
	}
	if !l.ungated && (t.ran || e.finished != "" || l.opts.until != "") {
		if err := l.check(ctx, &e); err != nil {
			return e, err
		}
	}
	if l.test != nil {
		missing := l.test(t)
		e.finished = when(missing == "", "the "+string(l.phase)+" step has its result")
		e.faults = join("; ", e.faults, when(t.ran, missing))
	}
	altered, err := l.altered(ctx)
	wrong := join("; ", altered, l.repo.astray(l.seen, l.opts.branch))
	due := e.check != checkFail && (t.ran || e.finished != "")
	if whole := t.ending == succeeded || e.finished != ""; l.opts.commit && due && whole && wrong == "" && err == nil {
		wrong, err = l.commit(ctx, worked)
	}
	if l.opts.push && due && wrong == "" && err == nil {
		l.push(ctx)
	}
	e.faults = join("; ", e.faults, wrong)
	return e, cmp.Or(err, context.Cause(ctx))
}

type checkResult string

const (
	checkNone checkResult = "none"
	checkPass checkResult = "pass"
	checkFail checkResult = "fail"
)

// check runs -check and -until. What they write is not the agent's doing.
func (l *loop) check(ctx context.Context, e *evidence) (err error) {
	if l.opts.check == "" && l.opts.until == "" {
		return nil
	}
	for _, command := range slices.Compact([]string{l.opts.check, l.opts.until}) {
		if command != "" && e.checkOutput == "" && err == nil {
			e.checkOutput, err = l.script(ctx, command, false)
		}
	}
	switch {
	case err != nil:
		return err
	case e.checkOutput != "":
		e.check = checkFail
	default:
		e.check, e.finished = checkPass, cmp.Or(e.finished, when(l.opts.until != "", "-until is met"))
	}
	return l.excuse(ctx)
}

// altered says which protected paths have changed. A file that a check made is not one.
func (l *loop) altered(ctx context.Context) (string, error) {
	now, err := l.repo.matching(ctx, l.dir, l.opts.protect)
	madeByCheck := func(path string) bool { return l.protected[path] == "" && l.found[path] != "" }
	paths := slices.DeleteFunc(differing(l.protected, now), madeByCheck)
	return when(len(paths) > 0, "protected paths have changed and must be restored: "+some(paths)), err
}

// commit does -commit, and returns what went wrong with it.
func (l *loop) commit(ctx context.Context, worked task) (wrong string, err error) {
	paths := l.seen.uncommitted(l.found)
	if len(paths) == 0 {
		return "", nil
	}
	for _, path := range paths {
		delete(l.found, path) // it is the agent's now, even if it goes back to how it was
	}
	subject := "ralph: " + cmp.Or(worked.label(), fmt.Sprint("iteration ", l.iterations()+1))
	if err := l.repo.commit(ctx, l.seen, paths, clip(subject, 72)); err != nil {
		wrong = "ralph could not commit the work: " + err.Error()
		l.out.warn("%s", wrong)
		return wrong, nil
	}
	if _, err := l.look(ctx); err != nil {
		return "", err
	}
	return l.altered(ctx) // by a hook
}

// push does -push. A failure is told, and tried again after the next iteration.
func (l *loop) push(ctx context.Context) {
	if l.seen.Head == l.pushed {
		return
	}
	var committed []string
	var err error
	if len(l.protected) > 0 {
		committed, err = l.repo.changes(snapshot{Head: l.from}, snapshot{Head: l.seen.Head})
	}
	halfRestored := keepIf(committed, func(path string) bool { return l.protected[path] != "" && l.seen.Files[path] != "" })
	if len(halfRestored) > 0 {
		err = fmt.Errorf("%s %w, and is restored only in the work tree", some(halfRestored), errProtected)
	} else if err == nil {
		err = l.repo.push(ctx, l.seen.Branch, l.opts.protected)
	}
	switch {
	case err == nil:
		l.pushed, l.unpushed = l.seen.Head, ""
	case !errors.Is(err, errProtected) || l.unpushed != err.Error():
		l.unpushed = err.Error()
		l.out.warn("not pushed: %v", err)
	}
}

// script runs one of the user's commands, and returns the end of its output if it fails.
func (l *loop) script(ctx context.Context, command string, stay bool) (failure string, err error) {
	l.live("running " + oneLine(command))
	l.out.detail(command)
	said := &tail{max: 6 << 10}
	j := job{argv: shell(command), stdout: said, stay: stay}
	if stay {
		j.argv = detached(j.argv)
	}
	status, overdue, err := supervise(ctx, l.inSandbox, j, l.opts.timeout, nil)
	if err != nil || status == 0 && overdue == nil {
		return "", err
	}
	ending := cmp.Or(overdue, fmt.Errorf("exit status %d", status))
	return join("\n", lastLines(said.String(), 100), fmt.Sprintf("(%s: %v)", command, ending)), nil
}

func (l *loop) inSandbox(ctx context.Context, j job) (int, error) {
	j.dir = l.dir
	for name, value := range map[string]string{
		"RALPH_ITERATION": fmt.Sprint(l.iterations() + 1), "RALPH_PHASE": string(l.phase),
		"RALPH_TASKS": l.box.path(l.list.path), "RALPH_TASK": l.list.current.name(),
		"RALPH_ITEM": l.item, "RALPH_ITEM_DIR": l.box.path(l.itemDir),
	} {
		if value != "" || os.Getenv(name) != "" { // an outer run's values must not show
			j.env = append(j.env, name+"="+clip(value, 4000))
		}
	}
	return l.box.run(ctx, j)
}

// refusals are the hosts that a workspace's sandboxes have kept the agent from.
type refusals struct {
	mu    sync.Mutex
	hosts []string
}

func (r *refusals) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.hosts, ", ")
}

func (w *workspace) refuse(host string) {
	r := &w.refused
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.hosts, host) && len(r.hosts) < 100 {
		r.hosts = append(r.hosts, host)
		w.out.warn("refused %s, which is not on the -network list", host)
	}
}
