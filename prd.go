package main

// A PRD's life: having one written, going to its branch, and archiving it.

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

func prdCommand(c *cli) error {
	budget, err := c.newBudget()
	if err != nil {
		return err
	}
	defer budget.close()

	if len(c.words) == 0 && !stdinIsPiped() {
		return usagef("prd needs requirements\nhint: ralph prd FILE, or pipe them in")
	}
	data, err := readInput(c.ctx, cmp.Or(first(c.words), "-"), c.out)
	requirements := decodeText(data)
	if err != nil || blank(requirements) {
		return fmt.Errorf("no requirements: %w\nhint: write down what you want built, and name that file",
			cmp.Or(err, errors.New("the text is empty")))
	}

	if lowerExt(c.opts.tasks) == ".md" {
		return usagef("prd writes JSON, but the task list is set to %s\nhint: add -tasks prd.json, or use ralph plan",
			c.opts.tasks)
	}
	path := absolute(prdPath(c.opts))
	if exists(path) && !c.opts.force {
		return fmt.Errorf("%s exists already\nhint: -force moves it to archive/ and writes a new one", relative(path))
	}
	var script string
	if detect(cwd()) == (projectFacts{}) { // Only a new project needs an init.sh.
		script = relative(filepath.Dir(path) + "/init.sh")
	}

	text := fill(builtIn("prd"), map[string]string{"prd": relative(path), "requirements": requirements, "new": script})
	written := resultGate(relative(path)+" is written", func(*turn) string { return prdProblems(path) })
	g := stepGoal(c.opts, phasePRD, fixedPrompt("built-in prd", text), written)
	g.branch = ""
	g.replans = true
	g.watch = []string{path}
	g.list = requiredList(path)
	err = runHere(c, budget, g, func() error {
		if err := retirePRD(c, path); err != nil {
			return err
		}
		return startDiary(filepath.Dir(path))
	})
	if err != nil || c.opts.dryRun {
		return err
	}
	c.out.say("read %s, then type: ralph", relative(path))
	return nil
}

// prdPath is where this project keeps its PRD, or would.
func prdPath(opts *options) string {
	existing := firstExisting("prd.json", ".ralph/prd.json", "scripts/ralph/prd.json", "plans/prd.json")
	switch {
	case opts.tasks != "" && opts.tasks != "none":
		return opts.tasks
	case existing != "":
		return existing
	case exists("AGENT_PROMPT.md"), exists(".ralph/progress.txt"):
		return ".ralph/prd.json"
	case exists("scripts/ralph/ralph.sh"):
		return "scripts/ralph/prd.json"
	}
	return "prd.json"
}

// leftBehind fails if going to the branch would lose open tasks that were added to the list here.
func leftBehind(r *repo, list *taskList, branch string) error {
	if branch == "" {
		return nil
	}
	tip := r.tip(r.remote(branch), branch)
	if tip == "" || r.ok("diff", "--quiet", "--no-ext-diff", tip+"...HEAD", "--", list.path) {
		return nil
	}
	theirs, err := parseTasks(list.path, decodeText([]byte(r.committed(tip, list.path))))
	if err != nil {
		return nil // The loop reports a list that it cannot read.
	}
	there := tasksByKey(slices.Concat(theirs.tasks, theirs.leftOut))
	lost := keepIf(list.tasks, func(t task) bool { return t.unfinished() && there[t.key].key == "" })
	if len(lost) > 0 {
		return fmt.Errorf("%s has tasks that the branch %s lacks: %s\n"+
			"hint: merge them into that branch, or name a new one", relative(list.path), branch, labels(lost))
	}
	return nil
}

// copyPath is where ralph keeps a PRD as it last saw it.
func copyPath(r *repo, prd string) string {
	rel, _ := within(r.top, absolute(prd))
	return r.own("lists/" + strings.ReplaceAll(rel, "/", "%"))
}

// branchOf is the branch that a PRD names, if it can be read.
func branchOf(prd string) string {
	if list, err := parseTasks("prd.json", decodeText([]byte(prd))); err == nil {
		return list.branch
	}
	return ""
}

// startFeature archives the last PRD and its progress if this one is for another branch.
func startFeature(c *cli, list *taskList) error {
	if list.branch == "" {
		return nil
	}
	dir := filepath.Dir(list.path)
	marker, _ := readText(dir + "/.last-branch") // snarktank/ralph keeps this.
	old, _ := readText(copyPath(c.repo, list.path))
	last := cmp.Or(oneLine(marker), branchOf(old))
	if last == "" || last == list.branch {
		return startDiary(dir)
	}

	if branchOf(old) != last {
		old = c.repo.committed("HEAD", list.path) + "\n"
	}
	if branchOf(old) != last {
		old = ""
	}

	// If git switch brought this diary, the last feature's is safe on its own branch.
	diary, _ := readFile(dir + "/progress.txt")
	here := c.repo.committed("HEAD", dir+"/progress.txt")
	there := c.repo.committed("refs/heads/"+last, dir+"/progress.txt")
	cameWithBranch := here != "" && here == strings.TrimSuffix(string(diary), "\n") && !strings.HasPrefix(here, there)
	if !cameWithBranch {
		if err := archiveFeature(c, dir, last, old); err != nil {
			return err
		}
	}
	if marker != "" {
		if err := writeFile(dir+"/.last-branch", []byte(list.branch+"\n"), 0o644); err != nil {
			return err
		}
	}
	return startDiary(dir)
}

// retirePRD archives a PRD and its progress, to make way for a new one.
func retirePRD(c *cli, path string) error {
	old, err := readFile(path)
	if err != nil {
		return unlessAbsent(err)
	}
	if err := archiveFeature(c, filepath.Dir(path), branchOf(string(old)), string(old)); err != nil {
		return err
	}
	os.Remove(copyPath(c.repo, path))
	os.Remove(filepath.Dir(path) + "/.last-branch")
	return os.Remove(path)
}

// archiveFeature moves the progress in dir to a new folder, beside the PRD that it was about.
func archiveFeature(c *cli, dir, branch, prd string) error {
	if err := trusted(c.opts.sandbox, filepath.Join(dir, "archive"), c.repo.top); err != nil {
		return err
	}
	name := slug(strings.ReplaceAll(strings.TrimPrefix(branch, "ralph/"), "/", "-"))
	folder := unusedName(filepath.Join(dir, "archive", time.Now().Format(time.DateOnly)+"-"+cmp.Or(name, "prd")))
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	if prd != "" {
		if err := writeFile(filepath.Join(folder, "prd.json"), []byte(prd), 0o644); err != nil {
			return err
		}
	}
	moved := os.Rename(filepath.Join(dir, "progress.txt"), filepath.Join(folder, "progress.txt"))
	if err := unlessAbsent(moved); err != nil {
		return err
	}
	c.out.say("archived the last feature in %s", relative(folder))
	return nil
}

func startDiary(dir string) error {
	path := filepath.Join(dir, "progress.txt")
	if exists(path) {
		return nil
	}
	text := "# Ralph Progress Log\nStarted: " + time.Now().Format(time.UnixDate) + "\n---\n"
	return writeFile(path, []byte(text), 0o644)
}

// prdProblems says what is wrong with a PRD that an agent wrote, if anything.
func prdProblems(path string) string {
	if !exists(path) {
		return relative(path) + " has not been written"
	}
	list, err := readTasks(path)
	if err != nil {
		return oneLine(err.Error())
	}
	problems := list.warnings
	known := list.doneByName()
	for _, t := range list.tasks {
		for _, need := range t.needs {
			if _, isTask := known[need]; !isTask {
				problems = append(problems, t.name()+" depends on "+need+", which is not in the list")
			}
		}
	}
	if list.next(nil).State == "" && !list.progress().finished() {
		problems = append(problems, "it has no story that can be started")
	}
	if len(problems) == 0 {
		return ""
	}
	return relative(path) + ": " + abbreviate(problems)
}
