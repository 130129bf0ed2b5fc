package main

// What macOS has for processes: ps, and neither subreapers nor Landlock.

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const ofdGetLock, ofdSetLock = 92, 90 // F_OFD_GETLK, F_OFD_SETLK

func self() (string, error) { return os.Executable() }

// adoptOrphans has no counterpart on macOS.
func adoptOrphans() bool { return false }

// ps gives the words of each line that ps prints, by pid, which must come first.
// Its status is ignored, because a keeper's wait for any child may take that away.
func ps(args ...string) map[int][]string {
	cmd := exec.Command("/bin/ps", args...)
	cmd.Env = []string{"LC_ALL=C"}
	out, _ := cmd.Output()
	rows := map[int][]string{}
	for line := range strings.Lines(string(out)) {
		words := strings.Fields(line)
		if pid, err := strconv.Atoi(first(words)); err == nil && pid != cmd.Process.Pid {
			rows[pid] = words[1:]
		}
	}
	return rows
}

func processes() (all []process) {
	const parent, state, started, name = 0, 1, 2, 7 // The time takes five words.
	for pid, words := range ps("-axo", "pid=,ppid=,state=,lstart=,ucomm=") {
		if len(words) <= name || strings.HasPrefix(words[state], "Z") {
			continue
		}
		p := process{pid: pid, started: strings.Join(words[started:name], " "), isGit: words[name] == "git"}
		p.parent, _ = strconv.Atoi(words[parent])
		p.session, _ = syscall.Getsid(pid)
		all = append(all, p)
	}
	return all
}

// pidsWithVariable lists the processes that began with NAME=value in their environment.
func pidsWithVariable(pair string) (pids []int) {
	for pid, words := range ps("-xEww", "-o", "pid=,command=") {
		if slices.Contains(words, pair) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// changeTime moves with every write, even one that puts the modification time back.
func changeTime(info os.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Ctimespec.Nano() }

func hasLandlock() bool { return false }

func newRuleset([]string) (*os.File, error) { return nil, syscall.ENOSYS }

func forkFenced(int, string, []string, *syscall.ProcAttr) (int, error) { return 0, syscall.ENOSYS }
