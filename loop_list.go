package main

// Following a task list through a run.

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// A listPlace says where a loop's task list is. The zero listPlace means that it has none.
type listPlace struct {
	paths    []string          // where it may be, or appear
	required bool              // It was named outright.
	onChange func(text string) // If set, this gets each new version.

	// One of these becomes the list if the agent finishes a task in it.
	named   []string // the prompt, and the other files that it names
	nearby  []string // the usual lists that it does not name
	adopted string   // the one that has
}

func requiredList(path string) listPlace {
	return listPlace{paths: []string{absolute(path)}, required: true}
}

func (p listPlace) checklists() []string { return slices.Concat(p.named, p.nearby) }

// find is where the list is now, if anywhere.
func (p listPlace) find() string {
	if p.required {
		return first(p.paths)
	}
	path := findList(p.paths)
	if exists(p.adopted) && !hasOpenTasks(path) {
		return p.adopted
	}
	return path
}

type tracker struct {
	place   listPlace
	top     string
	out     *printer
	trusted func(path string) error
	record  *listRecord // if set, this is kept up to date

	path     string
	markdown bool
	list     *taskList // as last read well
	written  []task    // the job's open tasks, as they were first written
	lost     []task    // open tasks that have vanished

	hasLostTasks bool // at some time in this run

	checklists *checklists

	current  task
	advanced bool // The last update found a task finished or pruned.
	attempts attempts
}

// begin finds the list. Unless lenient, it must be readable.
func (t *tracker) begin(lenient bool) error {
	t.path = t.place.find()
	t.checklists = readChecklists(t.place, t.top, t.trusted)
	if t.path == "" || lenient {
		return nil
	}
	_, err := t.read()
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("no task list %s\nhint: ralph prd or ralph plan writes one", relative(t.path))
	}
	if errors.Is(err, errNoList) && !t.place.required {
		return nil
	}
	return err
}

func (t *tracker) read() (*taskList, error) {
	if err := t.trusted(t.path); err != nil {
		return nil, err
	}
	return readTasks(t.path)
}

// resume takes up what the job knows of its list. The job goes on with the same
// file, unless the user has made another the list and no task is owed to this one.
func (t *tracker) resume(record *listRecord, who actor) {
	t.record = record
	isOwed := len(record.Lost) > 0 || who == byAgent
	isInPlace := slices.Contains(t.place.paths, record.Path) || t.checklists.has(record.Path)
	if record.Path != t.path && !(isOwed && isInPlace) || record.Path == "" {
		*record = listRecord{}
		return
	}
	t.path = record.Path
	t.markdown = record.Markdown
	t.list = &taskList{path: record.Path, markdown: record.Markdown, tasks: restoreTasks(record.Last)}
	t.written = restoreTasks(record.Written)
	t.lost = restoreTasks(record.Lost)
	t.hasLostTasks = len(t.lost) > 0
}

func (t *tracker) keep() {
	if t.record == nil {
		return
	}
	*t.record = listRecord{
		Path:     t.path,
		Markdown: t.markdown,
		Last:     storeTasks(t.list.tasks),
		Written:  storeTasks(t.written),
		Lost:     storeTasks(t.lost),
	}
}

// update reads the list again, and puts what has changed in it down to who. It
// returns a fault if the list cannot be read.
func (t *tracker) update(who actor) findings {
	t.advanced = false
	if t.list == nil && !t.place.required {
		t.path = t.place.find()
	}
	if t.path == "" {
		return nil
	}
	list, err := t.read()
	switch {
	case errors.Is(err, errNoList) && (t.list == nil || t.list.markdown):
		t.out.warnOnce(firstLine(err) + ", so it gates nothing")
		t.list = nil
		t.current = task{}
		return nil
	case errors.Is(err, fs.ErrNotExist):
		if t.list != nil && t.record != nil && who == byAgent { // So that the next run misses them too.
			t.record.Lost = storeTasks(keepIf(t.list.tasks, task.unfinished))
		}
		return found(levelFault, kindList, "the task list "+relative(t.path)+" has been deleted, and must be restored")
	case err != nil:
		return found(levelFault, kindList, "the task list cannot be read: "+firstLine(err))
	}
	if len(list.warnings) > 0 {
		t.out.warnOnce(relative(t.path) + ": " + some(list.warnings))
	}
	if t.list != nil && t.list.text == list.text {
		t.keep()
		return nil
	}
	if t.place.onChange != nil {
		t.place.onChange(list.text)
	}

	if who == byAgent && t.list != nil {
		t.advanced = t.compare(list)
	} else {
		t.adopt(list)
	}
	t.markdown = list.markdown
	t.list = list
	t.current = t.attempts.next(list)
	t.keep()
	return nil
}

// takeUpChecklist makes a file in which the agent has finished a task the list, if
// there is none or the last such file is finished.
func (t *tracker) takeUpChecklist() {
	if t.list != nil && (!t.checklists.has(t.path) || t.list.owed()+len(t.lost) > 0) {
		return
	}
	for _, c := range t.checklists.ticked() {
		if c.path == t.path || t.list != nil && c.list.owed() == 0 {
			continue
		}
		t.out.say("%s is the list from here on, since the agent has finished a task in it", relative(c.path))
		t.path = c.path
		t.place.adopted = c.path
		t.list = nil
		t.adopt(c.before)
		t.list = c.before
		t.markdown = c.before.markdown
		t.current = t.attempts.next(c.before)
		t.update(byAgent)
		return
	}
}

// standing says how far the list is from finished.
func (t *tracker) standing() findings {
	p := t.progress()
	if p == nil {
		return nil
	}
	owed := t.list.owed() + len(t.lost)
	if owed == 0 {
		return t.finished(p)
	}
	text := fmt.Sprintf("%d of %d tasks not finished", owed, p.Total)
	if p.Total == 1 {
		text = "the one task is not finished"
	}
	all := found(levelOpen, kindList, text)
	if len(t.lost) > 0 {
		text := "open tasks were removed from the list, and must be put back: " + labels(t.lost)
		isLost := keysOf(t.lost)
		if slices.ContainsFunc(t.list.leftOut, func(x task) bool { return isLost[x.key] }) {
			text += " (to cancel or defer a task is to remove it)"
		}
		return append(all, found(levelFault, kindList, text)...)
	}
	return append(all, t.stuck()...)
}

// finished is for a list that has no task left, or only optional ones. Those are
// worked on for as long as the agent does not signal.
func (t *tracker) finished(p *progress) findings {
	switch {
	case p.Total == 0, t.checklists.hasSequel(t.path):
		return nil
	case p.finished():
		return found(levelProof, kindList, "all of "+relative(t.path)+" is finished")
	case t.current.State == "" && p.Done > 0:
		return found(levelProof, kindList, "only optional tasks are left in "+relative(t.path))
	}
	return found(levelSupport, kindList, "only optional tasks are left in "+relative(t.path))
}

// stuck ends the run if tasks are left and none of them can be worked on.
func (t *tracker) stuck() findings {
	if t.current.State != "" || len(t.lost) > 0 {
		return nil
	}
	if t.list.owed() == 0 {
		return t.finished(t.progress())
	}
	return ends(reasonBlocked, kindList, "no task can be worked on: "+t.remaining())
}

// compare sets the list beside its last reading, and notes the open tasks that have
// vanished. It reports whether a task was finished or pruned.
func (t *tracker) compare(list *taskList) bool {
	before := keepIf(slices.Concat(t.lost, t.list.tasks), task.unfinished)
	wasOpen := keysOf(before)
	finished := list.progress().Done > t.list.progress().Done
	added := 0
	for _, x := range list.tasks {
		if x.unfinished() && !wasOpen[x.key] {
			added++
		}
		if !x.unfinished() && wasOpen[x.key] {
			finished = true
		}
	}

	// As many new tasks as vanished ones is a task that has been split or renamed.
	present := keysOf(list.tasks)
	gone := slices.DeleteFunc(before, func(x task) bool { return present[x.key] })
	t.lost = nil
	if len(gone) <= added {
		return finished
	}
	if !list.markdown {
		t.lost = gone
		t.hasLostTasks = true
		return finished
	}
	if len(list.tasks) < len(t.list.tasks) {
		t.out.say("pruned from the plan: %s", labels(gone))
	}
	return true
}

// adopt takes in a list as the user has left it. The tasks that they have added,
// changed or removed are now written so. Vanished tasks are still owed, unless
// they are back or this is a new list altogether.
func (t *tracker) adopt(list *taskList) {
	last := map[string]task{}
	if t.list != nil {
		for _, x := range t.list.tasks {
			last[x.key] = x
		}
	}
	edited := map[string]bool{}
	sharesTasks := false
	for _, x := range list.tasks {
		was, known := last[x.key]
		edited[x.key] = !known || was.State != x.State || was.Optional != x.Optional || taskWording(was) != taskWording(x)
		sharesTasks = sharesTasks || known && was.Title == x.Title
	}
	if !sharesTasks && len(list.tasks) > 0 {
		t.lost = nil
		t.written = nil
	}
	present := keysOf(list.tasks)
	t.lost = slices.DeleteFunc(t.lost, func(x task) bool { return present[x.key] })
	t.written = slices.DeleteFunc(t.written, func(x task) bool {
		_, wasThere := last[x.key]
		return edited[x.key] || wasThere && !present[x.key]
	})
	t.written = append(t.written, keepIf(list.tasks, func(x task) bool { return edited[x.key] && x.unfinished() })...)
}

// addedText is the wording of the tasks that were not first written so, which may have taken over from those.
func (t *tracker) addedText() string {
	if t.list == nil {
		return ""
	}
	var text strings.Builder
	written := keysOf(t.written)
	for _, x := range t.list.tasks {
		if !written[x.key] {
			text.WriteString(taskWording(x))
		}
	}
	return text.String()
}

// shownPath is the list's path as doubts give it.
func (t *tracker) shownPath() string {
	path, _ := within(t.top, t.path)
	return path
}

func keysOf(tasks []task) map[string]bool {
	keys := make(map[string]bool, len(tasks))
	for _, t := range tasks {
		keys[t.key] = true
	}
	return keys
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
	if t.list == nil {
		return ""
	}
	var names []string
	for _, x := range keepIf(slices.Concat(t.list.tasks, t.lost), task.unfinished) {
		why := string(x.State)
		if x.State == taskOpen && t.attempts.aside[x.key] {
			why = "set aside"
		} else if x.State == taskOpen && len(x.needs) > 0 {
			why = "needs " + some(x.needs)
		} else if x.State == taskOpen && x.Optional {
			why = "optional"
		}
		names = append(names, fmt.Sprintf("%s (%s)", clip(x.label(), 60), why))
	}
	return some(names)
}

// note tells the agent where the list is, and what comes next.
func (t *tracker) note(seenAs func(string) string) string {
	p := t.progress()
	if p == nil {
		return ""
	}
	note := fmt.Sprintf("The task list is %s, with %d of %d done.", seenAs(t.path), p.Done, p.Total)
	if t.current.State != "" {
		note += "\nNext task: " + t.current.label()
	}
	if t.current.Optional {
		note += "\nThat task is optional."
	}
	aside := keepIf(t.list.tasks, func(x task) bool { return t.attempts.aside[x.key] && x.unfinished() })
	if len(aside) > 0 {
		note += "\nSet aside, so leave alone: " + labels(aside)
	}
	return note
}

// prdProblems says what is wrong with a PRD that an agent wrote, if anything.
func prdProblems(path string) string {
	const plainBranch = `^\w[\w.-]*(/\w[\w.-]*)*$`
	list, err := readTasks(path)
	if errors.Is(err, fs.ErrNotExist) {
		return relative(path) + " has not been written"
	}
	if err != nil {
		return oneLine(err.Error())
	}
	names := map[string]bool{}
	for _, t := range list.tasks {
		names[t.ID] = true
		names[t.Title] = true
	}
	problems := list.warnings
	for i, t := range list.tasks {
		if t.Title == "" || t.ID == "" && t.Title == fmt.Sprint("task ", i+1) {
			problems = append(problems, t.name()+" has no title")
		}
		if unknown := keepIf(t.needs, func(need string) bool { return !names[need] }); len(unknown) > 0 {
			problems = append(problems, t.name()+" depends on "+some(unknown)+", which is not in the list")
		}
	}
	if len(list.tasks) == 0 {
		problems = append(problems, "it has no stories")
	} else if len(problems) == 0 && list.next(nil).State == "" && !list.progress().finished() {
		problems = append(problems, "no story can be started")
	}
	if list.branch != "" && !re(plainBranch).MatchString(list.branch) {
		problems = append(problems, "branchName must look like ralph/my-feature")
	}
	if len(problems) == 0 {
		return ""
	}
	return relative(path) + ": " + some(problems)
}
