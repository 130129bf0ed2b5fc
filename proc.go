package main

// Commands that are run to their end, or to a time limit, and leave nothing behind.
// And the clocks for those limits, which leave out the time spent in Ctrl-Z.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// A cmd is one command to run.
type cmd struct {
	argv           []string
	env            []string // added to the environment
	secrets        []string // the same, but never put in an argv
	dir            string
	stdin          string
	stdout, stderr io.Writer
	limit          time.Duration        // for output to wait, if not for ever
	stay           bool                 // what it starts may outlive it
	delicate       bool                 // quick, and a signal may make it leave a lock behind, as git does
	ruleset        *os.File             // Landlock's, if it runs in the fence
	signal         func(syscall.Signal) // reaches processes that are not our descendants
	rewind         func()               // called before stdout is written again from its start
}

// A runner runs commands, on the host or in a sandbox. It gives the status as a shell would.
type runner func(context.Context, cmd) (int, error)

// execute is the host's runner.
func execute(ctx context.Context, c cmd) (int, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	k, err := takeKeeper()
	if err != nil {
		return 0, err
	}
	status, err := k.run(ctx, c)
	if err != nil {
		k.close()
		return 0, err
	}

	keepersMu.Lock()
	defer keepersMu.Unlock()
	idleKeepers = append(idleKeepers, k)
	return status, nil
}

// supervise runs one of the user's commands until it ends or times out, and masks its output.
func supervise(ctx context.Context, run runner, c cmd, timeout time.Duration) (status int, overdue, err error) {
	stdout, stderr := newMasker(c.stdout), newMasker(c.stderr)
	defer stdout.flush()
	defer stderr.flush()
	c.stdout = stdout
	c.stderr = stderr

	start := awake()
	return runUntil(ctx, run, c, func() error {
		if timeout > 0 && awake()-start > timeout {
			return fmt.Errorf("timed out after %v", timeout)
		}
		return nil
	})
}

// runUntil runs c until it ends, or until test says why it is overdue.
func runUntil(ctx context.Context, run runner, c cmd, test func() error) (status int, overdue, err error) {
	limited, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		for sleepUntil(limited, time.Now().Add(50*time.Millisecond)) {
			if err := test(); err != nil {
				end(err)
			}
		}
	}()
	status, err = run(limited, c)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return status, context.Cause(limited), err
}

var errNoAnswer = errors.New("no answer")

// An exitError is a command's own failure.
type exitError struct{ error }

// output returns c's stdout, which is data and is not masked. If c fails, the error quotes what it said.
func (c cmd) output(ctx context.Context, run runner) (string, error) {
	if c.limit > 0 {
		limited, cancel := context.WithTimeoutCause(ctx, c.limit, fmt.Errorf("%w in %v", errNoAnswer, c.limit))
		defer cancel()
		ctx = limited
	}
	var stdout bytes.Buffer
	stderr := &tail{max: 2000}
	c.stdout = &stdout
	masked := newMasker(stderr)
	c.stderr = masked
	status, err := run(ctx, c)
	masked.flush()
	if err == nil && status != 0 {
		said := cmp.Or(lastLines(stderr.String(), 8), lastLines(hide(stdout.String()), 3), fmt.Sprint("exit ", status))
		err = exitError{fmt.Errorf("%s: %s", c.argv[0], said)}
		if ctx.Err() != nil {
			err = fmt.Errorf("%s was stopped: %w", c.argv[0], context.Cause(ctx))
		}
	}
	return strings.TrimSuffix(stdout.String(), "\n"), err
}

// capture runs a command on the host and returns its stdout.
func capture(ctx context.Context, argv ...string) (string, error) {
	return cmd{argv: argv}.output(ctx, execute)
}

// gitSettings is the variable in which git hands its -c options down.
const gitSettings = "GIT_CONFIG_PARAMETERS"

// noUpkeep keeps git from starting its upkeep in the background, where it would
// be ended with the command and leave half a pack each time.
const noUpkeep = "'gc.auto=0' 'maintenance.auto=false'"

// environment is all of the variables that c gets in dir.
func (c cmd) environment(dir string) []string {
	env := slices.Concat(os.Environ(), []string{"PWD=" + dir}, c.env, c.secrets)
	settings := ""
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, gitSettings+"="); ok {
			settings = value
		}
	}
	env = append(env, gitSettings+"="+strings.TrimSpace(settings+" "+noUpkeep))
	return (&exec.Cmd{Env: env}).Environ() // This keeps the last value of each.
}

// shell is the argv for a command that the user typed, with stderr on stdout.
func shell(command string) []string { return []string{"sh", "-c", "exec 2>&1\n" + command} }

// detached is for a command that leaves servers running, whose output is discarded once it has ended.
func detached(argv []string) []string {
	return append([]string{"sh", "-c", embedded("detach.sh"), "sh"}, argv...)
}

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

func closesWithin(c chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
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
