package main

// A copy of what was the user's, in case the agent changes or removes it.
//
// Each copy is a folder in the store's saved/:
//
//	files/PATH    the work tree's version; a hard link, if it is too large to copy
//	staged/PATH   the index's version, where that differs from both the file and HEAD
//	HEAD          the commit, which a ref in the project keeps from gc
//	stashes       a line for each stash, whose objects are in objects/pack
//	restore.sh    brings all of that back
//	pending       is there until a run has looked for what is lost
//
// A copy with lost work is the user's to delete.

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	copyLimit      = 100 << 20 // of one copy; what does not fit is linked
	largestIgnored = 1 << 20
	diskBlock      = 4 << 10 // the least that a file counts for

	savedFiles  = "files"
	savedStaged = "staged"
	savedRefs   = "refs/ralph/saved/"
)

// A safe holds the copies that one run has made, or has found abandoned by a killed one.
type safe struct {
	store *store
	repo  *repo
	out   *printer

	copies []string
	locks  []*os.File      // They show other runs that the copies are not abandoned.
	held   map[string]bool // each version and commit that has been saved
}

// A savedFile is one version of a file.
type savedFile struct {
	part, path, id string
	size           int64
}

type pathTest func(path string) bool

// openSafe takes over the copies of this work tree that no run lived to look through.
func openSafe(s *store, out *printer) *safe {
	sf := &safe{store: s, repo: s.project, out: out, held: map[string]bool{}}
	sf.adoptOldCopies()
	entries, _ := os.ReadDir(s.path("saved"))
	for _, entry := range entries {
		dir := s.path("saved/" + entry.Name())
		if owner, _ := readFile(dir + "/pending"); string(owner) == sf.owner() && holder(dir) == 0 {
			sf.copies = append(sf.copies, dir)
		}
	}
	return sf
}

// owner names the work tree, in a way that outlasts a move.
func (sf *safe) owner() string { return relativeTo(sf.repo.common, sf.repo.gitDir) }

// keep saves HEAD, some stashes, and the dirty, hidden and small ignored files for which isUsers holds.
// It passes over what this run has saved before.
func (sf *safe) keep(ctx context.Context, now *look, ignored []string, isUsers pathTest, stashes []stash) error {
	files := sf.choose(now, ignored, isUsers)
	stashes = keepIf(stashes, func(s stash) bool { return sf.isNew(s.commit) })
	if isNew := sf.isNew(now.head); !isNew && len(files)+len(stashes) == 0 {
		return nil
	}

	// A loop and several runs of a backlog may start together.
	err := gitSlot.during(ctx, sf.store.dir, func() error { return sf.write(ctx, now.head, files, stashes) })
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("cannot keep a copy of your uncommitted work: %w\nhint: make room in %s, or commit the work",
			err, relative(sf.store.dir))
	}
	return err
}

func (sf *safe) isNew(key string) bool {
	was := sf.held[key]
	sf.held[key] = true
	return !was
}

// choose gives the files to save, the smallest first.
func (sf *safe) choose(now *look, ignored []string, isUsers pathTest) (files []savedFile) {
	for path, state := range now.files {
		info, err := os.Lstat(filepath.Join(sf.repo.top, path))
		isCopyable := err == nil && (info.Mode().IsRegular() || info.Mode()&fs.ModeSymlink != 0)
		if isCopyable && filepath.IsLocal(path) && state.id != "" && isUsers(path) {
			files = append(files, savedFile{savedFiles, path, state.id, state.size})
		}
	}
	for _, path := range ignored {
		full := filepath.Join(sf.repo.top, path)
		info, err := os.Lstat(full)
		isSmall := err == nil && !info.IsDir() && info.Size() <= largestIgnored && !isLitter(path)
		if isSmall && now.files[path].id == "" && isUsers(path) {
			files = append(files, savedFile{savedFiles, path, sf.store.idOf(full), info.Size()})
		}
	}

	for path, id := range now.onlyStaged {
		if isUsers(path) {
			files = append(files, savedFile{part: savedStaged, path: path, id: id})
		}
	}
	slices.SortFunc(files, func(a, b savedFile) int { return int(a.size - b.size) })
	return keepIf(files, func(f savedFile) bool { return sf.isNew(f.part + f.id + f.path) })
}

// write fills a folder and then gives it its name, so that a killed run leaves no half copy.
func (sf *safe) write(ctx context.Context, head string, files []savedFile, stashes []stash) error {
	partial := sf.store.path("saved/partial")
	os.RemoveAll(partial)
	defer os.RemoveAll(partial)
	if err := os.MkdirAll(partial+"/refs", 0o700); err != nil {
		return err
	}
	lock, err := runSlot.join(partial)
	if err != nil {
		return err
	}
	sf.locks = append(sf.locks, lock)

	err = cmp.Or(sf.writeFiles(ctx, partial, files), sf.writeStashes(ctx, partial, head, stashes))
	if err := cmp.Or(err, sf.label(partial, head)); err != nil {
		return err
	}
	dir := unusedName(sf.store.path("saved/" + time.Now().Format("20060102-150405")))
	if err := os.Rename(partial, dir); err != nil {
		return err
	}
	sf.copies = append(sf.copies, dir)
	if head == "" {
		return nil
	}
	return sf.updateRef(savedRefs+filepath.Base(dir), head)
}

// label makes a folder of files a pending copy.
func (sf *safe) label(dir, head string) error {
	write := func(name, text string) error { return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600) }
	return cmp.Or(write("HEAD", head), write("restore.sh", embedded("restore.sh")), write("pending", sf.owner()))
}

func (sf *safe) updateRef(args ...string) error {
	_, err := sf.repo.git(append([]string{"-c", "core.hooksPath=/dev/null", "update-ref"}, args...)...)
	return err
}

func (sf *safe) writeFiles(ctx context.Context, dir string, files []savedFile) error {
	var unsaved []string
	room := int64(copyLimit)
	for _, f := range files {
		source := filepath.Join(sf.repo.top, f.path)
		target := filepath.Join(dir, f.part, f.path)
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		room -= max(f.size, diskBlock)

		var err error
		switch {
		case ctx.Err() != nil:
			err = context.Cause(ctx)
		case f.part == savedStaged:
			err = sf.store.readBlobs(ctx, []string{f.id}, func(_ int, content io.Reader) error {
				return create(target, content, 0o644)
			})
		case room < 0 && os.Link(source, target) != nil:
			unsaved = append(unsaved, f.path)
		case room >= 0:
			err = copyFile(source, target)
		}
		if os.IsPermission(err) || os.IsNotExist(err) {
			unsaved = append(unsaved, f.path)
		} else if err != nil {
			return err
		}
	}
	if len(unsaved) > 0 {
		sf.out.warn("cannot keep a copy of these uncommitted files: %s", abbreviate(unsaved))
	}
	return nil
}

// copyFile keeps the time too, by which a large file is known.
func copyFile(source, target string) error {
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
	err = create(target, io.LimitReader(from, info.Size()), info.Mode().Perm())
	return cmp.Or(err, os.Chtimes(target, time.Time{}, info.ModTime()))
}

func create(path string, content io.Reader, mode os.FileMode) error {
	if content == nil {
		return fs.ErrNotExist
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return cmp.Or(err, f.Close())
}

// writeStashes packs them, since a ref to one would go along with git push --mirror.
func (sf *safe) writeStashes(ctx context.Context, dir, head string, stashes []stash) error {
	if len(stashes) == 0 {
		return nil
	}
	var lines string
	revisions := negated(head)
	for _, s := range slices.Backward(stashes) {
		lines += s.commit + " " + s.subject + "\n"
		revisions = append(revisions, s.commit)
	}
	if err := os.MkdirAll(dir+"/objects/pack", 0o700); err != nil {
		return err
	}
	stdin := strings.Join(revisions, "\n") + "\n"
	_, err := sf.repo.host(ctx, stdin, "pack-objects", "-q", "--revs", dir+"/objects/pack/pack")
	return cmp.Or(err, os.WriteFile(dir+"/stashes", []byte(lines), 0o600))
}

// losses lets go of what is still in the work tree or in git, and says how to bring back the rest. It keeps,
// but does not name, a file that is meant to be edited and is still there. now may be nil.
// A copy that there is no time to look through stays pending, for the next run.
func (sf *safe) losses(ctx context.Context, now *look, isMeantToChange pathTest) (lines []string) {
	ctx, release := withGrace(ctx, lateGrace)
	defer release()
	for _, dir := range sf.copies {
		paths, others, err := sf.sift(ctx, dir, now)
		if err != nil {
			continue
		}
		os.Remove(dir + "/pending")
		if len(paths)+len(others) == 0 {
			os.RemoveAll(dir)
		}
		paths = slices.DeleteFunc(paths, func(path string) bool {
			return isMeantToChange(path) && exists(filepath.Join(sf.repo.top, path))
		})
		if len(paths) > 0 {
			others = slices.Insert(others, 0, "your uncommitted work in "+abbreviate(paths))
		}
		if len(others) > 0 {
			restore := quote("sh", relative(dir+"/restore.sh"), relative(sf.repo.top))
			lines = append(lines, strings.Join(others, ", and ")+" is gone or changed; to bring it back: "+restore)
		}
	}
	for _, lock := range sf.locks {
		lock.Close()
	}
	sf.copies, sf.locks = nil, nil
	clear(sf.held)
	return lines
}

// sift deletes from a copy what is not lost, and names the rest.
func (sf *safe) sift(ctx context.Context, dir string, now *look) (paths, others []string, err error) {
	text, _ := readFile(dir + "/HEAD")
	head := string(text)
	if paths, err = sf.siftFiles(ctx, dir, head, now); err != nil {
		return nil, nil, err
	}

	if lines, _ := readFile(dir + "/stashes"); len(lines) > 0 {
		kept := sf.repo.stashes()
		var lost []string
		for line := range strings.Lines(string(lines)) {
			commit, subject, _ := strings.Cut(line, " ")
			if !slices.ContainsFunc(kept, func(s stash) bool { return s.commit == commit }) {
				lost = append(lost, line)
				others = append(others, fmt.Sprintf("your stash %q", clip(oneLine(subject), 60)))
			}
		}
		if err := writeFile(dir+"/stashes", []byte(strings.Join(lost, "")), 0o600); err != nil {
			return nil, nil, err
		}
	}

	if head == "" {
		return paths, others, context.Cause(ctx)
	}
	adrift, err := sf.repo.git("rev-list", "-1", "--ignore-missing", head,
		"--not", "HEAD", "--branches", "--remotes", "--")
	if err == nil && adrift != "" {
		var gone []pastCommit
		if gone, _, err = sf.repo.compare(head, sf.repo.resolve("HEAD")); len(gone) > 0 {
			return paths, append(others, fmt.Sprintf("your commit %.7s", gone[len(gone)-1].hash)), err
		}
	}
	if err == nil {
		err = sf.updateRef("-d", savedRefs+filepath.Base(dir))
	}
	return paths, others, err
}

func (sf *safe) siftFiles(ctx context.Context, dir, head string, now *look) (lost []string, err error) {
	var suspects []savedFile
	var spare []string
	for _, part := range []string{savedFiles, savedStaged} {
		home := filepath.Join(dir, part)
		filepath.WalkDir(home, func(name string, d fs.DirEntry, err error) error {
			if err != nil || d.IsDir() {
				return nil
			}
			path, _ := within(home, name)
			if id := sf.store.idOf(name); id == sf.store.idOf(filepath.Join(sf.repo.top, path)) {
				spare = append(spare, name)
			} else {
				suspects = append(suspects, savedFile{part: part, path: path, id: id})
			}
			return ctx.Err()
		})
	}

	present, err := sf.contentsElsewhere(ctx, suspects, head, now)
	if err != nil || ctx.Err() != nil {
		return nil, fmt.Errorf("cannot tell what is lost: %v", err)
	}
	paths := pathSet{}
	for _, f := range suspects {
		if present[f.id] || present[f.part+f.id] {
			spare = append(spare, filepath.Join(dir, f.part, f.path))
		} else {
			paths.add(f.path)
		}
	}
	for _, name := range spare {
		os.Remove(name)
	}
	return paths.sorted(), nil
}

// contentsElsewhere gives the ids that are in a commit, or in a file that is new.
// The index counts only for what was staged.
func (sf *safe) contentsElsewhere(ctx context.Context, files []savedFile, head string, now *look) (pathSet, error) {
	present := pathSet{}
	if len(files) == 0 {
		return present, nil
	}
	committed, err := sf.repo.logChanges(append([]string{"--branches", "HEAD"}, negated(head)...)...)
	if err != nil {
		return nil, err
	}
	for _, e := range committed {
		present.add(e.newID, e.oldID)
	}
	staged, err := sf.repo.staged()
	for e := range maps.Values(staged) {
		present.add(savedStaged + e.newID)
	}
	if now != nil {
		for path, state := range now.files {
			if !sf.held[savedFiles+state.id+path] {
				present.add(state.id)
			}
		}
	}
	return present, cmp.Or(err, context.Cause(ctx))
}
