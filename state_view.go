package main

// Events as a person reads them.

import (
	"cmp"
	"fmt"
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
		showIteration(out, e)
	case *stopEvent:
		showStop(out, e)
	}
}

func showIteration(out *printer, e *iterationEvent) {
	if e.Event == eventReview {
		out.say("review: %s", joinNonEmpty(", ", span(e.Seconds), dollars(e.Cost), e.judgement()))
		return
	}

	parts := []string{span(e.Seconds), dollars(e.Cost), counted(len(e.Commits), "commit")}
	if e.Changed && len(e.Commits) == 0 {
		parts = append(parts, "changed")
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
	parts = append(parts, counted(len(e.Notes), "note"))
	for _, remark := range e.remarks() {
		line, _, _ := strings.Cut(remark, "\n")
		parts = append(parts, clip(line, 300))
	}
	out.say("iteration %d: %s", e.Number, joinNonEmpty(", ", parts...))

	if e.CheckError != "" {
		out.quoted(false, e.CheckError)
	}
	if len(e.Doubts)+len(e.Notes) > 0 {
		out.print(!out.quiet, yellow, rowsWithin(out.width(),
			"doubt", e.Doubts.lines(shownFindings, ""),
			"note", e.Notes.lines(shownFindings, "")))
	}
}

// remarks say how an iteration went, if not plainly well. The terminal and ralph log both show them.
func (e *iterationEvent) remarks() (remarks []string) {
	switch {
	case e.CutShort:
		remarks = append(remarks, "cut short")
	case e.Error != "":
		remarks = append(remarks, "failed: "+e.Error)
	case !e.Changed && e.Verdict == "":
		remarks = append(remarks, "no change")
	}
	if e.Refusal != "" {
		remarks = append(remarks, "claim refused: "+e.Refusal)
	}
	if e.Verdict != "" {
		remarks = append(remarks, e.Verdict)
	}
	return remarks
}

// judgement is what came of a review.
func (e *iterationEvent) judgement() string { return cmp.Or(e.Verdict, e.Error, "no verdict") }

// taskLabel joins an event's task and title, which are the same for a task with no id.
func taskLabel(task, title string) string {
	if task == title {
		return task
	}
	return joinNonEmpty(" ", task, title)
}

// showStop ends with the verdict, where it is seen first in the morning.
func showStop(out *printer, e *stopEvent) {
	failed := !e.isSuccess()
	if e.Iterations > 0 && (e.Item == "" || failed) || len(e.Doubts) > 0 {
		out.print(!out.quiet, normal, e.rows(e.summary, out.width()))
	}
	if e.summary.lostWork != "" { // Even -q must not keep lost work back.
		out.print(true, red, rows("lost", e.summary.lostWork))
	}

	text := e.end.detail
	if e.Reason != reasonError {
		text = joinNonEmpty(" ", string(e.Phase), e.verdict()) + ": " + text
	}
	shade := green
	if failed {
		shade = red
	} else if len(e.Doubts) > 0 || e.Unchecked {
		shade = yellow
	}
	out.print(failed || !out.quiet, shade, "ralph: "+text)
}

// rows lays out a result, for the end of a run and for status.
func (r result) rows(s summary, width int) string {
	var ran, check string
	if r.Iterations > 0 || r.Seconds > 0 { // A phase that is no loop has neither.
		took := count(r.Iterations, "iteration") + " in " + span(r.Seconds)
		ran = joinNonEmpty(", ", took, spending{r.Cost, r.Tokens}.String())
	}
	if r.CheckError != "" {
		check = joinNonEmpty("\n", s.checkSince, lastLines(r.CheckError, 5))
	}
	trouble := []string{counted(r.Failures, "failure"), counted(r.Waits, "wait"), counted(len(r.Doubts), "doubt")}

	text := rowsWithin(width,
		"ran", ran,
		"job", s.job,
		"trouble", joinNonEmpty(", ", trouble...),
		"tasks", s.tasks,
		"aside", s.aside,
		"check", check,
		"doubts", r.Doubts.lines(shownFindings, ""),
		"notes", r.Notes.lines(shownFindings, ""),
		"commits", s.commits,
		"refused", s.refused)

	// The commands are not wrapped, so that they can be copied.
	return text + rows("log", s.log, "review", s.review, "go on", s.again)
}

// counted is count, but says nothing of none.
func counted(n int, noun string) string {
	if n == 0 {
		return ""
	}
	return count(n, noun)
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
	return joinNonEmpty("  ", a.numbering(), elapsed, dollars(s.Cost), s.Tasks.bar(), clip(oneLine(a.Task), 16), doing)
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
