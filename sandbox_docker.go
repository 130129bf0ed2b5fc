package main

// The Docker sandbox: one container for a run, and one docker exec for a job.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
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

const agentHome = "/home/agent"

type docker struct {
	*confinement
	user             string
	limits           []string
	container, relay *client
	setup            *job // to run again in a new container
	proxy            *proxy
	guarded          map[string]fs.FileInfo // files that the agent must not change, or make
	sums             map[string]string
	gitlinks         []string
}

// A client is a docker command that lives as long as ralph holds its stdin. It
// has no keeper, because it must outlive a killed ralph to remove the container.
type client struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout io.Reader
}

// startClient returns once the command has written its first byte.
func startClient(ctx context.Context, greeting string, args ...string) (*client, error) {
	c, stderr := &client{cmd: exec.Command("docker", args...)}, &tail{max: 2000}
	c.cmd.SysProcAttr, c.cmd.Stderr, c.cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, stderr, time.Second
	c.stdin, _ = c.cmd.StdinPipe()
	c.stdout, _ = c.cmd.StdoutPipe()
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { c.stdin.Close(); time.AfterFunc(2*stopGrace, func() { c.cmd.Process.Kill() }) })()
	io.WriteString(c.stdin, greeting)
	first := make([]byte, 1)
	if _, err := c.stdout.Read(first); err != nil || first[0] != '\n' {
		c.close()
		return nil, errors.New(cmp.Or(lastLines(stderr.String(), 4), "docker "+args[0]+" ended at once"))
	}
	return c, nil
}

func (c *client) close() {
	if c != nil {
		c.stdin.Close()
		defer time.AfterFunc(2*stopGrace, func() { c.cmd.Process.Kill() }).Stop()
		c.cmd.Wait()
	}
}

// engine checks that Docker can do what is asked, and gives the flags for the limits.
func engine(ctx context.Context, o *options) (limits []string, rootless bool, err error) {
	info, err := capture(ctx, "docker", "info", "--format", "{{.NCPU}} {{.MemoryLimit}} {{.CPUCfsQuota}} {{.SecurityOptions}}")
	var cores float64
	var canMemory, canCPU bool
	fmt.Sscan(info, &cores, &canMemory, &canCPU)
	if err != nil || cores == 0 {
		return nil, false, fmt.Errorf("cannot reach Docker: %v\nhint: start it; -no-sandbox runs the agent unconfined",
			cmp.Or(err, errors.New("no engine answers")))
	}
	if _, err := capture(ctx, "docker", "image", "inspect", "--format", "{{.Id}}", "--", o.image); err != nil {
		return nil, false, fmt.Errorf("there is no Docker image %s\nhint: ralph image builds it", o.image)
	}
	cpus, err := strconv.ParseFloat(cmp.Or(o.cpus, "4"), 64)
	if err != nil || !(cpus > 0) {
		return nil, false, fmt.Errorf("cpus cannot be %q\nhint: it takes a number, such as 2 or 0.5", o.cpus)
	}
	if o.memory != "" && !canMemory || o.cpus != "" && !canCPU {
		return nil, false, errors.New("this Docker engine cannot limit memory or CPUs\nhint: docker info says why; mend that, or drop -memory and -cpus")
	}
	limits = []string{"--pids-limit=4096", "--memory=" + cmp.Or(o.memory, "8g"), "--memory-swap=" + cmp.Or(o.memory, "8g")}
	if canCPU {
		limits = append(limits, fmt.Sprint("--cpus=", min(cpus, cores)))
	}
	return limits, strings.Contains(info, "rootless"), nil
}

func openDocker(ctx context.Context, c *confinement) (sandbox, error) {
	limits, rootless, err := engine(ctx, c.opts)
	if err != nil {
		return nil, err
	}
	d := &docker{confinement: c, limits: limits, gitlinks: c.repo.gitlinks()}
	d.user = either(rootless, "0:0", fmt.Sprint(os.Getuid(), ":", os.Getgid()))
	if err := d.start(ctx); err != nil {
		d.stop()
		return nil, fmt.Errorf("cannot start the sandbox: %w", err)
	}
	d.repo.inside = d.run
	return d, nil
}

func (d *docker) path(onHost string) string {
	if rel, ok := within(d.repo.top, onHost); ok {
		return filepath.Join("/workspace", rel)
	}
	return onHost
}

// keptFiles lists what decides what the host will run: ralph's files, and git's.
func (d *docker) keptFiles() []string {
	r := d.repo
	paths := []string{filepath.Join(d.dir, "ralph.toml")}
	for _, name := range []string{"ralph.toml", runDir, ".wreckit/config.json", ".wreckit/config.local.json"} {
		paths = append(paths, filepath.Join(r.top, name))
	}
	if !r.isGit() {
		return paths
	}
	if dir := filepath.Join(r.top, worktreeDir); exists(dir) {
		paths = append(paths, dir)
	}
	os.Mkdir(r.common+"/hooks", 0o755)
	dirs := []string{r.common, r.gitDir}
	filepath.WalkDir(r.common+"/modules", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "objects" {
			dirs = append(dirs, filepath.Dir(path))
			return filepath.SkipDir
		}
		return nil
	})
	for _, dir := range dirs {
		paths = append(paths, dir+"/config", dir+"/config.worktree", dir+"/commondir", dir+"/gitdir", dir+"/hooks")
	}
	if r.gitDir != r.top+"/.git" {
		paths = append(paths, r.top+"/.git")
	}
	named, _ := r.command("", "config", "-z", "--path", "--get-regexp", `^(core\.hookspath|include.*\.path)$`).output(context.Background(), execute)
	for _, entry := range splitZ(named) {
		key, path, _ := strings.Cut(entry, "\n")
		path = pathFrom(either(key == "core.hookspath", r.top, r.common), path)
		if _, ok := within(r.top, path); ok && path != r.top {
			paths = append(paths, path)
		}
	}
	return paths
}

// mounts gives docker run's flags for everything that the container may see.
func (d *docker) mounts() (flags []string, err error) {
	r, binds, homes := d.repo, map[string]string{}, map[string]bool{agentHome: true}
	bind := func(source, target string, writable bool) {
		csv := strings.NewReplacer(`"`, `""`).Replace
		binds[target] = fmt.Sprintf(`--mount=type=bind,"source=%s","target=%s",readonly=%v`, csv(source), csv(target), !writable)
	}
	for _, dir := range []string{r.top, r.common, r.gitDir, d.itemDir} {
		if dir != "" {
			bind(dir, d.path(dir), true)
		}
	}
	if exists(r.common+"/worktrees") && r.isGit() { // or git worktree prune would forget the host's
		bind(r.common+"/worktrees", d.path(r.common+"/worktrees"), false)
	}
	if r.gitDir != r.common {
		bind(r.top+"/.git", r.top+"/.git", false) // and this one too
	}
	d.guarded = map[string]fs.FileInfo{}
	for _, path := range d.keptFiles() {
		info, err := os.Lstat(path)
		d.guarded[path] = info
		if err != nil || info.Mode()&fs.ModeSymlink != 0 {
			continue
		}
		bind(path, d.path(path), false)
		for dir := filepath.Dir(path); binds[d.path(dir)] == ""; dir = filepath.Dir(dir) { // a mount cannot be renamed away
			bind(dir, d.path(dir), true)
		}
	}
	d.sums = d.fingerprints()
	if binary, err := os.Executable(); err == nil && d.hosts != nil && runtime.GOOS == "linux" {
		bind(binary, "/.ralph-relay", false)
	}
	for _, spec := range d.opts.mounts {
		m := re(`^(.+?):(~?/.*?)(:r[ow])?$`).FindStringSubmatch(spec)
		if m == nil || !exists(expandHome(m[1])) {
			return nil, fmt.Errorf("cannot mount %s\nhint: -mount SRC:DST[:rw] takes a path that exists, and an absolute one", spec)
		}
		target := filepath.Clean(re(`^(~|/root)(/|$)`).ReplaceAllString(m[2], agentHome+"/"))
		bind(absolute(expandHome(m[1])), target, m[3] == ":rw")
		for dir := filepath.Dir(target); strings.HasPrefix(dir, agentHome); dir = filepath.Dir(dir) {
			homes[dir] = true // or root would own it
		}
	}
	for _, target := range slices.Sorted(maps.Keys(binds)) {
		flags = append(flags, binds[target])
	}
	for dir := range homes {
		if binds[dir] == "" {
			flags = append(flags, "--tmpfs="+dir+":exec,mode=700,uid="+strings.Replace(d.user, ":", ",gid=", 1))
		}
	}
	return flags, nil
}

func (d *docker) start(ctx context.Context) error {
	mounts, err := d.mounts()
	if err != nil {
		return err
	}
	// The container is a cat of our pipe, run by a user whom the agent cannot signal.
	args := slices.Concat([]string{
		"run", "--rm", "-i", "--init", "--pull=never", "--log-driver=none", "--cap-drop=ALL", "--security-opt=no-new-privileges",
		"--name", d.name, "--hostname", d.name, "--label", "ralph.run=" + d.name,
		"--entrypoint=cat", "-w", "/", "-u", either(os.Getuid() == 65534, "65533:65533", "65534:65534"),
	}, d.limits, mounts, strings.Fields(when(d.opts.network != "all", "--network=none")), []string{"--", d.opts.image})
	if d.container, err = startClient(ctx, "\n", args...); err != nil {
		return hinted(err, "check -image, -memory and -mount; the image needs sh, cat and git")
	}
	d.proxy = &proxy{hosts: d.hosts, refused: d.refused}
	if err := d.furnish(ctx); err != nil || d.hosts == nil {
		return err
	}
	for _, argv := range [][]string{{"/.ralph-relay", "__relay"}, {"node", "-e", embedded("relay.js")}} {
		if d.relay, err = startClient(ctx, "", append([]string{"exec", "-i", d.name}, argv...)...); err == nil {
			go d.proxy.serve(d.relay.stdout, d.relay.stdin)
			return nil
		}
	}
	return errors.New("nothing in the image can relay for the network list\nhint: add node to it, or run ralph on Linux of the same architecture")
}

// furnish makes sure that the agent can work in the container, and copies its logins in.
func (d *docker) furnish(ctx context.Context) error {
	const probe = `[ -e "$0" ] || { echo "the engine is on another machine, and cannot see this folder"; exit 1; }
[ -w . ] || { echo "the project is not writable by this user without privileges"; exit 1; }
[ "$1" = false ] || git rev-parse --git-dir`
	script := func(stdin string, args ...string) error {
		_, err := job{argv: append([]string{"sh", "-c"}, args...), dir: d.dir, stdin: stdin}.output(ctx, d.run)
		return err
	}
	marker := filepath.Join(cmp.Or(d.repo.gitDir, d.scratch), d.name)
	if err := os.WriteFile(marker, nil, 0o644); err != nil {
		return err
	}
	defer os.Remove(marker)
	if err := script("", probe, d.path(marker), fmt.Sprint(d.repo.isGit())); err != nil {
		return hinted(err, "use a local engine and an image with sh and git (ralph image builds one), as the project's owner")
	}
	for _, file := range d.files {
		data, _ := readFile(expandHome("~/" + file))
		if err := script(string(data), `umask 077; [ -e "$0" ] || { mkdir -p "${0%/*}" && cat >"$0"; }`, agentHome+"/"+file); err != nil {
			return err
		}
	}
	return nil
}

// exec is the argv that runs argv inside. Secrets travel by name, in the client's environment.
func (d *docker) exec(dir string, env, argv []string) []string {
	args := []string{"docker", "exec", "-i", "-u", d.user, "-w", d.path(dir)}
	for _, pair := range d.env {
		args = append(args, "-e", strings.Split(pair, "=")[0])
	}
	env = append(env, "HOME="+agentHome, "PWD="+d.path(dir))
	if d.user == "0:0" {
		env = append(env, "IS_SANDBOX=1") // or claude refuses to run as root
	}
	if d.hosts != nil {
		// The container's own servers are reached directly, unless the host's are listed.
		direct := when(!re(`\b(localhost|127\.0\.0\.1)\b`).MatchString(strings.Join(d.hosts, " ")), "localhost,127.0.0.1,::1")
		for _, name := range []string{"HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"} {
			env = append(env, name+"=http://"+relayAddress)
		}
		env = append(env, "NO_PROXY="+direct, "no_proxy="+direct)
	}
	for _, pair := range env {
		args = append(args, "-e", pair)
	}
	return slices.Concat(args, []string{d.name}, argv)
}

func (d *docker) run(ctx context.Context, j job) (status int, err error) {
	if err := d.inspect(ctx); err != nil {
		return 0, err
	}
	if j.stay {
		d.setup = &j
	}
	send := func(mode string) error {
		_, err := capture(context.Background(), d.exec("/", nil, d.inside(d.name, mode))...)
		return err
	}
	mode := cmp.Or(when(j.stay, "stay"), when(d.setup == nil, "alone"), "run")
	stderr := d.verdict(j.stderr, &status)
	_, err = execute(ctx, job{argv: d.exec(j.dir, j.env, d.inside(d.name, mode, j.argv...)), env: d.env,
		stdin: j.stdin, stdout: d.hide(j.stdout), stderr: stderr, signal: func(sig syscall.Signal) { send(signalNames[sig]) }})
	stderr.flush()
	if err == nil && status < 0 { // the job was killed along with its wrapper, or the container is gone
		status, err = 128+int(syscall.SIGKILL), send("sweep")
	}
	if err == nil && d.proxy.dead.Load() {
		err = errors.New("its network relay has ended")
	}
	if err != nil {
		err = fmt.Errorf("the sandbox died: %w\nhint: see whether Docker is well, then run ralph again; the work so far is in place", err)
	}
	return status, cmp.Or(d.tampered(), err)
}

// fingerprints stand for the guarded files. Git rewrites its config for every
// new branch, which is no cause for alarm.
func (d *docker) fingerprints() map[string]string {
	sums := map[string]string{}
	for path := range d.guarded {
		data, _ := readFile(path)
		target, _ := os.Readlink(path)
		sums[path] = fmt.Sprint(exists(path), target, re(`(?m)^\[branch "[^"\n]*"\]\n(\t[\w-]+ = [\w/.-]*\n)*`).ReplaceAllString(string(data), ""))
	}
	return sums
}

// tampered sets aside a guarded file that has appeared, and reports one that has changed.
func (d *docker) tampered() error {
	changed := differing(d.sums, d.fingerprints())
	for i, path := range changed {
		changed[i] = relative(path)
		if d.guarded[path] == nil {
			aside := unusedName(path + ".from-sandbox")
			os.Rename(path, aside)
			changed[i] += " (now " + filepath.Base(aside) + ")"
		}
	}
	if len(changed) > 0 {
		return fmt.Errorf("%s changed while the sandbox ran, and can make the host run commands\nhint: read it, then run ralph again", some(changed))
	}
	return nil
}

// inspect starts a new container if the host has replaced a guarded file, since
// that drops its read-only mount.
func (d *docker) inspect(ctx context.Context) error {
	for path, was := range d.guarded {
		if now, _ := os.Lstat(path); was != nil && !os.SameFile(was, now) {
			d.stop()
			if err := d.tampered(); err != nil {
				return err
			}
			d.out.say("%s was replaced, so the container starts again", relative(path))
			d.name += "r"
			err := d.start(ctx)
			if err == nil && d.setup != nil {
				_, err = d.setup.output(ctx, d.run)
			}
			return err
		}
	}
	return nil
}

func (d *docker) stop() {
	d.relay.close()
	d.container.close()
	if d.container != nil && !d.container.cmd.ProcessState.Success() {
		capture(context.Background(), "docker", "rm", "-f", d.name)
	}
	d.relay, d.container = nil, nil
}

func (d *docker) close() error {
	d.stop()
	d.repo.inside = nil
	for _, path := range d.repo.gitlinks() {
		if !slices.Contains(d.gitlinks, path) {
			d.out.warn("the agent added the repository %s; read its .git/config before you run git here", path)
		}
	}
	return d.tampered()
}
