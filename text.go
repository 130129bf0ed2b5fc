package main

// Text: making it safe to show, putting it into words, and bounding it.

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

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
	line = strings.TrimLeft(line, " \t>-*+.)0123456789") // it may open in a quote or a list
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
	} else if len(t.buf) > t.max/4 { // grow once, not by steps that each leave garbage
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
			w.buf, w.cut = append(w.buf[:w.max], w.buf[len(w.buf)-w.max/4:]...), w.max
		}
		w.buf = append(w.buf, part...)
		if whole {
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

// join joins the parts that are not empty.
func join(separator string, parts ...string) string {
	return strings.Join(keepIf(parts, func(s string) bool { return s != "" }), separator)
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

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// nearest is the name that word is most likely a slip for, if any.
func nearest(word string, names []string) (best string) {
	least := min(len(word)/3+1, 2) + 1
	for _, name := range names {
		row := make([]int, len(name)+1) // Levenshtein's distance, a row at a time
		for j := range row {
			row[j] = j
		}
		for i := range len(word) {
			diagonal := row[0]
			row[0]++
			for j := range len(name) {
				if word[i] != name[j] {
					diagonal++
				}
				diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
			}
		}
		if row[len(name)] < min(least, len(name)) {
			best, least = name, row[len(name)]
		}
	}
	return best
}

func commas(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }

// fill fills a template in one pass, so that what goes in stays text.
func fill(template string, values map[string]string) string {
	for _, form := range []string{"if", "ifnot"} {
		pattern := re(`(?s)\{\{#` + form + ` (\w+)\}\}(.*?)\{\{/` + form + `\}\}`)
		template = pattern.ReplaceAllStringFunc(template, func(block string) string {
			m := pattern.FindStringSubmatch(block)
			return when((values[m[1]] != "") == (form == "if"), m[2])
		})
	}
	var pairs []string
	for name, value := range values {
		pairs = append(pairs, "{{"+name+"}}", value)
	}
	return strings.NewReplacer(pairs...).Replace(template)
}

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
