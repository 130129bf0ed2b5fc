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

// doubtGate brings the job's doubts up to date, and puts the new ones to the agent.
func doubtGate(_ context.Context, l *loop, e evidence) (findings, error) {
	job := &l.ws.baseline.Job
	n := job.Iterations + 1
	work := l.workIn(e.change.paths)
	if e.change.by == byAgent {
		job.Worked = job.Worked || len(work) > 0
		job.raise(testsMadeToPass(l, e, work), n)
		job.raise(promptEdited(l, e), n)
		job.raise(partlyCommitted(l, e), n)
	}
	job.replace(taskChanges(l.list), n, kindCriterionLost, kindTaskSwapped, kindTaskDropped)
	job.replace(nothingDone(l), n, kindNothingDone)
	job.replace(l.list.checklists.notes(l.list.path), 0, kindUnticked) // These are no iteration's news.
	leftovers := l.leftovers()
	job.drop(func(f finding) bool {
		return f.Kind == kindPartlyCommitted && len(leftovers) == 0 ||
			f.Kind == kindTestsMadeToPass && isMendedProperly(l, e, work, f.Path)
	})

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
func testsMadeToPass(l *loop, e evidence, work []string) (doubts findings) {
	job := &l.ws.baseline.Job
	if _, mended := e.findings.find(kindCheckMended); !mended {
		return nil
	}
	for _, f := range job.Audit.findings() {
		if f.Kind == kindAssertionChanged && f.Iteration == job.Iterations+1 {
			doubts = append(doubts, doubt(kindTestsMadeToPass, f.Path, "the check began to pass when "+f.Text))
		}
	}
	if len(doubts) > 0 || changesProduct(l.opts, work) {
		return doubts
	}
	tests := keepIf(work, func(path string) bool { return isPartOfCheck(l.opts, path) })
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
// it has been changed again and has all its assertions, and either the check
// fails once more or the product has changed with it.
func isMendedProperly(l *loop, e evidence, work []string, path string) bool {
	isRewritten := slices.ContainsFunc(l.ws.baseline.Job.Audit.findings(), func(f finding) bool {
		return f.Kind == kindAssertionChanged && f.Path == path
	})
	_, fails := e.findings.find(kindCheckFails)
	return slices.Contains(work, path) && !isRewritten && (fails || changesProduct(l.opts, work))
}

func promptEdited(l *loop, e evidence) findings {
	full := absolute(l.goal.prompt.path)
	path, _ := within(l.ws.repo.top, full)
	if full == l.list.path || !slices.Contains(e.change.paths, path) {
		return nil
	}
	return findings{note(kindPromptEdited, path, "the agent edited its own prompt")}
}

// partlyCommitted doubts a commit that lacks some of the work, since the check saw all of it.
func partlyCommitted(l *loop, e evidence) findings {
	leftovers := l.leftovers()
	if l.goal.commit || len(e.change.committed) == 0 || len(leftovers) == 0 {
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
		missing := keepIf(was.criteria, func(criterion string) bool { return !strings.Contains(has, letters(criterion)) })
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
