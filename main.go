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
	ctx      context.Context
	stop     context.CancelCauseFunc
	name     string // the command's
	words    []string
	settings []setting
	o        *options
	out      *printer
	repo     *repo
}

type command struct {
	name, args string
	run        func(*cli) error
	help       string
}

func commands() []command {
	return []command{
		{"loop", "[plan|build]", (*cli).loop, "the loop, on PROMPT_plan.md or PROMPT_build.md or the built-in one"},
		{"plan", "[ID]", (*cli).plan, "loop plan; with an id, that item's plan phase"},
		{"build", "", (*cli).loop, "loop build"},
		{"critic", "", (*cli).critic, "one review pass, which adds what it finds to the task list"},
		{"prd", "[FILE]", (*cli).prd, "turn requirements into a prd.json"},
		{"init", "[plan|prd|todo|backlog]", (*cli).init, "write starter files"},
		{"prompt", "[NAME]", (*cli).prompt, "print a built-in prompt, or their names"},
		{"tasks", "[FILE]", (*cli).tasks, "print the task list as ralph reads it"},
		{"status", "", (*cli).status, "the run, the list and the backlog"},
		{"cancel", "", (*cli).cancel, "stop the run"},
		{"revert", "", (*cli).revert, "undo ralph's last commits with new ones"},
		{"clean", "", (*cli).clean, "remove ralph's own files"},
		{"doctor", "", (*cli).doctor, "find problems, each with its remedy"},
		{"ideas", "", (*cli).ideas, "add the ideas on stdin to the backlog"},
		{"run", "[ID]", (*cli).runBacklog, "take every ready item, or one, to a pull request"},
		{"next", "", (*cli).runBacklog, "take the next ready item"},
		{"research", "ID", (*cli).runBacklog, "one phase: write research.md"},
		{"implement", "ID", (*cli).runBacklog, "one phase: build the stories"},
		{"critique", "ID", (*cli).runBacklog, "one phase: review the diff"},
		{"pr", "ID", (*cli).runBacklog, "one phase: open the pull request"},
		{"complete", "ID", (*cli).runBacklog, "one phase: mark it done once merged, and tidy up"},
		{"image", "", (*cli).image, "build the Docker image"},
		{"sprite", "VERB...", (*cli).sprite, "list, start, exec, pull, kill or attach to a lasting Sprite"},
		{"help", "[WORD]", (*cli).help, "all commands, flags and exit codes"},
	}
}

func commandNames() (names []string) {
	for _, c := range commands() {
		names = append(names, c.name)
	}
	return names
}

func isCommand(word string) bool { return slices.Contains(commandNames(), word) }

// A usageError means that nothing ran.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// hinted adds the way out to an error, if there is one.
func hinted(err error, hint string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w\nhint: %s", err, hint)
}

// reported is an exit status whose cause the user has been told.
type reported int

func (r reported) Error() string { return fmt.Sprint("exit status ", int(r)) }

func run(args []string) int {
	if len(args) == 1 && args[0] == "__keep" {
		return keep()
	} else if len(args) == 1 && args[0] == "__relay" {
		return relay()
	}
	c := &cli{o: defaults()}
	c.out = &printer{o: c.o}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	console.stop = c.stop
	err := c.dispatch(args)
	console.show("status", nil)
	for _, k := range idle {
		k.close()
	}
	if status := reported(0); err == nil || errors.As(err, &status) {
		return int(status)
	} else if c.out.fail(cmp.Or(context.Cause(c.ctx), err)); errors.As(err, &usageError{}) {
		return 2
	}
	stop := halt{broke, 1, err.Error()}
	if errors.As(cmp.Or(context.Cause(c.ctx), err), &stop); c.o.json && oneOf(c.name, "loop plan build critic prd run next") {
		console.write(os.Stdout, encode(stopEvent{header{Event: "stop", Time: stamp(time.Now())},
			result{Reason: stop.reason, Exit: &stop.exit, Detail: stop.detail}}, ""))
	}
	return stop.exit
}

func (c *cli) dispatch(args []string) (err error) {
	if c.settings, c.words, err = parseArgs(args); err != nil {
		return err
	}
	given, err := resolve(c.settings)
	if err != nil {
		return err
	}
	*c.o = *given
	if c.o.version {
		info, _ := debug.ReadBuildInfo()
		return c.print("ralph " + cmp.Or(version, info.Main.Version) + "\n")
	} else if c.o.help {
		return c.print(usage)
	}
	cmd, err := c.choose()
	if err != nil {
		return err
	} else if cmd.name == "help" {
		return c.help()
	}
	if c.o.dir != "" {
		if c.name == "init" && !c.o.dryRun {
			os.MkdirAll(c.o.dir, 0o755)
		}
		if err := os.Chdir(c.o.dir); err != nil {
			return fmt.Errorf("%w\nhint: -C takes a folder that exists", err)
		}
	}
	if c.name != "sprite" {
		watchSignals(c.stop)
	}
	if c.repo, err = findRepo(cwd()); err != nil {
		return err
	}
	// A broken config must not keep people from looking at a run, or stopping it.
	if err := c.load(); err != nil && !oneOf(c.name, "status cancel doctor clean init prompt sprite") {
		return err
	}
	for _, name := range []string{"network", "memory", "cpus", "mount"} {
		if c.flagged(name) != "" && c.o.sandbox == noSandbox && c.flagged("no-sandbox") == "" {
			return usagef("-%s would do nothing without a sandbox\nhint: add -sandbox", name)
		}
	}
	console.open(c.o)
	return cmd.run(c)
}

// choose finds the command, and checks that the words and flags suit it.
func (c *cli) choose() (command, error) {
	cmd := commands()[0]
	if len(c.words) > 0 && isCommand(c.words[0]) {
		cmd, c.words = commands()[slices.Index(commandNames(), c.words[0])], c.words[1:]
		choices := strings.Split(strings.Trim(cmd.args, "[]"), "|")
		if len(c.words) > len(strings.Fields(cmd.args)) && cmd.name != "sprite" || len(c.words) == 0 && cmd.args == "ID" ||
			len(c.words) > 0 && len(choices) > 1 && !slices.Contains(choices, c.words[0]) {
			return cmd, usagef("%s %s\nhint: ralph %[1]s %[3]s", cmd.name, either(len(c.words) == 0, "needs an id", "cannot take "+quote(c.words...)), cmd.args)
		}
	} else if err := c.bareWords(); err != nil {
		return cmd, err
	}
	c.name = cmd.name
	for _, s := range c.settings {
		if f, _ := findFlag(c.o.flags(), s.name); f.only != "" && f.only != "config" && !oneOf(c.name, f.only) {
			return cmd, usagef("-%s does not apply here\nhint: it is for ralph %s", s.name, strings.ReplaceAll(f.only, " ", ", "))
		}
	}
	return cmd, nil
}

// bareWords reads words without a command: a number is -n, and one other is the prompt.
func (c *cli) bareWords() error {
	named := c.o.prompt != ""
	for _, word := range c.words {
		switch near := nearest(word, commandNames()); {
		case re(`^\d+$`).MatchString(word):
			c.settings = append(c.settings, setting{name: "n", value: word})
		case named:
			return usagef("unexpected word %q\nhint: ralph takes one prompt file; quote a flag's value if it has spaces", word)
		case word != "-" && !strings.ContainsAny(word, "./") && !exists(filepath.Join(c.o.dir, word)):
			return usagef("%q is no command and no file\nhint: %s", word,
				either(near != "", "did you mean ralph "+near+"?", "ralph -h lists the commands; a prompt goes in a file, or on stdin"))
		default:
			named, c.settings = true, append(c.settings, setting{name: "prompt", value: word})
		}
	}
	c.words = nil
	return nil
}

func (c *cli) print(text string) error {
	console.write(os.Stdout, []byte(text))
	return nil
}

const usage = `ralph runs a coding agent in a loop until the work is verifiably done.

usage: ralph [flags] [PROMPT] [-- agent flags]
       ralph init|prd|plan|build|critic|tasks|status|cancel|revert|clean|doctor
       ralph ideas|run|next                  (a backlog, to pull requests)

  -n N         at most N iterations (20; 0 for no limit)
  -agent A     claude, codex, gemini and others by name, or any shell command
  -check CMD   not done while CMD fails; the agent gets its output
  -until CMD   a check whose passing ends the run
  -max-time D  stop after D, such as 8h; -max-cost USD likewise
  -sandbox     confine the agent in Docker or a Sprite
  -json        events on stdout; -q and -v say less and more

Exit: 0 done, 1 error, 2 usage, 3 limit, 4 stuck, 5 agent failed, 130 stopped.
"ralph help" has everything. Examples:

  ralph -n 50 -check 'make test' PROMPT_build.md
  echo 'Fix the failing tests.' | ralph -until 'go test ./...' && git push
  ralph init && ralph prd idea.txt && ralph
  ralph ideas < BACKLOG.md && ralph run -j 4
`

func (c *cli) help() error {
	var list, flags, keys string
	for _, cmd := range commands() {
		list += fmt.Sprintf("  %-29s %s\n", cmd.name+" "+cmd.args, cmd.help)
	}
	for _, f := range c.o.flags() {
		if f.only == "config" {
			keys += fmt.Sprintf("  %-29s %s\n", f.names, f.help)
		} else {
			flags += fmt.Sprintf("  %-29s %s\n", f.synopsis(), f.meaning())
		}
	}
	return c.print(fmt.Sprintf(embedded("help.txt"), list, flags, keys))
}
