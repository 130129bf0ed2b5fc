package main

// The one loop:
//
//	while :; do cat PROMPT.md | agent; done
//
// Read it from the top. A signal is a claim, the gates give evidence, and decide
// gives the reason to stop.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A loop pursues one goal in a workspace.
type loop struct {
	ws      *workspace
	goal    goal
	opts    *options
	agents  []*agent // the first choice, then the fallback
	prompt  string   // as last read
	limits  limits
	tally   tally
	account *account

	// Each of these has a gate, and whatever that remembers.
	list     *tracker
	check    *checker
	doubts   *doubter
	review   *reviewer
	delivery *deliverer

	gates     []gate
	lastGates []gate // those that are asked only when all else says done
}

// run returns how the loop ended, or the error or halt that cut it short. e is how the work
// stands, from begin or from the last iteration.
func (l *loop) run(ctx context.Context, e evidence) (outcome, error) {
	for {
		if err := l.confirm(ctx, &e); err != nil {
			return outcome{}, err
		}
		isDone := decide(l.limits, l.tally, e).isSuccess()
		e.findings = append(e.findings, l.delivery.pushWork(ctx, l.ws.job, e, isDone)...)

		// A failed push can undo a success, so this decides again.
		if end := decide(l.limits, l.tally, e); end.isEnd() || ctx.Err() != nil {
			return end, context.Cause(ctx)
		}

		message, err := l.pause(ctx)
		if err != nil {
			return outcome{}, err
		}
		if e, err = l.iterate(ctx, l.note(e, message)); err != nil {
			return outcome{}, err
		}
	}
}

// iterate gets one turn from the agent, gathers the evidence and puts it on record.
func (l *loop) iterate(ctx context.Context, note string) (evidence, error) {
	j := l.ws.job
	e := evidence{task: l.list.current}
	if isOnDisk := j.Holder == byAgent && l.tally.idle > 0; !isOnDisk { // An idle turn leaves nothing new to save.
		if err := j.handTo(byAgent); err != nil {
			return e, err
		}
	}
	branch, list, commits := j.now.branch, l.list.list, len(j.newCommits)
	t, cutShort := l.ask(ctx, note)
	e.turn = t

	var err error
	e.change, err = j.look(ctx, byAgent)
	if j.Head != "" && j.now.branch != branch {
		l.ws.out.say("the agent moved from %s to %s", branch, j.now.branch)
	}
	if err == nil && cutShort == nil {
		err = l.judge(ctx, &e)
	}
	err = cmp.Or(cutShort, err)
	if err != nil {
		l.takeStock(ctx, e)
	}
	if !t.ran {
		return e, err
	}
	l.tally.add(e, sumOf(j.work, j.isDiary), l.ws.budget.total().exceeds(l.opts.budgetOptions))
	return e, cmp.Or(err, l.recordIteration(e, j.newCommits[commits:], finishedBetween(list, l.list.list)))
}

// judge asks each gate how the work stands, and commits it if none finds fault.
func (l *loop) judge(ctx context.Context, e *evidence) error {
	j := l.ws.job
	if err := e.pass(ctx, j, l.gates...); err != nil {
		return err
	}
	isChanged, err := l.delivery.commitWork(ctx, j, e)
	if err == nil && isChanged { // A hook has changed what was checked.
		e.findings = slices.DeleteFunc(e.findings, finding.isAboutTheCheck)
		if l.goal.writesCode {
			err = e.pass(ctx, j, l.check.gate, l.doubts.gate)
		}
		err = cmp.Or(err, e.pass(ctx, j, protectGate))
	}
	l.account.findings = e.findings
	return err
}

// takeStock is for an interrupted turn, so that the summary has its tasks and doubts.
// It may fail, since the next run computes them again.
func (l *loop) takeStock(ctx context.Context, e evidence) {
	ctx, release := withGrace(ctx, lookGrace)
	defer release()
	if j := l.ws.job; j.isSeen && l.goal.writesCode {
		l.list.gate(ctx, j, e)
		l.doubts.assess(ctx, j)
	}
}

// confirm asks the last gates, which are for work that all the others would let through.
func (l *loop) confirm(ctx context.Context, e *evidence) error {
	e.isLast = l.limits.areUsedUp(l.tally)
	for _, last := range l.lastGates {
		if !decide(l.limits, l.tally, *e).isSuccess() {
			break
		}
		if err := e.pass(ctx, l.ws.job, last); err != nil {
			return err
		}
		if e.findings.against() != "" {
			l.tally.idle = 0 // The agent has something new to do.
		}
	}
	return nil
}

// limits are where a run gives up. Zero turns idle or failures off.
type limits struct {
	iterations int // negative for any number
	idle       int
	failures   int
	idleIsDone bool
	isReviewed bool // A reviewer may approve of work that the agent has merely stopped at.
}

func (lim limits) areUsedUp(t tally) bool {
	return lim.iterations >= 0 && t.iterations >= lim.iterations
}

// A tally is the loop so far.
type tally struct {
	iterations int
	idle       int     // in a row
	failures   int     // in a row
	hasWork    bool    // The job has, from this run or an earlier one.
	circling   bool    // Some of the idle ones went back to earlier work.
	visited    pathSet // the sums of the work so far
	overspent  outcome
}

func (t *tally) add(e evidence, work string, overspent outcome) {
	hasChanged := len(e.change.edits) > 0
	isRevisited := hasChanged && t.visited[work]
	t.visited.add(work)
	t.iterations++
	t.overspent = overspent
	switch {
	case hasChanged && !isRevisited:
		t.hasWork = true
		t.circling = false
		t.idle = 0
		t.failures = 0
	case e.turn.ending == succeeded:
		t.circling = t.circling || isRevisited
		t.idle++
		t.failures = 0
	default:
		t.failures++
	}
}

// decide gives the reason to stop, or the zero outcome to go on.
func decide(lim limits, t tally, e evidence) outcome {
	against := e.findings.against()
	if e.isDone() {
		return because(reasonDone, "%s", grounds(e))
	}
	if e.turn.claim == claimBlocked {
		return because(reasonBlocked, "the agent needs a person:\n%s", lastLines(e.turn.message, 6))
	}
	if last := e.findings.at(levelEnd); len(last) > 0 {
		return because(last[0].ends, "%s", last[0].Text)
	}
	if e.turn.ending == hopeless {
		return because(reasonAgentFailed, "%s", e.turn.why)
	}
	if lim.failures > 0 && t.failures >= lim.failures {
		return because(reasonAgentFailed, "%s in a row: %s", count(t.failures, "failure"), e.turn.why)
	}
	if lim.idle > 0 && t.idle >= lim.idle {
		return decideIdle(lim, t, e)
	}
	if over := t.overspent; over.isEnd() {
		return because(over.reason, "%s", joinNonEmpty("; ", over.detail, against))
	}
	if lim.areUsedUp(t) {
		return because(reasonMaxIterations, "%s", cmp.Or(against, e.turn.why, "the agent has not signalled"))
	}
	return outcome{}
}

// decideIdle tells an agent that has run out of work from one that is stuck.
func decideIdle(lim limits, t tally, e evidence) outcome {
	idle := count(t.idle, "iteration") + " changed nothing"
	why := idle + ", and no work was done"
	hint := "ralph log has what the agent said; answer that in the prompt"
	switch against := e.findings.against(); {
	case t.circling:
		why = joinNonEmpty(", and ", "the work keeps going back to how it has been", against)
	case against != "":
		why = idle + ", and " + against
	case lim.idleIsDone, lim.isReviewed && t.hasWork && !e.turn.asked:
		return because(reasonIdle, "%s", joinNonEmpty(", ", idle+" more", grounds(e)))
	case e.turn.asked:
		why = idle + ", and the agent has not signalled"
	case t.hasWork:
		why = idle + " more, and nothing says that the work is done"
		hint = "have the prompt ask for " + completeSignal + " when it is, or give -tasks, -until or -review"
	}
	return because(reasonStalled, "%s\nhint: %s", why, hint)
}

// grounds says why the work counts as done.
func grounds(e evidence) string {
	var parts []string
	if e.turn.claim == claimComplete {
		parts = append(parts, "the agent signalled")
	}
	parts = append(parts, first(e.findings.at(levelProof).texts()))
	parts = append(parts, e.findings.at(levelSupport).texts()...)
	return joinNonEmpty(", ", parts...)
}

// pause runs between iterations. It returns a halt if the budget is spent or the
// run was cancelled. With -step or -before, the user then has the tree for a
// while. It returns what they have to tell the agent.
func (l *loop) pause(ctx context.Context) (message string, err error) {
	if err := l.ws.budget.over(l.opts.budgetOptions); err != nil {
		return "", err
	}
	steps := l.opts.step && l.ws.iterations > 0
	if !l.goal.isCounted() || !steps && l.opts.before == "" {
		return "", nil
	}
	var typed, printed string
	c, err := l.ws.job.lend(ctx, byUser, func() (err error) {
		if steps {
			typed, err = askUser(l)
		}
		if err == nil && l.opts.before != "" {
			printed, err = runBefore(ctx, l)
		}
		return err
	})
	if l.ws.job.isSeen {
		l.list.update(byUser)
		l.list.readNamed(pathsOf(c.edits))
	}
	if err != nil {
		return "", err
	}
	return joinNonEmpty("\n\n", typed, printed), l.ws.keepUsersWork(ctx, c)
}

// note is all that ralph ever adds to a prompt.
func (l *loop) note(e evidence, fromUser string) string {
	parts := []string{l.list.note(l.ws.seenAs), e.turn.refusal}
	unexplained := slices.DeleteFunc(e.findings.at(levelFault), func(f finding) bool { return f.advice != "" })
	if e.turn.claim == claimComplete {
		parts = append(parts, "The last iteration claimed completion. That was refused: "+e.findings.against()+".")
	} else if len(unexplained) > 0 {
		parts = append(parts, "Still to be put right: "+unexplained.against()+".")
	}
	for _, f := range e.findings {
		if !slices.Contains(parts, f.advice) {
			parts = append(parts, f.advice)
		}
	}
	if fromUser != "" {
		parts = append(parts, "The user adds: "+fromUser)
	}
	if note := joinNonEmpty("\n\n", parts...); note != "" {
		return "\n\n---\nNote from ralph, the loop that runs you:\n\n" + note + "\n"
	}
	return ""
}

const (
	firstWait      = 2 * time.Second
	longestWait    = 15 * time.Minute
	limitPatience  = 12 * time.Hour
	outagePatience = 30 * time.Minute
)

// ask gets one turn from an agent, waiting out usage limits and outages.
// Such a try is no iteration, but what it cost is added to the turn. With an
// error, the turn is the one that was cut short, or else an empty one.
func (l *loop) ask(ctx context.Context, note string) (*turn, error) {
	var tries spending
	waits := map[*agent]map[ending]time.Duration{} // Each has its own, since two agents wait side by side.
	for _, a := range l.agents {
		waits[a] = map[ending]time.Duration{}
	}
	for backOff := firstWait; ; backOff = min(2*backOff, longestWait) {
		a := l.nextAgent()
		waited := waits[a]
		t, err := l.call(ctx, a, note)
		if err != nil {
			return &turn{}, err
		}
		tries.add(spending{t.cost, t.tokens})
		if t.ending == outage && waited[outage] >= outagePatience {
			t.ending = hopeless
			t.why = "still failing after 30 minutes: " + t.why
		}
		if t.ending != limited && t.ending != outage {
			t.cost = tries.cost
			t.tokens = tries.tokens
			return t, t.cutShort
		}
		if t.ending == limited && waited[limited] >= limitPatience {
			return &turn{}, halt{because(reasonAgentFailed, "still limited after 12 hours: %s", t.why)}
		}

		wait := max(backOff, time.Until(t.resets)+time.Second)
		if t.ending == outage {
			wait = min(wait, outagePatience-waited[outage])
		}
		if wait < limitPatience { // A weekly limit is believed, and is no sign of a fault.
			waited[t.ending] += wait
		}
		a.resumes = wallClock(wait)
		if err := l.await(a, t); err != nil {
			return &turn{}, err
		}
	}
}

// await waits until some agent is free again, after t has found that a is not.
func (l *loop) await(a *agent, t *turn) error {
	budget := l.ws.budget
	if err := budget.over(l.opts.budgetOptions); err != nil {
		return err
	}
	next := l.nextAgent()
	if next.resumes.Before(time.Now()) {
		l.ws.out.say("%s is not available (%s); using %s meanwhile", a.name, t.why, next.name)
		return nil
	}
	if budget.endsBefore(next.resumes) {
		until := next.resumes.Format(time.DateTime)
		return halt{because(reasonMaxTime, "the wait lasts until %s, past -max-time: %s", until, t.why)}
	}
	l.recordWait(next.resumes, t.why)
	sleepUntil(budget.resting, next.resumes)
	return budget.over(l.opts.budgetOptions)
}

// nextAgent is the first choice if it is free, or else the one that will be soonest.
func (l *loop) nextAgent() *agent {
	if l.agents[0].resumes.Before(time.Now()) {
		return l.agents[0]
	}
	return slices.MinFunc(l.agents, func(a, b *agent) int { return a.resumes.Compare(b.resumes) })
}

// call is cat PROMPT.md | agent.
func (l *loop) call(ctx context.Context, a *agent, note string) (*turn, error) {
	out := l.ws.out
	if text, err := l.goal.prompt.read(); err != nil {
		out.warn("using the prompt as it last was: %s", firstLine(err))
	} else {
		l.prompt = text
	}
	raw, err := l.ws.journal.newCall(l.prompt + note)
	if err != nil {
		return nil, err
	}
	defer raw.close()

	l.ws.job.isSeen = false
	l.doing(a.name + " is working")
	out.detail(quote(a.argv...))
	t := a.call(ctx, request{
		prompt:  l.prompt + note,
		signals: chooseSignals(l.opts.signal, l.prompt),
		run:     l.inSandbox,
		zone:    l.ws.box.zone(),
		timeout: l.opts.timeout,
		silence: l.opts.silence,
		raw: sink(func(p []byte) {
			raw.Write(p)
			l.ws.journal.heard()
		}),
		words: out.words,
		warn:  out.warnOnce,
		doing: func(tool string) {
			l.ws.journal.update(func(s *state) { s.Activity.Doing = l.goal.label + tool })
			out.detail(tool)
		},
	})
	out.endLine()
	t.refusal = explainRefusal(l.ws.box, t.clues)
	if t.stderr != "" {
		out.quoted(t.showStderr, t.stderr)
	}
	l.account.Cost = plus(l.account.Cost, t.cost)
	l.account.Tokens = l.account.Tokens.plus(t.tokens)
	l.ws.budget.spend(spending{t.cost, t.tokens})
	return t, nil
}

// inSandbox runs a command where the agent works, with ralph's variables.
func (l *loop) inSandbox(ctx context.Context, c cmd) (int, error) {
	c.dir = l.ws.dir
	c.env = append(c.env, l.variables(l.ws.seenAs)...)
	return l.ws.box.run(ctx, c)
}

// variables tell a command where the loop stands. seenAs gives a path as that command sees it.
func (l *loop) variables(seenAs func(string) string) (env []string) {
	values := map[string]string{
		"RALPH_ITERATION": fmt.Sprint(l.ws.iterations + 1),
		"RALPH_PHASE":     string(l.goal.phase),
		"RALPH_TASKS":     seenAs(l.list.path),
		"RALPH_TASK":      l.list.current.name(),
	}
	if l.goal.variables != nil {
		maps.Copy(values, l.goal.variables(seenAs))
	}
	for name, value := range values {
		if value != "" {
			env = append(env, name+"="+clip(value, 4000))
		}
	}
	return env
}

// A scriptResult is how one of the user's commands went.
type scriptResult struct {
	status   int
	failure  string // the end of its output, if it failed
	timedOut bool
}

// script runs one of the user's commands in the sandbox, as c.
func (l *loop) script(ctx context.Context, command string, c cmd) (scriptResult, error) {
	l.doing("running " + oneLine(command))
	l.ws.out.detail(command)
	said := &tail{max: 6 << 10}
	c.stdout = sink(func(p []byte) {
		said.Write(p)
		l.ws.journal.heard()
	})
	status, overdue, err := supervise(ctx, l.inSandbox, c, l.opts.timeout)
	if err != nil || status == 0 && overdue == nil {
		return scriptResult{}, err
	}
	ending := fmt.Sprintf("(%s: exit status %d)", command, status)
	if overdue != nil {
		ending = fmt.Sprintf("(%s: %v)", command, overdue)
	}
	output := lastLines(said.String(), 100)
	failure := joinNonEmpty("\n", output, explainRefusal(l.ws.box, output), ending)
	return scriptResult{status: status, failure: hide(failure), timedOut: overdue != nil}, nil
}

// askUser waits at a -step pause, and gives what the user typed.
func askUser(l *loop) (string, error) {
	console.write(os.Stderr, []byte("ralph: Enter goes on, q stops, other text joins the next prompt: "))
	l.doing("waiting for Enter")
	line, readErr := console.readLine(l.ws.budget.resting)

	// ralph cancel and -max-time also end the read. Report those, not its EOF.
	if err := l.ws.budget.over(l.opts.budgetOptions); err != nil {
		return "", err
	}
	if readErr != nil || line == "q" {
		return "", halt{because(reasonCancelled, "at the pause")}
	}
	return line, nil
}

// runBefore runs -before on the host until it lets the loop go on, and gives its stdout.
func runBefore(ctx context.Context, l *loop) (string, error) {
	const (
		notYet      = 75 // EX_TEMPFAIL
		longestWait = 30 * time.Second
	)
	budget := l.ws.budget
	for wait := time.Second; ; wait = min(2*wait, longestWait) {
		stdout := &tail{max: 16 << 10}
		stderr := &tail{max: 2 << 10}
		c := cmd{
			argv:   []string{"sh", "-c", l.opts.before},
			env:    l.variables(func(path string) string { return path }),
			stdout: stdout,
			stderr: stderr,
		}
		l.doing("running -before")
		status, overdue, err := supervise(ctx, execute, c, l.opts.timeout)
		said := cmp.Or(lastLines(stderr.String(), 5), lastLines(stdout.String(), 5))
		switch {
		case err != nil:
			return "", err
		case overdue != nil:
			return "", halt{because(reasonBlocked, "-before %v", overdue)}
		case status == 0:
			return strings.TrimSpace(printable(stdout.String())), budget.over(l.opts.budgetOptions)
		case status != notYet:
			return "", halt{because(reasonBlocked, "-before exited %s", joinNonEmpty(": ", fmt.Sprint(status), said))}
		}

		// However long it goes on, this is one wait to whoever is notified.
		why := joinNonEmpty(": ", "-before says not yet", oneLine(said))
		until := wallClock(wait)
		if wait == time.Second {
			l.recordWait(until, why)
		}
		l.doing("waiting: " + why)
		sleepUntil(budget.resting, until)
		if err := budget.over(l.opts.budgetOptions); err != nil {
			return "", err
		}
	}
}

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
		record:   &listRecord{},
		named:    map[string]*taskList{},
		tries:    map[string]int{},
		aside:    pathSet{},
	}
	l.list.read = func(path string) (*taskList, error) {
		if err := trusted(opts.sandbox, path, ws.repo.top, ws.sharedDir); err != nil {
			return nil, err
		}
		return readTasks(path)
	}
	l.check = &checker{checkOptions: opts.checkOptions, patience: opts.failures, out: ws.out, run: l.script}
	l.doubts = &doubter{strict: opts.strict, commits: g.commit, check: l.check, list: l.list, out: ws.out}
	l.doubts.prompt = ws.job.pathOf(absolute(g.prompt.path))
	l.doubts.project = ws.project
	l.review = &reviewer{prompt: &l.prompt, list: l.list, doubts: l.doubts}
	l.delivery = &deliverer{deliveryOptions: g.deliveryOptions, strict: opts.strict, out: ws.out}
	l.delivery.publishes = g.publishes
	l.delivery.autoPush = g.autoPush || !g.writesCode && opts.flagged("push") == "" // The config's is meant for builds.
	l.account = &account{began: time.Now(), list: l.list}

	judges := []gate{l.list.watch}
	if g.writesCode { // The doubts come after the check, which notes the tests that changed as it turned green.
		judges = []gate{l.list.gate, l.check.gate, l.list.attemptsGate, l.doubts.gate, rejectionGate, leftoverGate}
	}
	keepers := []gate{protectGate, gitGate(g.branch), l.delivery.privateGate}
	l.gates = slices.Concat(g.firstGates, []gate{turnGate}, judges, g.ownGates, keepers)
	if g.writesCode && !g.isReviewedLater {
		l.lastGates = []gate{l.review.gate, l.doubts.lastChanceGate}
	}
	return l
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
	if l.goal.commit && l.opts.sandbox == noSandbox {
		err = ws.repo.canCommitHere(ctx)
	}
	if err := cmp.Or(l.delivery.prepare(ws.repo), err); err != nil {
		return e, err
	}
	if err := l.recordStart(reviewers); err != nil {
		return e, err
	}
	if l.goal.explain != nil {
		l.goal.explain(ws.out, false)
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
			ws.cannotStart = true
			return e, err
		}
	}

	l.delivery.from = ws.job.Head
	l.tally.overspent = ws.budget.total().exceeds(l.opts.budgetOptions)
	l.tally.hasWork = slices.ContainsFunc(pathsOf(ws.job.work), ws.job.isCode)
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
	if paths := keepIf(pathsOf(c.edits), j.isInWork); c.by == byAgent && len(paths) > 0 {
		ws.out.say("the last run was cut off, so the changes to %s count as the agent's; "+
			"-accept takes things as they stand", abbreviate(paths))
	}

	if g.replans && c.by == byUser && !j.owesList(true) {
		j.List = listRecord{}
	}
	if g.writesCode {
		l.check.resume(j, c)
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
	return c, ws.keepUsersWork(ctx, c)
}

// objections name what would keep the next run from succeeding.
func (l *loop) objections() []string {
	j := l.ws.job
	var all []string
	for _, f := range l.account.findings {
		if f.lasting != "" && !slices.Contains(all, f.lasting) {
			all = append(all, f.lasting)
		}
	}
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
	if err != nil || result.failure == "" {
		return err
	}
	if l.opts.isSet("setup") {
		return fmt.Errorf("-setup failed\n%s", lastLines(result.failure, 20))
	}

	// A guessed check would seem to be missing, and be dropped.
	if commands, isGuess := l.check.commands(l.ws.job); isGuess && len(commands) > 0 && result.status != notFoundStatus {
		return fmt.Errorf("the guessed setup failed, so the tests cannot run\n%s\nhint: mend that, or give -setup",
			lastLines(result.failure, 20))
	}
	l.ws.out.warn("going on, though the guessed setup failed\n%s", lastLines(result.failure, 5))
	return nil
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
	if l.goal.explain != nil {
		text += l.goal.explain(l.ws.out, true)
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

// An account has the totals of a loop, with those of its reviews.
type account struct {
	result
	began    time.Time
	list     *tracker
	hasJob   bool     // The job has been taken up, and is not the last run's.
	findings findings // the last that the gates gave
}

func (l *loop) record(kind eventKind, e event) error {
	h := e.head()
	h.Event = kind
	h.soFar = l.soFar()
	if l.account.hasJob {
		h.Job = l.ws.job.ID
		h.Number = l.ws.job.Iterations
		if kind == eventWait && l.goal.isCounted() { // A wait comes before its iteration.
			h.Number++
		}
	}
	return l.ws.record(e, l.goal.phase, l.opts)
}

// soFar is the run's result as it now stands.
func (l *loop) soFar() result {
	a := l.account
	r := a.result
	r.Seconds = seconds(time.Since(a.began))
	r.Tasks = a.list.progress()
	if j := l.ws.job; a.hasJob {
		r.Doubts = j.Doubts
		r.Notes = j.Notes
		r.SetAside = a.list.labelsOf(j.SetAside)
	}
	return r
}

// doing tells status and the live line what is going on.
func (l *loop) doing(what string) {
	now := activity{
		Iteration: l.ws.iterations + 1,
		Limit:     l.opts.n,
		Task:      l.account.list.current.name(),
		Title:     l.account.list.current.Title,
		Doing:     l.goal.label + what,
		Heard:     time.Now(),
	}
	soFar := l.soFar()
	l.ws.journal.update(func(s *state) {
		s.Activity = now
		if l.account.hasJob {
			soFar.Detail = s.Detail
			s.result = soFar
			s.Job = l.ws.job.ID
			s.Activity.Number = l.ws.job.Iterations + 1
		}
	})
}

func (l *loop) recordStart(reviewers []*agent) error {
	l.doing("starting")
	folder, _ := within(l.ws.repo.top, l.ws.dir)
	if folder == "." {
		folder = ""
	}
	return l.record(eventStart, &startEvent{
		Run:           fmt.Sprint(l.account.began.Format("20060102-150405-"), os.Getpid()),
		Agent:         l.agents[0].name,
		Prompt:        l.goal.prompt.name,
		MaxIterations: l.opts.n,
		Folder:        folder,
		began:         l.account.began,
		sandboxed:     l.opts.sandbox != noSandbox,
		settings:      l.settings(reviewers),
	})
}

func (l *loop) recordWait(until time.Time, why string) {
	e := &waitEvent{Until: until.UTC().Truncate(time.Second), Why: why}
	l.account.Waits++
	l.doing(e.String())
	l.record(eventWait, e) // If the folder cannot be kept, the next call fails.
}

func (l *loop) recordIteration(e evidence, commits, finished []string) error {
	const longestMessage = 16 << 10
	j := l.ws.job
	if l.goal.isCounted() {
		l.account.Iterations++
		l.ws.iterations++
		j.Iterations++
	}
	t := e.turn
	event := &iterationEvent{
		N:         l.ws.iterations,
		Seconds:   seconds(time.Since(t.began)),
		AgentExit: t.exit,
		Signal:    nullable(t.claim),
		Changed:   len(e.change.edits) > 0,
		Check:     checkNone,
		Commits:   append([]string{}, commits...),
		Finished:  finished,
		Message:   strings.TrimSpace(lastBytes(t.message, longestMessage)),
		Tasks:     l.list.progress(),
		Cost:      t.cost,
		Tokens:    t.tokens,
		Error:     t.why,
		Task:      e.task.name(),
		Title:     e.task.Title,
		CutShort:  t.cutShort != nil,
		Call:      l.ws.journal.current().Calls,
	}
	if t.ending != succeeded && t.cutShort == nil {
		l.account.Failures++
	}
	if verdict, ok := e.findings.find(kindVerdict); ok {
		event.Verdict = verdict.Text
	}
	if !l.goal.isCounted() {
		return l.record(l.goal.event, event)
	}
	isNews := func(f finding) bool { return f.Iteration == j.Iterations }
	event.Doubts = keepIf(j.Doubts, isNews)
	event.Notes = keepIf(j.Notes, isNews)
	if t.claim == claimComplete {
		event.Refusal = e.findings.against()
	}
	if failure, fails := e.findings.find(kindCheckFails); fails {
		event.Check = checkFail
		event.CheckError = failure.output
		event.checkBroke = l.account.CheckError == ""
		l.account.CheckError = failure.output
	} else if _, passes := e.findings.find(kindCheckPasses); passes {
		event.Check = checkPass
		l.account.CheckError = ""
	}
	if err := l.record(l.goal.event, event); err != nil || !e.findings.hasKind(kindSetAside) {
		return err
	}
	return l.record(eventAside, &asideEvent{Task: e.task.name(), Title: e.task.Title, Attempts: l.opts.attempts})
}

func (l *loop) recordStop(end outcome, losses []string) error {
	e := &stopEvent{result: l.soFar().endedBy(end), end: end, summary: l.summary(end)}
	e.Unchecked = end.isSuccess() && l.goal.writesCode && l.check.passedOn == "" && l.review.ask == nil
	if l.goal.commit && l.tally.iterations == 0 {
		e.Commits = l.ws.job.newCommits
	}
	if l.delivery.unpushed != "" && !strings.Contains(e.Detail, "not pushed: ") {
		e.Detail += "; not pushed: " + l.delivery.unpushed
	}
	e.summary.lostWork = strings.Join(losses, "\n")
	e.Detail = joinNonEmpty("\n", e.Detail, e.summary.lostWork)
	return l.record(eventStop, e)
}

// summary is what the last lines of a run tell, beside its result.
func (l *loop) summary(end outcome) summary {
	ws := l.ws
	var refused []string
	for host := range ws.refused.Range {
		refused = append(refused, host.(string))
	}
	s := summary{
		tasks:      joinNonEmpty(", ", l.account.list.progress().bar(), l.list.remaining()),
		checkSince: l.check.since(),
		refused:    abbreviate(slices.Sorted(slices.Values(refused))),
		log:        relative(ws.journal.output.path),
	}
	if l.account.Iterations > 0 {
		s.log = joinNonEmpty(" ", "ralph log", ws.journal.item) + "; " + s.log
	}
	if !end.isSuccess() {
		// To paste -accept again would settle this run's objections unseen.
		args := slices.DeleteFunc(slices.Clone(os.Args[1:]), re(`^--?accept(=|$)`).MatchString)
		s.again = quote(append([]string{"ralph"}, args...)...)
		if l.goal.prompt.name == "stdin" {
			s.again += " (with the same stdin)"
		}
	}
	if !ws.repo.isGit() {
		return s
	}

	s.commits = fmt.Sprint(len(ws.job.newCommits))
	if len(ws.job.newCommits) > 0 {
		s.review = "git log -p"
		if l.delivery.from != "" {
			s.review += fmt.Sprintf(" %.10s..", l.delivery.from)
		}
	}
	if len(ws.job.uncommitted()) > 0 {
		s.commits += ", and uncommitted changes"
		s.review = joinNonEmpty("; ", s.review, "git status")
	}
	if l.delivery.unpushed != "" {
		s.commits += ", not pushed: " + l.delivery.unpushed
	}
	if ws.journal.item != "" {
		s.review = "" // Those commands would look at the user's checkout, not the item's.
	}
	return s
}
