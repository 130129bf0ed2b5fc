package main

// The Sprite sandbox: a VM for a run. Work travels in git bundles, before and
// after each job, and as files, because the CLI's exec may lose output.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	spriteDir   = "/home/sprite/ralph"
	spriteRefs  = "refs/ralph/sprites/" // NAME/last is the record of a VM, and what it shares with the host
	spriteLogin = "install the sprite CLI, and log in or set SPRITE_TOKEN"
)

type sprite struct {
	*confinement
	scratch string // on the host
	last    string // the snapshot that both sides have
	unsafe  error  // why the VM may hold work that the host lacks
}

func openSprite(ctx context.Context, c *confinement) (sandbox, error) {
	for _, s := range c.o.given {
		if asked := oneOf(s.name, "memory cpus mount"); asked && s.origin == "" {
			return nil, fmt.Errorf("a Sprite cannot enforce -%s\nhint: drop it, or use -sandbox docker", s.name)
		} else if asked {
			c.out.warn("%s does not apply to a Sprite", s.origin)
		}
	}
	if re(`:\d`).MatchString(c.o.network) {
		return nil, errors.New("a Sprite's network policy cannot name ports\nhint: list hosts only, or use -sandbox docker")
	} else if !c.repo.isGit() || !c.repo.ok("update-ref", spriteRefs+c.name+"/last", "HEAD") {
		return nil, errors.New("a Sprite needs a git repository with a commit\nhint: git init, then commit")
	}
	s := &sprite{confinement: c, scratch: c.store.path(c.name)}
	err := cmp.Or(os.MkdirAll(s.scratch, 0o700), s.create(ctx))
	if err != nil {
		s.unsafe = nil
		return nil, errors.Join(fmt.Errorf("cannot start the sandbox: %w", err), s.close())
	}
	return s, nil
}

func (s *sprite) create(ctx context.Context) error {
	if _, err := capture(ctx, "sprite", "create", "--skip-console", s.name); err != nil {
		return hinted(err, spriteLogin)
	}
	if err := s.restrict(ctx); err != nil {
		return hinted(err, "the network policy is not in force, so nothing was run")
	}
	script := `umask 077; mkdir -p "$0/item" && git init -q "$0/work" && for f; do mkdir -p "/home/sprite/${f%/*}"; done`
	_, err := capture(ctx, spriteExec(s.name, append([]string{"sh", "-c", script, spriteDir}, s.files...)...)...)
	for _, file := range s.files {
		if err == nil {
			_, err = capture(ctx, "sprite", "file", "push", "-s", s.name, expandHome("~/"+file), "/home/sprite/"+file)
		}
	}
	if err != nil {
		return err
	}
	return s.put("sync", s.syncScript(spriteDir+"/bundle", when(s.itemDir != "", spriteDir+"/item"), false))
}

// restrict sets the network policy, and reads it back.
func (s *sprite) restrict(ctx context.Context) error {
	type rule struct {
		Domain string `json:"domain"`
		Action string `json:"action"`
	}
	var want, got struct {
		Rules []rule `json:"rules"`
	}
	if s.o.network == "all" {
		return nil
	}
	for _, host := range s.hosts {
		want.Rules = append(want.Rules, rule{strings.Split(host, ":")[0], "allow"})
	}
	want.Rules = append(want.Rules, rule{"*", "deny"}) // no rules at all would mean no limits
	api := []string{"sprite", "api", "/v1/sprites/" + s.name + "/policy/network", "--", "-fsS"}
	if _, err := capture(ctx, append(api, "-X", "POST", "-H", "Content-Type: application/json", "-d",
		strings.TrimSpace(string(encode(want, ""))))...); err != nil {
		return err
	}
	text, err := capture(ctx, api...)
	if err = cmp.Or(err, parseJSON("the policy", text, &got)); err == nil && !slices.Equal(got.Rules, want.Rules) {
		return fmt.Errorf("the policy reads back as %s", clip(oneLine(text), 300))
	}
	return err
}

func spriteExec(name string, argv ...string) []string {
	return append([]string{"sprite", "exec", "-s", name, "--no-port-forward", "--"}, argv...)
}

func (s *sprite) path(onHost string) string {
	if rel, ok := within(s.repo.top, onHost); ok {
		return filepath.Join(spriteDir, "work", rel)
	} else if rel, ok := within(s.itemDir, onHost); ok {
		return filepath.Join(spriteDir, "item", rel)
	}
	return onHost
}

// syncScript is assets/sync.sh with its settings. It takes the last snapshot, then pack, strays or apply HASH.
func (s *sprite) syncScript(bundle, item string, host bool) string {
	var lists []string
	for _, list := range s.lists {
		rel, _ := within(s.repo.top, list)
		lists = append(lists, rel)
	}
	return fmt.Sprintf("ref=%s bundle=%s item=%s host=%s last=$1 verb=$2\nshift 2\n[ $verb = apply ] || set -- %s\n%s\n$verb \"$@\"\n",
		quote(spriteRefs+s.name+"/moving"), quote(bundle), quote(item), when(host, "yes"), quote(lists...), embedded("sync.sh"))
}

// sync runs the host's side of assets/sync.sh.
func (s *sprite) sync(args ...string) (string, error) {
	argv := append([]string{"sh", "-c", s.syncScript(s.scratch+"/bundle", s.itemDir, true), "sync", s.last}, args...)
	return runner(execute).output(context.Background(), job{argv: argv, dir: s.repo.top, delicate: true, env: []string{noHooks}})
}

// agree records the snapshot that both sides now have.
func (s *sprite) agree(snapshot string) error {
	s.last = snapshot
	_, err := s.repo.git("update-ref", spriteRefs+s.name+"/last", snapshot)
	return err
}

// move pushes or pulls a file between the scratch folder and the VM.
func (s *sprite) move(verb, name string) error {
	paths := []string{filepath.Join(s.scratch, name), filepath.Join(spriteDir, name)}
	if verb == "pull" {
		os.Remove(paths[0])
		slices.Reverse(paths)
	}
	_, err := capture(context.Background(), "sprite", "file", verb, "-s", s.name, paths[0], paths[1])
	return err
}

func (s *sprite) put(name, text string) error {
	defer os.Remove(filepath.Join(s.scratch, name))
	return cmp.Or(os.WriteFile(filepath.Join(s.scratch, name), []byte(text), 0o600), s.move("push", name))
}

// inVM runs a script in the VM's work tree, where $0 is ralph's folder.
func inVM(name, script string, args ...string) error {
	_, err := capture(context.Background(), spriteExec(name,
		append([]string{"sh", "-c", `cd "$0/work" || exit; ` + script, spriteDir}, args...)...)...)
	return err
}

// send brings the VM up to date, and leaves a job there. Its file holds the
// secrets, which must be in no argv, and deletes itself.
func (s *sprite) send(j job) error {
	now, err := s.sync("pack")
	if err == nil && now != s.last {
		if err = s.move("push", "bundle"); err == nil {
			err = inVM(s.name, `sh "$0/sync" "$1" apply "$2"`, s.last, now)
		}
		if err == nil {
			err = s.agree(now)
		}
	}
	var stdin []byte
	if j.stdin != nil {
		stdin, _ = io.ReadAll(j.stdin)
	}
	script := fmt.Sprintf("rm \"$0\"; export %s; mkdir -p %s; cd %[2]s && exec %s <%s/in >%[4]s/out 2>%[4]s/err\n",
		quote(slices.Concat(s.env, j.env)...), quote(s.path(j.dir)), quote(s.inside("", either(j.stay, "stay", "run"), j.argv...)...), spriteDir)
	return cmp.Or(err, s.put("in", string(stdin)), s.put("job", script))
}

func (s *sprite) run(ctx context.Context, j job) (int, error) {
	if s.nonce = newNonce(); s.unsafe != nil { // or a job that never ran would have the last one's status
		return 0, s.unsafe
	} else if err := s.send(j); err != nil {
		return 0, fmt.Errorf("cannot send the work to the Sprite %s: %w\nhint: run ralph again; the work so far is in place", s.name, err)
	}
	const follow = `cd "$0"; : >out; : >err; exec 4<out; setsid sh "$0/job" >/dev/null 2>&1 & pid=$!
while kill -0 $pid 2>/dev/null; do cat <&4; sleep 0.1; done; cat <&4`
	seen := 0
	execute(ctx, job{argv: spriteExec(s.name, "sh", "-c", follow, spriteDir), stdout: io.MultiWriter(sink(func(p []byte) { seen += len(p) }), s.hide(j.stdout)),
		signal: func(sig syscall.Signal) { inVM(s.name, `"$@"`, s.inside("", signalNames[sig])...) }})
	status, err := s.collect(j, seen)
	if err != nil {
		s.unsafe = fmt.Errorf("the sandbox failed: cannot get the work back from the Sprite %s, so it is kept: %w\n"+
			"hint: ralph sprite attach %[1]s shows it in %[3]s/work, and ralph sprite pull %[1]s %[3]s/bundle work.bundle fetches it for git; then ralph sprite kill %[1]s", s.name, err, spriteDir)
	} else if status < 0 && ctx.Err() == nil {
		return 0, fmt.Errorf("the sandbox failed: the connection to the Sprite %s broke\nhint: run ralph again; the work so far is in place", s.name)
	}
	return max(status, 0), s.unsafe
}

// collect ends what a job left, and brings back its status, its work and,
// if fewer bytes were seen than it wrote, its output.
func (s *sprite) collect(j job, seen int) (status int, err error) {
	const script = `last=$1; shift; "$@"; { echo $(wc -c <"$0/out") $(git hash-object --stdin <"$0/out") && sh "$0/sync" "$last" pack && tail -c 8000 "$0/err"; } >"$0/result"`
	if err := cmp.Or(inVM(s.name, script, append([]string{s.last}, s.inside("", "sweep")...)...), s.move("pull", "result")); err != nil {
		return 0, err
	}
	result, _ := readFile(s.scratch + "/result")
	m := re(`^(\d+) (\w+)\n([\da-f]+)\n`).FindStringSubmatch(string(result))
	if m == nil {
		return 0, errors.New("its report is damaged")
	}
	size, hash, snapshot := m[1], m[2], m[3]
	stderr := s.verdict(j.stderr, &status)
	stderr.Write(result[len(m[0]):])
	if stderr.flush(); snapshot != s.last {
		if err = s.move("pull", "bundle"); err == nil {
			_, err = s.sync("apply", snapshot)
		}
		if err != nil {
			return 0, err
		}
		err = s.agree(snapshot)
	}
	if err != nil || size == strconv.Itoa(seen) {
		return status, err
	}
	if j.rewind != nil {
		j.rewind()
	}
	if err := s.move("pull", "out"); err != nil {
		return 0, err
	}
	f, err := os.Open(s.scratch + "/out")
	if err != nil {
		return 0, err
	}
	defer f.Close()
	if pulled, _ := s.repo.git("hash-object", "--no-filters", f.Name()); pulled != hash {
		return 0, errors.New("its output arrived damaged")
	}
	_, err = io.Copy(s.hide(j.stdout), f)
	return status, err
}

// synced fails unless a VM holds nothing but the snapshot last, or never had any work.
func synced(name, last string, whole bool) error {
	const script = `[ -e "$0/sync" ] && git rev-parse -q --verify HEAD || exit 0
strays=$(sh "$0/sync" "$1" strays) && [ -z "$strays" ] && { [ "$2" = false ] || [ "$(sh "$0/sync" "$1" pack)" = "$1" ]; }`
	if inVM(name, script, last, fmt.Sprint(whole)) != nil {
		return fmt.Errorf("the Sprite %s is kept, as it may hold work that is not here\nhint: ralph sprite attach %[1]s shows it in %s/work; then ralph sprite kill %[1]s", name, spriteDir)
	}
	return nil
}

func (s *sprite) close() error {
	os.RemoveAll(s.scratch)
	if s.unsafe == nil && s.last != "" {
		s.unsafe = synced(s.name, s.last, false)
	}
	if s.unsafe != nil {
		return s.unsafe
	}
	return destroySprite(s.repo, s.name)
}

func spriteExists(name string) bool {
	out, err := capture(context.Background(), "sprite", "list", "--prefix", name)
	return err != nil || strings.Contains(out, name)
}

func destroySprite(r *repo, name string) error {
	if _, err := capture(context.Background(), "sprite", "destroy", "--force", name); err != nil && spriteExists(name) {
		return fmt.Errorf("the Sprite %s may still exist: %w\nhint: ralph doctor -fix destroys it", name, err)
	}
	_, err := r.host(context.Background(), fmt.Sprintf("delete %s/last\ndelete %[1]s/moving\n", spriteRefs+name), "update-ref", "--stdin")
	return err
}

// leftSprites finds the VMs of runs that are no more.
func (c *cli) leftSprites() (found []finding) {
	refs, _ := c.repo.git("for-each-ref", "--format=%(refname) %(objectname)", spriteRefs)
	for _, m := range re(`(ralph-(\d+)-\w+)/last (\w+)`).FindAllStringSubmatch(refs, -1) {
		name, last := m[1], m[3]
		if pid, _ := strconv.Atoi(m[2]); holder(c.repo.top) != 0 && syscall.Kill(pid, 0) == nil {
			continue
		}
		found = append(found, finding{topic: "sprite", problem: fmt.Errorf("%s was left by a run", name), fix: func() error {
			if spriteExists(name) {
				if err := synced(name, last, true); err != nil {
					return err
				}
			}
			return destroySprite(c.repo, name)
		}})
	}
	return found
}

// sprite becomes the sprite CLI, for handling a lasting VM by hand.
func (c *cli) sprite() error {
	verb, rest := append(c.words, "")[0], c.words[min(1, len(c.words)):]
	form, ok := map[string]string{"list": "list", "start": "create --skip-console NAME", "exec": "exec -s NAME --",
		"pull": "file pull -s NAME", "kill": "destroy --force NAME", "attach": "console -s NAME"}[verb]
	argv := strings.Fields("sprite " + form)
	i := slices.Index(argv, "NAME")
	if !ok || i >= 0 && (len(rest) == 0 || strings.HasPrefix(rest[0], "-")) {
		return usagef("sprite needs a verb and a name\nhint: ralph sprite list | start NAME | exec NAME COMMAND... | pull NAME REMOTE LOCAL | kill NAME | attach NAME")
	} else if i >= 0 {
		if argv[i], rest = rest[0], rest[1:]; len(rest) > 0 && rest[0] == "--" {
			rest = rest[1:]
		}
	}
	path, err := exec.LookPath("sprite")
	if argv = append(argv, rest...); c.o.dryRun {
		return c.print(quote(argv...) + "\n")
	} else if err == nil {
		err = syscall.Exec(path, argv, os.Environ())
	}
	return hinted(err, spriteLogin)
}
