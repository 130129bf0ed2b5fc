package main

// The network list. This proxy runs on the host, and decides on each connection
// that a container's relay passes to it.

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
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
	newMux(w).receive(r, p.handle)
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
	failure := errNotListed
	for _, address := range addresses {
		address = address.Unmap()
		// A wildcard must not be a way to this machine or its neighbours.
		_, listed := p.allows(address.String(), port)
		if !exactly && !listed && !isPublic(address) {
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

func isPublic(address netip.Addr) bool {
	carrierNAT := netip.MustParsePrefix("100.64.0.0/10")
	return address.IsGlobalUnicast() && !address.IsPrivate() && !carrierNAT.Contains(address)
}

type proxyRequest struct {
	host, port string
	tunnel     bool   // It is a CONNECT.
	head       string // what to send on, if it is not
}

func readProxyRequest(r *bufio.Reader) (proxyRequest, error) {
	opening, _ := r.ReadSlice('\n')
	match := re(requestLinePattern).FindStringSubmatch(string(opening))
	if match == nil {
		return proxyRequest{}, errors.New("this is no request for a proxy")
	}
	request := proxyRequest{
		host:   strings.Trim(strings.ToLower(match[2]), "[]."),
		port:   cmp.Or(match[3], "80"),
		tunnel: match[1] == "",
		head:   fmt.Sprintf("%s %s %s\r\nConnection: close\r\n", match[1], cmp.Or(match[4], "/"), match[5]),
	}
	for len(request.head) <= maxFrame {
		line, err := r.ReadSlice('\n')
		if err != nil {
			return proxyRequest{}, err
		}
		if !re(hopHeaderPattern).Match(line) {
			request.head += string(line)
		}
		if string(line) == "\r\n" || string(line) == "\n" {
			return request, nil
		}
	}
	return proxyRequest{}, errors.New("the headers are too long")
}

// handle serves one CONNECT, or one plain HTTP request.
func (p *proxy) handle(l *link) {
	const failure = "HTTP/1.1 %s\r\nConnection: close\r\n\r\n%v\n"
	defer l.close()
	r := bufio.NewReaderSize(l, 16<<10)
	request, err := readProxyRequest(r)
	if err != nil {
		fmt.Fprintf(l, failure, "400 Bad Request", err)
		return
	}
	conn, err := p.connect(request.host, request.port)
	switch {
	case errors.Is(err, errNotListed):
		p.refused(request.host)
		fmt.Fprintf(l, failure, "403 Forbidden", request.host+" is not on ralph's -network list")
	case err != nil:
		fmt.Fprintf(l, failure, "502 Bad Gateway", err)
	case request.tunnel:
		io.WriteString(l, "HTTP/1.1 200 Connection established\r\n\r\n")
		l.splice(r, conn)
	default:
		l.splice(io.MultiReader(strings.NewReader(request.head), r), conn)
	}
}
