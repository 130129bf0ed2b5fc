package main

// An agent is an argv and a decoder, made from a preset or a shell command.
// One call of it, cat PROMPT.md | agent, gives a turn.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

type agent struct {
	name    string
	preset  preset // A plain command's has no decoder.
	argv    []string
	program string   // It must be installed. It is empty if a command does not start with one.
	ownEnv  []string // These NAME=value pairs are for the agent alone.

	sandboxed bool
	caps      budgetOptions

	other    *agent    // It is the fallback, or the agent whose fallback this is.
	isUnpaid bool      // Its balance is empty.
	hasRun   bool      // Its program has started at least once.
	resumes  time.Time // Its usage limit ends then.
}

// newAgents returns the first choice and then the fallback, which gets none of the first's settings.
func newAgents(o agentOptions, caps budgetOptions, isSandboxed bool) ([]*agent, error) {
	first, err := newAgent(o, caps, isSandboxed)
	if err != nil {
		return nil, err
	}
	first.ownEnv = o.agentEnv
	knownSecrets(o.agentEnv...)
	if o.fallback == "" {
		return []*agent{first}, nil
	}
	second, err := newAgent(agentOptions{agent: o.fallback, permit: o.permit}, caps, isSandboxed)
	if err != nil {
		return nil, err
	}
	first.other = second
	second.other = first
	return []*agent{first, second}, nil
}

// newAgent makes the agent that the options name: a preset, the path of one, or a shell command.
func newAgent(o agentOptions, caps budgetOptions, isSandboxed bool) (*agent, error) {
	spec := o.agent
	p, known := presetFor(spec)
	switch {
	case spec == "":
		names := strings.Join(presetNames(), ", ")
		return nil, fmt.Errorf("no agent is installed\nhint: install one of %s, or pass -agent COMMAND", names)
	case caps.maxCost > 0 && !p.reportsCost:
		return nil, usagef("-max-cost cannot work: %s reports no cost\nhint: use -n or -max-time", spec)
	case caps.maxTokens > 0 && !p.reportsTokens:
		return nil, usagef("-max-tokens cannot work: %s reports no tokens\nhint: use -n or -max-time", spec)
	case o.model != "" && p.model == "":
		const hint = "hint: drop -model and pass the agent's own flag after --"
		return nil, usagef("ralph cannot choose a model for %s\n%s", spec, hint)
	}

	a := &agent{sandboxed: isSandboxed, caps: caps}
	if known {
		a.usePreset(p, o)
	} else {
		a.useCommand(spec, o.extra)
	}
	return a, nil
}

func (a *agent) usePreset(p preset, o agentOptions) {
	a.name = p.name
	a.preset = p
	a.program = o.agent
	if a.program == p.name {
		a.program = cmp.Or(o.agentPath, p.program())
	}
	if a.program == "cursor-agent" && !installed(a.program) && installed("agent") { // its other name
		a.program = "agent"
	}
	if strings.Contains(a.program, "/") && exists(a.program) && !a.sandboxed {
		a.program = absolute(a.program)
	}
	a.argv = append([]string{a.program}, p.args...)
	if o.permit && p.permit != "" {
		a.argv = append(a.argv, p.permit)
	}
	if o.model != "" {
		a.argv = append(a.argv, p.model, o.model)
	}
	a.argv = slices.Concat(a.argv, o.extra, p.lastArgs)
}

// useCommand takes a shell command. If that starts with a preset's name, it borrows the preset's login.
func (a *agent) useCommand(command string, extra []string) {
	const leadingProgram = `^\s*[\w./+-]+(\s|$)`
	a.name = command
	a.argv = []string{"sh", "-c", command}
	if len(extra) > 0 {
		a.argv = append([]string{"sh", "-c", command + ` "$@"`, "sh"}, extra...)
	}
	a.program = strings.TrimSpace(re(leadingProgram).FindString(command))
	lender, _ := presetFor(a.program)
	a.preset = preset{env: lender.env, files: lender.files, hosts: lender.hosts, home: lender.home}
}

func (a *agent) isPlain() bool { return a.preset.decode == nil }

// A request is all that one call of an agent needs.
type request struct {
	prompt  string
	signals signals

	run     runner
	zone    *time.Location // The agent states times in this zone.
	timeout time.Duration
	silence time.Duration

	raw   io.Writer    // It gets all that the agent prints.
	words func([]byte) // It gets what the agent says.
	doing func(string) // It gets each tool call, and what the agent waits for.
	warn  func(string) // It gets what the user must hear at once, and once in a run.
}

// A turn is one run of an agent.
type turn struct {
	ran   bool
	began time.Time
	exit  int

	judgement
	timedOut bool
	cutShort error // An interruption or a dead sandbox ends the run.

	message    string // This is the final message.
	claim      claim
	asked      bool // The prompt holds the signal.
	passedOver bool // The agent gave a signal that does not count.

	cost   *float64
	tokens tokens

	stderr     string // Only the last lines are kept.
	showStderr bool   // They may explain a failure.
	clues      string // What the agent said, and its last output if it failed or is blocked.
	refusal    string // It tells the next agent that the fence may have stopped this one.
}

func (t *turn) worked() bool { return t.ran && t.ending == succeeded && t.claim != claimBlocked }

// call runs the agent once, and tells what that came to.
func (a *agent) call(ctx context.Context, r request) *turn {
	l := newListener(a.preset, r)
	l.keyPays = func() { a.warnOfIdleSubscription(r.warn) }
	stderr := &tail{max: 4 << 10}
	stdout := &tail{max: 16 << 10}
	maskedOut := newMasker(io.MultiWriter(r.raw, stdout))
	if a.isPlain() { // All its output is its words.
		maskedOut = newMasker(io.MultiWriter(r.raw, stdout, sink(l.show)))
	}
	maskedErr := newMasker(io.MultiWriter(r.raw, stderr))
	c := cmd{
		argv:    a.argv,
		stdin:   r.prompt,
		secrets: a.secrets(),
		stdout:  io.MultiWriter(sink(l.watch.heard), maskedOut, l), // l masks later, or an event might break.
		stderr:  io.MultiWriter(sink(l.watch.heard), maskedErr),
		rewind:  l.rewind,
	}
	if a.preset.spool {
		c.argv = append([]string{"sh", "-c", embedded("spool.sh"), "sh"}, c.argv...)
	}

	t := &turn{ran: true, began: time.Now(), asked: r.signals.asked}
	// The watch keeps the time-out, since it alone knows whether the result came first.
	exit, overdue, err := runUntil(ctx, r.run, c, l.watch.overdue)
	maskedOut.flush()
	maskedErr.flush()
	l.close()
	t.exit = exit
	if overdue == errLingered {
		t.exit = 0
		overdue = nil
	}

	// A program is gone or half written while it updates itself. A sandbox tells that by exit status.
	isAway := err != nil && !a.sandboxed && (!installed(a.argv[0]) || a.hasRun && errors.As(err, new(syscall.Errno)))
	switch {
	case isAway && ctx.Err() == nil:
		t.judgement = judgement{ending: outage, why: firstLine(err)}
	case err != nil:
		t.judgement = judgement{ending: failed, why: err.Error()}
		t.cutShort = err
	case overdue != nil:
		t.judgement = judgement{ending: failed, why: overdue.Error()}
		t.timedOut = true
	default:
		t.judgement = a.judge(l.reply, t.exit, stderr.String(), time.Now().In(r.zone))
		a.hasRun = a.hasRun || !cannotRun(t.exit)
	}

	t.why = hide(t.why)
	t.message = hide(l.reply.message)
	if t.ending == succeeded {
		t.claim, t.passedOver = findClaim(l.reply.message, r.prompt, r.signals.complete)
	}
	t.clues = joinNonEmpty("\n", stderr.String(), t.why, lastBytes(t.message, stdout.max))
	if !t.worked() {
		t.clues += stdout.String()
	}
	t.cost = l.reply.cost
	t.tokens = l.reply.tokens.plus(l.reply.unbilled)
	if a.preset.inputHasCache {
		t.tokens.Input = max(0, t.tokens.Input-t.tokens.Cached)
	}
	if t.cutShort == nil {
		a.warnOfSpending(r.warn, l.reply, t)
		t.stderr = lastLines(stderr.String(), 8)
		t.showStderr = t.ending == failed || t.ending == hopeless && !strings.Contains(t.why, t.stderr)
	}
	return t
}

// warnOfSpending tells of spending that the user would not otherwise see.
func (a *agent) warnOfSpending(warn func(string), r reply, t *turn) {
	isFree := t.cost == nil || *t.cost == 0
	if a.preset.reportsCost && t.timedOut && (t.cost == nil || r.unbilled != tokens{}) {
		warn(a.name + " timed out without reporting its cost, so that cost is unknown and is not counted")
	} else if a.caps.maxCost > 0 && isFree && (t.ending == succeeded || t.tokens.Output > 0) {
		warn(a.name + " reported no cost for its work, which -max-cost therefore does not count")
	}
	if a.caps.maxTokens > 0 && (t.tokens == tokens{}) && (t.ending == succeeded || t.timedOut) {
		warn(a.name + " reported no tokens for its work, which -max-tokens therefore does not count")
	}
}

// warnOfIdleSubscription is called when claude says that an API key pays. It reads claude's
// settings too, because on macOS the credentials are in the keychain.
func (a *agent) warnOfIdleSubscription(warn func(string)) {
	const planPattern = `"claudeAiOauth":\s*\{|"billingType":\s*"\w*subscription`
	credentials, _ := readFile(a.onHost(".claude/.credentials.json"))
	settings, _ := readFile(expandHome(cmp.Or(a.getenv("CLAUDE_CONFIG_DIR"), "~") + "/.claude.json"))
	if a.getenv("CLAUDE_CODE_OAUTH_TOKEN") != "" || re(planPattern).Match(append(credentials, settings...)) {
		warn("ANTHROPIC_API_KEY pays for this run, and not the subscription that claude is logged in to\n" +
			"hint: to use the subscription, stop ralph and unset ANTHROPIC_API_KEY")
	}
}

// probe fails if the agent is not there, on the host or in a sandbox.
func (a *agent) probe(ctx context.Context, run runner, dir string, kind sandboxKind) error {
	const script = `case $0 in "") ;; */*) test -x "$0" ;; *) command -v "$0" ;; esac`
	_, err := cmd{argv: []string{"sh", "-c", script, a.program}, dir: dir}.output(ctx, run)
	if !errors.As(err, &exitError{}) {
		return err
	}
	missing := a.program
	if kind != noSandbox {
		missing += " in the sandbox"
	}
	return fmt.Errorf("cannot find the agent %s\n"+
		"hint: install it or make it executable (for Docker, ralph image), or choose another with -agent", missing)
}

// login is what a sandbox must let in for the agent to work and to reach its model.
func (a *agent) login() login {
	l := login{variables: a.preset.env, hosts: a.preset.hosts, ownEnv: a.secrets(), files: map[string]string{}}
	for _, file := range a.preset.files {
		l.files[file] = a.onHost(file)
	}

	// A later phase may use another agent in the same fence, and one agent may call another.
	l.home = slices.Clone(a.preset.home)
	for _, p := range presets {
		if installed(p.program()) {
			l.home = append(l.home, p.home...)
		}
	}
	return l
}

// onHost gives the path of a login file, which is below the home folder unless a variable has moved it.
func (a *agent) onHost(file string) string {
	for variable, folder := range movedFolders {
		rest, inside := strings.CutPrefix(file, folder)
		if moved := a.getenv(variable); inside && moved != "" {
			return absolute(expandHome(moved + "/" + rest))
		}
	}
	return expandHome("~/" + file)
}

// getenv reads a variable as the agent would on the host.
func (a *agent) getenv(name string) string {
	for _, pair := range slices.Backward(a.ownEnv) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return os.Getenv(name)
}

// secrets are the agent's own variables. A sandbox has the login in its usual
// folder, so a variable that moves it stays outside.
func (a *agent) secrets() []string {
	return keepIf(a.ownEnv, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return !a.sandboxed || movedFolders[name] == ""
	})
}

// A preset is what ralph knows of one agent.
type preset struct {
	name     string
	command  string // It is set if the program has another name.
	args     []string
	lastArgs []string // These must follow the user's own flags.
	permit   string   // This flag lets it work unattended.
	model    string   // This flag picks a model.

	decode   func(*listener, []byte)
	spool    bool        // It may exit before a pipe has drained.
	statuses map[int]int // These exit statuses stand for HTTP statuses.

	reportsCost   bool
	reportsTokens bool
	inputHasCache bool // Its count of input tokens includes the cached ones.

	// A sandbox needs its package, its login's variables and files, and its model's hosts.
	npm   string
	env   []string
	files []string
	hosts []string

	home []string // It writes these in the home folder, besides the XDG ones. The fence makes them first.
}

var presets = []preset{
	{
		name:          "claude",
		args:          []string{"-p", "--output-format", "stream-json", "--verbose"},
		permit:        "--dangerously-skip-permissions",
		model:         "--model",
		decode:        decodeClaude,
		reportsCost:   true,
		reportsTokens: true,
		npm:           "@anthropic-ai/claude-code",
		home:          []string{".claude", ".claude.json"},
		env: []string{
			"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL",
			"ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_OAUTH_TOKEN",
		},
		files: []string{".claude/.credentials.json"},
		hosts: []string{"api.anthropic.com", "claude.ai", "platform.claude.com"},
	},
	{
		name:          "codex",
		args:          []string{"exec", "--json"},
		lastArgs:      []string{"-"},
		permit:        "--dangerously-bypass-approvals-and-sandbox",
		model:         "-m",
		decode:        decodeCodex,
		reportsTokens: true,
		inputHasCache: true,
		npm:           "@openai/codex",
		home:          []string{".codex"},
		env:           []string{"CODEX_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"},
		files:         []string{".codex/auth.json", ".codex/config.toml"},
		hosts:         []string{"api.openai.com", "chatgpt.com", "auth.openai.com"},
	},
	{
		name:          "amp",
		args:          []string{"-x", "--stream-json"},
		permit:        "--dangerously-allow-all",
		decode:        decodeClaude,
		reportsTokens: true,
		npm:           "@ampcode/cli",
		home:          []string{".amp"},
		env:           []string{"AMP_API_KEY", "AMP_URL"},
		files:         []string{".local/share/amp/secrets.json"},
		hosts:         []string{"ampcode.com", "*.ampcode.com"},
	},
	{
		name:    "cursor",
		command: "cursor-agent",
		args:    []string{"-p", "--trust", "--output-format", "stream-json"},
		permit:  "--force",
		model:   "--model",
		decode:  decodeCursor,
		home:    []string{".cursor"},
		env:     []string{"CURSOR_API_KEY"},
		hosts:   []string{"*.cursor.sh", "*.cursor.com"},
	},
	{
		name:          "opencode",
		args:          []string{"run", "--format", "json"},
		permit:        "--auto",
		model:         "-m",
		decode:        decodeOpencode,
		reportsCost:   true,
		reportsTokens: true,
		npm:           "opencode-ai",
		env:           []string{"ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENCODE_API_KEY", "OPENCODE_CONFIG_CONTENT"},
		files:         []string{".local/share/opencode/auth.json"},
		hosts: []string{
			"opencode.ai", "*.opencode.ai", "api.anthropic.com", "api.openai.com", "chatgpt.com", "auth.openai.com",
		},
	},
	{
		name:   "gemini",
		args:   []string{"--output-format", "stream-json", "--skip-trust"},
		permit: "--yolo",
		model:  "-m",
		decode: decodeGemini,
		spool:  true,
		// It exits with the HTTP status modulo 256, or with 41 if it has no login.
		statuses:      map[int]int{41: 401, 145: 401, 173: 429, 244: 500, 246: 502, 247: 503, 248: 504},
		reportsTokens: true,
		inputHasCache: true,
		npm:           "@google/gemini-cli",
		home:          []string{".gemini"},
		env:           []string{"GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"},
		files:         []string{".gemini/.env", ".gemini/oauth_creds.json", ".gemini/settings.json"},
		hosts: []string{
			"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com",
		},
	},
	{
		name:   "copilot",
		args:   []string{"--output-format", "json"},
		permit: "--allow-all",
		model:  "--model",
		decode: decodeCopilot,
		npm:    "@github/copilot",
		home:   []string{".copilot"},
		env:    []string{"COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"},
		hosts:  []string{"api.github.com", "*.githubcopilot.com"},
	},
	{
		name:          "qwen",
		args:          []string{"--output-format", "stream-json"},
		permit:        "--yolo",
		model:         "-m",
		decode:        decodeClaude,
		reportsTokens: true,
		inputHasCache: true,
		npm:           "@qwen-code/qwen-code",
		home:          []string{".qwen"},
		env: []string{
			"DASHSCOPE_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL",
			"ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL",
		},
		files: []string{".qwen/.env", ".qwen/oauth_creds.json", ".qwen/settings.json"},
		hosts: []string{
			"*.qwen.ai", "dashscope.aliyuncs.com", "*.dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com",
			"dashscope-us.aliyuncs.com", "api.anthropic.com", "api.openai.com",
		},
	},
	{
		name:          "kilo",
		args:          []string{"run", "--format", "json"},
		permit:        "--auto",
		model:         "-m",
		decode:        decodeOpencode,
		reportsCost:   true,
		reportsTokens: true,
		npm:           "@kilocode/cli",
		env:           []string{"ANTHROPIC_API_KEY", "OPENAI_API_KEY", "KILO_API_KEY", "KILO_CONFIG_CONTENT"},
		files:         []string{".local/share/kilo/auth.json"},
		hosts: []string{
			"kilo.ai", "*.kilo.ai", "api.anthropic.com", "api.openai.com", "chatgpt.com", "auth.openai.com",
		},
	},
	{
		name:          "pi",
		args:          []string{"-p", "--mode", "json"},
		model:         "--model",
		decode:        decodePi,
		reportsCost:   true,
		reportsTokens: true,
		npm:           "@earendil-works/pi-coding-agent",
		home:          []string{".pi"},
		env:           []string{"ANTHROPIC_API_KEY", "OPENAI_API_KEY"},
		files:         []string{".pi/agent/auth.json", ".pi/agent/models.json", ".pi/agent/settings.json"},
		hosts:         []string{"api.anthropic.com", "api.openai.com", "chatgpt.com", "auth.openai.com"},
	},
}

// movedFolders are the variables by which users move a login out of its usual folder.
var movedFolders = map[string]string{
	"CLAUDE_CONFIG_DIR":   ".claude/",
	"CODEX_HOME":          ".codex/",
	"XDG_DATA_HOME":       ".local/share/",
	"PI_CODING_AGENT_DIR": ".pi/agent/",
}

// presetNames lists the agents that ralph knows, in the order in which it looks for them.
func presetNames() []string {
	var names []string
	for _, p := range presets {
		names = append(names, p.name)
	}
	return names
}

// presetFor knows an agent by its name or its path.
func presetFor(word string) (preset, bool) {
	if strings.ContainsAny(word, " \t\n;|&$") && !exists(word) {
		return preset{}, false
	}
	for _, p := range presets {
		if name := filepath.Base(word); name == p.name || name == p.program() {
			return p, true
		}
	}
	return preset{}, false
}

func (p preset) program() string { return cmp.Or(p.command, p.name) }

// skipsPrompts reports whether the agent or its fallback is a preset that acts without asking.
func (o agentOptions) skipsPrompts() bool {
	return slices.ContainsFunc([]string{o.agent, o.fallback}, func(name string) bool {
		p, known := presetFor(name)
		return known && (o.permit || p.permit == "" || slices.Contains(o.extra, p.permit))
	})
}

// firstInstalled names the first preset whose program is on PATH, if there is one.
func firstInstalled() string {
	for _, p := range presets {
		if installed(p.program()) {
			return p.name
		}
	}
	return ""
}
