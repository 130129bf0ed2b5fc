// Command ralph runs a coding agent in a loop, with a fresh context each time,
// until the work is verifiably done. loop.go is the place to start reading.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

func main() { os.Exit(runRalph(os.Args[1:])) }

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

func commandNames() (names []string) {
	for _, cmd := range commands() {
		names = append(names, cmd.name)
	}
	return names
}

func (cmd command) is(trait commandTraits) bool { return cmd.traits&trait != 0 }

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

// reported is an exit status, other than 0, whose cause the user has been told.
type reported int

func (r reported) Error() string { return fmt.Sprint("exit status ", int(r)) }

func exitWith(status int) error {
	if status == 0 {
		return nil
	}
	return reported(status)
}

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
		err = takeInitFolder(c)
	}
	return cmd, cmp.Or(err, cmd.checkUsage(c.words, c.settings))
}

// dispatch goes to the project, reads its config and runs the command.
func (c *cli) dispatch(cmd command) (err error) {
	if cmd.is(needsNoProject) {
		return cmd.run(c)
	}
	if c.opts.dryRun {
		os.Setenv("GIT_OPTIONAL_LOCKS", "0") // Or git status would refresh the index.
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

// reviewerFor gives the options of the agent that reviews, if any does. A preset reviews its own work.
// One that -review or [review] names gets none of the first agent's settings.
func reviewerFor(opts *options, all []setting, scopes []string) (*options, error) {
	ofTheAgent := []string{"agent", "model", "args", "agent-path", "fallback"}
	settings := slices.DeleteFunc(slices.Clone(all), func(s setting) bool {
		isOwn := s.scope == string(phaseReview) || strings.HasPrefix(s.scope, "agent ")
		return slices.Contains(ofTheAgent, s.name) && !isOwn
	})
	for _, s := range settings {
		if s.name == "agent" && !opts.isSet("review") {
			opts.review = s.value
		}
	}

	_, isPreset := presetFor(opts.agent)
	switch {
	case opts.review == "none", opts.review == "" && (opts.isSet("review") || !isPreset):
		return nil, nil
	case opts.review != "":
		return resolveWithAgent(append(settings, setting{name: "agent", value: opts.review}), scopes)
	}
	same, err := resolveWithAgent(all, scopes)
	if err == nil {
		same.agentEnv = opts.agentEnv
	}
	return same, err
}

// resolveWithAgent resolves twice, since only the first time shows which agent's own table applies.
func resolveWithAgent(settings []setting, scopes []string) (*options, error) {
	opts, err := resolve(settings, scopes...)
	if err != nil {
		return nil, err
	}
	agent := opts.agent
	if agent == "" {
		agent = firstInstalled()
	}
	if agent == "" && opts.sandbox != noSandbox {
		agent = presetNames()[0]
	}
	p, _ := presetFor(agent)
	if opts, err = resolve(settings, append(scopes, "agent "+p.name)...); err != nil {
		return nil, err
	}
	opts.agent = agent
	return opts, nil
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
		c.repo.guarded = true
	}
	return nil
}

func (c *cli) newBudget() (*budget, error) {
	return newBudget(c.ctx, c.stop, c.repo, c.opts.budgetOptions, c.opts.dryRun)
}
