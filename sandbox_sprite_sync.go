package main

// The host's side of assets/sync.sh, which carries work to a Sprite and back in git bundles.

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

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
