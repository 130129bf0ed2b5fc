package main

// Text: making it safe to show, putting it into words, bounding it, and following Markdown's code fences.

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

const (
	// terminalEscapePattern matches colours and cursor moves (CSI), and titles and links (OSC).
	terminalEscapePattern = "\x1b\\[[0-?]*[ -/]*[@-~]|\x1b\\][^\a\x1b\n]*(\a|\x1b\\\\)"

	// shellSafeWordPattern matches a word that needs no quotes.
	shellSafeWordPattern = `^[\w@%+=:,./-]+$`
)

var compiledPatterns sync.Map

// re compiles a pattern on first use, which keeps start-up quick.
func re(pattern string) *regexp.Regexp {
	compiled, ok := compiledPatterns.Load(pattern)
	if !ok {
		compiled = regexp.MustCompile(pattern)
		compiledPatterns.Store(pattern, compiled)
	}
	return compiled.(*regexp.Regexp)
}

// printable drops what would drive a terminal.
func printable(text string) string {
	if strings.Contains(text, "\x1b") {
		text = re(terminalEscapePattern).ReplaceAllString(text, "")
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

// withPlainSpaces is printable, without the no-break and other spaces that come with text copied from a page.
func withPlainSpaces(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Zs, r) {
			return ' '
		}
		return r
	}, printable(text))
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }

func first(words []string) string {
	if len(words) == 0 {
		return ""
	}
	return words[0]
}

func atMost(n int, list []string) []string { return list[:min(len(list), n)] }

func oneLine(text string) string { return strings.Join(strings.Fields(printable(text)), " ") }

// clip shortens text to so many runes, the last of which is then an ellipsis.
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

// lineAt takes any offset: the one in a JSON error may lie past the end.
func lineAt(text string, offset int) int {
	return 1 + strings.Count(text[:min(max(offset, 0), len(text))], "\n")
}

// abbreviate names the first few of a list.
func abbreviate(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", abbreviate(names[:most]), len(names)-most)
	}
	return oneLine(strings.Join(names, ", "))
}

// quote writes an argv as one would type it.
func quote(argv ...string) string {
	var words []string
	for _, word := range argv {
		if !re(shellSafeWordPattern).MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// joinNonEmpty joins the parts that are not empty.
func joinNonEmpty(separator string, parts ...string) string {
	return strings.Join(keepIf(parts, func(s string) bool { return s != "" }), separator)
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

// count gives "1 task" or "2 tasks".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// suggest fills form with the name that word is most likely a slip for. If none is near, it gives otherwise.
func suggest(word string, names []string, form, otherwise string) string {
	for edits := 0; edits <= min(len(word)/3+1, 2); edits++ {
		for _, name := range names {
			// A name that would have to be changed whole is not near, however short it is.
			if edits < len(name) && isNear(word, name, edits) {
				return "did you mean " + fmt.Sprintf(form, name) + "?"
			}
		}
	}
	return otherwise
}

// isNear reports whether adding, dropping or changing so many bytes is enough to make b of a.
func isNear(a, b string, edits int) bool {
	if a == "" || b == "" {
		return len(a)+len(b) <= edits
	}
	if a[0] == b[0] {
		return isNear(a[1:], b[1:], edits)
	}
	return edits > 0 && (isNear(a[1:], b, edits-1) || isNear(a, b[1:], edits-1) || isNear(a[1:], b[1:], edits-1))
}

// commas splits a list at commas and spaces.
func commas(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }

// slug makes a title fit for a folder or a branch, as wreckit does, but keeps
// the letters of every script.
func slug(title string) string {
	kept := re(`[^\pL\pM\pN\s-]`).ReplaceAllString(strings.ToLower(title), "")
	runes := []rune(strings.Trim(re(`[\s-]+`).ReplaceAllString(kept, "-"), "-"))
	return string(runes[:min(len(runes), 50)])
}

// keepIf gives the elements that pass, and leaves list as it is.
func keepIf[T any](list []T, passes func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(element T) bool { return !passes(element) })
}

// hinted adds the way out to an error, if there is one.
func hinted(err error, hint string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w\nhint: %s", err, hint)
}

func distinct(paths []string) []string {
	seen := map[string]bool{}
	return keepIf(paths, func(path string) bool {
		isNew := !seen[path]
		seen[path] = true
		return isNew
	})
}

func digest(r io.Reader) string {
	h := sha256.New()
	io.Copy(h, r)
	return fmt.Sprintf("%x", h.Sum(nil))
}

const (
	// containerPattern matches the marker of a block quote or a list item.
	containerPattern = `^ {0,3}(> ?|([-*+]|\d{1,9}[.)])( {1,4}|$))`

	// A line with more backticks after the first run has inline code, and opens no fence.
	fenceOpeningPattern = "^( *)(?:(```+)[^`]*$|(~~~+))"
	fenceClosingPattern = "^ {0,3}(```+|~~~+)$"

	// deepestContainer keeps a line of nothing but markers from slowing every line after it.
	deepestContainer = 100
)

// A fence follows code fences from line to line, as CommonMark says.
// A fence also ends with the quote or item that it is in.
type fence struct {
	mark       string   // what opened the current fence; empty outside any
	containers []string // the markers of the open quotes and items, the outermost first
	opened     int      // how many fences have begun
}

func (f *fence) isOpen() bool { return f.mark != "" }

// holds takes the next line, and reports whether it is code or a fence's own mark.
func (f *fence) holds(line string) bool {
	line = strings.ReplaceAll(strings.TrimRight(line, " \t\r\n"), "\t", "    ")
	line, continued := f.continueContainers(line)
	if f.isOpen() && continued == len(f.containers) {
		if m := re(fenceClosingPattern).FindStringSubmatch(line); m != nil && strings.HasPrefix(m[1], f.mark) {
			f.mark = ""
		}
		return true
	}

	f.mark = ""
	f.containers = f.containers[:continued]
	for len(f.containers) < deepestContainer {
		marker := re(containerPattern).FindString(line)
		if marker == "" {
			break
		}
		f.containers = append(f.containers, marker)
		line = line[len(marker):]
	}

	m := re(fenceOpeningPattern).FindStringSubmatch(line)
	if m == nil {
		return false
	}
	if indent := m[1]; len(indent) >= 4 { // This is indented code, so it ends with its indent.
		f.containers = append(f.containers, indent)
	}
	f.mark = m[2] + m[3]
	f.opened++
	return true
}

// continueContainers takes off the markers of the open containers, and counts those that the line is in.
func (f *fence) continueContainers(line string) (rest string, continued int) {
	for i, marker := range f.containers {
		lead := strings.Repeat(" ", len(marker))
		if strings.Contains(marker, ">") {
			lead = re(`^ {0,3}> ?`).FindString(line)
		}
		if lead == "" || line != "" && !strings.HasPrefix(line, lead) {
			return line, i
		}
		line = strings.TrimPrefix(line, lead)
	}
	return line, len(f.containers)
}

// fenced puts text in a code fence that it cannot close.
func fenced(text string) string {
	mark := "```"
	for strings.Contains(text, mark) {
		mark += "`"
	}
	return mark + "\n" + text + "\n" + mark
}

// A tail keeps the end of what is written to it.
type tail struct {
	max int
	buf []byte
}

func (t *tail) Write(p []byte) (int, error) {
	if len(t.buf) > 2*t.max {
		t.buf = append(t.buf[:0], t.buf[len(t.buf)-t.max:]...)
	} else if len(t.buf) > t.max/4 {
		// Growing by steps would leave garbage at each, so it grows once.
		t.buf = slices.Grow(t.buf, 2*t.max+len(p)-len(t.buf))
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
		rest = after
		if whole && len(w.buf) == 0 {
			w.each(part, 0)
			continue
		}
		if len(w.buf) > 2*w.max {
			end := w.buf[len(w.buf)-w.max/4:]
			w.buf = append(w.buf[:w.max], end...)
			w.cut = w.max
		} else if len(w.buf) > w.max/4 {
			w.buf = slices.Grow(w.buf, 2*w.max+len(p)-len(w.buf)) // It grows once, as a tail does.
		}
		w.buf = append(w.buf, part...)
		if whole {
			w.flush()
		}
	}
	return len(p), nil
}

// flush hands on a last line that has no newline.
func (w *lineWriter) flush() {
	if len(w.buf) > 0 {
		w.each(w.buf, w.cut)
	}
	w.buf = w.buf[:0]
	w.cut = 0
}

// A sink is a writer that cannot fail.
type sink func([]byte)

func (s sink) Write(p []byte) (int, error) {
	s(p)
	return len(p), nil
}
