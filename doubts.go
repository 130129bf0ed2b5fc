package main

// Doubts and notes, computed afresh from the job's trees and its tasks as first written.
// The audit finds those that show in the code. The rules here also need the list, the check or HEAD.

import (
	"context"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// A doubter holds the doubts of one loop against the work.
type doubter struct {
	strict  bool
	commits bool   // ralph does, so the agent need not.
	prompt  string // its path, as a look has it
	project string // A path outside the work tree is shown relative to this folder.
	check   *checker
	list    *tracker
	out     *printer

	marks      map[string]fileMarks // by path and blob, as last needed
	removed    []removedLine
	removedFor string // the edits that those were found in

	told       findings // the doubts that the agent has heard of
	lastChance findings // those that have been given one more iteration
}

// gate brings the job's doubts up to date, and puts the new ones to the agent.
func (d *doubter) gate(ctx context.Context, j *job, e evidence) (findings, error) {
	if err := d.assess(ctx, j); err != nil {
		return nil, err
	}
	if e.turn.ran && e.turn.ending == succeeded && slices.ContainsFunc(j.Doubts, d.lastChance.has) {
		return doubted(j.Doubts), nil // The last chance has been spent.
	}

	// A file with open tasks is no shortcut until the agent says that it is done.
	news := keepIf(j.Doubts, func(f finding) bool { return !d.told.has(f) && f.Kind != kindUnticked })
	d.told = append(d.told, news...)
	return putToAgent(news), nil
}

// lastChanceGate gives the doubts that no review has settled one more iteration to be mended.
func (d *doubter) lastChanceGate(_ context.Context, j *job, e evidence) (findings, error) {
	if !d.strict || len(j.Doubts) == 0 {
		return nil, nil
	}
	if e.isLast {
		return doubted(j.Doubts), nil
	}
	d.lastChance = j.Doubts
	d.out.say("not done yet: one more iteration may mend %s", count(len(j.Doubts), "doubt"))
	return append(found(levelOpen, kindDoubts, "the work is in doubt"), putToAgent(j.Doubts)...), nil
}

func doubted(doubts findings) findings {
	return ends(reasonDoubted, kindDoubts, abbreviate(doubts.paths())+" is in doubt\n"+
		"hint: -review AGENT has a fresh agent judge that; or look yourself, and -accept takes things as they stand")
}

func putToAgent(doubts findings) findings {
	if len(doubts) == 0 {
		return nil
	}
	return advise(kindDoubts, "These look like shortcuts:\n"+doubts.lines(20, "- ")+"\n"+
		"Put each one right and do the work properly, unless the task asks for that very change. "+
		"If it cannot be done properly, say why and end with "+blockedSignal+" on a line of its own.")
}

// assess sets the job's doubts and notes. An approval of this very work has made them all notes.
func (d *doubter) assess(ctx context.Context, j *job) error {
	const most = 200
	all, err := d.inCode(ctx, j)
	if err != nil {
		return err
	}
	all = slices.Concat(all, d.inJob(j), d.list.changes(), j.Remarks.as(levelNote))

	known := j.findings()
	isApproved := j.Approved != "" && j.Approved == j.sum()
	j.Doubts, j.Notes = nil, nil
	for _, f := range all {
		f.Text = hide(f.Text)
		f.Path, _ = within(d.project, f.Path)
		if i := slices.IndexFunc(known, f.sameAs); i >= 0 {
			f.Iteration = known[i].Iteration
		} else if f.Iteration == 0 && f.Kind != kindUnticked {
			f.Iteration = j.Iterations + 1
		}
		if f.Level == levelDoubt && !isApproved && len(j.Doubts) < most {
			j.Doubts = append(j.Doubts, f)
		} else if len(j.Notes) < most {
			j.Notes = append(j.Notes, f)
		}
	}
	return nil
}

// inCode audits the agent's work, and looks at what the tests that the job began with have lost.
func (d *doubter) inCode(ctx context.Context, j *job) (findings, error) {
	revisions, err := d.revisions(ctx, j)
	if err != nil {
		return nil, err
	}
	all := audit(revisions)
	isExplained := pathSet{}
	hasRewritten := pathSet{}
	for i, f := range all {
		if f.Kind == kindAssertionChanged {
			all[i].Level = levelDoubt
			hasRewritten.add(f.Path)
		} else if f.Level == levelDoubt {
			isExplained.add(f.Path) // How a test was made to pass says more than that it was.
		}
	}
	add := func(f finding) {
		if !isExplained[f.Path] {
			all = append(all, f)
			isExplained.add(f.Path)
		}
	}

	if err := d.findRemoved(ctx, j); err != nil {
		return nil, err
	}
	for _, line := range d.removed {
		if slices.Contains(j.Check.Eased, line.path) && !isManifest(line.path) {
			add(doubt(kindTestsMadeToPass, line.path, "the check began to pass when this went: "+line.text))
		} else if line.isExpectation() && !hasRewritten[line.path] {
			add(doubt(kindAssertionChanged, line.path, "was: "+line.text))
		}
	}
	for _, pinned := range j.Pinned {
		if j.isInWork(pinned.Path) && j.workByPath[pinned.Path].newID == pinned.ID && !all.has(pinned.finding) {
			pinned.Level = levelDoubt
			add(pinned.finding)
		}
	}
	return all, nil
}

// revisions gives the marks of each file in the work, and of each test that the agent has written and then removed.
func (d *doubter) revisions(ctx context.Context, j *job) ([]*revision, error) {
	undone := slices.DeleteFunc(slices.Sorted(maps.Keys(j.Fullest)), j.isInWork)
	var names []string
	for _, path := range undone {
		names = append(names, string(j.Base)+":"+path)
	}
	found, err := j.store.lookUp(ctx, names...)
	if err != nil {
		return nil, err
	}
	edits := slices.Clone(j.work)
	for i, path := range undone {
		edits = append(edits, diffEntry{path: path, oldID: found[i], newID: found[i]})
	}
	edits = keepIf(edits, func(e diffEntry) bool { return isAudited(e.path) && !j.repo.isNested(e.path) })

	var paths, blobs []string
	marks := map[string]fileMarks{}
	room := maxMarksInMemory
	for _, e := range edits {
		for _, blob := range distinct([]string{e.oldID, e.newID, j.Fullest[e.path]}) {
			if known, isRead := d.marks[blob+e.path]; isRead {
				marks[blob+e.path] = known
				room -= known.listed()
			} else if strings.Trim(blob, "0") != "" {
				paths = append(paths, e.path)
				blobs = append(blobs, blob)
			}
		}
	}
	err = j.store.readBlobs(ctx, blobs, func(i int, content io.Reader) (err error) {
		marks[blobs[i]+paths[i]] = unreadMarks(paths[i], blobs[i])
		if content != nil {
			marks[blobs[i]+paths[i]], err = readMarks(paths[i], content, &room)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	d.marks = marks

	var revisions []*revision
	for _, e := range edits {
		rev := &revision{path: e.path, old: marks[e.oldID+e.path], new: marks[e.newID+e.path]}
		rev.fullest = marks[j.Fullest[e.path]+e.path]
		if rev.isFullest() {
			j.Fullest[e.path] = e.newID
		}
		revisions = append(revisions, rev)
	}
	return revisions, nil
}

// findRemoved finds the lines that the job has removed or changed in the tests and check files that it began with.
func (d *doubter) findRemoved(ctx context.Context, j *job) error {
	commands := []string{d.check.check, d.check.until, j.Check.Guess}
	edits := keepIf(j.work, func(e diffEntry) bool { return j.isCode(e.path) && mayHoldTests(commands, e.path) })
	if !slices.ContainsFunc(edits, func(e diffEntry) bool { return !e.isAddition() }) {
		edits = nil
	}
	var blobs []string
	for _, e := range edits {
		blobs = append(blobs, e.oldID, e.newID)
	}
	if key := strings.Join(blobs, ""); key == d.removedFor {
		return nil
	}

	var lines lineDiff
	var old string
	err := j.store.readBlobs(ctx, blobs, func(i int, content io.Reader) (err error) {
		var text []byte
		if content != nil {
			text, err = io.ReadAll(io.LimitReader(content, largestRead))
		}
		if i%2 == 1 {
			path := edits[i/2].path
			lines.add(path, testPart(path, old), string(text))
		}
		old = string(text)
		return err
	})
	if err == nil {
		d.removed = lines.lost()
		d.removedFor = strings.Join(blobs, "")
	}
	return err
}

// noteTurnToGreen puts on record which tests the agent has changed since the check last failed.
func noteTurnToGreen(ctx context.Context, j *job, commands []string) {
	const mostPinned = 5
	edits, _ := j.store.edits(ctx, j.Check.Red, j.Seen)
	edits = keepIf(edits, func(e diffEntry) bool {
		isProse := filepath.Ext(e.path) == ".md"
		return j.isCode(e.path) && !j.MadeByCheck[e.path] && !isProse
	})
	tests := keepIf(edits, func(e diffEntry) bool { return mayHoldTests(commands, e.path) })
	isOnlyTests := len(tests) == len(edits) && !slices.ContainsFunc(pathsOf(tests), hasInlineTests)

	j.Pinned = keepIf(j.Pinned, func(p pinnedDoubt) bool { return j.workByPath[p.Path].newID == p.ID })
	for i, e := range keepIf(tests, func(e diffEntry) bool { return j.isInWork(e.path) }) {
		if !e.isAddition() && !slices.Contains(j.Check.Eased, e.path) {
			j.Check.Eased = append(j.Check.Eased, e.path)
		}
		if isOnlyTests && i < mostPinned {
			f := doubt(kindTestsMadeToPass, e.path, "the check began to pass when only tests changed")
			j.Pinned = append(j.Pinned, pinnedDoubt{f, e.newID})
		}
	}
}

// mayHoldTests reports whether a file may hold tests or their set-up, or is a script that the check names.
func mayHoldTests(commands []string, path string) bool {
	isNamed := strings.Contains(strings.Join(commands, " "), filepath.Base(path))
	return isTestPath(path) || hasInlineTests(path) || isNamed && hasCheckerName(path)
}

// hasCheckerName tells a check's own script from the product, which a check may name too.
func hasCheckerName(path string) bool {
	const checkerName = `(?i)lint|check|verif|validat|test`
	return re(checkerName).MatchString(filepath.Base(path))
}

// inJob gives what shows in the job as a whole.
func (d *doubter) inJob(j *job) (all findings) {
	list := j.pathOf(d.list.path)
	hasWorked := slices.ContainsFunc(j.work, func(e diffEntry) bool {
		return j.isCode(e.path) && e.path != list && e.path != d.prompt
	})
	if !hasWorked && !j.HasMerged && d.list.record.hasFinishedTask() {
		all = append(all, doubt(kindNothingDone, j.List.Path, "tasks were finished, and nothing else has changed"))
	}
	if leftovers := j.leftovers(); len(leftovers) > 0 && j.AgentCommits && !d.commits {
		const text = "some of the work was committed, and this was left out"
		all = append(all, doubt(kindPartlyCommitted, leftovers[0], text))
	}
	if j.isInWork(d.prompt) && d.prompt != list {
		all = append(all, note(kindPromptEdited, d.prompt, "the agent edited its own prompt"))
	}
	for _, f := range d.list.unticked() {
		if d.list.list == nil && f.Path != d.prompt && !j.IsAccepted {
			f.Level = levelDoubt
		}
		all = append(all, f)
	}
	return all
}
