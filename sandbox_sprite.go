package main

// The Sprite sandbox: a VM for a run. Work travels before and after each job,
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

	// reportPattern matches the start of a job's report: its output's size and hash, and then a snapshot.
	reportPattern = `^(\d+) (\w+)\n([\da-f]+)\n`

	workInPlaceHint = "hint: run ralph again; the work so far is in place"
)

type sprite struct {
	policy   policy
	access   *access
	vm       spriteVM
	sync     *spriteSync
	scratch  string // on the host
	location *time.Location
	kept     error // why the VM may hold work that the host lacks
}

func openSprite(ctx context.Context, p policy) (sandbox, error) {
	if err := checkSpriteOptions(p); err != nil {
		return nil, err
	}
	a, err := newAccess(p, spriteHome)
	if err != nil {
		return nil, err
	}
	git, err := newSpriteGit(p)
	if err != nil {
		return nil, err
	}
	vm := spriteVM{command: newSpriteCLI(ctx, p.opts), name: newSandboxName()}
	s := &sprite{policy: p, access: a, vm: vm, scratch: filepath.Join(p.scratch, vm.name)}
	s.sync = newSpriteSync(p, vm, s.scratch)
	a.env = append(a.env, git.env()...)
	a.files = append(a.files, git.files...)
	a.files = append(a.files, sandboxFile{spriteDir + "/sync", []byte(s.sync.scriptForVM(git.env()))})

	// The record comes first, so that doctor finds the VM after a kill -9.
	if _, err := p.repo.git("update-ref", spriteRefs+vm.name+"/last", "HEAD"); err != nil {
		return nil, err
	}
	if err := s.start(ctx); err != nil {
		// This is a warning of its own, since a run that was stopped reports no error.
		if err := s.close(); err != nil {
			p.out.warn("%v", err)
		}
		return nil, fmt.Errorf("cannot start the sandbox: %w", err)
	}
	return s, nil
}

func checkSpriteOptions(p policy) error {
	if p.opts.memory != "" || p.opts.cpus != "" || len(p.opts.mounts) > 0 {
		p.out.warn("the config's memory, cpus and mounts do not apply to a Sprite")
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

// start creates the VM, and readies it for jobs.
func (s *sprite) start(ctx context.Context) error {
	if err := os.MkdirAll(s.scratch, 0o700); err != nil {
		return err
	}
	if err := s.vm.create(); err != nil {
		return err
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
	args := []string{s.zoneVariable()}
	for _, file := range s.access.files {
		args = append(args, filepath.Dir(file.path))
	}
	if _, err := s.vm.command.call(s.vm.execArgs(prepare, args...)...); err != nil {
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

// zoneVariable is TZ=VALUE if jobs get that variable, and else nothing.
func (s *sprite) zoneVariable() string {
	for _, pair := range s.access.env {
		if strings.HasPrefix(pair, "TZ=") {
			return pair
		}
	}
	return ""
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

// read gives a small file from ralph's folder in the VM.
func (s *sprite) read(name string) (string, error) {
	onHost := filepath.Join(s.scratch, name)
	defer os.Remove(onHost)
	if err := s.vm.pull(filepath.Join(spriteDir, name), onHost); err != nil {
		return "", err
	}
	data, err := readFile(onHost)
	return string(data), err
}

func (s *sprite) run(ctx context.Context, j cmd) (int, error) {
	if s.kept != nil {
		return 0, s.kept
	}
	w := newWrapper("")
	err := s.sendJob(ctx, j, w)
	if ctx.Err() != nil {
		return 0, nil // The job has not begun, so there is only the last one's output to collect.
	}
	if err != nil {
		return 0, fmt.Errorf("cannot send the work to the Sprite %s: %w\n%s", s.vm.name, err, workInPlaceHint)
	}

	shown := s.follow(ctx, j, w)
	if err := s.collect(j, w, shown); err != nil {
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

// sendJob sends the work, the job's stdin, and a script that runs it. The script
// holds the secrets, which must be in no argv, and deletes itself.
func (s *sprite) sendJob(ctx context.Context, j cmd, w *wrapper) error {
	const form = `rm "$0"
export %[1]s
mkdir -p %[2]s
cd %[2]s && exec %[3]s <%[4]s/in >%[4]s/out 2>%[4]s/err
`
	mode := wrapRun
	if j.stay {
		mode = wrapStay
	}
	env := slices.Concat(s.access.env, j.env, packSecrets(j.secrets))
	script := fmt.Sprintf(form, quote(env...), quote(s.path(j.dir)), quote(w.argv(mode, j.argv...)...), spriteDir)

	if err := s.sync.send(ctx); err != nil {
		return err
	}
	if err := s.write(spriteDir+"/in", []byte(j.stdin)); err != nil {
		return err
	}
	return s.write(spriteDir+"/job", []byte(script))
}

// follow runs the job that was sent, and returns how many bytes of its output came live.
func (s *sprite) follow(ctx context.Context, j cmd, w *wrapper) (shown int) {
	// The job runs in the foreground, because sh makes a background one ignore SIGINT.
	const script = `cd "$0" || exit; rm -f ended; : >out; : >err; exec 4<out
{ while [ ! -e ended ] && kill -0 $$ 2>/dev/null; do cat <&4; sleep 0.1; done; cat <&4; } &
setsid sh "$0/job" >/dev/null 2>&1 4<&-
touch ended; wait`
	counter := sink(func(p []byte) { shown += len(p) })

	// A failure shows in what is collected, since the job's report then has no status.
	s.vm.command.runJob(ctx, cmd{
		argv:   append([]string{"sprite"}, s.vm.execArgs(script)...),
		stdout: io.MultiWriter(counter, j.stdout),
		signal: func(sig syscall.Signal) { s.vm.inWorkTree(`"$@"`, w.argv(signalModes[sig])...) },
	})
	return shown
}

// collect ends what a job left. It brings back the job's status, its work and, if
// fewer bytes were shown than it wrote, its output.
func (s *sprite) collect(j cmd, w *wrapper, shown int) error {
	const script = `last=$1; shift; "$@"
{
	echo $(wc -c <"$0/out") $(git hash-object --stdin <"$0/out") && sh "$0/sync" "$last" pack && tail -c 8000 "$0/err"
} >"$0/result"`
	if err := s.vm.inWorkTree(script, append([]string{s.sync.last}, w.argv(wrapSweep)...)...); err != nil {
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

	stderr := w.readStatus(j.stderr)
	io.WriteString(stderr, report[len(match[0]):])
	stderr.flush()
	if err := s.sync.fetch(snapshot); err != nil {
		return err
	}
	if size == strconv.Itoa(shown) {
		return nil
	}
	return s.replayOutput(j, hash)
}

// replayOutput writes a job's stdout again from its start.
func (s *sprite) replayOutput(j cmd, hash string) error {
	if j.rewind != nil {
		j.rewind()
	}
	onHost := filepath.Join(s.scratch, "out")
	defer os.Remove(onHost)
	if err := s.vm.pull(spriteDir+"/out", onHost); err != nil {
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
	_, err = io.Copy(j.stdout, f)
	return err
}

func (s *sprite) close() error {
	os.RemoveAll(s.scratch)
	if s.kept == nil && s.sync.last != "" {
		s.kept = s.vm.checkCommitsAreHome(s.sync.last)
	}
	if s.kept != nil {
		return s.kept
	}
	return s.vm.destroy(s.policy.repo)
}
