package main

// Every command runs under a keeper: ralph started again, in a session of its
// own, holding one end of a socket. It ends whatever a command leaves behind,
// and everything once the socket closes, as it does even after kill -9.
//
// First comes ralph's end of the socket, then the keeper's, and then how a tree of processes is ended.

import (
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
	closesWithin(signalled, whenAsked.kill+killPatience) // A frozen sandbox takes no signals.
	if isClosed(ended) {
		return
	}
	k.send(syscall.SIGKILL, "")               // This is for a sandbox's client that has not noticed.
	if !closesWithin(ended, whenAsked.kill) { // Another user's process, or one stuck in the kernel, cannot be killed.
		syscall.Shutdown(int(k.conn.Fd()), syscall.SHUT_RDWR)
	}
}

// drain copies a command's output to w, and returns a func that waits for its end.
// Once the command has ended, a stranger that still holds the pipe gets a second in
// all. The time that w takes does not count, or a slow reader would lose output.
func drain(r *os.File, w io.Writer, ended chan struct{}) (wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		buf := make([]byte, 64<<10)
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

// keep is the keeper's main. Its stdin is the socket, on which it answers a request with a pid, and later a status.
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
		case sig == syscall.SIGINT:
			// This returns only when git's hooks have had their time, so that no later signal can cut that short.
			current.asked.Store(true)
			current.tree.interrupt()
		case sig != 0:
			signalAll(current.processes(), sig)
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
		c.follower = &follower{mark: fmt.Sprintf("RALPH_CMD_%d=%d", os.Getpid(), time.Now().UnixNano())}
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
	go func() {
		for c.follower != nil && !closesWithin(c.ended, 500*time.Millisecond) {
			c.follower.look(nil)
		}
	}()
	go c.wait()
	return c
}

// processes lists the command and all that it has started.
func (c *keptCmd) processes() []process {
	if c.follower != nil {
		return c.follower.look(pidsWithVariable(c.follower.mark))
	}
	return withDescendants(processes(), isOurChild)
}

func isOurChild(p process) bool { return p.parent == os.Getpid() }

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
		closesWithin(c.ended, finishGrace)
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

// An escalation is how long after SIGINT the other two signals come.
type escalation struct{ term, kill time.Duration }

var (
	whenAsked = escalation{3500 * time.Millisecond, 5 * time.Second}       // for a command that is asked to stop
	whenLeft  = escalation{200 * time.Millisecond, 400 * time.Millisecond} // for what is left behind
)

const (
	gitGrace     = time.Second     // for git to end by itself, since a signal can make it leave a lock
	hookGrace    = 3 * time.Second // for a hook to tidy up after SIGINT
	killPatience = 3 * time.Second // for SIGKILL to work
)

// A process is a live one. Zombies are not listed.
type process struct {
	pid, parent, session int
	started              string
	isGit                bool
	ignoresInterrupt     bool
}

func (p process) isIn(list []process) bool {
	return slices.ContainsFunc(list, func(q process) bool { return p.pid == q.pid && p.started == q.started })
}

// withDescendants gives the roots among all and their descendants, parents first.
func withDescendants(all []process, isRoot func(process) bool) []process {
	children := map[int][]process{}
	var found []process
	for _, p := range all {
		if isRoot(p) {
			found = append(found, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
	}
	return found
}

func signalAll(list []process, sig syscall.Signal) {
	for _, p := range list {
		syscall.Kill(p.pid, sig)
	}
}

// A processTree is a set of processes that are ended together.
type processTree struct {
	list        func() []process
	interrupted sync.Once
}

// end interrupts the tree, and then ends what is left. It reports whether all are gone.
func (t *processTree) end(after escalation) bool {
	if len(t.list()) == 0 {
		return true
	}
	t.interrupt()
	// There is no use in waiting for what a shell has put in the background, which ignores SIGINT.
	waitUntil(after.term, func() bool {
		return !slices.ContainsFunc(t.list(), func(p process) bool { return !p.ignoresInterrupt })
	})
	signalAll(t.list(), syscall.SIGTERM)
	if waitUntil(after.kill-after.term, func() bool { return len(t.list()) == 0 }) {
		return true
	}
	return waitUntil(killPatience, func() bool {
		left := t.list()
		signalAll(left, syscall.SIGKILL)
		return len(left) == 0
	})
}

// interrupt sends each process one SIGINT, since a second would cut its tidying short.
//
// Git and its hooks go first, while the rest stand still. A hook may have put the
// user's edits aside, and an interrupted agent would kill it before they were back.
func (t *processTree) interrupt() {
	t.interrupted.Do(func() {
		var gits []process
		listGits := func() []process {
			gits = withDescendants(t.list(), func(p process) bool { return p.isGit || p.isIn(gits) })
			return gits
		}
		rest := freeze(func() []process {
			all := t.list()
			gits = withDescendants(all, func(p process) bool { return p.isGit })
			return slices.DeleteFunc(all, func(p process) bool { return p.isIn(gits) })
		})
		gitsAreGone := func() bool { return len(listGits()) == 0 }
		signalAll(gits, syscall.SIGCONT) // One may have become git just as it was frozen.
		if len(gits) > 0 && !waitUntil(gitGrace, gitsAreGone) {
			interruptFrozen(freeze(listGits))
			waitUntil(hookGrace, gitsAreGone)
		}
		interruptFrozen(slices.DeleteFunc(rest, func(p process) bool { return p.isIn(gits) }))
	})
}

// freeze stops the listed processes until no new one appears, so that none can
// start after the list is made and miss the signal that follows.
func freeze(list func() []process) []process {
	var frozen []process
	for range 10 { // One that we may not stop can go on forking.
		fresh := slices.DeleteFunc(slices.Clone(list()), func(p process) bool { return p.isIn(frozen) })
		if len(fresh) == 0 {
			break
		}
		signalAll(fresh, syscall.SIGSTOP)
		frozen = append(frozen, fresh...)
	}
	return frozen
}

// interruptFrozen wakes children before parents, so that no shell sees a stopped child.
func interruptFrozen(frozen []process) {
	signalAll(frozen, syscall.SIGINT)
	slices.Reverse(frozen)
	signalAll(frozen, syscall.SIGCONT)
}

// waitUntil polls ever more slowly, and reports whether done held within the limit.
func waitUntil(limit time.Duration, done func() bool) bool {
	start := time.Now()
	for !done() {
		waited := time.Since(start)
		if waited > limit {
			return false
		}
		time.Sleep(min(2*time.Millisecond+waited/4, 50*time.Millisecond))
	}
	return true
}
