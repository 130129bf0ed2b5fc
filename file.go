package main

// Files: reading them as people save them, writing them safely, their paths, and those built into the binary.

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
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
	"unicode/utf16"
	"unicode/utf8"
)

const maxFile = 16 << 20

// readFile reads a regular file of bounded size.
func readFile(path string) ([]byte, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file\nhint: name a text file", relative(path))
	}
	return readAll(relative(path), f)
}

func readAll(name string, r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFile+1))
	if len(data) > maxFile {
		return nil, fmt.Errorf("%s is over the limit of 16 MB\nhint: split or shorten it", name)
	}
	return data, err
}

// readInput reads text from a file or a stream, such as "-" for stdin.
func readInput(ctx context.Context, path string, out *printer) ([]byte, error) {
	data, err := readBytes(ctx, path, out)
	if path == "-" {
		path = "/dev/stdin"
	}
	return data, cmp.Or(err, checkEncoding(path, data))
}

// readText gives the text even with an error about its encoding, for callers that only search it for a word.
func readText(path string) (string, error) {
	data, err := readFile(path)
	return decodeText(data), cmp.Or(err, checkEncoding(relative(path), data))
}

// writeFile replaces a file in one step, so that no crash leaves half of it.
func writeFile(path string, data []byte, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".ralph-*.tmp")
	if err != nil {
		return err
	}

	_, err = f.Write(data)
	err = cmp.Or(err, f.Chmod(mode), f.Sync(), f.Close())
	if err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		os.Remove(f.Name())
	}
	return err
}

// fromUTF16 converts UTF-16 that has its mark, and nothing else.
func fromUTF16(data []byte) []byte {
	// A line that a shell has appended in UTF-8 would be read as Chinese. Its newline has no zero beside it.
	hasPlainEnd := bytes.HasSuffix(data, []byte("\n")) && !bytes.HasSuffix(data, []byte("\x00\n"))
	var order binary.ByteOrder
	switch {
	case len(data)%2 != 0, hasPlainEnd:
		return data
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return data
	}
	units := make([]uint16, len(data)/2)
	binary.Decode(data, order, units)
	return []byte(string(utf16.Decode(units[1:])))
}

var textCleaner = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "")

// decodeText drops marks and gives plain newlines. Bytes that checkEncoding refuses stay as they are.
func decodeText(data []byte) string {
	// Some Windows programs end a file with NULs or a Ctrl-Z.
	return strings.TrimRight(textCleaner.Replace(string(fromUTF16(data))), "\x00\x1a")
}

// checkEncoding refuses all but UTF-8, and UTF-16 with its mark. UTF-16 without one shows by its NULs.
func checkEncoding(name string, data []byte) error {
	number := 0
	for line := range strings.Lines(decodeText(data)) {
		number++
		if utf8.ValidString(line) && !strings.Contains(line, "\x00") {
			continue
		}
		example := "WINDOWS-1252"
		if bytes.Contains(data, []byte{0}) {
			example = "UTF-16LE"
		}
		return fmt.Errorf("%s: line %d is not UTF-8\n"+
			"hint: convert it from the encoding that it has, for example: iconv -f %s -t UTF-8 %s",
			name, number, example, quote(name))
	}
	return nil
}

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
func relative(path string) string { return relativeTo(cwd(), absolute(path)) }

// relativeTo is within, for callers that need not know whether path lies in dir.
func relativeTo(dir, path string) string {
	rel, _ := within(dir, path)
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

//go:embed prompts assets
var embeddedFiles embed.FS

func embedded(name string) string {
	data, _ := embeddedFiles.ReadFile("assets/" + name)
	return string(data)
}

// builtIn gives a prompt, or nothing if there is none of that name.
func builtIn(name string) string {
	data, _ := embeddedFiles.ReadFile("prompts/" + name + ".md")
	return string(data)
}

// fill fills a template. The values go in last and in one pass, so that a
// {{name}} in one of them stays text.
func fill(template string, values map[string]string) string {
	for _, tag := range []string{"if", "ifnot"} {
		block := re(`(?s)\{\{#` + tag + ` (\w+)\}\}(.*?)\{\{/` + tag + `\}\}`)
		template = block.ReplaceAllStringFunc(template, func(text string) string {
			m := block.FindStringSubmatch(text)
			if isSet := values[m[1]] != ""; isSet == (tag == "if") {
				return m[2]
			}
			return ""
		})
	}

	var pairs []string
	for name, value := range values {
		pairs = append(pairs, "{{"+name+"}}", value)
	}
	return strings.NewReplacer(pairs...).Replace(template)
}
