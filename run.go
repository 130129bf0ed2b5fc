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

// A loopMode is what ralph loop is asked for. With none, the prompt decides.
type loopMode string

const (
	modePlan  loopMode = "plan"
	modeBuild loopMode = "build"
)

func loopCommand(c *cli) error  { return runLoop(c, loopMode(first(c.words))) }
func buildCommand(c *cli) error { return runLoop(c, modeBuild) }

func planCommand(c *cli) error {
	if len(c.words) > 0 {
		return phaseCommand(phasePlan)(c)
	}
	return runLoop(c, modePlan)
}

func runLoop(c *cli, asked loopMode) error {
	if err := c.settle("loop", string(cmp.Or(asked, modeBuild))); err != nil {
		return err
	}
	// The clock starts before stdin is read, since that may never end.
	budget, err := c.newBudget()
	if err != nil {
		return err
	}
	defer budget.close()

	in := inputsOfRun(c, asked)
	if in.backlog {
		in.tellPassedOver(c.out)
		return workBacklog(c, order{})
	}
	if in.refusal != nil && asked != modePlan {
		return in.refusal
	}
	p := in.prompt
	if p.name == "" {
		in.tellPassedOver(c.out)
		return usagef("no prompt: there is no PROMPT.md or task list here, and nothing on stdin\n" +
			"hint: name a prompt file, or a list with -tasks FILE, or start with ralph init")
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
		g.replans = true
		// A plan is free to write any list, and to rewrite it, so it follows none.
		g.watch = slices.Concat(filesToWatch(c, in), usualLists())
		return runGoal(c, budget, g)
	}
	if err := checkJudges(c.opts); err != nil {
		return err
	}
	g := codeGoal(c.opts, p)
	g.explain = in.explain
	g.list = in.place
	g.watch = filesToWatch(c, in)
	return runGoal(c, budget, g)
}

// inputsOfRun are the usual inputs, unless an argument's text or stdin is the prompt. Either is new work, with no file.
func inputsOfRun(c *cli, asked loopMode) *inputs {
	if c.promptText != "" {
		p := fixedPrompt("argument", c.promptText+"\n")
		p.path = "-"
		return findInputs(c, asked, p)
	}
	if c.opts.flagged("prompt") == "" && asked == "" && stdinIsPiped() {
		piped := promptIn(c, "-")
		if _, err := piped.read(); !errors.Is(err, errEmpty) {
			return findInputs(c, asked, piped)
		}
	}
	return findInputs(c, asked, promptIn(c, c.opts.prompt))
}

// filesToWatch are the lists whose changes count even if git ignores them. Each costs
// every iteration a look, so of the other files that the prompt names only a few are.
func filesToWatch(c *cli, in *inputs) []string {
	isNamed := func(path string) bool { return slices.Contains(in.place.named, path) }
	checklists := slices.Concat(keepIf(in.otherLists, isNamed), keepIf(in.place.named, soundsLikeList))

	paths := slices.Concat(in.listPaths, atMost(20, distinct(checklists)))
	paths = keepIf(paths, func(path string) bool { return canReach(c, path) })
	if in.list != "" {
		paths = append(paths, in.list)
	}
	return distinct(paths)
}

// checkJudges refuses a check or a reviewer that cannot work.
func checkJudges(opts *options) error {
	if err := opts.refuseInfallible(); err != nil || opts.reviewer == nil {
		return err
	}
	_, err := agentsFor(opts.reviewer)
	return err
}

func criticCommand(c *cli) error {
	budget, err := c.newBudget()
	if err != nil {
		return err
	}
	defer budget.close()

	p := builtInPrompt("critic", c.opts)
	if path := cmp.Or(c.opts.prompt, firstExisting("critic.md")); path != "" {
		p = promptIn(c, path)
	}
	reviewed := resultGate("the review is finished", func(t *turn) string {
		if t.worked() {
			return ""
		}
		return "the review was not finished"
	})
	g := stepGoal(c.opts, phaseCritic, p, reviewed)
	if path := usualInputs(c).anyList(c.opts); path != "" {
		g.list = requiredList(path)
	} else if c.opts.tasks != "none" {
		g.list = listPlace{paths: usualLists()}
	}
	g.watch = g.list.paths
	return runGoal(c, budget, g)
}

// runGoal goes to the branch that a goal's list names, and runs the loop.
func runGoal(c *cli, budget *budget, g goal) error {
	if _, err := g.prompt.read(); err != nil {
		return err
	}
	prd, err := readTasks(g.list.find())
	isPRD := err == nil && g.writesCode && !prd.markdown
	if isPRD {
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

	if word, _, hasMore := strings.Cut(c.opts.agent, " "); hasMore && slices.Contains(presetNames(), word) {
		c.out.warn("%s runs as a plain command, with no review or fence; for the preset, "+
			"write -agent %s and put its flags after --", quote(c.opts.agent), word)
	}
	return runHere(c, budget, g, func() error {
		before := c.repo.currentBranch()
		if err := c.repo.switchTo(g.branch); err != nil {
			return err
		}
		if g.branch != "" && g.branch != before {
			c.out.say("switched to the branch %s", g.branch)
		}
		if !isPRD {
			return nil
		}
		return startFeature(c, prd)
	})
}

// runHere runs one loop in the user's own work tree. prepare runs under the lock.
func runHere(c *cli, budget *budget, g goal, prepare func() error) (err error) {
	r := c.repo
	ws := &workspace{
		dir:         cwd(),
		configFiles: configFiles(r),
		accept:      c.opts.accept,
		repo:        r,
		out:         c.out,
		budget:      budget,
	}
	if c.opts.dryRun {
		record, err := lastJobIn(r, ws.dir, g.branch)
		if err != nil && !ws.accept {
			return err
		}
		ws.job = &job{jobRecord: record, repo: r, dir: ws.dir}
		return newLoop(ws, c.opts, g).dryRun()
	}

	if _, err := agentsFor(c.opts); err != nil {
		return err
	}
	if g.commit && r.isGit() {
		if err := r.canCommit(); err != nil {
			return err
		}
	}
	lock, err := loopSlot.take(r.top)
	if err != nil {
		return err
	}
	defer lock.Close()
	old := oldCheckout(r, ws.dir) // This is read first, because the journal writes over some of its files.
	if ws.journal, err = openJournal(r, "", c.out); err != nil {
		return err
	}
	defer ws.journal.close()

	// The branch that prepare goes to may have a config of its own.
	before := r.currentBranch()
	if err := refuseAgentsConfig(c, before); err != nil {
		return err
	}
	if err := prepare(); err != nil {
		return err
	}
	branch := cmp.Or(g.branch, before)
	if branch != before {
		if err := refuseAgentsConfig(c, branch); err != nil {
			return err
		}
	}

	if ws.job, err = openJob(r, ws.dir, keyOf(r, ws.dir, branch), ws.accept); err != nil {
		return err
	}
	ws.job.old = old
	g.papers = writtenByInit(c)
	return exitWith(ws.pursue(c.ctx, c.opts, g, true).exit)
}
