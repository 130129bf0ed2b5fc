package main

// The Docker sandbox: one container for a run, and one docker exec for a command.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	containerHome   = "/home/agent"
	containerOwnDir = "/.ralph" // holds git's ignores and attributes
	relayPath       = "/.ralph-relay"
	containerRoot   = "0:0"

	loopbackPattern = `\b(localhost|127\.0\.0\.1)\b`
)

type docker struct {
	policy   policy
	access   *access
	cli      *sandboxCLI
	limits   []string
	user     string   // uid:gid
	gitlinks []string // the nested repositories that were there at the start
	setup    *cmd     // to run again in a new container

	// These are made anew with each container.
	name      string
	container *dockerClient
	relay     *dockerClient
	proxy     *proxy
	seal      *seal
	location  *time.Location
}

func openDocker(ctx context.Context, p policy) (sandbox, error) {
	git, err := newSandboxGit(p, containerOwnDir)
	if err != nil {
		return nil, err
	}
	a, err := newAccess(p, git, containerHome)
	if err != nil {
		return nil, err
	}

	cli := newDockerCLI(ctx)
	limits, isRootless, err := checkEngine(cli, p.opts)
	if err != nil {
		return nil, err
	}
	d := &docker{policy: p, access: a, cli: cli, limits: limits, gitlinks: p.repo.gitlinks()}
	d.user = fmt.Sprint(os.Getuid(), ":", os.Getgid())
	if isRootless {
		d.user = containerRoot // Such an engine maps root to the user.
	}
	if err := d.start(ctx); err != nil {
		d.stop()
		return nil, fmt.Errorf("cannot start the sandbox: %w", err)
	}
	p.repo.inside = d.run
	return d, nil
}

func (d *docker) path(onHost string) string { return containerPath(d.policy.repo, onHost) }

func (d *docker) zone() *time.Location { return d.location }

// copiesDir holds the files that the container sees in the place of the host's.
func (d *docker) copiesDir() string { return filepath.Join(d.policy.scratch, "git-config") }

// start makes a container, and readies it for commands.
func (d *docker) start(ctx context.Context) error {
	d.name = newSandboxName()
	d.seal = newSeal(d.policy)
	d.proxy = &proxy{hosts: d.access.hosts, refused: d.policy.refused}
	args, err := d.runArgs()
	if err != nil {
		return err
	}
	if d.container, err = startClient(ctx, d.cli, "\n", args...); err != nil {
		return hinted(err, "check -image, -memory and -mount; the image needs sh, cat and git")
	}
	if err := d.probe(ctx); err != nil {
		return hinted(err, "use a local engine and an image with sh and git (ralph image builds one), "+
			"as the project's owner")
	}
	if err := d.copyFiles(ctx); err != nil {
		return err
	}
	if d.access.hosts == nil {
		return nil
	}
	return d.startRelay(ctx)
}

// runArgs describes the container. Its main process is a cat of a pipe from ralph, so it ends when ralph
// does, and it runs as a user whom the agent cannot signal.
func (d *docker) runArgs() ([]string, error) {
	opts := d.policy.opts
	mounts := mountTable{}
	mounts.addProject(d.policy, d.seal.mountable())
	if err := mounts.hideGitLogins(d.policy.repo, d.copiesDir()); err != nil {
		return nil, err
	}
	if d.access.hosts != nil {
		mounts.addRelay()
	}
	for _, spec := range opts.mounts {
		if err := mounts.addFlag(spec); err != nil {
			return nil, err
		}
	}

	stranger := "65534:65534"
	if os.Getuid() == 65534 {
		stranger = "65533:65533"
	}
	args := []string{
		"run", "--rm", "-i", "--init", "--pull=never", "--log-driver=none",
		"--cap-drop=ALL", "--security-opt=no-new-privileges",
		"--name", d.name, "--hostname", d.name, "--label", "ralph.run=" + d.name,
		"--entrypoint=cat", "-w", "/", "-u", stranger,
	}
	if opts.network != "all" {
		args = append(args, "--network=none")
	}
	return slices.Concat(args, d.limits, mounts.flags(d.user), []string{"--", opts.image}), nil
}

// probe makes sure that the agent can work in the container, and learns its time zone.
func (d *docker) probe(ctx context.Context) error {
	// Before 2.38, git reads safe.directory from no variable, so it goes in a file as well.
	const script = `
[ -e "$0" ] || { echo "the engine is on another machine, and cannot see this folder" >&2; exit 1; }
[ -w . ] || { echo "the project is not writable by this user without privileges" >&2; exit 1; }
[ -e ~/.gitconfig ] || printf '[safe]\n\tdirectory = *\n' >~/.gitconfig
[ "$1" = false ] || git rev-parse --git-dir >/dev/null || exit
date +%z`
	marker := filepath.Join(cmp.Or(d.policy.repo.gitDir, d.policy.scratch), d.name)
	if err := os.WriteFile(marker, nil, 0o644); err != nil {
		return err
	}
	defer os.Remove(marker)

	argv := []string{"sh", "-c", script, d.path(marker), fmt.Sprint(d.policy.repo.isGit())}
	offset, err := cmd{argv: argv, dir: d.policy.dir}.output(ctx, d.run)
	if err != nil {
		return err
	}
	d.location, err = parseZone(offset)
	return err
}

// copyFiles leaves alone a file that is there already, because it is the host's own, mounted.
func (d *docker) copyFiles(ctx context.Context) error {
	const script = `umask 077; [ -e "$0" ] || { mkdir -p "${0%/*}" && cat >"$0"; }`
	for _, file := range d.access.files {
		write := cmd{argv: []string{"sh", "-c", script, file.path}, dir: d.policy.dir, stdin: string(file.data)}
		if _, err := write.output(ctx, d.run); err != nil {
			return err
		}
	}
	return nil
}

// startRelay tries ralph itself, which an image may lack the libraries for, and then node.
func (d *docker) startRelay(ctx context.Context) error {
	for _, argv := range [][]string{{relayPath, "__relay"}, {"node", "-e", embedded("relay.js")}} {
		relay, err := startClient(ctx, d.cli, "", append([]string{"exec", "-i", d.name}, argv...)...)
		if err == nil {
			d.relay = relay
			go d.proxy.serve(relay.stdout, relay.stdin)
			return nil
		}
		if ctx.Err() != nil || d.cli.frozen.Err() != nil {
			return err
		}
	}
	return errors.New("nothing in the image can relay for the network list\n" +
		"hint: add node to it, or build ralph with CGO_ENABLED=0 and run it on Linux of the same architecture")
}

// variables is what a command needs to know of the container. None of it is secret.
func (d *docker) variables(c cmd) []string {
	env := append(slices.Clone(c.env), "HOME="+containerHome, "PWD="+d.path(c.dir))
	if d.user == containerRoot {
		env = append(env, "IS_SANDBOX=1") // Without it, claude refuses to run as root.
	}
	if d.access.hosts == nil {
		return env
	}
	for _, name := range []string{"HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"} {
		env = append(env, name+"=http://"+relayAddress)
	}
	// The container's own servers are reached directly, unless the host's are listed.
	direct := "localhost,127.0.0.1,::1"
	if slices.ContainsFunc(d.access.hosts, re(loopbackPattern).MatchString) {
		direct = ""
	}
	return append(env, "NO_PROXY="+direct, "no_proxy="+direct)
}

func (d *docker) run(ctx context.Context, c cmd) (int, error) {
	if err := d.restartIfUnsealed(ctx); err != nil {
		return 0, err
	}
	status, err := d.exec(ctx, c)
	if err := d.seal.check(); err != nil {
		return status, err
	}
	if err == nil && d.proxy.dead.Load() {
		err = errors.New("its network relay has ended")
	}
	if err != nil {
		return status, fmt.Errorf("the sandbox died: %w\n"+
			"hint: see whether Docker is well, then run ralph again; the work so far is in place", err)
	}
	return status, nil
}

// exec runs a command under the wrapper. Secrets travel by name, in the client's environment.
func (d *docker) exec(ctx context.Context, c cmd) (int, error) {
	mode := wrapRun
	if c.stay {
		mode = wrapStay
		d.setup = &c
	} else if d.setup == nil {
		mode = wrapAlone
	}

	argv := []string{"docker", "exec", "-i", "-u", d.user, "-w", d.path(c.dir)}
	secrets := slices.Concat(d.access.env, packSecrets(c.secrets))
	for _, pair := range secrets {
		name, _, _ := strings.Cut(pair, "=")
		argv = append(argv, "-e", name)
	}
	for _, pair := range d.variables(c) {
		argv = append(argv, "-e", pair)
	}

	w := newWrapper(d.name)
	stderr := w.readStatus(c.stderr)
	err := d.cli.run(ctx, cmd{
		argv:    slices.Concat(argv, []string{d.name}, w.argv(mode, c.argv...)),
		secrets: secrets,
		stdin:   c.stdin,
		stdout:  c.stdout,
		stderr:  stderr,
		signal:  func(sig syscall.Signal) { d.tell(w, signalModes[sig]) },
	})
	stderr.flush()
	if err != nil || w.reported {
		return w.status, err
	}
	// The command was killed along with its wrapper, or else the container is gone and the sweep fails.
	return 128 + int(syscall.SIGKILL), d.tell(w, wrapSweep)
}

// tell signals or sweeps the running command.
func (d *docker) tell(w *wrapper, mode wrapperMode) error {
	args := append([]string{"exec", "-u", d.user, d.name}, w.argv(mode)...)
	_, err := d.cli.call(args...)
	return err
}

// restartIfUnsealed starts a new container if a sealed file has lost its read-only mount.
func (d *docker) restartIfUnsealed(ctx context.Context) error {
	path := d.seal.replaced()
	if path == "" {
		return nil
	}
	d.stop()
	if err := d.seal.check(); err != nil {
		return err
	}
	d.policy.say("%s was replaced, so the container starts again", relative(path))
	if err := d.start(ctx); err != nil {
		return err
	}
	if d.setup == nil {
		return nil
	}
	_, err := d.setup.output(ctx, d.run)
	return err
}

func (d *docker) stop() {
	if d.relay != nil {
		d.relay.close()
		d.relay = nil
	}
	if d.container != nil && !d.container.close() {
		d.cli.call("rm", "-f", d.name)
	}
	d.container = nil
	os.RemoveAll(d.copiesDir())
	if err := context.Cause(d.cli.frozen); err != nil {
		const form = "%v, so the container may run until Docker recovers; docker rm -f %s removes it"
		d.policy.warn(fmt.Sprintf(form, err, d.name))
	}
}

func (d *docker) close() error {
	d.stop()
	d.policy.repo.inside = nil
	for _, path := range d.policy.repo.gitlinks() {
		if !slices.Contains(d.gitlinks, path) {
			d.policy.warn("the agent added the repository " + path + "; read its .git/config before you run git here")
		}
	}
	return d.seal.check()
}
