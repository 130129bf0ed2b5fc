package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// ralph ideas, which adds an item to the backlog for each idea that it is given.

// ideasCommand adds an item to the backlog for each idea that it is given.
func ideasCommand(c *cli) error {
	if c.opts.file == "" && !stdinIsPiped() {
		c.out.say("type one idea to a line, then Ctrl-D")
	}
	read := readIdeas
	if c.opts.ask {
		read = askForIdeas
	}
	ideas, err := read(c)
	if err != nil || c.opts.ask && c.opts.dryRun {
		return err
	}
	if len(ideas) == 0 {
		c.out.say("found no ideas; write one to a line")
		return nil
	}

	// Without the lock, two commands at once could give their items the same number.
	return gitSlot.during(c.ctx, c.repo.top, func() error { return storeIdeas(c, ideas) })
}

func readIdeas(c *cli) ([]idea, error) {
	data, err := readInput(c.ctx, cmp.Or(c.opts.file, "-"), c.out)
	if err != nil {
		return nil, err
	}
	ideas, passedOver, err := parseIdeas(cmp.Or(c.opts.file, "stdin"), decodeText(data))
	for _, line := range passedOver {
		c.out.say("passed over, as a heading or as done: %s", oneLine(line))
	}
	return ideas, err
}

// askForIdeas runs the loop until an agent's final message has the text as JSON.
func askForIdeas(c *cli) (ideas []idea, err error) {
	budget, err := c.newBudget() // The clock starts before stdin is read, since that may never end.
	if err != nil {
		return nil, err
	}
	defer budget.close()
	data, err := readInput(c.ctx, cmp.Or(c.opts.file, "-"), c.out)
	text := strings.TrimSpace(printable(decodeText(data)))
	if err != nil || text == "" {
		return nil, err
	}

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

// storeIdeas adds ideas to the backlog, and starts one if there is none.
func storeIdeas(c *cli, ideas []idea) error {
	dir := findBacklogDir(c)
	b := readBacklog(cmp.Or(dir, filepath.Join(c.repo.top, ourBacklog)))
	if err := addItems(c, b, ideas); err != nil || dir != "" || c.opts.dryRun {
		return err
	}
	for _, s := range backlogStarters(c.repo.top) {
		if err := writeFile(s.path, []byte(s.text), 0o644); err != nil {
			return err
		}
	}
	c.out.say("started %s; next, type: ralph run", ourBacklog)
	return nil
}

// addItems writes and prints an item for each idea whose title the backlog lacks.
func addItems(c *cli, b *backlog, ideas []idea) error {
	idByTitle := map[string]string{}
	lastNumber := map[string]int{} // Each folder of items counts from 1.
	for _, it := range b.items {
		if it.State != dropped {
			idByTitle[strings.ToLower(it.Title)] = it.id
		}
		lastNumber[filepath.Base(filepath.Dir(it.dir))] = it.number
	}

	for _, idea := range ideas {
		title := idea.title()
		if title == "" {
			c.out.say(`skipped "": it is empty`)
			continue
		}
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
