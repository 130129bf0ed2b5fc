package main

// The Docker sandbox: one container for a run, and one docker exec for a command.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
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

	// A file that is there already is left alone, because it is the host's own, mounted.
	const script = `umask 077; [ -e "$0" ] || { mkdir -p "${0%/*}" && cat >"$0"; }`
	for _, file := range d.access.files {
		write := cmd{argv: []string{"sh", "-c", script, file.path}, dir: d.policy.dir, stdin: string(file.data)}
		if _, err := write.output(ctx, d.run); err != nil {
			return err
		}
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
	mounts.addProject(d.policy, d.seal)
	if err := mounts.hideGitLogins(d.policy.repo, d.copiesDir()); err != nil {
		return nil, err
	}
	if binary, err := os.Executable(); err == nil && runtime.GOOS == "linux" && d.access.hosts != nil {
		mounts[relayPath] = bindMount{source: binary}
	}
	for _, spec := range opts.mounts {
		match := re(mountPattern).FindStringSubmatch(spec)
		if match == nil || !exists(expandHome(match[1])) {
			return nil, fmt.Errorf("cannot mount %s\n"+
				"hint: -mount SRC:DST[:rw] takes a path that exists, and an absolute one", spec)
		}
		target := filepath.Clean(re(homePrefixPattern).ReplaceAllString(match[2], containerHome+"/"))
		mounts[target] = bindMount{source: absolute(expandHome(match[1])), writable: match[3] == ":rw"}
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
	marker := filepath.Join(cmp.Or(d.policy.repo.gitDir, d.policy.scratch), d.name)
	if err := os.WriteFile(marker, nil, 0o644); err != nil {
		return err
	}
	defer os.Remove(marker)

	argv := []string{"sh", "-c", embedded("probe.sh"), d.path(marker), fmt.Sprint(d.policy.repo.isGit())}
	offset, err := cmd{argv: argv, dir: d.policy.dir}.output(ctx, d.run)
	if err != nil {
		return err
	}
	d.location, err = parseZone(offset)
	return err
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
	for path, was := range d.seal.found {
		if now, _ := os.Lstat(path); was != nil && !os.SameFile(was, now) {
			if err := d.restart(ctx, path); err != nil {
				return 0, err
			}
			break
		}
	}
	status, err := d.exec(ctx, c)
	if err == nil && d.proxy.dead.Load() {
		err = errors.New("its network relay has ended")
	}
	if err != nil {
		err = fmt.Errorf("the sandbox died: %w\n"+
			"hint: see whether Docker is well, then run ralph again; the work so far is in place", err)
	}
	return status, cmp.Or(d.seal.check(), err)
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

// restart starts a new container, because the host has replaced a sealed file, which drops its read-only mount.
func (d *docker) restart(ctx context.Context, path string) error {
	d.stop()
	if err := d.seal.check(); err != nil {
		return err
	}
	d.policy.say("%s was replaced, so the container starts again", relative(path))
	if err := d.start(ctx); err != nil || d.setup == nil {
		return err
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

func newDockerCLI(stopping context.Context) *sandboxCLI {
	return newSandboxCLI(stopping, "docker", 2*time.Minute)
}

// checkEngine makes sure that Docker runs, has the image, and can enforce the limits.
// It gives those as flags for docker run.
func checkEngine(cli *sandboxCLI, o sandboxOptions) (limits []string, isRootless bool, err error) {
	const format = "{{.NCPU}} {{.MemoryLimit}} {{.CPUCfsQuota}} {{.SecurityOptions}}"
	info, err := cli.call("info", "--format", format)
	var cores float64
	var limitsMemory, limitsCPU bool
	fmt.Sscan(info, &cores, &limitsMemory, &limitsCPU)
	if err != nil || cores == 0 {
		// Some systems install podman under the name docker.
		if version, _ := cli.call("--version"); strings.Contains(strings.ToLower(version), "podman") {
			return nil, false, errors.New("podman is in Docker's place, and the sandbox does not support podman\n" +
				"hint: install Docker, or use -sandbox sprite; -no-sandbox runs the agent unconfined")
		}
		const form = "cannot reach Docker: %w\nhint: start it; -no-sandbox runs the agent unconfined"
		return nil, false, fmt.Errorf(form, cmp.Or(err, errors.New("no engine answers")))
	}

	_, err = cli.call("image", "inspect", "--format", "{{.Id}}", "--", o.image)
	if errors.As(err, new(exitError)) {
		err = fmt.Errorf("there is no Docker image %s\nhint: ralph image builds it", o.image)
	}
	if err != nil {
		return nil, false, err
	}

	cpus, err := strconv.ParseFloat(cmp.Or(o.cpus, "4"), 64)
	if err != nil || !(cpus > 0) {
		return nil, false, fmt.Errorf("cpus cannot be %q\nhint: it takes a number, such as 2 or 0.5", o.cpus)
	}
	if o.memory != "" && !limitsMemory || o.cpus != "" && !limitsCPU {
		return nil, false, errors.New("this Docker engine cannot limit memory or CPUs\n" +
			"hint: docker info says why; mend that, or drop -memory and -cpus")
	}
	memory := cmp.Or(o.memory, "8g")
	limits = []string{"--pids-limit=4096", "--memory=" + memory, "--memory-swap=" + memory}
	if limitsCPU {
		limits = append(limits, fmt.Sprint("--cpus=", min(cpus, cores)))
	}
	return limits, strings.Contains(info, "rootless"), nil
}

// A dockerClient is a docker command that lives as long as ralph holds its stdin. It
// has no keeper, because it must outlive a killed ralph to remove the container.
type dockerClient struct {
	cli     *sandboxCLI
	process *exec.Cmd
	stdin   io.WriteCloser
	stdout  io.Reader
}

// startClient sends the greeting, and returns once the command has printed a newline.
func startClient(ctx context.Context, cli *sandboxCLI, greeting string, args ...string) (*dockerClient, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	stderr := &tail{max: 2000}
	process := exec.Command("docker", args...)
	process.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	process.Stderr = stderr
	process.WaitDelay = time.Second

	c := &dockerClient{cli: cli, process: process}
	var inErr, outErr error
	c.stdin, inErr = process.StdinPipe()
	c.stdout, outErr = process.StdoutPipe()
	if err := cmp.Or(inErr, outErr); err != nil {
		return nil, err
	}
	if err := startOwn(process); err != nil {
		return nil, err
	}
	io.WriteString(c.stdin, greeting)
	answer := make([]byte, 1)
	c.await(func() { c.stdout.Read(answer) })
	if answer[0] == '\n' {
		return c, nil
	}
	c.close()
	said := cmp.Or(lastLines(stderr.String(), 4), "docker "+args[0]+" ended at once")
	return nil, cmp.Or(context.Cause(cli.frozen), errors.New(said))
}

// await runs a wait for the command, and kills that if Docker is frozen. It kills the whole group,
// because docker may be a script whose child holds the pipes.
func (c *dockerClient) await(wait func()) {
	defer c.cli.watch(c.cli.patience)()
	defer context.AfterFunc(c.cli.frozen, func() { syscall.Kill(-c.process.Process.Pid, syscall.SIGKILL) })()
	wait()
}

// close reports whether the command ended well. If it is killed instead, the
// engine still removes the container once it sees that stdin has closed.
func (c *dockerClient) close() (endedWell bool) {
	c.stdin.Close()
	c.await(func() { endedWell = c.process.Wait() == nil })
	return endedWell
}

const (
	mountPattern      = `^(.+?):(~?/.*?)(:r[ow])?$`
	homePrefixPattern = `^(~|/root)(/|$)`

	// gitLoginPattern matches a login in git's config: a URL's, after the group, or a header, as CI checkouts have.
	gitLoginPattern = `(?im)(https?://)[^\s/]*@|^\s*extraheader\s*=.*`
)

type bindMount struct {
	source   string
	writable bool
}

// A mountTable holds mounts by their path inside.
type mountTable map[string]bindMount

// containerPath gives a path of the host's as a container sees it.
func containerPath(r *repo, onHost string) string {
	if rel, ok := within(r.top, onHost); ok {
		return filepath.Join("/workspace", rel)
	}
	return onHost
}

// addProject mounts the project writable, and the sealed files in it read-only.
func (t mountTable) addProject(p policy, sealed *seal) {
	r := p.repo
	for _, dir := range []string{r.top, r.common, r.gitDir, p.itemDir} {
		if dir != "" {
			t[containerPath(r, dir)] = bindMount{source: dir, writable: true}
		}
	}

	// Without these two, git worktree prune would forget the host's work trees.
	if records := r.common + "/worktrees"; r.isGit() && exists(records) {
		t[containerPath(r, records)] = bindMount{source: records}
	}
	if r.gitDir != r.common {
		t[r.top+"/.git"] = bindMount{source: r.top + "/.git"}
	}

	// The store has the jobs, and copies of the user's secrets. An empty folder takes its place.
	if store := storeDir(r); r.isGit() && os.MkdirAll(store+"/refs/tags", 0o700) == nil {
		t[containerPath(r, store)] = bindMount{source: store + "/refs/tags"}
	}

	for path, info := range sealed.found {
		if info == nil || info.Mode()&fs.ModeSymlink != 0 {
			continue // Mounting a link would show its target.
		}
		t[containerPath(r, path)] = bindMount{source: path}
		// The folders above it become mounts too, because a mount cannot be renamed away.
		for dir := filepath.Dir(path); t[containerPath(r, dir)].source == ""; dir = filepath.Dir(dir) {
			t[containerPath(r, dir)] = bindMount{source: dir, writable: true}
		}
	}
}

// hideGitLogins mounts a copy, made in dir, in the place of each of git's own files that holds a login.
func (t mountTable) hideGitLogins(r *repo, dir string) error {
	for target, mount := range t {
		if _, isGits := within(r.common, mount.source); !isGits {
			continue
		}
		text, _ := readFile(mount.source) // A folder has none.
		if !re(gitLoginPattern).Match(text) {
			continue
		}
		clean := filepath.Join(dir, fmt.Sprint(rand.Uint64()))
		text = re(gitLoginPattern).ReplaceAll(text, []byte("$1"))
		if err := cmp.Or(os.MkdirAll(dir, 0o700), os.WriteFile(clean, text, 0o600)); err != nil {
			return err
		}
		t[target] = bindMount{source: clean}
	}
	return nil
}

// flags gives docker run's flags for the mounts, and for the empty folders that user, a uid:gid, owns.
func (t mountTable) flags(user string) (flags []string) {
	owned := []string{containerHome, containerOwnDir}
	csv := strings.NewReplacer(`"`, `""`).Replace
	for _, target := range slices.Sorted(maps.Keys(t)) {
		flags = append(flags, fmt.Sprintf(`--mount=type=bind,"source=%s","target=%s",readonly=%v`,
			csv(t[target].source), csv(target), !t[target].writable))

		// Docker would make the folders above a mount itself, and give them to root.
		for dir := filepath.Dir(target); strings.HasPrefix(dir, containerHome); dir = filepath.Dir(dir) {
			owned = append(owned, dir)
		}
	}
	uid, gid, _ := strings.Cut(user, ":")
	slices.Sort(owned)
	for _, dir := range slices.Compact(owned) {
		if _, mounted := t[dir]; !mounted {
			flags = append(flags, fmt.Sprintf("--tmpfs=%s:exec,mode=700,uid=%s,gid=%s", dir, uid, gid))
		}
	}
	return flags
}

const (
	// pathSettingPattern matches the keys of git's config that name more hooks or more config.
	pathSettingPattern = `^(core\.hookspath|include.*\.path)$`

	branchSectionPattern = `(?m)^\[branch "[^"\n]*"\]\n(\t[\w-]+ = [\w/.-]*\n)*`
)

// A seal covers the files that decide what the host will run. A container sees them read-only, but a
// mount cannot keep a missing one from being made, so the seal also remembers how each was at the start.
type seal struct {
	found map[string]fs.FileInfo // nil for a file that was missing
	sums  map[string]string
}

func newSeal(p policy) *seal {
	paths := []string{filepath.Join(p.dir, "ralph.toml")}
	for _, name := range []string{"ralph.toml", runDir, ".wreckit/config.json", ".wreckit/config.local.json"} {
		paths = append(paths, filepath.Join(p.repo.top, name))
	}
	if p.repo.isGit() {
		paths = append(paths, sealedGitFiles(p.repo)...)

		// An earlier release's copies of the user's work come with a script that the user may run.
		for _, dir := range []string{p.repo.gitDir + "/ralph-saved", p.repo.common + "/ralph-saved"} {
			if exists(dir) {
				paths = append(paths, dir)
			}
		}
	}
	s := &seal{found: map[string]fs.FileInfo{}}
	for _, path := range paths {
		s.found[path], _ = os.Lstat(path)
	}
	s.sums = s.fingerprints()
	return s
}

func sealedGitFiles(r *repo) (paths []string) {
	if dir := filepath.Join(r.top, worktreeDir); exists(dir) {
		paths = append(paths, dir)
	}
	if r.gitDir != r.top+"/.git" {
		paths = append(paths, r.top+"/.git")
	}

	os.Mkdir(r.common+"/hooks", 0o755) // Only a folder that exists can be mounted read-only.
	gitDirs := []string{r.common, r.gitDir}
	filepath.WalkDir(r.common+"/modules", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "objects" {
			gitDirs = append(gitDirs, filepath.Dir(path))
			return filepath.SkipDir
		}
		return nil
	})
	for _, dir := range gitDirs {
		for _, name := range []string{"config", "config.worktree", "commondir", "gitdir", "hooks"} {
			paths = append(paths, filepath.Join(dir, name))
		}
	}

	settings, _ := r.git("config", "-z", "--path", "--get-regexp", pathSettingPattern)
	for _, setting := range splitZ(settings) {
		key, path, _ := strings.Cut(setting, "\n")
		if key == "core.hookspath" {
			path = pathFrom(r.top, path)
		} else {
			path = pathFrom(r.common, path)
		}
		if _, inProject := within(r.top, path); inProject && path != r.top {
			paths = append(paths, path)
		}
	}
	return paths
}

// fingerprints leave out the branch sections of git's config, which it rewrites for every new branch.
func (s *seal) fingerprints() map[string]string {
	sums := map[string]string{}
	for path := range s.found {
		data, _ := readFile(path)
		target, _ := os.Readlink(path)
		sums[path] = fmt.Sprint(exists(path), target, re(branchSectionPattern).ReplaceAllString(string(data), ""))
	}
	return sums
}

// check reports the files that have changed, and renames those that have appeared.
func (s *seal) check() error {
	var names []string
	now := s.fingerprints()
	for _, path := range slices.Sorted(maps.Keys(now)) {
		if now[path] == s.sums[path] {
			continue
		}
		name := relative(path)
		if s.found[path] == nil {
			aside := unusedName(path + ".from-sandbox")
			if os.Rename(path, aside) == nil {
				name += " (now " + filepath.Base(aside) + ")"
			}
		}
		names = append(names, name)
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("%s changed while the sandbox ran, and can make the host run commands\n"+
		"hint: read it, then run ralph again", abbreviate(names))
}
