package main

// The host's side of assets/sync.sh, which carries work to a Sprite and back in git bundles.

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

type spriteSync struct {
	vm      spriteVM
	repo    *repo
	itemDir string
	bundle  string   // on the host
	lists   []string // files that travel even if git ignores them, relative to the top
	last    string   // the snapshot that both sides have
}

func newSpriteSync(p policy, vm spriteVM, scratch string) *spriteSync {
	var paths []string
	for _, diary := range slices.Concat(diaries, []string{".ralph/progress.txt", ".ralph/init.sh"}) {
		paths = append(paths, filepath.Join(p.dir, diary), filepath.Join(p.repo.top, diary))
	}
	for _, list := range p.lists {
		paths = append(paths, list, filepath.Join(filepath.Dir(list), "progress.txt"))
	}
	s := &spriteSync{vm: vm, repo: p.repo, itemDir: p.itemDir, bundle: filepath.Join(scratch, "bundle")}
	for _, path := range paths {
		if rel, ok := within(p.repo.top, path); ok {
			s.lists = append(s.lists, rel)
		}
	}
	return s
}

// script is assets/sync.sh with its settings. It takes the last snapshot, and then pack, strays or apply HASH.
func (s *spriteSync) script(side, bundle, item string) string {
	const form = `side=%s ref=%s bundle=%s item=%s last=$1 verb=$2
shift 2
[ $verb = apply ] || set -- %s
%s
$verb "$@"
`
	ref := spriteRefs + s.vm.name + "/moving"
	return fmt.Sprintf(form, side, quote(ref), quote(bundle), quote(item), quote(s.lists...), embedded("sync.sh"))
}

// scriptForVM has the user's git settings in it, so that both sides leave out the same files.
func (s *spriteSync) scriptForVM(gitEnv []string) string {
	item := ""
	if s.itemDir != "" {
		item = spriteDir + "/item"
	}
	return "export " + quote(gitEnv...) + "\n" + s.script("vm", spriteDir+"/bundle", item)
}

func (s *spriteSync) onHost(ctx context.Context, args ...string) (string, error) {
	argv := append([]string{"sh", "-c", s.script("host", s.bundle, s.itemDir), "sync", s.last}, args...)
	return cmd{argv: argv, dir: s.repo.top, delicate: true, env: []string{noHooks}}.output(ctx, execute)
}

// send brings the VM up to date. Only the packing, which changes neither side, can be interrupted.
func (s *spriteSync) send(ctx context.Context) error {
	snapshot, err := s.onHost(ctx, "pack")
	if err != nil || snapshot == s.last {
		return err
	}
	if err := s.vm.push(s.bundle, spriteDir+"/bundle"); err != nil {
		return err
	}
	if err := s.vm.inWorkTree(`sh "$0/sync" "$1" apply "$2"`, s.last, snapshot); err != nil {
		return err
	}
	return s.record(snapshot)
}

// fetch brings the host up to a snapshot that the VM has packed.
func (s *spriteSync) fetch(snapshot string) error {
	if snapshot == s.last {
		return nil
	}
	os.Remove(s.bundle) // The CLI may not replace a file.
	if err := s.vm.pull(spriteDir+"/bundle", s.bundle); err != nil {
		return err
	}
	if _, err := s.onHost(context.Background(), "apply", snapshot); err != nil {
		return err
	}
	return s.record(snapshot)
}

// record notes the snapshot that both sides have.
func (s *spriteSync) record(snapshot string) error {
	s.last = snapshot
	_, err := s.repo.git("update-ref", spriteRefs+s.vm.name+"/last", snapshot)
	return err
}

// newSpriteGit adds what a container gets by seeing .git, and puts the
// filters under assets/filter.sh, since a VM has to check every file out.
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
			if command == "" {
				command = "cat"
			}
			filter[way] = fmt.Sprintf("sh %s/filter %s %%f %s", spriteDir, way, quote(command))
		}
		delete(filter, "process")
	}
	if len(git.filters) > 0 {
		git.files = append(git.files, sandboxFile{spriteDir + "/filter", []byte(embedded("filter.sh"))})
	}
	return git, nil
}
