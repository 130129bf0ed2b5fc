package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

type options struct {
	n, idle, failures, attempts, last, jobs, maxVMs int
	timeout, silence, maxTime                       time.Duration
	maxCost                                         float64

	agent, agentPath, model, fallback string
	permit                            bool
	extra                             []string // words for the agent

	prompt, tasks, signal, check, until, setup string
	notify, onComplete, onError                string
	branch, base, prefix, merge                string
	protect, protected                         []string
	commit, push, step, cleanUp, deleteRemote  bool

	sandbox                      sandboxKind
	image, network, memory, cpus string
	mounts, env                  []string

	maxTokens   int
	agentEnv    []string // NAME=value, for the agent alone
	spriteToken string

	json, quiet, verbose, noTUI, dryRun, version, help bool
	force, all, fix, watch, after, print               bool
	dir, file                                          string
	project                                            project

	given []setting // what was set, in order
}

func defaults() *options {
	return &options{
		n: 20, idle: 2, failures: 3, attempts: 5, last: 1, jobs: 1, timeout: time.Hour, permit: true, cleanUp: true, deleteRemote: true,
		protected: []string{"main", "master", "production"}, prefix: "ralph/", image: "ralph:latest", network: "all",
	}
}

func (o *options) flags() []flag {
	return []flag{
		{"n max-iterations", "N", number(&o.n, 0), "", "iterations, for each item in a backlog; 0 for no limit (20)"},
		{"unlimited", "", implies(&o.n, 0), "", "the same as -n 0"},
		{"agent tool provider", "A", text(&o.agent), "", "claude, codex, amp, cursor, opencode, gemini, copilot, a path to one, or a shell command (the first installed)"},
		{"model", "M", text(&o.model), "", "the agent's model"},
		{"fallback", "A", text(&o.fallback), "", "the agent to use while the first is at its usage limit"},
		{"prompt", "FILE", text(&o.prompt), "", "the prompt; - for stdin"},
		{"check", "CMD", text(&o.check), "", "runs after each iteration; while it fails, nothing is done, committed or pushed"},
		{"until", "CMD", text(&o.until), "", "a check whose passing also ends the run"},
		{"tasks", "FILE", text(&o.tasks), "", "the task list, or none (the one that the prompt mentions)"},
		{"signal", "TEXT", text(&o.signal), "", "what the agent says when it is done"},
		{"protect", "PATHSPEC", each(&o.protect), "", "not done while these paths differ from how the run found them; repeatable"},
		{"idle", "N", number(&o.idle, 0), "", "stop after this many iterations in a row change nothing; 0 for never (2)"},
		{"failures", "N", number(&o.failures, 0), "", "stop after this many failures in a row without progress; 0 for never (3)"},
		{"attempts", "N", number(&o.attempts, 0), "", "set the next task aside after this many iterations finish none; 0 for never (5)"},
		{"timeout", "D", duration(&o.timeout), "", "for one run of the agent or a check; 0 for none (1h)"},
		{"silence", "D", duration(&o.silence), "", "end an agent that prints nothing for this long"},
		{"max-time", "D", duration(&o.maxTime), "", "for the whole run; it interrupts the agent"},
		{"max-cost", "USD", amount(&o.maxCost), "", "for the whole run; counted after each iteration"},
		{"max-tokens", "N", number(&o.maxTokens, 0), "", "input and output, for the whole run; counted after each iteration"},
		{"step", "", truth(&o.step), "", "pause after each iteration"},
		{"branch", "B", text(&o.branch), "", "work on B, made from HEAD if new (the PRD's branchName)"},
		{"commit", "", truth(&o.commit), "", "commit what the agent left uncommitted"},
		{"push", "", truth(&o.push), "", "push new commits; never by force, never a protected branch"},
		{"setup", "CMD", text(&o.setup), "", "runs once, where the agent will; what it starts lives until the run ends"},
		{"notify", "CMD", text(&o.notify), "", "gets the event on stdin when the run stops or waits, or the check starts to fail"},
		{"sandbox", "[KIND]", o.sandbox.set, "", "docker or sprite (the configured kind, sprite in a wreckit project, else docker)"},
		{"no-sandbox", "", implies(&o.sandbox, noSandbox), "", "run on the host, whatever the config says"},
		{"image", "NAME", text(&o.image), "", "the Docker image (ralph:latest)"},
		{"network", "HOSTS", hosts(&o.network), "", "all, none, or the hosts that the sandbox may reach, with commas (all)"},
		{"memory", "SIZE", text(&o.memory), "", "the container's memory (8g)"},
		{"cpus", "N", text(&o.cpus), "", "the container's CPUs, up to the engine's (4)"},
		{"mount", "SRC:DST[:rw]", each(&o.mounts), "", "show the container a path, read-only unless rw; repeatable"},
		{"env", "NAME", each(&o.env), "", "pass a variable into the sandbox; repeatable"},
		{"json", "", truth(&o.json), "", "events on stdout in place of text"},
		{"q quiet", "", truth(&o.quiet), "", "errors only"},
		{"v verbose", "", truth(&o.verbose), "", "tool calls and commands too"},
		{"no-tui", "", truth(&o.noTUI), "", "no live line"},
		{"dry-run", "", truth(&o.dryRun), "", "say what would be done, and change nothing"},
		{"C target-dir", "DIR", text(&o.dir), "", "work in DIR"},
		{"version", "", truth(&o.version), "", "print the version"},
		{"h help", "", truth(&o.help), "", "print the short help"},
		{"j jobs", "N", number(&o.jobs, 1), "run", "items to work on at once (1)"},
		{"force", "", truth(&o.force), "init prd run next research plan implement critique pr complete", "do it again"},
		{"file", "FILE", text(&o.file), "ideas image", "read this in place of stdin, or of the built-in Dockerfile"},
		{"print", "", truth(&o.print), "image", "print the Dockerfile"},
		{"watch", "", truth(&o.watch), "status", "keep it live"},
		{"after", "", truth(&o.after), "cancel", "let this iteration finish"},
		{"last", "N", number(&o.last, 1), "revert", "commits to undo (1)"},
		{"all", "", truth(&o.all), "clean", "also what init wrote and nobody has edited"},
		{"fix", "", truth(&o.fix), "doctor", "mend what is safe to mend"},
		{"project-name", "TEXT", text(&o.project.name), "init", "the project's name (the folder's)"},
		{"description", "TEXT", text(&o.project.description), "init", "what it is for"},
		{"test-command", "CMD", text(&o.project.test), "init", "how it is tested (detected)"},
		{"build-command", "CMD", text(&o.project.build), "init", "how it is built (detected)"},
		{"lint-command", "CMD", text(&o.project.lint), "init", "how it is linted (detected)"},
		{"args", "WORD", each(&o.extra), "config", "words for the agent, as after --"},
		{"agent-path", "FILE", text(&o.agentPath), "config", "where the preset's program is"},
		{"skip-permissions", "", truth(&o.permit), "config", "let the agent act without asking (true)"},
		{"protected-branches", "NAMES", func(v string) error { o.protected = commas(v); return nil }, "config", "never pushed (main, master, production)"},
		{"on-complete", "TARGET", text(&o.onComplete), "config", "told of success: webhook:URL, desktop or sound"},
		{"on-error", "TARGET", text(&o.onError), "config", "told of any other ending, and of a check that starts to fail"},
		{"base-branch", "B", text(&o.base), "config", "where backlog items start and are merged (the remote's default)"},
		{"branch-prefix", "TEXT", text(&o.prefix), "config", "how their branches begin (ralph/)"},
		{"merge-mode", "MODE", text(&o.merge), "config", "pr; any other is refused"},
		{"clean-up", "", truth(&o.cleanUp), "config", "remove a merged item's worktree and branch (true)"},
		{"delete-remote", "", truth(&o.deleteRemote), "config", "and its branch on the remote (true)"},
		{"max-vms", "N", number(&o.maxVMs, 0), "config", "a cap on -j with Sprites"},
	}
}

// A flag is also a key in ralph.toml.
type flag struct {
	names string // the first is the one shown
	arg   string // empty for a switch
	set   func(string) error
	only  string // the commands that take it, if not all; "config" for none
	help  string
}

func (f flag) name() string { return strings.Split(f.names, " ")[0] }

func (f flag) synopsis() string { return join(" ", "-"+strings.ReplaceAll(f.names, " ", ", -"), f.arg) }

func (f flag) meaning() string { return join(": ", strings.ReplaceAll(f.only, " ", ", "), f.help) }

func text(p *string) func(string) error { return func(v string) error { *p = v; return nil } }

func hosts(p *string) func(string) error {
	const list = `^([\s,]*((\*\.)?[\w-]+(\.[\w-]+)*|\[[\da-f:]+\])(:\d+)?([\s,]+|$))*$`
	same := func(v string) (string, error) { return v, nil }
	return parsed(p, same, func(v string) bool { return re(list).MatchString(v) }, "all, none, or hosts such as example.com,*.example.org")
}

func each(p *[]string) func(string) error {
	return func(v string) error { *p = append(*p, v); return nil }
}

// parsed makes a setter that stores what parse accepts, and else says what it wants.
func parsed[T any](p *T, parse func(string) (T, error), valid func(T) bool, want string) func(string) error {
	return func(v string) error {
		value, err := parse(v)
		if err != nil || !valid(value) {
			return errors.New(want)
		}
		*p = value
		return nil
	}
}

func truth(p *bool) func(string) error {
	return parsed(p, strconv.ParseBool, func(bool) bool { return true }, "true or false")
}

// implies makes a switch that stands for another flag's value. Off, it does nothing.
func implies[T any](p *T, value T) func(string) error {
	return func(v string) error {
		var on bool
		err := truth(&on)(v)
		if on {
			*p = value
		}
		return err
	}
}

func number(p *int, least int) func(string) error {
	return parsed(p, strconv.Atoi, func(n int) bool { return n >= least }, fmt.Sprintf("a whole number, %d or more", least))
}

func duration(p *time.Duration) func(string) error {
	return parsed(p, time.ParseDuration, func(d time.Duration) bool { return d >= 0 }, "a duration with its unit, such as 90s, 45m or 8h")
}

func amount(p *float64) func(string) error {
	parse := func(v string) (float64, error) { return strconv.ParseFloat(strings.TrimPrefix(v, "$"), 64) }
	return parsed(p, parse, func(n float64) bool { return n >= 0 && n < math.Inf(1) }, "an amount in dollars, such as 2.50")
}

func findFlag(flags []flag, name string) (flag, bool) {
	for _, f := range flags {
		if oneOf(name, f.names) {
			return f, true
		}
	}
	return flag{}, false
}

// A setting gives a flag a value.
type setting struct {
	name, value string
	origin      string // the file and line, unless it is from the command line
	scope       string // the command, phase or agent that it is for, if not all
	rank        int    // within a file, the higher wins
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

// resolve applies, in order, the settings that are for all or for one of scopes.
func resolve(settings []setting, scopes ...string) (*options, error) {
	o := defaults()
	flags := o.flags()
	for _, s := range settings {
		if s.scope != "" && !slices.Contains(scopes, s.scope) {
			continue
		}
		f, _ := findFlag(flags, s.name)
		if name, _, leaks := strings.Cut(s.value, "="); s.name == "env" && leaks {
			return nil, usagef("-env takes a name only, so that no secret is in an argv\nhint: export %s, then -env %[1]s", name)
		}
		switch err := f.set(s.value); {
		case err != nil && s.origin == "":
			return nil, usagef("-%s cannot be %q\nhint: it takes %v", s.name, s.value, err)
		case err != nil:
			return nil, fmt.Errorf("%s cannot be %q\nhint: it takes %v", s.origin, s.value, err)
		}
		o.given = append(o.given, s)
	}
	return o, nil
}

type sandboxKind string

func (k *sandboxKind) set(value string) error {
	switch value {
	case "true", "docker":
		*k = dockerSandbox
	case "sprite":
		*k = spriteSandbox
	case "false", "none", "":
		*k = noSandbox
	default:
		return errors.New("docker or sprite")
	}
	return nil
}

const (
	noSandbox     sandboxKind = ""
	dockerSandbox sandboxKind = "docker"
	spriteSandbox sandboxKind = "sprite"
)

// A usageError means that nothing ran.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }
