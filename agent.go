package main

// An agent is an argv and a decoder. This file says what to run, runs it once,
// and tells what that came to. The decoders are last.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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
	ownEnv  []string  // NAME=value, for the agent alone
	program string    // what must be installed, if that can be told
	resumes time.Time // when its usage limit ends
}

// agents are the first choice and the fallback, which gets none of its settings.
func (o *options) agents() ([]*agent, error) {
	first, err := newAgent(o.agent, o)
	if err == nil {
		first.ownEnv = o.agentEnv
	}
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
	ending     ending
	why        string // why it did not succeed
	timedOut   bool
	cutShort   error // an interruption or a dead sandbox, which ends the run
	claim      claim
	asked      bool     // the prompt holds the signal
	passedOver bool     // the agent gave a signal that does not count
	notices    []string // for the user, once in a run
	stderr     string   // the end of what it wrote there
	showStderr bool     // that may explain a failure
}

func (t *turn) worked() bool { return t.ran && t.ending == succeeded && t.claim != claimBlocked }

const lingerGrace = 3 * time.Second // for an agent to exit after giving its result

// A request is all that one call of an agent needs.
type request struct {
	prompt  string
	signals signals

	run     runner
	zone    *time.Location // where the agent runs, for the times that it states
	timeout time.Duration
	silence time.Duration

	raw   io.Writer    // gets all that the agent prints
	words func([]byte) // gets what it says
	doing func(string) // gets each tool call, and what it waits for
}

// call is cat PROMPT.md | agent.
func (a *agent) call(ctx context.Context, r request) *turn {
	h := newListener(a, r.words, r.doing)
	stderr, spoke := &tail{max: 4 << 10}, &moment{}
	spoke.mark()
	logged := sink(func(p []byte) { r.raw.Write(p); spoke.mark() })
	j := job{argv: a.argv, stdin: r.prompt, secrets: a.ownEnv, stdout: io.MultiWriter(logged, h), stderr: io.MultiWriter(logged, stderr), rewind: h.rewind}
	if a.spool {
		j.argv = spooled(j.argv)
	}
	t, lingered := &turn{ran: true, began: time.Now()}, errors.New("it lingered")
	var overdue error
	t.exit, overdue, t.cutShort = supervise(ctx, r.run, j, r.timeout, func() error {
		switch {
		case h.ended.isSet() && h.ended.age() > lingerGrace:
			return lingered
		case r.silence > 0 && spoke.age() > r.silence:
			return fmt.Errorf("timed out after %v of silence", r.silence)
		}
		return nil
	})
	h.finish()

	if overdue == lingered || overdue != nil && h.ended.isSet() { // the result stands
		t.exit, overdue = 0, nil
	}
	t.ending, t.why = h.judge(t.exit, stderr.String())
	if cause := cmp.Or(t.cutShort, overdue); cause != nil {
		t.ending, t.why, t.timedOut = failed, cause.Error(), overdue != nil
	}
	t.reply = h.reply
	t.asked = r.signals.asked
	if t.ending == succeeded {
		t.claim, t.passedOver = findClaim(t.message, j.stdin, r.signals.complete)
	}
	if t.cutShort == nil {
		t.stderr = lastLines(stderr.String(), 8)
		t.showStderr = t.ending == failed || t.ending == hopeless && !strings.Contains(t.why, t.stderr)
	}
	return t
}

// login is what the agent needs inside a sandbox to reach its model.
func (a *agent) login() login {
	l := login{variables: strings.Fields(a.env), hosts: strings.Fields(a.hosts), ownEnv: a.ownEnv}
	for _, file := range strings.Fields(a.files) {
		l.files = append(l.files, loginFile{onHost: expandHome("~/" + file), belowHome: file})
	}
	return l
}

// An ending is how one run of an agent ended.
type ending int

const (
	succeeded ending = iota
	failed
	limited  // by a usage limit or an overloaded service
	outage   // the service or the program is away for a while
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
func (h *listener) judge(exit int, stderr string) (ending, string) {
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

// signals are the ways in which an agent may say that it is done.
type signals struct {
	complete []string
	asked    bool // the prompt holds one of them
}

// chooseSignals takes -signal if it is set, and else ralph's own.
func chooseSignals(configured, prompt string) signals {
	s := signals{complete: []string{completeSignal, "PROMISE COMPLETE"}}
	if signal := strings.TrimSpace(configured); signal != "" {
		s.complete = []string{signal}
	}
	s.asked = slices.ContainsFunc(s.complete, func(signal string) bool { return strings.Contains(prompt, signal) })
	return s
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
	end := func(text string) string { return oneLine(lastBytes(text, 10*near)) }
	at := 0
	for _, part := range strings.SplitAfter(prompt, signal)[:strings.Count(prompt, signal)] {
		at += len(part)
		lead, rest := lastBytes(end(prompt[:at-len(signal)]), near), oneLine(prompt[at:min(len(prompt), at+10*near)])
		if lead != "" && strings.HasSuffix(end(before), lead) || lead == "" && strings.HasPrefix(oneLine(after), rest[:min(len(rest), near)]) {
			return true
		}
	}
	return false
}

// The decoders ignore Unmarshal's error: it fills in the fields that fit, and
// an event that is unknown or broken matches no case.

// presetNames lists the agents that ralph knows, in the order in which it looks for them.
func presetNames() []string {
	var names []string
	for _, p := range presets {
		names = append(names, p.name)
	}
	return names
}
