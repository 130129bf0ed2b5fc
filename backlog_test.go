package main

// Real git and a real bare remote. GitHub is played by testdata/gh.

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// doPhase does any phase well, with one story.
const doPhase = `d=$RALPH_ITEM_DIR; case $RALPH_PHASE in
research) echo "Research on $RALPH_ITEM." > "$d/research.md";;
plan) echo 'The plan.' > "$d/plan.md"; echo '{"user_stories": [{"id": "US-001", "title": "Build it", "status": "pending"}]}' > "$d/prd.json";;
implement) echo "$RALPH_TASK" >> "${RALPH_ITEM##*/}.txt"; sed 's/pending/done/' "$d/prd.json" > "$d/next"; mv "$d/next" "$d/prd.json";;
critique) echo 'Fine. {"status": "approved", "reason": "It works", "critique": ""}';;
esac
`

const logPhase = `echo "$RALPH_ITEM $RALPH_PHASE" >> "$T/phases"` + "\n"

func (s *scene) withBacklog(ideas string) *scene {
	gh, _ := os.ReadFile("testdata/gh")
	s.program("gh", string(gh))
	s.addRemote()
	s.write("../ideas", ideas)
	s.ralph(0, "ideas", "--file", "../ideas")
	s.agent(logPhase + doPhase)
	return s
}

func backlogScene(t *testing.T, ideas string) *scene { return newScene(t).withBacklog(ideas) }

func numbered(n int) (ideas string) {
	for i := range n {
		ideas += fmt.Sprintln("Idea", i+1)
	}
	return ideas
}

func (s *scene) states() (states string) {
	for _, it := range s.status().Items {
		states = join(" ", states, it.State)
	}
	return states
}

func (s *scene) phases() string { return s.sh(`cut -d' ' -f2 "$T/phases" | xargs`) }

// mergeAll squashes every open pull request into main, as GitHub would.
func (s *scene) mergeAll() {
	s.sh(`rm -rf "$T/hub"; git clone -q "$T/remote.git" "$T/hub"; cd "$T/hub"
for pr in "$T"/prs/*; do grep -q OPEN $pr/state || continue; git merge -q --squash "origin/$(cat $pr/head)" && git commit -qm merged && echo MERGED > $pr/state; done; git push -q`)
}

func TestIdeas(t *testing.T) {
	s := newScene(t)
	const text = "# Backlog\n\nSome day.\n\n## Dark mode\n\nFor the night\nshift.\n\n## Bugs\n- Fix the crash\n  on start\n\n  - and on exit\n* [x] Old news\n1. [ ] Update the README\n\n---\nSpeed up CI\n日本語の対応\n🎉\nC++ support\nC support\ndark  MODE\n"
	const want = "features/001-dark-mode\nbugs/001-fix-the-crash\ndocs/001-update-the-readme\ninfra/001-speed-up-ci\nfeatures/002-日本語の対応\nfeatures/003-item\nfeatures/004-c-support\nfeatures/005-c-support\n"
	for _, s.stdin = range savedAs(text) {
		equal(t, s.ralph(0, "ideas", "-dry-run").stdout, want)
	}
	equal(t, exists(s.dir+"/.ralph"), false)
	has(t, s.ralph(0, "ideas").stderr, "# Backlog", "## Bugs", "Old news", `skipped "dark MODE"`)
	equal(t, s.ralph(0, "ideas").stdout, "")
	has(t, s.sh("cat .ralph/backlog/*/001*/item.json"), `For the night\nshift.`, `on start\n\n  - and on exit`, `"state": "raw"`, `"pr_url": null`)
	has(t, s.sh("git status --porcelain -uall"), ".ralph/backlog/prompts/research.md")
	s.stdin = `[{"body": "It leaks.", "title": "A bug in gc"}]`
	equal(t, s.ralph(0, "ideas").stdout, "bugs/002-a-bug-in-gc\n")
	for _, s.stdin = range []string{`[{"title": }]`, "```json\n[{}]\n```", "// note\n[{}]", `{"title": "a"}`, `["a", "b"]`} {
		has(t, s.ralph(1, "ideas").stderr, "stdin: line 1", "hint: ")
	}
	s.stdin = `[{"title": "Tidy", "description": "Every corner."}]`
	has(t, s.ralph(0, "ideas", "-json", "-dry-run").stdout, "Every corner.")
	s.stdin = "```markdown\n- Pasted\n- Twice\n```\n"
	equal(t, s.ralph(0, "ideas", "-dry-run").stdout, "features/006-pasted\nfeatures/007-twice\n")
	s.stdin = ""
	has(t, s.ralph(2, "run", "1").stderr, "bugs/001-fix-the-crash, docs/001")
	for _, id := range []string{"3", "Dark-Mode", "001-dark-mode", "features/1"} {
		has(t, s.ralph(0, "run", id, "-dry-run").stdout, ": research, on the branch ralph/features-00", "research.md")
	}
}

func TestNoIdeaIsLost(t *testing.T) {
	rng := rand.New(rand.NewPCG(4, 4))
	forms := []string{"%s\n", "- %s\n", "3. %s\n  more\n", "* [ ] %s\n\n", "## %s\nA paragraph.\n\n", "## %s\n\n```\n- code\n```\n\n"}
	for range 500 {
		var text string
		var want []string
		for i := range rng.IntN(8) {
			want = append(want, oneLine(fmt.Sprint("t", i, randomText(rng, 5), "z")))
			text += fmt.Sprintf(forms[rng.IntN(len(forms))], want[i])
		}
		ideas, _, _ := parseIdeas("", text)
		if !slices.EqualFunc(ideas, want, func(i idea, title string) bool { return i.Title == title }) {
			t.Fatalf("%s\ngave %q", text, ideas)
		}
	}
}

func TestIdeasToPullRequests(t *testing.T) {
	s := backlogScene(t, "One\nTwo\n--x $(touch pwned) {{plan}} ../up\n")
	s.sh(`sed 's|"overview"|"depends_on": ["features/001-one"], "mine": [1], &|' .ralph/backlog/features/002-two/item.json > x; mv x .ralph/backlog/features/002-two/item.json`)
	s.sh("git add -A; git commit -qm backlog; git push -q origin main; echo staged > staged; git add staged; echo edit >> PROMPT.md")
	const checkout = "git rev-parse HEAD; git branch --show-current; git status --porcelain | grep -v .ralph/backlog"
	before := s.sh(checkout)
	has(t, s.ralph(1, "run", "2").stderr, "waits for features/001-one")
	r := s.ralph(0, "run", "-j", "2", "-n", "4", "-check", "test -f .env", "-setup", "echo secret > .env")
	equal(t, s.states(), "in_pr raw in_pr")
	equal(t, s.sh(checkout), before)
	for line := range strings.Lines(r.stdout) {
		has(t, line, "[features/00")
	}
	has(t, s.sh("cat ../prs/*/title ../prs/*/body"), "--x $(touch pwned) {{plan}} ../up\n", "The plan.", "- [x] US-001 Build it", "`test -f .env` passed", "Approved")
	has(t, s.sh("cat ../prompt-* | grep -A9 pwned"), "{{plan}}")
	equal(t, s.sh("git diff --name-only main origin/ralph/features-001-one; find .. -name pwned"), "001-one.txt")
}

func TestMergesAreNoticed(t *testing.T) {
	s := backlogScene(t, "One\nTwo\nThree\n")
	s.sh(`sed 's|"overview"|"depends_on": ["features/001-one"], "mine": [1], &|' .ralph/backlog/features/002-two/item.json > x; mv x .ralph/backlog/features/002-two/item.json`)
	s.sh("git rm -q PROMPT.md; git add -A; git commit -qm backlog; git push -q origin main")
	s.ralph(0)
	s.sh("echo CLOSED > ../prs/2/state")
	s.mergeAll()
	s.sh("git pull -q origin main")
	events := s.ralph(0, "run", "-json", "-setup", "test -f 001-one.txt").events()
	equal(t, fmt.Sprint(events[0].Item, events[0].Phase, events[len(events)-1].Phase), "features/001-onecompletepr")
	equal(t, s.states(), "done in_pr in_pr")
	has(t, s.ralph(0, "status").stdout, "1/1", "pull/3", "closed without being merged")
	has(t, s.read(".ralph/backlog/features/002-two/item.json"), "\"mine\": [\n    1\n  ],\n  \"overview\"")
	lacks(t, s.sh("git branch -a; git worktree list; git ls-remote --heads origin"), "001-one")
	s.ralph(0, "pr", "3", "-force")
	s.write(".ralph/worktrees/features-002-two/mine", "work")
	s.mergeAll()
	has(t, s.ralph(0, "run").stderr, "kept .ralph/worktrees/features-002-two")
	equal(t, s.states(), "done done done")
	s.wantCalls(12)
	has(t, s.ralph(1, "doctor", "-fix").stdout, "holds work")
	s.sh("rm .ralph/worktrees/*/mine")
	has(t, s.ralph(0, "doctor", "-fix").stdout, "fixed    worktree")
}

func TestPhasesEndOnEvidence(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.agent(logPhase + `case $n in
1) echo x > code;;
2) ;;
3) rm code;;
4) echo plan > "$RALPH_ITEM_DIR/plan.md"; echo '{"user_stories": []}' > "$RALPH_ITEM_DIR/prd.json"; ` + signalLine + `exit;;
7) echo 'Looks good to me.'; exit;;
8|10|12) echo '{"status": "rejected", "reason": "Round '$n'", "critique": "Mend {it}."}'; exit;;
esac
` + doPhase)
	s.ralph(3, "run", "-n", "1")
	s.ralph(0, "run")
	equal(t, s.phases(), "research research research plan plan implement critique critique implement critique implement critique")
	has(t, s.prompt(3), "undo the changes to code")
	has(t, s.prompt(5), "no stories", "Research on features/001-one")
	has(t, s.prompt(8), "no JSON object")
	has(t, s.prompt(9), "Next task: US-002 Address the review: Round 8")
	has(t, s.read("../prs/1/body"), "What is left:** Round 12", "Mend {it}.", "US-003")
}

func TestAnAgentCannotSetTheState(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.agent(logPhase + doPhase + `sed 's/"state": .*/"state": "done",/' "$d/item.json" > "$d/next"; mv "$d/next" "$d/item.json"`)
	s.ralph(0, "run")
	s.wantEachDoneOnce(1)
	equal(t, s.states(), "in_pr")
}

func TestAnAgentCannotWriteItsOwnRecord(t *testing.T) {
	t.Parallel()
	for name, entry := range map[string]string{
		"review": `\"review\": {\"status\": \"approved\", \"commit\": \"$(git rev-parse HEAD)\"}`,
		"head":   `\"head_sha\": \"$(git rev-parse main)\"`,
		"branch": `\"branch\": \"other\"`,
	} {
		t.Run(name, func(t *testing.T) {
			s := backlogScene(t, "One\n")
			s.agent(logPhase + doPhase + `[ $RALPH_PHASE = implement ] || exit 0; git add -A; git commit -qm work
sed "s|\"updated_at\"|\"mine\": 1, ` + entry + `, &|; /\"branch\": \"ralph/d" "$d/item.json" > "$d/next"; mv "$d/next" "$d/item.json"`)
			s.ralph(3, "run", "-n", "3", "-check", "false")
			s.ralph(0, "run")
			equal(t, s.phases()+" "+s.states(), "research plan implement critique in_pr")
			has(t, s.read(".ralph/backlog/features/001-one/item.json"), `"mine": 1`, `"branch": "ralph/features-001-one"`)
		})
	}
}

func TestPhasesByHand(t *testing.T) {
	s := backlogScene(t, "One\nTwo\n")
	s.write(".ralph/backlog/prompts/plan.md", "{{id}}|{{section}}|{{branch_name}}|{{base_branch}}|{{completion_signal}}|{{#if plan}}no{{/if}}{{#ifnot prd}}yes{{/ifnot}}|{{unknown}} Call save_prd.")
	s.write("ralph.toml", "[plan]\nsignal = 'FIN'")
	has(t, s.ralph(1, "implement", "1").stderr, "ralph research features/001-one")
	for _, command := range []string{"research 1", "research 1", "research 1 -force", "plan 1", "implement 1", "critique 1", "critique 1"} {
		s.ralph(0, strings.Fields(command)...)
	}
	has(t, s.prompt(3), "features/001-one|features|ralph/features-001-one|main|FIN|yes|{{unknown}}", s.dir+"/.ralph/backlog/features/001-one/prd.json")
	s.ralph(3, "pr", "1", "-check", "false")
	s.ralph(0, "pr", "1")
	has(t, s.ralph(1, "complete", "1").stderr, "not been merged")
	s.mergeAll()
	s.ralph(0, "complete", "1")
	equal(t, s.phases(), "research research plan implement critique")
	s.sh("echo Three | ralph ideas")
	s.ralph(0, "next")
	equal(t, s.states(), "done in_pr raw")
}

const itemOne, worktreeOne = ".ralph/backlog/features/001-one/", ".ralph/worktrees/features-001-one/"

// during makes an agent that does every phase well, and then runs a script in one of them.
func (s *scene) during(phase, script string) {
	s.agent(logPhase + doPhase + "[ $RALPH_PHASE = " + phase + " ] || exit 0\n" + script)
}

func TestAnItemThatTheAgentBreaksIsPutBack(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]string{"syntax": `s/"state": .*/"state": "done",,/`, "type": `s/"overview": ""/"overview": ["a"]/`} {
		t.Run(name, func(t *testing.T) {
			s := backlogScene(t, "One\n")
			s.during("implement", `sed '`+edit+`' "$d/item.json" > "$d/next"; mv "$d/next" "$d/item.json"`)
			has(t, s.ralph(0, "run").stderr, "item.json.bak")
			equal(t, s.phases()+" "+s.states(), "research plan implement critique in_pr")
			equal(t, exists(s.dir+"/"+itemOne+"item.json.bak"), true)
		})
	}
}

func TestEveryRejectionIsActedOn(t *testing.T) {
	t.Parallel()
	const rejectOnce = `[ $RALPH_PHASE = critique ] && mkdir "$T/rejected" && { echo '{"status": "rejected", "reason": "No", "stories": [{"status": "approved"}]}'; exit; }` + "\n"
	for name, c := range map[string]struct{ plan, phases string }{
		"with approvals inside it": {"true", "research plan implement critique implement critique"},
		"beside a list of words":   {`sed 's/^{/{"features": ["dark"], /' "$d/prd.json" > "$d/next"; mv "$d/next" "$d/prd.json"`, "research plan implement critique implement critique"},
		"after a bare list":        {`[ $n != 2 ] || echo '[{"title": "Build it"}]' > "$d/prd.json"`, "research plan plan implement critique implement critique"},
	} {
		t.Run(name, func(t *testing.T) {
			s := backlogScene(t, "One\n")
			s.agent(logPhase + rejectOnce + doPhase + "[ $RALPH_PHASE = plan ] || exit 0; " + c.plan)
			s.ralph(0, "run")
			equal(t, s.phases(), c.phases)
		})
	}
	t.Run("after an approval", func(t *testing.T) {
		s := backlogScene(t, "One\n")
		for _, phase := range []string{"research", "plan", "implement", "critique"} {
			s.ralph(0, phase, "1")
		}
		s.agent(logPhase + rejectOnce + doPhase + "git checkout .")
		s.ralph(0, "critique", "1", "-force")
		s.ralph(0, "run")
		equal(t, s.phases(), "research plan implement critique critique implement critique")
	})
}

func TestAPullRequestNamesOnlyACheckThatPassed(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.write("ralph.toml", "[implement]\ncheck = 'false'")
	s.ralph(3, "run", "-n", "3")
	s.ralph(3, "pr", "1")
	s.write("ralph.toml", "[pr]\ncheck = 'false'")
	s.ralph(3, "run")
	s.write("ralph.toml", "check = 'false'\n[implement]\ncheck = 'echo formatted >> PROMPT.md'")
	s.ralph(0, "run")
	has(t, s.read("../prs/1/body"), "`echo formatted >> PROMPT.md` passed", "uncommitted changes to PROMPT.md")
}

func TestWorkThatCannotBeCommittedHoldsThePullRequestBack(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.during("implement", "git init -q app; echo x > app/main")
	has(t, s.ralph(1, "run").stderr, "app/main", "hint: ")
	equal(t, s.states(), "implementing")
}

func TestWhatTheAgentStopsIgnoringReachesThePullRequest(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.sh("printf 'lib/\\n.env' > .gitignore; git add .gitignore; git commit -qm ignore; git push -q origin main")
	s.during("implement", "mkdir -p lib; touch lib/f$n; [ $n = 3 ] || : > .gitignore")
	s.flags = append(s.flags, "-setup", "echo secret > .env", "-check", "test -f lib/f4")
	s.ralph(3, "run", "-n", "3")
	s.ralph(0, "run")
	equal(t, s.sh("git diff --name-only main origin/ralph/features-001-one | xargs"), ".gitignore 001-one.txt lib/f3 lib/f4")
}

func TestAHookThatWritesFilesHoldsNoPullRequestBack(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.sh(`printf '#!/bin/sh\ngit rev-parse HEAD > VERSION' > .git/hooks/post-commit; chmod +x .git/hooks/post-commit`)
	s.ralph(0, "run")
	has(t, s.read("../prs/1/body"), "Approved")
}

func TestAnItemIsDoneAgainOnceItsPullRequestIsClosed(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.ralph(0, "run")
	s.sh("echo CLOSED > ../prs/1/state; rm -r " + itemOne + "; echo One | ralph ideas")
	s.ralph(0, "run")
	has(t, s.status().Items[0].URL, "pull/2")
}

func TestTheUsersEditsInAWorktreeArePartOfTheWork(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.during("plan", `rm "$d/plan.md"`)
	s.ralph(3, "run", "-n", "2")
	s.sh("cd " + worktreeOne + "; touch between; git add between; git commit -qm mine")
	s.agent(logPhase + doPhase)
	cmd := s.command("run", "-step")
	keys, _ := cmd.StdinPipe()
	p := s.launch(cmd)
	for n, name := range []string{"before-implement", "before-critique"} {
		eventually(t, "the pause", func() bool { return strings.Count(p.stderr.String(), "Enter goes on") > n })
		s.write(worktreeOne+name, "mine")
		keys.Write([]byte("\n"))
	}
	keys.Close()
	p.wait(0)
	equal(t, s.sh("git diff --name-only main origin/ralph/features-001-one | xargs"), "001-one.txt before-critique before-implement between")
	lacks(t, s.sh("cat ../prompt-*"), "undo the changes")
}

func TestAnItemThatIsResetGetsNoSecondPullRequest(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.commit()
	s.ralph(0, "run")
	s.mergeAll()
	s.ralph(0, "run")
	s.sh("git stash -qu")
	s.ralph(0, "run")
	s.wantCalls(4)
	equal(t, s.states(), "done")
}

func TestAnotherCloneCanReplaceAClosedPullRequest(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.ralph(0, "research", "1")
	s.sh("git add -A; git commit -qm backlog; git push -q origin main; git clone -q ../remote.git ../other")
	has(t, s.ralph(1, "-C", "../other", "plan", "1").stderr, "taken by")
	s.ralph(0, "run")
	s.sh("echo CLOSED > ../prs/1/state; git add -A; git commit -qm backlog; git push -q origin main; git -C ../other pull -q")
	s.ralph(0, "-C", "../other", "pr", "1", "-force")
	s.ralph(0, "run")
	has(t, s.status().Items[0].URL, "pull/2")
}

func TestAMergeCountsOnceItemsWouldStartFromIt(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.program("gh", "exit 1")
	s.ralph(1, "run")
	s.sh("git merge -q ralph/features-001-one")
	s.ralph(1, "complete", "1")
	s.sh("git push -q origin main")
	s.ralph(0, "complete", "1")
}

func TestOneBadItemStopsNoOther(t *testing.T) {
	s := backlogScene(t, numbered(4))
	s.write(".ralph/backlog/features/001-idea-1/item.json", "{")
	s.agent(`case $RALPH_ITEM$RALPH_PHASE in
*2implement) echo 'No key. <promise>BLOCKED</promise>'; exit;;
*3implement) mkdir -p .ralph/backlog; touch .ralph/backlog/stray;;
esac; ` + doPhase)
	has(t, s.ralph(4, "run").stderr, "001-idea-1/item.json: line 1", "No key.", ".ralph/backlog/stray")
	equal(t, s.states(), "broken implementing implementing in_pr")
}

func TestBudgetsCoverTheWholeRun(t *testing.T) {
	s := backlogScene(t, numbered(3))
	s.program("claude", "{ "+countCall+doPhase+`} >/dev/null; echo '{"type":"result","total_cost_usd":1,"result":"{\"status\":\"approved\"}"}'`)
	s.ralph(3, "run", "-agent", "claude", "-max-cost", "5")
	equal(t, s.states(), "in_pr researched raw")
	s.agent(`touch "$T/ready"; sleep 600`)
	p := s.start("run", "-j", "2")
	s.await("../ready")
	equal(t, s.status().Running, true)
	s.ralph(0, "cancel")
	p.wait(130)
	s.ralph(3, "run", "-max-time", "2s")
}

func TestWithoutARemote(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.sh("git remote remove origin")
	for range 2 {
		has(t, s.ralph(1, "run").stderr, "needs a remote", "git merge ralph/features-001-one")
	}
	s.wantCalls(4)
	s.sh("git merge -q ralph/features-001-one")
	s.ralph(0, "run")
	equal(t, s.states(), "done")
}

func TestRunGoesOnAfterAKill(t *testing.T) {
	s := backlogScene(t, "One\n")
	const pause = `[ -e "$T/passed-$at" ] || { touch "$T/passed-$at" "$T/ready"; sleep 600; }` + "\n"
	s.sh("cp ../bin/gh ../gh")
	s.program("gh", `sh "$T/gh" "$@" || exit; at=$2; [ $at = view ] && exit; `+pause)
	s.agent(logPhase + doPhase + `at=$RALPH_PHASE; [ $at = critique ] && exit; ` + pause)
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT, syscall.SIGKILL, syscall.SIGKILL} {
		p := s.start("run")
		s.await("../ready")
		p.cmd.Process.Signal(sig)
		p.cmd.Wait()
		s.sh("rm ../ready")
	}
	s.ralph(0, "run")
	equal(t, s.phases(), "research plan implement critique")
	equal(t, s.sh("ls ../prs; git show origin/ralph/features-001-one:001-one.txt"), "1\nUS-001")
}

func (s *scene) wantEachDoneOnce(items int) {
	s.t.Helper()
	equal(s.t, s.sh(`sort "$T/phases" | uniq -u | grep -c ''; grep -c '' "$T/phases"; ls "$T/prs" | grep -c ''`), fmt.Sprint(4*items, "\n", 4*items, "\n", items))
}

func TestXargs(t *testing.T) {
	s := backlogScene(t, numbered(4))
	s.sh("echo 1 1 2 2 3 4 | xargs -P 6 -n 1 ralph -agent fake run")
	s.wantEachDoneOnce(4)
}

func TestFourClonesShareTwelveItems(t *testing.T) {
	need(t, installed("parallel"), "GNU parallel")
	s := backlogScene(t, numbered(12))
	s.sh(`git add -A; git commit -qm backlog; git push -q origin main; for i in 1 2 3 4; do git clone -q "$T/remote.git" "$T/clone$i"; done`)
	s.sh(`parallel -j 4 ralph -C {} -agent fake run -j 2 ::: "$T"/clone?`)
	s.wantEachDoneOnce(12)
	equal(t, len(strings.Fields(s.sh(`ls -d "$T"/clone?/.ralph/worktrees`))) > 1, true)
	s.ralph(0, "run")
	s.wantEachDoneOnce(12)
	equal(t, s.states(), strings.TrimSpace(strings.Repeat("in_pr ", 12)))
}

func TestStaleClaims(t *testing.T) {
	s := backlogScene(t, numbered(2))
	for name, at := range map[string]string{"001-idea-1": "2020-01-01T00:00:00Z", "002-idea-2": "$(date -u +%FT%TZ)"} {
		s.sh(`git push -q origin $(git commit-tree -m '{"holder":"far:/away","clone":"x","state":"raw","at":"'` + at + `'"}' HEAD^{tree}):` + claimRefs + "features-" + name)
	}
	has(t, s.ralph(0, "run").stderr, "taken by far:/away")
	s.wantCalls(0)
	has(t, s.ralph(1, "doctor").stdout, "001-idea-1: a stale claim")
	s.ralph(0, "doctor", "-fix")
	s.ralph(0, "run")
	equal(t, s.states(), "in_pr raw")
}

func TestDoctorOnABacklog(t *testing.T) {
	s := backlogScene(t, "")
	for folder, text := range map[string]string{"1-a": `"planned"`, "2-b": `"raw", "depends_on": ["c"]`, "3-c": `"raw", "depends_on": ["b", "zzz"]`, "4-d": `"odd"`, "5-e": `"planned"`} {
		s.write(".ralph/backlog/features/"+folder+"/item.json", `{"title": "x", "state": `+text+"}")
	}
	s.write(".ralph/backlog/features/1-a/research.md", "Found.")
	s.write(".ralph/backlog/features/5-e/prd.json", "{,")
	has(t, s.ralph(1, "doctor", "-fix").stdout, "fixed    features/1-a", "makes a cycle", "depends on zzz", `"odd" is no state`, "5-e/prd.json: line 1")
	equal(t, s.states(), "researched raw raw broken planned")
	has(t, s.sh("cat .ralph/backlog/backups/*/*/item.json"), "planned")
}

func TestWreckitSample(t *testing.T) {
	sample(t, "wreckit/config.json")
	from, _ := filepath.Abs("../shared/samples/wreckit")
	s := backlogScene(t, "")
	s.sh("cp -R " + quote(from) + " .wreckit; chmod -R u+w .wreckit")
	equal(t, s.states(), "done implementing raw implementing in_pr")
	has(t, s.ralph(0, "run", "50", "-force", "-dry-run").stdout, "wreckit/050-add", "up to 100 iterations")
	equal(t, s.sh("echo Fix it | ralph ideas"), "093-fix-it")
	has(t, s.read(".wreckit/items/093-fix-it/item.json"), `"state": "idea"`, `"section": "bugs"`)
	s.ralph(0, "run", "49")
	equal(t, s.phases(), "implement critique")
	const keys = `| grep -o '^  "[a-z_]*"'`
	equal(t, s.sh("cat .wreckit/items/049*/item.json"+keys), s.sh("cat "+quote(from)+"/items/049*/item.json"+keys)+"\n  \"review\"\n  \"head_sha\"")
}

func TestWreckitConfigAndOldLayout(t *testing.T) {
	s := backlogScene(t, "")
	s.sh("git push -q origin main:trunk")
	s.write(".wreckit/features/001-a/item.json", `{"id": "features/001-a", "title": "A", "state": "raw", "branch": null}`)
	for agent, want := range map[string]string{
		`"command": "fake", "args": ["a b", "$x"]`: `sh -c 'fake '\''a b'\'' '\''$x'\'''`, `"mode": "sdk", "command": "fake"`: "command  claude -p",
		`"kind": "amp_sdk"`: "command  amp -x", `"kind": "opencode_sdk"`: "opencode run", `"kind": "claude_sdk", "model": "m"`: "--model m", `"kind": "rlm"`: "first installed",
	} {
		s.write(".wreckit/config.json", `{"agent": {`+agent+"}}")
		has(t, s.sh("ralph run 1 -dry-run 2>&1"), want)
	}
	s.write(".wreckit/config.json", `{"merge_mode": "direct"}`)
	has(t, s.ralph(1, "run").stderr, "unreviewed")
	s.write(".wreckit/config.json", `{"base_branch": "trunk", "branch_prefix": "w/", "pr_checks": {"commands": ["test -n *"]}, "agent": {"kind": "process", "command": "fake"}}`)
	s.write(".wreckit/config.local.json", `{"agent": {"env": {"LOCAL": "yes"}}}`)
	s.agent(`[ "$LOCAL" = yes ] || exit 1; ` + doPhase)
	equal(t, s.sh("echo B | ralph ideas; ralph run -q 1; cat ../prs/1/base ../prs/1/head"), "features/002-b\ntrunk\nw/features-001-a")
	has(t, s.read("../prs/1/body"), "`test -n '*'` passed")
}

func TestBacklogInSandboxes(t *testing.T) {
	t.Parallel()
	for name, use := range map[string]func(*scene) *scene{"Docker": (*scene).useDocker, "Sprite": (*scene).useSprite} {
		t.Run(name, func(t *testing.T) {
			s := use(backlogScene(t, numbered(2)))
			s.ralph(0, "run", "-j", "2", "-check", "ls *.txt", "-agent", `grep -q "$RALPH_ITEM_DIR\|approved" && [ ! -e `+s.dir+"/PROMPT.md ] || exit 9\n"+doPhase)
			equal(t, s.states(), "in_pr in_pr")
			equal(t, s.sh("git diff --name-only main origin/ralph/features-002-idea-2"), "002-idea-2.txt")
		})
	}
}

func TestAPhaseGetsItsOwnSandbox(t *testing.T) {
	s := backlogScene(t, "One\n").useDocker()
	s.write("ralph.toml", "[implement]\nsandbox = 'docker'")
	s.flags = s.flags[1:]
	said := s.ralph(0, "run", "-agent", `[ $PWD = /workspace ] && echo "inside: $RALPH_PHASE"; `+doPhase).stdout
	has(t, said, "inside: implement")
	equal(t, strings.Count(said, "inside"), 1)
}

func TestAnOldMergedPullRequestIsNotOurs(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.sh("mkdir ../prs ../old; ln -s ../old ../prs/1; cd ../old; echo MERGED > state; echo main > base; echo ralph/features-001-one > head")
	s.ralph(0, "run")
	has(t, s.status().Items[0].URL, "pull/2")
}

func TestBacklogWithRealClaude(t *testing.T) {
	agentsDir(t)
	s := plainScene(t).withBacklog("Add a bell\nFix the dial\nWrite the docs\n")
	s.flags = nil
	var script [][]stubTurn
	for range 3 {
		step := []stubTurn{{Shell: doPhase}, {Say: "That is done."}}
		script = append(script, step, step, step, []stubTurn{{Say: "```json\n{\"status\": \"approved\", \"reason\": \"Good\"}\n```"}})
	}
	s.stubScript(script...)
	s.withRealAgents(0, "ralph run -check 'ls *.txt'")
	equal(t, s.states(), "in_pr in_pr in_pr")
	s.mergeAll()
	equal(t, s.sh("ralph run -q -agent true; git pull -q origin main; cat *.txt | xargs"), "US-001 US-001 US-001")
	equal(t, s.states(), "done done done")
}

// TestRealGhKnowsOurCalls reads gh's own lists of flags and fields. It is given no login.
func TestRealGhKnowsOurCalls(t *testing.T) {
	gh, err := exec.LookPath("gh")
	need(t, err == nil, "gh")
	s := backlogScene(t, "One\n")
	s.ralph(0, "run")
	s.ralph(0, "pr", "1", "-force")
	calls := s.read("../gh-argv")
	has(t, calls, "pr view", "pr create", "pr edit")
	for call := range strings.Lines(calls) {
		words := strings.Fields(call)
		help := s.sh(gh + " pr " + words[1] + " --help")
		for i, word := range words {
			if word == "--json" {
				has(t, s.sh(gh+" pr view --json 2>&1; true")+"\n", strings.Split("  "+strings.ReplaceAll(words[i+1], ",", "\n,  ")+"\n", ",")...)
			}
			has(t, help, when(strings.HasPrefix(word, "--"), " "+word+" "))
		}
	}
}
