package main

// Where an item's branch stands: here, on the remote, and in its pull request.

import (
	"fmt"
	"slices"
	"strings"
)

// An itemBranch is the branch that an item is built on, here and on the remote.
type itemBranch struct {
	remote *remote
	name   string
}

func (b *itemBranch) ref() string { return "refs/heads/" + b.name }

func (b *itemBranch) tracking() string { return b.remote.tracking(b.name) }

func (b *itemBranch) tip() string { return b.remote.repo.resolve(b.ref()) }

func (b *itemBranch) pushedTip() string { return b.remote.repo.resolve(b.tracking()) }

func (b *itemBranch) fetch() error { return b.remote.fetch(b.name) }

// isUnpushed reports whether the branch has commits that the remote has never had.
func (b *itemBranch) isUnpushed() bool {
	repo := b.remote.repo
	tip := b.tip()
	if tip == "" || repo.isAncestor(tip, b.tracking()) || repo.isAncestor(tip, b.remote.base) {
		return false
	}
	return !repo.wasOn(b.tracking(), tip)
}

// createAt makes the branch, unless this clone has it or there is no start.
func (b *itemBranch) createAt(start string) {
	if b.tip() == "" && start != "" {
		b.remote.repo.git("branch", "-q", "--no-track", b.name, start)
	}
}

// avoidEarlierWork gives a new item's branch another name, if an earlier item with the same name has left work on it.
func (b *itemBranch) avoidEarlierWork(kept []string, out *printer) {
	repo := b.remote.repo
	if repo.isAncestor(b.ref(), b.remote.base) && !slices.Contains(kept, b.name) {
		repo.git("branch", "-q", "-D", b.name)
	}
	usual := b.name
	for n := 2; b.tip() != "" || b.pushedTip() != ""; n++ {
		b.name = fmt.Sprint(usual, "-", n)
	}
	if s, err := findStore(repo); err == nil {
		s.forgetJob(jobKey{b.name, itemFolder})
	}
	if b.name != usual {
		out.say("the branch %s holds earlier work, so this starts from the base as %s", usual, b.name)
	}
}

// deleteAt deletes the branch here, and if asked on the remote, wherever its last commit is the given one.
func (b *itemBranch) deleteAt(commit string, onRemote bool) {
	m := b.remote
	if b.tip() == commit {
		m.repo.git("branch", "-q", "-D", b.name)
	}
	if m.name == "" || !onRemote {
		return
	}
	if there, _ := m.repo.host(m.ctx, "", "ls-remote", "--", m.name, b.ref()); strings.HasPrefix(there, commit+"\t") {
		m.repo.send(m.ctx, "--no-verify", m.name, ":"+b.ref())
	}
}
