package main

// Reading ideas out of JSON, or out of a list in Markdown or plain text.

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// An idea is what the user wrote. In JSON its text may have either of two names.
type idea struct {
	Title       string
	Body        string
	Description string

	// These name the issue that it comes from, and are passed over if they do not look like one.
	Number  any
	URL     any
	HTMLURL any `json:"html_url"`
}

// UnmarshalJSON takes a string too, whose first line is the title.
func (i *idea) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) == nil {
		i.Title, i.Body, _ = strings.Cut(strings.TrimSpace(text), "\n")
		return nil
	}
	type asObject idea
	return json.Unmarshal(data, (*asObject)(i))
}

// issue prefers an address, since the issue may be in another repository.
func (i idea) issue() string {
	return cmp.Or(issueReference(i.HTMLURL), issueReference(i.URL), issueReference(i.Number))
}

func (i idea) overview() string { return strings.TrimSpace(printable(cmp.Or(i.Body, i.Description))) }

// title is the start of the text, if the idea has no title of its own.
func (i idea) title() string { return cmp.Or(oneLine(i.Title), clip(oneLine(i.overview()), 80)) }

// sectionsByWord is in order, because a title may have words of several sections.
var sectionsByWord = []struct{ section, words string }{
	{"bugs", `(?i)\b(bugs?|fix(es)?)\b`},
	{"infra", `(?i)\b(infra|ci|deploy|config)\b`},
	{"docs", `(?i)\b(docs?|readme)\b`},
}

func (i idea) section() string {
	for _, s := range sectionsByWord {
		if re(s.words).MatchString(i.title()) {
			return s.section
		}
	}
	return "features"
}

// In these patterns \x60 is a backquote.
const (
	// ideasInJSON also matches JSON that is broken, or follows a fence or a comment,
	// so that such text gets an error and does not become an idea for each line.
	ideasInJSON = `^\s*((\x60\x60\x60|//).*\s*)*(\[\s*([{"]|\]\s*$)|\{\s*")`

	// ideasInFence matches a text that is all in one code fence, as when it is pasted from a chat.
	ideasInFence = `^\s*\x60{3,}\w*\n([^\x60]*(?:\x60\x60?[^\x60]+)*)\x60{3,}\s*$`

	ideaComment = `(?s)<!--.*?-->`
	ideaLabel   = `:\**$|^\*\*.*\*\*$` // Over a list, it serves as a heading.
	ideaDivider = `^\s*([-=*_]\s*){3,}$`
	ideaHeading = `^(#{1,6})\s+(.*?)(?:\s+#+)?$`                     // captures the marks and the title
	ideaBullet  = `^\s*(?:[-*+•]|\d+[.)])\s+(?:\[([ xX])\]\s*)?(.*)` // captures any tick and the title
)

// parseIdeas reads the ideas in text, whose source is named in errors. It also
// returns the lines that it passed over, as mere headings or as ticked off.
func parseIdeas(source, text string) (ideas []idea, passedOver []string, err error) {
	if re(ideasInJSON).MatchString(text) {
		err := parseJSON(source, text, &ideas)
		return ideas, nil, hinted(err, askHint)
	}
	text = re(ideasInFence).ReplaceAllString(text, "$1")
	text = re(ideaComment).ReplaceAllString(printable(text), "")

	r := &ideaReader{lines: strings.Split(text, "\n")}
	doubter := &listDoubter{isMarkedUp: slices.ContainsFunc(r.lines, isMarkup)}
	for len(r.lines) > 0 {
		line := strings.TrimRight(r.next(), " \t")
		if blank(line) || re(ideaDivider).MatchString(line) {
			continue
		}
		next := r.peek()
		found, ok := r.ideaAt(line)
		if why := doubter.objection(line, next, ok); why != "" {
			return nil, nil, fmt.Errorf("%s is no list of ideas: %q %s\nhint: %s",
				source, clip(oneLine(line), 60), why, askHint)
		}
		if ok {
			ideas = append(ideas, found)
		} else {
			passedOver = append(passedOver, line)
		}
	}
	return ideas, passedOver, nil
}

// An ideaReader holds the lines of a list that are still to be read.
type ideaReader struct{ lines []string }

func (r *ideaReader) next() string {
	line := r.lines[0]
	r.lines = r.lines[1:]
	return line
}

// peek gives the next line without taking it, or "" at the end.
func (r *ideaReader) peek() string { return first(r.lines) }

// takeWhile takes lines for as long as they belong. A code fence is taken whole,
// because its lines may look like bullets or headings.
func (r *ideaReader) takeWhile(belongs func(line string) bool) string {
	var taken []string
	var code fence
	for len(r.lines) > 0 && (code.holds(r.peek()) || belongs(r.peek())) {
		taken = append(taken, r.next())
	}
	return strings.Join(taken, "\n") + "\n"
}

// ideaAt takes the body that goes with the line just read, and reports whether the
// two make an idea. Unless the line is a heading, its body is what is indented under it.
func (r *ideaReader) ideaAt(line string) (idea, bool) {
	if heading := re(ideaHeading).FindStringSubmatch(line); heading != nil {
		return r.ideaUnderHeading(heading[1], heading[2])
	}
	body := r.takeWhile(func(next string) bool { return blank(next) || indentOf(next) > indentOf(line) })
	if bullet := re(ideaBullet).FindStringSubmatch(line); bullet != nil {
		ticked := strings.EqualFold(bullet[1], "x")
		return idea{Title: bullet[2], Body: body}, !ticked
	}
	isLabel := re(ideaLabel).MatchString(line) && blank(body) && re(ideaBullet).MatchString(r.peek())
	return idea{Title: line, Body: body}, !isLabel
}

// ideaUnderHeading takes the paragraph after a heading as its body. A heading over
// a list is no idea, because it only groups others. Nor is one over lesser headings,
// if it has no text of its own or is the title of the page.
func (r *ideaReader) ideaUnderHeading(marks, title string) (idea, bool) {
	r.takeWhile(blank)
	overList := re(ideaBullet).MatchString(r.peek())
	body := r.takeWhile(func(next string) bool {
		return !overList && !blank(next) && !re(ideaHeading).MatchString(next)
	})
	body += r.takeWhile(blank)

	overHeadings := strings.HasPrefix(r.peek(), marks+"#")
	if overList || overHeadings && (blank(body) || marks == "#") {
		return idea{}, false
	}
	return idea{Title: title, Body: body}, true
}

func indentOf(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }
