package main

// What a loop puts in the journal.

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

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
