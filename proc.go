package main

// Every command runs under a keeper: ralph started again, in a session of its
// own, holding one end of a socket. It ends whatever a command leaves behind,
// and everything once the socket closes, as it does even after kill -9.

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	stopGrace   = 5 * time.Second        // from asking a command to stop to killing it
	sweepGrace  = 200 * time.Millisecond // the same for leftovers, and when ralph has died
	finishGrace = 3 * time.Second        // for a delicate job to end by itself
	gitGrace    = time.Second            // the same for a git that an agent started
)

// A job is one command to run.
type job struct {
	argv           []string
	env            []string // added to the environment
	secrets        []string // the same, but never put in an argv
	dir            string
	stdin          string
	stdout, stderr io.Writer
	limit          time.Duration        // for output to wait, if not for ever
	stay           bool                 // what it starts may outlive it
	delicate       bool                 // quick, and a signal may make it leave a lock behind, as git does
	signal         func(syscall.Signal) // reaches processes that are not our descendants
	rewind         func()               // called before stdout is written again from its start
}

type keeper struct {
	cmd  *exec.Cmd
	conn *os.File
	mu   sync.Mutex // one message at a time
}

var (
	keepersMu sync.Mutex
	idle      []*keeper
	busy      sync.Map              // *keeper to the func that signals its job
	hurry     = make(chan struct{}) // closed by a second Ctrl-C
	born      = time.Now()
	paused    atomic.Int64
)

// awake is a clock that stands still during Ctrl-Z.
func awake() time.Duration { return time.Since(born) - time.Duration(paused.Load()) }

// A moment is a time by that clock, which one goroutine sets and another reads.
type moment struct{ at atomic.Int64 }

func (m *moment) mark()              { m.at.Store(int64(awake())) }
func (m *moment) clear()             { m.at.Store(0) }
func (m *moment) isSet() bool        { return m.at.Load() != 0 }
func (m *moment) age() time.Duration { return awake() - time.Duration(m.at.Load()) }

// wallClock is a time from now, by the clock that runs on while a machine sleeps.
func wallClock(d time.Duration) time.Time { return time.Now().Add(d).Round(0) }

// sleepUntil reports whether t came before ctx ended.
func sleepUntil(ctx context.Context, t time.Time) bool {
	for t = t.Round(0); ctx.Err() == nil && time.Now().Before(t); {
		select {
		case <-ctx.Done():
		case <-time.After(min(time.Until(t), time.Second)):
		}
	}
	return ctx.Err() == nil
}

// execute runs j to its end and returns its status as a shell would.
func execute(ctx context.Context, j job) (int, error) {
	k, err := takeKeeper()
	if err != nil {
		return 0, err
	}
	status, err := k.run(ctx, j)
	if err != nil {
		k.close()
		return 0, err
	}
	keepersMu.Lock()
	defer keepersMu.Unlock()
	idle = append(idle, k)
	return status, nil
}

// A runner runs jobs, on the host or in a sandbox.
type runner func(context.Context, job) (int, error)

// supervise runs j until it ends, times out, or is overdue by test, which may be nil.
func supervise(ctx context.Context, run runner, j job, timeout time.Duration, test func() error) (status int, overdue, err error) {
	limited, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		for start := awake(); sleepUntil(limited, time.Now().Add(50*time.Millisecond)); {
			if timeout > 0 && awake()-start > timeout {
				end(fmt.Errorf("timed out after %v", timeout))
			} else if test == nil {
				continue
			} else if err := test(); err != nil {
				end(err)
			}
		}
	}()
	status, err = run(limited, j)
	return status, context.Cause(limited), cmp.Or(context.Cause(ctx), err)
}

// An exitError is a command's own failure.
type exitError struct{ error }

// output returns j's stdout. If j fails, the error quotes what it said.
func (j job) output(ctx context.Context, run runner) (string, error) {
	if j.limit > 0 {
		limited, cancel := context.WithTimeout(ctx, j.limit)
		defer cancel()
		ctx = limited
	}
	var stdout bytes.Buffer
	stderr := &tail{max: 2000}
	j.stdout, j.stderr = &stdout, stderr
	status, err := run(ctx, j)
	if err == nil && status != 0 {
		said := cmp.Or(lastLines(stderr.String(), 8), lastLines(stdout.String(), 3), fmt.Sprint("exit ", status))
		err = exitError{fmt.Errorf("%s: %s", j.argv[0], said)}
	}
	return strings.TrimSuffix(stdout.String(), "\n"), err
}

// capture runs a command on the host and returns its stdout.
func capture(ctx context.Context, argv ...string) (string, error) {
	return job{argv: argv}.output(ctx, execute)
}

func takeKeeper() (*keeper, error) {
	keepersMu.Lock()
	defer keepersMu.Unlock()
	if n := len(idle) - 1; n >= 0 {
		k := idle[n]
		idle = idle[:n]
		return k, nil
	}
	path, err := self()
	if err != nil {
		return nil, err
	}
	syscall.ForkLock.RLock() // no other child may inherit an end
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(pair[0])
		syscall.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "ralph")
	defer theirs.Close()
	// Its arguments do not say "ralph", so that pkill -9 -f ralph spares it.
	cmd := &exec.Cmd{Path: path, Args: []string{"keeper", "__keep"}, Stdin: theirs, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	return &keeper{cmd: cmd, conn: os.NewFile(uintptr(pair[0]), "keeper")}, cmd.Start()
}

func closeKeepers() {
	keepersMu.Lock()
	defer keepersMu.Unlock()
	for _, k := range idle {
		k.close()
	}
	idle = nil
}

func (k *keeper) close() {
	k.conn.Close()
	k.cmd.Wait()
}

// send asks the keeper to pass on a signal or, with signal 0, to start a job.
func (k *keeper) send(sig syscall.Signal, body string, fds ...int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var rights []byte
	if len(fds) > 0 {
		rights = syscall.UnixRights(fds...)
	}
	header := binary.BigEndian.AppendUint32([]byte{byte(sig)}, uint32(len(body)))
	if syscall.Sendmsg(int(k.conn.Fd()), header, rights, nil, 0) == nil && body != "" {
		k.conn.WriteString(body) // a dead keeper shows when its answer is read
	}
}

func (k *keeper) run(ctx context.Context, j job) (int, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	path, err := exec.LookPath(j.argv[0])
	if err != nil {
		return 0, fmt.Errorf("cannot find %s\nhint: install it, or put it on PATH", j.argv[0])
	}
	var ours, theirs [3]*os.File
	for i := range 3 {
		if ours[i], theirs[i], err = os.Pipe(); err != nil {
			return 0, err
		}
		if i == 0 {
			ours[0], theirs[0] = theirs[0], ours[0]
		}
		defer ours[i].Close()
	}
	dir := absolute(j.dir)
	env := (&exec.Cmd{Env: slices.Concat(os.Environ(), []string{"PWD=" + dir}, j.env, j.secrets)}).Environ()
	head := []string{fmt.Sprint(len(j.argv), j.stay, j.delicate), absolute(path), dir}
	k.send(0, strings.Join(slices.Concat(head, j.argv, env), "\x00"), int(theirs[0].Fd()), int(theirs[1].Fd()), int(theirs[2].Fd()))
	for _, f := range theirs {
		f.Close()
	}
	var pid, status int32
	if err = binary.Read(k.conn, binary.BigEndian, &pid); pid < 0 {
		err = syscall.Errno(-pid)
	}
	if err != nil {
		return 0, fmt.Errorf("cannot start %s in %s: %w", path, dir, err)
	}
	go func() {
		ours[0].WriteString(j.stdin)
		ours[0].Close()
	}()
	ended := make(chan struct{})
	defer drain(ours[1], j.stdout, ended)()
	defer drain(ours[2], j.stderr, ended)()
	go func() {
		if err = binary.Read(k.conn, binary.BigEndian, &status); err != nil {
			syscall.Kill(-int(pid), syscall.SIGKILL)
			err = fmt.Errorf("the process that watched over %s was killed", j.argv[0])
		}
		close(ended)
	}()
	if j.signal == nil {
		j.signal = func(sig syscall.Signal) { k.send(sig, "") }
	}
	busy.Store(k, j.signal)
	defer busy.Delete(k)
	select {
	case <-ended:
	case <-ctx.Done():
		k.stop(j, ended)
	}
	return int(status), err
}

// stop ends a job, ever less politely.
func (k *keeper) stop(j job, ended chan struct{}) {
	endsWithin := func(d time.Duration) bool {
		select {
		case <-ended:
			return true
		case <-hurry:
		case <-time.After(d):
		}
		return false
	}
	if j.delicate && endsWithin(finishGrace) {
		return
	}
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		j.signal(sig)
		if endsWithin(stopGrace) {
			return
		}
	}
	k.send(syscall.SIGKILL, "") // a sandbox's client that does not notice
	<-ended
}

// drain copies a job's output to w, and returns a func that waits for its end.
// Once the job has ended, a stranger that still holds the pipe gets a second in
// all. The time that w takes does not count, or a slow reader would lose output.
func drain(r *os.File, w io.Writer, ended chan struct{}) (wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for buf, patience := make([]byte, 4096), time.Second; patience > 0; {
			late, start := isClosed(ended), awake()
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
			if n == 4096 && len(buf) == n { // most jobs say little
				buf = make([]byte, 64<<10)
			}
		}
	}()
	return func() { <-done }
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// spooled sends a command's stdout through a file: for one that exits before a
// pipe has drained, or leaves children that go on writing.
func spooled(argv []string) []string {
	const script = `f=$(mktemp) || exit; exec 3>"$f" 4<"$f" 5<&0; rm "$f"
"$@" <&5 >&3 3>&- 4<&- 5<&- & pid=$!
while kill -0 $pid 2>/dev/null; do cat <&4; sleep 0.1; done
wait $pid; status=$?; cat <&4; exit $status`
	return append([]string{"sh", "-c", script, "sh"}, argv...)
}

// shell is the argv for a command that the user typed, with stderr on stdout.
func shell(command string) []string { return []string{"sh", "-c", "exec 2>&1\n" + command} }

// suspend is Ctrl-Z: the jobs stop and go on with ralph.
func suspend(stopping func()) {
	all := func(sig syscall.Signal) {
		for _, send := range busy.Range {
			send.(func(syscall.Signal))(sig)
		}
	}
	all(syscall.SIGSTOP)
	stopping()
	resumed, before := make(chan os.Signal, 1), awake()
	signal.Notify(resumed, syscall.SIGCONT)
	defer signal.Stop(resumed)
	paused.Add(1 << 60) // no deadline may pass between waking and correcting the clock
	syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	<-resumed
	paused.Store(int64(time.Since(born) - before))
	all(syscall.SIGCONT)
}

// keep is the keeper's main. Its stdin is the socket, on which it answers a job
// with a pid, and later with a status.
func keep() int {
	adoptOrphans()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM) // it ends with ralph, not before
	var asked, running atomic.Bool
	var j job
	var pid int
	for sig, request, rights, ok := receive(); ok; sig, request, rights, ok = receive() {
		if sig != 0 {
			asked.CompareAndSwap(false, sig == syscall.SIGTERM)
			signalTree(os.Getpid(), children(), sig, sig == syscall.SIGTERM && !j.delicate)
			continue
		}
		pid, j = spawn(request, rights)
		binary.Write(os.Stdin, binary.BigEndian, int32(pid))
		if pid < 0 {
			continue
		}
		asked.Store(false)
		running.Store(true)
		go func(pid int, stay bool) {
			status := reap(pid)
			if !stay {
				sweep(pid, asked.Load())
			}
			running.Store(false)
			binary.Write(os.Stdin, binary.BigEndian, int32(status))
		}(pid, j.stay)
	}
	for start := time.Now(); j.delicate && running.Load() && time.Since(start) < finishGrace; {
		time.Sleep(5 * time.Millisecond)
	}
	if !running.Load() {
		pid = 0 // the number may be someone else's by now
	}
	sweep(pid, false)
	return 0
}

// receive reads what keeper.send wrote. It fails once ralph has gone.
func receive() (sig syscall.Signal, body string, rights []byte, ok bool) {
	header, rights := make([]byte, 5), make([]byte, syscall.CmsgSpace(3*4))
	n, rn, _, _, err := syscall.Recvmsg(0, header, rights, syscall.MSG_WAITALL)
	if err == syscall.EINTR {
		return receive()
	}
	if n < len(header) {
		return 0, "", nil, false
	}
	data := make([]byte, binary.BigEndian.Uint32(header[1:]))
	_, err = io.ReadFull(os.Stdin, data)
	return syscall.Signal(header[0]), string(data), rights[:rn], err == nil
}

// reap waits for pid, and any orphan that ends first. It gives the status as a shell would.
func reap(pid int) int {
	var status syscall.WaitStatus
	for got, err := 0, error(nil); got != pid && err != syscall.ECHILD; {
		got, err = syscall.Wait4(-1, &status, 0, nil)
	}
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// spawn starts the job in a request. A negative pid is an errno.
func spawn(request string, rights []byte) (pid int, j job) {
	attr := &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Setsid: true}}
	messages, _ := syscall.ParseSocketControlMessage(rights)
	fds, _ := syscall.ParseUnixRights(&messages[0])
	for _, fd := range fds {
		syscall.CloseOnExec(fd)
		defer syscall.Close(fd)
		attr.Files = append(attr.Files, uintptr(fd))
	}
	var argc int
	fields := strings.Split(request, "\x00")
	fmt.Sscan(fields[0], &argc, &j.stay, &j.delicate)
	attr.Dir, attr.Env = fields[2], fields[3+argc:]
	pid, err := syscall.ForkExec(fields[1], fields[3:3+argc], attr)
	if errno := syscall.EINVAL; err != nil {
		errors.As(err, &errno)
		return -int(errno), j
	}
	return pid, j
}

// sweep ends and reaps every descendant. If they were already asked to stop,
// they keep the longer grace. It gives up on one that it may not kill.
func sweep(group int, asked bool) {
	if group > 0 {
		defer syscall.Kill(-group, syscall.SIGKILL) // all that macOS can do about orphans
	}
	grace := sweepGrace
	if asked {
		grace = stopGrace
	}
	for start, gitAsked := time.Now(), false; time.Since(start) < grace+stopGrace; {
		if pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); err == syscall.ECHILD {
			return
		} else if pid > 0 {
			continue
		}
		switch waited := time.Since(start); {
		case !asked, !gitAsked && waited > gitGrace:
			asked, gitAsked = true, waited > gitGrace
			signalTree(os.Getpid(), children(), syscall.SIGTERM, !gitAsked)
		case waited > grace:
			signalTree(os.Getpid(), children(), syscall.SIGKILL, waited < gitGrace+sweepGrace)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

type child struct {
	pid   int
	isGit bool
}

// signalTree can spare git, which leaves a lock behind if signalled as it takes one.
func signalTree(parent int, tree map[int][]child, sig syscall.Signal, spareGit bool) {
	for _, c := range tree[parent] {
		if !c.isGit || !spareGit {
			syscall.Kill(c.pid, sig)
			signalTree(c.pid, tree, sig, spareGit)
		}
	}
}
