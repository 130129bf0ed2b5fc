package main

// The uses of the loop in the user's own tree: building, planning, the critic
// and writing a PRD. Each finds its prompt and says what "done" means.

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

//go:embed prompts assets
var files embed.FS

func embedded(name string) string {
	data, _ := files.ReadFile("assets/" + name)
	return string(data)
}

func builtIn(name string) string {
	data, _ := files.ReadFile("prompts/" + name + ".md")
	return string(data)
}

func (c *cli) prompt() error {
	top, _ := fs.Glob(files, "prompts/*.md")
	below, _ := fs.Glob(files, "prompts/*/*.md")
	names := strings.NewReplacer("prompts/", "", ".md", "").Replace(strings.Join(append(top, below...), "\n"))
	if len(c.words) == 0 {
		return c.print(names + "\n")
	} else if builtIn(c.words[0]) == "" {
		return usagef("no prompt is called %q\nhint: there are %s", c.words[0], strings.ReplaceAll(names, "\n", ", "))
	}
	return c.print(strings.Replace(builtIn(c.words[0]), "{{interview}}", builtIn("interview"), 1))
}

type phaseName string

// fixed is a goal whose prompt never changes.
func fixed(name, text string) goal {
	return goal{name: name, prompt: func() (string, error) { return text, nil }}
}

func (c *cli) builtInGoal(name string) goal {
	return fixed("built-in "+name, strings.ReplaceAll(builtIn(name), completeSignal, c.o.signals()[0]))
}

// fromFile is a goal whose prompt is a file, or stdin for "-".
func (c *cli) fromFile(path string) goal {
	read := func() (string, error) {
		data, err := c.readInput(path)
		text := string(fromUTF16(data))
		if errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("no prompt file %s\nhint: ralph init writes one", path)
		} else if err == nil && strings.Trim(text, " \t\r\n\ufeff") == "" {
			return "", fmt.Errorf("the prompt %s is empty\nhint: write down what the agent is to do", either(path == "-", "on stdin", path))
		}
		return text, cmp.Or(err, trusted(c.o, path, c.repo.top))
	}
	if info, err := os.Stat(path); path == "-" || err == nil && !info.Mode().IsRegular() {
		text, err := read()
		return goal{name: either(path == "-", "stdin", path), prompt: func() (string, error) { return text, err }}
	}
	return goal{name: path, prompt: read}
}

// readInput reads a file, a named pipe or, for "-", stdin.
func (c *cli) readInput(path string) (data []byte, err error) {
	if info, err := os.Stat(path); path != "-" && (err != nil || info.Mode().IsRegular() || info.IsDir()) {
		return readFile(path)
	}
	ctx, finished := context.WithCancel(c.ctx)
	var got []byte
	go func() {
		defer finished()
		f := os.Stdin
		if path != "-" {
			f, _ = os.Open(path)
		}
		got, err = readAll(path, f)
	}()
	if console.stdinUsed = true; sleepUntil(ctx, time.Now().Add(time.Second)) {
		c.out.say("waiting for the end of stdin; name a file, or use </dev/null, if nothing is coming")
	}
	if <-ctx.Done(); c.ctx.Err() != nil {
		return nil, context.Cause(c.ctx)
	}
	return got, err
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

func (c *cli) loop() error {
	mode := cmp.Or(strings.Join(c.words, ""), when(c.name != "loop", c.name))
	var g goal
	if mode == "" && c.o.prompt == "" && stdinIsPiped() {
		g = c.fromFile("-")
		if _, err := g.prompt(); err != nil && strings.Contains(err.Error(), "is empty") {
			g = goal{}
		}
	}
	path := cmp.Or(c.o.prompt, when(mode == "" && g.name == "", c.usualPrompt()))
	mode = either(filepath.Base(path) == "PROMPT_plan.md", "plan", mode)
	if os.Getenv("RUN_MODE") == "once" && filepath.Base(path) == "AGENT_PROMPT.md" {
		given := slices.IndexFunc(append(c.settings, setting{}), func(s setting) bool { return s.origin == "" })
		c.settings = slices.Insert(c.settings, given, setting{name: "n", value: "1", origin: "RUN_MODE"})
	}
	if err := c.configure("loop", cmp.Or(mode, "build")); err != nil {
		return err
	}
	switch path = cmp.Or(c.o.prompt, path, when(mode != "", firstExisting("PROMPT_"+mode+".md"))); {
	case g.name != "":
	case path != "":
		g = c.fromFile(path)
	case mode != "" || c.listPath() != "":
		g = c.builtInGoal(cmp.Or(mode, "build"))
	default:
		if _, err := c.openBacklog(); err == nil {
			c.name = "run"
			return c.runBacklog()
		}
		return usagef("no prompt: there is no PROMPT.md or task list here, and nothing on stdin\nhint: name a file, or start with ralph init")
	}
	if mode == "plan" {
		g.phase, g.ungated, g.planning = "plan", true, true
	}
	return c.follow(g, path)
}

// follow finds a goal's task list, goes to its branch, and runs the loop.
func (c *cli) follow(g goal, promptPath string) error {
	text, err := g.prompt()
	if err != nil {
		return err
	}
	g.list = &tracker{places: mentioned(decodeText([]byte(text)), filepath.Dir(promptPath))}
	if promptPath == "" && g.name != "stdin" && !g.planning {
		g.list.places = usualLists()
	}
	if g.watch = g.list.places; c.o.tasks == "none" {
		g.list = &tracker{}
	} else if c.o.tasks != "" {
		g.list = &tracker{places: []string{absolute(c.o.tasks)}, required: true}
		g.watch = g.list.places
	}
	list, err := readTasks(findList(g.list.places))
	if err == nil && g.name == "stdin" && !g.list.required && len(list.tasks) > 0 && list.progress().Done == len(list.tasks) {
		c.out.say("ignoring %s, which is finished", relative(list.path))
		g.list, list = &tracker{}, nil
	}
	if g.planning {
		g.list, list, g.watch = &tracker{}, nil, slices.Concat(g.watch, usualLists())
	}
	if list != nil && !g.ungated && c.repo.isGit() {
		c.o.branch = cmp.Or(c.o.branch, list.branch)
	}
	if first := strings.Fields(c.o.agent + " -")[0]; first != c.o.agent && slices.ContainsFunc(presets, func(p preset) bool { return p.name == first }) {
		c.out.warn("%s runs as a plain command; for the preset, write -agent %s and put its flags after --", quote(c.o.agent), first)
	}
	return c.runHere(g, func() error {
		if c.o.branch != "" && !c.repo.isGit() {
			return errors.New("-branch needs a git repository\nhint: git init")
		} else if c.o.branch != "" {
			if err := c.repo.switchTo(c.o.branch); err != nil {
				return err
			}
		}
		if list == nil || list.markdown || g.ungated {
			return nil
		}
		g.list.keep = func(text string) { writeFile(c.copyPath(list.path), []byte(text), 0o600) }
		return c.startFeature(list)
	})
}

// copyPath is where ralph keeps a PRD as it last saw it.
func (c *cli) copyPath(prd string) string {
	rel, _ := within(c.repo.top, absolute(prd))
	return filepath.Join(c.repo.top, runDir, "lists", strings.ReplaceAll(rel, "/", "%"))
}

// startFeature archives the last PRD and its progress if this one is for another branch.
func (c *cli) startFeature(list *taskList) error {
	dir := filepath.Dir(list.path)
	marker, _ := readText(filepath.Join(dir, ".last-branch")) // snarktank/ralph's
	old, _ := readText(c.copyPath(list.path))
	branchOf := func(text string) string {
		list, _ := parseTasks(list.path, text)
		return cmp.Or(list, &taskList{}).branch
	}
	last := cmp.Or(oneLine(marker), branchOf(old))
	if last != "" && list.branch != "" && last != list.branch {
		if rel, _ := within(c.repo.top, list.path); branchOf(old) != last {
			old, _ = c.repo.git("show", "HEAD:"+rel)
			old += "\n"
		}
		if err := c.archive(dir, last, when(branchOf(old) == last, old)); err != nil {
			return err
		}
	}
	if marker != "" && list.branch != "" && last != list.branch {
		if err := writeFile(filepath.Join(dir, ".last-branch"), []byte(list.branch+"\n"), 0o644); err != nil {
			return err
		}
	}
	if list.branch == "" {
		return nil
	}
	return startDiary(dir)
}

// archive moves the progress in dir to a new folder, beside the PRD that it was about.
func (c *cli) archive(dir, branch, prd string) error {
	name := slug(strings.ReplaceAll(strings.TrimPrefix(branch, "ralph/"), "/", "-"))
	base := filepath.Join(dir, "archive", time.Now().Format(time.DateOnly)+"-"+cmp.Or(name, "prd"))
	folder := unusedName(base)
	err := trusted(c.o, filepath.Dir(base), c.repo.top)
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

func (c *cli) critic() error {
	g, path := c.builtInGoal("critic"), cmp.Or(c.o.prompt, firstExisting("critic.md"))
	if path != "" {
		g = c.fromFile(path)
	}
	c.o.tasks = cmp.Or(c.o.tasks, c.listPath())
	g.phase, g.ungated = "critic", true
	g.test = func(t *turn) string { return when(!t.worked(), "the review was not finished") }
	return c.follow(g, path)
}

func (c *cli) prd() error {
	source := cmp.Or(strings.Join(c.words, ""), when(stdinIsPiped(), "-"))
	if source == "" {
		return usagef("prd needs requirements\nhint: ralph prd FILE, or pipe them in")
	}
	data, err := c.readInput(source)
	wants := decodeText(data)
	if err != nil || strings.TrimSpace(wants) == "" {
		return fmt.Errorf("no requirements: %v\nhint: write down what you want built, and name that file",
			cmp.Or(err, errors.New(source+" is empty")))
	}
	path := absolute(cmp.Or(c.o.tasks, firstExisting("prd.json", ".ralph/prd.json", "scripts/ralph/prd.json"),
		when(firstExisting("AGENT_PROMPT.md", ".ralph/progress.txt") != "", ".ralph/prd.json"),
		when(exists("scripts/ralph/ralph.sh"), "scripts/ralph/prd.json"), "prd.json"))
	if exists(path) && !c.o.force {
		return fmt.Errorf("%s exists already\nhint: -force moves it to archive/ and writes a new one", relative(path))
	}
	dir, isNew := filepath.Dir(path), detect().test == ""
	g := fixed("built-in prd", fill(builtIn("prd"), map[string]string{"prd": relative(path), "requirements": wants,
		"new": when(isNew, relative(dir+"/init.sh"))}))
	g.phase, g.ungated, g.list, g.watch = "prd", true, &tracker{places: []string{path}, required: true}, []string{path}
	g.test = func(*turn) string { return validPRD(path) }
	err = c.runHere(g, func() error {
		if exists(path) {
			old, err := readFile(path)
			if err != nil {
				return err
			}
			list, _ := parseTasks(path, decodeText(old))
			if err := c.archive(dir, cmp.Or(list, &taskList{}).branch, string(old)); err != nil {
				return err
			}
			for _, stale := range []string{path, c.copyPath(path), dir + "/.last-branch"} {
				os.Remove(stale)
			}
		}
		return startDiary(dir)
	})
	if err == reported(0) {
		c.out.say("read %s%s, then type: ralph", relative(path), when(isNew && !exists(dir+"/init.sh"), " (the agent wrote no init.sh beside it)"))
	}
	return err
}

// validPRD says what is wrong with a PRD that an agent wrote, if anything.
func validPRD(path string) string {
	list, err := readTasks(path)
	if errors.Is(err, fs.ErrNotExist) {
		return relative(path) + " has not been written"
	} else if err != nil {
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
		for _, need := range slices.DeleteFunc(slices.Clone(t.needs), func(need string) bool { return names[need] }) {
			faults = append(faults, t.name()+" depends on "+need+", which is not in the list")
		}
	}
	if len(list.tasks) == 0 {
		faults = append(faults, "it has no stories")
	} else if len(faults) == 0 && list.next(nil).State == "" && list.progress().Done < len(list.tasks) {
		faults = append(faults, "no story can be started")
	}
	if list.branch != "" && !re(`^\w[\w.-]*(/\w[\w.-]*)*$`).MatchString(list.branch) {
		faults = append(faults, "branchName must look like ralph/my-feature")
	}
	return when(len(faults) > 0, relative(path)+": "+some(faults))
}

// fill fills a template in one pass, so that what goes in stays text.
func fill(template string, values map[string]string) string {
	for _, form := range []string{"if", "ifnot"} {
		pattern := re(`(?s)\{\{#` + form + ` (\w+)\}\}(.*?)\{\{/` + form + `\}\}`)
		template = pattern.ReplaceAllStringFunc(template, func(block string) string {
			m := pattern.FindStringSubmatch(block)
			return when((values[m[1]] != "") == (form == "if"), m[2])
		})
	}
	var pairs []string
	for name, value := range values {
		pairs = append(pairs, "{{"+name+"}}", value)
	}
	return strings.NewReplacer(pairs...).Replace(template)
}

// slug makes a title fit for a folder or a branch, as wreckit does, but keeps
// the letters of every script.
func slug(title string) string {
	kept := re(`[^\pL\pM\pN\s-]`).ReplaceAllString(strings.ToLower(title), "")
	runes := []rune(strings.Trim(re(`[\s-]+`).ReplaceAllString(kept, "-"), "-"))
	return string(runes[:min(len(runes), 50)])
}
