package main

// stdin, stdout and stderr, and the live lines at the foot of a terminal.

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

// statusView is the key of the live table that status and the backlog show.
const statusView = "status"

var console terminal

// A terminal is stdin, stdout and stderr, with the live lines at the foot of the screen.
type terminal struct {
	live      bool
	colour    bool
	stdinUsed bool
	input     chan string
	stop      context.CancelCauseFunc // called when the reader has gone
	lost      sync.Once               // warns that stdout cannot be written

	mu      sync.Mutex
	outlets map[*os.File]*outlet
	views   map[string]func() string
	drawn   int  // live lines now on the screen
	midLine bool // The last words had no newline.
}

// start prepares for a command that ends when ctx does.
func (t *terminal) start(ctx context.Context, stop context.CancelCauseFunc) {
	t.stop = stop
	t.views = map[string]func() string{}
	t.outlets = map[*os.File]*outlet{os.Stdout: newOutlet(ctx, os.Stdout), os.Stderr: newOutlet(ctx, os.Stderr)}
}

// decorate turns colour and the live lines on, where they are wanted.
func (t *terminal) decorate(opts reportOptions) {
	capable := isTerminal(os.Stderr) && os.Getenv("TERM") != "dumb"
	t.colour = capable && os.Getenv("NO_COLOR") == ""
	t.live = capable && !opts.noTUI && !opts.quiet && !opts.json
	if t.live {
		go func() {
			for range time.Tick(200 * time.Millisecond) {
				t.draw()
			}
		}()
	}
}

// windowSize is 0, 0 for a file that is no terminal.
func windowSize(f *os.File) (rows, columns int) {
	var size [4]uint16
	_, _, errno := syscall.Syscall(syscall.SYS_IOCTL, f.Fd(), syscall.TIOCGWINSZ, uintptr(unsafe.Pointer(&size)))
	if errno != 0 {
		return 0, 0
	}
	return int(cmp.Or(size[0], 24)), int(cmp.Or(size[1], 80))
}

// anyWidth is the width of a file or a pipe, whose lines are never wrapped.
const anyWidth = 1 << 30

// widthOf leaves a terminal's last column free, as the live lines must.
func widthOf(f *os.File) int {
	if _, columns := windowSize(f); columns > 0 {
		return columns - 1
	}
	return anyWidth
}

func isTerminal(f *os.File) bool { return widthOf(f) != anyWidth }

// write takes a closed pipe for a signal to stop, not for an error.
func (t *terminal) write(f *os.File, p []byte) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.erase()
	t.midLine = len(p) > 0 && p[len(p)-1] != '\n'
	err := t.outlets[f].write(p)
	if errors.Is(err, syscall.EPIPE) {
		t.stop(interruptedBy(syscall.SIGPIPE, "the output pipe was closed"))
		return nil
	}
	return err
}

// stream prints a loop's words or events. Losing them does not change its verdict.
func (t *terminal) stream(p []byte) {
	if err := t.write(os.Stdout, p); err != nil {
		t.lost.Do(func() {
			t.write(os.Stderr, fmt.Appendf(nil, "ralph: warning: %v; %s has what is lost\n", err, runDir))
		})
	}
}

// printData prints what a command was asked for.
func printData(text string) error { return console.write(os.Stdout, []byte(text)) }

// readLine gets an answer from stdin or, if that held the prompt, from the terminal.
func (t *terminal) readLine(ctx context.Context) (string, error) {
	if t.input == nil {
		t.input = make(chan string)
		go t.readInput()
	}
	select {
	case <-ctx.Done():
		return "", io.EOF
	case line, ok := <-t.input:
		newline := "\n"
		if ok && t.live {
			newline = "" // The terminal has echoed it.
		}
		t.write(os.Stderr, []byte(newline))
		if !ok {
			return "", io.EOF
		}
		return line, nil
	}
}

func (t *terminal) readInput() {
	defer close(t.input)
	in := os.Stdin
	if t.stdinUsed {
		in, _ = os.Open("/dev/tty")
	}
	for lines := bufio.NewScanner(in); lines.Scan(); {
		t.input <- strings.TrimSpace(lines.Text())
	}
}

// show adds live lines, which are drawn in the order of their keys.
func (t *terminal) show(key string, view func() string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.views[key] = view
}

func (t *terminal) hide(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.views, key)
	t.erase()
}

// clear takes the live lines off the screen until they are next drawn. It gives
// way to a write that is waiting for its reader.
func (t *terminal) clear() {
	if t.mu.TryLock() {
		defer t.mu.Unlock()
		t.erase()
	}
}

func (t *terminal) erase() {
	if t.drawn > 0 {
		t.outlets[os.Stderr].write([]byte("\r" + strings.Repeat("\x1b[A", t.drawn-1) + "\x1b[J"))
		t.drawn = 0
	}
}

func (t *terminal) draw() {
	t.mu.Lock()
	defer t.mu.Unlock()
	height, width := windowSize(os.Stderr)
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(t.views)) {
		for line := range strings.SplitSeq(t.views[key](), "\n") {
			lines = append(lines, clip(line, max(width-1, 1)))
		}
	}
	lines = lines[:min(len(lines), max(height-1, 0))]
	if t.midLine || len(lines) == 0 {
		return
	}
	t.erase()
	// Wrapping is off meanwhile, or wide characters would spoil the count.
	t.outlets[os.Stderr].write([]byte("\x1b[?7l" + strings.Join(lines, "\n") + "\x1b[?7h"))
	t.drawn = len(lines)
}

// An outlet is stdout or stderr. Its reader may stall, as a pager or a frozen
// connection does. ralph waits for it, but not once the run has been told to stop.
type outlet struct {
	file      *os.File
	canStall  bool
	stopping  <-chan struct{}
	abandoned bool
	buffer    []byte
}

func newOutlet(ctx context.Context, f *os.File) *outlet {
	info, err := f.Stat()
	isPipe := err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
	return &outlet{file: f, canStall: isPipe || isTerminal(f), stopping: ctx.Done()}
}

func (o *outlet) write(p []byte) error {
	if o.abandoned || len(p) == 0 {
		return nil
	}
	if !o.canStall {
		_, err := o.file.Write(p)
		return err
	}
	// An abandoned write outlives this call, so it cannot use the caller's bytes.
	o.buffer = append(o.buffer[:0], p...)
	written := make(chan error, 1)
	go func() {
		_, err := o.file.Write(o.buffer)
		written <- err
	}()
	select {
	case err := <-written:
		return err
	case <-o.stopping:
	}
	select {
	case err := <-written:
		return err
	case <-time.After(time.Second):
		o.abandoned = true
		return errors.New("the reader of the output has stalled")
	}
}
