package main

import (
	"debug/elf"
	"os"
	"os/exec"
	"runtime"
	"testing"
)

var targets = []string{"linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"}

// TestRelease works on clones of the last commit.
func TestRelease(t *testing.T) {
	need(t, os.Getenv("RALPH_TEST_ALL") != "", "RALPH_TEST_ALL=1, and minutes to build for four systems")
	s := plainScene(t)
	source, _ := os.Getwd()
	goTool, _ := exec.LookPath("go")
	cache, _ := exec.Command(goTool, "env", "GOCACHE").Output()
	os.Symlink(goTool, s.root+"/bin/go")
	s.env = append(s.env, "GOCACHE="+oneLine(string(cache)), "GOPROXY=off")
	s.sh("set -e; for c in one two; do git -c safe.directory='*' clone -q " + quote("file://"+source) + " ../$c; sh ../$c/release.sh; done; cmp ../one/dist/SHA256SUMS ../two/dist/SHA256SUMS; cd ../one/dist; sha256sum -c SHA256SUMS")
	for _, target := range targets {
		info, _ := os.Stat(s.root + "/one/dist/ralph-" + target)
		equal(t, info.Size() < 4_500_000, true)
	}
	binary := s.root + "/one/dist/ralph-linux-" + runtime.GOARCH
	wantStatic(t, binary)
	equal(t, s.sh(binary+" -version"), "ralph "+s.sh("git -C ../one describe --tags --always"))

	s.agent(signalLine)
	has(t, s.sh(`(cd ../two; go install .); ~/go/bin/ralph -agent fake; ~/go/bin/ralph -version`), completeSignal, s.sh("git -C ../two rev-parse --short=7 HEAD"))
	wantStatic(t, s.root+"/home/go/bin/ralph")
}

func wantStatic(t *testing.T, path string) {
	f, err := elf.Open(path)
	equal(t, err, nil)
	defer f.Close()
	equal(t, f.Section(".interp"), nil)
}
