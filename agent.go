package main

// An agent is an argv and a decoder. This file starts none: it says what to
// run, and what the output meant.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// A preset is what ralph knows of one agent. Lists are separated by spaces.
type preset struct {
	name, args string
	permit     string // the flag that lets it work unattended
	model      string // the flag that picks a model
	decode     func(*reply, []byte)
	skip       string // a pattern for events that are surely unwanted
	costs      bool   // it reports cost in USD
	spool      bool   // it may exit before a pipe has drained

	// For sandboxes: its package, its login's variables and files, its model's hosts.
	npm, env, files, hosts string
}

var presets = []preset{{
	name: "claude", args: "-p --output-format stream-json --verbose", permit: "--dangerously-skip-permissions", model: "--model",
	decode: decodeClaude, skip: `^{"type":"user"`, costs: true,
	npm: "@anthropic-ai/claude-code", files: ".claude/.credentials.json", hosts: "api.anthropic.com claude.ai platform.claude.com",
	env: "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_BASE_URL ANTHROPIC_MODEL ANTHROPIC_CUSTOM_HEADERS CLAUDE_CODE_OAUTH_TOKEN",
}, {
	name: "codex", args: "exec --json", permit: "--dangerously-bypass-approvals-and-sandbox", model: "-m", decode: decodeCodex,
	skip: `^{"type":"item.completed","item":{"id":"\w*","type":"command_execution"`,
	npm:  "@openai/codex", files: ".codex/auth.json .codex/config.toml", hosts: "api.openai.com chatgpt.com auth.openai.com",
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
	npm: "@google/gemini-cli", files: ".gemini/.env .gemini/oauth_creds.json .gemini/settings.json", env: "GEMINI_API_KEY GOOGLE_GEMINI_BASE_URL",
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

func newAgent(spec string, o *options) (*agent, error) {
	p, known := presetFor(spec)
	switch {
	case spec == "":
		return nil, fmt.Errorf("no agent is installed\nhint: install claude, codex, amp, cursor, opencode, gemini or copilot, or pass -agent COMMAND")
	case o.maxCost > 0 && !p.costs:
		return nil, usagef("-max-cost cannot work: %s reports no cost\nhint: use -n or -max-time", spec)
	case o.model != "" && p.model == "":
		return nil, usagef("ralph cannot choose a model for %s\nhint: drop -model and pass the agent's own flag after --", spec)
	case !known:
		first := re(`^\s*([\w./+-]+)(\s|$)`).FindStringSubmatch(spec)
		a := &agent{argv: []string{"sh", "-c", spec}}
		if first != nil {
			a.program = first[1]
			a.preset, _ = presetFor(a.program) // for its login
		}
		if len(o.extra) > 0 {
			a.argv = append([]string{"sh", "-c", spec + ` "$@"`, "sh"}, o.extra...)
		}
		a.name, a.decode, a.spool = spec, nil, false
		return a, nil
	case spec == p.name:
		spec = cmp.Or(o.agentPath, p.program())
	}
	if strings.Contains(spec, "/") && exists(spec) && o.sandbox == noSandbox {
		spec = absolute(spec)
	}
	argv := append([]string{spec}, strings.Fields(p.args)...)
	if o.permit {
		argv = append(argv, p.permit)
	}
	if o.model != "" {
		argv = append(argv, p.model, o.model)
	}
	if argv = append(argv, o.extra...); p.name == "codex" {
		argv = append(argv, "-")
	}
	return &agent{preset: p, argv: argv, program: spec}, nil
}

// probe is a command that fails if the agent is not there.
func (a *agent) probe() []string {
	return []string{"sh", "-c", `case $0 in "") ;; */*) test -x "$0" ;; *) command -v "$0" ;; esac`, a.program}
}

func (a *agent) missing(kind sandboxKind) error {
	return fmt.Errorf("cannot find the agent %s%s\nhint: %s, or choose another with -agent", a.program, when(kind != noSandbox, " in the sandbox"),
		either(kind == dockerSandbox, "ralph image builds an image with it", "install it or make it executable"))
}

type tokens struct {
	Input  int `json:"input"`
	Output int `json:"output"`
	Cached int `json:"cached"`
}

// A reply is what one run of an agent has said so far.
type reply struct {
	message string // the final message
	failure string // the error that it reported
	status  int    // that error's HTTP status
	resets  time.Time
	cost    *float64
	tokens  tokens
	errors  int
	ended   atomic.Int64 // when it gave its result, by awake; 0 before

	say, do func(string) // show its words, and its tool calls
}

func (r *reply) end() { r.ended.CompareAndSwap(0, int64(awake())) }

func (r *reply) fail(status int, texts ...string) {
	r.status, r.failure = status, cmp.Or(cmp.Or(texts...), "it reported an error")
	r.end()
}

// speak shows a message, which is the final one until another comes.
func (r *reply) speak(text string) {
	if strings.TrimSpace(text) != "" {
		r.message = text
		r.say(strings.TrimRight(text, "\n") + "\n")
	}
}

// toolInput holds the arguments by which tool calls are best told apart.
type toolInput struct {
	Command, Cmd, Path, FilePath, Pattern string
	File                                  string `json:"file_path"`
}

func (r *reply) tool(name string, in toolInput) {
	r.do(clip(oneLine(name+" "+cmp.Or(in.Command, in.Cmd, in.File, in.FilePath, in.Pattern, in.Path)), 200))
}

// A listener turns an agent's stdout into words on ours, and a reply.
type listener struct {
	*reply
	agent *agent
	lines lineWriter
	end   tail // of a plain command's output
	show  func([]byte)
}

func newListener(a *agent, words func([]byte), doing func(string)) *listener {
	h := &listener{agent: a, end: tail{max: maxMessage}, show: words}
	h.lines = lineWriter{max: 1 << 20, each: func(line []byte, cut int) { a.line(h.reply, line, cut) }}
	h.reply = &reply{say: func(text string) { h.show([]byte(printable(text))) }, do: doing}
	return h
}

func (h *listener) Write(p []byte) (int, error) {
	if h.agent.decode != nil {
		return h.lines.Write(p)
	}
	h.show(p)
	return h.end.Write(p)
}

// rewind forgets what was heard. What follows was shown already.
func (h *listener) rewind() {
	h.show, h.lines.buf, h.end.buf = func([]byte) {}, nil, nil
	h.message, h.failure, h.cost, h.tokens, h.errors = "", "", nil, tokens{}, 0
}

func (h *listener) finish() *reply {
	if h.lines.flush(); h.agent.decode == nil {
		h.message = h.end.String()
	}
	return h.reply
}

// line takes one line of a preset's output.
func (a *agent) line(r *reply, line []byte, cut int) {
	switch {
	case a.skip != "" && re(a.skip).Match(line[:min(len(line), 100)]), len(bytes.TrimSpace(line)) == 0:
	case !bytes.HasPrefix(bytes.TrimSpace(line), []byte("{")):
		r.say(clip(string(line), 2000) + "\n")
	case cut > 0:
		// An event this long is one huge string, and stays valid without its
		// middle as long as no escape is left in two.
		head := line[:cut]
		if i := bytes.IndexByte(head[cut-6:], '\\'); i >= 0 {
			head = bytes.TrimRight(head[:cut-6+i], `\`)
		}
		a.decode(r, append(head, bytes.TrimLeft(line[cut:], `\"`)...))
	default:
		a.decode(r, line)
	}
}

// The decoders ignore Unmarshal's error: it fills in the fields that fit, and
// an event that is unknown or broken matches no case.

func decodeClaude(r *reply, line []byte) {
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
		Usage struct {
			Input   int `json:"input_tokens"`
			Output  int `json:"output_tokens"`
			Cached  int `json:"cache_read_input_tokens"`
			Created int `json:"cache_creation_input_tokens"`
		}
	}
	json.Unmarshal(line, &e)
	switch {
	case e.Type == "rate_limit_event" && e.Limit.Status == "rejected":
		r.resets = time.Unix(e.Limit.ResetsAt, 0)
	case e.Subtype == "api_retry" && e.RetryStatus == 401 && e.Attempt > 1: // it would go on for minutes
		r.fail(401, "the service answered 401")
	case e.Type == "assistant" && e.Error != "":
		r.status = map[string]int{"authentication_failed": 401, "rate_limit": 429, "overloaded": 529}[e.Error]
	case e.Type == "assistant":
		r.ended.Store(0)
		for _, block := range e.Message.Content {
			if r.speak(block.Text); block.Type == "tool_use" {
				r.tool(block.Name, block.Input)
			}
		}
	case e.Type == "result":
		r.cost, r.tokens = e.Cost, tokens{e.Usage.Input + e.Usage.Created, e.Usage.Output, e.Usage.Cached}
		if e.IsError || strings.HasPrefix(e.Subtype, "error") {
			r.fail(cmp.Or(e.Status, r.status), e.Result, e.Error, strings.Join(e.Errors, "; "), e.Subtype)
			return
		}
		if strings.TrimSpace(e.Result) != strings.TrimSpace(r.message) {
			r.speak(e.Result)
		}
		r.message, r.failure, r.status, r.resets = e.Result, "", 0, time.Time{}
		r.end()
	}
}

// decodeCursor differs from claude's in that a result joins every message.
func decodeCursor(r *reply, line []byte) {
	var e struct {
		Type, Subtype string
		IsError       bool                                `json:"is_error"`
		Call          map[string]struct{ Args toolInput } `json:"tool_call"`
	}
	json.Unmarshal(line, &e)
	switch {
	case e.Type == "tool_call" && e.Subtype == "started":
		for name, call := range e.Call {
			r.tool(strings.TrimSuffix(name, "ToolCall"), call.Args)
		}
	case e.Type == "result" && !e.IsError && r.message != "":
		r.end()
	default:
		decodeClaude(r, line)
	}
}

func decodeCodex(r *reply, line []byte) {
	var e struct {
		Type, Message string
		Item          struct{ Type, Text, Command string }
		Error         struct{ Message string }
		Usage         struct {
			Input  int `json:"input_tokens"`
			Output int `json:"output_tokens"`
			Cached int `json:"cached_input_tokens"`
		}
	}
	json.Unmarshal(line, &e)
	switch {
	case e.Type == "item.completed" && e.Item.Type == "agent_message":
		r.speak(e.Item.Text)
	case e.Type == "item.started":
		r.tool(e.Item.Type, toolInput{Command: e.Item.Command})
	case e.Type == "error":
		r.do(clip(oneLine(e.Message), 200))
	case e.Type == "turn.failed":
		r.fail(0, e.Error.Message)
	case e.Type == "turn.completed":
		r.tokens = tokens(e.Usage)
		r.end()
	}
}

func decodeOpencode(r *reply, line []byte) {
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
	case e.Type == "step_start" && r.errors < 3: // past that it is compacting without end
		r.ended.Store(0)
	case e.Type == "text" && !p.Synthetic:
		r.speak(p.Text)
	case e.Type == "tool_use":
		r.failure, r.status, r.errors = "", 0, 0
		r.tool(p.Tool, p.State.Input)
	case e.Type == "error":
		r.errors++
		r.fail(e.Error.Data.StatusCode, e.Error.Data.Message, e.Error.Name)
	case e.Type == "step_finish":
		r.cost = plus(r.cost, &p.Cost)
		r.tokens.Input += p.Tokens.Input + p.Tokens.Cache.Write
		r.tokens.Output += p.Tokens.Output + p.Tokens.Reasoning
		r.tokens.Cached += p.Tokens.Cache.Read
		if p.Reason == "stop" {
			r.end()
		}
	}
}

func decodeGemini(r *reply, line []byte) {
	var e struct {
		Type, Role, Content, Status string
		Tool                        string `json:"tool_name"`
		Parameters                  toolInput
		Error                       struct{ Message string }
		Stats                       struct {
			Input  int `json:"input_tokens"`
			Output int `json:"output_tokens"`
			Cached int
		}
	}
	json.Unmarshal(line, &e)
	if e.Type == "message" && e.Role == "assistant" { // in pieces
		r.message = lastBytes(r.message, maxMessage) + e.Content
		r.say(e.Content)
		return
	}
	if (e.Type == "tool_use" || e.Type == "result") && r.message != "" && !strings.HasSuffix(r.message, "\n") {
		r.say("\n")
	}
	switch e.Type {
	case "tool_use":
		r.message = ""
		r.tool(e.Tool, e.Parameters)
	case "result":
		if r.tokens = tokens(e.Stats); e.Status != "success" {
			r.fail(0, e.Error.Message)
		}
		r.end()
	}
}

func decodeCopilot(r *reply, line []byte) {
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
		r.failure, r.status = "", 0
		r.speak(e.Data.Content)
	case e.Type == "tool.execution_start":
		r.tool(e.Data.ToolName, e.Data.Arguments)
	case e.Type == "session.error":
		r.failure, r.status = e.Data.Message, e.Data.StatusCode
	case e.Type == "result" && e.ExitCode != 0:
		r.fail(r.status, r.failure)
	case e.Type == "result":
		r.end()
	}
}

// plus adds costs, either of which may be unknown.
func plus(a, b *float64) *float64 {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	sum := float64(int64((*a+*b)*1e9+0.5)) / 1e9
	return &sum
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
	maxMessage   = 256 << 10
	limitWords   = `(?i)(rate|usage|spend\w*|weekly|daily|hour|session).limit|(hit|reached) your .*limit|too many requests|overloaded|at capacity|high demand|exhausted .*quota|resource.exhausted|(status|error|code|http):? (429|503|529)\b`
	limitNotice  = `(?i)^\W*(error: )?(you.ve (hit|reached) your .*limit|(claude (ai )?)?usage limit reached|api error: .*\b(429|529)\b)`
	loginWords   = `(?i)(status|error|code|http):? 401\b|unauthorized|not logged in|invalid api.key|authentication (required|failed)|run /login`
	rootRefusal  = "cannot be used with root/sudo"
	rootWayOut   = "hint: run ralph as a user who is not root, or with -sandbox docker"
	temporaryErr = 75 // EX_TEMPFAIL
)

// judge tells how the agent ended, and why if not well. Structured fields come
// first, then the words of its error; its other words are never searched.
func (a *agent) judge(r *reply, exit int, stderr string) (outcome, string) {
	why, words := r.failure, either(a.decode == nil, limitNotice, limitWords) // a plain command's stderr may be the project's
	switch {
	case why != "":
	case exit != 0:
		why = fmt.Sprint("exit status ", exit)
	case a.decode != nil && (r.ended.Load() == 0 || strings.TrimSpace(r.message) == ""):
		why = "its output ended with no final message"
	default:
		return succeeded, ""
	}
	if a.name == "gemini" { // it exits with the HTTP status modulo 256
		r.status = map[int]int{41: 401, 145: 401, 173: 429, 247: 503}[exit]
	}
	said := cmp.Or(r.failure, lastLines(stderr, 1))
	if last := lastLines(r.message, 1); a.decode == nil && re(limitNotice).MatchString(last) {
		said = last
	}
	switch {
	case strings.Contains(lastLines(stderr, 1), rootRefusal):
		return hopeless, lastLines(stderr, 1) + "\n" + rootWayOut
	case r.status == 401, r.status == 0 && a.decode != nil && re(loginWords).MatchString(said):
		return hopeless, fmt.Sprintf("the login was refused: %s\nhint: log in to %s, or set its key", oneLine(said), a.name)
	case slices.Contains([]int{429, 503, 529}, r.status), r.resets.After(time.Now()), exit == temporaryErr,
		r.status < 500 && re(words).MatchString(said):
		if !r.resets.After(time.Now()) {
			r.resets = statedReset(said, time.Now())
		}
		return limited, oneLine(cmp.Or(said, why))
	}
	return failed, oneLine(why)
}

// statedReset reads when a limit ends from its message, or gives the zero time.
func statedReset(text string, now time.Time) time.Time {
	if m := re(`\|(\d{10})\b`).FindStringSubmatch(text); m != nil {
		seconds, _ := strconv.ParseInt(m[1], 10, 64)
		return time.Unix(seconds, 0)
	}
	if m := re(`(?i)(?:again|retry|resets?) (?:in|after) ((?:[\d.]+ ?(?:ms|[dhms])[a-z]*,? ?)+)`).FindStringSubmatch(text); m != nil {
		units := map[string]time.Duration{"d": 24 * time.Hour, "h": time.Hour, "m": time.Minute, "s": time.Second}
		for _, part := range re(`([\d.]+) ?(ms|[dhms])`).FindAllStringSubmatch(strings.ToLower(m[1]), -1) {
			n, _ := strconv.ParseFloat(part[1], 64)
			now = now.Add(time.Duration(n * float64(units[part[2]])))
		}
		return now
	}
	m := re(`(?i)(?:again at|resets(?: at)?) (?:([a-z]{3})[a-z]* (\d+)\w*,? (?:\d{4},? )?(?:at )?)?(\d+)(:\d\d)?\W?([ap]m)(?: \((.+?)\))?`).FindStringSubmatch(text)
	if m == nil {
		return time.Time{}
	}
	if zone, err := time.LoadLocation(m[6]); m[6] != "" && err == nil {
		now = now.In(zone)
	}
	day := cmp.Or(strings.TrimSpace(m[1]+" "+m[2]), now.Format("Jan 2"))
	at, err := time.ParseInLocation("2006 Jan 2 3:04PM", fmt.Sprint(now.Year(), " ", day, " ", m[3], cmp.Or(m[4], ":00"),
		strings.ToUpper(m[5])), now.Location())
	switch {
	case err != nil:
		return time.Time{}
	case now.Sub(at) < 10*time.Minute: // just past: the seconds were cut off, or clocks differ
		return at
	case m[1] == "":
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

// findClaim reads the end of a final message. passedOver reports a signal that
// stood there but does not count.
func findClaim(message, prompt string, complete []string) (found claim, passedOver bool) {
	message = printable(message)
	var code fence
	end := 0
	for line := range strings.Lines(message) {
		end += len(line)
		fenced := code.holds(line)
		for _, signal := range append([]string{blockedSignal}, complete...) {
			i := strings.LastIndex(line, signal)
			if i < 0 || len(message)-end > 16<<10 {
				continue
			}
			at := end - len(line) + i
			switch {
			case fenced, !closesLine(line[:i], line[i+len(signal):]), echoes(prompt, message[:at], signal, message[at+len(signal):]):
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
		re(`[.!?。！][)*_]*$`).MatchString(before) && !re(`(?i)^>|(\be\.g|\bi\.e|\.\.)\.$`).MatchString(before))
}

// echoes reports whether a signal has the same neighbours as in the prompt.
func echoes(prompt, before, signal, after string) bool {
	const context = 40
	near := func(text string) string { return oneLine(lastBytes(text, 10*context)) }
	parts := strings.Split(prompt, signal)
	for i, part := range parts[:len(parts)-1] {
		if lead := near(part); lead != "" && strings.HasSuffix(near(before), lastBytes(lead, context)) {
			return true
		} else if next := oneLine(parts[i+1]); lead == "" && strings.HasPrefix(oneLine(after), next[:min(len(next), context)]) {
			return true
		}
	}
	return false
}
