package main

// How a run ends.

import (
	"context"
	"errors"
	"fmt"
	"syscall"
)

// A reason is why a run stopped.
type reason string

const (
	reasonDone          reason = "done"
	reasonIdle          reason = "idle"
	reasonError         reason = "error"
	reasonMaxIterations reason = "max-iterations"
	reasonMaxTime       reason = "max-time"
	reasonMaxCost       reason = "max-cost"
	reasonMaxTokens     reason = "max-tokens"
	reasonStalled       reason = "stalled"
	reasonBlocked       reason = "blocked"
	reasonDoubted       reason = "doubted"
	reasonRejected      reason = "rejected"
	reasonAgentFailed   reason = "agent-failed"
	reasonInterrupted   reason = "interrupted"
	reasonCancelled     reason = "cancelled"
	reasonKilled        reason = "killed" // Status gives this to a run that died without a reason.
)

const (
	exitFailure     = 1
	exitUsage       = 2
	exitLimit       = 3
	exitStuck       = 4
	exitAgentFailed = 5
	exitStopped     = 130
)

var exitCodes = map[reason]int{
	reasonError:         exitFailure,
	reasonMaxIterations: exitLimit,
	reasonMaxTime:       exitLimit,
	reasonMaxCost:       exitLimit,
	reasonMaxTokens:     exitLimit,
	reasonStalled:       exitStuck,
	reasonBlocked:       exitStuck,
	reasonDoubted:       exitStuck,
	reasonRejected:      exitStuck,
	reasonAgentFailed:   exitAgentFailed,
	reasonCancelled:     exitStopped,
}

// An outcome is the end of a run. The zero outcome means that it goes on.
type outcome struct {
	reason reason
	exit   int
	detail string
}

func because(r reason, format string, args ...any) outcome {
	return outcome{r, exitCodes[r], fmt.Sprintf(format, args...)}
}

func (o outcome) isEnd() bool     { return o.reason != "" }
func (o outcome) isSuccess() bool { return o.isEnd() && o.exit == 0 }

// A halt is an error that cuts a run short for a reason of its own, such as a
// signal or a spent budget. It is never a success.
type halt struct{ end outcome }

func (h halt) Error() string {
	if h.end.reason == reasonError {
		return h.end.detail
	}
	return string(h.end.reason) + ": " + h.end.detail
}

func interruptedBy(sig syscall.Signal, detail string) error {
	return halt{outcome{reasonInterrupted, 128 + int(sig), detail}}
}

// outcomeOf is the ending that err amounts to. An error that follows an
// interruption is put down to that.
func outcomeOf(ctx context.Context, err error) outcome {
	var h halt
	if errors.As(err, &h) || errors.As(context.Cause(ctx), &h) {
		return h.end
	}
	return because(reasonError, "%v", err)
}
