package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"
)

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
	r.Running = r.PID != 0
	s, err := readState(c.repo.own(""))
	b, noBacklog := c.openBacklog()
	switch {
	case r.Running:
		s.Seconds, text = seconds(time.Since(s.Started)), fmt.Sprintf("running (pid %d)\n", r.PID)
	case err != nil:
		text = firstLine(err) + "\n"
	case s.Version > 0:
		s.Reason = cmp.Or(s.Reason, killed)
		text = fmt.Sprintf("stopped: %s\n", s.Reason)
	case noBacklog != nil:
		text = "no run yet\n"
	}
	if stale := r.Running && s.Reason != ""; err == nil && s.Version > 0 && !stale {
		r.result, r.Tasks = &s.result, s.Tasks
		text += rows("", s.Detail, "ran", s.result.String(), "check", lastLines(s.CheckError, 5), "log", relative(c.repo.own("output.log")))
	}
	if list, err := readTasks(c.listPath()); err == nil {
		r.Tasks = list.progress()
		text += rows("tasks", r.Tasks.bar()+" in "+relative(list.path), "next", list.next(nil).label())
	}
	if noBacklog == nil {
		r.Items = b.rows()
		text += itemTable(r.Items)
	}
	return r, text
}

func (c *cli) status() (err error) {
	for last := ""; ; {
		r, text := c.report()
		if c.opts.json {
			text = string(encode(r, ""))
		}
		if c.opts.watch && console.live {
			console.show("status", func() string { return strings.TrimSpace(text) })
		} else if text != last {
			last, err = text, printData(text)
		}
		if err != nil || !c.opts.watch || !sleepUntil(c.ctx, time.Now().Add(time.Second)) {
			return err
		}
	}
}

func (c *cli) cancel() error {
	pid, request := holder(c.repo.top), encode(cancellation{time.Now(), c.opts.after}, "")
	if pid == 0 || c.opts.dryRun {
		c.out.say("%s", either(pid == 0, "nothing is running here", fmt.Sprint("would stop pid ", pid)))
		return nil
	}
	// It asks again and again, because the agent may delete the request.
	for start := time.Now(); holder(c.repo.top) != 0; {
		switch err := cmp.Or(privateDir(c.repo.own("")), writeFile(c.repo.own("cancel"), request, 0o600)); {
		case err != nil:
			return err
		case c.opts.after:
			c.out.say("pid %d will stop after this iteration", pid)
			return nil
		case time.Since(start) > time.Minute:
			return fmt.Errorf("pid %d has not stopped yet\nhint: if it is suspended, kill -CONT %[1]d", pid)
		case !sleepUntil(c.ctx, time.Now().Add(50*time.Millisecond)):
			return context.Cause(c.ctx)
		}
	}
	c.out.say("stopped pid %d", pid)
	return nil
}

func (c *cli) tasks() error {
	path := first(c.words)
	if path == "" {
		path = c.listPath()
	}
	list, err := readTasks(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("no task list %s\nhint: name a file, or write one with ralph prd or ralph plan", cmp.Or(path, "here"))
	case err != nil:
		return err
	case len(list.warnings) > 0:
		c.out.warn("%s: %s", relative(path), some(list.warnings))
	}
	if p := list.progress(); c.opts.json {
		return printData(string(encode(object{field("file", relative(path)), field("total", p.Total), field("done", p.Done),
			field("next", nullable(list.next(nil).name())), field("tasks", list.tasks)}, "")))
	}
	var text strings.Builder
	for _, t := range list.tasks {
		fmt.Fprintf(&text, "%s\t%s\t%s\n", t.State, t.ID, t.Title)
	}
	return printData(text.String())
}
