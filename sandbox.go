package main

// The one seam between the loop and where its commands run.

import (
	"context"
	"errors"
	"fmt"
)

type sandboxKind string

const (
	noSandbox     sandboxKind = ""
	dockerSandbox sandboxKind = "docker"
	spriteSandbox sandboxKind = "sprite"
)

func (k *sandboxKind) set(value string) error {
	kind, ok := map[string]sandboxKind{"true": dockerSandbox, "docker": dockerSandbox, "sprite": spriteSandbox, "false": noSandbox, "none": noSandbox, "": noSandbox}[value]
	if *k = kind; !ok {
		return errors.New("docker or sprite")
	}
	return nil
}

// A sandbox runs jobs. An error from run is the sandbox's, never the job's.
type sandbox interface {
	run(context.Context, job) (int, error)
	path(onHost string) string // as the agent sees it
	close() error
}

func openSandbox(ctx context.Context, w *workspace, o *options, lists []string) (sandbox, error) {
	if o.sandbox != noSandbox {
		return nil, fmt.Errorf("this ralph has no %s sandbox\nhint: -no-sandbox runs on the host", o.sandbox)
	}
	return &host{}, nil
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
