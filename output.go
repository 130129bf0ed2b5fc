package main

// What people see: the agent's words on stdout, ralph's on stderr, and on a
// terminal some live lines below both.

import (
	"bufio"
	"bytes"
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

var console = terminal{views: map[string]func() string{}}

type terminal struct {
	live, colour bool
	stop         context.CancelCauseFunc // called when our reader has gone
	input        chan string
	stdinUsed    bool

	mu      sync.Mutex
	views   map[string]func() string
	drawn   int  // live lines now on the screen
	midLine bool // the agent's last words had no newline
}

// windowSize is 0, 0 for a file that is no terminal.
func windowSize(f *os.File) (rows, columns int) {
	var size [4]uint16
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, f.Fd(), syscall.TIOCGWINSZ, uintptr(unsafe.Pointer(&size))); errno != 0 {
		return 0, 0
	}
	return int(cmp.Or(size[0], 24)), int(cmp.Or(size[1], 80))
}

func (t *terminal) open(o *options) {
	rows, _ := windowSize(os.Stderr)
	fancy := rows > 0 && os.Getenv("TERM") != "dumb"
	t.live, t.colour = fancy && !o.noTUI && !o.quiet && !o.json, fancy && os.Getenv("NO_COLOR") == ""
	if t.live {
		go func() {
			for range time.Tick(200 * time.Millisecond) {
				t.draw()
			}
		}()
	}
}

func (t *terminal) write(f *os.File, p []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.erase()
	if _, err := f.Write(p); errors.Is(err, syscall.EPIPE) {
		t.stop(halt{interrupted, 128 + int(syscall.SIGPIPE), "the output pipe was closed"})
	}
	t.midLine = len(p) > 0 && p[len(p)-1] != '\n'
}

// readLine gets an answer from stdin or, if that held the prompt, the terminal.
func (t *terminal) readLine(ctx context.Context) (string, error) {
	if t.input == nil {
		t.input = make(chan string)
		go func() {
			defer close(t.input)
			in := os.Stdin
			if t.stdinUsed {
				in, _ = os.Open("/dev/tty")
			}
			for lines := bufio.NewScanner(in); lines.Scan(); {
				t.input <- strings.TrimSpace(lines.Text())
			}
		}()
	}
	select {
	case line, ok := <-t.input:
		t.write(os.Stderr, []byte(when(!t.live || !ok, "\n")))
		if ok {
			return line, nil
		}
	case <-ctx.Done():
	}
	return "", io.EOF
}

// show adds live lines, or with a nil view removes them.
func (t *terminal) show(key string, view func() string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.views[key] = view; view == nil {
		delete(t.views, key)
		t.erase()
	}
}

func (t *terminal) erase() {
	if t.drawn > 0 {
		os.Stderr.WriteString("\r" + strings.Repeat("\x1b[A", t.drawn-1) + "\x1b[J")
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
	if lines = lines[:min(len(lines), max(height-1, 0))]; !t.midLine && len(lines) > 0 {
		t.erase()
		// Wrapping is off meanwhile, or wide characters would spoil the count.
		os.Stderr.WriteString("\x1b[?7l" + strings.Join(lines, "\n") + "\x1b[?7h")
		t.drawn = len(lines)
	}
}

// A printer speaks for one loop, and keeps its readable log.
type printer struct {
	o    *options
	mark string // names the backlog item on each line
	log  io.Writer

	mu      sync.Mutex
	pending []byte // words that wait for their newline, so as to be marked
	midLine bool
}

type colour string

const (
	bold   colour = "1"
	dim    colour = "2"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

// words shows what the agent said.
func (p *printer) words(text []byte) {
	if len(text) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log.Write(text)
	switch p.midLine = text[len(text)-1] != '\n'; {
	case p.o.json || p.o.quiet:
	case p.mark == "":
		console.write(os.Stdout, text)
	default:
		for line := range bytes.Lines(text) {
			if p.pending = append(p.pending, line...); line[len(line)-1] == '\n' || len(p.pending) > 64<<10 {
				console.write(os.Stdout, fmt.Appendf(nil, "%s%s\n", p.mark, bytes.TrimSuffix(p.pending, []byte("\n"))))
				p.pending = p.pending[:0]
			}
		}
	}
}

func (p *printer) endLine() {
	if p.midLine {
		p.words([]byte("\n"))
	}
}

// print logs ralph's own words, and shows them if asked.
func (p *printer) print(shown bool, c colour, text string) {
	text = strings.TrimRight(printable(text), "\n")
	if p.log != nil {
		fmt.Fprintf(p.log, "%s %s\n", time.Now().Format(time.DateTime), text)
	}
	if text = p.mark + strings.ReplaceAll(text, "\n", "\n"+p.mark); console.colour {
		first, _, _ := strings.Cut(text, "\n")
		text = "\x1b[" + string(c) + "m" + first + "\x1b[0m" + text[len(first):]
	}
	if shown {
		console.write(os.Stderr, []byte(text+"\n"))
	}
}

func (p *printer) say(format string, args ...any) {
	p.print(!p.o.quiet, bold, "ralph: "+fmt.Sprintf(format, args...))
}

func (p *printer) warn(format string, args ...any) {
	p.print(!p.o.quiet, yellow, "ralph: warning: "+fmt.Sprintf(format, args...))
}

func (p *printer) fail(err error) { p.print(true, red, "ralph: "+err.Error()) }

// detail is for -v.
func (p *printer) detail(text string) { p.print(p.o.verbose, dim, "  > "+text) }

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

// rows lays out pairs of label and value, leaving out the empty ones.
func rows(pairs ...string) (text string) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			text += fmt.Sprintf("  %-8s %s\n", pair[0], strings.ReplaceAll(printable(pair[1]), "\n", "\n           "))
		}
	}
	return text
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

func span(seconds float64) string {
	if seconds < 10 {
		return fmt.Sprintf("%.1fs", seconds)
	}
	return (time.Duration(seconds) * time.Second).String()
}

func dollars(cost *float64) string {
	if cost == nil {
		return ""
	}
	return fmt.Sprintf("$%.2f", *cost)
}

func (p *progress) bar() string {
	if p == nil || p.Total == 0 {
		return ""
	}
	full := 10 * p.Done / p.Total
	return fmt.Sprintf("[%s%s] %d/%d", strings.Repeat("#", full), strings.Repeat("-", 10-full), p.Done, p.Total)
}

func (r result) String() string {
	return join(", ", count(r.Iterations, "iteration")+" in "+span(r.Seconds), dollars(r.Cost))
}

func (e iterationEvent) String() string {
	signal := ""
	if e.Signal != nil {
		signal = "signalled " + string(*e.Signal)
	}
	return fmt.Sprintf("iteration %d: %s", e.N, join(", ", span(e.Seconds), dollars(e.Cost),
		either(e.Changed, "changed", "no change"), when(len(e.Commits) > 0, count(len(e.Commits), "commit")), e.Tasks.bar(),
		signal, when(e.Check != checkNone, "check: "+string(e.Check)), when(e.Error != "", "failed: "+clip(strings.Split(e.Error, "\n")[0], 300))))
}
