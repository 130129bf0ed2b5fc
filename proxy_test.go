package main

// The network list's proxy, driven through its pipes. Every server is the test's own.

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

func proxyFrame(id uint32, text string) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(id)<<32|uint64(len(text))), text...)
}

// A proxyOutput collects what a proxy sends to its relay.
type proxyOutput struct {
	mu   sync.Mutex
	data []byte
}

func (o *proxyOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.data = append(o.data, p...)
	return len(p), nil
}

func (o *proxyOutput) Close() error { return nil }

func (o *proxyOutput) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.data)
}

func (o *proxyOutput) await(t *testing.T, text string) {
	t.Helper()
	for start := time.Now(); !strings.Contains(o.String(), text); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("no %q in %q", text, o)
		}
	}
}

func startProxy(t *testing.T, hosts ...string) (io.Writer, *proxyOutput) {
	r, w := io.Pipe()
	t.Cleanup(func() { w.Close() })
	out := &proxyOutput{}
	p := &proxy{hosts: hosts, refused: func(string) {}}
	go p.serve(r, out)
	return w, out
}

func TestHostList(t *testing.T) {
	p := &proxy{hosts: []string{"a.test", "*.b.test", "c.test:8443", "[::1]:80"}}
	for _, c := range []struct {
		host, port       string
		allowed, exactly bool
	}{
		{"a.test", "22", true, true},
		{"x.a.test", "443", false, false},
		{"x.y.b.test", "443", true, false},
		{"b.test", "443", false, false},
		{"xb.test", "443", false, false},
		{"c.test", "8443", true, true},
		{"c.test", "443", false, false},
		{"::1", "80", true, true},
	} {
		if allowed, exactly := p.allows(c.host, c.port); allowed != c.allowed || exactly != c.exactly {
			t.Errorf("got %v and %v for %+v", allowed, exactly, c)
		}
	}
}

func TestProxyResolvesListedNames(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { io.Copy(w, r.Body) }))
	defer server.Close()
	in, out := startProxy(t, "localhost")
	url := strings.Replace(server.URL, "127.0.0.1", "localhost", 1)
	request := "POST " + url + "/ HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\n\r\necho"

	in.Write(proxyFrame(1, request))
	out.await(t, "\r\n\r\necho")

	server.Close()
	in.Write(proxyFrame(2, request))
	out.await(t, "502 Bad Gateway")
}

func TestWildcardsDoNotReachThisMachine(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	in, out := startProxy(t, "*.0.0.1")
	in.Write(proxyFrame(1, "GET "+server.URL+"/ HTTP/1.1\r\n\r\n"))
	out.await(t, "403 Forbidden")
}

// FuzzProxy has an empty list, so nothing is ever dialled.
func FuzzProxy(f *testing.F) {
	f.Add(append(proxyFrame(1, "CONNECT a.test:443 HTTP/1.1\r\nHost: a\r\n\r\n"), proxyFrame(1, "")...))
	f.Add(append(proxyFrame(2, "GET http://a.test/ HTTP/1.1\r\n"), proxyFrame(3, "x")...))
	f.Add([]byte{0, 0, 0, 1, 255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, data []byte) {
		out := &proxyOutput{}
		p := &proxy{refused: func(string) {}}
		p.serve(bytes.NewReader(data), out)
		if !p.dead.Load() {
			t.Error("the proxy outlived its pipe")
		}
		sent := out.String()
		if strings.Contains(sent, "HTTP/1.1 200") || strings.Contains(sent, "HTTP/1.1 502") {
			t.Errorf("it dialled: %q", sent)
		}
		for rest := []byte(sent); len(rest) > 0; {
			size := int(binary.BigEndian.Uint32(rest[4:]))
			if size > min(64<<10, len(rest)-8) {
				t.Fatalf("a frame of %d bytes in %q", size, sent)
			}
			rest = rest[8+size:]
		}
	})
}
