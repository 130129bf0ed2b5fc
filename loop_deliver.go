package main

// -commit and -push.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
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
	subject := "ralph: " + cmp.Or(e.task.label(), fmt.Sprint("iteration ", l.ws.iterations+1))
	if err := l.ws.repo.commit(ctx, b.Seen, paths, clip(subject, 72)); err != nil {
		text := "ralph could not commit the work: " + err.Error()
		l.ws.out.warn("%s", text)
		e.findings = append(e.findings, found(levelFault, kindCommit, text)...)
	}
	if _, err := l.ws.scan(ctx, byAgent); err != nil {
		return err
	}
	// A hook may have changed a protected file.
	return l.pass(ctx, []gate{protectGate}, e)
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
	err := l.unfitToPush()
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
func (l *loop) unfitToPush() error {
	b := l.ws.baseline
	job := &b.Job
	if job.Rejection != nil {
		return errors.New("the review has rejected the work")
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
