package main

// The one seam between the loop and where its commands run, and what Docker and a Sprite
// have in common: what is let in, the calls to their programs, and the script round each command.

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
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
	if !installed(string(p.opts.sandbox)) {
		const form = "the sandbox needs the %s command\nhint: install it; -no-sandbox runs the agent unconfined"
		return nil, fmt.Errorf(form, p.opts.sandbox)
	}
	p.repo.isExposed = true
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

// endpointPattern finds a model's address among settings. Its groups are the s of https, the host and the port.
const endpointPattern = `(?im)^[^#\n]*?(?:base_?|amp_)url\W+http(s?)://(?:[^/\s@]*@)?([\w.-]+)(:\d+)?`

// An access is a policy worked out against this machine.
type access struct {
	env   []string // NAME=value, for every command
	files []sandboxFile
	hosts []string // nil if the network is all or none
}

// A sandboxFile is copied in before the first command.
type sandboxFile struct {
	path string // inside
	data []byte
}

// newAccess lets in -env, git's settings, and the agents' variables, files and hosts. home is the home folder inside.
func newAccess(p policy, git *sandboxGit, home string) (*access, error) {
	for _, list := range p.lists {
		_, inProject := within(p.repo.top, list)
		_, inItem := within(p.itemDir, list)
		if !inProject && !inItem && exists(list) {
			return nil, fmt.Errorf("the task list %s is outside the project, where the sandbox cannot reach\n"+
				"hint: move it in", list)
		}
	}

	a := &access{files: git.files}
	var settings []string // Any of these may name a model's address.
	names := slices.Clone(p.opts.env)
	hosts := commas(strings.ToLower(p.opts.network))
	for _, l := range p.logins {
		names = append(names, l.variables...)
		settings = append(settings, l.ownEnv...)
		hosts = append(hosts, l.hosts...)
		for belowHome, onHost := range l.files {
			// A login has several possible files, and most are absent.
			if data, err := readFile(onHost); err == nil {
				a.files = append(a.files, sandboxFile{filepath.Join(home, belowHome), data})
				settings = append(settings, string(data))
			}
		}
	}
	for _, name := range distinct(names) {
		if value, isSet := os.LookupEnv(name); isSet {
			a.env = append(a.env, name+"="+value)
		} else if slices.Contains(p.opts.env, name) {
			p.warn("-env " + name + " is not set")
		}
	}
	settings = append(settings, a.env...)
	a.env = append(a.env, git.env()...)

	for _, match := range re(endpointPattern).FindAllStringSubmatch(strings.Join(settings, "\n"), -1) {
		port := ":80"
		if match[1] == "s" {
			port = ":443"
		}
		hosts = append(hosts, strings.ToLower(match[2])+cmp.Or(match[3], port))
	}
	if p.opts.network != "all" && p.opts.network != "none" {
		a.hosts = hosts
	}
	return a, nil
}

const (
	filterKeyPattern = `^filter\.(.+)\.(clean|smudge|process|required)$`
	identityPattern  = `^(.*) <(.*)>`
)

// A sandboxGit is the user's git settings as a sandbox gets them. Only those that decide
// what a commit holds go in, so credentials, helpers and aliases stay on the host.
type sandboxGit struct {
	identity []string                     // NAME=value
	config   map[string]string            // by key, with the filters left out
	filters  map[string]map[string]string // by name, and then by clean, smudge, process or required
	files    []sandboxFile
}

// newSandboxGit reads the settings that hold in the project. dir is where their files go, inside.
func newSandboxGit(p policy, dir string) (*sandboxGit, error) {
	g := &sandboxGit{
		config: map[string]string{
			"gc.auto":          "0",
			"maintenance.auto": "false",
			"commit.gpgsign":   "false",

			// The host's git has accepted the project, but a mount may show it with another owner.
			"safe.directory": "*",
		},
		filters: map[string]map[string]string{},
	}
	for _, role := range []string{"GIT_AUTHOR", "GIT_COMMITTER"} {
		identity, _ := p.repo.git("var", role+"_IDENT")
		if match := re(identityPattern).FindStringSubmatch(identity); match != nil {
			g.identity = append(g.identity, role+"_NAME="+match[1], role+"_EMAIL="+match[2])
		}
	}
	if !p.repo.isGit() {
		return g, nil
	}

	// These are the line-end settings and the filters. As in git, a key's last value wins.
	entries, err := p.repo.git("config", "-z", "--list")
	if err != nil {
		return nil, err
	}
	for _, entry := range splitZ(entries) {
		key, value, hasValue := strings.Cut(entry, "\n")
		if !hasValue {
			value = "true"
		}
		if slices.Contains([]string{"core.autocrlf", "core.eol", "core.safecrlf"}, key) {
			g.config[key] = value
		}
		if match := re(filterKeyPattern).FindStringSubmatch(key); match != nil {
			if g.filters[match[1]] == nil {
				g.filters[match[1]] = map[string]string{}
			}
			g.filters[match[1]][match[2]] = value
		}
	}

	for key, name := range map[string]string{"core.excludesfile": "ignore", "core.attributesfile": "attributes"} {
		onHost, err := p.repo.git("config", "--path", "--default", inConfigHome("git/"+name), key)
		if err != nil {
			return nil, err
		}
		inside := filepath.Join(dir, name)
		g.config[key] = inside
		if err := g.addFile(p, pathFrom(p.repo.top, onHost), inside); err != nil {
			return nil, err
		}
	}
	return g, nil
}

// addFile copies in one of git's lists of patterns, if the user has it. /dev/null is a usual way to have none.
func (g *sandboxGit) addFile(p policy, onHost, inside string) error {
	if info, err := os.Stat(onHost); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	if err := trusted(p.opts.sandbox, onHost, p.repo.top, p.repo.common); err != nil {
		return err
	}
	data, err := readFile(onHost)
	if err != nil {
		return hinted(err, "git's ignores and attributes must be readable, so that they hold in the sandbox")
	}
	g.files = append(g.files, sandboxFile{inside, data})
	return nil
}

// env gives the settings as variables, which outrank a config file that names the host's paths.
func (g *sandboxGit) env() []string {
	config := maps.Clone(g.config)
	for name, filter := range g.filters {
		for key, value := range filter {
			config["filter."+name+"."+key] = value
		}
	}
	var parameters []string
	for _, key := range slices.Sorted(maps.Keys(config)) {
		parameters = append(parameters, "'"+strings.ReplaceAll(key+"="+config[key], "'", `'\''`)+"'")
	}
	return append(slices.Clone(g.identity), gitSettings+"="+strings.Join(parameters, " "))
}

func inConfigHome(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), expandHome("~/.config")), name)
}

// stopPatience is how long a call may hold up a run that is stopping.
const stopPatience = 8 * time.Second

// A sandboxCLI calls the docker or the sprite program. Either can hang for ever,
// and a stop needs several calls, so the first one that hangs ends them all.
type sandboxCLI struct {
	program  string
	secrets  []string        // NAME=value, for this program alone
	patience time.Duration   // for one call, while the run goes on
	stopping context.Context // ends when the run is asked to stop
	frozen   context.Context // ends when a call has taken too long
	freeze   context.CancelCauseFunc
}

func newSandboxCLI(stopping context.Context, program string, patience time.Duration) *sandboxCLI {
	s := &sandboxCLI{program: program, patience: patience, stopping: stopping}
	s.frozen, s.freeze = context.WithCancelCause(context.Background())
	return s
}

// watch gives up on the program unless done is called within limit, where zero
// is for ever, and within stopPatience of a stop.
func (s *sandboxCLI) watch(limit time.Duration) (done func()) {
	const tick = 250 * time.Millisecond
	ctx, done := context.WithCancel(context.Background())
	go func() {
		// Counting ticks leaves out the time that Ctrl-Z takes.
		var waited, sinceStop time.Duration
		for sleepUntil(ctx, time.Now().Add(tick)) {
			waited += tick
			if s.stopping.Err() != nil {
				sinceStop += tick
			}
			if sinceStop >= stopPatience || limit > 0 && waited >= limit {
				s.freeze(fmt.Errorf("%s gave no answer for %v", s.program, waited.Round(time.Second)))
				return
			}
		}
	}()
	return done
}

// call runs the program for a short errand, and returns its stdout. A stop does not
// interrupt it, because nobody could then tell whether the errand was done.
func (s *sandboxCLI) call(args ...string) (string, error) {
	defer s.watch(s.patience)()
	return cmd{argv: append([]string{s.program}, args...)}.output(context.Background(), s.execute)
}

// run runs the program for as long as a command in the sandbox takes. c.signal must reach that command.
func (s *sandboxCLI) run(ctx context.Context, c cmd) error {
	done := s.watch(0)
	defer done()
	// A command that is being stopped has its own grace, and the calls that signal it are watched.
	defer context.AfterFunc(ctx, done)()
	_, err := s.execute(ctx, c)
	return err
}

// execute kills the program with no grace once it is frozen, since it would not use any.
func (s *sandboxCLI) execute(ctx context.Context, c cmd) (int, error) {
	if err := context.Cause(s.frozen); err != nil {
		return 0, err
	}
	k, err := takeKeeper()
	if err != nil {
		return 0, err
	}
	defer k.close()

	killed := make(chan struct{})
	spare := context.AfterFunc(s.frozen, func() {
		k.send(syscall.SIGKILL, "")
		close(killed)
	})
	c.secrets = append(c.secrets, s.secrets...)
	status, err := k.run(ctx, c)
	if !spare() {
		<-killed
		return 0, context.Cause(s.frozen)
	}
	return status, err
}

// A wrapperMode tells assets/inside.sh what to do. A signal's name is one too.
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

// A wrapper is the host's side of assets/inside.sh, under which every command in Docker or a Sprite runs.
// Each command has its own, so that one which never ran cannot show the last one's status.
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
