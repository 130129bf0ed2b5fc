package main

// Many items at once. In one clone each has a lock and a worktree; between
// clones each has a claim, which is a ref on the remote that they share.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

type crew struct {
	c              *cli
	b              *backlog
	budget         *budget
	remote         string
	baseName, base string // the branch, and the ref that items start from
	clone          string // this clone's id in claims

	mu      sync.Mutex
	tickets map[string]ticket // by item name, as last fetched
	taken   []itemRow
}

func (c *cli) newCrew(b *backlog) (*crew, error) {
	if !c.repo.isGit() || c.repo.resolve("HEAD") == "" {
		return nil, errors.New("a backlog needs a git repository with a commit\nhint: git init, then commit")
	}
	w := &crew{c: c, b: b, baseName: c.opts.base, remote: c.repo.remote(cmp.Or(c.opts.base, "main"))}
	usual, _ := c.repo.git("symbolic-ref", "-q", "refs/remotes/"+w.remote+"/HEAD")
	current, _ := c.repo.git("branch", "--show-current")
	for _, name := range []string{strings.TrimPrefix(usual, "refs/remotes/"+w.remote+"/"), "main", "master", current} {
		if w.baseName == "" && name != "" && c.repo.tip(w.remote, name) != "" {
			w.baseName = name
		}
	}
	w.base = either(w.remote != "", "refs/remotes/"+w.remote+"/", "refs/heads/") + w.baseName
	return w, hinted(c.repo.checkBranch(w.baseName), "set base-branch in ralph.toml")
}

// exclusively runs git commands that would trip over each other's locks.
func (w *crew) exclusively(do func() error) error {
	return gitSlot.during(w.c.ctx, w.c.repo.common, do)
}

func (w *crew) addWorktree(dir, branch string, fresh bool) error {
	r := w.c.repo
	if fresh && !exists(dir) { // what it depends on may have just been merged
		if err := w.fetch(); err != nil {
			return err
		}
	}
	return w.exclusively(func() error {
		if lock, _ := readText(filepath.Join(r.common, "worktrees", filepath.Base(dir), "locked")); strings.HasPrefix(lock, "initializing") {
			r.git("worktree", "remove", "-f", "-f", dir) // its checkout was cut short, so it holds no work
		}
		if exists(dir + "/.git") {
			return nil
		}
		if r.resolve("refs/heads/"+branch) == "" {
			from := cmp.Or(r.resolve("refs/remotes/"+w.remote+"/"+branch), w.base)
			r.git("branch", "-q", "--no-track", branch, from)
		} else if !exists(dir) {
			r.git("worktree", "remove", dir) // git may remember one that has been deleted
		}
		if err := privateDir(filepath.Dir(dir)); err != nil {
			return err
		}
		_, err := r.git("worktree", "add", "-q", dir, branch)
		return hinted(err, "the branch "+branch+" must be free to check out, and "+w.baseName+" must exist")
	})
}

// A memo is what a worktree remembers between runs, in its git folder.
type memo struct {
	Found    map[string]string // what -setup and the check left uncommitted
	Ignored  map[string]bool   // what git ignored after the first -setup
	Baseline *snapshot         // the code as an unfinished read-only phase found it
}

const memoFile = "/ralph.json"

func openWorktree(dir string) (*repo, memo, error) {
	m := memo{Found: map[string]string{}}
	r, err := findRepo(dir)
	if err != nil || r.top != dir || !r.isGit() {
		return nil, m, cmp.Or(err, fmt.Errorf("%s is no worktree\nhint: look at it, then move or delete it", relative(dir)))
	}
	readJSON(r.gitDir+memoFile, &m)
	return r, m, nil
}

// removeWorktree removes one that holds nothing but commits on a branch.
func (w *crew) removeWorktree(dir string) error {
	if !exists(dir) {
		return nil
	}
	r, m, err := openWorktree(dir)
	if err != nil {
		return err
	}
	r.guarded = true
	if s, err := r.snapshot(w.c.ctx, nil); err != nil || s.Branch == "(detached)" || len(s.uncommitted(m.Found)) > 0 {
		return fmt.Errorf("kept %s, which holds work that is on no branch\nhint: commit or delete that, then ralph doctor -fix", relative(dir))
	}
	return w.exclusively(func() error {
		_, err := w.c.repo.git("worktree", "remove", "--force", dir)
		return err
	})
}

// show keeps the table of the items that this run has taken, live on a terminal.
func (w *crew) show(it *item) {
	row := it.row()
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.IndexFunc(w.taken, func(r itemRow) bool { return r.ID == row.ID }); i >= 0 {
		w.taken[i] = row
	} else {
		w.taken = append(w.taken, row)
	}
	text := strings.TrimSpace(itemTable(w.taken[max(0, len(w.taken)-10):]))
	console.show("status", func() string { return text })
}

// work takes one item through a phase, or through all. It returns errTaken if
// another has it, and else an exit status that has been explained.
func (w *crew) work(shared *item, only phaseName) error {
	c, it := w.c, *shared
	out := &printer{opts: c.opts, mark: "[" + it.id + "] "}
	r := &itemRun{item: &it, crew: w, opts: c.opts, branch: cmp.Or(it.Branch, c.opts.prefix+it.name())}
	r.w = &workspace{dir: filepath.Join(c.repo.top, worktreeDir, it.name()), out: out, budget: w.budget, item: it.id, itemDir: it.dir}
	fail := func(err error) error {
		if err == nil {
			return nil
		}
		out.fail(err)
		return reported(1)
	}
	if c.opts.dryRun {
		return fail(r.dryRun(only))
	}
	lock, err := loopSlot.take(it.dir)
	if err != nil && string(only) == c.name { // asked for by hand
		return fail(err)
	}
	if err != nil {
		out.say("skipped: %s", firstLine(err))
		return errTaken
	}
	defer lock.Close()
	if r.w.store, err = openStore(c.repo, "items/"+it.name(), out); err != nil {
		return fail(err)
	}
	defer r.w.store.close()
	err = r.advance(only)
	err = cmp.Or(r.w.close(), err)
	var stop reportedHalt
	switch {
	case err == nil, err == errUnmerged && c.name != "complete":
		return nil
	case errors.Is(err, errTaken) && only == "":
		out.say("skipped: %v", err)
		return errTaken
	case !errors.As(err, &stop):
		stop.halt = asHalt(c.ctx, err)
		r.announce(cmp.Or(only, r.due()), stop.halt)
	}
	if text := firstLine(stop); err != errUnmerged && !errors.Is(err, errTaken) && text != it.LastError {
		it.set(field("last_error", text))
	}
	w.show(&it)
	return reported(cmp.Or(stop.exit, exitCodes[stalled])) // going idle is no way to end a phase
}

// catchUp learns what has happened elsewhere: pull requests opened, merged or closed.
func (w *crew) catchUp(items []*item) error {
	if err := w.fetch(); err != nil {
		return err
	}
	if ahead, _ := w.c.repo.git("rev-list", "--count", w.base+"..refs/heads/"+w.baseName); ahead != "" && ahead != "0" {
		w.c.out.warn("items start from %s/%s, which lacks %s of your commits; push to include them", w.remote, w.baseName, ahead)
	}
	for _, it := range keepIf(items, func(it *item) bool { return it.broken == nil }) {
		t, foreign := w.ticket(it.name())
		news := t.State == inPR && (it.State.before(inPR) || it.State == inPR && t.Number > it.Number)
		if news && !foreign { // the item has been reset, perhaps to be done again
			p, _ := w.view(fmt.Sprint(t.Number))
			news = p.State != "CLOSED"
		}
		if news {
			it.set(w.b.spell(inPR), field("branch", cmp.Or(it.Branch, w.c.opts.prefix+it.name())), field("pr_url", t.URL), field("pr_number", t.Number))
		}
		if w.c.name != "complete" && (it.State == inPR && installed("gh") || it.State == implementing && it.Head != "") {
			w.work(it, phaseComplete)
			it.load()
		}
	}
	return context.Cause(w.c.ctx)
}

// runBacklog is run, next, and each phase by hand.
func (c *cli) runBacklog() error {
	only := phaseName(when(c.name != "run" && c.name != "next", c.name))
	b, err := c.openBacklog()
	if err != nil {
		return err
	}
	if err := c.configure("run", c.name); err != nil {
		return err
	}
	if c.opts.merge != "" && c.opts.merge != "pr" {
		return fmt.Errorf("merge mode %q is refused: it would put unreviewed work on the base branch\nhint: set merge_mode to \"pr\"", c.opts.merge)
	}
	if _, err := c.opts.validate(); err != nil && only != phaseComplete {
		return err
	}
	items, related := b.items, b.items
	if len(c.words) > 0 {
		it, err := b.find(c.words[0])
		if err != nil {
			return err
		}
		items, related = []*item{it}, []*item{it}
		for _, id := range it.DependsOn {
			if other, err := b.find(id); err == nil {
				related = append(related, other)
			}
		}
	}
	w, err := c.newCrew(b)
	if err != nil {
		return err
	}
	w.budget = c.newBudget()
	if !c.opts.dryRun {
		presence, err := backlogSlot.join(c.repo.top)
		if err != nil {
			return err
		}
		defer presence.Close()
		if err := w.catchUp(related); err != nil {
			return err
		}
	}
	ready, status, err := w.ready(items, only)
	if err != nil {
		return err
	}
	return reported(cmp.Or(w.runAll(ready, only), status))
}

// ready picks the items that can be worked on, and says what holds up the others.
func (w *crew) ready(items []*item, only phaseName) (ready []*item, status int, err error) {
	c, named := w.c, len(w.c.words) > 0
	for _, it := range items {
		again := only != "" && c.opts.force && it.State != merged
		switch waits := w.b.awaits(it); {
		case it.broken != nil:
			c.out.fail(it.broken)
			status = 1
		case only == phaseComplete:
			ready = append(ready, it)
		case !it.State.before(inPR) && !again:
			if named {
				c.out.say("%s is %s already", it.id, join(" ", string(it.State), it.URL))
			}
		case len(waits) > 0 && !named:
			c.out.say("%s waits for %s to be merged", it.id, some(waits))
		case len(waits) > 0 && !c.opts.force:
			return nil, 0, fmt.Errorf("%s waits for %s to be merged\nhint: -force starts it all the same", it.id, some(waits))
		default:
			ready = append(ready, it)
		}
	}
	return ready, status, nil
}

// runAll works on items side by side, and returns the first bad exit status.
func (w *crew) runAll(items []*item, only phaseName) (status int) {
	c, jobs := w.c, w.c.opts.jobs
	if c.opts.sandbox == spriteSandbox && c.opts.maxVMs > 0 {
		jobs = min(jobs, c.opts.maxVMs)
	}
	if c.opts.step || c.opts.dryRun || c.name == "next" {
		jobs = 1
	}
	var running sync.WaitGroup
	var stop halt
	free, results := make(chan struct{}, jobs), make([]error, len(items))
	for i, it := range items {
		free <- struct{}{}
		tookOne := c.name == "next" && i > 0 && results[i-1] != errTaken
		if tookOne || errors.As(w.budget.over(c.opts.maxCost), &stop) {
			break
		}
		running.Add(1)
		go func() {
			defer running.Done()
			results[i] = w.work(it, only)
			<-free
		}()
	}
	running.Wait()
	console.show("status", nil)
	for _, err := range results {
		code, _ := err.(reported)
		status = cmp.Or(status, int(code))
	}
	if errors.As(context.Cause(c.ctx), &stop) || stop.reason != "" {
		c.out.say("%v; ralph run goes on from here", stop)
	}
	if len(w.taken) > 0 {
		c.out.say("the items now stand so:\n%s", itemTable(w.taken))
	} else if len(items) == 0 && len(c.words) == 0 {
		c.out.say("no item is ready")
	}
	return cmp.Or(stop.exit, status)
}

// examineWork is doctor's look at claims and worktrees.
func (c *cli) examineWork(b *backlog) (found []diagnosis) {
	w, err := c.newCrew(b)
	if err == nil {
		err = w.fetch()
	}
	if err != nil {
		return []diagnosis{{topic: "backlog", problem: err}}
	}
	if w.remote != "" && !installed("gh") {
		found = []diagnosis{{topic: "backlog", problem: errors.New("without gh, finished work stays on its branch\nhint: install gh, then gh auth login")}}
	}
	working := map[string]bool{}
	for _, it := range b.items {
		working[it.name()] = it.State != merged
		if t, foreign := w.ticket(it.name()); foreign && t.State.before(inPR) && time.Since(t.At) > staleAge {
			found = append(found, diagnosis{topic: it.id, problem: fmt.Errorf("a stale claim: %s has not renewed it since %s", oneLine(t.Holder), stamp(t.At)),
				fix: func() error { return w.post(it.name(), ticket{State: raw}, false) }})
		}
	}
	entries, _ := os.ReadDir(filepath.Join(c.repo.top, worktreeDir))
	for _, entry := range entries {
		if dir := filepath.Join(c.repo.top, worktreeDir, entry.Name()); entry.IsDir() && !working[entry.Name()] {
			found = append(found, diagnosis{topic: "worktree", problem: fmt.Errorf("%s is left over", relative(dir)),
				fix: func() error { return w.removeWorktree(dir) }})
		}
	}
	return found
}
