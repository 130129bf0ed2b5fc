package main

// -commit and -push.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A deliverer commits and pushes the work of one loop.
type deliverer struct {
	deliveryOptions
	strict    bool
	publishes bool // Someone will push the commits, if not this loop.
	out       *printer

	from     string // the commit that the loop began on
	pushed   string // the last commit pushed
	unpushed string // why the last push did not happen
}

// prepare refuses what could never be delivered, before any call has been paid for.
func (d *deliverer) prepare(r *repo) error {
	if !r.isGit() && (d.commit || d.push && !d.autoPush) {
		return errors.New("-commit and -push need a git repository\nhint: git init")
	}
	if !d.push {
		return nil
	}
	_, err := r.pushTarget(r.currentBranch(), d.protectedBranches)
	if err != nil && d.autoPush {
		d.out.warn("not pushing: %s", firstLine(err))
		d.push = false
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot push: %w", err)
	}
	return nil
}

// privateGate names the user's own files before the first turn, and objects to work that cannot be committed.
func (d *deliverer) privateGate(_ context.Context, j *job, e evidence) (all findings, err error) {
	if edited := j.privateEdits(); len(edited) > 0 && d.commit {
		remedy := quote("git", "add", relative(pathFrom(j.repo.top, edited[0])))
		text := fmt.Sprintf("%s is the user's and not in git, so the change to it cannot be committed; "+
			"undo it, or the user must: %s", abbreviate(edited), remedy)
		all = found(levelOpen, kindCommit, text).lastingAs("changes to files that git does not have")
	}
	if !d.push && !d.publishes {
		return all, nil
	}
	names := j.privateNames()
	if len(names) == 0 {
		return all, nil
	}
	if !e.turn.ran {
		const warning = "these files are not in git, and nothing is pushed if the agent commits one: "
		d.out.warnOnce(warning + abbreviate(names))
	}
	const mostNamed = 50
	advice := "These files are not in git, and may be secret. Keep them out of your commits, " +
		"so add your files by name: " + strings.Join(names[:min(len(names), mostNamed)], ", ")
	return append(all, advise(kindCommit, advice)...), nil
}

// isDeliverable reports whether there may be work to deliver, and no fault in it.
func isDeliverable(e evidence) bool {
	return (e.turn.ran || e.findings.anyAt(levelProof)) && !e.findings.anyAt(levelFault)
}

// commitWork does -commit. If git refuses, that is a fault for the agent to mend.
// It reports whether a hook has changed what was checked.
func (d *deliverer) commitWork(ctx context.Context, j *job, e *evidence) (isChanged bool, err error) {
	isWhole := e.turn.ending == succeeded || e.findings.anyAt(levelProof)
	if !d.commit || !isDeliverable(*e) || !isWhole {
		return false, nil
	}
	paths := j.uncommitted()
	if len(paths) == 0 {
		return false, nil
	}

	refusal := j.repo.commit(ctx, j.now, paths, subject(*e, j.Iterations+1))
	c, err := j.look(ctx, byCheck)
	if errors.Is(refusal, errNoAnswer) {
		return false, fmt.Errorf("cannot commit: %w\nhint: a hook or the signing key may be waiting for you", refusal)
	}
	if left := keepIf(paths, j.now.isDirty); refusal == nil && err == nil && len(left) > 0 {
		refusal = fmt.Errorf("a hook kept %s out of the commit, or put another version in", abbreviate(left))
	}
	if refusal != nil {
		text := "ralph could not commit the work: " + refusal.Error()
		d.out.warn("%s", text)
		e.findings = append(e.findings, found(levelFault, kindCommit, text)...)
	}
	return slices.ContainsFunc(c.edits, func(e diffEntry) bool { return !j.now.isUntracked(e.path) }), err
}

// subject names the task or, with none, takes the first words of the agent's message.
func subject(e evidence, iteration int) string {
	const hasWords = `\pL{2}.*\s.*\pL{2}`
	title := e.task.label()
	for line := range strings.Lines(e.turn.message) {
		line = strings.Trim(oneLine(line), "#*_`->:. ")
		isSignal := strings.ContainsAny(line, "<{") || line == "PROMISE COMPLETE"
		if title == "" && re(hasWords).MatchString(line) && !isSignal {
			title = line
		}
	}
	return clip("ralph: "+cmp.Or(title, fmt.Sprint("iteration ", iteration)), 72)
}

// pushWork does -push. A failure is told, and tried again after the next
// iteration. If the work is otherwise done, a failure is what ends the run.
func (d *deliverer) pushWork(ctx context.Context, j *job, e evidence, isDone bool) findings {
	if !d.push || !isDeliverable(e) {
		return nil
	}
	if unshipped := j.unshipped(); isDone && len(unshipped) > 0 {
		return d.holdFor(unshipped, "")
	}
	if j.Head == d.pushed || d.autoPush && slices.Contains(d.protectedBranches, j.now.branch) {
		return nil
	}
	if leftovers := j.leftovers(); len(leftovers) > 0 && e.findings.hasKind(kindCheckPasses) {
		return d.holdFor(leftovers, "the check may pass only because of what is uncommitted")
	}

	err := d.objection(ctx, j, e)
	if err == nil {
		err = j.repo.push(ctx, j.now.branch, d.protectedBranches)
	}
	if err == nil {
		d.pushed, d.unpushed = j.Head, ""
		d.out.say("pushed %s", j.now.branch)
		return nil
	}
	d.hold(err.Error())
	if isDone {
		return ends(reasonBlocked, kindCommit, "the work is finished, but not pushed: "+err.Error())
	}
	return nil
}

// holdFor keeps the push back until the agent has committed some files.
func (d *deliverer) holdFor(paths []string, why string) findings {
	why = cmp.Or(why, "some of the work is uncommitted") + ": " + abbreviate(paths)
	d.hold(why)
	advice := "Nothing is pushed while these are uncommitted. Commit or remove them: " + abbreviate(paths)
	return found(levelOpen, kindCommit, "not pushed: "+why).advising(advice)
}

// hold notes why the commits stay where they are, and says so if that is news.
func (d *deliverer) hold(why string) {
	if why != d.unpushed {
		d.out.warn("not pushed: %s", why)
	}
	d.unpushed = why
}

// objection says what stands against the commits, though no gate finds fault with the work tree.
func (d *deliverer) objection(ctx context.Context, j *job, e evidence) error {
	switch {
	case j.rejection() != nil:
		return errors.New("the review has rejected the work")
	case e.findings.at(levelEnd).hasKind(kindReview):
		return errors.New("the review has not approved the work")
	case e.findings.at(levelEnd).hasKind(kindDoubts), d.strict && len(j.Doubts) > 0:
		return errors.New("the work is in doubt")
	}
	if err := j.refuseLeaks(); err != nil {
		return err
	}

	for _, other := range j.others() {
		if other.Branch == j.Branch && other.Open && other.isInQuestion(ctx, j.store) && other.Head != other.Start {
			return fmt.Errorf("something stands against the job in the folder %s, whose commits would go too\n"+
				"hint: run ralph there, which says what it is", other.Folder)
		}
	}

	// HEAD may have a change that has been undone only in the work tree.
	committed, err := j.repo.diff(j.Start, j.Head)
	undone := pathsOf(keepIf(committed, func(e diffEntry) bool { return j.now.isDirty(e.path) && !j.isInWork(e.path) }))
	if len(undone) == 0 {
		return err
	}
	protected, err := j.protectedIn(ctx, j.Base, treeID(j.Head))
	isProtected := byPath(protected)
	if paths := keepIf(undone, func(path string) bool { return isProtected[path].path != "" }); len(paths) > 0 {
		return fmt.Errorf("%s is protected, and is restored only in the work tree", abbreviate(paths))
	}
	return err
}
