package main

// Task lists in JSON, whose fields go by many names.

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// These are the names that people give each field, best first, in the spelling of fold.
var (
	listKeys    = []string{"userstories", "stories", "tasks", "features", "items"}
	titleKeys   = []string{"title", "name", "story", "description"}
	doneKeys    = []string{"passes", "passed", "complete", "completed", "tested", "done", "status"}
	blockedKeys = []string{"blocked", "skip", "skipped"}
	needsKeys   = []string{"dependencies", "dependson", "blockedby", "deps"}

	criteriaKeys = []string{
		"acceptancecriteria", "acceptance", "criteria", "successcriteria", "definitionofdone",
		"steps", "teststeps", "verificationsteps", "teststrategy",
	}
	criterionTextKeys = []string{"text", "description", "criterion", "step", "title", "name"}
)

var stateWords = map[string]taskState{
	"done":      taskDone,
	"complete":  taskDone,
	"completed": taskDone,
	"true":      taskDone,
	"yes":       taskDone,
	"1":         taskDone,
	"false":     taskOpen,
	"no":        taskOpen,
	"0":         taskOpen,
	"blocked":   taskBlocked,
	"skipped":   taskBlocked,
}

var priorityWords = map[string]float64{"critical": 0, "high": 1, "medium": 2, "low": 3}

func (l *taskList) readJSON(name string) error {
	var root any
	if !blank(l.text) {
		if err := parseJSON(name, l.text, &root); err != nil {
			return err
		}
	}
	found, err := l.addList(root, 0)
	if err == nil && !found {
		err = errNoList
	}
	if err != nil {
		return fmt.Errorf("%s: %w\nhint: it needs an array of objects under userStories, tasks or features", name, err)
	}
	l.branch = scalar(fields(root)["branchname"])
	return nil
}

// addList adds the tasks of a document or of one of its phases. It reports
// whether there was a list, even an empty one.
func (l *taskList) addList(value any, phase int) (bool, error) {
	entries, found := taskEntries(value)
	for i, entry := range entries {
		if _, ok := entry.(map[string]any); !ok {
			return false, fmt.Errorf("entry %d of the list is not an object", i+1)
		}
		l.addTask(fields(entry), phase)
	}
	if len(entries) > 0 {
		return true, nil
	}

	phases, _ := fields(value)["phases"].([]any)
	for _, inner := range phases {
		// A phase is known by the place of its first task, which no other phase shares.
		foundInner, err := l.addList(inner, len(l.tasks))
		if err != nil {
			return false, err
		}
		found = found || foundInner
	}
	return found, nil
}

// taskEntries gives value itself if it is a list, or else the first list of
// objects that it has under one of listKeys.
func taskEntries(value any) (entries []any, found bool) {
	if list, ok := value.([]any); ok {
		return list, true
	}
	members := fields(value)
	hasFields := func(entry any) bool { return len(fields(entry)) > 0 }
	for _, key := range listKeys {
		list, ok := members[key].([]any)
		// A list of plain words, such as "features": ["fast"], is prose.
		if slices.ContainsFunc(list, hasFields) {
			return list, true
		}
		if ok && len(list) == 0 {
			found = true
		}
	}
	return nil, found
}

func (l *taskList) addTask(f map[string]any, phase int) {
	t := task{
		State:    stateOf(f),
		ID:       scalar(f["id"]),
		Title:    firstScalar(f, titleKeys),
		phase:    phase,
		priority: priorityOf(f),
		needs:    needsOf(f),
		criteria: criteriaOf(f),
	}
	if statesDisagree(f) {
		l.warnings = append(l.warnings, t.name()+": passes and status disagree, and passes counts")
	}
	if t.name() == "" {
		t.Title = fmt.Sprint("task ", len(l.tasks)+1)
	}
	l.tasks = append(l.tasks, t)
}

// stateWord gives the state that a value names, or the empty state.
func stateWord(value any) taskState { return stateWords[fold(scalar(value))] }

// stateOf reads a task's fields. Any of them can say that it is done, unless passes is there.
func stateOf(f map[string]any) taskState {
	passes := stateWord(f["passes"])
	saysDone := func(key string) bool { return stateWord(f[key]) == taskDone }
	if passes == taskDone || (passes == "" && slices.ContainsFunc(doneKeys, saysDone)) {
		return taskDone
	}
	if passes == taskBlocked || stateWord(f["status"]) == taskBlocked {
		return taskBlocked
	}
	isTrue := func(key string) bool { return fold(scalar(f[key])) == "true" }
	reason, _ := f["blockedreason"].(string)
	if slices.ContainsFunc(blockedKeys, isTrue) || !blank(reason) {
		return taskBlocked
	}
	return taskOpen
}

// statesDisagree reports whether a task has both passes and status, and only one says done.
func statesDisagree(f map[string]any) bool {
	passes := stateWord(f["passes"])
	if passes == "" || f["status"] == nil {
		return false
	}
	return (passes == taskDone) != (stateWord(f["status"]) == taskDone)
}

// priorityOf reads 2, "P2" or "medium". A task without a priority comes last.
func priorityOf(f map[string]any) float64 {
	word := strings.ToLower(scalar(f["priority"]))
	if n, ok := priorityWords[word]; ok {
		return n
	}
	if n, err := strconv.ParseFloat(strings.TrimPrefix(word, "p"), 64); err == nil {
		return n
	}
	return math.Inf(1)
}

// needsOf gives the names of the tasks that one depends on.
func needsOf(f map[string]any) (needs []string) {
	for _, key := range needsKeys {
		for _, need := range asList(f[key]) {
			name := cmp.Or(scalar(need), scalar(fields(need)["id"]))
			if name != "" && fold(name) != "none" {
				needs = append(needs, name)
			}
		}
	}
	return needs
}

// criteriaOf gives a task's acceptance criteria and then its steps, each as one line.
func criteriaOf(f map[string]any) (criteria []string) {
	for _, key := range criteriaKeys {
		for _, entry := range asList(f[key]) {
			text := firstScalar(fields(entry), criterionTextKeys)
			if plain, ok := entry.(string); ok {
				text = oneLine(plain)
			}
			if text != "" {
				criteria = append(criteria, text)
			}
		}
	}
	return criteria
}
