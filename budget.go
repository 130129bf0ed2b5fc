package main

// What a run may use and has used: time, dollars and tokens.

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"sync"
	"sync/atomic"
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
	allowed    atomic.Int64 // nanoseconds from the start

	mu    sync.Mutex
	spent spending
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
func (b *budget) allow(d time.Duration) { b.allowed.Store(int64(d)) }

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

// endsBefore goes by the wall clock, which runs on while a machine sleeps.
func (b *budget) endsBefore(t time.Time) bool {
	allowed := time.Duration(b.allowed.Load())
	return allowed > 0 && t.After(startTime.Add(allowed).Round(0))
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

// spending is what calls of an agent have used.
type spending struct {
	cost   *float64
	tokens tokens
}

func (s *spending) add(more spending) {
	s.cost = plus(s.cost, more.cost)
	s.tokens = s.tokens.plus(more.tokens)
}

func (s spending) String() string { return joinNonEmpty(", ", dollars(s.cost), s.tokens.String()) }

// exceeds is the reason to stop if -max-cost or -max-tokens has been reached.
func (s spending) exceeds(opts budgetOptions) outcome {
	if opts.maxCost > 0 && s.cost != nil && *s.cost >= opts.maxCost {
		return because(reasonMaxCost, "%s is spent", dollars(s.cost))
	}
	if used := s.tokens.Input + s.tokens.Output; opts.maxTokens > 0 && used >= opts.maxTokens {
		return because(reasonMaxTokens, "%d tokens are used", used)
	}
	return outcome{}
}

// tokens counts what a model read and wrote. Input leaves out the cached ones.
type tokens struct {
	Input  int `json:"input"`
	Output int `json:"output"`
	Cached int `json:"cached"`
}

func (t tokens) plus(more tokens) tokens {
	return tokens{Input: t.Input + more.Input, Output: t.Output + more.Output, Cached: t.Cached + more.Cached}
}

func (t tokens) String() string {
	if t == (tokens{}) {
		return ""
	}
	return fmt.Sprintf("%d tokens in, %d out, %d cached", t.Input, t.Output, t.Cached)
}

// plus adds costs, either of which may be unknown.
func plus(a, b *float64) *float64 {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	sum := math.Round((*a+*b)*1e9) / 1e9
	return &sum
}
