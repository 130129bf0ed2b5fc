package main

// The one seam between the loop and where its commands run.

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A sandbox runs jobs. An error from run is the sandbox's, never the job's.
type sandbox interface {
	run(context.Context, job) (int, error)
	path(onHost string) string // as the agent sees it
	zone() *time.Location      // the time zone that its jobs see
	close() error
}

// A policy is all that a sandbox is told: what it may see, know and reach.
type policy struct {
	opts    *options
	repo    *repo
	dir     string   // where the agent works
	itemDir string   // a backlog item's folder, if any
	scratch string   // a folder of ralph's own on the host
	lists   []string // files that must be writable and come back, ignored or not
	logins  []login

	out     *printer
	refused func(host string) // told of each connection that the network list stops
}

// A login is what an agent needs in order to reach its model.
type login struct {
	variables []string // names, whose values come from ralph's environment
	ownEnv    []string // NAME=value; these arrive as a job's secrets, and may name an endpoint
	files     []loginFile
	hosts     []string
}

type loginFile struct{ onHost, belowHome string }

func (h *host) zone() *time.Location { return time.Local }

func (c *confinement) zone() *time.Location { return time.Local }

// openSandbox starts the sandbox that was asked for, and never another.
func openSandbox(ctx context.Context, p policy) (sandbox, error) {
	o := p.opts
	if o.sandbox == noSandbox {
		return &host{}, nil
	}
	if !installed(string(o.sandbox)) {
		return nil, fmt.Errorf("the sandbox needs the %s command\nhint: install it; -no-sandbox runs the agent unconfined", o.sandbox)
	}
	c, err := confine(p)
	if err != nil {
		return nil, err
	}
	p.repo.guarded = true
	if o.sandbox == spriteSandbox {
		return openSprite(ctx, c)
	}
	return openDocker(ctx, c)
}

// host is no sandbox at all.
type host struct{ staying *keeper }

func (h *host) run(ctx context.Context, j job) (status int, err error) {
	if !j.stay {
		return execute(ctx, j)
	}
	if h.staying, err = takeKeeper(); err != nil {
		return 0, err
	}
	return h.staying.run(ctx, j)
}

func (h *host) path(onHost string) string { return onHost }

func (h *host) close() error {
	if h.staying != nil {
		h.staying.close()
	}
	return nil
}

// A confinement is what both sandboxes let in, and how both run a job.
type confinement struct {
	policy
	name, nonce string
	env         []string // NAME=value
	secrets     []string
	files       []string // logins, below HOME
	hosts       []string // nil if the network is all or none
	lists       []string // files that must be writable and come back, ignored or not
}

func newNonce() string { return fmt.Sprintf("ralph-%016x", rand.Uint64()) }

func confine(w policy) (*confinement, error) {
	o, lists := w.opts, w.lists
	c := &confinement{policy: w, name: fmt.Sprintf("ralph-%d-%08x", os.Getpid(), rand.Uint32()), nonce: newNonce()}
	c.admitLogins()
	for _, role := range []string{"AUTHOR", "COMMITTER"} {
		ident, _ := w.repo.git("var", "GIT_"+role+"_IDENT")
		if m := re(`^(.*) <(.*)>`).FindStringSubmatch(ident); m != nil {
			c.env = append(c.env, "GIT_"+role+"_NAME="+m[1], "GIT_"+role+"_EMAIL="+m[2])
		}
	}
	c.env = append(c.env, "GIT_CONFIG_PARAMETERS='gc.auto=0' 'maintenance.auto=false' 'commit.gpgsign=false'")
	c.hosts = append(commas(strings.ToLower(o.network)), c.hosts...)
	if o.network == "all" || o.network == "none" {
		c.hosts = nil
	}
	for _, diary := range append(diaries, ".ralph/progress.txt", ".ralph/init.sh") {
		c.lists = append(c.lists, filepath.Join(w.dir, diary), filepath.Join(w.repo.top, diary))
	}
	for _, list := range lists {
		if _, ok := within(w.repo.top, list); ok {
			c.lists = append(c.lists, list, filepath.Join(filepath.Dir(list), "progress.txt"))
		} else if _, ok := within(w.itemDir, list); !ok && exists(list) {
			return nil, fmt.Errorf("the task list %s is outside the project, where the sandbox cannot reach\nhint: move it in", list)
		}
	}
	return c, nil
}

// admitLogins lets in -env, and the agents' variables, files and hosts. Those
// hosts include any custom endpoint that the variables or files name.
func (c *confinement) admitLogins() {
	const endpoint = `(?im)^[^#\n]*?(?:base_?|amp_)url\W+http(s?)://(?:[^/\s@]*@)?([\w.-]+)(:\d+)?`
	names, settings := slices.Clone(c.opts.env), ""
	for _, a := range c.logins {
		names, c.hosts = append(names, a.variables...), append(c.hosts, a.hosts...)
		for _, f := range a.files {
			file := f.belowHome
			if text, err := readText(expandHome("~/" + file)); err == nil && !slices.Contains(c.files, file) {
				c.files, settings = append(c.files, file), settings+text+"\n"
			}
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		value, isSet := os.LookupEnv(name)
		if isSet {
			c.env = append(c.env, name+"="+value)
		} else if slices.Contains(c.opts.env, name) {
			c.out.warn("-env %s is not set", name)
		}
		if len(value) >= 8 && re(`(?i)key|token|secret|pass|credential`).MatchString(name) {
			c.secrets = append(c.secrets, value)
		}
	}
	for _, m := range re(endpoint).FindAllStringSubmatch(settings+strings.Join(c.env, "\n"), -1) {
		c.hosts = append(c.hosts, m[2]+cmp.Or(m[3], either(m[1] != "", ":443", ":80")))
	}
}

// inside is the argv for assets/inside.sh.
func (c *confinement) inside(hostname, mode string, argv ...string) []string {
	return append([]string{"sh", "-c", embedded("inside.sh"), c.nonce, hostname, mode}, argv...)
}

var signalNames = map[syscall.Signal]string{syscall.SIGTERM: "TERM", syscall.SIGKILL: "KILL", syscall.SIGSTOP: "STOP", syscall.SIGCONT: "CONT"}

// hide keeps secrets that a job prints out of the logs, unless one straddles two writes.
func (c *confinement) hide(w io.Writer) io.Writer {
	return sink(func(p []byte) {
		for _, secret := range c.secrets {
			p = bytes.ReplaceAll(p, []byte(secret), []byte("[hidden]"))
		}
		if w != nil {
			w.Write(p)
		}
	})
}

// verdict takes a job's stderr, less the line with its status. That is -1 until it comes.
func (c *confinement) verdict(stderr io.Writer, status *int) *lineWriter {
	*status, stderr = -1, c.hide(stderr)
	return &lineWriter{max: 64 << 10, each: func(line []byte, _ int) {
		if number, ok := bytes.CutPrefix(line, []byte(c.nonce+" ")); ok {
			*status, _ = strconv.Atoi(string(number))
		} else if len(line) > 0 {
			stderr.Write(append(slices.Clip(line), '\n'))
		}
	}}
}

// trusted refuses a file that a sandboxed agent could have pointed at the host's own.
func trusted(o *options, path string, writable ...string) error {
	real, err := filepath.EvalSymlinks(path)
	for _, dir := range writable {
		_, exposed := within(dir, absolute(path))
		if _, stays := within(dir, absolute(real)); err == nil && o.sandbox != noSandbox && exposed && !stays {
			return fmt.Errorf("%s is a link that leads out of the sandbox\nhint: if it is yours, name the file that it points to", relative(path))
		}
	}
	return nil
}
