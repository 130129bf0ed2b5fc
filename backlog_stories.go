package main

// Adding to an item's prd.json, and keeping the rest of it as it is.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
)

const (
	wreckitStories = "user_stories"
	reviewStory    = "Address the review: " // begins the title of each story that the critic adds
)

type storyFile struct {
	item    *item
	prd     object
	key     string // that the stories are under; empty if there is none that can be added to
	stories []json.RawMessage
}

func readStories(it *item) *storyFile {
	const listOfObjects = `^\[\s*\{`
	f := &storyFile{item: it}
	f.prd, _ = readObject(it.path("prd.json"))
	for _, name := range listKeys {
		for _, m := range f.prd {
			if fold(m.key) == name && re(listOfObjects).Match(m.value) && json.Unmarshal(m.value, &f.stories) == nil {
				f.key = m.key
				return f
			}
		}
	}
	return f
}

// A story has the keys that are needed to find ralph's own stories again.
type story struct {
	Title    string
	Criteria []string `json:"acceptance_criteria"`
}

// openRevisions gives the stories that revise wrote and that are not done.
func (f *storyFile) openRevisions() (open []story) {
	for _, entry := range f.stories {
		var s story
		var value any
		json.Unmarshal(entry, &s)
		json.Unmarshal(entry, &value)
		if strings.HasPrefix(s.Title, revisionStory) && stateOf(fields(value)) != taskDone {
			open = append(open, s)
		}
	}
	return open
}

// feedback is what the open revisions ask for, as a prompt gives it.
func (f *storyFile) feedback() string {
	var parts []string
	for _, s := range f.openRevisions() {
		parts = append(parts, s.Criteria...)
	}
	return strings.Join(parts, "\n\n")
}

// rejections counts the critic's stories since the last revision, since each revision has its own chances.
func (f *storyFile) rejections() (n int) {
	for _, entry := range f.stories {
		var s story
		json.Unmarshal(entry, &s)
		if strings.HasPrefix(s.Title, revisionStory) {
			n = 0
		} else if strings.HasPrefix(s.Title, reviewStory) {
			n++
		}
	}
	return n
}

// addOnce adds a revision, unless the very same is open. A clone that did not build the item has no prd.json.
func (f *storyFile) addOnce(title string, criteria []string) error {
	if slices.ContainsFunc(f.openRevisions(), func(s story) bool { return slices.Equal(s.Criteria, criteria) }) {
		return nil
	}
	if path := f.item.path("prd.json"); f.key == "" && exists(path) {
		return fmt.Errorf("a story cannot be added to %s\nhint: it needs a list under \"user_stories\"", relative(path))
	}
	if f.key == "" {
		f.key = wreckitStories
		f.prd = f.heading()
	}
	return f.add(title, criteria...)
}

func (f *storyFile) finishAll() error {
	if f.key == "" {
		return nil
	}
	for i, entry := range f.stories {
		o, _ := parseObject(entry)
		if holds[bool](o, "passes") {
			o = o.with(field("passes", true))
		}
		f.stories[i] = encode(o.with(field("status", "done")), "")
	}
	return f.save()
}

// heading has the keys that wreckit requires beside the stories.
func (f *storyFile) heading() object {
	return object{field("schema_version", 1), field("id", f.item.id), field("branch_name", f.item.Branch)}
}

// freeID gives an id that the file does not have.
func (f *storyFile) freeID(n int) string {
	text := string(encode(f.stories, ""))
	for strings.Contains(text, fmt.Sprintf(`"US-%03d"`, n)) {
		n++
	}
	return fmt.Sprintf("US-%03d", n)
}

func (f *storyFile) save() error {
	return writeFile(f.item.path("prd.json"), encode(f.prd.with(field(f.key, f.stories)), "  "), 0o644)
}

// fitForWreckit gives the file the keys and types that wreckit requires, and changes no story's meaning.
func (f *storyFile) fitForWreckit() error {
	list, err := f.item.stories()
	if err != nil || len(list.tasks) != len(f.stories) || f.key == "" {
		return nil // The loop reports a list that it cannot read.
	}
	before := encode(f.prd, "")
	last := 4.0 // A story with no priority comes last.
	for _, t := range list.tasks {
		if !math.IsInf(t.priority, 0) {
			last = max(last, t.priority)
		}
	}
	for i, t := range list.tasks {
		t.ID = cmp.Or(t.ID, f.freeID(i+1))
		t.priority = min(t.priority, last)
		f.stories[i] = encode(asWreckitStory(f.stories[i], t), "")
	}
	f.prd = slices.DeleteFunc(f.prd, func(m member) bool { return m.key == f.key && m.key != wreckitStories })
	f.key = wreckitStories
	f.prd = f.prd.with(f.heading()...).with(field(f.key, f.stories))
	if bytes.Equal(encode(f.prd, ""), before) {
		return nil
	}
	return f.save()
}

// asWreckitStory sets the keys of a story that are missing or have another type, from how ralph reads it.
func asWreckitStory(entry json.RawMessage, t task) object {
	o, _ := parseObject(entry)
	if !holds[string](o, "id") {
		o = o.with(field("id", t.ID))
	}
	if !holds[string](o, "title") {
		o = o.with(field("title", t.Title))
	}
	if !holds[[]string](o, "acceptance_criteria") {
		o = o.with(field("acceptance_criteria", append([]string{}, t.criteria...)))
	}
	if !holds[float64](o, "priority") {
		o = o.with(field("priority", t.priority))
	}
	if i := slices.IndexFunc(o, func(m member) bool { return m.key == "notes" }); !holds[string](o, "notes") {
		notes := ""
		if i >= 0 && string(o[i].value) != "null" {
			notes = oneLine(string(o[i].value))
		}
		o = o.with(field("notes", notes))
	}
	if t.State == taskDone {
		return o.with(field("status", "done"))
	}
	if t.State == taskBlocked { // wreckit has no such status.
		o = o.with(field("blocked", true))
	}
	return o.with(field("status", "pending"))
}

// holds reports whether an object has a value of type T under this very key.
func holds[T any](o object, key string) bool {
	return slices.ContainsFunc(o, func(m member) bool {
		var value *T
		return m.key == key && json.Unmarshal(m.value, &value) == nil && value != nil
	})
}

// add writes the file with one more story, in wreckit's form.
func (f *storyFile) add(title string, criteria ...string) error {
	f.stories = append(f.stories, encode(object{
		field("id", f.freeID(len(f.stories)+1)),
		field("title", title),
		field("acceptance_criteria", criteria),
		field("priority", 1),
		field("status", "pending"),
		field("notes", ""),
	}, ""))
	return f.save()
}
