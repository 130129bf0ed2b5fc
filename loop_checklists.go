package main

// Any file that the prompt names may hold tasks. It becomes the list once the
// agent finishes one of them, and until then holds nothing back.

import (
	"fmt"
	"path/filepath"
	"slices"
)

// A checklist is such a file.
type checklist struct {
	path    string
	isNamed bool      // The prompt names it, or is it.
	list    *taskList // as last read, if it had tasks
	before  *taskList // as it was before the agent first finished a task in it, if it has
}

// checklists reads a file again only when it has changed, so that many cost an iteration nothing.
type checklists struct {
	top     string
	trusted func(path string) error
	all     []*checklist
	byPath  map[string]*checklist
}

func readChecklists(place listPlace, top string, trusted func(string) error) *checklists {
	cs := &checklists{top: top, trusted: trusted, byPath: map[string]*checklist{}}
	paths := distinct(place.checklists())
	for i, path := range paths {
		c := &checklist{path: path, isNamed: i < len(place.named)}
		cs.all = append(cs.all, c)
		cs.byPath[path] = c
	}
	cs.update(paths, byUser)
	return cs
}

func (cs *checklists) has(path string) bool { return cs.byPath[path] != nil }

// update reads those of the files that are among changed, and puts that change down to who.
func (cs *checklists) update(changed []string, who actor) {
	for _, path := range changed {
		c := cs.byPath[pathFrom(cs.top, path)]
		if c == nil || cs.trusted(c.path) != nil {
			continue
		}
		list, err := readTasks(c.path)
		if err != nil || !list.hasStates {
			c.list = nil
			continue
		}
		if who == byAgent && c.before == nil {
			// A new file with done lines is as likely to be a log, unless its name says otherwise.
			if c.list == nil && soundsLikeList(c.path) && isUnderWay(list) {
				c.before = list
			} else if c.list != nil && finishesTask(c.list, list) {
				c.before = c.list
			}
		}
		c.list = list
	}
}

// resume is for after a kill, when there is no earlier reading. What is done in a
// file that the agent has changed may then be its work.
func (cs *checklists) resume(changed []string) {
	for _, path := range changed {
		if c := cs.byPath[pathFrom(cs.top, path)]; c != nil && c.list != nil && isUnderWay(c.list) {
			c.before = c.list
		}
	}
}

func isUnderWay(list *taskList) bool { return list.progress().Done > 0 && list.owed() > 0 }

// finishesTask reports whether a task that was open is done. A log that only gains done lines finishes none.
func finishesTask(before, after *taskList) bool {
	wasOpen := keysOf(keepIf(before.tasks, task.unfinished))
	if slices.ContainsFunc(after.tasks, func(x task) bool { return wasOpen[x.key] && !x.unfinished() }) {
		return true
	}
	// The agent may have added a word to the task that it ticked.
	return after.progress().Done > before.progress().Done && after.owed() < before.owed()
}

// ticked lists the files in which the agent has finished a task.
func (cs *checklists) ticked() []*checklist {
	return keepIf(cs.all, func(c *checklist) bool { return c.before != nil && c.list != nil })
}

// openBeside lists the files that the prompt names, other than the list, that have open tasks.
func (cs *checklists) openBeside(list string) []*checklist {
	return keepIf(cs.all, func(c *checklist) bool {
		return c.isNamed && c.path != list && c.list != nil && c.list.owed() > 0
	})
}

// hasSequel reports whether the list is a checklist, and one that is named like it has
// open tasks, as phase-2.md is like phase-1.md. The list is then not all of the work.
func (cs *checklists) hasSequel(list string) bool {
	const number = `\d+`
	stem := func(path string) string { return re(number).ReplaceAllString(filepath.Base(path), "") }
	isLike := func(c *checklist) bool { return stem(c.path) == stem(list) }
	return cs.has(list) && slices.ContainsFunc(cs.openBeside(list), isLike)
}

// notes name the first few files with open tasks that have held nothing back.
func (cs *checklists) notes(list string) (notes findings) {
	const most = 5
	open := cs.openBeside(list)
	for _, c := range open[:min(len(open), most)] {
		path, _ := within(cs.top, c.path)
		text := fmt.Sprintf("it has %s, and is not the list", count(c.list.owed(), "open task"))
		notes = append(notes, note(kindUnticked, path, text))
	}
	return notes
}
