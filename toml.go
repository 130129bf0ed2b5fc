package main

// A reader for TOML. Numbers become float64, so that a document has the same types as one in JSON.
// No setting is a date or a number in another base, so those are refused.

import (
	"fmt"
	"strconv"
	"strings"
)

type table = map[string]any

// maxTOMLDepth keeps a hostile file from overflowing the stack.
const maxTOMLDepth = 100

// These patterns match at the reader's position. A no-break space counts as a
// space, because text that is copied from a web page has them.
const (
	tomlSpacePattern      = `^[ \t\x{a0}]*(#.*)?`
	tomlBlankLinesPattern = `^([ \t\x{a0}\n]+|#.*)*`
	tomlBareKeyPattern    = `^[\w-]+`
	tomlWordPattern       = `^[\w.:+-]+`

	// A long string may end in up to five quotes, of which the last three close it.
	tomlStringPattern = `^(?:(?s:"""(?:\\.|[^\\])*?"{3,5}|'''.*?'{3,5})|"(?:\\.|[^\\"\n])*"|'[^'\n]*')`
	tomlEscapePattern = `\\([ \t]*\n\s*|u\w{4}|U\w{8}|.)`
)

type tomlReader struct {
	text    string
	at      int
	offsets map[string]int // where each dotted key was set
}

// A tomlError leaves the reader by panic, and parseTOML as an error.
type tomlError string

// parseTOML returns the document, and a way to learn a key's line.
func parseTOML(name, text string) (root table, line func(key string) int, err error) {
	r := &tomlReader{text: text, offsets: map[string]int{}}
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

	root = table{}
	current := root
	prefix := ""
	for r.skipBlankLines(); r.at < len(r.text); r.skipBlankLines() {
		if r.take("[") {
			current, prefix = r.header(root)
		} else {
			r.pair(current, prefix, 0)
		}
		r.skipSpace()
		if r.at < len(r.text) && !r.take("\n") {
			r.fail("unexpected text; is a quote missing, or one too many?")
		}
	}
	return root, func(key string) int { return lineAt(text, r.offsets[key]) }, nil
}

// header reads the rest of [a.b], or of [[a.b]], which adds a table to an array of them.
// It returns that table, and the prefix of its keys.
func (r *tomlReader) header(root table) (table, string) {
	addsToArray := r.take("[")
	keys := r.keys()
	r.need("]")
	if addsToArray {
		r.need("]")
		parent := r.descend(root, keys[:len(keys)-1])
		last := keys[len(keys)-1]
		list, isArray := parent[last].([]any)
		if !isArray && parent[last] != nil {
			r.fail("%s is set twice; keep one", last)
		}
		parent[last] = append(list, table{})
	}
	name := strings.Join(keys, ".")
	r.offsets[name] = r.at
	return r.descend(root, keys), name + "."
}

// descend gives the table under a dotted key, which it makes if need be. In an array of tables it takes the last.
func (r *tomlReader) descend(t table, keys []string) table {
	for _, key := range keys {
		if t[key] == nil {
			t[key] = table{}
		}
		value := t[key]
		if list, _ := value.([]any); len(list) > 0 {
			value = list[len(list)-1]
		}
		if t, _ = value.(table); t == nil {
			r.fail("%s is already a value, and cannot be a table too", key)
		}
	}
	return t
}

// pair reads key = value into t.
func (r *tomlReader) pair(t table, prefix string, depth int) {
	keys := r.keys()
	r.need("=")
	name := prefix + strings.Join(keys, ".")
	parent := r.descend(t, keys[:len(keys)-1])
	last := keys[len(keys)-1]
	if parent[last] != nil {
		r.fail("%s is set twice; keep one", name)
	}
	r.offsets[name] = r.at
	parent[last] = r.value(name+".", depth+1)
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
			r.fail("expected a key")
		}
		keys = append(keys, key)
		r.limitDepth(len(keys))
		r.skipSpace()
		if !r.take(".") {
			return keys
		}
	}
}

func (r *tomlReader) value(prefix string, depth int) any {
	r.limitDepth(depth)
	r.skipSpace()
	if text, ok := r.quoted(); ok {
		return text
	}
	if r.take("[") {
		list := []any{}
		r.sequence("]", func() { list = append(list, r.value(prefix, depth+1)) })
		return list
	}
	if r.take("{") {
		t := table{}
		r.sequence("}", func() { r.pair(t, prefix, depth) })
		return t
	}

	word := strings.ToLower(r.match(tomlWordPattern))
	if word == "true" || word == "false" {
		return word == "true"
	}
	n, err := strconv.ParseFloat(strings.ReplaceAll(word, "_", ""), 64)
	if err != nil {
		r.fail(`expected a value; text needs straight quotes, "like this"`)
	}
	return n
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
	mark := re(`^("""|'''|"|')`).FindString(r.text[r.at:])
	if mark == "" {
		return "", false
	}
	text := re(tomlStringPattern).FindString(r.text[r.at:])
	if len(text) < 2*len(mark) {
		r.fail("a string is not closed; end it with %s", mark)
	}
	r.at += len(text)

	text = strings.TrimPrefix(text[len(mark):len(text)-len(mark)], "\n")
	if mark[0] == '\'' {
		return text, true
	}
	return re(tomlEscapePattern).ReplaceAllStringFunc(text, r.unescape), true
}

// unescape gives what a backslash and the characters after it stand for.
func (r *tomlReader) unescape(escape string) string {
	if strings.Contains(escape, "\n") { // The line goes on.
		return ""
	}
	char, err := strconv.Unquote(`"` + escape + `"`)
	if err != nil || !strings.ContainsAny(escape[1:2], `btnfr"\uU`) { // Go has more escapes than TOML, such as \a.
		r.fail("unknown escape %s; double the backslash, or use 'single quotes'", escape)
	}
	return char
}

// take passes over token if it comes next.
func (r *tomlReader) take(token string) bool {
	isNext := strings.HasPrefix(r.text[r.at:], token)
	if isNext {
		r.at += len(token)
	}
	return isNext
}

func (r *tomlReader) need(token string) {
	if !r.take(token) {
		r.fail("expected %s", token)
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

func (r *tomlReader) fail(format string, args ...any) {
	panic(tomlError(fmt.Sprintf(format, args...)))
}
