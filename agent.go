package main

// An agent is an argv and a decoder. This file makes one from the options.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

type agent struct {
	name    string
	preset  preset // A plain command's has no decoder.
	argv    []string
	program string   // It must be installed. It is empty if a command does not start with one.
	ownEnv  []string // These NAME=value pairs are for the agent alone.

	sandboxed  bool
	capsCost   bool // The run has -max-cost.
	capsTokens bool // The run has -max-tokens.

	other    *agent    // It is the fallback, or the agent whose fallback this is.
	isUnpaid bool      // Its balance is empty.
	hasRun   bool      // Its program has started at least once.
	resumes  time.Time // Its usage limit ends then.
}

// newAgents returns the first choice and then the fallback, which gets none of the first's settings.
func newAgents(o agentOptions, caps budgetOptions, isSandboxed bool) ([]*agent, error) {
	first, err := newAgent(o, caps, isSandboxed)
	if err != nil {
		return nil, err
	}
	first.ownEnv = o.agentEnv
	knownSecrets(o.agentEnv...)
	if o.fallback == "" {
		return []*agent{first}, nil
	}
	second, err := newAgent(agentOptions{agent: o.fallback, permit: o.permit}, caps, isSandboxed)
	if err != nil {
		return nil, err
	}
	first.other = second
	second.other = first
	return []*agent{first, second}, nil
}

// newAgent makes the agent that the options name: a preset, the path of one, or a shell command.
func newAgent(o agentOptions, caps budgetOptions, isSandboxed bool) (*agent, error) {
	spec := o.agent
	p, known := presetFor(spec)
	switch {
	case spec == "":
		names := strings.Join(presetNames(), ", ")
		return nil, fmt.Errorf("no agent is installed\nhint: install one of %s, or pass -agent COMMAND", names)
	case caps.maxCost > 0 && !p.reportsCost && p.reportsTokens:
		return nil, usagef("-max-cost cannot work: %s reports no cost\nhint: use -max-tokens, -n or -max-time", spec)
	case caps.maxCost > 0 && !p.reportsCost:
		return nil, usagef("-max-cost cannot work: %s reports no cost\nhint: use -n or -max-time", spec)
	case caps.maxTokens > 0 && !p.reportsTokens:
		return nil, usagef("-max-tokens cannot work: %s reports no tokens\nhint: use -n or -max-time", spec)
	case o.model != "" && p.model == "":
		const hint = "hint: drop -model and pass the agent's own flag after --"
		return nil, usagef("ralph cannot choose a model for %s\n%s", spec, hint)
	}

	var a *agent
	if known {
		a = presetAgent(p, o, isSandboxed)
	} else {
		a = plainAgent(spec, o.extra)
	}
	a.sandboxed = isSandboxed
	a.capsCost = caps.maxCost > 0
	a.capsTokens = caps.maxTokens > 0
	return a, nil
}

func presetAgent(p preset, o agentOptions, isSandboxed bool) *agent {
	program := o.agent
	if program == p.name {
		program = cmp.Or(o.agentPath, p.program())
	}
	if strings.Contains(program, "/") && exists(program) && !isSandboxed {
		program = absolute(program)
	}
	argv := append([]string{program}, p.args...)
	if o.permit && p.permit != "" {
		argv = append(argv, p.permit)
	}
	if o.model != "" {
		argv = append(argv, p.model, o.model)
	}
	argv = slices.Concat(argv, o.extra, p.lastArgs)
	return &agent{name: p.name, preset: p, argv: argv, program: program}
}

const leadingProgram = `^\s*[\w./+-]+(\s|$)`

// plainAgent runs a shell command. If that starts with a preset's name, it borrows the preset's login.
func plainAgent(command string, extra []string) *agent {
	argv := []string{"sh", "-c", command}
	if len(extra) > 0 {
		argv = append([]string{"sh", "-c", command + ` "$@"`, "sh"}, extra...)
	}
	program := strings.TrimSpace(re(leadingProgram).FindString(command))
	lender, _ := presetFor(program)
	borrowed := preset{env: lender.env, files: lender.files, hosts: lender.hosts, home: lender.home}
	return &agent{name: command, preset: borrowed, argv: argv, program: program}
}

func (a *agent) isPlain() bool { return a.preset.decode == nil }

// probe fails if the agent is not there, on the host or in a sandbox.
func (a *agent) probe(ctx context.Context, run runner, dir string, kind sandboxKind) error {
	const script = `case $0 in "") ;; */*) test -x "$0" ;; *) command -v "$0" ;; esac`
	_, err := cmd{argv: []string{"sh", "-c", script, a.program}, dir: dir}.output(ctx, run)
	if !errors.As(err, &exitError{}) {
		return err
	}
	missing := a.program
	if kind != noSandbox {
		missing += " in the sandbox"
	}
	remedy := "install it or make it executable"
	if kind == dockerSandbox {
		remedy = "ralph image builds an image with it"
	}
	return fmt.Errorf("cannot find the agent %s\nhint: %s, or choose another with -agent", missing, remedy)
}

// login is what a sandbox must let in for the agent to work and to reach its model.
func (a *agent) login() login {
	l := login{variables: a.preset.env, hosts: a.preset.hosts, ownEnv: a.secrets(), files: map[string]string{}}
	for _, file := range a.preset.files {
		l.files[file] = a.onHost(file)
	}

	// A later phase may use another agent in the same fence, and one agent may call another.
	l.home = slices.Clone(a.preset.home)
	for _, p := range presets {
		if installed(p.program()) {
			l.home = append(l.home, p.home...)
		}
	}
	return l
}

// onHost gives the path of a login file, which is below the home folder unless a variable has moved it.
func (a *agent) onHost(file string) string {
	for variable, folder := range movedFolders {
		rest, inside := strings.CutPrefix(file, folder)
		if moved := a.getenv(variable); inside && moved != "" {
			return absolute(expandHome(moved + "/" + rest))
		}
	}
	return expandHome("~/" + file)
}

// getenv reads a variable as the agent would on the host.
func (a *agent) getenv(name string) string {
	for _, pair := range slices.Backward(a.ownEnv) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return os.Getenv(name)
}

// secrets are the agent's own variables. A sandbox has the login in its usual
// folder, so a variable that moves it stays outside.
func (a *agent) secrets() []string {
	return keepIf(a.ownEnv, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return !a.sandboxed || movedFolders[name] == ""
	})
}

// skipsPrompts reports whether the agent or its fallback is a preset that acts without asking.
func (o agentOptions) skipsPrompts() bool {
	return slices.ContainsFunc([]string{o.agent, o.fallback}, func(name string) bool {
		p, known := presetFor(name)
		return known && (o.permit || p.permit == "" || slices.Contains(o.extra, p.permit))
	})
}
