package main

// Text: making it safe to show, putting it into words, bounding it, and following Markdown's code fences.

import (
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

	slugDroppedPattern = `[^\pL\pM\pN\s-]`
	slugGapPattern     = `[\s-]+`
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
	hint := otherwise
	allowed := min(len(word)/3+1, 2)
	for _, name := range names {
		// A name that would have to be changed whole is not near, however short it is.
		if distance := editDistance(word, name); distance <= allowed && distance < len(name) {
			hint = "did you mean " + fmt.Sprintf(form, name) + "?"
			allowed = distance - 1
		}
	}
	return hint
}

// editDistance is Levenshtein's: how many bytes must be added, dropped or changed to make b of a.
func editDistance(a, b string) int {
	above := make([]int, len(b)+1)
	for j := range above {
		above[j] = j
	}
	for i := range len(a) {
		row := make([]int, len(b)+1)
		row[0] = i + 1
		for j := range len(b) {
			changed := above[j]
			if a[i] != b[j] {
				changed++
			}
			row[j+1] = min(changed, row[j]+1, above[j+1]+1)
		}
		above = row
	}
	return above[len(b)]
}

// commas splits a list at commas and spaces.
func commas(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }

// slug makes a title fit for a folder or a branch, as wreckit does, but keeps
// the letters of every script.
func slug(title string) string {
	kept := re(slugDroppedPattern).ReplaceAllString(strings.ToLower(title), "")
	runes := []rune(strings.Trim(re(slugGapPattern).ReplaceAllString(kept, "-"), "-"))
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
	// A marker may be indented by less than this. More makes the line code.
	codeIndent = 4

	quoteMarkerPattern = `^ {0,3}> ?`
	itemMarkerPattern  = `^ {0,3}([-*+]|\d{1,9}[.)])( {1,4}|$)`

	// deepestContainer keeps a line of nothing but markers from slowing every line after it.
	deepestContainer = 100
)

// A container is a block quote, or a list item whose text is indented by so much.
type blockContainer int

const blockQuote blockContainer = 0

// A fence follows code fences from line to line, as CommonMark says.
// A fence also ends with the quote or item that it is in.
type fence struct {
	mark        string // what opened the current fence; empty outside any
	containers  []blockContainer
	inParagraph bool
	opened      int // how many fences have begun
}

func (f *fence) isOpen() bool { return f.mark != "" }

// holds takes the next line, and reports whether it is code or a fence's own mark.
func (f *fence) holds(line string) bool {
	line = strings.ReplaceAll(strings.TrimRight(line, " \t\r\n"), "\t", "    ")
	line, continued := f.continueContainers(line)
	if f.isOpen() && continued == len(f.containers) {
		mark, info, indent := splitFenceMark(line)
		if indent < codeIndent && strings.HasPrefix(mark, f.mark) && info == "" {
			f.mark = ""
		}
		return true
	}

	line, added := openContainers(line, deepestContainer-continued)
	mark, info, indent := splitFenceMark(line)
	isInlineCode := strings.HasPrefix(mark, "`") && strings.Contains(info, "`")
	if len(mark) < 3 || isInlineCode {
		mark = ""
	}
	isText := mark == "" && line != "" && line[0] != '#'

	// A paragraph may go on without its indent or its quote marks.
	if !f.inParagraph || !isText || len(added) > 0 {
		f.containers = append(f.containers[:continued], added...)
	}
	f.inParagraph = isText
	f.mark = mark
	if mark == "" {
		return false
	}
	if indent >= codeIndent { // This is indented code, so it ends with its indent.
		f.containers = append(f.containers, blockContainer(indent))
	}
	f.opened++
	return true
}

// continueContainers takes off the markers of the open containers, and counts those that the line is in.
func (f *fence) continueContainers(line string) (rest string, continued int) {
	for i, c := range f.containers {
		width := int(c)
		if c == blockQuote {
			width = len(re(quoteMarkerPattern).FindString(line))
			if width == 0 {
				return line, i
			}
		} else if line == "" {
			continue
		} else if len(line) < width || !blank(line[:width]) {
			return line, i
		}
		line = line[width:]
	}
	return line, len(f.containers)
}

// openContainers takes off the markers of up to most new containers.
func openContainers(line string, most int) (rest string, added []blockContainer) {
	for line != "" && len(added) < most {
		if marker := re(quoteMarkerPattern).FindString(line); marker != "" {
			added = append(added, blockQuote)
			line = line[len(marker):]
		} else if marker := re(itemMarkerPattern).FindString(line); marker != "" {
			added = append(added, blockContainer(len(marker)))
			line = line[len(marker):]
		} else {
			break
		}
	}
	return line, added
}

// splitFenceMark gives the run of backticks or of tildes that a line starts with, and what follows it.
func splitFenceMark(line string) (mark, info string, indent int) {
	text := strings.TrimLeft(line, " ")
	info = strings.TrimLeft(text, "`")
	if info == text {
		info = strings.TrimLeft(text, "~")
	}
	return strings.TrimSuffix(text, info), info, len(line) - len(text)
}

// fenced puts text in a code fence that it cannot close.
func fenced(text string) string {
	mark := "```"
	for strings.Contains(text, mark) {
		mark += "`"
	}
	return mark + "\n" + text + "\n" + mark
}
