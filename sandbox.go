package main

// The one seam between the loop and where its commands run.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// A sandbox runs commands. An error from run is the sandbox's, never the command's.
type sandbox interface {
	run(context.Context, cmd) (int, error)
	path(onHost string) string // as the agent sees it
	zone() *time.Location      // the time zone that its commands see
	close() error
}

// A policy is all that a sandbox is told: what it may see, know and reach.
type policy struct {
	opts    sandboxOptions
	pushes  bool // ralph will push the work.
	repo    *repo
	dir     string   // where the agent works
	itemDir string   // a backlog item's folder, if any
	scratch string   // a folder of ralph's own on the host
	lists   []string // files that must be writable and come back, ignored or not
	diaries []string // the names of the agent's notes, which come back too
	logins  []login

	say     func(format string, args ...any)
	warn    func(string)      // It gives each warning once.
	refused func(host string) // told of each connection that the network list stops
}

// A login is what an agent needs in order to reach its model.
type login struct {
	variables []string          // names, whose values come from ralph's environment
	ownEnv    []string          // NAME=value; these arrive as a command's secrets, and may name an endpoint
	files     map[string]string // by path below the home folder, where each is on the host
	hosts     []string
	home      []string // what it writes in the home folder
}

// openSandbox starts the sandbox that was asked for, and never another. ctx must
// last as long as the run, because its end tells the sandbox that ralph is stopping.
func openSandbox(ctx context.Context, p policy) (sandbox, error) {
	if p.opts.isFenced {
		return openFence(p)
	}
	if p.opts.sandbox == noSandbox {
		return &host{}, nil
	}
	if err := requireSandboxCommand(p.opts.sandbox); err != nil {
		return nil, err
	}
	p.repo.guarded = true
	if p.pushes || p.itemDir != "" {
		if err := checkPushNeedsNoHook(p.repo); err != nil {
			return nil, err
		}
	}
	if p.opts.sandbox == spriteSandbox {
		return openSprite(ctx, p)
	}
	return openDocker(ctx, p)
}

func requireSandboxCommand(kind sandboxKind) error {
	if installed(string(kind)) {
		return nil
	}
	if kind == dockerSandbox && installed("podman") {
		return errPodman
	}
	return fmt.Errorf("the sandbox needs the %s command\nhint: install it; -no-sandbox runs the agent unconfined", kind)
}

// newSandboxName names a container or a VM. doctor reads the process id from it.
func newSandboxName() string { return fmt.Sprintf("ralph-%d-%08x", os.Getpid(), rand.Uint32()) }

// parseZone reads what date +%z prints.
func parseZone(offset string) (*time.Location, error) {
	t, err := time.ParseInLocation("-0700", offset, time.UTC)
	if err != nil {
		return nil, fmt.Errorf("date gives the time zone as %q", clip(offset, 40))
	}
	return t.Location(), nil
}

// host is this machine, with or without the fence.
type host struct {
	writable []string // nil without the fence
	env      []string // for each command in the fence
	warn     func(string)
	staying  *keeper // It holds what -setup has left running.
}

func (h *host) run(ctx context.Context, c cmd) (status int, err error) {
	// Each command gets new rules, because a rule does not follow a file that has been replaced.
	if h.writable != nil {
		if c.ruleset, err = newRuleset(append(hiddenFolders(), h.writable...)); err != nil {
			return 0, err
		}
		defer c.ruleset.Close()
		c.env = slices.Concat(h.env, c.env)
	}
	if !c.stay {
		return execute(ctx, c)
	}
	if h.staying, err = takeKeeper(); err != nil {
		return 0, err
	}
	return h.staying.run(ctx, c)
}

func (h *host) path(onHost string) string { return onHost }

func (h *host) zone() *time.Location { return time.Local }

func (h *host) close() error {
	if h.staying != nil {
		h.staying.close()
	}
	return nil
}

// trusted refuses a file that a sandboxed agent could have pointed at the host's own.
func trusted(kind sandboxKind, path string, writable ...string) error {
	if kind == noSandbox {
		return nil
	}
	real, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil // Whoever reads the file reports that it is missing.
	}
	for _, dir := range writable {
		_, exposed := within(dir, absolute(path))
		_, stays := within(dir, absolute(real))
		if exposed && !stays {
			return fmt.Errorf("%s is a link that leads out of the sandbox\n"+
				"hint: if it is yours, name the file that it points to", relative(path))
		}
	}
	return nil
}
