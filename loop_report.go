package main

// What a loop puts in the journal.

import (
	"fmt"
	"os"
	"strings"
	"time"
)

func (l *loop) record(kind eventKind, e event) error {
	h := e.head()
	h.Event = kind
	h.soFar = l.soFar()
	if l.isInJob() {
		job := &l.ws.baseline.Job
		h.Job = job.ID
		h.Number = job.Iterations
		if kind == eventWait && l.parent == nil { // A wait comes before its iteration.
			h.Number++
		}
	}
	return l.ws.record(e, l.goal.phase, l.opts)
}

// isInJob reports whether the baseline's job is this loop's, or that of the loop which it reviews.
func (l *loop) isInJob() bool { return l.hasJob || l.parent != nil }

// soFar is the run's result as it now stands.
func (l *loop) soFar() result {
	if l.parent != nil {
		return l.parent.soFar()
	}
	r := result{
		Iterations: l.tally.iterations,
		Seconds:    seconds(time.Since(l.began)),
		Cost:       l.spent.cost,
		Tokens:     l.spent.tokens,
		Tasks:      l.list.progress(),
		CheckError: l.check.failure,
		Failures:   l.failures,
		Waits:      l.waits,
	}
	if l.hasJob {
		all := l.ws.baseline.Job.findings()
		r.Doubts = all.at(levelDoubt)
		r.Notes = all.at(levelNote)
		for _, t := range setAside(l) {
			r.SetAside = append(r.SetAside, t.label())
		}
	}
	return r
}

// doing tells status and the live line what is going on.
func (l *loop) doing(what string) {
	if l.parent != nil {
		l.parent.doing("review: " + what)
		return
	}
	now := activity{
		Iteration: l.ws.iterations + 1,
		Limit:     l.opts.n,
		Task:      l.list.current.name(),
		Title:     l.list.current.Title,
		Doing:     what,
		Heard:     time.Now(),
	}
	if !l.hasJob {
		l.ws.journal.update(func(s *state) { s.Activity = now })
		return
	}
	now.Number = l.ws.baseline.Job.Iterations + 1
	soFar := l.soFar()
	l.ws.journal.update(func(s *state) {
		soFar.Detail = s.Detail
		s.result = soFar
		s.Job = l.ws.baseline.Job.ID
		s.Activity = now
	})
}

// using is doing for an agent's tool calls, which are many and change no totals.
func (l *loop) using(tool string) {
	if l.parent != nil {
		l.parent.using("review: " + tool)
		return
	}
	l.ws.journal.update(func(s *state) { s.Activity.Doing = tool })
}

func (l *loop) recordStart() error {
	l.doing("starting")
	folder, _ := within(l.ws.repo.top, l.ws.dir)
	if folder == "." {
		folder = ""
	}
	return l.record(eventStart, &startEvent{
		Run:           fmt.Sprint(l.began.Format("20060102-150405-"), os.Getpid()),
		Agent:         l.agents[0].name,
		Prompt:        l.goal.prompt.name,
		MaxIterations: l.opts.n,
		Folder:        folder,
		began:         l.began,
		sandboxed:     l.opts.sandbox != noSandbox,
		settings:      l.settings(),
	})
}

func (l *loop) recordWait(until time.Time, why string) {
	e := &waitEvent{Until: stamp(until), Why: why, until: until}
	l.waits++
	l.doing(e.String())
	l.record(eventWait, e) // If the folder cannot be kept, the next call fails.
}

func (l *loop) recordIteration(e evidence, commits []string) error {
	const longestMessage = 16 << 10
	job := &l.ws.baseline.Job
	if l.parent == nil {
		l.ws.iterations++
		job.Iterations++
	}
	t := e.turn
	event := &iterationEvent{
		N:         l.ws.iterations,
		Seconds:   seconds(time.Since(t.began)),
		AgentExit: t.exit,
		Signal:    nullable(t.claim),
		Changed:   len(e.change.paths) > 0,
		Check:     checkNone,
		Commits:   append([]string{}, commits...),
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
		l.failures++
	}
	if verdict, ok := e.findings.find(kindVerdict); ok {
		event.Verdict = verdict.Text
	}
	if l.parent != nil {
		return l.record(eventReview, event)
	}
	var news findings = keepIf(job.findings(), func(f finding) bool { return f.Iteration == job.Iterations })
	event.Doubts = news.at(levelDoubt)
	event.Notes = news.at(levelNote)
	if t.claim == claimComplete {
		event.Refusal = e.findings.against()
	}
	if failure, fails := e.findings.find(kindCheckFails); fails {
		event.Check = checkFail
		event.CheckError = failure.output
		event.checkBroke = l.check.failure == ""
		l.check.failure = failure.output
	} else if _, passes := e.findings.find(kindCheckPasses); passes {
		event.Check = checkPass
		l.check.failure = ""
	}
	if err := l.record(eventIteration, event); err != nil || l.justAside.State == "" {
		return err
	}
	aside := &asideEvent{Task: l.justAside.name(), Title: l.justAside.Title, Attempts: l.opts.attempts}
	l.justAside = task{}
	return l.record(eventAside, aside)
}

func (l *loop) recordStop(end outcome) error {
	ws := l.ws
	e := &stopEvent{result: l.soFar().endedBy(end), end: end}
	if end.isSuccess() && l.goal.writesCode && isUnchecked(l.opts) {
		unchecked := doubt(kindUnchecked, "", "no check, -until or review has judged the work")
		unchecked.Iteration = ws.baseline.Job.Iterations
		e.Doubts = append(e.Doubts, unchecked)
	}
	if l.goal.commit && l.tally.iterations == 0 {
		e.Commits = ws.commits
	}
	if l.delivery.unpushed != "" {
		e.Detail += "; not pushed: " + l.delivery.unpushed
	}
	e.Detail = join("\n", append([]string{e.Detail}, ws.lostWork...)...)
	e.summary = summary{
		lostWork:    strings.Join(ws.lostWork, "\n"),
		remaining:   l.list.remaining(),
		checkSince:  l.check.since(),
		inGit:       ws.repo.isGit(),
		from:        l.delivery.from,
		commits:     len(ws.commits),
		uncommitted: len(ws.baseline.agentsUncommitted()) > 0,
		unpushed:    l.delivery.unpushed,
		refused:     ws.refused.String(),
		log:         relative(ws.journal.output.path),
		readStdin:   l.goal.prompt.name == "stdin",
	}
	return l.record(eventStop, e)
}
