package main

// ralph cancel and ralph clean, which end a run and clear up after it.

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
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
	amackillopState := c.repo.top + "/.ralph/state.toml"
	paths := []string{relative(c.repo.own("")), relative(amackillopState)}
	if c.opts.all {
		sums := readInitSums(c)
		for _, s := range allStarters(c) {
			hidesPRD := s.path == ".ralph/.gitignore" && exists(".ralph/prd.json") // The PRD stays out of git.
			if !s.edited(sums) && !hidesPRD {
				paths = append(paths, s.path)
			}
		}
	}

	for _, path := range distinct(paths) {
		if path == "." || !exists(path) {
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
