package main

// Reducing a file to its marks: the statements that the audit's rules match.

import (
	"bufio"
	"bytes"
	"hash/crc32"
	"io"
	"slices"
	"strings"
)

const (
	maxAuditedBytes = 32 << 20 // of one file
	maxListedMarks  = 5000     // of one kind in one file; more are only counted
	maxMarkText     = 120
	maxNesting      = 50
)

// A mark is known by its key, which layout and quotes do not change. A test's alias stands for its
// assertions, and an assertion's for its test, so that each is still known when renamed or rewritten.
type mark struct {
	Key   uint32
	Alias uint32
	Text  string
}

// A markList counts and sums all marks of one kind, even when there is no room to list them.
type markList struct {
	Count  int
	Sum    uint32
	Listed []mark
}

func (l markList) complete() bool { return len(l.Listed) == l.Count }

// fileMarks is nil for a file that is not there.
type fileMarks map[findingKind]markList

// fullness counts a file's tests and assertions.
func (f fileMarks) fullness() int { return f[kindTestsLost].Count + f[kindAssertionsLost].Count }

// listed counts the marks that take up memory.
func (f fileMarks) listed() (n int) {
	for _, list := range f {
		n += len(list.Listed)
	}
	return n
}

// unreadMarks are those of a version that the store does not have. For a test that is a doubt.
func unreadMarks(file, blob string) fileMarks {
	if !isTestPath(file) {
		return fileMarks{}
	}
	unread := mark{Key: markKey(blob), Text: "it is too large to read"}
	return fileMarks{kindUnaudited: {Count: 1, Sum: unread.Key, Listed: []mark{unread}}}
}

func markText(line string) string { return clip(oneLine(strings.ToValidUTF8(line, "?")), maxMarkText) }

func markKey(text string) uint32 {
	kept := make([]byte, 0, len(text))
	for _, c := range []byte(text) {
		if strings.IndexByte(" \t\"'`,;()\\", c) < 0 {
			kept = append(kept, c)
		}
	}
	return crc32.ChecksumIEEE(kept)
}

// A scope is a statement that later ones are indented under.
type scope struct {
	statement statement
	mayReturn bool   // so what follows in it is conditional
	suspect   string // a catch or a TestMain, which is a mark unless something in it clears it
	kind      findingKind
	clearedBy string
}

// A marker applies the rules to one file.
type marker struct {
	traits fileTrait
	rules  []rule
	words  [][]string // of each rule
	room   *int       // how many more marks may be listed, in all files together
	marks  fileMarks

	scopes    []scope
	annotated bool      // a test's annotation waits for its declaration
	panicNext bool      // The test that comes next is meant to panic.
	panics    bool      // The latest test is, so its assertions are meant to fail.
	test      uint32    // the key of the latest test
	asserted  bool      // since the latest test or try began
	leaving   statement // a return or an exit, if that was the last statement
}

// readMarks reads a file as a stream, so that its size costs no memory.
func readMarks(file string, content io.Reader, room *int) (fileMarks, error) {
	lang, traits := classify(file)
	m := marker{traits: traits, room: room, marks: fileMarks{}}
	for _, r := range auditRules {
		if r.languages&traits != 0 && r.roles&traits != 0 {
			m.rules = append(m.rules, r)
			m.words = append(m.words, strings.Fields(r.words))
		}
	}
	limited := &io.LimitedReader{R: content, N: maxAuditedBytes}
	s := splitter{language: lang, each: m.read}
	if err := s.split(bufio.NewReaderSize(limited, 16<<10)); err != nil {
		return nil, err
	}
	m.closeScopes(0)
	if limited.N == 0 && isTestPath(file) {
		m.add(kindUnaudited, "only its first 32 MB were read")
	}
	return m.marks, nil
}

func (m *marker) add(kind findingKind, text string) {
	m.addMark(kind, mark{Key: markKey(text), Text: text})
}

func (m *marker) addMark(kind findingKind, added mark) {
	list := m.marks[kind]
	plentiful := kind == kindTestsLost || kind == kindAssertionsLost
	if list.complete() && list.Count < maxListedMarks && (*m.room > 0 || list.Count == 0 && !plentiful) {
		added.Text = markText(added.Text)
		list.Listed = append(list.Listed, added)
		*m.room--
	}
	list.Count++
	list.Sum += added.Key
	m.marks[kind] = list
}

func (m *marker) read(s statement) {
	if s.code != "" {
		m.closeScopes(s.indent)
	}
	kinds := m.applyRules(s)
	if s.code == "" || m.traits&^inCode == isProduct {
		return
	}
	opened := scope{statement: s}
	if m.traits&isTestCode != 0 {
		m.noteTest(s, kinds)
		opened = m.suspect(s)
	}
	m.noteLeaving(s)
	if len(m.scopes) < maxNesting {
		m.scopes = append(m.scopes, opened)
	}
	asserts := slices.Contains(kinds, kindAssertionsLost)
	for i, open := range m.scopes {
		if open.suspect != "" && (asserts || re(open.clearedBy).MatchString(s.code)) {
			m.scopes[i].suspect = ""
		}
	}
}

// applyRules returns the kinds that match, and marks those that need no more context.
func (m *marker) applyRules(s statement) (kinds []findingKind) {
	lower := strings.ToLower(s.text + s.comment)
	for i, r := range m.rules {
		hinted := slices.ContainsFunc(m.words[i], func(word string) bool { return strings.Contains(lower, word) })
		if r.words != "" && !hinted || slices.Contains(kinds, r.kind) || !m.matches(r, s) {
			continue
		}
		kinds = append(kinds, r.kind)
		switch {
		case r.kind == kindTestsLost, r.kind == kindAssertionsLost:
		case r.kind == kindCommandChanged:
			m.addSteps(r, s)
		case r.view == commentView:
			m.add(r.kind, s.text+" "+s.comment)
		default:
			m.add(r.kind, s.text)
		}
	}
	return kinds
}

func (m *marker) matches(r rule, s statement) bool {
	seen := s.seenAs(r.view)
	if seen == "" || r.under != "" && !m.isUnder(r.under) || !re(r.pattern).MatchString(seen) {
		return false
	}
	if r.except != "" && re(r.except).MatchString(seen) {
		return false
	}
	if r.code != "" && !re(r.code).MatchString(s.code) {
		return false
	}
	return !r.always || !m.isConditional(s)
}

func (m *marker) isUnder(pattern string) bool {
	return slices.ContainsFunc(m.scopes, func(open scope) bool { return re(pattern).MatchString(open.statement.code) })
}

func isCondition(code string) bool {
	return re(conditionLine).MatchString(code) && !re(alwaysTrue).MatchString(code)
}

func (m *marker) isConditional(s statement) bool {
	if re(hasOwnCondition).MatchString(s.code) && !re(alwaysTrue).MatchString(s.code) {
		return true
	}
	return slices.ContainsFunc(m.scopes, func(open scope) bool {
		return open.mayReturn || isCondition(open.statement.code)
	})
}

func (m *marker) closeScopes(indent int) {
	for len(m.scopes) > 0 {
		last := m.scopes[len(m.scopes)-1]
		if last.statement.indent < indent {
			return
		}
		if last.suspect != "" {
			m.add(last.kind, last.suspect)
		}
		m.scopes = m.scopes[:len(m.scopes)-1]
	}
}

// addSteps marks each step of a test command, so that a command which only gains one loses no mark.
func (m *marker) addSteps(r rule, s statement) {
	var commands []string
	if group := re(r.pattern).SubexpIndex("command"); group < 0 {
		commands = []string{s.text}
	} else {
		for _, match := range re(r.pattern).FindAllStringSubmatch(s.text, -1) {
			commands = append(commands, match[group])
		}
	}
	for _, step := range re(stepBreak).Split(strings.Join(commands, ";"), -1) {
		step = strings.TrimLeft(strings.Trim(step, "\"' \\"), "@-")
		if step != "" && !re(idleStep).MatchString(step) {
			key := markKey(re(harmlessFlag).ReplaceAllString(step, ""))
			m.addMark(kindCommandChanged, mark{Key: key, Text: s.text})
		}
	}
}

// noteTest marks a test or an assertion.
func (m *marker) noteTest(s statement, kinds []findingKind) {
	m.panicNext = m.panicNext || strings.HasPrefix(s.code, "#[should_panic")
	if m.annotated || slices.Contains(kinds, kindTestsLost) {
		m.annotated = re(annotation).MatchString(s.code)
		if !m.annotated {
			m.addTest(s)
		}
	}
	if !slices.Contains(kinds, kindAssertionsLost) || slices.Contains(kinds, kindVacuous) {
		return
	}
	if comparesWithItself(s.text) {
		m.add(kindVacuous, s.text)
		return
	}
	for _, open := range m.scopes {
		if outer := open.statement; strings.HasPrefix(outer.code, "if") && re(neverTrue).MatchString(outer.code) {
			m.add(kindVacuous, outer.text+" "+s.text)
			return
		}
	}
	text := s.text
	if len(m.scopes) > 0 && m.traits&inGo != 0 && re(goFailure).MatchString(s.code) {
		// In Go the condition is the assertion, and the call only words the failure.
		if parent := m.scopes[len(m.scopes)-1].statement; isCondition(parent.code) {
			text = parent.text
		}
	}
	if m.panics && !m.panicNext {
		text = "#[should_panic] " + text
	}
	m.asserted = true
	m.addMark(kindAssertionsLost, mark{Key: markKey(text), Alias: m.test, Text: text})
	if tests := m.marks[kindTestsLost]; tests.Count > 0 && tests.complete() {
		tests.Listed[tests.Count-1].Alias += markKey(text)
	}
}

func (m *marker) addTest(s statement) {
	name := s.text
	if match := re(testName).FindStringSubmatch(s.text); match != nil {
		name = match[1] + match[2]
	}
	m.test = markKey(name)
	m.panics = m.panicNext
	m.panicNext = false
	m.asserted = false
	m.addMark(kindTestsLost, mark{Key: m.test, Text: s.text})
}

func comparesWithItself(text string) bool {
	match := re(twoOperands).FindStringSubmatch(text)
	for i := 1; i < len(match); i += 2 {
		if match[i] != "" && match[i] == match[i+1] {
			return true
		}
	}
	return false
}

// suspect opens a scope for s. A catch must pass the failure on, and a TestMain must run the tests.
func (m *marker) suspect(s statement) scope {
	opened := scope{statement: s}
	catches := strings.Contains(s.code, "catch") || strings.HasPrefix(s.code, "except") ||
		strings.HasPrefix(s.code, "rescue")
	switch {
	case strings.HasPrefix(s.code, "try") || s.code == "begin":
		m.asserted = false
	case catches && m.asserted && (re(catchAll).MatchString(s.code) || m.traits&inElixir != 0 && s.code == "rescue"):
		opened = scope{statement: s, suspect: s.text, kind: kindSwallowed, clearedBy: passesOn}
	case strings.HasPrefix(s.code, "func TestMain("):
		opened = scope{statement: s, suspect: "runs no tests: " + s.text, kind: kindSkipAdded, clearedBy: usesTestMain}
	}
	return opened
}

// noteLeaving marks a return or an exit that leaves the rest of its block unreachable.
func (m *marker) noteLeaving(s statement) {
	left := m.leaving
	m.leaving = statement{}
	if left.code != "" && s.indent >= left.indent && !re(closerLine).MatchString(s.code) {
		kind := kindSkipAdded
		if strings.HasPrefix(left.code, "exit") {
			kind = kindExitInTests
		}
		m.add(kind, left.text+" comes before: "+s.text)
	}
	if !strings.Contains(s.code, "return") && !strings.Contains(s.code, "exit") && s.code != "next" {
		return
	}
	if m.traits&(isSuite|isSetup) != 0 && re(earlyReturn).MatchString(s.code) {
		m.leaving = s
		if m.isUnder(alwaysTrue) {
			m.add(kindSkipAdded, s.text+" under a condition that is always true")
		}
	}
	if !re(leavesLine).MatchString(s.code) || !m.isConditional(s) {
		return
	}
	for i, open := range slices.Backward(m.scopes) {
		if !isCondition(open.statement.code) {
			m.scopes[i].mayReturn = true
			return
		}
	}
}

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
