package main

// When to stop waiting for an agent.

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// lingerGrace is how long an agent has to exit after its turn is over.
const lingerGrace = 3 * time.Second

var errLingered = errors.New("it lingered after its result")

// A turnStage is what an agent is doing, by its own account.
type turnStage int

const (
	agentWorking turnStage = iota
	agentWaiting           // It has work in the background, and will go on when that ends.
	agentOver
)

// A watch follows one call. The listener tells it what happens, and another
// goroutine asks it whether the agent is overdue.
type watch struct {
	timeout time.Duration
	silence time.Duration
	began   time.Duration

	mu         sync.Mutex
	stage      turnStage
	since      time.Duration // The stage began then, by clock.
	lastOutput time.Duration // This is by clock too.
	stalled    bool          // Ralph is waiting for its own reader.
	stalledAt  time.Duration
	lost       time.Duration // Earlier stalls took this long in all.
}

func newWatch(timeout, silence time.Duration) *watch {
	now := awake()
	return &watch{timeout: timeout, silence: silence, began: now, lastOutput: now}
}

// clock stands still while ralph's reader is stalled, because the agent cannot
// be heard then. The caller holds mu.
func (w *watch) clock() time.Duration {
	if w.stalled {
		return w.stalledAt - w.lost
	}
	return awake() - w.lost
}

// excluding runs a write to ralph's reader with the clock stopped.
func (w *watch) excluding(write func()) {
	w.mu.Lock()
	w.stalled = true
	w.stalledAt = awake()
	w.mu.Unlock()

	write()

	w.mu.Lock()
	w.stalled = false
	w.lost += awake() - w.stalledAt
	w.mu.Unlock()
}

func (w *watch) heard() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastOutput = w.clock()
}

func (w *watch) set(stage turnStage) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stage != stage {
		w.stage = stage
		w.since = w.clock()
	}
}

// overdue returns the reason to end the agent, or nil to wait on.
func (w *watch) overdue() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	timedOut := w.timeout > 0 && awake()-w.began > w.timeout
	silent := w.silence > 0 && w.clock()-w.lastOutput > w.silence
	switch {
	case w.stage == agentOver:
		if timedOut || w.clock()-w.since > lingerGrace {
			return errLingered
		}
	case w.stage == agentWaiting && w.timeout > 0:
		// An agent that waits for its background work prints nothing, so -silence does not apply.
		if timedOut {
			return fmt.Errorf("timed out after %v, waiting for its work in the background", w.timeout)
		}
	case timedOut:
		return fmt.Errorf("timed out after %v", w.timeout)
	case silent:
		return fmt.Errorf("timed out after %v of silence", w.silence)
	}
	return nil
}
