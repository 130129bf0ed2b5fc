package main

// Signals, random kills, the release build, and tests that need a server.
// RALPH_TEST_LONG=1 runs the kills at full length.

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// A runningRalph was started by a scene. Its output is in $T/stdout and $T/stderr.
type runningRalph struct {
	scene *scene
	cmd   *exec.Cmd
}

// startRalph runs a line of shell that execs ralph, in a session of its own.
func (s *scene) startRalph(line string) *runningRalph {
	s.t.Helper()
	script := `. "$SRC/testdata/lib/base.sh"; exec >"$T/stdout" 2>"$T/stderr"; ` + line
	cmd := exec.Command("/bin/sh", "-ec", script)
	cmd.Dir = s.dir
	cmd.Env = s.env
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	return &runningRalph{s, cmd}
}

func (r *runningRalph) signal(sig syscall.Signal) { r.cmd.Process.Signal(sig) }

// diedBySignal is what wait returns in place of an exit status.
const diedBySignal = -1

func (r *runningRalph) wait() int {
	r.scene.t.Helper()
	timer := time.AfterFunc(4*time.Minute, func() { r.cmd.Process.Kill() })
	r.cmd.Wait()
	stderr := r.scene.read("../stderr")
	if !timer.Stop() || strings.Contains(stderr, "\ngoroutine ") {
		r.scene.t.Fatalf("ralph hung or panicked:\n%s", stderr)
	}
	return r.cmd.ProcessState.ExitCode()
}

func (r *runningRalph) wantExit(want int) {
	r.scene.t.Helper()
	if got := r.wait(); got != want {
		r.scene.t.Fatalf("exit %d, not %d\n%s", got, want, r.scene.read("../stderr"))
	}
}

// awaitNoProcesses waits for the keepers to sweep up after a ralph that was killed.
func (s *scene) awaitNoProcesses() {
	s.t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for len(s.processes()) > 0 && time.Now().Before(deadline) {
		time.Sleep(20 * time.Millisecond)
	}
	s.sh("nothing_runs")
}

// wantIntact checks what must hold after any ending. An agent notes each of its commits in .git/made.
func (s *scene) wantIntact() {
	s.t.Helper()
	s.awaitNoProcesses()
	filepath.WalkDir(s.dir+"/.ralph", func(path string, _ fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(path)
		var objects []string
		if strings.HasSuffix(path, ".jsonl") {
			for line := range strings.Lines(string(data)) {
				objects = append(objects, line)
			}
		}
		if name := filepath.Base(path); name == "state.json" || name == "item.json" {
			objects = append(objects, string(data))
		}
		for _, object := range objects {
			if err := json.Unmarshal([]byte(object), new(map[string]json.RawMessage)); err != nil {
				s.t.Fatalf("%s: %v in %q", path, err, object)
			}
		}
		return nil
	})
	s.sh(`exits 0 ralph status -json
		has stdout '"running":false'
		git rev-list --branches >"$T/commits"
		[ ! -e .git/made ] || has "$T/commits" $(cat .git/made)`)
}

func TestNothingSurvives(t *testing.T) {
	t.Parallel()
	skipUnless(t, runtime.GOOS == "linux", "Linux")
	const stragglers = `sleep 600 &
		(trap '' INT TERM; sleep 600) &
		(sleep 600 &)
		setsid sleep 600 &
		(setsid sh -c 'trap "" INT TERM; sleep 600' >/dev/null 2>&1 &)
		touch "$T/ready"
	`
	for _, c := range []struct {
		name    string
		signals []syscall.Signal
		exit    int
	}{
		{"a normal end", nil, 3},
		{"Ctrl-C", []syscall.Signal{syscall.SIGINT}, 130},
		{"Ctrl-C twice", []syscall.Signal{syscall.SIGINT, syscall.SIGINT}, 130},
		{"SIGTERM", []syscall.Signal{syscall.SIGTERM}, 143},
		{"SIGHUP", []syscall.Signal{syscall.SIGHUP}, 129},
		{"kill -9", []syscall.Signal{syscall.SIGKILL}, diedBySignal},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			script := stragglers
			if c.signals != nil {
				script += "sleep 600"
			}
			s.program("fake", script)
			ralph := s.startRalph(`exec ralph -agent fake -n 1 -setup 'setsid sleep 600 &'`)
			s.awaitReady()
			for _, sig := range c.signals {
				syscall.Kill(-ralph.cmd.Process.Pid, sig) // A terminal signals the whole group.
				time.Sleep(100 * time.Millisecond)
			}
			ralph.wantExit(c.exit)
			if c.exit == diedBySignal {
				s.awaitNoProcesses()
				s.sh(`exits 0 ralph status -json; same "$(field reason)" killed`)
			}
			s.sh("nothing_runs")
		})
	}
}

func TestNohup(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.sh(`agent "$PAUSE; echo '$DONE'"`)
	ralph := s.startRalph("exec nohup ralph -agent fake")
	s.awaitReady()
	ralph.signal(syscall.SIGHUP)
	s.write("../go", "")
	ralph.wantExit(0)
}

func TestCtrlZ(t *testing.T) {
	t.Parallel()
	skipUnless(t, runtime.GOOS == "linux", "Linux")
	s := newScene(t)
	s.sh(`agent 'setsid sleep 600 & echo $! >"$T/pid"; '"$PAUSE; echo '$DONE'"`)
	ralph := s.startRalph("exec ralph -agent fake -n 1 -timeout 4s")
	s.awaitReady()
	ralph.signal(syscall.SIGTSTP)
	for _, pid := range []string{s.sh(`cat "$T/pid"`), fmt.Sprint(ralph.cmd.Process.Pid)} {
		s.sh("await grep -q ') T ' /proc/" + pid + "/stat")
	}
	time.Sleep(4500 * time.Millisecond) // This must not count towards -timeout.
	ralph.signal(syscall.SIGCONT)
	time.Sleep(200 * time.Millisecond)
	s.write("../go", "")
	ralph.wantExit(0)
}

// TestSleepThroughAWait freezes ralph past the reset. A sleeping machine also stops the
// monotonic clock, which a test cannot do, so it checks too that no deadline carries that clock.
func TestSleepThroughAWait(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.sh(`agent '[ $n = 1 ] && { echo "usage limit reached|$(($(date +%s) + 3))"; exit 1; }; echo "$DONE"'`)
	ralph := s.startRalph("exec ralph -agent fake -json -n 1")
	s.sh(`await grep -qs '"wait"' "$T/stdout"`)
	ralph.signal(syscall.SIGSTOP)
	time.Sleep(5 * time.Second)
	ralph.signal(syscall.SIGCONT)
	ralph.wantExit(0)
	s.sh(`same "$(events)" 'start wait iteration stop'`)
	if deadline := wallClock(time.Hour).String(); strings.Contains(deadline, "m=") {
		t.Errorf("the deadline %s carries the monotonic clock", deadline)
	}
}

func TestRalphsOwnGitMayFinish(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.program("hook", `touch "$T/ready"; sleep 0.5`)
			s.sh(`remote; cp "$T/bin/hook" "$T/remote.git/hooks/pre-receive"`)
			ralph := s.startRalph("exec ralph -agent 'touch a' -branch b -commit -push")
			s.awaitReady()
			ralph.signal(sig)
			ralph.wait()
			s.sh(`await test -e "$T/remote.git/refs/heads/b"`)
		})
	}
}

func TestTheAgentsGitMayFinishButNotStay(t *testing.T) {
	t.Parallel()
	skipUnless(t, runtime.GOOS == "linux", "Linux")
	s := newScene(t)
	s.program("hook", `touch "$T/ready"; sleep 0.3`)
	s.sh(`cp "$T/bin/hook" .git/hooks/pre-commit`)
	s.program("fake", `git -c 'alias.stay=!sleep 600' stay & git commit -q --allow-empty -m kept; sleep 600`)
	ralph := s.startRalph("exec ralph -agent fake")
	s.awaitReady()
	ralph.signal(syscall.SIGKILL)
	ralph.wantExit(diedBySignal)
	s.wantIntact()
	s.sh(`same "$(git log -1 --format=%s)" kept`)
}

// awaitReady waits for $T/ready. It starts no process, so a signal can follow within moments.
func (s *scene) awaitReady() {
	s.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(s.root + "/ready"); err == nil {
			return
		}
	}
	s.t.Fatalf("gave up waiting for $T/ready\n%s", s.read("../stderr"))
}

// A killTrial is a job that is stopped at a random moment, in a random way, and then
// run to its end. Its parts are shell.
type killTrial struct {
	name      string
	kills     int
	setUp     string
	command   string
	afterKill []string // One of these is picked at random.
	finished  string
}

// stashingHook puts unstaged edits aside during a commit, as the pre-commit framework
// does. It brings them back when it ends, or on SIGINT, and on no other signal.
const stashingHook = `use git; hook pre-commit 'patch=$(git diff -- mine)
[ -n "$patch" ] || exit 0
trap "exit 1" INT
trap "trap \"\" INT; printf \"%s\\n\" \"\$patch\" | git apply" EXIT
git show :mine >mine
sleep 0.03'
`

func TestKillAtRandom(t *testing.T) {
	t.Parallel()
	skipUnless(t, runtime.GOOS == "linux", "Linux")
	const storiesDone = `exits 0 ralph status -json; has stdout '"tasks":{"done":3,"total":3}'`
	for seed, trial := range []killTrial{{
		name:  "loop",
		kills: sized(10, 600),
		setUp: stashingHook + "remote",
		afterKill: []string{
			"",
			"git switch -qc other",
			`git clone -q "$T/remote.git" ../mate; (cd ../mate; touch theirs; commit; git push -q)
			git pull -q --no-rebase --no-edit --autostash origin main; test -e theirs`,
			"git stash -q; git stash pop -q",
			"git clean -xfdq",
		},
		command:  `exec ralph -check true -commit -agent "$STORY"`,
		finished: storiesDone,
	}, {
		name:     "backlog",
		kills:    sized(5, 300),
		setUp:    stashingHook + `use backlog; backlog 'Idea 1' 'Idea 2'`,
		command:  `use backlog; exec ralph run -j 2 -check true -agent "$PHASE; $COMMIT_STORY"`,
		finished: `use backlog; same "$(states)" 'in_pr in_pr'; same "$(ls "$T/prs" | xargs)" '1 2'`,
	}, {
		name:      "Docker",
		kills:     sized(2, 100),
		setUp:     `use docker; use_docker`,
		command:   `exec ralph -sandbox -image "$RALPH_TEST_IMAGE" -check true -strict=false -agent "$STORY"`,
		afterKill: []string{`use docker; gone() { [ -z "$(containers)" ]; }; await gone`},
		finished:  storiesDone,
	}} {
		t.Run(trial.name, func(t *testing.T) {
			t.Parallel()
			if isQuick() {
				trial.kills = max(1, trial.kills/5)
			}
			rng := rand.New(rand.NewPCG(uint64(seed), 5))
			whole := trial.finish(trial.prepare(t))
			for killed := 0; killed < trial.kills; {
				s := trial.prepare(t)
				if trial.kill(s, rng, whole) {
					killed++
				} else {
					// The job ended first, so it may have been timed on a busier machine.
					whole = trial.finish(trial.prepare(t))
				}
				trial.finish(s)
				s.remove()
			}
		})
	}
}

func (k killTrial) prepare(t *testing.T) *scene {
	// A container's end spares no git, so there the agent clears old locks, as a real one would.
	const commit = `[ $PWD != /workspace ] || find .git -name '*.lock' -exec rm {} +
		git add -A -- . ':!mine' ':!left-*'
		git commit -qm work && git rev-parse HEAD >>"$(git rev-parse --git-common-dir)/made"
		true`
	const story = `setsid sleep 600 >/dev/null 2>&1 &
		echo "$RALPH_TASK" | tee -a work.txt "left-$RALPH_TASK"
		sed "/\"$RALPH_TASK\",/s/false/true/" prd.json >next; mv next prd.json
	`
	s := newScene(t)
	s.env = append(s.env, "STORY="+story+commit, `COMMIT_STORY=[ $RALPH_PHASE = implement ] || exit 0; `+commit)
	s.sh("echo 'See prd.json.' >PROMPT.md; stories 3 >prd.json; echo old >mine; commit")
	s.sh("echo afternoon >mine\n" + k.setUp)
	return s
}

// kill reports whether the job was still running when its signal came, within the time that it takes.
func (k killTrial) kill(s *scene, rng *rand.Rand, takes time.Duration) bool {
	sig := []syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGINT, syscall.SIGTERM}[rng.IntN(4)]
	command := k.command
	if rng.IntN(5) == 0 {
		defer s.stalledPipe().Close()
		command = `exec >"$T/pipe"; ` + command
	}
	ralph := s.startRalph(command)
	time.Sleep(time.Duration(rng.Int64N(int64(takes))))
	ralph.signal(sig)
	exit := ralph.wait()
	if exit != 0 && exit != diedBySignal && exit != 128+int(sig) {
		s.t.Fatalf("exit %d after %v\n%s", exit, sig, s.read("../stderr"))
	}
	s.wantIntact()
	if len(k.afterKill) > 0 {
		s.sh(k.afterKill[rng.IntN(len(k.afterKill))])
	}
	s.sh(`same "$(cat mine)" afternoon`)
	return exit != 0
}

// stalledPipe makes $T/pipe, which is full and has a reader that never reads.
func (s *scene) stalledPipe() *os.File {
	path := s.root + "/pipe"
	syscall.Mkfifo(path, 0o600)
	fd, err := syscall.Open(path, syscall.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		s.t.Fatal(err)
	}
	for err == nil {
		_, err = syscall.Write(fd, make([]byte, 512))
	}
	return os.NewFile(uintptr(fd), path)
}

// finish runs the job to its end, and returns how long that took.
func (k killTrial) finish(s *scene) time.Duration {
	start := time.Now()
	s.startRalph(k.command).wantExit(0)
	took := time.Since(start)
	s.wantIntact()
	s.sh(k.finished + "\n" + `same "$(cat mine) $(git show HEAD:mine)" "afternoon old"`)
	return took
}

var releaseTargets = []string{"linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"}

// TestRelease works on clones of the last commit. It builds for this system alone, and BenchmarkSize for all.
func TestRelease(t *testing.T) {
	skipUnless(t, testingAll(), "RALPH_TEST_ALL=1, and a minute to build")
	s := newScene(t)
	s.env = append(s.env, "GOCACHE="+goCache, "GOPROXY=off", "TARGETS=linux-"+runtime.GOARCH)
	s.sh(`ln -s "$(PATH=$HOST_PATH; command -v go)" "$T/bin/go"`)
	for _, clone := range []string{"one", "two"} {
		s.sh(fmt.Sprintf(`git -c safe.directory='*' clone -q "file://$SRC" ../%s; sh ../%[1]s/release.sh`, clone))
	}
	s.sh(`cmp ../one/dist/SHA256SUMS ../two/dist/SHA256SUMS; cd ../one/dist; sha256sum -c SHA256SUMS`)
	binary := "../one/dist/ralph-linux-" + runtime.GOARCH
	if size := len(s.read(binary)); size == 0 || size >= 6_500_000 {
		t.Errorf("the binary has %d bytes", size)
	}
	s.wantStatic(binary)
	s.sh(`has ../one/dist/SHA256SUMS ralph.1 ralph.bash
		` + binary + ` help man | cmp - ../one/dist/ralph.1
		` + binary + ` help bash | cmp - ../one/dist/ralph.bash`)
	s.sh(`same "$(` + binary + ` -version)" "ralph $(git -C ../one describe --tags --long --always)"`)

	s.sh(`(cd ../two; CGO_ENABLED=0 go install .)
		agent 'echo "$DONE"'
		exits 0 ~/go/bin/ralph -agent fake
		has stdout "$DONE"
		exits 0 ~/go/bin/ralph -version
		has stdout "$(git -C ../two rev-parse --short=7 HEAD)"`)
	s.wantStatic("../home/go/bin/ralph")

	// Go records the commit only in a clone, and only with -buildvcs.
	s.sh(`export CGO_ENABLED=0
		cd ../two
		git worktree add -q --detach ../linked
		built=$(git rev-parse --short=12 HEAD)
		go build -buildvcs=false -o "$T/bin/unstamped" .
		(cd ../linked; go build -o "$T/bin/linked" .)
		touch untracked
		go build -buildvcs=true -o "$T/bin/dirty" .
		sleep 1
		git commit -q --allow-empty -m later
		for binary in unstamped linked dirty; do
			exits 0 $binary -version
			has stdout "ralph $built"
		done
		has stdout -dirty
		rm -r ../linked
		exits 0 linked -version
		has stdout 'commit unknown'`)
}

func (s *scene) wantStatic(path string) {
	s.t.Helper()
	file, err := elf.Open(filepath.Join(s.dir, path))
	if err != nil {
		s.t.Fatal(err)
	}
	defer file.Close()
	if file.Section(".interp") != nil {
		s.t.Errorf("%s is linked dynamically", path)
	}
}

// A script has no server, and only the real curl shows that the request is well formed.
func TestAWebhookIsPosted(t *testing.T) {
	t.Parallel()
	requests := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- fmt.Sprintf("%s %s %s", r.Method, r.URL, body)
	}))
	defer server.Close()

	s := newScene(t)
	s.write("ralph.toml", "[monitoring.notifications]\non_complete = 'webhook:"+server.URL+"/secret'\n")
	s.sh(`need curl command -v curl; agent 'echo "$DONE"'; exits 0 ralph -agent fake`)
	if len(requests) != 1 {
		t.Fatalf("%d requests, not 1", len(requests))
	}
	if got := <-requests; !strings.HasPrefix(got, `POST /secret {"event":"complete","iteration":1,`) {
		t.Errorf("got %s", got)
	}
}

// The network list's proxy, driven through its pipes. Every server is the test's own.

func proxyFrame(id uint32, text string) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(id)<<32|uint64(len(text))), text...)
}

// A proxyOutput collects what a proxy sends to its relay.
type proxyOutput struct {
	mu   sync.Mutex
	data []byte
}

func (o *proxyOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.data = append(o.data, p...)
	return len(p), nil
}

func (o *proxyOutput) Close() error { return nil }

func (o *proxyOutput) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.data)
}

func (o *proxyOutput) await(t *testing.T, text string) {
	t.Helper()
	for start := time.Now(); !strings.Contains(o.String(), text); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("no %q in %q", text, o)
		}
	}
}

func startProxy(t *testing.T, hosts ...string) (io.Writer, *proxyOutput) {
	r, w := io.Pipe()
	t.Cleanup(func() { w.Close() })
	out := &proxyOutput{}
	p := &proxy{hosts: hosts, refused: func(string) {}}
	go p.serve(r, out)
	return w, out
}

func TestHostList(t *testing.T) {
	p := &proxy{hosts: []string{"a.test", "*.b.test", "c.test:8443", "[::1]:80"}}
	for _, c := range []struct {
		host, port       string
		allowed, exactly bool
	}{
		{"a.test", "22", true, true},
		{"x.a.test", "443", false, false},
		{"x.y.b.test", "443", true, false},
		{"b.test", "443", false, false},
		{"xb.test", "443", false, false},
		{"c.test", "8443", true, true},
		{"c.test", "443", false, false},
		{"::1", "80", true, true},
	} {
		if allowed, exactly := p.allows(c.host, c.port); allowed != c.allowed || exactly != c.exactly {
			t.Errorf("got %v and %v for %+v", allowed, exactly, c)
		}
	}
}

func TestProxyResolvesListedNames(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { io.Copy(w, r.Body) }))
	defer server.Close()
	in, out := startProxy(t, "localhost")
	url := strings.Replace(server.URL, "127.0.0.1", "localhost", 1)
	request := "POST " + url + "/ HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\n\r\necho"

	in.Write(proxyFrame(1, request))
	out.await(t, "\r\n\r\necho")

	server.Close()
	in.Write(proxyFrame(2, request))
	out.await(t, "502 Bad Gateway")
}

func TestWildcardsDoNotReachThisMachine(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	in, out := startProxy(t, "*.0.0.1")
	in.Write(proxyFrame(1, "GET "+server.URL+"/ HTTP/1.1\r\n\r\n"))
	out.await(t, "403 Forbidden")
}

// FuzzProxy has an empty list, so nothing is ever dialled.
func FuzzProxy(f *testing.F) {
	f.Add(append(proxyFrame(1, "CONNECT a.test:443 HTTP/1.1\r\nHost: a\r\n\r\n"), proxyFrame(1, "")...))
	f.Add(append(proxyFrame(2, "GET http://a.test/ HTTP/1.1\r\n"), proxyFrame(3, "x")...))
	f.Add([]byte{0, 0, 0, 1, 255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, data []byte) {
		out := &proxyOutput{}
		p := &proxy{refused: func(string) {}}
		p.serve(bytes.NewReader(data), out)
		if !p.dead.Load() {
			t.Error("the proxy outlived its pipe")
		}
		sent := out.String()
		if strings.Contains(sent, "HTTP/1.1 200") || strings.Contains(sent, "HTTP/1.1 502") {
			t.Errorf("it dialled: %q", sent)
		}
		for rest := []byte(sent); len(rest) > 0; {
			size := int(binary.BigEndian.Uint32(rest[4:]))
			if size > min(64<<10, len(rest)-8) {
				t.Fatalf("a frame of %d bytes in %q", size, sent)
			}
			rest = rest[8+size:]
		}
	})
}
