package main

// Text as people and programs hand it over: in any encoding, and of any size.

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"unicode"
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
	if syntax := new(json.SyntaxError); errors.As(err, &syntax) {
		line := 1 + strings.Count(text[:max(syntax.Offset-1, 0)], "\n")
		return fmt.Errorf("%s: line %d: %v\nhint: JSON allows no comments, trailing commas, curly quotes or text around it", name, line, err)
	} else if wrong := new(json.UnmarshalTypeError); errors.As(err, &wrong) {
		return fmt.Errorf("%s: line %d: %s cannot be a JSON %s\nhint: the manual gives this file's shape", name, 1+strings.Count(text[:wrong.Offset], "\n"),
			cmp.Or(wrong.Field, "the whole"), wrong.Value)
	}
	return err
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

var patterns sync.Map

// re compiles a pattern on first use, which keeps start-up quick.
func re(pattern string) *regexp.Regexp {
	compiled, ok := patterns.Load(pattern)
	if !ok {
		compiled = regexp.MustCompile(pattern)
		patterns.Store(pattern, compiled)
	}
	return compiled.(*regexp.Regexp)
}

// printable drops what would drive a terminal.
func printable(text string) string {
	if strings.Contains(text, "\x1b") {
		text = re("\x1b\\[[0-?]*[ -/]*[@-~]|\x1b\\][^\a\x1b\n]*(\a|\x1b\\\\)").ReplaceAllString(text, "")
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }

func first(words []string) string {
	if len(words) == 0 {
		return ""
	}
	return words[0]
}

func oneLine(text string) string { return strings.Join(strings.Fields(printable(text)), " ") }

func clip(text string, runes int) string {
	if utf8.RuneCountInString(text) <= runes {
		return text
	}
	return string([]rune(text)[:runes-1]) + "…"
}

func lastBytes(text string, n int) string {
	return strings.ToValidUTF8(text[max(0, len(text)-n):], "")
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(printable(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}

// some names the first few of a list.
func some(names []string) string {
	if len(names) > 8 {
		return fmt.Sprintf("%s and %d more", some(names[:8]), len(names)-8)
	}
	return oneLine(strings.Join(names, ", "))
}

// quote writes an argv as one would type it.
func quote(argv ...string) string {
	var words []string
	for _, word := range argv {
		if !re(`^[\w@%+=:,./-]+$`).MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// A fence follows Markdown code fences from line to line.
type fence string

func (f *fence) holds(line string) bool {
	line = strings.TrimLeft(line, " \t>-*")
	mark := line[:len(line)-len(strings.TrimLeft(line, "`~"))]
	rest := strings.TrimSpace(line[len(mark):])
	switch {
	case *f == "" && (strings.HasPrefix(mark, "~~~") || strings.HasPrefix(mark, "```") && !strings.Contains(rest, "`")):
		*f = fence(mark)
	case *f != "" && strings.HasPrefix(mark, string(*f)) && rest == "":
		*f = ""
		return true
	}
	return *f != ""
}

// A tail keeps the end of what is written to it.
type tail struct {
	max int
	buf []byte
}

func (t *tail) Write(p []byte) (int, error) {
	if len(t.buf) > 2*t.max {
		t.buf = append(t.buf[:0], t.buf[len(t.buf)-t.max:]...)
	}
	t.buf = append(t.buf, p...)
	return len(p), nil
}

func (t *tail) String() string { return string(t.buf[max(0, len(t.buf)-t.max):]) }

// A lineWriter hands on whole lines, without the newline. One longer than twice
// max loses its middle, at the offset cut; otherwise cut is 0.
type lineWriter struct {
	max  int
	each func(line []byte, cut int)
	buf  []byte
	cut  int
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		part, after, whole := bytes.Cut(rest, []byte{'\n'})
		if rest = after; whole && len(w.buf) == 0 {
			w.each(part, 0)
			continue
		}
		if len(w.buf) > 2*w.max {
			w.buf, w.cut = append(w.buf[:w.max], w.buf[len(w.buf)-w.max/4:]...), w.max
		}
		if w.buf = append(w.buf, part...); whole {
			w.flush()
		}
	}
	return len(p), nil
}

func (w *lineWriter) flush() {
	if len(w.buf) > 0 {
		w.each(w.buf, w.cut)
	}
	w.buf, w.cut = w.buf[:0], 0
}

// A sink is a writer that cannot fail.
type sink func([]byte)

func (s sink) Write(p []byte) (int, error) {
	s(p)
	return len(p), nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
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

func expandHome(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return os.Getenv("HOME") + path[1:]
	}
	return path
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

func absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(cwd(), path)
}

// relative is the short way to show a path.
func relative(path string) string {
	rel, _ := within(cwd(), absolute(path))
	return rel
}

// within gives path relative to dir if it lies there, and else as it is.
func within(dir, path string) (string, bool) {
	if rel, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(rel) {
		return rel, true
	}
	return path, false
}

// join joins the parts that are not empty.
func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(s string) bool { return s == "" }), separator)
}

// when gives text if the condition holds.
func when(condition bool, text string) string { return either(condition, text, "") }

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func oneOf(word, words string) bool { return slices.Contains(strings.Fields(words), word) }
