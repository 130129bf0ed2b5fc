package main

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// pathSettingPattern matches the keys of git's config that name more hooks or more config.
	pathSettingPattern = `^(core\.hookspath|include.*\.path)$`

	branchSectionPattern = `(?m)^\[branch "[^"\n]*"\]\n(\t[\w-]+ = [\w/.-]*\n)*`
)

// A seal covers the files that decide what the host will run. A container sees them read-only, but a
// mount cannot keep a missing one from being made, so the seal also remembers how each was at the start.
type seal struct {
	found map[string]fs.FileInfo // nil for a file that was missing
	sums  map[string]string
}

func newSeal(p policy) *seal {
	paths := []string{filepath.Join(p.dir, "ralph.toml")}
	for _, name := range []string{"ralph.toml", runDir, ".wreckit/config.json", ".wreckit/config.local.json"} {
		paths = append(paths, filepath.Join(p.repo.top, name))
	}
	if p.repo.isGit() {
		paths = append(paths, sealedGitFiles(p.repo)...)

		// An earlier release's copies of the user's work come with a script that the user may run.
		for _, dir := range []string{p.repo.gitDir + "/ralph-saved", p.repo.common + "/ralph-saved"} {
			if exists(dir) {
				paths = append(paths, dir)
			}
		}
	}
	s := &seal{found: map[string]fs.FileInfo{}}
	for _, path := range paths {
		s.found[path], _ = os.Lstat(path)
	}
	s.sums = s.fingerprints()
	return s
}

func sealedGitFiles(r *repo) (paths []string) {
	if dir := filepath.Join(r.top, worktreeDir); exists(dir) {
		paths = append(paths, dir)
	}
	if r.gitDir != r.top+"/.git" {
		paths = append(paths, r.top+"/.git")
	}

	os.Mkdir(r.common+"/hooks", 0o755) // Only a folder that exists can be mounted read-only.
	gitDirs := []string{r.common, r.gitDir}
	filepath.WalkDir(r.common+"/modules", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "objects" {
			gitDirs = append(gitDirs, filepath.Dir(path))
			return filepath.SkipDir
		}
		return nil
	})
	for _, dir := range gitDirs {
		for _, name := range []string{"config", "config.worktree", "commondir", "gitdir", "hooks"} {
			paths = append(paths, filepath.Join(dir, name))
		}
	}

	settings, _ := r.git("config", "-z", "--path", "--get-regexp", pathSettingPattern)
	for _, setting := range splitZ(settings) {
		key, path, _ := strings.Cut(setting, "\n")
		if key == "core.hookspath" {
			path = pathFrom(r.top, path)
		} else {
			path = pathFrom(r.common, path)
		}
		if _, inProject := within(r.top, path); inProject && path != r.top {
			paths = append(paths, path)
		}
	}
	return paths
}

// mountable lists the files that a mount can protect. Mounting a link would show its target.
func (s *seal) mountable() (paths []string) {
	for path, info := range s.found {
		if info != nil && info.Mode()&fs.ModeSymlink == 0 {
			paths = append(paths, path)
		}
	}
	return paths
}

// fingerprints leave out the branch sections of git's config, which it rewrites for every new branch.
func (s *seal) fingerprints() map[string]string {
	sums := map[string]string{}
	for path := range s.found {
		data, _ := readFile(path)
		target, _ := os.Readlink(path)
		sums[path] = fmt.Sprint(exists(path), target, re(branchSectionPattern).ReplaceAllString(string(data), ""))
	}
	return sums
}

// check reports the files that have changed, and renames those that have appeared.
func (s *seal) check() error {
	var names []string
	now := s.fingerprints()
	for _, path := range slices.Sorted(maps.Keys(now)) {
		if now[path] == s.sums[path] {
			continue
		}
		name := relative(path)
		if s.found[path] == nil {
			aside := unusedName(path + ".from-sandbox")
			if os.Rename(path, aside) == nil {
				name += " (now " + filepath.Base(aside) + ")"
			}
		}
		names = append(names, name)
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("%s changed while the sandbox ran, and can make the host run commands\n"+
		"hint: read it, then run ralph again", abbreviate(names))
}

// replaced names a file that the host has replaced, if any. That drops its read-only mount.
func (s *seal) replaced() string {
	for path, was := range s.found {
		now, _ := os.Lstat(path)
		if was != nil && !os.SameFile(was, now) {
			return path
		}
	}
	return ""
}
