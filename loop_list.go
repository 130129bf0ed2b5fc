package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// mentioned lists the places of the lists that a prompt names, in its order.
func mentioned(prompt, promptDir string) (paths []string) {
	names := strings.ReplaceAll(strings.Join(listNames, "|"), ".", `\.`)
	for line := range strings.Lines(prompt) {
		if !slices.ContainsFunc(listNames, func(name string) bool { return strings.Contains(line, name) }) {
			continue
		}
		for _, m := range re(`(?:^|[^\pL\pM\w./-])((?:[\pL\pM\w./-]*/)?(`+names+`))\b`).FindAllStringSubmatch(line, -1) {
			for _, path := range []string{m[1], filepath.Join(promptDir, m[2]), ".ralph/" + m[2], ".agent/" + m[2]} {
				if path = absolute(path); !slices.Contains(paths, path) && len(paths) < 100 {
					paths = append(paths, path)
				}
			}
		}
	}
	return paths
}

// findList is the first of paths that holds a list, or else the first that exists. A
// finished list gives way to a newer one of another kind, unless that is a mere TODO.md.
func findList(paths []string) string {
	var finished, prose string
	for _, path := range keepIf(paths, exists) {
		switch list, err := readTasks(path); {
		case errors.Is(err, errNoList):
			prose = cmp.Or(prose, path)
		case err == nil && list.progress().finished():
			finished = cmp.Or(finished, path)
		case finished == "", !oneOf(filepath.Base(path), "TODO.md "+filepath.Base(finished)) && !modTime(path).Before(modTime(finished)):
			return path
		}
	}
	return cmp.Or(finished, prose)
}

// A tracker follows a list through a run. The zero tracker follows none.
type tracker struct {
	places   []string // where the list may be, or appear
	required bool     // it was named outright
	out      *printer
	trusted  func(path string) error
	keep     func(text string) // if set, gets each new version

	path    string
	list    *taskList // as last read well
	lost    []task    // open tasks that vanished
	aside   map[string]bool
	tries   int
	current task
	warned  map[string]bool
}

// begin finds the list. Unless lenient, it must be readable.
func (t *tracker) begin(lenient bool) error {
	t.aside, t.warned = map[string]bool{}, map[string]bool{}
	t.path = first(t.places)
	if !t.required {
		t.path = findList(t.places)
	}
	if t.path == "" || lenient {
		return nil
	}
	switch _, err := t.read(); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("no task list %s\nhint: ralph prd or ralph plan writes one", relative(t.path))
	case t.required || !errors.Is(err, errNoList):
		return err
	}
	return nil
}

func (t *tracker) read() (*taskList, error) {
	if err := t.trusted(t.path); err != nil {
		return nil, err
	}
	return readTasks(t.path)
}

func (t *tracker) warn(text string) {
	if !t.warned[text] {
		t.warned[text] = true
		t.out.warn("%s", text)
	}
}

// update reads the list again, after an iteration if ran.
func (t *tracker) update(ran bool, attempts int) standing {
	if t.list == nil && !t.required {
		t.path = findList(t.places)
	}
	if t.path == "" {
		return standing{}
	}
	list, err := t.read()
	switch {
	case errors.Is(err, errNoList) && (t.list == nil || t.list.markdown):
		t.warn(firstLine(err) + ", so it gates nothing")
		t.list, t.current = nil, task{}
		return standing{}
	case errors.Is(err, fs.ErrNotExist):
		return standing{faults: "the task list " + relative(t.path) + " has been deleted, and must be restored"}
	case err != nil:
		return standing{faults: "the task list cannot be read: " + firstLine(err)}
	case len(list.warnings) > 0:
		t.warn(relative(t.path) + ": " + some(list.warnings))
	}
	if t.keep != nil && (t.list == nil || t.list.text != list.text) {
		t.keep(list.text)
	}
	if t.list != nil && t.advance(list) {
		t.tries = 0
	} else if ran && t.current.State != "" {
		t.tries++
	}
	if attempts > 0 && t.tries == attempts {
		t.aside[t.current.key], t.tries = true, 0
		t.out.say("setting %s aside: no task was finished in %s", t.current.label(), count(attempts, "iteration"))
	}
	t.list, t.current = list, list.next(t.aside)
	p := t.progress()
	s := standing{
		finished: when(p.finished(), "all of "+relative(t.path)+" is finished"),
		open:     when(p.Done < p.Total, fmt.Sprintf("%d of %s not finished", p.Total-p.Done, count(p.Total, "task"))),
	}
	if len(t.lost) > 0 {
		s.faults = "open tasks were removed from the list, and must be put back: " + labels(t.lost)
	} else if s.open != "" && t.current.State == "" {
		s.stuck = "no task can be worked on: " + t.remaining()
	}
	return s
}

// advance compares the list with its last reading, and reports whether a task
// was finished or pruned.
func (t *tracker) advance(list *taskList) bool {
	open, present, fresh := map[string]bool{}, map[string]bool{}, 0
	before := keepIf(slices.Concat(t.lost, t.list.tasks), task.unfinished)
	for _, x := range before {
		open[x.key] = true
	}
	finished := list.progress().Done > t.list.progress().Done
	for _, x := range list.tasks {
		present[x.key] = true
		if x.State != taskDone && !open[x.key] {
			fresh++
		}
		finished = finished || x.State == taskDone && open[x.key]
	}
	gone := slices.DeleteFunc(before, func(x task) bool { return present[x.key] })
	pruned := len(gone) > fresh
	t.lost = nil
	if pruned && !list.markdown {
		t.lost = gone
	} else if pruned && len(list.tasks) < len(t.list.tasks) {
		t.out.say("pruned from the plan: %s", labels(gone))
	}
	return finished || pruned && list.markdown
}

func (t *tracker) progress() *progress {
	if t.list == nil {
		return nil
	}
	p := t.list.progress()
	p.Total += len(t.lost)
	return p
}

// remaining names the unfinished tasks, and what holds each up.
func (t *tracker) remaining() string {
	var names []string
	for _, x := range keepIf(slices.Concat(cmp.Or(t.list, &taskList{}).tasks, t.lost), task.unfinished) {
		why := string(x.State)
		if x.State == taskOpen {
			why = cmp.Or(when(t.aside[x.key], "set aside"), when(len(x.needs) > 0, "needs "+some(x.needs)), why)
		}
		names = append(names, fmt.Sprintf("%s (%s)", clip(x.label(), 60), why))
	}
	return some(names)
}

func (t *tracker) note(seenAs func(string) string) string {
	p := t.progress()
	if p == nil {
		return ""
	}
	aside := labels(keepIf(t.list.tasks, func(x task) bool { return t.aside[x.key] && x.unfinished() }))
	return join("\n", fmt.Sprintf("The task list is %s, with %d of %d done.", seenAs(t.path), p.Done, p.Total),
		when(t.current.State != "", "Next task: "+t.current.label()), when(aside != "", "Set aside, so leave alone: "+aside))
}
