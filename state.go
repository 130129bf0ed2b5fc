package main

// The journal: the one way in which a loop reports. Each event goes into
// events.jsonl, and state.json, the terminal and the notifications are views of it.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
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

	// Earlier and ItemDoubts are for the table of items, which has no time to read each item's events and job.
	Earlier    *earlierRuns `json:"earlier,omitempty"`
	ItemDoubts findings     `json:"item_doubts,omitempty"`
}

// earlierRuns is what the runs before the last have used.
type earlierRuns struct {
	Cost   *float64 `json:"cost_usd,omitempty"`
	Tokens tokens   `json:"tokens,omitzero"`
}

// spentInAll is what all the runs in dir have used. A state with no Earlier leaves the sum to the events.
func (s state) spentInAll(dir string) (spent spending) {
	if s.Earlier != nil {
		return spending{plus(s.Earlier.Cost, s.Cost), s.Earlier.Tokens.plus(s.Tokens)}
	}
	runs, _ := readRuns(dir)
	for _, run := range runs {
		spent.add(run.spending())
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
	number := max(a.Number, a.Iteration)
	switch {
	case a.Limit == 0:
		return fmt.Sprint("iteration ", number)
	case number == a.Iteration:
		return fmt.Sprintf("iteration %d/%d", number, a.Limit)
	}
	return fmt.Sprintf("iteration %d (%d/%d)", number, a.Iteration, a.Limit)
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

func (s state) write(dir string) error { return writeFile(dir+"/state.json", encode(s, " "), 0o600) }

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

	saving sync.Mutex // One save at a time keeps them in order.

	mu      sync.Mutex
	state   state
	unsaved bool
	failed  bool // The last save failed.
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

	var lastSaveFailed bool
	j.update(func(s *state) {
		if h.Job == "" { // An event with no job opens a new run, whose result replaces the last run's.
			spent := s.spentInAll(j.dir)
			s.Earlier = &earlierRuns{spent.cost, spent.tokens}
		}
		s.apply(e)
		lastSaveFailed = j.failed
	})
	j.restore() // A log in a deleted folder cannot be rotated. If this fails, so does the next save.
	j.events.addEvent(line)

	// Whoever hears of news may ask for the status at once. And a save in the background
	// may have failed only because the agent was deleting the folder just then.
	var err error
	news, isNews := newsOf(e, opts)
	if _, isIteration := e.(*iterationEvent); !isIteration || isNews || lastSaveFailed {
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
	j.unsaved = true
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
		j.mu.Lock()
		due := j.unsaved || j.state.Run != "" && !exists(j.path("state.json"))
		j.mu.Unlock()
		if due {
			j.save()
		}
	}
}

// save syncs the state to disk.
func (j *journal) save() error {
	j.saving.Lock()
	defer j.saving.Unlock()

	j.mu.Lock()
	data := encode(j.state, " ")
	j.unsaved = false
	j.mu.Unlock()

	err := j.restore()
	if err == nil {
		err = j.unwritable(writeFile(j.path("state.json"), data, 0o600))
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.failed = err != nil
	return err
}

// restore makes the folder and the logs, or brings them back if they have been deleted.
func (j *journal) restore() error {
	if err := privateDir(j.root); err != nil {
		return j.unwritable(err)
	}
	if err := os.MkdirAll(j.path("calls"), 0o700); err != nil {
		return j.unwritable(err)
	}
	return j.unwritable(errors.Join(j.events.open(), j.output.open()))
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
	var call int
	j.update(func(s *state) {
		s.Detail = "" // Any wait is over.
		s.Calls++
		call = s.Calls
	})
	if err := j.restore(); err != nil {
		return nil, err
	}
	os.Remove(callFile(j.dir, call-keptCalls, "prompt"))
	os.Remove(callFile(j.dir, call-keptCalls, "out"))
	if err := os.WriteFile(callFile(j.dir, call, "prompt"), []byte(prompt), 0o600); err != nil {
		return nil, j.unwritable(err)
	}
	raw := newLog(callFile(j.dir, call, "out"))
	return raw, j.unwritable(raw.open())
}

// privateDir makes a folder that is the user's alone and that git ignores.
func privateDir(dir string) error {
	ignore := filepath.Join(dir, ".gitignore")
	if exists(ignore) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return writeFile(ignore, []byte("*\n"), 0o600)
}
