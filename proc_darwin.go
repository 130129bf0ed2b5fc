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
func children() map[int][]child {
	tree := map[int][]child{}
	out, _ := exec.Command("/bin/ps", "-axo", "pid=,ppid=,ucomm=").Output()
	for line := range strings.Lines(string(out)) {
		var pid, parent int
		var name string
		if _, err := fmt.Sscan(line, &pid, &parent, &name); err == nil {
			tree[parent] = append(tree[parent], child{pid, name == "git"})
		}
	}
	return tree
}

func changeTime(info os.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Ctimespec.Nano() }
