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
	l := &loop{ws: ws, goal: g, opts: opts}
	l.tally.visited = pathSet{}
	l.limits = limits{iterations: -1, idle: opts.idle, failures: opts.failures, idleIsDone: g.idleIsDone}
	if g.judgeOnly {
		l.limits.iterations = 0
	} else if opts.n > 0 {
		l.limits.iterations = max(opts.n-ws.iterations, 0)
	}

	l.list = &tracker{
		place:    g.list,
		attempts: opts.attempts,
		top:      ws.repo.top,
		out:      ws.out,
		trusted:  func(path string) error { return trusted(opts.sandbox, path, ws.repo.top, ws.sharedDir) },
		record:   &listRecord{},
		named:    map[string]*taskList{},
		tries:    map[string]int{},
		aside:    pathSet{},
	}
	l.check = &checker{checkOptions: opts.checkOptions, patience: opts.failures, out: ws.out, run: l.script}
	l.doubts = &doubter{strict: opts.strict, commits: g.commit, check: l.check, list: l.list, out: ws.out}
	l.doubts.prompt = ws.job.pathOf(absolute(g.prompt.path))
	l.review = &reviewer{prompt: &l.prompt, list: l.list, doubts: l.doubts}
	l.delivery = &deliverer{deliveryOptions: g.deliveryOptions, strict: opts.strict, out: ws.out}
	l.delivery.publishes = g.publishes
	l.account = &account{began: time.Now(), list: l.list}

	judges := slices.Concat([]gate{l.list.watch}, g.ownGates)
	if g.writesCode {
		judges = []gate{l.list.gate, l.check.gate, l.list.attemptsGate, l.doubts.gate, rejectionGate, leftoverGate}
		judges = append(judges, g.ownGates...)
	}
	keepers := []gate{protectGate, gitGate(g.branch), l.delivery.privateGate}
	l.gates = slices.Concat(g.firstGates, []gate{turnGate}, judges, keepers)
	if g.writesCode && !g.isReviewedLater {
		l.lastGates = []gate{l.review.gate, l.doubts.lastGate}
	}
	return l
}

func (l *loop) gatesAfterHooks() []gate {
	if l.goal.writesCode {
		return []gate{l.check.gate, l.doubts.gate, protectGate}
	}
	return []gate{protectGate}
}

// consult makes the function that runs the loop again, in the same workspace, with a verdict for its goal.
func (l *loop) consult(reviewers []*agent) func(context.Context, string, ...gate) (outcome, error) {
	const mostTurns = 3
	return func(ctx context.Context, prompt string, gates ...gate) (outcome, error) {
		other := newLoop(l.ws, l.opts.reviewer, goal{
			phase:    phaseReview,
			label:    "review: ",
			event:    eventReview,
			prompt:   fixedPrompt("built-in review", prompt),
			ownGates: gates,
			branch:   l.goal.branch,
		})
		other.agents = reviewers
		other.account = l.account
		other.limits.iterations = mostTurns

		e := evidence{turn: &turn{}}
		if err := other.judge(ctx, &e); err != nil {
			return outcome{}, err
		}
		return other.run(ctx, e)
	}
}

// agentsFor refuses options that no loop can run with, and else gives their agents.
func agentsFor(opts *options) ([]*agent, error) {
	if err := checkLimits(opts); err != nil {
		return nil, err
	}
	return opts.agents()
}

// checkLimits refuses a limit that nothing would enforce, unless the user has typed that there is to be no sandbox.
func checkLimits(o *options) error {
	if o.fence == fenceAsked && !hasLandlock() {
		return errNoLandlock
	}
	for _, name := range []string{"memory", "cpus", "mount"} {
		if o.sandbox == spriteSandbox && o.flagged(name) != "" {
			return fmt.Errorf("a Sprite cannot enforce -%s\nhint: drop it, or use -sandbox docker", name)
		}
	}
	isWaived := o.fence == fenceLifted && (o.flagged("no-sandbox") != "" || o.flagged("sandbox") != "")
	if o.sandbox != noSandbox || isWaived {
		return nil
	}
	for _, name := range []string{"network", "memory", "cpus", "mount"} {
		if o.flagged(name) != "" && (name != "network" || o.network != "all") {
			return usagef("-%s would do nothing without a sandbox that enforces it\nhint: add -sandbox docker", name)
		}
	}
	if o.network != "all" {
		return errors.New("the config limits the network, and nothing enforces that on the host\n" +
			"hint: add -sandbox docker; -no-sandbox runs the agent with the network open")
	}
	return nil
}

func (o *options) agents() ([]*agent, error) {
	return newAgents(o.agentOptions, o.budgetOptions, o.sandbox != noSandbox)
}

// readInputs finds the agents, the prompt and the list, and changes nothing. It gives the reviewers.
func (l *loop) readInputs() (reviewers []*agent, err error) {
	if l.agents, err = agentsFor(l.opts); err != nil {
		return nil, err
	}
	if l.opts.reviewer != nil && l.goal.writesCode {
		if reviewers, err = l.opts.reviewer.agents(); err != nil {
			return nil, err
		}
		l.review.ask = l.consult(reviewers)
		l.limits.isReviewed = !l.goal.isReviewedLater
	}
	if l.prompt, err = l.goal.prompt.read(); err != nil {
		return nil, err
	}
	return reviewers, l.list.begin(!l.goal.writesCode)
}

// begin makes everything ready, and gives how the work stands.
// What can make a run hopeless should fail here, before any call has been paid for.
func (l *loop) begin(ctx context.Context) (e evidence, err error) {
	ws := l.ws
	e.turn = &turn{}
	reviewers, err := l.readInputs()
	if err != nil {
		return e, err
	}
	if err := l.delivery.prepare(ws.repo); err != nil {
		return e, err
	}
	if l.goal.commit && l.opts.sandbox == noSandbox {
		if err := ws.repo.canCommitHere(ctx); err != nil {
			return e, err
		}
	}
	if err := l.recordStart(reviewers); err != nil {
		return e, err
	}
	if l.goal.inputs != nil {
		l.goal.inputs.explain(ws.out)
	}

	agents := slices.Concat(l.agents, reviewers)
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

	l.delivery.from = ws.job.Head
	l.tally.overspent = ws.budget.total().exceeds(l.opts.budgetOptions)
	l.tally.visited.add(sumOf(ws.job.work, ws.job.isDiary))
	if err := l.judge(ctx, &e); err != nil {
		return e, err
	}
	if standing := l.objections(); len(standing) > 0 {
		ws.out.say("from an earlier run: %s; -accept takes things as they stand", strings.Join(standing, ", "))
	}
	return e, nil
}

// resumeJob takes up the job where the last run left it, or starts a new one.
func (l *loop) resumeJob(ctx context.Context) (change, error) {
	ws := l.ws
	j := ws.job
	g := l.goal
	j.papers = slices.Concat(g.papers, g.watch, []string{absolute(g.prompt.path)})
	j.diaries = diaryFolders{ws.repo.top, ws.dir, filepath.Dir(absolute(g.prompt.path))}
	for _, path := range g.watch {
		j.diaries = append(j.diaries, filepath.Dir(path))
	}

	protected := j.protectedFiles(g.protect)
	c, err := j.resume(ctx, slices.Concat(g.watch, ws.configFiles, protected), ws.accept)
	if err != nil {
		return c, err
	}
	ws.accept = false
	l.account.hasJob = true
	j.Builds = j.Builds || g.writesCode
	if paths := keepIf(pathsOf(c.edits), j.isAgents); c.by == byAgent && len(paths) > 0 {
		ws.out.say("the last run was cut off, so the changes to %s count as the agent's; "+
			"-accept takes things as they stand", abbreviate(paths))
	}

	if g.writesCode {
		if err := l.list.resume(ctx, j, c, l.opts.strict); err != nil {
			return c, err
		}
	}
	l.list.update(c.by)
	if err := j.protect(ctx, g.protect, protected); err != nil {
		return c, err
	}
	if specs := l.opts.protect; len(specs) > 0 {
		if matches, _ := j.store.diff(ctx, j.store.emptyTree(), j.Base, ws.dir, specs...); len(matches) == 0 {
			ws.out.warnOnce("-protect matches no file: " + abbreviate(specs))
		}
	}
	return c, ws.keepUsersWork(ctx, c, time.Time{})
}

// objections name what would keep the next run from succeeding.
func (l *loop) objections() []string {
	j := l.ws.job
	all := slices.Clone(l.account.lasting)
	if j.rejection() != nil {
		all = append(all, "the review's rejection")
	}
	doubts := keepIf(j.Doubts, func(f finding) bool { return f.Kind != kindUnticked })
	if l.opts.strict && len(doubts) > 0 {
		all = append(all, count(len(doubts), "doubt"))
	}
	return all
}

func (l *loop) setUp(ctx context.Context) error {
	var result scriptResult
	_, err := l.ws.job.lend(ctx, bySetup, func() (err error) {
		result, err = l.script(ctx, l.opts.setup, cmd{argv: detached(shell(l.opts.setup)), stay: true})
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
func (l *loop) settings(reviewers []*agent) string {
	opts := l.opts
	parts := []string{l.goal.title, "prompt " + l.goal.prompt.name}
	parts = append(parts, "agent "+joinNonEmpty(" ", clip(l.agents[0].name, 80), opts.model))
	if l.list.path != "" {
		parts = append(parts, "list "+relative(l.list.path))
	}
	if s := chooseSignals(opts.signal, l.prompt); s.foreign {
		parts = append(parts, "signal "+s.complete[0])
	}
	if l.goal.writesCode {
		parts = append(parts, l.check.describe(l.ws.job))
	}
	if l.goal.writesCode && !opts.strict {
		parts = append(parts, "not strict")
	}
	if len(reviewers) > 0 {
		parts = append(parts, "review "+joinNonEmpty(" ", clip(reviewers[0].name, 80), opts.reviewer.model))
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
	return oneLine(joinNonEmpty(", ", parts...))
}

// dryRun prints the settings, the command and the first prompt.
func (l *loop) dryRun() error {
	reviewers, err := l.readInputs()
	if err != nil {
		return err
	}
	j := l.ws.job
	if j.Open {
		l.list.postponed = j.SetAside
	}
	l.list.update(byUser)
	text := l.settings(reviewers) + "\n"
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
			text += rows("set", joinNonEmpty("  # ", s.name+" = "+value, s.origin))
		}
	}
	text += "  command  " + quote(l.agents[0].argv...) + "\n\n"
	e := evidence{turn: &turn{}}
	if l.goal.writesCode {
		e.findings = unansweredFailure(j, e)
	}
	return printData(text + l.prompt + l.note(e, ""))
}
