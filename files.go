package main

// Files as people save them, in any encoding; JSON in them; and paths to them.

import (
	"bytes"
	"cmp"
	"embed"
	"encoding/binary"
	"encoding/json"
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

const (
	maxFile  = 16 << 20
	maxDepth = 100
)

// readFile reads a regular file of bounded size.
func readFile(path string) ([]byte, error) {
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

func readText(path string) (string, error) {
	data, err := readFile(path)
	return decodeText(data), err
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
	if err = errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		os.Remove(f.Name())
	}
	return err
}

// fromUTF16 converts UTF-16, known by its mark or its zeros, and nothing else.
func fromUTF16(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case len(data) < 4:
		return data
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0 && data[3] == 0:
		order = binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0 && data[2] == 0:
		order = binary.BigEndian
	default:
		return data
	}
	units := make([]uint16, len(data)/2)
	binary.Decode(data, order, units)
	return []byte(strings.TrimPrefix(string(utf16.Decode(units)), "\ufeff"))
}

// decodeText gives UTF-8 with plain newlines. Stray bytes count as Windows-1252.
func decodeText(data []byte) string {
	const windows = "€?‚ƒ„…†‡ˆ‰Š‹Œ?Ž??‘’“”•–—˜™š›œ?žŸ"
	var text strings.Builder
	for data = fromUTF16(data); len(data) > 0; {
		r, n := utf8.DecodeRune(data)
		if r == utf8.RuneError && n == 1 {
			if r = rune(data[0]); r < 0xa0 {
				r = []rune(windows)[r-0x80]
			}
		}
		if r != '\ufeff' {
			text.WriteRune(r)
		}
		data = data[n:]
	}
	return strings.TrimRight(strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text.String()), "\x00\x1a")
}

// parseJSON is json.Unmarshal with a limit on nesting, and a line in its errors.
func parseJSON[T any](name, text string, into *T) error {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == ']' || c == '}'):
			depth--
		case !quoted && (c == '[' || c == '{'):
			if depth++; depth > maxDepth {
				return fmt.Errorf("%s: nested deeper than the limit of %d levels", name, maxDepth)
			}
		}
	}
	err := json.Unmarshal([]byte(text), into)
	var syntax *json.SyntaxError
	var wrong *json.UnmarshalTypeError
	switch {
	case errors.As(err, &syntax):
		return fmt.Errorf("%s: line %d: %v\nhint: JSON allows no comments, trailing commas, curly quotes or text around it",
			name, lineAt(text, int(syntax.Offset)-1), err)
	case errors.As(err, &wrong):
		return fmt.Errorf("%s: line %d: %s cannot be a JSON %s\nhint: the manual gives this file's shape",
			name, lineAt(text, int(wrong.Offset)), cmp.Or(wrong.Field, "the whole"), wrong.Value)
	}
	return err
}

// lineAt takes any offset: the one in a JSON error may lie past the end.
func lineAt(text string, offset int) int {
	return 1 + strings.Count(text[:min(max(offset, 0), len(text))], "\n")
}

func readJSON[T any](path string, into *T) error {
	text, err := readText(path)
	if err != nil {
		return err
	}
	return parseJSON(relative(path), text, into)
}

// encode gives JSON and a newline, on one line or indented.
func encode[T any](value T, indent string) []byte {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", indent)
	enc.Encode(value)
	return buf.Bytes()
}

// jsonString quotes text as JSON does, which suits TOML too.
func jsonString(text string) string { return strings.TrimSpace(string(encode(text, ""))) }

// A nullable is a string that JSON has as null when it is empty.
type nullable string

func (s nullable) MarshalJSON() ([]byte, error) {
	return []byte(either(s == "", "null", jsonString(string(s)))), nil
}

// An object is a JSON object that keeps its keys' order, known or not.
type object []member

type member struct {
	key   string
	value json.RawMessage
}

func field[T any](key string, value T) member { return member{key, encode(value, "")} }

func readObject(path string) (o object, err error) {
	var whole json.RawMessage
	if err := readJSON(path, &whole); err != nil {
		return nil, err
	}
	dec := json.NewDecoder(bytes.NewReader(whole))
	if open, _ := dec.Token(); open != json.Delim('{') {
		return nil, fmt.Errorf("%s is not a JSON object", relative(path))
	}
	for dec.More() && err == nil {
		key, _ := dec.Token()
		o = append(o, member{key: fmt.Sprint(key)})
		err = dec.Decode(&o[len(o)-1].value)
	}
	return o, err
}

func (o object) with(changes ...member) object {
	for _, change := range changes {
		if i := slices.IndexFunc(o, func(m member) bool { return m.key == change.key }); i >= 0 {
			o[i] = change
		} else {
			o = append(o, change)
		}
	}
	return o
}

func (o object) MarshalJSON() ([]byte, error) {
	var members [][]byte
	for _, m := range o {
		members = append(members, fmt.Appendf(nil, "%s:%s", encode(m.key, ""), m.value))
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(","))), nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func modTime(path string) (t time.Time) {
	if info, err := os.Stat(path); err == nil {
		t = info.ModTime()
	}
	return t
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

func unusedName(base string) string {
	name := base
	for n := 2; exists(name); n++ {
		name = base + "-" + strconv.Itoa(n)
	}
	return name
}

// pathFrom gives the absolute form of a path as seen from dir.
func pathFrom(dir, path string) string { return filepath.Join(when(!filepath.IsAbs(path), dir), path) }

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
	return path != "." && (passes(path) || anyAbove(filepath.Dir(path), passes))
}

//go:embed prompts assets
var files embed.FS

func embedded(name string) string {
	data, _ := files.ReadFile("assets/" + name)
	return string(data)
}

func builtIn(name string) string {
	data, _ := files.ReadFile("prompts/" + name + ".md")
	return string(data)
}

const (
	runDir      = ".ralph/run"
	worktreeDir = ".ralph/worktrees"
)
