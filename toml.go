package main

import (
	"fmt"
	"strconv"
	"strings"
)

type table = map[string]any

type tomlReader struct {
	text    string
	at      int
	depth   int
	offsets map[string]int // where each dotted key was set
}

func (r *tomlReader) fail(format string, args ...any) { panic(tomlError(fmt.Sprintf(format, args...))) }

func (r *tomlReader) upcoming() string {
	line, _, _ := strings.Cut(r.text[r.at:], "\n")
	return either(line == "", "the end of the line", strconv.Quote(clip(line, 20)))
}

func (r *tomlReader) take(token string) bool {
	ok := strings.HasPrefix(r.text[r.at:], token)
	if ok {
		r.at += len(token)
	}
	return ok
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

// skip passes over spaces and comments.
func (r *tomlReader) skip(newlines bool) {
	r.match(either(newlines, `^([ \t\x{a0}\n]+|#.*)*`, `^[ \t\x{a0}]*(#.*)?`))
}

func (r *tomlReader) keys() (keys []string) {
	for more := true; more; more = r.take(".") {
		r.skip(false)
		key, quoted := r.quoted()
		if !quoted {
			if key = r.match(`^[\w-]+`); key == "" {
				r.fail("expected a key, found %s", r.upcoming())
			}
		}
		if keys = append(keys, key); len(keys) > maxDepth {
			r.fail("nested deeper than the limit of %d levels", maxDepth)
		}
		r.skip(false)
	}
	return keys
}

// descend makes tables as needed. In an array of them it takes the last.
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

func (r *tomlReader) pair(t table, prefix string) {
	keys := r.keys()
	r.need("=")
	name, last := prefix+strings.Join(keys, "."), keys[len(keys)-1]
	if t = r.descend(t, keys[:len(keys)-1]); t[last] != nil {
		r.fail("%s is set twice; keep one", name)
	}
	r.offsets[name] = r.at
	t[last] = r.value(name + ".")
}

func (r *tomlReader) value(prefix string) any {
	if r.depth++; r.depth > maxDepth {
		r.fail("nested deeper than the limit of %d levels", maxDepth)
	}
	defer func() { r.depth-- }()
	r.skip(false)
	switch text, quoted := r.quoted(); {
	case quoted:
		return text
	case r.take("["):
		list := []any{}
		r.sequence("]", func() { list = append(list, r.value(prefix)) })
		return list
	case r.take("{"):
		t := table{}
		r.sequence("}", func() { r.pair(t, prefix) })
		return t
	}
	if date := r.match(`^(\d{4}-\d\d-\d\d([Tt ]\d\d:[\w:.+-]*)?|\d\d:[\d:.]+)`); date != "" {
		return date
	}
	found, word := r.upcoming(), strings.ToLower(r.match(`^[\w.+-]+`))
	if word == "true" || word == "false" {
		return word == "true"
	}
	if n, err := strconv.ParseFloat(strings.ReplaceAll(word, "_", ""), 64); err == nil {
		return n
	}
	if n, err := strconv.ParseInt(word, 0, 64); err == nil {
		return float64(n)
	}
	r.fail(`expected a value, found %s; text needs straight quotes, "like this"`, found)
	return nil
}

func (r *tomlReader) sequence(end string, element func()) {
	for r.skip(true); !r.take(end); r.skip(true) {
		element()
		r.skip(true)
		if !r.take(",") {
			r.need(end)
			return
		}
	}
}

// quoted takes a string of any of the four kinds, if one comes next.
func (r *tomlReader) quoted() (string, bool) {
	start, mark := r.at, r.match(`^("""|'''|"|')`)
	if mark == "" {
		return "", false
	}
	long := len(mark) == 3
	if long {
		r.take("\n")
	}
	var text []byte
	for {
		switch rest := r.text[r.at:]; {
		case rest == "" || rest[0] == '\n' && !long:
			r.at = start
			r.fail("a string is not closed; end it with %s", mark)
		case !(long && strings.HasPrefix(rest, mark+mark[:1])) && r.take(mark):
			return string(text), true
		case rest[0] != '\\' || mark[0] == '\'':
			text = append(text, rest[0])
			r.at++
		case long && r.match(`^\\[ \t]*\n\s*`) != "":
		case r.take(`\e`):
			text = append(text, 0x1b)
		default:
			char, _, after, err := strconv.UnquoteChar(rest, '"')
			if err != nil || !strings.ContainsAny(rest[1:2], `btnfr"\uUx`) {
				r.fail("unknown escape at %s; double the backslash, or use 'single quotes'", r.upcoming())
			}
			text, r.at = append(text, string(char)...), len(r.text)-len(after)
		}
	}
}

// A tomlError leaves the reader by panic, and parseTOML as an error.
type tomlError string

// parseTOML returns the document, and a way to learn a key's line.
func parseTOML(name, text string) (root table, line func(key string) int, err error) {
	r := &tomlReader{text: text, offsets: map[string]int{}}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s: line %d: %s\nhint: a setting looks like check = \"make test\"", name, lineAt(text, r.at), cause.(tomlError))
		}
	}()
	root = table{}
	current, prefix, opened := root, "", map[string]bool{}
	for r.skip(true); r.at < len(text); r.skip(true) {
		if many := r.take("[["); many || r.take("[") {
			keys := r.keys()
			r.need(when(many, "]") + "]")
			prefix = strings.Join(keys, ".") + "."
			parent, last := r.descend(root, keys[:len(keys)-1]), keys[len(keys)-1]
			if list, ok := parent[last].([]any); many && (ok || parent[last] == nil) {
				parent[last] = append(list, table{})
				clear(opened)
			} else if many || ok || opened[prefix] {
				r.fail("the table %s is defined twice; join the two", strings.Join(keys, "."))
			}
			current, opened[prefix] = r.descend(parent, []string{last}), true
			r.offsets[strings.Join(keys, ".")] = r.at
		} else {
			r.pair(current, prefix)
		}
		r.skip(false)
		if r.at < len(text) && !r.take("\n") {
			r.fail("unexpected %s; is a quote missing, or one too many?", r.upcoming())
		}
	}
	return root, func(key string) int { return lineAt(text, r.offsets[key]) }, nil
}
