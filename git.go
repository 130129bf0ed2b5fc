package main

// A repository, and all that ralph asks of git there: what has changed, branches, commits, merges and submodules.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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

	isExposed bool   // an agent that must not reach the host writes here
	inside    runner // if set, runs the git commands that read the agent's files
	index     string // if set, the index file to use in place of the real one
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
	if r.isExposed && r.isGit() {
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
	case r.isExposed:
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
	if len(names) == 0 {
		return nil, nil
	}
	ids := make([]string, len(names))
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
	text, _ := r.git("cat-file", "blob", commit+":"+relativeTo(r.top, path))
	return text
}

func (r *repo) isAncestor(old, new string) bool { return r.ok("merge-base", "--is-ancestor", old, new) }

// hasHeld reports whether a blob is in the history of a commit.
func (r *repo) hasHeld(commit, blob string) bool {
	found, _ := r.git("log", "-1", "--format=%H", "--find-object="+blob, r.orEmpty(commit), "--")
	return found != ""
}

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

// These are the modes of a tree's entries.
const (
	regularMode    = "100644"
	executableMode = "100755"
	linkMode       = "120000"
	gitlinkMode    = "160000" // a nested repository
)

// status runs in the repository at dir. With mayRefresh it may write the index, which speeds up later calls.
func (r *repo) status(ctx context.Context, dir string, mayRefresh bool) (gitStatus, error) {
	args := []string{"status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-z", "-uall", "--no-renames"}
	if !mayRefresh {
		args = slices.Insert(args, 0, "--no-optional-locks")
	}
	if r.isExposed && r.inside == nil {
		args = append(args, "--ignore-submodules=dirty") // Or git would read the agent's config in them.
	} else {
		args = append(args, "--ignore-submodules=none")
	}
	out, err := r.work(ctx, dir, "", args...)
	return parseStatus(out), err
}

func parseStatus(out string) gitStatus {
	status := gitStatus{codes: map[string]string{}, onlyStaged: map[string]string{}}
	fieldCounts := map[byte]int{'#': 3, '?': 2, '1': 9, 'u': 11} // The last field may hold spaces.
	for _, line := range splitZ(out) {
		count := fieldCounts[line[0]]
		fields := strings.SplitN(line, " ", count)
		if count == 0 || len(fields) < count {
			continue
		}
		last := fields[count-1]
		path := filepath.Clean(last)
		switch {
		case fields[1] == "branch.oid" && line[0] == '#':
			status.head = strings.TrimPrefix(last, "(initial)")
		case fields[1] == "branch.head" && line[0] == '#':
			status.branch = last
		case line[0] == '#' || !filepath.IsLocal(path):
		case line[0] == 'u':
			status.codes[path] = "UU"
			status.unmerged = append(status.unmerged, path)
		case line[0] != '?':
			status.codes[path] = fields[1]
			if re(`^[AMT][^.]`).MatchString(fields[1]) && fields[4] != gitlinkMode {
				status.onlyStaged[path] = fields[7]
			}
		case status.codes[path] == "D.": // Git lists a file twice after rm --cached.
			status.codes[path] = "D?"
		default:
			status.codes[path] = untracked
		}
	}
	return status
}

// isDeletion reports whether a code of git status says that the file is gone, or is left only as an ignored one.
func isDeletion(code string) bool { return code == "D." || strings.HasSuffix(code, "D") }

// ignored lists the files that git ignores, or their folder, with a slash, if it ignores all of that.
func (r *repo) ignored() (paths []string) {
	out, _ := r.git("ls-files", "-z", "-oi", "--exclude-standard", "--directory")
	entries := splitZ(out)
	for i, path := range entries {
		// A folder that merely holds nothing else is listed too, just before what it holds.
		merelyHolds := strings.HasSuffix(path, "/") && strings.HasPrefix(first(entries[i+1:]), path)
		if !merelyHolds && !strings.Contains("/"+path, "/"+runDir+"/") {
			paths = append(paths, path)
		}
	}
	return paths
}

// tracksAs lists the paths that the index has with a mode, of those that match any pathspecs as seen from dir.
func (r *repo) tracksAs(mode, dir string, specs ...string) (paths []string) {
	out, _ := r.git(append([]string{"-C", dir, "ls-files", "-z", "--stage", "--full-name", "--"}, specs...)...)
	for _, entry := range splitZ(out) {
		if _, path, _ := strings.Cut(entry, "\t"); strings.HasPrefix(entry, mode) {
			paths = append(paths, path)
		}
	}
	return paths
}

// gitlinks lists the nested repositories that git status would enter.
func (r *repo) gitlinks() []string { return r.tracksAs(gitlinkMode, r.top) }

// isRepository reports whether a folder of this repository is the top of another.
func (r *repo) isRepository(dir string) bool { return exists(filepath.Join(r.top, dir, ".git")) }

// isNested reports whether a path belongs to a repository inside this one.
func (r *repo) isNested(path string) bool {
	return filepath.IsLocal(path) && anyAbove(path, r.isRepository)
}

// rawDiff are the options for the output that parseRawDiff reads.
var rawDiff = []string{"-r", "--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none"}

// A diffEntry is one file on two sides. On a side that lacks it, git gives zeros.
type diffEntry struct{ path, oldMode, newMode, oldID, newID string }

func (e diffEntry) isAddition() bool { return strings.Trim(e.oldMode, "0") == "" }
func (e diffEntry) isRemoval() bool  { return strings.Trim(e.newMode, "0") == "" }

// hasSameResult reports whether two edits leave a file the same, however it is stored.
func (e diffEntry) hasSameResult(other diffEntry) bool {
	return e.newID == other.newID && (e.newMode == executableMode) == (other.newMode == executableMode)
}

func parseRawDiff(out string) (entries []diffEntry) {
	for pair := range slices.Chunk(splitZ(out), 2) {
		fields := strings.Fields(strings.TrimLeft(pair[0], "\n:"))
		if len(pair) == 2 && len(fields) == 5 {
			entries = append(entries, diffEntry{pair[1], fields[0], fields[1], fields[2], fields[3]})
		}
	}
	return entries
}

func pathsOf(entries []diffEntry) (paths []string) {
	for _, e := range entries {
		paths = append(paths, e.path)
	}
	return paths
}

func byPath(entries []diffEntry) map[string]diffEntry {
	index := make(map[string]diffEntry, len(entries))
	for _, e := range entries {
		index[e.path] = e
	}
	return index
}

// diff lists the files that differ between two commits. An empty name stands for the time before the first.
func (r *repo) diff(from, to string) ([]diffEntry, error) {
	if from == to {
		return nil, nil
	}
	out, err := r.git(slices.Concat([]string{"diff-tree"}, rawDiff, []string{r.orEmpty(from), r.orEmpty(to), "--"})...)
	return parseRawDiff(out), err
}

// orEmpty gives the empty tree, which git knows in every repository, in place of no commit.
func (r *repo) orEmpty(commit string) string {
	switch {
	case commit != "":
		return commit
	case r.isSHA256:
		return "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321"
	}
	return "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
}

// logChanges lists what each of the commits that these arguments of git log select has changed.
func (r *repo) logChanges(selection ...string) ([]diffEntry, error) {
	args := []string{"log", "--format=", "-m", "--root", "--no-show-signature", "--ignore-missing"}
	out, err := r.git(slices.Concat(args, rawDiff, selection, []string{"--"})...)
	return parseRawDiff(out), err
}

type stash struct{ commit, subject string }

func (r *repo) stashes() (all []stash) {
	out, _ := r.git("log", "-g", "--no-show-signature", "--format=%H %gs", "refs/stash", "--")
	for line := range strings.Lines(out) {
		commit, subject, _ := strings.Cut(strings.TrimSpace(line), " ")
		all = append(all, stash{commit, subject})
	}
	return all
}

// isApplied reports whether a file in the work tree has the change that a stash makes to it.
func (r *repo) isApplied(stash, path string) bool {
	patch, _ := r.git("--literal-pathspecs", "diff-tree", "--binary", "-U1", stash+"^", stash, "--", path)
	_, err := r.work(r.ctx, r.top, patch+"\n", "apply", "--reverse", "--check", "--whitespace=nowarn")
	return err == nil
}

// isOn reports whether a stash was made on a branch. One that a rebase or a pull left names none.
func (s stash) isOn(branch string) bool {
	if branch == detachedHead {
		branch = "(no branch)"
	}
	subject := strings.TrimPrefix(strings.TrimPrefix(s.subject, "WIP on "), "On ")
	return strings.HasPrefix(subject, branch+":") || subject == "autostash"
}

// A pastCommit is known by its author, date and subject too, since a rebase keeps those.
type pastCommit struct {
	hash     string
	parents  string
	authored time.Time
	identity string
}

func (c pastCommit) isMerge() bool { return strings.Contains(c.parents, " ") }

// compare gives, oldest first, the commits that only from has and those that only to has. A commit
// and its rebased copy are in neither.
func (r *repo) compare(from, to string) (gone, come []pastCommit, err error) {
	span := from + "..." + to
	if from == "" || to == "" {
		span = from + to
	}
	out, err := r.git("log", "--reverse", "--topo-order", "--left-right", "--cherry-pick", "--no-show-signature",
		"--format=%m%x00%H%x00%P%x00%at%x00%ae %s", span, "--")
	for line := range strings.Lines(out) {
		fields := strings.SplitN(line, "\x00", 5)
		if len(fields) < 5 {
			continue
		}
		seconds, _ := strconv.ParseInt(fields[3], 10, 64)
		identity := fields[3] + strings.TrimSpace(fields[4])
		c := pastCommit{fields[1], fields[2], time.Unix(seconds, 0), identity}
		if fields[0] != "<" && to != "" {
			come = append(come, c)
		} else if !c.isMerge() {
			gone = append(gone, c)
		}
	}

	gone = slices.DeleteFunc(gone, func(old pastCommit) bool {
		// With the same parent, the commit was amended.
		isRebased := func(c pastCommit) bool { return c.identity == old.identity && c.parents != old.parents }
		i := slices.IndexFunc(come, isRebased)
		if i >= 0 {
			come = slices.Delete(come, i, i+1)
		}
		return i >= 0
	})
	return gone, come, err
}

// reflog has a line for each move of some refs since a time: the commit, and git's words for the cause.
func (r *repo) reflog(refs string, since time.Time) string {
	out, _ := r.git("log", "-g", "--no-show-signature", "--format=%H %gs", fmt.Sprint("--max-age=", since.Unix()), refs)
	return out
}

// fetchedSince lists the commits that a fetch has put the remotes' branches at.
func (r *repo) fetchedSince(t time.Time) (commits []string) {
	for line := range strings.Lines(r.reflog("--remotes", t)) {
		if commit, cause, _ := strings.Cut(line, " "); !strings.HasPrefix(cause, "update by push") {
			commits = append(commits, commit)
		}
	}
	return commits
}

// beyond gives the commits that head has and none of others.
func (r *repo) beyond(head string, others []string) (pathSet, error) {
	revisions := append(negated(others...), head)
	out, err := r.gitWith(strings.Join(revisions, "\n"), "rev-list", "--ignore-missing", "--stdin")
	commits := pathSet{}
	commits.add(strings.Fields(out)...)
	return commits, err
}

// refuseShallowEdge fails if a commit has a parent that this clone lacks.
func (r *repo) refuseShallowEdge(commit string) error {
	edges, _ := readFile(filepath.Join(r.common, "shallow"))
	if !slices.Contains(strings.Fields(string(edges)), commit) {
		return nil
	}
	return fmt.Errorf("this clone is shallow, and lacks what came before %.7s\nhint: git fetch --unshallow", commit)
}

// tip is a branch's commit, here or else on the remote, or nothing.
func (r *repo) tip(remote, branch string) string {
	if hash := r.resolve("refs/heads/" + branch); hash != "" {
		return hash
	}
	return r.resolve("refs/remotes/" + remote + "/" + branch)
}

// operationRefs exist while a merge, a cherry-pick or a revert is half done. With reftable they are no files.
var operationRefs = []string{"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"}

// hasOperationFolder reports whether a rebase, a bisection, or a series of picks or reverts, is half done.
func (r *repo) hasOperationFolder() bool {
	return len(filesNamed(r.gitDir, "rebase-merge", "rebase-apply", "sequencer", "BISECT_LOG")) > 0
}

const halfDone = "git is in the middle of a rebase, merge, cherry-pick, revert or bisect, which must be ended"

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
	if err := r.checkBranch(name); err != nil || r.currentBranch() == name {
		return err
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
	if remote == "" {
		return "", errors.New("the repository has no remote, or several and none is origin\n" +
			"hint: git remote add origin URL, or git config remote.pushDefault NAME")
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
	if !r.isExposed {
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

// checkPushNeedsNoHook refuses a push that would be wrong with hooks off. They are off with Docker or a Sprite,
// because a hook may run what the agent wrote.
func checkPushNeedsNoHook(r *repo) error {
	const wayOut = "hint: use -sandbox fence, where hooks run; or push by hand, with no -push and no backlog"
	if !r.isGit() {
		return nil
	}
	inUse, _ := r.git("ls-files", "--cached", "--others", "--exclude-standard", ":(attr:filter=lfs)")
	if inUse != "" || r.ok("grep", "-q", "--untracked", "^[^#]*filter=lfs", "--", "*.gitattributes") {
		return errors.New("this sandbox turns hooks off, so a push would upload no Git LFS objects\n" + wayOut)
	}

	// An item's worktree lacks the hooks that the user's checkout has in an ignored folder.
	for _, dir := range []string{r.top, cwd()} {
		hook, err := capture(r.ctx, "git", "-C", dir, "rev-parse", "--git-path", "hooks/pre-push")
		if err != nil {
			return err
		}
		hook = pathFrom(dir, hook)

		// husky installs every hook, and each runs the user's script of that name if there is one.
		husky, isHusky := strings.CutSuffix(hook, "/_/pre-push")
		if isHusky && exists(husky+"/_/h") && !exists(husky+"/pre-push") {
			continue
		}
		if installed(hook) {
			return fmt.Errorf("this sandbox turns hooks off, so a push would skip %s\n%s", relative(hook), wayOut)
		}
	}
	return nil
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

// canCommit fails if git does not know who the user is.
func (r *repo) canCommit() error {
	for _, role := range []string{"GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"} {
		if _, err := r.git("var", role); err != nil {
			return fmt.Errorf("git has no identity to commit with: %s\n"+
				"hint: git config --global user.name NAME, and the same for user.email", lastLines(err.Error(), 1))
		}
	}
	return nil
}

// canCommitHere fails if every commit in this work tree, on the host, would.
func (r *repo) canCommitHere(ctx context.Context) error {
	lock := filepath.Join(r.gitDir, "index.lock")
	if exists(lock) && time.Since(modTime(lock)) > time.Minute { // A newer one may be an editor's, and soon gone.
		return fmt.Errorf("git's index is locked, so nothing can be committed\n"+
			"hint: if no git is running, delete %s", relative(lock))
	}
	if signs, _ := r.git("config", "--type=bool", "commit.gpgSign"); signs != "true" {
		return nil
	}
	_, err := r.host(ctx, "", "commit-tree", "-S", "-m", "ralph: try the signing key", r.orEmpty(""))
	if errors.As(err, &exitError{}) {
		return fmt.Errorf("git cannot sign a commit: %s\n"+
			"hint: unlock your key first, or git config commit.gpgSign false", oneLine(err.Error()))
	}
	return err
}

// commit commits these paths of s, with the new commits of submodules among them.
// Other work inside a nested repository is out of its reach: it commits the rest,
// and then fails with those paths.
func (r *repo) commit(ctx context.Context, s *look, paths []string, message string) error {
	var taken, nested []string
	for _, path := range paths {
		switch {
		case !r.isNested(path):
			taken = append(taken, path)
		case !r.isSubmodule(s, path):
			nested = append(nested, path)
		case s.nestedHead(path) != r.submoduleCommit(s.head, path):
			taken = append(taken, path)
		}
	}
	if len(taken) > 0 {
		if err := r.commitPaths(ctx, s, taken, message); err != nil {
			return err
		}
	}
	if len(nested) > 0 {
		return fmt.Errorf("a nested repository holds work that cannot be committed from here: %s\n"+
			"hint: commit it inside its submodule, or remove the nested .git, or have git ignore the folder",
			abbreviate(nested))
	}
	return nil
}

// isSubmodule reports whether path is a nested repository that this one keeps track
// of. An entry for any other would leave a clone with an empty folder.
func (r *repo) isSubmodule(s *look, path string) bool {
	if s.codes[path] == "" || !r.isRepository(path) {
		return false
	}
	if r.submoduleCommit(s.head, path) != "" {
		return true
	}
	const pathKeys = `^submodule\..*\.path$`
	listed, _ := r.git("config", "-z", "--file", ".gitmodules", "--get-regexp", pathKeys)
	return strings.Contains(listed, "\n"+path+"\x00")
}

// submoduleCommit is the commit that head records for a nested repository, or nothing.
func (r *repo) submoduleCommit(head, path string) string {
	entry, _ := r.git("--literal-pathspecs", "ls-tree", head, "--", path)
	if fields := strings.Fields(entry); len(fields) > 2 && fields[0] == gitlinkMode {
		return fields[2]
	}
	return ""
}

// commitPaths commits from an index of its own, which has nothing that the user staged.
func (r *repo) commitPaths(ctx context.Context, s *look, paths []string, message string) error {
	stagedBefore, err := r.staged()
	if err != nil {
		return err
	}
	// The real index comes first, so that no crash leaves it behind HEAD.
	err = r.stage(ctx, s, paths)
	if err == nil {
		err = r.commitApart(ctx, s, paths, message)
	}
	if err == nil {
		for _, path := range paths {
			delete(stagedBefore, path)
		}
	}
	// A hook may have put other things into the commit, or refused it. The user's
	// next commit must neither undo the first nor take in the second.
	return cmp.Or(err, r.unstageAllBut(ctx, stagedBefore))
}

func (r *repo) commitApart(ctx context.Context, s *look, paths []string, message string) error {
	file := filepath.Join(r.gitDir, "ralph-index")
	defer os.Remove(file)
	apart := *r
	apart.index, _ = within(r.top, file) // A relative path is the same inside a sandbox.

	readTree := []string{"read-tree", "--index-output=" + apart.index, "--empty"}
	if s.head != "" {
		readTree = []string{"read-tree", "--index-output=" + apart.index, "-im", s.head}
	}
	if _, err := r.work(ctx, r.top, "", readTree...); err != nil {
		return err
	}
	if err := apart.stage(ctx, s, paths); err != nil {
		return err
	}
	_, err := apart.work(ctx, r.top, "", "commit", "-q", "--allow-empty", "-m", message)
	return err
}

// stage puts paths into the index as s has them.
func (r *repo) stage(ctx context.Context, s *look, paths []string) error {
	var gone, present []string
	for _, path := range paths {
		if isDeletion(s.codes[path]) {
			gone = append(gone, path)
		} else {
			present = append(present, path)
		}
	}
	if err := r.updateIndex(ctx, gone, "--force-remove", "--stdin"); err != nil {
		return err
	}
	return r.updateIndex(ctx, present, "--add", "--remove", "--replace", "--stdin")
}

func (r *repo) updateIndex(ctx context.Context, records []string, options ...string) error {
	if len(records) == 0 {
		return nil
	}
	_, err := r.work(ctx, r.top, joinZ(records), slices.Concat([]string{"update-index", "-z"}, options)...)
	return err
}

// staged gives, by path, the entries in which the index differs from HEAD.
func (r *repo) staged() (map[string]diffEntry, error) {
	out, err := r.git(slices.Concat([]string{"diff", "--cached", "--no-relative"}, rawDiff)...)
	return byPath(parseRawDiff(out)), err
}

// unstageAllBut makes the index agree with HEAD, except at the paths in spared.
// It is meant to finish even after an interruption.
func (r *repo) unstageAllBut(ctx context.Context, spared map[string]diffEntry) error {
	staged, err := r.staged()
	if err != nil {
		return err
	}
	var records []string
	for path, entry := range staged {
		if _, ok := spared[path]; !ok {
			records = append(records, entry.oldMode+" "+entry.oldID+"\t"+path) // A mode of zeros removes it.
		}
	}
	late, cancel := withGrace(ctx, lateGrace)
	defer cancel()
	return r.updateIndex(late, records, "--index-info")
}

// mergeHead is the commit that is being merged, or nothing.
func (r *repo) mergeHead() string { return r.resolve("MERGE_HEAD") }

// unmerged lists the files that the index has as conflicts.
func (r *repo) unmerged() (paths []string) {
	out, _ := r.git("ls-files", "-z", "--unmerged")
	for _, entry := range splitZ(out) {
		_, path, _ := strings.Cut(entry, "\t")
		paths = append(paths, path)
	}
	return slices.Compact(paths)
}

// withConflictMarkers picks the files that have markers, unless they had such lines in a commit already.
func (r *repo) withConflictMarkers(paths []string, commit string) []string {
	const marker = `^(<{7}|>{7}) `
	if len(paths) == 0 {
		return nil
	}
	search := []string{"--literal-pathspecs", "grep", "--no-color", "--no-recurse-submodules", "-lzE", marker}
	now, _ := r.git(slices.Concat(search, []string{"--"}, paths)...)
	then, _ := r.git(slices.Concat(search, []string{commit, "--"}, paths)...)
	return keepIf(splitZ(now), func(path string) bool { return !slices.Contains(splitZ(then), commit+":"+path) })
}

// commitMerge concludes a merge, with its conflicts resolved as the work tree has them.
func (r *repo) commitMerge(ctx context.Context, conflicts []string) error {
	if err := r.updateIndex(ctx, conflicts, "--add", "--remove", "--replace", "--stdin"); err != nil {
		return err
	}
	_, err := r.work(ctx, r.top, "", "commit", "-q", "--no-edit", "--cleanup=strip")
	return err
}

// wasOn reports whether ref holds a commit, or did before someone rewrote it.
func (r *repo) wasOn(ref, commit string) bool {
	point, _ := r.git("merge-base", "--fork-point", ref, commit)
	return point == commit
}

// revertedSince lists the commits that the history after one says it has reverted,
// unless it has reverted that in turn.
func (r *repo) revertedSince(commit string) (undone []string) {
	const revertNote = `This reverts commit ([0-9a-f]{40,64})`
	if commit == "" {
		return nil
	}
	log, _ := r.git("log", "-z", "--no-show-signature", "--format=%H %B", "--grep=This reverts commit",
		"--ignore-missing", "HEAD", "^"+commit, "--")
	for _, entry := range splitZ(log) {
		hash, message, _ := strings.Cut(entry, " ")
		if slices.Contains(undone, hash) {
			continue
		}
		for _, m := range re(revertNote).FindAllStringSubmatch(message, -1) {
			undone = append(undone, m[1])
		}
	}
	return undone
}

// subjects gives a line for each commit, with its short hash and its subject.
func (r *repo) subjects(commits []string) string {
	var lines []string
	for _, hash := range commits {
		line, _ := r.git("show", "-s", "--no-show-signature", "--format=%h %s", "--end-of-options", hash, "--")
		lines = append(lines, cmp.Or(oneLine(hide(line)), fmt.Sprintf("%.7s (no longer in the repository)", hash)))
	}
	return strings.Join(lines, "\n")
}

// fastForward moves the branch, the index and the files on to a commit, or changes
// nothing. What is staged or edited at other paths stays so.
func (r *repo) fastForward(commit string) error {
	_, err := r.git("-c", "core.hooksPath=/dev/null", "merge", "-q", "--ff-only", "--no-squash", "--no-autostash",
		"--no-verify-signatures", "--no-overwrite-ignore", commit)
	return err
}

// embedSubmodules is for a worktree. Each submodule gets its repository inside it, since
// git links the two by a path that leads nowhere in a container, or after a move.
func (r *repo) embedSubmodules() error {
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
	return nil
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
	mayBeHostile := r.isExposed && r.inside == nil // A sandboxed agent has had .gitmodules.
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
