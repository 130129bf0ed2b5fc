package main

// Looking after a project: init, clean and doctor.

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

type project struct{ name, description, test, build, lint string }

// detect knows a project by the first of these files that it has.
func detect() project {
	if exists("package.json") {
		return detectNode()
	}
	for _, kind := range []struct{ markers, test, build, lint string }{
		{"Cargo.toml", "cargo test", "cargo build", "cargo clippy"},
		{"go.mod", "go test ./...", "go build ./...", "go vet ./..."},
		{"pyproject.toml setup.py requirements.txt", "pytest", "", ""},
		{"Gemfile", "bundle exec rspec", "", ""},
		{"pom.xml", "mvn test", "mvn compile", ""},
		{"build.gradle build.gradle.kts", either(exists("gradlew"), "./gradlew", "gradle") + " test", "", ""},
		{"mix.exs", "mix test", "mix compile", ""},
	} {
		if marker := firstExisting(strings.Fields(kind.markers)...); marker != "" && (marker != "requirements.txt" || listsPackages(marker)) {
			return project{test: kind.test, build: kind.build, lint: kind.lint}
		}
	}
	return project{}
}

// listsPackages tells Python's requirements.txt from the prose that ralph prd is given.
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
	p, found, agent := c.opts.project, detect(), c.opts.flagged("agent")
	test := cmp.Or(p.test, c.opts.flagged("check"), found.test)
	values := map[string]string{
		"name": cmp.Or(p.name, filepath.Base(cwd())), "description": p.description,
		"test": test, "build": cmp.Or(p.build, found.build), "lint": cmp.Or(p.lint, found.lint),
		"check": when(test != "", jsonString(test)), "agent": when(agent != "", jsonString(agent)), "sandbox": when(c.opts.flagged("sandbox") != "", string(c.opts.sandbox)),
	}
	template := func(name string) string { return fill(embedded("init/"+name), values) }
	build := func(list, diary string) string {
		return strings.NewReplacer("IMPLEMENTATION_PLAN.md or prd.json", list, "progress.txt", diary).Replace(builtIn("build"))
	}
	list = []starter{{"ralph.toml", template("ralph.toml"), true}}                // it may hold the user's check, or their sandbox
	if p, _ := presetFor(c.opts.agent); p.name == "cursor" || c.name == "clean" { // clean cannot know which agent init was for
		list = append(list, starter{".cursor/rules/ralph.mdc", template("cursor.mdc"), false})
	}
	next = "write down what you want, then type: ralph prd THAT_FILE"
	switch kind {
	case "prd":
		return append(list, []starter{
			{"AGENTS.md", template("AGENTS.md"), true},
			{"AGENT_PROMPT.md", build(".ralph/prd.json", ".ralph/progress.txt"), false},
			{".ralph/.gitignore", "/.gitignore\n/prd.json\n/progress.txt\n/init.sh\n/archive/\n", true},
			{".ralph/progress.txt", "# Ralph Progress Log\n", true},
		}...), next
	case "todo":
		return append(list, []starter{
			{"prompt.md", template("objective.md") + build(".agent/TODO.md", ".agent/NOTES.md"), false},
			{"critic.md", builtIn("critic"), false},
			{".agent/TODO.md", template("TODO.md"), true},
			{".agent/NOTES.md", "# Notes\n", true},
			{".agent/STATUS.md", "# Status\n", true},
		}...), "add tasks to .agent/TODO.md, then type: ralph"
	case "backlog":
		return append(list, backlogStarters(c.repo.top)...), "type: ralph ideas < YOUR_IDEAS && ralph run"
	}
	return append(list, []starter{
		{"AGENTS.md", template("AGENTS.md"), true},
		{"PROMPT_plan.md", builtIn("plan"), false},
		{"PROMPT_build.md", builtIn("build"), false},
	}...), next + " (or put it in specs/ and type: ralph plan)"
}

// edited reports whether the file differs both from s and from what init last wrote.
func (s starter) edited(written map[string]string) bool {
	old, err := readFile(s.path)
	return exists(s.path) && (err != nil || string(old) != s.text && digest(bytes.NewReader(old)) != written[absolute(s.path)])
}

func (c *cli) init() error {
	written := map[string]string{}
	readJSON(c.repo.own("init.json"), &written)
	list, next := c.starters(first(c.words))
	for _, s := range list {
		backup := when(s.edited(written), unusedName(s.path+".bak"))
		switch {
		case exists(s.path) && (s.data || !c.opts.force):
			c.out.say("kept %s", s.path)
			continue
		case c.opts.dryRun:
			c.out.say("would write %s", s.path)
			continue
		case backup != "":
			if err := os.Rename(s.path, backup); err != nil {
				return err
			}
		}
		if err := writeFile(s.path, []byte(s.text), 0o644); err != nil {
			return err
		}
		c.out.say("wrote %s%s", s.path, when(backup != "", "; yours is now "+backup))
		written[absolute(s.path)] = digest(strings.NewReader(s.text))
		if err := cmp.Or(privateDir(c.repo.own("")), writeFile(c.repo.own("init.json"), encode(written, " "), 0o600)); err != nil {
			return err
		}
	}
	if cmp.Or(c.opts.check, c.opts.project.test, detect().test) == "" {
		c.out.say("found no test command; set check in ralph.toml, or nothing verifies the work")
	}
	c.out.say("next, %s", next)
	return nil
}

func (c *cli) clean() error {
	if pid := holder(c.repo.top); pid != 0 {
		return fmt.Errorf("%w here (pid %d)\nhint: ralph cancel stops it", errHeld, pid)
	}
	written := map[string]string{}
	readJSON(c.repo.own("init.json"), &written)
	ours := map[string]bool{relative(c.repo.own("")): true, relative(c.repo.top + "/.ralph/state.toml"): true} // the second is amackillop/ralph's
	if c.opts.all {
		ours[relative(c.listPath())] = false
		for _, kind := range []string{"plan", "prd", "todo", "backlog"} {
			list, _ := c.starters(kind)
			for _, s := range list {
				ours[s.path] = !s.edited(written) && (s.path != ".ralph/.gitignore" || !exists(".ralph/prd.json"))
			}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(ours)) {
		switch {
		case path == "." || !exists(path):
		case !ours[path]:
			c.out.say("spared %s, which is edited or not ralph's", path)
		case c.opts.dryRun:
			c.out.say("would remove %s", path)
		default:
			if err := os.RemoveAll(path); err != nil {
				return err
			}
			c.out.say("removed %s", path)
			for dir := filepath.Dir(path); dir != "." && os.Remove(dir) == nil; { // and the folders that this empties
				dir = filepath.Dir(dir)
			}
		}
	}
	return nil
}
