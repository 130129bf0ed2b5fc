package main

// The network list. The container has no network; a relay in it passes each
// connection over docker exec's stdio to this proxy, which decides on the host.
//
// A frame is a connection's number, a length, and that many bytes. A length of
// zero ends that direction.
//
// Package net is not used: it would make a plain go build link to the C
// library, which the container may lack, and add a tenth to the binary.

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	relayAddress = "127.0.0.1:3128"
	maxFrame     = 64 << 10
	maxLinks     = 128

	// Its groups are the method, unless it is CONNECT, then host, port, path and version.
	requestLine = `^(?:CONNECT |([A-Z]+) http://)(\w[\w.-]{0,252}|\[[\da-f:.]+\])(?::(\d+))?(/\S*)? (HTTP/1\.\d)\r?\n$`
)

// A mux carries many links over one pair of pipes.
type mux struct {
	writing sync.Mutex
	w       io.Writer
	mu      sync.Mutex
	links   map[uint32]*link
}

type link struct {
	m    *mux
	id   uint32
	in   chan []byte // nil is the end
	rest []byte
	gone chan struct{}
	once sync.Once
}

func (m *mux) open(id uint32) *link {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.links) >= maxLinks {
		return nil
	}
	m.links[id] = &link{m: m, id: id, in: make(chan []byte, 4), gone: make(chan struct{})}
	return m.links[id]
}

func (m *mux) send(id uint32, data []byte) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	_, err := m.w.Write(append(binary.BigEndian.AppendUint64(nil, uint64(id)<<32|uint64(len(data))), data...))
	return err
}

// receive hands frames to their links until r ends or breaks the rules. accept,
// if set, takes links that the other side opens.
func (m *mux) receive(r io.Reader, accept func(*link)) {
	var head struct{ ID, Size uint32 }
	for binary.Read(r, binary.BigEndian, &head) == nil && head.Size <= maxFrame {
		data := make([]byte, head.Size)
		if _, err := io.ReadFull(r, data); err != nil {
			break
		}
		m.mu.Lock()
		l := m.links[head.ID]
		m.mu.Unlock()
		if l == nil && accept != nil && len(data) > 0 {
			if l = m.open(head.ID); l != nil {
				go accept(l)
			} else {
				m.send(head.ID, nil)
			}
		}
		if l != nil {
			select {
			case l.in <- data:
			case <-l.gone:
			case <-time.After(30 * time.Second): // it holds up all the others
				l.close()
			}
		}
	}
	m.mu.Lock()
	links := slices.Collect(maps.Values(m.links))
	m.mu.Unlock()
	for _, l := range links {
		l.close()
	}
}

func (l *link) Read(p []byte) (int, error) {
	if len(l.rest) == 0 {
		select {
		case l.rest = <-l.in:
		case <-l.gone:
		}
	}
	n := copy(p, l.rest)
	l.rest = l.rest[n:]
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (l *link) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, maxFrame) {
		if err := l.m.send(l.id, part); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (l *link) close() {
	l.once.Do(func() {
		l.m.mu.Lock()
		delete(l.m.links, l.id)
		l.m.mu.Unlock()
		close(l.gone)
		l.m.send(l.id, nil)
	})
}

// splice joins a link, read through from, to a connection until both are done.
func (l *link) splice(from io.Reader, conn *os.File) {
	defer conn.Close()
	defer l.close()
	received := make(chan struct{})
	go func() {
		defer close(received)
		io.Copy(conn, from)
		if raw, err := conn.SyscallConn(); err == nil {
			raw.Control(func(fd uintptr) { syscall.Shutdown(int(fd), syscall.SHUT_WR) })
		}
		conn.SetReadDeadline(time.Now().Add(time.Minute)) // for a peer that never closes
	}()
	io.Copy(l, conn)
	l.m.send(l.id, nil)
	select {
	case <-received:
	case <-time.After(time.Minute):
	}
}

// socket makes a TCP socket, and an address in the form that suits it.
func socket(to netip.AddrPort) (fd int, address syscall.Sockaddr, err error) {
	family, address := syscall.AF_INET6, &syscall.SockaddrInet6{Port: int(to.Port()), Addr: to.Addr().As16()}
	if to.Addr().Is4() {
		family, address = syscall.AF_INET, &syscall.SockaddrInet4{Port: int(to.Port()), Addr: to.Addr().As4()}
	}
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err = syscall.Socket(family, syscall.SOCK_STREAM, 0)
	syscall.CloseOnExec(fd)
	return fd, address, err
}

func connection(fd int) *os.File {
	syscall.SetNonblock(fd, true)
	syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_NODELAY, 1)
	return os.NewFile(uintptr(fd), "connection")
}

func dial(to netip.AddrPort) (*os.File, error) {
	fd, address, err := socket(to)
	if err != nil {
		return nil, err
	}
	conn := connection(fd)
	raw, _ := conn.SyscallConn()
	conn.SetWriteDeadline(time.Now().Add(10 * time.Second))
	late := raw.Write(func(fd uintptr) bool {
		err = syscall.Connect(int(fd), address)
		return err != syscall.EINPROGRESS && err != syscall.EALREADY
	})
	conn.SetWriteDeadline(time.Time{})
	if late != nil || err != nil && err != syscall.EISCONN {
		conn.Close()
		return nil, cmp.Or(late, err)
	}
	return conn, nil
}

// addresses asks the system's resolver.
func addresses(host string) (found []netip.Addr) {
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{ip.Unmap()}
	}
	argv := []string{"getent", "ahosts", host}
	if runtime.GOOS == "darwin" {
		argv = []string{"dscacheutil", "-q", "host", "-a", "name", host}
	}
	out, _ := capture(context.Background(), argv...)
	for _, word := range strings.Fields(out) {
		if ip, err := netip.ParseAddr(word); err == nil && !slices.Contains(found, ip.Unmap()) {
			found = append(found, ip.Unmap())
		}
	}
	return found
}

// relay is the main of the part that runs in the container.
func relay() int {
	listener, address, err := socket(netip.MustParseAddrPort(relayAddress))
	if err := cmp.Or(err, syscall.Bind(listener, address), syscall.Listen(listener, maxLinks)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	fmt.Println()
	m := &mux{w: os.Stdout, links: map[uint32]*link{}}
	go func() {
		for id := uint32(1); ; id++ {
			if fd, _, err := syscall.Accept(listener); err != nil {
				time.Sleep(100 * time.Millisecond)
			} else if l := m.open(id); l == nil {
				syscall.Close(fd)
			} else {
				go l.splice(l, connection(fd))
			}
		}
	}()
	m.receive(bufio.NewReader(os.Stdin), nil)
	return 0
}

type proxy struct {
	hosts   []string
	refused func(host string)
	dead    atomic.Bool
}

func (p *proxy) serve(r io.Reader, w io.WriteCloser) {
	(&mux{w: w, links: map[uint32]*link{}}).receive(bufio.NewReader(r), p.handle)
	p.dead.Store(true)
	w.Close()
}

// allows tells whether the list has a host, and whether by its very name.
func (p *proxy) allows(host, port string) (allowed, exactly bool) {
	for _, entry := range p.hosts {
		name := strings.Trim(strings.TrimSuffix(entry, ":"+port), "[]") // with another port it matches nothing
		suffix, wild := strings.CutPrefix(name, "*")
		exactly = exactly || name == host
		allowed = allowed || exactly || wild && strings.HasSuffix(host, suffix)
	}
	return allowed, exactly
}

var errRefused = errors.New("refused")

func (p *proxy) connect(host, port string) (conn *os.File, err error) {
	allowed, exactly := p.allows(host, port)
	number, err := strconv.ParseUint(port, 10, 16)
	if !allowed || err != nil {
		return nil, errRefused
	}
	err = fmt.Errorf("cannot find the address of %s", host)
	for _, ip := range addresses(host) {
		// A wildcard must not be a way to this machine or its neighbours.
		public := ip.IsGlobalUnicast() && !ip.IsPrivate() && !netip.MustParsePrefix("100.64.0.0/10").Contains(ip)
		if _, listed := p.allows(ip.String(), port); !exactly && !listed && !public {
			err = errRefused
		} else if conn, err = dial(netip.AddrPortFrom(ip, uint16(number))); err == nil {
			break
		}
	}
	return conn, err
}

// handle serves one CONNECT, or one plain HTTP request.
func (p *proxy) handle(l *link) {
	defer l.close()
	r := bufio.NewReaderSize(l, 16<<10)
	opening, _ := r.ReadSlice('\n')
	m := re(requestLine).FindStringSubmatch(string(opening))
	if m == nil {
		io.WriteString(l, "HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")
		return
	}
	method, host, port := m[1], strings.Trim(strings.ToLower(m[2]), "[]."), cmp.Or(m[3], "80")
	request := fmt.Sprintf("%s %s %s\r\nConnection: close\r\n", method, cmp.Or(m[4], "/"), m[5])
	for line := ""; line != "\r\n" && line != "\n"; {
		slice, err := r.ReadSlice('\n')
		if err != nil || len(request) > maxFrame {
			return
		}
		line = string(slice)
		request += when(!re(`(?i)^(proxy-|connection:)`).MatchString(line), line)
	}
	switch conn, err := p.connect(host, port); {
	case err == errRefused:
		p.refused(host)
		fmt.Fprintf(l, "HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n%s is not on ralph's -network list\n", host)
	case err != nil:
		fmt.Fprintf(l, "HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\n\r\n%v\n", err)
	case method == "":
		io.WriteString(l, "HTTP/1.1 200 Connection established\r\n\r\n")
		l.splice(r, conn)
	default:
		l.splice(io.MultiReader(strings.NewReader(request), r), conn)
	}
}
