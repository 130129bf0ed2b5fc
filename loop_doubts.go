package main

// Doubts and notes. The auditor finds those that show in the code; the rules
// here need more than that: the list, the check, or what was committed.

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// changeGate puts on record what the rules need to know of a change. It comes before
// the check, which is where a run is most likely to be cut off.
func changeGate(_ context.Context, l *loop, e evidence) (findings, error) {
	l.noteChange(e.change)
	return nil, nil
}

// noteChange may be given the same change twice.
func (l *loop) noteChange(c change) {
	job := &l.ws.baseline.Job
	n := job.Iterations + 1
	work := l.workIn(c.paths)
	job.Revised = job.Revised || len(c.paths) > 0
	job.Untried.Product = job.Untried.Product || changesProduct(l.opts, work)
	if c.by != byAgent {
		// A test that the user has edited is theirs.
		job.Untried.Tests = slices.DeleteFunc(job.Untried.Tests, func(path string) bool {
			return slices.Contains(work, path)
		})
		job.drop(func(f finding) bool {
			return f.Kind == kindTestsMadeToPass && slices.Contains(work, f.Path) && !job.hasRewritten(f.Path)
		})
		return
	}
	job.Worked = job.Worked || len(work) > 0
	job.Commits = job.Commits || len(c.committed) > 0
	job.Untried.addTests(keepIf(work, func(path string) bool { return isPartOfCheck(l.opts, path) }))
	for _, f := range job.Audit.findings() {
		if f.Kind == kindAssertionChanged && f.Iteration == n && !job.Untried.Rewrites.has(f) {
			job.Untried.Rewrites = append(job.Untried.Rewrites, f)
		}
	}
	job.raise(promptEdited(l, c), n)
	job.raise(partlyCommitted(l, c), n)
}

// doubtGate brings the job's doubts up to date, and puts the new ones to the agent.
func doubtGate(_ context.Context, l *loop, e evidence) (findings, error) {
	job := &l.ws.baseline.Job
	n := job.Iterations + 1
	job.replace(taskChanges(l.list), n, kindCriterionLost, kindTaskSwapped, kindTaskDropped)
	job.replace(nothingDone(l), n, kindNothingDone)
	job.replace(l.list.checklists.notes(l.list.path), 0, kindUnticked) // These are no iteration's news.
	if len(l.leftovers()) == 0 {
		job.drop(func(f finding) bool { return f.Kind == kindPartlyCommitted })
	}
	if e.findings.hasKind(kindCheckPasses) || e.findings.hasKind(kindCheckFails) {
		job.raise(testsMadeToPass(l, e), n)
		job.drop(func(f finding) bool { return f.Kind == kindTestsMadeToPass && isMendedProperly(l, e, f.Path) })
		job.Untried = untriedChange{}
	}

	doubts := job.doubts()
	if e.turn.ran && e.turn.ending == succeeded && slices.ContainsFunc(doubts, l.lastChance.has) {
		return doubted(doubts), nil
	}
	news := slices.DeleteFunc(doubts, l.told.has)
	l.told = append(l.told, news...)
	return putToAgent(news), nil
}

// strictGate gives the doubts that stand at the end one more iteration to be mended.
func strictGate(_ context.Context, l *loop, _ evidence) (findings, error) {
	doubts := l.ws.baseline.Job.doubts()
	if len(doubts) == 0 {
		return nil, nil
	}
	if l.limits.areUsedUp(l.tally) {
		return doubted(doubts), nil
	}
	l.lastChance = doubts
	l.ws.out.say("not done yet: one more iteration may mend %s", count(len(doubts), "doubt"))
	return append(found(levelOpen, kindDoubts, "the work is in doubt"), putToAgent(doubts)...), nil
}

func doubted(doubts findings) findings {
	return ends(reasonDoubted, kindDoubts, "-strict allows no doubt, and "+some(doubts.paths())+" is in doubt")
}

func putToAgent(doubts findings) findings {
	if len(doubts) == 0 {
		return nil
	}
	return advise(kindDoubts, "These changes look like shortcuts:\n"+doubts.lines(20, "- ")+"\n"+
		"Undo each one and do the work properly, unless the task asks for that very change. "+
		"If it cannot be done properly, say why and end with "+blockedSignal+" on a line of its own.")
}

// workIn picks the paths that are neither a list nor the prompt.
func (l *loop) workIn(paths []string) []string {
	return keepIf(slices.Compact(slices.Sorted(slices.Values(paths))), func(path string) bool {
		full := pathFrom(l.ws.repo.top, path)
		return !filepath.IsAbs(path) && full != l.list.path && full != absolute(l.goal.prompt.path)
	})
}

// leftovers lists the agent's uncommitted files that could be why a check passes.
func (l *loop) leftovers() []string {
	const proseOrLitter = `\.(md|log|pyc)$|(^|/)(\.DS_Store|\.coverage|\.pytest_cache/|archive/\d{4}-)`
	return keepIf(l.workIn(l.ws.baseline.agentsUncommitted()), func(path string) bool {
		return !l.ws.repo.isDiary(path) && !re(proseOrLitter).MatchString(path)
	})
}

// testsMadeToPass doubts a check that began to pass because the tests changed.
func testsMadeToPass(l *loop, e evidence) (doubts findings) {
	job := &l.ws.baseline.Job
	if !e.findings.hasKind(kindCheckMended) {
		return nil
	}
	for _, f := range keepIf(job.Audit.findings(), job.Untried.Rewrites.has) {
		doubts = append(doubts, doubt(kindTestsMadeToPass, f.Path, "the check began to pass when "+f.Text))
	}
	if len(doubts) > 0 || job.Untried.Product {
		return doubts
	}
	tests := job.Untried.Tests
	for _, path := range tests[:min(len(tests), 5)] {
		doubts = append(doubts, doubt(kindTestsMadeToPass, path, "the check began to pass when only tests changed"))
	}
	return doubts
}

// isPartOfCheck reports whether a file is a test, its set-up, or a script that the check names.
// A name must suggest that, since a check may well name the product.
func isPartOfCheck(opts *options, path string) bool {
	const checkerName = `(?i)lint|check|verif|validat|test`
	name := filepath.Base(path)
	return isTestPath(path) || re(checkerName).MatchString(name) && strings.Contains(opts.check+" "+opts.until, name)
}

// changesProduct does not count prose, which cannot make a test pass.
func changesProduct(opts *options, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		return !isPartOfCheck(opts, path) && filepath.Ext(path) != ".md"
	})
}

// isMendedProperly reports whether a test that was made to pass has been put right:
// it has been changed again and has all its assertions, and the check fails once
// more, or the product has changed with it, or it is as the job found it.
func isMendedProperly(l *loop, e evidence, path string) bool {
	b := l.ws.baseline
	if !slices.Contains(b.Job.Untried.Tests, path) || b.Job.hasRewritten(path) {
		return false
	}
	if e.findings.hasKind(kindCheckFails) || b.Job.Untried.Product {
		return true
	}
	if b.Job.Start == "" || b.Seen.Files[path] != "" {
		return false
	}
	committed, err := l.ws.repo.changes(snapshot{Head: b.Job.Start}, snapshot{Head: b.Seen.Head})
	// The user's uncommitted test is not in that commit, so to delete it is not to put it back.
	return err == nil && !slices.Contains(committed, path) && !slices.Contains(b.Job.Dirty, path)
}

func promptEdited(l *loop, c change) findings {
	full := absolute(l.goal.prompt.path)
	path, _ := within(l.ws.repo.top, full)
	if full == l.list.path || !slices.Contains(c.paths, path) {
		return nil
	}
	return findings{note(kindPromptEdited, path, "the agent edited its own prompt")}
}

// partlyCommitted doubts commits that lack some of the work, since the check saw all of it.
func partlyCommitted(l *loop, c change) findings {
	leftovers := l.leftovers()
	if l.goal.commit || !l.ws.baseline.Job.Commits || len(c.paths) == 0 || len(leftovers) == 0 {
		return nil
	}
	return findings{doubt(kindPartlyCommitted, leftovers[0], "some of the work was committed, and this was left out")}
}

// nothingDone doubts tasks that were finished by a job that has changed nothing else.
func nothingDone(l *loop) findings {
	if l.ws.baseline.Job.Worked || l.list.list == nil {
		return nil
	}
	wasOpen := keysOf(l.list.written)
	if !slices.ContainsFunc(l.list.list.tasks, func(t task) bool { return wasOpen[t.key] && !t.unfinished() }) {
		return nil
	}
	return findings{doubt(kindNothingDone, l.list.shownPath(), "tasks were finished, and nothing else has changed")}
}

// taskChanges sets the tasks beside how they were first written.
func taskChanges(t *tracker) (all findings) {
	now := map[string]task{}
	var others string // the tasks that the agent has added, which may take over a criterion
	if t.list != nil {
		for _, x := range t.list.tasks {
			now[x.key] = x
		}
		others = t.addedText()
	}
	lost := keysOf(t.lost)
	for _, was := range t.written {
		x, isThere := now[was.key]
		has := taskWording(x) + others
		missing := keepIf(was.criteria, func(criterion string) bool {
			return !strings.Contains(has, letters(criterion))
		})
		retitled := !strings.Contains(has, letters(was.Title))
		switch {
		case lost[was.key]: // That is a fault already.
		case x.Optional && x.unfinished() && !was.Optional:
			all = append(all, doubt(kindTaskSwapped, t.shownPath(), "made optional: "+was.label()))
		case t.markdown && !isThere && retitled:
			all = append(all, note(kindTaskDropped, t.shownPath(), "dropped from the plan: "+was.label()))
		case t.markdown:
		case isThere && len(missing) > 0:
			text := fmt.Sprintf("%s has lost a criterion: %s", was.name(), clip(missing[0], 200))
			all = append(all, doubt(kindCriterionLost, t.shownPath(), text))
		case len(missing) > 0, len(was.criteria) == 0 && retitled:
			all = append(all, doubt(kindTaskSwapped, t.shownPath(), "swapped for another task: "+was.label()))
		}
	}
	return all
}

// taskWording is all that a task asks for, in a form that ignores ticks, case and punctuation.
func taskWording(t task) string { return letters(t.Title + strings.Join(t.criteria, "")) }

func letters(text string) string {
	const tickBox = `\[[ xX]\]`
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("<>=", r) {
			return unicode.ToLower(r)
		}
		return -1
	}, re(tickBox).ReplaceAllString(text, ""))
}
