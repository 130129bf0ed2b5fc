package main

// ralph's own files in .ralph/run, the lock on a work tree, and the commands
// that reach a run from outside it.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	runDir       = ".ralph/run"
	worktreeDir  = ".ralph/worktrees"
	stateVersion = 1
	maxLog       = 8 << 20 // a log that reaches this is cut to its last eighth
	keptCalls    = 50      // agent calls whose prompt and raw output are kept
	keptCommits  = 1000    // commits that revert can know of, and uncommitted files likewise
)

type progress struct {
	Done  int `json:"done"`
	Total int `json:"total"`
}

// A result is how a run stands, or how it ended.
type result struct {
	Reason     reason    `json:"reason,omitempty"`
	Exit       *int      `json:"exit,omitempty"`
	Iterations int       `json:"iterations"`
	Seconds    float64   `json:"seconds"`
	Cost       *float64  `json:"cost_usd,omitempty"`
	Tasks      *progress `json:"tasks,omitempty"`
	Detail     string    `json:"detail,omitempty"`
	CheckError string    `json:"check_error,omitempty"`
}

// state is state.json. A new run replaces the result and keeps the rest.
type state struct {
	Version int       `json:"version"`
	Run     string    `json:"run"`
	Started time.Time `json:"started"`
	result
	Unanswered  string            `json:"unanswered,omitempty"`  // a check failure that no agent has dealt with
	Sandboxed   bool              `json:"sandboxed,omitempty"`   // a confined agent has written in this tree
	Uncommitted map[string]string `json:"uncommitted,omitempty"` // the agent's, by path, for a later -commit
	Calls       int               `json:"calls"`
	Commits     []string          `json:"commits"`
}

type eventKind string

// A header opens every event.
type header struct {
	Event eventKind `json:"event"`
	Time  string    `json:"time"`
	Item  string    `json:"item,omitempty"`
	Phase phaseName `json:"phase,omitempty"`
}

type startEvent struct {
	header
	Run           string `json:"run"`
	Agent         string `json:"agent"`
	Prompt        string `json:"prompt"`
	MaxIterations int    `json:"max_iterations"`
}

type iterationEvent struct {
	header
	N         int         `json:"n"`
	Seconds   float64     `json:"seconds"`
	AgentExit int         `json:"agent_exit"`
	Signal    *claim      `json:"signal"`
	Changed   bool        `json:"changed"`
	Check     checkResult `json:"check"`
	Commits   []string    `json:"commits"`
	Message   string      `json:"message"`
	Tasks     *progress   `json:"tasks,omitempty"`
	Cost      *float64    `json:"cost_usd,omitempty"`
	Tokens    tokens      `json:"tokens,omitzero"`
	Error     string      `json:"error,omitempty"`
}

type waitEvent struct {
	header
	Until string `json:"until"`
	Why   string `json:"why"`
}

type stopEvent struct {
	header
	result
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// A store is a run's folder. It writes itself again if the agent deletes it.
type store struct {
	state
	root, dir      string // dir is root, or a backlog item's folder in it
	events, output *logFile
}

func readState(dir string) (s state, err error) {
	if err = readJSON(filepath.Join(dir, "state.json"), &s); s.Version > stateVersion {
		return s, fmt.Errorf("%s/state.json is from a newer ralph\nhint: upgrade ralph", relative(dir))
	}
	return s, err
}

func openStore(top, sub string, out *printer) (*store, error) {
	s := &store{root: filepath.Join(top, runDir), dir: filepath.Join(top, runDir, sub)}
	var err error
	if s.state, err = readState(s.dir); s.Version > stateVersion {
		return nil, err
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		out.warn("starting afresh: %s", firstLine(err))
		s.state = state{}
	}
	s.Version = stateVersion
	s.events, s.output = &logFile{path: s.path("events.jsonl")}, &logFile{path: s.path("output.log")}
	return s, s.mend()
}

func (s *store) path(name string) string { return filepath.Join(s.dir, name) }

// privateDir makes a folder that is the user's alone and that git ignores.
func privateDir(dir string) error {
	ignore := filepath.Join(dir, ".gitignore")
	if exists(ignore) {
		return nil
	}
	return cmp.Or(os.MkdirAll(filepath.Dir(dir), 0o755), os.MkdirAll(dir, 0o700), writeFile(ignore, []byte("*\n"), 0o600))
}

func (s *store) mend() error {
	return unwritable(s.dir, cmp.Or(privateDir(s.root), os.MkdirAll(s.path("calls"), 0o700), s.events.open(), s.output.open()))
}

func (s *store) save() error {
	s.Commits = s.Commits[max(0, len(s.Commits)-keptCommits):]
	return cmp.Or(s.mend(), unwritable(s.dir, writeFile(s.path("state.json"), encode(s.state, " "), 0o600)))
}

func (s *store) close() {
	s.events.f.Close()
	s.output.f.Close()
}

func unwritable(dir string, err error) error {
	if err != nil {
		return fmt.Errorf("cannot keep state in %s: %w\nhint: free some space, or make the folder writable", relative(dir), err)
	}
	return nil
}

// newCall keeps a prompt, and returns the log for the agent's raw output.
func (s *store) newCall(prompt string) (*logFile, error) {
	s.Calls++
	name := func(n int, ext string) string { return s.path(fmt.Sprintf("calls/%06d.%s", n, ext)) }
	os.Remove(name(s.Calls-keptCalls, "prompt"))
	os.Remove(name(s.Calls-keptCalls, "out"))
	raw := &logFile{path: name(s.Calls, "out")}
	return raw, cmp.Or(s.mend(), unwritable(s.dir, cmp.Or(os.WriteFile(name(s.Calls, "prompt"), []byte(prompt), 0o600), raw.open())))
}

// A logFile is appended to, and bounded in place so that tail -f keeps working.
type logFile struct {
	path string
	mu   sync.Mutex
	f    *os.File
	size int64
}

// open opens the log, or brings it back whole if it has been deleted.
func (l *logFile) open() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.f != nil && exists(l.path) {
		return nil
	}
	f, err := os.OpenFile(l.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if l.f != nil {
		io.Copy(f, io.NewSectionReader(l.f, 0, l.size))
		l.f.Close()
	}
	l.f = f
	l.size, err = f.Seek(0, io.SeekEnd)
	return err
}

func (l *logFile) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size+int64(len(p)) > maxLog {
		end := make([]byte, maxLog/8)
		n, _ := l.f.ReadAt(end, max(0, l.size-maxLog/8))
		l.f.Truncate(0)
		n, _ = l.f.Write(end[bytes.IndexByte(end[:n], '\n')+1 : n])
		l.size = int64(n)
	}
	if _, err := l.f.Write(p); err != nil {
		l.f.Truncate(l.size) // a full disk leaves no half line; saving the state reports it
	} else {
		l.size += int64(len(p))
	}
	return len(p), nil
}

// A slot is a range of bytes in a directory's lock. The directory is locked,
// not a file, since an agent may delete any file; the byte is the holder's pid.
type slot int64

const (
	loopSlot    slot = 0       // the one loop in a work tree
	backlogSlot slot = 1 << 32 // any number of backlog runs
	gitSlot     slot = 2 << 32 // git commands that must not overlap
)

func (s slot) other(f *os.File) int {
	probe := syscall.Flock_t{Type: syscall.F_WRLCK, Start: int64(s), Len: 1 << 32}
	if syscall.FcntlFlock(f.Fd(), ofdGetLock, &probe) != nil || probe.Type == syscall.F_UNLCK {
		return 0
	}
	return int(probe.Start - int64(s))
}

// join marks dir as in use until the file is closed or this process dies.
func (s slot) join(dir string) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	return f, syscall.FcntlFlock(f.Fd(), ofdSetLock, &syscall.Flock_t{Type: syscall.F_RDLCK, Start: int64(s) + int64(os.Getpid()), Len: 1})
}

var errHeld = errors.New("another ralph is running")

// take is join for one holder only. Two that start together both step back,
// and try again after a pause of their own.
func (s slot) take(dir string) (*os.File, error) {
	for tries := 0; ; tries++ {
		f, err := s.join(dir)
		if err != nil {
			return nil, fmt.Errorf("cannot lock %s: %w", dir, err)
		}
		pid := s.other(f)
		if pid == 0 {
			return f, nil
		}
		if f.Close(); tries == 5 {
			return nil, fmt.Errorf("%w in %s (pid %d)\nhint: ralph status shows it, and ralph cancel stops it", errHeld, dir, pid)
		}
		time.Sleep(rand.N(10 * time.Millisecond))
	}
}

// await is take with patience. It returns the way to let go.
func (s slot) await(ctx context.Context, dir string) (func() error, error) {
	for {
		if f, err := s.take(dir); !errors.Is(err, errHeld) || ctx.Err() != nil {
			return f.Close, err
		}
	}
}

// holder is the pid of a ralph at work in top, or 0.
func holder(top string) int {
	f, err := os.Open(top)
	if err != nil {
		return 0
	}
	defer f.Close()
	return cmp.Or(loopSlot.other(f), backlogSlot.other(f))
}

// A cancellation is a request in .ralph/run/cancel. It is for the runs that
// began before it, so an old one is harmless.
type cancellation struct {
	At    time.Time `json:"at"`
	After bool      `json:"after"`
}

// cancelAsked outlasts the file, which the agent may delete.
var cancelAsked atomic.Bool

func cancelRequest(top string) (asked, now bool) {
	var c cancellation
	if readJSON(filepath.Join(top, runDir, "cancel"), &c) == nil && c.At.After(born) {
		cancelAsked.Store(true)
		return true, !c.After
	}
	return cancelAsked.Load(), false
}

func (c *cli) cancel() error {
	pid, request := holder(c.repo.top), encode(cancellation{time.Now(), c.o.after}, "")
	if pid == 0 {
		c.out.say("nothing is running here")
		return nil
	}
	dir := filepath.Join(c.repo.top, runDir)
	for start := time.Now(); holder(c.repo.top) != 0; time.Sleep(50 * time.Millisecond) {
		if err := cmp.Or(context.Cause(c.ctx), privateDir(dir), writeFile(dir+"/cancel", request, 0o600)); err != nil {
			return err
		} else if c.o.after {
			c.out.say("pid %d will stop after this iteration", pid)
			return nil
		} else if time.Since(start) > time.Minute {
			return fmt.Errorf("pid %d has not stopped yet\nhint: if it is suspended, kill -CONT %[1]d", pid)
		}
	}
	c.out.say("stopped pid %d", pid)
	return nil
}

// A report is what status prints.
type report struct {
	Running bool `json:"running"`
	PID     int  `json:"pid,omitempty"`
	*result
	Tasks *progress `json:"tasks,omitempty"`
	Items []itemRow `json:"items,omitzero"`
}

func (c *cli) report() (r report, text string) {
	r.PID = holder(c.repo.top)
	r.Running, text = r.PID != 0, "no run yet\n"
	s, err := readState(filepath.Join(c.repo.top, runDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		text = firstLine(err) + "\n"
	}
	if r.Running {
		text = fmt.Sprintf("running (pid %d)\n", r.PID)
	}
	if err == nil && (!r.Running || s.Reason == "") {
		if r.result, r.Tasks = &s.result, s.Tasks; r.Running {
			s.Seconds = seconds(time.Since(s.Started))
		} else {
			s.Reason = cmp.Or(s.Reason, killed)
			text = fmt.Sprintf("stopped: %s\n", s.Reason)
		}
		text += rows("", s.Detail, "ran", s.result.String(), "check", lastLines(s.CheckError, 5), "log",
			relative(c.repo.top+"/"+runDir+"/output.log"))
	}
	if list, err := readTasks(c.listPath()); err == nil {
		r.Tasks = list.progress()
		text += rows("tasks", r.Tasks.bar()+" in "+relative(list.path), "next", list.next(nil).label())
	}
	if b, err := c.openBacklog(); err == nil {
		r.Items = b.rows()
		text = strings.TrimPrefix(text, "no run yet\n") + itemTable(r.Items)
	}
	return r, text
}

func (c *cli) status() error {
	for last := ""; ; {
		r, text := c.report()
		if c.o.json {
			text = string(encode(r, ""))
		}
		if c.o.watch && !c.o.json && console.live {
			console.show("status", func() string { return strings.TrimSpace(text) })
		} else if text != last {
			console.write(os.Stdout, []byte(text))
		}
		if last = text; !c.o.watch || !sleepUntil(c.ctx, time.Now().Add(time.Second)) {
			return nil
		}
	}
}
