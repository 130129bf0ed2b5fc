package main

// What a container sees of the host's files.

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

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
func (t mountTable) addProject(p policy, sealed []string) {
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

	for _, path := range sealed {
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
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(clean, re(gitLoginPattern).ReplaceAll(text, []byte("$1")), 0o600); err != nil {
			return err
		}
		t[target] = bindMount{source: clean}
	}
	return nil
}

// addRelay mounts this program, where a container has a chance of running it.
func (t mountTable) addRelay() {
	if binary, err := os.Executable(); err == nil && runtime.GOOS == "linux" {
		t[relayPath] = bindMount{source: binary}
	}
}

// addFlag adds the value of a -mount.
func (t mountTable) addFlag(spec string) error {
	match := re(mountPattern).FindStringSubmatch(spec)
	if match == nil || !exists(expandHome(match[1])) {
		return fmt.Errorf("cannot mount %s\n"+
			"hint: -mount SRC:DST[:rw] takes a path that exists, and an absolute one", spec)
	}
	target := filepath.Clean(re(homePrefixPattern).ReplaceAllString(match[2], containerHome+"/"))
	t[target] = bindMount{source: absolute(expandHome(match[1])), writable: match[3] == ":rw"}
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
