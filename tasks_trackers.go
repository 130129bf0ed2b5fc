package main

// The files of two issue trackers: Task Master's tagged tasks.json, and beads' JSON Lines.

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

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
	chosen := tags[0]
	for _, tag := range []string{"master", currentTag(l.path)} {
		if slices.Contains(tags, tag) {
			chosen = tag
		}
	}
	isOpen := func(entry any) bool { return stateOf(fields(entry)) == taskOpen }
	others := keepIf(tags, func(tag string) bool {
		entries, _ := taskEntries(members[tag])
		return tag != chosen && slices.ContainsFunc(entries, isOpen)
	})
	if len(others) > 0 {
		l.warn("only the tag " + oneLine(chosen) + " is read, and there are open tasks under " + some(others))
	}
	return l.addList(members[chosen], 0)
}

// currentTag reads .taskmaster/state.json, which lies above the list's folder.
func currentTag(list string) string {
	var state struct{ CurrentTag string }
	readJSON(filepath.Join(filepath.Dir(list), "../state.json"), &state) // Without it, the tag is master.
	return state.CurrentTag
}

// isJSONLines goes by the file's ending, or else by a whole object on the first of several lines.
func isJSONLines(path, text string) bool {
	if slices.Contains([]string{".jsonl", ".ndjson"}, extension(path)) {
		return true
	}
	line, rest, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return extension(path) != ".json" && strings.HasPrefix(rest, "{") && json.Valid([]byte(line))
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
		if kind := scalar(entry["_type"]); kind != "" && kind != "issue" { // beads exports its memories too.
			continue
		}
		if err := l.addTask(fields(entry), 0); err != nil {
			return err
		}
	}
	return nil
}
