package main

import (
	"context"
	"errors"
	"slices"
)

// Telling an item's failure from the worker's, which would make every other item fail too.

// A blame is how strongly an item's ending suggests that every other item would fail too.
type blame int

const (
	onItem   blame = iota
	onEither       // The agent only ever failed. One item's prompt can cause that, so it takes two in a row.
	onWorker       // The account, the agent or the sandbox is at fault.
)

// assign adds up the blame of the items in a row that have any, until that is enough to stop the worker.
func (w *worker) assign(b blame) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if b == onItem && w.blame < onWorker {
		w.blame = onItem
	}
	w.blame += b
}

func (w *worker) canGoOn() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.blame < onWorker
}

// noteTurn is a gate that finds nothing, and keeps what blame and the claim need to know of each turn.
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
