package main

// ralph ideas: reading ideas out of JSON, Markdown or plain text, and adding an item for each.

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"
)

// ideasCommand adds an item to the backlog for each idea that it is given.
func ideasCommand(c *cli) (err error) {
	if c.opts.file == "" && !stdinIsPiped() {
		c.out.say("type one idea to a line, then Ctrl-D")
	}
	var clock *budget
	if c.opts.ask { // It starts before stdin is read, since that may never end.
		if clock, err = c.newBudget(); err != nil {
			return err
		}
		defer clock.close()
	}
	data, err := readInput(c.ctx, cmp.Or(c.opts.file, "-"), c.out)
	if err != nil {
		return err
	}

	var ideas []idea
	var passedOver []string
	if text := decodeText(data); c.opts.ask && !blank(text) {
		ideas, err = askForIdeas(c, clock, strings.TrimSpace(printable(text)))
	} else {
		ideas, passedOver, err = parseIdeas(cmp.Or(c.opts.file, "stdin"), text)
	}
	if err != nil || c.opts.ask && c.opts.dryRun {
		return err
	}
	for _, line := range passedOver {
		c.out.say("passed over, as a heading or as done: %s", oneLine(line))
	}
	if len(ideas) == 0 {
		c.out.say("found no ideas; write one to a line")
		return nil
	}

	// Without the lock, two commands at once could give their items the same number.
	return gitSlot.during(c.ctx, c.repo.top, func() error { return storeIdeas(c, ideas) })
}

// askForIdeas runs the loop until an agent's final message has the text as JSON.
func askForIdeas(c *cli, budget *budget, text string) (ideas []idea, err error) {
	answered := resultGate("the ideas are listed", func(t *turn) string {
		if ideas = lastIdeas(t.message); ideas == nil || !t.worked() {
			return `the final message has no JSON array of objects with a "title" and a "body"`
		}
		return ""
	})
	g := goal{
		phase:    phaseIdeas,
		event:    eventIteration,
		prompt:   fixedPrompt("built-in ideas", fill(builtIn("ideas"), map[string]string{"text": fenced(text)})),
		ownGates: []gate{answered, noCodeGate(false)},
		protect:  c.opts.protect,
	}
	c.out.hidesWords = true // The ids of the new items go to stdout.
	err = runHere(c, budget, g, func() error { return nil })
	return ideas, err
}

// lastIdeas finds the last array of ideas in a message. It gives nil if there is none.
func lastIdeas(message string) (last []idea) {
	const arrayStart = `\[\s*\{|(?m:^\s*\[\s*["\]])`
	isUntitled := func(i idea) bool { return strings.Trim(i.title(), ".") == "" }
	for {
		at := re(arrayStart).FindStringIndex(message)
		if at == nil {
			return last
		}
		var ideas []idea
		decoder := json.NewDecoder(strings.NewReader(message[at[0]:]))
		if decoder.Decode(&ideas) != nil || slices.ContainsFunc(ideas, isUntitled) {
			message = message[at[1]:]
			continue
		}
		last = ideas
		message = message[at[0]+int(decoder.InputOffset()):]
	}
}

// storeIdeas writes and prints an item for each idea whose title the backlog lacks. It starts a backlog if need be.
func storeIdeas(c *cli, ideas []idea) error {
	dir := findBacklogDir(c)
	b := readBacklog(cmp.Or(dir, filepath.Join(c.repo.top, ourBacklog)))
	idByTitle := map[string]string{"": "empty"}
	lastNumber := map[string]int{} // Each folder of items counts from 1.
	for _, it := range b.items {
		if it.State != dropped {
			idByTitle[strings.ToLower(it.Title)] = it.id
		}
		lastNumber[filepath.Base(filepath.Dir(it.dir))] = it.number
	}

	for _, idea := range ideas {
		title := idea.title()
		if id, ok := idByTitle[strings.ToLower(title)]; ok {
			c.out.say("skipped %q: it is %s", title, id)
			continue
		}
		parent := idea.section()
		if b.flat {
			parent = "items"
		}
		lastNumber[parent]++
		folder := fmt.Sprintf("%s/%03d-%s", parent, lastNumber[parent], cmp.Or(slug(title), "item"))
		id := itemID(folder)
		idByTitle[strings.ToLower(title)] = id

		o := newItemJSON(b, id, idea)
		if !c.opts.dryRun {
			if err := writeObject(filepath.Join(b.dir, folder, "item.json"), o); err != nil {
				return err
			}
		}
		line := id + "\n"
		if c.opts.json {
			line = string(encode(o, ""))
		}
		if err := printData(line); err != nil {
			return err
		}
	}
	if dir != "" || c.opts.dryRun {
		return nil
	}

	for _, s := range backlogStarters(c.repo.top) {
		if err := writeFile(s.path, []byte(s.text), 0o644); err != nil {
			return err
		}
	}
	c.out.say("started %s; next, type: ralph run", ourBacklog)
	return nil
}

// backlogStarters are the prompts that a new backlog gets. A wreckit project gets
// none, because prompts put there would replace wreckit's own.
func backlogStarters(top string) []starter {
	if exists(filepath.Join(top, wreckitBacklog)) {
		return nil
	}
	var list []starter
	for _, name := range []string{"research", "plan", "implement", "critique"} {
		path := filepath.Join(top, ourBacklog, "prompts", name+".md")
		list = append(list, starter{path: relative(path), text: builtIn("backlog/" + name)})
	}
	return list
}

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
	text = re(ideaComment).ReplaceAllString(withPlainSpaces(text), "")

	r := &ideaReader{lines: strings.Split(text, "\n")}
	isMarkedUp := re(markup).MatchString(text)
	isSpec := false // A heading has shown that the rest is a specification.
	for len(r.lines) > 0 {
		line := strings.TrimRight(r.next(), " \t")
		if blank(line) || re(ideaDivider).MatchString(line) {
			continue
		}
		next := r.peek()
		found, ok := r.ideaAt(line)
		isSpec = isSpec || !re(ideaBullet).MatchString(line) && re(specSection).MatchString(line)

		// Each idea costs a pull request, so a text that would be misread is refused whole.
		if ok && (isSpec || isNoListEntry(line, next, isMarkedUp)) {
			return nil, nil, fmt.Errorf("%s is no list of ideas: %q looks like part of a document, a table or code\n"+
				"hint: %s", source, clip(oneLine(line), 60), askHint)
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
	for len(r.lines) > 0 && blank(r.peek()) {
		r.next()
	}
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

const askHint = "ralph ideas -ask has an agent read any text; or write one idea to a line"

// In these patterns \x60 is a backquote.
const (
	// specSection matches the heading of a part whose lines are no work of their own.
	specSection = `(?i)^[\W\d]*(` +
		`(out.of|not in|in).scope|scope|non.?goals?|goals?|not (doing|planned|now)|won.?t (do|fix|have)|rejected|` +
		`(acceptance|success)( criteria)?|definition of done|((non.?)?functional |technical )?requirements|` +
		`constraints|assumptions|background|context|overview|summary|motivation|rationale|problem( statement)?|` +
		`(proposed )?solution|alternatives( considered)?|risks|(open )?questions|references|attendees|decisions|` +
		`steps to reproduce|to reproduce|(expected|actual)( \w+)?|environment|describe the bug|` +
		`done|completed|shipped` +
		`)\W*(\(.*\)\W*)?$`

	tableLine = `^\s*\|.*\||^[\s:|-]*-\s*\|[\s:|-]*$`
	columns   = `\S\t+\S|^[\pL_]+([,;][\pL_]+)+$`
	codeLine  = `^\s*(\x60{3}|~{3}|>|[})\]]+[;,]?$|</?\w+[^>]*>$|#!/|#include\b|@@ |diff --git |\$ )|(\{|\);)$|` +
		`^(def|class) \w.*:$`
	outputLine = `^(Traceback \(|goroutine \d+ \[|Exception in thread|Caused by: |--- FAIL|npm ERR!|` +
		`\S+\.\w+:\d+:\d+: |\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d|(From|Subject): )|` + stackFrame
	stackFrame = `^\s*(at \S.*:\d+(:\d+)?\)?$|File ".*", line \d|from \S+:\d+:in |/\S+:\d+ \+0x)`
	markup     = `(?m)^(#{1,6}|[-*+•]|\d+[.)])\s`
	underline  = `^===+\s*$`

	fullStop      = `[.!?。]$`
	sentenceBreak = `\p{Ll}{2}[.!?] +\p{Lu}|。.`
	openEnd       = `([,，、]|\s(the|an|and|or|of|that|which|but|is|are))$`
	lowerStart    = `^\p{Ll}+([\s,.]|$)`
	upperStart    = `^\W*\p{Lu}`
)

// isNoListEntry reports whether a line, with the one after it, looks like prose, a table, code or a program's output.
func isNoListEntry(line, next string, isMarkedUp bool) bool {
	if re(ideaHeading).MatchString(line) {
		return false
	}
	if re(ideaBullet).MatchString(line) {
		return isWrapped(line, next)
	}
	length := utf8.RuneCountInString(line)
	breaks := len(re(sentenceBreak).FindAllString(line, 2))
	isProse := length > 200 || breaks > 1 || breaks > 0 && length > 100 || isMarkedUp && re(fullStop).MatchString(line)
	isTable := re(tableLine).MatchString(line) || re(columns).MatchString(line) && strings.ContainsAny(next, ",;\t")
	isCode := re(codeLine).MatchString(line) || re(outputLine).MatchString(line) || re(stackFrame).MatchString(next)
	return isProse || isTable || isCode || re(underline).MatchString(next) || isWrapped(line, next)
}

// isWrapped reports whether a sentence runs on into a line that would be taken for another idea.
func isWrapped(line, next string) bool {
	const shortestWrapped = 40
	if blank(next) || indentOf(next) > indentOf(line) || re(ideaBullet).MatchString(next) ||
		re(ideaHeading).MatchString(next) || re(ideaDivider).MatchString(next) || re(fullStop).MatchString(line) {
		return false
	}
	next = strings.TrimSpace(next)
	goesOn := re(lowerStart).MatchString(next)
	endsThere := re(fullStop).MatchString(next) || re(sentenceBreak).MatchString(next)
	if re(openEnd).MatchString(line) || re(sentenceBreak).MatchString(line) {
		return goesOn || endsThere
	}
	return utf8.RuneCountInString(line) >= shortestWrapped && (endsThere || goesOn && re(upperStart).MatchString(line))
}
