package main

// A goal makes the one loop a build, a plan, a review or a backlog phase.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"time"
)

type goal struct {
	phase  phaseName
	title  string    // what the first line calls the loop, if anything
	label  string    // what status puts before what the loop is doing
	event  eventKind // that each turn is reported as
	prompt prompt

	// explain, if set, says how the prompt and the list were found. For a dry run it gives that as rows.
	explain func(out *printer, isDryRun bool) (rows string)

	variables func(seenAs func(path string) string) map[string]string // more for the agent, if set

	list   listPlace
	watch  []string // files that count as a change even if git ignores them
	papers []string // files that may be published though git does not track them, beside the prompt and the lists

	firstGates []gate // those that come before the usual ones
	ownGates   []gate // those that come in place of the list and the check, or after them if it writes code

	protect []string
	branch  string // where the work belongs, if that matters
	deliveryOptions
	publishes bool // Its commits will be pushed, even if it does not push them.

	writesCode      bool // and not a plan, a list or a verdict
	isReviewedLater bool // The loop leaves the review and the doubts to whoever runs it.
	replans         bool // The user has asked for a new list, so the old one's tasks are not missed.
	idleIsDone      bool // Running out of things to change is success.
	judgeOnly       bool // No agent is called.
}

// isCounted reports whether the goal's turns are iterations, which -n limits and a pause comes between.
func (g goal) isCounted() bool { return g.event == eventIteration }

// codeGoal is the goal of building something.
func codeGoal(opts *options, p prompt) goal {
	g := stepGoal(opts, phaseBuild, p)
	g.writesCode = true
	return g
}

// stepGoal is the goal of writing a plan, a list or a verdict.
func stepGoal(opts *options, phase phaseName, p prompt, own ...gate) goal {
	return goal{
		phase:           phase,
		event:           eventIteration,
		prompt:          p,
		ownGates:        own,
		protect:         opts.protect,
		branch:          opts.branch,
		deliveryOptions: opts.deliveryOptions,
	}
}

type prompt struct {
	name string
	path string                 // empty if it is built in, and "-" for stdin
	read func() (string, error) // called again for each iteration
}

func fixedPrompt(name, text string) prompt {
	return prompt{name: name, read: func() (string, error) { return text, nil }}
}

func builtInPrompt(name string, opts *options) prompt {
	signal := chooseSignals(opts.signal, "").complete[0]
	return fixedPrompt("built-in "+name, strings.ReplaceAll(builtIn(name), completeSignal, signal))
}

var errEmpty = errors.New("is empty")

// filePrompt is the prompt in a file, or on stdin for "-". top is the work tree.
func filePrompt(ctx context.Context, path, top string, opts *options, out *printer) prompt {
	p := prompt{name: path, path: path}
	where := path
	if path == "-" {
		p.name = "stdin"
		where = "on stdin"
	}
	p.read = func() (string, error) {
		data, err := readBytes(ctx, path, out)
		if errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("no prompt file %s\nhint: ralph init writes one", path)
		}
		if err != nil {
			return "", err
		}
		text := string(fromUTF16(data))
		if strings.Contains(strings.TrimRight(text, "\x00"), "\x00") {
			return "", checkEncoding(p.name, data) // Other stray bytes are passed on, but no agent reads UTF-16.
		}
		if strings.Trim(text, " \t\r\n\ufeff") == "" {
			return "", fmt.Errorf("the prompt %s %w\nhint: write down what the agent is to do", where, errEmpty)
		}
		return text, trusted(opts.sandbox, path, top)
	}
	if isStream(path) {
		p.read = sync.OnceValues(p.read)
	}
	return p
}

// isStream reports whether path is "-" or a named pipe, which can be read only once.
func isStream(path string) bool {
	info, err := os.Stat(path)
	return path == "-" || err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

func stdinIsPiped() bool {
	info, err := os.Stdin.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice == 0
}

// readBytes reads a file or a stream. The wait for a stream ends with ctx.
func readBytes(ctx context.Context, path string, out *printer) ([]byte, error) {
	if !isStream(path) {
		return readFile(path)
	}
	console.stdinUsed = true
	var data []byte
	finished := make(chan error, 1)
	go func() {
		var err error
		f := os.Stdin
		if path != "-" {
			f, err = os.Open(path)
		}
		if err == nil {
			data, err = readAll(path, f)
		}
		finished <- err
	}()
	for slow := time.After(time.Second); ; {
		select {
		case err := <-finished:
			return data, err
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-slow:
			if path == "-" {
				out.say("waiting for the end of stdin; name a file, or use </dev/null, if nothing is coming")
			} else {
				out.say("waiting for the end of %s, which is a pipe", path)
			}
		}
	}
}

// agentsFor refuses options that no loop can run with, and else gives their agents.
func agentsFor(opts *options) ([]*agent, error) {
	if err := checkLimits(opts); err != nil {
		return nil, err
	}
	return opts.agents()
}

// checkLimits refuses a limit that nothing would enforce, unless the user has typed that there is to be no sandbox.
func checkLimits(o *options) error {
	if o.fence == fenceAsked && !hasLandlock() {
		return errNoLandlock
	}
	for _, name := range []string{"memory", "cpus", "mount"} {
		if o.sandbox == spriteSandbox && o.flagged(name) != "" {
			return fmt.Errorf("a Sprite cannot enforce -%s\nhint: drop it, or use -sandbox docker", name)
		}
	}
	isWaived := o.fence == fenceLifted && (o.flagged("no-sandbox") != "" || o.flagged("sandbox") != "")
	if o.sandbox != noSandbox || isWaived {
		return nil
	}
	for _, name := range []string{"network", "memory", "cpus", "mount"} {
		if o.flagged(name) != "" && (name != "network" || o.network != "all") {
			return usagef("-%s would do nothing without a sandbox that enforces it\nhint: add -sandbox docker", name)
		}
	}
	if o.network != "all" {
		return errors.New("the config limits the network, and nothing enforces that on the host\n" +
			"hint: add -sandbox docker; -no-sandbox runs the agent with the network open")
	}
	return nil
}

func (o *options) agents() ([]*agent, error) {
	return newAgents(o.agentOptions, o.budgetOptions, o.sandbox != noSandbox)
}
