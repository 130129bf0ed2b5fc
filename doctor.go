package main

// ralph doctor finds what would stop a run, and gives each problem its remedy.

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
)

// A diagnosis is one line of doctor's report: good news, or a problem and its remedy.
type diagnosis struct {
	topic   string
	good    string
	verdict string // "note" for a line that is neither good news nor a problem
	problem error
	fix     func() error
}

func doctorCommand(c *cli) error {
	_, badConfig := loadConfig(c.repo.top)
	in := usualInputs(c)
	all := []diagnosis{
		{topic: "config", good: "read", problem: badConfig},
		{topic: "agent", good: c.opts.agent, problem: examineAgents(c)},
		{topic: "git", good: relative(c.repo.top), problem: examineGit(c.repo)},
		{topic: "prompt", good: in.promptName() + " (" + in.why.Prompt + ")", problem: examinePrompt(in)},
		examineList(in, c.opts),
		{topic: "signal", good: in.signal + " (" + in.why.Signal + ")"},
	}
	if len(in.passedOver) > 0 {
		all = append(all, diagnosis{topic: "not used", good: in.notUsed(), verdict: "note"})
	}
	for _, warning := range in.warnings {
		all = append(all, diagnosis{topic: "list", good: warning, verdict: "note"})
	}
	all = append(all, examineCheck(c.opts), examineState(c.repo))

	status := 0
	for _, d := range slices.Concat(all, examineSandbox(c), examineBacklog(c)) {
		verdict := cmp.Or(d.verdict, "ok")
		text := d.good
		if d.problem != nil && d.fix != nil && c.opts.fix && !c.opts.dryRun {
			verdict = "fixed"
			text = firstLine(d.problem)
			d.problem = d.fix()
		}
		if d.problem != nil {
			status = exitFailure
			verdict = "problem"
			text = d.problem.Error()
			if d.fix != nil && !c.opts.fix {
				text += "\nhint: ralph doctor -fix mends this"
			}
		} else if c.opts.quiet {
			continue
		}
		if err := printData(rows(verdict, d.topic+": "+text)); err != nil {
			return err
		}
	}
	return exitWith(status)
}

func examineAgents(c *cli) error {
	agents, err := c.opts.agents()
	if err == nil && c.opts.reviewer != nil {
		var reviewers []*agent
		reviewers, err = c.opts.reviewer.agents()
		agents = append(agents, reviewers...)
	}
	if err != nil || c.opts.sandbox != noSandbox {
		return err
	}
	for _, a := range agents {
		if err := a.probe(c.ctx, execute, cwd(), noSandbox); err != nil {
			return err
		}
		if a.name == "claude" && os.Getuid() == 0 && c.opts.permit && os.Getenv("IS_SANDBOX") == "" {
			return errors.New("claude will not run unattended as root\n" + rootWayOut)
		}
	}
	return nil
}

func examineGit(r *repo) error {
	if !r.isGit() {
		return errors.New("this is no repository, so the agent's work cannot be reviewed or undone\nhint: git init")
	}
	if lock := r.gitDir + "/index.lock"; exists(lock) && holder(r.top) == 0 {
		return fmt.Errorf("%s keeps git from committing\nhint: if no git is running, delete it", relative(lock))
	}
	if err := r.refuseHalfDone(r.ctx); err != nil {
		return err
	}
	if !r.ok("var", "GIT_COMMITTER_IDENT") {
		return errors.New("git does not know who commits\n" +
			"hint: git config --global user.name NAME, and user.email likewise")
	}
	return nil
}

func examinePrompt(in *inputs) error {
	switch {
	case in.refusal != nil || in.backlog:
		return in.refusal
	case in.prompt.name == "":
		return errors.New("there is no prompt, task list or backlog\nhint: ralph init")
	}
	_, err := in.prompt.read()
	return err
}

func examineList(in *inputs, opts *options) diagnosis {
	d := diagnosis{topic: "list", good: in.listName()}
	path := in.anyList(opts)
	list, err := readTasks(path)
	if err == nil && in.list != "" {
		d.good = joinNonEmpty(" ", d.good, list.progress().bar())
	} else if err != nil && path != "" && !errors.Is(err, errNoList) {
		d.problem = err
	}
	d.good += " (" + in.why.List + ")"
	return d
}

func examineCheck(opts *options) diagnosis {
	if opts.guesses {
		return diagnosis{topic: "check", good: cmp.Or(detect(cwd()).test, "none") + " (guessed)"}
	}
	check := cmp.Or(joinNonEmpty(" && ", opts.check, opts.until), "none")
	return diagnosis{topic: "check", good: check, problem: opts.refuseInfallible()}
}

func examineState(r *repo) diagnosis {
	d := diagnosis{topic: "state", good: runDir}
	if _, d.problem = lastJobIn(r, cwd(), ""); d.problem != nil {
		return d
	}
	_, err := readState(r.own(""))
	if errors.Is(err, errNewer) {
		d.problem = err
	} else if err != nil {
		file := r.own("state.json")
		d.problem = errors.New(firstLine(err))
		d.fix = func() error { return os.Rename(file, unusedName(file+".bak")) }
	}
	return d
}
