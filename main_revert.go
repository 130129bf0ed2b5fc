package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// revert undoes the last commits that ralph recorded, all of them or none.
func (c *cli) revert() error {
	r := c.repo
	if !c.opts.dryRun { // Taking the lock makes a file.
		lock, err := loopSlot.take(r.top)
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	s, err := readState(r.own(""))
	if err != nil {
		return err
	}
	if s.Sandboxed {
		r.guarded = true
	}
	now, err := r.snapshot(c.ctx, nil)
	if err != nil {
		return err
	}
	if len(now.modified()) > 0 || r.astray(now, "") != "" {
		return errors.New("the work tree has uncommitted changes\nhint: commit or stash them first")
	}
	commits, err := commitsToRevert(r, s.Commits, c.opts.last)
	if err != nil {
		return err
	}
	if paths := ignoredInTheWay(r, commits); len(paths) > 0 {
		return fmt.Errorf("reverting would overwrite %s, which git ignores\nhint: move that away first", some(paths))
	}
	subjects, _ := r.git(append([]string{"show", "-s", "--format=%h %s"}, commits...)...)
	if c.opts.dryRun {
		c.out.say("would revert\n%s", subjects)
		return nil
	}
	if _, err := r.git(append([]string{"revert", "--no-edit", "-m", "1"}, commits...)...); err != nil {
		if !r.ok("revert", "--abort") {
			r.git("reset", "-q", "--merge", now.Head)
		}
		return fmt.Errorf("cannot revert cleanly, so nothing was changed: %s\n"+
			"hint: git revert %s lets you settle it by hand", firstLine(err), strings.Join(commits, " "))
	}
	c.out.say("reverted\n%s", subjects)
	s.Commits = slices.DeleteFunc(s.Commits, func(hash string) bool { return slices.Contains(commits, hash) })
	return s.write(r.own(""))
}

// commitsToRevert picks, newest first, the last n recorded commits that are on
// this branch and that change something.
func commitsToRevert(r *repo, recorded []string, n int) ([]string, error) {
	var commits []string
	for _, hash := range slices.Backward(recorded) {
		if len(commits) == n {
			break
		}
		if !slices.Contains(commits, hash) && r.isAncestor(hash, "HEAD") && !r.ok("diff", "--quiet", hash+"^", hash) {
			commits = append(commits, hash)
		}
	}
	if len(commits) < n {
		return nil, fmt.Errorf("ralph knows of %s of its own on this branch, not %d\n"+
			"hint: git revert undoes any commit", count(len(commits), "commit"), n)
	}
	return commits, nil
}

// ignoredInTheWay lists the ignored files that stand where the commits deleted one.
// Git would overwrite them without a word.
func ignoredInTheWay(r *repo, commits []string) (paths []string) {
	show := []string{"show", "--format=", "--name-only", "-z", "--no-renames", "--diff-filter=D", "-m"}
	deleted, _ := r.git(append(show, commits...)...)
	for _, path := range splitZ(deleted) {
		if exists(filepath.Join(r.top, path)) && r.ok("check-ignore", "-q", "./"+path) {
			paths = append(paths, path)
		}
	}
	return paths
}
