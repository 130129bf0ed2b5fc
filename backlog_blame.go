package main

import (
	"context"
	"errors"
	"slices"
)

// Telling an item's failure from the worker's, which would make every other item fail too.

// blame is where the cause of an item's failure lies.
type blame int

const (
	onItem   blame = iota
	onEither       // The agent only ever failed, which one item's prompt can cause too.
	onWorker       // the account, the agent or the sandbox
)

// assign notes the blame for one item's ending.
func (w *worker) assign(b blame) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if b == onItem {
		w.suspects = 0
		return
	}
	w.suspects++
	w.isUnfit = w.isUnfit || b == onWorker || w.suspects > 1
}

func (w *worker) canGoOn() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.isUnfit
}

// noteTurn is a gate that only watches.
func (r *itemRun) noteTurn(_ context.Context, _ *job, e evidence) (findings, error) {
	if e.turn.ran {
		r.lastTurn = e.turn
	}
	r.hasWorked = r.hasWorked || e.turn.ran && e.turn.ending == succeeded
	r.hasChanged = r.hasChanged || e.change.by == byAgent && len(e.change.edits) > 0
	return nil, nil
}

// blame says whether a loop's failure would befall any other item too.
func (r *itemRun) blame(err error) blame {
	var u unfinished
	switch {
	case !errors.As(err, &u):
		return onItem
	case u.end.reason == reasonMaxTime:
		return onWorker // A usage limit that lasts past -max-time does so for every item.
	case u.end.reason == reasonAgentFailed && r.lastTurn.ending != failed:
		return onWorker // The login was refused, or the service stayed away.
	case u.end.reason == reasonAgentFailed && !r.hasWorked:
		return onEither
	case u.end.reason == reasonError && !r.canStartAgents():
		return onWorker
	}
	return onItem
}

func (r *itemRun) canStartAgents() bool {
	if r.ws.box == nil {
		return !r.ws.boxFailed
	}
	agents, _ := r.opts.agents()
	if r.opts.reviewer != nil {
		reviewers, _ := r.opts.reviewer.agents()
		agents = append(agents, reviewers...)
	}
	return !slices.ContainsFunc(agents, func(a *agent) bool {
		return a.probe(r.worker.ctx, r.ws.box.run, r.ws.dir, r.opts.sandbox) != nil
	})
}
