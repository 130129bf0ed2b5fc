package main

// The network list. A container that has one has no network. A relay in it passes each
// connection over docker exec's stdio to a proxy on the host, which decides on it.

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// The groups of requestLinePattern are the method, unless it is CONNECT, then host, port, path and version.
	requestLinePattern = `^(?:CONNECT |([A-Z]+) http://)` +
		`(\w[\w.-]{0,252}|\[[\da-f:.]+\])(?::(\d+))?(/\S*)? (HTTP/1\.\d)\r?\n$`

	hopHeaderPattern = `(?i)^(proxy-|connection:)`
)

var errNotListed = errors.New("not on the network list")

type proxy struct {
	hosts   []string
	refused func(host string)
	dead    atomic.Bool
}

func (p *proxy) serve(r io.Reader, w io.WriteCloser) {
	(&mux{w: w}).receive(r, p.handle)
	p.dead.Store(true)
	w.Close()
}

// allows tells whether the list has a host, and whether by its very name.
func (p *proxy) allows(host, port string) (allowed, exactly bool) {
	for _, entry := range p.hosts {
		// An entry with another port keeps it, and so matches nothing.
		name := strings.Trim(strings.TrimSuffix(entry, ":"+port), "[]")
		if name == host {
			return true, true
		}
		if suffix, wild := strings.CutPrefix(name, "*"); wild && strings.HasSuffix(host, suffix) {
			allowed = true
		}
	}
	return allowed, false
}

// connect dials the very address that it has checked, so that a second lookup cannot give another.
func (p *proxy) connect(host, port string) (*net.TCPConn, error) {
	allowed, exactly := p.allows(host, port)
	if !allowed {
		return nil, errNotListed
	}
	addresses, err := net.DefaultResolver.LookupNetIP(context.Background(), "ip", host)
	if err != nil {
		return nil, fmt.Errorf("cannot find the address of %s", host)
	}
	carrierNAT := netip.MustParsePrefix("100.64.0.0/10")
	failure := errNotListed
	for _, address := range addresses {
		address = address.Unmap()
		// A wildcard must not be a way to this machine or its neighbours.
		_, listed := p.allows(address.String(), port)
		isPublic := address.IsGlobalUnicast() && !address.IsPrivate() && !carrierNAT.Contains(address)
		if !exactly && !listed && !isPublic {
			continue
		}
		conn, err := net.DialTimeout("tcp", net.JoinHostPort(address.String(), port), 10*time.Second)
		if err == nil {
			return conn.(*net.TCPConn), nil
		}
		failure = err
	}
	return nil, failure
}

// handle serves one CONNECT, or one plain HTTP request.
func (p *proxy) handle(l *link) {
	const failure = "HTTP/1.1 %s\r\nConnection: close\r\n\r\n%v\n"
	defer l.close()
	r := bufio.NewReaderSize(l.in, 16<<10)
	opening, _ := r.ReadSlice('\n')
	match := re(requestLinePattern).FindStringSubmatch(string(opening))
	if match == nil {
		fmt.Fprintf(l, failure, "400 Bad Request", "this is no request for a proxy")
		return
	}
	method := match[1]
	host := strings.Trim(strings.ToLower(match[2]), "[].")
	head := fmt.Sprintf("%s %s %s\r\nConnection: close\r\n", method, cmp.Or(match[4], "/"), match[5])
	for isLast := false; !isLast; {
		line, err := r.ReadSlice('\n')
		if err != nil || len(head) > maxFrame {
			fmt.Fprintf(l, failure, "400 Bad Request", "the headers are cut short or too long")
			return
		}
		if !re(hopHeaderPattern).Match(line) {
			head += string(line)
		}
		isLast = string(line) == "\r\n" || string(line) == "\n"
	}

	conn, err := p.connect(host, cmp.Or(match[3], "80"))
	switch {
	case errors.Is(err, errNotListed):
		p.refused(host)
		fmt.Fprintf(l, failure, "403 Forbidden", host+" is not on ralph's -network list")
	case err != nil:
		fmt.Fprintf(l, failure, "502 Bad Gateway", err)
	case method == "":
		io.WriteString(l, "HTTP/1.1 200 Connection established\r\n\r\n")
		l.splice(r, conn)
	default:
		l.splice(io.MultiReader(strings.NewReader(head), r), conn)
	}
}

const (
	relayAddress = "127.0.0.1:3128"
	maxFrame     = 64 << 10
	maxLinks     = 128
)

// relay is the main of the part that runs in the container.
func relay() int {
	listener, err := net.Listen("tcp4", relayAddress)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	fmt.Println() // This tells the host that the relay is listening.
	m := &mux{w: os.Stdout}
	go func() {
		for id := uint32(1); ; id++ {
			conn, err := listener.Accept()
			if err != nil {
				time.Sleep(100 * time.Millisecond) // It may be out of files until a link closes.
				continue
			}
			if l := m.open(id); l != nil {
				go l.splice(l.in, conn.(*net.TCPConn))
			} else {
				conn.Close()
			}
		}
	}()
	m.receive(os.Stdin, nil)
	return 0
}

// A mux carries many links over one pair of pipes, in frames that assets/relay.js also speaks. A frame
// is a link's number, a length, and that many bytes. A length of zero ends that direction.
type mux struct {
	writing sync.Mutex
	w       io.Writer
	links   sync.Map     // a number to its *link
	count   atomic.Int32 // of links
}

// open returns nil if there are too many links. Only one goroutine calls it.
func (m *mux) open(id uint32) *link {
	if m.count.Load() >= maxLinks {
		return nil
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil
	}
	l := &link{mux: m, id: id, in: r, feed: w}
	m.count.Add(1)
	m.links.Store(id, l)
	return l
}

func (m *mux) send(id uint32, data []byte) error {
	frame := binary.BigEndian.AppendUint32(nil, id)
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(data)))
	m.writing.Lock()
	defer m.writing.Unlock()
	_, err := m.w.Write(append(frame, data...))
	return err
}

// receive hands frames to their links until the pipe ends or breaks the rules.
// accept, if it is set, takes the links that the other side opens.
func (m *mux) receive(pipe io.Reader, accept func(*link)) {
	defer func() {
		for _, l := range m.links.Range {
			l.(*link).close()
		}
	}()
	r := bufio.NewReader(pipe)
	for {
		var header struct{ ID, Size uint32 }
		if err := binary.Read(r, binary.BigEndian, &header); err != nil || header.Size > maxFrame {
			return
		}
		data := make([]byte, header.Size)
		if _, err := io.ReadFull(r, data); err != nil {
			return
		}
		if l, ok := m.links.Load(header.ID); ok {
			l.(*link).deliver(data)
			continue
		}
		if accept == nil || len(data) == 0 {
			continue
		}
		l := m.open(header.ID)
		if l == nil {
			m.send(header.ID, nil)
			continue
		}
		go accept(l)
		l.deliver(data)
	}
}

// A link is one connection within a mux.
type link struct {
	mux  *mux
	id   uint32
	in   *os.File // It gives what the other side has sent.
	feed *os.File // It is the other end of that pipe.
}

// deliver drops a link whose reader has stalled, because it holds up all the others.
func (l *link) deliver(frame []byte) {
	l.feed.SetWriteDeadline(time.Now().Add(30 * time.Second))
	if len(frame) == 0 {
		l.feed.Close()
	} else if _, err := l.feed.Write(frame); err != nil {
		l.close()
	}
}

func (l *link) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, maxFrame) {
		if err := l.mux.send(l.id, part); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (l *link) close() {
	if l.mux.links.CompareAndDelete(l.id, l) {
		l.mux.count.Add(-1)
		closeFiles([]*os.File{l.in, l.feed})
		l.mux.send(l.id, nil)
	}
}

// splice joins a link, which it reads through from, to a connection. Once one
// direction has ended, the other gets a minute, since some peers never close.
func (l *link) splice(from io.Reader, conn *net.TCPConn) {
	defer conn.Close()
	defer l.close()
	received := make(chan struct{})
	go func() {
		defer close(received)
		io.Copy(conn, from)
		conn.CloseWrite()
		conn.SetReadDeadline(time.Now().Add(time.Minute))
	}()
	io.Copy(l, conn)
	l.mux.send(l.id, nil)
	closesWithin(received, time.Minute)
}
