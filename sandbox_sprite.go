package main

// The Sprite sandbox: a VM for a run. Work travels before and after each command,
// and always as files, because the CLI's exec may lose output.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	portPattern = `:\d`

	// reportPattern matches the start of a command's report: its output's size and hash, and then a snapshot.
	reportPattern = `^(\d+) (\w+)\n([\da-f]+)\n`

	workInPlaceHint = "hint: run ralph again; the work so far is in place"
)

type sprite struct {
	policy   policy
	access   *access
	vm       spriteVM
	last     string // the snapshot that both sides have
	scratch  string // on the host
	location *time.Location
	kept     error // why the VM may hold work that the host lacks
}

func openSprite(ctx context.Context, p policy) (sandbox, error) {
	if err := checkSpriteOptions(p); err != nil {
		return nil, err
	}
	git, err := newSpriteGit(p)
	if err != nil {
		return nil, err
	}
	a, err := newAccess(p, git, spriteHome)
	if err != nil {
		return nil, err
	}
	vm := spriteVM{cli: newSpriteCLI(ctx, p.opts), name: newSandboxName()}
	s := &sprite{policy: p, access: a, vm: vm, scratch: filepath.Join(p.scratch, vm.name)}

	// The VM's script has the user's git settings in it, so that both sides leave out the same files.
	item := ""
	if p.itemDir != "" {
		item = spriteDir + "/item"
	}
	script := "export " + quote(git.env()...) + "\n" + s.syncScript("vm", spriteDir, item)
	a.files = append(a.files, sandboxFile{spriteDir + "/sync", []byte(script)})

	// The record comes first, so that doctor finds the VM after a kill -9.
	if _, err := p.repo.git("update-ref", spriteRefs+vm.name+"/last", "HEAD"); err != nil {
		return nil, err
	}
	if err := s.start(ctx); err != nil {
		// A VM that is left gets a warning, since the error below is not shown if the run was stopped.
		if err := s.close(); err != nil {
			p.warn(err.Error())
		}
		return nil, fmt.Errorf("cannot start the sandbox: %w", err)
	}
	return s, nil
}

func checkSpriteOptions(p policy) error {
	if p.opts.memory != "" || p.opts.cpus != "" || len(p.opts.mounts) > 0 {
		p.warn("the config's memory, cpus and mounts do not apply to a Sprite")
	}
	if re(portPattern).MatchString(p.opts.network) {
		return errors.New("a Sprite's network policy cannot name ports\nhint: list hosts only, or use -sandbox docker")
	}
	if !p.repo.isGit() || p.repo.resolve("HEAD") == "" {
		return errors.New("a Sprite needs a git repository with a commit\nhint: git init, then commit")
	}
	// Work travels in bundles, to a repository that git init has made in the VM.
	if shallow, _ := p.repo.git("rev-parse", "--is-shallow-repository"); shallow == "true" {
		return errors.New("a Sprite cannot take a shallow clone\nhint: git fetch --unshallow, or use -sandbox docker")
	}
	if format, _ := p.repo.git("rev-parse", "--show-object-format"); format == "sha256" {
		return errors.New("a Sprite cannot take a SHA-256 repository\nhint: use -sandbox docker")
	}
	return nil
}

// start creates the VM, and readies it for commands.
func (s *sprite) start(ctx context.Context) error {
	if err := os.MkdirAll(s.scratch, 0o700); err != nil {
		return err
	}
	if _, err := s.vm.cli.call("create", "--skip-console", s.vm.name); err != nil {
		return hinted(err, spriteLogin)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if s.policy.opts.network != "all" {
		if err := s.vm.restrict(s.access.hosts); err != nil {
			return hinted(err, "the network policy is not in force, so nothing was run")
		}
	}

	const prepare = `umask 077; mkdir -p "$0/item" && touch "$0/out" "$0/err" && git init -q "$0/work" &&
env ${1:+"$1"} date +%z >"$0/zone" && shift && mkdir -p "$@"`
	var zone string // TZ=VALUE, if commands get that variable
	for _, pair := range s.access.env {
		if strings.HasPrefix(pair, "TZ=") {
			zone = pair
		}
	}
	args := []string{zone}
	for _, file := range s.access.files {
		args = append(args, filepath.Dir(file.path))
	}
	if _, err := s.vm.cli.call(s.vm.execArgs(prepare, args...)...); err != nil {
		return err
	}
	for _, file := range s.access.files {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := s.write(file.path, file.data); err != nil {
			return err
		}
	}
	offset, err := s.read("zone")
	if err != nil {
		return err
	}
	s.location, err = parseZone(strings.TrimSpace(offset))
	return err
}

func (s *sprite) zone() *time.Location { return s.location }

func (s *sprite) path(onHost string) string {
	if rel, ok := within(s.policy.repo.top, onHost); ok {
		return filepath.Join(spriteDir, "work", rel)
	}
	if rel, ok := within(s.policy.itemDir, onHost); ok {
		return filepath.Join(spriteDir, "item", rel)
	}
	return onHost
}

// write makes a file in the VM.
func (s *sprite) write(inside string, data []byte) error {
	onHost := filepath.Join(s.scratch, filepath.Base(inside))
	defer os.Remove(onHost)
	if err := os.WriteFile(onHost, data, 0o600); err != nil {
		return err
	}
	return s.vm.push(onHost, inside)
}

// pull copies a file from ralph's folder in the VM to the scratch folder, and gives its path there.
func (s *sprite) pull(name string) (string, error) {
	onHost := filepath.Join(s.scratch, name)
	os.Remove(onHost) // The CLI may not replace a file.
	_, err := s.vm.cli.call("file", "pull", "-s", s.vm.name, filepath.Join(spriteDir, name), onHost)
	return onHost, err
}

// read gives a small file from ralph's folder in the VM.
func (s *sprite) read(name string) (string, error) {
	onHost, err := s.pull(name)
	defer os.Remove(onHost)
	if err != nil {
		return "", err
	}
	data, err := readFile(onHost)
	return string(data), err
}

func (s *sprite) run(ctx context.Context, c cmd) (int, error) {
	if s.kept != nil {
		return 0, s.kept
	}
	w := newWrapper("")
	err := s.sendCommand(ctx, c, w)
	if ctx.Err() != nil {
		return 0, nil // The command has not begun, so there is only the last one's output to collect.
	}
	if err != nil {
		return 0, fmt.Errorf("cannot send the work to the Sprite %s: %w\n%s", s.vm.name, err, workInPlaceHint)
	}

	shown := s.follow(ctx, c, w)
	if err := s.collect(c, w, shown); err != nil {
		s.kept = fmt.Errorf("the sandbox failed: cannot get the work back from the Sprite %s, so it is kept: %w\n"+
			"hint: ralph sprite attach %[1]s shows it in %[3]s/work, and "+
			"ralph sprite pull %[1]s %[3]s/bundle work.bundle fetches it for git; then ralph sprite kill %[1]s",
			s.vm.name, err, spriteDir)
		return w.status, s.kept
	}
	if !w.reported && ctx.Err() == nil {
		return 0, fmt.Errorf("the sandbox failed: the connection to the Sprite %s broke\n%s",
			s.vm.name, workInPlaceHint)
	}
	return w.status, nil
}

// sendCommand sends the work, the command's stdin, and a script that runs it. The script
// holds the secrets, which must be in no argv, and deletes itself.
func (s *sprite) sendCommand(ctx context.Context, c cmd, w *wrapper) error {
	const form = `rm "$0"
export %[1]s
mkdir -p %[2]s
cd %[2]s && exec %[3]s <%[4]s/in >%[4]s/out 2>%[4]s/err
`
	mode := wrapRun
	if c.stay {
		mode = wrapStay
	}
	env := slices.Concat(s.access.env, c.env, packSecrets(c.secrets))
	script := fmt.Sprintf(form, quote(env...), quote(s.path(c.dir)), quote(w.argv(mode, c.argv...)...), spriteDir)

	if err := s.sendWork(ctx); err != nil {
		return err
	}
	if err := s.write(spriteDir+"/in", []byte(c.stdin)); err != nil {
		return err
	}
	return s.write(spriteDir+"/cmd", []byte(script))
}

// follow runs the command that was sent, and returns how many bytes of its output came live.
func (s *sprite) follow(ctx context.Context, c cmd, w *wrapper) (shown int) {
	// The command runs in the foreground, because sh makes a background one ignore SIGINT.
	const script = `cd "$0" || exit; rm -f ended; : >out; : >err; exec 4<out
{ while [ ! -e ended ] && kill -0 $$ 2>/dev/null; do cat <&4; sleep 0.1; done; cat <&4; } &
setsid sh "$0/cmd" >/dev/null 2>&1 4<&-
touch ended; wait`
	counter := sink(func(p []byte) { shown += len(p) })

	// A failure shows in what is collected, since the command's report then has no status.
	s.vm.cli.run(ctx, cmd{
		argv:   append([]string{"sprite"}, s.vm.execArgs(script)...),
		stdout: io.MultiWriter(counter, c.stdout),
		signal: func(sig syscall.Signal) { s.vm.inWorkTree(`"$@"`, w.argv(signalModes[sig])...) },
	})
	return shown
}

// collect ends what a command left. It brings back the command's status, its work and, if
// fewer bytes were shown than it wrote, its output.
func (s *sprite) collect(c cmd, w *wrapper, shown int) error {
	const script = `last=$1; shift; "$@"
{
	echo $(wc -c <"$0/out") $(git hash-object --stdin <"$0/out") && sh "$0/sync" "$last" pack && tail -c 8000 "$0/err"
} >"$0/result"`
	if err := s.vm.inWorkTree(script, append([]string{s.last}, w.argv(wrapSweep)...)...); err != nil {
		return err
	}
	report, err := s.read("result")
	if err != nil {
		return err
	}
	match := re(reportPattern).FindStringSubmatch(report)
	if match == nil {
		return errors.New("its report is damaged")
	}
	size, hash, snapshot := match[1], match[2], match[3]

	stderr := w.readStatus(c.stderr)
	io.WriteString(stderr, report[len(match[0]):])
	stderr.flush()
	if err := s.fetchWork(snapshot); err != nil {
		return err
	}
	if size == strconv.Itoa(shown) {
		return nil
	}
	return s.replayOutput(c, hash)
}

// replayOutput writes a command's stdout again from its start.
func (s *sprite) replayOutput(c cmd, hash string) error {
	if c.rewind != nil {
		c.rewind()
	}
	onHost, err := s.pull("out")
	defer os.Remove(onHost)
	if err != nil {
		return err
	}
	if pulled, _ := s.policy.repo.git("hash-object", "--no-filters", onHost); pulled != hash {
		return errors.New("its output arrived damaged")
	}
	f, err := os.Open(onHost)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(c.stdout, f)
	return err
}

func (s *sprite) close() error {
	os.RemoveAll(s.scratch)
	if s.kept == nil && s.last != "" {
		s.kept = s.vm.checkCommitsAreHome(s.last)
	}
	if s.kept != nil {
		return s.kept
	}
	return s.vm.destroy(s.policy.repo)
}
