package main

// What has changed between two snapshots or two commits.

import (
	"path/filepath"
	"slices"
	"strings"
)

// diaries are the files in which agents take notes. Writing one is no progress.
var diaries = []string{"progress.txt", ".agent/NOTES.md", ".agent/STATUS.md"}

// isDiary takes a path that is absolute, or relative to the top.
func (r *repo) isDiary(path string) bool {
	path = pathFrom(r.top, path)
	for _, diary := range diaries {
		dir, ok := strings.CutSuffix(path, "/"+diary)
		if !ok {
			continue
		}
		for _, home := range append([]string{r.top}, r.diaryDirs...) {
			if dir == home || dir == filepath.Join(home, ".ralph") {
				return true
			}
		}
	}
	return false
}

// changes lists what differs between two snapshots, diaries apart.
func (r *repo) changes(a, b snapshot) ([]string, error) {
	paths := differing(a.Files, b.Files)
	committed, err := r.committedChanges(a.Head, b.Head)
	for _, change := range committed {
		paths = append(paths, change.path)
	}
	return slices.DeleteFunc(paths, r.isDiary), err
}

// A blobChange has a file's object ids in two commits. One is empty if the file is not there.
type blobChange struct{ path, old, new string }

// committedChanges lists the files that differ between two commits. An empty
// name stands for the time before the first commit.
func (r *repo) committedChanges(from, to string) ([]blobChange, error) {
	if from == to {
		return nil, nil
	}
	if from == "" {
		from = emptyTree(to)
	}
	if to == "" {
		to = emptyTree(from)
	}
	out, err := r.git("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", from, to, "--")
	if err != nil {
		return nil, err
	}
	var changes []blobChange
	for entry := range slices.Chunk(splitZ(out), 2) {
		fields := strings.Fields(entry[0]) // two modes, two ids and a letter
		if len(entry) == 2 && len(fields) == 5 {
			changes = append(changes, blobChange{entry[1], objectID(fields[2]), objectID(fields[3])})
		}
	}
	return changes, nil
}

// objectID turns the zeros that git prints for a missing object into nothing.
func objectID(printed string) string {
	if strings.Trim(printed, "0") == "" {
		return ""
	}
	return printed
}

// emptyTree is the id that git knows in every repository whose ids are as long as this one.
func emptyTree(id string) string {
	const (
		bySHA1   = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
		bySHA256 = "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321"
	)
	if len(id) == len(bySHA256) {
		return bySHA256
	}
	return bySHA1
}
