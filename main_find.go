package main

// What the commands ask findInputs, and how those that run no agent show its answer.

import (
	"errors"
	"os"
	"slices"
)

// inputsFor is for a run, which may take its prompt from stdin.
func inputsFor(c *cli, asked mode) *inputs {
	s := searchFor(c)
	s.mode = string(asked)
	if asked == "" && c.opts.flagged("prompt") == "" && stdinIsPiped() {
		piped := s.inFile("-")
		if _, err := piped.read(); !errors.Is(err, errEmpty) {
			s.piped = &piped
		}
	}
	return findInputs(s)
}

// usualInputs are those of a plain ralph. No stream is read, since that may never end.
func usualInputs(c *cli) *inputs {
	s := searchFor(c)
	if isStream(c.opts.prompt) {
		s.inFile = func(path string) prompt {
			p := fixedPrompt(path, "")
			p.path = path
			return p
		}
	}
	return findInputs(s)
}

func searchFor(c *cli) search {
	s := search{
		opts:    c.opts,
		top:     c.repo.top,
		inFile:  func(path string) prompt { return filePrompt(c.ctx, path, c.repo.top, c.opts, c.out) },
		isStock: func(path string) bool { return isStockPrompt(c, path) },
		jobList: func() string { return openJobsList(baselineFile(c.repo, cwd())) },
	}
	if b, err := openBacklog(c); err == nil {
		s.hasBacklog = true
		s.readyItems = len(b.readyItems())
	}
	return s
}

// An inputsReport is the answer in JSON.
type inputsReport struct {
	Prompt     nullable `json:"prompt"`
	List       nullable `json:"list"`
	Signal     string   `json:"signal"`
	Backlog    bool     `json:"backlog"`
	Why        reasons  `json:"why"`
	PassedOver []string `json:"passed_over"`
}

func reportInputs(in *inputs) *inputsReport {
	r := &inputsReport{
		Prompt:     nullable(in.prompt.name),
		Signal:     in.signal(),
		Backlog:    in.backlog,
		Why:        in.why,
		PassedOver: append([]string{}, slices.Concat(in.passedOver, in.warnings)...),
	}
	if in.list != "" {
		r.List = nullable(relative(in.list))
	}
	return r
}

// statusOfInputs gives status its rows on the prompt, the list and the signal, and fills in their JSON fields.
func statusOfInputs(c *cli, r *report) (text string) {
	in := usualInputs(c)
	r.Inputs = reportInputs(in)
	if list, err := readTasks(in.list); err == nil {
		r.Tasks = list.progress()
		text = rowsWithin(widthOf(os.Stdout),
			"tasks", r.Tasks.bar()+" in "+relative(list.path),
			"next", nextTask(c, list, *r).label())
	}
	text += "a plain ralph would use\n" + in.rows()
	for _, warning := range in.warnings {
		text += rowsWithin(widthOf(os.Stdout), "warning", warning)
	}
	return text
}
