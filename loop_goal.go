package main

// The uses of the loop in the user's own tree: building, planning and the
// critic. Each finds its prompt and says what "done" means.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// A phaseName is also a command, a table in ralph.toml and $RALPH_PHASE. Building has none.
type phaseName string

const (
	phaseCritic    phaseName = "critic"
	phasePRD       phaseName = "prd"
	phaseResearch  phaseName = "research"
	phasePlan      phaseName = "plan"
	phaseImplement phaseName = "implement"
	phaseCritique  phaseName = "critique"
	phasePR        phaseName = "pr"
	phaseComplete  phaseName = "complete"
)

// fixed is a goal whose prompt never changes.
func fixed(name, text string) goal {
	return goal{name: name, prompt: func() (string, error) { return text, nil }}
}

func (c *cli) builtInGoal(name string) goal {
	return fixed("built-in "+name, strings.ReplaceAll(builtIn(name), completeSignal, chooseSignals(c.opts.signal, "").complete[0]))
}

var errEmpty = errors.New("is empty")

// fromFile is a goal whose prompt is a file, or stdin for "-".
func (c *cli) fromFile(path string) goal {
	name := either(path == "-", "stdin", path)
	read := func() (string, error) {
		data, err := c.readInput(path)
		text := string(fromUTF16(data))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return "", fmt.Errorf("no prompt file %s\nhint: ralph init writes one", path)
		case err == nil && strings.Trim(text, " \t\r\n\ufeff") == "":
			return "", fmt.Errorf("the prompt %s%s %w\nhint: write down what the agent is to do", when(path == "-", "on "), name, errEmpty)
		}
		return text, cmp.Or(err, trusted(c.opts, path, c.repo.top))
	}
	if isStream(path) {
		read = sync.OnceValues(read)
	}
	return goal{name: name, prompt: read}
}

// isStream reports whether path is "-" or a named pipe, which can be read only once.
func isStream(path string) bool {
	info, err := os.Stat(path)
	return path == "-" || err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

// readInput reads a file or a stream. Ctrl-C ends the wait for a stream.
func (c *cli) readInput(path string) ([]byte, error) {
	if !isStream(path) {
		return readFile(path)
	}
	var data []byte
	var err error
	ctx, finished := context.WithCancel(c.ctx)
	go func() {
		defer finished()
		f := os.Stdin
		if path != "-" {
			f, _ = os.Open(path)
		}
		data, err = readAll(path, f)
	}()
	console.stdinUsed = true
	if sleepUntil(ctx, time.Now().Add(time.Second)) {
		c.out.say("waiting for the end of stdin; name a file, or use </dev/null, if nothing is coming")
	}
	<-ctx.Done()
	if c.ctx.Err() != nil {
		return nil, context.Cause(c.ctx)
	}
	return data, err
}

func stdinIsPiped() bool {
	info, err := os.Stdin.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice == 0
}

// usualPrompt is the prompt file that this project has, if any.
func (c *cli) usualPrompt() string {
	paths := []string{"PROMPT.md", "PROMPT_build.md", "prompt.md", "AGENT_PROMPT.md", ".ralph/PROMPT.md", "scripts/ralph/prompt.md"}
	p, _ := presetFor(c.opts.agent)
	for _, dir := range []string{"", "scripts/ralph/"} {
		if p.name == "claude" && exists(dir+"ralph.sh") && exists(dir+"prd.json") {
			paths = slices.Insert(paths, slices.Index(paths, dir+"prompt.md"), dir+"CLAUDE.md")
		}
	}
	return firstExisting(paths...)
}

// usualLists are the places of a list that no prompt of the user's points to.
func usualLists() []string { return mentioned(strings.Join(listNames, " "), "scripts/ralph") }

// listPath is the list that a run here would follow, or else any that there is.
func (c *cli) listPath() string {
	if c.opts.tasks != "" {
		return when(c.opts.tasks != "none", c.opts.tasks)
	}
	path := cmp.Or(c.opts.prompt, c.usualPrompt())
	text, _ := readText(path)
	return cmp.Or(findList(mentioned(text, filepath.Dir(path))), findList(usualLists()))
}

func (c *cli) plan() error {
	if len(c.words) > 0 {
		return c.runBacklog()
	}
	return c.loop()
}

// loop is ralph with no command, and loop, plan and build.
func (c *cli) loop() error {
	mode, path := either(c.name == "loop", first(c.words), c.name), c.opts.prompt
	piped := c.fromFile("-")
	if mode == "" && path == "" {
		path = c.usualPrompt()
		if stdinIsPiped() {
			_, err := piped.prompt()
			path = either(errors.Is(err, errEmpty), path, "-")
		}
	}
	if filepath.Base(path) == "AGENT_PROMPT.md" && os.Getenv("RUN_MODE") == "once" && c.opts.flagged("n")+c.opts.flagged("unlimited") == "" {
		c.settings = append(c.settings, setting{name: "n", value: "1", origin: "RUN_MODE"})
	}
	if err := c.configure("loop", cmp.Or(mode, "build")); err != nil {
		return err
	}
	if path != "-" {
		path = cmp.Or(c.opts.prompt, path, when(mode != "", firstExisting("PROMPT_"+mode+".md")))
	}
	if mode != "plan" && filepath.Base(path) == "PROMPT_plan.md" { // named as the prompt, by a flag or by the config
		mode = "plan"
		if err := c.configure("loop", mode); err != nil {
			return err
		}
	}
	var g goal
	switch {
	case path == "-":
		g = piped
	case path != "":
		g = c.fromFile(path)
	case mode != "" || c.listPath() != "":
		g = c.builtInGoal(cmp.Or(mode, "build"))
	case c.backlogDir() != "":
		c.name = "run"
		return c.runBacklog()
	default:
		return usagef("no prompt: there is no PROMPT.md or task list here, and nothing on stdin\nhint: name a file, or start with ralph init")
	}
	if mode == "plan" {
		g.phase, g.ungated, g.planning = phasePlan, true, true
	}
	return c.follow(g, path)
}

// follow finds a goal's task list, goes to its branch, and runs the loop.
func (c *cli) follow(g goal, promptPath string) error {
	text, err := g.prompt()
	if err != nil {
		return err
	}
	g.watch = mentioned(decodeText([]byte(text)), filepath.Dir(promptPath))
	switch {
	case c.opts.tasks != "" && c.opts.tasks != "none":
		g.watch, g.list.required = []string{absolute(c.opts.tasks)}, true
	case promptPath == "":
		g.watch = usualLists()
	}
	if g.planning {
		g.watch, g.list.required = slices.Concat(g.watch, usualLists()), false
	} else if c.opts.tasks != "none" {
		g.list.places = g.watch
	}
	list, err := readTasks(findList(g.list.places))
	switch {
	case err != nil:
	case promptPath == "-" && !g.list.required && list.progress().finished():
		c.out.say("ignoring %s, which is finished", relative(list.path))
		g.list.places = nil
	case !list.markdown && !g.ungated:
		c.opts.branch = cmp.Or(c.opts.branch, when(c.repo.isGit(), list.branch))
		g.list.keep = func(text string) { writeFile(c.copyPath(list.path), []byte(text), 0o600) }
		if err := c.leftBehind(list); err != nil {
			return err
		}
	}
	word := first(strings.Fields(c.opts.agent))
	if p, known := presetFor(word); known && p.name == word && word != c.opts.agent {
		c.out.warn("%s runs as a plain command; for the preset, write -agent %s and put its flags after --", quote(c.opts.agent), word)
	}
	return c.runHere(g, func() error {
		if err := c.repo.switchTo(c.opts.branch); err != nil || g.list.keep == nil {
			return err
		}
		return c.startFeature(list)
	})
}

// runHere runs one loop in the user's own work tree. prepare runs under the lock.
func (c *cli) runHere(g goal, prepare func() error) error {
	w := &workspace{dir: cwd(), repo: c.repo, out: c.out}
	if c.opts.dryRun {
		return w.newLoop(c.opts, g).dryRun()
	}
	if _, err := c.opts.validate(); err != nil {
		return err
	}
	lock, err := loopSlot.take(c.repo.top)
	if err != nil {
		return err
	}
	defer lock.Close()
	if w.store, err = openStore(c.repo, "", c.out); err != nil {
		return err
	}
	w.budget = c.newBudget()
	if err := prepare(); err != nil {
		return err
	}
	return reported(w.pursue(c.ctx, c.opts, g, true).exit)
}

func (c *cli) critic() error {
	g, path := c.builtInGoal("critic"), cmp.Or(c.opts.prompt, firstExisting("critic.md"))
	if path != "" {
		g = c.fromFile(path)
	}
	c.opts.tasks = cmp.Or(c.opts.tasks, c.listPath())
	g.phase, g.ungated = phaseCritic, true
	g.test = func(t *turn) string { return when(!t.worked(), "the review was not finished") }
	return c.follow(g, path)
}
