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
	list      string // the path of the task list, if that is to be left as it is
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
	if s.Sandboxed {
		r.guarded = true
	}
	u, err := chooseUndoing(c, s.Commits)
	if err != nil {
		return err
	}
	now, err := r.snapshot(c.ctx, nil)
	if err != nil {
		return err
	}
	if trouble := r.positionProblem(now, ""); trouble != "" {
		return fmt.Errorf("%s\nhint: git status says how", trouble)
	}
	spares := func(path string) bool {
		if u.iteration == nil {
			return r.isDiary(path) && now.codes[path] != ""
		}
		return r.isDiary(path) || pathFrom(r.top, path) == u.list
	}
	if dirty := slices.DeleteFunc(now.modified(), spares); len(dirty) > 0 {
		return fmt.Errorf("the work tree has uncommitted changes: %s\nhint: commit or stash them first", some(dirty))
	}
	if c.opts.dryRun {
		c.out.say("would revert\n%s", r.subjects(u.commits))
		return nil
	}

	v, paths, err := u.carryOut(r, now.Head, spares)
	if err != nil {
		return err
	}
	c.out.say("reverted %s\n%s", u.what, r.subjects(v.undone))
	if len(v.spared) > 0 {
		c.out.say("left as it is: %s", some(slices.Compact(slices.Sorted(slices.Values(v.spared)))))
	}
	if tasks := u.finishedTasks(r); len(tasks) > 0 {
		c.out.say("%s still has %s as done; open that again for the next run", relative(u.list), labels(tasks))
	}

	gone, err := forgetUndone(c, u.commits, paths, now.Head, v.head)
	if err != nil {
		return err
	}
	s.Doubts = slices.DeleteFunc(s.Doubts, gone.has)
	s.Notes = slices.DeleteFunc(s.Notes, gone.has)
	s.Commits = slices.DeleteFunc(s.Commits, func(hash string) bool { return slices.Contains(u.commits, hash) })
	return s.write(r.own(""))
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

// chooseUndoing also tells the repository where the last job's diaries are.
func chooseUndoing(c *cli, recorded []string) (u undoing, err error) {
	r := c.repo
	job, err := lastJobHere(c)
	if err != nil {
		return u, err
	}
	list := absolute(usualInputs(c).anyList(c.opts))
	r.diaryDirs = []string{cwd()}
	if job != nil {
		dir := filepath.Join(r.top, job.start().Folder)
		r.diaryDirs = append(r.diaryDirs, dir, filepath.Dir(pathFrom(dir, job.start().Prompt)))
		b, err := readBaseline(baselineFile(r, dir), c.out)
		if err != nil {
			return u, err
		}
		if b.Job.List.Path != "" {
			list = b.Job.List.Path
		}
	}
	r.diaryDirs = append(r.diaryDirs, filepath.Dir(list))

	if len(c.words) == 0 {
		u.what = count(c.opts.last, "commit")
		u.commits, err = lastCommits(r, recorded, c.opts.last)
		return u, err
	}
	if u.iteration, err = findIteration(job, c.words[0]); err != nil {
		return u, err
	}
	u.what = fmt.Sprint("iteration ", u.iteration.event.Number)
	u.list = list
	u.commits, err = iterationCommits(r, u.iteration, u.what)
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

// carryOut makes the new commits and moves the branch to them. It gives the paths that have changed.
func (u undoing) carryOut(r *repo, head string, spares func(string) bool) (v *reversal, paths []string, err error) {
	if err := r.canCommit(); err != nil {
		return nil, nil, err
	}
	v, err = r.reverse(head, u.commits, spares)
	if errors.Is(err, errConflict) {
		return nil, nil, fmt.Errorf("cannot revert cleanly, so nothing was changed: %v\n"+
			"hint: revert the later work first, or settle it by hand with git revert %s",
			err, strings.Join(u.commits, " "))
	}
	if err != nil {
		return nil, nil, err
	}
	if len(v.undone) == 0 {
		return nil, nil, fmt.Errorf("%s left nothing to undo, diaries and the list apart\n"+
			"hint: git show %.7s shows what it changed", u.what, u.commits[0])
	}
	changes, err := r.committedChanges(head, v.head)
	if err != nil {
		return nil, nil, err
	}
	for _, change := range changes {
		if info, err := os.Lstat(filepath.Join(r.top, change.path)); err == nil && !info.IsDir() && change.old == "" {
			return nil, nil, fmt.Errorf("reverting would overwrite %s, which git does not track\n"+
				"hint: move that away first", change.path)
		}
		paths = append(paths, change.path)
	}
	if err := r.fastForward(v.head); err != nil {
		return nil, nil, fmt.Errorf("cannot revert, so nothing was changed: %s\n"+
			"hint: git status shows what is in the way", oneLine(err.Error()))
	}
	return v, paths, nil
}

// finishedTasks are the tasks that the list has as done, and that the iteration was given or ticked.
func (u undoing) finishedTasks(r *repo) []task {
	list, err := readTasks(u.list)
	if u.iteration == nil || err != nil {
		return nil
	}
	doneAt := func(commit string) map[string]bool {
		then, err := parseTasks(u.list, decodeText([]byte(r.committed(commit, u.list))))
		if err != nil {
			return nil
		}
		return then.doneByName()
	}
	commits := u.iteration.commits
	before := doneAt(commits[0] + "^")
	after := doneAt(commits[len(commits)-1])
	return keepIf(list.tasks, func(t task) bool {
		wasTicked := before != nil && !before[t.name()] && after[t.name()]
		return t.State == taskDone && (wasTicked || t.name() == u.iteration.event.Task)
	})
}

// forgetUndone takes from each job that made one of the commits the doubts and notes that
// a revert has undone, and gives them. The revert changed paths, and moved the branch between two commits.
func forgetUndone(c *cli, commits, paths []string, from, to string) (gone findings, err error) {
	r := c.repo
	jobs, err := readJobs(r.own(""))
	if err != nil {
		return nil, err
	}
	for _, job := range jobs {
		var numbers []int
		for _, it := range job.iterations() {
			if slices.ContainsFunc(it.commits, func(hash string) bool { return slices.Contains(commits, hash) }) {
				numbers = append(numbers, it.event.Number)
			}
		}
		if len(numbers) == 0 {
			continue
		}
		file := baselineFile(r, filepath.Join(r.top, job.start().Folder))
		b, err := readBaseline(file, c.out)
		if err != nil {
			return nil, err
		}
		if b.Job.ID != job.id {
			continue
		}
		gone = append(gone, b.Job.revert(c.ctx, r, numbers, paths)...)
		if b.Actor != byUser && b.Seen.Head == from { // After a kill, the revert would count as the agent's change.
			b.Seen.Head = to
		}
		if err := writeFile(file, encode(b, ""), 0o600); err != nil {
			return nil, err
		}
	}
	return gone, nil
}
