package main

// The commands that run the loop in the user's own work tree.

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A mode is what ralph loop is asked for. With none, the prompt decides.
type mode string

const (
	modePlan  mode = "plan"
	modeBuild mode = "build"
)

func loopCommand(c *cli) error  { return runLoop(c, mode(first(c.words))) }
func buildCommand(c *cli) error { return runLoop(c, modeBuild) }

func planCommand(c *cli) error {
	if len(c.words) > 0 {
		return phaseCommand(phasePlan)(c)
	}
	return runLoop(c, modePlan)
}

func runLoop(c *cli, asked mode) error {
	if err := c.settle("loop", string(cmp.Or(asked, modeBuild))); err != nil {
		return err
	}
	// The clock starts before stdin is read, since that may never end.
	budget, err := newBudget(c.ctx, c.stop, c.repo, c.opts)
	if err != nil {
		return err
	}
	defer budget.close()

	p, isFound := choosePrompt(c, asked)
	if !isFound && c.backlogDir() != "" {
		return workBacklog(c, order{})
	}
	if !isFound {
		return usagef("no prompt: there is no PROMPT.md or task list here, and nothing on stdin\n" +
			"hint: name a file, or start with ralph init")
	}

	// A prompt can bring settings of its own.
	m := cmp.Or(asked, modeBuild)
	if filepath.Base(p.path) == "PROMPT_plan.md" {
		m = modePlan
	}
	limited := c.opts.flagged("n") != "" || c.opts.flagged("unlimited") != ""
	if filepath.Base(p.path) == "AGENT_PROMPT.md" && os.Getenv("RUN_MODE") == "once" && !limited {
		c.settings = append(c.settings, setting{name: "n", value: "1", origin: "RUN_MODE"})
	}
	if err := c.settle("loop", string(m)); err != nil {
		return err
	}
	budget.allow(c.opts.maxTime)

	if m == modePlan {
		g := stepGoal(c.opts, phasePlan, p)
		g.idleIsDone = true
		return follow(c, budget, g, c.opts.tasks)
	}
	if err := refuseBlindStrict(c.opts); err != nil {
		return err
	}
	return follow(c, budget, codeGoal(c.opts, p), c.opts.tasks)
}

func refuseBlindStrict(opts *options) error {
	if opts.strict && isUnchecked(opts) {
		return usagef("-strict has nothing to go by\nhint: add -check, -until or -review")
	}
	return nil
}

// choosePrompt reports false if there is nothing to work from.
func choosePrompt(c *cli, asked mode) (prompt, bool) {
	inFile := func(path string) prompt { return filePrompt(c.ctx, path, c.repo.top, c.opts, c.out) }
	if asked == "" && c.opts.flagged("prompt") == "" && stdinIsPiped() {
		piped := inFile("-")
		if _, err := piped.read(); !errors.Is(err, errEmpty) {
			return piped, true
		}
	}
	path := c.opts.prompt
	if path == "" && asked == "" {
		path = usualPrompt(c.opts)
	} else if path == "" {
		path = firstExisting("PROMPT_" + string(asked) + ".md")
	}
	if path != "" {
		return inFile(path), true
	}
	return builtInPrompt(string(cmp.Or(asked, modeBuild)), c.opts), asked != "" || listPath(c.opts) != ""
}

func criticCommand(c *cli) error {
	budget, err := newBudget(c.ctx, c.stop, c.repo, c.opts)
	if err != nil {
		return err
	}
	defer budget.close()
	p := builtInPrompt("critic", c.opts)
	if path := cmp.Or(c.opts.prompt, firstExisting("critic.md")); path != "" {
		p = filePrompt(c.ctx, path, c.repo.top, c.opts, c.out)
	}
	reviewed := resultGate("the review is finished", func(t *turn) string {
		if t.worked() {
			return ""
		}
		return "the review was not finished"
	})
	return follow(c, budget, stepGoal(c.opts, phaseCritic, p, reviewed), cmp.Or(c.opts.tasks, listPath(c.opts)))
}

// follow finds a goal's task list, goes to its branch, and runs the loop. tasks is as for -tasks.
func follow(c *cli, budget *budget, g goal, tasks string) error {
	text, err := g.prompt.read()
	if err != nil {
		return err
	}
	g.list = placeList(tasks, g.prompt, text)
	g.watch = g.list.paths
	if g.phase == phasePlan {
		g.watch = slices.Concat(g.watch, usualLists())
	}
	if g.phase == phasePlan || tasks == "none" {
		g.list = listPlace{} // A plan is free to write any list, and to rewrite it.
	}

	var prd *taskList
	if list, err := readTasks(findList(g.list.paths)); err == nil {
		if g.prompt.path == "-" && !g.list.required && list.progress().finished() {
			c.out.say("ignoring %s, which is finished", relative(list.path))
			g.list = listPlace{}
		} else if g.writesCode && !list.markdown {
			prd = list
		}
	}
	if prd != nil {
		if g.branch == "" && c.repo.isGit() {
			g.branch = prd.branch
		}
		if !c.opts.dryRun {
			g.list.onChange = func(text string) { writeFile(copyPath(c.repo, prd.path), []byte(text), 0o600) }
		}
		if err := leftBehind(c.repo, prd, g.branch); err != nil {
			return err
		}
	}

	word := first(strings.Fields(c.opts.agent))
	if p, known := presetFor(word); known && p.name == word && word != c.opts.agent {
		c.out.warn("%s runs as a plain command; for the preset, write -agent %s and put its flags after --",
			quote(c.opts.agent), word)
	}
	return runHere(c, budget, g, func() error {
		if err := switchBranch(c, g.branch); err != nil || prd == nil {
			return err
		}
		return startFeature(c, prd)
	})
}

func switchBranch(c *cli, branch string) error {
	if branch == "" {
		return nil
	}
	current, _ := c.repo.git("branch", "--show-current")
	if err := c.repo.switchTo(branch); err != nil || current == branch {
		return err
	}
	c.out.say("switched from %s to the branch %s", cmp.Or(current, "a detached HEAD"), branch)
	return nil
}

// runHere runs one loop in the user's own work tree. prepare runs under the lock.
func runHere(c *cli, budget *budget, g goal, prepare func() error) (err error) {
	ws := &workspace{dir: cwd(), repo: c.repo, out: c.out, budget: budget, baselineFile: baselineFile(c.repo, cwd())}
	if c.opts.dryRun {
		if ws.baseline, err = checkoutBaseline(c.repo, ws.baselineFile, c.out); err != nil {
			return err
		}
		return newLoop(ws, c.opts, g).dryRun()
	}
	if _, err := agentsFor(c.opts); err != nil {
		return err
	}
	lock, err := loopSlot.take(c.repo.top)
	if err != nil {
		return err
	}
	defer lock.Close()
	configGuard, err := guardConfig(c)
	if err != nil {
		return err
	}
	if ws.baseline, err = checkoutBaseline(c.repo, ws.baselineFile, c.out); err != nil {
		return err
	}
	if c.opts.accept {
		ws.baseline.accept()
	}
	if ws.journal, err = openJournal(c.repo, "", c.out); err != nil {
		return err
	}
	defer ws.journal.close()
	if err := prepare(); err != nil {
		return err
	}
	if err := configGuard.begin(); err != nil {
		return err
	}
	defer configGuard.end()
	return exitWith(ws.pursue(c.ctx, c.opts, g, true).exit)
}
