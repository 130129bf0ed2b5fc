package main

// The other tools' ways of working, each from end to end.

import (
	"os"
	"strings"
	"testing"
	"time"
)

func emptyScene(t *testing.T) *scene {
	s := newScene(t)
	s.sh("git rm -q PROMPT.md; git commit -qm empty")
	return s
}

func TestFromAmackillop(t *testing.T) {
	s := emptyScene(t)
	s.write("go.mod", "module x\n")
	s.write("specs/a.md", "Three things.")
	s.program("go", `[ -e work.txt ]`)
	has(t, s.ralph(0, "init", "-agent", "cursor").stderr, "wrote ralph.toml", "wrote .cursor/rules/ralph.mdc", "wrote AGENTS.md", "next, ")
	s.commit()
	s.agent(`printf -- '- [ ] a\n- [ ] b\n- [ ] c\n' > IMPLEMENTATION_PLAN.md`)
	equal(t, s.ralph(0, "loop", "plan", "--max-iterations", "5", "-json").stop().Reason, idled)
	equal(t, s.ralph(0, "PROMPT_plan.md", "-json").stop().Reason, idled)
	equal(t, s.prompt(1), builtIn("plan"))
	s.commit()
	s.sh(`git worktree add -q "$T/other"`)
	s.agent(finishTask + "git add -A; git commit -qm task")
	has(t, s.ralph(0, "loop", "build").stderr, "check go test ./...", "3 iterations")
	has(t, s.ralph(0, "status").stdout, "stopped: done", "3/3")
	has(t, s.ralph(0, "status", "-C", "../other").stdout, "no run yet", "0/3")
	s.ralph(0, "cancel")
	s.ralph(0, "revert", "--last", "3")
	equal(t, s.read("work.txt"), "")
	s.write("../mine.md", "Mine.")
	s.ralph(3, "loop", "build", "--prompt", "../mine.md", "-n", "1")
	equal(t, s.prompt(s.calls()), "Mine.")
	s.write("PROMPT_build.md", "Edited.")
	has(t, s.ralph(0, "clean", "--all").stderr, "spared PROMPT_build.md", "spared IMPLEMENTATION_PLAN.md")
	equal(t, s.sh("LC_ALL=C ls -A"), ".git\nIMPLEMENTATION_PLAN.md\nPROMPT_build.md\ngo.mod\nspecs\nwork.txt")
}

func TestFromSnarktank(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{"", "scripts/ralph/"} {
		t.Run(dir, func(t *testing.T) {
			s := emptyScene(t)
			s.write(dir+"ralph.sh", "")
			s.write(dir+"prompt.md", "For amp: prd.json")
			s.write(dir+"CLAUDE.md", "For claude: prd.json")
			s.write(".gitignore", "prd.json\nprogress.txt\n")
			s.commit()
			s.program("claude", countCall+finishTask+`git branch --show-current >> `+dir+`progress.txt; echo '{"type":"result","result":"Did it."}'`)
			archive := dir + "archive/" + time.Now().Format(time.DateOnly)
			for _, branch := range []string{"ralph/one", "ralph/two", "ralph/one", "ralph/three"} {
				s.write(dir+"prd.json", stories(branch, 2))
				s.ralph(0, "--tool", "claude", "10")
				equal(t, strings.Count(s.read(dir+"progress.txt"), "ralph/"), 2)
				has(t, s.read(dir+"progress.txt"), "# Ralph Progress Log", branch+"\n"+branch)
			}
			s.wantCalls(8)
			has(t, s.prompt(1), "For claude", dir+"prd.json")
			for folder, branch := range map[string]string{"-one": "ralph/one", "-two": "ralph/two", "-one-2": "ralph/one"} {
				equal(t, s.read(archive+folder+"/prd.json"), strings.ReplaceAll(stories(branch, 2), "false", "true"))
				has(t, s.read(archive+folder+"/progress.txt"), branch)
			}
			has(t, s.ralph(0, "--tool=amp", "-dry-run").stdout, "For amp")
		})
	}
}

func TestArchiveAfterSnarktanksOwnRun(t *testing.T) {
	s := listScene(t, "prd.json", stories("ralph/old", 1), finishTask)
	s.sh("echo ralph/old > .last-branch; echo lessons > progress.txt")
	s.write("prd.json", stories("ralph/new", 1))
	s.ralph(0)
	s.ralph(0)
	equal(t, s.sh("cat archive/*-old/* .last-branch"), stories("ralph/old", 1)+"lessons\nralph/new")
}

func TestSnarktankWithRealClaude(t *testing.T) {
	agentsDir(t)
	s := plainScene(t)
	s.sh("git rm -q PROMPT.md")
	s.write("scripts/ralph/ralph.sh", "")
	s.write("scripts/ralph/CLAUDE.md", "Do the next story in prd.json.")
	s.write("scripts/ralph/prd.json", stories("ralph/real", 2))
	s.commit()
	story := []stubTurn{{Shell: finishTask + "git add -A; git commit -qm story"}, {Say: "One story done."}}
	s.stubScript(story, story)
	has(t, s.withRealAgents(0, "ralph --tool claude 10 && ralph --tool claude 10").stderr, "2 iterations", "2/2")
	equal(t, s.sh("git show ralph/real:work.txt"), "S1\nS2")
}

func TestFromRyanbonial(t *testing.T) {
	s := emptyScene(t)
	s.write("requirements.txt", "I want a small tea timer with a {{prd}} bell.")
	s.ralph(0, "init", "prd")
	lacks(t, s.read("ralph.toml"), "pytest")
	s.commit()
	s.agent(`case $n in
1) echo '{"features": [' > .ralph/prd.json;;
2) echo '{"features": [{"id": "001", "description": "x", "depends_on": ["009"]}]}' > .ralph/prd.json;;
*) printf '{"features": [{"id": "001", "description": "Scaffold", "passes": false},\n{"id": "002", "description": "Bell", "passes": false},\n{"id": "003", "description": "Dial", "passes": false}]}' > .ralph/prd.json; touch .ralph/init.sh;;
esac; ` + signalLine)
	s.ralph(0, "prd", "requirements.txt")
	s.wantCalls(3)
	has(t, s.prompt(1), "a {{prd}} bell", ".ralph/prd.json", ".ralph/init.sh")
	has(t, s.prompt(2), "line 1")
	has(t, s.prompt(3), "depends on 009")
	equal(t, s.sh("git status --porcelain"), "")
	has(t, s.ralph(1, "prd", "requirements.txt").stderr, "-force")
	s.ralph(0, "prd", "requirements.txt", "-force")
	has(t, s.sh("cat .ralph/archive/*/prd.json"), "Scaffold")

	s.agent(finishTask + "echo PROMISE COMPLETE")
	equal(t, s.sh("RUN_MODE=once ralph -agent fake >/dev/null 2>&1; echo $?; cat work.txt"), "3\n001")
	s.stdin = "\n"
	s.ralph(0, "-step", "AGENT_PROMPT.md")
	equal(t, s.read("work.txt"), "001\n002\n003\n")
}

func TestFromRalphWiggum(t *testing.T) {
	s := emptyScene(t)
	s.ralph(0, "init", "todo", "--target-dir", "app", "--project-name", "Tea", "--description", "Brews.", "--test-command", `test -n "$HOME"`, "--build-command", "make", "--lint-command", "lint")
	s.dir = s.root + "/app"
	equal(t, os.Rename(s.root+"/work/app", s.dir), nil)
	has(t, s.read("prompt.md"), "# Tea", "## Objective", "Brews.", "`make`", "`lint`", `test -n "$HOME"`)
	has(t, s.read(".agent/NOTES.md")+s.read(".agent/STATUS.md"), "# Notes", "# Status")
	s.write(".agent/TODO.md", s.read(".agent/TODO.md")+"- [ ] a\n- [ ] b\n- [ ] c\n")
	s.agent(finishTask)
	s.ralph(3, "-n", "1")
	has(t, s.ralph(0, "-n", "0").stderr, "2 iterations", "the check passes")
	s.agent(`echo '- [ ] debt' >> "$RALPH_TASKS"`)
	has(t, s.ralph(0, "critic", "-check", "false").stderr, "prompt critic.md", "1 iteration ")
	has(t, s.ralph(0, "tasks").stdout, "open\t\tdebt")
}

func TestThreeCommandsFromAnIdea(t *testing.T) {
	s := emptyScene(t)
	s.write("../prd", stories("ralph/tea", 2))
	s.agent(`[ "$RALPH_PHASE" = prd ] && exec cp "$T/prd" prd.json` + "\n" + finishTask)
	s.ralph(0, "init")
	s.sh("echo 'A tea timer' | ralph prd")
	s.ralph(0)
	s.wantCalls(3)
	s.sh("rm PROMPT_build.md")
	has(t, s.ralph(0).stderr, "built-in build")
}

func TestPRDForceLosesNothingThatItCannotRead(t *testing.T) {
	s := newScene(t)
	s.write("prd.json", strings.Repeat(" ", maxFile+1))
	s.write("progress.txt", "Lessons.")
	s.agent("true")
	has(t, s.ralph(1, "prd", "-force", "PROMPT.md").stderr, "16 MB")
	equal(t, s.sh("ls; cat progress.txt"), "PROMPT.md\nprd.json\nprogress.txt\nLessons.")
}

func TestABlockedCriticIsNotDone(t *testing.T) {
	s := newScene(t)
	s.agent("echo '" + blockedSignal + "'")
	s.ralph(4, "critic")
}

func TestPRDWritesOnlyJSON(t *testing.T) {
	s := newScene(t)
	s.write("TODO.md", "- [ ] mine")
	s.agent("true")
	has(t, s.ralph(2, "prd", "PROMPT.md", "-force", "-tasks", "TODO.md").stderr, "JSON")
	has(t, s.ralph(0, "prd", "PROMPT.md", "-dry-run", "-tasks", "none").stdout, "list prd.json")
}

func TestEachBranchKeepsItsOwnDiary(t *testing.T) {
	s := newScene(t)
	for _, name := range []string{"b", "a"} {
		s.sh("git switch -qc ralph/" + name + " main; echo Notes on " + name + " > progress.txt")
		s.write("prd.json", stories("ralph/"+name, 1))
		s.commit()
	}
	s.agent("true")
	s.ralph(3, "build", "-n", "1")
	s.sh("git switch -q ralph/b")
	s.ralph(3, "build", "-n", "1")
	equal(t, s.sh("git status --porcelain"), "")
}

func TestAStoryIsNotLostInGoingToItsBranch(t *testing.T) {
	s := listScene(t, "prd.json", stories("ralph/x", 1), `echo '{"branchName": "ralph/x", "tasks": [{"id": "a", "passes": true}]}' > prd.json`)
	s.sh("git switch -qc ralph/x; fake </dev/null; git commit -qam split; git switch -q main")
	s.ralph(0)
	s.sh("git switch -q main")
	s.write("prd.json", stories("ralph/x", 2))
	s.commit()
	has(t, s.ralph(1).stderr, "the branch ralph/x lacks", "S2")
	equal(t, s.sh("git branch --show-current"), "main")
	s.wantCalls(1)
}

func TestADiaryThatWasRewrittenIsArchived(t *testing.T) {
	s := listScene(t, "prd.json", stories("ralph/a", 1), "git add -A; git commit -qm work; echo Patterns > progress.txt; "+finishTask)
	s.ralph(0)
	s.write("prd.json", stories("ralph/b", 1))
	s.ralph(0)
	equal(t, s.sh("cat archive/*-a/progress.txt"), "Patterns")
}

func TestInitKeepsWhatItWasTold(t *testing.T) {
	s := newScene(t)
	s.ralph(0, "init", "-check", "make verify", "-agent", "codex", "-sandbox")
	s.ralph(0, "init", "-force")
	has(t, s.ralph(0, "-dry-run").stdout, "agent codex", "check make verify", "sandbox docker")
}

func TestInit(t *testing.T) {
	s := emptyScene(t)
	for files, check := range map[string]string{
		"package.json": "npm test", "package.json pnpm-lock.yaml": "pnpm test", "package.json yarn.lock": "yarn test", "package.json bun.lock": "bun test",
		"Cargo.toml": "cargo test", "go.mod": "go test ./...", "setup.py": "pytest", "requirements.txt": "pytest", "Gemfile": "bundle exec rspec",
		"pom.xml": "mvn test", "build.gradle": "gradle test", "build.gradle.kts gradlew": "./gradlew test", "mix.exs": "mix test",
	} {
		has(t, s.sh("rm -f *; touch "+files+"; ralph init; cat ralph.toml"), "\ncheck = \""+check+"\"\n")
	}
	s.sh("ralph init todo; for f in ralph.toml AGENTS.md PROMPT_plan.md .agent/TODO.md; do echo '# mine' > $f; done; rm PROMPT_build.md; ralph init")
	equal(t, s.read("PROMPT_plan.md")+s.read("PROMPT_build.md"), "# mine\n"+builtIn("build"))
	s.sh("ralph init --force; ralph init todo --force")
	equal(t, s.read("PROMPT_plan.md"), builtIn("plan"))
	equal(t, s.sh("cat ralph.toml AGENTS.md .agent/TODO.md PROMPT_plan.md.bak | uniq"), "# mine")
}

func TestPrompts(t *testing.T) {
	s := newScene(t)
	for _, name := range []string{"plan", "build", "critic", "prd", "interview"} {
		has(t, s.ralph(0, "prompt").stdout, name+"\n")
		text := s.ralph(0, "prompt", name).stdout
		equal(t, len(strings.Fields(text)) < 140, true)
		equal(t, text[0] != '-', true) // or claude "$(ralph prompt NAME)" would take it for a flag
	}
	has(t, s.ralph(0, "prompt", "skill").stdout, "---\nname: interview\n", builtIn("interview"))
	s.ralph(2, "prompt", "../go.mod")
}

func TestDoctorLeavesNewerStateAlone(t *testing.T) {
	s := newScene(t)
	s.agent("true")
	s.write(runDir+"/state.json", `{"version": 2}`)
	has(t, s.ralph(1, "doctor", "-fix").stdout, "from a newer ralph")
	equal(t, s.read(runDir+"/state.json"), `{"version": 2}`)
}

func TestDoctor(t *testing.T) {
	s := newScene(t)
	s.agent("true")
	lacks(t, s.ralph(0, "doctor").stdout, "problem")
	s.sh(`echo 'n =' > ralph.toml; : > PROMPT.md; echo '{' > prd.json; touch .git/index.lock; mkdir -p .ralph/run; echo x > .ralph/run/state.json`)
	report := s.ralph(1, "doctor", "-agent", "absent").stdout
	has(t, report, "problem  config: ralph.toml: line 1", "problem  agent", "problem  git", "problem  prompt", "problem  list", "problem  state")
	equal(t, strings.Count(report, "hint: "), 6)
	has(t, s.ralph(1, "doctor", "-fix").stdout, "fixed    state")
}
