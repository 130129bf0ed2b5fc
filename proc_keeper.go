package main

// Every command runs under a keeper: ralph started again, in a session of its
// own, holding one end of a socket. It ends whatever a command leaves behind,
// and everything once the socket closes, as it does even after kill -9.
// This is ralph's end of the socket, and proc_keep.go is the other.

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// finishGrace is the time that a delicate command gets to end by itself.
const finishGrace = 3 * time.Second

type keeper struct {
	cmd     *exec.Cmd
	conn    *os.File
	sending sync.Mutex
	closing sync.Once
}

var (
	keepersMu   sync.Mutex
	idleKeepers []*keeper
	busyKeepers sync.Map              // *keeper to the func that signals its command
	hurry       = make(chan struct{}) // closed by a second Ctrl-C
)

// takeKeeper gives an idle keeper, or else a new one.
func takeKeeper() (*keeper, error) {
	keepersMu.Lock()
	defer keepersMu.Unlock()
	if last := len(idleKeepers) - 1; last >= 0 {
		k := idleKeepers[last]
		idleKeepers = idleKeepers[:last]
		return k, nil
	}
	path, err := self()
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	adoptOrphans() // If the keeper is killed, its processes come to us.
	cmd := &exec.Cmd{
		Path:        path,
		Args:        []string{"keeper", "__keep"}, // Without the word ralph, pkill -9 -f ralph spares it.
		Stdin:       theirs,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := startOwn(cmd); err != nil {
		ours.Close()
		return nil, err
	}
	return &keeper{cmd: cmd, conn: ours}, nil
}

func socketPair() (ours, theirs *os.File, err error) {
	syscall.ForkLock.RLock() // No other child may inherit an end.
	defer syscall.ForkLock.RUnlock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(pair[0])
	syscall.CloseOnExec(pair[1])
	return os.NewFile(uintptr(pair[0]), "keeper"), os.NewFile(uintptr(pair[1]), "ralph"), nil
}

// release keeps k for the next command.
func (k *keeper) release() {
	keepersMu.Lock()
	defer keepersMu.Unlock()
	idleKeepers = append(idleKeepers, k)
}

func closeKeepers() {
	keepersMu.Lock()
	defer keepersMu.Unlock()
	for _, k := range idleKeepers {
		k.close()
	}
	idleKeepers = nil
}

// close returns once the keeper and its processes are gone.
func (k *keeper) close() {
	k.closing.Do(func() {
		k.conn.Close()
		if k.cmd.Wait() != nil {
			(&processTree{list: orphans}).end(whenLeft)
		}
	})
}

// signalCommands passes a signal to every running command.
func signalCommands(sig syscall.Signal) {
	for _, send := range busyKeepers.Range {
		send.(func(syscall.Signal))(sig)
	}
}

// send asks the keeper to pass on a signal or, with signal 0, to start a command.
// It ignores errors, because a dead keeper shows when its answer is read.
func (k *keeper) send(sig syscall.Signal, body string, fds ...int) {
	k.sending.Lock()
	defer k.sending.Unlock()
	var rights []byte
	if len(fds) > 0 {
		rights = syscall.UnixRights(fds...)
	}
	header := binary.BigEndian.AppendUint32([]byte{byte(sig)}, uint32(len(body)))
	if syscall.Sendmsg(int(k.conn.Fd()), header, rights, nil, 0) == nil && body != "" {
		k.conn.WriteString(body)
	}
}

// answer reads the keeper's next number.
func (k *keeper) answer() (int, error) {
	var number int32
	err := binary.Read(k.conn, binary.BigEndian, &number)
	return int(number), err
}

// run runs c to its end, and stops it if ctx ends first.
func (k *keeper) run(ctx context.Context, c cmd) (int, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	ours, theirs, err := standardPipes()
	if err != nil {
		return 0, err
	}
	defer closeFiles(ours)
	pid, err := k.start(c, theirs)
	if err != nil {
		return 0, err
	}
	go func() {
		ours[0].WriteString(c.stdin)
		ours[0].Close()
	}()
	ended := make(chan struct{})
	defer drain(ours[1], c.stdout, ended)()
	defer drain(ours[2], c.stderr, ended)()

	if c.signal == nil {
		c.signal = func(sig syscall.Signal) { k.send(sig, "") }
	}
	busyKeepers.Store(k, c.signal)
	defer busyKeepers.Delete(k)
	stopped := make(chan struct{})
	forget := context.AfterFunc(ctx, func() {
		defer close(stopped)
		k.stop(c, ended)
	})

	status, err := k.answer()
	close(ended)
	if !forget() {
		<-stopped // A late signal must not reach the next command.
	}
	if err != nil {
		k.close()
		syscall.Kill(-pid, syscall.SIGKILL) // Without subreapers, the group is all that we can find.
		return 0, fmt.Errorf("the process that watched over %s was killed", c.argv[0])
	}
	return status, nil
}

// standardPipes makes the pipes for a command's stdin, stdout and stderr.
func standardPipes() (ours, theirs []*os.File, err error) {
	for fd := range 3 {
		r, w, err := os.Pipe()
		if err != nil {
			closeFiles(slices.Concat(ours, theirs))
			return nil, nil, err
		}
		if fd == syscall.Stdin {
			r, w = w, r
		}
		ours = append(ours, r)
		theirs = append(theirs, w)
	}
	return ours, theirs, nil
}

func closeFiles(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

// start has the keeper start c with these standard files, which it closes here.
func (k *keeper) start(c cmd, files []*os.File) (pid int, err error) {
	defer closeFiles(files)
	path, err := exec.LookPath(c.argv[0])
	if err != nil {
		return 0, fmt.Errorf("cannot find %s\nhint: install it, or put it on PATH", c.argv[0])
	}
	dir := absolute(c.dir)
	head := []string{fmt.Sprint(len(c.argv), c.stay, c.delicate), absolute(path), dir}
	request := strings.Join(slices.Concat(head, c.argv, c.environment(dir)), "\x00")
	fds := []int{int(files[0].Fd()), int(files[1].Fd()), int(files[2].Fd())}
	if c.ruleset != nil {
		fds = append(fds, int(c.ruleset.Fd()))
	}
	k.send(0, request, fds...)
	pid, err = k.answer()
	if pid < 0 {
		err = syscall.Errno(-pid)
	}
	if err != nil {
		return 0, fmt.Errorf("cannot start %s in %s: %w", path, dir, err)
	}
	return pid, nil
}

// stop ends a command, ever less politely. SIGINT comes first because only then does
// claude report its cost, and a pre-commit hook put the user's edits back.
func (k *keeper) stop(c cmd, ended chan struct{}) {
	endsWithin := func(d time.Duration) bool {
		select {
		case <-ended:
			return true
		case <-hurry:
		case <-time.After(d):
		}
		return false
	}
	if c.delicate && endsWithin(finishGrace) {
		return
	}
	signalled := make(chan struct{})
	go func() {
		defer close(signalled)
		c.signal(syscall.SIGINT)
		if endsWithin(whenAsked.term) {
			return
		}
		c.signal(syscall.SIGTERM)
		if endsWithin(whenAsked.kill - whenAsked.term) {
			return
		}
		c.signal(syscall.SIGKILL)
		endsWithin(killPatience)
	}()
	select {
	case <-signalled:
	case <-time.After(whenAsked.kill + killPatience): // A frozen sandbox takes no signals.
	}
	if isClosed(ended) {
		return
	}
	k.send(syscall.SIGKILL, "") // This is for a sandbox's client that has not noticed.
	select {
	case <-ended:
	case <-time.After(whenAsked.kill): // Another user's process, or one stuck in the kernel, cannot be killed.
		syscall.Shutdown(int(k.conn.Fd()), syscall.SHUT_RDWR)
	}
}

// drain copies a command's output to w, and returns a func that waits for its end.
// Once the command has ended, a stranger that still holds the pipe gets a second in
// all. The time that w takes does not count, or a slow reader would lose output.
func drain(r *os.File, w io.Writer, ended chan struct{}) (wait func()) {
	const smallBuffer, largeBuffer = 4 << 10, 64 << 10
	done := make(chan struct{})
	go func() {
		defer close(done)
		buf := make([]byte, smallBuffer) // Most commands say little.
		for patience := time.Second; patience > 0; {
			late := isClosed(ended)
			start := awake()
			r.SetReadDeadline(time.Now().Add(time.Second))
			n, err := r.Read(buf)
			if late {
				patience -= awake() - start
			}
			if w != nil && n > 0 {
				w.Write(buf[:n])
			}
			if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				return
			}
			if n == len(buf) && n < largeBuffer {
				buf = make([]byte, largeBuffer)
			}
		}
	}()
	return func() { <-done }
}

// ownChildren are the children that ralph started itself, and did not adopt.
var (
	ownChildrenMu sync.Mutex
	ownChildren   []*os.Process
)

// startOwn starts a command that runs under no keeper, so that it is not taken for an orphan.
func startOwn(cmd *exec.Cmd) error {
	ownChildrenMu.Lock()
	defer ownChildrenMu.Unlock()
	if err := cmd.Start(); err != nil {
		return err
	}
	hasEnded := func(p *os.Process) bool { return p.Signal(syscall.Signal(0)) != nil }
	ownChildren = slices.DeleteFunc(ownChildren, hasEnded)
	ownChildren = append(ownChildren, cmd.Process)
	return nil
}

// orphans lists what killed keepers have left to ralph. A child in the same session
// came from the shell that ralph replaced, as in ralph > >(tee log).
func orphans() []process {
	ownChildrenMu.Lock()
	defer ownChildrenMu.Unlock()
	all := processes()
	i := slices.IndexFunc(all, func(p process) bool { return p.pid == os.Getpid() })
	if i < 0 {
		return nil
	}
	ralph := all[i]
	return withDescendants(all, func(p process) bool {
		isOwn := slices.ContainsFunc(ownChildren, func(own *os.Process) bool { return own.Pid == p.pid })
		return p.parent == ralph.pid && p.session != ralph.session && !isOwn
	})
}
