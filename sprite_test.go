package main

// These run against testdata/sprite, a stand-in. No real Sprite is involved.

import (
	"bufio"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
)

// useSprite plays the service: it boots a VM for each name that the stand-in asks for.
func (s *scene) useSprite() *scene {
	need(s.t, exec.Command("unshare", "-mpnf", "true").Run() == nil, "root on Linux, for namespaces")
	script, _ := os.ReadFile("testdata/sprite")
	s.program("sprite", string(script))
	s.sh("mkdir ../vms; mkfifo ../vms/requests")
	requests, _ := os.OpenFile(s.root+"/vms/requests", os.O_RDWR, 0)
	s.t.Cleanup(func() { requests.Close() })
	env := slices.Clone(s.env) // the test may add to its own meanwhile
	go func() {
		for names := bufio.NewScanner(requests); names.Scan(); {
			vm := exec.Command("unshare", "-mpn", "--kill-child", "sh", "-c", `read pid rest </proc/self/stat
mount --bind "$0" /home && mount -t tmpfs none "$T/work" && mount -t proc proc /proc && echo $pid >/home/pid && while :; do sleep 600 & wait; done`, s.root+"/vms/"+names.Text())
			vm.Env = env
			go vm.Run()
		}
	}()
	s.flags = []string{"-sandbox", "sprite"}
	return s
}

func spriteScene(t *testing.T) *scene { return newScene(t).useSprite() }

func (s *scene) vms() string { return s.sh("sprite list") }

// inSprite waits for the agent to pause, and returns its work tree as the host sees it.
func (s *scene) inSprite() (dir string) {
	eventually(s.t, "the agent", func() bool {
		dir = "../vms/" + s.vms() + "/sprite/ralph/work"
		return exists(s.dir + "/" + dir + "/../ready")
	})
	return dir
}

const pauseInSprite = "touch ../ready; until [ -e ../go ]; do sleep 0.05; done\n"

func TestSpriteBringsEverythingBack(t *testing.T) {
	s := spriteScene(t)
	s.write("PROMPT.md", "See .ralph/prd.json.")
	s.sh("mkdir -p .ralph; echo '*' > .ralph/.gitignore; echo .env > .gitignore; touch old gone mine .env; git add -A; git commit -qm files; echo dirt > dirt; echo staged > staged; git add staged")
	s.write(".ralph/prd.json", stories("ralph/x", 2))
	s.env = append(s.env, "MY_TOKEN=hunter2, 'quoted'", "SPRITE_TOKEN=organisation")
	p := s.start("-env", "MY_TOKEN", "-network", "*.example.test", "-setup", "sleep 600 & echo $! > ~/server",
		"-check", `kill -0 $(cat ~/server) && ! grep -qs '^sleep.70[0]' /proc/*/cmdline`, "-agent", `T=~; setsid sleep 700 &
if [ $RALPH_ITERATION = 1 ]; then
  echo "$MY_TOKEN$SPRITE_TOKEN" > token; cat dirt; ls .env; git mv old new; git commit -qm renamed; rm gone; ln -s new link; chmod +x new
  echo dirt >> .gitignore; echo lesson > .ralph/progress.txt; `+pauseInSprite+`
else cat mine; fi; `+finishTask)
	s.sh("dir=" + s.inSprite() + "; echo edited meanwhile > mine; touch $dir/../go")
	equal(t, p.wait(0).stdout, "dirt\nedited meanwhile\n")
	equal(t, s.sh("git log -1 --format='%s %an'; git branch --show-current; git status --porcelain; cat token dirt .ralph/progress.txt; readlink link"),
		"renamed Dev\nralph/x\n M .gitignore\n D gone\n M mine\n M new\nA  staged\n?? link\n?? token\n?? work.txt\nhunter2, 'quoted'\ndirt\nlesson\nnew")
	equal(t, s.read("../policy"), `{"rules":[{"domain":"*.example.test","action":"allow"},{"domain":"*","action":"deny"}]}`+"\n")
	lacks(t, s.read("../sprite-argv"), "hunter2", "organisation")
	equal(t, s.vms()+s.sh("git for-each-ref refs/ralph"), "")
}

func TestSpriteOutputIsReadFromItsFile(t *testing.T) {
	s := spriteScene(t)
	s.ralph(0, "-n", "1", "-commit", "-agent", "touch a; seq 500000; "+signalLine+"seq 100")
	equal(t, s.sh("git ls-files"), "PROMPT.md\na")
	r := s.ralph(3, "-json", "-n", "2", "-timeout", "8s", "-agent", "[ $RALPH_ITERATION = 2 ] && exit 2; touch b; sleep 600")
	has(t, r.events()[1].Error+r.events()[2].Error, "timed out", "exit status 2")
	equal(t, exists(s.dir+"/b"), true)
}

func TestSpriteIsKeptWhenSyncFails(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ agent, host, want string }{
		"both edit a file":     {"echo theirs > PROMPT.md", "echo mine > PROMPT.md", "PROMPT.md"},
		"both commit":          {"git commit -q --allow-empty -m theirs", "git commit -q --allow-empty -m mine", "HEAD has moved"},
		"over an ignored file": {"echo theirs > .env; git add -f .env", "echo .env > .gitignore; echo mine > .env", "exists here too"},
		"ralph's config":       {"echo 'sandbox = false' > ralph.toml", "true", "ralph's own files"},
		"a cut bundle":         {"touch a", "touch ../cut-bundle", "cannot get the work back"},
		"another branch":       {"git switch -qc side; git commit -q --allow-empty -m side; git switch -q main", "true", "may hold work"},
	} {
		t.Run(name, func(t *testing.T) {
			s := spriteScene(t)
			p := s.start("-agent", c.agent+"; "+pauseInSprite+signalLine)
			dir := s.inSprite()
			const state = "git rev-parse HEAD; ls -A; cat PROMPT.md .env 2>&1; true"
			before := s.sh(c.host + "; " + state)
			s.write(dir+"/../go", "")
			has(t, p.wait(1).stderr, c.want, "ralph sprite attach "+s.vms())
			equal(t, s.sh(state), before)
			has(t, s.ralph(1, "doctor", "-fix").stdout, "is kept")
			has(t, s.vms(), "ralph-")
		})
	}
}

func TestSpriteFailsClosed(t *testing.T) {
	s := spriteScene(t)
	s.flags = append(s.flags, "-agent", "touch ran")
	has(t, s.ralph(1, "-memory", "1g").stderr, "cannot enforce")
	s.write("../ignore-policy", "")
	has(t, s.ralph(1, "-network", "none").stderr, "reads back")
	s.write("../fail-create", "")
	has(t, s.ralph(1).stderr, "SPRITE_TOKEN")
	equal(t, s.vms()+s.sh("ls; git for-each-ref refs/ralph"), "PROMPT.md")
}

func TestSpriteCheckThatNeverRanDoesNotPass(t *testing.T) {
	s := spriteScene(t)
	s.sh("mv ../bin/sprite ../real-sprite")
	s.program("sprite", `case "$*" in *setsid*) grep -qs never-run "$T"/vms/*/sprite/ralph/job && exit 1;; esac; exec "$T/real-sprite" "$@"`)
	has(t, s.ralph(1, "-agent", signalLine, "-check", "false never-run").stderr, "connection to the Sprite")
}

func TestSpriteAfterSignals(t *testing.T) {
	s := spriteScene(t)
	p := s.start("-agent", "touch a; "+pauseInSprite)
	s.inSprite()
	p.cmd.Process.Signal(syscall.SIGINT)
	p.wait(130)
	equal(t, s.vms()+s.sh("ls a"), "a")

	p = s.start("-agent", pauseInSprite)
	s.inSprite()
	lacks(t, s.ralph(0, "doctor").stdout, "left by a run")
	p.cmd.Process.Kill()
	p.wait(-1)
	has(t, s.ralph(1, "doctor").stdout, s.vms()+" was left")
	s.ralph(0, "doctor", "-fix")
	equal(t, s.vms(), "")
}

func TestASpriteThatNeverRanAJobIsNotKept(t *testing.T) {
	s := spriteScene(t)
	s.sh("mv ../bin/sprite ../real-sprite")
	s.program("sprite", `case "$*" in *push*/job) `+waitForGo+`;; *setsid*) exit 1;; esac; exec "$T/real-sprite" "$@"`)
	p := s.start("-agent", "true")
	s.await("../ready")
	p.cmd.Process.Signal(syscall.SIGINT)
	s.write("../go", "")
	p.wait(130)
	has(t, s.ralph(1, "-agent", "true").stderr, "connection to the Sprite")
	equal(t, s.vms(), "")
}

func TestDoctorSparesTheSpriteOfAnotherWorktree(t *testing.T) {
	s := spriteScene(t)
	s.sh("git worktree add -q ../other")
	p := s.start("-agent", pauseInSprite+signalLine)
	dir := s.inSprite()
	lacks(t, s.sh("ralph -C ../other doctor -fix; true"), "left by a run")
	s.write(dir+"/../go", "")
	p.wait(0)
}

func TestSpriteByHand(t *testing.T) {
	s := spriteScene(t)
	s.flags = nil
	equal(t, s.sh(`ralph sprite start box; ralph sprite list; ralph sprite exec box -- sh -c 'echo hi > f; exit 7'; echo $?
ralph sprite pull box /home/sprite/f here; cat here; ralph sprite attach box; ralph sprite kill box; ralph sprite list`), "box\n7\nhi\nconsole of box")
	s.ralph(2, "sprite", "kill")
	s.write(".wreckit/config.json", "{")
	s.ralph(0, "sprite", "list")
	s.write(".wreckit/config.json", `{"agent": {"kind": "sprite", "defaultMemory": "512MiB"}}`)
	r := s.ralph(0, "-dry-run")
	has(t, r.stdout+r.stderr, "sandbox sprite", "no flag for memory")
	s.write(".wreckit/config.json", "{}")
	has(t, s.ralph(0, "-dry-run", "-sandbox").stdout, "sandbox sprite")
	has(t, s.ralph(0, "-dry-run").stdout, "unconfined")
}
