package main

// Faults. These are seeded and quick; RALPH_TEST_LONG=1 runs them at full length.

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

func sized(quick, long int) int {
	if os.Getenv("RALPH_TEST_LONG") != "" {
		return long
	}
	return quick
}

// wantIntact checks what must hold after any ending. The agent notes each of its commits in .git/made.
func (s *scene) wantIntact() {
	s.t.Helper()
	eventually(s.t, "every process to end", func() bool { return len(s.processes()) == 0 })
	filepath.WalkDir(s.dir+"/.ralph", func(path string, _ os.DirEntry, _ error) error {
		if data, _ := os.ReadFile(path); strings.HasSuffix(path, ".jsonl") {
			outcomeOf(s.t, string(data)).events()
		} else if name := filepath.Base(path); name == "state.json" || name == "item.json" {
			equal(s.t, readJSON(path, new(table)), nil)
		}
		return nil
	})
	equal(s.t, s.status().Running, false)
	has(s.t, s.sh("git rev-list --branches"), strings.Fields(s.read(".git/made"))...)
}

func TestKillAtRandom(t *testing.T) {
	t.Parallel()
	needLinux(t)
	// A container's end spares no git, so there the agent clears old locks, as a real one would.
	const commit = `[ $PWD != /workspace ] || find .git -name '*.lock' -exec rm {} +; git add -A; git commit -qm work && git rev-parse HEAD >> "$(git rev-parse --git-common-dir)/made"; true`
	const story = `setsid sleep 600 >/dev/null 2>&1 & echo "$RALPH_TASK" >> work.txt; sed "/\"$RALPH_TASK\",/s/false/true/" prd.json > next; mv next prd.json; ` + commit
	for seed, c := range []struct {
		name  string
		kills int
	}{{"loop", sized(20, 600)}, {"backlog", sized(10, 300)}, {"Docker", sized(4, 100)}} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			rng := rand.New(rand.NewPCG(uint64(seed), 5))
			var whole time.Duration // an unkilled run, which the first round measures
			for killed := 0; killed < c.kills; {
				s := plainScene(t)
				s.write("PROMPT.md", "See prd.json.")
				s.write("prd.json", stories("", 3))
				s.commit()
				args := []string{"-check", "true", "-agent", story}
				if c.name == "Docker" {
					s.useDocker()
				} else if c.name == "backlog" {
					s.withBacklog(numbered(2))
					args = []string{"run", "-j", "2", "-check", "true", "-agent", doPhase + "[ $RALPH_PHASE = implement ] || exit 0; " + commit}
				}
				if whole > 0 {
					p := s.start(args...)
					time.Sleep(time.Duration(rng.Int64N(int64(whole))))
					if p.cmd.Process.Kill(); p.cmd.Wait() != nil {
						equal(t, p.cmd.ProcessState.ExitCode(), -1)
						killed++
					}
					s.wantIntact()
				}
				if c.name == "Docker" {
					eventually(t, "the container's removal", func() bool { return len(s.containers()) == 0 })
				}
				start := time.Now()
				s.ralph(0, args...)
				whole = cmp.Or(whole, time.Since(start))
				if s.wantIntact(); c.name == "backlog" {
					equal(t, s.states()+s.sh("ls ../prs"), "in_pr in_pr1\n2")
				} else {
					equal(t, *s.status().Tasks, progress{3, 3})
				}
				os.RemoveAll(s.root)
			}
		})
	}
}

func TestRalphsOwnGitMayFinish(t *testing.T) {
	t.Parallel()
	for _, sig := range []os.Signal{os.Interrupt, os.Kill} {
		s := plainScene(t)
		s.addRemote()
		s.agent("touch a")
		s.write("../remote.git/hooks/pre-receive", "#!/bin/sh\ntouch \"$T/ready\"; sleep 0.5")
		s.sh("chmod +x ../remote.git/hooks/pre-receive")
		p := s.start("-branch", "b", "-commit", "-push")
		s.await("../ready")
		p.cmd.Process.Signal(sig)
		p.cmd.Wait()
		s.await("../remote.git/refs/heads/b")
	}
}

func TestTheAgentsGitMayFinishButNotStay(t *testing.T) {
	needLinux(t)
	s := newScene(t)
	s.write(".git/hooks/pre-commit", "#!/bin/sh\ntouch \"$T/ready\"; sleep 0.3")
	s.sh("chmod +x .git/hooks/pre-commit")
	s.agent(`git -c 'alias.stay=!sleep 600' stay & git commit -q --allow-empty -m kept; sleep 600`)
	p := s.start()
	s.await("../ready")
	p.cmd.Process.Kill()
	p.wait(-1)
	s.wantIntact()
	equal(t, s.sh("git log -1 --format=%s"), "kept")
}

// inMountNamespace runs a script with the project on a small disk of its own.
func (s *scene) inMountNamespace(script string) string {
	need(s.t, exec.Command("unshare", "-m", "true").Run() == nil, "root on Linux, for a mount namespace")
	return s.sh("unshare -m sh -c " + quote(`mkdir ../disk; mount -t tmpfs -o size=2m none ../disk; cp -a . ../disk; cd ../disk; exec 2>&1; `+script))
}

func TestFullDisk(t *testing.T) {
	s := newScene(t)
	s.agent("[ $n = 1 ] && head -c 9000000 /dev/zero > big 2>/dev/null; seq 5000 >&2; " + signalLine)
	out := s.inMountNamespace(`ralph -agent fake; echo "first $?"; rm big; ralph -agent fake; echo "second $?"; cp .ralph/run/events.jsonl "$T"`)
	has(t, out, "no space left", "hint: free some space", "first 1", "second 0")
	equal(t, outcomeOf(t, s.read("../events.jsonl")).stop().Reason, done)
}

func TestReadOnlyState(t *testing.T) {
	s := newScene(t)
	s.agent(signalLine)
	has(t, s.inMountNamespace(`mkdir .ralph; mount -t tmpfs -o ro none .ralph; ralph -agent fake; echo "status $?"`), "cannot keep state in .ralph/run", "status 1")
	s.wantCalls(0)
}

func TestGitInTrouble(t *testing.T) {
	t.Parallel()
	const conflict = "git switch -qc other; echo a > f; git add f; git commit -qm a; git switch -q work; echo b > f; git add f; git commit -qm b; git rebase other"
	for name, c := range map[string]struct {
		before, first, then string
		exit                int
		note                string
	}{
		"a stale lock":           {"git switch -qc work; touch .git/index.lock", "touch a", "true", 4, "index.lock"},
		"a lock that is cleared": {"git switch -qc work; touch .git/index.lock", "touch a", "rm .git/index.lock", 0, "index.lock"},
		"an unborn HEAD":         {"rm -rf .git; git init -q", "touch a", "", 0, ""},
		"a detached HEAD":        {"git checkout -q --detach", "touch a", "", 0, ""},
		"another branch":         {"", "git switch -q main; touch a", "git switch -q work", 0, "belongs on the branch work"},
		"half a rebase":          {"", conflict, "true", 4, "middle of a rebase"},
		"a rebase given up":      {"", conflict, "git rebase --abort; touch a", 0, "middle of a rebase"},
		"no repository any more": {"", "rm -rf .git", "", 1, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.sh(c.before)
			s.agent(fmt.Sprintf("if [ $n = 1 ]; then %s; else %s; fi; %s", c.first, cmp.Or(c.then, "exit 1"), signalLine))
			s.ralph(c.exit, "-branch", "work", "-commit")
			if has(t, s.prompt(2), c.note); c.exit == 0 {
				equal(t, s.sh("git ls-tree --name-only work a"), "a")
			}
		})
	}
}

func TestRemoteGoesAwayFromABacklog(t *testing.T) {
	s := backlogScene(t, "One\n")
	s.agent(logPhase + doPhase + `[ $RALPH_PHASE = critique ] && mv "$T/remote.git" "$T/away"; true`)
	has(t, s.ralph(1, "run").stderr, "cannot fetch")
	s.sh("mv ../away ../remote.git")
	s.ralph(0, "run")
	s.wantEachDoneOnce(1)
}

// TestSleepThroughAWait freezes ralph past the reset. A sleeping machine also stops the
// monotonic clock, which a test cannot do; so it checks too that no deadline carries that clock.
func TestSleepThroughAWait(t *testing.T) {
	s := newScene(t)
	s.agent(`[ $n = 1 ] && { echo "usage limit reached|$(($(date +%s) + 3))"; exit 1; }; ` + signalLine)
	p := s.start("-json", "-n", "1")
	eventually(t, "the wait", func() bool { return strings.Contains(p.stdout.String(), `"wait"`) })
	s.sh(fmt.Sprintf("kill -STOP %d; sleep 5; kill -CONT %[1]d", p.cmd.Process.Pid))
	equal(t, p.wait(0).kinds(), "start wait iteration stop")
	lacks(t, wallClock(time.Hour).String(), "m=")
}

func TestLongRunStaysFlat(t *testing.T) {
	needLinux(t)
	s, n := newScene(t), sized(400, 10_000)
	s.program("busy", fmt.Sprintf(`echo $RALPH_ITERATION > changed; seq 2000
if [ $((RALPH_ITERATION %% %d)) = 0 ]; then
  keeper=$(ps -o ppid= -o comm= -p $PPID | awk -v me=$PPID '{print $2 == "sh" ? $1 : me}'); ralph=$(cut -d' ' -f4 /proc/$keeper/stat)
  echo $(ls /proc/$ralph/fd /proc/$keeper/fd | wc -l) $(awk '/VmRSS/ {n += $2} END {print n}' /proc/$ralph/status /proc/$keeper/status) $(date +%%s%%3N) >> "$T/samples"
fi`, n/10))
	s.ralph(3, "-agent", "busy", "-q", "-n", strconv.Itoa(n))
	var first, before [3]int
	for i, line := range strings.Split(strings.TrimSpace(s.read("../samples")), "\n") {
		var now [3]int
		if fmt.Sscan(line, &now[0], &now[1], &now[2]); i == 0 {
			first, before = now, now
		}
		t.Logf("iteration %d: %d descriptors, %d kB, %.1f ms each", (i+1)*n/10, now[0], now[1], float64(now[2]-before[2])/float64(n/10))
		if before = now; now[0] > first[0]+8 || now[1] > 30_000 && !racing() {
			t.Error("it grows")
		}
	}
	equal(t, s.sh(fmt.Sprintf("ls .ralph/run/calls | wc -l; find .ralph -size +%dc", maxLog)), fmt.Sprint(2*keptCalls))
	equal(t, outcomeOf(t, s.read(".ralph/run/events.jsonl")).stop().Iterations, n)
}

func TestALogIsLiveWholeUntilItsBoundAndThenKeepsItsEnd(t *testing.T) {
	s := newScene(t)
	s.agent("seq 700000; " + waitForGo + "seq 3000000; echo last")
	p := s.start("-q", "-n", "1")
	logs := []string{runDir + "/output.log", runDir + "/calls/000001.out"}
	whole := s.sh("seq 700000") + "\n"
	for _, log := range logs {
		eventually(t, log, func() bool { return strings.HasSuffix(s.read(log), whole) })
	}
	s.write("../go", "")
	p.wait(3)
	end := s.sh("seq 2900000 3000000; echo last")
	for _, log := range logs {
		text := s.read(log)
		equal(t, len(text) <= maxLog && strings.Contains(text, end) && re(`^\d{7}\n`).MatchString(text), true)
	}
	has(t, lastLines(s.read(logs[0]), 10), "max-iterations")
}
