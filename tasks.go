package main

// Task lists, and which task comes next. tasks_json.go and tasks_markdown.go read
// the shapes that people write.

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

type taskState string

const (
	taskOpen    taskState = "open"
	taskDone    taskState = "done"
	taskBlocked taskState = "blocked"

	// Tasks in these two states are left out of the list.
	taskCancelled taskState = "cancelled"
	taskDeferred  taskState = "deferred"
)

type task struct {
	State taskState `json:"state"`
	ID    string    `json:"id"`
	Title string    `json:"title"`

	Optional bool   `json:"optional,omitempty"`
	Reason   string `json:"reason,omitempty"` // why it is blocked, if the list says so apart from the title

	key      string   // the name, made unique within the list
	phase    int      // Priority counts only among the tasks of one phase.
	priority float64  // The lowest comes first.
	needs    []string // the ids or titles that must be done first
	criteria []string // the acceptance criteria and the steps
}

func (t task) name() string     { return cmp.Or(t.ID, t.Title) }
func (t task) unfinished() bool { return t.State != taskDone }
func (t task) isLeftOut() bool  { return t.State == taskCancelled || t.State == taskDeferred }
func (t task) label() string    { return clip(joinNonEmpty(" ", t.ID, t.Title), 300) }

type taskList struct {
	path, branch string
	text         string
	markdown     bool
	hasStates    bool // Some task says how it stands, which a file of data does not.
	tasks        []task
	leftOut      []task
	warnings     []string
}

const (
	maxTasks  = 50_000
	maxValues = 1_000_000 // Decoding takes a hundred bytes of memory for each.
)

var (
	errNoList   = errors.New("no task list")
	errYAML     = errors.New("is YAML, which ralph does not read")
	errTooLarge = errors.New("the list is over the limit of 50,000 tasks or 1,000,000 values\n" +
		"hint: split it, or move the finished tasks to another file")
)

// jsonStartPattern tells JSON from Markdown that starts with a link or a box.
const jsonStartPattern = `^\s*(\{|\[\s*[{\]])`

func readTasks(path string) (*taskList, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	return parseTasks(path, text)
}

func parseTasks(path, text string) (*taskList, error) {
	l := &taskList{path: path, text: text, tasks: []task{}}
	name := relative(path)
	var err error
	switch ext := lowerExt(path); {
	case isYAML(path):
		converted := strings.TrimSuffix(name, filepath.Ext(name)) + ".json"
		err = fmt.Errorf("%s %w\nhint: convert it: yq -o=json %s >%s", name, errYAML, quote(name), quote(converted))
	case strings.Count(text, ",")+strings.Count(text, "[")+strings.Count(text, "{") > maxValues:
		err = fmt.Errorf("%s: %w", name, errTooLarge)
	case ext == ".jsonl", ext == ".ndjson":
		err = l.readJSONLines(name)
	case ext == ".json", ext != ".md" && re(jsonStartPattern).MatchString(text):
		err = l.readJSON(name, text)
	default:
		l.markdown = true
		err = l.readMarkdown(name)
	}
	if err != nil {
		return nil, err
	}
	if len(l.tasks) > maxTasks {
		return nil, fmt.Errorf("%s: %w", name, errTooLarge)
	}

	// Tasks that share a name are numbered, so that each can be followed through a run.
	seen := map[string]int{}
	for i, t := range l.tasks {
		seen[t.name()]++
		l.tasks[i].key = fmt.Sprint(t.name(), "#", seen[t.name()])
		if seen[t.name()] == 2 && t.ID != "" {
			l.warn("the id " + t.ID + " is used more than once")
		}
	}
	l.leftOut = keepIf(l.tasks, task.isLeftOut)
	l.tasks = slices.DeleteFunc(l.tasks, task.isLeftOut)
	return l, nil
}

func isYAML(path string) bool { return lowerExt(path) == ".yaml" || lowerExt(path) == ".yml" }

func (l *taskList) warn(text string) { l.warnings = append(l.warnings, text) }

func (l *taskList) progress() *progress {
	return &progress{Done: len(l.tasks) - len(keepIf(l.tasks, task.unfinished)), Total: len(l.tasks)}
}

// showsTasks tells a list from a JSON file of data, in which no entry says how it stands.
func (l *taskList) showsTasks() bool { return l.markdown || l.hasStates || hasLoopName(l.path) }

// owed counts the tasks that must still be done.
func (l *taskList) owed() int {
	return len(keepIf(l.tasks, func(t task) bool { return t.unfinished() && !t.Optional }))
}

// next gives the task to work on, other than those whose keys are set aside. Its
// State is empty if there is none.
func (l *taskList) next(aside map[string]bool) task {
	done := l.doneByName()
	isUnmet := func(name string) bool {
		if _, isTask := done[name]; !isTask { // Task Master's 3.2 is a part of task 3.
			name, _, _ = strings.Cut(name, ".")
		}
		return !done[name]
	}
	var best task
	for _, t := range l.tasks {
		if t.State != taskOpen || aside[t.key] || slices.ContainsFunc(t.needs, isUnmet) {
			continue
		}
		isMoreUrgent := t.Optional == best.Optional && t.phase == best.phase && t.priority < best.priority
		if best.State == "" || best.Optional && !t.Optional || isMoreUrgent {
			best = t
		}
	}
	return best
}

// doneByName says, for each id and title, whether every task that has it is done.
// A cancelled task will never be, so nothing waits for it.
func (l *taskList) doneByName() map[string]bool {
	done := map[string]bool{}
	for _, t := range slices.Concat(l.leftOut, l.tasks) {
		for _, name := range []string{t.ID, t.Title} {
			if soFar, seen := done[name]; soFar || !seen {
				done[name] = t.State == taskDone || t.State == taskCancelled
			}
		}
	}
	return done
}

func labels(tasks []task) string {
	var names []string
	for _, t := range tasks {
		names = append(names, t.label())
	}
	return abbreviate(names)
}

type progress struct {
	Done  int `json:"done"`
	Total int `json:"total"`
}

func (p *progress) finished() bool { return p.Total > 0 && p.Done == p.Total }

func (p *progress) bar() string {
	if p == nil || p.Total == 0 {
		return ""
	}
	full := 10 * p.Done / p.Total
	return fmt.Sprintf("[%s%s] %d/%d", strings.Repeat("#", full), strings.Repeat("-", 10-full), p.Done, p.Total)
}

var (
	// loopLists are written for loops. A spare list is often prose or wishes, so it counts only where they are missing.
	loopLists  = []string{"prd.json", "feature_list.json", "IMPLEMENTATION_PLAN.md", "fix_plan.md"}
	spareLists = []string{"RALPH_TASK.md", "PRD.md", wishList}
)

const (
	wishList        = "TODO.md"
	listLikePattern = `(?i)(prd|plan|task|todo|feature)s?(list)?([^a-z].*)?\.(md|txt|jsonl?|ya?ml)$`
)

// plainName is a file's name without its folder, or the @ that some put before it.
func plainName(path string) string { return strings.TrimPrefix(filepath.Base(path), "@") }

func isWishList(path string) bool { return plainName(path) == wishList }

func hasLoopName(path string) bool {
	return slices.Contains(loopLists, plainName(path)) || isWishList(path)
}

func soundsLikeList(path string) bool { return re(listLikePattern).MatchString(filepath.Base(path)) }

// A listKind is what a file is worth as a list.
type listKind int

const (
	listAbsent listKind = iota // There is no such file, or it is prose or data.
	listEmpty                  // It has a loop's name, and no tasks yet.
	listFinished
	listOpen
	listBroken // It cannot be read, so it may hold open tasks.
)

func kindOfList(path string) listKind {
	if !exists(path) {
		return listAbsent
	}
	list, err := readTasks(path)
	switch {
	case err != nil && !errors.Is(err, errNoList):
		return listBroken
	case err == nil && list.showsTasks() && list.owed() > 0:
		return listOpen
	case err == nil && list.showsTasks() && len(list.tasks) > 0:
		return listFinished
	case hasLoopName(path):
		return listEmpty
	}
	return listAbsent
}

func owesTasks(path string) bool { return kindOfList(path) == listOpen }

// findList is the first of paths that may have open tasks, or else the first that is finished, or else empty.
func findList(paths []string) string {
	var finished, empty string
	for _, path := range paths {
		switch kindOfList(path) {
		case listOpen, listBroken:
			if finished == "" || !isWishList(path) {
				return path
			}
		case listFinished:
			finished = cmp.Or(finished, path)
		case listEmpty:
			empty = cmp.Or(empty, path)
		}
	}
	return cmp.Or(finished, empty)
}
