package main

// What Linux has for processes: subreapers, /proc and Landlock.

import (
	"encoding/binary"
	"fmt"
	"iter"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"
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

// These are Landlock's system calls, and its rights that are about writing.
const (
	landlockCreate, landlockAddRule, landlockRestrict = 444, 445, 446

	writeFileRight = 1 << 1
	folderRights   = 1<<14 - 1<<4 // removing, making and moving each kind of entry
	truncateRight  = 1 << 14      // from version 3
)

// landlockVersion is negative if there is none. Tests turn it off to take the path that macOS takes.
func landlockVersion() int {
	const askVersion = 1
	if os.Getenv("RALPH_TEST_NO_LANDLOCK") != "" {
		return -1
	}
	version, _, _ := syscall.RawSyscall(landlockCreate, 0, 0, askVersion)
	return int(version)
}

// hasLandlock does not count version 1, which refuses every move between folders.
func hasLandlock() bool { return landlockVersion() >= 2 }

// newRuleset allows writing at and below those of the paths that exist, and nowhere else.
func newRuleset(paths []string) (*os.File, error) {
	const pathOnly, pathBeneath = 0x200000, 1 // O_PATH, LANDLOCK_RULE_PATH_BENEATH
	handled := uint64(writeFileRight | folderRights)
	if landlockVersion() >= 3 {
		handled |= truncateRight
	}
	fd, _, errno := syscall.Syscall(landlockCreate, uintptr(unsafe.Pointer(&handled)), unsafe.Sizeof(handled), 0)
	if errno != 0 {
		return nil, fmt.Errorf("cannot make the fence: %w", errno)
	}

	for _, path := range paths {
		rights := handled
		target, err := syscall.Open(path, pathOnly|syscall.O_CLOEXEC|syscall.O_DIRECTORY, 0)
		if err == syscall.ENOTDIR {
			rights &^= folderRights
			target, err = syscall.Open(path, pathOnly|syscall.O_CLOEXEC, 0)
		}
		if err != nil {
			continue
		}
		rule := binary.NativeEndian.AppendUint64(nil, rights)
		rule = binary.NativeEndian.AppendUint32(rule, uint32(target))
		// If a rule is refused, its path stays closed.
		syscall.Syscall6(landlockAddRule, fd, pathBeneath, uintptr(unsafe.Pointer(&rule[0])), 0, 0, 0)
		syscall.Close(target)
	}
	return os.NewFile(fd, "ruleset"), nil
}

// forkFenced is ForkExec under a ruleset. Landlock binds the calling thread for good,
// so that thread stays locked to its goroutine, and is thrown away with it.
func forkFenced(ruleset int, path string, argv []string, attr *syscall.ProcAttr) (pid int, err error) {
	const setNoNewPrivileges = 38
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		syscall.RawSyscall6(syscall.SYS_PRCTL, setNoNewPrivileges, 1, 0, 0, 0, 0)
		if _, _, errno := syscall.RawSyscall(landlockRestrict, uintptr(ruleset), 0, 0); errno != 0 {
			err = errno
			return
		}
		pid, err = syscall.ForkExec(path, argv, attr)
	}()
	<-done
	return pid, err
}
