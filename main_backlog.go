package main

// The commands that work on the backlog.

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
)

func runCommand(c *cli) error { return workBacklog(c, order{id: first(c.words)}) }

func nextCommand(c *cli) error { return workBacklog(c, order{firstOnly: true}) }

func reviseCommand(c *cli) error {
	o := order{id: first(c.words), phase: phaseRevise}
	if o.id == "-" || len(c.words) > 1 && c.words[1] != "-" {
		return usagef("revise cannot take %s\nhint: ralph revise ID - reads the story for that item from stdin",
			quote(c.words...))
	}
	if len(c.words) > 1 {
		// The clock starts before stdin is read, since that may never end.
		budget, err := c.newBudget()
		if err != nil {
			return err
		}
		defer budget.close()
		data, err := readInput(c.ctx, "-", c.out)
		if err != nil {
			return err
		}
		if o.text = printable(decodeText(data)); blank(o.text) {
			return errors.New("there is nothing on stdin\nhint: pipe in what is to change, or leave out the -")
		}
	}
	return workBacklog(c, o)
}

func phaseCommand(phase phaseName) func(*cli) error {
	return func(c *cli) error { return workBacklog(c, order{id: first(c.words), phase: phase}) }
}

// workBacklog is every command that works on items.
func workBacklog(c *cli, o order) error {
	b, err := openBacklog(c)
	if err != nil {
		return err
	}
	if err := c.settle(o.scopes(o.phase)...); err != nil {
		return err
	}
	remote, err := openRemote(c.ctx, c.repo, c.opts)
	if err != nil {
		return err
	}
	building, err := c.optionsFor(o.scopes(phaseImplement)...)
	if err != nil {
		return err
	}
	if err := checkOrder(c, o, building); err != nil {
		return err
	}

	budget, err := c.newBudget()
	if err != nil {
		return err
	}
	defer budget.close()
	if o.builds() && !c.opts.dryRun && building.sandbox == noSandbox {
		report, err := keepCheckout(c, b.dir)
		if err != nil {
			return err
		}
		defer report()
	}
	w := &worker{
		ctx:        c.ctx,
		repo:       c.repo,
		out:        c.out,
		opts:       c.opts,
		optionsFor: c.optionsFor,
		order:      o,
		backlog:    b,
		remote:     remote,
		hub:        openHub(remote),
		budget:     budget,
	}
	status, err := w.run()
	if err != nil {
		return err
	}
	return exitWith(status)
}

// checkOrder refuses, before any item is claimed, what would fail or go wrong for every item.
// building are the options of the implement phase.
func checkOrder(c *cli, o order, building *options) error {
	if c.opts.merge != "" && c.opts.merge != "pr" {
		return fmt.Errorf("merge mode %q is refused: it would put unreviewed work on the base branch\n"+
			"hint: set merge_mode to \"pr\"", c.opts.merge)
	}
	if c.config.secretScan {
		return errors.New("wreckit's secret_scan is refused: ralph has no scanner, and would push what it stops\n" +
			"hint: add a scanner such as gitleaks to pr_checks.commands, and set secret_scan to false")
	}
	if o.builds() {
		_, err := agentsFor(c.opts)
		if err := cmp.Or(err, checkJudges(building)); err != nil {
			return err
		}
	}
	if c.opts.dryRun {
		return nil
	}
	if o.builds() {
		if err := cmp.Or(c.repo.canCommit(), checkHooks(c, o)); err != nil {
			return err
		}
	}
	return refuseAgentsConfig(c, c.repo.currentBranch())
}

// checkHooks refuses an order that has a phase in Docker or a Sprite, if a push from there would skip a hook.
func checkHooks(c *cli, o order) error {
	for _, p := range phases() {
		isOrdered := o.phase == "" || o.phase == p.name || o.phase == phaseRevise
		if p.loop == "" || !isOrdered {
			continue
		}
		opts, err := c.optionsFor(o.scopes(p.name)...)
		if err != nil {
			return err
		}
		if opts.sandbox != noSandbox {
			return checkPushNeedsNoHook(c.repo)
		}
	}
	return nil
}

// keepCheckout keeps a copy of the user's work while a backlog is worked, since an agent on the
// host can leave its worktree. The function that it returns says what has been lost.
func keepCheckout(c *cli, backlogDir string) (report func(), err error) {
	checkout := *c.repo
	checkout.guarded = true // An earlier run's sandbox could write in the backlog.
	s, err := findStore(&checkout)
	if err == nil {
		err = s.create()
	}
	if err != nil {
		return nil, err
	}
	lens := newLens(s)
	now, err := lens.look(c.ctx)
	if err != nil {
		return nil, err
	}

	sf := openSafe(s, c.out)
	isUsers := func(path string) bool {
		_, isBacklogs := within(backlogDir, filepath.Join(checkout.top, path))
		return !isBacklogs
	}
	return func() {
		now, _ := lens.look(c.ctx)
		for _, loss := range sf.losses(c.ctx, now, func(string) bool { return false }) {
			c.out.print(true, red, rows("lost", loss))
		}
	}, sf.keep(c.ctx, now, checkout.ignored(), isUsers, now.stashes)
}

// findBacklogDir is the backlog's folder, or "" if there is none.
func findBacklogDir(c *cli) string {
	return firstExisting(filepath.Join(c.repo.top, wreckitBacklog), filepath.Join(c.repo.top, ourBacklog))
}

func openBacklog(c *cli) (*backlog, error) {
	dir := findBacklogDir(c)
	if dir == "" {
		return nil, errors.New("there is no backlog here\nhint: ralph ideas < FILE starts one")
	}
	return readBacklog(dir), nil
}
