package main

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Making an item's worktree ready for a phase.

// enter makes sure of the claim and the worktree.
func (r *itemRun) enter() (err error) {
	w := r.worker
	w.show(r.item)
	if err := r.claim(); err != nil || r.ws.repo != nil {
		return err
	}
	// What it depends on may have just been merged, and a reviewer may have pushed.
	if err := w.remote.fetch(r.branch); err != nil {
		return err
	}
	if r.item.State == raw && r.item.Branch == "" {
		if err := r.startAfresh(); err != nil {
			return err
		}
	}
	start := cmp.Or(r.localTip(), r.pushedTip(), w.remote.base)
	if folder := w.folder(); folder != "." && !w.repo.ok("cat-file", "-e", start+":"+folder) {
		return fmt.Errorf("the item's branch has no folder %s\nhint: commit and push that, or run ralph from above it",
			folder)
	}
	if r.tree, err = placeWorktree(r); err != nil {
		return err
	}
	r.ws.dir = filepath.Join(r.tree, w.folder())
	if r.ws.repo, err = openWorktree(w.ctx, r.tree); err != nil {
		return err
	}
	if r.ws.job, err = openItemJob(r.ws.repo, r.ws.dir, r.branch, r.ws.accept); err != nil {
		return err
	}
	if err := copyHooks(w.ctx, w.repo, r.ws.repo); err != nil {
		return err
	}
	return r.item.set(field("branch", r.branch))
}

// startAfresh keeps a new item from inheriting the work of an earlier one that had its name.
// That branch stays, here and on the remote, so the new one needs another name.
func (r *itemRun) startAfresh() error {
	w := r.worker
	if err := retireWorktree(w.ctx, w.repo, r.tree, r.ws.out); err != nil {
		return err
	}
	isEmpty := w.repo.isAncestor("refs/heads/"+r.branch, w.remote.base)
	if isEmpty && !slices.Contains(keptBranches(r), r.branch) {
		w.repo.git("branch", "-q", "-D", r.branch)
	}
	usual := r.branch
	for n := 2; r.localTip() != "" || r.pushedTip() != ""; n++ {
		r.branch = fmt.Sprint(usual, "-", n)
	}
	if s, err := findStore(w.repo); err == nil {
		s.forgetJob(jobKey{r.branch, itemFolder})
	}
	if r.branch != usual {
		r.ws.out.say("the branch %s holds earlier work, so this starts from the base as %s", usual, r.branch)
	}
	return nil
}

// copyHooks gives a worktree the hooks that git does not bring, such as those that husky installs.
// Git looks for a relative core.hooksPath in each worktree, and runs nothing if it is missing.
func copyHooks(ctx context.Context, checkout, tree *repo) error {
	folder, _ := checkout.git("config", "--path", "core.hooksPath")
	folder = filepath.Clean(folder)
	if filepath.IsAbs(folder) || folder == "." || !exists(filepath.Join(checkout.top, folder)) {
		return nil
	}
	if !filepath.IsLocal(folder) || anyAbove(folder, func(path string) bool { return path == ".git" }) {
		return fmt.Errorf("core.hooksPath is %s, so your hooks would not run in an item's worktree\n"+
			"hint: git config core.hooksPath %s", folder, quote(filepath.Join(checkout.top, folder)))
	}
	if filepath.Base(folder) == "_" { // husky's hooks run the scripts in the folder above them.
		folder = filepath.Dir(folder)
	}

	isLink := func(path string) bool {
		_, err := os.Readlink(filepath.Join(tree.top, path))
		return err == nil
	}
	return fs.WalkDir(os.DirFS(checkout.top), folder, func(path string, entry fs.DirEntry, err error) error {
		to := filepath.Join(tree.top, path)
		// A sandboxed agent could have made a link that leads out of the worktree.
		if err != nil || entry.IsDir() || exists(to) || anyAbove(path, isLink) {
			return err
		}
		if tree.ok("cat-file", "-e", "HEAD:"+path) { // The item's work has deleted it.
			return nil
		}
		if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
			return err
		}
		err = copyAll(ctx, filepath.Join(checkout.top, path), to)
		if err != nil || tree.ok("check-ignore", "--", path) {
			return err
		}
		return privateDir(filepath.Dir(to))
	})
}

// installers are in order of preference, for a manifest that has several lock files.
var installers = []struct{ manifest, lock, command string }{
	{"package.json", "pnpm-lock.yaml", "pnpm install --frozen-lockfile"},
	{"package.json", "bun.lock", "bun install --frozen-lockfile"},
	{"package.json", "bun.lockb", "bun install --frozen-lockfile"},
	{"package.json", "yarn.lock", "yarn install --frozen-lockfile"},
	{"package.json", "package-lock.json", "npm ci"},
	{"package.json", "npm-shrinkwrap.json", "npm ci"},
	{"pyproject.toml", "uv.lock", "uv sync --frozen"},
	{"pyproject.toml", "poetry.lock", "poetry install"},
	{"Pipfile", "Pipfile.lock", "pipenv sync --dev"},
	{"Gemfile", "Gemfile.lock", "bundle install"},
	{"composer.json", "composer.lock", "composer install"},
	{"mix.exs", "mix.lock", "mix deps.get"},
}

// guessSetup installs what the project's tests need, since a worktree has none of the ignored files.
// A workspace's package has its lock file in a folder above it.
func (r *itemRun) guessSetup() {
	if r.opts.isSet("setup") {
		return
	}
	var commands []string
	isCovered := map[string]bool{}
	for dir := r.ws.dir; dir != filepath.Dir(r.tree); dir = filepath.Dir(dir) {
		for _, i := range installers {
			if isCovered[i.manifest] || !exists(dir+"/"+i.lock) || !exists(dir+"/"+i.manifest) {
				continue
			}
			isCovered[i.manifest] = true
			command := i.command
			if up, _ := filepath.Rel(r.ws.dir, dir); up != "." {
				command = fmt.Sprintf("(cd %s && %s)", up, command)
			}
			commands = append(commands, command)
		}
	}

	r.opts.setup = joinNonEmpty(" && ", commands...)
	if r.opts.reviewer != nil && !r.opts.reviewer.isSet("setup") {
		r.opts.reviewer.setup = r.opts.setup
	}
	if r.opts.setup != "" && r.ws.box == nil {
		r.ws.out.say("setup %s, going by the lock file; -setup names another", r.opts.setup)
	}
}
