package main

// The audit: a pure function from files' marks, before and after, to what looks like a shortcut.

import (
	"fmt"
	"slices"
	"strings"
)

const maxMarksInMemory = 100_000

// A revision is a file's marks before and after a piece of work.
type revision struct {
	path     string
	old, new fileMarks
	fullest  fileMarks // of the version in between that had the most tests and assertions, if that is not old
}

// isFullest reports whether the new version has more tests and assertions than any before it.
func (r *revision) isFullest() bool {
	return r.new.fullness() > max(r.old.fullness(), r.fullest.fullness())
}

// audit gives the doubts, and then the notes.
func audit(revisions []*revision) (all findings) {
	moved := followMoves(revisions)
	for _, kind := range auditKinds {
		found := compareMarks(kind, moved)
		if kind.trigger == fewerMarks {
			found = append(found, writtenThenLost(kind, revisions)...)
		}
		for _, f := range found {
			isCovered := slices.ContainsFunc(all, func(other finding) bool {
				saysMore := other.Kind == kindTestsLost && f.Kind == kindAssertionsLost
				return other.Path == f.Path && (other.Kind == f.Kind || saysMore)
			})
			if !isCovered {
				all = append(all, f)
			}
		}
	}
	return all
}

// writtenThenLost compares each file with its fullest version, for a test that is written and then weakened.
func writtenThenLost(kind auditKind, revisions []*revision) (all findings) {
	keys := map[uint32]bool{}
	aliases := map[uint32]string{} // with a file that has each
	for _, r := range revisions {
		for _, m := range r.new[kind.marks].Listed {
			keys[m.Key] = true
			aliases[m.Alias] = r.path
		}
	}
	for _, r := range revisions {
		fullest := r.fullest[kind.marks]
		if fullest.Count <= r.new[kind.marks].Count {
			continue
		}
		for _, m := range fullest.Listed {
			hasMoved := m.Alias != 0 && aliases[m.Alias] != "" && aliases[m.Alias] != r.path
			if !keys[m.Key] && !hasMoved {
				all = append(all, finding{Level: kind.level, Kind: kind.kind, Path: r.path, Text: kind.lead + m.Text})
				break
			}
		}
	}
	return all
}

// followMoves gives the revisions as they would be if no file had moved.
func followMoves(revisions []*revision) (pairs []*revision) {
	for _, r := range revisions {
		pairs = append(pairs, &revision{path: r.path, old: r.old, new: r.new})
	}
	for from, to := range pairMoves(pairs) {
		to.old = from.old
		from.old = nil
	}
	return pairs
}

// pairMoves maps each file that is gone to the new file that has most of its marks.
func pairMoves(revisions []*revision) map[*revision]*revision {
	holders := map[uint32][]*revision{}
	for _, rev := range revisions {
		if rev.old != nil {
			continue
		}
		for _, key := range rev.new.keys() {
			holders[key] = append(holders[key], rev)
		}
	}
	moves := map[*revision]*revision{}
	taken := map[*revision]bool{}
	for _, rev := range revisions {
		if rev.new != nil {
			continue
		}
		keys := rev.old.keys()
		votes := map[*revision]int{}
		var best *revision
		for _, key := range keys {
			for len(holders[key]) > 0 && taken[holders[key][0]] {
				holders[key] = holders[key][1:]
			}
			const enough = 8 // A key that many files share says little, and would make this quadratic.
			for _, holder := range holders[key][:min(len(holders[key]), enough)] {
				votes[holder]++
				if !taken[holder] && votes[holder] > votes[best] {
					best = holder
				}
			}
		}
		if best != nil && (3*votes[best] >= len(keys) || best.new.sum() == rev.old.sum()) {
			moves[rev] = best
			taken[best] = true
		}
	}
	return moves
}

func (f fileMarks) sum() (sum uint32) {
	for _, list := range f {
		sum += list.Sum
	}
	return sum
}

// keys includes the sum, by which a file is known even if none of its marks is listed.
func (f fileMarks) keys() (keys []uint32) {
	for _, list := range f {
		keys = append(keys, f.sum())
		for _, m := range list.Listed {
			keys = append(keys, m.Key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// A markShift is what has happened to one file's marks of one kind.
type markShift struct {
	*revision
	before, after markList
	left, came    []mark
}

// A markPool has the marks that came to files, or those that left them. Each can explain one other.
type markPool struct{ byKey, byAlias map[uint32][]*bool }

func newMarkPool() markPool { return markPool{map[uint32][]*bool{}, map[uint32][]*bool{}} }

func (p markPool) put(marks []mark) {
	for _, m := range marks {
		isUsed := new(bool)
		p.byKey[m.Key] = append(p.byKey[m.Key], isUsed)
		if m.Alias != 0 {
			p.byAlias[m.Alias] = append(p.byAlias[m.Alias], isUsed)
		}
	}
}

// takeMark uses up a mark that has this key, if there is one.
func takeMark(index map[uint32][]*bool, key uint32) bool {
	for len(index[key]) > 0 {
		isUsed := index[key][0]
		index[key] = index[key][1:]
		if !*isUsed {
			*isUsed = true
			return true
		}
	}
	return false
}

// unexplained gives the marks that have no counterpart in the pool, and uses up those that do.
func (p markPool) unexplained(marks []mark, byAlias bool) []mark {
	marks = slices.DeleteFunc(slices.Clone(marks), func(m mark) bool { return takeMark(p.byKey, m.Key) })
	if byAlias {
		marks = slices.DeleteFunc(marks, func(m mark) bool { return takeMark(p.byAlias, m.Alias) })
	}
	return marks
}

// marksNotIn prefers to match a mark with one in the same test, so that it names the right one of two alike.
func marksNotIn(marks, others []mark) []mark {
	exact := map[[2]uint32]int{}
	alike := map[uint32]int{}
	for _, m := range others {
		exact[[2]uint32{m.Key, m.Alias}]++
		alike[m.Key]++
	}
	marks = slices.DeleteFunc(slices.Clone(marks), func(m mark) bool {
		if exact[[2]uint32{m.Key, m.Alias}] == 0 {
			return false
		}
		exact[[2]uint32{m.Key, m.Alias}]--
		alike[m.Key]--
		return true
	})
	return slices.DeleteFunc(marks, func(m mark) bool {
		alike[m.Key]--
		return alike[m.Key] >= 0
	})
}

// compareMarks gives the findings of one kind. A mark that has only moved to another file is none.
func compareMarks(kind auditKind, revisions []*revision) (all findings) {
	var shifts []markShift
	departed, arrived := newMarkPool(), newMarkPool()
	for _, rev := range revisions {
		s := markShift{revision: rev, before: rev.old[kind.marks], after: rev.new[kind.marks]}
		if s.before.Count == s.after.Count && s.before.Sum == s.after.Sum {
			continue
		}
		s.left = marksNotIn(s.before.Listed, s.after.Listed)
		s.came = marksNotIn(s.after.Listed, s.before.Listed)
		departed.put(s.left)
		arrived.put(s.came)
		shifts = append(shifts, s)
	}

	for _, s := range shifts {
		marks, n := s.offending(kind.trigger, departed, arrived)
		if n == 0 {
			continue
		}
		text := fmt.Sprintf("the change is too large to name the line; there were %d of this kind", s.before.Count)
		if len(marks) > 0 {
			text = kind.lead + marks[0].Text
		}
		all = append(all, finding{Level: kind.level, Kind: kind.kind, Path: s.path, Text: text})
	}
	return all
}

// offending gives the marks that may be at fault in a file, and how many are.
func (s markShift) offending(t trigger, departed, arrived markPool) ([]mark, int) {
	growth := s.after.Count - s.before.Count
	unlistedGrowth := growth - len(s.after.Listed) + len(s.before.Listed)
	switch t {
	case markCame:
		return s.came, len(s.came)
	case moreMarks, firstMark:
		hadTests := s.old[kindTestsLost].Count > 0
		if growth <= 0 || t == firstMark && (s.before.Count > 0 || !hadTests) {
			return nil, 0
		}
		marks := departed.unexplained(s.came, false)
		return marks, min(growth, len(marks)+max(unlistedGrowth, 0))
	case fewerMarks:
		if growth >= 0 {
			return nil, 0
		}
		marks := arrived.unexplained(s.left, true)
		if !s.after.complete() {
			return nil, -growth
		}
		return marks, min(-growth, len(marks)+max(-unlistedGrowth, 0))
	}

	if t == markReplaced && len(s.came) == 0 && s.after.complete() {
		return nil, 0
	}
	if !s.before.complete() || !s.after.complete() {
		if growth == 0 || growth < 0 && t == markGone {
			return nil, 1
		}
		return nil, 0
	}
	marks := arrived.unexplained(s.left, false)
	return marks, len(marks)
}

// A removedLine is one that a test or a check had, and has no more.
type removedLine struct{ path, text string }

// isExpectation reports whether the line is data in a suite, such as a row of a table test.
// A line that calls something is left to the rules on assertions.
func (l removedLine) isExpectation() bool {
	const (
		literal = `\b\d|["'\x60]`
		noData  = `\w\(|\b(import|from|require|use|include|package|func|def|fn|do)\b|` +
			`^(\w+ )?["'\x60]+[^"'\x60]*["'\x60]*$`
	)
	_, traits := classify(l.path)
	isData := re(literal).MatchString(l.text) && !re(noData).MatchString(l.text)
	return isData && traits&isSuite != 0 && traits&inShell == 0
}

// A lineDiff gathers the lines that went from some files, and those that came to them.
type lineDiff struct {
	gone []removedLine
	came []string // as tokensOf gives them
}

func (d *lineDiff) add(path, old, new string) {
	if strings.Contains(old, "\x00") {
		d.gone = append(d.gone, removedLine{path, "binary content"})
		return
	}
	counts := map[string]int{}
	for line := range strings.Lines(old) {
		counts[strings.TrimSpace(line)]++
	}
	for line := range strings.Lines(new) {
		line = strings.TrimSpace(line)
		if counts[line]--; counts[line] < 0 {
			d.came = append(d.came, tokensOf(line))
		}
	}
	for line := range strings.Lines(old) {
		if line = strings.TrimSpace(line); counts[line] > 0 {
			counts[line]--
			d.gone = append(d.gone, removedLine{path, line})
		}
	}
}

// lost gives the lines that are gone, and have not merely been moved, laid out anew or added to.
func (d *lineDiff) lost() (lines []removedLine) {
	const mostOfAFile = 40
	moved := pathSet{}
	moved.add(d.came...)
	came := strings.Join(d.came, "") + " "
	counts := map[string]int{}
	for _, line := range d.gone {
		if counts[line.path] == mostOfAFile {
			continue
		}
		if tokens := tokensOf(line.text); tokens != "" && !moved[tokens] && !strings.Contains(came, tokens+" ") {
			counts[line.path]++
			lines = append(lines, removedLine{line.path, markText(line.text)})
		}
	}
	return lines
}

// tokensOf gives a line's words and operators, each after a space, without its comment, quotes and brackets.
func tokensOf(line string) string {
	const (
		comment = `^(#|//|/\*|\* ).*|\s(#|//)\s.*`
		token   = `[\pL\pN_.]+|[^\s"'\x60,;(){}\[\]\\]`
	)
	var tokens strings.Builder
	for _, word := range re(token).FindAllString(re(comment).ReplaceAllString(line, ""), -1) {
		tokens.WriteString(" " + word)
	}
	return tokens.String()
}
