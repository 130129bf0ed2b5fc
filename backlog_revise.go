package main

// An item whose pull request is open. The revise phase only writes stories, and
// the usual phases then build, review and push them.

import (
	"cmp"
	"slices"
)

// revise makes stories of what holds a pull request up. The usual phases then build, review and push them.
func revise(r *itemRun) error {
	w := r.worker
	it := r.item
	out := r.ws.out
	if err := r.branch.fetch(); err != nil {
		return err
	}
	f := &feedback{proposal: r.pull, text: w.order.text}
	if err := f.find(); err != nil {
		return hinted(err, "gh could not read the pull request; try again, or see gh auth status")
	}
	if f.pull.isOver() && w.order.id == "" {
		return errNothingDue
	}
	if f.pull.isOver() {
		return r.pull.closedError(f.pull)
	}
	for _, login := range f.outsiders {
		out.say("passed over %s, who cannot write to the repository", login)
	}

	stories, answers := f.stories()
	isUnfinished := r.pull.lacksWork()
	switch isIdle := len(stories) == 0 && !isUnfinished; {
	case isIdle && len(f.givenUp) > 0:
		return halt{because(reasonStalled, "%s", f.givenUpText())}
	case isIdle:
		out.say("nothing is new on %s", f.pull.URL)
		return errNothingDue
	case len(f.givenUp) > 0:
		out.warn("%s", f.givenUpText())
	}

	if err := r.enter(); err != nil {
		return err
	}
	j := r.ws.job
	if !isUnfinished && !j.Uncommitted {
		j.Open = false // A new job begins, so that the revision is judged only by what it changes.
	}
	if f.conflict {
		j.Merge.Base = w.repo.resolve(w.remote.base)
	}
	if err := j.handTo(j.Turn); err != nil {
		return err
	}

	file := readStories(it)
	for _, s := range stories {
		open := file.feedback() // A run that was cut off may have added the same story.
		if slices.ContainsFunc(s.Criteria, func(text string) bool { return !slices.Contains(open, text) }) {
			if err := file.add(s); err != nil {
				return err
			}
		}
	}
	r.ws.announce(phaseRevise, r.opts, because(reasonDone, "stories for %s", cmp.Or(f.String(), "what was asked")))
	if len(stories) == 0 {
		f.tries = it.Tries
	}
	answered := append([]string{}, slices.Concat(it.Answered, answers)...)
	return it.set(field("revising", true), field("answered", answered), field("tries", f.tries))
}

// stories gives one story for each kind of feedback, and the keys of the feedback that is in them.
func (f *feedback) stories() (stories []story, answers []string) {
	const mostChecks = 10 // A matrix of CI jobs tends to fail for one cause.
	add := func(title string, criteria ...string) {
		if len(criteria) > 0 {
			stories = append(stories, story{revisionStory + title, criteria})
		}
	}
	if f.text != "" {
		add(clip(oneLine(hide(f.text)), 60), quotation("The user passes this on:", f.text))
	}
	if f.conflict {
		add("resolve the conflict with "+f.hub.remote.baseName,
			"The merge keeps what both sides meant, and leaves no conflict marker.")
	}

	var logs []string
	for _, c := range f.checks {
		if len(logs) < mostChecks {
			logs = append(logs, f.quotedLog(c))
		}
		answers = append(answers, c.key(f.pull))
	}
	add("mend the checks that failed on the pull request", logs...)

	var comments []string
	room := 100 << 10 // What does not fit in one prompt is left for the next revision.
	for _, c := range f.comments {
		if room >= 0 {
			comments = append(comments, c.quoted())
			answers = append(answers, c.key())
		}
		room -= len(c.Body)
	}
	add("answer the comments on the pull request", comments...)
	return stories, answers
}

func (f *feedback) quotedLog(c checkRun) string {
	log, err := f.hub.checkLog(f.pull, c)
	if err != nil {
		f.out.warn("cannot get the log of %s: %s", oneLine(c.title()), firstLine(err))
	}
	excerpt := cmp.Or(beforeErrors(log), "(There is no log to show.)")
	text := joinNonEmpty("\n", c.title()+": "+c.result(), c.link(), excerpt)
	return quotation("This check must pass. From its log:", text)
}

// beforeErrors gives what leads up to a log's first error and its last, since either may be the cause.
// What follows them is the CI job's clean-up. A log with no error gives its end.
func beforeErrors(log string) string {
	ending := func(text string) string { return lastBytes(lastLines(text, 100), 6<<10) }
	log = re(`(?m)^\d{4}-\d\d-\d\dT\S+Z `).ReplaceAllString(printable(log), "")
	log = hide(log) // A secret that is cut in two would no longer be recognised.
	marks := re(`##\[error\].*`).FindAllStringIndex(log, -1)
	if marks == nil {
		return ending(log)
	}
	firstEnd := marks[0][1]
	lastEnd := marks[len(marks)-1][1]
	return joinNonEmpty("\n...\n", ending(log[:firstEnd]), ending(log[firstEnd:lastEnd]))
}

// suggestRevising is for ralph run, which leaves open pull requests alone.
func suggestRevising(pr *proposal) {
	it := pr.item
	f := &feedback{proposal: pr}
	if err := f.find(); err != nil {
		pr.out.detail("cannot tell whether it needs revising: " + firstLine(err))
	}
	cause := f.String()
	if it.Revising || it.hasOpenStories() {
		cause = joinNonEmpty(", ", cause, "unfinished stories")
	}
	if cause != "" && !f.pull.isOver() {
		pr.out.say("needs revising, for %s: ralph revise %s", cause, it.id)
	}
	if len(f.givenUp) > 0 {
		pr.out.say("%s", f.givenUpText())
	}
}
