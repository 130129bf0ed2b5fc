package main

// Clocks and waits, and Ctrl-Z, which must not count towards a time limit.

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
)

var (
	startTime = time.Now()
	paused    atomic.Int64 // the time spent suspended
)

// awake is a clock that stands still during Ctrl-Z.
func awake() time.Duration { return time.Since(startTime) - time.Duration(paused.Load()) }

// wallClock is a time from now, by the clock that runs on while a machine sleeps.
func wallClock(d time.Duration) time.Time { return time.Now().Add(d).Round(0) }

// sleepUntil reports whether t came before ctx ended.
func sleepUntil(ctx context.Context, t time.Time) bool {
	t = t.Round(0)
	for ctx.Err() == nil && time.Now().Before(t) {
		select {
		case <-ctx.Done():
		case <-time.After(min(time.Until(t), time.Second)):
		}
	}
	return ctx.Err() == nil
}

// withGrace gives a context that lasts for grace longer than ctx, or for that
// long from now if ctx has already ended.
func withGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, end := context.WithCancelCause(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() {
		time.AfterFunc(grace, func() { end(context.Cause(ctx)) })
	})
	return longer, func() {
		forget()
		end(nil)
	}
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// suspend is Ctrl-Z: the commands stop and go on with ralph.
func suspend(stopping func()) {
	signalCommands(syscall.SIGSTOP)
	stopping()
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, syscall.SIGCONT)
	defer signal.Stop(resumed)

	before := awake()
	paused.Add(1 << 60) // No deadline may pass between waking and correcting the clock.
	syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	<-resumed
	paused.Store(int64(time.Since(startTime) - before))
	signalCommands(syscall.SIGCONT)
}
