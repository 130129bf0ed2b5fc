package main

// What the loop stands on: setting a run up, and calling the agent and the
// user's commands under a time limit.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A workspace is a place where loops run, one after another.
type workspace struct {
	dir, home string // the agent's directory, and the top of the user's checkout
	repo      *repo
	store     *store
	out       *printer
	budget    *budget
	box       sandbox
	boxedAs   string            // the settings that box was opened with
	item      string            // in a backlog: the item's id,
	itemDir   string            // and its folder
	found     map[string]string // uncommitted files that are not the agent's work
	seen      snapshot          // the tree at the last look
	remember  func() error      // if set, saves what must outlast the run
	spent     int               // iterations that earlier loops used

	mu      sync.Mutex
	refused []string // hosts that the sandbox kept the agent from
}

// A budget covers a whole run, however many loops that is.
type budget struct {
	deadline time.Time
	mu       sync.Mutex
	spent    float64
}

func (b *budget) spend(cost *float64) float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent = *plus(&b.spent, cost)
	return b.spent
}

func (b *budget) outlasts(t time.Time) bool { return !b.deadline.IsZero() && t.After(b.deadline) }

// newBudget also ends the run when its time is up or ralph cancel asks.
func (c *cli) newBudget() *budget {
	b := &budget{}
	if c.o.maxTime > 0 {
		b.deadline = wallClock(c.o.maxTime)
	}
	go func() {
		for now := range time.Tick(100 * time.Millisecond) {
			if _, atOnce := cancelRequest(c.repo.top); atOnce {
				c.stop(because(cancelled, "by ralph cancel"))
			} else if b.outlasts(now) {
				c.stop(because(maxTime, "the time is up"))
			}
		}
	}()
	return b
}

// runHere runs one loop in the user's own work tree. first runs under the lock.
func (c *cli) runHere(g goal, first func() error) error {
	w := &workspace{dir: cwd(), home: c.repo.top, repo: c.repo, out: c.out}
	if c.o.dryRun {
		return w.dryRun(c.o, g)
	}
	if _, err := c.o.agents(); err != nil {
		return err
	}
	lock, err := loopSlot.take(c.repo.top)
	if err != nil {
		return err
	}
	defer lock.Close()
	if w.store, err = openStore(c.repo.top, "", c.out); err != nil {
		return err
	}
	w.budget, c.out.log = c.newBudget(), w.store.output
	if err := first(); err != nil {
		return err
	}
	return reported(w.pursue(c.ctx, c.o, g, true).exit)
}

// pursue runs a loop and reports on it. last closes the workspace first.
func (w *workspace) pursue(ctx context.Context, o *options, g goal, last bool) halt {
	l := &loop{workspace: w, goal: g, o: o, began: time.Now()}
	l.list = cmp.Or(l.list, &tracker{})
	l.list.out, l.list.trusted = w.out, func(path string) error { return trusted(o, path, w.repo.top, w.itemDir) }
	l.limits = limits{left: -1, idle: o.idle, failures: o.failures, cost: o.maxCost, planning: g.planning}
	if l.tally.spent = w.budget.spend(nil); g.noAgent {
		l.limits.left = 0
	} else if o.n > 0 {
		l.limits.left = max(o.n-w.spent, 0)
	}
	w.store.Run, w.store.Started = fmt.Sprintf("%s-%d", l.began.Format("20060102-150405"), os.Getpid()), l.began
	w.store.result, w.store.Sandboxed = result{}, w.store.Sandboxed || o.sandbox != noSandbox
	err := l.run(ctx)
	console.show("~"+w.item, nil)
	stop := halt{broke, 1, err.Error()}
	if !errors.As(err, &stop) {
		errors.As(context.Cause(ctx), &stop) // an error that an interruption caused
	}
	if last {
		if err := w.close(); err != nil {
			stop = halt{broke, 1, err.Error()}
		}
	}
	w.spent += l.tally.iterations
	return l.finish(stop)
}

func (w *workspace) close() error {
	box := w.box
	if w.box = nil; box == nil {
		return nil
	}
	return box.close()
}

// prepare makes everything ready for the first iteration.
func (l *loop) prepare(ctx context.Context) (err error) {
	if l.agents, err = l.o.agents(); err != nil {
		return err
	}
	if l.text, err = l.prompt(); err != nil {
		return err
	}
	if err := l.list.begin(l.ungated); err != nil {
		return err
	}
	if !l.repo.isGit() && (l.o.commit || l.o.push) {
		return errors.New("-commit and -push need a git repository\nhint: git init")
	}
	l.emit(startEvent{l.header("start"), l.store.Run, l.agents[0].name, l.name, l.o.n})
	l.out.say("%s", l.settings(l.o, l.agents[0], l.goal))
	l.live("starting")
	console.show("~"+l.item, func() string { return l.doing.Load().(func() string)() })
	if err := l.store.save(); err != nil {
		return err
	}
	if err := l.moveIn(ctx); err != nil {
		return err
	}
	for _, a := range l.agents {
		if _, err := runner(l.box.run).output(ctx, job{argv: a.probe(), dir: l.dir}); errors.As(err, &exitError{}) {
			return a.missing(l.o.sandbox)
		} else if err != nil {
			return err
		}
	}
	if l.first = l.seen; len(l.o.protect) > 0 {
		if l.protected, err = l.repo.matching(ctx, l.dir, l.o.protect); err == nil && len(l.protected.Files) == 0 && l.item == "" {
			l.out.warn("-protect matches no file: %s", some(l.o.protect))
		}
	}
	return err
}

// moveIn opens the sandbox, takes a first look at the tree, and runs -setup.
func (l *loop) moveIn(ctx context.Context) (err error) {
	o := l.o // a phase with other settings than the last needs another sandbox
	wanted := when(o.sandbox != noSandbox, fmt.Sprintln(o.sandbox, o.image, o.network, o.memory, o.cpus, o.mounts, o.env, o.agent,
		o.fallback)) + o.setup
	fresh := l.box == nil || l.boxedAs != wanted
	if l.boxedAs = wanted; fresh {
		if err := l.close(); err != nil {
			return err
		} else if l.box, err = openSandbox(ctx, l.workspace, o, l.watch); err != nil {
			return err
		}
	}
	if l.seen, err = l.repo.snapshot(ctx, l.watch); err != nil {
		return err
	} else if l.found == nil {
		l.found = maps.Clone(l.seen.Files)
		maps.DeleteFunc(l.found, func(path, sum string) bool { return l.store.Uncommitted[path] == sum })
	}
	l.repo.noteHistory()
	if fresh && l.o.setup != "" {
		failure, err := l.script(ctx, l.o.setup, true)
		if failure != "" {
			return fmt.Errorf("-setup failed\n%s", lastLines(failure, 20))
		}
		return cmp.Or(err, l.excuse(ctx))
	}
	return nil
}

// A turn is one run of an agent.
type turn struct {
	ran               bool
	began             time.Time
	exit              int
	outcome           outcome
	why               string // why it did not succeed
	timedOut          bool
	message           string
	claim             claim
	asked, passedOver bool // the prompt holds the signal; the agent gave one that does not count
	resets            time.Time
	cost              *float64
	tokens            tokens
}

func (t *turn) worked() bool { return t.ran && t.outcome == succeeded }

var errLingered = errors.New("it lingered")

// call runs the agent once.
func (l *loop) call(ctx context.Context, a *agent, note string) (*turn, error) {
	if text, err := l.prompt(); err != nil {
		l.out.warn("using the prompt as it last was: %s", firstLine(err))
	} else {
		l.text = text
	}
	raw, err := l.store.newCall(l.text + note)
	if err != nil {
		return nil, err
	}
	defer raw.f.Close()
	l.live(a.name + " is working")
	l.out.detail(quote(a.argv...))
	t := &turn{ran: true, began: time.Now()}
	heard := newListener(a, l.out.words, func(tool string) { l.live(tool); l.out.detail(tool) })
	stderr := &tail{max: 4 << 10}
	var last atomic.Int64
	last.Store(int64(awake()))
	both := sink(func(p []byte) { raw.Write(p); last.Store(int64(awake())) })
	j := job{argv: a.argv, stdin: strings.NewReader(l.text + note), stdout: io.MultiWriter(both, heard),
		stderr: io.MultiWriter(both, stderr), rewind: heard.rewind}
	if a.spool {
		j.argv = spooled(j.argv)
	}
	var overdue error
	t.exit, overdue, err = l.supervise(ctx, j, func() error {
		const lingerGrace = 3 * time.Second
		if ended := time.Duration(heard.ended.Load()); ended > 0 && awake()-ended > lingerGrace {
			return errLingered
		} else if l.o.silence > 0 && awake()-time.Duration(last.Load()) > l.o.silence {
			return fmt.Errorf("timed out after %v of silence", l.o.silence)
		}
		return nil
	})
	r := heard.finish()
	l.out.endLine()
	if overdue == errLingered || overdue != nil && r.ended.Load() > 0 {
		t.exit, overdue = 0, nil
	}
	t.outcome, t.why = a.judge(r, t.exit, stderr.String())
	if cause := cmp.Or(err, overdue); cause != nil {
		t.outcome, t.why, t.timedOut = failed, cause.Error(), overdue != nil
	}
	t.message, t.resets, t.cost, t.tokens = r.message, r.resets, r.cost, r.tokens
	for _, signal := range l.o.signals() {
		t.asked = t.asked || strings.Contains(l.text, signal)
	}
	if t.outcome == succeeded {
		t.claim, t.passedOver = findClaim(t.message, l.text+note, l.o.signals())
	}
	if said := lastLines(stderr.String(), 8); said != "" && err == nil {
		l.out.print(l.o.verbose || t.outcome == failed || t.outcome == hopeless && !strings.Contains(t.why, said), dim,
			"  | "+strings.ReplaceAll(said, "\n", "\n  | "))
	}
	return t, err
}

// script runs one of the user's commands, and returns the end of its output if it fails.
func (l *loop) script(ctx context.Context, command string, stay bool) (failure string, err error) {
	l.live("running " + oneLine(command))
	l.out.detail(command)
	said := &tail{max: 6 << 10}
	j := job{argv: shell(command), stdout: said, stay: stay}
	if stay {
		j.argv = spooled(j.argv)
	}
	status, overdue, err := l.supervise(ctx, j, func() error { return nil })
	if err != nil || status == 0 && overdue == nil {
		return "", err
	}
	ending := cmp.Or(overdue, fmt.Errorf("exit status %d", status))
	return join("\n", strings.ToValidUTF8(lastLines(said.String(), 100), ""), fmt.Sprintf("(%s: %v)", command, ending)), nil
}

// supervise runs j in the sandbox until it ends, times out or is overdue by test.
func (l *loop) supervise(ctx context.Context, j job, test func() error) (status int, overdue, err error) {
	limited, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		for start := awake(); sleepUntil(limited, time.Now().Add(50*time.Millisecond)); {
			if l.o.timeout > 0 && awake()-start > l.o.timeout {
				end(fmt.Errorf("timed out after %v", l.o.timeout))
			} else if err := test(); err != nil {
				end(err)
			}
		}
	}()
	j.dir, j.env = l.dir, l.environment()
	status, err = l.box.run(limited, j)
	return status, context.Cause(limited), cmp.Or(context.Cause(ctx), err)
}

// environment sets even what does not apply, so that an outer run's values do not show.
func (l *loop) environment() (env []string) {
	for name, value := range map[string]string{
		"ITERATION": fmt.Sprint(l.spent + l.tally.iterations + 1), "PHASE": string(l.phase), "ITEM": l.item,
		"ITEM_DIR": when(l.itemDir != "", l.box.path(l.itemDir)), "TASKS": when(l.list.path != "",
			l.box.path(l.list.path)), "TASK": l.list.current.name(),
	} {
		if name = "RALPH_" + name; value != "" || os.Getenv(name) != "" {
			env = append(env, name+"="+clip(value, 4000))
		}
	}
	return env
}
