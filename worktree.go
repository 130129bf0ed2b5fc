package main

// Each item is built in a worktree of its own, in the user's state folder. Inside the checkout,
// Node would find the user's node_modules from it, and the user's test runner would find its tests.
// Git's records say where each one is, so a clone that has moved still finds them.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

type worktree struct {
	dir    string // It has the item's name.
	record string // git's folder for it, in this clone
}

// isOurs is false if the worktree is gone, or belongs to the clone that this one was copied from.
func (t worktree) isOurs() bool {
	linked := gitDirOf(t.dir)
	ours, _ := os.Stat(t.record)
	theirs, _ := os.Stat(linked)
	return exists(t.dir+"/.git") && (os.SameFile(ours, theirs) || recordedDir(linked) != t.dir)
}

// link makes the folder and the record name each other. In a copy of a clone,
// git worktree repair would take the original's worktree away from it.
func (t worktree) link() error {
	if gitDirOf(t.dir) == t.record && recordedDir(t.record) == t.dir {
		return nil
	}
	if err := writeFile(t.dir+"/.git", []byte("gitdir: "+t.record+"\n"), 0o644); err != nil {
		return err
	}
	return writeFile(filepath.Join(t.record, "gitdir"), []byte(t.dir+"/.git\n"), 0o644)
}

// mend brings the record up to date, after a kill or after the clone was moved or copied.
func (t worktree) mend() error {
	lock, _ := readText(filepath.Join(t.record, "locked"))
	isHalfMade := slices.Contains([]string{"added with --lock", "initializing"}, strings.TrimSpace(lock))
	switch {
	case isHalfMade && t.isOurs(): // No agent has been in it, so it holds no work.
		return errors.Join(os.RemoveAll(t.dir), os.RemoveAll(t.record))
	case isHalfMade:
		return os.RemoveAll(t.record)
	case !t.isOurs():
		return nil
	}
	return t.link()
}

// shelf is where a checkout's worktrees go, below the state folder. A clone's other
// checkouts share its records, so each has a shelf of its own.
func shelf(r *repo) string {
	if r.gitDir == r.common {
		return "/ralph/items"
	}
	return "/ralph/items-" + filepath.Base(r.gitDir)
}

// worktrees gives the worktrees that git has on record for a checkout's items, by the item's name.
func worktrees(r *repo) map[string]worktree {
	all := map[string]worktree{}
	entries, _ := os.ReadDir(filepath.Join(r.common, "worktrees"))
	for _, entry := range entries {
		record := filepath.Join(r.common, "worktrees", entry.Name())
		dir := recordedDir(record)
		name := filepath.Base(dir)

		// Earlier releases kept them in the checkout, with which they may have been moved or copied.
		wasInside := strings.HasSuffix(filepath.Dir(dir), "/"+worktreeDir)
		inside := filepath.Join(r.top, worktreeDir, name)
		switch {
		case strings.HasSuffix(filepath.Dir(filepath.Dir(dir)), shelf(r)), wasInside && !exists(inside) && !exists(dir):
			all[name] = worktree{dir, record}
		case wasInside && filepath.Base(gitDirOf(inside)) == entry.Name():
			all[name] = worktree{inside, record}
		}
	}
	return all
}

func recordedDir(record string) string {
	link, _ := readFile(filepath.Join(record, "gitdir"))
	return filepath.Dir(pathFrom(record, strings.TrimSpace(string(link))))
}

// mendWorktrees must come before a fetch, which fails on a worktree that is half made.
func mendWorktrees(ctx context.Context, r *repo) error {
	return gitSlot.during(ctx, r.common, func() (err error) {
		for _, t := range worktrees(r) {
			err = errors.Join(err, t.mend())
		}
		return err
	})
}

// worktreeOf is the folder of an item's worktree, or "" if it has none.
func worktreeOf(r *repo, it *item) string {
	if t, ok := worktrees(r)[it.name()]; ok && t.isOurs() {
		return t.dir
	}
	return ""
}

// newWorktreeDir makes an empty folder, SHELF/PROJECT/NAME, that no other clone has.
func newWorktreeDir(r *repo, name string) (string, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		state = expandHome("~/.local/state")
	}
	if _, isInside := within(r.top, state); isInside {
		return "", fmt.Errorf("%s is inside the checkout", state)
	}
	project := filepath.Join(state, shelf(r), filepath.Base(r.top))
	parent := project
	for n := 2; ; n++ {
		if err := os.MkdirAll(parent, 0o700); err != nil {
			return "", err
		}
		dir := filepath.Join(parent, name)
		if err := os.Mkdir(dir, 0o777); err == nil {
			return filepath.EvalSymlinks(dir)
		} else if !errors.Is(err, fs.ErrExist) {
			return "", err
		}
		parent = fmt.Sprint(project, "-", n)
	}
}

// placeWorktree gives the folder of an item's worktree, which it makes if need be.
// A worktree that an earlier release made in the checkout is moved out.
func placeWorktree(ctx context.Context, name string, branch *itemBranch, out *printer) (dir string, err error) {
	r := branch.remote.repo
	err = gitSlot.during(ctx, r.common, func() error {
		t, isKnown := worktrees(r)[name]
		if isKnown && !t.isOurs() { // Its record would keep the branch from being checked out.
			isKnown = false
			os.RemoveAll(t.record)
		}
		if _, isInside := within(r.top, t.dir); isKnown && !isInside {
			dir = t.dir
			return nil
		}
		if dir, err = newWorktreeDir(r, name); err != nil {
			return fmt.Errorf("cannot make a folder for the item's worktree: %w\n"+
				"hint: set XDG_STATE_HOME to a folder of yours outside the project", err)
		}
		if !isKnown {
			return addWorktree(ctx, dir, branch, out)
		}

		if old, err := openWorktree(ctx, t.dir); err == nil {
			old.embedSubmodules()
		}

		// The old folder goes last, so a kill loses nothing. A rename could not cross file systems.
		if err := copyAll(ctx, t.dir+"/.", dir); err != nil {
			return errors.Join(err, os.RemoveAll(dir))
		}
		if err := (worktree{dir, t.record}).link(); err != nil {
			return err
		}
		return os.RemoveAll(t.dir)
	})
	return dir, err
}

func copyAll(ctx context.Context, from, to string) error {
	_, err := cmd{argv: []string{"cp", "-a", from, to}}.output(ctx, execute)
	return err
}

// addWorktree checks a branch out in dir. A new branch starts from the base.
// The worktree is locked until it is whole, which is how mend knows one that is not.
func addWorktree(ctx context.Context, dir string, branch *itemBranch, out *printer) error {
	m := branch.remote
	branch.createAt(cmp.Or(branch.pushedTip(), m.base))
	if _, err := m.repo.git("worktree", "add", "-q", "--lock", dir, branch.name); err != nil {
		m.repo.git("worktree", "remove", "-f", "-f", dir) // Git keeps one whose post-checkout hook fails.
		os.Remove(dir)
		return hinted(err, "the branch "+branch.name+" must be free to check out, and "+m.baseName+" must exist")
	}
	tree, err := openWorktree(ctx, dir)
	if err != nil {
		return err
	}
	if err := cmp.Or(tree.updateSubmodules(ctx, &look{}), tree.embedSubmodules()); ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		out.warn("cannot fill in the submodules, so -setup must: %v", err)
	}
	_, err = m.repo.git("worktree", "unlock", dir)
	return err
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

// itemFolder is the folder of every item's job, which is the same wherever in the checkout ralph is started.
const itemFolder = "(item)"

func openItemJob(tree *repo, dir, branch string, accept bool) (*job, error) {
	j, err := openJob(tree, dir, jobKey{branch, itemFolder}, accept)
	if err != nil {
		return nil, err
	}
	j.Disposable = true
	j.old = oldWorktree(tree)
	return j, nil
}

// lookAtWorktree gives the job of a worktree that no loop is using, as the files now stand.
func lookAtWorktree(ctx context.Context, dir string) (*job, error) {
	tree, err := openWorktree(ctx, dir)
	if err != nil {
		return nil, err
	}
	tree.isExposed = true
	j, err := openItemJob(tree, dir, tree.currentBranch(), false)
	if err == nil {
		_, err = j.resume(ctx, nil, false)
	}
	return j, err
}

// retireWorktree commits to its branch whatever work is in a worktree, and then removes it.
func retireWorktree(ctx context.Context, r *repo, dir string, out *printer) error {
	if !exists(dir) {
		return nil
	}
	j, err := lookAtWorktree(ctx, dir)
	if err != nil {
		return err
	}
	if paths := j.uncommitted(); len(paths) > 0 && j.now.branch != detachedHead {
		if err := j.repo.commit(ctx, j.now, paths, "ralph: keep what was uncommitted"); err != nil {
			return fmt.Errorf("kept %s: %w", relative(dir), err)
		}
		out.say("committed %s to the branch %s", abbreviate(paths), j.now.branch)
	}
	return removeWorktree(ctx, r, dir)
}

// removeWorktree removes a worktree, if it holds nothing but commits on a branch.
func removeWorktree(ctx context.Context, r *repo, dir string) error {
	if !exists(dir) {
		return nil
	}
	j, err := lookAtWorktree(ctx, dir)
	if err != nil {
		return err
	}
	if j.now.branch == detachedHead || len(j.uncommitted()) > 0 {
		return fmt.Errorf("kept %s, which holds work that is on no branch\n"+
			"hint: commit or delete that, then ralph doctor -fix", relative(dir))
	}
	if j.repo.holdsSubmoduleWork(ctx, func(path string) bool { return !j.MadeByCheck[path] && !j.isPrivate(path) }) {
		return fmt.Errorf("kept %s, where a submodule holds work that is not pushed\n"+
			"hint: push that, then ralph doctor -fix; or give it up with git worktree remove --force", relative(dir))
	}
	return gitSlot.during(ctx, r.common, func() error {
		_, err := r.git("worktree", "remove", "--force", dir)
		if err == nil {
			j.store.forgetJob(j.jobKey)
		}
		return err
	})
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
		err = copyAll(ctx, realPath(filepath.Join(checkout.top, path)), to)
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
