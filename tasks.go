package main

// Task lists in the shapes that people write, and following one through a run.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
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
}

func (t task) name() string  { return cmp.Or(t.ID, t.Title) }
func (t task) label() string { return clip(join(" ", t.ID, t.Title), 300) }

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
	listKeys    = []string{"userstories", "stories", "tasks", "features", "items"}
	titleKeys   = []string{"title", "name", "story", "description"}
	doneKeys    = []string{"passes", "passed", "complete", "completed", "tested", "done"}
	blockedKeys = []string{"blocked", "skip", "skipped"}
	needsKeys   = []string{"dependencies", "dependson", "blockedby", "deps"}
	stateWords  = map[string]taskState{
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
	var root any
	if l.markdown {
		if err := l.addBoxes(text); err != nil {
			return nil, err
		} else if len(l.tasks) == 0 {
			return nil, fmt.Errorf("%s: %w: it has no checkboxes\nhint: write each task as - [ ] something to do", relative(path), errNoList)
		}
	} else if err := parseJSON(relative(path), cmp.Or(strings.TrimRight(text, " \t\n"), "null"), &root); err != nil {
		return nil, err
	} else if found, err := l.addList(root, 0); err != nil || !found {
		return nil, fmt.Errorf("%s: %w\nhint: it needs an array of objects under userStories, tasks or features", relative(path),
			cmp.Or(err, errNoList))
	}
	l.branch = scalar(fields(root)["branchname"])
	seen := map[string]int{}
	for i, t := range l.tasks {
		if seen[t.name()]++; seen[t.name()] == 2 && t.ID != "" {
			l.warnings = append(l.warnings, "the id "+t.ID+" is used more than once")
		}
		l.tasks[i].key = fmt.Sprint(t.name(), "#", seen[t.name()])
	}
	return l, nil
}

// addBoxes fails if a fence or comment that is never closed hides a task.
func (l *taskList) addBoxes(text string) error {
	const box = `^[\s\p{Zs}>]*(?:[-*+•–]|\d+[.)])[\s\p{Zs}]*\[[\s\p{Zs}]*([xX✓✔✅!~/>?-]?)[\s\p{Zs}\x{fe0f}]*\]([^(].*)`
	var code fence
	commented, hidden := false, 0
	for i, line := range strings.Split(printable(text), "\n") {
		if commented || code.holds(line) {
			if commented = commented && !strings.Contains(line, "-->"); !commented && code == "" {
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
	if hidden > 0 {
		return fmt.Errorf("%s: line %d: this task is in a code fence or comment that is never closed\nhint: close it", relative(l.path), hidden)
	}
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
	t := task{ID: scalar(f["id"]), phase: phase, priority: math.Inf(1)}
	for _, key := range titleKeys {
		t.Title = cmp.Or(t.Title, scalar(f[key]))
	}
	word := func(key string) taskState { return stateWords[fold(scalar(f[key]))] }
	for _, key := range doneKeys {
		if t.State == "" || t.State == taskOpen && word("passes") == "" && word(key) != "" {
			t.State = word(key)
		}
	}
	status := word("status")
	if passes := word("passes"); passes != "" && f["status"] != nil && (passes == taskDone) != (status == taskDone) {
		l.warnings = append(l.warnings, t.name()+": passes and status disagree, and passes counts")
	} else if passes == "" && status == taskDone {
		t.State = taskDone
	}
	reason, _ := f["blockedreason"].(string)
	held := status == taskBlocked || oneLine(reason) != "" || slices.ContainsFunc(blockedKeys, func(key string) bool { return fold(scalar(f[key])) == "true" })
	if t.State = cmp.Or(t.State, taskOpen); held && t.State == taskOpen {
		t.State = taskBlocked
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
	t.Title = cmp.Or(t.Title, when(t.ID == "", fmt.Sprint("task ", len(l.tasks)+1)))
	l.tasks = append(l.tasks, t)
}

func (l *taskList) progress() *progress {
	p := &progress{Total: len(l.tasks)}
	for _, t := range l.tasks {
		if t.State == taskDone {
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

// mentioned lists the places of the lists that a prompt names, in its order.
func mentioned(prompt, promptDir string) (paths []string) {
	names := strings.ReplaceAll(strings.Join(listNames, "|"), ".", `\.`)
	for line := range strings.Lines(prompt) {
		if !slices.ContainsFunc(listNames, func(name string) bool { return strings.Contains(line, name) }) {
			continue
		}
		for _, m := range re(`(?:^|[^\w./-])((?:[\w./-]*/)?(`+names+`))\b`).FindAllStringSubmatch(line, -1) {
			for _, path := range []string{m[1], filepath.Join(promptDir, m[2]), ".ralph/" + m[2], ".agent/" + m[2]} {
				if path = absolute(path); !slices.Contains(paths, path) && len(paths) < 100 {
					paths = append(paths, path)
				}
			}
		}
	}
	return paths
}

// findList is the first of paths that holds a list, or else the first that exists.
func findList(paths []string) (found string) {
	for _, path := range paths {
		if _, err := readTasks(path); err == nil || exists(path) && !errors.Is(err, errNoList) {
			return path
		} else if exists(path) {
			found = cmp.Or(found, path)
		}
	}
	return found
}

// A tracker follows a list through a run. The zero tracker follows none.
type tracker struct {
	places   []string // where the list may be, or appear
	required bool     // it was named outright
	out      *printer
	trusted  func(path string) error
	keep     func(text string) // if set, gets each new version

	path    string
	list    *taskList // as last read well
	lost    []task    // open tasks that vanished
	aside   map[string]bool
	tries   int
	current task
	warned  map[string]bool
}

// A standing is what a list says of the work. See evidence.
type standing struct{ finished, open, stuck, fault string }

func (t *tracker) begin(lenient bool) error {
	t.aside, t.warned = map[string]bool{}, map[string]bool{}
	if t.path = findList(t.places); t.required {
		t.path = t.places[0]
	}
	if t.path == "" || lenient {
		return nil
	}
	_, err := readTasks(t.path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("no task list %s\nhint: ralph prd or ralph plan writes one", relative(t.path))
	} else if errors.Is(err, errNoList) && !t.required {
		err = nil
	}
	return cmp.Or(t.trusted(t.path), err)
}

func (t *tracker) warn(text string) {
	if !t.warned[text] {
		t.warned[text] = true
		t.out.warn("%s", text)
	}
}

// update reads the list again, after an iteration if ran.
func (t *tracker) update(ran bool, attempts int) (s standing) {
	if t.list == nil && !t.required {
		if t.path = findList(t.places); t.path == "" {
			return s
		}
	}
	list, err := readTasks(t.path)
	if err = cmp.Or(t.trusted(t.path), err); errors.Is(err, errNoList) && (t.list == nil || t.list.markdown) {
		t.warn(firstLine(err) + ", so it gates nothing")
		t.list, t.current = nil, task{}
		return s
	} else if errors.Is(err, fs.ErrNotExist) {
		return standing{fault: "the task list " + relative(t.path) + " has been deleted, and must be restored"}
	} else if err != nil {
		return standing{fault: "the task list cannot be read: " + firstLine(err)}
	}
	if len(list.warnings) > 0 {
		t.warn(relative(t.path) + ": " + some(list.warnings))
	}
	if t.keep != nil && (t.list == nil || t.list.text != list.text) {
		t.keep(list.text)
	}
	if t.list != nil && t.advance(list) {
		t.tries = 0
	} else if ran && t.current.State != "" {
		if t.tries++; t.tries == attempts {
			t.aside[t.current.key], t.tries = true, 0
			t.out.say("setting %s aside: no task was finished in %s", t.current.label(), count(attempts, "iteration"))
		}
	}
	t.list, t.current = list, list.next(t.aside)
	p := t.progress()
	s.finished = when(p.Total > 0 && p.Done == p.Total, fmt.Sprintf("all of %s is finished", relative(t.path)))
	s.open = when(p.Done < p.Total, fmt.Sprintf("%d of %s not finished", p.Total-p.Done, count(p.Total, "task")))
	s.stuck = when(s.open != "" && t.current.State == "" && len(t.lost) == 0, "no task can be worked on: "+t.remaining())
	s.fault = when(len(t.lost) > 0, "open tasks were removed from the list, and must be put back: "+labels(t.lost))
	return s
}

// advance compares the list with its last reading, and reports whether a task
// was finished or pruned.
func (t *tracker) advance(list *taskList) bool {
	open, present, fresh := map[string]bool{}, map[string]bool{}, 0
	before := slices.DeleteFunc(slices.Concat(t.lost, t.list.tasks), func(x task) bool { return x.State == taskDone })
	for _, x := range before {
		open[x.key] = true
	}
	finished := list.progress().Done > t.list.progress().Done
	for _, x := range list.tasks {
		if present[x.key] = true; x.State != taskDone && !open[x.key] {
			fresh++
		}
		finished = finished || x.State == taskDone && open[x.key]
	}
	gone := slices.DeleteFunc(before, func(x task) bool { return present[x.key] })
	pruned := len(gone) > fresh
	if t.lost = nil; pruned && !list.markdown {
		t.lost = gone
	} else if pruned && len(list.tasks) < len(t.list.tasks) {
		t.out.say("pruned from the plan: %s", labels(gone))
	}
	return finished || pruned && list.markdown
}

func (t *tracker) progress() *progress {
	if t.list == nil {
		return nil
	}
	p := t.list.progress()
	p.Total += len(t.lost)
	return p
}

func labels(tasks []task) string {
	var names []string
	for _, t := range tasks {
		names = append(names, t.label())
	}
	return some(names)
}

// remaining names the unfinished tasks, and what holds each up.
func (t *tracker) remaining() string {
	var names []string
	for _, x := range slices.Concat(cmp.Or(t.list, &taskList{}).tasks, t.lost) {
		why := cmp.Or(when(x.State == taskBlocked, "blocked"), when(t.aside[x.key], "set aside"), when(len(x.needs) > 0, "needs "+some(x.needs)), "open")
		if x.State != taskDone {
			names = append(names, fmt.Sprintf("%s (%s)", clip(x.label(), 60), why))
		}
	}
	return some(names)
}

func (t *tracker) note(seenAs func(string) string) string {
	p := t.progress()
	if p == nil {
		return ""
	}
	aside := labels(slices.DeleteFunc(slices.Clone(t.list.tasks), func(x task) bool { return !t.aside[x.key] || x.State == taskDone }))
	return join("\n", fmt.Sprintf("The task list is %s, with %d of %d done.", seenAs(t.path), p.Done, p.Total),
		when(t.current.State != "", "Next task: "+t.current.label()), when(aside != "", "Set aside, so leave alone: "+aside))
}

func (c *cli) tasks() error {
	path := c.listPath()
	if len(c.words) > 0 {
		path = c.words[0]
	}
	list, err := readTasks(path)
	if path == "" || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("no task list %s\nhint: name a file, or write one with ralph prd or ralph plan", cmp.Or(path, "here"))
	} else if err != nil {
		return err
	}
	if len(list.warnings) > 0 {
		c.out.warn("%s: %s", relative(path), some(list.warnings))
	}
	var text []byte
	for _, t := range list.tasks {
		text = fmt.Appendf(text, "%s\t%s\t%s\n", t.State, t.ID, t.Title)
	}
	if p := list.progress(); c.o.json {
		text = encode(struct {
			File  string   `json:"file"`
			Total int      `json:"total"`
			Done  int      `json:"done"`
			Next  nullable `json:"next"`
			Tasks []task   `json:"tasks"`
		}{relative(path), p.Total, p.Done, nullable(list.next(nil).name()), list.tasks}, "")
	}
	console.write(os.Stdout, text)
	return nil
}

// A nullable is a string that JSON has as null when it is empty.
type nullable string

func (s nullable) MarshalJSON() ([]byte, error) {
	if s == "" {
		return json.Marshal(nil)
	}
	return encode(string(s), ""), nil
}
