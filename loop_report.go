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
	return l.ws.record(e, l.goal.phase, l.opts)
}

func (l *loop) soFar() result {
	return result{
		Iterations: l.tally.iterations,
		Seconds:    seconds(time.Since(l.began)),
		Cost:       l.spent.cost,
		Tokens:     l.spent.tokens,
		Tasks:      l.list.progress(),
		CheckError: l.checkError,
	}
}

// doing tells status and the live line what is going on.
func (l *loop) doing(what string) {
	now := activity{
		Iteration: l.ws.iterations + 1,
		Limit:     l.opts.n,
		Task:      l.list.current.label(),
		Doing:     what,
		Heard:     time.Now(),
	}
	l.ws.journal.update(func(s *state) { s.Activity = now })
}

func (l *loop) recordStart() error {
	l.doing("starting")
	return l.record(eventStart, &startEvent{
		Run:           fmt.Sprint(l.began.Format("20060102-150405-"), os.Getpid()),
		Agent:         l.agents[0].name,
		Prompt:        l.goal.prompt.name,
		MaxIterations: l.opts.n,
		began:         l.began,
		sandboxed:     l.opts.sandbox != noSandbox,
		settings:      l.settings(),
	})
}

func (l *loop) recordWait(until time.Time, why string) {
	e := &waitEvent{Until: stamp(until), Why: why, until: until}
	l.doing(e.String())
	l.record(eventWait, e) // If the folder cannot be kept, the next call fails.
}

func (l *loop) recordIteration(e evidence, commits []string) error {
	const longestMessage = 16 << 10
	l.ws.iterations++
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
	}
	if t.claim == claimComplete {
		event.refusal = e.findings.against()
	}
	if failure, fails := e.findings.find(kindCheckFails); fails {
		event.Check = checkFail
		event.checkBroke = l.checkError == ""
		l.checkError = failure.output
	} else if _, passes := e.findings.find(kindCheckPasses); passes {
		event.Check = checkPass
		l.checkError = ""
	}
	return l.record(eventIteration, event)
}

func (l *loop) recordStop(end outcome) error {
	ws := l.ws
	e := &stopEvent{result: l.soFar().endedBy(end), end: end}
	if l.delivery.unpushed != "" {
		e.Detail += "; not pushed: " + l.delivery.unpushed
	}
	e.summary = summary{
		remaining:   l.list.remaining(),
		inGit:       ws.repo.isGit(),
		from:        l.delivery.from,
		commits:     len(ws.commits),
		uncommitted: len(ws.baseline.agentsUncommitted()) > 0,
		unpushed:    l.delivery.unpushed,
		refused:     ws.refused.String(),
		log:         relative(ws.journal.output.path),
		readStdin:   l.goal.prompt.path == "-",
	}
	return l.record(eventStop, e)
}
