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
	revisionStory  = "Revise: "             // begins the title of each story that revise adds
)

// A storyFile is an item's prd.json, held so that stories can be added and the rest kept as it is.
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

// A story has the keys of one that ralph adds.
type story struct {
	Title    string
	Criteria []string `json:"acceptance_criteria"`
}

// feedback gives the criteria of the stories that revise has added and that are not done.
func (f *storyFile) feedback() (criteria []string) {
	for _, entry := range f.stories {
		var s story
		var value any
		json.Unmarshal(entry, &s)
		json.Unmarshal(entry, &value)
		if strings.HasPrefix(s.Title, revisionStory) && stateOf(fields(value)) != taskDone {
			criteria = append(criteria, s.Criteria...)
		}
	}
	return criteria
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
	return writeObject(f.item.path("prd.json"), f.prd.with(field(f.key, f.stories)))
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
	notes := oneLine(string(valueOf(o, "notes")))
	if notes == "null" {
		notes = ""
	}
	o = withDefault(o, "id", t.ID)
	o = withDefault(o, "title", t.Title)
	o = withDefault(o, "acceptance_criteria", append([]string{}, t.criteria...))
	o = withDefault(o, "priority", t.priority)
	o = withDefault(o, "notes", notes)

	if t.State == taskDone {
		return o.with(field("status", "done"))
	}
	if t.State == taskBlocked { // wreckit has no such status.
		o = o.with(field("blocked", true))
	}
	return o.with(field("status", "pending"))
}

// withDefault sets a key, unless it already has a value of the same type.
func withDefault[T any](o object, key string, value T) object {
	var held *T
	if json.Unmarshal(valueOf(o, key), &held) == nil && held != nil {
		return o
	}
	return o.with(field(key, value))
}

// add writes the file with one more story, in wreckit's form.
func (f *storyFile) add(s story) error {
	if path := f.item.path("prd.json"); f.key == "" && exists(path) {
		return fmt.Errorf("a story cannot be added to %s\nhint: it needs a list under \"user_stories\"", relative(path))
	}
	if f.key == "" { // A clone that did not build the item has no prd.json.
		f.key = wreckitStories
		f.prd = f.heading()
	}
	f.stories = append(f.stories, encode(object{
		field("id", f.freeID(len(f.stories)+1)),
		field("title", s.Title),
		field("acceptance_criteria", s.Criteria),
		field("priority", 1),
		field("status", "pending"),
		field("notes", ""),
	}, ""))
	return f.save()
}
