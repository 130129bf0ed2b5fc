package main

// ralph tasks.

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// usualList is the list that a run would follow, or else any that there is. It says which list it took.
func usualList(c *cli) (string, error) {
	in := usualInputs(c)
	if in.refusal != nil && in.list == "" && len(in.otherLists) > 1 {
		return "", in.refusal
	}
	path := in.anyList(c.opts)
	if in.list != "" {
		c.out.say("list %s (%s)", in.listName(), in.why.List)
	} else if path != "" {
		name := relative(path)
		c.out.warn("a run would not start with %s as its list; -tasks %s makes it so", name, quote(name))
	}
	in.tellPassedOver(c.out)
	return path, nil
}

func tasksCommand(c *cli) (err error) {
	path := first(c.words)
	if path == "" {
		if path, err = usualList(c); err != nil {
			return err
		}
	}
	list, err := readTasks(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("no task list %s\nhint: name a file, or write one with ralph prd or ralph plan",
			cmp.Or(path, "here"))
	}
	if err != nil {
		return err
	}
	if len(list.warnings) > 0 {
		c.out.warn("%s: %s", relative(path), abbreviate(list.warnings))
	}
	if p := list.progress(); c.opts.json {
		return printData(string(encode(object{
			field("file", relative(path)),
			field("total", p.Total),
			field("done", p.Done),
			field("next", nullable(list.next(nil).name())),
			field("tasks", list.tasks),
		}, "")))
	}
	var text strings.Builder
	for _, t := range list.tasks {
		fmt.Fprintf(&text, "%s\t%s\t%s\n", t.State, t.ID, strings.TrimSuffix(t.Title+"\t"+t.Reason, "\t"))
	}
	return printData(text.String())
}
