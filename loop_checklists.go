package main

// Any file that the prompt names may hold tasks. It becomes the list once the
// agent finishes one of them, and until then holds nothing back.

import (
	"fmt"
	"path/filepath"
	"slices"
)

// A checklist is such a file, as last read.
type checklist struct {
	list   *taskList
	before *taskList // how it was before the agent first finished a task in it, if it has
}

// readChecklists reads those of the files that are among changed, and puts that change down to who.
func (t *tracker) readChecklists(changed []string, who actor) {
	for _, path := range changed {
		path = pathFrom(t.top, path)
		c := t.checklists[path]
		if c == nil || t.trusted(path) != nil {
			continue
		}
		list, err := readTasks(path)
		if err != nil || !list.hasStates {
			c.list = nil
			continue
		}
		if who == byAgent && c.before == nil && c.list != nil && finishesTask(c.list, list) {
			c.before = c.list
		}
		c.list = list
	}
}

func (t *tracker) beginChecklists() {
	t.checklists = map[string]*checklist{}
	for _, path := range t.place.checklists() {
		t.checklists[path] = &checklist{}
	}
	t.readChecklists(t.place.checklists(), byUser)
}

// resumeChecklists is for after a kill, when there is no earlier reading. What is done in a file
// that the agent has changed may then be its work.
func (t *tracker) resumeChecklists(changed []string) {
	for _, path := range changed {
		c := t.checklists[pathFrom(t.top, path)]
		if c != nil && c.list != nil && c.list.progress().Done > 0 && c.list.owed() > 0 {
			c.before = c.list
		}
	}
}

// finishesTask reports whether a task that was open is done. A log that only gains done lines finishes none.
func finishesTask(before, after *taskList) bool {
	wasOpen := keysOf(keepIf(before.tasks, task.unfinished))
	if slices.ContainsFunc(after.tasks, func(x task) bool { return wasOpen[x.key] && !x.unfinished() }) {
		return true
	}
	// The agent may have added a word to the task that it ticked.
	return after.progress().Done > before.progress().Done && after.owed() < before.owed()
}

// takeUpChecklist makes a file that the agent has worked through the list, if
// there is none or the last such file is finished.
func (t *tracker) takeUpChecklist() {
	if t.list != nil && (t.checklists[t.path] == nil || t.list.owed() > 0) {
		return
	}
	for _, path := range t.place.checklists() {
		c := t.checklists[path]
		if path == t.path || c.before == nil || c.list == nil || t.list != nil && c.list.owed() == 0 {
			continue
		}
		t.out.say("%s is the list from here on, since the agent has finished a task in it", relative(path))
		t.path = path
		t.place.adopted = path
		t.list = nil
		t.adopt(c.before)
		t.list = c.before
		t.markdown = c.before.markdown
		t.current = t.attempts.next(c.before)
		t.update(byAgent)
		return
	}
}

// hasSequel reports whether a checklist that is named like the list has open
// tasks, as phase-2.md is like phase-1.md. The list is then not all of the work.
func (t *tracker) hasSequel() bool {
	const number = `\d+`
	stem := func(path string) string { return re(number).ReplaceAllString(filepath.Base(path), "") }
	if t.checklists[t.path] == nil {
		return false
	}
	return slices.ContainsFunc(t.unticked(), func(list *taskList) bool { return stem(list.path) == stem(t.path) })
}

// unticked lists the files that the prompt names, other than the list, that have open tasks.
func (t *tracker) unticked() (lists []*taskList) {
	for _, path := range t.place.named {
		if c := t.checklists[path]; path != t.path && c.list != nil && c.list.owed() > 0 {
			lists = append(lists, c.list)
		}
	}
	return lists
}

func untickedNotes(t *tracker) (notes findings) {
	const most = 5
	lists := t.unticked()
	for _, list := range lists[:min(len(lists), most)] {
		path, _ := within(t.top, list.path)
		text := fmt.Sprintf("it has %s, and is not the list", count(list.owed(), "open task"))
		notes = append(notes, note(kindUnticked, path, text))
	}
	return notes
}
