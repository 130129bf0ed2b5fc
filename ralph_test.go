package main

// The harness, and the runner for testdata/script. Each test drives the built
// binary in a scratch project, with real git and real processes.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

var (
	sourceDir string
	binDir    string // holds the ralph under test
	goCache   string // lets a scene build ralph without compiling the library again
)

// racing reports whether the binary under test has the race detector in it.
func racing() bool { return os.Getenv("RALPH_TEST_RACE") != "" }

// testingAll reports whether no test may be skipped, as in CI.
func testingAll() bool { return os.Getenv("RALPH_TEST_ALL") != "" }

// isQuick reports whether this is a plain go test, which saves time where it can.
func isQuick() bool { return os.Getenv("RALPH_TEST_QUICK") != "" }

// sized chooses between the usual test and the full one that RALPH_TEST_LONG=1 asks for.
func sized(usual, long int) int {
	if os.Getenv("RALPH_TEST_LONG") != "" {
		return long
	}
	return usual
}

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "json-keys" {
		printJSONKeys()
		return
	}
	flag.Parse()
	raiseParallelism()
	if !testingAll() && os.Getenv("RALPH_TEST_LONG") == "" && !isGiven("bench") {
		os.Setenv("RALPH_TEST_QUICK", "1")
	}
	if os.Getenv("RALPH_TEST_LONG") == "" && os.Getenv("RALPH_TEST_RACE") == "" && !isGiven("bench") {
		os.Setenv("RALPH_TEST_THRIFTY", "1")
		workInMemory()
	}
	// Under nohup or "&" these are ignored, which children would inherit. They do not inherit a handler.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}

	var err error
	if sourceDir, err = os.Getwd(); err != nil {
		log.Fatal(err)
	}
	if binDir, err = os.MkdirTemp("", "ralph-bin"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(binDir)
	os.Chmod(binDir, 0o755) // Some tests run as another user.

	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-X main.version=test",
		fmt.Sprint("-race=", racing()), "-o", binDir+"/ralph", ".")
	if !racing() {
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if out, err := build.CombinedOutput(); err != nil {
		log.Fatalf("%v\n%s", err, out)
	}
	cache, err := exec.Command("go", "env", "GOCACHE").Output()
	if err != nil {
		log.Fatal(err)
	}
	goCache = strings.TrimSpace(string(cache))
	self, err := os.Executable()
	if err != nil {
		log.Fatal(err)
	}
	if err := os.Symlink(self, binDir+"/json-keys"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// isGiven reports whether go test was given a flag.
func isGiven(name string) (given bool) {
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == "test."+name })
	return given
}

// raiseParallelism runs more tests at once than there are cores, because many of them
// wait. Fuzzing computes, so it keeps the usual number.
func raiseParallelism() {
	if !isGiven("parallel") && !isGiven("fuzz") {
		flag.Set("test.parallel", fmt.Sprint(4*runtime.GOMAXPROCS(0)))
	}
}

// workInMemory puts the scenes in /dev/shm, because making, syncing and removing their
// files on a disk is slow.
func workInMemory() {
	if os.Getenv("TMPDIR") != "" {
		return
	}

	// A container's /dev/shm is small, and runs no programs.
	const noExec, enough = 8, 2 << 30
	var shm syscall.Statfs_t
	if syscall.Statfs("/dev/shm", &shm) == nil && shm.Flags&noExec == 0 && shm.Bavail*uint64(shm.Bsize) > enough {
		os.Setenv("TMPDIR", "/dev/shm")
	}
}

// printJSONKeys is the scripts' program json-keys. It prints the sorted keys of each
// line of stdin, and fails at a line that is not a JSON object.
func printJSONKeys() {
	data, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	for line := range bytes.Lines(data) {
		var object map[string]json.RawMessage
		if err := json.Unmarshal(line, &object); err != nil {
			log.Fatalf("%v in %q", err, line)
		}
		fmt.Println(strings.Join(slices.Sorted(maps.Keys(object)), " "))
	}
}

// skipUnless skips a test for which this machine lacks something. CI may lack nothing.
func skipUnless(t testing.TB, have bool, what string) {
	t.Helper()
	if have {
		return
	}
	if testingAll() {
		t.Fatal("needs " + what)
	}
	t.Skip("needs " + what)
}

// A scene is a folder, $T to scripts, with a repository in work/ and programs in bin/.
type scene struct {
	t    testing.TB
	root string
	dir  string
	env  []string
}

// agentPrograms get a stand-in that fails, so that no test starts a real one by mistake.
var agentPrograms = []string{"claude", "codex", "amp", "opencode", "gemini", "copilot", "qwen", "kilo", "pi"}

// gitConfig spares each commit and push the second git that looks for garbage.
const gitConfig = `[user]
name = Dev
email = dev@example.com
[init]
defaultBranch = main
[maintenance]
auto = false
[receive]
autogc = false
`

func newScene(t testing.TB) *scene {
	root, err := os.MkdirTemp("", "ralph-test")
	if err != nil {
		t.Fatal(err)
	}
	root, _ = filepath.EvalSymlinks(root)
	os.Chmod(root, 0o755)
	s := &scene{t: t, root: root, dir: root + "/work"}
	s.env = []string{
		"T=" + root,
		"SRC=" + sourceDir,
		"HOME=" + root + "/home",
		"SHELL=/bin/sh", // tmux would take the login shell, which a service account lacks.
		"PATH=" + root + "/bin:" + binDir + ":/usr/bin:/bin:/usr/sbin:/sbin",
		"HOST_PATH=" + os.Getenv("PATH"),
		"HOST_DOCKER=" + os.Getenv("DOCKER_HOST"),
		"HOST_GOCACHE=" + goCache,
		"GIT_CONFIG_NOSYSTEM=1",
		"GIT_CEILING_DIRECTORIES=" + root,
		"GORACE=atexit_sleep_ms=0 log_path=" + root + "/race",
	}
	for _, pair := range os.Environ() {
		if strings.HasPrefix(pair, "RALPH_TEST_") {
			s.env = append(s.env, pair)
		}
	}
	t.Cleanup(s.remove)

	s.write("../home/.gitconfig", gitConfig)
	s.write("PROMPT.md", "Work.\n")
	for _, name := range agentPrograms {
		s.program(name, "echo 'no stand-in for this agent' >&2; exit 99")
	}
	git, _ := exec.LookPath("git")
	os.Symlink(git, root+"/bin/git")
	s.sh("git init -q; git add -A; git commit -qm start")
	return s
}

func (s *scene) remove() {
	for _, pid := range s.processes() {
		syscall.Kill(pid, syscall.SIGKILL)
	}
	if races, _ := filepath.Glob(s.root + "/race.*"); len(races) > 0 {
		s.t.Error(s.read("../" + filepath.Base(races[0])))
	}
	os.RemoveAll(s.root)
}

func (s *scene) write(path, text string) {
	s.t.Helper()
	path = filepath.Join(s.dir, path)
	os.MkdirAll(filepath.Dir(path), 0o755)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) read(path string) string {
	data, _ := os.ReadFile(filepath.Join(s.dir, path))
	return string(data)
}

// program puts a shell script on PATH.
func (s *scene) program(name, script string) {
	// A child that was forked meanwhile would keep the file busy.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	s.write("../bin/"+name, "#!/bin/sh\n"+script+"\n")
	os.Chmod(s.root+"/bin/"+name, 0o755)
}

// processes lists the live processes that this scene started, on Linux.
func (s *scene) processes() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		env, _ := os.ReadFile("/proc/" + entry.Name() + "/environ")
		if slices.Contains(strings.Split(string(env), "\x00"), "T="+s.root) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// sh runs a script that must succeed, with the helpers of testdata/lib/base.sh.
// It returns what the script printed, trimmed.
func (s *scene) sh(script string) string {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(sized(5, 30))*time.Minute)
	defer cancel()
	// A file, unlike a pipe, is not held open by what the script leaves running.
	output, err := os.CreateTemp(s.root, "output")
	if err != nil {
		s.t.Fatal(err)
	}
	defer os.Remove(output.Name())
	defer output.Close()

	cmd := exec.CommandContext(ctx, "/bin/sh", "-ec", `. "$SRC/testdata/lib/base.sh"`+"\n"+script)
	cmd.Dir = s.dir
	cmd.Env = s.env
	cmd.Stdout = output
	cmd.Stderr = output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = cmd.Run()
	data, _ := os.ReadFile(output.Name())
	text := strings.TrimSpace(string(data))

	const lacksSomething = 77 // The helper "need" exits so.
	var exit *exec.ExitError
	if errors.As(err, &exit) && exit.ExitCode() == lacksSomething {
		skipUnless(s.t, false, s.read("../needs"))
	}
	// The shell overlooks a helper that fails in a pipe or in the background, so "fail" leaves a file.
	if failed := s.read("../FAIL"); failed != "" && (err == nil || !strings.Contains(text, "FAIL: ")) {
		text += "\nFAIL: " + failed
		err = errors.New("a helper failed")
	}
	if ctx.Err() != nil {
		err = errors.New("the script took too long")
	}
	if err != nil {
		s.t.Fatalf("%v\n%s", err, text[max(0, len(text)-12000):])
	}
	return text
}

var (
	fileHeading = regexp.MustCompile(`(?m)^-- (.+) --\n`)
	caseHeading = regexp.MustCompile(`(?m)^== (.+)\n`)
)

// sections splits text at headings. It returns what comes before the first, and
// the name and body of each.
func sections(text string, heading *regexp.Regexp) (lead string, names, bodies []string) {
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	parts := heading.Split(text, -1)
	return parts[0], names, parts[1:]
}

// TestScript runs testdata/script/*.txt, whose form testdata/README.md gives.
func TestScript(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob("testdata/script/*.txt")
	if len(paths) == 0 {
		t.Fatal("there are no scripts")
	}
	// The cache of go test sees only what this process opens, and scripts read these too.
	for _, dir := range []string{"testdata", "docs", "examples"} {
		filepath.WalkDir(dir, func(string, fs.DirEntry, error) error { return nil })
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		script, files, contents := sections(string(data), fileHeading)
		shared, cases, bodies := sections(script, caseHeading)
		run := func(t *testing.T, body string) {
			t.Parallel()
			s := newScene(t)
			for i, name := range files {
				if program, ok := strings.CutPrefix(name, "bin/"); ok {
					s.program(program, contents[i])
				} else {
					s.write(name, contents[i])
				}
			}
			s.sh("set -x\n" + shared + body)
			if text := s.read("../for-the-log"); text != "" {
				t.Log(text)
			}
		}
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			if len(cases) == 0 {
				run(t, "")
				return
			}
			t.Parallel()
			for i, name := range cases {
				t.Run(name, func(t *testing.T) { run(t, bodies[i]) })
			}
		})
	}
}
