package main

// -commit and -push.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// delivery is what has become of a loop's commits.
type delivery struct {
	from     string // the commit that the loop began on
	pushed   string // the last commit pushed
	unpushed string // why the last push failed
}

// hold notes why the commits stay where they are, and says so if that is news.
func (d *delivery) hold(out *printer, why string) {
	if why != d.unpushed {
		out.warn("not pushed: %s", why)
	}
	d.unpushed = why
}

// deliverable reports whether there may be work to deliver, and no fault in it.
func deliverable(e evidence) bool {
	return (e.turn.ran || e.findings.anyAt(levelProof)) && !e.findings.anyAt(levelFault)
}

// commit does -commit. If git refuses, that is a fault for the agent to mend.
func (l *loop) commit(ctx context.Context, e *evidence) error {
	if !l.goal.commit {
		return nil
	}
	if len(e.change.exposed) > 0 {
		l.ws.out.warn("not committing what git ignored at the start: %s", some(e.change.exposed))
	}
	b := l.ws.baseline
	paths := b.agentsUncommitted()
	isWhole := e.turn.ending == succeeded || e.findings.anyAt(levelProof)
	if len(paths) == 0 || !deliverable(*e) || !isWhole {
		return nil
	}
	for _, path := range paths {
		delete(b.Spared, path) // It is the agent's now, even if it goes back to how it was.
	}
	checked := b.Seen
	refusal := l.ws.repo.commit(ctx, checked, paths, l.subject(*e))
	c, err := l.ws.scan(ctx, byAgent)
	if left := l.ws.repo.leftOut(paths, checked, b.Seen); refusal == nil && err == nil && len(left) > 0 {
		refusal = fmt.Errorf("a hook kept %s out of the commit, or put another version in", some(left))
	}
	if refusal != nil {
		text := "ralph could not commit the work: " + refusal.Error()
		l.ws.out.warn("%s", text)
		e.findings = append(e.findings, found(levelFault, kindCommit, text)...)
	}
	if err != nil {
		return err
	}
	for _, path := range c.paths { // What a hook has written beside the commit is not the agent's work.
		if sum := b.Seen.Files[path]; sum != "" && !slices.Contains(paths, path) {
			b.Spared[path] = sum
		}
	}
	return l.judgeHooks(ctx, checked, e)
}

// judgeHooks asks again if a hook has changed what was checked.
func (l *loop) judgeHooks(ctx context.Context, checked snapshot, e *evidence) error {
	changed, err := l.ws.repo.changedByHooks(ctx, checked)
	if err != nil {
		return err
	}
	if len(changed) == 0 || !l.goal.writesCode {
		return l.pass(ctx, []gate{protectGate}, e)
	}
	e.findings = slices.DeleteFunc(e.findings, func(f finding) bool {
		return f.Kind == kindCheckPasses || f.Kind == kindUntil
	})
	l.check.isStale = true
	return l.pass(ctx, []gate{checkGate, protectGate}, e)
}

// subject names the task or, with none, takes the first words of the agent's message.
func (l *loop) subject(e evidence) string {
	const hasWords = `\pL{2}.*\s.*\pL{2}`
	title := e.task.label()
	for line := range strings.Lines(e.turn.message) {
		line = strings.Trim(oneLine(line), "#*_`->:. ")
		isSignal := strings.ContainsAny(line, "<{") || line == "PROMISE COMPLETE"
		if title == "" && re(hasWords).MatchString(line) && !isSignal {
			title = line
		}
	}
	return clip("ralph: "+cmp.Or(title, fmt.Sprint("iteration ", l.ws.baseline.Job.Iterations+1)), 72)
}

// push does -push. A failure is told, and tried again after the next iteration.
func (l *loop) push(ctx context.Context, e *evidence) error {
	seen := l.ws.baseline.Seen
	if !l.goal.push || !deliverable(*e) || seen.Head == l.delivery.pushed {
		return nil
	}
	if leftovers := l.leftovers(); len(leftovers) > 0 && (l.opts.check != "" || l.opts.until != "") {
		l.delivery.hold(l.ws.out, "the check may pass only because of what is uncommitted: "+some(leftovers))
		e.findings = append(e.findings, advise(kindCommit, "Nothing is pushed while these are uncommitted, "+
			"since the check may pass only because of them. Commit or remove them: "+some(leftovers))...)
		return nil
	}
	err := l.unfitToPush(*e)
	if err == nil {
		err = l.ws.repo.push(ctx, seen.Branch, l.opts.protectedBranches)
	}
	if err != nil {
		l.delivery.hold(l.ws.out, err.Error())
	} else {
		l.delivery.pushed = seen.Head
		l.delivery.unpushed = ""
		l.ws.out.say("pushed %s", seen.Branch)
	}
	return context.Cause(ctx)
}

// unfitToPush says what stands against the commits, though not against the work tree.
func (l *loop) unfitToPush(e evidence) error {
	b := l.ws.baseline
	job := &b.Job
	if job.Rejection != nil {
		return errors.New("the review has rejected the work")
	}
	if e.findings.at(levelEnd).hasKind(kindReview) {
		return errors.New("the review has not approved the work")
	}
	if l.opts.strict && len(job.doubts()) > 0 {
		return errors.New("-strict pushes nothing while a doubt stands")
	}
	isRestored := func(path string) bool {
		isList := pathFrom(l.ws.repo.top, path) == l.list.path
		return b.Seen.Files[path] != "" && (job.Protected.Want[path] != "" || isList && l.list.hasLostTasks)
	}
	if !slices.ContainsFunc(slices.Collect(maps.Keys(b.Seen.Files)), isRestored) {
		return nil
	}
	committed, err := l.ws.repo.changes(snapshot{Head: job.Start}, snapshot{Head: b.Seen.Head})
	if err != nil {
		return err
	}
	if paths := keepIf(committed, isRestored); len(paths) > 0 {
		return fmt.Errorf("%s is protected, and is restored only in the work tree", some(paths))
	}
	return nil
}
