package main

// events.jsonl, read back as runs, jobs and iterations.

import (
	"bufio"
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
	Until    string `json:"until"`
	Why      string `json:"why"`
	Attempts int    `json:"attempts"`
	Reason   reason `json:"reason"`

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
	others  []*pastEvent
	commits []string
}

// readRuns reads the events in a journal's folder. It passes over a line that is no event.
func readRuns(dir string) ([]pastRun, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	f, err := os.OpenFile(filepath.Join(dir, "events.jsonl"), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, unlessAbsent(err)
	}
	defer f.Close()
	var runs []pastRun
	hasEnded := true
	lines := bufio.NewReader(f)
	for {
		line, err := lines.ReadBytes('\n')
		if err == io.EOF { // A line without its end is still being written.
			return runs, nil
		}
		if err != nil {
			return nil, err
		}
		e := &pastEvent{line: line}
		if json.Unmarshal(line, e) != nil || e.Event == "" {
			continue
		}
		// A stop with no job, after a run that had one and was killed, is that of a run that could not start.
		standsAlone := !hasEnded && e.Event == eventStop && e.Job == "" && runs[len(runs)-1].job() != ""
		if hasEnded || e.Event == eventStart || standsAlone {
			runs = append(runs, nil)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], e)
		hasEnded = e.Event == eventStop
	}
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
		if run[0].Run == s.Run { // Its start may be its only event so far.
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
	var waits []*pastEvent
	last := &pastIteration{event: &pastEvent{}}
	for _, e := range job.events() {
		switch e.Event {
		case eventStart:
		case eventWait:
			waits = append(waits, e)
		case eventIteration:
			e.Number = cmp.Or(e.Number, max(e.N, last.event.Number+1))
			last = &pastIteration{event: e, others: waits, commits: e.Commits}
			all = append(all, last)
			waits = nil
		default:
			last.others = slices.Concat(last.others, waits, []*pastEvent{e})
			last.commits = slices.Concat(last.commits, e.Commits)
			waits = nil
		}
	}
	last.others = append(last.others, waits...)
	return all
}

// iteration finds one by the number that the user gave.
func (job *pastJob) iteration(number int) (*pastIteration, error) {
	all := job.iterations()
	for _, it := range slices.Backward(all) {
		if it.event.Number == number {
			return it, nil
		}
	}
	return nil, usagef("the last job has no iteration %d\nhint: its log has %d to %d",
		number, all[0].event.Number, all[len(all)-1].event.Number)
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
	return joinNonEmpty(", ", count(t.Iterations, "iteration")+" in "+count(t.Runs, "run"), dollars(t.Cost), t.Tokens.String())
}
