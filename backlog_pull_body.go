package main

import "strings"

// What a pull request says.

// pullBody stays within GitHub's limit of 65,536 characters, with room for a revision's report.
func pullBody(r *itemRun) string {
	it := r.item
	var closes string
	if issue := issueReference(it.Issue); issue != "" {
		closes = "Closes " + issue
	}
	return printable(joinNonEmpty("\n\n",
		closes, // An overview that is cut short inside a code fence would hide it.
		clip(it.Overview, 5000),
		"## Plan", clip(strings.TrimSpace(it.text("plan.md")), 15000),
		workReport(r),
	)) + "\n"
}

func workReport(r *itemRun) string {
	var stories string
	if list, err := r.item.stories(); err == nil {
		for _, t := range list.tasks {
			stories += "- [x] " + t.label() + "\n"
		}
	}
	return joinNonEmpty("\n\n",
		"## Stories", clip(strings.TrimSpace(stories), 7000),
		"## Check", checkReport(r),
		findingsReport("Doubts", r.ws.job.Doubts),
		findingsReport("Notes", r.ws.job.Notes),
		"## Review", clip(reviewReport(r.item.Review, r.head()), 5000),
	)
}

// describeRevision writes only between its own marks, since people may have edited the rest.
func describeRevision(r *itemRun) error {
	const (
		opening = "<!-- ralph: revision -->"
		closing = "<!-- ralph: end of revision -->"
	)
	h := r.worker.hub
	p, err := h.view(r.selector(), "body")
	if err != nil {
		return err
	}
	if blank(p.Body) {
		return h.describe(p, r.selector(), "", pullBody(r))
	}
	before, rest, _ := strings.Cut(p.Body, opening)
	_, after, _ := strings.Cut(rest, closing)
	report := printable("# After the last revision\n\n" + workReport(r))
	body := joinNonEmpty("\n\n", strings.TrimSpace(before), opening, report, closing, strings.TrimSpace(after))
	return h.describe(p, r.selector(), "", body+"\n")
}

func findingsReport(heading string, all findings) string {
	if len(all) == 0 {
		return ""
	}
	return "## " + heading + "\n\n" + fenced(clip(all.lines(30, ""), 4000))
}

func checkReport(r *itemRun) string {
	check := joinNonEmpty(" && ", r.opts.check, r.opts.until)
	if r.opts.guesses {
		check = r.ws.job.Check.Guess
	}
	if check == "" {
		return "No check was set."
	}
	text := "`" + check + "` passed at " + r.head()
	if modified := r.ws.job.now.modified(); len(modified) > 0 {
		text += ", with uncommitted changes to " + abbreviate(modified)
	}
	return text + "."
}

func reviewReport(v review, head string) string {
	if v.Commit != head {
		return "This commit was not reviewed."
	}
	if v.Status == approved {
		return "Approved by a reviewing agent. " + v.Reason
	}
	return "**Still rejected. What is left:** " + joinNonEmpty("\n\n", v.Reason, v.Critique)
}
