package main

// ralph revert: undoing an iteration, or ralph's last commits, all or nothing.

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// An undoing is what a revert is asked for.
type undoing struct {
	commits  []string // newest first
	finished []string // the tasks that the iterations of those commits were given or finished
	dir      string   // where the last job ran
	list     string   // the path of its task list
	diaries  diaryFolders
}

func revertCommand(c *cli) error {
	r := c.repo
	if c.opts.flagged("n") != "" || len(c.words) > 0 && c.opts.flagged("last") != "" {
		return usagef("revert takes either an iteration or -last, and no -n\n" +
			"hint: ralph revert 3 undoes iteration 3, and ralph revert -last 3 the last 3 commits")
	}
	lock, err := loopSlot.take(r.top)
	if err != nil {
		return err
	}
	defer lock.Close()

	s, err := readState(r.own(""))
	if err != nil {
		return err
	}
	r.isExposed = r.isExposed || s.Sandboxed
	u, err := chooseUndoing(c, s.Commits)
	if err != nil {
		return err
	}

	status, err := r.status(c.ctx, r.top, false)
	if err := cmp.Or(r.refuseHalfDone(c.ctx), err); err != nil {
		return err
	}
	spares := func(path string) bool {
		full := pathFrom(r.top, path)
		if len(c.words) == 0 {
			return u.diaries.has(full) && status.codes[path] != ""
		}
		return u.diaries.has(full) || full == u.list
	}
	if dirty := slices.DeleteFunc(status.modified(), spares); len(dirty) > 0 {
		return fmt.Errorf("the work tree has uncommitted changes: %s\n"+
			"hint: commit or stash them first", abbreviate(dirty))
	}
	if _, _, err := reopened(u.list, u.finished); err != nil {
		return err
	}
	if c.opts.dryRun {
		c.out.say("would revert\n%s", r.subjects(u.commits))
		return nil
	}

	// The job takes the revert for the user's doing, even if its last run was killed.
	j, err := openJob(r, u.dir, keyOf(r, u.dir, r.currentBranch()), false)
	if err != nil {
		return err
	}
	if j.Holder != byUser && j.Open {
		if _, err := j.resume(c.ctx, nil, false); err != nil {
			return err
		}
	}
	isKept := func(e diffEntry) bool { return spares(e.path) || j.Swept[e.newID+e.path] }
	if err := u.carryOut(c, status.head, isKept); err != nil {
		return err
	}
	if err := u.reopenTasks(c, status); err != nil || j.ID == "" {
		return err
	}

	// The doubts and notes on the files that it has changed no longer stand.
	changes, err := r.diff(status.head, r.resolve("HEAD"))
	if err != nil {
		return err
	}
	paths := pathsOf(changes)
	isGone := func(f finding) bool { return slices.Contains(paths, f.Path) && f.Path != j.List.Path }
	j.Doubts = slices.DeleteFunc(j.Doubts, isGone)
	j.Notes = slices.DeleteFunc(j.Notes, isGone)
	return j.handTo(byUser)
}

func chooseUndoing(c *cli, recorded []string) (u undoing, err error) {
	r := c.repo
	job, err := lastJobHere(c)
	if err != nil {
		return u, err
	}
	u.dir = cwd()
	u.list = absolute(usualInputs(c).anyList(c.opts))
	u.diaries = diaryFolders{r.top, cwd()}
	var iterations []*pastIteration
	if job != nil {
		iterations = job.iterations()
		u.dir = filepath.Join(r.top, job.start().Folder)
		u.diaries = append(u.diaries, u.dir, filepath.Dir(pathFrom(u.dir, job.start().Prompt)))
		if record, _ := lastJobIn(r, u.dir, ""); record.List.Path != "" {
			u.list = pathFrom(r.top, record.List.Path)
		}
	}
	u.diaries = append(u.diaries, filepath.Dir(u.list))

	if len(c.words) == 0 {
		u.commits, err = lastCommits(r, recorded, c.opts.last)
	} else {
		u.commits, err = iterationCommits(r, job, c.words[0])
	}
	for _, it := range iterations {
		if slices.ContainsFunc(it.commits, func(hash string) bool { return slices.Contains(u.commits, hash) }) {
			u.finished = append(u.finished, it.event.Finished...)
			if len(it.event.Finished) == 0 { // A later iteration may have finished its task, on top of this work.
				u.finished = append(u.finished, it.event.Task)
			}
		}
	}
	return u, err
}

// lastCommits picks, newest first, the last n recorded commits that are on
// this branch, that change something, and that nobody has reverted.
func lastCommits(r *repo, recorded []string, n int) ([]string, error) {
	undone := r.revertedSince(first(recorded))
	var commits []string
	for _, hash := range slices.Backward(recorded) {
		isWanted := len(commits) < n && !slices.Contains(commits, hash) && !slices.Contains(undone, hash)
		if isWanted && r.isAncestor(hash, "HEAD") && !r.ok("diff", "--quiet", hash+"^", hash) {
			commits = append(commits, hash)
		}
	}
	if len(commits) < n {
		return nil, fmt.Errorf("ralph knows of %s of its own on this branch, not %d\n"+
			"hint: git revert undoes any commit", count(len(commits), "commit"), n)
	}
	return commits, nil
}

// iterationCommits picks, newest first, those of an iteration's commits that nobody has reverted.
func iterationCommits(r *repo, job *pastJob, number string) (commits []string, err error) {
	it, err := findIteration(job, number)
	if err != nil {
		return nil, err
	}
	undone := r.revertedSince(first(it.commits))
	for _, hash := range slices.Backward(it.commits) {
		if !r.isAncestor(hash, "HEAD") {
			return nil, fmt.Errorf("the iteration's commit %.7s is not on this branch\n"+
				"hint: switch to its branch; if it was amended or rebased, git revert undoes its successor", hash)
		}
		if !slices.Contains(undone, hash) {
			commits = append(commits, hash)
		}
	}
	if len(commits) == 0 {
		return nil, errors.New("the iteration made no commit, or is reverted already\n" +
			"hint: ralph log shows which, and git status what is uncommitted")
	}
	return commits, nil
}

// carryOut makes a commit that undoes each of u's, except at the paths that it spares, and moves the branch there.
func (u undoing) carryOut(c *cli, head string, spares func(diffEntry) bool) error {
	scratch, err := os.MkdirTemp("", "ralph-revert-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	v := reversal{repo: *c.repo, scratch: scratch, spares: spares, head: head}
	v.repo.index = filepath.Join(scratch, "index")
	for _, hash := range distinct(u.commits) {
		if err := v.undo(hash); err != nil {
			return fmt.Errorf("cannot revert %.7s, so nothing was changed: %w", hash, err)
		}
	}
	if v.head == head {
		return fmt.Errorf("there is nothing to undo, diaries and the list apart\n"+
			"hint: git show %.7s shows what was changed", u.commits[0])
	}
	if err := c.repo.fastForward(v.head); err != nil {
		return fmt.Errorf("cannot revert, so nothing was changed: %s\n"+
			"hint: git status --ignored shows what is in the way", oneLine(err.Error()))
	}
	c.out.say("reverted\n%s", c.repo.subjects(u.commits))
	return nil
}

// reopenTasks opens again the tasks whose work is gone, and commits the list if git has it as it was.
func (u undoing) reopenTasks(c *cli, before gitStatus) error {
	text, tasks, err := reopened(u.list, u.finished)
	if len(tasks) == 0 || err != nil {
		return err
	}
	info, err := os.Stat(u.list)
	if err != nil {
		return err
	}
	if err := writeFile(realPath(u.list), []byte(text), info.Mode().Perm()); err != nil {
		return err
	}
	c.out.say("opened again in %s: %s", relative(u.list), labels(tasks))

	path, _ := within(c.repo.top, realPath(u.list))
	if before.codes[path] != "" || c.repo.committed("HEAD", realPath(u.list)) == "" {
		return nil
	}
	_, err = c.repo.git("-c", "core.hooksPath=/dev/null", "--literal-pathspecs", "commit", "-q", "--only",
		"-m", clip("ralph: open again "+labels(tasks), 72), "--", path)
	return err
}

// doneMark matches the ways in which lists say that a task is done.
const doneMark = `\[[xX]\]|true|"(done|completed?|passed|closed)"`

// openMarks say instead that it is open. The other words become "pending".
var openMarks = map[string]string{"[x]": "[ ]", "[X]": "[ ]", "true": "false", `"closed"`: `"open"`}

// reopened gives a list's text with some of its tasks open again, and those tasks. It knows
// no format: it tries each mark in turn, and keeps the change that opens just that task.
func reopened(path string, names []string) (text string, tasks []task, err error) {
	list, err := readTasks(path)
	if err != nil {
		return "", nil, nil
	}
	data, err := readFile(path)
	text = string(fromUTF16(data))

	for i, t := range list.tasks {
		if t.unfinished() || !slices.Contains(names, t.name()) {
			continue
		}
		done := list.progress().Done - len(tasks)
		before := text
		for _, at := range re(doneMark).FindAllStringIndex(text, -1) {
			open := cmp.Or(openMarks[text[at[0]:at[1]]], `"pending"`)
			changed := text[:at[0]] + open + text[at[1]:]
			after, err := parseTasks(path, decodeText([]byte(changed)))
			isWhole := err == nil && len(after.tasks) == len(list.tasks)
			if isWhole && after.tasks[i].unfinished() && after.progress().Done < done {
				text = changed
				break
			}
		}
		if text == before {
			return "", nil, fmt.Errorf("cannot open %s again in %s, so nothing was changed\n"+
				"hint: mark it as open yourself, and revert again", t.label(), relative(path))
		}
		tasks = append(tasks, t)
	}
	return text, tasks, err
}

// A reversal is a line of new commits that no branch has yet. They are made apart
// from the user's index and files, so a conflict leaves nothing to clear up.
type reversal struct {
	repo    repo // with an index of its own
	scratch string
	spares  func(diffEntry) bool

	head string
	err  error // the first failure, after which git runs no more
}

func (v *reversal) git(stdin string, args ...string) (output string) {
	if v.err == nil {
		output, v.err = v.repo.gitWith(stdin, args...)
	}
	return output
}

// undo adds a commit that undoes one, unless that would change nothing.
func (v *reversal) undo(commit string) error {
	parent := v.repo.orEmpty(v.repo.resolve(commit + "^"))
	changes, err := v.repo.diff(parent, commit)
	files := filepath.Join(v.scratch, commit) // Git writes the files that it merges, so it gets an empty work tree.
	v.err = cmp.Or(v.repo.refuseShallowEdge(commit), err, os.Mkdir(files, 0o700))

	// The tree to go back to is the parent's, with the spared paths as the commit has them.
	var records []string
	for _, entry := range changes {
		if v.spares(entry) {
			records = append(records, entry.newMode+" "+entry.newID+"\t"+entry.path)
		}
	}
	v.git("", "read-tree", parent)
	v.git(joinZ(records), "update-index", "-z", "--index-info")
	before := v.git("", "write-tree")

	v.git("", "read-tree", v.head)
	v.git("", "--work-tree="+files, "merge-recursive", commit, "--", v.head, before)
	unmerged, _ := v.repo.git("diff-index", "--cached", "-z", "--name-only", "--diff-filter=U", v.head, "--")
	if unmerged != "" {
		return fmt.Errorf("later changes conflict in %s\n"+
			"hint: revert the later work first, or settle it by hand with git revert", abbreviate(splitZ(unmerged)))
	}
	tree := v.git("", "write-tree")
	if tree == v.git("", "rev-parse", v.head+"^{tree}") {
		return v.err
	}

	args := []string{"commit-tree", "-p", v.head, tree}
	if signs, _ := v.repo.git("config", "--type=bool", "commit.gpgSign"); signs == "true" {
		args = append(args, "-S")
	}
	subject := v.git("", "show", "-s", "--no-show-signature", "--format=%s", commit, "--")
	v.head = v.git(fmt.Sprintf("Revert \"%s\"\n\nThis reverts commit %s.\n", subject, commit), args...)
	return v.err
}
