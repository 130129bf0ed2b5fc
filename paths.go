package main

// Paths, and what is at them.

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// ralph keeps its own files here, below the top of the project.
const (
	runDir      = ".ralph/run"
	worktreeDir = ".ralph/worktrees"
)

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// modTime gives the zero time for a file that is not there.
func modTime(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// unlessAbsent drops the error of a file that is not there.
func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func firstExisting(paths ...string) string {
	for _, path := range paths {
		if exists(path) {
			return path
		}
	}
	return ""
}

func installed(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// cwd has its links resolved, as git's paths do. It is first called after -C.
var cwd = sync.OnceValue(func() string {
	dir, _ := syscall.Getwd()
	return dir
})

func expandHome(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return os.Getenv("HOME") + path[1:]
	}
	return path
}

// unusedName gives base, or the first of base-2, base-3 and so on that is free.
func unusedName(base string) string {
	name := base
	for n := 2; exists(name); n++ {
		name = base + "-" + strconv.Itoa(n)
	}
	return name
}

// pathFrom gives the absolute form of a path as seen from dir.
func pathFrom(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// realPath follows the links in a path, if it exists.
func realPath(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return path
}

func absolute(path string) string { return pathFrom(cwd(), path) }

// relative is the short way to show a path.
func relative(path string) string {
	rel, _ := within(cwd(), absolute(path))
	return rel
}

// within gives path relative to dir if it lies there, and else as it is.
func within(dir, path string) (string, bool) {
	if rel, err := filepath.Rel(dir, path); err == nil && dir != "" && filepath.IsLocal(rel) {
		return rel, true
	}
	return path, false
}

// anyAbove reports whether a relative path, or a folder that it is in, passes.
func anyAbove(path string, passes func(string) bool) bool {
	if path == "." {
		return false
	}
	return passes(path) || anyAbove(filepath.Dir(path), passes)
}

// filesNamed lists the files of these names that a folder has.
func filesNamed(dir string, names ...string) (paths []string) {
	for _, name := range names {
		paths = append(paths, filepath.Join(dir, name))
	}
	return keepIf(paths, exists)
}

func filesMatching(dir, pattern string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.IsDir() && re(pattern).MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// distinctFiles keeps one name for each file that exists. A link gives a file two,
// and so does a disk that ignores case.
func distinctFiles(paths []string) []string {
	var seen []os.FileInfo
	return keepIf(distinct(paths), func(path string) bool {
		info, err := os.Stat(path)
		if err != nil {
			return exists(path) // Whoever reads a broken link reports it.
		}
		isNew := !slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) })
		seen = append(seen, info)
		return isNew
	})
}

// filesOtherThan lists the distinct files among paths, apart from the chosen one under any name.
func filesOtherThan(chosen string, paths []string) []string {
	all := distinctFiles(append([]string{chosen}, paths...))
	return slices.DeleteFunc(all, func(path string) bool { return path == chosen })
}

func lowerExt(path string) string { return strings.ToLower(filepath.Ext(path)) }
