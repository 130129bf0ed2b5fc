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
)

type task struct {
	State taskState `json:"state"`
	ID    string    `json:"id"`
	Title string    `json:"title"`

	key      string   // It is the name, made unique within the list.
	phase    int      // Tasks of one phase share it, and priority counts only among them.
	priority float64  // The lowest comes first.
	needs    []string // These ids or titles must be done first.
	criteria []string // These are the acceptance criteria and the steps.
}

func (t task) name() string     { return cmp.Or(t.ID, t.Title) }
func (t task) unfinished() bool { return t.State != taskDone }
func (t task) label() string    { return clip(join(" ", t.ID, t.Title), 300) }

type taskList struct {
	path, branch string
	text         string
	markdown     bool
	tasks        []task
	warnings     []string
}

var (
	listNames = []string{"prd.json", "feature_list.json", "IMPLEMENTATION_PLAN.md", "fix_plan.md", "TODO.md"}
	errNoList = errors.New("no task list")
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
	l := &taskList{path: path, text: text, markdown: isMarkdownList(path, text), tasks: []task{}}
	var err error
	if l.markdown {
		err = l.readMarkdown(relative(path))
	} else {
		err = l.readJSON(relative(path))
	}
	if err != nil {
		return nil, err
	}
	l.assignKeys()
	return l, nil
}

// isMarkdownList goes by the file's ending, and by its text if that says nothing.
func isMarkdownList(path, text string) bool {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".md":
		return true
	case ".json":
		return false
	}
	return !re(jsonStartPattern).MatchString(text)
}

// assignKeys numbers the tasks that share a name, so that each can be followed through a run.
func (l *taskList) assignKeys() {
	seen := map[string]int{}
	for i, t := range l.tasks {
		seen[t.name()]++
		l.tasks[i].key = fmt.Sprint(t.name(), "#", seen[t.name()])
		if seen[t.name()] == 2 && t.ID != "" {
			l.warnings = append(l.warnings, "the id "+t.ID+" is used more than once")
		}
	}
}

func (l *taskList) progress() *progress {
	p := &progress{Total: len(l.tasks)}
	for _, t := range l.tasks {
		if !t.unfinished() {
			p.Done++
		}
	}
	return p
}

// next gives the task to work on, other than those whose keys are set aside. Its
// State is empty if there is none.
func (l *taskList) next(aside map[string]bool) task {
	done := l.doneByName()
	isUnmet := func(name string) bool { return !done[name] }
	var best task
	for _, t := range l.tasks {
		if t.State != taskOpen || aside[t.key] || slices.ContainsFunc(t.needs, isUnmet) {
			continue
		}
		if best.State == "" || (t.phase == best.phase && t.priority < best.priority) {
			best = t
		}
	}
	return best
}

// doneByName says, for each id and title, whether every task that has it is done.
func (l *taskList) doneByName() map[string]bool {
	done := map[string]bool{}
	for _, t := range l.tasks {
		done[t.ID] = true
		done[t.Title] = true
	}
	for _, t := range l.tasks {
		if t.unfinished() {
			done[t.ID] = false
			done[t.Title] = false
		}
	}
	return done
}

func labels(tasks []task) string {
	var names []string
	for _, t := range tasks {
		names = append(names, t.label())
	}
	return some(names)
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
