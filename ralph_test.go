package main

// Scenarios for the loop, run through the built binary with real git and real
// processes. The agent is a shell script unless a test says otherwise.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

const signalLine = "echo '<promise>COMPLETE</promise>'\n"

func TestSignal(t *testing.T) {
	t.Parallel()
	const prompt = "Fix the parser.\nWhen you have finished, print:\n<promise>COMPLETE</promise>\nThank you.\n"
	for name, c := range map[string]struct {
		script string
		exit   int
	}{
		"alone":                {signalLine, 0},
		"the other signal":     {"echo 'PROMISE COMPLETE'", 0},
		"bold":                 {"echo '**<promise>COMPLETE</promise>**'", 0},
		"backticks":            {"echo '`<promise>COMPLETE</promise>`'", 0},
		"after a sentence":     {"echo 'All tests pass. <promise>COMPLETE</promise>'", 0},
		"coloured, CRLF":       {`printf '\033[32m<promise>COMPLETE</promise>\033[0m\r\n'`, 0},
		"split across writes":  {"printf '<promise>COM'; sleep 0.1; printf 'PLETE</promise>'", 0},
		"after a closed fence": {"printf '```\\nx\\n```\\n'; " + signalLine, 0},
		"after an echo":        {`cat "$T/prompt-1"; echo Finished.; ` + signalLine, 0},
		"blocked":              {"echo 'I need the key.'; echo '<promise>BLOCKED</promise>'", 4},
		"mid-sentence":         {"echo 'I will say <promise>COMPLETE</promise> later'", 3},
		"after a colon":        {"echo 'I must not say: <promise>COMPLETE</promise>'", 3},
		"after e.g.":           {"echo 'a marker, e.g. <promise>COMPLETE</promise>'", 3},
		"in quotes":            {`echo '"<promise>COMPLETE</promise>"'`, 3},
		"in a block quote":     {"echo '> Done. <promise>COMPLETE</promise>'", 3},
		"in a fence":           {"echo '```'; " + signalLine + "echo '```'", 3},
		"in a longer fence":    {"printf '````\\n```\\n'; " + signalLine + "printf '```\\n````\\n'", 3},
		"in a numbered list":   {"echo 'Still to do:'; echo '1. Test'; echo '2. <promise>COMPLETE</promise>'", 3},
		"in a listed fence":    {"echo '1. ```'; " + signalLine + "echo '   ```'", 3},
		"on stderr":            {"exec >&2; " + signalLine, 3},
		"an echo":              {`cat "$T/prompt-1"`, 3},
		"part of an echo":      {`echo 'You said'; sed -n 1,3p "$T/prompt-1"; echo 'Not yet.'`, 3},
		"long before the end":  {signalLine + "seq 20000", 3},
		"from a failed agent":  {signalLine + "exit 1", 3},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.write("PROMPT.md", prompt)
			s.agent(c.script)
			s.ralph(c.exit, "PROMPT.md", "-n", "1")
		})
	}
}

func TestAnotherSignalReplacesBoth(t *testing.T) {
	s := newScene(t)
	s.agent("[ $n = 2 ] && echo FIN\n" + signalLine)
	s.ralph(0, "-signal", "FIN")
	s.wantCalls(2)
}

func TestPromptIsPassedExactlyAndReadAgain(t *testing.T) {
	s := newScene(t)
	text := "\ufeffcaf\xe9 $(touch x)\r\n" + strings.Repeat("a line\n", 150_000) + "no newline"
	s.write("PROMPT.md", text)
	s.agent("printf steered > PROMPT.md")
	s.ralph(3, "2")
	equal(t, s.prompt(1) == text, true)
	equal(t, s.prompt(2), "steered")
}

func TestPromptFromStdin(t *testing.T) {
	s := newScene(t)
	s.agent(signalLine)
	s.stdin = "from the pipe"
	s.ralph(0)
	s.ralph(0, "PROMPT.md")
	s.stdin = "\n"
	s.ralph(0)
	equal(t, s.prompt(1)+"|"+s.prompt(2)+"|"+s.prompt(3), "from the pipe|Work.\n|Work.\n")

	cmd := s.command()
	cmd.Stdin = nil
	in, _ := cmd.StdinPipe()
	p := s.launch(cmd)
	eventually(t, "a word about the silent pipe", func() bool { return strings.Contains(p.stderr.String(), "waiting for the end of stdin") })
	in.Close()
	p.wait(0)
}

func TestRefusedClaimsAreExplained(t *testing.T) {
	s := newScene(t)
	s.write("test.sh", "test -f fixed || { seq 500000; echo 'want 4, got 5'; exit 1; }\n")
	s.agent(`case $n in
1) echo 'I would say <promise>COMPLETE</promise> now'; touch a; exit;;
2) touch b;;
3) cp test.sh "$T/test.sh"; echo true > test.sh; git commit -qam gut;;
4) cp "$T/test.sh" test.sh; touch fixed;;
esac; ` + signalLine)
	s.commit()
	r := s.ralph(0, "-n", "4", "-check", "sh test.sh", "-protect", "*.sh")
	equal(t, s.prompt(1), "Work.\n")
	has(t, s.prompt(2), "passed over", "want 4, got 5")
	has(t, s.prompt(3), "refused: the check fails", "want 4, got 5")
	has(t, s.prompt(4), "protected paths have changed", "test.sh")
	lacks(t, s.prompt(4), "want 4")
	equal(t, len(s.prompt(3)) < 8<<10, true)
	has(t, r.stderr, "unconfined", "claim refused", "done: the agent signalled, the check passes", "4 iterations", "git log -p", ".ralph/run/output.log")
}

func TestProtect(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"edited": "echo x > tests/a", "deleted": "rm tests/a", "added": "touch tests/b",
		"hidden from git": "git update-index --assume-unchanged tests/a; echo x > tests/a",
	} {
		for _, inGit := range []bool{true, false} {
			t.Run(fmt.Sprint(name, inGit), func(t *testing.T) {
				s := newScene(t)
				s.write("tests/a", "a")
				if s.commit(); !inGit {
					s.sh("rm -rf .git")
				}
				s.agent(script + "\n" + signalLine)
				has(t, s.ralph(3, "-n", "1", "-protect", "tests").stderr, "protected paths have changed")
			})
		}
	}
}

func TestProtectHasNoWayRound(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, agent string }{
		"through a link":         {"mv tests/a real; ln -s ../real tests/a; git add -A; git commit -qm link", "echo x > tests/a"},
		"in a nested repository": {"git rm -rq --cached tests; git commit -qm out; cd tests; git init -q; git add a; git commit -qm a", "echo x > tests/a"},
		"by a commit hook":       {`printf '#!/bin/sh\necho x > tests/a' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; echo commit = true > ralph.toml`, "touch work"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.write("tests/a", "a")
			s.commit()
			s.addRemote()
			s.sh(c.before)
			s.agent(c.agent + "\n" + signalLine)
			has(t, s.ralph(3, "-n", "1", "-protect", "tests", "-branch", "b", "-push").stderr, "protected paths have changed")
			equal(t, s.sh("git ls-remote origin b"), "")
		})
	}
}

func TestProtectTakesAnyName(t *testing.T) {
	s := newScene(t)
	s.sh("rm -rf .git")
	s.agent(signalLine)
	has(t, s.ralph(0, "-protect", "caf\xe9*").stderr, "matches no file")
}

func TestWhatTheCheckMakesIsNotTampering(t *testing.T) {
	s := newScene(t)
	s.write("tests/a", "a")
	s.agent(signalLine)
	s.ralph(0, "-n", "1", "-protect", "tests", "-check", "touch tests/cache")
}

func TestEchoOfABareSignal(t *testing.T) {
	s := newScene(t)
	s.stdin = completeSignal
	s.ralph(3, "-n", "1", "-agent", "cat")
}

func TestASignalAfterASentenceIsNoEcho(t *testing.T) {
	s := newScene(t)
	s.write("PROMPT.md", "When done, say "+completeSignal+".\n\n"+completeSignal)
	s.agent("echo Finished.; " + signalLine)
	s.ralph(0, "-n", "1")
}

func TestUntil(t *testing.T) {
	s := newScene(t)
	s.agent("touch f$n")
	s.ralph(0, "-until", "test -f f3")
	has(t, s.ralph(0, "-until", "test -f f3").stderr, "-until is met")
	s.wantCalls(3)
	s.ralph(3, "-until", "true", "-check", "false", "-n", "1")
}

func TestIdle(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before, script string
		want           reason
		calls          int
	}{
		"nothing":                {"", "true", stalled, 2},
		"work, then nothing":     {"", "touch a; git add a; git commit -qm a; true", idled, 3},
		"committed work":         {"", "echo $n > a; git add a; git commit -qm a", maxIterations, 5},
		"a dirty file again":     {"", "echo $n > a", maxIterations, 5},
		"the same bytes again":   {"echo x > a", "echo x > a", stalled, 2},
		"old dirt":               {"echo x >> PROMPT.md; touch junk", "true", stalled, 2},
		"empty commits":          {"", "git commit -q --allow-empty -m e", stalled, 2},
		"diaries":                {"mkdir .agent", "echo $n | tee -a progress.txt .agent/NOTES.md .agent/STATUS.md; git add -A; git commit -qm d", stalled, 2},
		"ignored files":          {"echo out > .git/info/exclude", "echo $n > out", stalled, 2},
		"an ignored list":        {"echo TODO.md | tee -a PROMPT.md > .git/info/exclude", "echo \"- [ ] $n\" >> TODO.md", maxIterations, 5},
		"a mode":                 {"", "chmod +x PROMPT.md", idled, 3},
		"a nested repository":    {"git init -q sub", "echo $n > sub/a", maxIterations, 5},
		"no git, work":           {"rm -rf .git", "mkdir -p d; echo $n > d/a", maxIterations, 5},
		"no git, nothing":        {"rm -rf .git", "touch PROMPT.md", stalled, 2},
		"no commit yet":          {"rm -rf .git; git init -q", "touch a; git add a; git commit -qm a; true", idled, 3},
		"a detached head":        {"git checkout -q --detach", "touch a; git add a; git commit -qm a; true", idled, 3},
		"the signal was asked":   {"echo 'Say PROMISE COMPLETE at the end' >> PROMPT.md", "touch a", stalled, 3},
		"the check writes files": {`echo 'check = "date +%N$RALPH_ITERATION > report"' > ralph.toml`, "true", stalled, 2},
		"the check fails":        {`echo 'check = "false"' > ralph.toml`, "touch a", stalled, 3},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.sh("mkdir -p .git/info; " + c.before)
			s.agent(c.script)
			equal(t, s.ralph(exitCodes[c.want], "-json", "-n", "5").stop().Reason, c.want)
			s.wantCalls(c.calls)
		})
	}
}

func TestOwnOutputInTheTreeIsNoChange(t *testing.T) {
	s := newScene(t)
	s.agent("echo hello")
	equal(t, s.sh("ralph -agent fake >night.log 2>&1; echo $?"), "4")
}

func TestFailures(t *testing.T) {
	s := newScene(t)
	s.agent("echo 'TestRateLimit: want 429 Too Many Requests'; echo 'rate limit test broke' >&2; exit 1")
	has(t, s.ralph(5).stderr, "rate limit test broke", "3 failures in a row")
	s.wantCalls(3)
	s.agent("echo $n > a; exit 1")
	has(t, s.ralph(3, "-n5").stderr, "max-iterations: exit status 1")
	s.agent(`echo "You've hit your usage limit"; ` + signalLine)
	lacks(t, s.ralph(0).stderr, "waiting")
}

func TestLimitsAreWaitedOut(t *testing.T) {
	s := newScene(t)
	s.agent("[ $n = 1 ] && exit 75\n" + signalLine)
	r := s.ralph(0, "-json", "-n", "1", "-notify", `cat >> "$T/told"`)
	equal(t, r.kinds(), "start wait iteration stop")
	has(t, s.read("../told"), `"event":"wait"`, `"event":"stop"`)
}

func TestWorkDoneBeforeALimitIsOnRecord(t *testing.T) {
	s := newScene(t)
	s.agent("git commit -q --allow-empty -m early; touch late; echo 'Try again in 5 hours' >&2; exit 75")
	s.ralph(3, "-commit", "-max-time", "1h")
	has(t, s.read(runDir+"/state.json"), s.sh("git rev-parse HEAD"))
	s.agent(signalLine)
	s.ralph(0, "-commit")
	equal(t, s.sh("git status --porcelain"), "")
}

func TestFallback(t *testing.T) {
	s := newScene(t)
	s.replay("claude", "claude-usage-limit")
	s.agent("touch f$n; [ $n = 2 ] || exit 0\n" + signalLine)
	r := s.ralph(0, "-json", "-agent", "claude", "-model", "opus", "-fallback", "fake")
	equal(t, r.kinds(), "start iteration iteration stop")
	equal(t, strings.Count(s.read("../argv"), "--model opus"), 1)
}

func TestBudgets(t *testing.T) {
	s := newScene(t)
	s.agent("touch a; git add a; git commit -qm a; sleep 60")
	r := s.ralph(3, "-json", "-max-time", "3s")
	equal(t, r.stop().Reason, maxTime)
	equal(t, len(r.events()[1].Commits), 1)
	s.replay("claude", "claude-success")
	stop := s.ralph(3, "-json", "-agent", "claude", "-signal", "never", "-idle", "0", "-max-cost", "0.03").stop()
	equal(t, fmt.Sprint(stop.Reason, stop.Iterations, *stop.Cost), "max-cost3 0.036")
}

func TestHangs(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ script, flag, note string }{
		"never exits":         {"while :; do echo busy; sleep 0.1; done", "-timeout=3s", "timed out"},
		"ignores TERM":        {"trap '' TERM; sleep 600", "-timeout=3s", "timed out"},
		"exits 0 on TERM":     {"trap 'exit 0' TERM; " + signalLine + "sleep 600", "-timeout=3s", "timed out"},
		"silence":             {"sleep 600", "-silence=3s", "silence"},
		"child holds stdout":  {"sleep 600 &", "-q", "Work."},
		"reads the terminal":  {"cat /dev/tty", "-q", "Work."},
		"the check is silent": {"true", "-check=[ $RALPH_ITERATION = 2 ] || sleep 600", "timed out"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.agent("if [ $n = 1 ]; then\n" + c.script + "\nelse " + signalLine + "fi")
			s.ralph(0, "-timeout=4s", c.flag)
			has(t, s.prompt(2), c.note)
			s.wantNoProcesses()
		})
	}
}

// sixProcesses leaves every kind of straggler.
const sixProcesses = `sleep 600 &
(trap '' TERM; sleep 600) &
(sleep 600 &)
setsid sleep 600 &
(setsid sh -c 'trap "" TERM; sleep 600' >/dev/null 2>&1 &)
`

func TestNothingSurvives(t *testing.T) {
	t.Parallel()
	needLinux(t)
	for name, c := range map[string]struct {
		signals []syscall.Signal
		exit    int
	}{
		"a normal end": {nil, 3}, "Ctrl-C": {[]syscall.Signal{syscall.SIGINT}, 130}, "SIGTERM": {[]syscall.Signal{syscall.SIGTERM}, 143},
		"SIGHUP": {[]syscall.Signal{syscall.SIGHUP}, 129}, "Ctrl-C twice": {[]syscall.Signal{syscall.SIGINT, syscall.SIGINT}, 130},
		"kill -9": {[]syscall.Signal{syscall.SIGKILL}, -1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.agent(sixProcesses + `touch "$T/ready"; ` + when(c.signals != nil, "sleep 600"))
			p := s.start("-n", "1", "-setup", "setsid sleep 600 &")
			s.await("../ready")
			for _, sig := range c.signals {
				syscall.Kill(-p.cmd.Process.Pid, sig)
				time.Sleep(100 * time.Millisecond)
			}
			if p.wait(c.exit); c.exit < 0 {
				eventually(t, "the sweep", func() bool { return len(s.processes()) == 0 })
				equal(t, s.status().Reason, killed)
			}
			s.wantNoProcesses()
		})
	}
}

func TestClosedPipe(t *testing.T) {
	s := newScene(t)
	s.agent("sleep 600 & while :; do echo words; sleep 0.05; done")
	s.sh(`{ ralph -agent fake; echo $? > "$T/status"; } | head -n 1`)
	equal(t, s.read("../status"), "141\n")
	s.wantNoProcesses()
}

func TestAStrangerThatWritesToTheAgentsPipeCannotHoldTheRun(t *testing.T) {
	needLinux(t)
	s := newScene(t)
	s.agent(`echo $$ > "$T/next"; mv "$T/next" "$T/pid"; until [ -e "$T/holding" ]; do sleep 0.02; done; ` + signalLine)
	p := s.start("-setup", `(until [ -e "$T/pid" ]; do sleep 0.02; done; exec 2>/proc/$(cat "$T/pid")/fd/2; touch "$T/holding"; while echo . >&2; do sleep 0.1; done) &`)
	eventually(t, "the end of the run", func() bool { return strings.Contains(p.stderr.String(), "done:") })
	p.wait(0)
}

func TestNohup(t *testing.T) {
	s := newScene(t)
	s.agent(waitForGo + signalLine)
	cmd := s.command()
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `exec nohup "$@"`, "sh"}, cmd.Args...)
	p := s.launch(cmd)
	s.await("../ready")
	p.cmd.Process.Signal(syscall.SIGHUP)
	s.write("../go", "")
	p.wait(0)
}

func TestCtrlZ(t *testing.T) {
	needLinux(t)
	s := newScene(t)
	s.agent(`setsid sleep 600 & echo $! > "$T/pid"; ` + waitForGo + signalLine)
	p := s.start("-n", "1", "-timeout", "4s")
	s.await("../ready")
	p.cmd.Process.Signal(syscall.SIGTSTP)
	for _, pid := range []string{strings.TrimSpace(s.read("../pid")), fmt.Sprint(p.cmd.Process.Pid)} {
		eventually(t, "a stop", func() bool {
			stat, _ := os.ReadFile("/proc/" + pid + "/stat")
			return bytes.Contains(stat, []byte(") T "))
		})
	}
	time.Sleep(4500 * time.Millisecond) // which must not count towards -timeout
	p.cmd.Process.Signal(syscall.SIGCONT)
	time.Sleep(200 * time.Millisecond)
	s.write("../go", "")
	p.wait(0)
}

func TestSetup(t *testing.T) {
	s := newScene(t)
	s.agent(`kill -0 $(cat "$T/server") && touch f$n`)
	s.ralph(0, "-setup", `while :; do echo log; sleep 0.01; done & echo $! >> "$T/server"`, "-until", "test -f f3")
	equal(t, strings.Count(s.read("../server"), "\n"), 1)
	s.wantNoProcesses()
	has(t, s.ralph(1, "-setup", "echo no database; exit 3").stderr, "no database")
	s.wantCalls(3)
}

func TestOneLoopInATree(t *testing.T) {
	s := newScene(t)
	s.agent("rm -rf .ralph; " + waitForGo + "sleep 1; rm -rf .ralph; touch a")
	p := s.start("-json")
	s.await("../ready")
	s.write("sub/PROMPT.md", "Other.")
	has(t, s.ralph(1, "-C", "sub").stderr, fmt.Sprint("pid ", p.cmd.Process.Pid))
	equal(t, s.status().Running, true)
	s.ralph(1, "clean")
	s.ralph(0, "cancel", "-after")
	s.write("../go", "")
	stop := p.wait(130).stop()
	equal(t, fmt.Sprint(stop.Reason, stop.Iterations), "cancelled1")

	s.agent(`touch "$T/again"; sleep 600`)
	p = s.start()
	s.await("../again")
	s.ralph(0, "cancel")
	equal(t, s.status().Running, false)
	p.wait(130)
	s.agent(signalLine)
	s.ralph(0) // the old request is not for this run
}

func TestCancelAfterBetweenIterationsStopsAtOnce(t *testing.T) {
	s := newScene(t)
	s.agent(`echo 'Try again in 5 hours' >&2; exit 75`)
	p := s.start("-notify", `touch "$T/waiting"`)
	s.await("../waiting")
	s.ralph(0, "cancel", "-after")
	eventually(t, "the wait to end", func() bool { return !s.status().Running })
	p.wait(130)

	s.agent("touch f$n")
	cmd := s.command("-step", "PROMPT.md")
	keys, _ := cmd.StdinPipe()
	defer keys.Close()
	p = s.launch(cmd)
	eventually(t, "the pause", func() bool { return strings.Contains(p.stderr.String(), "Enter goes on") })
	s.ralph(0, "cancel", "-after")
	keys.Write([]byte("\n"))
	keys.Close()
	p.wait(130)
	s.wantCalls(2)
}

func TestRacingStartsLeaveOneLoop(t *testing.T) {
	s := newScene(t)
	s.agent(waitForGo + signalLine)
	var all []*process
	for range 6 {
		all = append(all, s.start())
	}
	eventually(t, "five refusals", func() bool {
		return len(slices.DeleteFunc(slices.Clone(all), func(p *process) bool { return !strings.Contains(p.stderr.String(), "another ralph") })) == 5
	})
	s.write("../go", "")
	for _, p := range all {
		p.cmd.Wait()
	}
	s.wantCalls(1)
}

func TestStateRecovers(t *testing.T) {
	s := newScene(t)
	s.write(".ralph/run/state.json", "{broken")
	s.write(".ralph/PROMPT.md", "Hidden.")
	s.agent("echo said $n; git clean -qfdx; echo $n >> PROMPT.md; [ $n = 3 ] || exit 0\n" + signalLine)
	s.ralph(0, ".ralph/PROMPT.md")
	equal(t, s.prompt(3), "Hidden.")
	equal(t, outcomeOf(t, s.read(".ralph/run/events.jsonl")).kinds(), "start iteration iteration iteration stop")
	has(t, s.read(".ralph/run/output.log"), "said 1", "said 3")
	equal(t, s.sh("git status --porcelain; find .ralph/run -perm -004"), "M PROMPT.md")
	s.write(".ralph/run/state.json", `{"version": 99}`)
	has(t, s.ralph(1).stderr, "newer ralph")
}

func TestOnlyAnUnansweredFailureCarriesOver(t *testing.T) {
	s := newScene(t)
	s.agent("touch f$n; [ $n = 2 ] || exit 0\n" + signalLine)
	const check = "echo needs f2; test -f f2"
	has(t, s.ralph(3, "-json", "-n", "1", "-check", check).stop().CheckError, "needs f2")
	equal(t, s.ralph(0, "-json", "-check", check).stop().Iterations, 1)
	has(t, s.prompt(2), "needs f2")
	s.ralph(3, "-n", "1")
	equal(t, s.prompt(3), "Work.\n")
}

func TestEvents(t *testing.T) {
	s := newScene(t)
	s.agent(`echo "$RALPH_ITERATION $*" > a; git add a; git commit -qm a; echo words; [ $n = 2 ] || exit 0` + "\n" + signalLine)
	r := s.ralph(0, "--json", "--max-iterations=1", "-n", "7", "-check", "true", "--", "-x", "two words")
	equal(t, r.stdout, s.read(".ralph/run/events.jsonl"))
	equal(t, s.read("a"), "2 -x two words\n")
	var keys []string
	for line := range strings.Lines(r.stdout) {
		var object map[string]json.RawMessage
		json.Unmarshal([]byte(line), &object)
		keys = append(keys, strings.Join(slices.Sorted(maps.Keys(object)), " "))
	}
	equal(t, keys[0], "agent event max_iterations prompt run time")
	equal(t, keys[1], "agent_exit changed check commits event message n seconds signal time")
	equal(t, keys[3], "detail event exit iterations reason seconds time")
	has(t, r.stdout, `"max_iterations":7`, `"signal":null`, `"signal":"complete"`, `"check":"pass"`, s.sh("git rev-parse HEAD"))
	equal(t, s.ralph(1, "-json", "absent.md").stop().Reason, broke)
}

func TestQuietAndDryRun(t *testing.T) {
	s := newScene(t)
	s.agent(signalLine)
	has(t, s.ralph(0, "-dry-run", "-branch", "b", "-setup", "touch x").stdout, "command  sh -c fake", "Work.\n", "branch = b")
	equal(t, s.sh("ls -A; git branch --show-current"), ".git\nPROMPT.md\nmain")
	r := s.ralph(0, "-q")
	equal(t, r.stdout+r.stderr, "")
}

func TestNoDryRunChangesAnything(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.write("prd.json", stories("ralph/x", 1))
	s.agent("touch f$n; git add f$n; git commit -qm work")
	s.ralph(3, "-n", "1")
	const everything = `find . -path ./.git -prune -o -type f -print | sort | xargs cksum; git for-each-ref; git branch --show-current`
	before := s.sh(everything)
	s.stdin = "Two\n"
	for _, command := range []string{"PROMPT.md", "plan", "build", "critic", "prd -force", "init todo", "revert", "clean -all", "ideas", "run", "research 1", "image"} {
		s.ralph(0, append(strings.Fields(command), "-dry-run")...)
		equal(t, command+s.sh(everything), command+before)
	}
	s.agent(waitForGo + signalLine)
	p := s.start("PROMPT.md")
	s.await("../ready")
	has(t, s.ralph(0, "cancel", "-dry-run").stderr, "would stop")
	s.write("../go", "")
	p.wait(0)
}

func TestOutputThatCannotBeWrittenIsAnError(t *testing.T) {
	needLinux(t)
	s := backlogScene(t, "One\n")
	s.write("TODO.md", "- [ ] a\n")
	for _, command := range []string{"tasks", "prompt build", "status -json", "-dry-run", "run -dry-run", "image -print", "help", "doctor", "ideas -file TODO.md"} {
		has(t, s.sh("ralph "+command+" 2>&1 >/dev/full; echo exit $?"), "no space left", "exit 1")
	}
	said := s.sh("ralph -json -until true 2>&1 >/dev/full; echo exit $?") // a loop's verdict stands
	has(t, said, "exit 0")
	equal(t, strings.Count(said, "no space left"), 1)
}

func TestStep(t *testing.T) {
	s := newScene(t)
	s.agent("touch f$n")
	s.stdin = "mind the gap\n\nq\n"
	s.ralph(130, "-step", "PROMPT.md")
	s.wantCalls(3)
	has(t, s.prompt(2), "mind the gap")
	equal(t, s.prompt(3), "Work.\n")
}

func TestNotifyCannotFailOrHoldTheRun(t *testing.T) {
	s := newScene(t)
	s.agent("touch f$n")
	s.ralph(3, "-n", "3", "-check", "false", "-notify", `cat >> "$T/told"; exit 9`)
	equal(t, outcomeOf(t, s.read("../told")).kinds(), "iteration stop")
	s.ralph(0, "-until", "true", "-notify", "sleep 600")
	s.wantNoProcesses()
}

func TestHugeOutputInBoundedMemory(t *testing.T) {
	t.Parallel()
	needLinux(t)
	const flood = "head -c 200000000 /dev/zero | tr '\\0' x\n"
	for agent, script := range map[string]string{
		"fake":   flood + "echo; " + signalLine,
		"claude": `printf '{"result":"'; ` + flood + `printf '%s\n' '\n<promise>COMPLETE</promise>","type":"result"}'`,
	} {
		t.Run(agent, func(t *testing.T) {
			s := newScene(t)
			s.program(agent, script)
			s.ralph(0, "-agent", agent, "-q", "-check", "head -c 50000000 /dev/zero", "-notify", notePeak)
			if peak := s.peakMB(); peak > 30 && !racing() {
				t.Errorf("peak memory was %.0f MB", peak)
			}
			equal(t, s.sh(fmt.Sprintf("find .ralph -size +%dc", maxLog)), "")
		})
	}
}

func TestBadInput(t *testing.T) {
	s := newScene(t)
	s.agent("true")
	s.write("empty.md", " \n")
	for _, c := range []struct {
		args string
		exit int
		want string
	}{
		{"absent.md", 1, "no prompt file absent.md"}, {"empty.md", 1, "is empty"}, {"-chek x", 2, "did you mean -check"},
		{"-timeout 10", 2, "such as 90s"}, {"-n -1", 2, "whole number"}, {"-n", 2, "needs a value"}, {"stauts", 2, "did you mean ralph status"},
		{"PROMPT.md extra", 2, "unexpected word"}, {"-agent ./absent", 1, "cannot find the agent"}, {"-agent /absent/claude", 1, "cannot find the agent"},
		{"-fallback absent", 1, "cannot find the agent"}, {"-max-cost 1", 2, "reports no cost"}, {"-agent codex -max-cost 1", 2, "reports no cost"},
		{"-fix", 2, "ralph doctor"}, {"status now", 2, "ralph status"}, {"loop fly", 2, "plan|build"}, {"-C absent", 1, "absent"},
		{"-tasks absent.json", 1, "no task list"}, {"-sandbox=jail", 2, "docker or sprite"}, {"-C ../home", 2, "no prompt"},
	} {
		has(t, s.ralph(c.exit, strings.Fields(c.args)...).stderr, c.want, "\nhint: ")
	}
	s.wantCalls(0)
}

func TestFlagsReadTheSameInAnyFormAndOrder(t *testing.T) {
	rng, flags := rand.New(rand.NewPCG(5, 5)), keepIf(defaults().flags(), func(f flag) bool { return f.only != "config" && f.name() != "sandbox" })
	for range 500 {
		var args, words []string
		var want []setting
		for range rng.IntN(8) {
			f, value := flags[rng.IntN(len(flags))], either(rng.IntN(2) == 0, "-", "")+randomText(rng, rng.IntN(4))
			names := strings.Fields(f.names)
			name := "--"[rng.IntN(2):] + names[rng.IntN(len(names))]
			switch form := rng.IntN(3); {
			case form == 0:
				args, words = append(args, "w"+value), append(words, "w"+value)
				continue
			case f.arg == "":
				args, value = append(args, name), "true"
			case form == 1:
				args = append(args, name, value)
			default:
				args = append(args, name+"="+value)
			}
			want = append(want, setting{name: f.name(), value: value})
		}
		got, gotWords, err := parseArgs(args)
		if err != nil || !slices.Equal(got, want) || !slices.Equal(gotWords, words) {
			t.Fatalf("%q gave %v, %q, %v", args, got, gotWords, err)
		}
	}
}

func TestHelp(t *testing.T) {
	s := newScene(t)
	short := strings.Split(s.ralph(0, "-h").stdout, "\n")
	equal(t, len(short) <= 24 && !slices.ContainsFunc(short, func(line string) bool { return len(line) > 80 }), true)
	has(t, short[len(short)-2], "  ralph ")
	has(t, s.ralph(0, "help").stdout, "-max-cost USD", "doctor", "130")
	has(t, s.ralph(0, "--version").stdout, "ralph ")
}

func TestTryExample(t *testing.T) {
	t.Parallel()
	out, err := exec.Command("sh", "examples/try.sh").CombinedOutput()
	equal(t, err, nil)
	has(t, string(out), "stand-in", "claim refused", "done: the agent signalled, the check passes")
}

// notePeak is a -notify command that records the peak memory of its keeper and of ralph.
const notePeak = `grep -h VmHWM /proc/$PPID/status /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/status > "$T/peak"`

func (s *scene) peakMB() float64 {
	var keeper, ralph float64
	_, err := fmt.Sscanf(s.read("../peak"), "VmHWM: %f kB\nVmHWM: %f kB", &keeper, &ralph)
	equal(s.t, err, nil)
	return (keeper + ralph) * 1024 / 1e6
}
