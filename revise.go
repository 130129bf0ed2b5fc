package main

// Revising an open pull request: finding what holds it up, making
// stories of that, and merging in what others have pushed.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// revise makes stories of what holds a pull request up. The usual phases then build, review and push them.
func revise(r *itemRun) error {
	w := r.worker
	it := r.item
	out := r.ws.out
	if err := r.branch.fetch(); err != nil {
		return err
	}
	f := &feedback{proposal: r.pull, text: w.order.text}
	if err := f.find(); err != nil {
		return hinted(err, "gh could not read the pull request; try again, or see gh auth status")
	}
	if f.pull.isOver() && w.order.id == "" {
		return errNothingDue
	}
	if f.pull.isOver() {
		return r.pull.closedError(f.pull)
	}

	stories, answers := f.stories()
	isUnfinished := r.pull.lacksWork()
	isIdle := len(stories) == 0 && !isUnfinished
	if len(f.givenUp) > 0 {
		text := fmt.Sprintf("three revisions in a row have left %s red, so ralph has stopped trying\n"+
			"hint: comment on the pull request, push to it, or give text to ralph revise %s -",
			abbreviate(distinct(f.givenUp)), it.id)
		if isIdle || len(stories) == 0 && it.hasOpenStories() {
			return halt{because(reasonStalled, "%s", text)}
		}
		out.warn("%s", text)
	}
	if isIdle {
		out.say("nothing is new on %s", f.pull.URL)
		return errNothingDue
	}

	if err := r.enter(); err != nil {
		return err
	}
	j := r.ws.job
	if !isUnfinished && !j.Uncommitted {
		j.Open = false // A new job begins, so that the revision is judged only by what it changes.
	}
	if f.conflict {
		j.Merge.Base = w.repo.resolve(w.remote.base)
	}
	if err := j.handTo(j.Holder); err != nil {
		return err
	}

	file := readStories(it)
	for _, s := range stories {
		open := file.feedback() // A run that was cut off may have added the same story.
		if slices.ContainsFunc(s.Criteria, func(text string) bool { return !slices.Contains(open, text) }) {
			if err := file.add(s); err != nil {
				return err
			}
		}
	}
	r.ws.announce(phaseRevise, r.opts, because(reasonDone, "new stories: %d", len(stories)))
	answered := append([]string{}, slices.Concat(it.Answered, answers)...)
	return it.set(field("revising", true), field("answered", answered), field("tries", f.tries))
}

const mostTries = 3

// tries count, for each check, the revisions in a row that were to mend it.
// They hold while Commit, which ralph pushed, is the last on the branch.
type tries struct {
	Commit string         `json:"commit"`
	Checks map[string]int `json:"checks,omitempty"`
}

// feedback is what holds a pull request up, and has not yet been made a story.
type feedback struct {
	*proposal
	text string // from the user, in place of all the rest

	pull     pull
	conflict bool
	checks   []checkRun
	comments []comment
	givenUp  []string       // the red checks that have had all their tries
	tries    map[string]int // as they will stand after one more revision
}

// find asks git about a conflict, and gh about the rest.
func (f *feedback) find() (err error) {
	if f.text != "" {
		f.pull, err = f.view()
		return err
	}
	f.pull, err = f.view("headRefOid", "mergeable", "reviews", "comments", "statusCheckRollup")
	if isRefusal(err) {
		if f.pull, err = f.view("headRefOid", "mergeable", "reviews", "comments"); err == nil {
			f.out.warn("gh's token may not read checks, so failed ones go unseen\n" +
				"hint: let it read checks, statuses and actions")
		}
	}
	if err != nil || f.pull.isOver() {
		return err
	}
	f.pull.HeadRefOid = cmp.Or(f.pull.HeadRefOid, f.branch.pushedTip())
	f.conflict = conflictsWithBase(f.branch, f.pull)

	answered := f.hub.remote.answered(f.item)
	if err := f.addComments(answered); err != nil {
		return err
	}
	f.addChecks(answered)
	return nil
}

// addComments takes the new comments of those who are shown to have write access. The agent
// acts on these words with the user's rights, and anybody can comment on a public repository.
func (f *feedback) addComments(answered []string) error {
	const personsLogin = `^\w[\w-]*$` // An app's ends in [bot].
	inline, err := f.hub.inlineComments(f.pull)
	if err != nil {
		return err
	}
	canWrite := map[string]bool{}
	for _, c := range slices.Concat(f.pull.Reviews, f.pull.Comments, inline) {
		login := c.login()
		isVoid := blank(c.Body) || c.IsMinimized || re(`APPROVED|DISMISSED|PENDING`).MatchString(c.State)
		if isVoid || slices.Contains(answered, c.key()) || !re(personsLogin).MatchString(login) {
			continue
		}
		if cmp.Or(c.AuthorAssociation, c.UserAssociation) == "OWNER" {
			canWrite[login] = true
		}
		if _, isKnown := canWrite[login]; !isKnown {
			canWrite[login], err = f.hub.canWrite(f.pull, login)
			if err != nil && !isRefusal(err) {
				return fmt.Errorf("cannot tell whether %s has write access: %w", login, err)
			}
			if !canWrite[login] {
				f.out.say("passed over %s, who is not shown to have write access", login)
			}
		}
		if canWrite[login] {
			f.comments = append(f.comments, c)
		}
	}
	return nil
}

// addChecks takes the failures that are new, unless the check has had all its tries.
func (f *feedback) addChecks(answered []string) {
	t, _ := f.hub.remote.claimOn(f.item.name())
	if f.item.Revising && f.item.hasOpenStories() { // The last revision was paid for, and mended nothing.
		t.Tries = tries{f.item.Head, f.item.Tries}
	}
	before := t.Tries.Checks
	if t.Tries.Commit != f.branch.pushedTip() || len(f.comments) > 0 { // A person has pushed or commented.
		before = nil
	}
	f.tries = map[string]int{}
	maps.Copy(f.tries, before)

	for _, c := range f.pull.StatusCheckRollup {
		if c.result() == "SUCCESS" {
			delete(f.tries, c.title())
		}
	}
	for _, c := range f.hub.redChecks(f.pull) {
		f.tries[c.title()] = before[c.title()] + 1
		if before[c.title()] >= mostTries {
			f.givenUp = append(f.givenUp, oneLine(c.title()))
		} else if !slices.Contains(answered, c.key(f.pull)) {
			f.checks = append(f.checks, c)
		}
	}
}

// stories gives one story for each kind of feedback, and the keys of the feedback that is in them.
func (f *feedback) stories() (stories []story, answers []string) {
	const mostChecks = 10 // A matrix of CI jobs tends to fail for one cause.
	add := func(title string, criteria ...string) {
		if len(criteria) > 0 {
			stories = append(stories, story{revisionStory + title, criteria})
		}
	}
	if f.text != "" {
		add(clip(oneLine(hide(f.text)), 60), quotation("The user passes this on:", f.text))
	}
	if f.conflict {
		add("resolve the conflict with "+f.hub.remote.baseName,
			"The merge keeps what both sides meant, and leaves no conflict marker.")
	}

	var logs []string
	for _, c := range f.checks {
		answers = append(answers, c.key(f.pull))
		if len(logs) == mostChecks {
			continue
		}
		log, err := f.hub.checkLog(f.pull, c)
		if err != nil {
			f.out.warn("cannot get the log of %s: %s", oneLine(c.title()), firstLine(err))
		}
		text := joinNonEmpty("\n", c.title()+": "+c.result(), c.link(), beforeErrors(log))
		logs = append(logs, quotation("This check must pass. From its log, if it has one:", text))
	}
	add("mend the checks that failed on the pull request", logs...)

	var comments []string
	room := 100 << 10 // What does not fit in one prompt is left for the next revision.
	for _, c := range f.comments {
		if room >= 0 {
			comments = append(comments, c.quoted())
			answers = append(answers, c.key())
		}
		room -= len(c.Body)
	}
	add("answer the comments on the pull request", comments...)
	return stories, answers
}

// beforeErrors gives what leads up to a log's first error and its last, since either may be the cause.
// What follows them is the CI job's clean-up. A log with no error gives its end.
func beforeErrors(log string) string {
	ending := func(text string) string { return lastBytes(lastLines(text, 100), 6<<10) }
	log = re(`(?m)^\d{4}-\d\d-\d\dT\S+Z `).ReplaceAllString(printable(log), "")
	log = hide(log) // A secret that is cut in two would no longer be recognised.
	marks := re(`##\[error\].*`).FindAllStringIndex(log, -1)
	if marks == nil {
		return ending(log)
	}
	firstEnd := marks[0][1]
	lastEnd := marks[len(marks)-1][1]
	return joinNonEmpty("\n...\n", ending(log[:firstEnd]), ending(log[firstEnd:lastEnd]))
}

// quotation fences other people's words, so that they cannot pass for the prompt's own, and masks any secret.
func quotation(heading, text string) string {
	return heading + "\n" + fenced(strings.TrimSpace(hide(printable(text))))
}

// conflictsWithBase tries the merge in memory. Git before 2.38 cannot, and then GitHub's word counts.
func conflictsWithBase(branch *itemBranch, p pull) bool {
	m := branch.remote
	tip := branch.pushedTip()
	if tip == "" || branch.isUnpushed() {
		tip = branch.tip()
	}
	if tip == "" || m.repo.isAncestor(m.base, tip) {
		return false
	}
	tree, err := m.repo.git("merge-tree", "--write-tree", "--no-messages", tip, m.base)
	if tree == "" {
		return p.Mergeable == "CONFLICTING"
	}
	return err != nil
}

const (
	kindMerge    findingKind = "merge"
	kindConflict findingKind = "conflict" // This is a note, so users see its name.
)

// A merger brings into an open item's branch what a reviewer has pushed, and the base if the
// two conflict. ralph starts and concludes each merge, so that what comes in is not taken
// for the agent's work. The agent only resolves conflicts.
type merger struct {
	branch *itemBranch
	out    *printer
}

// gate holds the work back until the branch contains all that it must.
func (m merger) gate(ctx context.Context, j *job, e evidence) (findings, error) {
	if unresolved, err := concludeMerge(ctx, j, e.turn.worked()); len(unresolved) > 0 || err != nil {
		return unresolved, err
	}
	if j.now.problem(m.branch.name) != "" {
		return nil, nil // gitGate reports the problem.
	}

	tip := j.repo.resolve(m.branch.tracking())
	if tip != "" && !j.repo.isAncestor(j.Head, tip) && j.repo.wasOn(m.branch.tracking(), j.Head) {
		// Someone has rewritten the branch, and to merge would bring back what they took out.
		stuck, err := m.takeIn(ctx, j, tip, "the rewritten branch", "reset", "-q", "--keep", tip)
		if len(stuck) > 0 || err != nil {
			return stuck, err
		}
	}
	for _, wanted := range []struct{ commit, name string }{
		{tip, "what was pushed to " + m.branch.name},
		{j.Merge.Base, m.branch.remote.baseName},
	} {
		if wanted.commit == "" || j.repo.isAncestor(wanted.commit, j.Head) {
			continue
		}
		args := []string{"merge", "-q", "--ff", "--no-edit", "-m", "Merge " + wanted.name, wanted.commit}
		if stuck, err := m.takeIn(ctx, j, wanted.commit, wanted.name, args...); len(stuck) > 0 || err != nil {
			return stuck, err
		}
	}
	j.Merge = mergeRecord{}
	return nil, nil
}

// takeIn runs a git command whose changes are someone else's. It gives what the agent must do about them.
func (m merger) takeIn(ctx context.Context, j *job, theirs, name string, args ...string) (findings, error) {
	before := j.now
	var refusal error
	c, err := j.lend(ctx, byMerge, func() error {
		_, refusal = j.repo.work(ctx, j.repo.top, "", args...)
		if err := j.repo.updateSubmodules(ctx, before); err != nil {
			m.out.warn("cannot update the submodules: %s", firstLine(err))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	// A file with markers has both sides' tests, so compared with it any resolution would seem to lose some.
	shared := append(keepIf(pathsOf(c.edits), j.isInWork), j.now.unmerged...)
	if err := j.takeTheirs(ctx, theirs, shared); err != nil {
		return nil, err
	}

	if refusal == nil {
		j.HasMerged = true
		m.out.say("took in %s", name)
		return nil, nil
	}
	if j.repo.mergeHead() != "" {
		m.out.say("merging %s, with conflicts in %s", name, abbreviate(j.repo.unmerged()))
		staged, err := j.repo.staged()
		if err != nil {
			return nil, err
		}
		j.Merge.Staged, j.Merge.Links = nil, nil
		for path, e := range staged {
			if slices.Contains(j.now.unmerged, path) {
				continue
			}
			if e.newMode == gitlinkMode || e.oldMode == gitlinkMode {
				j.Merge.Links = append(j.Merge.Links, e.newMode+" "+e.newID+"\t"+path)
			} else {
				j.Merge.Staged = append(j.Merge.Staged, path)
			}
		}
		return concludeMerge(ctx, j, false)
	}
	advice := fmt.Sprintf("ralph must merge %s, and git refuses. Commit your work, and restore the other files "+
		"that are in the way. Leave the merge to ralph.\n%s", name, fenced(refusal.Error()))
	text := "git cannot merge " + name + ": " + oneLine(refusal.Error())
	return findings{{Level: levelOpen, Kind: kindMerge, Text: text, advice: advice}}, nil
}

// concludeMerge commits the merge that is in progress, if the agent has been at it and has left no marker.
func concludeMerge(ctx context.Context, j *job, isAttempted bool) (findings, error) {
	record := &j.Merge
	theirs := j.repo.mergeHead()
	if theirs != "" {
		record.Theirs = theirs
		record.Conflicts = slices.Compact(slices.Sorted(slices.Values(append(j.repo.unmerged(), record.Conflicts...))))
	} else if !j.repo.isAncestor(record.Theirs, j.Head) {
		record.Conflicts = nil // There is no merge, or it was aborted and will be started again.
		return nil, nil
	}

	marked := j.repo.withConflictMarkers(record.Conflicts, record.Theirs)
	if len(marked) > 0 || theirs != "" && !isAttempted {
		text := "a merge has conflicts to resolve in " + abbreviate(record.Conflicts)
		advice := "A merge has conflicts in " + abbreviate(record.Conflicts) + ". Resolve them first: keep what both " +
			"sides meant, and leave no marker. ralph then commits the merge. Do not abort it, and do not rebase."
		return findings{{Level: levelFault, Kind: kindMerge, Text: text, advice: advice}}, nil
	}

	if theirs != "" {
		// The agent, or its commit in a Sprite, may have unstaged what merged cleanly, and the commit would undo that.
		if err := j.repo.updateIndex(ctx, record.Links, "--index-info"); err != nil {
			return nil, err
		}
		if err := j.repo.commitMerge(ctx, slices.Concat(record.Staged, record.Conflicts)); err != nil {
			return found(levelFault, kindMerge, "ralph could not commit the merge: "+err.Error()), nil
		}
		if _, err := j.look(ctx, byMerge); err != nil {
			return nil, err
		}
	}
	if len(record.Conflicts) > 0 {
		j.Check.Red = "" // The markers made the check fail, so its passing casts no doubt on the tests.
		j.HasMerged = true
	}
	protected, err := j.protectedIn(ctx, j.Base, j.Seen)
	protected = keepIf(protected, func(e diffEntry) bool { return slices.Contains(record.Conflicts, e.path) })
	for _, e := range protected {
		j.remark(note(kindConflict, e.path, "it is protected, and the agent had to resolve a conflict in it"))
	}
	if err == nil {
		err = j.moveBase(ctx, protected)
	}
	*record = mergeRecord{Base: record.Base}
	return nil, err
}
