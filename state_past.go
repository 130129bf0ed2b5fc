package main

// events.jsonl, read back as runs, jobs and iterations.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// A pastEvent has the fields of every kind of event. An iteration's serve for a stop too.
type pastEvent struct {
	iterationEvent
	Run      string `json:"run"`
	Prompt   string `json:"prompt"`
	Folder   string `json:"folder"`
	Why      string `json:"why"`
	Attempts int    `json:"attempts"`
	Reason   reason `json:"reason"`

	Shortened bool `json:"shortened"` // An earlier release has cut the event's long texts.

	line []byte
}

// A pastRun is the events from a start to its stop, as far as they are there.
type pastRun []*pastEvent

// A pastJob is its runs, oldest first.
type pastJob struct {
	id   string
	runs []pastRun
}

// A pastIteration is an iteration with the waits before it, and what followed from it.
type pastIteration struct {
	event   *pastEvent
	events  []*pastEvent // all of those, in order
	commits []string
}

// readEvents reads one file of events. It passes over a line that is no event.
func readEvents(path string) (events []*pastEvent, err error) {
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, unlessAbsent(err)
	}
	defer f.Close()

	data, err := io.ReadAll(f)
	for line := range bytes.Lines(data) {
		e := &pastEvent{line: line}
		isWhole := bytes.HasSuffix(line, []byte("\n")) // A line without its end is still being written.
		if isWhole && json.Unmarshal(line, e) == nil && e.Event != "" {
			events = append(events, e)
		}
	}
	return events, err
}

// readRuns reads all the events in a journal's folder, oldest first.
func readRuns(dir string) (runs []pastRun, err error) {
	for age := olderLogs; age >= 0; age-- {
		events, err := readEvents(rotated(filepath.Join(dir, eventsFile), age))
		if err != nil {
			return nil, err
		}
		for _, e := range events {
			if len(runs) == 0 || runs[len(runs)-1].endsBefore(e) {
				runs = append(runs, nil)
			}
			runs[len(runs)-1] = append(runs[len(runs)-1], e)
		}
	}
	return runs, nil
}

// endsBefore reports whether the next event belongs to another run. A killed run has no stop
// of its own: a stop with no job, after a run with one, is that of a run that could not start.
func (run pastRun) endsBefore(next *pastEvent) bool {
	if run[len(run)-1].Event == eventStop || next.Event == eventStart {
		return true
	}
	return next.Event == eventStop && next.Job == "" && run.job() != ""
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

// readJobs gives the jobs in the order in which they last ran.
func readJobs(dir string) (jobs []*pastJob, err error) {
	runs, err := readRuns(dir)
	s, _ := readState(dir)
	for _, run := range runs {
		if run[0].Run == s.Run { // A live run's start, which names no job, may be its only event so far.
			run[0].Job = s.Job
		}
		// Events from before there were jobs make one of each item, or else of each run.
		id := cmp.Or(run.job(), run[0].Item, run[0].Run)
		if run.job() == "" && run[0].Item != "" && len(jobs) > 0 { // A phase that is no loop names no job.
			id = jobs[len(jobs)-1].id
		}
		job := &pastJob{id: id}
		if i := slices.IndexFunc(jobs, func(other *pastJob) bool { return other.id == id }); i >= 0 {
			job = jobs[i]
			jobs = slices.Delete(jobs, i, i+1)
		}
		job.runs = append(job.runs, run)
		jobs = append(jobs, job)
	}
	return jobs, err
}

// lastJob is the preferred job if that has an iteration, or else the last that has. It may be nil.
func lastJob(jobs []*pastJob, preferred string) (last *pastJob) {
	for _, job := range jobs {
		if len(job.iterations()) == 0 {
			continue
		}
		if job.id == preferred && preferred != "" {
			return job
		}
		last = job
	}
	return last
}

func (job *pastJob) events() []*pastEvent { return slices.Concat(job.runs...) }

// start is the first event of the job's last run.
func (job *pastJob) start() *pastEvent { return job.runs[len(job.runs)-1][0] }

func (job *pastJob) iterations() (all []*pastIteration) {
	var pending []*pastEvent // Waits belong to the iteration or the review that they held up.
	last := &pastIteration{event: &pastEvent{}}
	for _, e := range job.events() {
		if e.Event == eventStart {
			continue
		}
		pending = append(pending, e)
		if e.Event == eventWait {
			continue
		}
		if e.Event == eventIteration {
			e.Number = cmp.Or(e.Number, max(e.N, last.event.Number+1))
			last = &pastIteration{event: e}
			all = append(all, last)
		}
		last.events = append(last.events, pending...)
		last.commits = append(last.commits, e.Commits...)
		pending = nil
	}
	last.events = append(last.events, pending...)
	return all
}

// jobTotals add up a job's runs.
type jobTotals struct {
	ID         string   `json:"id"`
	Runs       int      `json:"runs"`
	Iterations int      `json:"iterations"`
	Cost       *float64 `json:"cost_usd,omitempty"`
	Tokens     tokens   `json:"tokens,omitzero"`
	Failures   int      `json:"failures"`
	Waits      int      `json:"waits"`
}

// totals takes what the last run has used from the caller, because state.json knows that sooner than the events.
func (job *pastJob) totals(ofLastRun spending) jobTotals {
	spent := ofLastRun
	for _, run := range job.runs[:len(job.runs)-1] {
		spent.add(run.spending())
	}
	t := jobTotals{ID: job.id, Runs: len(job.runs), Cost: spent.cost, Tokens: spent.tokens}
	for _, e := range job.events() {
		switch e.Event {
		case eventIteration:
			t.Iterations = max(t.Iterations+1, e.Number)
			if e.Error != "" && !e.CutShort {
				t.Failures++
			}
		case eventWait:
			t.Waits++
		}
	}
	return t
}

func (t jobTotals) String() string {
	took := count(t.Iterations, "iteration") + " in " + count(t.Runs, "run")
	return joinNonEmpty(", ", took, spending{t.Cost, t.Tokens}.String())
}
