package main

// ralph log: what each iteration of the last job did, as the events tell it.

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

func logCommand(c *cli) error {
	dir := c.repo.own("")
	job, err := lastJobHere(c)
	if err != nil {
		return err
	}

	// A number alone is an item's only where no plain run has left an iteration.
	words := c.words
	_, notNumber := strconv.Atoi(first(words))
	if len(words) == 2 || len(words) == 1 && (notNumber != nil || job == nil && findBacklogDir(c) != "") {
		it, err := findItem(c, words[0])
		if err != nil {
			return err
		}
		dir = itemJournal(c.repo, it)
		if job, err = lastJob(dir, ""); err != nil {
			return err
		}
		words = words[1:]
	} else if job == nil && findBacklogDir(c) != "" {
		return usagef("each item of the backlog has a log of its own\nhint: ralph log ID; ralph status lists the ids")
	}
	if len(words) == 0 {
		return printJob(c, job)
	}

	it, err := findIteration(job, words[0])
	if err != nil {
		return err
	}
	if c.opts.json {
		return printEvents(it.events)
	}
	return printData(it.details(c.repo, dir))
}

// lastJobHere prefers this folder's job to that of another folder. It is nil if no job has an iteration.
func lastJobHere(c *cli) (*pastJob, error) {
	record, err := lastJobIn(c.repo, cwd(), "")
	if errors.Is(err, errNewer) {
		return nil, err
	}
	return lastJob(c.repo.own(""), record.ID)
}

// findItem finds the backlog's item that the user has named.
func findItem(c *cli, word string) (*item, error) {
	dir := findBacklogDir(c)
	if dir == "" {
		return nil, usagef("there is no backlog here, so no item is called %q\nhint: ralph status", word)
	}
	return readBacklog(dir).find(word)
}

// findIteration finds the one whose number the user gave. job may be nil.
func findIteration(job *pastJob, word string) (*pastIteration, error) {
	if job == nil {
		return nil, fmt.Errorf("no iteration is on record here\nhint: a run keeps them in %s", runDir)
	}

	all := job.iterations()
	for _, it := range slices.Backward(all) {
		if strconv.Itoa(it.event.Number) == word {
			return it, nil
		}
	}
	return nil, usagef("the last job has no iteration %q\nhint: its log has %d to %d",
		word, all[0].event.Number, all[len(all)-1].event.Number)
}

func printEvents(events []*pastEvent) error {
	var text strings.Builder
	for _, e := range events {
		text.Write(e.line)
	}
	return printData(text.String())
}

func printJob(c *cli, job *pastJob) error {
	if job == nil {
		c.out.say("no iteration is on record yet")
		return nil
	}
	if c.opts.json {
		return printEvents(job.events())
	}
	iterations := job.iterations()
	var oldest string
	for _, it := range iterations {
		oldest = cmp.Or(oldest, first(it.commits))
	}
	undone := c.repo.revertedSince(oldest)

	// A terminal gets a header, each task's title, and the totals.
	const taskColumn = 1
	table := []tableRow{{cells: []string{"N", "TASK", "TIME", "COST", "CHECK", "COMMITS"}}}
	var plain strings.Builder
	for _, it := range iterations {
		row := it.row(undone)
		fmt.Fprintf(&plain, "%s\t%s\n", strings.Join(row.cells, "\t"), strings.Join(row.remarks, "; "))
		row.cells[taskColumn] = cmp.Or(oneLine(taskLabel(it.event.Task, it.event.Title)), row.cells[taskColumn])
		table = append(table, row)
	}
	if !isTerminal(os.Stdout) {
		return printData(plain.String())
	}
	totals := job.totals(job.runs[len(job.runs)-1].spending())
	return printData(layOut(table, taskColumn, widthOf(os.Stdout)) + totals.String() + "\n")
}

// A pastJob is its runs, oldest first.
type pastJob struct {
	id   string
	runs []pastRun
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
func lastJob(dir, preferred string) (last *pastJob, err error) {
	jobs, err := readJobs(dir)
	for _, job := range jobs {
		if len(job.iterations()) > 0 && (last == nil || last.id != preferred || preferred == "") {
			last = job
		}
	}
	return last, err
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

func (t jobTotals) String() string {
	took := count(t.Iterations, "iteration") + " in " + count(t.Runs, "run")
	return joinNonEmpty(", ", took, spending{t.Cost, t.Tokens}.String())
}

// A pastIteration is an iteration with the waits before it, and what followed from it.
type pastIteration struct {
	event   *pastEvent
	events  []*pastEvent // all of those, in order
	commits []string
}

// row is the iteration's line in the log. undone are the commits that have been reverted.
func (it *pastIteration) row(undone []string) (row tableRow) {
	e := it.event
	var hashes []string
	for _, hash := range it.commits {
		hashes = append(hashes, fmt.Sprintf("%.7s", hash))
	}
	task := cmp.Or(e.Task, string(e.Phase))
	commits := strings.Join(hashes, ",")
	row.cells = []string{fmt.Sprint(e.Number), task, span(e.Seconds), dollars(e.Cost), string(e.Check), commits}
	for i, cell := range row.cells {
		row.cells[i] = cmp.Or(oneLine(cell), "-")
	}

	for _, f := range e.Doubts {
		row.remarks = append(row.remarks, fmt.Sprintf("doubt: %s %s", f.Kind, f.Path))
	}
	row.remarks = append(row.remarks, it.remarks(undone)...)
	for i, remark := range row.remarks {
		row.remarks[i] = clip(oneLine(remark), 140)
	}
	return row
}

// remarks tell what happened before, in and after the iteration.
func (it *pastIteration) remarks(undone []string) (remarks []string) {
	if waits := keepIf(it.events, func(e *pastEvent) bool { return e.Event == eventWait }); len(waits) > 0 {
		remarks = append(remarks, count(len(waits), "wait")+": "+waits[len(waits)-1].Why)
	}
	remarks = append(remarks, it.event.remarks()...)
	if slices.ContainsFunc(it.commits, func(hash string) bool { return slices.Contains(undone, hash) }) {
		remarks = append(remarks, "reverted")
	}
	for _, e := range it.events {
		switch {
		case e.Event == eventAside:
			remarks = append(remarks, "set aside after "+count(e.Attempts, "attempt"))
		case e.Event == eventReview:
			remarks = append(remarks, "review: "+e.judgement())
		case e.Event == eventStop && (e.Item == "" || e.Reason != reasonDone):
			remarks = append(remarks, "stopped: "+joinNonEmpty(" ", string(e.Phase), string(e.Reason)))
		}
	}
	return remarks
}

// details is all that is kept of the iteration. dir is its journal's folder.
func (it *pastIteration) details(r *repo, dir string) string {
	e := it.event
	ended, _ := time.Parse(time.RFC3339, e.Time)
	raw := relative(callFile(dir, e.Call, "out"))
	prompt, err := readFile(callFile(dir, e.Call, "prompt"))
	if err != nil {
		raw = ""
		prompt = fmt.Appendf(nil, "(not known: ralph keeps the prompts of the last %d calls)", keptCalls)
	}

	text := fmt.Sprintf("iteration %d\n", e.Number) + rows(
		"phase", string(e.Phase),
		"task", taskLabel(e.Task, e.Title),
		"ended", ended.Local().Format(time.DateTime),
		"took", joinNonEmpty(", ", span(e.Seconds), spending{e.Cost, e.Tokens}.String()),
		"check", string(e.Check),
		"commits", r.subjects(it.commits),
		"doubts", e.Doubts.lines(len(e.Doubts), ""),
		"notes", e.Notes.lines(len(e.Notes), ""),
		"also", strings.Join(it.remarks(r.revertedSince(first(it.commits))), "\n"),
		"raw", raw)

	section := func(title, body string) {
		if body != "" {
			text += "\n--- " + title + "\n" + strings.TrimRight(printable(body), "\n") + "\n"
		}
	}
	section("prompt", string(prompt))
	section("final message", cmp.Or(e.Message, "(none)"))
	section("check output", e.CheckError)
	return text
}
