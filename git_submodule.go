package main

// The submodules of a worktree. Git keeps their repositories with that worktree, and deletes them with it.

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// fillSubmodules is for a new worktree. Each submodule gets its repository inside it, since
// git would link the two by a path that leads nowhere in a container.
func (r *repo) fillSubmodules(ctx context.Context) error {
	unfilled := r.updateSubmodules(ctx, &look{})
	for _, path := range slices.Backward(r.nestedTops()) { // An inner one's repository is inside the outer one's.
		own := filepath.Join(r.top, path, ".git")
		linked := gitDirOf(filepath.Dir(own))
		if linked == own {
			continue
		}
		r.git("config", "--file", filepath.Join(linked, "config"), "--unset", "core.worktree")
		if err := os.Remove(own); err != nil {
			return err
		}
		if err := os.Rename(linked, own); err != nil {
			return err
		}
	}
	return unfilled
}

// nestedTops lists the submodules that are checked out, each before those inside it.
func (r *repo) nestedTops() (paths []string) {
	for _, gitlink := range r.gitlinks() {
		filepath.WalkDir(filepath.Join(r.top, gitlink), func(full string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.IsDir() {
				return nil
			}
			if entry.Name() == ".git" {
				return filepath.SkipDir
			}
			if path, _ := within(r.top, full); r.isRepository(path) {
				paths = append(paths, path)
			}
			return nil
		})
	}
	return paths
}

// updateSubmodules checks out what the index records, except in those that had changes at a look.
func (r *repo) updateSubmodules(ctx context.Context, before *look) error {
	paths := keepIf(r.gitlinks(), func(path string) bool { return !before.isDirty(path) })
	mayBeHostile := r.guarded && r.inside == nil // A sandboxed agent has had .gitmodules.
	if len(paths) == 0 || mayBeHostile || !exists(filepath.Join(r.top, ".gitmodules")) {
		return nil
	}
	args := []string{"--literal-pathspecs", "submodule", "-q", "update", "--init", "--recursive", "--checkout", "--"}
	_, err := r.work(ctx, r.top, "", append(args, paths...)...)
	return err
}

// hasUnpushed reports whether another repository has, or may have, commits among
// revisions that none of its remotes has. It runs nothing that is named in that one's config.
func (r *repo) hasUnpushed(ctx context.Context, gitDir string, revisions ...string) bool {
	args := []string{"--git-dir=" + gitDir, "--work-tree=" + r.top, "rev-list", "-1"}
	c := r.command("", slices.Concat(args, revisions, []string{"--not", "--remotes", "--"})...)
	c.env = append(c.env, "GIT_ALLOW_PROTOCOL=none")
	commit, err := c.output(ctx, execute)
	return commit != "" || err != nil
}

// unpushedSubmodules lists those that HEAD has moved to a commit which nobody else could fetch.
// What one of the published commits records is taken to be there.
func (r *repo) unpushedSubmodules(ctx context.Context, published ...string) []string {
	return keepIf(r.gitlinks(), func(path string) bool {
		commit := r.submoduleCommit("HEAD", path)
		isKnown := func(other string) bool { return other != "" && r.submoduleCommit(other, path) == commit }
		if commit == "" || slices.ContainsFunc(published, isKnown) {
			return false
		}
		return r.hasUnpushed(ctx, filepath.Join(r.top, path, ".git"), commit)
	})
}

// holdsSubmoduleWork reports whether a nested repository has the only copy of a commit or of an edit.
func (r *repo) holdsSubmoduleWork(ctx context.Context, isWork func(path string) bool) bool {
	var gitDirs []string
	filepath.WalkDir(filepath.Join(r.gitDir, "modules"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != "objects" || !exists(filepath.Join(filepath.Dir(path), "HEAD")) {
			return nil
		}
		gitDirs = append(gitDirs, filepath.Dir(path))
		return filepath.SkipDir
	})
	for _, path := range r.nestedTops() {
		gitDir := gitDirOf(filepath.Join(r.top, path))
		gitDirs = append(gitDirs, gitDir)

		// With only the index of the submodule, git starts none of its filters.
		c := r.command("", "--git-dir="+r.gitDir, "--work-tree=.", "ls-files", "-z", "-mo", "--exclude-standard")
		c.dir = filepath.Join(r.top, path)
		c.env = append(c.env, "GIT_INDEX_FILE="+filepath.Join(gitDir, "index"))
		edited, err := c.output(ctx, execute)
		isWorkInside := func(name string) bool { return isWork(filepath.Join(path, name)) }
		if err != nil || slices.ContainsFunc(splitZ(edited), isWorkInside) {
			return true
		}
	}
	return slices.ContainsFunc(gitDirs, func(gitDir string) bool {
		return r.hasUnpushed(ctx, gitDir, "--exclude=refs/tags/*", "--all", "--reflog")
	})
}

// gitDirOf follows a work tree's .git, which is a file in a submodule or a linked worktree.
func gitDirOf(top string) string {
	text, _ := readFile(filepath.Join(top, ".git"))
	if target, isLink := strings.CutPrefix(strings.TrimSpace(string(text)), "gitdir: "); isLink {
		return pathFrom(top, target)
	}
	return filepath.Join(top, ".git")
}
