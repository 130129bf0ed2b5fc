package main

// Calls to the docker and sprite commands. Either can hang for ever, and a stop
// needs several calls, so the first one that hangs ends them all.

import (
	"context"
	"fmt"
	"syscall"
	"time"
)

// stopPatience is how long a call may hold up a run that is stopping.
const stopPatience = 8 * time.Second

type sandboxCLI struct {
	program  string
	secrets  []string        // NAME=value, for this program alone
	patience time.Duration   // for one call, while the run goes on
	stopping context.Context // ends when the run is asked to stop
	frozen   context.Context // ends when a call has taken too long
	freeze   context.CancelCauseFunc
}

func newSandboxCLI(stopping context.Context, program string, patience time.Duration) *sandboxCLI {
	c := &sandboxCLI{program: program, patience: patience, stopping: stopping}
	c.frozen, c.freeze = context.WithCancelCause(context.Background())
	return c
}

// watch gives up on the program unless done is called within limit, where zero
// is for ever, and within stopPatience of a stop.
func (c *sandboxCLI) watch(limit time.Duration) (done func()) {
	const tick = 250 * time.Millisecond
	ctx, done := context.WithCancel(context.Background())
	go func() {
		// Counting ticks leaves out the time that Ctrl-Z takes.
		var waited, sinceStop time.Duration
		for sleepUntil(ctx, time.Now().Add(tick)) {
			waited += tick
			if c.stopping.Err() != nil {
				sinceStop += tick
			}
			if sinceStop >= stopPatience || limit > 0 && waited >= limit {
				c.freeze(fmt.Errorf("%s gave no answer for %v", c.program, waited.Round(time.Second)))
				return
			}
		}
	}()
	return done
}

// call runs the program for a short errand, and returns its stdout. A stop does not
// interrupt it, because nobody could then tell whether the errand was done.
func (c *sandboxCLI) call(args ...string) (string, error) {
	defer c.watch(c.patience)()
	return cmd{argv: append([]string{c.program}, args...)}.output(context.Background(), c.execute)
}

// runJob runs the program for as long as a job in the sandbox takes. j.signal must reach that job.
func (c *sandboxCLI) runJob(ctx context.Context, j cmd) error {
	done := c.watch(0)
	defer done()
	// A job that is being stopped has its own grace, and the calls that signal it are watched.
	defer context.AfterFunc(ctx, done)()
	_, err := c.execute(ctx, j)
	return err
}

// execute kills the program with no grace once it is frozen, since it would not use any.
func (c *sandboxCLI) execute(ctx context.Context, j cmd) (int, error) {
	if err := context.Cause(c.frozen); err != nil {
		return 0, err
	}
	k, err := takeKeeper()
	if err != nil {
		return 0, err
	}
	defer k.close()

	killed := make(chan struct{})
	spare := context.AfterFunc(c.frozen, func() {
		k.send(syscall.SIGKILL, "")
		close(killed)
	})
	j.secrets = append(j.secrets, c.secrets...)
	status, err := k.run(ctx, j)
	if !spare() {
		<-killed
		return 0, context.Cause(c.frozen)
	}
	return status, err
}
