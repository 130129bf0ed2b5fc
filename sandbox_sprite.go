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
	for _, s := range c.opts.given {
		switch limits := oneOf(s.name, "memory cpus mount"); {
		case limits && s.origin == "":
			return nil, fmt.Errorf("a Sprite cannot enforce -%s\nhint: drop it, or use -sandbox docker", s.name)
		case limits:
			c.out.warn("%s does not apply to a Sprite", s.origin)
		}
	}
	if re(`:\d`).MatchString(c.opts.network) {
		return nil, errors.New("a Sprite's network policy cannot name ports\nhint: list hosts only, or use -sandbox docker")
	}
	if !c.repo.isGit() || !c.repo.ok("update-ref", spriteRefs+c.name+"/last", "HEAD") {
		return nil, errors.New("a Sprite needs a git repository with a commit\nhint: git init, then commit")
	}
	s := &sprite{confinement: c, scratch: filepath.Join(c.scratch, c.name)}
	if err := s.create(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot start the sandbox: %w", err), s.close())
	}
	return s, nil
}

func (s *sprite) create(ctx context.Context) error {
	if err := os.MkdirAll(s.scratch, 0o700); err != nil {
		return err
	}
	if _, err := capture(ctx, "sprite", "create", "--skip-console", s.name); err != nil {
		return hinted(err, spriteLogin)
	}
	if err := s.restrict(ctx); err != nil {
		return hinted(err, "the network policy is not in force, so nothing was run")
	}
	const script = `umask 077; mkdir -p "$0/item" && touch "$0/out" "$0/err" && git init -q "$0/work" &&
for f; do mkdir -p "/home/sprite/${f%/*}"; done`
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
	if s.opts.network == "all" {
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
	return job{argv: argv, dir: s.repo.top, delicate: true, env: []string{noHooks}}.output(context.Background(), execute)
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
	if err := os.WriteFile(filepath.Join(s.scratch, name), []byte(text), 0o600); err != nil {
		return err
	}
	return s.move("push", name)
}

// inVM runs a script in the VM's work tree, where $0 is ralph's folder.
func inVM(name, script string, args ...string) error {
	_, err := capture(context.Background(), spriteExec(name,
		append([]string{"sh", "-c", `cd "$0/work" || exit; ` + script, spriteDir}, args...)...)...)
	return err
}

// send brings the VM up to date.
func (s *sprite) send() error {
	now, err := s.sync("pack")
	if err != nil || now == s.last {
		return err
	}
	if err := s.move("push", "bundle"); err != nil {
		return err
	}
	if err := inVM(s.name, `sh "$0/sync" "$1" apply "$2"`, s.last, now); err != nil {
		return err
	}
	return s.agree(now)
}

// fetch brings the host up to a snapshot that the VM has packed.
func (s *sprite) fetch(snapshot string) error {
	if snapshot == s.last {
		return nil
	}
	if err := s.move("pull", "bundle"); err != nil {
		return err
	}
	if _, err := s.sync("apply", snapshot); err != nil {
		return err
	}
	return s.agree(snapshot)
}

func (s *sprite) run(ctx context.Context, j job) (int, error) {
	const (
		inPlace = "hint: run ralph again; the work so far is in place"
		follow  = `cd "$0"; : >out; : >err; exec 4<out; setsid sh "$0/job" >/dev/null 2>&1 & pid=$!
while kill -0 $pid 2>/dev/null; do cat <&4; sleep 0.1; done; cat <&4`
	)
	if s.unsafe != nil {
		return 0, s.unsafe
	}
	s.nonce = newNonce() // or a job that never ran would have the last one's status
	// The job's file holds the secrets, which must be in no argv, and deletes itself.
	script := fmt.Sprintf("rm \"$0\"; export %s; mkdir -p %s; cd %[2]s && exec %s <%s/in >%[4]s/out 2>%[4]s/err\n",
		quote(slices.Concat(s.env, j.env)...), quote(s.path(j.dir)), quote(s.inside("", either(j.stay, "stay", "run"), j.argv...)...), spriteDir)
	err := s.send()
	if err == nil {
		err = errors.Join(s.put("in", j.stdin), s.put("job", script))
	}
	if err != nil {
		return 0, fmt.Errorf("cannot send the work to the Sprite %s: %w\n%s", s.name, err, inPlace)
	}
	if ctx.Err() != nil { // there is nothing to collect but the last job's output
		return 0, nil
	}
	seen := 0
	counter := sink(func(p []byte) { seen += len(p) })
	execute(ctx, job{argv: spriteExec(s.name, "sh", "-c", follow, spriteDir), stdout: io.MultiWriter(counter, s.hide(j.stdout)),
		signal: func(sig syscall.Signal) { inVM(s.name, `"$@"`, s.inside("", signalNames[sig])...) }})
	status, err := s.collect(j, seen)
	if err != nil {
		s.unsafe = fmt.Errorf("the sandbox failed: cannot get the work back from the Sprite %s, so it is kept: %w\n"+
			"hint: ralph sprite attach %[1]s shows it in %[3]s/work, and ralph sprite pull %[1]s %[3]s/bundle work.bundle "+
			"fetches it for git; then ralph sprite kill %[1]s", s.name, err, spriteDir)
	} else if status < 0 && ctx.Err() == nil {
		return 0, fmt.Errorf("the sandbox failed: the connection to the Sprite %s broke\n%s", s.name, inPlace)
	}
	return max(status, 0), s.unsafe
}

// collect ends what a job left, and brings back its status, its work and,
// if fewer bytes were seen than it wrote, its output.
func (s *sprite) collect(j job, seen int) (status int, err error) {
	const script = `last=$1; shift; "$@"
{ echo $(wc -c <"$0/out") $(git hash-object --stdin <"$0/out") && sh "$0/sync" "$last" pack && tail -c 8000 "$0/err"; } >"$0/result"`
	if err := inVM(s.name, script, append([]string{s.last}, s.inside("", "sweep")...)...); err != nil {
		return 0, err
	}
	if err := s.move("pull", "result"); err != nil {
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
	stderr.flush()
	if err := s.fetch(snapshot); err != nil || size == strconv.Itoa(seen) {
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
		return fmt.Errorf("the Sprite %s is kept, as it may hold work that is not here\n"+
			"hint: ralph sprite attach %[1]s shows it in %s/work; then ralph sprite kill %[1]s", name, spriteDir)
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
