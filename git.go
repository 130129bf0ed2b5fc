package main

// Git, and the question that it mostly answers: did anything change?

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A repo is a work tree, or a plain directory if gitDir is empty.
type repo struct {
	top, gitDir, common string

	guarded bool   // an agent that must not reach the host writes here
	inside  runner // if set, runs the git commands that read the agent's files
	index   string // if set, the index file to use in place of the real one
	history string // commits that are not this run's, as rev-list arguments
	looked  bool

	diaryDirs []string        // absolute folders, besides the top, in which agents keep diaries
	ctx       context.Context // a little after it ends, so does whatever has no context of its own
	sums      map[string]fileSum
}

func findRepo(dir string) (*repo, error) {
	r := &repo{top: dir, ctx: context.Background(), sums: map[string]fileSum{}}
	out, err := r.git("rev-parse", "--show-toplevel", "--absolute-git-dir", "--path-format=absolute", "--git-common-dir")
	paths := strings.Split(out, "\n")
	if err != nil || len(paths) != 3 {
		if !installed("git") || strings.Contains(fmt.Sprint(err), "not a git repository") {
			return r, nil
		}
		return nil, fmt.Errorf("cannot use the repository in %s: %v", dir, err)
	}
	if paths[0] == dir || !r.ok("check-ignore", "-q", ".") { // git sees nothing in an ignored folder
		r.top, r.gitDir, r.common = paths[0], paths[1], paths[2]
	}
	return r, nil
}

func (r *repo) isGit() bool { return r.gitDir != "" }

// command gives up on a remote that does not answer.
func (r *repo) command(stdin string, args ...string) job {
	j := job{argv: append([]string{"git", "-c", "core.fsmonitor=false"}, args...), stdin: stdin, dir: r.top,
		env: []string{"LC_ALL=C", "GIT_TERMINAL_PROMPT=0"}, delicate: true, limit: 10 * time.Minute}
	if r.index != "" {
		j.env = append(j.env, "GIT_INDEX_FILE="+r.index)
	}
	return j
}

const noHooks = "GIT_CONFIG_PARAMETERS='core.hooksPath=/dev/null' 'core.fsmonitor=false'"

// host runs git on the host.
func (r *repo) host(ctx context.Context, stdin string, args ...string) (string, error) {
	j := r.command(stdin, args...)
	if r.guarded && r.isGit() { // so that git runs nothing, and reads no config, of the agent's
		j.env = append(j.env, noHooks, "GIT_DIR="+r.gitDir, "GIT_COMMON_DIR="+r.common, "GIT_WORK_TREE="+r.top)
	}
	return j.output(ctx, execute)
}

// git is host for a command that is quick, and better finished than interrupted.
func (r *repo) git(args ...string) (string, error) { return r.host(context.Background(), "", args...) }

func (r *repo) ok(args ...string) bool {
	_, err := r.git(args...)
	return err == nil
}

// resolve gives a commit's hash, or nothing.
func (r *repo) resolve(name string) string {
	hash, _ := r.git("rev-parse", "-q", "--verify", name+"^{commit}")
	return hash
}

// committed is a file's text in a commit, less its last newline, or nothing.
func (r *repo) committed(commit, path string) string {
	rel, _ := within(r.top, path)
	text, _ := r.git("cat-file", "blob", commit+":"+rel)
	return text
}

// tip is a branch's commit, here or else on the remote, or nothing.
func (r *repo) tip(remote, branch string) string {
	if hash := r.resolve("refs/heads/" + branch); hash != "" {
		return hash
	}
	return r.resolve("refs/remotes/" + remote + "/" + branch)
}

func (r *repo) isAncestor(old, new string) bool { return r.ok("merge-base", "--is-ancestor", old, new) }

// work runs git on the files in dir, which may start filters and hooks.
func (r *repo) work(ctx context.Context, dir, stdin string, args ...string) (string, error) {
	j := r.command(stdin, args...)
	j.dir = dir
	switch {
	case r.inside != nil:
		return j.output(ctx, r.inside)
	case dir == r.top:
		return r.host(ctx, stdin, args...)
	case r.guarded:
		return "", nil // a nested repository's config is the agent's
	}
	return j.output(ctx, execute)
}

// gitlinks lists the nested repositories that git status would enter.
func (r *repo) gitlinks() (paths []string) {
	out, _ := r.git("ls-files", "-z", "--stage")
	for _, entry := range splitZ(out) {
		if _, path, _ := strings.Cut(entry, "\t"); strings.HasPrefix(entry, "160000") {
			paths = append(paths, path)
		}
	}
	return paths
}

// ignored is the files that git ignores, or their folder if it ignores all of that.
func (r *repo) ignored() map[string]bool {
	paths := map[string]bool{}
	if r.isGit() {
		out, _ := r.git("ls-files", "-z", "-oi", "--exclude-standard", "--directory")
		entries := splitZ(out)
		for i, path := range entries {
			// A folder that merely holds nothing else is listed too, just before what it holds.
			paths[filepath.Clean(path)] = !strings.HasSuffix(path, "/") || !strings.HasPrefix(first(entries[i+1:]), path)
		}
	}
	return paths
}

func splitZ(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == 0 })
}

func joinZ(paths []string) string { return strings.Join(append(paths, ""), "\x00") }

// A snapshot is a work tree's content: a commit, and a sum for each file that
// differs from it. Paths are relative to the top; watched files are absolute.
type snapshot struct {
	Head, Branch string
	Files        map[string]string
	codes        map[string]string // git's two letters, for the index and the file; ?? if it is untracked
}

// modified lists the files that git tracks and that have changed.
func (s snapshot) modified() []string {
	return keepIf(slices.Sorted(maps.Keys(s.codes)), func(path string) bool { return s.codes[path] != "??" })
}

func (r *repo) snapshot(ctx context.Context, watch []string) (snapshot, error) {
	s := snapshot{Files: map[string]string{}, codes: map[string]string{}}
	for _, path := range watch {
		if real, err := filepath.EvalSymlinks(path); err == nil {
			s.Files[path] = r.sum(r.ctx, real)
		}
	}
	if !r.isGit() {
		r.walk(&s, ".")
		return s, nil
	}
	err := r.status(context.WithoutCancel(ctx), &s, "")
	r.looked = true
	return s, err
}

// status adds the repository in the folder prefix to s, and those nested in it.
func (r *repo) status(ctx context.Context, s *snapshot, prefix string) error {
	args := []string{"status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-z", "-uall", "--no-renames",
		"--ignore-submodules=" + either(r.guarded && r.inside == nil, "dirty", "none")}
	if r.looked { // the first look may refresh the index, which speeds up the rest
		args = append([]string{"--no-optional-locks"}, args...)
	}
	out, err := r.work(ctx, filepath.Join(r.top, prefix), "", args...)
	fieldCount := map[byte]int{'#': 3, '?': 2, '1': 9, 'u': 11} // by kind of line; the last field may hold spaces
	for _, line := range splitZ(out) {
		fields := strings.SplitN(line, " ", max(fieldCount[line[0]], 1))
		last, nested := fields[len(fields)-1], prefix != ""
		switch path := filepath.Join(prefix, last); {
		case strings.HasPrefix(line, "# branch.oid ") && nested:
			s.Files[prefix] = last
		case strings.HasPrefix(line, "# branch.oid "):
			s.Head = strings.TrimPrefix(last, "(initial)")
		case strings.HasPrefix(line, "# branch.head ") && !nested:
			s.Branch = last
		case line[0] == '#' || len(fields) < 2 || !filepath.IsLocal(path):
		default:
			code := either(line[0] == '?', either(s.codes[path] == "D.", "D?", "??"), fields[1]) // git lists it twice after rm --cached
			if !nested {
				s.codes[path] = code
			}
			if code != "AD" && r.include(s, path) == "folder" && exists(filepath.Join(r.top, path, ".git")) { // AD is staged, then deleted
				r.status(ctx, s, path) // a broken nested repository is not our concern
			}
		}
	}
	return err
}

// include adds a file to s unless it is ralph's own, and returns its sum.
func (r *repo) include(s *snapshot, path string) string {
	sum := r.sum(r.ctx, filepath.Join(r.top, path))
	if sum != "" && !strings.Contains("/"+path, "/"+runDir+"/") {
		s.Files[path] = sum
	}
	return sum
}

// walk adds to s the files of a plain directory that a pattern matches.
func (r *repo) walk(s *snapshot, pattern string) {
	glob := re("^" + strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "?"))) + "(/|$)")
	filepath.WalkDir(r.top, func(path string, d fs.DirEntry, err error) error {
		switch rel, _ := within(r.top, path); {
		case err != nil:
		case d.IsDir() && (d.Name() == ".git" || strings.HasSuffix(path, "/"+runDir)):
			return filepath.SkipDir
		case !d.IsDir() && (pattern == "." || glob.MatchString(rel)):
			r.include(s, rel)
		}
		return nil
	})
}

// matching sums the files that pathspecs match, as seen from dir.
func (r *repo) matching(ctx context.Context, dir string, specs []string) (map[string]string, error) {
	s := &snapshot{Files: map[string]string{}}
	for _, spec := range specs {
		spec = pathFrom(dir, spec)
		pattern, _ := within(r.top, spec)
		if info, err := os.Stat(spec); err == nil && !info.IsDir() { // even an ignored one
			s.Files[pattern] = r.sum(r.ctx, spec)
		} else if !r.isGit() {
			r.walk(s, pattern)
		}
	}
	var listed string
	var err error
	if r.isGit() && len(specs) > 0 {
		listed, err = r.git(append([]string{"-C", dir, "ls-files", "-z", "-co", "--exclude-standard", "--full-name", "--"}, specs...)...)
	}
	for _, path := range splitZ(listed) {
		switch sum := r.include(s, path); {
		case sum == "gone":
			delete(s.Files, path)
		case sum == "folder" && r.isNested(path):
			r.status(ctx, s, path)
		}
	}
	for path, sum := range s.Files {
		if strings.HasPrefix(sum, "link ") { // writing through it changes only its target
			target, _ := filepath.EvalSymlinks(pathFrom(r.top, path))
			s.Files[path] += r.sum(r.ctx, target)
		}
	}
	return s.Files, err
}

// noteHistory marks the commits that exist now as not this run's.
func (r *repo) noteHistory() {
	if r.isGit() {
		r.history, _ = r.git("for-each-ref", "--format=^%(objectname)", "refs/heads", "refs/remotes")
	}
}

// newCommits lists, oldest first, what was committed between two heads. Commits
// that were only checked out or pulled are left out.
func (r *repo) newCommits(from, to string) []string {
	if from == to || to == "" {
		return nil
	}
	since := fmt.Sprint("--max-age=", born.Add(-10*time.Minute).Unix())
	out, _ := r.host(context.Background(), join("\n", to, when(from != "", "^"+from), r.history)+"\n", "rev-list", "--reverse",
		"--first-parent", "--ignore-missing", since, "--stdin")
	commits := strings.Fields(out)
	if len(commits) > 0 && from != "" && !r.isAncestor(from, to) {
		r.history = join("\n", r.history, "^"+from) // or coming back to it would count it twice
	}
	return commits
}

// astray says what is wrong with where git stands, if anything.
func (r *repo) astray(s snapshot, branch string) string {
	for _, mark := range []string{"rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"} {
		if r.isGit() && exists(filepath.Join(r.gitDir, mark)) {
			return "git is in the middle of a rebase, merge, cherry-pick or revert, which must be finished or aborted"
		}
	}
	return when(branch != "" && s.Branch != branch, fmt.Sprintf("the work belongs on the branch %s, but HEAD is on %s", branch, s.Branch))
}

func (r *repo) checkBranch(name string) error {
	if strings.HasPrefix(name, "-") || name == "HEAD" || name == "@" || !r.ok("check-ref-format", "refs/heads/"+name) {
		return fmt.Errorf("%q cannot be a branch's name\nhint: use one like ralph/my-feature", name)
	}
	return nil
}

// switchTo checks a branch out, if one is named, and makes it from HEAD if it is new.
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
	if _, err := r.git("switch", "-q", either(r.tip("origin", name) != "", "--no-overwrite-ignore", "-c"), name); err != nil {
		return fmt.Errorf("cannot switch to %s: %w\nhint: commit or stash your changes, or name another with -branch", name, err)
	}
	return nil
}

// uncommitted lists the files that are dirty, and not as they were found.
func (s snapshot) uncommitted(found map[string]string) []string {
	return slices.DeleteFunc(differing(s.Files, found), func(path string) bool { return s.Files[path] == "" || filepath.IsAbs(path) })
}

// commit commits these paths of s. It does so from an index of its own, which
// has nothing that the user staged.
func (r *repo) commit(ctx context.Context, s snapshot, paths []string, message string) error {
	if paths = slices.DeleteFunc(paths, r.isNested); len(paths) == 0 {
		return nil
	}
	removed := func(path string) bool { return s.codes[path] == "D." || strings.HasSuffix(s.codes[path], "D") }
	gone, present := joinZ(keepIf(paths, removed)), joinZ(slices.DeleteFunc(paths, removed))
	remove := []string{"update-index", "--force-remove", "-z", "--stdin"}
	add := []string{"update-index", "--add", "--remove", "--replace", "-z", "--stdin"}
	file, own := r.gitDir+"/ralph-index", *r
	defer os.Remove(file)
	own.index, _ = within(r.top, file) // which is the same inside a sandbox
	for _, step := range []struct {
		in    *repo
		stdin string
		args  []string
	}{
		{r, gone, remove}, {r, present, add}, // first, so that no crash leaves the real index behind HEAD
		{r, "", []string{"read-tree", "--index-output=" + own.index, either(s.Head == "", "--empty", "-im"), cmp.Or(s.Head, "--")}},
		{&own, gone, remove}, {&own, present, add},
		{&own, "", []string{"commit", "-q", "--allow-empty", "-m", message}},
		{r, present, add}, // what a hook has formatted
	} {
		if step.stdin == "" && step.args[0] == "update-index" {
			continue
		}
		if _, err := step.in.work(ctx, r.top, step.stdin, step.args...); err != nil {
			return err
		}
	}
	return nil
}

// isNested reports whether a path belongs to a repository inside this one.
func (r *repo) isNested(path string) bool {
	return anyAbove(path, func(dir string) bool { return exists(filepath.Join(r.top, dir, ".git")) })
}

var errProtected = errors.New("is protected")

// remote is where a branch is pushed to, or nothing if there is no such place.
func (r *repo) remote(branch string) string {
	out, _ := r.git("remote")
	remotes := strings.Fields(out)
	upstream, _ := r.git("config", "branch."+branch+".remote")
	for _, name := range append([]string{upstream, "origin"}, remotes...) {
		if slices.Contains(remotes, name) {
			return name
		}
	}
	return ""
}

// push names both ends in full, so that no setting can make it force or go elsewhere.
func (r *repo) push(ctx context.Context, branch string, protected []string) error {
	remote, ref := r.remote(branch), "refs/heads/"+branch
	switch {
	case slices.Contains(protected, branch):
		return fmt.Errorf("%s %w; work on another with -branch", branch, errProtected)
	case branch == "(detached)":
		return errors.New("HEAD is on no branch")
	case remote == "":
		return errors.New("the repository has no remote")
	}
	return r.send(ctx, "--verify", remote, ref+":"+ref)
}

// send pushes one refspec and nothing else. verify says whether the user's hook runs.
func (r *repo) send(ctx context.Context, verify, remote, refspec string) error {
	_, err := r.host(ctx, "", "push", "-q", verify, "--no-recurse-submodules", "--no-follow-tags", "--", remote, refspec)
	return err
}

// own is the path of one of ralph's own files, or of their folder.
func (r *repo) own(name string) string { return filepath.Join(r.top, runDir, name) }
