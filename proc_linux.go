package main

import (
	"bytes"
	"os"
	"strconv"
	"syscall"
)

const ofdGetLock, ofdSetLock = 36, 37 // F_OFD_GETLK, F_OFD_SETLK

// self still names this program after an upgrade has replaced its file.
func self() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans makes daemons our children when their parents exit.
func adoptOrphans() {
	const setChildSubreaper = 36
	syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0)
}

// children maps each process to its children.
func children() map[int][]child {
	tree := map[int][]child{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
			if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 {
				parent, _ := strconv.Atoi(string(fields[1]))
				tree[parent] = append(tree[parent], child{pid, bytes.Contains(stat, []byte(" (git) "))})
			}
		}
	}
	return tree
}

// changeTime moves with every write, even one that puts the modification time back.
func changeTime(info os.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Ctim.Nano() }
