package main

import (
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const ofdGetLock, ofdSetLock = 36, 37 // F_OFD_GETLK, F_OFD_SETLK

// self still names this program after an upgrade has replaced its file.
func self() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans makes daemons our children when their parents exit, and reports
// whether it could. Tests turn it off to take the path that macOS takes.
func adoptOrphans() bool {
	const setChildSubreaper = 36
	if os.Getenv("RALPH_TEST_NO_SUBREAPER") != "" {
		return false
	}
	_, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0)
	return errno == 0
}

// procFiles yields the file of that name for each process.
func procFiles(name string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if err != nil {
				continue
			}
			data, _ := os.ReadFile("/proc/" + entry.Name() + "/" + name)
			if !yield(pid, string(data)) {
				return
			}
		}
	}
}

func processes() (all []process) {
	// These are places among the fields that follow the name, which may hold anything.
	const state, parent, session, threads, started, ignored = 0, 1, 3, 17, 19, 30
	for pid, stat := range procFiles("stat") {
		fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
		if len(fields) <= ignored || fields[state] == "Z" && fields[threads] == "1" {
			continue
		}
		p := process{pid: pid, started: fields[started], isGit: strings.Contains(stat, " (git) ")}
		p.parent, _ = strconv.Atoi(fields[parent])
		p.session, _ = strconv.Atoi(fields[session])
		mask, _ := strconv.ParseUint(fields[ignored], 10, 64)
		p.ignoresInterrupt = mask&(1<<(syscall.SIGINT-1)) != 0
		all = append(all, p)
	}
	return all
}

// pidsWithVariable lists the processes that began with NAME=value in their environment.
func pidsWithVariable(pair string) (pids []int) {
	for pid, env := range procFiles("environ") {
		if slices.Contains(strings.Split(env, "\x00"), pair) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// changeTime moves with every write, even one that puts the modification time back.
func changeTime(info os.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Ctim.Nano() }
