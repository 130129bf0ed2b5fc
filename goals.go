package main

// The uses of the loop in the user's own tree: building, planning, the critic
// and writing a PRD. Each finds its prompt and says what "done" means.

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
	"sync"
	"time"
)

// A phaseName is also a command, a table in ralph.toml and $RALPH_PHASE. Building has none.
type phaseName string

const (
	phaseCritic    phaseName = "critic"
	phasePRD       phaseName = "prd"
	phaseResearch  phaseName = "research"
	phasePlan      phaseName = "plan"
	phaseImplement phaseName = "implement"
	phaseCritique  phaseName = "critique"
	phasePR        phaseName = "pr"
	phaseComplete  phaseName = "complete"
)

// fixed is a goal whose prompt never changes.
func fixed(name, text string) goal {
	return goal{name: name, prompt: func() (string, error) { return text, nil }}
}

func (c *cli) builtInGoal(name string) goal {
	return fixed("built-in "+name, strings.ReplaceAll(builtIn(name), completeSignal, c.o.signals()[0]))
}

var errEmpty = errors.New("is empty")

// fromFile is a goal whose prompt is a file, or stdin for "-".
func (c *cli) fromFile(path string) goal {
	name := either(path == "-", "stdin", path)
	read := func() (string, error) {
		data, err := c.readInput(path)
		text := string(fromUTF16(data))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return "", fmt.Errorf("no prompt file %s\nhint: ralph init writes one", path)
		case err == nil && strings.Trim(text, " \t\r\n\ufeff") == "":
			return "", fmt.Errorf("the prompt %s%s %w\nhint: write down what the agent is to do", when(path == "-", "on "), name, errEmpty)
		}
		return text, cmp.Or(err, trusted(c.o, path, c.repo.top))
	}
	if isStream(path) {
		read = sync.OnceValues(read)
	}
	return goal{name: name, prompt: read}
}

// isStream reports whether path is "-" or a named pipe, which can be read only once.
func isStream(path string) bool {
	info, err := os.Stat(path)
	return path == "-" || err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

// readInput reads a file or a stream. Ctrl-C ends the wait for a stream.
func (c *cli) readInput(path string) ([]byte, error) {
	if !isStream(path) {
		return readFile(path)
	}
	var data []byte
	var err error
	ctx, finished := context.WithCancel(c.ctx)
	go func() {
		defer finished()
		f := os.Stdin
		if path != "-" {
			f, _ = os.Open(path)
		}
		data, err = readAll(path, f)
	}()
	console.stdinUsed = true
	if sleepUntil(ctx, time.Now().Add(time.Second)) {
		c.out.say("waiting for the end of stdin; name a file, or use </dev/null, if nothing is coming")
	}
	<-ctx.Done()
	if c.ctx.Err() != nil {
		return nil, context.Cause(c.ctx)
	}
	return data, err
}

func stdinIsPiped() bool {
	info, err := os.Stdin.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice == 0
}

// usualPrompt is the prompt file that this project has, if any.
func (c *cli) usualPrompt() string {
	paths := []string{"PROMPT.md", "PROMPT_build.md", "prompt.md", "AGENT_PROMPT.md", ".ralph/PROMPT.md", "scripts/ralph/prompt.md"}
	p, _ := presetFor(c.o.agent)
	for _, dir := range []string{"", "scripts/ralph/"} {
		if p.name == "claude" && exists(dir+"ralph.sh") && exists(dir+"prd.json") {
			paths = slices.Insert(paths, slices.Index(paths, dir+"prompt.md"), dir+"CLAUDE.md")
		}
	}
	return firstExisting(paths...)
}

// usualLists are the places of a list that no prompt of the user's points to.
func usualLists() []string { return mentioned(strings.Join(listNames, " "), "scripts/ralph") }

// listPath is the list that a run here would follow, or else any that there is.
func (c *cli) listPath() string {
	if c.o.tasks != "" {
		return when(c.o.tasks != "none", c.o.tasks)
	}
	path := cmp.Or(c.o.prompt, c.usualPrompt())
	text, _ := readText(path)
	return cmp.Or(findList(mentioned(text, filepath.Dir(path))), findList(usualLists()))
}

func (c *cli) plan() error {
	if len(c.words) > 0 {
		return c.runBacklog()
	}
	return c.loop()
}

// loop is ralph with no command, and loop, plan and build.
func (c *cli) loop() error {
	mode, path := either(c.name == "loop", first(c.words), c.name), c.o.prompt
	piped := c.fromFile("-")
	if mode == "" && path == "" {
		path = c.usualPrompt()
		if stdinIsPiped() {
			_, err := piped.prompt()
			path = either(errors.Is(err, errEmpty), path, "-")
		}
	}
	if filepath.Base(path) == "AGENT_PROMPT.md" && os.Getenv("RUN_MODE") == "once" && c.o.flagged("n")+c.o.flagged("unlimited") == "" {
		c.settings = append(c.settings, setting{name: "n", value: "1", origin: "RUN_MODE"})
	}
	if err := c.configure("loop", cmp.Or(mode, "build")); err != nil {
		return err
	}
	if path != "-" {
		path = cmp.Or(c.o.prompt, path, when(mode != "", firstExisting("PROMPT_"+mode+".md")))
	}
	if mode != "plan" && filepath.Base(path) == "PROMPT_plan.md" { // named as the prompt, by a flag or by the config
		mode = "plan"
		if err := c.configure("loop", mode); err != nil {
			return err
		}
	}
	var g goal
	switch {
	case path == "-":
		g = piped
	case path != "":
		g = c.fromFile(path)
	case mode != "" || c.listPath() != "":
		g = c.builtInGoal(cmp.Or(mode, "build"))
	case c.backlogDir() != "":
		c.name = "run"
		return c.runBacklog()
	default:
		return usagef("no prompt: there is no PROMPT.md or task list here, and nothing on stdin\nhint: name a file, or start with ralph init")
	}
	if mode == "plan" {
		g.phase, g.ungated, g.planning = phasePlan, true, true
	}
	return c.follow(g, path)
}

// follow finds a goal's task list, goes to its branch, and runs the loop.
func (c *cli) follow(g goal, promptPath string) error {
	text, err := g.prompt()
	if err != nil {
		return err
	}
	g.watch = mentioned(decodeText([]byte(text)), filepath.Dir(promptPath))
	switch {
	case c.o.tasks != "" && c.o.tasks != "none":
		g.watch, g.list.required = []string{absolute(c.o.tasks)}, true
	case promptPath == "":
		g.watch = usualLists()
	}
	if g.planning {
		g.watch, g.list.required = slices.Concat(g.watch, usualLists()), false
	} else if c.o.tasks != "none" {
		g.list.places = g.watch
	}
	list, err := readTasks(findList(g.list.places))
	switch {
	case err != nil:
	case promptPath == "-" && !g.list.required && list.progress().finished():
		c.out.say("ignoring %s, which is finished", relative(list.path))
		g.list.places = nil
	case !list.markdown && !g.ungated:
		c.o.branch = cmp.Or(c.o.branch, when(c.repo.isGit(), list.branch))
		g.list.keep = func(text string) { writeFile(c.copyPath(list.path), []byte(text), 0o600) }
		if err := c.leftBehind(list); err != nil {
			return err
		}
	}
	word := first(strings.Fields(c.o.agent))
	if p, known := presetFor(word); known && p.name == word && word != c.o.agent {
		c.out.warn("%s runs as a plain command; for the preset, write -agent %s and put its flags after --", quote(c.o.agent), word)
	}
	return c.runHere(g, func() error {
		if err := c.repo.switchTo(c.o.branch); err != nil || g.list.keep == nil {
			return err
		}
		return c.startFeature(list)
	})
}

// leftBehind fails if going to the branch would lose open tasks that were added to the list here.
func (c *cli) leftBehind(list *taskList) error {
	if c.o.branch == "" {
		return nil
	}
	tip := c.repo.tip("origin", c.o.branch)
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
			relative(list.path), c.o.branch, labels(lost))
	}
	return nil
}

// runHere runs one loop in the user's own work tree. prepare runs under the lock.
func (c *cli) runHere(g goal, prepare func() error) error {
	w := &workspace{dir: cwd(), repo: c.repo, out: c.out}
	if c.o.dryRun {
		return w.newLoop(c.o, g).dryRun()
	}
	if _, err := c.o.validate(); err != nil {
		return err
	}
	lock, err := loopSlot.take(c.repo.top)
	if err != nil {
		return err
	}
	defer lock.Close()
	if w.store, err = openStore(c.repo, "", c.out); err != nil {
		return err
	}
	w.budget = c.newBudget()
	if err := prepare(); err != nil {
		return err
	}
	return reported(w.pursue(c.ctx, c.o, g, true).exit)
}

func (c *cli) critic() error {
	g, path := c.builtInGoal("critic"), cmp.Or(c.o.prompt, firstExisting("critic.md"))
	if path != "" {
		g = c.fromFile(path)
	}
	c.o.tasks = cmp.Or(c.o.tasks, c.listPath())
	g.phase, g.ungated = phaseCritic, true
	g.test = func(t *turn) string { return when(!t.worked(), "the review was not finished") }
	return c.follow(g, path)
}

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
	if strings.EqualFold(filepath.Ext(c.o.tasks), ".md") {
		return usagef("prd writes JSON, but the task list is set to %s\nhint: add -tasks prd.json, or use ralph plan", c.o.tasks)
	}
	path := absolute(cmp.Or(when(c.o.tasks != "none", c.o.tasks),
		firstExisting("prd.json", ".ralph/prd.json", "scripts/ralph/prd.json"),
		when(exists("AGENT_PROMPT.md") || exists(".ralph/progress.txt"), ".ralph/prd.json"),
		when(exists("scripts/ralph/ralph.sh"), "scripts/ralph/prd.json"),
		"prd.json"))
	if exists(path) && !c.o.force {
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
