package main

// What comes before a loop's first iteration, and -dry-run, which stops there.

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

func newLoop(ws *workspace, opts *options, g goal) *loop {
	l := &loop{ws: ws, goal: g, opts: opts, began: time.Now(), spent: &spending{}}
	l.limits = limits{iterations: -1, idle: opts.idle, failures: opts.failures, idleIsDone: g.idleIsDone}
	if g.judgeOnly {
		l.limits.iterations = 0
	} else if opts.n > 0 {
		l.limits.iterations = max(opts.n-ws.iterations, 0)
	}
	l.list = &tracker{
		place:      g.list,
		top:        ws.repo.top,
		out:        ws.out,
		trusted:    func(path string) error { return trusted(opts, path, ws.repo.top, ws.itemDir) },
		attempts:   attempts{aside: map[string]bool{}},
		checklists: &checklists{},
	}
	return l
}

// agentsFor refuses options that no loop can run with, and else gives their agents.
func agentsFor(opts *options) ([]*agent, error) {
	if err := checkLimits(opts); err != nil {
		return nil, err
	}
	return opts.agents()
}

// readInputs finds the agents, the prompt and the list, and changes nothing.
func (l *loop) readInputs() (err error) {
	if l.agents, err = agentsFor(l.opts); err != nil {
		return err
	}
	if l.opts.reviewer != nil && l.goal.writesCode {
		if l.reviewers, err = l.opts.reviewer.agents(); err != nil {
			return err
		}
	}
	if l.prompt, err = l.goal.prompt.read(); err != nil {
		return err
	}
	return l.list.begin(!l.goal.writesCode)
}

// begin makes everything ready, and gives what has changed since the last run.
// What can make a run hopeless should fail here, before any call has been paid for.
func (l *loop) begin(ctx context.Context) (e evidence, err error) {
	ws := l.ws
	e.turn = &turn{}
	if err := l.readInputs(); err != nil {
		return e, err
	}
	if !ws.repo.isGit() && (l.goal.commit || l.goal.push) {
		return e, errors.New("-commit and -push need a git repository\nhint: git init")
	}
	if l.goal.commit && ws.item == "" { // A backlog has asked already.
		if err := ws.repo.canCommit(); err != nil {
			return e, err
		}
	}
	if l.goal.commit && l.opts.sandbox == noSandbox {
		if err := ws.repo.canCommitHere(ctx); err != nil {
			return e, err
		}
	}
	if err := l.recordStart(); err != nil {
		return e, err
	}
	if l.goal.inputs != nil {
		l.goal.inputs.explain(ws.out)
	}
	agents := slices.Concat(l.agents, l.reviewers)
	isNew, err := ws.openSandbox(ctx, l.opts, agents, l.goal.watch)
	if err != nil {
		return e, err
	}
	if e.change, err = l.resumeJob(ctx); err != nil {
		return e, err
	}
	if isNew && l.opts.setup != "" {
		if err := l.setUp(ctx); err != nil {
			return e, err
		}
	}
	for _, a := range agents {
		if err := a.probe(ctx, ws.box.run, ws.dir, l.opts.sandbox); err != nil {
			return e, err
		}
	}

	// These come after -setup, whose work is not the agent's.
	b := ws.baseline
	if b.Ignored == nil {
		b.Ignored = ws.repo.ignored()
	}
	if err := ws.protect(ctx, l.goal.protect); err != nil {
		return e, err
	}
	if len(l.goal.protect) > 0 && len(b.Job.Protected.Want) == 0 && ws.item == "" {
		ws.out.warn("-protect matches no file: %s", some(l.goal.protect))
	}
	if standing := b.Job.objections(l.opts.strict); len(standing) > 0 {
		ws.out.say("from an earlier run: %s; -accept takes things as they stand", strings.Join(standing, ", "))
	}
	l.delivery.from = b.Seen.Head
	l.tally.overspent = ws.budget.total().exceeds(l.opts)
	return e, nil
}

// resumeJob takes up the job where the last run left it, or starts a new one.
func (l *loop) resumeJob(ctx context.Context) (change, error) {
	ws := l.ws
	c, err := ws.survey(ctx, l.goal)
	if err != nil {
		return c, err
	}
	saveUsersWork(ctx, ws, c.by == byAgent)
	if c.by == byAgent && len(c.paths) > 0 {
		ws.out.say("the last run was cut off, so the changes to %s count as the agent's; "+
			"-accept takes things as they stand", some(l.workIn(c.paths)))
	}
	if l.goal.writesCode {
		l.list.attempts.postponed = slices.Clone(ws.baseline.Job.SetAside)
		l.list.resume(&ws.baseline.Job.List, c.by)
	}
	if c.by == byAgent {
		l.list.checklists.resume(c.paths)
	}
	l.list.update(c.by)
	ws.isSeen = true
	l.hasJob = true
	return c, nil
}

func (l *loop) setUp(ctx context.Context) error {
	// If ralph is killed meanwhile, the user's earlier edits must be on record as theirs.
	if err := l.ws.protect(ctx, l.goal.protect); err != nil {
		return err
	}
	var result scriptResult
	_, err := l.ws.lend(ctx, byScript, func() (err error) {
		result, err = l.script(ctx, l.opts.setup, true)
		return err
	})
	if err == nil && result.failure != "" && !l.opts.isSet("setup") { // It was a guess, and may not be needed.
		l.ws.out.warn("going on, though the setup failed\n%s", lastLines(result.failure, 5))
		return nil
	}
	if err == nil && result.failure != "" {
		return fmt.Errorf("-setup failed\n%s", lastLines(result.failure, 20))
	}
	return err
}

// settings is the first line of a run.
func (l *loop) settings() string {
	opts := l.opts
	var parts []string
	if l.ws.item != "" {
		parts = append(parts, string(l.goal.phase))
	}
	parts = append(parts, "prompt "+l.goal.prompt.name, "agent "+join(" ", clip(l.agents[0].name, 80), opts.model))
	if l.list.path != "" {
		parts = append(parts, "list "+relative(l.list.path))
	}
	if s := chooseSignals(opts.signal, l.prompt); s.foreign {
		parts = append(parts, "signal "+s.complete[0])
	}
	if check := join(" and ", opts.check, opts.until); check != "" && l.goal.writesCode {
		parts = append(parts, "check "+check)
	} else {
		parts = append(parts, "no check")
	}
	if l.goal.writesCode && opts.strict {
		parts = append(parts, "strict")
	}
	if len(l.reviewers) > 0 {
		parts = append(parts, "review "+join(" ", clip(l.reviewers[0].name, 80), opts.reviewer.model))
	}
	if opts.n > 0 {
		parts = append(parts, "up to "+count(opts.n, "iteration"))
	} else {
		parts = append(parts, "no iteration limit")
	}
	// The loop that this prompt comes from runs once by default.
	if filepath.Base(l.goal.prompt.path) == "AGENT_PROMPT.md" && opts.n != 1 && !opts.step {
		parts = append(parts, "no pauses (-step adds them)")
	}
	parts = append(parts, opts.confinement())
	return oneLine(join(", ", parts...))
}

// dryRun prints the settings, the command and the first prompt.
func (l *loop) dryRun() error {
	if err := l.readInputs(); err != nil {
		return err
	}
	if job := l.ws.baseline.Job; job.Open {
		l.list.attempts.postponed = job.SetAside
	}
	l.list.update(byUser)
	text := l.settings() + "\n"
	if in := l.goal.inputs; in != nil {
		text += in.rows()
		in.warn(l.ws.out)
	}
	for _, s := range l.opts.given {
		value := quote(s.value)
		if s.name == "on-complete" || s.name == "on-error" {
			value = "(set)" // A webhook's address may hold a secret.
		}
		if s.name != "dry-run" {
			text += rows("set", join("  # ", s.name+" = "+value, s.origin))
		}
	}
	text += "  command  " + quote(l.agents[0].argv...) + "\n\n"
	return printData(text + l.prompt + l.note(evidence{turn: &turn{}, findings: unansweredCheck(l)}, ""))
}
