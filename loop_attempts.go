package main

// A task that the agent cannot finish costs its attempts once. It is set aside for
// the rest of the run, and the job's later runs take it last.

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

type attempts struct {
	made      int             // iterations in a row that have finished no task
	aside     map[string]bool // by key, in this run
	postponed []string        // the keys that earlier runs set aside
}

// next is the task to work on.
func (a *attempts) next(list *taskList) task {
	if len(a.postponed) > 0 {
		notYet := map[string]bool{}
		maps.Copy(notYet, a.aside)
		for _, key := range a.postponed {
			notYet[key] = true
		}
		if t := list.next(notYet); t.State != "" {
			return t
		}
	}
	return list.next(a.aside)
}

// attemptsGate counts an iteration that finished no task, and tells the agent of it.
func attemptsGate(_ context.Context, l *loop, e evidence) (findings, error) {
	t := l.list
	if !e.turn.ran || t.list == nil {
		return nil, nil
	}
	if t.advanced || t.current.State == "" {
		t.attempts.made = 0
		return nil, nil
	}
	t.attempts.made++
	if t.attempts.made != l.opts.attempts {
		return advise(kindList, attemptAdvice(t.attempts.made+1, l.opts.attempts, e)), nil
	}

	given := t.current
	t.attempts.made = 0
	t.attempts.aside[given.key] = true
	t.current = t.attempts.next(t.list)
	if job := &l.ws.baseline.Job; !slices.Contains(job.SetAside, given.key) {
		job.SetAside = append(job.SetAside, given.key)
	}
	l.justAside = given
	return t.stuck(), nil
}

func attemptAdvice(attempt, limit int, e evidence) string {
	text := fmt.Sprint("This is attempt ", attempt)
	if limit > 0 {
		text += fmt.Sprint(" of ", limit)
	}
	text += " at the next task. The last one "
	switch _, checkFails := e.findings.find(kindCheckFails); {
	case e.turn.ending != succeeded:
		return text + "failed: " + clip(oneLine(e.turn.why), 200) + "."
	case checkFails:
		text += "left the check failing"
	case len(e.change.paths) == 0:
		text += "changed nothing"
	default:
		text += "changed files, but did not mark it done"
	}
	if said := oneLine(lastLines(e.turn.message, 2)); said != "" && e.turn.claim == "" && !e.turn.passedOver {
		text += fmt.Sprintf(", and ended by saying %q", lastBytes(said, 300))
	}
	return text + "."
}

// setAside lists the unfinished tasks that this job has given up on.
func setAside(l *loop) []task {
	if l.list.list == nil {
		return nil
	}
	keys := l.ws.baseline.Job.SetAside
	return keepIf(l.list.list.tasks, func(t task) bool { return t.unfinished() && slices.Contains(keys, t.key) })
}
