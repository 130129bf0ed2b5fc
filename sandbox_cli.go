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
	s := &sandboxCLI{program: program, patience: patience, stopping: stopping}
	s.frozen, s.freeze = context.WithCancelCause(context.Background())
	return s
}

// watch gives up on the program unless done is called within limit, where zero
// is for ever, and within stopPatience of a stop.
func (s *sandboxCLI) watch(limit time.Duration) (done func()) {
	const tick = 250 * time.Millisecond
	ctx, done := context.WithCancel(context.Background())
	go func() {
		// Counting ticks leaves out the time that Ctrl-Z takes.
		var waited, sinceStop time.Duration
		for sleepUntil(ctx, time.Now().Add(tick)) {
			waited += tick
			if s.stopping.Err() != nil {
				sinceStop += tick
			}
			if sinceStop >= stopPatience || limit > 0 && waited >= limit {
				s.freeze(fmt.Errorf("%s gave no answer for %v", s.program, waited.Round(time.Second)))
				return
			}
		}
	}()
	return done
}

// call runs the program for a short errand, and returns its stdout. A stop does not
// interrupt it, because nobody could then tell whether the errand was done.
func (s *sandboxCLI) call(args ...string) (string, error) {
	defer s.watch(s.patience)()
	return cmd{argv: append([]string{s.program}, args...)}.output(context.Background(), s.execute)
}

// run runs the program for as long as a command in the sandbox takes. c.signal must reach that command.
func (s *sandboxCLI) run(ctx context.Context, c cmd) error {
	done := s.watch(0)
	defer done()
	// A command that is being stopped has its own grace, and the calls that signal it are watched.
	defer context.AfterFunc(ctx, done)()
	_, err := s.execute(ctx, c)
	return err
}

// execute kills the program with no grace once it is frozen, since it would not use any.
func (s *sandboxCLI) execute(ctx context.Context, c cmd) (int, error) {
	if err := context.Cause(s.frozen); err != nil {
		return 0, err
	}
	k, err := takeKeeper()
	if err != nil {
		return 0, err
	}
	defer k.close()

	killed := make(chan struct{})
	spare := context.AfterFunc(s.frozen, func() {
		k.send(syscall.SIGKILL, "")
		close(killed)
	})
	c.secrets = append(c.secrets, s.secrets...)
	status, err := k.run(ctx, c)
	if !spare() {
		<-killed
		return 0, context.Cause(s.frozen)
	}
	return status, err
}
