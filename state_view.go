package main

// Events as a person reads them.

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// shownFindings is how many doubts or notes are shown at once. ralph audit has them all.
const shownFindings = 10

func showEvent(out *printer, e event) {
	switch e := e.(type) {
	case *startEvent:
		out.say("%s", e.settings)
	case *asideEvent:
		out.say("setting %s aside: no task was finished in %s",
			clip(taskLabel(e.Task, e.Title), 60), count(e.Attempts, "iteration"))
	case *waitEvent:
		out.say("%s", e)
	case *iterationEvent:
		if e.Event == eventReview {
			verdict := cmp.Or(e.Verdict, e.Error, "no verdict")
			out.say("review: %s", joinNonEmpty(", ", span(e.Seconds), dollars(e.Cost), verdict))
			return
		}
		out.say("iteration %d: %s", e.Number, iterationLine(e))
		if e.CheckError != "" {
			out.quoted(false, e.CheckError)
		}
		if len(e.Doubts)+len(e.Notes) > 0 {
			news := rowsWithin(widthOf(os.Stderr)-len(out.mark),
				"doubt", e.Doubts.lines(shownFindings, ""),
				"note", e.Notes.lines(shownFindings, ""))
			out.print(!out.quiet, yellow, news)
		}
		if e.Refusal != "" {
			out.say("claim refused: %s", e.Refusal)
		}
	case *stopEvent:
		showStop(out, e)
	}
}

// taskLabel joins an event's task and title, which are the same for a task with no id.
func taskLabel(task, title string) string {
	if task == title {
		return task
	}
	return joinNonEmpty(" ", task, title)
}

func iterationLine(e *iterationEvent) string {
	parts := []string{span(e.Seconds), dollars(e.Cost)}
	if !e.Changed {
		parts = append(parts, "no change")
	} else if len(e.Commits) == 0 {
		parts = append(parts, "changed")
	}
	if len(e.Commits) > 0 {
		parts = append(parts, count(len(e.Commits), "commit"))
	}
	parts = append(parts, e.Tasks.bar())
	if e.Signal != "" {
		parts = append(parts, "signalled "+string(e.Signal))
	}
	if e.Check != checkNone {
		parts = append(parts, "check: "+string(e.Check))
	}
	if len(e.Doubts) > 0 {
		parts = append(parts, count(len(e.Doubts), "doubt")+" in "+abbreviate(e.Doubts.paths()))
	}
	if len(e.Notes) > 0 {
		parts = append(parts, count(len(e.Notes), "note"))
	}
	if why, _, _ := strings.Cut(e.Error, "\n"); why != "" {
		parts = append(parts, "failed: "+clip(why, 300))
	}
	return joinNonEmpty(", ", parts...)
}

// showStop ends with the verdict, where it is seen first in the morning.
func showStop(out *printer, e *stopEvent) {
	failed := !e.end.isSuccess()
	if e.Iterations > 0 && (e.Item == "" || failed) || len(e.Doubts) > 0 {
		out.print(!out.quiet, plain, summaryRows(e, widthOf(os.Stderr)-len(out.mark)))
	}
	if e.summary.lostWork != "" { // Even -q must not keep this back.
		out.print(true, red, rows("lost", e.summary.lostWork))
	}
	text := e.end.detail
	if e.Reason != reasonError {
		text = joinNonEmpty(" ", string(e.Phase), e.verdict()) + ": " + text
	}
	if failed {
		out.print(true, red, "ralph: "+text)
	} else if len(e.Doubts) > 0 || e.Unchecked {
		out.print(!out.quiet, yellow, "ralph: "+text)
	} else {
		out.print(!out.quiet, green, "ralph: "+text)
	}
}

func summaryRows(e *stopEvent, width int) string {
	s := e.summary
	var commits, review []string
	if s.inGit {
		commits = append(commits, fmt.Sprint(s.commits))
	}
	if s.commits > 0 && s.from == "" {
		review = append(review, "git log -p")
	} else if s.commits > 0 {
		review = append(review, fmt.Sprintf("git log -p %.10s..", s.from))
	}
	if s.inGit && s.uncommitted {
		commits = append(commits, "and uncommitted changes")
		review = append(review, "git status")
	}
	if s.unpushed != "" {
		commits = append(commits, "not pushed: "+s.unpushed)
	}
	if e.Item != "" {
		review = nil // Those commands would look at the user's checkout, not the item's.
	}

	var again string
	if !e.end.isSuccess() {
		again = quote(append([]string{"ralph"}, os.Args[1:]...)...)
		if s.readStdin {
			again += " (with the same stdin)"
		}
	}
	var log, check string
	if e.CheckError != "" {
		check = s.checkSince + "\n" + lastLines(e.CheckError, 5)
	}
	if e.Iterations > 0 {
		log = joinNonEmpty(" ", "ralph log", e.Item) + "; "
	}
	// The commands are not wrapped, so that they can be copied.
	return rowsWithin(width,
		"ran", e.result.String(),
		"trouble", trouble(e.Failures, e.Waits, len(e.Doubts)),
		"tasks", joinNonEmpty(", ", e.Tasks.bar(), s.remaining),
		"check", check,
		"doubts", e.Doubts.lines(shownFindings, ""),
		"notes", e.Notes.lines(shownFindings, ""),
		"commits", strings.Join(commits, ", "),
		"refused", s.refused) + rows(
		"log", log+s.log,
		"review", strings.Join(review, "; "),
		"go on", again)
}

// trouble counts what did not go smoothly.
func trouble(failures, waits, doubts int) string {
	var parts []string
	if failures > 0 {
		parts = append(parts, count(failures, "failure"))
	}
	if waits > 0 {
		parts = append(parts, count(waits, "wait"))
	}
	if doubts > 0 {
		parts = append(parts, count(doubts, "doubt"))
	}
	return strings.Join(parts, ", ")
}

// liveLine says in one line what a run is doing.
func liveLine(s state) string {
	const longSilence = 30 * time.Second
	a := s.Activity
	elapsed := time.Since(s.Started).Round(time.Second).String()
	doing := a.Doing
	if quiet := time.Since(a.Heard); quiet >= longSilence && !strings.HasPrefix(doing, "waiting") {
		doing = "quiet for " + span(quiet.Seconds()) + ": " + doing
	}
	return joinNonEmpty("  ", a.position(), elapsed, dollars(s.Cost), s.Tasks.bar(), clip(oneLine(a.Task), 16), doing)
}

// rows lays out pairs of label and value, leaving out the empty ones.
func rows(pairs ...string) string { return rowsWithin(anyWidth, pairs...) }

// rowsWithin is rows for a screen that is so wide.
func rowsWithin(width int, pairs ...string) (text string) {
	const indent = "           "
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			value := wrap(printable(pair[1]), width-len(indent))
			text += fmt.Sprintf("  %-8s %s\n", pair[0], strings.ReplaceAll(value, "\n", "\n"+indent))
		}
	}
	return text
}

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

func span(seconds float64) string {
	if seconds < 10 {
		return fmt.Sprintf("%.1fs", seconds)
	}
	return (time.Duration(seconds) * time.Second).String()
}

func dollars(cost *float64) string {
	if cost == nil {
		return ""
	}
	return fmt.Sprintf("$%.2f", *cost)
}
