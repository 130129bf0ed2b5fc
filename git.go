package main

// Finding a repository, and running git in it.

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A repo is a work tree, or a plain directory if gitDir is empty.
type repo struct {
	top, gitDir, common string

	// ctx is for the methods that take none. They go on for a moment after it ends.
	ctx context.Context

	isSHA256 bool
	limit    time.Duration // for one command, which may wait for a hook, a key or a remote; 0 for none

	guarded bool   // an agent that must not reach the host writes here
	inside  runner // if set, runs the git commands that read the agent's files
	index   string // if set, the index file to use in place of the real one
}

// lateGrace is how long a look at the repository goes on after an interruption,
// since the run has yet to record what the agent did.
const lateGrace = 2 * time.Second

func findRepo(dir string) (*repo, error) {
	const absolutePaths = "--path-format=absolute"
	r := &repo{top: dir, ctx: context.Background(), limit: time.Hour}
	out, err := r.git("rev-parse", "--show-toplevel", "--absolute-git-dir", absolutePaths, "--git-common-dir",
		"--show-object-format")
	if err != nil {
		if !installed("git") || strings.Contains(err.Error(), "not a git repository") {
			return r, nil
		}
		return nil, fmt.Errorf("cannot use the repository in %s: %v", dir, err)
	}
	paths := strings.Split(out, "\n")
	if slices.Contains(paths, absolutePaths) { // Git prints back an option that it does not know.
		version, _ := r.git("version")
		return nil, fmt.Errorf("ralph needs git 2.31 or later, and this is %s\nhint: install a newer git", version)
	}
	if len(paths) != 4 {
		return nil, fmt.Errorf("cannot use the repository in %q\nhint: move it to a path without a line break", dir)
	}
	if paths[0] != dir && r.ok("check-ignore", "-q", ".") {
		return r, nil // Git sees nothing in an ignored folder.
	}
	r.top = paths[0]
	r.gitDir = paths[1]
	r.common = paths[2]
	r.isSHA256 = paths[3] == "sha256"
	return r, nil
}

func (r *repo) isGit() bool { return r.gitDir != "" }

// command runs git at the top of the work tree.
func (r *repo) command(stdin string, args ...string) cmd {
	const shortestLimit = 3 * time.Second // A -timeout that is meant for a quick agent must not stop git status.
	c := cmd{
		argv:     append([]string{"git", "-c", "core.fsmonitor=false"}, args...),
		stdin:    stdin,
		dir:      r.top,
		env:      []string{"LC_ALL=C", "GIT_TERMINAL_PROMPT=0"},
		delicate: true,
	}
	if r.limit > 0 {
		c.limit = max(r.limit, shortestLimit)
	}
	if r.index != "" {
		c.env = append(c.env, "GIT_INDEX_FILE="+r.index)
	}
	return c
}

// noHooks is a variable that turns git's hooks off, and keeps the user's other settings.
var noHooks = gitSettings + "=" +
	strings.TrimSpace(os.Getenv(gitSettings)+" 'core.hooksPath=/dev/null' 'core.fsmonitor=false'")

// hostCommand is command for the host, where git must run nothing, and read no
// config, that a sandboxed agent wrote.
func (r *repo) hostCommand(stdin string, args ...string) cmd {
	c := r.command(stdin, args...)
	if r.guarded && r.isGit() {
		c.env = append(c.env, noHooks, "GIT_DIR="+r.gitDir, "GIT_COMMON_DIR="+r.common, "GIT_WORK_TREE="+r.top)
	}
	return c
}

// host runs git on the host.
func (r *repo) host(ctx context.Context, stdin string, args ...string) (string, error) {
	return r.hostCommand(stdin, args...).output(ctx, execute)
}

// git is host for a command that is quick, and better finished than interrupted.
func (r *repo) git(args ...string) (string, error) { return r.gitWith("", args...) }

// gitWith is git for a command that reads stdin.
func (r *repo) gitWith(stdin string, args ...string) (string, error) {
	ctx, cancel := withGrace(r.ctx, lateGrace)
	defer cancel()
	return r.host(ctx, stdin, args...)
}

func (r *repo) ok(args ...string) bool {
	_, err := r.git(args...)
	return err == nil
}

// work runs git on the files in dir, which may start filters and hooks.
func (r *repo) work(ctx context.Context, dir, stdin string, args ...string) (string, error) {
	c := r.command(stdin, args...)
	c.dir = dir
	switch {
	case r.inside != nil:
		return c.output(ctx, r.inside)
	case dir == r.top:
		return r.host(ctx, stdin, args...)
	case r.guarded:
		return "", nil // A nested repository's config is the agent's.
	}
	return c.output(ctx, execute)
}

// resolve gives a commit's hash, or nothing.
func (r *repo) resolve(name string) string {
	hash, _ := r.git("rev-parse", "-q", "--verify", name+"^{commit}")
	return hash
}

// lookUp gives the id that each name has, or nothing. git is a command in some repository, with no arguments yet.
func lookUp(ctx context.Context, git cmd, names []string) ([]string, error) {
	ids := make([]string, len(names))
	if len(names) == 0 {
		return ids, nil
	}
	git.argv = append(git.argv, "cat-file", "--batch-check=%(objectname)")
	for _, name := range names {
		git.stdin += strings.ReplaceAll(name, "\n", "?") + "\n"
	}
	out, err := git.output(ctx, execute)
	for i, line := range strings.SplitN(out, "\n", len(ids)) {
		if !strings.Contains(line, " ") {
			ids[i] = line
		}
	}
	return ids, err
}

// committed is a file's text in a commit, less its last newline, or nothing.
func (r *repo) committed(commit, path string) string {
	rel, _ := within(r.top, path)
	text, _ := r.git("cat-file", "blob", commit+":"+rel)
	return text
}

func (r *repo) isAncestor(old, new string) bool { return r.ok("merge-base", "--is-ancestor", old, new) }

func splitZ(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == 0 })
}

func joinZ(paths []string) string {
	if len(paths) == 0 {
		return ""
	}
	return strings.Join(paths, "\x00") + "\x00"
}

// own is the path of one of ralph's own files, or of their folder.
func (r *repo) own(name string) string { return filepath.Join(r.top, runDir, name) }
