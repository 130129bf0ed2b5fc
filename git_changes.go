package main

// What has changed between two snapshots or two commits.

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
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
	for _, entry := range parseRawDiff(out) {
		changes = append(changes, blobChange{entry.path, objectID(entry.oldID), objectID(entry.newID)})
	}
	return changes, nil
}

// A diffEntry is one file in the output of git's --raw -z --no-renames.
type diffEntry struct{ path, oldMode, newMode, oldID, newID string }

func parseRawDiff(out string) (entries []diffEntry) {
	for pair := range slices.Chunk(splitZ(out), 2) {
		fields := strings.Fields(strings.TrimLeft(pair[0], "\n:"))
		if len(pair) == 2 && len(fields) == 5 {
			entries = append(entries, diffEntry{pair[1], fields[0], fields[1], fields[2], fields[3]})
		}
	}
	return entries
}

// logChanges lists what each of the commits that these arguments of git log select has changed.
func (r *repo) logChanges(selection ...string) ([]diffEntry, error) {
	args := []string{"log", "--format=", "--raw", "-z", "-m", "--root", "--no-abbrev", "--no-renames",
		"--no-show-signature", "--ignore-submodules=none"}
	out, err := r.git(slices.Concat(args, selection, []string{"--"})...)
	return parseRawDiff(out), err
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

// noteHistory marks the commits that exist now as not this run's.
func (r *repo) noteHistory() {
	if r.isGit() {
		out, _ := r.git("for-each-ref", "--format=^%(objectname)", "refs/heads", "refs/remotes")
		r.history = strings.Fields(out)
	}
}

// clockSkew allows for a sandbox whose clock is behind, when commits are picked by their dates.
const clockSkew = 10 * time.Minute

// newCommits lists, oldest first, what was committed between two heads. Commits
// that were only checked out or pulled are left out.
func (r *repo) newCommits(from, to string) []string {
	if from == to || to == "" {
		return nil
	}
	revisions := append([]string{to}, r.history...)
	if from != "" {
		revisions = append(revisions, "^"+from)
	}
	since := fmt.Sprint("--max-age=", startTime.Add(-clockSkew).Unix())
	out, _ := r.gitWith(strings.Join(revisions, "\n")+"\n",
		"rev-list", "--reverse", "--first-parent", "--parents", "--ignore-missing", since, "--stdin")
	var commits []string
	for line := range strings.Lines(out) {
		commits = append(commits, first(strings.Fields(line)))
	}
	// Coming back to a line of work that was left must not count its commits twice.
	if len(commits) > 0 && from != "" && !strings.Contains(out, from) {
		r.history = append(r.history, "^"+from)
	}
	return commits
}
