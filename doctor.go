package main

// ralph doctor finds what would stop a run, and gives each problem its remedy.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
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
	return r.canCommit()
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

// examineBacklog looks at the items, their claims and their worktrees.
func examineBacklog(c *cli) []diagnosis {
	b, err := openBacklog(c)
	if err != nil {
		return nil // A project need not have a backlog.
	}
	all := []diagnosis{{topic: "backlog", good: count(len(b.items), "item") + " in " + relative(b.dir)}}
	for _, it := range neverReady(b) {
		const form = "it depends on %s, which leads to an unknown item or makes a cycle\nhint: mend depends_on"
		all = append(all, diagnosis{topic: it.id, problem: fmt.Errorf(form, abbreviate(it.DependsOn))})
	}
	for _, it := range b.items {
		if d := examineItem(b, it); d.problem != nil {
			all = append(all, d)
		}
	}
	return append(all, examineWork(c, b)...)
}

// neverReady lists the items whose depends_on leads to an unknown item or into a cycle.
func neverReady(b *backlog) []*item {
	left := b.items
	isUnmet := func(id string) bool {
		other, err := b.find(id)
		return err != nil || slices.Contains(left, other)
	}
	for before := -1; len(left) != before; {
		before = len(left)
		left = keepIf(left, func(it *item) bool { return slices.ContainsFunc(it.DependsOn, isUnmet) })
	}
	return left
}

// examineItem gives the first thing that is wrong with an item's files, if anything is.
func examineItem(b *backlog, it *item) diagnosis {
	d := diagnosis{topic: it.id}
	_, storiesErr := it.stories()

	// The work is done from the stories, so an item that has begun can do without plan.md.
	supported := raw
	if storiesErr == nil && (it.text("plan.md") != "" || it.State == implementing) {
		supported = implementing
	} else if it.text("research.md") != "" {
		supported = researched
	}

	switch {
	case it.broken != nil:
		d.problem = it.broken
	case storiesErr != nil && exists(it.path("prd.json")):
		d.problem = storiesErr
	case it.State.before(inPR) && supported.before(it.State):
		d.problem = fmt.Errorf("it is %s, but its files support only %s", it.State, supported)
		d.fix = func() error {
			backup := filepath.Join(b.dir, "backups", time.Now().Format("20060102-150405"), it.name(), "item.json")
			data, err := readFile(it.path("item.json"))
			if err := cmp.Or(err, writeFile(unusedName(backup), data, 0o644)); err != nil {
				return err
			}
			return it.set(b.stateField(supported))
		}
	}
	return d
}

// examineWork is doctor's look at claims and worktrees.
func examineWork(c *cli, b *backlog) []diagnosis {
	remote, err := openRemote(c.ctx, c.repo, c.opts)
	if err == nil && c.opts.dryRun {
		err = remote.readClaims() // Fetching would change refs.
	} else if err == nil {
		err = errors.Join(mendWorktrees(c.ctx, c.repo), remote.fetch())
	}
	if err != nil {
		return []diagnosis{{topic: "backlog", problem: err}}
	}
	var all []diagnosis
	if problem := openHub(remote).reach(); problem != nil {
		all = append(all, diagnosis{topic: "backlog", problem: problem})
	}
	inUse := map[string]bool{}
	for _, it := range b.items {
		inUse[it.name()] = it.broken != nil || it.State.before(merged)
		t, foreign := remote.claimOn(it.name())
		if foreign && t.isAtWork() && time.Since(t.At) > staleAge {
			all = append(all, diagnosis{
				topic:   it.id,
				problem: fmt.Errorf("a stale claim: %s has not renewed it since %s", oneLine(t.Holder), stamp(t.At)),
				fix:     func() error { return remote.release(c.ctx, it.name(), t) },
			})
		}
	}
	trees := worktrees(c.repo)
	for _, name := range slices.Sorted(maps.Keys(trees)) {
		if dir := trees[name].dir; !inUse[name] && trees[name].isOurs() {
			all = append(all, diagnosis{
				topic:   "worktree",
				problem: fmt.Errorf("%s is left over", relative(dir)),
				fix:     func() error { return removeWorktree(c.ctx, c.repo, dir) },
			})
		}
	}
	return all
}
