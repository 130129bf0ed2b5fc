package main

// The host's side of assets/inside.sh, under which every command in a sandbox runs.

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"syscall"
)

// A wrapperMode tells the script what to do. A signal's name is one too.
type wrapperMode string

const (
	wrapRun   wrapperMode = "run"   // Run a command, and end what it leaves.
	wrapAlone wrapperMode = "alone" // The same, where no other process need be spared.
	wrapStay  wrapperMode = "stay"  // Run a command, and spare what it starts.
	wrapSweep wrapperMode = "sweep" // End the running command's processes.
)

var signalModes = map[syscall.Signal]wrapperMode{
	syscall.SIGINT:  "INT",
	syscall.SIGTERM: "TERM",
	syscall.SIGKILL: "KILL",
	syscall.SIGSTOP: "STOP",
	syscall.SIGCONT: "CONT",
}

// A wrapper is for one command, so that a command that never ran cannot show the last one's status.
type wrapper struct {
	nonce    string
	hostname string // If it is set, the script refuses to run on any other machine.
	reported bool   // The script has given the command's status.
	status   int
}

func newWrapper(hostname string) *wrapper {
	return &wrapper{nonce: fmt.Sprintf("ralph-%016x", rand.Uint64()), hostname: hostname}
}

func (w *wrapper) argv(mode wrapperMode, command ...string) []string {
	return append([]string{"sh", "-c", embedded("inside.sh"), w.nonce, w.hostname, string(mode)}, command...)
}

// readStatus takes the script's stderr. It keeps the status, and passes on the other lines.
func (w *wrapper) readStatus(stderr io.Writer) *lineWriter {
	return &lineWriter{max: 64 << 10, each: func(line []byte, _ int) {
		if number, found := bytes.CutPrefix(line, []byte(w.nonce+" ")); found {
			status, err := strconv.Atoi(string(number))
			w.status = status
			w.reported = err == nil
		} else if len(line) > 0 {
			stderr.Write(append(slices.Clip(line), '\n'))
		}
	}}
}

// packSecrets puts each NAME=value in a numbered variable, which the script unpacks
// for the command alone. Under its own name, a PATH or DOCKER_HOST would steer
// the programs that carry it.
func packSecrets(secrets []string) (env []string) {
	for i, pair := range secrets {
		env = append(env, fmt.Sprintf("RALPH_SECRET_%d=%s", i+1, pair))
	}
	return env
}
