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
			return nil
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

// removeWorktree removes one that holds nothing but commits on a branch.
func removeWorktree(ctx context.Context, r *repo, dir string, out *printer) error {
	if !exists(dir) {
		return nil
	}
	tree, err := openWorktree(ctx, dir)
	if err != nil {
		return err
	}
	tree.guarded = true
	b, _, err := worktreeBaseline(tree, out)
	if err != nil {
		return err
	}
	now, err := tree.snapshot(ctx, nil)
	if err != nil || now.Branch == "(detached)" || len(now.uncommitted(b.Spared)) > 0 {
		return fmt.Errorf("kept %s, which holds work that is on no branch\n"+
			"hint: commit or delete that, then ralph doctor -fix", relative(dir))
	}
	return gitSlot.during(ctx, r.common, func() error {
		_, err := r.git("worktree", "remove", "--force", dir)
		return err
	})
}
