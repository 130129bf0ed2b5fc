package main

// The one table of settings, and the command line's way into it.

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

	json, quiet, verbose, noTUI, dryRun, version, help bool
	force, all, fix, watch, after, print               bool
	dir, file                                          string
	project                                            project

	given []setting // what was set, in order
}

func defaults() *options {
	return &options{n: 20, idle: 2, failures: 3, attempts: 5, last: 1, jobs: 1, timeout: time.Hour, permit: true, cleanUp: true, deleteRemote: true,
		protected: []string{"main", "master", "production"}, prefix: "ralph/", image: "ralph:latest", network: "all"}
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
		{"step", "", truth(&o.step), "", "pause after each iteration"},
		{"branch", "B", text(&o.branch), "", "work on B, made from HEAD if new (the PRD's branchName)"},
		{"commit", "", truth(&o.commit), "", "commit what the agent left uncommitted"},
		{"push", "", truth(&o.push), "", "push new commits; never by force, never a protected branch"},
		{"setup", "CMD", text(&o.setup), "", "runs once, where the agent will; what it starts lives until the run ends"},
		{"notify", "CMD", text(&o.notify), "", "gets the event on stdin when the run stops or waits, or the check starts to fail"},
		{"sandbox", "[KIND]", o.sandbox.set, "", "docker or sprite (the configured kind, sprite in a wreckit project, else docker)"},
		{"no-sandbox", "", implies(&o.sandbox, noSandbox), "", "run on the host, whatever the config says"},
		{"image", "NAME", text(&o.image), "", "the Docker image (ralph:latest)"},
		{"network", "HOSTS", matching(&o.network, `^([\s,]*((\*\.)?[\w-]+(\.[\w-]+)*|\[[\da-f:]+\])(:\d+)?([\s,]+|$))*$`, "all, none, or hosts such as example.com,*.example.org"), "", "all, none, or the hosts that the sandbox may reach, with commas (all)"},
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

func text(p *string) func(string) error { return func(v string) error { *p = v; return nil } }

func matching(p *string, pattern, want string) func(string) error {
	return parsed(p, func(v string) (string, error) { return v, nil }, func(v string) bool { return re(pattern).MatchString(v) }, want)
}

func each(p *[]string) func(string) error {
	return func(v string) error { *p = append(*p, v); return nil }
}

func commas(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }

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

// parseArgs separates settings from words.
func parseArgs(args []string) (settings []setting, words []string, err error) {
	flags := defaults().flags()
	for i := 0; i < len(args); i++ {
		arg := args[i]
		if arg == "--" {
			for _, word := range args[i+1:] {
				settings = append(settings, setting{name: "args", value: word})
			}
			break
		} else if arg == "-" || !strings.HasPrefix(arg, "-") {
			if words = append(words, arg); len(words) == 1 && arg == "sprite" { // the rest is for its CLI
				return settings, append(words, args[i+1:]...), nil
			}
			continue
		}
		name, value, joined := strings.Cut(strings.TrimPrefix(arg[1:], "-"), "=")
		if m := re(`^([nj])(\d+)$`).FindStringSubmatch(name); m != nil { // as in make -j4
			name, value, joined = m[1], m[2], true
		}
		f, ok := findFlag(flags, name)
		switch next := append(args[i+1:len(args):len(args)], "")[0]; {
		case !ok || f.only == "config":
			var names []string
			for _, f := range flags {
				names = append(names, strings.Fields(when(f.only != "config", f.names))...)
			}
			near := nearest(name, names)
			return nil, nil, usagef("unknown flag -%s\nhint: %s", name,
				either(near != "", "did you mean -"+near+"?", "ralph help lists them; flags for the agent go after --"))
		case joined:
		case f.arg == "" || name == "sandbox" && next != string(dockerSandbox) && next != string(spriteSandbox):
			value = "true"
		case i+1 == len(args):
			return nil, nil, usagef("-%s needs a value\nhint: -%[1]s %s", name, f.arg)
		default:
			value, i = next, i+1
		}
		settings = append(settings, setting{name: f.name(), value: value})
	}
	return settings, words, nil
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
		} else if err := f.set(s.value); err != nil && s.origin == "" {
			return nil, usagef("-%s cannot be %q\nhint: it takes %v", s.name, s.value, err)
		} else if err != nil {
			return nil, fmt.Errorf("%s cannot be %q\nhint: it takes %v", s.origin, s.value, err)
		}
		o.given = append(o.given, s)
	}
	return o, nil
}

// describe lists what was set and where, for -dry-run. Targets may hold secrets.
func (o *options) describe() (text string) {
	for _, s := range o.given {
		value := either(strings.HasPrefix(s.name, "on-"), "(set)", quote(s.value))
		text += rows("set", when(s.name != "dry-run", join("  ", s.name+" = "+value, when(s.origin != "", "# "+s.origin))))
	}
	return text
}

func (o *options) signals() []string {
	if signal := strings.TrimSpace(o.signal); signal != "" {
		return []string{signal}
	}
	return []string{completeSignal, "PROMISE COMPLETE"}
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

// nearest is the name that word is most likely a slip for, if any.
func nearest(word string, names []string) (best string) {
	least := min(len(word)/3+1, 2) + 1
	for _, name := range names {
		row := make([]int, len(name)+1)
		for j := range row {
			row[j] = j
		}
		for i := range len(word) {
			diagonal := row[0]
			row[0]++
			for j := range len(name) {
				if word[i] != name[j] {
					diagonal++
				}
				diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
			}
		}
		if row[len(name)] < min(least, len(name)) {
			best, least = name, row[len(name)]
		}
	}
	return best
}
