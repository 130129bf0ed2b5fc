package main

// Each item is built in a worktree of its own.

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"
)

// addWorktree checks the branch out in dir, unless it is there. A new branch starts from the base.
func addWorktree(ctx context.Context, r *repo, m *remote, dir, branch string) error {
	return gitSlot.during(ctx, r.common, func() error {
		lock, _ := readText(filepath.Join(r.common, "worktrees", filepath.Base(dir), "locked"))
		if strings.HasPrefix(lock, "initializing") {
			r.git("worktree", "remove", "-f", "-f", dir) // Its checkout was cut short, so it holds no work.
		}
		if exists(dir + "/.git") {
			return relinkWorktree(r, dir)
		}
		if r.resolve("refs/heads/"+branch) == "" {
			r.git("branch", "-q", "--no-track", branch, cmp.Or(r.resolve(m.tracking(branch)), m.base))
		} else if !exists(dir) {
			r.git("worktree", "remove", dir) // git may remember one that has been deleted.
		}
		if err := privateDir(filepath.Dir(dir)); err != nil {
			return err
		}
		_, err := r.git("worktree", "add", "-q", dir, branch)
		return hinted(err, "the branch "+branch+" must be free to check out, and "+m.baseName+" must exist")
	})
}

// relinkWorktree ties a worktree to this clone again, after the two were moved or copied.
// In a copy, git worktree repair would take the original's worktree away from it.
func relinkWorktree(r *repo, dir string) error {
	linked := gitDirOf(dir)
	own := filepath.Join(r.common, "worktrees", filepath.Base(linked))
	if linked == own || !exists(own) {
		return nil
	}
	if err := writeFile(filepath.Join(own, "gitdir"), []byte(dir+"/.git\n"), 0o644); err != nil {
		return err
	}
	return writeFile(dir+"/.git", []byte("gitdir: "+own+"\n"), 0o644)
}

func openWorktree(ctx context.Context, dir string) (*repo, error) {
	r, err := findRepo(dir)
	if err != nil {
		return nil, err
	}
	if r.top != dir || !r.isGit() {
		return nil, fmt.Errorf("%s is no worktree\nhint: look at it, then move or delete it", relative(dir))
	}
	r.ctx = ctx
	return r, nil
}

// A leftWorktree is one that no loop is using.
type leftWorktree struct {
	repo     *repo
	baseline *baseline
	now      snapshot
}

func openLeftWorktree(ctx context.Context, r *repo, dir string, out *printer) (t leftWorktree, err error) {
	if err := relinkWorktree(r, dir); err != nil {
		return t, err
	}
	if t.repo, err = openWorktree(ctx, dir); err != nil {
		return t, err
	}
	t.repo.guarded = true
	if t.baseline, _, err = worktreeBaseline(t.repo, out); err != nil {
		return t, err
	}
	if t.now, err = t.repo.snapshot(ctx, nil); err != nil {
		return t, err
	}
	if t.baseline.Actor == byScript {
		t.baseline.spare(t.now, byScript)
	}
	t.baseline.spareExposed(t.now)
	return t, nil
}

// retireWorktree commits to its branch whatever work is in a worktree, and then removes it.
func retireWorktree(ctx context.Context, r *repo, dir string, out *printer) error {
	if !exists(dir) {
		return nil
	}
	t, err := openLeftWorktree(ctx, r, dir, out)
	if err != nil {
		return err
	}
	if paths := t.now.uncommitted(t.baseline.Spared); len(paths) > 0 && t.now.Branch != detachedHead {
		if err := t.repo.commit(ctx, t.now, paths, "ralph: keep what was uncommitted"); err != nil {
			return fmt.Errorf("kept %s: %w", relative(dir), err)
		}
		out.say("committed %s to the branch %s", some(paths), t.now.Branch)
	}
	return removeWorktree(ctx, r, dir, out)
}

// removeWorktree removes one that holds nothing but commits on a branch.
func removeWorktree(ctx context.Context, r *repo, dir string, out *printer) error {
	if !exists(dir) {
		return nil
	}
	t, err := openLeftWorktree(ctx, r, dir, out)
	if err != nil {
		return err
	}
	if t.now.Branch == detachedHead || len(t.now.uncommitted(t.baseline.Spared)) > 0 {
		return fmt.Errorf("kept %s, which holds work that is on no branch\n"+
			"hint: commit or delete that, then ralph doctor -fix", relative(dir))
	}
	if t.repo.holdsSubmoduleWork(ctx, t.baseline.Spared) {
		return fmt.Errorf("kept %s, where a submodule holds work that is not pushed\n"+
			"hint: push that, then ralph doctor -fix; or give it up with git worktree remove --force", relative(dir))
	}
	return gitSlot.during(ctx, r.common, func() error {
		_, err := r.git("worktree", "remove", "--force", dir)
		return err
	})
}
