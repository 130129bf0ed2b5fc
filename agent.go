package main

// An agent is an argv and a decoder. This file says what to run, runs it once,
// and tells what that came to. The decoders are last.

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A preset is what ralph knows of one agent. Lists are separated by spaces.
type preset struct {
	name, args string
	last       string // what must follow the user's own flags
	permit     string // the flag that lets it work unattended
	model      string // the flag that picks a model
	decode     func(*listener, []byte)
	skip       string      // a pattern for events that are surely unwanted
	costs      bool        // it reports cost in USD
	spool      bool        // it may exit before a pipe has drained
	statuses   map[int]int // if it tells the HTTP status by its exit status

	// For sandboxes: its package, its login's variables and files, its model's hosts.
	npm, env, files, hosts string
}

var presets = []preset{{
	name: "claude", args: "-p --output-format stream-json --verbose", permit: "--dangerously-skip-permissions", model: "--model",
	decode: decodeClaude, skip: `^{"type":"user"`, costs: true,
	npm: "@anthropic-ai/claude-code", files: ".claude/.credentials.json", hosts: "api.anthropic.com claude.ai platform.claude.com",
	env: "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_BASE_URL ANTHROPIC_MODEL ANTHROPIC_CUSTOM_HEADERS CLAUDE_CODE_OAUTH_TOKEN",
}, {
	name: "codex", args: "exec --json", last: "-", permit: "--dangerously-bypass-approvals-and-sandbox", model: "-m",
	decode: decodeCodex, skip: `^{"type":"item.completed","item":{"id":"\w*","type":"command_execution"`,
	npm: "@openai/codex", files: ".codex/auth.json .codex/config.toml", hosts: "api.openai.com chatgpt.com auth.openai.com",
	env: "CODEX_API_KEY OPENAI_API_KEY OPENAI_BASE_URL",
}, {
	name: "amp", args: "-x --stream-json", permit: "--dangerously-allow-all", decode: decodeClaude, skip: `^{"type":"user"`,
	npm: "@ampcode/cli", files: ".local/share/amp/secrets.json", hosts: "ampcode.com *.ampcode.com", env: "AMP_API_KEY AMP_URL",
}, {
	name: "cursor", args: "-p --trust --output-format stream-json", permit: "--force", model: "--model", decode: decodeCursor,
	hosts: "*.cursor.sh *.cursor.com", env: "CURSOR_API_KEY",
}, {
	name: "opencode", args: "run --format json", permit: "--auto", model: "-m", decode: decodeOpencode, costs: true,
	npm: "opencode-ai", files: ".local/share/opencode/auth.json", hosts: "opencode.ai *.opencode.ai api.anthropic.com api.openai.com",
	env: "ANTHROPIC_API_KEY OPENAI_API_KEY OPENCODE_API_KEY OPENCODE_CONFIG_CONTENT",
}, {
	name: "gemini", args: "--output-format stream-json --skip-trust", permit: "--yolo", model: "-m",
	decode: decodeGemini, skip: `^{"type":"tool_result"`, spool: true,
	statuses: map[int]int{41: 401, 145: 401, 173: 429, 247: 503}, // mostly the HTTP status modulo 256
	npm:      "@google/gemini-cli", files: ".gemini/.env .gemini/oauth_creds.json .gemini/settings.json", env: "GEMINI_API_KEY GOOGLE_GEMINI_BASE_URL",
	hosts: "generativelanguage.googleapis.com cloudcode-pa.googleapis.com oauth2.googleapis.com",
}, {
	name: "copilot", args: "--output-format json", permit: "--allow-all", model: "--model", decode: decodeCopilot,
	npm: "@github/copilot", hosts: "api.github.com *.githubcopilot.com", env: "COPILOT_GITHUB_TOKEN GH_TOKEN GITHUB_TOKEN",
}}

// presetFor knows an agent by its name or its path.
func presetFor(word string) (preset, bool) {
	name := strings.Replace(filepath.Base(word), "cursor-agent", "cursor", 1)
	i := slices.IndexFunc(presets, func(p preset) bool { return p.name == name })
	if i < 0 || strings.ContainsAny(word, " \t\n;|&$") && !exists(word) {
		return preset{}, false
	}
	return presets[i], true
}

// program is the preset's command. Cursor's has two names, one far too common.
func (p preset) program() string {
	if p.name != "cursor" {
		return p.name
	}
	if installed("agent") && !installed("cursor-agent") {
		return "agent"
	}
	return "cursor-agent"
}

func firstInstalled() string {
	for _, p := range presets {
		path, _ := exec.LookPath(p.program())
		if real, _ := filepath.EvalSymlinks(path); path != "" && (p.program() != "agent" || strings.Contains(real, "cursor")) {
			return p.name
		}
	}
	return ""
}

type agent struct {
	preset
	argv    []string
	program string    // what must be installed, if that can be told
	resumes time.Time // when its usage limit ends
}

// agents are the first choice and the fallback, which gets none of its settings.
func (o *options) agents() ([]*agent, error) {
	first, err := newAgent(o.agent, o)
	if err != nil || o.fallback == "" {
		return []*agent{first}, err
	}
	second, err := newAgent(o.fallback, &options{permit: o.permit, maxCost: o.maxCost, sandbox: o.sandbox})
	return []*agent{first, second}, err
}

func newAgent(spec string, o *options) (*agent, error) {
	p, known := presetFor(spec)
	switch {
	case spec == "":
		return nil, errors.New("no agent is installed\nhint: install claude, codex, amp, cursor, opencode, gemini or copilot, or pass -agent COMMAND")
	case o.maxCost > 0 && !p.costs:
		return nil, usagef("-max-cost cannot work: %s reports no cost\nhint: use -n or -max-time", spec)
	case o.model != "" && p.model == "":
		return nil, usagef("ralph cannot choose a model for %s\nhint: drop -model and pass the agent's own flag after --", spec)
	case !known:
		return plainAgent(spec, o.extra), nil
	case spec == p.name:
		spec = cmp.Or(o.agentPath, p.program())
	}
	if strings.Contains(spec, "/") && exists(spec) && o.sandbox == noSandbox {
		spec = absolute(spec)
	}
	argv := append([]string{spec}, strings.Fields(p.args+" "+when(o.permit, p.permit))...)
	if o.model != "" {
		argv = append(argv, p.model, o.model)
	}
	return &agent{preset: p, argv: slices.Concat(argv, o.extra, strings.Fields(p.last)), program: spec}, nil
}

// plainAgent is a shell command. If it starts with a preset's name, it borrows that one's login.
func plainAgent(command string, extra []string) *agent {
	program := strings.TrimSpace(re(`^\s*[\w./+-]+(\s|$)`).FindString(command))
	a := &agent{argv: []string{"sh", "-c", command}, program: program}
	if len(extra) > 0 {
		a.argv = append([]string{"sh", "-c", command + ` "$@"`, "sh"}, extra...)
	}
	a.preset, _ = presetFor(program)
	a.name, a.decode, a.spool, a.statuses = command, nil, false, nil
	return a
}

// probe fails if the agent is not there, on the host or in a sandbox.
func (a *agent) probe(ctx context.Context, run runner, dir string, kind sandboxKind) error {
	const script = `case $0 in "") ;; */*) test -x "$0" ;; *) command -v "$0" ;; esac`
	_, err := job{argv: []string{"sh", "-c", script, a.program}, dir: dir}.output(ctx, run)
	if !errors.As(err, &exitError{}) {
		return err
	}
	return fmt.Errorf("cannot find the agent %s%s\nhint: %s, or choose another with -agent", a.program, when(kind != noSandbox, " in the sandbox"),
		either(kind == dockerSandbox, "ralph image builds an image with it", "install it or make it executable"))
}

// A turn is one run of an agent.
type turn struct {
	reply
	ran        bool
	began      time.Time
	exit       int
	outcome    outcome
	why        string // why it did not succeed
	timedOut   bool
	cutShort   error // an interruption or a dead sandbox, which ends the run
	claim      claim
	asked      bool // the prompt holds the signal
	passedOver bool // the agent gave a signal that does not count
}

func (t *turn) worked() bool { return t.ran && t.outcome == succeeded && t.claim != claimBlocked }

const lingerGrace = 3 * time.Second // for an agent to exit after giving its result

// call is cat PROMPT.md | agent.
func (l *loop) call(ctx context.Context, a *agent, note string) (*turn, error) {
	if text, err := l.prompt(); err != nil {
		l.out.warn("using the prompt as it last was: %s", firstLine(err))
	} else {
		l.text = text
	}
	raw, err := l.store.newCall(l.text + note)
	if err != nil {
		return nil, err
	}
	defer raw.close()
	l.live(a.name + " is working")
	l.out.detail(quote(a.argv...))

	h := newListener(a, l.out.words, func(tool string) { l.live(tool); l.out.detail(tool) })
	stderr, spoke := &tail{max: 4 << 10}, &moment{}
	spoke.mark()
	logged := sink(func(p []byte) { raw.Write(p); spoke.mark() })
	j := job{argv: a.argv, stdin: l.text + note, stdout: io.MultiWriter(logged, h), stderr: io.MultiWriter(logged, stderr), rewind: h.rewind}
	if a.spool {
		j.argv = spooled(j.argv)
	}
	t, lingered := &turn{ran: true, began: time.Now()}, errors.New("it lingered")
	var overdue error
	t.exit, overdue, t.cutShort = l.supervise(ctx, j, func() error {
		switch {
		case h.ended.isSet() && h.ended.age() > lingerGrace:
			return lingered
		case l.o.silence > 0 && spoke.age() > l.o.silence:
			return fmt.Errorf("timed out after %v of silence", l.o.silence)
		}
		return nil
	})
	h.finish()
	l.out.endLine()

	if overdue == lingered || overdue != nil && h.ended.isSet() { // the result stands
		t.exit, overdue = 0, nil
	}
	t.outcome, t.why = h.judge(t.exit, stderr.String())
	if cause := cmp.Or(t.cutShort, overdue); cause != nil {
		t.outcome, t.why, t.timedOut = failed, cause.Error(), overdue != nil
	}
	t.reply = h.reply
	t.asked = slices.ContainsFunc(l.o.signals(), func(signal string) bool { return strings.Contains(l.text, signal) })
	if t.outcome == succeeded {
		t.claim, t.passedOver = findClaim(t.message, j.stdin, l.o.signals())
	}
	if said := lastLines(stderr.String(), 8); said != "" && t.cutShort == nil {
		explains := t.outcome == failed || t.outcome == hopeless && !strings.Contains(t.why, said)
		l.out.print(l.o.verbose || explains, dim, "  | "+strings.ReplaceAll(said, "\n", "\n  | "))
	}
	return t, nil
}

// An outcome is how one run of an agent ended.
type outcome int

const (
	succeeded outcome = iota
	failed
	limited  // by a usage limit or an overloaded service
	hopeless // trying again cannot help
)

const (
	maxMessage = 256 << 10
	limitWords = `(?i)(rate|usage|spend\w*|weekly|daily|hour|session).limit|(hit|reached) your .*limit|too many requests|` +
		`overloaded|at capacity|high demand|exhausted .*quota|resource.exhausted|(status|error|code|http):? (429|503|529)\b`
	limitNotice  = `(?i)^\W*(error: )?(you.ve (hit|reached) your .*limit|(claude (ai )?)?usage limit reached|api error: .*\b(429|529)\b)`
	loginWords   = `(?i)(status|error|code|http):? 401\b|unauthorized|not logged in|invalid api.key|authentication (required|failed)|run /login`
	rootRefusal  = "cannot be used with root/sudo"
	rootWayOut   = "hint: run ralph as a user who is not root, or with -sandbox docker"
	temporaryErr = 75 // EX_TEMPFAIL
)

// judge tells how the agent ended, and why if not well. Structured fields come
// first, then the words of its error; its other words are never searched.
func (h *listener) judge(exit int, stderr string) (outcome, string) {
	why, plain := h.failure, h.agent.decode == nil
	switch {
	case why != "":
	case exit != 0:
		why = fmt.Sprint("exit status ", exit)
	case !plain && (!h.ended.isSet() || blank(h.message)):
		why = "its output ended with no final message"
	default:
		return succeeded, ""
	}
	if h.agent.statuses != nil {
		h.status = h.agent.statuses[exit]
	}
	said := cmp.Or(h.failure, lastLines(stderr, 1))
	if last := lastLines(h.message, 1); plain && re(limitNotice).MatchString(last) {
		said = last
	}
	words := either(plain, limitNotice, limitWords) // a plain command's stderr may be the project's
	switch {
	case strings.Contains(lastLines(stderr, 1), rootRefusal):
		return hopeless, lastLines(stderr, 1) + "\n" + rootWayOut
	case h.status == 401, h.status == 0 && !plain && re(loginWords).MatchString(said):
		return hopeless, fmt.Sprintf("the login was refused: %s\nhint: log in to %s, or set its key", oneLine(said), h.agent.name)
	case h.resets.After(time.Now()):
	case h.status == 429, h.status == 503, h.status == 529, exit == temporaryErr, h.status < 500 && re(words).MatchString(said):
		h.resets = statedReset(said, time.Now())
	default:
		return failed, oneLine(why)
	}
	return limited, oneLine(cmp.Or(said, why))
}

// statedReset reads when a limit ends from its message, or gives the zero time.
func statedReset(text string, now time.Time) time.Time {
	const (
		unix  = `\|(\d{10})\b`
		delay = `(?i)(?:again|retry|resets?) (?:in|after) ((?:[\d.]+ ?(?:ms|[dhms])[a-z]*,? ?)+)`
		date  = `(?:([a-z]{3})[a-z]* (\d+)\w*,? (?:\d{4},? )?(?:at )?)?`
		clock = `(?i)(?:again at|resets(?: at)?) ` + date + `(\d+)(:\d\d)?\W?([ap]m)(?: \((.+?)\))?`
	)
	if m := re(unix).FindStringSubmatch(text); m != nil {
		seconds, _ := strconv.ParseInt(m[1], 10, 64)
		return time.Unix(seconds, 0)
	}
	if m := re(delay).FindStringSubmatch(text); m != nil {
		units := map[string]time.Duration{"d": 24 * time.Hour, "h": time.Hour, "m": time.Minute, "s": time.Second}
		for _, part := range re(`([\d.]+) ?(ms|[dhms])`).FindAllStringSubmatch(strings.ToLower(m[1]), -1) {
			n, _ := strconv.ParseFloat(part[1], 64)
			now = now.Add(time.Duration(n * float64(units[part[2]])))
		}
		return now
	}
	m := re(clock).FindStringSubmatch(text)
	if m == nil {
		return time.Time{}
	}
	day, hour, zone := join(" ", m[1], m[2]), m[3]+cmp.Or(m[4], ":00")+strings.ToUpper(m[5]), m[6]
	if place, err := time.LoadLocation(zone); zone != "" && err == nil {
		now = now.In(place)
	}
	at, err := time.ParseInLocation("2006 Jan 2 3:04PM", now.Format("2006 ")+cmp.Or(day, now.Format("Jan 2"))+" "+hour, now.Location())
	switch {
	case err != nil, now.Sub(at) < 10*time.Minute: // just past means that the seconds were cut off, or clocks differ
	case day == "":
		return at.AddDate(0, 0, 1)
	case now.Month() == time.December && at.Month() == time.January:
		return at.AddDate(1, 0, 0)
	}
	return at
}

// A claim is what an agent signalled.
type claim string

const (
	claimComplete claim = "complete"
	claimBlocked  claim = "blocked"

	completeSignal = "<promise>COMPLETE</promise>"
	blockedSignal  = "<promise>BLOCKED</promise>"
)

func (o *options) signals() []string {
	if signal := strings.TrimSpace(o.signal); signal != "" {
		return []string{signal}
	}
	return []string{completeSignal, "PROMISE COMPLETE"}
}

// findClaim reads the end of a final message. passedOver reports a signal that
// stood there but does not count.
func findClaim(message, prompt string, complete []string) (found claim, passedOver bool) {
	message = printable(message)
	var code fence
	end := 0
	for line := range strings.Lines(message) {
		end += len(line)
		inCode := code.holds(line)
		for _, signal := range append([]string{blockedSignal}, complete...) {
			i := strings.LastIndex(line, signal)
			if i < 0 || len(message)-end > 16<<10 {
				continue
			}
			at := end - len(line) + i
			switch {
			case inCode, !closesLine(line[:i], line[i+len(signal):]), echoes(prompt, message[:at], signal, message[at+len(signal):]):
				passedOver = true
			case signal == blockedSignal:
				return claimBlocked, false
			default:
				found = claimComplete
			}
		}
	}
	return found, passedOver && found == ""
}

// closesLine reports whether a signal between these two is alone on its line,
// or follows a finished sentence.
func closesLine(before, after string) bool {
	before = strings.TrimSpace(strings.TrimRight(before, "*_` \t"))
	return strings.Trim(after, "*_` \t\n") == "" && (before == "" ||
		re(`[.!?。！][)*_]*$`).MatchString(before) && !re(`(?i)^>|^\d+\.$|(\be\.g|\bi\.e|\.\.)\.$`).MatchString(before))
}

// echoes reports whether a signal has the same neighbours as in the prompt: the
// text before it or, if the prompt has none there, the text after.
func echoes(prompt, before, signal, after string) bool {
	const near = 40
	ending := func(text string) string { return oneLine(lastBytes(text, 10*near)) }
	at := 0
	for _, part := range strings.SplitAfter(prompt, signal)[:strings.Count(prompt, signal)] {
		at += len(part)
		lead, rest := lastBytes(ending(prompt[:at-len(signal)]), near), oneLine(prompt[at:min(len(prompt), at+10*near)])
		if lead != "" && strings.HasSuffix(ending(before), lead) || lead == "" && strings.HasPrefix(oneLine(after), rest[:min(len(rest), near)]) {
			return true
		}
	}
	return false
}

// A reply is what one run of an agent has said so far.
type reply struct {
	message string // the final message
	failure string // the error that it reported
	status  int    // that error's HTTP status
	errors  int    // how many it has reported in a row
	resets  time.Time
	cost    *float64
	tokens  tokens
}

type tokens struct {
	Input  int `json:"input"`
	Output int `json:"output"`
	Cached int `json:"cached"`
}

// plus adds costs, either of which may be unknown.
func plus(a, b *float64) *float64 {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	sum := math.Round((*a+*b)*1e9) / 1e9
	return &sum
}

// A listener turns an agent's stdout into words on ours, and a reply.
type listener struct {
	reply
	agent *agent
	ended moment // when it gave its result
	show  func([]byte)
	doing func(string)
	lines lineWriter // a preset's output
	plain tail       // a plain command's
}

func newListener(a *agent, show func([]byte), doing func(string)) *listener {
	h := &listener{agent: a, show: show, doing: doing, plain: tail{max: maxMessage}}
	h.lines = lineWriter{max: 1 << 20, each: h.line}
	return h
}

func (h *listener) Write(p []byte) (int, error) {
	if h.agent.decode != nil {
		return h.lines.Write(p)
	}
	h.show(p)
	return h.plain.Write(p)
}

// rewind forgets what was heard. What follows was shown already.
func (h *listener) rewind() {
	h.reply, h.show, h.lines.buf, h.lines.cut, h.plain.buf = reply{}, func([]byte) {}, nil, 0, nil
	h.ended.clear()
}

func (h *listener) finish() {
	h.lines.flush()
	if h.agent.decode == nil {
		h.message = h.plain.String()
	}
}

// line takes one line of a preset's output.
func (h *listener) line(line []byte, cut int) {
	switch a := h.agent; {
	case a.skip != "" && re(a.skip).Match(line[:min(len(line), 100)]), len(bytes.TrimSpace(line)) == 0:
	case !bytes.HasPrefix(bytes.TrimSpace(line), []byte("{")):
		h.say(clip(string(line), 2000) + "\n")
	case cut > 0:
		// An event this long is one huge string, and stays valid without its
		// middle as long as no escape is left in two.
		head := line[:cut]
		if i := bytes.IndexByte(head[cut-6:], '\\'); i >= 0 {
			head = bytes.TrimRight(head[:cut-6+i], `\`)
		}
		a.decode(h, append(head, bytes.TrimLeft(line[cut:], `\"`)...))
	default:
		a.decode(h, line)
	}
}

func (h *listener) say(text string) { h.show([]byte(printable(text))) }

// speak shows a message, which is the final one until another comes.
func (h *listener) speak(text string) {
	if !blank(text) {
		h.message = text
		h.say(strings.TrimRight(text, "\n") + "\n")
	}
}

// toolInput holds the arguments by which tool calls are best told apart.
type toolInput struct {
	Command, Cmd, Path, FilePath, Pattern string
	File                                  string `json:"file_path"`
}

func (h *listener) tool(name string, in toolInput) {
	h.doing(clip(oneLine(name+" "+cmp.Or(in.Command, in.Cmd, in.File, in.FilePath, in.Pattern, in.Path)), 200))
}

func (h *listener) end() {
	if !h.ended.isSet() {
		h.ended.mark()
	}
}

func (h *listener) fail(status int, texts ...string) {
	h.status, h.failure = status, cmp.Or(cmp.Or(texts...), "it reported an error")
	h.end()
}

// usage is how claude, codex and gemini count tokens. Each has its own name for the cached ones.
type usage struct {
	Input   int `json:"input_tokens"`
	Output  int `json:"output_tokens"`
	Written int `json:"cache_creation_input_tokens"`
	Claude  int `json:"cache_read_input_tokens"`
	Codex   int `json:"cached_input_tokens"`
	Gemini  int `json:"cached"`
}

func (u usage) tokens() tokens {
	return tokens{u.Input + u.Written, u.Output, u.Claude + u.Codex + u.Gemini}
}

// The decoders ignore Unmarshal's error: it fills in the fields that fit, and
// an event that is unknown or broken matches no case.

func decodeClaude(h *listener, line []byte) {
	var e struct {
		Type, Subtype, Result, Error string
		Errors                       []string
		Attempt                      int
		IsError                      bool     `json:"is_error"`
		Status                       int      `json:"api_error_status"`
		RetryStatus                  int      `json:"error_status"`
		Cost                         *float64 `json:"total_cost_usd"`
		Message                      struct {
			Content []struct {
				Type, Text, Name string
				Input            toolInput
			}
		}
		Limit struct {
			Status   string
			ResetsAt int64
		} `json:"rate_limit_info"`
		Usage usage
	}
	json.Unmarshal(line, &e)
	switch {
	case e.Type == "rate_limit_event" && e.Limit.Status == "rejected":
		h.resets = time.Unix(e.Limit.ResetsAt, 0)
	case e.Subtype == "api_retry" && e.RetryStatus == 401 && e.Attempt > 1: // it would go on for minutes
		h.fail(401, "the service answered 401")
	case e.Type == "assistant" && e.Error != "":
		h.status = map[string]int{"authentication_failed": 401, "rate_limit": 429, "overloaded": 529}[e.Error]
	case e.Type == "assistant":
		h.ended.clear()
		for _, block := range e.Message.Content {
			h.speak(block.Text)
			if block.Type == "tool_use" {
				h.tool(block.Name, block.Input)
			}
		}
	case e.Type == "result":
		h.cost, h.tokens = e.Cost, e.Usage.tokens()
		if e.IsError || strings.HasPrefix(e.Subtype, "error") {
			h.fail(cmp.Or(e.Status, h.status), e.Result, e.Error, strings.Join(e.Errors, "; "), e.Subtype)
			return
		}
		if strings.TrimSpace(e.Result) != strings.TrimSpace(h.message) {
			h.speak(e.Result)
		}
		h.message, h.failure, h.status, h.resets = e.Result, "", 0, time.Time{}
		h.end()
	}
}

// decodeCursor differs from claude's in that a result joins every message.
func decodeCursor(h *listener, line []byte) {
	var e struct {
		Type, Subtype string
		IsError       bool                                `json:"is_error"`
		Call          map[string]struct{ Args toolInput } `json:"tool_call"`
	}
	json.Unmarshal(line, &e)
	switch {
	case e.Type == "tool_call" && e.Subtype == "started":
		for name, call := range e.Call {
			h.tool(strings.TrimSuffix(name, "ToolCall"), call.Args)
		}
	case e.Type == "result" && !e.IsError && h.message != "":
		h.end()
	default:
		decodeClaude(h, line)
	}
}

func decodeCodex(h *listener, line []byte) {
	var e struct {
		Type, Message string
		Item          struct{ Type, Text, Command string }
		Error         struct{ Message string }
		Usage         usage
	}
	json.Unmarshal(line, &e)
	switch {
	case e.Type == "item.completed" && e.Item.Type == "agent_message":
		h.speak(e.Item.Text)
	case e.Type == "item.started":
		h.tool(e.Item.Type, toolInput{Command: e.Item.Command})
	case e.Type == "error":
		h.tool(e.Message, toolInput{})
	case e.Type == "turn.failed":
		h.fail(0, e.Error.Message)
	case e.Type == "turn.completed":
		h.tokens = e.Usage.tokens()
		h.end()
	}
}

func decodeOpencode(h *listener, line []byte) {
	var e struct {
		Type string
		Part struct {
			Text, Tool, Reason string
			Synthetic          bool
			Cost               float64
			State              struct{ Input toolInput }
			Tokens             struct {
				Input, Output, Reasoning int
				Cache                    struct{ Read, Write int }
			}
		}
		Error struct {
			Name string
			Data struct {
				Message    string
				StatusCode int
			}
		}
	}
	json.Unmarshal(line, &e)
	switch p := e.Part; {
	case e.Type == "step_start" && h.errors < 3: // past that it is compacting without end
		h.ended.clear()
	case e.Type == "text" && !p.Synthetic:
		h.speak(p.Text)
	case e.Type == "tool_use":
		h.failure, h.status, h.errors = "", 0, 0
		h.tool(p.Tool, p.State.Input)
	case e.Type == "error":
		h.errors++
		h.fail(e.Error.Data.StatusCode, e.Error.Data.Message, e.Error.Name)
	case e.Type == "step_finish":
		h.cost = plus(h.cost, &p.Cost)
		h.tokens.Input += p.Tokens.Input + p.Tokens.Cache.Write
		h.tokens.Output += p.Tokens.Output + p.Tokens.Reasoning
		h.tokens.Cached += p.Tokens.Cache.Read
		if p.Reason == "stop" {
			h.end()
		}
	}
}

func decodeGemini(h *listener, line []byte) {
	var e struct {
		Type, Role, Content, Status string
		Tool                        string `json:"tool_name"`
		Parameters                  toolInput
		Error                       struct{ Message string }
		Stats                       usage
	}
	json.Unmarshal(line, &e)
	if e.Type == "message" && e.Role == "assistant" { // in pieces
		h.message = lastBytes(h.message, maxMessage) + e.Content
		h.say(e.Content)
		return
	}
	if (e.Type == "tool_use" || e.Type == "result") && h.message != "" && !strings.HasSuffix(h.message, "\n") {
		h.say("\n")
	}
	switch e.Type {
	case "tool_use":
		h.message = ""
		h.tool(e.Tool, e.Parameters)
	case "result":
		h.tokens = e.Stats.tokens()
		if e.Status != "success" {
			h.fail(0, e.Error.Message)
		}
		h.end()
	}
}

func decodeCopilot(h *listener, line []byte) {
	var e struct {
		Type     string
		ExitCode int
		Data     struct {
			Content, Message, ToolName string
			StatusCode                 int
			Arguments                  toolInput
		}
	}
	json.Unmarshal(line, &e)
	switch {
	case e.Type == "assistant.message":
		h.failure, h.status = "", 0
		h.speak(e.Data.Content)
	case e.Type == "tool.execution_start":
		h.tool(e.Data.ToolName, e.Data.Arguments)
	case e.Type == "session.error":
		h.failure, h.status = e.Data.Message, e.Data.StatusCode
	case e.Type == "result" && e.ExitCode != 0:
		h.fail(h.status, h.failure)
	case e.Type == "result":
		h.end()
	}
}
