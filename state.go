package main

// The journal, which keeps a run's folder: the state, the events and the logs. state.json, the terminal
// and the notifications are all views of the events. Last is the lock, which tells who is at work in a folder.

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	stateVersion = 1
	eventsFile   = "events.jsonl"
	keptCalls    = 50   // agent calls whose prompt and raw output are kept
	keptCommits  = 1000 // commits that revert can know of
	saveInterval = 250 * time.Millisecond
)

// state is state.json. A new run replaces the result and keeps the rest.
type state struct {
	Version int       `json:"version"`
	Run     string    `json:"run"`
	Job     string    `json:"job,omitempty"` // the run's job, once that is known
	Started time.Time `json:"started"`
	result
	Activity  activity `json:"activity,omitzero"`
	Sandboxed bool     `json:"sandboxed,omitempty"` // A confined agent has written in this tree.
	Calls     int      `json:"calls"`
	Commits   []string `json:"commits"`

	ItemDoubts findings `json:"item_doubts,omitempty"` // for the table of items, which reads no job
}

// spentInAll is what all the runs in dir have used. The state knows a live run's use sooner than the events.
func (s state) spentInAll(dir string) (spent spending) {
	runs, _ := readRuns(dir)
	for i, run := range runs {
		if i == len(runs)-1 && s.Reason == "" && run[0].Run == s.Run {
			spent.add(spending{s.Cost, s.Tokens})
		} else {
			spent.add(run.spending())
		}
	}
	return spent
}

// isRunBy reports whether the state is that of a run that this process has not ended.
func (s state) isRunBy(pid int) bool {
	return s.Reason == "" && strings.HasSuffix(s.Run, fmt.Sprint("-", pid))
}

// activity is what a live run is busy with. It changes too often to be an event.
type activity struct {
	Iteration int       `json:"iteration"`
	Number    int       `json:"number,omitempty"` // of the iteration, counted through the job's runs
	Limit     int       `json:"limit,omitempty"`
	Task      string    `json:"task,omitempty"`
	Title     string    `json:"title,omitempty"`
	Doing     string    `json:"doing"`
	Heard     time.Time `json:"heard"` // when there was last a sign of life
}

// numbering gives the iteration's number in the job, and how much of the run's limit it is.
func (a activity) numbering() string {
	text := fmt.Sprint("iteration ", max(a.Number, a.Iteration))
	if a.Limit > 0 {
		text += fmt.Sprintf(" (%d/%d)", a.Iteration, a.Limit)
	}
	return text
}

// liveStatus is the activity as status -json gives it.
type liveStatus struct {
	Task  string   `json:"task,omitempty"`
	Doing string   `json:"doing,omitempty"`
	Quiet *float64 `json:"quiet_seconds,omitempty"`
}

func (a activity) status() liveStatus {
	if a.Doing == "" {
		return liveStatus{}
	}
	quiet := seconds(max(time.Since(a.Heard), 0))
	return liveStatus{Task: a.Task, Doing: a.Doing, Quiet: &quiet}
}

var errNewer = errors.New("is from a newer ralph")

// readState gives the zero state if there is none.
func readState(dir string) (s state, err error) {
	err = unlessAbsent(readJSON(dir+"/state.json", &s))
	if s.Version > stateVersion {
		return s, fmt.Errorf("%s/state.json %w\nhint: upgrade ralph", relative(dir), errNewer)
	}

	// Older state files have Unchecked as a doubt.
	isUnchecked := func(f finding) bool { return f.Kind == "unchecked" }
	s.Unchecked = s.Unchecked || slices.ContainsFunc(s.Doubts, isUnchecked)
	s.Doubts = slices.DeleteFunc(s.Doubts, isUnchecked)
	return s, err
}

// apply brings the state up to date with an event.
func (s *state) apply(e event) {
	h := e.head()
	s.result = h.soFar
	s.Commits = append(s.Commits, h.newCommits...)
	s.Commits = s.Commits[max(0, len(s.Commits)-keptCommits):]
	switch e := e.(type) {
	case *startEvent:
		s.Run = e.Run
		s.Job = ""
		s.Started = e.began
		s.Sandboxed = s.Sandboxed || e.sandboxed
	case *waitEvent:
		s.Detail = e.String()
	case *stopEvent:
		s.result = e.result
		s.Activity = activity{}
	}
}

// A journal is a run's folder. It writes itself again if the agent deletes it.
//
// Events are appended at once. The state is synced to disk by a goroutine, so that no agent waits for that.
type journal struct {
	root   string // .ralph/run
	dir    string // root, or a backlog item's folder in it
	item   string // that item's id, which each event then has
	events *logFile
	output *logFile
	closed chan struct{}

	saving  sync.Mutex // One save at a time keeps them in order.
	unsaved atomic.Bool
	failed  atomic.Bool // The last save failed.

	mu    sync.Mutex
	state state
}

// openJournal also makes output.log the printer's log.
func openJournal(r *repo, sub string, out *printer) (*journal, error) {
	j := &journal{root: r.own(""), dir: r.own(sub), closed: make(chan struct{})}
	s, err := readState(j.dir)
	if errors.Is(err, errNewer) {
		return nil, err
	}
	if err != nil {
		out.warn("starting afresh: %s", firstLine(err))
		s = state{}
	}

	j.state = s
	j.state.Version = stateVersion
	j.events = newLog(j.path(eventsFile))
	j.output = newLog(j.path("output.log"))
	if err := j.restore(); err != nil {
		return nil, err
	}
	out.log = j.output
	go j.saveInBackground()
	return j, nil
}

func (j *journal) path(name string) string { return filepath.Join(j.dir, name) }

func (j *journal) close() {
	j.closed <- struct{}{} // The send waits for a save in the background to end.
	j.events.close()
	j.output.close()
}

// record appends an event and shows it. It fails if the folder cannot be kept.
func (j *journal) record(e event, phase phaseName, out *printer, opts reportOptions) error {
	h := e.head()
	h.Time = stamp(time.Now())
	if j.item != "" {
		h.Item, h.Phase = j.item, phase
	}
	line := encode(e, "")

	j.update(func(s *state) { s.apply(e) })
	j.restore() // A log in a deleted folder cannot be rotated. If this fails, so does the next save.
	j.events.addEvent(line)

	// Whoever hears of news may ask for the status at once. And a save in the background
	// may have failed only because the agent was deleting the folder just then.
	var err error
	news, isNews := newsOf(e, opts)
	if _, isIteration := e.(*iterationEvent); !isIteration || isNews || j.failed.Load() {
		err = j.save()
	}

	if opts.json {
		console.stream(line)
	}
	showEvent(out, e)
	if isNews {
		j.output.flush()
		notify(out, opts.notify, line, news)
	}
	return err
}

// update changes the state, which is saved a moment later.
func (j *journal) update(change func(*state)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.state)
	j.unsaved.Store(true)
}

// current is a copy of the state.
func (j *journal) current() state {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state
}

// heard notes a sign of life from the agent.
func (j *journal) heard() {
	j.update(func(s *state) { s.Activity.Heard = time.Now() })
}

// noteDoubts keeps an item's doubts in its state.
func (j *journal) noteDoubts(doubts findings) {
	if j.item != "" {
		j.update(func(s *state) { s.ItemDoubts = doubts })
	}
}

func (j *journal) saveInBackground() {
	for {
		select {
		case <-j.closed:
			return
		case <-time.After(saveInterval):
		}
		if j.unsaved.Load() || j.current().Run != "" && !exists(j.path("state.json")) {
			j.save()
		}
	}
}

// save syncs the state to disk.
func (j *journal) save() error {
	j.saving.Lock()
	defer j.saving.Unlock()

	j.unsaved.Store(false)
	data := encode(j.current(), " ")
	err := cmp.Or(j.restore(), j.unwritable(writeFile(j.path("state.json"), data, 0o600)))
	j.failed.Store(err != nil)
	return err
}

// restore makes the folder and the logs, or brings them back if they have been deleted.
func (j *journal) restore() error {
	err := cmp.Or(privateDir(j.root), os.MkdirAll(j.path("calls"), 0o700), j.events.open(), j.output.open())
	return j.unwritable(err)
}

func (j *journal) unwritable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot keep state in %s: %w\nhint: free some space, or make the folder writable",
		relative(j.dir), err)
}

// callFile is the path of a call's "prompt", or of its raw output, "out".
func callFile(dir string, call int, kind string) string {
	return filepath.Join(dir, "calls", fmt.Sprintf("%06d.%s", call, kind))
}

// newCall keeps a prompt, and returns the log for the agent's raw output.
func (j *journal) newCall(prompt string) (*logFile, error) {
	call := j.current().Calls + 1
	j.update(func(s *state) {
		s.Detail = "" // Any wait is over.
		s.Calls = call
	})
	os.Remove(callFile(j.dir, call-keptCalls, "prompt"))
	os.Remove(callFile(j.dir, call-keptCalls, "out"))
	if err := j.restore(); err != nil {
		return nil, err
	}

	raw := newLog(callFile(j.dir, call, "out"))
	err := os.WriteFile(callFile(j.dir, call, "prompt"), []byte(prompt), 0o600)
	return raw, j.unwritable(cmp.Or(err, raw.open()))
}

// privateDir makes a folder that is the user's alone and that git ignores.
func privateDir(dir string) error {
	ignore := filepath.Join(dir, ".gitignore")
	if exists(ignore) {
		return nil
	}
	return cmp.Or(os.MkdirAll(filepath.Dir(dir), 0o755), os.MkdirAll(dir, 0o700),
		writeFile(ignore, []byte("*\n"), 0o600))
}

const (
	maxLog    = 8 << 20 // the size that no log passes
	keptLog   = 1 << 20 // what is left of a text log that has reached maxLog
	olderLogs = 7       // full files of events that are kept
	logDelay  = 50 * time.Millisecond
)

// A logFile is appended to, and stays within maxLog. Text, which comes by Write, is cut in place so that
// tail -f keeps working. It is written a moment late, because what is about to be cut need not reach the disk.
type logFile struct {
	path  string
	timer *time.Timer

	mu   sync.Mutex
	file *os.File
	size int64 // of the file
	due  int64 // bytes since the last flush
	held tail  // all of those bytes, unless the log is to be cut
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
	if l.file != nil && exists(l.path) {
		return nil
	}
	return l.reopen()
}

// reopen goes over to the file that is now at the log's path, with the size bytes of the old file.
func (l *logFile) reopen() error {
	f, err := os.OpenFile(l.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	io.Copy(f, io.NewSectionReader(l.file, 0, l.size))
	l.file.Close()
	l.file = f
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
		l.flushLocked()
	}
	return len(p), nil
}

func (l *logFile) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flushLocked()
}

func (l *logFile) flushLocked() {
	if l.due == 0 {
		return
	}
	data := l.held.buf
	if l.size+l.due > maxLog {
		// The whole lines within the last keptLog bytes of the file and data stay.
		data = data[max(0, len(data)-keptLog):]
		older := make([]byte, min(l.size, int64(keptLog-len(data))))
		if n, _ := l.file.ReadAt(older, l.size-int64(len(older))); n > 0 {
			data = append(older[:n], data...)
		}
		data = data[bytes.IndexByte(data, '\n')+1:]
		l.file.Truncate(0)
		l.size = 0
	}
	l.writeWhole(data)
	l.held.buf = l.held.buf[:0]
	l.due = 0
}

// writeWhole leaves no half line on a full disk. The next save of the state reports that disk.
func (l *logFile) writeWhole(data []byte) {
	if _, err := l.file.Write(data); err != nil {
		l.file.Truncate(l.size)
		return
	}
	l.size += int64(len(data))
}

// addEvent writes a line at once. A full file of events is not cut, but moved aside, and the oldest such file goes.
func (l *logFile) addEvent(line []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size+int64(len(line)) > maxLog {
		for age := olderLogs; age > 0; age-- {
			os.Rename(rotated(l.path, age-1), rotated(l.path, age))
		}
		l.file.Close()
		l.size = 0
		l.reopen()
	}
	l.writeWhole(line)
}

// rotated is the path that a log has after so many rotations. After none it has no number.
func rotated(path string, age int) string {
	return strings.TrimSuffix(fmt.Sprint(path, ".", age), ".0")
}

func (l *logFile) close() {
	l.timer.Stop()
	l.flush()
	l.file.Close()
}

// A pastEvent has the fields of every kind of event. An iteration's serve for a stop too.
type pastEvent struct {
	iterationEvent
	Run      string `json:"run"`
	Prompt   string `json:"prompt"`
	Folder   string `json:"folder"`
	Why      string `json:"why"`
	Attempts int    `json:"attempts"`
	Reason   reason `json:"reason"`

	line []byte
}

// A pastRun is the events from a start to its stop, as far as they are there.
type pastRun []*pastEvent

// endsBefore reports whether the next event belongs to another run. A killed run has no stop
// of its own: a stop with no job, after a run with one, is that of a run that could not start.
func (run pastRun) endsBefore(next *pastEvent) bool {
	isFailureToStart := next.Event == eventStop && next.Job == "" && run.job() != ""
	return run[len(run)-1].Event == eventStop || next.Event == eventStart || isFailureToStart
}

// job is the id of the run's job. A start event has none, since the job is found after it.
func (run pastRun) job() string {
	for _, e := range run {
		if e.Job != "" {
			return e.Job
		}
	}
	return ""
}

// spending is what the run has used. Its stop event also knows of tries that were no iteration.
func (run pastRun) spending() (spent spending) {
	for _, e := range run {
		if e.Event == eventStop {
			return spending{e.Cost, e.Tokens}
		}
		spent.add(spending{e.Cost, e.Tokens})
	}
	return spent
}

// readRuns reads all the events in a journal's folder, oldest first. It passes over a line that is no event.
func readRuns(dir string) (runs []pastRun, err error) {
	for age := olderLogs; age >= 0; age-- {
		data, err := readFile(rotated(filepath.Join(dir, eventsFile), age))
		if unlessAbsent(err) != nil {
			return nil, err
		}
		for line := range bytes.Lines(data) {
			e := &pastEvent{line: line}
			isWhole := bytes.HasSuffix(line, []byte("\n")) // A line without its end is still being written.
			if !isWhole || json.Unmarshal(line, e) != nil || e.Event == "" {
				continue
			}
			if len(runs) == 0 || runs[len(runs)-1].endsBefore(e) {
				runs = append(runs, nil)
			}
			runs[len(runs)-1] = append(runs[len(runs)-1], e)
		}
	}
	return runs, nil
}

// A slot is a range of bytes in a directory's lock. The directory is locked, not
// a file, since an agent may delete any file. The locked byte is the holder's pid.
type slot int64

const (
	slotSize = 1 << 32

	loopSlot slot = 0            // the one loop in a work tree
	runSlot  slot = slotSize     // any number of runs, which ralph cancel can reach
	gitSlot  slot = 2 * slotSize // git commands that must not overlap
)

var errHeld = errors.New("another ralph is running")

// otherHolder is the pid of a process that holds the slot other than through f, or 0.
func (s slot) otherHolder(f *os.File) int {
	probe := syscall.Flock_t{Type: syscall.F_WRLCK, Start: int64(s), Len: slotSize}
	if syscall.FcntlFlock(f.Fd(), ofdGetLock, &probe) != nil || probe.Type == syscall.F_UNLCK {
		return 0
	}
	return int(probe.Start - int64(s))
}

// join marks dir as in use until the file is closed or this process dies.
func (s slot) join(dir string) (*os.File, error) {
	f, err := os.Open(dir)
	if err == nil {
		lock := syscall.Flock_t{Type: syscall.F_RDLCK, Start: int64(s) + int64(os.Getpid()), Len: 1}
		err = syscall.FcntlFlock(f.Fd(), ofdSetLock, &lock)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot lock %s: %w", dir, err)
	}
	return f, nil
}

// take is join for one holder only. Two that start together both step back,
// and try again after a pause of their own.
func (s slot) take(dir string) (*os.File, error) {
	for tries := 0; ; tries++ {
		f, err := s.join(dir)
		if err != nil {
			return nil, err
		}
		pid := s.otherHolder(f)
		if pid == 0 {
			return f, nil
		}
		f.Close()
		if tries == 5 {
			return nil, fmt.Errorf("%w in %s (pid %d)\nhint: ralph status shows it, and ralph cancel stops it",
				errHeld, dir, pid)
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
	return cmp.Or(loopSlot.otherHolder(f), runSlot.otherHolder(f))
}
