package main

// ralph log: what each iteration of the last job did.

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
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
		if dir, job, err = lastJobOfItem(c, words[0]); err != nil {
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
		return printEvents(keepIf(job.events(), func(e *pastEvent) bool {
			return e == it.event || slices.Contains(it.others, e)
		}))
	}
	return printData(iterationText(c.repo, dir, it))
}

// lastJobHere prefers this folder's job to that of another folder. It is nil if no job has an iteration.
func lastJobHere(c *cli) (*pastJob, error) {
	jobs, err := readJobs(c.repo.own(""))
	if err != nil {
		return nil, err
	}
	record, err := lastJobIn(c.repo, cwd(), "")
	if errors.Is(err, errNewer) {
		return nil, err
	}
	return lastJob(jobs, record.ID), nil
}

func lastJobOfItem(c *cli, word string) (dir string, job *pastJob, err error) {
	if findBacklogDir(c) == "" {
		return "", nil, usagef("there is no backlog here, so no item is called %q\n"+
			"hint: ralph log N takes an iteration's number", word)
	}
	it, err := readBacklog(findBacklogDir(c)).find(word)
	if err != nil {
		return "", nil, err
	}
	dir = itemJournal(c.repo, it)
	jobs, err := readJobs(dir)
	return dir, lastJob(jobs, ""), err
}

func findIteration(job *pastJob, word string) (*pastIteration, error) {
	number, err := strconv.Atoi(word)
	if err != nil {
		return nil, usagef("%q is no iteration's number\nhint: ralph log lists them", word)
	}
	if job == nil {
		return nil, fmt.Errorf("no iteration is on record here\nhint: a run keeps them in %s", runDir)
	}
	return job.iteration(number)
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
	var commits []string
	for _, it := range iterations {
		commits = append(commits, it.commits...)
	}
	undone := c.repo.revertedSince(first(commits))
	if isTerminal(os.Stdout) {
		totals := job.totals(job.runs[len(job.runs)-1].spending())
		width := widthOf(os.Stdout)
		return printData(logTable(iterations, undone, width) + wrap(totals.String(), width) + "\n")
	}

	var text strings.Builder
	for _, it := range iterations {
		row := logRow(it, undone)
		row.cells[taskColumn] = cmp.Or(oneLine(it.event.Task), row.cells[taskColumn])
		text.WriteString(strings.Join(append(row.cells, strings.Join(row.remarks, "; ")), "\t") + "\n")
	}
	return printData(text.String())
}

const (
	taskColumn    = 1
	commitsColumn = 5
)

func logTable(iterations []*pastIteration, undone []string, width int) string {
	table := []tableRow{{cells: []string{"N", "TASK", "TIME", "COST", "CHECK", "COMMITS"}}}
	for _, it := range iterations {
		row := logRow(it, undone)
		row.cells[taskColumn] = clip(row.cells[taskColumn], max(width/3, 12))
		if len(it.commits) > 1 {
			row.cells[commitsColumn] = fmt.Sprintf("%.7s +%d", it.commits[0], len(it.commits)-1)
		}
		table = append(table, row)
	}
	return layOut(table, taskColumn, width)
}

func logRow(it *pastIteration, undone []string) tableRow {
	e := it.event
	var hashes []string
	for _, hash := range it.commits {
		hashes = append(hashes, fmt.Sprintf("%.7s", hash))
	}
	row := tableRow{remarks: remarksOn(it, undone)}
	for _, cell := range []string{
		fmt.Sprint(e.Number),
		cmp.Or(taskLabel(e.Task, e.Title), string(e.Phase)),
		span(e.Seconds),
		dollars(e.Cost),
		string(e.Check),
		strings.Join(hashes, ","),
	} {
		row.cells = append(row.cells, cmp.Or(oneLine(cell), "-"))
	}
	for i, remark := range row.remarks {
		row.remarks[i] = clip(remark, 140)
	}
	return row
}

// remarksOn tells what else happened in and around an iteration, in order.
func remarksOn(it *pastIteration, undone []string) (remarks []string) {
	add := func(format string, args ...any) { remarks = append(remarks, oneLine(fmt.Sprintf(format, args...))) }
	if waits := keepIf(it.others, func(e *pastEvent) bool { return e.Event == eventWait }); len(waits) > 0 {
		add("%s: %s", count(len(waits), "wait"), waits[len(waits)-1].Why)
	}
	switch e := it.event; {
	case e.CutShort:
		add("cut short")
	case e.Error != "":
		add("failed: %s", e.Error)
	case !e.Changed && e.Verdict == "":
		add("no change")
	}
	for _, f := range it.event.Doubts[:min(len(it.event.Doubts), 3)] {
		add("doubt: %s %s", f.Kind, f.Path)
	}
	if more := len(it.event.Doubts) - 3; more > 0 {
		add("and %d more", more)
	}
	if len(it.event.Notes) > 0 {
		add("%s", count(len(it.event.Notes), "note"))
	}
	if it.event.Refusal != "" {
		add("claim refused: %s", it.event.Refusal)
	}
	if it.event.Verdict != "" {
		add("%s", it.event.Verdict)
	}
	if slices.ContainsFunc(it.commits, func(hash string) bool { return slices.Contains(undone, hash) }) {
		add("reverted")
	}
	for _, e := range it.others {
		switch {
		case e.Event == eventAside:
			add("set aside after %s", count(e.Attempts, "attempt"))
		case e.Event == eventReview:
			add("review: %s", cmp.Or(e.Verdict, e.Error, "no verdict"))
		case e.Event == eventStop && (e.Item == "" || e.Reason != reasonDone):
			add("stopped: %s", joinNonEmpty(" ", string(e.Phase), string(e.Reason)))
		}
	}
	return remarks
}

// iterationText is all that is kept of one iteration. dir is its journal's folder.
func iterationText(r *repo, dir string, it *pastIteration) string {
	e := it.event
	ended, _ := time.Parse(time.RFC3339, e.Time)
	brief := *e
	brief.Doubts = nil // They get rows of their own.
	brief.Notes = nil
	remarks := remarksOn(&pastIteration{&brief, it.others, it.commits}, r.revertedSince(first(it.commits)))
	var raw string
	if file := callFile(dir, e.Call, "out"); exists(file) {
		raw = relative(file)
	}
	text := fmt.Sprintf("iteration %d\n", e.Number) + rowsWithin(widthOf(os.Stdout),
		"phase", string(e.Phase),
		"task", taskLabel(e.Task, e.Title),
		"ended", ended.Local().Format(time.DateTime),
		"took", joinNonEmpty(", ", span(e.Seconds), dollars(e.Cost), e.Tokens.String()),
		"check", string(e.Check),
		"commits", r.subjects(it.commits),
		"doubts", e.Doubts.lines(len(e.Doubts), ""),
		"notes", e.Notes.lines(len(e.Notes), ""),
		"also", strings.Join(remarks, "\n"),
		"raw", raw)

	var cut string
	if e.Shortened {
		cut = " (only its end: the full text is no longer kept)"
	}
	section := func(title, body string) {
		if body != "" {
			text += "\n--- " + title + "\n" + strings.TrimRight(printable(body), "\n") + "\n"
		}
	}
	section("prompt", keptPrompt(dir, e.Call))
	section("final message"+cut, cmp.Or(e.Message, "(none)"))
	section("check output"+cut, e.CheckError)
	return text
}

// keptPrompt is a call's prompt, or else says why there is none.
func keptPrompt(dir string, call int) string {
	if call == 0 {
		return "(not known: the ralph that ran this iteration did not record which prompt was its own)"
	}
	data, err := readFile(callFile(dir, call, "prompt"))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Sprintf("(no longer kept: ralph keeps the prompts of the last %d calls)", keptCalls)
	}
	if err != nil {
		return "(" + firstLine(err) + ")"
	}
	return string(data)
}
