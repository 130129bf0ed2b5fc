package main

// -commit and -push.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

// delivery is what has become of a loop's commits.
type delivery struct {
	from     string // the commit that the loop began on
	pushed   string // the last commit pushed
	unpushed string // why the last push failed
}

// deliverable reports whether there may be work to deliver, and no fault in it.
func deliverable(e evidence) bool {
	return (e.turn.ran || e.findings.any(levelProof)) && !e.findings.any(levelFault)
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
	isWhole := e.turn.ending == succeeded || e.findings.any(levelProof)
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
	err := l.protectedInCommits()
	if err == nil {
		err = l.ws.repo.push(ctx, seen.Branch, l.opts.protectedBranches)
	}
	if err == nil {
		l.delivery.pushed = seen.Head
		l.delivery.unpushed = ""
	} else if !errors.Is(err, errProtected) || l.delivery.unpushed != err.Error() {
		l.delivery.unpushed = err.Error()
		l.ws.out.warn("not pushed: %v", err)
	}
	return context.Cause(ctx)
}

// protectedInCommits fails if a protected file has been restored in the work tree, but not in HEAD.
func (l *loop) protectedInCommits() error {
	b := l.ws.baseline
	if len(b.Protected) == 0 {
		return nil
	}
	committed, err := l.ws.repo.changes(snapshot{Head: l.delivery.from}, snapshot{Head: b.Seen.Head})
	if err != nil {
		return err
	}
	halfRestored := keepIf(committed, func(path string) bool { return b.Protected[path] != "" && b.Seen.Files[path] != "" })
	if len(halfRestored) > 0 {
		return fmt.Errorf("%s %w, and is restored only in the work tree", some(halfRestored), errProtected)
	}
	return nil
}
