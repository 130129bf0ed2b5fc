package main

// What people and programs are told: the agent's words or events on stdout,
// ralph's words on stderr, live lines on a terminal, and notifications.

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
	lost         sync.Once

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

// write takes a closed pipe for a signal to stop, not for an error.
func (t *terminal) write(f *os.File, p []byte) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.erase()
	t.midLine = len(p) > 0 && p[len(p)-1] != '\n'
	_, err := f.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		t.stop(halt{interrupted, 128 + int(syscall.SIGPIPE), "the output pipe was closed"})
		return nil
	}
	return err
}

// stream prints a loop's words or events. Losing them does not change its verdict.
func (t *terminal) stream(p []byte) {
	if err := t.write(os.Stdout, p); err != nil {
		t.lost.Do(func() { t.write(os.Stderr, fmt.Appendf(nil, "ralph: warning: %v; %s has what is lost\n", err, runDir)) })
	}
}

// printData prints what a command was asked for.
func printData(text string) error { return console.write(os.Stdout, []byte(text)) }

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
	t.views[key] = view
	if view == nil {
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
	opts *options
	mark string // names the backlog item on each line
	log  *logFile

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
	p.midLine = text[len(text)-1] != '\n'
	switch {
	case p.opts.json || p.opts.quiet:
	case p.mark == "":
		console.stream(text)
	default:
		for line := range bytes.Lines(text) {
			p.pending = append(p.pending, line...)
			if line[len(line)-1] == '\n' || len(p.pending) > 64<<10 {
				console.stream(fmt.Appendf(nil, "%s%s\n", p.mark, bytes.TrimSuffix(p.pending, []byte("\n"))))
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
	text = p.mark + strings.ReplaceAll(text, "\n", "\n"+p.mark)
	if console.colour {
		first, _, _ := strings.Cut(text, "\n")
		text = "\x1b[" + string(c) + "m" + first + "\x1b[0m" + text[len(first):]
	}
	if shown {
		console.write(os.Stderr, []byte(text+"\n"))
	}
}

func (p *printer) say(format string, args ...any) {
	p.print(!p.opts.quiet, bold, "ralph: "+fmt.Sprintf(format, args...))
}

func (p *printer) warn(format string, args ...any) {
	p.print(!p.opts.quiet, yellow, "ralph: warning: "+fmt.Sprintf(format, args...))
}

func (p *printer) fail(err error) { p.print(true, red, "ralph: "+err.Error()) }

// detail is for -v.
func (p *printer) detail(text string) { p.print(p.opts.verbose, dim, "  > "+text) }

// rows lays out pairs of label and value, leaving out the empty ones.
func rows(pairs ...string) (text string) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			text += fmt.Sprintf("  %-8s %s\n", pair[0], strings.ReplaceAll(printable(pair[1]), "\n", "\n           "))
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

func (r result) String() string {
	return join(", ", count(r.Iterations, "iteration")+" in "+span(r.Seconds), dollars(r.Cost))
}

type eventKind string

const (
	eventStart     eventKind = "start"
	eventIteration eventKind = "iteration"
	eventWait      eventKind = "wait"
	eventStop      eventKind = "stop"
)

// A header opens every event.
type header struct {
	Event eventKind `json:"event"`
	Time  string    `json:"time"`
	Item  string    `json:"item,omitempty"`
	Phase phaseName `json:"phase,omitempty"`
}

type startEvent struct {
	header
	Run           string `json:"run"`
	Agent         string `json:"agent"`
	Prompt        string `json:"prompt"`
	MaxIterations int    `json:"max_iterations"`
}

type iterationEvent struct {
	header
	N         int         `json:"n"`
	Seconds   float64     `json:"seconds"`
	AgentExit int         `json:"agent_exit"`
	Signal    nullable    `json:"signal"`
	Changed   bool        `json:"changed"`
	Check     checkResult `json:"check"`
	Commits   []string    `json:"commits"`
	Message   string      `json:"message"`
	Tasks     *progress   `json:"tasks,omitempty"`
	Cost      *float64    `json:"cost_usd,omitempty"`
	Tokens    tokens      `json:"tokens,omitzero"`
	Error     string      `json:"error,omitempty"`
}

type waitEvent struct {
	header
	Until string `json:"until"`
	Why   string `json:"why"`
}

type stopEvent struct {
	header
	result
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func (l *loop) header(kind eventKind) header {
	h := header{Event: kind, Time: stamp(time.Now())}
	if l.item != "" {
		h.Item, h.Phase = l.item, l.phase
	}
	return h
}

func (l *loop) emit(event []byte) []byte {
	l.store.events.Write(event)
	l.store.events.flush()
	if l.opts.json {
		console.stream(event)
	}
	return event
}

// settings is the first line of a run.
func (l *loop) settings() string {
	o, gate := l.opts, join(" and ", l.opts.check, l.opts.until)
	return oneLine(join(", ",
		when(l.item != "", string(l.phase)),
		"prompt "+l.name,
		"agent "+join(" ", clip(l.agents[0].name, 80), o.model),
		when(l.list.path != "", "list "+relative(l.list.path)),
		either(gate != "" && !l.ungated, "check "+gate, "no check"),
		either(o.n > 0, "up to "+count(o.n, "iteration"), "no iteration limit"),
		either(o.sandbox != noSandbox, "sandbox "+string(o.sandbox), "unconfined")))
}

// dryRun prints the settings, the command and the first prompt.
func (l *loop) dryRun() error {
	s, _ := readState(l.repo.own(""))
	l.store, l.box, l.list.keep = &store{state: s}, &host{}, nil
	if err := l.read(); err != nil {
		return err
	}
	l.list.update(false, 0)
	text := l.settings() + "\n"
	for _, s := range l.opts.given {
		value := either(oneOf(s.name, "on-complete on-error"), "(set)", quote(s.value)) // a webhook may hold a secret
		text += rows("set", when(s.name != "dry-run", join("  # ", s.name+" = "+value, s.origin)))
	}
	return printData(text + "  command  " + quote(l.agents[0].argv...) + "\n\n" + l.text + l.note(evidence{turn: &turn{}}))
}

// live says on the live line what is going on.
func (l *loop) live(doing string) {
	if !console.live {
		return
	}
	n := fmt.Sprint(l.out.mark, "iteration ", l.iterations()+1, when(l.opts.n > 0, fmt.Sprint("/", l.opts.n)))
	rest := join("  ", dollars(l.cost), l.list.progress().bar(), doing)
	console.show("~"+l.item, func() string { return join("  ", n, time.Since(l.began).Round(time.Second).String(), rest) })
}

func (l *loop) waiting(until time.Time, why string) {
	text := fmt.Sprintf("waiting until %s: %s", until.Format(time.DateTime), why)
	l.out.say("%s", text)
	l.live(text)
	l.store.Detail = text // for status, until the next save
	l.store.save()
	l.store.Detail = ""
	l.notify(l.emit(encode(waitEvent{l.header(eventWait), stamp(until), why}, "")), "", "")
}

// record puts an iteration in the events, on the screen and in the state.
func (l *loop) record(e evidence, commits []string) error {
	took, tasks := seconds(time.Since(e.began)), l.list.progress()
	event := l.emit(encode(iterationEvent{
		header: l.header(eventIteration), N: l.iterations(), Seconds: took, AgentExit: e.exit, Signal: nullable(e.claim),
		Changed: e.changed, Check: e.check, Commits: append([]string{}, commits...), Tasks: tasks,
		Message: strings.TrimSpace(lastBytes(e.message, 16<<10)), Cost: e.cost, Tokens: e.tokens, Error: e.why,
	}, ""))
	l.out.say("iteration %d: %s", l.iterations(), join(", ", span(took), dollars(e.cost), either(e.changed, "changed", "no change"),
		when(len(commits) > 0, count(len(commits), "commit")), tasks.bar(),
		when(e.claim != "", "signalled "+string(e.claim)),
		when(e.check != checkNone, "check: "+string(e.check)),
		when(e.why != "", "failed: "+clip(strings.Split(e.why, "\n")[0], 300))))
	if against := e.against(); e.claim == claimComplete && against != "" {
		l.out.say("claim refused: %s", against)
	}
	if e.check == checkFail && l.store.CheckError == "" {
		l.notify(event, l.opts.onError, "the check fails")
	}
	if e.check != checkNone || !l.ungated && e.ending == succeeded {
		l.store.CheckError, l.store.Unanswered = e.checkOutput, e.checkOutput
	}
	return l.save()
}

// finish records why the loop stopped, and says so.
func (l *loop) finish(stop halt) {
	s, unpushed := l.store, when(l.unpushed != "", "not pushed: "+l.unpushed)
	s.Reason, s.Exit, s.Detail = stop.reason, &stop.exit, join("; ", stop.detail, unpushed)
	if err := l.save(); err != nil && stop.reason != broke {
		l.out.fail(err)
	}
	event := l.emit(encode(stopEvent{l.header(eventStop), s.result}, ""))
	text := "ralph: " + join(" ", when(l.item != "" && stop.reason != broke, string(l.phase)), stop.Error()) + "\n"
	if !l.opts.quiet && l.tally.iterations > 0 && (l.item == "" || stop.exit != 0) {
		text += l.summary(unpushed, stop.exit != 0)
	}
	tone, target := green, l.opts.onComplete
	if stop.exit != 0 {
		tone, target = red, l.opts.onError
	}
	l.out.print(!l.opts.quiet || stop.exit != 0, tone, text)
	s.output.flush() // for whoever is notified
	l.notify(event, target, join(": ", string(stop.reason), stop.detail))
}

func (l *loop) summary(unpushed string, unfinished bool) string {
	s, dirty := l.store, len(l.seen.uncommitted(l.found)) > 0
	log := "git log -p " + when(l.from != "", l.from[:min(10, len(l.from))]+"..")
	again := join(" ", "ralph", quote(os.Args[1:]...), when(l.name == "stdin", "(with the same stdin)"))
	return rows(
		"ran", s.result.String(),
		"tasks", join(", ", s.Tasks.bar(), l.list.remaining()),
		"check", lastLines(s.CheckError, 5),
		"commits", when(l.repo.isGit(), join(", ", fmt.Sprint(len(l.commits)), when(dirty, "and uncommitted changes"), unpushed)),
		"refused", l.refused.String(),
		"log", relative(s.output.path),
		"review", when(l.repo.isGit() && l.item == "", join("; ", when(len(l.commits) > 0, log), when(dirty, "git status"))),
		"go on", when(unfinished, again))
}

// notify runs -notify, and tells a target from amackillop/ralph's config.
func (l *loop) notify(event []byte, target, message string) {
	send := func(stdin string, argv ...string) {
		if _, err := (job{argv: argv, stdin: stdin, limit: 10 * time.Second}).output(context.Background(), execute); err != nil {
			l.out.warn("a notification failed: %s", firstLine(err))
		}
	}
	if l.opts.notify != "" {
		send(string(event), shell(l.opts.notify)...)
	}
	switch url := strings.TrimPrefix(target, "webhook:"); {
	case target == "sound":
		console.write(os.Stderr, []byte("\a"))
	case target == "desktop" && installed("osascript"):
		send("", "osascript", "-e", "on run argv", "-e", `display notification (item 1 of argv) with title "ralph"`, "-e", "end run", message)
	case target == "desktop":
		send("", "notify-send", "ralph", message)
	case strings.HasPrefix(url, "http"): // by a config on stdin, so that the address is in no argv
		r := l.store.result
		body := encode(object{field("event", either(r.Exit != nil && *r.Exit == 0, "complete", "error")), field("iteration", r.Iterations),
			field("message", message), field("timestamp", stamp(time.Now())), field("context", r)}, "")
		escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", "").Replace
		send(`url = "`+escape(url)+"\"\n"+`data-binary = "`+escape(string(body))+"\"\n", "curl", "-fsS", "-H", "Content-Type: application/json", "-K", "-")
	}
}
