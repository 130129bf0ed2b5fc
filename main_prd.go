package main

// A PRD's life: having one written, going to its branch, and archiving it.

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

func (c *cli) prd() error {
	source := cmp.Or(first(c.words), when(stdinIsPiped(), "-"))
	if source == "" {
		return usagef("prd needs requirements\nhint: ralph prd FILE, or pipe them in")
	}
	data, err := c.readInput(source)
	wants := decodeText(data)
	if err != nil || blank(wants) {
		return fmt.Errorf("no requirements: %v\nhint: write down what you want built, and name that file", cmp.Or(err, errors.New(source+" is empty")))
	}
	if strings.EqualFold(filepath.Ext(c.opts.tasks), ".md") {
		return usagef("prd writes JSON, but the task list is set to %s\nhint: add -tasks prd.json, or use ralph plan", c.opts.tasks)
	}
	path := absolute(cmp.Or(when(c.opts.tasks != "none", c.opts.tasks),
		firstExisting("prd.json", ".ralph/prd.json", "scripts/ralph/prd.json"),
		when(exists("AGENT_PROMPT.md") || exists(".ralph/progress.txt"), ".ralph/prd.json"),
		when(exists("scripts/ralph/ralph.sh"), "scripts/ralph/prd.json"),
		"prd.json"))
	if exists(path) && !c.opts.force {
		return fmt.Errorf("%s exists already\nhint: -force moves it to archive/ and writes a new one", relative(path))
	}
	script := when(detect().test == "", relative(filepath.Dir(path)+"/init.sh")) // only a new project needs one
	g := fixed("built-in prd", fill(builtIn("prd"), map[string]string{"prd": relative(path), "requirements": wants, "new": script}))
	g.phase, g.ungated, g.watch = phasePRD, true, []string{path}
	g.list = tracker{places: g.watch, required: true}
	g.test = func(*turn) string { return validPRD(path) }
	err = c.runHere(g, func() error {
		if err := c.retire(path); err != nil {
			return err
		}
		return startDiary(filepath.Dir(path))
	})
	if err == reported(0) {
		c.out.say("read %s%s, then type: ralph", relative(path), when(script != "" && !exists(script), " (the agent wrote no init.sh beside it)"))
	}
	return err
}

// validPRD says what is wrong with a PRD that an agent wrote, if anything.
func validPRD(path string) string {
	list, err := readTasks(path)
	if errors.Is(err, fs.ErrNotExist) {
		return relative(path) + " has not been written"
	}
	if err != nil {
		return oneLine(err.Error())
	}
	faults, names := list.warnings, map[string]bool{}
	for _, t := range list.tasks {
		names[t.ID], names[t.Title] = true, true
	}
	for i, t := range list.tasks {
		if t.Title == "" || t.ID == "" && t.Title == fmt.Sprint("task ", i+1) {
			faults = append(faults, t.name()+" has no title")
		}
		if unknown := keepIf(t.needs, func(need string) bool { return !names[need] }); len(unknown) > 0 {
			faults = append(faults, t.name()+" depends on "+some(unknown)+", which is not in the list")
		}
	}
	if len(list.tasks) == 0 {
		faults = append(faults, "it has no stories")
	} else if len(faults) == 0 && list.next(nil).State == "" && !list.progress().finished() {
		faults = append(faults, "no story can be started")
	}
	if list.branch != "" && !re(`^\w[\w.-]*(/\w[\w.-]*)*$`).MatchString(list.branch) {
		faults = append(faults, "branchName must look like ralph/my-feature")
	}
	return when(len(faults) > 0, relative(path)+": "+some(faults))
}

// leftBehind fails if going to the branch would lose open tasks that were added to the list here.
func (c *cli) leftBehind(list *taskList) error {
	if c.opts.branch == "" {
		return nil
	}
	tip := c.repo.tip("origin", c.opts.branch)
	if tip == "" || c.repo.ok("diff", "--quiet", "--no-ext-diff", tip+"...HEAD", "--", list.path) {
		return nil
	}
	theirs, err := parseTasks(list.path, decodeText([]byte(c.repo.committed(tip, list.path))))
	if err != nil {
		return nil // the loop reports a list that it cannot read
	}
	there := map[string]bool{}
	for _, t := range theirs.tasks {
		there[t.key] = true
	}
	if lost := keepIf(list.tasks, func(t task) bool { return t.unfinished() && !there[t.key] }); len(lost) > 0 {
		return fmt.Errorf("%s has tasks that the branch %s lacks: %s\nhint: merge them into that branch, or name a new one",
			relative(list.path), c.opts.branch, labels(lost))
	}
	return nil
}

// copyPath is where ralph keeps a PRD as it last saw it.
func (c *cli) copyPath(prd string) string {
	rel, _ := within(c.repo.top, absolute(prd))
	return c.repo.own("lists/" + strings.ReplaceAll(rel, "/", "%"))
}

// branchOf is the branch that a PRD names, if it can be read.
func branchOf(prd string) string {
	if list, err := parseTasks("prd.json", decodeText([]byte(prd))); err == nil {
		return list.branch
	}
	return ""
}

// startFeature archives the last PRD and its progress if this one is for another branch.
func (c *cli) startFeature(list *taskList) error {
	dir := filepath.Dir(list.path)
	marker, _ := readText(dir + "/.last-branch") // snarktank/ralph's
	old, _ := readText(c.copyPath(list.path))
	last := cmp.Or(oneLine(marker), branchOf(old))
	switch {
	case list.branch == "":
		return nil
	case last == "" || last == list.branch:
		return startDiary(dir)
	case branchOf(old) != last:
		old = c.repo.committed("HEAD", list.path)
		old = when(branchOf(old) == last, old+"\n")
	}
	var err error
	// After a git switch, the diary here is not the last feature's, which is safe on its branch.
	diary, _ := readFile(dir + "/progress.txt")
	ours, theirs := c.repo.committed("HEAD", dir+"/progress.txt"), c.repo.committed("refs/heads/"+last, dir+"/progress.txt")
	if switched := strings.TrimSuffix(string(diary), "\n") == ours && ours != "" && !strings.HasPrefix(ours, theirs); !switched {
		err = c.archive(dir, last, old)
	}
	if err == nil && marker != "" {
		err = writeFile(dir+"/.last-branch", []byte(list.branch+"\n"), 0o644)
	}
	if err != nil {
		return err
	}
	return startDiary(dir)
}

// retire archives a PRD and its progress, to make way for a new one.
func (c *cli) retire(path string) error {
	old, err := readFile(path)
	if err != nil {
		return unlessAbsent(err)
	}
	if err := c.archive(filepath.Dir(path), branchOf(string(old)), string(old)); err != nil {
		return err
	}
	os.Remove(c.copyPath(path))
	os.Remove(filepath.Dir(path) + "/.last-branch")
	return os.Remove(path)
}

// archive moves the progress in dir to a new folder, beside the PRD that it was about.
func (c *cli) archive(dir, branch, prd string) error {
	name := slug(strings.ReplaceAll(strings.TrimPrefix(branch, "ralph/"), "/", "-"))
	base := filepath.Join(dir, "archive", time.Now().Format(time.DateOnly)+"-"+cmp.Or(name, "prd"))
	folder := unusedName(base)
	err := trusted(c.opts, filepath.Dir(base), c.repo.top)
	if err == nil {
		err = os.MkdirAll(folder, 0o755)
	}
	if err == nil && prd != "" {
		err = writeFile(filepath.Join(folder, "prd.json"), []byte(prd), 0o644)
	}
	if diary := filepath.Join(dir, "progress.txt"); err == nil && exists(diary) {
		err = os.Rename(diary, filepath.Join(folder, "progress.txt"))
	}
	if err == nil {
		c.out.say("archived the last feature in %s%s", relative(folder), when(prd == "", "; its PRD had already been replaced"))
	}
	return err
}

func startDiary(dir string) error {
	if path := filepath.Join(dir, "progress.txt"); !exists(path) {
		return writeFile(path, fmt.Appendf(nil, "# Ralph Progress Log\nStarted: %s\n---\n", time.Now().Format(time.UnixDate)), 0o644)
	}
	return nil
}
