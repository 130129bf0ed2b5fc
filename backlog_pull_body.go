package main

import (
	"cmp"
	"regexp"
	"strings"
)

// What a pull request says.

// body stays within GitHub's limit of 65,536 characters, with room for a revision's report.
func (pr *proposal) body(report string) string {
	it := pr.item
	var closes string
	if issue := issueReference(it.Issue); issue != "" {
		closes = "Closes " + issue
	}
	return pr.public(joinNonEmpty("\n\n",
		closes, // This comes first, since an overview that is cut short inside a code fence would hide it.
		clip(it.Overview, 5000),
		"## Plan", clip(strings.TrimSpace(it.text("plan.md")), 15000),
		report,
	)) + "\n"
}

// public makes a text fit for a pull request. An agent's plan or verdict may name files
// by their paths on this machine, which become relative to the project.
func (pr *proposal) public(text string) string {
	const wordStart = `(^|[\s"'\x60(\[])`
	repo := pr.hub.remote.repo
	for _, dir := range []string{cmp.Or(worktreeOf(repo, pr.item), repo.top), repo.top} {
		text = re(wordStart+regexp.QuoteMeta(dir+"/")).ReplaceAllString(text, "$1")
	}
	return printable(text)
}

// workReport is the part of a pull request's text that says what was built and how it was judged.
func workReport(it *item, j *job, opts checkOptions) string {
	var stories []string
	if list, err := it.stories(); err == nil {
		for _, t := range list.tasks {
			stories = append(stories, "- [x] "+t.label())
		}
	}
	parts := []string{"## Stories", clip(strings.Join(stories, "\n"), 7000), "## Check", checkReport(j, opts)}
	if len(j.Doubts) > 0 {
		parts = append(parts, "## Doubts", fenced(clip(j.Doubts.lines(30, ""), 4000)))
	}
	if len(j.Notes) > 0 {
		parts = append(parts, "## Notes", fenced(clip(j.Notes.lines(30, ""), 4000)))
	}
	parts = append(parts, "## Review", clip(reviewReport(it.Review, j.Head), 5000))
	return joinNonEmpty("\n\n", parts...)
}

// describeRevision writes only between its own marks, since people may have edited the rest of the text.
func (pr *proposal) describeRevision(report string) (pull, error) {
	const (
		opening = "<!-- ralph: revision -->"
		closing = "<!-- ralph: end of revision -->"
	)
	p, err := pr.view("body")
	if err != nil {
		return p, err
	}
	before, rest, _ := strings.Cut(p.Body, opening)
	_, after, _ := strings.Cut(rest, closing)
	section := "# After the last revision\n\n" + pr.public(report)
	body := joinNonEmpty("\n\n", strings.TrimSpace(before), opening, section, closing, strings.TrimSpace(after)) + "\n"
	if blank(p.Body) {
		body = pr.body(report)
	}
	pr.describe(p, pr.selector(), "", body)
	return p, nil
}

func checkReport(j *job, opts checkOptions) string {
	check := joinNonEmpty(" && ", opts.check, opts.until)
	if opts.guesses {
		check = j.Check.Guess
	}
	if check == "" {
		return "No check was set."
	}
	text := "`" + check + "` passed at " + j.Head
	if modified := j.now.modified(); len(modified) > 0 {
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
	return "**Still rejected. What is left:** " + v.String()
}
