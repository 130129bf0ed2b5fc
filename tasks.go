package main

// Task lists in the shapes that people write, and following one through a run.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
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

	key      string // its name, made unique
	phase    int
	priority float64
	needs    []string
	criteria []string // what must hold for it to be done, or its steps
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

	// The names that people give each field, best first, in the spelling of fold.
	listKeys     = []string{"userstories", "stories", "tasks", "features", "items"}
	titleKeys    = []string{"title", "name", "story", "description"}
	doneKeys     = []string{"passes", "passed", "complete", "completed", "tested", "done", "status"}
	blockedKeys  = []string{"blocked", "skip", "skipped"}
	needsKeys    = []string{"dependencies", "dependson", "blockedby", "deps"}
	criteriaKeys = []string{
		"acceptancecriteria", "acceptance", "criteria", "successcriteria", "definitionofdone",
		"steps", "teststeps", "verificationsteps", "teststrategy",
	}
	criterionTextKeys = []string{"text", "description", "criterion", "step", "title", "name"}

	stateWords = map[string]taskState{
		"done": taskDone, "complete": taskDone, "completed": taskDone, "true": taskDone, "yes": taskDone, "1": taskDone,
		"false": taskOpen, "no": taskOpen, "0": taskOpen, "blocked": taskBlocked, "skipped": taskBlocked,
	}
	boxMarks      = map[string]taskState{"x": taskDone, "X": taskDone, "✓": taskDone, "✔": taskDone, "✅": taskDone, "!": taskBlocked}
	priorityWords = map[string]float64{"critical": 0, "high": 1, "medium": 2, "low": 3}
)

func readTasks(path string) (*taskList, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	return parseTasks(path, text)
}

func parseTasks(path, text string) (*taskList, error) {
	l := &taskList{path: path, text: text, tasks: []task{}}
	ext := strings.ToLower(filepath.Ext(path))
	l.markdown = ext == ".md" || ext != ".json" && !re(`^\s*(\{|\[\s*[{\]])`).MatchString(text)
	read := l.readJSON
	if l.markdown {
		read = l.readMarkdown
	}
	if err := read(relative(path)); err != nil {
		return nil, err
	}
	seen := map[string]int{}
	for i, t := range l.tasks {
		seen[t.name()]++
		l.tasks[i].key = fmt.Sprint(t.name(), "#", seen[t.name()])
		if seen[t.name()] == 2 && t.ID != "" {
			l.warnings = append(l.warnings, "the id "+t.ID+" is used more than once")
		}
	}
	return l, nil
}

// readMarkdown fails if a fence or comment that is never closed hides a task.
func (l *taskList) readMarkdown(name string) error {
	const (
		space  = `[\s\p{Zs}\x{fe0f}]*`
		bullet = `(?:[-*+•–]|#+|\d[\d.]*[.)])`
		box    = `^[\s\p{Zs}>]*` + bullet + space + `[*_]*\[` + space + `([xX]|[^\]\d\s\p{Zs}\pL]?)` + space + `\](?:[*_]+\s)?([^(].*)`
	)
	var code fence
	commented, hidden := false, 0
	for i, line := range strings.Split(printable(l.text), "\n") {
		if commented || code.holds(line) {
			commented = commented && !strings.Contains(line, "-->")
			if !commented && code == "" {
				hidden = 0
			} else if hidden == 0 && re(box).MatchString(line) {
				hidden = i + 1
			}
			continue
		}
		if strings.Contains(line, "<!--") {
			line = re("`[^`]*`|<!--.*?-->|<!--.*").ReplaceAllStringFunc(line, func(part string) string {
				commented = part[0] == '<' && !strings.HasSuffix(part, "-->")
				return when(part[0] == '`', part)
			})
		}
		if m := re(box).FindStringSubmatch(line); m != nil && oneLine(m[2]) != "" {
			l.tasks = append(l.tasks, task{State: cmp.Or(boxMarks[m[1]], taskOpen), Title: oneLine(m[2])})
		}
	}
	switch {
	case hidden > 0:
		return fmt.Errorf("%s: line %d: this task is in a code fence or comment that is never closed\nhint: close it", name, hidden)
	case len(l.tasks) == 0:
		return fmt.Errorf("%s: %w: it has no checkboxes\nhint: write each task as - [ ] something to do", name, errNoList)
	}
	return nil
}

func (l *taskList) readJSON(name string) error {
	var root any
	if err := parseJSON(name, either(blank(l.text), "null", l.text), &root); err != nil {
		return err
	}
	if found, err := l.addList(root, 0); err != nil || !found {
		return fmt.Errorf("%s: %w\nhint: it needs an array of objects under userStories, tasks or features", name, cmp.Or(err, errNoList))
	}
	l.branch = scalar(fields(root)["branchname"])
	return nil
}

// fields gives a JSON object's members by names without case, dashes or underscores.
func fields(value any) map[string]any {
	object, _ := value.(map[string]any)
	folded := make(map[string]any, len(object))
	for _, key := range slices.Sorted(maps.Keys(object)) {
		folded[fold(key)] = object[key]
	}
	return folded
}

var unmark = strings.NewReplacer("_", "", "-", "", " ", "")

func fold(word string) string { return unmark.Replace(strings.ToLower(word)) }

// scalar gives a string, number or truth value as one line of text.
func scalar(value any) string {
	switch v := value.(type) {
	case string:
		return oneLine(v)
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case bool:
		return strconv.FormatBool(v)
	}
	return ""
}

// addList finds the tasks in a document or in one of its phases.
func (l *taskList) addList(value any, phase int) (found bool, err error) {
	entries, found := value.([]any)
	object := fields(value)
	for _, key := range listKeys {
		list, ok := object[key].([]any)
		// A list of plain words, such as "features": ["fast"], is prose.
		if ok && len(entries) == 0 && (len(list) == 0 || slices.ContainsFunc(list, func(e any) bool { return len(fields(e)) > 0 })) {
			entries, found = list, true
		}
	}
	for i, entry := range entries {
		if _, ok := entry.(map[string]any); !ok {
			return false, fmt.Errorf("entry %d of the list is not an object", i+1)
		}
		l.addTask(fields(entry), phase)
	}
	phases, _ := object["phases"].([]any)
	for i := 0; i < len(phases) && len(entries) == 0 && err == nil; i++ {
		var more bool
		more, err = l.addList(phases[i], len(l.tasks))
		found = found || more
	}
	return found, err
}

func (l *taskList) addTask(f map[string]any, phase int) {
	t := task{ID: scalar(f["id"]), State: stateOf(f), phase: phase, priority: math.Inf(1)}
	for _, key := range titleKeys {
		t.Title = cmp.Or(t.Title, scalar(f[key]))
	}
	if passes := stateWord(f["passes"]); passes != "" && f["status"] != nil && (passes == taskDone) != (stateWord(f["status"]) == taskDone) {
		l.warnings = append(l.warnings, t.name()+": passes and status disagree, and passes counts")
	}
	priority := strings.ToLower(scalar(f["priority"]))
	if n, ok := priorityWords[priority]; ok {
		t.priority = n
	} else if n, err := strconv.ParseFloat(strings.TrimPrefix(priority, "p"), 64); err == nil {
		t.priority = n
	}
	for _, key := range needsKeys {
		list, _ := f[key].([]any)
		for _, need := range append(list, f[key]) {
			if name := cmp.Or(scalar(need), scalar(fields(need)["id"])); name != "" && fold(name) != "none" {
				t.needs = append(t.needs, name)
			}
		}
	}
	t.criteria = criteriaOf(f)
	t.Title = cmp.Or(t.Title, when(t.ID == "", fmt.Sprint("task ", len(l.tasks)+1)))
	l.tasks = append(l.tasks, t)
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

// asList takes a value that is no list for a list of one.
func asList(value any) []any {
	if list, ok := value.([]any); ok {
		return list
	}
	return []any{value}
}

// firstScalar gives the text of the first of the keys that has any.
func firstScalar(f map[string]any, keys []string) string {
	for _, key := range keys {
		if text := scalar(f[key]); text != "" {
			return text
		}
	}
	return ""
}

func stateWord(value any) taskState { return stateWords[fold(scalar(value))] }

// stateOf reads a task's fields. Any of them can say that it is done, unless passes is there.
func stateOf(f map[string]any) taskState {
	reason, _ := f["blockedreason"].(string)
	isDone := func(key string) bool { return stateWord(f[key]) == taskDone }
	isTrue := func(key string) bool { return fold(scalar(f[key])) == "true" }
	switch passes := stateWord(f["passes"]); {
	case passes == taskDone, passes == "" && slices.ContainsFunc(doneKeys, isDone):
		return taskDone
	case passes == taskBlocked, stateWord(f["status"]) == taskBlocked, slices.ContainsFunc(blockedKeys, isTrue), !blank(reason):
		return taskBlocked
	}
	return taskOpen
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

// next is the task to work on. Its State is empty if there is none.
func (l *taskList) next(aside map[string]bool) (best task) {
	met := map[string]bool{}
	for _, t := range l.tasks {
		for _, name := range []string{t.ID, t.Title} {
			was, seen := met[name]
			met[name] = t.State == taskDone && (was || !seen)
		}
	}
	for _, t := range l.tasks {
		ready := t.State == taskOpen && !aside[t.key] && !slices.ContainsFunc(t.needs, func(name string) bool { return !met[name] })
		if ready && (best.State == "" || t.phase == best.phase && t.priority < best.priority) {
			best = t
		}
	}
	return best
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
