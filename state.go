package main

// A run's state: its files in .ralph/run, its lock on the work tree, its budget,
// and the commands that reach it from outside.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const (
	stateVersion = 1
	maxLog       = 8 << 20 // a log that reaches this
	keptLog      = 1 << 20 // is cut to this
	logDelay     = 50 * time.Millisecond
	keptCalls    = 50   // agent calls whose prompt and raw output are kept
	keptCommits  = 1000 // commits that revert can know of, and uncommitted files likewise
)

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

// A store is a run's folder. It writes itself again if the agent deletes it.
type store struct {
	state
	root, dir      string // dir is root, or a backlog item's folder in it
	events, output *logFile
}

// own is the path of one of ralph's own files, or of their folder.
func (r *repo) own(name string) string { return filepath.Join(r.top, runDir, name) }

var errNewer = errors.New("is from a newer ralph")

// readState gives the zero state if there is none.
func readState(dir string) (s state, err error) {
	err = unlessAbsent(readJSON(dir+"/state.json", &s))
	if s.Version > stateVersion {
		return s, fmt.Errorf("%s/state.json %w\nhint: upgrade ralph", relative(dir), errNewer)
	}
	return s, err
}

func (s state) write(dir string) error { return writeFile(dir+"/state.json", encode(s, " "), 0o600) }

// openStore also makes output.log the printer's log.
func openStore(r *repo, sub string, out *printer) (s *store, err error) {
	s = &store{root: r.own(""), dir: r.own(sub)}
	if s.state, err = readState(s.dir); errors.Is(err, errNewer) {
		return nil, err
	} else if err != nil {
		out.warn("starting afresh: %s", firstLine(err))
		s.state = state{}
	}
	s.Version, s.events, s.output = stateVersion, newLog(s.path("events.jsonl")), newLog(s.path("output.log"))
	out.log = s.output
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
	return cmp.Or(s.mend(), unwritable(s.dir, s.write(s.dir)))
}

// save brings the state up to date with the loop.
func (l *loop) save() error {
	s := l.store
	s.Iterations, s.Seconds, s.Cost, s.Tasks = l.tally.iterations, seconds(time.Since(l.began)), l.cost, l.list.progress()
	if l.found != nil && l.repo.isGit() {
		paths := l.seen.uncommitted(l.found)
		s.Uncommitted = map[string]string{}
		for _, path := range paths[:min(len(paths), keptCommits)] {
			s.Uncommitted[path] = l.seen.Files[path]
		}
	}
	if err := s.save(); err != nil || l.remember == nil {
		return err
	}
	return l.remember()
}

func (s *store) close() {
	s.events.close()
	s.output.close()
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
	raw := newLog(name(s.Calls, "out"))
	return raw, cmp.Or(s.mend(), unwritable(s.dir, cmp.Or(os.WriteFile(name(s.Calls, "prompt"), []byte(prompt), 0o600), raw.open())))
}

// A logFile is appended to, and bounded in place so that tail -f keeps working.
// It writes a moment late: what is about to be cut away need not reach the disk.
type logFile struct {
	path  string
	mu    sync.Mutex
	f     *os.File
	size  int64 // of the file
	due   int64 // bytes since the last flush
	held  tail  // all of those, unless the log is to be cut
	timer *time.Timer
}

func newLog(path string) *logFile {
	l := &logFile{path: path, held: tail{max: keptLog}}
	l.timer = time.AfterFunc(logDelay, l.flush)
	return l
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
	if l.due == 0 {
		l.timer.Reset(logDelay)
	}
	l.held.Write(p)
	l.due += int64(len(p))
	if l.due >= 64<<10 && l.size+l.due <= maxLog {
		l.store()
	}
	return len(p), nil
}

func (l *logFile) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.store()
}

// store is flush under the lock.
func (l *logFile) store() {
	if l.due == 0 {
		return
	}
	data := l.held.buf
	if l.size+l.due > maxLog {
		data = data[max(0, len(data)-keptLog):]
		if older := make([]byte, min(l.size, int64(keptLog-len(data)))); len(older) > 0 {
			n, _ := l.f.ReadAt(older, l.size-int64(len(older)))
			data = append(older[:n], data...)
		}
		data, l.size = data[bytes.IndexByte(data, '\n')+1:], 0
		l.f.Truncate(0)
	}
	if _, err := l.f.Write(data); err != nil {
		l.f.Truncate(l.size) // a full disk leaves no half line; saving the state reports it
	} else {
		l.size += int64(len(data))
	}
	l.held.buf, l.due = l.held.buf[:0], 0
}

func (l *logFile) close() {
	l.timer.Stop()
	l.flush()
	l.f.Close()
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
		f.Close()
		if tries == 5 {
			return nil, fmt.Errorf("%w in %s (pid %d)\nhint: ralph status shows it, and ralph cancel stops it", errHeld, dir, pid)
		}
		time.Sleep(rand.N(10 * time.Millisecond))
	}
}

// during waits its turn for the slot, and holds it while do runs.
func (s slot) during(ctx context.Context, dir string, do func() error) error {
	f, err := s.take(dir)
	for errors.Is(err, errHeld) && ctx.Err() == nil {
		f, err = s.take(dir)
	}
	if err != nil {
		return err
	}
	defer f.Close()
	return do()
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

// A budget covers a whole run, however many loops that is, and hears ralph cancel.
type budget struct {
	deadline time.Time
	resting  context.Context // for waits between iterations, which cancel -after ends too
	listen   func()

	mu    sync.Mutex
	spent float64
}

func (c *cli) newBudget() *budget {
	resting, wake := context.WithCancelCause(c.ctx)
	b := &budget{resting: resting}
	if c.opts.maxTime > 0 {
		b.deadline = wallClock(c.opts.maxTime)
	}
	b.listen = func() {
		var request cancellation
		if readJSON(c.repo.own("cancel"), &request) == nil && request.At.After(born) {
			wake(because(cancelled, "by ralph cancel"))
			if !request.After {
				c.stop(context.Cause(resting))
			}
		}
		if b.outlasts(time.Now()) {
			c.stop(because(maxTime, "the time is up"))
		}
	}
	go func() {
		for range time.Tick(100 * time.Millisecond) {
			b.listen()
		}
	}()
	return b
}

func (b *budget) outlasts(t time.Time) bool { return !b.deadline.IsZero() && t.After(b.deadline) }

func (b *budget) spend(cost *float64) (total float64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent = *plus(&b.spent, cost)
	return b.spent
}

// over says why nothing more may start, if anything does.
func (b *budget) over(costLimit float64) error {
	b.listen()
	if spent := b.spend(nil); b.resting.Err() == nil && costLimit > 0 && spent >= costLimit {
		return because(maxCost, "%s is spent", dollars(&spent))
	}
	return context.Cause(b.resting)
}
