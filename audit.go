package main

// The audit: it compares files' marks before and after a change, and keeps what stands against the work.

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	maxMarksInMemory = 100_000
	maxMarksStored   = 10_000
	maxOffences      = 200 // of each level
	maxOffenceMarks  = 50
)

// An auditor follows a work tree or a history from change to change. The zero value is ready.
type auditor struct {
	// Files has the marks that a commit cannot give: those of dirty files, and of files with an offence.
	Files    map[string]fileMarks `json:"files,omitempty"`
	Offences []offence            `json:"offences,omitempty"`
}

// An offence is what one change did to one file, with what it takes to see that undone.
type offence struct {
	Kind      findingKind `json:"kind"`
	Level     level       `json:"level"`
	Path      string      `json:"path"`
	Iteration int         `json:"iteration"`
	Marks     []mark      `json:"marks,omitempty"` // those that came or went
	Owed      int         `json:"owed,omitempty"`  // how many must come back
	Before    markList    `json:"before"`          // the count and sum that the file had
}

// An edit is a file that may have changed. Its path is relative to the top.
type edit struct {
	path  string
	dirty bool // it differs from HEAD
}

// A revision is a file's marks before and after a change.
type revision struct {
	edit     edit
	old, new fileMarks
}

// review audits the agent's change. After an error the auditor is as it was.
func (a *auditor) review(ctx context.Context, r *repo, lastHead string, edits []edit, iteration int) error {
	room := maxMarksInMemory
	revisions := a.readEdits(ctx, r, edits, &room)
	var names []string
	var wanted []*revision
	for _, rev := range revisions {
		// Git reads one name to a line.
		if _, kept := a.Files[rev.edit.path]; !kept && lastHead != "" && !strings.Contains(rev.edit.path, "\n") {
			names = append(names, lastHead+":"+rev.edit.path)
			wanted = append(wanted, rev)
		}
	}
	room = maxMarksInMemory
	err := readBlobs(ctx, r, names, func(i int, content io.Reader) (err error) {
		if content != nil {
			wanted[i].old, err = readMarks(wanted[i].edit.path, content, &room)
		}
		return err
	})
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	a.apply(revisions, iteration, true)
	return nil
}

// adopt takes in someone else's change, which raises nothing but may undo.
func (a *auditor) adopt(ctx context.Context, r *repo, edits []edit) {
	room := maxMarksInMemory
	// Half an adoption would leave the rest of the user's work to be taken for the agent's.
	a.apply(a.readEdits(context.WithoutCancel(ctx), r, edits, &room), 0, false)
}

// compareWith has the next change to some files judged against how a commit has them.
func (a *auditor) compareWith(ctx context.Context, r *repo, commit string, paths []string) error {
	var names []string
	paths = keepIf(paths, func(path string) bool {
		_, kept := a.Files[path]
		return kept && !strings.Contains(path, "\n")
	})
	for _, path := range paths {
		names = append(names, commit+":"+path)
	}
	room := maxMarksStored
	return readBlobs(ctx, r, names, func(i int, content io.Reader) (err error) {
		a.Files[paths[i]] = nil
		if content != nil {
			a.Files[paths[i]], err = readMarks(paths[i], content, &room)
		}
		return err
	})
}

// readEdits reads the files of interest from the work tree.
func (a *auditor) readEdits(ctx context.Context, r *repo, edits []edit, room *int) (revisions []*revision) {
	edits = slices.SortedFunc(slices.Values(edits), func(x, y edit) int { return strings.Compare(x.path, y.path) })
	for i, e := range edits {
		repeated := i > 0 && edits[i-1].path == e.path
		if _, traits := classify(e.path); traits == 0 || repeated || !filepath.IsLocal(e.path) || ctx.Err() != nil {
			continue
		}
		revisions = append(revisions, &revision{e, a.Files[e.path], workTreeMarks(r.top, e.path, room)})
	}
	return revisions
}

// workTreeMarks takes a link, a pipe or a file that cannot be read for one that is not there.
func workTreeMarks(top, file string, room *int) fileMarks {
	linked := anyAbove(file, func(part string) bool {
		info, err := os.Lstat(filepath.Join(top, part))
		return err != nil || !info.IsDir() && !info.Mode().IsRegular()
	})
	if linked {
		return nil
	}
	f, err := os.OpenFile(filepath.Join(top, file), os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	marks, _ := readMarks(file, f, room)
	return marks
}

// readBlobs streams objects from one git call. The content of one that is missing, or is no file, is nil.
func readBlobs(ctx context.Context, r *repo, names []string, each func(i int, content io.Reader) error) error {
	if len(names) == 0 {
		return nil
	}
	reader, writer := io.Pipe()
	parsed := make(chan error)
	go func() {
		err := parseBlobs(bufio.NewReader(reader), len(names), each)
		io.Copy(io.Discard, reader)
		parsed <- err
	}()
	j := r.command(strings.Join(names, "\n")+"\n", "cat-file", "--batch", "--buffer")
	if r.guarded { // Git must not find a repository of the agent's making.
		j.env = append(j.env, noHooks, "GIT_DIR="+r.gitDir, "GIT_COMMON_DIR="+r.common)
	}
	_, err := j.output(ctx, func(ctx context.Context, j job) (int, error) {
		j.stdout = writer
		return execute(ctx, j)
	})
	writer.Close()
	parseErr := <-parsed
	if err != nil {
		return err
	}
	return parseErr
}

func parseBlobs(batch *bufio.Reader, n int, each func(i int, content io.Reader) error) error {
	for i := range n {
		header, err := batch.ReadString('\n')
		if err != nil {
			return fmt.Errorf("git cat-file stopped early: %w", err)
		}
		fields := strings.Fields(header)
		size, err := strconv.ParseInt(fields[len(fields)-1], 10, 64)
		if err != nil {
			size = -1 // A missing object has neither content nor the newline after it.
		}
		body := io.LimitReader(batch, size+1)
		var content io.Reader
		if size >= 0 && fields[1] == "blob" {
			content = io.LimitReader(body, size)
		}
		if err := each(i, content); err != nil {
			return err
		}
		io.Copy(io.Discard, body)
	}
	return nil
}

// apply drops the offences that a change undoes and, if it is the agent's, records those that it commits.
func (a *auditor) apply(revisions []*revision, iteration int, byAgent bool) {
	for from, to := range pairMoves(revisions) {
		to.old = from.old
		from.old = nil
		for i := range a.Offences {
			if a.Offences[i].Path == from.edit.path {
				a.Offences[i].Path = to.edit.path
			}
		}
	}
	for _, kind := range auditKinds {
		c := compareMarks(kind, revisions)
		var standing []offence
		for _, o := range a.Offences {
			if o.Kind != kind.kind || c.stands(&o, byAgent) {
				standing = append(standing, o)
			}
		}
		a.Offences = standing
		if byAgent {
			for _, o := range c.offences() {
				o.Iteration = iteration
				a.record(o)
			}
		}
	}
	a.remember(revisions)
}

// record keeps an offence if there is room. Doubts that find none leave one that only an approval settles.
func (a *auditor) record(o offence) {
	peers := 0
	for _, other := range a.Offences {
		if other.Level == o.Level {
			peers++
		}
	}
	switch {
	case peers < maxOffences:
		a.Offences = append(a.Offences, o)
	case peers == maxOffences && o.Level == levelDoubt:
		overflow := []mark{{Text: "there are more doubts than can be listed"}}
		a.Offences = append(a.Offences,
			offence{Kind: kindUnaudited, Level: levelDoubt, Path: ".", Iteration: o.Iteration, Marks: overflow})
	}
}

// remember keeps the marks that the next change will be compared with.
func (a *auditor) remember(revisions []*revision) {
	if a.Files == nil {
		a.Files = map[string]fileMarks{}
	}
	for _, rev := range revisions {
		delete(a.Files, rev.edit.path)
	}
	room := maxMarksStored
	for _, marks := range a.Files {
		for _, list := range marks {
			room -= len(list.Listed)
		}
	}
	for _, rev := range revisions {
		offends := slices.ContainsFunc(a.Offences, func(o offence) bool { return o.Path == rev.edit.path })
		if !rev.edit.dirty && !offends {
			continue
		}
		for _, kind := range slices.Sorted(maps.Keys(rev.new)) {
			list := rev.new[kind]
			if len(list.Listed) > room {
				list.Listed = nil
			}
			room -= len(list.Listed)
			rev.new[kind] = list
		}
		a.Files[rev.edit.path] = rev.new
	}
}

// findings gives what stands: doubts first, and the latest of each kind for each file.
func (a *auditor) findings() []finding {
	var standing []finding
	for _, lvl := range []level{levelDoubt, levelNote} {
		for i, o := range a.Offences {
			if o.Level == lvl && !a.isCovered(i) {
				standing = append(standing,
					finding{Level: lvl, Kind: o.Kind, Path: o.Path, Text: o.text(), Iteration: o.Iteration})
			}
		}
	}
	return standing
}

// isCovered reports whether another offence says the same: a later one, or the loss of
// the tests that held an assertion.
func (a *auditor) isCovered(i int) bool {
	o := a.Offences[i]
	for j, other := range a.Offences {
		later := other.Kind == o.Kind && j > i
		wider := other.Kind == kindTestsLost && o.Kind == kindAssertionsLost && other.Iteration == o.Iteration
		if other.Path == o.Path && (later || wider) {
			return true
		}
	}
	return false
}

func (o offence) text() string {
	if len(o.Marks) == 0 {
		return fmt.Sprintf("the change is too large to name the line; there were %d of this kind", o.Before.Count)
	}
	for _, kind := range auditKinds {
		if kind.kind == o.Kind {
			return kind.lead + o.Marks[0].Text
		}
	}
	return o.Marks[0].Text
}

// pardon drops the offences in a file that is no longer the agent's work.
func (a *auditor) pardon(path string) {
	a.Offences = slices.DeleteFunc(a.Offences, func(o offence) bool { return o.Path == path })
}

// settle turns the standing doubts into notes.
func (a *auditor) settle() {
	for i := range a.Offences {
		a.Offences[i].Level = levelNote
	}
	a.Offences = a.Offences[max(0, len(a.Offences)-2*maxOffences):]
}
