package main

// What a person sees: the printer, events in words, rows and tables, and the terminal with its live lines.
// The agent's words go to stdout and ralph's to stderr, and both to the readable log.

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
	"text/tabwriter"
	"time"
	"unicode/utf8"
	"unsafe"
)

// A printer speaks for a command, or for one backlog item.
type printer struct {
	json    bool
	quiet   bool
	verbose bool
	mark    string // names the backlog item on each line
	log     *logFile
	warned  sync.Map

	hidesWords bool // The command has other data for stdout.

	mu      sync.Mutex
	pending []byte // words that wait for their newline, so as to be marked
	midLine bool
}

func newPrinter(opts reportOptions) *printer {
	return &printer{json: opts.json, quiet: opts.quiet, verbose: opts.verbose}
}

type colour string

const (
	normal colour = "0"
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
	p.midLine = text[len(text)-1] != '\n'
	if p.json || p.quiet || p.hidesWords {
		return
	}
	if p.mark == "" {
		console.stream(text)
		return
	}
	const longestLine = 64 << 10
	for line := range bytes.Lines(text) {
		p.pending = append(p.pending, line...)
		if line[len(line)-1] == '\n' || len(p.pending) > longestLine {
			console.stream(fmt.Appendf(nil, "%s%s\n", p.mark, bytes.TrimSuffix(p.pending, []byte("\n"))))
			p.pending = p.pending[:0]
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
	text = strings.TrimRight(hide(printable(text)), "\n")
	if p.log != nil {
		fmt.Fprintf(p.log, "%s %s\n", time.Now().Format(time.DateTime), text)
	}
	if !shown {
		return
	}
	text = p.mark + strings.ReplaceAll(text, "\n", "\n"+p.mark)
	if console.colour {
		first, _, _ := strings.Cut(text, "\n")
		text = "\x1b[" + string(c) + "m" + first + "\x1b[0m" + text[len(first):]
	}
	console.write(os.Stderr, []byte(text+"\n"))
}

func (p *printer) say(format string, args ...any) {
	p.print(!p.quiet, bold, "ralph: "+fmt.Sprintf(format, args...))
}

func (p *printer) warn(format string, args ...any) {
	p.print(!p.quiet, yellow, "ralph: warning: "+fmt.Sprintf(format, args...))
}

// warnOnce is for what would otherwise be said in every iteration.
func (p *printer) warnOnce(text string) {
	if _, before := p.warned.LoadOrStore(text, true); !before {
		p.warn("%s", text)
	}
}

func (p *printer) fail(err error) { p.print(true, red, "ralph: "+err.Error()) }

// detail is for -v.
func (p *printer) detail(text string) { p.print(p.verbose, dim, "  > "+text) }

// quoted sets off what another program said.
func (p *printer) quoted(shown bool, text string) {
	p.print(shown || p.verbose, dim, "  | "+strings.ReplaceAll(text, "\n", "\n  | "))
}

// shownFindings is how many doubts or notes are shown at once. ralph audit has them all.
const shownFindings = 10

func showEvent(out *printer, e event) {
	switch e := e.(type) {
	case *startEvent:
		out.say("%s", e.settings)
	case *asideEvent:
		out.say("setting %s aside: no task was finished in %s",
			clip(taskLabel(e.Task, e.Title), 60), count(e.Attempts, "iteration"))
	case *waitEvent:
		out.say("%s", e)
	case *iterationEvent:
		showIteration(out, e)
	case *stopEvent:
		showStop(out, e)
	}
}

func showIteration(out *printer, e *iterationEvent) {
	if e.Event == eventReview {
		out.say("review: %s", joinNonEmpty(", ", span(e.Seconds), dollars(e.Cost), e.judgement()))
		return
	}

	parts := []string{span(e.Seconds), dollars(e.Cost), counted(len(e.Commits), "commit"), e.Tasks.bar()}
	if e.Signal != "" {
		parts = append(parts, "signalled "+string(e.Signal))
	}
	if e.Check != checkNone {
		parts = append(parts, "check: "+string(e.Check))
	}
	if len(e.Doubts) > 0 {
		parts = append(parts, count(len(e.Doubts), "doubt")+" in "+abbreviate(e.Doubts.paths()))
	}
	for _, remark := range e.remarks() {
		line, _, _ := strings.Cut(remark, "\n")
		parts = append(parts, clip(line, 300))
	}
	out.say("iteration %d: %s", e.Number, joinNonEmpty(", ", parts...))

	if e.CheckError != "" {
		out.quoted(false, e.CheckError)
	}
	found := rows("doubt", e.Doubts.lines(shownFindings, ""), "note", e.Notes.lines(shownFindings, ""))
	if found != "" {
		out.print(!out.quiet, yellow, found)
	}
}

// taskLabel joins an event's task and title, which are the same for a task with no id.
func taskLabel(task, title string) string {
	if task == title {
		return task
	}
	return joinNonEmpty(" ", task, title)
}

// showStop ends with the verdict, where it is seen first in the morning.
func showStop(out *printer, e *stopEvent) {
	failed := !e.isSuccess()
	if e.Iterations > 0 && (e.Item == "" || failed) || len(e.Doubts) > 0 {
		out.print(!out.quiet, normal, e.rows(e.summary))
	}
	if e.summary.lostWork != "" { // Even -q must not keep lost work back.
		out.print(true, red, rows("lost", e.summary.lostWork))
	}

	text := e.end.detail
	if e.Reason != reasonError {
		text = joinNonEmpty(" ", string(e.Phase), e.verdict()) + ": " + text
	}
	shade := green
	if failed {
		shade = red
	} else if len(e.Doubts) > 0 || e.Unchecked {
		shade = yellow
	}
	out.print(failed || !out.quiet, shade, "ralph: "+text)
}

// counted is count, but says nothing of none.
func counted(n int, noun string) string {
	if n == 0 {
		return ""
	}
	return count(n, noun)
}

// liveLine says in one line what a run is doing.
func liveLine(s state) string {
	a := s.Activity
	elapsed := time.Since(s.Started).Round(time.Second).String()
	task := clip(oneLine(a.Task), 16)
	return joinNonEmpty("  ", a.numbering(), elapsed, dollars(s.Cost), s.Tasks.bar(), task, a.Doing)
}

// rows lays out pairs of label and value, leaving out the empty ones.
func rows(pairs ...string) (text string) {
	const indent = "           "
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			text += fmt.Sprintf("  %-8s %s\n", pair[0], strings.ReplaceAll(printable(pair[1]), "\n", "\n"+indent))
		}
	}
	return text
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

// A tableRow has cells, which line up, and remarks, which go below them.
type tableRow struct {
	cells   []string
	remarks []string
}

// layOut makes a table. The column with the index flexible is clipped, to leave room for the others.
func layOut(table []tableRow, flexible, width int) string {
	const others, narrowest = 36, 12
	var aligned, text strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range table {
		row.cells[flexible] = clip(row.cells[flexible], max(width-others, narrowest))
		fmt.Fprint(w, strings.Join(row.cells, "\t"), "\t\n")
	}
	w.Flush()

	lines := strings.Split(aligned.String(), "\n")
	for i, row := range table {
		text.WriteString(strings.TrimRight(lines[i], " ") + "\n")
		for _, remark := range row.remarks {
			text.WriteString("     " + remark + "\n")
		}
	}
	return text.String()
}

// wrap breaks long lines at spaces, and indents what it has moved down. A word that is
// too long stays whole, since it may be a path or an address.
func wrap(text string, width int) string {
	var lines []string
	for line := range strings.SplitSeq(text, "\n") {
		words := strings.Split(line, " ")
		current := words[0]
		for _, word := range words[1:] {
			if utf8.RuneCountInString(current+" "+word) > width && !blank(current) {
				lines = append(lines, current)
				current = " "
			}
			current += " " + word
		}
		lines = append(lines, current)
	}
	return strings.Join(lines, "\n")
}

// statusView is the key of the live table that status shows.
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

// widthOf leaves a terminal's last column free.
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
		in := os.Stdin
		if t.stdinUsed {
			in, _ = os.Open("/dev/tty")
		}
		go func() {
			defer close(t.input)
			for lines := bufio.NewScanner(in); lines.Scan(); {
				t.input <- strings.TrimSpace(lines.Text())
			}
		}()
	}
	select {
	case <-ctx.Done():
	case line, ok := <-t.input:
		t.write(os.Stderr, []byte("\n"))
		if ok {
			return line, nil
		}
	}
	return "", io.EOF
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
	height, _ := windowSize(os.Stderr)
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(t.views)) {
		lines = append(lines, strings.Split(t.views[key](), "\n")...)
	}
	lines = lines[:min(len(lines), max(height-1, 0))]
	if t.midLine || len(lines) == 0 {
		return
	}
	t.erase()
	// Wrapping is off meanwhile, or long lines would spoil the count.
	t.outlets[os.Stderr].write([]byte("\x1b[?7l" + strings.Join(lines, "\n") + "\x1b[?7h"))
	t.drawn = len(lines)
}

// An outlet is stdout or stderr. Its reader may stall, as a pager or a frozen
// connection does. ralph waits for it, but not once the run has been told to stop.
type outlet struct {
	file      *os.File
	canStall  bool
	ctx       context.Context
	abandoned bool
	buffer    []byte
}

func newOutlet(ctx context.Context, f *os.File) *outlet {
	info, err := f.Stat()
	isPipe := err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
	return &outlet{file: f, canStall: isPipe || isTerminal(f), ctx: ctx}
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
	patience, cancel := withGrace(o.ctx, time.Second)
	defer cancel()
	select {
	case err := <-written:
		return err
	case <-patience.Done():
		o.abandoned = true
		return errors.New("the reader of the output has stalled")
	}
}
