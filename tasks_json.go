package main

// Task lists in JSON, whose fields go by many names.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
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

// stateWords has the words for each state, in the spelling of fold.
var stateWords = map[taskState][]string{
	taskDone: {
		"done", "complete", "completed", "passing", "passed", "pass", "closed", "finished", "resolved",
		"true", "yes", "1",
	},
	taskOpen: {
		"open", "todo", "pending", "new", "ready", "backlog", "planned", "queued", "notstarted", "incomplete",
		"inprogress", "started", "doing", "active", "wip", "hooked", "review", "inreview", "failing", "failed", "fail",
		"false", "no", "0",
	},
	taskBlocked:   {"blocked", "skipped"},
	taskCancelled: {"cancelled", "canceled", "wontfix", "won'tfix", "wontdo", "won'tdo", "tombstone"},
	taskDeferred:  {"deferred", "postponed"},
}

var priorityWords = map[string]float64{"critical": 0, "high": 1, "medium": 2, "low": 3}

// hasTooManyValues counts without decoding, which takes a hundred bytes of memory for each {}.
func hasTooManyValues(text string) bool {
	const most = 1_000_000
	values := 0
	inString := false
	for i := 0; i < len(text) && values <= most; i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case !inString && (c == ',' || c == '[' || c == '{'):
			values++
		}
	}
	return values > most
}

func (l *taskList) readJSON(name string) error {
	var root any
	if !blank(l.text) {
		if err := parseJSON(name, l.text, &root); err != nil {
			return err
		}
	}
	found, err := l.addList(root, 0)
	if err == nil && !found {
		found, err = l.addTagged(root)
	}
	if errors.Is(err, errTooLarge) {
		return err
	}
	if err == nil && !found {
		err = errNoList
	}
	if err != nil {
		return fmt.Errorf("%s: %w\nhint: it needs an array of objects under userStories, tasks or features", name, err)
	}
	l.warnOfOtherArrays(root)
	l.branch = scalar(fields(root)["branchname"])
	return nil
}

// warnOfOtherArrays names the arrays beside the list that have open tasks too.
func (l *taskList) warnOfOtherArrays(root any) {
	members, _ := root.(map[string]any)
	isOpen := func(entry any) bool { return stateWord(fields(entry)["passes"]) == taskOpen }
	read, _ := taskEntries(root)
	for _, key := range slices.Sorted(maps.Keys(members)) {
		entries, _ := members[key].([]any)
		if slices.ContainsFunc(entries, isOpen) && fold(key) != "phases" && !reflect.DeepEqual(entries, read) {
			l.warn("the open tasks under " + oneLine(key) + " are not read; move them into the list")
		}
	}
}

// addList adds the tasks of a document or of one of its phases. It reports
// whether there was a list, even an empty one.
func (l *taskList) addList(value any, phase int) (bool, error) {
	entries, found := taskEntries(value)
	for i, entry := range entries {
		if _, ok := entry.(map[string]any); !ok {
			return false, fmt.Errorf("entry %d of the list is not an object", i+1)
		}
		if err := l.addTask(fields(entry), phase); err != nil {
			return false, err
		}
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

func (l *taskList) addTask(f map[string]any, phase int) error {
	if f["status"] == nil && f["state"] != nil {
		f["status"] = f["state"]
	}
	t := task{
		State:    stateOf(f),
		ID:       scalar(f["id"]),
		Title:    firstScalar(f, titleKeys),
		phase:    phase,
		priority: priorityOf(f),
		needs:    needsOf(f),
		criteria: criteriaOf(f),
	}
	if t.name() == "" {
		t.Title = fmt.Sprint("task ", len(l.tasks)+1)
	}
	if statesDisagree(f) {
		l.warn(t.name() + ": passes and status disagree, and passes counts")
	}
	for _, key := range doneKeys {
		word := scalar(f[key])
		l.hasStates = l.hasStates || stateWord(word) != ""
		if word != "" && stateWord(word) == "" && t.State == taskOpen {
			l.warn(fmt.Sprintf("%s: %s %q is not known, and counts as open", t.name(), key, clip(word, 40)))
		}
	}
	return l.add(t)
}

// stateWord gives the state that a value names, or the empty state.
func stateWord(value any) taskState {
	word := fold(scalar(value))
	if word == "" {
		return ""
	}
	for state, words := range stateWords {
		if slices.Contains(words, word) {
			return state
		}
	}
	return ""
}

// stateOf reads a task's fields. Any of them can say that it is done, unless passes is there.
func stateOf(f map[string]any) taskState {
	passes := stateWord(f["passes"])
	saysDone := func(key string) bool { return stateWord(f[key]) == taskDone }
	if passes == taskDone || (passes == "" && slices.ContainsFunc(doneKeys, saysDone)) {
		return taskDone
	}
	for _, state := range []taskState{taskCancelled, taskDeferred, taskBlocked} {
		if passes == state || stateWord(f["status"]) == state {
			return state
		}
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

// priorityOf reads 2, "P2" or "medium". A task without a priority comes last, and so
// does an epic, which is finished by its parts.
func priorityOf(f map[string]any) float64 {
	if scalar(f["issuetype"]) == "epic" {
		return math.Inf(1)
	}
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
			link := fields(need)
			name := cmp.Or(scalar(need), firstScalar(link, []string{"dependsonid", "id"}))
			isLoose := slices.Contains(looseLinks, fold(firstScalar(link, []string{"dependencytype", "type"})))
			if name != "" && fold(name) != "none" && !isLoose {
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
