package main

// What ralph doctor looks for in a backlog.

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"
)

// examineBacklog looks at the items, their claims and their worktrees.
func examineBacklog(c *cli) []diagnosis {
	b, err := openBacklog(c)
	if err != nil {
		return nil // A project need not have a backlog.
	}
	all := []diagnosis{{topic: "backlog", good: count(len(b.items), "item") + " in " + relative(b.dir)}}
	for _, it := range neverReady(b) {
		const form = "it depends on %s, which leads to an unknown item or makes a cycle\nhint: mend depends_on"
		all = append(all, diagnosis{topic: it.id, problem: fmt.Errorf(form, abbreviate(it.DependsOn))})
	}
	for _, it := range b.items {
		if d := examineItem(b, it); d.problem != nil {
			all = append(all, d)
		}
	}
	return append(all, examineWork(c, b)...)
}

// neverReady lists the items whose depends_on leads to an unknown item or into a cycle.
func neverReady(b *backlog) []*item {
	left := b.items
	isUnmet := func(id string) bool {
		other, err := b.find(id)
		return err != nil || slices.Contains(left, other)
	}
	for before := -1; len(left) != before; {
		before = len(left)
		left = keepIf(left, func(it *item) bool { return slices.ContainsFunc(it.DependsOn, isUnmet) })
	}
	return left
}

// examineItem gives the first thing that is wrong with an item's files, if anything is.
func examineItem(b *backlog, it *item) diagnosis {
	d := diagnosis{topic: it.id}
	_, storiesErr := it.stories()

	// The work is done from the stories, so an item that has begun can do without plan.md.
	supported := raw
	if storiesErr == nil && (it.text("plan.md") != "" || it.State == implementing) {
		supported = implementing
	} else if it.text("research.md") != "" {
		supported = researched
	}

	switch {
	case it.broken != nil:
		d.problem = it.broken
	case storiesErr != nil && exists(it.path("prd.json")):
		d.problem = storiesErr
	case it.State.before(inPR) && supported.before(it.State):
		d.problem = fmt.Errorf("it is %s, but its files support only %s", it.State, supported)
		d.fix = func() error {
			backup := filepath.Join(b.dir, "backups", time.Now().Format("20060102-150405"), it.name(), "item.json")
			if err := writeFile(unusedName(backup), []byte(it.text("item.json")), 0o644); err != nil {
				return err
			}
			return it.set(b.stateField(supported))
		}
	}
	return d
}

// examineWork is doctor's look at claims and worktrees.
func examineWork(c *cli, b *backlog) []diagnosis {
	remote, err := openRemote(c.ctx, c.repo, c.opts)
	if err == nil && c.opts.dryRun {
		err = remote.readClaims() // Fetching would change refs.
	} else if err == nil {
		err = errors.Join(mendWorktrees(c.ctx, c.repo), remote.fetch())
	}
	if err != nil {
		return []diagnosis{{topic: "backlog", problem: err}}
	}
	var all []diagnosis
	if problem := openHub(remote).reach(); problem != nil {
		all = append(all, diagnosis{topic: "backlog", problem: problem})
	}
	inUse := map[string]bool{}
	for _, it := range b.items {
		inUse[it.name()] = it.broken != nil || it.State.before(merged)
		t, foreign := remote.claimOn(it.name())
		if foreign && t.isAtWork() && time.Since(t.At) > staleAge {
			all = append(all, diagnosis{
				topic:   it.id,
				problem: fmt.Errorf("a stale claim: %s has not renewed it since %s", oneLine(t.Holder), stamp(t.At)),
				fix:     func() error { return remote.release(c.ctx, it.name(), t) },
			})
		}
	}
	trees := worktrees(c.repo)
	for _, name := range slices.Sorted(maps.Keys(trees)) {
		if dir := trees[name].dir; !inUse[name] && trees[name].isOurs() {
			all = append(all, diagnosis{
				topic:   "worktree",
				problem: fmt.Errorf("%s is left over", relative(dir)),
				fix:     func() error { return removeWorktree(c.ctx, c.repo, dir) },
			})
		}
	}
	return all
}
