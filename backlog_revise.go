package main

// An item whose pull request is open. The revise phase only writes stories, and
// the usual phases then build, review and push them.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// revisionStory begins the title of each story that revise writes.
const revisionStory = "Revise: "

// A revisionRequest is a story that is still to be written.
type revisionRequest struct {
	title    string
	criteria []string
	answers  []string // the keys of the feedback that is in it
}

func revise(r *itemRun) error {
	w := r.worker
	it := r.item
	if err := w.remote.fetch(r.branch); err != nil {
		return err
	}
	var f feedback
	var err error
	if w.order.text == "" {
		f, err = findFeedback(r)
	} else {
		f.pull, err = w.hub.view(r.selector())
	}
	if err != nil {
		return hinted(err, "gh could not read the pull request; try again, or see gh auth status")
	}
	if f.pull.isOver() && w.order.id == "" {
		return errNothingDue
	}
	if f.pull.isOver() {
		return closedError(r, f.pull)
	}

	requests := keepIf([]revisionRequest{
		conflictRequest(r, f),
		checksRequest(r, f),
		commentsRequest(f),
		textRequest(w.order.text),
	}, func(request revisionRequest) bool { return len(request.criteria) > 0 })
	if text := f.givenUpText(it); text != "" && len(requests) == 0 && !r.isUnfinished() {
		return halt{because(reasonStalled, "%s", text)}
	} else if text != "" {
		r.ws.out.warn("%s", text)
	}
	if len(requests) == 0 && !r.isUnfinished() {
		r.ws.out.say("nothing is new on %s", f.pull.URL)
		return errNothingDue
	}
	if err := r.enter(); err != nil {
		return err
	}
	j := r.ws.job
	if !r.isUnfinished() && !j.Uncommitted {
		j.Open = false // What the pull request has is settled, and the revision is judged by what it changes.
	}
	if f.conflict {
		j.Merge.Base = w.repo.resolve(w.remote.base)
	}
	if err := j.handTo(j.Turn); err != nil {
		return err
	}

	answered := it.Answered
	for _, request := range requests {
		if err := readStories(it).addOnce(revisionStory+request.title, request.criteria); err != nil {
			return err
		}
		answered = append(answered, request.answers...)
	}
	r.ws.announce(phaseRevise, r.opts, because(reasonDone, "stories for %s", cmp.Or(f.String(), "what was asked")))
	if len(requests) == 0 {
		f.tries = it.Tries
	}
	return it.set(field("revising", true), field("answered", append([]string{}, answered...)), field("tries", f.tries))
}

func conflictRequest(r *itemRun, f feedback) (request revisionRequest) {
	base := r.worker.remote.baseName
	request.title = "resolve the conflict with " + base
	if f.conflict {
		request.criteria = []string{"The merge keeps what both sides meant, and leaves no conflict marker."}
	}
	return request
}

func checksRequest(r *itemRun, f feedback) (request revisionRequest) {
	const mostChecks = 10 // A matrix of jobs tends to fail for one cause.
	request.title = "mend the checks that failed on the pull request"
	for _, c := range f.checks {
		if len(request.criteria) < mostChecks {
			log, err := r.worker.hub.jobLog(f.pull, c)
			if err != nil {
				r.ws.out.warn("cannot get the log of %s: %s", oneLine(c.title()), firstLine(err))
			}
			excerpt := cmp.Or(beforeErrors(log), "(There is no log to show.)")
			text := joinNonEmpty("\n", c.title()+": "+c.result(), c.link(), excerpt)
			request.criteria = append(request.criteria, quotation("This check must pass. From its log:", text))
		}
		request.answers = append(request.answers, c.key(f.pull))
	}
	return request
}

// beforeErrors gives what leads up to a log's first error and its last, since either may be the cause.
// What follows them is the job's clean-up. A log with no error gives its end.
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

// commentsRequest leaves for the next revision what would not fit in a prompt.
func commentsRequest(f feedback) (request revisionRequest) {
	room := 100 << 10
	request.title = "answer the comments on the pull request"
	for _, c := range f.comments {
		request.criteria = append(request.criteria, c.quoted())
		request.answers = append(request.answers, c.key())
		if room -= len(c.Body); room < 0 {
			break
		}
	}
	return request
}

func textRequest(text string) (request revisionRequest) {
	if text != "" {
		request.title = clip(oneLine(hide(text)), 60)
		request.criteria = []string{quotation("The user passes this on:", text)}
	}
	return request
}

// answered gives the keys of the feedback that this clone or another has made stories of.
func (r *itemRun) answered() []string {
	t, _ := r.worker.remote.claimOn(r.item.name())
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.Answered, r.item.Answered))))
}

// isUnfinished reports whether there is work, done or not, that the open pull request lacks.
func (r *itemRun) isUnfinished() bool {
	return r.item.Revising || r.item.hasOpenStories() || r.isUnpushed()
}

const notPushed = "not pushed: "

// showPending keeps in the item's last error whatever its open pull request still lacks.
func (r *itemRun) showPending() {
	it := r.item
	var text string
	if r.isUnpushed() {
		text = fmt.Sprintf("%sthe branch %s has new commits", notPushed, r.branch)
	} else if it.Revising {
		text = "a revision is unfinished; ralph revise goes on with it"
	}
	saysWhy := it.LastError != "" && !strings.Contains(it.LastError, closedUnmerged)
	if text != it.LastError && (text == "" || !saysWhy) {
		it.set(field("last_error", nullable(text)))
	}
}

// suggestRevising is for ralph run, which leaves open pull requests alone.
func (r *itemRun) suggestRevising() {
	f, err := findFeedback(r)
	if err != nil {
		r.ws.out.detail("cannot tell whether it needs revising: " + firstLine(err))
	}
	cause := f.String()
	if r.item.Revising || r.item.hasOpenStories() {
		cause = joinNonEmpty(", ", cause, "unfinished stories")
	}
	if cause != "" && !f.pull.isOver() {
		r.ws.out.say("needs revising, for %s: ralph revise %s", cause, r.item.id)
	}
	if text := f.givenUpText(r.item); text != "" {
		r.ws.out.say("%s", text)
	}
}
