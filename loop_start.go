package main

// What comes before a loop's first iteration, and -dry-run, which stops there.

import (
	"context"
	"errors"
	"fmt"
	"time"
)

func newLoop(ws *workspace, opts *options, g goal) *loop {
	l := &loop{ws: ws, goal: g, opts: opts, began: time.Now()}
	l.limits = limits{iterations: -1, idle: opts.idle, failures: opts.failures, idleIsDone: g.idleIsDone}
	if g.judgeOnly {
		l.limits.iterations = 0
	} else if opts.n > 0 {
		l.limits.iterations = max(opts.n-ws.iterations, 0)
	}
	l.list = newTracker(g.list, ws.out, func(path string) error { return trusted(opts, path, ws.repo.top, ws.itemDir) })
	return l
}

// agentsFor refuses options that no loop can run with, and else gives their agents.
func agentsFor(opts *options) ([]*agent, error) {
	if opts.sandbox == noSandbox && opts.flagged("no-sandbox") == "" {
		for _, name := range []string{"network", "memory", "cpus", "mount"} {
			if opts.flagged(name) != "" {
				return nil, usagef("-%s would do nothing without a sandbox\nhint: add -sandbox", name)
			}
		}
	}
	return opts.agents()
}

// readInputs finds the agents, the prompt and the list, and changes nothing.
func (l *loop) readInputs() (err error) {
	if l.agents, err = agentsFor(l.opts); err != nil {
		return err
	}
	if l.opts.network != "all" && !l.opts.isSet("sandbox") && !l.opts.isSet("no-sandbox") {
		l.ws.out.warn("the config limits the network, but turns no sandbox on, so nothing enforces that")
	}
	if l.prompt, err = l.goal.prompt.read(); err != nil {
		return err
	}
	return l.list.begin(!l.goal.writesCode)
}

// begin makes everything ready. What can make a run hopeless should fail here,
// before any call has been paid for.
func (l *loop) begin(ctx context.Context) error {
	ws := l.ws
	if err := l.readInputs(); err != nil {
		return err
	}
	if !ws.repo.isGit() && (l.goal.commit || l.goal.push) {
		return errors.New("-commit and -push need a git repository\nhint: git init")
	}
	if err := l.recordStart(); err != nil {
		return err
	}
	isNew, err := ws.openSandbox(ctx, l.opts, l.agents, l.goal.watch)
	if err != nil {
		return err
	}
	if err := ws.survey(ctx, l.goal); err != nil {
		return err
	}
	if isNew && l.opts.setup != "" {
		if err := l.setUp(ctx); err != nil {
			return err
		}
	}
	for _, a := range l.agents {
		if err := a.probe(ctx, ws.box.run, ws.dir, l.opts.sandbox); err != nil {
			return err
		}
	}
	l.delivery.from = ws.baseline.Seen.Head
	l.tally.overspent = ws.budget.total().exceeds(l.opts)
	return ws.settle(ctx, l.goal)
}

func (l *loop) setUp(ctx context.Context) error {
	var result scriptResult
	err := l.ws.aside(ctx, func() (err error) {
		result, err = l.script(ctx, l.opts.setup, true)
		return err
	})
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
	if check := join(" and ", opts.check, opts.until); check != "" && l.goal.writesCode {
		parts = append(parts, "check "+check)
	} else {
		parts = append(parts, "no check")
	}
	if opts.n > 0 {
		parts = append(parts, "up to "+count(opts.n, "iteration"))
	} else {
		parts = append(parts, "no iteration limit")
	}
	if opts.sandbox != noSandbox {
		parts = append(parts, "sandbox "+string(opts.sandbox))
	} else {
		parts = append(parts, "unconfined")
	}
	return oneLine(join(", ", parts...))
}

// dryRun prints the settings, the command and the first prompt.
func (l *loop) dryRun() error {
	if err := l.readInputs(); err != nil {
		return err
	}
	l.list.update(false, 0)
	text := l.settings() + "\n"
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
	return printData(text + l.prompt + l.note(evidence{turn: &turn{}, findings: unansweredCheck(l)}))
}
