package main

// Just enough syntax for the audit: source text as statements, with strings and comments set apart.

import (
	"bufio"
	"bytes"
	"io"
	"slices"
	"strings"
)

const (
	maxStatement = 4 << 10
	heredocStart = `^<<[-~]?(?: ?["'](\w+)["']|([A-Z_]+)\b)`
	rustChar     = `^'(\\.[^']*|[^\\'])'`
	jsRegexp     = `^/(\\.|\[(\\.|[^\]\\])*\]|[^/\\\[])+/`
)

// A statement is a line, joined with those that continue it, so that wrapping changes nothing.
type statement struct {
	indent              int
	code, text, comment string
}

func (s statement) seenAs(v view) string {
	switch v {
	case codeView:
		return s.code
	case textView:
		return s.text
	}
	return s.comment
}

// A splitter cuts source text into statements.
type splitter struct {
	language language
	each     func(statement)

	closer  string // ends the string or comment that is open
	escapes bool   // a backslash can hide the closer
	heredoc string // the line that ends the open here-document

	indent, depth       int
	code, text, comment []byte
}

// split reads to the end. A line too long for the buffer counts as several.
func (s *splitter) split(source *bufio.Reader) error {
	for {
		line, err := source.ReadSlice('\n')
		s.addLine(line)
		if err != nil && err != bufio.ErrBufferFull {
			s.flush()
			if err == io.EOF {
				return nil
			}
			return err
		}
	}
}

func (s *splitter) addLine(raw []byte) {
	line := bytes.TrimSpace(raw)
	if s.heredoc != "" {
		if string(line) == s.heredoc {
			s.heredoc = ""
		}
		return
	}
	if len(line) == 0 {
		return
	}
	chained := line[0] == '.' && s.language.trait&(inConfig|inShell) == 0
	indent := len(raw) - len(bytes.TrimLeft(raw, " \t"))
	if s.closer == "" && indent <= s.indent && strings.IndexByte(")]}/#", line[0]) < 0 {
		s.depth = 0 // A bracket that was misread must not swallow the rest of the file.
	}
	if !chained && !s.continues() || len(s.text)+len(s.comment) > maxStatement {
		s.flush()
	}
	if len(s.code) == 0 {
		s.indent = indent
	} else if !chained {
		s.keep([]byte(" "))
	}
	continued := line[len(line)-1] == '\\'
	for len(line) > 0 {
		if s.closer != "" {
			line = s.readEnclosed(line)
		} else {
			line = s.readCode(line)
		}
	}
	if len(s.closer) == 1 && !continued && !slices.Contains(s.language.long, s.closer) {
		s.closer = ""
	}
}

// continues reports whether the next line belongs to the statement so far.
func (s *splitter) continues() bool {
	code := bytes.TrimSpace(s.code)
	if len(code) == 0 {
		return false
	}
	if before, opens := bytes.CutSuffix(code, []byte("{")); opens {
		before = bytes.TrimSpace(before)
		return s.depth > 0 && strings.IndexByte("([,:", before[len(before)-1]) >= 0 // It opens a value, not a block.
	}
	open := s.depth > 0 && s.language.trait != inShell && !bytes.HasSuffix(code, []byte("->"))
	return open || s.closer != "" && s.closer != "*/" || code[len(code)-1] == '\\'
}

func (s *splitter) flush() {
	if len(s.text)+len(s.comment) > 0 {
		s.each(statement{
			indent:  s.indent,
			code:    string(bytes.TrimSpace(s.code)),
			text:    string(bytes.TrimSpace(s.text)),
			comment: string(s.comment),
		})
	}
	s.code = s.code[:0]
	s.text = s.text[:0]
	s.comment = s.comment[:0]
	s.depth = 0
}

func (s *splitter) keep(code []byte) {
	s.code = append(s.code, code...)
	s.text = append(s.text, code...)
}

func startsWith(line []byte, prefix string) bool {
	return len(line) >= len(prefix) && string(line[:len(prefix)]) == prefix
}

// readEnclosed reads on in a string or a block comment, and returns the rest of the line.
func (s *splitter) readEnclosed(line []byte) []byte {
	end := 0
	for end < len(line) && !startsWith(line[end:], s.closer) {
		if line[end] == '\\' && s.escapes {
			end++
		}
		end++
	}
	inside := line[:min(end, len(line))]
	if s.closer == "*/" {
		s.comment = append(s.comment, inside...)
	} else {
		s.text = append(s.text, inside...)
	}
	if end >= len(line) {
		return nil
	}
	if s.closer != "*/" {
		s.keep([]byte(s.closer))
	}
	rest := line[end+len(s.closer):]
	s.closer = ""
	return rest
}

// readCode reads up to and including the next character that has a meaning, and returns the rest of the line.
func (s *splitter) readCode(line []byte) []byte {
	next := bytes.IndexAny(line, "\"'`/#<()[]\\")
	if next < 0 {
		s.keep(line)
		return nil
	}
	s.keep(line[:next])
	line = line[next:]
	lang := s.language.trait
	length := 1
	switch c := line[0]; {
	case c == '(' || c == '[':
		s.depth++
	case c == ')' || c == ']':
		s.depth = max(s.depth-1, 0)
	case c == '\\':
		length = min(2, len(line))
	case startsWith(line, s.language.comment) && (c == '/' || len(s.code) == 0 || s.endsIn(" \t")):
		s.comment = append(s.comment, line...)
		return nil
	case startsWith(line, "/*") && s.language.comment == "//":
		s.closer = "*/"
		s.escapes = false
		return line[2:]
	case c == '/' && lang&(inJS|inRuby) != 0 && s.expectsValue():
		literal := re(jsRegexp).Find(line[:min(len(line), 200)])
		s.text = append(s.text, literal...)
		if literal != nil {
			return line[len(literal):]
		}
	case startsWith(line, "<<") && lang&(inShell|inRuby) != 0:
		if match := re(heredocStart).FindSubmatch(line); match != nil {
			s.heredoc = string(match[1]) + string(match[2])
		}
	case c == '\'' && lang == inRust: // It may start a lifetime, which has no end.
		length = max(1, len(re(rustChar).Find(line[:min(len(line), 12)])))
	case c == '"' || c == '\'' || c == '`':
		length = s.openString(line)
	}
	s.keep(line[:length])
	return line[length:]
}

func (s *splitter) endsIn(characters string) bool {
	return len(s.code) > 0 && strings.IndexByte(characters, s.code[len(s.code)-1]) >= 0
}

// expectsValue tells the slash that starts a regular expression from one that divides.
func (s *splitter) expectsValue() bool {
	code := bytes.TrimSpace(s.code)
	return len(code) == 0 || strings.IndexByte("(,=:[!&|?~", code[len(code)-1]) >= 0
}

// openString returns the length of the quote that starts line.
func (s *splitter) openString(line []byte) int {
	s.closer = string(line[:1])
	for _, long := range s.language.long {
		if startsWith(line, long) {
			s.closer = long
		}
	}
	length := len(s.closer)
	s.escapes = s.language.trait != inGo || s.closer != "`"
	if prefix := bytes.TrimRight(s.code, "#"); s.language.trait == inRust && bytes.HasSuffix(prefix, []byte("r")) {
		s.closer += string(s.code[len(prefix):])
		s.escapes = false
	}
	return length
}
