package main

// The one loop: while :; do cat PROMPT.md | agent; done, and its reasons to stop.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// A reason is why a run stopped.
type reason string

const (
	done          reason = "done"
	idled         reason = "idle"
	broke         reason = "error"
	maxIterations reason = "max-iterations"
	maxTime       reason = "max-time"
	maxCost       reason = "max-cost"
	stalled       reason = "stalled"
	blocked       reason = "blocked"
	agentFailed   reason = "agent-failed"
	interrupted   reason = "interrupted"
	cancelled     reason = "cancelled"
	killed        reason = "killed" // only ever seen from outside
)

var exitCodes = map[reason]int{broke: 1, maxIterations: 3, maxTime: 3, maxCost: 3, stalled: 4, blocked: 4, agentFailed: 5, cancelled: 130}

// A halt is the end of a run, good or bad.
type halt struct {
	reason reason
	exit   int
	detail string
}

func (h halt) Error() string { return join(": ", string(h.reason), h.detail) }

func because(r reason, format string, args ...any) error {
	return halt{r, exitCodes[r], fmt.Sprintf(format, args...)}
}

// A goal makes the loop a build, a plan, a review or a backlog phase.
type goal struct {
	phase    phaseName
	name     string                 // the prompt's
	prompt   func() (string, error) // read again for each iteration
	list     *tracker
	watch    []string           // files that count as change even if git ignores them
	ungated  bool               // it writes lists, not code: no list or check has a say
	planning bool               // going idle is success
	noAgent  bool               // only weigh the evidence
	test     func(*turn) string // what is missing; nothing means finished
}

type loop struct {
	*workspace
	goal
	o      *options
	agents []*agent // the first choice, then the fallback
	began  time.Time
	limits limits
	tally  tally

	text             string // the prompt as last read
	typed            string // what the user added at a -step pause
	first, protected snapshot
	commits          []string
	saved            int    // how many of them the state holds
	pushed, unpushed string // the last commit pushed; why the last push failed
	cost             *float64
	doing            atomic.Value // for the live line
}

// run is the loop. It always returns the reason that it stopped.
func (l *loop) run(ctx context.Context) error {
	if err := l.prepare(ctx); err != nil {
		return err
	}
	e, err := l.weigh(ctx, &turn{})
	for err = cmp.Or(err, l.save()); err == nil; {
		if stop := decide(l.limits, l.tally, e); stop != nil {
			return stop
		}
		var t *turn
		if t, err = l.ask(ctx, e); t != nil {
			e, err = l.review(ctx, t, err)
		}
	}
	return err
}

// limits are where a run gives up. Zero turns one off, except left.
type limits struct {
	left, idle, failures int // left is the iterations allowed, or negative for any number
	cost                 float64
	planning             bool
}

// A tally is the run so far.
type tally struct {
	iterations, idle, failures int
	changed                    bool
	spent                      float64
}

func (t *tally) add(e evidence) {
	t.iterations++
	t.changed = t.changed || e.changed
	switch {
	case e.changed:
		t.idle, t.failures = 0, 0
	case e.outcome == succeeded:
		t.idle, t.failures = t.idle+1, 0
	default:
		t.failures++
	}
}

// evidence is what ralph found after a turn.
type evidence struct {
	*turn
	changed     bool
	finished    string // what, apart from a claim, shows that the work is done
	check       checkResult
	checkOutput string
	faults      []string // things that are wrong, and the agent's to mend
	open        string   // the tasks that are left
	stuck       string   // the same, if none of them can be worked on
}

// against is whatever says that the work is not done.
func (e evidence) against() string {
	return join("; ", append([]string{when(e.check == checkFail, "the check fails"), e.open}, e.faults...)...)
}

// decide gives the reason to stop, or nil to go on.
func decide(lim limits, t tally, e evidence) error {
	claimed, against := when(e.claim == claimComplete, "the agent signalled"), e.against()
	idle := lim.idle > 0 && t.idle >= lim.idle
	switch {
	case against == "" && claimed+e.finished != "":
		return because(done, "%s", join(", ", claimed, e.finished, when(e.check == checkPass, "the check passes")))
	case e.claim == claimBlocked:
		return because(blocked, "the agent needs a person:\n%s", lastLines(e.message, 6))
	case e.stuck != "":
		return because(blocked, "%s", e.stuck)
	case e.outcome == hopeless:
		return because(agentFailed, "%s", e.why)
	case lim.failures > 0 && t.failures >= lim.failures:
		return because(agentFailed, "%s in a row: %s", count(t.failures, "failure"), e.why)
	case idle && against == "" && (lim.planning || t.changed && !e.asked):
		return because(idled, "%s changed nothing more", count(t.idle, "iteration"))
	case idle:
		return because(stalled, "%s changed nothing, and %s", count(t.idle, "iteration"),
			cmp.Or(against, when(e.asked, "the agent has not signalled"), "no work was done"))
	case lim.cost > 0 && t.spent >= lim.cost:
		return because(maxCost, "%s", join("; ", dollars(&t.spent)+" is spent", against))
	case lim.left >= 0 && t.iterations >= lim.left:
		return because(maxIterations, "%s", cmp.Or(against, e.why, "the agent has not signalled"))
	}
	return nil
}

// note is all that ralph ever adds to a prompt.
func (l *loop) note(e evidence) string {
	failure := cmp.Or(e.checkOutput, when(!l.ungated, l.store.Unanswered))
	fence := "```"
	for strings.Contains(failure, fence) {
		fence += "`"
	}
	note := join("\n\n",
		l.list.note(l.box.path),
		when(e.claim == claimComplete, "The last iteration claimed completion. That was refused: "+e.against()+"."),
		when(e.passedOver, "The last iteration's signal was passed over. It counts only alone on a line of the final message, and not quoted or in a code fence."),
		when(e.timedOut, "The last iteration timed out ("+e.why+"). Take a smaller step, and run nothing that waits for ever."),
		when(len(e.faults) > 0 && e.claim != claimComplete, "Still to be put right: "+strings.Join(e.faults, "; ")+"."),
		when(failure != "", "The check failed"+when(e.checkOutput == "",
			" when the last run ended")+". The end of its output:\n"+fence+"\n"+failure+"\n"+fence),
		when(l.typed != "", "The user adds: "+l.typed))
	return when(note != "", "\n\n---\nNote from ralph, the loop that runs you:\n\n"+note+"\n")
}

// ask gets one turn from an agent, waiting out usage limits. A turn that was
// cut short comes back together with the cause.
func (l *loop) ask(ctx context.Context, e evidence) (*turn, error) {
	if err := l.pause(ctx); err != nil {
		return nil, err
	}
	const firstWait, longestWait, patience = 2 * time.Second, 15 * time.Minute, 12 * time.Hour
	var cost *float64
	var waited time.Duration
	for wait := firstWait; ; wait = min(2*wait, longestWait) {
		a := l.nextAgent()
		t, err := l.call(ctx, a, l.note(e))
		if t != nil {
			l.cost, l.tally.spent = plus(l.cost, t.cost), l.budget.spend(t.cost)
			cost = plus(cost, t.cost)
			t.cost = cost
		}
		if err != nil || t.outcome != limited {
			return t, err
		}
		if a.resumes = wallClock(wait); t.resets.After(time.Now()) {
			a.resumes = t.resets.Add(time.Second).Round(0)
		} else if waited += wait; waited > patience {
			return nil, because(agentFailed, "still limited after 12 hours: %s", t.why)
		}
		switch next := l.nextAgent(); {
		case l.limits.cost > 0 && l.tally.spent >= l.limits.cost:
			return nil, because(maxCost, "%s is spent", dollars(&l.tally.spent))
		case next.resumes.Before(time.Now()):
			l.out.say("%s is at its limit (%s); using %s meanwhile", a.name, t.why, next.name)
		case l.budget.outlasts(next.resumes):
			return nil, because(maxTime, "the limit lasts until %s, past -max-time: %s", next.resumes.Format(time.DateTime), t.why)
		default:
			l.waiting(next.resumes, t.why)
			sleepUntil(ctx, next.resumes)
		}
		if err := l.stopRequested(ctx); err != nil {
			return nil, err
		}
	}
}

// nextAgent is the first that is free, or else the one that will be soonest.
func (l *loop) nextAgent() *agent {
	if l.agents[0].resumes.Before(time.Now()) {
		return l.agents[0]
	}
	return slices.MinFunc(l.agents, func(a, b *agent) int { return a.resumes.Compare(b.resumes) })
}

// review gathers the evidence on a turn, and puts the iteration on record.
func (l *loop) review(ctx context.Context, t *turn, cutShort error) (e evidence, err error) {
	e = evidence{turn: t, check: checkNone}
	before, known := l.seen, len(l.commits)
	changed, err := l.look(ctx)
	if err = cmp.Or(cutShort, err); err == nil {
		e, err = l.weigh(ctx, t)
	}
	if e.changed = changed; l.seen.Head != "" && l.seen.Branch != before.Branch {
		l.out.say("the agent moved from %s to %s", before.Branch, l.seen.Branch)
	}
	l.tally.add(e)
	return e, cmp.Or(err, l.record(e, l.commits[known:]))
}

// look notes what has happened to the work tree since it last looked.
func (l *loop) look(ctx context.Context) (changed bool, err error) {
	now, err := l.repo.snapshot(ctx, l.watch)
	if err != nil {
		return false, err
	}
	paths, err := l.repo.changes(l.seen, now)
	l.commits = append(l.commits, l.repo.newCommits(l.seen.Head, now.Head)...)
	l.seen = now
	return len(paths) > 0, err
}

// weigh asks the list, the checks and the goal how the work stands, and commits
// and pushes it if nothing is wrong. Before the first iteration t is empty.
func (l *loop) weigh(ctx context.Context, t *turn) (e evidence, err error) {
	e = evidence{turn: t, check: checkNone}
	worked := l.list.current
	standing := l.list.update(t.ran, l.o.attempts)
	if !l.ungated {
		e.finished, e.open, e.stuck = standing.finished, standing.open, standing.stuck
		if t.ran || e.finished != "" || l.o.until != "" {
			if err := l.check(ctx, &e); err != nil {
				return e, err
			}
		}
	}
	var missing, altered string
	if l.test != nil {
		missing = l.test(t)
		e.finished = when(missing == "", "the "+string(l.phase)+" step has its result")
	}
	if len(l.o.protect) > 0 {
		now, err := l.repo.matching(ctx, l.dir, l.o.protect)
		if err != nil {
			return e, err
		}
		madeByCheck := func(path string) bool { return l.protected.Files[path] == "" && l.found[path] != "" }
		altered = some(slices.DeleteFunc(differing(l.protected.Files, now.Files), madeByCheck))
		altered = when(altered != "", "protected paths have changed and must be restored: "+altered)
	}
	astray := l.repo.astray(l.seen, l.o.branch)
	if e.check != checkFail && altered+astray == "" && (t.ran || e.finished != "") {
		astray, err = l.deliver(ctx, worked, t.outcome == succeeded || e.finished != "")
	}
	e.faults = slices.DeleteFunc([]string{when(!l.ungated, standing.fault), when(t.ran, missing), altered, astray}, func(s string) bool { return s == "" })
	return e, cmp.Or(err, context.Cause(ctx))
}

type checkResult string

const (
	checkNone checkResult = "none"
	checkPass checkResult = "pass"
	checkFail checkResult = "fail"
)

// check runs -check and -until. What they write is not the agent's doing.
func (l *loop) check(ctx context.Context, e *evidence) error {
	commands := slices.Compact(slices.DeleteFunc([]string{l.o.check, l.o.until}, func(s string) bool { return s == "" }))
	if len(commands) == 0 {
		return nil
	}
	for _, command := range commands {
		failure, err := l.script(ctx, command, false)
		if err != nil {
			return err
		}
		if e.check, e.checkOutput = checkPass, failure; failure != "" {
			e.check = checkFail
			break
		}
	}
	e.finished = cmp.Or(e.finished, when(l.o.until != "" && e.check == checkPass, "-until is met"))
	return l.excuse(ctx)
}

// excuse looks at the tree, and puts what has changed down to someone else.
func (l *loop) excuse(ctx context.Context) error {
	before := l.seen
	_, err := l.look(ctx)
	for _, path := range differing(before.Files, l.seen.Files) {
		if before.Files[path] == l.found[path] {
			l.found[path] = l.seen.Files[path]
		}
	}
	return err
}

// deliver does -commit, for work that is whole, and -push. It returns why a commit was refused.
func (l *loop) deliver(ctx context.Context, worked task, whole bool) (refused string, err error) {
	if l.o.commit && whole {
		subject := join(": ", "ralph", cmp.Or(worked.label(), fmt.Sprint("iteration ", l.spent+l.tally.iterations+1)))
		if made, err := l.repo.commit(ctx, l.seen, l.found, clip(subject, 72)); err != nil {
			refused = "ralph could not commit the work: " + err.Error()
			l.out.warn("%s", refused)
		} else if made {
			if _, err := l.look(ctx); err != nil {
				return "", err
			}
		}
	}
	if l.o.push && l.seen.Head != l.pushed {
		switch err := l.repo.push(ctx, l.seen.Branch, l.o.protected); {
		case err == nil:
			l.pushed, l.unpushed = l.seen.Head, ""
		case !errors.Is(err, errProtected) || l.unpushed != err.Error():
			l.unpushed = err.Error()
			l.out.warn("not pushed: %v", err)
		}
	}
	return refused, nil
}

func (l *loop) stopRequested(ctx context.Context) error {
	if asked, _ := cancelRequest(l.home); asked && ctx.Err() == nil {
		return because(cancelled, "by ralph cancel")
	}
	return context.Cause(ctx)
}

// pause comes between iterations, for cancel -after and -step.
func (l *loop) pause(ctx context.Context) (err error) {
	if err := l.stopRequested(ctx); err != nil || !l.o.step || l.spent+l.tally.iterations == 0 {
		return err
	}
	console.write(os.Stderr, []byte("ralph: Enter goes on, q stops, other text joins the next prompt: "))
	if l.typed, err = console.readLine(ctx); err != nil || l.typed == "q" {
		return cmp.Or(context.Cause(ctx), because(cancelled, "at the pause"))
	}
	return l.excuse(ctx) // the user's own edits
}
