package main

// The one loop, and its reasons to stop:
//
//	while :; do cat PROMPT.md | agent; done

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// run is the loop. It always returns the reason that it stopped.
func (l *loop) run(ctx context.Context) error {
	found, err := l.begin(ctx)
	for err == nil {
		if stop := decide(l.limits, l.tally, found); stop != nil {
			return stop
		}
		if stop := l.pause(ctx); stop != nil {
			return stop
		}
		turn, stop := l.ask(ctx, l.note(found))
		if stop != nil {
			l.look(ctx) // at what it did before it met its limit
			return stop
		}
		found, err = l.review(ctx, turn)
	}
	return err
}

// decide gives the reason to stop, or nil to go on.
func decide(lim limits, t tally, e evidence) error {
	claimed, against := e.claim == claimComplete, e.against()
	idle := lim.idle > 0 && t.idle >= lim.idle
	switch {
	case against == "" && (claimed || e.finished != ""):
		return because(done, "%s", join(", ", when(claimed, "the agent signalled"), e.finished, when(e.check == checkPass, "the check passes")))
	case e.claim == claimBlocked:
		return because(blocked, "the agent needs a person:\n%s", lastLines(e.message, 6))
	case e.stuck != "":
		return because(blocked, "%s", e.stuck)
	case e.ending == hopeless:
		return because(agentFailed, "%s", e.why)
	case lim.failures > 0 && t.failures >= lim.failures:
		return because(agentFailed, "%s in a row: %s", count(t.failures, "failure"), e.why)
	case idle && against == "" && (lim.planning || t.changed && !e.asked):
		return because(idled, "%s changed nothing more", count(t.idle, "iteration"))
	case idle:
		why := cmp.Or(against, either(e.asked, "the agent has not signalled", "no work was done"))
		return because(stalled, "%s changed nothing, and %s", count(t.idle, "iteration"), why)
	case lim.cost > 0 && t.spent >= lim.cost:
		return because(maxCost, "%s", join("; ", dollars(&t.spent)+" is spent", against))
	case lim.left >= 0 && t.iterations >= lim.left:
		return because(maxIterations, "%s", cmp.Or(against, e.why, "the agent has not signalled"))
	}
	return nil
}

// pause comes between iterations, for cancel -after and -step.
func (l *loop) pause(ctx context.Context) (err error) {
	if stop := l.budget.over(l.limits.cost); stop != nil || !l.opts.step || l.iterations() == 0 {
		return stop
	}
	console.write(os.Stderr, []byte("ralph: Enter goes on, q stops, other text joins the next prompt: "))
	l.typed, err = console.readLine(l.budget.resting)
	if stop := l.budget.over(l.limits.cost); stop != nil || err != nil || l.typed == "q" {
		return cmp.Or(stop, because(cancelled, "at the pause"))
	}
	return l.resume(ctx)
}

// note is all that ralph ever adds to a prompt.
func (l *loop) note(e evidence) string {
	claimed := e.claim == claimComplete
	carried := e.checkOutput == "" && !l.ungated && l.store.Unanswered != ""
	note := join("\n\n",
		l.list.note(l.box.path),
		when(claimed, "The last iteration claimed completion. That was refused: "+e.against()+"."),
		when(e.passedOver, "The last iteration's signal was passed over. "+
			"It counts only alone on a line of the final message, and not quoted or in a code fence."),
		when(e.timedOut, "The last iteration timed out ("+e.why+"). Take a smaller step, and run nothing that waits for ever."),
		when(e.faults != "" && !claimed, "Still to be put right: "+e.faults+"."),
		when(e.checkOutput != "", "The check failed. The end of its output:\n"+fenced(e.checkOutput)),
		when(carried, "The check failed when the last run ended. The end of its output:\n"+fenced(l.store.Unanswered)),
		when(l.typed != "", "The user adds: "+l.typed))
	return when(note != "", "\n\n---\nNote from ralph, the loop that runs you:\n\n"+note+"\n")
}

// ask gets one turn from an agent, waiting out usage limits.
func (l *loop) ask(ctx context.Context, note string) (*turn, error) {
	const firstWait, longestWait, patience = 2 * time.Second, 15 * time.Minute, 12 * time.Hour
	var cost *float64 // of the tries so far
	var waited time.Duration
	for wait := firstWait; ; wait = min(2*wait, longestWait) {
		a := l.nextAgent()
		t, err := l.call(ctx, a, note)
		if err != nil {
			return nil, err
		}
		l.cost, l.tally.spent, cost = plus(l.cost, t.cost), l.budget.spend(t.cost), plus(cost, t.cost)
		if t.ending == outage && waited > 30*time.Minute {
			t.ending = failed
		}
		if t.ending != limited && t.ending != outage {
			t.cost = cost
			return t, nil
		}
		a.resumes = t.resets.Add(time.Second).Round(0)
		if t.resets.Before(wallClock(wait)) {
			a.resumes, waited = wallClock(wait), waited+wait
		}
		switch next := l.nextAgent(); {
		case waited > patience:
			return nil, because(agentFailed, "still limited after 12 hours: %s", t.why)
		case l.budget.over(l.limits.cost) != nil: // no use waiting
		case next.resumes.Before(time.Now()):
			l.out.say("%s is at its limit (%s); using %s meanwhile", a.name, t.why, next.name)
		case l.budget.outlasts(next.resumes):
			return nil, because(maxTime, "the limit lasts until %s, past -max-time: %s", next.resumes.Format(time.DateTime), t.why)
		default:
			l.waiting(next.resumes, t.why)
			sleepUntil(l.budget.resting, next.resumes)
		}
		if stop := l.budget.over(l.limits.cost); stop != nil {
			return nil, stop
		}
	}
}

// nextAgent is the first choice if it is free, or else the one that will be soonest.
func (l *loop) nextAgent() *agent {
	if l.agents[0].resumes.Before(time.Now()) {
		return l.agents[0]
	}
	return slices.MinFunc(l.agents, func(a, b *agent) int { return a.resumes.Compare(b.resumes) })
}

// review gathers the evidence on a turn, and puts the iteration on record.
func (l *loop) review(ctx context.Context, t *turn) (evidence, error) {
	e, branch, known := evidence{turn: t, check: checkNone}, l.seen.Branch, len(l.commits)
	changes, err := l.look(ctx)
	if t.cutShort == nil && err == nil {
		e, err = l.weigh(ctx, t)
	}
	if l.seen.Head != "" && l.seen.Branch != branch {
		l.out.say("the agent moved from %s to %s", branch, l.seen.Branch)
	}
	e.changed = len(changes) > 0
	l.tally.add(e)
	unsaved := l.record(e, l.commits[known:])
	return e, cmp.Or(t.cutShort, err, unsaved)
}

type loop struct {
	*workspace
	goal
	opts   *options
	agents []*agent // the first choice, then the fallback
	began  time.Time
	limits limits
	tally  tally

	text             string            // the prompt as last read
	typed            string            // what the user added at a -step pause
	from             string            // the commit that it began on
	protected        map[string]string // the sums of the -protect files, as found
	commits          []string
	pushed, unpushed string // the last commit pushed; why the last push failed
	cost             *float64
}

// iterations counts those of earlier loops in the workspace too.
func (l *loop) iterations() int { return l.earlier + l.tally.iterations }

// A goal makes the loop a build, a plan, a review or a backlog phase.
type goal struct {
	phase    phaseName
	name     string                 // the prompt's
	prompt   func() (string, error) // read again for each iteration
	list     tracker
	watch    []string           // files that count as change even if git ignores them
	ungated  bool               // it writes lists, not code: no list or check has a say
	planning bool               // going idle is success
	noAgent  bool               // only weigh the evidence
	test     func(*turn) string // what is missing; nothing means finished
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
	switch {
	case e.changed:
		t.idle, t.failures, t.changed = 0, 0, true
	case e.ending == succeeded:
		t.idle, t.failures = t.idle+1, 0
	default:
		t.failures++
	}
}

// evidence is what ralph found after a turn.
type evidence struct {
	*turn
	standing
	changed     bool
	check       checkResult
	checkOutput string
}

// A standing says in words how the work stands. What does not hold is empty.
type standing struct {
	finished string // what, apart from a claim, shows that the work is done
	open     string // the tasks that are left
	stuck    string // the same, if none of them can be worked on
	faults   string // things that are wrong, and the agent's to mend
}

// against is whatever says that the work is not done.
func (e evidence) against() string {
	return join("; ", when(e.check == checkFail, "the check fails"), e.open, e.faults)
}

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

func (h halt) Error() string { return join(": ", when(h.reason != broke, string(h.reason)), h.detail) }

func because(r reason, format string, args ...any) error {
	return halt{r, exitCodes[r], fmt.Sprintf(format, args...)}
}

// asHalt is the ending that err amounts to. An error that follows an interruption is put down to that.
func asHalt(ctx context.Context, err error) halt {
	stop := halt{broke, 1, err.Error()}
	if !errors.As(err, &stop) {
		errors.As(context.Cause(ctx), &stop)
	}
	return stop
}

func (l *loop) call(ctx context.Context, a *agent, note string) (*turn, error) {
	if text, err := l.prompt(); err != nil {
		l.out.warn("using the prompt as it last was: %s", firstLine(err))
	} else {
		l.text = text
	}
	raw, err := l.store.newCall(l.text + note)
	if err != nil {
		return nil, err
	}
	defer raw.close()
	l.live(a.name + " is working")
	l.out.detail(quote(a.argv...))
	t := a.call(ctx, request{
		prompt: l.text + note, signals: chooseSignals(l.opts.signal, l.text),
		run: l.inSandbox, zone: l.box.zone(), timeout: l.opts.timeout, silence: l.opts.silence,
		raw: raw, words: l.out.words, doing: func(tool string) { l.live(tool); l.out.detail(tool) },
	})
	l.out.endLine()
	for _, notice := range t.notices {
		l.list.warn(notice)
	}
	if t.stderr != "" {
		l.out.print(l.opts.verbose || t.showStderr, dim, "  | "+strings.ReplaceAll(t.stderr, "\n", "\n  | "))
	}
	return t, nil
}
