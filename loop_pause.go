package main

// The user's turn between iterations: -step and -before.

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"
)

// askUser waits at a -step pause, and gives what the user typed.
func askUser(l *loop) (string, error) {
	console.write(os.Stderr, []byte("ralph: Enter goes on, q stops, other text joins the next prompt: "))
	l.doing("waiting for Enter")
	line, readErr := console.readLine(l.ws.budget.resting)

	// ralph cancel and -max-time also end the read. Report those, not its EOF.
	if err := l.ws.budget.over(l.opts.budgetOptions); err != nil {
		return "", err
	}
	if readErr != nil || line == "q" {
		return "", halt{because(reasonCancelled, "at the pause")}
	}
	return line, nil
}

// runBefore runs -before on the host until it lets the loop go on, and gives its stdout.
func runBefore(ctx context.Context, l *loop) (string, error) {
	const (
		notYet      = 75 // EX_TEMPFAIL
		longestWait = 30 * time.Second
	)
	budget := l.ws.budget
	for wait := time.Second; ; wait = min(2*wait, longestWait) {
		stdout := &tail{max: 16 << 10}
		stderr := &tail{max: 2 << 10}
		c := cmd{
			argv:   []string{"sh", "-c", l.opts.before},
			env:    l.variables(func(path string) string { return path }),
			stdout: stdout,
			stderr: stderr,
		}
		l.doing("running -before")
		status, overdue, err := supervise(ctx, execute, c, l.opts.timeout)
		said := cmp.Or(lastLines(stderr.String(), 5), lastLines(stdout.String(), 5))
		switch {
		case err != nil:
			return "", err
		case overdue != nil:
			return "", halt{because(reasonBlocked, "-before %v", overdue)}
		case status == 0:
			return strings.TrimSpace(printable(stdout.String())), budget.over(l.opts.budgetOptions)
		case status != notYet:
			return "", halt{because(reasonBlocked, "-before exited %s", joinNonEmpty(": ", fmt.Sprint(status), said))}
		}

		// However long it goes on, this is one wait to whoever is notified.
		why := joinNonEmpty(": ", "-before says not yet", oneLine(said))
		until := wallClock(wait)
		if wait == time.Second {
			l.recordWait(until, why)
		}
		l.doing("waiting: " + why)
		sleepUntil(budget.resting, until)
		if err := budget.over(l.opts.budgetOptions); err != nil {
			return "", err
		}
	}
}
