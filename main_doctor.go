package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
)

// A diagnosis is one line of doctor's report: good news, or a problem and its remedy.
type diagnosis struct {
	topic, good string
	problem     error
	fix         func() error
}

func (c *cli) examine() []diagnosis {
	_, badConfig := loadConfig(c.repo.top)
	path, listPath := cmp.Or(c.opts.prompt, c.usualPrompt()), c.listPath()
	prompt, tasks := diagnosis{topic: "prompt", good: cmp.Or(path, "built-in")}, diagnosis{topic: "list", good: "none"}
	if path != "" {
		_, prompt.problem = c.fromFile(path).prompt()
	} else if listPath == "" && c.backlogDir() == "" {
		prompt.problem = errors.New("there is no prompt, task list or backlog\nhint: ralph init")
	}
	if list, err := readTasks(listPath); err == nil {
		tasks.good = join(" ", relative(listPath), list.progress().bar())
	} else if listPath != "" && !errors.Is(err, errNoList) {
		tasks.problem = err
	}
	state, file := diagnosis{topic: "state", good: runDir}, c.repo.own("state.json")
	if _, err := readState(c.repo.own("")); errors.Is(err, errNewer) {
		state.problem = err
	} else if err != nil {
		state.problem, state.fix = errors.New(firstLine(err)), func() error { return os.Rename(file, unusedName(file+".bak")) }
	}
	return slices.Concat([]diagnosis{
		{topic: "config", good: "read", problem: badConfig},
		{topic: "agent", good: c.opts.agent, problem: c.examineAgents()},
		{topic: "git", good: relative(c.repo.top), problem: c.examineGit()},
		prompt, tasks, state,
	}, c.examineSandbox(), c.examineBacklog())
}

func (c *cli) examineAgents() error {
	agents, err := c.opts.agents()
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

func (c *cli) examineGit() error {
	switch lock, astray := c.repo.gitDir+"/index.lock", c.repo.astray(snapshot{}, ""); {
	case !c.repo.isGit():
		return errors.New("this is no repository, so the agent's work cannot be reviewed or undone\nhint: git init")
	case exists(lock) && holder(c.repo.top) == 0:
		return fmt.Errorf("%s keeps git from committing\nhint: if no git is running, delete it", relative(lock))
	case astray != "":
		return errors.New(astray + "\nhint: git status says how")
	case !c.repo.ok("var", "GIT_COMMITTER_IDENT"):
		return errors.New("git does not know who commits\nhint: git config --global user.name NAME, and user.email likewise")
	}
	return nil
}

func (c *cli) doctor() error {
	status := 0
	for _, f := range c.examine() {
		verdict, text := "ok", f.good
		if f.problem != nil && f.fix != nil && c.opts.fix && !c.opts.dryRun {
			verdict, text = "fixed", firstLine(f.problem)
			f.problem = f.fix()
		}
		if f.problem != nil {
			verdict, text, status = "problem", f.problem.Error()+when(f.fix != nil && !c.opts.fix, "\nhint: ralph doctor -fix mends this"), 1
		}
		if err := printData(when(!c.opts.quiet || f.problem != nil, rows(verdict, f.topic+": "+text))); err != nil {
			return err
		}
	}
	return reported(status)
}
