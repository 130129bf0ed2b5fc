package main

// The keeper's own process. Its stdin is the socket, on which it answers a request
// with a pid, and later with a status.

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// keep is the keeper's main.
func keep() int {
	// The keeper ends with ralph, not before. And since it handles SIGINT, its commands do not
	// inherit that signal as ignored, even if ralph did.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM)
	adopts := adoptOrphans()
	var current *keptCmd
	for {
		sig, request, rights, err := receive()
		switch {
		case err != nil && current != nil:
			current.abandon()
			return 0
		case err != nil:
			return 0
		case sig != 0:
			current.signal(sig)
		default:
			current = startKept(request, rights, adopts)
		}
	}
}

// receive reads what keeper.send wrote. It fails once ralph has gone.
func receive() (sig syscall.Signal, body string, rights []byte, err error) {
	header := make([]byte, 5)
	rights = make([]byte, syscall.CmsgSpace(4*4))
	n, rightsLen, _, _, err := syscall.Recvmsg(syscall.Stdin, header, rights, syscall.MSG_WAITALL)
	if err == syscall.EINTR {
		return receive()
	}
	if n < len(header) {
		return 0, "", nil, io.EOF
	}
	data := make([]byte, binary.BigEndian.Uint32(header[1:]))
	_, err = io.ReadFull(os.Stdin, data)
	return syscall.Signal(header[0]), string(data), rights[:rightsLen], err
}

func answerRalph(number int) { binary.Write(os.Stdin, binary.BigEndian, int32(number)) }

// A keptCmd is a command as its keeper sees it.
type keptCmd struct {
	pid            int
	stay, delicate bool
	tree           processTree
	follower       *follower     // set where orphans do not come to the keeper
	asked          atomic.Bool   // whether ralph has asked it to stop
	ended          chan struct{} // closed when its status is known
}

// startKept starts the command in a request. A negative pid in the reply is an errno.
func startKept(request string, rights []byte, adopts bool) *keptCmd {
	c := &keptCmd{ended: make(chan struct{})}
	c.tree.list = c.processes
	var argc int
	fields := strings.Split(request, "\x00")
	fmt.Sscan(fields[0], &argc, &c.stay, &c.delicate)
	attr := &syscall.ProcAttr{Dir: fields[2], Env: fields[3+argc:], Sys: &syscall.SysProcAttr{Setsid: true}}
	if !adopts && !c.delicate { // Following costs more than one of ralph's git commands does.
		c.follower = newFollower()
		attr.Env = append(attr.Env, c.follower.mark)
	}

	messages, _ := syscall.ParseSocketControlMessage(rights)
	fds, _ := syscall.ParseUnixRights(&messages[0])
	for _, fd := range fds {
		syscall.CloseOnExec(fd)
		defer syscall.Close(fd)
	}
	attr.Files = []uintptr{uintptr(fds[0]), uintptr(fds[1]), uintptr(fds[2])}

	var err error
	if ruleset := fds[3:]; len(ruleset) > 0 {
		c.pid, err = forkFenced(ruleset[0], fields[1], fields[3:3+argc], attr)
	} else {
		c.pid, err = syscall.ForkExec(fields[1], fields[3:3+argc], attr)
	}
	if err != nil {
		errno := syscall.EINVAL
		errors.As(err, &errno)
		answerRalph(-int(errno))
		return nil
	}
	answerRalph(c.pid)
	if c.follower != nil {
		go c.follower.follow(c.ended)
	}
	go c.wait()
	return c
}

// processes lists the command and all that it has started.
func (c *keptCmd) processes() []process {
	if c.follower != nil {
		return c.follower.list()
	}
	return withDescendants(processes(), isOurChild)
}

func isOurChild(p process) bool { return p.parent == os.Getpid() }

// signal passes on a signal. It returns from SIGINT only when git's hooks have
// had their time, so that no later signal can cut that short.
func (c *keptCmd) signal(sig syscall.Signal) {
	if sig != syscall.SIGINT {
		signalAll(c.processes(), sig)
		return
	}
	c.asked.Store(true)
	c.tree.interrupt()
}

// wait reports the command's status, once what it left behind is gone.
func (c *keptCmd) wait() {
	var status syscall.WaitStatus
	for {
		pid, err := syscall.Wait4(-1, &status, 0, nil) // An orphan may end first.
		if pid == c.pid || err == syscall.ECHILD {
			break
		}
	}
	if !c.stay {
		after := whenLeft
		if c.asked.Load() {
			after = whenAsked
		}
		c.sweep(after)
		syscall.Kill(-c.pid, syscall.SIGKILL) // This is for orphans that were neither adopted nor followed.
	}
	close(c.ended)
	if status.Signaled() {
		answerRalph(128 + int(status.Signal()))
	} else {
		answerRalph(status.ExitStatus())
	}
}

// abandon ends everything, once ralph has gone or has no more use for the keeper.
func (c *keptCmd) abandon() {
	if isClosed(c.ended) {
		if c.stay {
			c.sweep(whenLeft)
		}
		return
	}
	if c.delicate {
		select {
		case <-c.ended:
		case <-time.After(finishGrace):
		}
	}
	c.sweep(whenLeft)
	syscall.Kill(-c.pid, syscall.SIGKILL)
}

// sweep ends and reaps the command's processes. It looks more than once, because a
// list of processes can miss one that forks and exits meanwhile.
func (c *keptCmd) sweep(after escalation) {
	if c.follower != nil {
		c.tree.end(after)
	}
	for tries := 0; tries < 3 && hasChildren(); tries++ {
		if !c.tree.end(after) {
			return
		}
	}
	hasChildren()
}

// hasChildren reaps the children that have ended, and reports whether any are left.
func hasChildren() bool {
	for {
		if pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); pid <= 0 {
			return err != syscall.ECHILD
		}
	}
}

// A follower finds a command's processes on a system without subreapers, where one
// whose parent exits is nobody's descendant. It knows such a process from having
// seen it earlier, or else by a variable that it inherited.
type follower struct {
	mark string
	mu   sync.Mutex
	seen map[int]string // when each process started, since pids are used again
}

func newFollower() *follower {
	return &follower{mark: fmt.Sprintf("RALPH_CMD_%d=%d", os.Getpid(), time.Now().UnixNano())}
}

func (f *follower) follow(ended chan struct{}) {
	for {
		select {
		case <-ended:
			return
		case <-time.After(500 * time.Millisecond):
			f.look(nil)
		}
	}
}

func (f *follower) list() []process { return f.look(pidsWithVariable(f.mark)) }

// look lists and remembers the command's processes, which include the marked ones.
func (f *follower) look(marked []int) []process {
	f.mu.Lock()
	defer f.mu.Unlock()
	found := withDescendants(processes(), func(p process) bool {
		return isOurChild(p) || f.seen[p.pid] == p.started || slices.Contains(marked, p.pid)
	})
	f.seen = map[int]string{}
	for _, p := range found {
		f.seen[p.pid] = p.started
	}
	return found
}
