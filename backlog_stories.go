package main

// Adding to an item's prd.json, and keeping the rest of it as it is.

import (
	"encoding/json"
	"fmt"
	"strings"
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

// add writes the file with one more story, in wreckit's form.
func (f *storyFile) add(title string, criteria ...string) error {
	text := f.item.text("prd.json")
	n := len(f.stories) + 1
	for strings.Contains(text, fmt.Sprintf(`"US-%03d"`, n)) {
		n++
	}
	f.stories = append(f.stories, encode(object{
		field("id", fmt.Sprintf("US-%03d", n)),
		field("title", title),
		field("acceptance_criteria", criteria),
		field("priority", 1),
		field("status", "pending"),
		field("notes", ""),
	}, ""))
	return writeFile(f.item.path("prd.json"), encode(f.prd.with(field(f.key, f.stories)), "  "), 0o644)
}
