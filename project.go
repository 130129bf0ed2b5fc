package main

// Looking after a project: init, clean and doctor.

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

type project struct{ name, description, test, build, lint string }

// detect knows a project by the first of these files that it has.
func detect() project {
	for _, kind := range []struct{ markers, test, build, lint string }{
		{"package.json", "npm test", "npm run build", "npm run lint"},
		{"Cargo.toml", "cargo test", "cargo build", "cargo clippy"},
		{"go.mod", "go test ./...", "go build ./...", "go vet ./..."},
		{"pyproject.toml setup.py requirements.txt", "pytest", "", ""},
		{"Gemfile", "bundle exec rspec", "", ""},
		{"pom.xml", "mvn test", "mvn compile", ""},
		{"build.gradle build.gradle.kts", either(exists("gradlew"), "./gradlew", "gradle") + " test", "", ""},
		{"mix.exs", "mix test", "mix compile", ""},
	} {
		switch marker := firstExisting(strings.Fields(kind.markers)...); {
		case marker == "package.json":
			return detectNode()
		case marker == "requirements.txt" && !listsPackages(marker): // it may be what ralph prd is given
		case marker != "":
			return project{test: kind.test, build: kind.build, lint: kind.lint}
		}
	}
	return project{}
}

func listsPackages(path string) bool {
	text, _ := readText(path)
	return !re(`(?m)^[^#;\n]*?\w \w+ \w`).MatchString(text)
}

func detectNode() project {
	var pkg struct {
		PackageManager string
		Scripts        map[string]string
	}
	readJSON("package.json", &pkg)
	locks := map[string]string{"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
	manager := cmp.Or(re(`^(npm|pnpm|yarn|bun)\b`).FindString(pkg.PackageManager), locks[firstExisting(slices.Sorted(maps.Keys(locks))...)], "npm")
	script := func(name string) string { return when(pkg.Scripts[name] != "", manager+" run "+name) }
	return project{test: manager + when(manager == "bun" && script("test") != "", " run") + " test", build: script("build"), lint: script("lint")}
}

// A starter is a file that init writes. One that holds data is never written again.
type starter struct {
	path, text string
	data       bool
}

// starters gives the files of one way of working, and what to type next.
func (c *cli) starters(kind string) (list []starter, next string) {
	p, found := c.o.project, detect()
	values := map[string]string{"name": cmp.Or(p.name, filepath.Base(cwd())), "description": p.description,
		"test": cmp.Or(p.test, c.flagged("check"), found.test), "build": cmp.Or(p.build, found.build), "lint": cmp.Or(p.lint, found.lint)}
	values["check"], values["agent"] = tomlString(values["test"]), tomlString(c.flagged("agent"))
	template := func(name string) string { return fill(embedded("init/"+name), values) }
	build := func(list, diary string) string {
		return strings.NewReplacer("IMPLEMENTATION_PLAN.md or prd.json", list, "progress.txt", diary).Replace(builtIn("build"))
	}
	list = []starter{{"ralph.toml", template("ralph.toml"), false}}
	if p, _ := presetFor(c.o.agent); p.name == "cursor" {
		list = append(list, starter{".cursor/rules/ralph.mdc", template("cursor.mdc"), false})
	}
	switch agents := (starter{"AGENTS.md", template("AGENTS.md"), true}); kind {
	case "prd":
		return append(list, agents, starter{"AGENT_PROMPT.md", build(".ralph/prd.json", ".ralph/progress.txt"), false},
			starter{".ralph/.gitignore", "/.gitignore\n/prd.json\n/progress.txt\n/init.sh\n/archive/\n", true},
			starter{".ralph/progress.txt", "# Ralph Progress Log\n", true}), "write down what you want, then type: ralph prd THAT_FILE"
	case "todo":
		return append(list, starter{"prompt.md", template("objective.md") + build(".agent/TODO.md", ".agent/NOTES.md"), false},
				starter{"critic.md", builtIn("critic"), false}, starter{".agent/TODO.md", template("TODO.md"), true},
				starter{".agent/NOTES.md", "# Notes\n", true}, starter{".agent/STATUS.md", "# Status\n", true}),
			"add tasks to .agent/TODO.md, then type: ralph"
	case "backlog":
		return append(list, backlogStarters(c.repo.top)...), "type: ralph ideas < YOUR_IDEAS && ralph run"
	default:
		return append(list, agents, starter{"PROMPT_plan.md", builtIn("plan"), false}, starter{"PROMPT_build.md", builtIn("build"), false}),
			"write down what you want, then type: ralph prd THAT_FILE (or put it in specs/ and type: ralph plan)"
	}
}

// flagged is a flag's value on the command line.
func (c *cli) flagged(name string) (value string) {
	for _, s := range c.settings {
		if s.name == name && s.origin == "" {
			value = s.value
		}
	}
	return value
}

func tomlString(text string) string {
	return when(text != "", strings.TrimSpace(string(encode(text, ""))))
}

func digest(data []byte) string {
	hash := fnv.New128a()
	hash.Write(data)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func (c *cli) init() error {
	record, written := filepath.Join(c.repo.top, runDir, "init.json"), map[string]string{}
	readJSON(record, &written)
	list, next := c.starters(strings.Join(c.words, ""))
	for _, s := range list {
		old, _ := readFile(s.path)
		edited := exists(s.path) && string(old) != s.text && digest(old) != written[absolute(s.path)]
		// The config is the user's once edited: it may hold their check or their sandbox.
		if exists(s.path) && (s.data || !c.o.force || edited && s.path == "ralph.toml") {
			c.out.say("kept %s", s.path)
			continue
		} else if c.o.dryRun {
			c.out.say("would write %s", s.path)
			continue
		}
		backup := ""
		if edited {
			backup = unusedName(s.path + ".bak")
			if err := os.Rename(s.path, backup); err != nil {
				return err
			}
		}
		written[absolute(s.path)] = digest([]byte(s.text))
		if err := cmp.Or(writeFile(s.path, []byte(s.text), 0o644), privateDir(filepath.Dir(record)),
			writeFile(record, encode(written, " "), 0o600)); err != nil {
			return err
		}
		c.out.say("wrote %s%s", s.path, when(backup != "", "; yours is now "+backup))
	}
	if cmp.Or(c.o.check, c.o.project.test, detect().test) == "" {
		c.out.say("found no test command; set check in ralph.toml, or nothing verifies the work")
	}
	c.out.say("next, %s", next)
	return nil
}

func unusedName(base string) string {
	name := base
	for n := 2; exists(name); n++ {
		name = base + "-" + strconv.Itoa(n)
	}
	return name
}

func (c *cli) clean() error {
	if pid := holder(c.repo.top); pid != 0 {
		return fmt.Errorf("%w here (pid %d)\nhint: ralph cancel stops it", errHeld, pid)
	}
	own, written := filepath.Join(c.repo.top, runDir), map[string]string{}
	readJSON(filepath.Join(own, "init.json"), &written)
	doomed, spared := []string{own, filepath.Join(c.repo.top, ".ralph/state.toml")}, []string{}
	for _, kind := range strings.Fields(when(c.o.all, "plan prd todo backlog")) {
		list, _ := c.starters(kind)
		for _, s := range append(list, starter{path: ".cursor/rules/ralph.mdc", text: embedded("init/cursor.mdc")}) {
			old, err := readFile(s.path)
			inUse := s.path == ".ralph/.gitignore" && exists(".ralph/prd.json")
			if err == nil && !inUse && (string(old) == s.text || digest(old) == written[absolute(s.path)]) {
				doomed = append(doomed, s.path)
			} else if err == nil {
				spared = append(spared, s.path)
			}
		}
	}
	spared = slices.DeleteFunc(append(spared, when(c.o.all, relative(c.listPath()))), func(path string) bool { return path == "" || path == "." || slices.Contains(doomed, path) })
	for _, path := range slices.Compact(slices.Sorted(slices.Values(doomed))) {
		if exists(path) && c.o.dryRun {
			c.out.say("would remove %s", relative(path))
		} else if exists(path) {
			if err := os.RemoveAll(path); err != nil {
				return err
			}
			c.out.say("removed %s", relative(path))
			for dir := filepath.Dir(relative(path)); dir != "." && os.Remove(dir) == nil; dir = filepath.Dir(dir) {
			}
		}
	}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(spared))) {
		c.out.say("spared %s, which is edited or not ralph's", path)
	}
	return nil
}

// A finding is one line of doctor's report: good news, or a problem and its remedy.
type finding struct {
	topic, good string
	problem     error
	fix         func() error
}

func (c *cli) examine() []finding {
	_, badConfig := loadConfig(c.repo.top)
	agents, badAgent := c.o.agents()
	for _, a := range agents {
		if badAgent != nil || c.o.sandbox != noSandbox {
			break
		} else if _, err := capture(c.ctx, a.probe()...); err != nil {
			badAgent = a.missing(noSandbox)
		} else if a.name == "claude" && os.Getuid() == 0 && c.o.permit && os.Getenv("IS_SANDBOX") == "" {
			badAgent = errors.New("claude will not run unattended as root\n" + rootWayOut)
		}
	}
	git := finding{topic: "git", good: relative(c.repo.top)}
	if lock := filepath.Join(c.repo.gitDir, "index.lock"); !c.repo.isGit() {
		git.problem = errors.New("this is no repository, so the agent's work cannot be reviewed or undone\nhint: git init")
	} else if exists(lock) && holder(c.repo.top) == 0 {
		git.problem = fmt.Errorf("%s keeps git from committing\nhint: if no git is running, delete it", relative(lock))
	} else if astray := c.repo.astray(snapshot{}, ""); astray != "" {
		git.problem = errors.New(astray + "\nhint: git status says how")
	} else if !c.repo.ok("var", "GIT_COMMITTER_IDENT") {
		git.problem = errors.New("git does not know who commits\nhint: git config --global user.name NAME, and user.email likewise")
	}
	path, listPath := cmp.Or(c.o.prompt, c.usualPrompt()), c.listPath()
	prompt, tasks := finding{topic: "prompt", good: cmp.Or(path, "built-in")}, finding{topic: "list", good: "none"}
	if _, err := c.openBacklog(); path != "" {
		_, prompt.problem = c.fromFile(path).prompt()
	} else if listPath == "" && err != nil {
		prompt.problem = errors.New("there is no prompt, task list or backlog\nhint: ralph init")
	}
	if list, err := readTasks(listPath); err == nil {
		tasks.good = join(" ", relative(listPath), list.progress().bar())
	} else if listPath != "" && !errors.Is(err, errNoList) {
		tasks.problem = err
	}
	state := finding{topic: "state", good: runDir}
	file := filepath.Join(c.repo.top, runDir, "state.json")
	if s, err := readState(filepath.Dir(file)); err != nil && !errors.Is(err, fs.ErrNotExist) && s.Version <= stateVersion {
		state.problem, state.fix = errors.New(firstLine(err)), func() error { return os.Rename(file, unusedName(file+".bak")) }
	}
	return slices.Concat([]finding{{topic: "config", good: "read", problem: badConfig},
		{topic: "agent", good: c.o.agent, problem: badAgent}, git, prompt, tasks, state},
		c.examineSandbox(), c.examineBacklog())
}

func (c *cli) doctor() error {
	status := 0
	for _, f := range c.examine() {
		verdict, text := "ok", f.good
		if f.problem != nil && f.fix != nil && c.o.fix && !c.o.dryRun {
			verdict, text = "fixed", firstLine(f.problem)
			f.problem = f.fix()
		}
		if f.problem != nil {
			verdict, text, status = "problem", f.problem.Error()+when(f.fix != nil && !c.o.fix, "\nhint: ralph doctor -fix mends this"), 1
		}
		if !c.o.quiet || verdict == "problem" {
			c.print(rows(verdict, f.topic+": "+text))
		}
	}
	return reported(status)
}
