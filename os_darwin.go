package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

const ofdGetLock, ofdSetLock = 92, 90 // F_OFD_GETLK, F_OFD_SETLK

func self() (string, error) { return os.Executable() }

// adoptOrphans has no counterpart on macOS, so a true daemon escapes.
func adoptOrphans() {}

// children maps each process to its children.
func children() map[int][]int {
	tree := map[int][]int{}
	out, _ := exec.Command("/bin/ps", "-axo", "pid=,ppid=").Output()
	for line := range strings.Lines(string(out)) {
		var pid, parent int
		if _, err := fmt.Sscan(line, &pid, &parent); err == nil {
			tree[parent] = append(tree[parent], pid)
		}
	}
	return tree
}

func changeTime(info os.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Ctimespec.Nano() }
