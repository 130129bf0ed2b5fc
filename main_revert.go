package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// revert undoes the last commits that ralph recorded, all of them or none.
func (c *cli) revert() error {
	r := c.repo
	lock, err := loopSlot.take(r.top)
	if err != nil {
		return err
	}
	defer lock.Close()
	s, err := readState(r.own(""))
	if err != nil {
		return err
	}
	r.guarded = r.guarded || s.Sandboxed
	now, err := r.snapshot(c.ctx, nil)
	if err != nil || len(now.modified()) > 0 || r.astray(now, "") != "" {
		return cmp.Or(err, errors.New("the work tree has uncommitted changes\nhint: commit or stash them first"))
	}
	var commits []string
	for _, hash := range slices.Backward(s.Commits) {
		if len(commits) < c.opts.last && !slices.Contains(commits, hash) && r.isAncestor(hash, "HEAD") && !r.ok("diff", "--quiet", hash+"^", hash) {
			commits = append(commits, hash)
		}
	}
	if len(commits) < c.opts.last {
		return fmt.Errorf("ralph knows of %s of its own on this branch, not %d\nhint: git revert undoes any commit",
			count(len(commits), "commit"), c.opts.last)
	}
	deleted, _ := r.git(append([]string{"show", "--format=", "--name-only", "-z", "--no-renames", "--diff-filter=D", "-m"}, commits...)...)
	inTheWay := keepIf(splitZ(deleted), func(path string) bool { return exists(r.top+"/"+path) && r.ok("check-ignore", "-q", "./"+path) })
	if len(inTheWay) > 0 {
		return fmt.Errorf("reverting would overwrite %s, which git ignores\nhint: move that away first", some(inTheWay))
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
		return fmt.Errorf("cannot revert cleanly, so nothing was changed: %s\nhint: git revert %s lets you settle it by hand",
			firstLine(err), strings.Join(commits, " "))
	}
	c.out.say("reverted\n%s", subjects)
	s.Commits = slices.DeleteFunc(s.Commits, func(hash string) bool { return slices.Contains(commits, hash) })
	return s.write(r.own(""))
}
