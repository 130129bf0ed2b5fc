// Command ralph runs a coding agent in a loop, with a fresh context each time,
// until the work is verifiably done. loop.go is the place to start reading.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"
)

func main() { os.Exit(runRalph(os.Args[1:])) }

// runRalph goes from the arguments to a command, and from its error to an exit status.
// Every way out leads through here, so that cleaning up always happens.
func runRalph(args []string) int {
	switch first(args) { // ralph starts itself again in these two roles.
	case "__keep":
		return keep()
	case "__relay":
		return relay()
	}
	for _, name := range []string{"PHASE", "TASKS", "TASK", "ITEM", "ITEM_DIR"} {
		os.Unsetenv("RALPH_" + name) // An outer ralph set it for its agent, who has started this one.
	}

	c := &cli{config: &config{}, opts: defaultOptions(), out: &printer{}}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	console.start(c.ctx, c.stop)
	defer closeKeepers()

	cmd, err := c.parse(args)
	if err == nil {
		err = c.dispatch(cmd)
	}
	console.hide(statusView)
	return c.exitStatus(cmd, err)
}

// A command is the first word of a command line. With none, it is loop.
type command struct {
	name   string
	args   string
	run    func(*cli) error
	traits commandTraits
	about  string
}

type commandTraits int

const (
	runsLoop       commandTraits = 1 << iota // With -json, the command ends in a stop event.
	lenient                                  // The command works even if the config is broken.
	noWarnings                               // The command is called often, so it keeps quiet about the config.
	asBuild                                  // The command shows what a build would do, so the [build] table applies.
	execsAnother                             // The command becomes another program, which handles its own signals.
	needsNoProject                           // The command reads no config and no repository.
)

func commands() []command {
	return []command{
		{"loop", "[plan|build]", loopCommand, runsLoop,
			"the loop, on PROMPT_plan.md or PROMPT_build.md or the built-in one"},
		{"plan", "[ID]", planCommand, runsLoop, "loop plan; with an id, that item's plan phase"},
		{"build", "", buildCommand, runsLoop, "loop build"},
		{"critic", "", criticCommand, runsLoop, "one review pass, which adds what it finds to the task list"},
		{"prd", "[FILE]", prdCommand, runsLoop, "turn requirements into a prd.json"},
		{"init", "[plan|prd|todo|backlog] [DIR]", initCommand, lenient, "write starter files"},
		{"prompt", "[NAME]", promptCommand, lenient, "print a built-in prompt, or their names"},
		{"tasks", "[FILE]", tasksCommand, asBuild, "print the task list as ralph reads it"},
		{"status", "[ID]", statusCommand, lenient | noWarnings | asBuild,
			"the run, the list and the backlog, or one item"},
		{"log", "[ID] [N]", logCommand, lenient | noWarnings,
			"a line for each iteration of the last job or of an item, or all of iteration N"},
		{"audit", "[RANGE]", auditCommand, lenient, "the doubts and notes on a range of commits, or on the last job"},
		{"cancel", "", cancelCommand, lenient | noWarnings, "stop the run"},
		{"revert", "[N]", revertCommand, 0, "undo iteration N, or ralph's last commits, with new commits"},
		{"clean", "", cleanCommand, lenient, "remove ralph's own files"},
		{"doctor", "", doctorCommand, lenient | asBuild, "find problems, each with its remedy"},
		{"ideas", "", ideasCommand, 0, "add the ideas on stdin to the backlog"},
		{"run", "[ID]", runCommand, runsLoop, "take every ready item, or one, to a pull request"},
		{"next", "", nextCommand, runsLoop, "take the next ready item"},
		{"research", "ID", phaseCommand(phaseResearch), runsLoop, "one phase: write research.md"},
		{"implement", "ID", phaseCommand(phaseImplement), runsLoop, "one phase: build the stories"},
		{"critique", "ID", phaseCommand(phaseCritique), runsLoop, "one phase: review the diff"},
		{"pr", "ID", phaseCommand(phasePR), runsLoop, "one phase: open the pull request"},
		{"complete", "ID", phaseCommand(phaseComplete), runsLoop, "one phase: mark it done once merged, and tidy up"},
		{"revise", "[ID] [-]", reviseCommand, runsLoop,
			"answer the conflicts, failed checks and comments of open pull requests, or the text on stdin"},
		{"drop", "ID", phaseCommand(phaseDrop), runsLoop,
			"give an item up: close its pull request, and keep its commits"},
		{"image", "", imageCommand, 0, "build the Docker image"},
		{"sprite", "VERB...", spriteCommand, lenient | execsAnother,
			"list, start, exec, pull, kill or attach to a lasting Sprite"},
		{"help", "[WORD]", helpCommand, needsNoProject, "all commands, flags and exit codes, or one with an example"},
	}
}

// flagCommands names the commands that take a flag, for the flags that not all take.
var flagCommands = map[string][]string{
	"j":             {"run", "revise"},
	"ask":           {"ideas"},
	"force":         {"init", "prd", "run", "next", "research", "plan", "implement", "critique", "pr", "complete"},
	"file":          {"ideas", "image"},
	"print":         {"image"},
	"watch":         {"status"},
	"after":         {"cancel"},
	"last":          {"revert"},
	"all":           {"clean"},
	"fix":           {"doctor"},
	"project-name":  {"init"},
	"description":   {"init"},
	"test-command":  {"init"},
	"build-command": {"init"},
	"lint-command":  {"init"},
}

func commandNames() (names []string) {
	for _, cmd := range commands() {
		names = append(names, cmd.name)
	}
	return names
}

func (cmd command) is(trait commandTraits) bool { return cmd.traits&trait != 0 }

// checkUsage refuses words and flags that do not suit the command.
func (cmd command) checkUsage(words []string, settings []setting) error {
	if len(words) == 0 && cmd.args == "ID" {
		return usagef("%s needs an id\nhint: ralph %[1]s %s", cmd.name, cmd.args)
	}
	places := strings.Fields(cmd.args) // such as "[plan|build]", or "[ID]" and "[N]"
	fits := len(words) <= len(places) || strings.HasSuffix(cmd.args, "...")
	if choices := strings.Split(strings.Trim(first(places), "[]"), "|"); len(choices) > 1 && len(words) > 0 {
		fits = fits && slices.Contains(choices, words[0])
	}
	if !fits {
		return usagef("%s cannot take %s\nhint: ralph %[1]s %[3]s", cmd.name, quote(words...), cmd.args)
	}
	for _, s := range settings {
		if only := flagCommands[s.name]; only != nil && !slices.Contains(only, cmd.name) {
			return usagef("-%s does not apply here\nhint: it is for ralph %s", s.name, strings.Join(only, ", "))
		}
	}
	return nil
}

// A cli is one invocation: what a command is given to work with.
type cli struct {
	ctx        context.Context
	stop       context.CancelCauseFunc
	words      []string
	promptText string    // the prompt, if an argument is its text
	settings   []setting // from RALPH_AGENT, then the config files, and then the command line
	config     *config
	opts       *options
	out        *printer
	repo       *repo
}

// parse finds the command, and resolves the options as far as the command line gives them.
func (c *cli) parse(args []string) (cmd command, err error) {
	if c.settings, c.words, err = parseArgs(args); err != nil {
		return cmd, err
	}
	opts, err := resolve(c.settings)
	if err != nil {
		return cmd, err
	}
	c.opts = opts
	c.out = newPrinter(opts.reportOptions)

	switch i := slices.Index(commandNames(), first(c.words)); {
	case opts.version:
		return command{run: printVersion, traits: needsNoProject}, nil
	case opts.help:
		return command{run: printUsage, traits: needsNoProject}, nil
	case i < 0:
		cmd = commands()[0]
		err = c.readBareWords()
	default:
		cmd = commands()[i]
		c.words = c.words[1:]
	}
	if cmd.name == "init" {
		takeInitFolder(c)
	}
	return cmd, cmp.Or(err, cmd.checkUsage(c.words, c.settings))
}

// readBareWords reads words that come with no command: a number is -n, and one other
// is the prompt's file or, if it has a space and is no file, the prompt's text.
func (c *cli) readBareWords() error {
	hasPrompt := c.opts.prompt != ""
	for _, word := range c.words {
		isFile := exists(pathFrom(c.opts.dir, word))
		switch {
		case re(`^\d+$`).MatchString(word):
			c.settings = append(c.settings, setting{name: "n", value: word})
		case hasPrompt:
			return usagef("unexpected word %q\n"+
				"hint: ralph takes one prompt; quote its text, or a flag's value, if it has spaces", word)
		case !isFile && !blank(word) && strings.ContainsFunc(word, unicode.IsSpace):
			c.promptText = word
			hasPrompt = true
		case isFile || word == "-" || strings.ContainsAny(word, "./"):
			c.settings = append(c.settings, setting{name: "prompt", value: word})
			hasPrompt = true
		default:
			hint := suggest(word, commandNames(), "ralph %s",
				`ralph -h lists the commands; a prompt's text goes in quotes: ralph "fix the login bug"`)
			return usagef("%q is no command and no file\nhint: %s", word, hint)
		}
	}
	c.words = nil
	return nil
}

// dispatch goes to the project, reads its config and runs the command.
func (c *cli) dispatch(cmd command) (err error) {
	if cmd.is(needsNoProject) {
		return cmd.run(c)
	}
	if c.opts.dryRun {
		os.Setenv("GIT_OPTIONAL_LOCKS", "0") // Without this, git status would refresh the index.
	}
	if cmd.name == "init" && c.opts.dir != "" && !exists(c.opts.dir) {
		if c.opts.dryRun {
			c.out.say("would make %s, and write the starter files there", c.opts.dir)
			return nil
		}
		os.MkdirAll(c.opts.dir, 0o755) // If this fails, Chdir says so.
	}
	if err := os.Chdir(cmp.Or(c.opts.dir, ".")); err != nil {
		return hinted(err, "-C takes a folder that exists")
	}

	if !cmd.is(execsAnother) {
		watchSignals(c.stop)
	}
	if c.repo, err = findRepo(cwd()); err != nil {
		return err
	}
	c.repo.ctx = c.ctx
	if err := c.configure(cmd); err != nil {
		return err
	}

	console.decorate(c.opts.reportOptions)
	return cmd.run(c)
}

// exitStatus tells the user of a command's error, unless the command has.
func (c *cli) exitStatus(cmd command, err error) int {
	var status reported
	if err == nil || errors.As(err, &status) {
		return int(status)
	}
	end := outcomeOf(c.ctx, err)
	c.out.fail(halt{end})
	if errors.As(err, &usageError{}) {
		end.exit = exitUsage
	}
	if cmd.is(runsLoop) {
		reportFailureToStart(end, c.out, c.opts.reportOptions, c.opts.dryRun)
	}
	return end.exit
}

// configure puts the config files' settings below the command line's, and RALPH_AGENT below both.
func (c *cli) configure(cmd command) error {
	if config, err := loadConfig(c.repo.top); err == nil {
		for i, s := range c.settings {
			if s.name == "sandbox" && s.value == "true" {
				c.settings[i].value = string(config.kind)
			}
		}
		c.config = config
		c.settings = slices.Concat(config.settings, c.settings)
	} else if !cmd.is(lenient) {
		return err
	}
	if agent := os.Getenv("RALPH_AGENT"); !blank(agent) {
		c.settings = slices.Insert(c.settings, 0, setting{name: "agent", value: agent, origin: "RALPH_AGENT"})
	}

	scopes := []string{cmd.name}
	if cmd.is(asBuild) {
		scopes = append(scopes, "build")
	}
	if err := c.settle(scopes...); err != nil || cmd.is(noWarnings) {
		return err
	}
	for _, warning := range c.config.warnings {
		c.out.warn("%s", warning)
	}
	return nil
}

// settle makes the options for these scopes the command's own.
func (c *cli) settle(scopes ...string) error {
	opts, err := c.optionsFor(scopes...)
	if err != nil {
		return err
	}
	c.opts = opts
	c.out = newPrinter(opts.reportOptions)
	c.repo.limit = opts.timeout
	if opts.sandbox != noSandbox {
		c.repo.isExposed = true
	}
	return nil
}

// optionsFor resolves the settings for some commands or phases.
func (c *cli) optionsFor(scopes ...string) (*options, error) {
	opts, err := resolveWithAgent(c.settings, scopes)
	if err != nil {
		return nil, err
	}
	opts.agentEnv = c.config.agentEnv
	opts.spriteToken = c.config.spriteToken

	if opts.reviewer, err = reviewerFor(opts, c.settings, append(scopes, string(phaseReview))); opts.reviewer != nil {
		opts.reviewer.spriteToken = c.config.spriteToken
		opts.reviewer.isFenced = opts.reviewer.wantsFence(opts.reviewer.skipsPrompts())
	}
	opts.isFenced = opts.wantsFence(opts.skipsPrompts() || opts.reviewer != nil && opts.reviewer.skipsPrompts())
	return opts, err
}

func (c *cli) newBudget() (*budget, error) {
	return newBudget(c.ctx, c.stop, c.repo, c.opts.budgetOptions, c.opts.dryRun)
}

// reported is an exit status, other than 0, whose cause the user has been told.
type reported int

func (r reported) Error() string { return fmt.Sprint("exit status ", int(r)) }

func exitWith(status int) error {
	if status == 0 {
		return nil
	}
	return reported(status)
}

// sandboxWords are the words that belong to a -sandbox before them.
var sandboxWords = []string{"fence", "docker", "sprite", "none"}

// parseArgs separates settings from words.
func parseArgs(args []string) (settings []setting, words []string, err error) {
	const dashedText = `^-+\s` // a prompt that starts with a list item or front matter
	flags := defaultOptions().commandLineFlags()
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		switch {
		case arg == "--":
			for _, word := range args {
				settings = append(settings, setting{name: "args", value: word})
			}
			return settings, words, nil
		case arg == "sprite" && len(words) == 0: // The rest is for the sprite CLI.
			return settings, append([]string{arg}, args...), nil
		case len(args) == 0 && slices.Equal(words, []string{"help"}): // Here a flag is the word to explain.
			words = append(words, arg)
		case arg == "-" || !strings.HasPrefix(arg, "-") || re(dashedText).MatchString(arg):
			words = append(words, arg)
		default:
			var s setting
			if s, args, err = parseFlag(flags, arg, args); err != nil {
				return nil, nil, err
			}
			settings = append(settings, s)
		}
	}
	return settings, words, nil
}

// parseFlag reads one flag, and returns the arguments that are left after its value.
func parseFlag(flags []option, arg string, args []string) (setting, []string, error) {
	arg = re(`^-([nj])(\d+)$`).ReplaceAllString(arg, "-$1=$2") // as in make -j4
	name, value, joined := strings.Cut(strings.TrimPrefix(arg[1:], "-"), "=")
	f, known := findFlag(flags, name)
	if !known {
		hint := suggest(name, flagNames(flags), "-%s", "ralph help lists them; flags for the agent go after --")
		return setting{}, nil, usagef("unknown flag -%s\nhint: %s", name, hint)
	}

	bareSandbox := name == "sandbox" && !slices.Contains(sandboxWords, first(args))
	switch {
	case joined:
	case f.arg == "" || bareSandbox:
		value = "true"
	case len(args) == 0:
		return setting{}, nil, usagef("-%s needs a value\nhint: -%[1]s %s", name, f.arg)
	default:
		value = args[0]
		args = args[1:]
	}
	return setting{name: f.name(), value: value}, args, nil
}

var stopSignals = map[syscall.Signal]string{
	syscall.SIGHUP:  "a hang-up (SIGHUP)",
	syscall.SIGINT:  "Ctrl-C (SIGINT)",
	syscall.SIGQUIT: "SIGQUIT",
	syscall.SIGTERM: "SIGTERM",
}

// watchSignals stops the run at the first signal, and hurries at the second.
func watchSignals(stop context.CancelCauseFunc) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTSTP)
	for sig := range stopSignals {
		// Asking for SIGHUP would undo nohup.
		if sig != syscall.SIGHUP || !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	// This turns a closed pipe into a write error, so that ralph can clean up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	go func() {
		received := 0
		for s := range signals {
			sig := s.(syscall.Signal)
			if sig == syscall.SIGTSTP {
				suspend(console.clear)
				continue
			}
			stop(interruptedBy(sig, "by "+stopSignals[sig]))
			received++
			if received == 2 {
				close(hurry)
				// If the second signal does not end the run in time, the keepers are left to clean up.
				time.AfterFunc(3*time.Second, func() { os.Exit(exitStopped) })
			}
		}
	}()
}

var version string // set by release.sh

func printVersion(c *cli) error {
	if version == "" {
		version = builtCommit(c.ctx)
	}
	return printData("ralph " + version + "\n")
}

// builtCommit is the commit that Go recorded in the binary. Go records none for go run, with -buildvcs=false,
// or in a linked worktree, so then it is the one that the source folder was at when the binary was written.
func builtCommit(ctx context.Context) string {
	stamp := map[string]string{}
	info, _ := debug.ReadBuildInfo()
	for _, s := range info.Settings {
		stamp[s.Key] = s.Value
	}
	if stamp["vcs.modified"] == "true" {
		return fmt.Sprintf("%.12s-dirty", stamp["vcs.revision"])
	}
	if commit := stamp["vcs.revision"]; commit != "" {
		return fmt.Sprintf("%.12s", commit)
	}

	_, file, _, _ := runtime.Caller(0)
	source := filepath.Dir(file)
	if binary, err := os.Executable(); err == nil && filepath.IsAbs(source) {
		then := fmt.Sprintf("HEAD@{%d}", modTime(binary).Unix())
		commit, err := (&repo{top: source}).host(ctx, "", "--git-dir=.git", "rev-parse", "--short=12", then)
		if err == nil {
			return commit + " (from the reflog of " + source + ")"
		}
	}
	return "(commit unknown: build it in a clone, with -buildvcs=true)"
}
