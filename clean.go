package main

// ralph cancel and ralph clean, which end a run and clear up after it.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

func cancelCommand(c *cli) error {
	pid := holder(c.repo.top)
	if pid == 0 {
		c.out.say("nothing is running here")
		return nil
	}
	if c.opts.dryRun {
		c.out.say("would stop pid %d", pid)
		return nil
	}

	// The request is written again and again, because the agent may delete it.
	request := encode(cancellation{time.Now(), c.opts.after}, "")
	for start := time.Now(); holder(c.repo.top) != 0; {
		if err := cmp.Or(privateDir(c.repo.own("")), writeFile(c.repo.own("cancel"), request, 0o600)); err != nil {
			return err
		}
		if c.opts.after {
			c.out.say("pid %d will stop after this iteration", pid)
			return nil
		}
		if time.Since(start) > time.Minute {
			return fmt.Errorf("pid %d has not stopped yet\nhint: if it is suspended, kill -CONT %[1]d", pid)
		}
		if !sleepUntil(c.ctx, time.Now().Add(50*time.Millisecond)) {
			return context.Cause(c.ctx)
		}
	}
	c.out.say("stopped pid %d", pid)
	return nil
}

// cleanCommand removes ralph's own files, and nothing that anybody has edited.
func cleanCommand(c *cli) error {
	if pid := holder(c.repo.top); pid != 0 {
		return fmt.Errorf("%w here (pid %d)\nhint: ralph cancel stops it", errHeld, pid)
	}
	removable := removablePaths(c)
	for _, path := range slices.Sorted(maps.Keys(removable)) {
		if path == "." || !exists(path) {
			continue
		}
		if !removable[path] {
			c.out.say("spared %s, which is edited or not ralph's", path)
			continue
		}
		if c.opts.dryRun {
			c.out.say("would remove %s", path)
			continue
		}
		if err := os.RemoveAll(path); err != nil {
			return err
		}
		c.out.say("removed %s", path)

		// Rmdir fails at the first folder above it that holds something.
		for dir := filepath.Dir(path); dir != "." && syscall.Rmdir(dir) == nil; {
			dir = filepath.Dir(dir)
		}
	}
	return nil
}

// removablePaths gives each path that clean considers, and whether it may go.
func removablePaths(c *cli) map[string]bool {
	amackillopState := c.repo.top + "/.ralph/state.toml"
	removable := map[string]bool{
		relative(c.repo.own("")):  true,
		relative(amackillopState): true,
	}
	if !c.opts.all {
		return removable
	}
	removable[relative(usualInputs(c).anyList(c.opts))] = false

	sums := readInitSums(c)
	for _, s := range allStarters(c) {
		removable[s.path] = !s.edited(sums)
	}

	// The PRD stays, and so must the file that keeps it out of git.
	if exists(".ralph/prd.json") {
		removable[".ralph/.gitignore"] = false
	}
	return removable
}
