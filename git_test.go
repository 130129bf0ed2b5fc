package main

import (
	"strings"
	"testing"
)

func (s *scene) addRemote() {
	s.sh(`git init -q --bare "$T/remote.git"; git remote add origin "$T/remote.git"; git push -q origin main`)
}

func TestCommitTakesOnlyTheAgentsWork(t *testing.T) {
	s := newScene(t)
	s.addRemote()
	s.sh("touch old; git add old; git commit -qm old; echo secret > .env; echo mine > staged; git add staged")
	s.agent(`git rev-list --count HEAD >> "$T/counts"; git ls-remote origin work >> "$T/counts"; echo $n > "f $n*"; echo $n > ./-x; git rm -qf old; true`)
	s.ralph(0, "-branch", "work", "-commit", "-push", "-until", "date > report; test -f 'f 2*'")
	equal(t, s.read("../counts"), "2\n2\n")
	equal(t, s.sh("git diff --name-status main origin/work"), "A\t-x\nA\tf 1*\nA\tf 2*\nD\told")
	equal(t, s.sh("git status --porcelain"), "A  staged\n?? .env\n?? report")
}

func TestCommitTakesWhatAnEarlierRunLeft(t *testing.T) {
	s := listScene(t, "TODO.md", "- [ ] a\n- [ ] b\n", "touch f$n; "+finishTask)
	s.ralph(3, "-commit", "-n", "1", "-check", "false")
	s.write("mine", "")
	s.ralph(0, "-commit")
	equal(t, s.sh("git log -1 --format=%s; git status --porcelain"), "ralph: b\n?? mine")
}

func TestCommitTakesEveryKindOfChange(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ agent, files string }{
		"a file untracked on purpose": {"git rm -q --cached g; echo g > .gitignore; echo secret > g", ".gitignore PROMPT.md d/x"},
		"a folder for a file":         {"rm g; mkdir g; touch g/x", "PROMPT.md d/x g/x"},
		"a file for a folder":         {"rm -r d; touch d", "PROMPT.md d g"},
		"a link for a folder":         {"mv d e; ln -s e d", "PROMPT.md d e/x g"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.sh("mkdir d; touch g d/x local")
			s.commit()
			s.sh("git rm -q --cached local") // the user's, and to stay uncommitted
			s.agent(c.agent + "\n" + signalLine)
			s.ralph(0, "-commit", "-n", "1")
			equal(t, s.sh("git ls-tree -r --name-only HEAD | xargs; git status --porcelain"), c.files+" local\nD  local\n?? local")
		})
	}
}

func TestCommitStartsARepositoryAndHeedsAFormatter(t *testing.T) {
	s := newScene(t)
	s.sh(`rm -rf .git; git init -q; git add PROMPT.md; printf '#!/bin/sh\necho tidy > a; git add a' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit`)
	s.agent("echo rough > a; " + signalLine)
	s.ralph(0, "-commit")
	equal(t, s.sh("git show HEAD:a; git status --porcelain; ls .git | grep ralph; true"), "tidy\nA  PROMPT.md")
}

func TestCommitSparesWhatGitIgnoredAtTheStart(t *testing.T) {
	s := newScene(t)
	s.sh("printf '.env\\nkeys/\\n*.o' > .gitignore; mkdir keys src; echo secret | tee .env src/a.o > keys/id")
	s.commit()
	s.agent("echo node_modules > .gitignore; echo more >> .env; touch src/f$n; [ $n = 1 ] || git add -A")
	has(t, s.ralph(3, "-commit", "-n", "2").stderr, ".env, keys/id")
	s.ralph(0, "-commit", "-until", "true")
	equal(t, s.sh("git ls-tree -r --name-only HEAD | xargs"), ".gitignore PROMPT.md src/f1 src/f2")
}

func TestCommitTakesAFileThatGoesBackToHowItWasFound(t *testing.T) {
	s := newScene(t)
	s.write("a", "mine\n")
	s.agent("[ $n = 1 ] && { echo broken > a; exit; }; echo mine > a; " + signalLine)
	s.ralph(0, "-commit")
	equal(t, s.sh("git show HEAD:a"), "mine")
}

func TestPush(t *testing.T) {
	s := newScene(t)
	s.addRemote()
	s.agent("touch f$n; [ $n = 1 ] || exit 0\n" + signalLine)
	has(t, s.ralph(0, "-commit", "-push").stderr, "main is protected")
	equal(t, s.sh("git rev-list --count origin/main"), "1")

	s.agent(`[ $n = 2 ] && { touch g; mv "$T/remote.git" "$T/away"; exit; }; mv "$T/away" "$T/remote.git";` + signalLine)
	has(t, s.ralph(0, "-commit", "-push", "-branch", "b").stderr, "not pushed")
	equal(t, s.sh("git rev-parse origin/b"), s.sh("git rev-parse b"))

	theirs := s.sh("git config remote.origin.push '+refs/heads/*:refs/heads/*'; git rev-parse b")
	s.agent("git commit -q --amend -m rewritten;" + signalLine)
	has(t, s.ralph(0, "-json", "-push").stop().Detail, "not pushed")
	has(t, s.sh("git ls-remote origin b"), theirs)
}

func TestAWeakenedTestIsNotPushed(t *testing.T) {
	s := newScene(t)
	s.addRemote()
	s.agent("echo x > PROMPT.md; git commit -qam weak; git show main:PROMPT.md > PROMPT.md; " + signalLine)
	has(t, s.ralph(0, "-protect", "PROMPT.md", "-branch", "b", "-push").stderr, "not pushed: PROMPT.md is protected")
	equal(t, s.sh("git ls-remote origin b"), "")
}

func TestBranchNamesStayText(t *testing.T) {
	s := listScene(t, "prd.json", "", finishTask)
	for _, name := range []string{"--force", "../x", "@{-1}", "a b"} {
		s.write("prd.json", stories(name, 1))
		has(t, s.ralph(1).stderr, "cannot be a branch's name")
	}
	s.write("prd.json", stories("$(id)", 1))
	s.ralph(0)
	equal(t, s.sh("git branch --show-current"), "$(id)")
}

func TestRevert(t *testing.T) {
	s := newScene(t)
	s.sh("git switch -qc side; touch side; git add side; git commit -qm side; git switch -q main")
	s.agent("git switch -q side; echo $n > f$n; git add .; git commit -qm f$n; git commit -q --allow-empty -m nothing")
	s.ralph(3, "-n", "3")
	s.sh("touch mine; git add mine; git commit -qm mine; echo edit > mine")
	has(t, s.ralph(1, "revert").stderr, "uncommitted")
	s.sh("echo changed > f1; git commit -qam 'mine too'")
	head := s.sh("git rev-parse HEAD")
	has(t, s.ralph(1, "revert", "--last", "3").stderr, "nothing was changed")
	has(t, s.ralph(1, "revert", "--last", "4").stderr, "knows of 3")
	equal(t, s.sh("git rev-parse HEAD; git status --porcelain"), head)
	s.ralph(0, "revert")
	s.ralph(0, "revert")
	equal(t, s.sh("git ls-files; git rev-list --count "+head+".."), "PROMPT.md\nf1\nmine\nside\n2")
}

func TestRevertTouchesNothingOfTheUsers(t *testing.T) {
	s := newScene(t)
	s.write(".env", "old")
	s.commit()
	s.agent("git rm -q --cached .env; echo .env > .gitignore; git add .gitignore; git commit -qm untrack")
	cmd := s.command("-step", "PROMPT.md")
	keys, _ := cmd.StdinPipe()
	p := s.launch(cmd)
	eventually(t, "the pause", func() bool { return strings.Contains(p.stderr.String(), "Enter goes on") })
	s.sh("touch mine; git add mine; git commit -qm mine; echo new > .env")
	keys.Write([]byte("\n"))
	keys.Close()
	p.wait(130)
	has(t, s.ralph(1, "revert").stderr, "overwrite .env")
	s.sh("mv .env ..; echo staged > n; git add n; rm n")
	has(t, s.ralph(1, "revert").stderr, "uncommitted")
	equal(t, s.sh("git show :n; git reset -q"), "staged")
	s.ralph(0, "revert")
	equal(t, s.sh("git ls-files | xargs"), ".env PROMPT.md mine")
}
