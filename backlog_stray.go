package main

// An agent with no sandbox can leave its worktree, and its item's folder is in the user's checkout.

import (
	"slices"
	"strings"
)

// kindStrayCommit is a note, so users see its name.
const kindStrayCommit findingKind = "stray-commit"

// A checkoutLook is the user's checkout at one moment, less the backlog's own files.
type checkoutLook struct {
	head  string
	dirty []string
}

// lookAtCheckout gives the zero look for Docker or a Sprite, where the agent cannot reach the checkout.
func lookAtCheckout(w *worker, kind sandboxKind) (look checkoutLook) {
	if kind != noSandbox {
		return look
	}
	look.head = w.repo.resolve("HEAD")
	out, _ := w.repo.git("--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "-uall",
		"--ignore-submodules", "--", ":(exclude)"+w.backlogPath())
	for _, entry := range splitZ(out) {
		look.dirty = append(look.dirty, entry[len("?? "):])
	}
	return look
}

// reportStrays says what has changed in the user's checkout since a look, as an agent on the host can
// leave its worktree. The change may be the user's own, so it holds nothing back.
func reportStrays(r *itemRun, before checkoutLook) error {
	w := r.worker
	now := lookAtCheckout(w, r.opts.sandbox)
	paths := keepIf(now.dirty, func(path string) bool { return !slices.Contains(before.dirty, path) })
	if len(paths) > 0 {
		r.ws.out.warn("your checkout changed while the agent worked; if that was the agent, "+
			"the pull request lacks its changes to %s", abbreviate(paths))
	}
	if before.head == "" || now.head == before.head {
		return nil
	}
	out, _ := w.repo.git("rev-list", "--reverse", "--abbrev-commit", "--no-merges", now.head, "--not",
		before.head, "--remotes", r.branch.ref(), "--", ":(exclude)"+w.backlogPath())
	commits := strings.Fields(out)
	if len(commits) == 0 {
		return nil
	}
	r.ws.out.warn("your checkout got %s while the agent worked; if that was the agent, the pull request lacks it\n"+
		"hint: git -C %s cherry-pick %s", count(len(commits), "commit"), quote(relative(r.tree)), quote(commits...))

	text := "committed in the main checkout while the agent worked, and not on this branch: " + abbreviate(commits)
	j := r.ws.job
	stray := note(kindStrayCommit, "", text)
	stray.Iteration = j.Iterations
	j.remark(stray)
	j.Notes = append(j.Notes, stray)
	return j.handTo(j.Turn)
}
