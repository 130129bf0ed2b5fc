package main

// Looking at the work tree. A look is HEAD's tree, with the dirty files laid over it in the store.
// It is not git add -A, which would run filters, copy large files and fail on a nested repository.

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
	"sync"
	"syscall"
	"time"
)

const (
	// largestRead is the size above which a file is known by its size and time, and is never opened.
	largestRead = 4 << 20

	// settled is the age at which a file's next write is sure to get another time of change.
	settled = 2 * time.Second

	untracked    = "??"         // a code of git status
	detachedHead = "(detached)" // a look's branch when there is none
)

// A look is the work tree at one moment. Its paths are relative to the top.
type look struct {
	tree treeID
	gitStatus
	gitFacts
	files map[string]fileState // those that were laid over HEAD's
}

func (l *look) isDirty(path string) bool     { return l.codes[path] != "" }
func (l *look) isUntracked(path string) bool { return l.codes[path] == untracked }

// isStaged reports whether the index has a change to path, or a promise of one.
func (l *look) isStaged(path string) bool {
	code := l.codes[path]
	return code != "" && code != untracked && (code[0] != '.' || code[1] == 'A')
}

// nestedHead is the HEAD of the dirty nested repository at path.
func (l *look) nestedHead(path string) string {
	return cmp.Or(l.files[path].id, l.files[path+nestedHeadSuffix].id)
}

// problem says what is wrong with where git stands, if anything. branch is where HEAD belongs, if that matters.
func (l *look) problem(branch string) string {
	switch {
	case l.inOperation:
		return halfDone
	case len(l.unmerged) > 0:
		return "git has conflicts that must be resolved in " + abbreviate(l.unmerged)
	case branch != "" && l.branch != branch:
		return fmt.Sprintf("the work belongs on the branch %s, but HEAD is on %s", branch, l.branch)
	}
	return ""
}

// modified lists the files that git tracks and that have changed.
func (s gitStatus) modified() []string {
	dirty := slices.Sorted(maps.Keys(s.codes))
	return slices.DeleteFunc(dirty, func(path string) bool { return s.codes[path] == untracked })
}

// A gitStatus is what git status says of one repository.
type gitStatus struct {
	head, branch string
	codes        map[string]string // git's two letters, for the index and the file
	onlyStaged   map[string]string // the blobs in the index that neither HEAD nor the file has
	unmerged     []string
}

// gitFacts are what git status does not tell.
type gitFacts struct {
	headTree    treeID
	inOperation bool // A merge, rebase, cherry-pick or revert is half done.
	stashes     []stash
	hidden      []string        // assume-unchanged and skip-worktree files
	tracked     map[string]bool // of the watched files
	index       fileStamp       // the index that these were read from
}

// A fileState is a file as a tree has it. The zero fileState is a file that is not there.
type fileState struct {
	mode, id string
	size     int64
}

// A fileStamp changes whenever its file does, once the file has settled.
type fileStamp struct {
	size, changed int64
	inode         uint64
}

func stampOf(info fs.FileInfo) fileStamp {
	return fileStamp{info.Size(), changeTime(info), info.Sys().(*syscall.Stat_t).Ino}
}

// A lens takes looks at one work tree, and remembers enough to make the next look cheap.
type lens struct {
	store *store
	repo  *repo
	watch pathSet // files that count even if git ignores them; absolute if they are outside

	last  *look
	known map[string]knownFile
}

type knownFile struct {
	stamp fileStamp
	state fileState
}

func newLens(s *store) *lens {
	return &lens{store: s, repo: s.project, known: map[string]knownFile{}}
}

// setWatch makes the next look start afresh, if these are other files than before.
func (l *lens) setWatch(paths pathSet) {
	if !maps.Equal(paths, l.watch) {
		l.watch = maps.Clone(paths)
		l.last = nil
		clear(l.known)
	}
}

func (l *lens) look(ctx context.Context) (*look, error) {
	now := &look{files: map[string]fileState{}}
	heads := map[string]string{} // of nested repositories
	if err := l.survey(ctx, now, heads); err != nil {
		return nil, err
	}

	paths := slices.Concat(slices.Collect(maps.Keys(now.codes)), now.hidden)
	for path := range l.watch {
		if !now.tracked[path] && exists(pathFrom(l.repo.top, path)) {
			paths = append(paths, path)
		}
	}
	for _, path := range paths {
		if head, isNested := heads[path]; isNested {
			now.files[l.nestedName(path, paths)] = fileState{mode: gitlinkMode, id: head}
			continue
		}
		state, err := l.read(ctx, path, now.codes[path])
		if err != nil {
			return nil, err
		}
		now.files[path] = state
	}

	if l.last != nil && l.last.headTree == now.headTree && maps.Equal(l.last.files, now.files) {
		now.tree = l.last.tree
	} else if err := l.writeTree(ctx, now); err != nil {
		clear(l.known) // Their contents may not have reached the store.
		return nil, err
	}
	l.last = now
	return now, nil
}

// nestedName is where a nested repository's HEAD goes: in its own place, unless files must go below that.
func (l *lens) nestedName(dir string, paths []string) string {
	for _, path := range paths {
		if strings.HasPrefix(path, dir+"/") {
			return dir + nestedHeadSuffix
		}
	}
	return dir
}

func (l *lens) writeTree(ctx context.Context, now *look) (err error) {
	var entries []diffEntry
	for path, state := range now.files {
		entries = append(entries, diffEntry{path: l.store.name(path), newMode: state.mode, newID: state.id})
	}
	now.tree, err = l.store.overlay(ctx, now.headTree, entries)
	return err
}

// survey finds out which files to read.
func (l *lens) survey(ctx context.Context, now *look, heads map[string]string) (err error) {
	if !l.repo.isGit() {
		now.headTree = l.store.emptyTree()
		now.codes, err = walk(ctx, l.repo.top)
		maps.DeleteFunc(now.codes, l.isRalphs)
		return err
	}
	if now.gitStatus, err = l.repo.status(ctx, l.repo.top, l.last == nil); err != nil {
		return err
	}
	for _, path := range slices.Collect(maps.Keys(now.codes)) {
		l.surveyNested(ctx, path, now, heads)
	}
	maps.DeleteFunc(now.codes, l.isRalphs)
	now.gitFacts, err = l.askGit(ctx, now.head)
	return err
}

// surveyNested adds the dirty files of the repository at path, if it is one. A broken one counts as clean.
func (l *lens) surveyNested(ctx context.Context, path string, now *look, heads map[string]string) {
	if !l.repo.isRepository(path) || !isRealDir(filepath.Join(l.repo.top, path)) {
		return
	}
	status, _ := l.repo.status(ctx, filepath.Join(l.repo.top, path), false)
	heads[path] = status.head
	if len(status.head) != len(l.store.emptyTree()) { // It has no commit, or another kind of hash.
		heads[path] = l.store.objectID("blob", []byte(status.head))
	}
	for name, code := range status.codes {
		now.codes[filepath.Join(path, name)] = code
		l.surveyNested(ctx, filepath.Join(path, name), now, heads)
	}
}

// ourOutput is where stdout and stderr go, because ralph > log is no change.
var ourOutput = sync.OnceValues(func() (stdout, stderr fs.FileInfo) {
	stdout, _ = os.Stdout.Stat()
	stderr, _ = os.Stderr.Stat()
	return stdout, stderr
})

func (l *lens) isRalphs(path, _ string) bool {
	stdout, stderr := ourOutput()
	info, _ := os.Lstat(filepath.Join(l.repo.top, path))
	return strings.Contains("/"+path, "/"+runDir+"/") || os.SameFile(info, stdout) || os.SameFile(info, stderr)
}

// walk stands in for git status in a folder that is no repository.
func walk(ctx context.Context, top string) (map[string]string, error) {
	codes := map[string]string{}
	err := filepath.WalkDir(top, func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case d.IsDir() && (d.Name() == ".git" || strings.HasSuffix(path, "/"+runDir)):
			return filepath.SkipDir
		case !d.IsDir() && d.Name() != ".git":
			codes[relativeTo(top, path)] = untracked
		}
		return context.Cause(ctx)
	})
	return codes, err
}

// askGit keeps the last answers while the index and HEAD stand still. To drop
// a stash or to quit an operation moves neither, so it keeps none that has those.
func (l *lens) askGit(ctx context.Context, head string) (facts gitFacts, err error) {
	if info, err := os.Stat(filepath.Join(l.repo.gitDir, "index")); err == nil {
		facts.index = stampOf(info)
	}
	last := l.last
	if last != nil && last.head == head && last.index == facts.index && !last.inOperation && len(last.stashes) == 0 {
		return last.gitFacts, nil
	}

	ids, err := lookUp(ctx, l.repo.hostCommand(""), append([]string{head + "^{tree}", "refs/stash"}, operationRefs...))
	if err != nil {
		return facts, err
	}
	facts.headTree = treeID(ids[0])
	if head == "" {
		facts.headTree = l.store.emptyTree()
	}
	if ids[1] != "" {
		facts.stashes = l.repo.stashes()
	}
	facts.inOperation = strings.Join(ids[2:], "") != "" || l.repo.hasOperationFolder()

	listed, err := l.repo.host(ctx, "", "ls-files", "-z", "-v")
	isSparse := exists(filepath.Join(l.repo.gitDir, "info/sparse-checkout"))
	facts.tracked = map[string]bool{}
	for line := range strings.SplitSeq(strings.TrimSuffix(listed, "\x00"), "\x00") {
		tag, path, _ := strings.Cut(line, " ")
		if l.watch[path] {
			facts.tracked[path] = true
		}
		isHidden := tag == "h" || tag == "s" || tag == "S"
		if isHidden && (!isSparse || exists(filepath.Join(l.repo.top, path))) && !l.repo.isRepository(path) {
			facts.hidden = append(facts.hidden, strings.Clone(path))
		}
	}
	return facts, err
}

// read gives a file's state, and has the store keep its content if a rule may want to read that.
// Any other file goes into the tree as a gitlink with the blob's id, which needs no object.
func (l *lens) read(ctx context.Context, path, code string) (fileState, error) {
	full := pathFrom(l.repo.top, path)
	info, err := os.Lstat(full)
	if err != nil || info.IsDir() || isDeletion(code) {
		return fileState{}, context.Cause(ctx)
	}
	if known := l.known[path]; known.stamp == stampOf(info) {
		return known.state, nil
	}

	data, isWhole := readSmall(full, info)
	state := fileState{mode: gitlinkMode, id: l.store.objectID("blob", data), size: info.Size()}
	switch {
	case !isWhole:
	case info.Mode()&fs.ModeSymlink != 0:
		state.mode = linkMode
	case info.Mode()&0o100 != 0:
		state.mode = executableMode
	case l.watch[path] || isWorthKeeping(path):
		state.mode = regularMode
	}
	if state.mode != gitlinkMode {
		err = l.store.addBlob(ctx, state.id, data)
	}
	if err == nil && time.Since(time.Unix(0, changeTime(info))) > settled {
		l.known[path] = knownFile{stampOf(info), state}
	}
	return state, cmp.Or(err, context.Cause(ctx))
}

// isWorthKeeping reports whether a file may be code, a test, a check, a list or a config.
func isWorthKeeping(path string) bool {
	const listOrConfig = `\.(md|jsonl?|toml)$`
	_, traits := classify(path)
	mayBeRead := traits != 0 || isTestPath(path) || hasCheckerName(path) || re(listOrConfig).MatchString(path)
	return mayBeRead && !inFolder(path, []string{"node_modules"})
}

// readSmall gives a link's target or a file's content. For a file that is large, unreadable
// or special it gives its size and time, and false.
func readSmall(path string, info fs.FileInfo) (data []byte, isWhole bool) {
	if info.Mode()&fs.ModeSymlink != 0 {
		target, _ := os.Readlink(path)
		return []byte(target), true
	}
	if info.Mode().IsRegular() && info.Size() <= largestRead {
		if f, err := openRegular(path); err == nil {
			defer f.Close()
			data = make([]byte, info.Size())
			n, _ := io.ReadFull(f, data)
			return data[:n], true
		}
	}
	return fmt.Append(nil, info.Size(), info.ModTime().UnixNano()), false
}

// openRegular neither blocks nor follows a link, in case the file has just been replaced.
func openRegular(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
}

// isRealDir is false for a link, with which a sandboxed agent could lead ralph elsewhere.
func isRealDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}
