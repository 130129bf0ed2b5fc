package main

// Task lists: which task comes next, which file is a list, and lists in JSON, whose fields go by many names.
// tasks_markdown.go reads checkboxes.

import (
	"cmp"
	"encoding/json"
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
		t.Title = hide(t.Title) // An agent may have written it.
		seen[t.name()]++
		t.key = fmt.Sprint(t.name(), "#", seen[t.name()])
		l.tasks[i] = t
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

// These are the names that people give each field, best first, in the spelling of fold.
var (
	listKeys    = []string{"userstories", "stories", "tasks", "features", "items"}
	titleKeys   = []string{"title", "name", "story", "description"}
	doneKeys    = []string{"passes", "passed", "complete", "completed", "tested", "done", "status", "state"}
	blockedKeys = []string{"blocked", "skip", "skipped"}
	reasonKeys  = []string{"blockedreason", "blockreason", "skipreason", "reason", "notes"}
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
		"open", "todo", "pending", "new", "ready", "backlog", "planned", "queued", "notstarted", "notdone",
		"incomplete", "inprogress", "started", "doing", "active", "wip", "hooked", "review", "inreview", "failing",
		"failed", "fail", "false", "no", "0",
	},
	taskBlocked:   {"blocked", "skipped"},
	taskCancelled: {"cancelled", "canceled", "wontfix", "won'tfix", "wontdo", "won'tdo", "tombstone"},
	taskDeferred:  {"deferred", "postponed"},
}

var priorityWords = map[string]float64{"critical": 0, "high": 1, "medium": 2, "low": 3}

// checkKeys refuses valid JSON in which an object has a key twice, since decoding keeps only the
// last. The text begins on the given line of the file.
func checkKeys(name, text string, line int) error {
	var objects []map[string]bool
	var start, end int // of the last string
	inString := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
			start, end = end, i
		case inString:
		case c == '{':
			objects = append(objects, map[string]bool{})
		case c == '}':
			objects = objects[:len(objects)-1]
		case c == ':':
			key := text[start+1 : end]
			if folded := fold(key); slices.Contains(doneKeys, folded) { // Passes and passes are one field.
				key = folded
			}
			seen := objects[len(objects)-1]
			if seen[key] {
				return fmt.Errorf("%s: line %d: the key %q is there twice\nhint: keep one, or merge the two",
					name, line+lineAt(text, i)-1, clip(key, 40))
			}
			seen[key] = true
		}
	}
	return nil
}

// readJSON adds the tasks of a whole file, or of a code fence in Markdown.
func (l *taskList) readJSON(name, text string) error {
	var root any
	if !blank(text) {
		if err := parseJSON(name, text, &root); err != nil {
			return err
		}
	}
	if err := checkKeys(name, text, 1); err != nil {
		return err
	}
	if !l.markdown {
		l.branch = scalar(fields(root)["branchname"])
	} else if fields(root)["passes"] != nil { // A fence may hold a single task.
		root = []any{root}
	}

	found, err := l.addList(root, 0)
	if err == nil && !found {
		found, err = l.addTagged(root)
	}
	if err == nil && !found && !l.markdown {
		err = errNoList
	}
	if err != nil {
		return fmt.Errorf("%s: %w\nhint: it needs an array of objects under userStories, tasks or features", name, err)
	}

	// addList has taken its entries out of root, so any open one that is still there was not read.
	if key := unreadKey(root, "the list"); key != "" {
		return fmt.Errorf("%s: the open entries under %s are not in the list\n"+
			"hint: move them into it, or to another file", name, clip(oneLine(key), 40))
	}
	return nil
}

// unreadKey gives the key of an array in value that has an open entry. value itself is under key.
func unreadKey(value any, key string) string {
	switch value := value.(type) {
	case []any:
		for _, entry := range value {
			if isOpenEntry(fields(entry)) {
				return key
			}
			if inner := unreadKey(entry, key); inner != "" {
				return inner
			}
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if inner := unreadKey(value[key], key); inner != "" {
				return inner
			}
		}
	}
	return ""
}

// isOpenEntry leaves out data, which has no state, and a phase or a gate, which is finished by the tasks that it lists.
func isOpenEntry(f map[string]any) bool {
	listsTasks := func(key string) bool {
		list, _ := f[key].([]any)
		return len(list) > 0
	}
	state := stateOf(f)
	return hasState(f) && (state == taskOpen || state == taskBlocked) && !slices.ContainsFunc(listKeys, listsTasks)
}

func hasState(f map[string]any) bool {
	return slices.ContainsFunc(doneKeys, func(key string) bool { return stateWord(f[key]) != "" })
}

// addList moves the tasks of a document or of one of its phases into l. It reports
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
		clear(entries)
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
		found = found || ok && len(list) == 0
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
	if t.name() == "" {
		t.Title = fmt.Sprint("task ", len(l.tasks)+1)
	}
	if t.State == taskBlocked {
		t.Reason = firstScalar(f, reasonKeys)
	}
	l.hasStates = l.hasStates || hasState(f)

	passes := stateWord(f["passes"])
	status := firstScalar(f, []string{"status", "state"})
	if passes != "" && status != "" && (passes == taskDone) != (stateWord(status) == taskDone) {
		l.warn(t.name() + ": passes and status disagree, and passes counts")
	}
	for _, key := range doneKeys {
		word := scalar(f[key])
		if word != "" && stateWord(word) == "" && t.State == taskOpen {
			l.warn(fmt.Sprintf("%s: %s %q is not known, and counts as open", t.name(), key, clip(word, 40)))
		}
	}
	l.tasks = append(l.tasks, t)
}

// stateWord gives the state that a value names, or the empty state.
func stateWord(value any) taskState {
	word := fold(scalar(value))
	for state, words := range stateWords {
		if slices.Contains(words, word) {
			return state
		}
	}
	return ""
}

// stateOf reads a task's fields. Unless passes says that it is done, one must say so and none otherwise.
func stateOf(f map[string]any) taskState {
	if stateWord(f["passes"]) == taskDone {
		return taskDone
	}
	said := map[taskState]bool{}
	for _, key := range doneKeys {
		state := stateWord(f[key])
		if state == "" && (key == "passes" || key == "status" || key == "state") && scalar(f[key]) != "" {
			state = taskOpen // In the other fields, an unknown word may be the date of completion.
		}
		said[state] = true
	}
	isTrue := func(key string) bool { return fold(scalar(f[key])) == "true" }
	hasOpenParts := func(key string) bool { return unreadKey(f[key], key) != "" }
	reason, _ := f["blockedreason"].(string)

	switch {
	case said[taskCancelled]:
		return taskCancelled
	case said[taskDeferred]:
		return taskDeferred
	case said[taskBlocked], slices.ContainsFunc(blockedKeys, isTrue):
		return taskBlocked
	case said[taskDone] && !said[taskOpen] && !slices.ContainsFunc(listKeys, hasOpenParts):
		return taskDone
	case !blank(reason):
		return taskBlocked
	}
	return taskOpen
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
			plain, _ := entry.(string)
			if text := cmp.Or(oneLine(plain), firstScalar(fields(entry), criterionTextKeys)); text != "" {
				criteria = append(criteria, text)
			}
		}
	}
	return criteria
}

// looseLinks are the types of beads' dependencies that hold no task back.
var looseLinks = []string{
	"parentchild", "related", "relatesto", "discoveredfrom", "repliesto", "duplicates", "supersedes", "tracks",
	"causedby", "validates",
}

// addTagged adds the tasks of the tag that Task Master is on, and warns of open tasks under the others.
func (l *taskList) addTagged(root any) (found bool, err error) {
	members, _ := root.(map[string]any)
	tags := keepIf(slices.Sorted(maps.Keys(members)), func(tag string) bool {
		_, isList := fields(members[tag])["tasks"].([]any)
		return isList
	})
	if len(tags) == 0 {
		return false, nil
	}
	var state struct{ CurrentTag string }
	readJSON(filepath.Join(filepath.Dir(l.path), "../state.json"), &state) // Without it, the tag is master.
	chosen := ""
	for _, tag := range []string{"master", state.CurrentTag} {
		if slices.Contains(tags, tag) {
			chosen = tag
		}
	}
	if chosen == "" { // These may not be tags at all, so readJSON judges the others.
		return l.addList(members[tags[0]], 0)
	}

	others := keepIf(tags, func(tag string) bool { return tag != chosen && unreadKey(members[tag], tag) != "" })
	maps.DeleteFunc(members, func(tag string, _ any) bool { return tag != chosen && slices.Contains(tags, tag) })
	if len(others) > 0 {
		l.warn("only the tag " + oneLine(chosen) + " is read, and there are open tasks under " + abbreviate(others))
	}
	return l.addList(members[chosen], 0)
}

func (l *taskList) readJSONLines(name string) error {
	number := 0
	for line := range strings.Lines(l.text) {
		number++
		if blank(line) {
			continue
		}
		var entry map[string]any
		if err := json.Unmarshal([]byte(line), &entry); err != nil || entry == nil {
			return fmt.Errorf("%s: line %d is not a JSON object\nhint: JSON Lines has one whole task on each line",
				name, number)
		}
		if err := checkKeys(name, line, number); err != nil {
			return err
		}
		if kind := scalar(entry["_type"]); kind == "" || kind == "issue" { // beads exports its memories too.
			l.addTask(fields(entry), 0)
		}
	}
	return nil
}
