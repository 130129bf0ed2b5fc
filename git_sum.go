package main

// Sums, which stand for files when two looks at a tree are compared.

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// The sums of what is not a regular file.
const (
	sumGone   = "gone"
	sumFolder = "folder"
	sumLink   = "link " // the target follows
)

const (
	// hugeFile is the size past which a file is known by its length and its time of change.
	hugeFile = 64 << 20

	// settled is the age at which a file's next write is sure to get another time of change.
	settled = 2 * time.Second

	// fnvDigits is the length of the FNV digests that earlier releases stored.
	fnvDigits = 32
)

// A fileSum holds for as long as the file keeps its size and time of change.
type fileSum struct {
	size, changed int64
	sum           string
}

// ourOutput is where stdout and stderr go, because ralph > log is no change.
var ourOutput = sync.OnceValues(func() (stdout, stderr fs.FileInfo) {
	stdout, _ = os.Stdout.Stat()
	stderr, _ = os.Stderr.Stat()
	return stdout, stderr
})

// sum stands for a file's kind and content. It is empty for ralph's own output,
// and means nothing if ctx has ended.
func (r *repo) sum(ctx context.Context, path string) string {
	info, err := os.Lstat(path)
	stdout, stderr := ourOutput()
	switch {
	case err != nil:
		return sumGone
	case os.SameFile(info, stdout) || os.SameFile(info, stderr):
		return ""
	case info.IsDir():
		return sumFolder
	case !info.Mode().IsRegular():
		target, _ := os.Readlink(path)
		return sumLink + target
	case info.Size() > hugeFile:
		return fmt.Sprintf("huge %d %d", info.Size(), changeTime(info))
	}
	changed := changeTime(info)
	if known, ok := r.sums[path]; ok && known.size == info.Size() && known.changed == changed {
		return known.sum
	}
	isSettled := time.Since(time.Unix(0, changed)) > settled
	sum := sumContent(ctx, sha256.New(), path, info)
	if isSettled && ctx.Err() == nil {
		r.sums[path] = fileSum{info.Size(), changed, sum}
	}
	return sum
}

// sumContent gives a regular file's digest and whether it is executable. A file
// that cannot be read sums as an empty one.
func sumContent(ctx context.Context, h hash.Hash, path string, info fs.FileInfo) string {
	if f, err := openRegular(path); err == nil {
		copyWhile(ctx, h, f, info.Size())
		f.Close()
	}
	return fmt.Sprintf("%x %o", h.Sum(nil), info.Mode()&0o100)
}

// openRegular neither blocks nor follows a link, in case the file has just been replaced.
func openRegular(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
}

// copyWhile copies up to size bytes, for as long as ctx lasts.
func copyWhile(ctx context.Context, w io.Writer, r io.Reader, size int64) error {
	const step = 1 << 20
	for ; size > 0 && ctx.Err() == nil; size -= step {
		if _, err := io.CopyN(w, r, min(size, step)); err == io.EOF {
			break
		} else if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func digest(r io.Reader) string {
	h := sha256.New()
	io.Copy(h, r)
	return fmt.Sprintf("%x", h.Sum(nil))
}

// matchesDigest reports whether this release or an earlier one stored that digest for data.
func matchesDigest(data []byte, stored string) bool {
	h := sha256.New()
	if len(stored) == fnvDigits {
		h = fnv.New128a()
	}
	h.Write(data)
	return fmt.Sprintf("%x", h.Sum(nil)) == stored
}

// upgradeSums replaces each sum that an earlier release stored, if its file is
// still the same. The keys are those of a snapshot's Files.
func (r *repo) upgradeSums(stored map[string]string) {
	for key, sum := range stored {
		if strings.Index(sum, " ") != fnvDigits {
			continue
		}
		path, err := filepath.EvalSymlinks(pathFrom(r.top, key))
		if err != nil {
			continue
		}
		info, err := os.Lstat(path)
		if err == nil && info.Mode().IsRegular() && sumContent(r.ctx, fnv.New128a(), path, info) == sum {
			stored[key] = r.sum(r.ctx, path)
		}
	}
}

// differing lists the paths whose sums differ.
func differing(a, b map[string]string) (paths []string) {
	for path, sum := range a {
		if b[path] != sum {
			paths = append(paths, path)
		}
	}
	for path, sum := range b {
		if _, ok := a[path]; !ok && sum != "" {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}
