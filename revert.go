package main

// ralph revert: undoing an iteration, or ralph's last commits, all or nothing.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An undoing is what a revert is asked for.
type undoing struct {
	what      string
	commits   []string // newest first
	iteration *pastIteration
	finished  []string // the tasks that the iterations of those commits were given or finished
	dir       string   // where the last job ran
	list      string   // the path of its task list
	diaries   diaryFolders
}

func revertCommand(c *cli) error {
	r := c.repo
	if err := checkRevertUsage(c); err != nil {
		return err
	}
	if !c.opts.dryRun { // Taking the lock makes a file.
		lock, err := loopSlot.take(r.top)
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	s, err := readState(r.own(""))
	if err != nil {
		return err
	}
	r.guarded = r.guarded || s.Sandboxed
	u, err := chooseUndoing(c, s.Commits)
	if err != nil {
		return err
	}

	if err := r.refuseHalfDone(c.ctx); err != nil {
		return err
	}
	status, err := r.status(c.ctx, r.top, false)
	if err != nil {
		return err
	}
	spares := func(path string) bool {
		full := pathFrom(r.top, path)
		if u.iteration == nil {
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

	gone, err := asUser(c, u.dir, func() error {
		v, err := u.carryOut(r, status.head, spares)
		if err != nil {
			return err
		}
		c.out.say("reverted %s\n%s", u.what, r.subjects(v.undone))
		diaries := keepIf(distinct(v.spared), func(path string) bool { return pathFrom(r.top, path) != u.list })
		if len(diaries) > 0 {
			c.out.say("left as it is: %s", abbreviate(diaries))
		}
		return u.reopenTasks(c, status)
	})
	if err != nil {
		return err
	}
	s.Doubts = slices.DeleteFunc(s.Doubts, gone.has)
	s.Notes = slices.DeleteFunc(s.Notes, gone.has)
	s.Commits = slices.DeleteFunc(s.Commits, func(hash string) bool { return slices.Contains(u.commits, hash) })
	return s.write(r.own(""))
}

// asUser has a folder's job take what do changes for the user's doing, even if
// its last run was killed. It gives the doubts and notes that no longer stand.
func asUser(c *cli, dir string, do func() error) (gone findings, err error) {
	j, err := openJob(c.repo, dir, keyOf(c.repo, dir, c.repo.currentBranch()), false)
	if err != nil {
		return nil, err
	}
	if j.Turn != byUser && j.Open {
		if _, err := j.resume(c.ctx, nil, false); err != nil {
			return nil, err
		}
	}
	from := c.repo.resolve("HEAD")
	if err := do(); err != nil || j.ID == "" {
		return nil, err
	}

	changes, err := c.repo.diff(from, c.repo.resolve("HEAD"))
	if err != nil {
		return nil, err
	}
	paths := pathsOf(changes)
	gone = keepIf(j.findings(), func(f finding) bool { return slices.Contains(paths, f.Path) && f.Path != j.List.Path })
	j.Doubts = slices.DeleteFunc(j.Doubts, gone.has)
	j.Notes = slices.DeleteFunc(j.Notes, gone.has)
	return gone, j.handTo(byUser)
}

func checkRevertUsage(c *cli) error {
	if n := c.opts.flagged("n"); n != "" {
		return usagef("revert takes no -n\nhint: ralph revert %s undoes iteration %[1]s, "+
			"and ralph revert -last %[1]s the last %[1]s commits", n)
	}
	if len(c.words) > 0 && c.opts.flagged("last") != "" {
		return usagef("revert takes an iteration or -last, and not both\nhint: ralph help revert")
	}
	return nil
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
		u.what = count(c.opts.last, "commit")
		u.commits, err = lastCommits(r, recorded, c.opts.last)
	} else if u.iteration, err = findIteration(job, c.words[0]); err == nil {
		u.what = fmt.Sprint("iteration ", u.iteration.event.Number)
		u.commits, err = iterationCommits(r, u.iteration, u.what)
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
		if len(commits) == n {
			break
		}
		isNew := !slices.Contains(commits, hash) && !slices.Contains(undone, hash)
		if isNew && r.isAncestor(hash, "HEAD") && !r.ok("diff", "--quiet", hash+"^", hash) {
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
func iterationCommits(r *repo, it *pastIteration, name string) (commits []string, err error) {
	if len(it.commits) == 0 && it.event.Changed {
		return nil, fmt.Errorf("%s made no commit\n"+
			"hint: what it changed is uncommitted, or in a later iteration's commit; see git status", name)
	}
	if len(it.commits) == 0 {
		return nil, fmt.Errorf("%s made no commit\nhint: ralph log shows which did", name)
	}
	undone := r.revertedSince(it.commits[0])
	for _, hash := range slices.Backward(it.commits) {
		if !r.isAncestor(hash, "HEAD") {
			return nil, fmt.Errorf("%s made the commit %.7s, which is not on this branch\n"+
				"hint: switch to its branch; if it was amended or rebased, git revert undoes its successor", name, hash)
		}
		if !slices.Contains(undone, hash) {
			commits = append(commits, hash)
		}
	}
	if len(commits) == 0 {
		return nil, fmt.Errorf("%s is reverted already\nhint: git log shows the commit that did it", name)
	}
	return commits, nil
}

// carryOut makes the new commits and moves the branch to them.
func (u undoing) carryOut(r *repo, head string, spares func(string) bool) (v *reversal, err error) {
	if err := r.canCommit(); err != nil {
		return nil, err
	}
	v, err = reverse(r, head, u.commits, spares)
	if errors.Is(err, errConflict) {
		return nil, fmt.Errorf("cannot revert cleanly, so nothing was changed: %v\n"+
			"hint: revert the later work first, or settle it by hand with git revert %s",
			err, strings.Join(u.commits, " "))
	}
	if err != nil {
		return nil, err
	}
	if len(v.undone) == 0 {
		return nil, fmt.Errorf("%s left nothing to undo, diaries and the list apart\n"+
			"hint: git show %.7s shows what it changed", u.what, u.commits[0])
	}
	changes, err := r.diff(head, v.head)
	if err != nil {
		return nil, err
	}
	for _, change := range changes {
		info, err := os.Lstat(filepath.Join(r.top, change.path))
		if err == nil && !info.IsDir() && change.isAddition() {
			return nil, fmt.Errorf("reverting would overwrite %s, which git does not track\n"+
				"hint: move that away first", change.path)
		}
	}
	if err := r.fastForward(v.head); err != nil {
		return nil, fmt.Errorf("cannot revert, so nothing was changed: %s\n"+
			"hint: git status shows what is in the way", oneLine(err.Error()))
	}
	return v, nil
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

// doneMarks are how lists say that a task is done, each with what says that it is open.
var doneMarks = map[string]string{
	"[x]": "[ ]", "[X]": "[ ]", "true": "false",
	`"done"`: `"pending"`, `"complete"`: `"pending"`, `"completed"`: `"pending"`, `"passed"`: `"pending"`,
	`"closed"`: `"open"`,
}

// reopened gives a list's text with some of its tasks open again, and those tasks. It knows
// no format: it tries each mark in turn, and keeps the change that opens just that task.
func reopened(path string, names []string) (text string, tasks []task, err error) {
	const anyMark = `\[[xX]\]|true|"\w+"`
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
		isOpened := false
		for _, at := range re(anyMark).FindAllStringIndex(text, -1) {
			open := doneMarks[text[at[0]:at[1]]]
			if open == "" {
				continue
			}
			changed := text[:at[0]] + open + text[at[1]:]
			after, err := parseTasks(path, decodeText([]byte(changed)))
			isWhole := err == nil && len(after.tasks) == len(list.tasks)
			if isWhole && after.tasks[i].unfinished() && after.progress().Done < done {
				text, isOpened = changed, true
				break
			}
		}
		if !isOpened {
			return "", nil, fmt.Errorf("cannot open %s again in %s, so nothing was changed\n"+
				"hint: mark it as open yourself, and revert again", t.label(), relative(path))
		}
		tasks = append(tasks, t)
	}
	return text, tasks, err
}

var errConflict = errors.New("later changes conflict")

// A reversal is a line of new commits that no branch has yet. They are made apart
// from the user's index and files, so a conflict leaves nothing to clear up.
type reversal struct {
	git     *repo // with an index of its own
	scratch string
	spares  func(path string) bool

	head   string
	undone []string // the commits that there was something to undo in
	spared []string // the paths that they changed, and that stay as they are
}

// reverse makes, on top of head, a commit that undoes each of commits, except at the paths that it spares.
func reverse(r *repo, head string, commits []string, spares func(path string) bool) (*reversal, error) {
	scratch, err := os.MkdirTemp("", "ralph-revert-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	apart := *r
	apart.index = filepath.Join(scratch, "index")
	v := &reversal{git: &apart, scratch: scratch, spares: spares, head: head}
	for _, hash := range commits {
		if err := v.undo(hash); err != nil {
			return nil, err
		}
	}
	return v, nil
}

func (v *reversal) undo(commit string) error {
	before, err := v.treeBefore(commit)
	if err != nil {
		return err
	}
	tree, err := v.merge(commit, before)
	if err != nil {
		return err
	}
	if current, _ := v.git.git("rev-parse", v.head+"^{tree}"); tree == current {
		return nil
	}
	subject, err := v.git.git("show", "-s", "--no-show-signature", "--format=%s", commit, "--")
	if err != nil {
		return err
	}
	args := []string{"commit-tree", "-p", v.head, tree}
	if signs, _ := v.git.git("config", "--type=bool", "commit.gpgSign"); signs == "true" {
		args = append(args, "-S")
	}
	message := fmt.Sprintf("Revert \"%s\"\n\nThis reverts commit %s.\n", subject, commit)
	if v.head, err = v.git.gitWith(message, args...); err != nil {
		return err
	}
	v.undone = append(v.undone, commit)
	return nil
}

// treeBefore is the tree of a commit's first parent, with the spared paths as the commit has them.
func (v *reversal) treeBefore(commit string) (string, error) {
	if err := v.git.refuseShallowEdge(commit); err != nil {
		return "", err
	}
	parent := v.git.orEmpty(v.git.resolve(commit + "^"))
	changes, err := v.git.diff(parent, commit)
	if err != nil {
		return "", err
	}
	var records []string
	for _, entry := range changes {
		if v.spares(entry.path) {
			v.spared = append(v.spared, entry.path)
			records = append(records, entry.newMode+" "+entry.newID+"\t"+entry.path)
		}
	}
	if _, err := v.git.git("read-tree", parent); err != nil {
		return "", err
	}
	if _, err := v.git.gitWith(joinZ(records), "update-index", "-z", "--index-info"); err != nil {
		return "", err
	}
	return v.git.git("write-tree")
}

// merge gives head's tree with the change from base to other. Git writes the files
// that it merges, so it gets an empty folder for a work tree.
func (v *reversal) merge(base, other string) (string, error) {
	files, err := os.MkdirTemp(v.scratch, "")
	if err != nil {
		return "", err
	}
	if _, err := v.git.git("read-tree", v.head); err != nil {
		return "", err
	}
	if _, err := v.git.git("--work-tree="+files, "merge-recursive", base, "--", v.head, other); err != nil {
		unmerged, _ := v.git.git("diff-index", "--cached", "-z", "--name-only", "--diff-filter=U", v.head, "--")
		if unmerged == "" {
			return "", err
		}
		return "", fmt.Errorf("%w with %.7s in %s", errConflict, base, abbreviate(splitZ(unmerged)))
	}
	return v.git.git("write-tree")
}
