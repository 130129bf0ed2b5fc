package main

// The store is a bare repository of ralph's own, in which trees and jobs are kept. It borrows
// the project's objects. It has its own config, so it runs no filter or hook, and the
// user's clean, push, gc and log do not see it.

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// storeFormat is in the store's file "format". It covers the jobs and the saved copies too.
const storeFormat = 1

// A tree has no place for two kinds of thing, which therefore get names that no look takes from the project.
const (
	// outsidePrefix comes before the absolute path of a watched file that is not in the work tree.
	outsidePrefix = runDir + "/outside"

	// nestedHeadSuffix follows the path of a nested repository that has dirty files, and holds its HEAD.
	nestedHeadSuffix = "/" + runDir + "/HEAD"
)

type treeID string

type store struct {
	dir     string
	project *repo

	waiting     map[string][]byte // by id, the contents that are yet to be written
	waitingSize int
	hasGrown    bool
}

// storeDir is in the common git folder, so that it outlasts git clean, a move and a removed worktree.
func storeDir(r *repo) string {
	if r.isGit() {
		return filepath.Join(r.common, "ralph")
	}
	return r.own("store")
}

// findStore changes nothing, and the store need not exist.
func findStore(r *repo) (*store, error) {
	s := &store{dir: storeDir(r), project: r, waiting: map[string][]byte{}}
	text, _ := os.ReadFile(s.path("format"))
	if format, _ := strconv.Atoi(strings.TrimSpace(string(text))); format > storeFormat {
		return nil, fmt.Errorf("%s %w\nhint: upgrade ralph", relative(s.dir), errNewer)
	}
	return s, nil
}

func (s *store) path(name string) string { return filepath.Join(s.dir, name) }

// create writes the files by hand, since several items may start at once and git init would trip over its lock.
func (s *store) create() error {
	if exists(s.path("format")) {
		return nil
	}
	files := [][2]string{{"HEAD", "ref: refs/heads/unused\n"}}
	if s.project.isSHA256 {
		const config = "[core]\n\trepositoryFormatVersion = 1\n[extensions]\n\tobjectFormat = sha256\n"
		files = append(files, [2]string{"config", config})
	}
	if s.project.isGit() {
		files = append(files, [2]string{"objects/info/alternates", "../../objects\n"})
	}
	files = append(files, [2]string{"format", fmt.Sprintln(storeFormat)})

	err := cmp.Or(os.MkdirAll(s.path("objects"), 0o700), os.MkdirAll(s.path("refs"), 0o700))
	for _, file := range files {
		if err == nil {
			err = writeFile(s.path(file[0]), []byte(file[1]), 0o600)
		}
	}
	return s.unwritable(err)
}

func (s *store) unwritable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot keep the job in %s: %s\nhint: free some space, or make the folder writable",
		relative(s.dir), firstLine(err))
}

// command is a git command in the store. Pathspecs are as seen from dir.
func (s *store) command(dir, stdin string, args ...string) cmd {
	c := s.project.command(stdin, args...)
	c.dir = dir
	c.env = append(c.env, "GIT_DIR="+s.dir, "GIT_COMMON_DIR="+s.dir, "GIT_WORK_TREE="+s.project.top)
	return c
}

func (s *store) git(ctx context.Context, stdin string, args ...string) (string, error) {
	return s.command(s.project.top, stdin, args...).output(ctx, execute)
}

// name is what a file is called in a tree. Its path is absolute, or relative to the top.
func (s *store) name(path string) string {
	name, isInside := within(s.project.top, pathFrom(s.project.top, path))
	if isInside {
		return name
	}
	return outsidePrefix + name
}

// objectID is the id that git would give to data.
func (s *store) objectID(kind string, data []byte) string {
	h := sha1.New()
	if s.project.isSHA256 {
		h = sha256.New()
	}
	fmt.Fprintf(h, "%s %d\x00", kind, len(data))
	h.Write(data)
	return fmt.Sprintf("%x", h.Sum(nil))
}

func (s *store) emptyTree() treeID { return treeID(s.objectID("tree", nil)) }

// addBlob has data written along with the next tree, or sooner if much is waiting.
func (s *store) addBlob(ctx context.Context, id string, data []byte) error {
	const mostWaiting = 1 << 20
	s.waiting[id] = data
	s.waitingSize += len(data)
	if s.waitingSize < mostWaiting {
		return nil
	}
	_, err := s.write(ctx, "")
	return err
}

// write runs fast-import, which needs no index and so costs nothing for the files that have not changed.
func (s *store) write(ctx context.Context, commands string) (string, error) {
	var blobs strings.Builder
	for _, data := range s.waiting {
		fmt.Fprintf(&blobs, "blob\ndata %d\n%s\n", len(data), data)
	}
	clear(s.waiting)
	s.waitingSize = 0
	s.hasGrown = true

	// Only loose objects can be pruned.
	out, err := s.git(ctx, blobs.String()+commands, "-c", "fastimport.unpackLimit=1000000000", "-c", "core.fsync=none",
		"-c", "core.ignoreCase=false", "fast-import", "--quiet")
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	return out, s.unwritable(err)
}

// overlay gives a tree with the new side of some entries laid over it. Their paths are names.
func (s *store) overlay(ctx context.Context, tree treeID, entries []diffEntry) (treeID, error) {
	if len(entries) == 0 {
		return tree, nil
	}

	// fast-import refuses a gitlink to a blob that the same call has written.
	isClash := func(e diffEntry) bool { return e.newMode == gitlinkMode && s.waiting[e.newID] != nil }
	if slices.ContainsFunc(entries, isClash) {
		if _, err := s.write(ctx, ""); err != nil {
			return "", err
		}
	}

	var commands strings.Builder
	commands.WriteString("commit refs/look\nmark :1\ncommitter ralph <> 0 +0000\ndata 0\n")
	if tree != s.emptyTree() {
		fmt.Fprintf(&commands, "M 040000 %s \"\"\n", tree)
	}

	// Removals come first, since a file may take the place of a folder.
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	for _, e := range entries {
		if e.isRemoval() {
			fmt.Fprintf(&commands, "D \"%s\"\n", escape(e.path))
		}
	}
	for _, e := range entries {
		if !e.isRemoval() {
			fmt.Fprintf(&commands, "M %s %s \"%s\"\n", e.newMode, e.newID, escape(e.path))
		}
	}
	commands.WriteString("\nls :1 \"\"\nreset refs/look\n")

	out, err := s.write(ctx, commands.String())
	return treeID(strings.TrimSuffix(strings.TrimPrefix(out, "040000 tree "), "\t")), err
}

// diff gives the names that differ between two trees, of those that match any pathspecs as seen from dir.
func (s *store) diff(ctx context.Context, old, new treeID, dir string, specs ...string) ([]diffEntry, error) {
	if old == new {
		return nil, nil
	}
	args := slices.Concat([]string{"diff-tree"}, rawDiff, []string{string(old), string(new), "--"}, specs)
	out, err := s.command(dir, "", args...).output(ctx, execute)
	return parseRawDiff(out), err
}

// edits is diff for the whole tree, in terms of files.
func (s *store) edits(ctx context.Context, old, new treeID) ([]diffEntry, error) {
	entries, err := s.diff(ctx, old, new, s.project.top)
	return asFiles(entries), err
}

// pathOf undoes name, and takes a nested repository's HEAD for the repository itself.
func pathOf(name string) string {
	return strings.TrimSuffix(strings.TrimPrefix(name, outsidePrefix), nestedHeadSuffix)
}

// asFiles turns a diff of names into one of files, and drops what differs only in how it is stored.
func asFiles(entries []diffEntry) (edits []diffEntry) {
	places := map[string]int{}
	for _, e := range entries {
		e.path = pathOf(e.path)
		i, isSecond := places[e.path]
		switch {
		case !isSecond:
			places[e.path] = len(edits)
			edits = append(edits, e)
		case e.isRemoval():
			edits[i].oldMode, edits[i].oldID = e.oldMode, e.oldID
		default:
			edits[i].newMode, edits[i].newID = e.newMode, e.newID
		}
	}
	return slices.DeleteFunc(edits, func(e diffEntry) bool {
		return e.oldID == e.newID && e.oldMode != executableMode && e.newMode != executableMode
	})
}

func (s *store) lookUp(ctx context.Context, names ...string) ([]string, error) {
	return lookUp(ctx, s.command(s.project.top, ""), names)
}

// readBlobs streams objects from one git call. The content of one that is missing, or is no file, is nil.
func (s *store) readBlobs(ctx context.Context, names []string, each func(i int, content io.Reader) error) error {
	return streamBlobs(ctx, s.command(s.project.top, "", "cat-file", "--batch", "--buffer"), names, each)
}

// texts is readBlobs for a few small files. One that is missing is empty.
func (s *store) texts(ctx context.Context, names ...string) ([]string, error) {
	texts := make([]string, len(names))
	return texts, s.readBlobs(ctx, names, func(i int, content io.Reader) error {
		if content == nil {
			return nil
		}
		data, err := io.ReadAll(io.LimitReader(content, maxFile))
		texts[i] = string(data)
		return err
	})
}

// streamBlobs gives names to catFile, which is git cat-file --batch.
func streamBlobs(ctx context.Context, catFile cmd, names []string, each func(i int, content io.Reader) error) error {
	if len(names) == 0 {
		return nil
	}
	reader, writer := io.Pipe()
	parsed := make(chan error)
	go func() {
		err := parseBlobs(bufio.NewReader(reader), len(names), each)
		io.Copy(io.Discard, reader)
		parsed <- err
	}()

	catFile.stdin = strings.Join(names, "\n") + "\n"
	_, err := catFile.output(ctx, func(ctx context.Context, c cmd) (int, error) {
		c.stdout = writer
		return execute(ctx, c)
	})
	writer.Close()
	return cmp.Or(err, <-parsed)
}

func parseBlobs(batch *bufio.Reader, n int, each func(i int, content io.Reader) error) error {
	for i := range n {
		header, err := batch.ReadString('\n')
		if err != nil {
			return fmt.Errorf("git cat-file stopped early: %w", err)
		}
		fields := strings.Fields(header)
		size, err := strconv.ParseInt(fields[len(fields)-1], 10, 64)
		if err != nil {
			size = -1 // A missing object has neither content nor the newline after it.
		}
		body := io.LimitReader(batch, size+1)
		var content io.Reader
		if size >= 0 && fields[1] == "blob" {
			content = io.LimitReader(body, size)
		}
		if err := each(i, content); err != nil {
			return err
		}
		io.Copy(io.Discard, body)
	}
	return nil
}

func (s *store) jobFile(key jobKey) string {
	return s.path("jobs/" + digest(strings.NewReader(key.Branch + "\x00" + key.Folder))[:16] + ".json")
}

func damaged(file, why string) error {
	return fmt.Errorf("the job's record %s is damaged: %s\n"+
		"hint: look over what the agent has done; then -accept takes things as they stand", relative(file), why)
}

// readJob gives a blank record if there is none, and with an error too.
func (s *store) readJob(key jobKey) (*jobRecord, error) {
	r, err := readJobFile(s.jobFile(key))
	if err != nil {
		r = &jobRecord{}
		r.fillIn()
	}
	r.jobKey = key
	return r, unlessAbsent(err)
}

func readJobFile(file string) (*jobRecord, error) {
	r := &jobRecord{}
	data, err := os.ReadFile(file)
	if os.IsNotExist(err) {
		return nil, err
	}
	if err := cmp.Or(err, json.Unmarshal(data, r)); err != nil {
		return nil, damaged(file, err.Error())
	}
	if r.ID == "" || r.Open && (r.Base == "" || r.Seen == "") {
		return nil, damaged(file, "it names no job or no trees")
	}
	r.fillIn()
	return r, nil
}

// readJobs gives the records that can be read, the latest first, and what is wrong with one that cannot.
func (s *store) readJobs() (all []*jobRecord, damage error) {
	for _, file := range filesMatching(s.path("jobs"), `\.json$`) {
		if r, err := readJobFile(file); err == nil {
			all = append(all, r)
		} else if unlessAbsent(err) != nil {
			damage = err
		}
	}
	slices.SortFunc(all, func(a, b *jobRecord) int { return b.Looked.Compare(a.Looked) })
	return all, damage
}

func (s *store) writeJob(r *jobRecord) error {
	if err := s.create(); err != nil {
		return err
	}
	return s.unwritable(writeFile(s.jobFile(r.jobKey), encode(r, ""), 0o600))
}

func (s *store) forgetJob(key jobKey) { os.Remove(s.jobFile(key)) }

func (s *store) forgetDamagedJobs() {
	for _, file := range filesMatching(s.path("jobs"), `\.json$`) {
		if _, err := readJobFile(file); err != nil {
			os.Remove(file)
		}
	}
}

// tidy deletes the trees that no job needs, unless a record is damaged and so may need any.
// It spares the last hour's, which another run may be about to use.
func (s *store) tidy(ctx context.Context) {
	if !s.hasGrown {
		return
	}
	all, damage := s.readJobs()
	var wanted []string
	for _, r := range all {
		wanted = append(wanted, string(r.Base), string(r.Seen), string(r.Check.Red))
		wanted = slices.AppendSeq(wanted, maps.Values(r.Fullest))
	}
	if roots, err := s.lookUp(ctx, wanted...); err == nil && damage == nil {
		s.git(ctx, "", append([]string{"prune", "--expire=1.hour.ago", "--"}, slices.DeleteFunc(roots, blank)...)...)
	}
}

// idOf is the id that a look would give to the file at an absolute path, or nothing if there is none.
func (s *store) idOf(path string) string {
	info, err := os.Lstat(path)
	if err != nil || info.IsDir() {
		return ""
	}
	data, _ := readSmall(path, info)
	return s.objectID("blob", data)
}
