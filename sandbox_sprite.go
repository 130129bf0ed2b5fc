package main

// The Sprite sandbox: a VM for a run. Work travels before and after each command,
// and always as files, because the CLI's exec may lose output.

import (
	"cmp"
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
	git, err := newSpriteGit(p)
	if err := cmp.Or(checkSpriteOptions(p), err); err != nil {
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
	if re(`:\d`).MatchString(p.opts.network) {
		return errors.New("a Sprite's network policy cannot name ports\nhint: list hosts only, or use -sandbox docker")
	}
	if !p.repo.isGit() || p.repo.resolve("HEAD") == "" {
		return errors.New("a Sprite needs a git repository with a commit\nhint: git init, then commit")
	}
	// Work travels in bundles, to a repository that git init has made in the VM.
	if shallow, _ := p.repo.git("rev-parse", "--is-shallow-repository"); shallow == "true" {
		return errors.New("a Sprite cannot take a shallow clone\nhint: git fetch --unshallow, or use -sandbox docker")
	}
	if p.repo.isSHA256 {
		return errors.New("a Sprite cannot take a SHA-256 repository\nhint: use -sandbox docker")
	}
	return nil
}

// start creates the VM, and readies it for commands.
func (s *sprite) start(ctx context.Context) error {
	if err := os.MkdirAll(s.scratch, 0o700); err != nil {
		return err
	}
	if _, err := s.vm.cli.call("create", "--skip-console", s.vm.name); err != nil || ctx.Err() != nil {
		return cmp.Or(hinted(err, spriteLogin), context.Cause(ctx))
	}
	if s.policy.opts.network != "all" {
		if err := s.vm.restrict(s.access.hosts); err != nil {
			return hinted(err, "the network policy is not in force, so nothing was run")
		}
	}

	const prepare = `umask 077; mkdir -p "$0/item" && touch "$0/out" "$0/err" && git init -q "$0/work" &&
env ${1:+"$1"} date +%z >"$0/zone" && shift && mkdir -p "$@"`
	args := []string{""} // The first is TZ=VALUE, if commands get that variable.
	if zone, isSet := os.LookupEnv("TZ"); isSet && slices.Contains(s.policy.opts.env, "TZ") {
		args[0] = "TZ=" + zone
	}
	for _, file := range s.access.files {
		args = append(args, filepath.Dir(file.path))
	}
	if _, err := s.vm.cli.call(s.vm.execArgs(prepare, args...)...); err != nil {
		return err
	}
	for _, file := range s.access.files {
		if err := cmp.Or(s.write(file.path, file.data), context.Cause(ctx)); err != nil {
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
	return cmp.Or(s.write(spriteDir+"/in", []byte(c.stdin)), s.write(spriteDir+"/cmd", []byte(script)))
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
	if err := s.fetchWork(snapshot); err != nil || size == strconv.Itoa(shown) {
		return err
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
		s.kept = s.vm.keepUnless(commitsAreHome, s.last)
	}
	if s.kept != nil {
		return s.kept
	}
	return s.vm.destroy(s.policy.repo)
}

// lists are the files that travel even if git ignores them, relative to the top.
func (s *sprite) lists() (lists []string) {
	p := s.policy
	var paths []string
	for _, diary := range slices.Concat(p.diaries, []string{".ralph/progress.txt", ".ralph/init.sh"}) {
		paths = append(paths, filepath.Join(p.dir, diary), filepath.Join(p.repo.top, diary))
	}
	for _, list := range p.lists {
		paths = append(paths, list, filepath.Join(filepath.Dir(list), "progress.txt"))
	}
	for _, path := range paths {
		if rel, ok := within(p.repo.top, path); ok {
			lists = append(lists, rel)
		}
	}
	return lists
}

// syncScript is assets/sync.sh, which carries work in git bundles, with one side's settings.
// It takes the last snapshot, and then pack, strays or apply HASH.
func (s *sprite) syncScript(side, dir, item string) string {
	const form = `side=%s ref=%s bundle=%s item=%s last=$1 verb=$2
shift 2
[ $verb = apply ] || set -- %s
%s
$verb "$@"
`
	ref := quote(spriteRefs + s.vm.name + "/moving")
	return fmt.Sprintf(form, side, ref, quote(dir+"/bundle"), quote(item), quote(s.lists()...), embedded("sync.sh"))
}

func (s *sprite) syncOnHost(ctx context.Context, args ...string) (string, error) {
	argv := append([]string{"sh", "-c", s.syncScript("host", s.scratch, s.policy.itemDir), "sync", s.last}, args...)
	return cmd{argv: argv, dir: s.policy.repo.top, delicate: true, env: []string{noHooks}}.output(ctx, execute)
}

// sendWork brings the VM up to date. Only the packing, which changes neither side, can be interrupted.
func (s *sprite) sendWork(ctx context.Context) error {
	snapshot, err := s.syncOnHost(ctx, "pack")
	if err != nil || snapshot == s.last {
		return err
	}
	if err := s.vm.push(s.scratch+"/bundle", spriteDir+"/bundle"); err != nil {
		return err
	}
	if err := s.vm.inWorkTree(`sh "$0/sync" "$1" apply "$2"`, s.last, snapshot); err != nil {
		return err
	}
	return s.record(snapshot)
}

// fetchWork brings the host up to a snapshot that the VM has packed.
func (s *sprite) fetchWork(snapshot string) error {
	if snapshot == s.last {
		return nil
	}
	if _, err := s.pull("bundle"); err != nil {
		return err
	}
	if _, err := s.syncOnHost(context.Background(), "apply", snapshot); err != nil {
		return err
	}
	return s.record(snapshot)
}

// record notes the snapshot that both sides have.
func (s *sprite) record(snapshot string) error {
	s.last = snapshot
	_, err := s.policy.repo.git("update-ref", spriteRefs+s.vm.name+"/last", snapshot)
	return err
}

// newSpriteGit adds the files of .git/info, which a VM cannot see as a container does. And it runs
// the filters under assets/filter.sh, because a VM has to check every file out, with or without them.
func newSpriteGit(p policy) (*sandboxGit, error) {
	git, err := newSandboxGit(p, spriteDir)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"/info/exclude", "/info/attributes"} {
		if err := git.addFile(p, p.repo.common+name, spriteDir+"/work/.git"+name); err != nil {
			return nil, err
		}
	}
	for _, filter := range git.filters {
		for _, way := range []string{"clean", "smudge"} {
			command := strings.ReplaceAll(filter[way], "%f", `"$1"`)
			// The script cannot speak a process's protocol, so such a filter counts as missing.
			if command == "" && (filter["process"] != "" || filter["required"] == "true") {
				command = "false"
			}
			filter[way] = fmt.Sprintf("sh %s/filter %s %%f %s", spriteDir, way, quote(cmp.Or(command, "cat")))
		}
		delete(filter, "process")
	}
	if len(git.filters) > 0 {
		git.files = append(git.files, sandboxFile{spriteDir + "/filter", []byte(embedded("filter.sh"))})
	}
	return git, nil
}

const (
	spriteHome  = "/home/sprite"
	spriteDir   = spriteHome + "/ralph"
	spriteRefs  = "refs/ralph/sprites/" // NAME/last is the record of a VM, and what it shares with the host
	spriteLogin = "install the sprite CLI, and log in or set SPRITE_TOKEN"

	// apiAnswerPattern finds the answer of sprite api, which prints a line of its own first.
	apiAnswerPattern = `(?ms)^[ \t]*\{.*`
)

// newSpriteCLI is patient, since one call may carry the whole project.
func newSpriteCLI(stopping context.Context, o sandboxOptions) *sandboxCLI {
	cli := newSandboxCLI(stopping, "sprite", 30*time.Minute)
	if o.spriteToken != "" {
		cli.secrets = []string{"SPRITE_TOKEN=" + o.spriteToken}
		knownSecrets(cli.secrets...)
	}
	return cli
}

// A spriteVM is one Sprite, as the sprite program shows it. doctor uses it without a run.
type spriteVM struct {
	cli  *sandboxCLI
	name string
}

// restrict lets the VM reach these hosts alone, and reads the policy back.
func (vm spriteVM) restrict(hosts []string) error {
	type rule struct {
		Domain string `json:"domain"`
		Action string `json:"action"`
	}
	var want, got struct {
		Rules []rule `json:"rules"`
	}
	for _, host := range hosts {
		domain, _, _ := strings.Cut(host, ":")
		want.Rules = append(want.Rules, rule{domain, "allow"})
	}
	want.Rules = append(want.Rules, rule{"*", "deny"}) // No rules at all would mean no limits.

	get := []string{"api", "/v1/sprites/" + vm.name + "/policy/network", "--", "-fsS"}
	body := strings.TrimSpace(string(encode(want, "")))
	post := slices.Concat(get, []string{"-X", "POST", "-H", "Content-Type: application/json", "-d", body})
	if _, err := vm.cli.call(post...); err != nil {
		return err
	}
	answer, err := vm.cli.call(get...)
	if err != nil {
		return err
	}
	err = parseJSON("the policy", re(apiAnswerPattern).FindString(answer), &got)
	if err != nil || !slices.Equal(got.Rules, want.Rules) {
		return fmt.Errorf("the policy reads back as %s", clip(oneLine(answer), 300))
	}
	return nil
}

// execArgs runs a script in the VM, with ralph's folder there as $0.
func (vm spriteVM) execArgs(script string, args ...string) []string {
	return append([]string{"exec", "-s", vm.name, "--no-port-forward", "--", "sh", "-c", script, spriteDir}, args...)
}

// inWorkTree runs a script in the VM's copy of the project.
func (vm spriteVM) inWorkTree(script string, args ...string) error {
	_, err := vm.cli.call(vm.execArgs(`cd "$0/work" || exit; `+script, args...)...)
	return err
}

// push copies a file into a folder that must exist, as the CLI makes none.
func (vm spriteVM) push(onHost, inside string) error {
	_, err := vm.cli.call("file", "push", "-s", vm.name, onHost, inside)
	return err
}

// commitsAreHome is a test that fails if the VM has a commit that the snapshot $1 does not carry.
const commitsAreHome = `strays=$(sh "$0/sync" "$1" strays) && [ -z "$strays" ]`

// destroyIfSynced destroys a VM that a run has left, if it holds nothing but the snapshot last.
func (vm spriteVM) destroyIfSynced(r *repo, last string) error {
	if vm.mayExist() {
		if err := vm.keepUnless(commitsAreHome+` && [ "$(sh "$0/sync" "$1" pack)" = "$1" ]`, last); err != nil {
			return err
		}
	}
	return vm.destroy(r)
}

// keepUnless fails unless the test passes in the VM, or the VM never had any work.
func (vm spriteVM) keepUnless(test, last string) error {
	const unused = `[ -e "$0/sync" ] || exit 0; cd "$0/work" || exit; git rev-parse -q --verify HEAD || exit 0; `
	if _, err := vm.cli.call(vm.execArgs(unused+test, last)...); err == nil {
		return nil
	}
	return fmt.Errorf("the Sprite %s is kept, as it may hold work that is not here\n"+
		"hint: ralph sprite attach %[1]s shows it in %s/work; then ralph sprite kill %[1]s", vm.name, spriteDir)
}

// mayExist is false only if the service says so.
func (vm spriteVM) mayExist() bool {
	names, err := vm.cli.call("list", "--prefix", vm.name)
	return err != nil || strings.Contains(names, vm.name)
}

// destroy removes the VM, and then the repository's record of it.
func (vm spriteVM) destroy(r *repo) error {
	_, err := vm.cli.call("destroy", "--force", vm.name)
	if err != nil && vm.mayExist() {
		return fmt.Errorf("the Sprite %s may still exist: %w\nhint: ralph doctor -fix destroys it", vm.name, err)
	}
	deletions := fmt.Sprintf("delete %s/last\ndelete %[1]s/moving\n", spriteRefs+vm.name)
	_, err = r.host(context.Background(), deletions, "update-ref", "--stdin")
	return err
}
