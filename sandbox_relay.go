package main

// A container with a network list has no network. A relay in it passes each
// connection over docker exec's stdio to the proxy on the host. Both ends use
// this file's framing, and so does assets/relay.js.
//
// A frame is a connection's number, a length, and that many bytes. A length of
// zero ends that direction.

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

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
	m := newMux(os.Stdout)
	go func() {
		for id := uint32(1); ; id++ {
			conn, err := listener.Accept()
			if err != nil {
				time.Sleep(100 * time.Millisecond) // It may be out of files until a link closes.
				continue
			}
			l := m.open(id)
			if l == nil {
				conn.Close()
				continue
			}
			go l.splice(l, conn.(*net.TCPConn))
		}
	}()
	m.receive(os.Stdin, nil)
	return 0
}

// A mux carries many links over one pair of pipes.
type mux struct {
	writing sync.Mutex
	w       io.Writer

	mu    sync.Mutex
	links map[uint32]*link
}

func newMux(w io.Writer) *mux { return &mux{w: w, links: map[uint32]*link{}} }

// open returns nil if there are too many links.
func (m *mux) open(id uint32) *link {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.links) >= maxLinks {
		return nil
	}
	m.links[id] = &link{mux: m, id: id, frames: make(chan []byte, 4), closed: make(chan struct{})}
	return m.links[id]
}

func (m *mux) find(id uint32) *link {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.links[id]
}

func (m *mux) closeLinks() {
	m.mu.Lock()
	links := slices.Collect(maps.Values(m.links))
	m.mu.Unlock()
	for _, l := range links {
		l.close()
	}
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
	defer m.closeLinks()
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
		if l := m.find(header.ID); l != nil {
			l.deliver(data)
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
	mux     *mux
	id      uint32
	frames  chan []byte // An empty frame is the end.
	unread  []byte
	closed  chan struct{}
	closing sync.Once
}

// deliver drops a link whose reader has stalled, because it holds up all the others.
func (l *link) deliver(frame []byte) {
	select {
	case l.frames <- frame:
	case <-l.closed:
	case <-time.After(30 * time.Second):
		l.close()
	}
}

func (l *link) Read(p []byte) (int, error) {
	if len(l.unread) == 0 {
		select {
		case l.unread = <-l.frames:
		case <-l.closed:
		}
	}
	n := copy(p, l.unread)
	l.unread = l.unread[n:]
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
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
	l.closing.Do(func() {
		l.mux.mu.Lock()
		delete(l.mux.links, l.id)
		l.mux.mu.Unlock()
		close(l.closed)
		l.mux.send(l.id, nil)
	})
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
	select {
	case <-received:
	case <-time.After(time.Minute):
	}
}
