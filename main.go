// Command ralph runs a coding agent in a loop, with a fresh context each time,
// until the work is verifiably done. loop.go is the place to start reading.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"
)

var version string // set by the release build

func main() { os.Exit(run(os.Args[1:])) }

// A cli is one invocation.
type cli struct {
	command
	ctx      context.Context
	stop     context.CancelCauseFunc
	words    []string
	settings []setting
	config   config
	opts     *options
	out      *printer
	repo     *repo
}

type command struct {
	name, args string
	run        func(*cli) error
	kind       commandKind
	about      string
}

type commandKind int

const (
	ordinary commandKind = iota
	looping              // with -json, it ends in a stop event
	lenient              // a broken config must not keep people from looking at a run, or stopping it
)

func commands() []command {
	return []command{
		{"loop", "[plan|build]", (*cli).loop, looping, "the loop, on PROMPT_plan.md or PROMPT_build.md or the built-in one"},
		{"plan", "[ID]", (*cli).plan, looping, "loop plan; with an id, that item's plan phase"},
		{"build", "", (*cli).loop, looping, "loop build"},
		{"critic", "", (*cli).critic, looping, "one review pass, which adds what it finds to the task list"},
		{"prd", "[FILE]", (*cli).prd, looping, "turn requirements into a prd.json"},
		{"init", "[plan|prd|todo|backlog]", (*cli).init, lenient, "write starter files"},
		{"prompt", "[NAME]", (*cli).prompt, lenient, "print a built-in prompt, or their names"},
		{"tasks", "[FILE]", (*cli).tasks, ordinary, "print the task list as ralph reads it"},
		{"status", "", (*cli).status, lenient, "the run, the list and the backlog"},
		{"cancel", "", (*cli).cancel, lenient, "stop the run"},
		{"revert", "", (*cli).revert, ordinary, "undo ralph's last commits with new ones"},
		{"clean", "", (*cli).clean, lenient, "remove ralph's own files"},
		{"doctor", "", (*cli).doctor, lenient, "find problems, each with its remedy"},
		{"ideas", "", (*cli).ideas, ordinary, "add the ideas on stdin to the backlog"},
		{"run", "[ID]", (*cli).runBacklog, looping, "take every ready item, or one, to a pull request"},
		{"next", "", (*cli).runBacklog, looping, "take the next ready item"},
		{"research", "ID", (*cli).runBacklog, looping, "one phase: write research.md"},
		{"implement", "ID", (*cli).runBacklog, looping, "one phase: build the stories"},
		{"critique", "ID", (*cli).runBacklog, looping, "one phase: review the diff"},
		{"pr", "ID", (*cli).runBacklog, looping, "one phase: open the pull request"},
		{"complete", "ID", (*cli).runBacklog, looping, "one phase: mark it done once merged, and tidy up"},
		{"image", "", (*cli).image, ordinary, "build the Docker image"},
		{"sprite", "VERB...", (*cli).sprite, lenient, "list, start, exec, pull, kill or attach to a lasting Sprite"},
		{"help", "[WORD]", (*cli).help, ordinary, "all commands, flags and exit codes"},
	}
}

func commandNames() (names []string) {
	for _, c := range commands() {
		names = append(names, c.name)
	}
	return names
}

// reported is an exit status whose cause the user has been told.
type reported int

func (r reported) Error() string { return fmt.Sprint("exit status ", int(r)) }

func run(args []string) int {
	switch first(args) { // ralph starts itself again in these two roles
	case "__keep":
		return keep()
	case "__relay":
		return relay()
	}
	c := &cli{opts: defaults()}
	c.out = &printer{opts: c.opts}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	console.stop = c.stop
	err := c.dispatch(args)
	console.show("status", nil)
	closeKeepers()
	if c.out.log != nil {
		defer c.out.log.close()
	}
	var status reported
	if err == nil || errors.As(err, &status) {
		return int(status)
	}
	stop := asHalt(c.ctx, err)
	c.out.fail(stop)
	if errors.As(err, &usageError{}) {
		return 2
	}
	if c.opts.json && c.kind == looping {
		event := stopEvent{header{Event: eventStop, Time: stamp(time.Now())}, result{Reason: stop.reason, Exit: &stop.exit, Detail: stop.detail}}
		console.stream(encode(event, ""))
	}
	return stop.exit
}

func (c *cli) dispatch(args []string) (err error) {
	if c.settings, c.words, err = parseArgs(args); err != nil {
		return err
	}
	given, err := resolve(c.settings)
	switch {
	case err != nil:
		return err
	case given.version:
		info, _ := debug.ReadBuildInfo()
		return printData("ralph " + cmp.Or(version, info.Main.Version) + "\n")
	case given.help:
		return printData(embedded("usage.txt"))
	}
	*c.opts = *given
	warnOfFile = func(text string) { c.out.warn("%s", text) }
	if err := c.choose(); err != nil {
		return err
	}
	if c.name == "help" {
		return c.help()
	}
	if c.name == "init" && c.opts.dir != "" && !c.opts.dryRun {
		os.MkdirAll(c.opts.dir, 0o755)
	}
	if err := os.Chdir(cmp.Or(c.opts.dir, ".")); err != nil {
		return hinted(err, "-C takes a folder that exists")
	}
	if c.name != "sprite" { // which becomes another program
		watchSignals(c.stop)
	}
	if c.repo, err = findRepo(cwd()); err != nil {
		return err
	}
	if err := c.load(); err != nil && c.kind != lenient {
		return err
	}
	console.open(c.opts)
	return c.run(c)
}

// choose finds the command, and checks that the words and flags suit it.
func (c *cli) choose() (err error) {
	if i := slices.Index(commandNames(), first(c.words)); i >= 0 {
		c.command, c.words = commands()[i], c.words[1:]
	} else {
		c.command, err = commands()[0], c.bareWords()
	}
	if err != nil {
		return err
	}
	if !c.takes(c.words) {
		return usagef("%s %s\nhint: ralph %[1]s %[3]s", c.name, either(len(c.words) == 0, "needs an id", "cannot take "+quote(c.words...)), c.args)
	}
	flags := c.opts.flags()
	for _, s := range c.settings {
		if f, _ := findFlag(flags, s.name); f.only != "" && f.only != "config" && !oneOf(c.name, f.only) {
			return usagef("-%s does not apply here\nhint: it is for ralph %s", s.name, strings.ReplaceAll(f.only, " ", ", "))
		}
	}
	return nil
}

// takes reports whether words fit the command's args.
func (cmd command) takes(words []string) bool {
	choices := strings.Split(strings.Trim(cmd.args, "[]"), "|")
	switch {
	case len(words) == 0:
		return cmd.args != "ID"
	case len(words) > 1:
		return strings.HasSuffix(cmd.args, "...")
	}
	return len(choices) == 1 && cmd.args != "" || len(choices) > 1 && slices.Contains(choices, words[0])
}

// bareWords reads words without a command: a number is -n, and one other is the prompt.
func (c *cli) bareWords() error {
	named := c.opts.prompt != ""
	for _, word := range c.words {
		switch near := nearest(word, commandNames()); {
		case re(`^\d+$`).MatchString(word):
			c.settings = append(c.settings, setting{name: "n", value: word})
		case named:
			return usagef("unexpected word %q\nhint: ralph takes one prompt file; quote a flag's value if it has spaces", word)
		case word != "-" && !strings.ContainsAny(word, "./") && !exists(filepath.Join(c.opts.dir, word)):
			return usagef("%q is no command and no file\nhint: %s", word,
				either(near != "", "did you mean ralph "+near+"?", "ralph -h lists the commands; a prompt goes in a file, or on stdin"))
		default:
			named, c.settings = true, append(c.settings, setting{name: "prompt", value: word})
		}
	}
	c.words = nil
	return nil
}

// parseArgs separates settings from words.
func parseArgs(args []string) (settings []setting, words []string, err error) {
	flags := slices.DeleteFunc(defaults().flags(), func(f flag) bool { return f.only == "config" })
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		switch {
		case arg == "--":
			for _, word := range args {
				settings = append(settings, setting{name: "args", value: word})
			}
			return settings, words, nil
		case arg == "sprite" && len(words) == 0: // the rest is for its CLI
			return settings, append([]string{arg}, args...), nil
		case arg == "-" || !strings.HasPrefix(arg, "-"):
			words = append(words, arg)
			continue
		}
		name, value, joined := strings.Cut(strings.TrimPrefix(arg[1:], "-"), "=")
		if m := re(`^([nj])(\d+)$`).FindStringSubmatch(name); m != nil { // as in make -j4
			name, value, joined = m[1], m[2], true
		}
		f, known := findFlag(flags, name)
		switch {
		case !known:
			var names []string
			for _, f := range flags {
				names = append(names, strings.Fields(f.names)...)
			}
			near := nearest(name, names)
			return nil, nil, usagef("unknown flag -%s\nhint: %s", name,
				either(near != "", "did you mean -"+near+"?", "ralph help lists them; flags for the agent go after --"))
		case joined:
		case f.arg == "" || name == "sandbox" && !oneOf(first(args), "docker sprite"):
			value = "true"
		case len(args) == 0:
			return nil, nil, usagef("-%s needs a value\nhint: -%[1]s %s", name, f.arg)
		default:
			value, args = args[0], args[1:]
		}
		settings = append(settings, setting{name: f.name(), value: value})
	}
	return settings, words, nil
}

// validate refuses settings that no loop can run with, and else gives their agents.
func (o *options) validate() ([]*agent, error) {
	for _, name := range []string{"network", "memory", "cpus", "mount"} {
		if o.flagged(name) != "" && o.sandbox == noSandbox && o.flagged("no-sandbox") == "" {
			return nil, usagef("-%s would do nothing without a sandbox\nhint: add -sandbox", name)
		}
	}
	return o.agents()
}

// load puts the config files' settings below the command line's.
func (c *cli) load() error {
	cfg, err := loadConfig(c.repo.top)
	if err != nil {
		return errors.Join(err, c.configure())
	}
	for i, s := range c.settings {
		if s.name == "sandbox" && s.value == "true" {
			c.settings[i].value = string(cfg.kind)
		}
	}
	c.config = *cfg
	c.settings = slices.Concat(cfg.settings, c.settings)
	err = c.configure(c.name, when(oneOf(c.name, "status tasks doctor"), "build"))
	if !oneOf(c.name, "status cancel") {
		for _, warning := range cfg.warnings {
			c.out.warn("%s", warning)
		}
	}
	return err
}

// options gives the settings for some commands or phases, and for their agent.
func (c *cli) options(scopes ...string) (*options, error) {
	o, err := resolve(c.settings, scopes...)
	if err != nil {
		return nil, err
	}
	agent := o.agent
	if agent == "" {
		agent = cmp.Or(firstInstalled(), when(o.sandbox != noSandbox, presets[0].name))
	}
	p, _ := presetFor(agent)
	if o, err = resolve(c.settings, append(scopes, "agent "+p.name)...); err == nil {
		o.agent = agent
		o.agentEnv = c.config.agentEnv
		o.spriteToken = c.config.spriteToken
	}
	return o, err
}

// configure makes those the settings in force.
func (c *cli) configure(scopes ...string) error {
	o, err := c.options(scopes...)
	if err == nil {
		*c.opts = *o
		c.repo.guarded = c.repo.guarded || o.sandbox != noSandbox
	}
	return err
}
