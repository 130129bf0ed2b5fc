package main

// The listener hears an agent out, and its watch says when to stop waiting. A decoder turns each
// event into calls of the listener, so the rules on what ends a turn are the same for all agents.

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	maxMessage = 256 << 10

	// bulkPattern matches events that no decoder needs, and that are slow to decode: they carry the
	// output of tools, or repeat other events. They are claude's, gemini's, pi's and codex's.
	bulkPattern = `^{"type":"(user"|tool_result"|` +
		`(message_start|message_update|tool_execution_update|tool_execution_end|turn_end|agent_end)"|` +
		`item.completed","item":{"id":"\w*","type":"command_execution")`
)

// A reply is what one run of an agent has said so far.
type reply struct {
	message string // It is the final message unless a tool call follows.
	remark  string // It was said before the last tool call.
	prose   string // It is the last line that was no event, as when an agent cannot start.

	result   resultKind
	failure  string // This is the error that the agent reported.
	status   int    // This is that error's HTTP status.
	oddity   string // It may explain why there is no final message.
	resets   time.Time
	isUnpaid bool // The agent has marked that error as one of billing.

	cost     *float64
	tokens   tokens
	unbilled tokens // These were used since the agent last gave its totals.

	lastMessageID string           // claude repeats a message's tokens with each of its blocks.
	background    []backgroundTask // claude has these in flight.
}

// A resultKind says how an agent has closed its turn. More work opens the turn again.
type resultKind int

const (
	noResult resultKind = iota
	goodResult
	interimResult // It is good, but work was still in flight.
	badResult
)

// A listener turns an agent's stdout into words on ours, and a reply.
type listener struct {
	preset  preset
	request request
	reply   reply
	watch   *watch
	words   *masker    // It takes what a preset says.
	lines   lineWriter // It takes a preset's output.
	plain   tail       // It takes a plain command's.

	keyPays func() // It hears that claude uses ANTHROPIC_API_KEY.
}

func newListener(p preset, r request) *listener {
	w := &watch{timeout: r.timeout, silence: r.silence, began: awake(), lastOutput: awake()}
	l := &listener{preset: p, request: r, watch: w}
	l.words = newMasker(sink(l.show))
	l.reset()
	return l
}

func (l *listener) reset() {
	l.reply = reply{}
	l.lines = lineWriter{max: 2 * maxMessage, each: l.line}
	l.plain = tail{max: maxMessage}
	l.watch.set(agentWorking)
}

// rewind forgets what was heard, before a Sprite sends the output again. The words are not shown twice.
func (l *listener) rewind() {
	l.reset()
	l.request.words = func([]byte) {}
}

func (l *listener) Write(p []byte) (int, error) {
	if l.preset.decode != nil {
		return l.lines.Write(p)
	}
	return l.plain.Write(p)
}

// close takes the end of the output.
func (l *listener) close() {
	l.lines.flush()
	l.words.flush()
	if l.preset.decode == nil {
		l.reply.message = l.plain.String()
	}
}

// line takes one line of a preset's output, which has lost its middle if cut is not 0.
func (l *listener) line(line []byte, cut int) {
	trimmed := bytes.TrimSpace(line)
	if len(trimmed) == 0 || re(bulkPattern).Match(line[:min(len(line), 100)]) {
		return
	}
	if trimmed[0] != '{' {
		l.reply.prose = clip(hide(string(line)), 2000)
		l.say(l.reply.prose + "\n")
		return
	}
	if cut > 0 {
		// So long an event is mostly one string. It is valid JSON again without any escape that the cut has split.
		const longestEscape = len(`\u0000`)
		head := line[:cut]
		if i := bytes.IndexByte(head[cut-longestEscape:], '\\'); i >= 0 {
			head = bytes.TrimRight(head[:cut-longestEscape+i], `\`)
		}
		line = append(head, bytes.TrimLeft(line[cut:], `\"`)...)
	}
	l.preset.decode(l, line)
}

// show takes words that have been masked.
func (l *listener) show(p []byte) { l.watch.excluding(func() { l.request.words(p) }) }

func (l *listener) say(text string) { l.words.Write([]byte(printable(text))) }

// doing puts text on the live line.
func (l *listener) doing(text string) {
	l.watch.excluding(func() { l.request.doing(clip(oneLine(hide(text)), 200)) })
}

// reopen notes that the agent is at work, so that no earlier result or error holds.
func (l *listener) reopen() {
	l.reply.result = noResult
	l.reply.failure = ""
	l.reply.status = 0
	l.reply.isUnpaid = false
	l.reply.oddity = ""
	l.watch.set(agentWorking)
}

// speak shows a message, which is the final one until more work follows.
func (l *listener) speak(text string) {
	if blank(text) {
		return
	}
	l.reopen()
	l.reply.message = text
	l.say(strings.TrimRight(text, "\n") + "\n")
}

// retract notes that the last message was not the final one.
func (l *listener) retract() {
	l.reopen()
	l.reply.remark = cmp.Or(l.reply.message, l.reply.remark)
	l.reply.message = ""
}

// toolInput holds the arguments by which tool calls are best told apart.
type toolInput struct {
	Command, Cmd, Path, FilePath, Pattern string
	File                                  string `json:"file_path"`
}

func (in toolInput) String() string {
	return cmp.Or(in.Command, in.Cmd, in.File, in.FilePath, in.Pattern, in.Path)
}

func (l *listener) tool(name string, in toolInput) {
	l.retract()
	l.doing(name + " " + in.String())
}

// trouble notes an error from which the agent may yet recover.
func (l *listener) trouble(status int, text string) {
	if l.reply.result == goodResult || l.reply.result == badResult {
		return
	}
	l.reply.result = noResult
	l.reply.status = status
	l.reply.failure = text
}

// fail ends the turn with an error. If the turn has ended already, that ending
// stands: agents also report errors as they shut down, or are shut down.
func (l *listener) fail(status int, text string) {
	l.trouble(status, text)
	if l.reply.result == noResult {
		l.reply.result = badResult
	}
	l.watch.set(agentOver)
}

// finish ends the turn, and well if there is a final message.
func (l *listener) finish() {
	if !blank(l.reply.message) {
		l.reopen()
		l.reply.result = goodResult
	}
	l.watch.set(agentOver)
}

// lingerGrace is how long an agent has to exit after its turn is over.
const lingerGrace = 3 * time.Second

var errLingered = errors.New("it lingered after its result")

// A turnStage is what an agent is doing, by its own account.
type turnStage int

const (
	agentWorking turnStage = iota
	agentWaiting           // It has work in the background, and will go on when that ends.
	agentOver
)

// A watch follows one call. The listener tells it what happens, and another
// goroutine asks it whether the agent is overdue.
type watch struct {
	timeout time.Duration
	silence time.Duration
	began   time.Duration

	mu         sync.Mutex
	stage      turnStage
	since      time.Duration // The stage began then, by clock.
	lastOutput time.Duration // This is by clock too.
	stalled    bool          // Ralph is waiting for its own reader.
	stalledAt  time.Duration
	lost       time.Duration // Earlier stalls took this long in all.
}

// clock stands still while ralph's reader is stalled, because the agent cannot
// be heard then. The caller holds mu.
func (w *watch) clock() time.Duration {
	if w.stalled {
		return w.stalledAt - w.lost
	}
	return awake() - w.lost
}

// excluding runs a write to ralph's reader with the clock stopped.
func (w *watch) excluding(write func()) {
	w.mu.Lock()
	w.stalled = true
	w.stalledAt = awake()
	w.mu.Unlock()

	write()

	w.mu.Lock()
	w.stalled = false
	w.lost += awake() - w.stalledAt
	w.mu.Unlock()
}

func (w *watch) heard([]byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastOutput = w.clock()
}

func (w *watch) set(stage turnStage) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stage != stage {
		w.stage = stage
		w.since = w.clock()
	}
}

// overdue returns the reason to end the agent, or nil to wait on.
func (w *watch) overdue() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	timedOut := w.timeout > 0 && awake()-w.began > w.timeout
	silent := w.silence > 0 && w.clock()-w.lastOutput > w.silence
	switch {
	case w.stage == agentOver:
		if timedOut || w.clock()-w.since > lingerGrace {
			return errLingered
		}
	case timedOut:
		return fmt.Errorf("timed out after %v", w.timeout)
	case silent && (w.stage != agentWaiting || w.timeout == 0): // Waiting for background work prints nothing.
		return fmt.Errorf("timed out after %v of silence", w.silence)
	}
	return nil
}
