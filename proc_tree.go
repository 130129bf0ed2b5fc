package main

// Ending a tree of processes, with care for git and its hooks.

import (
	"slices"
	"sync"
	"syscall"
	"time"
)

// An escalation is how long after SIGINT the other two signals come.
type escalation struct{ term, kill time.Duration }

var (
	whenAsked = escalation{3500 * time.Millisecond, 5 * time.Second}       // for a command that is asked to stop
	whenLeft  = escalation{200 * time.Millisecond, 400 * time.Millisecond} // for what a command, or a dead ralph, leaves
)

const (
	gitGrace     = time.Second     // for git to end by itself, since a signal can make it leave a lock
	hookGrace    = 3 * time.Second // for a hook to tidy up after SIGINT
	killPatience = 3 * time.Second // for SIGKILL to work
)

// A process is a live one. Zombies are not listed.
type process struct {
	pid, parent, session int
	started              string
	isGit                bool
	ignoresInterrupt     bool
}

func (p process) isIn(list []process) bool {
	return slices.ContainsFunc(list, func(q process) bool { return p.pid == q.pid && p.started == q.started })
}

// withDescendants gives the roots among all and their descendants, parents first.
func withDescendants(all []process, isRoot func(process) bool) []process {
	children := map[int][]process{}
	var found []process
	for _, p := range all {
		if isRoot(p) {
			found = append(found, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
	}
	return found
}

func signalAll(list []process, sig syscall.Signal) {
	for _, p := range list {
		syscall.Kill(p.pid, sig)
	}
}

// A processTree is a set of processes that are ended together.
type processTree struct {
	list        func() []process
	interrupted sync.Once
}

// end interrupts the tree, and then ends what is left. It reports whether all are gone.
func (t *processTree) end(after escalation) bool {
	if len(t.list()) == 0 {
		return true
	}
	t.interrupt()
	// There is no use in waiting for what a shell has put in the background, which ignores SIGINT.
	waitUntil(after.term, func() bool {
		return !slices.ContainsFunc(t.list(), func(p process) bool { return !p.ignoresInterrupt })
	})
	signalAll(t.list(), syscall.SIGTERM)
	if waitUntil(after.kill-after.term, func() bool { return len(t.list()) == 0 }) {
		return true
	}
	return waitUntil(killPatience, func() bool {
		left := t.list()
		signalAll(left, syscall.SIGKILL)
		return len(left) == 0
	})
}

// interrupt sends each process one SIGINT, since a second would cut its tidying short.
//
// Git and its hooks go first, while the rest stand still. A hook may have put the
// user's edits aside, and an interrupted agent would kill it before they were back.
func (t *processTree) interrupt() {
	t.interrupted.Do(func() {
		var gits []process
		listGits := func() []process {
			gits = withDescendants(t.list(), func(p process) bool { return p.isGit || p.isIn(gits) })
			return gits
		}
		rest := freeze(func() []process {
			all := t.list()
			gits = withDescendants(all, func(p process) bool { return p.isGit })
			return slices.DeleteFunc(all, func(p process) bool { return p.isIn(gits) })
		})
		gitsAreGone := func() bool { return len(listGits()) == 0 }
		signalAll(gits, syscall.SIGCONT) // One may have become git just as it was frozen.
		if len(gits) > 0 && !waitUntil(gitGrace, gitsAreGone) {
			interruptFrozen(freeze(listGits))
			waitUntil(hookGrace, gitsAreGone)
		}
		interruptFrozen(slices.DeleteFunc(rest, func(p process) bool { return p.isIn(gits) }))
	})
}

// freeze stops the listed processes until no new one appears, so that none can
// start after the list is made and miss the signal that follows.
func freeze(list func() []process) []process {
	var frozen []process
	for range 10 { // One that we may not stop can go on forking.
		fresh := slices.DeleteFunc(slices.Clone(list()), func(p process) bool { return p.isIn(frozen) })
		if len(fresh) == 0 {
			break
		}
		signalAll(fresh, syscall.SIGSTOP)
		frozen = append(frozen, fresh...)
	}
	return frozen
}

// interruptFrozen wakes children before parents, so that no shell sees a stopped child.
func interruptFrozen(frozen []process) {
	signalAll(frozen, syscall.SIGINT)
	slices.Reverse(frozen)
	signalAll(frozen, syscall.SIGCONT)
}

// waitUntil polls ever more slowly, and reports whether done held within the limit.
func waitUntil(limit time.Duration, done func() bool) bool {
	start := time.Now()
	for !done() {
		waited := time.Since(start)
		if waited > limit {
			return false
		}
		time.Sleep(min(2*time.Millisecond+waited/4, 50*time.Millisecond))
	}
	return true
}
