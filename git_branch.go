package main

// Branches: going to one, staying on it, and pushing it.

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// tip is a branch's commit, here or else on the remote, or nothing.
func (r *repo) tip(remote, branch string) string {
	if hash := r.resolve("refs/heads/" + branch); hash != "" {
		return hash
	}
	return r.resolve("refs/remotes/" + remote + "/" + branch)
}

// operationRefs exist while a merge, a cherry-pick or a revert is half done. With reftable they are no files.
var operationRefs = []string{"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"}

// hasOperationFolder reports whether a rebase, or a series of picks or reverts, is half done.
func (r *repo) hasOperationFolder() bool {
	return firstExisting(r.gitDir+"/rebase-merge", r.gitDir+"/rebase-apply", r.gitDir+"/sequencer") != ""
}

const halfDone = "git is in the middle of a rebase, merge, cherry-pick or revert, which must be finished or aborted"

// refuseHalfDone is for the commands that take no look.
func (r *repo) refuseHalfDone(ctx context.Context) error {
	ids, err := lookUp(ctx, r.hostCommand(""), operationRefs)
	if strings.Join(ids, "") != "" || r.hasOperationFolder() {
		return errors.New(halfDone + "\nhint: git status says how")
	}
	return err
}

// currentBranch is the one that HEAD is on, or that is being rebased. Each work tree has its own name for none.
func (r *repo) currentBranch() string {
	if !r.isGit() {
		return ""
	}
	if branch, _ := r.git("branch", "--show-current"); branch != "" {
		return branch
	}
	rebased, _ := readFile(firstExisting(r.gitDir+"/rebase-merge/head-name", r.gitDir+"/rebase-apply/head-name"))
	if branch, ok := strings.CutPrefix(strings.TrimSpace(string(rebased)), "refs/heads/"); ok {
		return branch
	}
	return detachedHead + " " + filepath.Base(r.gitDir)
}

func (r *repo) checkBranch(name string) error {
	if strings.HasPrefix(name, "-") || name == "HEAD" || name == "@" || !r.ok("check-ref-format", "refs/heads/"+name) {
		return fmt.Errorf("%q cannot be a branch's name\nhint: use one like ralph/my-feature", name)
	}
	return nil
}

// switchTo checks a branch out, if one is named. A new one starts from the
// remote's branch of that name, or else from HEAD.
func (r *repo) switchTo(name string) error {
	if name == "" {
		return nil
	}
	if !r.isGit() {
		return errors.New("-branch needs a git repository\nhint: git init")
	}
	if err := r.checkBranch(name); err != nil {
		return err
	}
	if current, _ := r.git("branch", "--show-current"); current == name {
		return nil
	}
	target := []string{name}
	if r.resolve("refs/heads/"+name) == "" {
		start, err := r.startingPoint(name)
		if err != nil {
			return err
		}
		target = append([]string{"-c", name}, start...)
	}
	if _, err := r.git(append([]string{"switch", "-q", "--no-overwrite-ignore"}, target...)...); err != nil {
		return fmt.Errorf("cannot switch to %s: %w\nhint: commit or stash your changes, or name another with -branch",
			name, err)
	}
	return nil
}

// startingPoint gives the arguments of git switch that say where a new branch begins.
func (r *repo) startingPoint(branch string) ([]string, error) {
	ref := func(remote string) string { return "refs/remotes/" + remote + "/" + branch }
	holders := slices.DeleteFunc(r.remotes(), func(remote string) bool { return r.resolve(ref(remote)) == "" })
	if len(holders) == 0 {
		return nil, nil
	}
	pushedTo := r.remote(branch)
	switch {
	case slices.Contains(holders, pushedTo):
		return []string{"--track", ref(pushedTo)}, nil
	case len(holders) > 1:
		return nil, fmt.Errorf("the branch %s is on several remotes: %s\n"+
			"hint: choose one with git switch --track REMOTE/%[1]s", branch, abbreviate(holders))
	case pushedTo == "":
		return []string{"--track", ref(holders[0])}, nil
	}
	return []string{"--no-track", ref(holders[0])}, nil // Tracking would change where it is pushed.
}

func (r *repo) remotes() []string {
	out, _ := r.git("remote")
	return strings.Fields(out)
}

// remote is where git would push a branch, or nothing if there is no such place.
func (r *repo) remote(branch string) string {
	remotes := r.remotes()
	if len(remotes) == 0 {
		return ""
	}
	section := "branch." + branch
	for _, key := range []string{section + ".pushRemote", "remote.pushDefault", section + ".remote"} {
		if name, _ := r.git("config", key); name != "" && name != "." { // The dot is this repository.
			return name
		}
	}
	if len(remotes) == 1 {
		return remotes[0]
	}
	if slices.Contains(remotes, "origin") {
		return "origin"
	}
	return ""
}

// pushTarget is the remote that a branch goes to, unless it may go nowhere.
func (r *repo) pushTarget(branch string, protected []string) (string, error) {
	if slices.Contains(protected, branch) {
		return "", fmt.Errorf("%s is protected\n"+
			"hint: work on another branch with -branch, or set protected-branches", branch)
	}
	if strings.HasPrefix(branch, detachedHead) {
		return "", errors.New("HEAD is on no branch\nhint: name one with -branch")
	}
	remote := r.remote(branch)
	if remote == "" && len(r.remotes()) > 0 {
		return "", errors.New("there are several remotes, and none is origin\nhint: git config remote.pushDefault NAME")
	}
	if remote == "" {
		return "", errors.New("the repository has no remote\nhint: git remote add origin URL")
	}
	return remote, nil
}

// push names both ends in full, so that no setting can make it force or go elsewhere.
func (r *repo) push(ctx context.Context, branch string, protected []string) error {
	remote, err := r.pushTarget(branch, protected)
	if err != nil {
		return err
	}
	ref := "refs/heads/" + branch
	if !r.guarded {
		return r.runPush(ctx, "--verify", "--", remote, ref+":"+ref)
	}
	if err := checkPushNeedsNoHook(r); err != nil {
		return err
	}
	// On the host, git must not enter a submodule whose config a sandboxed agent could write.
	if r.pushEntersSubmodules(remote, ref) {
		return errors.New("it moves a submodule, which git would enter outside the sandbox\n" +
			"hint: look at the submodule, then git push")
	}
	return r.send(ctx, "--verify", remote, ref+":"+ref)
}

// pushEntersSubmodules reports whether the user's settings give a push of ref work to do in a submodule.
func (r *repo) pushEntersSubmodules(remote, ref string) bool {
	setting, err := r.git("config", "--type=bool-or-str", "push.recurseSubmodules")
	if err != nil {
		setting, err = r.git("config", "--type=bool", "submodule.recurse")
	}
	if err != nil || setting == "false" {
		return false
	}
	entries, err := r.logChanges(ref, "--not", "--remotes="+remote)
	return err != nil || slices.ContainsFunc(entries, func(e diffEntry) bool { return e.newMode == gitlinkMode })
}

// send pushes one refspec and nothing else. verify says whether the user's hook runs.
func (r *repo) send(ctx context.Context, verify, remote, refspec string) error {
	return r.runPush(ctx, verify, "--no-recurse-submodules", "--", remote, refspec)
}

// runPush fails with git's reason on the first line, where git itself puts the address.
func (r *repo) runPush(ctx context.Context, args ...string) error {
	said := &tail{max: 4000}
	c := r.hostCommand("", append([]string{"push", "-q", "--no-follow-tags"}, args...)...)
	_, err := c.output(ctx, func(ctx context.Context, c cmd) (int, error) {
		c.stderr = said // The reason may come before the few lines that output would quote.
		return execute(ctx, c)
	})
	if !errors.As(err, new(exitError)) {
		return err
	}
	var refusals, rest []string
	for line := range strings.Lines(hide(said.String())) {
		line = oneLine(line)
		if refusal, ok := strings.CutPrefix(line, "! "); ok {
			refusals = append(refusals, refusal)
		} else if line != "" && !strings.HasPrefix(line, "To ") && !strings.HasPrefix(line, "hint:") {
			rest = append(rest, line)
		}
	}
	lines := slices.Concat(refusals, rest)
	if len(lines) == 0 {
		return err
	}
	return exitError{errors.New("git: " + strings.Join(lines[:min(len(lines), 8)], "\n"))}
}
