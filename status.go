package main

// ralph status and ralph tasks, which look at a run and its list from outside.

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"
)

// A report is what status -json prints.
type report struct {
	Running bool `json:"running"`
	PID     int  `json:"pid,omitempty"`
	*result
	liveStatus
	Job       *jobTotals    `json:"job,omitempty"`
	Tasks     *progress     `json:"tasks,omitempty"`
	Inputs    *inputsReport `json:"inputs,omitempty"`
	Items     []itemRow     `json:"items,omitzero"`
	ItemsCost *float64      `json:"items_cost_usd,omitempty"`
}

func statusCommand(c *cli) error {
	for last := ""; ; {
		r, text, err := currentStatus(c)
		if err != nil {
			return err
		}
		if c.opts.json {
			text = string(encode(r, ""))
		}
		if c.opts.watch && console.live {
			console.show(statusView, func() string { return strings.TrimSpace(text) })
		} else if text != last {
			last = text
			if err := printData(text); err != nil {
				return err
			}
		}
		if !c.opts.watch || !sleepUntil(c.ctx, time.Now().Add(time.Second)) {
			return nil
		}
	}
}

func currentStatus(c *cli) (r report, text string, err error) {
	if len(c.words) > 0 {
		return itemStatus(c)
	}
	b, noBacklog := openBacklog(c)
	r, text = runStatus(c.repo.own(""), holder(c.repo.top))
	if text == "" && noBacklog != nil {
		text = "no run yet\n"
	}
	text += statusOfInputs(c, &r)
	if noBacklog == nil {
		r.Items = b.rows(c.repo)
		r.ItemsCost = costOf(r.Items)
		text += itemTable(r.Items)
	}
	return r, text, nil
}

// nextTask is the task that a new run would take, which leaves for last those that were set aside.
func nextTask(c *cli, list *taskList, r report) task {
	if r.Task != "" {
		return task{}
	}
	var postponed []string
	if job, _ := lastJobIn(c.repo, cwd(), c.opts.branch); job.Open {
		postponed = job.SetAside
	}
	return nextTaskOf(list, nil, postponed)
}

// itemStatus is the status of one item of the backlog, and of its last phase.
func itemStatus(c *cli) (r report, text string, err error) {
	it, err := findItem(c, c.words[0])
	if err != nil {
		return r, "", err
	}
	r, ofRun := runStatus(itemJournal(c.repo, it), holder(it.dir))
	row := it.rowIn(c.repo)
	row.Worktree = worktreeOf(c.repo, it)
	r.Items = []itemRow{row}
	r.Tasks = row.Stories
	return r, row.details() + ofRun, nil
}

// runStatus tells of the last run in a journal's folder. pid is that of the ralph at work there, or 0.
func runStatus(dir string, pid int) (r report, text string) {
	r.PID = pid
	r.Running = pid != 0
	s, err := readState(dir)
	detail := s.Detail
	switch {
	case r.Running && (err != nil || !s.isRunBy(pid)):
		return r, fmt.Sprintf("running (pid %d)\n", pid)
	case r.Running:
		s.Seconds = seconds(time.Since(s.Started))
		r.liveStatus = s.Activity.status()
		text = fmt.Sprintf("running (pid %d): %s\n", pid, s.Activity.numbering())
		detail = "" // A live run's detail is its wait, which the activity shows.
	case err != nil:
		return r, firstLine(err) + "\n"
	case s.Version == 0:
		return r, ""
	default:
		s.Reason = cmp.Or(s.Reason, reasonKilled)
		s.Activity = activity{}
		text = fmt.Sprintf("stopped: %s\n", s.verdict())
	}
	r.result = &s.result
	r.Tasks = s.Tasks

	var folder string
	beside := summary{aside: strings.Join(s.SetAside, "\n"), log: relative(filepath.Join(dir, "output.log"))}
	if jobs, _ := readJobs(dir); len(jobs) > 0 {
		job := jobs[len(jobs)-1]
		totals := job.totals(spending{s.Cost, s.Tokens})
		r.Job = &totals
		s.Failures = totals.Failures
		s.Waits = totals.Waits
		folder = job.start().Folder
		if totals.Runs > 1 {
			beside.job = totals.String()
		}
	}
	doing := s.Activity.Doing
	if r.Quiet != nil {
		doing += " (quiet for " + span(*r.Quiet) + ")"
	}

	text += rows(
		"", detail,
		"folder", folder,
		"task", taskLabel(s.Activity.Task, s.Activity.Title),
		"doing", doing)
	return r, text + s.rows(beside)
}

func tasksCommand(c *cli) error {
	path := first(c.words)
	if path == "" {
		// The list is the one that a run would follow, or else any that there is.
		in := usualInputs(c)
		if in.refusal != nil && in.list == "" && len(in.otherLists) > 1 {
			return in.refusal
		}
		path = in.anyList(c.opts)
		if in.list != "" {
			c.out.say("list %s (%s)", in.listName(), in.why.List)
		} else if path != "" {
			c.out.warn("a run would take this list only with -tasks %s", quote(relative(path)))
		}
		in.tellPassedOver(c.out)
	}

	list, err := readTasks(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("no task list %s\nhint: name a file, or write one with ralph prd or ralph plan",
			cmp.Or(path, "here"))
	}
	if err != nil {
		return err
	}
	if len(list.warnings) > 0 {
		c.out.warn("%s: %s", relative(path), abbreviate(list.warnings))
	}
	if p := list.progress(); c.opts.json {
		return printData(string(encode(object{
			field("file", relative(path)),
			field("total", p.Total),
			field("done", p.Done),
			field("next", nullable(list.next(nil).name())),
			field("tasks", list.tasks),
		}, "")))
	}
	var text strings.Builder
	for _, t := range list.tasks {
		fmt.Fprintf(&text, "%s\t%s\t%s\n", t.State, t.ID, strings.TrimSuffix(t.Title+"\t"+t.Reason, "\t"))
	}
	return printData(text.String())
}
