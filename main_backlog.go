package main

// The commands that work on the backlog.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

func runCommand(c *cli) error  { return workBacklog(c, order{id: first(c.words)}) }
func nextCommand(c *cli) error { return workBacklog(c, order{firstOnly: true}) }

func phaseCommand(phase phaseName) func(*cli) error {
	return func(c *cli) error { return workBacklog(c, order{id: first(c.words), phase: phase}) }
}

func workBacklog(c *cli, o order) error {
	b, err := c.openBacklog()
	if err != nil {
		return err
	}
	if err := c.settle(o.scopes(o.phase)...); err != nil {
		return err
	}
	if c.opts.merge != "" && c.opts.merge != "pr" {
		return fmt.Errorf("merge mode %q is refused: it would put unreviewed work on the base branch\n"+
			"hint: set merge_mode to \"pr\"", c.opts.merge)
	}
	if _, err := agentsFor(c.opts); err != nil && o.phase != phaseComplete {
		return err
	}
	building, err := c.optionsFor(o.scopes(phaseImplement)...)
	if err != nil {
		return err
	}
	if err := refuseBlindStrict(building); err != nil && o.phase != phaseComplete {
		return err
	}
	remote, err := openRemote(c.ctx, c.repo, c.opts)
	if err != nil {
		return err
	}
	if !c.opts.dryRun && o.phase != phaseComplete {
		if err := c.repo.canCommit(); err != nil {
			return err
		}
	}
	if !c.opts.dryRun {
		configGuard, err := guardConfig(c)
		if err != nil {
			return err
		}
		if err := configGuard.begin(); err != nil {
			return err
		}
		defer configGuard.end()
	}
	budget, err := newBudget(c.ctx, c.stop, c.repo, c.opts)
	if err != nil {
		return err
	}
	defer budget.close()
	w := &worker{
		ctx:        c.ctx,
		repo:       c.repo,
		out:        c.out,
		opts:       c.opts,
		optionsFor: c.optionsFor,
		order:      o,
		backlog:    b,
		remote:     remote,
		budget:     budget,
	}
	status, err := w.run()
	if err != nil {
		return err
	}
	return exitWith(status)
}

// examineWork is doctor's look at claims and worktrees.
func (c *cli) examineWork(b *backlog) []diagnosis {
	remote, err := openRemote(c.ctx, c.repo, c.opts)
	if err == nil && c.opts.dryRun {
		err = remote.readClaims() // Fetching would change refs.
	} else if err == nil {
		err = remote.fetch()
	}
	if err != nil {
		return []diagnosis{{topic: "backlog", problem: err}}
	}
	var all []diagnosis
	if remote.name != "" && !installed("gh") {
		problem := errors.New("without gh, finished work stays on its branch\nhint: install gh, then gh auth login")
		all = append(all, diagnosis{topic: "backlog", problem: problem})
	}
	inUse := map[string]bool{}
	for _, it := range b.items {
		inUse[it.name()] = it.State != merged
		t, foreign := remote.claimOn(it.name())
		if foreign && t.State.before(inPR) && time.Since(t.At) > staleAge {
			all = append(all, diagnosis{
				topic:   it.id,
				problem: fmt.Errorf("a stale claim: %s has not renewed it since %s", oneLine(t.Holder), stamp(t.At)),
				fix:     func() error { return remote.release(it.name(), t) },
			})
		}
	}
	entries, _ := os.ReadDir(filepath.Join(c.repo.top, worktreeDir))
	for _, entry := range entries {
		if dir := filepath.Join(c.repo.top, worktreeDir, entry.Name()); entry.IsDir() && !inUse[entry.Name()] {
			all = append(all, diagnosis{
				topic:   "worktree",
				problem: fmt.Errorf("%s is left over", relative(dir)),
				fix:     func() error { return removeWorktree(c.ctx, c.repo, dir, c.out) },
			})
		}
	}
	return all
}
