package main

// A copy of the user's uncommitted work, in case the agent wipes it.
//
// Each run's copy is a folder in ralph-saved, under the git directory, where no
// clean, reset, gc or push reaches:
//
//	files/PATH    the work tree's version
//	staged/PATH   the index's version, where that differs from both the file and HEAD
//	head          the commit that the run began on; it is there until the copy has been judged
//	restore.sh    is there once work has been found lost
//
// A copy with lost work is the user's to delete. It counts towards the limit.

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	savedLimit = 100 << 20 // for all the copies of a work tree together
	diskBlock  = 4 << 10   // the least that a file counts for, which bounds their number

	savedFolder = "ralph-saved"
	savedFiles  = "files"
	savedStaged = "staged"
	savedHead   = "head"
	savedScript = "restore.sh"
)

type savedWork struct {
	repo    *repo
	dir     string   // empty if nothing was copied
	skipped []string // the files that did not fit, or could not be read
	lock    *os.File // It shows other runs that the copy is not abandoned.

	judged  bool // whether lost has reached an answer
	hasLoss bool
}

// A savedFile is one version of a file.
type savedFile struct {
	part string // savedFiles or savedStaged
	path string
	size int64
	blob string // a staged version's id
}

func (f savedFile) name() string { return filepath.Join(f.part, f.path) }

func (r *repo) savedDir() string { return filepath.Join(r.gitDir, savedFolder) }

// saveWork copies these paths of s, the smallest first, for as long as there is room.
// The result is usable even with an error.
func (r *repo) saveWork(ctx context.Context, s snapshot, paths []string) (*savedWork, error) {
	w := &savedWork{repo: r}
	if !r.isGit() {
		return w, nil
	}
	files, err := r.stagedToSave(s, paths)
	if err != nil {
		return w, err
	}
	for _, path := range paths {
		info, err := os.Lstat(filepath.Join(r.top, path))
		if err == nil && filepath.IsLocal(path) && (info.Mode().IsRegular() || info.Mode()&fs.ModeSymlink != 0) {
			files = append(files, savedFile{part: savedFiles, path: path, size: info.Size()})
		}
	}
	if len(files) == 0 {
		return w, nil
	}
	slices.SortStableFunc(files, func(a, b savedFile) int { return cmp.Compare(a.size, b.size) })
	// A loop and several runs of a backlog may start together.
	err = gitSlot.during(ctx, r.gitDir, func() error { return w.copyAll(ctx, s.Head, files) })
	if err != nil {
		return w, fmt.Errorf("cannot keep a copy of your uncommitted work: %w\n"+
			"hint: make room in %s, or commit the work", err, relative(r.savedDir()))
	}
	return w, nil
}

// stagedToSave lists the staged versions that the work tree no longer has.
func (r *repo) stagedToSave(s snapshot, paths []string) ([]savedFile, error) {
	var wanted []string
	for path, code := range s.codes {
		editedSince := strings.Contains("AMT", code[:1]) && code[1] != '.'
		// A snapshot has no sum for a file that was staged and then deleted, so no caller names it.
		if editedSince && (code == "AD" || slices.Contains(paths, path)) {
			wanted = append(wanted, path)
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	staged, err := r.staged()
	if err != nil {
		return nil, err
	}
	var files []savedFile
	for _, path := range wanted {
		f := savedFile{part: savedStaged, path: path, blob: staged[path].newID}
		size, _ := r.git("cat-file", "-s", f.blob)
		if _, err := fmt.Sscan(size, &f.size); err == nil && staged[path].newMode != gitlinkMode {
			files = append(files, f)
		}
	}
	return files, nil
}

// copyAll fills a folder and then gives it its name, so that a killed run leaves no half copy to be judged.
func (w *savedWork) copyAll(ctx context.Context, head string, files []savedFile) error {
	home := w.repo.savedDir()
	if err := os.Mkdir(home, 0o700); err != nil && !isRealDir(home) {
		return err
	}
	partial := filepath.Join(home, "partial")
	os.RemoveAll(partial)
	room := savedLimit - diskUse(home)
	if err := os.Mkdir(partial, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	lock, err := runSlot.join(partial)
	if err != nil {
		return err
	}
	w.lock = lock

	skipped := map[string]bool{}
	for _, f := range files {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		target := filepath.Join(partial, f.name())
		if cost := max(f.size, diskBlock); cost <= room && w.copy(ctx, f, target) == nil {
			room -= cost
		} else {
			os.Remove(target)
			skipped[f.path] = true
		}
	}
	w.skipped = slices.Sorted(maps.Keys(skipped))
	if err := os.WriteFile(filepath.Join(partial, savedHead), []byte(head), 0o600); err != nil {
		return err
	}
	dir := unusedName(filepath.Join(home, time.Now().Format("20060102-150405")))
	if err := os.Rename(partial, dir); err != nil {
		return err
	}
	w.dir = dir
	return nil
}

func (w *savedWork) copy(ctx context.Context, f savedFile, target string) error {
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	if f.part == savedStaged {
		text, err := w.repo.blob(ctx, f.blob)
		if err != nil {
			return err
		}
		return os.WriteFile(target, []byte(text), 0o644)
	}
	source := filepath.Join(w.repo.top, f.path)
	if link, err := os.Readlink(source); err == nil {
		return os.Symlink(link, target)
	}
	from, err := openRegular(source)
	if err != nil {
		return err
	}
	defer from.Close()
	info, err := from.Stat()
	if err != nil {
		return err
	}
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	if err := copyWhile(ctx, to, from, f.size); err != nil {
		to.Close()
		return err
	}
	return to.Close()
}

// blob is an object's exact content.
func (r *repo) blob(ctx context.Context, name string) (string, error) {
	var content strings.Builder
	j := r.hostCommand("", "cat-file", "blob", name)
	j.stdout = &content
	status, err := execute(ctx, j)
	if err == nil && status != 0 {
		err = fmt.Errorf("git cannot read %s", name)
	}
	return content.String(), err
}

// isRealDir is false for a link, with which a sandboxed agent could lead ralph elsewhere.
func isRealDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

func diskUse(dir string) (total int64) {
	filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			total += max(info.Size(), diskBlock)
		}
		return nil
	})
	return total
}

// abandonedWork gives the copies that earlier runs did not live to judge.
func (r *repo) abandonedWork() (copies []*savedWork) {
	if !r.isGit() {
		return nil
	}
	entries, _ := os.ReadDir(r.savedDir())
	for _, entry := range entries {
		dir := filepath.Join(r.savedDir(), entry.Name())
		if entry.Name() != "partial" && exists(filepath.Join(dir, savedHead)) && holder(dir) == 0 {
			copies = append(copies, &savedWork{repo: r, dir: dir})
		}
	}
	return copies
}

// open gives the copy's folder, which no link in it can lead out of.
func (w *savedWork) open() (*os.Root, error) {
	if !isRealDir(filepath.Dir(w.dir)) || !isRealDir(w.dir) {
		return nil, fs.ErrNotExist
	}
	return os.OpenRoot(w.dir)
}

// lost names the files whose edits are gone, and the command that brings them back.
// If it cannot tell, as when ctx has ended and time is short, the next run will.
func (w *savedWork) lost(ctx context.Context) (paths []string, restore string) {
	if w.dir == "" {
		return nil, ""
	}
	root, err := w.open()
	if err != nil {
		return nil, ""
	}
	defer root.Close()
	late, cancel := withGrace(ctx, lateGrace)
	defer cancel()
	files := listSaved(root)
	gone, err := findLost(late, w.repo, w.dir, files)
	if err != nil {
		return nil, ""
	}
	w.judged = true
	w.hasLoss = len(gone) > 0
	if !w.hasLoss {
		return nil, ""
	}
	for _, f := range files {
		if gone[f] {
			paths = append(paths, f.path)
		} else {
			root.Remove(f.name())
		}
	}
	root.Remove(savedScript)
	if script, err := root.Create(savedScript); err == nil {
		script.WriteString(restoreScript)
		script.Close()
	}
	slices.Sort(paths)
	script := filepath.Join(w.dir, savedScript)
	return slices.Compact(paths), quote("sh", relative(script), relative(w.repo.top))
}

// listSaved lists the files of a copy.
func listSaved(root *os.Root) (files []savedFile) {
	for _, part := range []string{savedFiles, savedStaged} {
		home := filepath.Join(root.Name(), part)
		filepath.WalkDir(home, func(name string, d fs.DirEntry, err error) error {
			if err == nil && !d.IsDir() && name != home {
				path, _ := within(home, name)
				files = append(files, savedFile{part: part, path: path})
			}
			return nil
		})
	}
	return files
}

// discard removes the copy, once lost has judged it. What was lost stays.
func (w *savedWork) discard() {
	defer w.lock.Close()
	if !w.judged {
		return
	}
	root, err := w.open()
	if err != nil {
		return
	}
	defer root.Close()
	if w.hasLoss {
		root.Remove(savedHead)
		return
	}
	os.RemoveAll(w.dir)
}

const restoreScript = `# Puts the lost files back into the work tree that is named. Whatever is in the
# way is renamed, and a version that was only staged comes back as NAME.staged.
set -e
top=$(cd "${1:?name the top of the work tree}" && pwd)
cd "$(dirname "$0")"
find . -name .git -prune -o \( -path './files/*' -o -path './staged/*' \) ! -type d -exec sh -ec '
top=$1
shift
for copy; do
	name=${copy#./*/}
	case $copy in ./staged/*) name=$name.staged ;; esac
	cmp -s "$copy" "$top/$name" && continue
	if [ -e "$top/$name" ] || [ -L "$top/$name" ]; then
		aside=$name.agent
		while [ -e "$top/$aside" ] || [ -L "$top/$aside" ]; do aside=$aside~; done
		mv "$top/$name" "$top/$aside"
		printf "moved %s to %s\n" "$name" "$aside"
	fi
	mkdir -p "$(dirname "$top/$name")"
	cp -pPR "$copy" "$top/$name"
	printf "restored %s\n" "$name"
done' sh "$top" {} +
printf 'once you are content, delete %s\n' "$PWD"
`
