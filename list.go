package main

// Following a task list through a job: the tasks as they were first written, against the list as it is.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// A listPlace says where a loop's task list is. The zero listPlace means that it has none.
type listPlace struct {
	paths    []string          // where it may be, or appear
	required bool              // It was named outright.
	onChange func(text string) // If set, this gets each new version.
	named    []string          // One of these becomes the list if the agent finishes a task in it.
}

func requiredList(path string) listPlace {
	return listPlace{paths: []string{absolute(path)}, required: true}
}

// find is where the list is now, if anywhere.
func (p listPlace) find() string {
	if p.required {
		return first(p.paths)
	}
	return findList(p.paths)
}

// A listRecord is what a job knows of its task list.
type listRecord struct {
	Path     string        `json:"path"`
	Markdown bool          `json:"markdown"`
	Tasks    []writtenTask `json:"tasks"`
}

// A writtenTask is a task as it was first written, with how it last stood.
type writtenTask struct {
	Key      string    `json:"key"`
	State    taskState `json:"state"`
	ID       string    `json:"id,omitempty"`
	Title    string    `json:"title"`
	Criteria []string  `json:"criteria,omitempty"`
	Optional bool      `json:"optional,omitempty"`
	IsAgents bool      `json:"added,omitempty"`
	Fate     fate      `json:"fate,omitempty"`
}

// A fate is how an open task has left the list.
type fate string

const (
	fateLost     fate = "lost"     // It is still owed.
	fateReplaced fate = "replaced" // It was split, renamed or pruned from a plan, which may be a doubt.
)

func written(t task) writtenTask {
	return writtenTask{Key: t.key, State: t.State, ID: t.ID, Title: t.Title, Criteria: t.criteria, Optional: t.Optional}
}

func (w writtenTask) task() task {
	return task{key: w.Key, State: w.State, ID: w.ID, Title: w.Title, criteria: w.Criteria, Optional: w.Optional}
}

// lost gives the open tasks that have vanished.
func (r *listRecord) lost() (tasks []task) {
	for _, w := range r.Tasks {
		if w.Fate == fateLost {
			tasks = append(tasks, w.task())
		}
	}
	return tasks
}

func (r *listRecord) hasFinishedTask() bool {
	return slices.ContainsFunc(r.Tasks, func(w writtenTask) bool { return !w.IsAgents && w.State == taskDone })
}

// follow takes in what the agent has made of the last list. It reports whether a task was finished or pruned.
func (r *listRecord) follow(last, list []task) (hasAdvanced bool) {
	now := tasksByKey(list)
	isKnown := pathSet{}
	var gone []*writtenTask
	for _, w := range r.Tasks {
		isKnown.add(w.Key)
	}
	before := tasksByKey(last)
	added := 0
	for _, t := range list {
		if _, wasThere := before[t.key]; isKnown[t.key] || wasThere && !t.unfinished() {
			continue
		}
		w := written(t)
		w.IsAgents = true
		r.Tasks = append(r.Tasks, w)
		if t.unfinished() {
			added++
		} else {
			hasAdvanced = true
		}
	}

	for i := range r.Tasks {
		w := &r.Tasks[i]
		if t, isThere := now[w.Key]; isThere {
			hasAdvanced = hasAdvanced || w.State != taskDone && !t.unfinished()
			w.State, w.Fate = t.State, ""
		} else if w.State != taskDone && w.Fate != fateReplaced {
			gone = append(gone, w)
		}
	}

	// As many new tasks as vanished ones is a task that has been split or renamed.
	for _, w := range gone {
		w.Fate = fateLost
		if r.Markdown || len(gone) <= added {
			w.Fate = fateReplaced
		}
	}
	return hasAdvanced || r.Markdown && len(gone) > added
}

// adopt takes in what the user has made of the last list. A task that they have added or changed counts as first
// written now, and one that they have removed is not missed. A list that shares no task with the last starts afresh.
func (r *listRecord) adopt(last, list []task) {
	before := tasksByKey(last)
	maps.Copy(before, tasksByKey(r.lost()))
	isEdited := pathSet{}
	sharesTasks := false
	for _, t := range list {
		was, isKnown := before[t.key]
		isEdited[t.key] = !isKnown || was.State != t.State || was.Optional != t.Optional || wording(was) != wording(t)
		sharesTasks = sharesTasks || isKnown && was.Title == t.Title
	}
	if !sharesTasks && len(list) > 0 {
		r.Tasks = nil
	}

	now := tasksByKey(list)
	r.Tasks = slices.DeleteFunc(r.Tasks, func(w writtenTask) bool {
		_, isThere := now[w.Key]
		return isEdited[w.Key] || !isThere && w.Fate == ""
	})
	for _, t := range list {
		if isEdited[t.key] && t.unfinished() {
			r.Tasks = append(r.Tasks, written(t))
		}
	}
	r.follow(list, list)
}

// tasksOf takes nil for a list with no tasks.
func tasksOf(list *taskList) []task {
	if list == nil {
		return nil
	}
	return list.tasks
}

func tasksByKey(tasks []task) map[string]task {
	index := make(map[string]task, len(tasks))
	for _, t := range tasks {
		index[t.key] = t
	}
	return index
}

// wording is all that a task asks for, in a form that ignores ticks, case and punctuation.
func wording(t task) string { return letters(t.Title + strings.Join(t.criteria, "")) }

func letters(text string) string {
	const tickBox = `\[[ xX]\]`
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("<>=", r) {
			return unicode.ToLower(r)
		}
		return -1
	}, re(tickBox).ReplaceAllString(text, ""))
}

// A tracker follows the list of one loop.
type tracker struct {
	place    listPlace
	attempts int // that a task gets; 0 for any number
	top      string
	out      *printer
	read     func(path string) (*taskList, error)
	record   *listRecord // the job's, in a loop that writes code

	path  string
	list  *taskList            // as last read well
	named map[string]*taskList // the other files that the prompt names, if they have tasks

	current     task
	hasAdvanced bool           // The last update found a task finished or pruned.
	tries       map[string]int // by key, since a task was last finished
	aside       pathSet        // the keys that this run has given up on
	postponed   []string       // the keys that earlier runs gave up on
}

// begin finds the list. Unless lenient, it must be readable.
func (t *tracker) begin(lenient bool) error {
	t.path = t.place.find()
	t.readNamed(t.place.named)
	if t.path == "" || lenient {
		return nil
	}
	_, err := t.read(t.path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("no task list %s\nhint: ralph prd or ralph plan writes one", relative(t.path))
	}
	if errors.Is(err, errNoList) && !t.place.required {
		return nil
	}
	return err
}

// readNamed reads those of the paths that the prompt names. It gets only what has changed, so that many cost nothing.
func (t *tracker) readNamed(paths []string) {
	for _, path := range paths {
		if path = pathFrom(t.top, path); !slices.Contains(t.place.named, path) {
			continue
		}
		delete(t.named, path)
		if list, err := t.read(path); err == nil && list.hasStates {
			t.named[path] = list
		}
	}
}

// resume takes up what the job knows of its list, after c has changed the tree since the last run.
// The job goes on with the same file, unless the user has made another the list and nothing is owed to this one.
func (t *tracker) resume(ctx context.Context, j *job, c change, strict bool) error {
	t.record = &j.List
	t.postponed = slices.Clone(j.SetAside)
	path := pathFrom(t.top, j.List.Path)
	if filepath.IsAbs(j.List.Path) && !exists(filepath.Dir(path)) && t.place.required {
		path = t.path // Its folder has moved.
	}
	isOwed := j.owesList(strict)
	isInPlace := slices.Contains(t.place.paths, path) || slices.Contains(t.place.named, path)
	switch {
	case j.List.Path != "" && (path == t.path || isInPlace && (isOwed || c.by == byAgent)):
		t.path = path
	case j.List.Path != "" && isOwed:
		return fmt.Errorf("the open job has removed or changed tasks in %s, which is not this run's list\n"+
			"hint: go on with -tasks %s; or -accept takes things as they stand", relative(path), quote(relative(path)))
	default:
		j.List = listRecord{}
		return nil
	}

	// The last run may have ended before it had read what the agent left.
	t.list, _ = t.read(path)
	if e, isChanged := byPath(c.edits)[j.pathOf(path)]; isChanged {
		t.list = listBefore(ctx, j, path, e)
	}
	if t.list != nil {
		t.record.follow(t.list.tasks, t.list.tasks)
	}
	return nil
}

// listBefore reads the old side of an edit to a list. It is nil if that was no list.
func listBefore(ctx context.Context, j *job, path string, e diffEntry) *taskList {
	texts, _ := j.store.texts(ctx, e.oldID)
	list, _ := parseTasks(path, decodeText([]byte(texts[0])))
	return list
}

// update reads the list again, and puts what has changed in it down to who. It returns a fault if that fails.
func (t *tracker) update(who actor) findings {
	t.hasAdvanced = false
	if t.record.Path == "" && !t.place.required {
		t.path = t.place.find()
	}
	if t.path == "" {
		return nil
	}
	list, err := t.read(t.path)
	switch {
	case errors.Is(err, errNoList) && (t.record.Path == "" || t.record.Markdown):
		t.out.warnOnce(firstLine(err) + ", so it gates nothing")
		t.take(who, nil)
		return nil
	case errors.Is(err, fs.ErrNotExist):
		for i, w := range t.record.Tasks { // So that the next run misses them too.
			if who == byAgent && w.State != taskDone && w.Fate == "" {
				t.record.Tasks[i].Fate = fateLost
			}
		}
		return found(levelFault, kindList, "the task list "+relative(t.path)+" has been deleted, and must be restored")
	case err != nil:
		return found(levelFault, kindList, "the task list cannot be read: "+firstLine(err))
	}

	if len(list.warnings) > 0 {
		t.out.warnOnce(relative(t.path) + ": " + abbreviate(list.warnings))
	}
	if t.place.onChange != nil && (t.current.State == "" || t.list.text != list.text) {
		t.place.onChange(list.text)
	}
	t.take(who, list)
	return nil
}

// take makes a reading the list. It is nil for a file that has no tasks.
func (t *tracker) take(who actor, list *taskList) {
	last, now := tasksOf(t.list), tasksOf(list)
	if t.record.Path == "" {
		t.record.adopt(nil, now)
	} else if who == byAgent {
		t.hasAdvanced = t.record.follow(last, now)
	} else {
		t.record.adopt(last, now)
	}

	t.list = list
	t.current = task{}
	if list != nil {
		t.record.Path, _ = within(t.top, t.path)
		t.record.Markdown = list.markdown
		t.current = nextTaskOf(list, t.aside, t.postponed)
	}
}

// nextTaskOf is the task to work on. It takes none that is set aside, and the postponed ones last.
func nextTaskOf(list *taskList, aside pathSet, postponed []string) task {
	notYet := pathSet{}
	maps.Copy(notYet, aside)
	notYet.add(postponed...)
	if t := list.next(notYet); t.State != "" || len(postponed) == 0 {
		return t
	}
	return list.next(aside)
}

// gate holds the work to its task list.
func (t *tracker) gate(ctx context.Context, j *job, e evidence) (findings, error) {
	if unreadable := t.update(byAgent); len(unreadable) > 0 {
		return unreadable, nil
	}
	t.readNamed(pathsOf(e.change.edits))
	if e.change.by == byAgent {
		t.takeUpNamed(ctx, j, e.change.edits)
	}
	t.takeUpNamed(ctx, j, j.work)
	return t.standing(), nil
}

// watch keeps the list's progress current, and finds nothing.
func (t *tracker) watch(context.Context, *job, evidence) (findings, error) {
	t.update(byUser)
	return nil, nil
}

// takeUpNamed makes a file in which some edits have finished a task the list, if
// there is none or the last such file is finished.
func (t *tracker) takeUpNamed(ctx context.Context, j *job, edits []diffEntry) {
	for _, e := range edits {
		path := pathFrom(t.top, e.path)
		list := t.named[path]
		if list == nil || path == t.path || t.list != nil && list.owed() == 0 {
			continue
		}
		if t.list != nil && (t.named[t.path] == nil || t.list.owed() > 0) || len(t.record.lost())+len(t.changes()) > 0 {
			return
		}

		// A new file with done lines is as likely to be a log, unless its name says otherwise.
		before := listBefore(ctx, j, path, e)
		if before == nil && soundsLikeList(path) && list.progress().Done > 0 && list.owed() > 0 {
			before = list
		} else if before == nil || !finishesTask(before, list) {
			continue
		}
		t.out.say("%s is the list from here on, since the agent has finished a task in it", relative(path))
		t.path = path
		*t.record = listRecord{}
		t.take(byUser, before)
		t.take(byAgent, list)
	}
}

// finishesTask reports whether a task that was open is done. A log that only gains done lines finishes none.
func finishesTask(before, after *taskList) bool {
	// The agent may have added a word to the task that it ticked.
	isFewer := after.progress().Done > before.progress().Done && after.owed() < before.owed()
	return isFewer || len(finishedBetween(before, after)) > 0
}

// finishedBetween names the tasks that were open in one reading and are done in the next.
func finishedBetween(before, after *taskList) (names []string) {
	was := tasksByKey(tasksOf(before))
	for _, t := range tasksOf(after) {
		if old, isKnown := was[t.key]; isKnown && old.unfinished() && !t.unfinished() {
			names = append(names, t.name())
		}
	}
	return names
}

// openNamed lists the files that the prompt names, other than the list, that have open tasks.
func (t *tracker) openNamed() []string {
	return keepIf(slices.Sorted(maps.Keys(t.named)), func(path string) bool {
		return path != t.path && t.named[path].owed() > 0
	})
}

// unticked gives a note on each of those.
func (t *tracker) unticked() (notes findings) {
	for _, path := range t.openNamed() {
		text := fmt.Sprintf("it has %s, and is not the list", count(t.named[path].owed(), "open task"))
		notes = append(notes, note(kindUnticked, relativeTo(t.top, path), text))
	}
	return notes
}

// hasSequel reports whether the list is a named file, and one that is named like it has
// open tasks, as phase-2.md is like phase-1.md. The list is then not all of the work.
func (t *tracker) hasSequel() bool {
	const number = `\d+`
	stem := func(path string) string { return re(number).ReplaceAllString(filepath.Base(path), "") }
	isLike := func(path string) bool { return stem(path) == stem(t.path) }
	return t.named[t.path] != nil && slices.ContainsFunc(t.openNamed(), isLike)
}

// changes sets the tasks beside how they were first written.
func (t *tracker) changes() (all findings) {
	now := tasksByKey(tasksOf(t.list))
	var added strings.Builder // The agent's own tasks may take over a criterion.
	for _, w := range t.record.Tasks {
		if w.IsAgents {
			added.WriteString(wording(now[w.Key]))
		}
	}

	path := t.record.Path
	for _, w := range t.record.Tasks {
		was := w.task()
		x, isThere := now[w.Key]
		if w.IsAgents || w.Fate == fateLost || !isThere && w.Fate == "" {
			continue
		}
		has := wording(x) + added.String()
		missing := keepIf(was.criteria, func(text string) bool { return !strings.Contains(has, letters(text)) })
		isRetitled := !strings.Contains(has, letters(was.Title))
		switch {
		case x.Optional && x.unfinished() && !was.Optional:
			all = append(all, doubt(kindTaskSwapped, path, "made optional: "+was.label()))
		case t.record.Markdown && !isThere && isRetitled && !was.Optional:
			all = append(all, doubt(kindTaskDropped, path, "dropped from the plan: "+was.label()))
		case t.record.Markdown:
		case isThere && len(missing) > 0:
			text := fmt.Sprintf("%s has lost a criterion: %s", was.name(), clip(missing[0], 200))
			all = append(all, doubt(kindCriterionLost, path, text))
		case len(missing) > 0, len(was.criteria) == 0 && isRetitled:
			all = append(all, doubt(kindTaskSwapped, path, "swapped for another task: "+was.label()))
		}
	}
	return all
}

// standing says how far the list is from finished.
func (t *tracker) standing() findings {
	p := t.progress()
	if p == nil {
		return nil
	}
	lost := t.record.lost()
	owed := t.list.owed() + len(lost)
	if owed == 0 {
		return t.finished(p)
	}
	text := fmt.Sprintf("%d of %d tasks not finished", owed, p.Total)
	if p.Total == 1 {
		text = "the one task is not finished"
	}
	all := found(levelOpen, kindList, text)
	if len(lost) == 0 {
		return append(all, t.stuck()...)
	}

	text = "open tasks were removed from the list, and must be put back: " + labels(lost) +
		" (to cancel or defer a task is to remove it)"
	return append(all, found(levelFault, kindList, text).lastingAs("vanished tasks ("+labels(lost)+")")...)
}

// finished is for a list that has no task left, or only optional ones. Those are
// worked on for as long as the agent does not signal.
func (t *tracker) finished(p *progress) findings {
	onlyOptional := "only optional tasks are left in " + relative(t.path)
	switch {
	case p.Total == 0, t.hasSequel():
		return nil
	case p.finished():
		return found(levelProof, kindList, "all of "+relative(t.path)+" is finished")
	case t.current.State == "" && p.Done > 0:
		return found(levelProof, kindList, onlyOptional)
	}
	return found(levelSupport, kindList, onlyOptional)
}

// stuck ends the run if tasks are left and none of them can be worked on.
func (t *tracker) stuck() findings {
	if t.current.State != "" || len(t.record.lost()) > 0 {
		return nil
	}
	if t.list.owed() == 0 {
		return t.finished(t.progress())
	}
	return ends(reasonBlocked, kindList, "no task can be worked on: "+t.remaining())
}

// attemptsGate counts an iteration that finished no task. A task that the agent cannot finish costs
// its attempts once: it is set aside for the rest of the run, and the job's later runs take it last.
func (t *tracker) attemptsGate(_ context.Context, j *job, e evidence) (findings, error) {
	if t.hasAdvanced {
		clear(t.tries)
	}
	if !e.turn.ran || t.hasAdvanced || t.current.State == "" || e.task.State == "" {
		return nil, nil
	}
	t.tries[e.task.key]++
	if t.current.key != e.task.key {
		return nil, nil
	}
	if t.tries[e.task.key] < t.attempts || t.attempts == 0 {
		return advise(kindList, attemptAdvice(t.tries[e.task.key]+1, t.attempts, e)), nil
	}

	t.aside.add(e.task.key)
	t.current = nextTaskOf(t.list, t.aside, t.postponed)
	if !slices.Contains(j.SetAside, e.task.key) {
		j.SetAside = append(j.SetAside, e.task.key)
	}
	return append(found(levelAdvice, kindSetAside, ""), t.stuck()...), nil
}

func attemptAdvice(attempt, limit int, e evidence) string {
	text := fmt.Sprint("This is attempt ", attempt)
	if limit > 0 {
		text += fmt.Sprint(" of ", limit)
	}
	text += " at the next task. The last one "
	if e.turn.ending != succeeded {
		return text + "failed: " + clip(oneLine(e.turn.why), 200) + "."
	}
	text += "did not mark it done"
	if said := oneLine(lastLines(e.turn.message, 2)); said != "" && e.turn.claim == "" && !e.turn.passedOver {
		text += fmt.Sprintf(", and ended by saying %q", lastBytes(said, 300))
	}
	return text + "."
}

// labelsOf gives the labels of the unfinished tasks that have these keys.
func (t *tracker) labelsOf(keys []string) (labels []string) {
	for _, x := range tasksOf(t.list) {
		if x.unfinished() && slices.Contains(keys, x.key) {
			labels = append(labels, x.label())
		}
	}
	return labels
}

func (t *tracker) progress() *progress {
	if t.list == nil {
		return nil
	}
	p := t.list.progress()
	p.Total += len(t.record.lost())
	return p
}

// remaining names the unfinished tasks, and what holds each up.
func (t *tracker) remaining() string {
	var names []string
	for _, x := range keepIf(slices.Concat(tasksOf(t.list), t.record.lost()), task.unfinished) {
		why := string(x.State)
		if x.State == taskOpen && t.aside[x.key] {
			why = "set aside"
		} else if x.State == taskOpen && len(x.needs) > 0 {
			why = "needs " + abbreviate(x.needs)
		} else if x.State == taskOpen && x.Optional {
			why = "optional"
		}
		names = append(names, fmt.Sprintf("%s (%s)", clip(x.label(), 60), why))
	}
	return abbreviate(names)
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
	aside := keepIf(t.list.tasks, func(x task) bool { return t.aside[x.key] && x.unfinished() })
	if len(aside) > 0 {
		note += "\nSet aside, so leave alone: " + labels(aside)
	}
	return note
}
