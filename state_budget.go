package main

// What a whole run may use, however many loops that is, and ralph cancel.

import (
	"context"
	"os"
	"sync"
	"time"
)

// A cancellation is a request in .ralph/run/cancel. It is for the runs that
// began before it, so an old one is harmless.
type cancellation struct {
	At    time.Time `json:"at"`
	After bool      `json:"after"`
}

// A budget is what a whole run may use, however many loops that is.
type budget struct {
	cancelFile string
	presence   *os.File                // holds the run's slot
	stop       context.CancelCauseFunc // ends the run now
	resting    context.Context         // for waits between iterations, which cancel -after ends too
	wake       context.CancelCauseFunc

	mu       sync.Mutex
	deadline time.Time
	spent    spending
}

// newBudget makes the run visible to status and cancel, and stops it when its time is up.
func newBudget(ctx context.Context, stop context.CancelCauseFunc, r *repo, opts budgetOptions,
	isDryRun bool) (b *budget, err error) {
	b = &budget{cancelFile: r.own("cancel"), stop: stop}
	b.resting, b.wake = context.WithCancelCause(ctx)
	b.allow(opts.maxTime)
	if !isDryRun {
		if b.presence, err = runSlot.join(r.top); err != nil {
			return nil, err
		}
	}
	go func() {
		for range time.Tick(100 * time.Millisecond) {
			b.poll()
		}
	}()
	return b, nil
}

func (b *budget) close() { b.presence.Close() }

// allow sets the time that the run may take from its start. Zero is for ever.
func (b *budget) allow(d time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.deadline = time.Time{}
	if d > 0 {
		b.deadline = wallClock(d - time.Since(startTime))
	}
}

// poll stops the run if it has been cancelled, or if its time is up.
func (b *budget) poll() {
	var request cancellation
	if readJSON(b.cancelFile, &request) == nil && request.At.After(startTime) {
		cancelled := halt{because(reasonCancelled, "by ralph cancel")}
		b.wake(cancelled)
		if !request.After {
			b.stop(cancelled)
		}
	}
	if b.endsBefore(time.Now()) {
		b.stop(halt{because(reasonMaxTime, "the time is up")})
	}
}

func (b *budget) endsBefore(t time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.deadline.IsZero() && t.After(b.deadline)
}

func (b *budget) spend(more spending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent.add(more)
}

func (b *budget) total() spending {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.spent
}

// over says why nothing more may start, if anything does.
func (b *budget) over(opts budgetOptions) error {
	b.poll()
	if err := context.Cause(b.resting); err != nil {
		return err
	}
	if end := b.total().exceeds(opts); end.isEnd() {
		return halt{end}
	}
	return nil
}
