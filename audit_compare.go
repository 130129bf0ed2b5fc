package main

// Telling marks that came or went from those that only moved.

import "slices"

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

// A markShift is what one change did to one file's marks of one kind.
type markShift struct {
	path       string
	old, new   markList
	left, came []mark
	hadTests   bool
	restored   bool // it is as it was before an offence
	repaid     bool // it got back a mark that it had lost
}

// A placedMark is a mark that came to a file or left it. It can explain one other.
type placedMark struct {
	mark  mark
	shift *markShift
	used  bool
}

// A markPool finds marks by key or by alias.
type markPool struct{ byKey, byAlias map[uint32][]*placedMark }

func newMarkPool() markPool {
	return markPool{map[uint32][]*placedMark{}, map[uint32][]*placedMark{}}
}

func (p markPool) put(marks []mark, shift *markShift) {
	for _, m := range marks {
		placed := &placedMark{mark: m, shift: shift}
		p.byKey[m.Key] = append(p.byKey[m.Key], placed)
		if m.Alias != 0 {
			p.byAlias[m.Alias] = append(p.byAlias[m.Alias], placed)
		}
	}
}

func takeMark(index map[uint32][]*placedMark, key uint32) *placedMark {
	for len(index[key]) > 0 {
		placed := index[key][0]
		index[key] = index[key][1:]
		if !placed.used {
			placed.used = true
			return placed
		}
	}
	return nil
}

// unexplained gives the marks that have no counterpart in the pool, and uses up those that do.
func (p markPool) unexplained(marks []mark, byAlias bool) []mark {
	marks = slices.DeleteFunc(slices.Clone(marks), func(m mark) bool { return takeMark(p.byKey, m.Key) != nil })
	if byAlias {
		marks = slices.DeleteFunc(marks, func(m mark) bool { return takeMark(p.byAlias, m.Alias) != nil })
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

// A comparison is what one change did to the marks of one kind, in all files.
type comparison struct {
	kind              auditKind
	shifts            []*markShift
	byPath            map[string]*markShift
	departed, arrived markPool
}

func compareMarks(kind auditKind, revisions []*revision) comparison {
	c := comparison{kind: kind, byPath: map[string]*markShift{}, departed: newMarkPool(), arrived: newMarkPool()}
	for _, rev := range revisions {
		old := rev.old[kind.marks]
		now := rev.new[kind.marks]
		if old.Count == now.Count && old.Sum == now.Sum {
			continue
		}
		s := &markShift{path: rev.edit.path, old: old, new: now, hadTests: rev.old[kindTestsLost].Count > 0}
		s.left = marksNotIn(old.Listed, now.Listed)
		s.came = marksNotIn(now.Listed, old.Listed)
		c.departed.put(s.left, s)
		c.arrived.put(s.came, s)
		c.shifts = append(c.shifts, s)
		c.byPath[s.path] = s
	}
	return c
}

// stands brings an offence up to date, and reports whether it is still there. It must see them oldest first.
func (c comparison) stands(o *offence, byAgent bool) bool {
	s := c.byPath[o.Path]
	if c.kind.trigger == moreMarks || c.kind.trigger == firstMark {
		return s == nil || c.gainStands(o, s, byAgent)
	}
	missing := c.arrived.unexplained(o.Marks, c.kind.trigger == fewerMarks)
	if s != nil {
		s.restored = s.restored || s.new.Count == o.Before.Count && s.new.Sum == o.Before.Sum
		s.repaid = s.repaid || len(missing) < len(o.Marks)
		unlisted := o.Owed > len(o.Marks)
		if s.restored || unlisted && c.kind.trigger == fewerMarks && s.new.Count >= o.Before.Count {
			return false
		}
	}
	o.Owed -= len(o.Marks) - len(missing)
	o.Marks = missing
	return o.Owed > 0
}

func (c comparison) gainStands(o *offence, s *markShift, byAgent bool) bool {
	removed := marksNotIn(o.Marks, marksNotIn(o.Marks, s.left))
	remaining := marksNotIn(o.Marks, removed)
	switch {
	case len(remaining) > 0 && s.new.Count > 0 && s.new.Sum != o.Before.Sum:
		o.Marks = remaining
		return true
	case s.new.Count > o.Before.Count && (byAgent || len(s.came) == 0):
		// It was only reworded, or another has taken its place.
		others := slices.Concat(s.came, s.new.Listed)
		o.Marks = others[:min(len(others), 1)]
		return true
	}
	for _, m := range removed {
		if placed := takeMark(c.arrived.byKey, m.Key); placed != nil {
			o.Path = placed.shift.path
			o.Marks = []mark{m}
			o.Before = markList{Count: placed.shift.new.Count - 1, Sum: placed.shift.new.Sum - m.Key}
			return true
		}
	}
	return false
}

// offences gives what the change did wrong.
func (c comparison) offences() (list []offence) {
	for _, s := range c.shifts {
		marks, owed := c.offending(s)
		if owed > 0 {
			list = append(list, offence{
				Kind: c.kind.kind, Level: c.kind.level, Path: s.path, Owed: owed,
				Marks:  slices.Clone(marks[:min(len(marks), maxOffenceMarks)]),
				Before: markList{Count: s.old.Count, Sum: s.old.Sum},
			})
		}
	}
	return list
}

// offending gives the marks that may be at fault in a file, and how many are.
func (c comparison) offending(s *markShift) ([]mark, int) {
	growth := s.new.Count - s.old.Count
	unlistedGrowth := growth - len(s.new.Listed) + len(s.old.Listed)
	switch c.kind.trigger {
	case moreMarks, firstMark:
		if growth <= 0 || c.kind.trigger == firstMark && (s.old.Count > 0 || !s.hadTests) {
			return nil, 0
		}
		marks := c.departed.unexplained(s.came, false)
		return marks, min(growth, len(marks)+max(unlistedGrowth, 0))
	case fewerMarks:
		if growth >= 0 {
			return nil, 0
		}
		marks := c.arrived.unexplained(s.left, true)
		if !s.new.complete() {
			return nil, -growth
		}
		return marks, min(-growth, len(marks)+max(-unlistedGrowth, 0))
	}
	if s.restored || s.repaid || c.kind.trigger == markReplaced && len(s.came) == 0 && s.new.complete() {
		return nil, 0
	}
	if !s.old.complete() || !s.new.complete() {
		if growth == 0 || growth < 0 && c.kind.trigger == markGone {
			return nil, 1
		}
		return nil, 0
	}
	marks := c.arrived.unexplained(s.left, false)
	return marks, len(marks)
}
