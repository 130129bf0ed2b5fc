package main

// Telling whether the user's edits are still somewhere, or have been lost.
//
// An edit is the lines that a saved file has and the version beneath it lacks. It
// has survived if half of it is in the file, in a commit, or in a file that is new.

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"
)

// These bound the search for an edit that is no longer in its file.
const (
	mostLinesSought = 100
	mostVersions    = 5       // committed ones of the same file
	mostMovedBytes  = 2 << 20 // of the new files that it may have moved to
	mostMovedEdits  = 50
)

// A lossSearch holds what is known of the repository since a copy was made.
type lossSearch struct {
	repo *repo
	dir  string // the copy's

	head      string
	headBlobs map[string]string // by path
	committed []diffEntry       // since the copy, oldest first
	staged    map[string]diffEntry
	newFiles  []string // since the copy
	newSums   map[string]bool
	newTexts  []string // as wording gives them
	moves     int      // how many edits have been sought in those
}

// findLost gives the files of the copy in dir that hold lost edits.
func findLost(ctx context.Context, r *repo, dir string, files []savedFile) (map[savedFile]bool, error) {
	suspects := slices.DeleteFunc(slices.Clone(files), func(f savedFile) bool {
		saved := filepath.Join(dir, f.name())
		return f.part == savedFiles && r.sum(ctx, saved) == r.sum(ctx, filepath.Join(r.top, f.path))
	})
	if len(suspects) == 0 {
		return nil, context.Cause(ctx)
	}
	s := &lossSearch{repo: r, dir: dir}
	if err := s.survey(ctx, files); err != nil {
		return nil, err
	}
	ids := s.blobIDs(ctx, suspects)
	gone := map[savedFile]bool{}
	for _, f := range suspects {
		if ctx.Err() == nil && !s.isWhole(ctx, f, ids[f]) && !s.survives(ctx, f) {
			gone[f] = true
		}
	}
	return gone, context.Cause(ctx)
}

// survey learns what the repository had when the copy was made, and what it has gained.
func (s *lossSearch) survey(ctx context.Context, files []savedFile) error {
	r := s.repo
	headFile := filepath.Join(s.dir, savedHead)
	head, _ := readFile(headFile)
	if len(head) > 0 && head[0] != '-' {
		s.head = r.resolve(string(head))
	}
	before, err := r.committedChanges("", s.head)
	if err != nil {
		return err
	}
	s.headBlobs = map[string]string{}
	for _, file := range before {
		s.headBlobs[file.path] = file.new
	}

	// A stash is not among these, since nobody would think to look there.
	since := modTime(headFile).Add(-clockSkew).Format(time.RFC3339)
	selection := []string{"--reverse", "--since=" + since, "--ignore-missing", "--branches", "HEAD"}
	if s.head != "" {
		selection = append(selection, "^"+s.head)
	}
	if s.committed, err = r.logChanges(selection...); err != nil {
		return err
	}
	if s.staged, err = r.staged(); err != nil {
		return err
	}

	// The last look will do, since the sandbox that a new one needs may be closed.
	if r.lastLook == nil {
		if _, err := r.snapshot(ctx, nil); err != nil {
			return err
		}
	}
	fresh := maps.Clone(r.lastLook.Files)
	for _, entry := range s.committed {
		fresh[entry.path] = ""
	}
	for _, f := range files {
		delete(fresh, f.path)
	}
	s.newSums = map[string]bool{}
	for _, path := range slices.Sorted(maps.Keys(fresh)) {
		if filepath.IsLocal(path) && s.headBlobs[path] == "" {
			s.newFiles = append(s.newFiles, path)
			s.newSums[r.sum(ctx, filepath.Join(r.top, path))] = true
		}
	}
	return nil
}

// blobIDs gives the id that each regular file would have in git.
func (s *lossSearch) blobIDs(ctx context.Context, files []savedFile) map[savedFile]string {
	var asked []savedFile
	var names strings.Builder
	for _, f := range files {
		name := filepath.Join(s.dir, f.name())
		if info, err := os.Lstat(name); err == nil && info.Mode().IsRegular() && !strings.ContainsAny(name, "\r\n") {
			asked = append(asked, f)
			names.WriteString(name + "\n")
		}
	}
	out, _ := s.repo.host(ctx, names.String(), "hash-object", "--no-filters", "--stdin-paths")
	ids := map[savedFile]string{}
	if printed := strings.Fields(out); len(printed) == len(asked) {
		for i, f := range asked {
			ids[f] = printed[i]
		}
	}
	return ids
}

// isWhole reports whether this very content was committed, moved, or is still staged.
func (s *lossSearch) isWhole(ctx context.Context, f savedFile, id string) bool {
	if s.newSums[s.repo.sum(ctx, filepath.Join(s.dir, f.name()))] {
		return true
	}
	if id == "" {
		return false
	}
	if f.part == savedStaged && s.staged[f.path].newID == id {
		return true
	}
	return slices.ContainsFunc(s.committed, func(entry diffEntry) bool { return entry.newID == id })
}

// survives reports whether the edit in f has been built upon.
func (s *lossSearch) survives(ctx context.Context, f savedFile) bool {
	saved, ok := plainFile(filepath.Join(s.dir, f.name()))
	if !ok {
		return false
	}
	beneath := s.beneath(ctx, f)
	e := newUserEdit(beneath, saved)
	if now, ok := plainFile(filepath.Join(s.repo.top, f.path)); ok {
		if len(e.lines) == 0 { // Only marks, spaces or the mode were changed.
			return now != beneath || countTicks(now) > countTicks(saved)
		}
		if e.isIn(wording(now)) {
			return true
		}
	}
	versions := 0
	for _, entry := range s.committed {
		if entry.path == f.path && versions < mostVersions {
			versions++
			if text, err := s.repo.blob(ctx, entry.newID); err == nil && e.isIn(wording(text)) {
				return true
			}
		}
	}
	// Lines that were removed are missing from any file.
	s.moves++
	return !e.removes && s.moves <= mostMovedEdits && slices.ContainsFunc(s.textsOfNewFiles(), e.isIn)
}

// beneath is the version on which the user made the edit in f.
func (s *lossSearch) beneath(ctx context.Context, f savedFile) string {
	r := s.repo
	if staged, ok := plainFile(filepath.Join(s.dir, savedStaged, f.path)); ok && f.part == savedFiles {
		return staged
	}
	if id := s.headBlobs[f.path]; id != "" {
		text, _ := r.blob(ctx, id)
		return text
	}
	for dir := filepath.Dir(f.path); dir != "."; dir = filepath.Dir(dir) {
		if commit := s.headBlobs[dir]; commit != "" && r.isRepository(dir) && !r.guarded {
			text, _ := r.work(ctx, filepath.Join(r.top, dir), "", "cat-file", "blob", commit+":"+f.path[len(dir)+1:])
			return text + "\n"
		}
	}
	return ""
}

func (s *lossSearch) textsOfNewFiles() []string {
	if s.newTexts != nil {
		return s.newTexts
	}
	s.newTexts = []string{}
	room := int64(mostMovedBytes)
	for _, path := range s.newFiles {
		path = filepath.Join(s.repo.top, path)
		if info, err := os.Lstat(path); err == nil && info.Size() <= room {
			room -= info.Size()
			text, _ := plainFile(path)
			s.newTexts = append(s.newTexts, wording(text))
		}
	}
	return s.newTexts
}

// plainFile reads a regular file that is small enough to compare by lines.
func plainFile(path string) (string, bool) {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return "", false
	}
	data, err := readFile(path)
	return string(data), err == nil
}

// A userEdit is the lines that the user added or, if there are none, removed.
type userEdit struct {
	lines   []string // as wording gives them
	removes bool
	before  map[string]int // how often each occurred before the edit
}

func newUserEdit(before, after string) userEdit {
	e := userEdit{lines: extraLines(after, before), before: map[string]int{}}
	if len(e.lines) == 0 {
		e.lines = extraLines(before, after)
		e.removes = true
	}
	text := wording(before)
	for _, line := range e.lines {
		e.before[line] = strings.Count(text, line)
	}
	return e
}

// extraLines gives an even sample of the lines that text has more often than other.
func extraLines(text, other string) (sample []string) {
	counts := map[string]int{}
	for line := range strings.Lines(other) {
		counts[wording(line)]++
	}
	var extra []string
	for line := range strings.Lines(text) {
		line = wording(line)
		counts[line]--
		if counts[line] < 0 && line != "" {
			extra = append(extra, line)
		}
	}
	for i := 0; i < len(extra); i += 1 + len(extra)/mostLinesSought {
		sample = append(sample, extra[i])
	}
	return sample
}

// isIn reports whether a text, as wording gives it, shows half of the edit. Lines
// count by their length, since any file has a closing bracket.
func (e userEdit) isIn(text string) bool {
	shown, total := 0, 0
	for _, line := range e.lines {
		total += len(line)
		gained := strings.Count(text, line) - e.before[line]
		if gained > 0 && !e.removes || gained < 0 && e.removes {
			shown += len(line)
		}
	}
	return total > 0 && 2*shown >= total
}

const (
	taskMarkPattern = `\[[ xX]\]|"(passes|passed|done|completed?|status)"\s*:\s*(true|false|"[^"\n]*")`
	tickPattern     = `\[[xX]\]|"(passes|passed|done|completed?|status)"\s*:\s*(true|"(done|completed?)")`
)

func countTicks(text string) int { return len(re(tickPattern).FindAllStringIndex(text, -1)) }

// wording gives text without its layout and its tasks' marks, which a formatter or
// the agent may change at no loss. Each word is set off, so none matches part of another.
func wording(text string) string {
	var out strings.Builder
	inWord := false
	for _, r := range re(taskMarkPattern).ReplaceAllString(text, "") {
		isLetter := unicode.IsLetter(r) || unicode.IsDigit(r)
		if isLetter != inWord {
			out.WriteByte(0)
		}
		inWord = isLetter
		if !unicode.IsSpace(r) {
			out.WriteRune(r)
		}
	}
	if inWord {
		out.WriteByte(0)
	}
	return out.String()
}
