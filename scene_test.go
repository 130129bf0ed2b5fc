package main

// What the scenarios stand on: the built binary, and a scratch project for each.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

var binDir string

// racing reports whether the binary under test has the race detector in it.
func racing() bool { return os.Getenv("RALPH_TEST_RACE") != "" }

func TestMain(m *testing.M) {
	if slices.Contains(os.Args, "__keep") { // a test that runs a command in this process
		os.Exit(keep())
	}
	var err error
	if binDir, err = os.MkdirTemp("", "ralph-bin"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(binDir)
	os.Chmod(binDir, 0o755)
	build := exec.Command("go", "build", fmt.Sprint("-race=", racing()), "-o", binDir+"/ralph", ".")
	build.Env = append(os.Environ(), "CGO_ENABLED="+either(racing(), "1", "0"))
	if out, err := build.CombinedOutput(); err != nil {
		log.Fatalf("%v\n%s", err, out)
	}
	m.Run()
}

// need skips a test for which this machine lacks something. CI may lack nothing.
func need(t testing.TB, have bool, what string) {
	t.Helper()
	if !have && os.Getenv("RALPH_TEST_ALL") != "" {
		t.Fatal("needs " + what)
	} else if !have {
		t.Skip("needs " + what)
	}
}

func needLinux(t testing.TB) { need(t, runtime.GOOS == "linux", "Linux") }

// A scene is a folder, $T to scripts, with a repository in work/ and programs in bin/.
type scene struct {
	t         testing.TB
	root, dir string
	env       []string
	flags     []string // put before every command line
	stdin     string
}

func newScene(t testing.TB) *scene {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	return plainScene(t)
}

func plainScene(t testing.TB) *scene {
	root, err := os.MkdirTemp("", "ralph-test")
	equal(t, err, nil)
	root, _ = filepath.EvalSymlinks(root)
	os.Chmod(root, 0o755)
	git, _ := exec.LookPath("git")
	s := &scene{t: t, root: root, dir: root + "/work", env: []string{"T=" + root, "HOME=" + root + "/home", "GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + root,
		"GORACE=atexit_sleep_ms=0 log_path=" + root + "/race", "PATH=" + root + "/bin:" + binDir + ":/usr/bin:/bin:/usr/sbin:/sbin"}}
	t.Cleanup(func() {
		for _, pid := range s.processes() {
			syscall.Kill(pid, syscall.SIGKILL)
		}
		if races, _ := filepath.Glob(root + "/race.*"); len(races) > 0 {
			t.Error(s.read("../" + filepath.Base(races[0])))
		}
		os.RemoveAll(root)
	})
	s.write("../home/.gitconfig", "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n")
	s.write("PROMPT.md", "Work.\n")
	for _, p := range presets { // so that no test can start a real one by mistake
		s.program(p.name, "echo 'no stand-in for this agent' >&2; exit 99")
	}
	os.Symlink(git, root+"/bin/git")
	s.sh("git init -q; git add -A; git commit -qm start")
	return s
}

func (s *scene) write(path, text string) {
	s.t.Helper()
	path = filepath.Join(s.dir, path)
	os.MkdirAll(filepath.Dir(path), 0o755)
	equal(s.t, os.WriteFile(path, []byte(text), 0o644), nil)
}

func (s *scene) read(path string) string {
	data, _ := os.ReadFile(filepath.Join(s.dir, path))
	return string(data)
}

// program puts a shell script on PATH.
func (s *scene) program(name, script string) {
	syscall.ForkLock.RLock() // a child forked meanwhile would keep the file busy
	defer syscall.ForkLock.RUnlock()
	s.write("../bin/"+name, "#!/bin/sh\n"+script+"\n")
	os.Chmod(s.root+"/bin/"+name, 0o755)
}

const (
	// countCall numbers the call as $n, and keeps its prompt.
	countCall = `echo >> "$T/calls"; n=$(grep -c '' "$T/calls"); cat > "$T/prompt-$n"` + "\n"
	waitForGo = `touch "$T/ready"; until [ -e "$T/go" ]; do sleep 0.02; done` + "\n"
)

// agent makes a script the agent of the commands that follow.
func (s *scene) agent(script string) {
	s.program("fake", countCall+script)
	s.flags = []string{"-agent", "fake"}
}

// replay makes a preset's program repeat a capture of the real one.
func (s *scene) replay(program, capture string) {
	data, err := os.ReadFile("testdata/transcripts/" + capture + ".txt")
	equal(s.t, err, nil)
	soon := time.Now().Add(48 * time.Hour)
	text := re(`"resetsAt":\d+`).ReplaceAllString(string(data), fmt.Sprint(`"resetsAt":`, soon.Unix()))
	s.write("../"+program+".txt", strings.ReplaceAll(text, "Dec 28th, 2026", soon.Format("Jan 2th, 2006")))
	s.program(program, `echo "$*" >> "$T/argv"; f=$T/`+program+`.txt; grep '^{' "$f"; sed -n 's/^stderr: //p' "$f" >&2; exit $(sed -n 's/^exit: //p' "$f")`)
}

func (s *scene) prompt(n int) string { return s.read(fmt.Sprint("../prompt-", n)) }
func (s *scene) calls() int          { return strings.Count(s.read("../calls"), "\n") }
func (s *scene) commit()             { s.sh("git add -A; git commit -qm more") }

func (s *scene) wantCalls(n int) {
	s.t.Helper()
	if s.calls() != n {
		s.t.Errorf("the agent was called %d times, not %d", s.calls(), n)
	}
}

// sh runs a script that must succeed, and returns its trimmed stdout.
func (s *scene) sh(script string) string {
	s.t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command("/bin/sh", "-c", script)
	cmd.Dir, cmd.Env, cmd.Stderr = s.dir, s.env, &stderr
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s%s", script, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func (s *scene) command(args ...string) *exec.Cmd {
	cmd := exec.Command(binDir+"/ralph", slices.Concat(s.flags, args)...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.dir, s.env, &syscall.SysProcAttr{Setsid: true}
	if s.stdin != "" {
		cmd.Stdin = strings.NewReader(s.stdin)
	}
	return cmd
}

type buffer struct {
	mu   sync.Mutex
	data []byte
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = append(b.data, p...)
	return len(p), nil
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.data)
}

type process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr buffer
}

func (s *scene) start(args ...string) *process { return s.launch(s.command(args...)) }

func (s *scene) launch(cmd *exec.Cmd) *process {
	p := &process{t: s.t, cmd: cmd}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	equal(s.t, cmd.Start(), nil)
	return p
}

func (p *process) wait(exit int) ending {
	p.t.Helper()
	defer time.AfterFunc(4*time.Minute, func() { p.cmd.Process.Kill() }).Stop()
	if p.cmd.Wait(); p.cmd.ProcessState.ExitCode() != exit || strings.Contains(p.stderr.String(), "\ngoroutine ") {
		p.t.Fatalf("%s: %v, not %d\n%s\n%s", quote(p.cmd.Args[1:]...), p.cmd.ProcessState, exit, lastBytes(p.stdout.String(), 3000), lastBytes(p.stderr.String(), 5000))
	}
	return ending{p.t, p.stdout.String(), p.stderr.String()}
}

// ralph runs a command line that must end with this exit status.
func (s *scene) ralph(exit int, args ...string) ending {
	s.t.Helper()
	return s.start(args...).wait(exit)
}

type ending struct {
	t              testing.TB
	stdout, stderr string
}

func outcomeOf(t testing.TB, events string) ending { return ending{t: t, stdout: events} }

// A seenEvent has the fields of every event, and of status.
type seenEvent struct {
	header
	result
	Running, Changed      bool
	Message, Error, Until string
	Commits               []string
	Tokens                tokens
	Items                 []struct {
		ID, State, Title string
		URL              string `json:"pr_url"`
	}
}

func (e ending) events() (events []seenEvent) {
	e.t.Helper()
	for line := range strings.Lines(e.stdout) {
		var event seenEvent
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			e.t.Fatalf("%v in %q", err, line)
		}
		events = append(events, event)
	}
	return events
}

func (e ending) stop() seenEvent { return e.events()[len(e.events())-1] }

func (e ending) kinds() (kinds string) {
	for _, event := range e.events() {
		kinds = join(" ", kinds, string(event.Event))
	}
	return kinds
}

func (s *scene) status() seenEvent { return s.ralph(0, "status", "-json").stop() }

// processes lists the live processes that this scene started, on Linux.
func (s *scene) processes() (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range paths {
		if env, _ := os.ReadFile(path); slices.Contains(splitZ(string(env)), "T="+s.root) {
			var pid int
			fmt.Sscanf(path, "/proc/%d/", &pid)
			pids = append(pids, pid)
		}
	}
	return pids
}

func (s *scene) wantNoProcesses() {
	s.t.Helper()
	for _, pid := range s.processes() {
		argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		s.t.Errorf("still running: %q", argv)
	}
}

func (s *scene) await(path string) {
	s.t.Helper()
	eventually(s.t, path, func() bool { return exists(filepath.Join(s.dir, path)) })
}

func eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for start := time.Now(); !happened(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > 2*time.Minute {
			t.Fatal("gave up waiting for " + what)
		}
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %.3000s\nwant %.3000s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func has(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.5000s", part, text)
		}
	}
}

func lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q in:\n%.5000s", part, text)
		}
	}
}
