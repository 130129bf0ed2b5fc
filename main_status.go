package main

// The commands that look at a run, or stop it, from outside.

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"
)

// A report is what status -json prints.
type report struct {
	Running bool `json:"running"`
	PID     int  `json:"pid,omitempty"`
	*result
	Tasks *progress `json:"tasks,omitempty"`
	Items []itemRow `json:"items,omitzero"`
}

func statusCommand(c *cli) error {
	for last := ""; ; {
		r, text := currentStatus(c)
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

func currentStatus(c *cli) (r report, text string) {
	r.PID = holder(c.repo.top)
	r.Running = r.PID != 0
	s, err := readState(c.repo.own(""))
	b, noBacklog := c.openBacklog()
	switch {
	case r.Running:
		s.Seconds = seconds(time.Since(s.Started))
		text = fmt.Sprintf("running (pid %d)\n", r.PID)
	case err != nil:
		text = firstLine(err) + "\n"
	case s.Version > 0:
		s.Reason = cmp.Or(s.Reason, reasonKilled)
		text = fmt.Sprintf("stopped: %s\n", s.verdict())
	case noBacklog != nil:
		text = "no run yet\n"
	}
	ofAnEarlierRun := r.Running && s.Reason != ""
	if err == nil && s.Version > 0 && !ofAnEarlierRun {
		r.result = &s.result
		r.Tasks = s.Tasks
		text += rows(
			"", s.Detail,
			"ran", s.result.String(),
			"check", lastLines(s.CheckError, 5),
			"doubts", s.Doubts.lines(shownFindings, ""),
			"notes", s.Notes.lines(shownFindings, ""),
			"log", relative(c.repo.own("output.log")))
	}
	if list, err := readTasks(listPath(c.opts)); err == nil {
		r.Tasks = list.progress()
		text += rows("tasks", r.Tasks.bar()+" in "+relative(list.path), "next", list.next(nil).label())
	}
	if noBacklog == nil {
		r.Items = b.rows()
		text += itemTable(r.Items)
	}
	return r, text
}

func cancelCommand(c *cli) error {
	pid := holder(c.repo.top)
	if pid == 0 {
		c.out.say("nothing is running here")
		return nil
	}
	if c.opts.dryRun {
		c.out.say("would stop pid %d", pid)
		return nil
	}
	// It asks again and again, because the agent may delete the request.
	request := encode(cancellation{time.Now(), c.opts.after}, "")
	for start := time.Now(); holder(c.repo.top) != 0; {
		if err := privateDir(c.repo.own("")); err != nil {
			return err
		}
		if err := writeFile(c.repo.own("cancel"), request, 0o600); err != nil {
			return err
		}
		if c.opts.after {
			c.out.say("pid %d will stop after this iteration", pid)
			return nil
		}
		if time.Since(start) > time.Minute {
			return fmt.Errorf("pid %d has not stopped yet\nhint: if it is suspended, kill -CONT %[1]d", pid)
		}
		if !sleepUntil(c.ctx, time.Now().Add(50*time.Millisecond)) {
			return context.Cause(c.ctx)
		}
	}
	c.out.say("stopped pid %d", pid)
	return nil
}
