package main

// A reader for TOML. Numbers become float64 and dates stay text, so that a document
// has the same types as one in JSON.

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

type table = map[string]any

// maxTOMLDepth keeps a hostile file from overflowing the stack.
const maxTOMLDepth = 100

// These patterns match at the reader's position. A no-break space counts as a
// space, because text that is copied from a web page has them.
const (
	tomlSpacePattern        = `^[ \t\x{a0}]*(#.*)?`
	tomlBlankLinesPattern   = `^([ \t\x{a0}\n]+|#.*)*`
	tomlBareKeyPattern      = `^[\w-]+`
	tomlDatePattern         = `^(\d{4}-\d\d-\d\d([Tt ]\d\d:[\w:.+-]*)?|\d\d:[\d:.]+)`
	tomlWordPattern         = `^[\w.+-]+`
	tomlQuotePattern        = `^("""|'''|"|')`
	tomlContinuationPattern = `^\\[ \t]*\n\s*`
)

type tomlReader struct {
	text    string
	at      int
	depth   int
	offsets map[string]int  // where each dotted key was set
	opened  map[string]bool // the tables that have had a header
}

// A tomlError leaves the reader by panic, and parseTOML as an error.
type tomlError string

// parseTOML returns the document, and a way to learn a key's line.
func parseTOML(name, text string) (root table, line func(key string) int, err error) {
	r := &tomlReader{text: text, offsets: map[string]int{}, opened: map[string]bool{}}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case tomlError:
			const hint = `a setting looks like check = "make test"`
			err = fmt.Errorf("%s: line %d: %s\nhint: %s", name, lineAt(text, r.at), cause, hint)
		default:
			panic(cause)
		}
	}()
	root = r.document()
	return root, func(key string) int { return lineAt(text, r.offsets[key]) }, nil
}

func (r *tomlReader) document() table {
	root := table{}
	current := root
	prefix := ""
	for r.skipBlankLines(); r.at < len(r.text); r.skipBlankLines() {
		switch {
		case r.take("[["):
			current, prefix = r.header(root, "]]")
		case r.take("["):
			current, prefix = r.header(root, "]")
		default:
			r.pair(current, prefix)
		}
		r.skipSpace()
		if r.at < len(r.text) && !r.take("\n") {
			r.fail("unexpected %s; is a quote missing, or one too many?", r.upcoming())
		}
	}
	return root
}

// header reads the rest of [a.b], or of [[a.b]], which adds a table to an array of them.
// It returns that table, and the prefix of its keys.
func (r *tomlReader) header(root table, end string) (table, string) {
	keys := r.keys()
	r.need(end)
	name := strings.Join(keys, ".")
	exactName := fmt.Sprintf("%q", keys) // This tells a.b from "a.b".
	parent, last := r.parent(root, keys)

	switch list, isArray := parent[last].([]any); {
	case end == "]]" && (isArray || parent[last] == nil):
		parent[last] = append(list, table{})
		clear(r.opened) // Each table of the array may have the same tables inside it.
	case end == "]]" || isArray || r.opened[exactName]:
		r.fail("the table %s is defined twice; join the two", name)
	}
	r.opened[exactName] = true
	r.offsets[name] = r.at
	return r.child(parent, last), name + "."
}

// parent gives the table that holds the last of a dotted key's parts, and that part.
func (r *tomlReader) parent(t table, keys []string) (table, string) {
	last := len(keys) - 1
	for _, key := range keys[:last] {
		t = r.child(t, key)
	}
	return t, keys[last]
}

// child gives the table under a key, which it makes if need be. In an array of
// tables it takes the last.
func (r *tomlReader) child(t table, key string) table {
	if t[key] == nil {
		t[key] = table{}
	}
	value := t[key]
	if list, _ := value.([]any); len(list) > 0 {
		value = list[len(list)-1]
	}
	child, ok := value.(table)
	if !ok {
		r.fail("%s is already a value, and cannot be a table too", key)
	}
	return child
}

// pair reads key = value into t.
func (r *tomlReader) pair(t table, prefix string) {
	keys := r.keys()
	r.need("=")
	name := prefix + strings.Join(keys, ".")
	parent, last := r.parent(t, keys)
	if parent[last] != nil {
		r.fail("%s is set twice; keep one", name)
	}
	r.offsets[name] = r.at
	parent[last] = r.value(name + ".")
}

// keys reads the parts of a dotted key.
func (r *tomlReader) keys() []string {
	var keys []string
	for {
		r.skipSpace()
		key, isQuoted := r.quoted()
		if !isQuoted {
			key = r.match(tomlBareKeyPattern)
		}
		if !isQuoted && key == "" {
			r.fail("expected a key, found %s", r.upcoming())
		}
		keys = append(keys, key)
		r.limitDepth(len(keys))
		r.skipSpace()
		if !r.take(".") {
			return keys
		}
	}
}

func (r *tomlReader) value(prefix string) any {
	r.depth++
	defer func() { r.depth-- }()
	r.limitDepth(r.depth)

	r.skipSpace()
	if text, ok := r.quoted(); ok {
		return text
	}
	if r.take("[") {
		list := []any{}
		r.sequence("]", func() { list = append(list, r.value(prefix)) })
		return list
	}
	if r.take("{") {
		t := table{}
		r.sequence("}", func() { r.pair(t, prefix) })
		return t
	}
	return r.bareValue()
}

// bareValue reads a date, a truth value or a number.
func (r *tomlReader) bareValue() any {
	if date := r.match(tomlDatePattern); date != "" {
		return date
	}
	start := r.at
	word := strings.ToLower(r.match(tomlWordPattern))
	if word == "true" || word == "false" {
		return word == "true"
	}
	if word == "+nan" || word == "-nan" { // ParseFloat allows a sign only before inf.
		return math.NaN()
	}
	if n, err := strconv.ParseFloat(strings.ReplaceAll(word, "_", ""), 64); err == nil {
		return n
	}
	if n, err := strconv.ParseInt(word, 0, 64); err == nil {
		return float64(n)
	}
	r.at = start
	r.fail(`expected a value, found %s; text needs straight quotes, "like this"`, r.upcoming())
	return nil
}

// sequence reads elements with commas between them, up to end.
func (r *tomlReader) sequence(end string, element func()) {
	for r.skipBlankLines(); !r.take(end); r.skipBlankLines() {
		element()
		r.skipBlankLines()
		if !r.take(",") {
			r.need(end)
			return
		}
	}
}

// quoted reads a string of any of the four kinds, if one comes next.
func (r *tomlReader) quoted() (string, bool) {
	start := r.at
	mark := r.match(tomlQuotePattern)
	if mark == "" {
		return "", false
	}
	isMultiline := len(mark) == 3
	isLiteral := mark[0] == '\''
	if isMultiline {
		r.take("\n")
	}
	var text strings.Builder
	for {
		rest := r.text[r.at:]
		if rest == "" || (rest[0] == '\n' && !isMultiline) {
			r.at = start
			r.fail("a string is not closed; end it with %s", mark)
		}
		// Of four quotes in a row, the first is part of the text.
		isExtraQuote := isMultiline && strings.HasPrefix(rest, mark+mark[:1])
		if !isExtraQuote && r.take(mark) {
			return text.String(), true
		}
		if rest[0] == '\\' && !isLiteral {
			text.WriteString(r.escape(isMultiline))
		} else {
			text.WriteByte(rest[0])
			r.at++
		}
	}
}

// escape reads a backslash and what follows it, and gives what they stand for.
func (r *tomlReader) escape(isMultiline bool) string {
	if isMultiline && r.match(tomlContinuationPattern) != "" {
		return ""
	}
	if r.take(`\e`) {
		return "\x1b"
	}
	rest := r.text[r.at:]
	char, _, after, err := strconv.UnquoteChar(rest, '"')
	// Go has more escapes than TOML, such as \a.
	if err != nil || !strings.ContainsAny(rest[1:2], `btnfr"\uUx`) {
		r.fail("unknown escape at %s; double the backslash, or use 'single quotes'", r.upcoming())
	}
	r.at = len(r.text) - len(after)
	return string(char)
}

// take passes over token if it comes next.
func (r *tomlReader) take(token string) bool {
	if !strings.HasPrefix(r.text[r.at:], token) {
		return false
	}
	r.at += len(token)
	return true
}

func (r *tomlReader) need(token string) {
	if !r.take(token) {
		r.fail("expected %s, found %s", token, r.upcoming())
	}
}

// match takes what an anchored pattern matches.
func (r *tomlReader) match(pattern string) string {
	found := re(pattern).FindString(r.text[r.at:])
	r.at += len(found)
	return found
}

func (r *tomlReader) skipSpace()      { r.match(tomlSpacePattern) }
func (r *tomlReader) skipBlankLines() { r.match(tomlBlankLinesPattern) }

func (r *tomlReader) limitDepth(depth int) {
	if depth > maxTOMLDepth {
		r.fail("nested deeper than the limit of %d levels", maxTOMLDepth)
	}
}

// upcoming describes what comes next, for an error.
func (r *tomlReader) upcoming() string {
	line, _, _ := strings.Cut(r.text[r.at:], "\n")
	if line == "" {
		return "the end of the line"
	}
	return strconv.Quote(clip(line, 20))
}

func (r *tomlReader) fail(format string, args ...any) {
	panic(tomlError(fmt.Sprintf(format, args...)))
}
