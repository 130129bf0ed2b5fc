package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
)

type idea struct{ Title, Body, Description string }

// parseIdeas also returns the lines that it took for something else.
func parseIdeas(name, text string) (ideas []idea, passed []string, err error) {
	const (
		anyJSON = `^\s*((\x60\x60\x60|//).*\s*)*(\[\s*([{"]|\]\s*$)|\{\s*")`      // even if it is broken, or in a fence
		pasted  = `^\s*\x60{3,}\w*\n([^\x60]*(?:\x60\x60?[^\x60]+)*)\x60{3,}\s*$` // the whole text in one fence
		heading = `^(#{1,6})\s+(.*?)(?:\s+#+)?$`
		bullet  = `^\s*(?:[-*+•]|\d+[.)])\s+(?:\[([ xX])\]\s*)?(.*)`
		rule    = `^\s*([-=*_]\s*){3,}$`
	)
	if re(anyJSON).MatchString(text) {
		err = parseJSON(name, text, &ideas)
		return ideas, nil, err
	}
	lines := strings.Split(re(`(?s)<!--.*?-->`).ReplaceAllString(re(pasted).ReplaceAllString(text, "$1"), ""), "\n")
	// take removes the lines that belong, and any code fence that it meets.
	take := func(belongs func(string) bool) string {
		n := 0
		for code := fence(""); n < len(lines) && (code.holds(lines[n]) || belongs(lines[n])); {
			n++
		}
		taken := strings.Join(lines[:n], "\n")
		lines = lines[n:]
		return taken + "\n"
	}
	indent := func(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }
	for len(lines) > 0 {
		line := strings.TrimRight(lines[0], " \t")
		lines = lines[1:]
		if blank(line) || re(rule).MatchString(line) {
			continue
		}
		found, skip := idea{Title: line}, false
		if m := re(heading).FindStringSubmatch(line); m != nil {
			for len(lines) > 0 && blank(lines[0]) {
				lines = lines[1:]
			}
			listed := re(bullet).MatchString(first(lines))
			found.Title = m[2]
			found.Body = take(func(next string) bool { return !listed && !blank(next) && !re(heading).MatchString(next) })
			found.Body += take(blank)
			// A heading over a list or over lesser headings only groups them.
			skip = listed || strings.HasPrefix(first(lines), m[1]+"#") && (blank(found.Body) || m[1] == "#")
		} else {
			if m := re(bullet).FindStringSubmatch(line); m != nil {
				found.Title, skip = m[2], strings.EqualFold(m[1], "x")
			}
			found.Body = take(func(next string) bool { return blank(next) || indent(next) > indent(line) })
		}
		if skip {
			passed = append(passed, line)
		} else {
			ideas = append(ideas, found)
		}
	}
	return ideas, passed, nil
}

func sectionOf(title string) string {
	for _, s := range [][2]string{{"bugs", "bugs?|fix(es)?"}, {"infra", "infra|ci|deploy|config"}, {"docs", "docs?|readme"}} {
		if re(`(?i)\b(` + s[1] + `)\b`).MatchString(title) {
			return s[0]
		}
	}
	return "features"
}

func (c *cli) ideas() error {
	if c.opts.file == "" && !stdinIsPiped() {
		c.out.say("type one idea to a line, then Ctrl-D")
	}
	data, err := c.readInput(cmp.Or(c.opts.file, "-"))
	if err != nil {
		return err
	}
	ideas, passed, err := parseIdeas(cmp.Or(c.opts.file, "stdin"), decodeText(data))
	if err != nil {
		return err
	}
	for _, line := range passed {
		c.out.say("passed over, as a heading or as done: %s", oneLine(line))
	}
	if len(ideas) == 0 {
		c.out.say("found no ideas; write one to a line")
		return nil
	}
	return gitSlot.during(c.ctx, c.repo.top, func() error { return c.addItems(ideas) })
}

// addItems skips the titles that the backlog has, and starts one if there is none.
func (c *cli) addItems(ideas []idea) error {
	b, absent := c.openBacklog()
	b.dir = cmp.Or(b.dir, c.repo.top+"/"+ourBacklog)
	known, highest := map[string]string{}, map[string]int{}
	for _, it := range b.items {
		known[strings.ToLower(it.Title)], highest[filepath.Base(filepath.Dir(it.dir))] = it.id, it.number
	}
	for _, idea := range ideas {
		overview := strings.TrimSpace(cmp.Or(idea.Body, idea.Description))
		title := cmp.Or(oneLine(idea.Title), clip(oneLine(overview), 80))
		if id, ok := known[strings.ToLower(title)]; ok || title == "" {
			c.out.say("skipped %q: it is %s", title, either(title == "", "empty", id))
			continue
		}
		section := sectionOf(title)
		folder := either(b.flat, "items", section)
		highest[folder]++
		path := fmt.Sprintf("%s/%03d-%s", folder, highest[folder], cmp.Or(slug(title), "item"))
		id, none := strings.TrimPrefix(path, "items/"), nullable("")
		known[strings.ToLower(title)] = id
		o := object{
			field("schema_version", 1), field("id", id), field("title", title), field("section", section), b.spell(raw),
			field("overview", overview), field("branch", none), field("pr_url", none), field("pr_number", none), noError,
			field("created_at", timestamp()), field("updated_at", timestamp()),
		}
		if !c.opts.dryRun {
			if err := writeFile(filepath.Join(b.dir, path, "item.json"), encode(o, "  "), 0o644); err != nil {
				return err
			}
		}
		if err := printData(either(c.opts.json, string(encode(o, "")), id+"\n")); err != nil {
			return err
		}
	}
	if absent == nil || c.opts.dryRun {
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
