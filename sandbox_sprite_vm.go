package main

// One Sprite, as the sprite command shows it. doctor uses this without a run.

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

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

// checkCommitsAreHome fails if the VM has a commit that the snapshot last does not carry.
func (vm spriteVM) checkCommitsAreHome(last string) error {
	return vm.keepUnless(`strays=$(sh "$0/sync" "$1" strays) && [ -z "$strays" ]`, last)
}

// destroyIfSynced destroys a VM that a run has left, if it holds nothing but the snapshot last.
func (vm spriteVM) destroyIfSynced(r *repo, last string) error {
	if vm.mayExist() {
		if err := vm.checkCommitsAreHome(last); err != nil {
			return err
		}
		if err := vm.keepUnless(`[ "$(sh "$0/sync" "$1" pack)" = "$1" ]`, last); err != nil {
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
