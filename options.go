package main

// Every setting, in one table that serves the command line, the config files and the help.

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// options are resolved once for a command or a loop, and then only read. A layer below the loop gets only its group.
type options struct {
	loopOptions
	checkOptions
	deliveryOptions
	budgetOptions
	agentOptions
	sandboxOptions
	reportOptions
	backlogOptions

	reviewer *options // what the reviewing agent runs with, if there is one

	// These are about the invocation, or belong to a few commands.
	dir     string
	dryRun  bool
	version bool
	help    bool
	force   bool
	file    string
	ask     bool
	print   bool
	watch   bool
	after   bool
	last    int
	all     bool
	fix     bool
	project projectFacts

	given []setting // what was set, in order
}

type loopOptions struct {
	n        int
	idle     int
	failures int
	attempts int
	timeout  time.Duration
	silence  time.Duration

	prompt  string
	tasks   string
	signal  string
	branch  string
	protect []string
	strict  bool
	review  string
	accept  bool
	setup   string
	before  string
	step    bool
}

type checkOptions struct {
	check   string
	until   string
	guesses bool // Neither is set, not even to none.
}

type deliveryOptions struct {
	commit            bool
	push              bool
	autoPush          bool // push is on for another tool's auto_push, which skips a branch that it cannot push.
	protectedBranches []string
}

type budgetOptions struct {
	maxTime   time.Duration
	maxCost   float64
	maxTokens int
}

type agentOptions struct {
	agent     string
	agentPath string
	model     string
	fallback  string
	permit    bool
	extra     []string // words for the agent
	agentEnv  []string // NAME=value, for the agent alone
}

type sandboxOptions struct {
	sandbox     sandboxKind
	fence       fenceChoice
	isFenced    bool // Commands run in the fence. They are on the host then, so sandbox is noSandbox.
	writable    []string
	image       string
	network     string
	memory      string
	cpus        string
	mounts      []string
	env         []string
	spriteToken string
}

// reportOptions say who is told, and how much.
type reportOptions struct {
	json       bool
	quiet      bool
	verbose    bool
	noTUI      bool
	notify     string
	onComplete string
	onError    string
}

type backlogOptions struct {
	atOnce       int
	maxVMs       int
	base         string
	prefix       string
	merge        string
	cleanUp      bool
	deleteRemote bool
}

func defaultOptions() *options {
	return &options{
		loopOptions:     loopOptions{n: 20, idle: 2, failures: 3, attempts: 5, timeout: time.Hour, strict: true},
		deliveryOptions: deliveryOptions{protectedBranches: []string{"main", "master", "production"}},
		agentOptions:    agentOptions{permit: true},
		sandboxOptions:  sandboxOptions{image: "ralph:latest", network: "all"},
		backlogOptions:  backlogOptions{atOnce: 1, prefix: "ralph/", cleanUp: true, deleteRemote: true},
		last:            1,
	}
}

// An option is a flag, and also a key in ralph.toml.
type option struct {
	names string // separated by spaces; the first is the one shown
	arg   string // empty for a switch
	set   setter
	help  string
}

func (f option) name() string { return first(strings.Fields(f.names)) }

// flags are all the settings that a config file may hold.
func (o *options) flags() []option { return append(o.commandLineFlags(), o.configKeys()...) }

func (o *options) commandLineFlags() []option {
	return []option{
		{"n max-iterations", "N", setNumber(&o.n, 0), "iterations, for each item in a backlog; 0 for no limit (20)"},
		{"unlimited", "", standsFor(setNumber(&o.n, 0), "0"), "the same as -n 0"},
		{"agent tool provider", "A", setText(&o.agent),
			"a preset's name, a path to one, or a shell command (the first preset installed)"},
		{"model", "M", setText(&o.model), "the agent's model"},
		{"fallback", "A", setText(&o.fallback),
			"the agent to use while the first is at its usage limit, out of credit or in an outage"},
		{"prompt", "FILE", setText(&o.prompt), "the prompt; - for stdin"},
		{"check", "CMD", setText(&o.check),
			"must pass before anything is done, committed or pushed; or none (the project's tests)"},
		{"until", "CMD", setText(&o.until), "a check whose passing also ends the run"},
		{"tasks", "FILE", setText(&o.tasks), "the task list, or none (the one that the prompt mentions)"},
		{"signal", "TEXT", setText(&o.signal), "what the agent says when it is done"},
		{"protect", "PATHSPEC", setEach(&o.protect),
			"not done while these paths differ from how the job found them; repeatable"},
		{"strict", "", setBool(&o.strict), "with =false, a doubt holds nothing back (true)"},
		{"review", "A", setText(&o.review), "the agent that must approve the work, or none (a preset reviews its own)"},
		{"accept", "", setBool(&o.accept), "take things as they stand, and forget what earlier runs held against them"},
		{"idle", "N", setNumber(&o.idle, 0),
			"stop after this many iterations in a row change nothing; 0 for never (2)"},
		{"failures", "N", setNumber(&o.failures, 0),
			"stop after this many failures in a row without progress; 0 for never (3)"},
		{"attempts", "N", setNumber(&o.attempts, 0),
			"set the next task aside after this many iterations finish none; 0 for never (5)"},
		{"timeout", "D", setDuration(&o.timeout), "for one run of the agent, a check or git; 0 for none (1h)"},
		{"silence", "D", setDuration(&o.silence), "end an agent that prints nothing for this long"},
		{"max-time", "D", setDuration(&o.maxTime), "for the whole run; it interrupts the agent"},
		{"max-cost", "USD", setAmount(&o.maxCost), "for the whole run; counted after each iteration"},
		{"max-tokens", "N", setNumber(&o.maxTokens, 0),
			"input and output, for the whole run; counted after each iteration"},
		{"step", "", setBool(&o.step), "pause after each iteration"},
		{"branch", "B", setText(&o.branch), "work on B, made from HEAD if new (the PRD's branchName)"},
		{"commit", "", setBool(&o.commit), "commit what the agent left uncommitted"},
		{"push", "", setBool(&o.push), "push new commits; never by force, never a protected branch"},
		{"setup", "CMD", setText(&o.setup), "runs once, where the agent will; what it starts lives until the run ends"},
		{"before", "CMD", setText(&o.before),
			"runs on the host before each iteration; its stdout joins the prompt, and exit 75 waits"},
		{"notify", "CMD", setText(&o.notify),
			"gets the event on stdin when the run stops, waits or cannot start, or the check starts to fail"},
		{"sandbox", "[KIND]", o.setSandbox,
			"run commands in KIND: fence, docker or sprite (the config's kind, or docker; for wreckit, sprite)"},
		{"no-sandbox", "", standsFor(o.setSandbox, "none"),
			"run unconfined: no fence, and no sandbox that the config names"},
		{"writable", "PATH", setEach(&o.writable), "let commands in the fence write here too; repeatable"},
		{"image", "NAME", setText(&o.image), "the Docker image (ralph:latest)"},
		{"network", "HOSTS", setHosts(&o.network),
			"all, none, or the hosts that the sandbox may reach, with commas (all)"},
		{"memory", "SIZE", setText(&o.memory), "the container's memory (8g)"},
		{"cpus", "N", setText(&o.cpus), "the container's CPUs, up to the engine's (4)"},
		{"mount", "SRC:DST[:rw]", setEach(&o.mounts), "show the container a path, read-only unless rw; repeatable"},
		{"env", "NAME", setEach(&o.env), "pass a variable into the sandbox; repeatable"},
		{"json", "", setBool(&o.json), "events on stdout in place of text"},
		{"q quiet", "", setBool(&o.quiet), "errors only"},
		{"v verbose", "", setBool(&o.verbose), "tool calls and commands too"},
		{"no-tui", "", setBool(&o.noTUI), "no live line"},
		{"dry-run", "", setBool(&o.dryRun), "say what would be done, and change nothing"},
		{"C target-dir", "DIR", setText(&o.dir), "work in DIR"},
		{"version", "", setBool(&o.version), "print the version"},
		{"h help", "", setBool(&o.help), "print the short help"},
		{"j jobs", "N", setNumber(&o.atOnce, 1), "items to work on at once (1)"},
		{"force", "", setBool(&o.force), "do it again"},
		{"file", "FILE", setText(&o.file), "read this in place of stdin, or of the built-in Dockerfile"},
		{"ask", "", setBool(&o.ask), "have an agent find the ideas in text that is no list"},
		{"print", "", setBool(&o.print), "print the Dockerfile"},
		{"watch", "", setBool(&o.watch), "keep it live"},
		{"after", "", setBool(&o.after), "let this iteration finish"},
		{"last", "N", setNumber(&o.last, 1), "commits to undo (1)"},
		{"all", "", setBool(&o.all), "also what init wrote and nobody has edited"},
		{"fix", "", setBool(&o.fix), "mend what is safe to mend"},
		{"project-name", "TEXT", setText(&o.project.name), "the project's name (the folder's)"},
		{"description", "TEXT", setText(&o.project.description), "what it is for"},
		{"test-command", "CMD", setText(&o.project.test), "how it is tested (detected)"},
		{"build-command", "CMD", setText(&o.project.build), "how it is built (detected)"},
		{"lint-command", "CMD", setText(&o.project.lint), "how it is linted (detected)"},
	}
}

// configKeys are the settings that have no flag.
func (o *options) configKeys() []option {
	return []option{
		{"args", "WORD", setEach(&o.extra), "words for the agent, as after --"},
		{"agent-path", "FILE", setText(&o.agentPath), "where the preset's program is"},
		{"skip-permissions", "", setBool(&o.permit), "let the agent act without asking (true)"},
		{"protected-branches", "NAMES", setNames(&o.protectedBranches), "never pushed (main, master, production)"},
		{"on-complete", "TARGET", setText(&o.onComplete), "told of success: webhook:URL, desktop or sound"},
		{"on-error", "TARGET", setText(&o.onError), "told of any other ending, and of a check that starts to fail"},
		{"base-branch", "B", setText(&o.base), "where backlog items start and are merged (the remote's default)"},
		{"branch-prefix", "TEXT", setText(&o.prefix), "how their branches begin (ralph/)"},
		{"merge-mode", "MODE", setText(&o.merge), "pr; any other is refused"},
		{"clean-up", "", setBool(&o.cleanUp), "remove a merged item's worktree and branch (true)"},
		{"delete-remote", "", setBool(&o.deleteRemote), "and its branch on the remote (true)"},
		{"max-vms", "N", setNumber(&o.maxVMs, 0), "a cap on -j with Sprites"},
	}
}

// flagged is a flag's value on the command line.
func (o *options) flagged(name string) (value string) {
	for _, s := range o.given {
		if s.name == name && s.origin == "" {
			value = s.value
		}
	}
	return value
}

// isSet reports whether a flag or a config file gave this setting.
func (o *options) isSet(name string) bool {
	return slices.ContainsFunc(o.given, func(s setting) bool { return s.name == name })
}

// flagNames gives every name of each flag.
func flagNames(flags []option) (names []string) {
	for _, f := range flags {
		names = append(names, strings.Fields(f.names)...)
	}
	return names
}

func findFlag(flags []option, name string) (option, bool) {
	for _, f := range flags {
		if slices.Contains(strings.Fields(f.names), name) {
			return f, true
		}
	}
	return option{}, false
}

// A setting gives a flag a value.
type setting struct {
	name   string
	value  string
	origin string // the file and line, unless it is from the command line
	scope  string // the command, phase or agent that it is for, if not all
	rank   int    // within a file, the higher wins
}

// resolve applies, in order, the settings that are for all or for one of scopes.
func resolve(settings []setting, scopes ...string) (*options, error) {
	o := defaultOptions()
	flags := o.flags()
	for _, s := range settings {
		if s.scope != "" && !slices.Contains(scopes, s.scope) {
			continue
		}
		if name, _, hasValue := strings.Cut(s.value, "="); s.name == "env" && hasValue {
			return nil, usagef("-env takes a name only, so that no secret is in an argv\n"+
				"hint: export %s, then -env %[1]s", name)
		}
		f, _ := findFlag(flags, s.name)
		err := f.set(s.value)
		if err != nil && s.origin == "" {
			return nil, usagef("-%s cannot be %q\nhint: it takes %v", s.name, s.value, err)
		}
		if err != nil {
			return nil, fmt.Errorf("%s cannot be %q\nhint: it takes %v", s.origin, s.value, err)
		}
		o.given = append(o.given, s)
		if s.name == "push" {
			o.autoPush = strings.HasSuffix(s.origin, "auto_push")
		}
	}
	o.guesses = !o.isSet("check") && o.until == ""
	if o.check == "none" {
		o.check = ""
	}
	return o, nil
}

// A usageError means that nothing ran.
type usageError struct{ text string }

func (e usageError) Error() string { return e.text }

func usagef(format string, args ...any) error { return usageError{fmt.Sprintf(format, args...)} }

// A sandboxKind is where commands run. The fence is on the host, so its kind is noSandbox.
type sandboxKind string

const (
	noSandbox     sandboxKind = ""
	dockerSandbox sandboxKind = "docker"
	spriteSandbox sandboxKind = "sprite"
)

func (o *options) setSandbox(value string) error {
	o.sandbox = noSandbox
	o.fence = fenceByDefault
	switch value {
	case "true", "docker":
		o.sandbox = dockerSandbox
	case "sprite":
		o.sandbox = spriteSandbox
	case "fence":
		o.fence = fenceAsked
	case "false", "none":
		o.fence = fenceLifted
	case "":
	default:
		return errors.New("fence, docker, sprite or none")
	}
	return nil
}

// A setter stores a flag's value. Its error says what it would have accepted.
type setter func(value string) error

func setText(p *string) setter {
	return func(v string) error {
		*p = v
		return nil
	}
}

func setEach(p *[]string) setter {
	return func(v string) error {
		*p = append(*p, v)
		return nil
	}
}

func setNames(p *[]string) setter {
	return func(v string) error {
		*p = commas(v)
		return nil
	}
}

// standsFor makes a switch that gives another flag a value. Off, the switch does nothing.
func standsFor(set setter, value string) setter {
	return func(v string) error {
		var on bool
		if err := setBool(&on)(v); err != nil || !on {
			return err
		}
		return set(value)
	}
}

// setIf makes a setter that parses its value, and takes it if it is valid.
func setIf[T any](p *T, parse func(string) (T, error), isValid func(T) bool, takes string) setter {
	return func(v string) error {
		value, err := parse(v)
		if err != nil || !isValid(value) {
			return errors.New(takes)
		}
		*p = value
		return nil
	}
}

func setBool(p *bool) setter {
	return setIf(p, strconv.ParseBool, func(bool) bool { return true }, "true or false")
}

func setNumber(p *int, least int) setter {
	isValid := func(n int) bool { return n >= least }
	return setIf(p, strconv.Atoi, isValid, "a whole number, "+strconv.Itoa(least)+" or more")
}

func setDuration(p *time.Duration) setter {
	isValid := func(d time.Duration) bool { return d >= 0 }
	return setIf(p, time.ParseDuration, isValid, "a duration with its unit, such as 90s, 45m or 8h")
}

func setAmount(p *float64) setter {
	parse := func(v string) (float64, error) { return strconv.ParseFloat(strings.TrimPrefix(v, "$"), 64) }
	isValid := func(n float64) bool { return n >= 0 && !math.IsInf(n, 0) }
	return setIf(p, parse, isValid, "an amount in dollars, such as 2.50")
}

func setHosts(p *string) setter {
	const hostList = `^([\s,]*((\*\.)?[\w-]+(\.[\w-]+)*|\[[\da-f:]+\])(:\d+)?([\s,]+|$))*$`
	asIs := func(v string) (string, error) { return v, nil }
	isValid := func(v string) bool { return re(hostList).MatchString(v) }
	return setIf(p, asIs, isValid, "all, none, or hosts such as example.com,*.example.org")
}
