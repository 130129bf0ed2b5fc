package main

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Making an item's worktree ready for a phase.

// enter renews the claim and, the first time, opens the item's worktree and its job.
func (r *itemRun) enter() (err error) {
	w := r.worker
	ws := r.ws
	branch := r.branch
	w.show(r.item)
	if err := r.claim.take(); err != nil || ws.repo != nil {
		return err
	}
	// An item that this one depends on may have just been merged, and a reviewer may have pushed.
	if err := branch.fetch(); err != nil {
		return err
	}
	if r.item.State == raw && r.item.Branch == "" { // Any worktree or branch is an earlier item's, of the same name.
		if err := retireWorktree(w.ctx, w.repo, r.tree, ws.out); err != nil {
			return err
		}
		branch.avoidEarlierWork(w.remote.keptBranches(r.opts), ws.out)
	}
	start := cmp.Or(branch.tip(), branch.pushedTip(), w.remote.base)
	if folder := w.folder(); folder != "." && !w.repo.ok("cat-file", "-e", start+":"+folder) {
		return fmt.Errorf("the item's branch has no folder %s\nhint: commit and push that, or run ralph from above it",
			folder)
	}

	if r.tree, err = placeWorktree(w.ctx, r.item.name(), branch, ws.out); err != nil {
		return err
	}
	ws.dir = filepath.Join(r.tree, w.folder())
	if ws.repo, err = openWorktree(w.ctx, r.tree); err != nil {
		return err
	}
	if ws.job, err = openItemJob(ws.repo, ws.dir, branch.name, ws.accept); err != nil {
		return err
	}
	if err := copyHooks(w.ctx, w.repo, ws.repo); err != nil {
		return err
	}
	return r.item.set(field("branch", branch.name))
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
func (r *itemRun) guessSetup() {
	opts := r.opts
	if opts.isSet("setup") {
		return
	}
	opts.setup = installCommand(r.tree, r.ws.dir)
	if opts.reviewer != nil && !opts.reviewer.isSet("setup") {
		opts.reviewer.setup = opts.setup
	}
	if opts.setup != "" && r.ws.box == nil {
		r.ws.out.say("setup %s, going by the lock file; -setup names another", opts.setup)
	}
}

// installCommand installs from the lock files in workDir, and in the folders above
// it up to top, since that is where a monorepo keeps the one for all its packages.
func installCommand(top, workDir string) string {
	var commands []string
	isCovered := map[string]bool{}
	for dir := workDir; dir != filepath.Dir(top); dir = filepath.Dir(dir) {
		for _, i := range installers {
			if isCovered[i.manifest] || !exists(dir+"/"+i.lock) || !exists(dir+"/"+i.manifest) {
				continue
			}
			isCovered[i.manifest] = true
			command := i.command
			if up, _ := filepath.Rel(workDir, dir); up != "." {
				command = fmt.Sprintf("(cd %s && %s)", up, command)
			}
			commands = append(commands, command)
		}
	}
	return strings.Join(commands, " && ")
}
