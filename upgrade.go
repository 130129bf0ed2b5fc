package main

// What earlier releases stored. Each thing is converted once, when a run first opens it.
//
//	b8f6b2a   two fields of state.json, and a memo in each item's worktree; its sums are FNV
//	80bab04   baseline.json for each folder and worktree, config.json, and copies in ralph-saved

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An oldBaseline is baseline.json, version 1. Its maps have a sum for each path.
type oldBaseline struct {
	Version int
	Seen    struct {
		Head, Branch string
		Files        map[string]string // the dirty ones
	}
	Actor      actor
	Spared     map[string]string // dirty files that are not the agent's
	Ignored    map[string]bool
	Unanswered string
	Merge      mergeRecord
	Job        oldJob

	file string
	err  error
}

type oldJob struct {
	ID, Start             string
	Open, Builds, Revised bool
	Commits               bool
	Iterations            int
	Protect               []string
	Protected             oldWatch
	SetAside              []string `json:"set_aside"`
	Rejection             *review
	Doubts, Notes         findings
	Audit                 struct{ Offences []oldOffence }
	List                  struct {
		Path                string
		Markdown            bool
		Last, Written, Lost []writtenTask
	}
}

// An oldWatch has how some files or settings should be, and how they last were.
type oldWatch struct{ Want, Seen map[string]string }

type oldOffence struct {
	finding
	Level level
	Marks []struct{ T string }
}

func oldFolderFile(r *repo, dir, name string) string {
	if folder, _ := within(r.top, dir); folder != "." {
		return r.own("folders/" + digest(strings.NewReader(folder))[:16] + "/" + name)
	}
	return r.own(name)
}

// readOldBaseline gives nil if there is none.
func readOldBaseline(file string) *oldBaseline {
	if !exists(file) {
		return nil
	}
	b := &oldBaseline{file: file}
	if err := readJSON(file, b); err != nil {
		b.err = damaged(file, firstLine(err))
	}
	return b
}

// oldCheckout is what an earlier release knew of a folder of the user's own work tree, or nil.
func oldCheckout(r *repo, dir string) *oldBaseline {
	if b := readOldBaseline(oldFolderFile(r, dir, "baseline.json")); b != nil {
		return b
	}
	var state struct {
		Uncommitted map[string]string
		Unanswered  string
	}
	readJSON(r.own("state.json"), &state)
	if len(state.Uncommitted) == 0 && state.Unanswered == "" {
		return nil
	}
	b := &oldBaseline{Unanswered: state.Unanswered}
	b.Seen.Head = r.resolve("HEAD")
	b.Seen.Files = state.Uncommitted
	return b
}

// oldWorktree is what an earlier release knew of an item's worktree, or nil.
func oldWorktree(r *repo) *oldBaseline {
	memoFile := filepath.Join(r.gitDir, "ralph.json")
	if b := readOldBaseline(filepath.Join(r.gitDir, "ralph-baseline.json")); b != nil {
		os.Remove(memoFile)
		return b
	}
	var memo struct {
		Found   map[string]string
		Ignored map[string]bool
	}
	if readJSON(memoFile, &memo) != nil {
		return nil
	}
	b := &oldBaseline{Actor: byAgent, Spared: memo.Found, Ignored: memo.Ignored, file: memoFile}
	b.Seen.Head = r.resolve("HEAD")
	b.Seen.Files = memo.Found
	b.Job.Open = true
	b.Job.Start = b.Seen.Head
	return b
}

// record is the job without its trees, which is all that the commands that only look need.
func (b *oldBaseline) record(r *repo) *jobRecord {
	old := b.Job
	job := &jobRecord{ID: old.ID, Open: old.Open, Builds: old.Builds, Iterations: old.Iterations}
	job.SetAside = old.SetAside
	job.Start, job.Tip, job.Head = old.Start, b.Seen.Head, b.Seen.Head
	job.Merge = b.Merge
	job.Check.Failure = b.Unanswered
	job.Protect = old.Protect
	job.AgentCommits = old.Commits
	job.Holder = b.Actor
	if b.Actor == "script" {
		job.Holder = bySetup
	}
	job.fillIn()

	job.Doubts, job.Notes = old.Doubts, old.Notes
	for _, o := range old.Audit.Offences {
		f := o.finding
		if len(o.Marks) > 0 {
			f.Text = o.Marks[0].T
		}
		if o.Level == levelDoubt {
			job.Doubts = append(job.Doubts, f)
		} else {
			job.Notes = append(job.Notes, f)
		}
	}
	if old.List.Path != "" {
		job.List.Path, _ = within(r.top, old.List.Path)
		job.List.Markdown = old.List.Markdown
		job.List.Tasks = b.tasks()
	}
	return job
}

// tasks gives those that were first written or are lost, each with how it last stood.
func (b *oldBaseline) tasks() (tasks []writtenTask) {
	list := b.Job.List
	find := func(among []writtenTask, key string) int {
		return slices.IndexFunc(among, func(w writtenTask) bool { return w.Key == key })
	}
	for _, w := range list.Lost {
		w.Fate = fateLost
		tasks = append(tasks, w)
	}
	for _, w := range list.Written {
		if i := find(list.Last, w.Key); i >= 0 {
			w.State = list.Last[i].State
		} else {
			w.Fate = fateReplaced
		}
		wasPruned := w.Fate == fateReplaced && list.Markdown // That release only noted this.
		if find(list.Lost, w.Key) < 0 && !wasPruned {
			tasks = append(tasks, w)
		}
	}
	return tasks
}

// upgrade stores the job that an earlier release left, with trees in which the same things stand against it.
func (j *job) upgrade(ctx context.Context, watch []string, accept bool) error {
	b := j.old
	if b == nil {
		return nil
	}
	j.old = nil
	if b.err != nil && accept {
		return os.Remove(b.file)
	}
	if b.err != nil {
		return b.err
	}
	branch := b.Seen.Branch
	if branch == "" || branch == detachedHead || j.Disposable {
		branch = j.Branch
	}

	if stored, _ := j.store.readJob(jobKey{branch, j.Folder}); !stored.Open {
		other := &job{jobRecord: b.record(j.repo), store: j.store, repo: j.repo, lens: j.lens, diaries: j.diaries}
		other.Branch, other.Folder, other.Disposable = branch, j.Folder, j.Disposable
		other.Merge.Base = cmp.Or(stored.Merge.Base, other.Merge.Base)
		other.setWatch(watch)
		if err := b.plantTrees(ctx, other); err != nil {
			return err
		}
		if err := other.handTo(other.Holder); err != nil {
			return err
		}
		if branch == j.Branch {
			*j.jobRecord = *other.jobRecord
		}
	}
	os.Remove(b.file)
	return nil
}

// plantTrees makes seen of the dirty files that are still as they were, and base by taking the agent's work out of it.
func (b *oldBaseline) plantTrees(ctx context.Context, j *job) error {
	now, err := j.lens.look(ctx)
	if err != nil {
		return err
	}
	trees, err := j.store.lookUp(ctx, j.repo.orEmpty(j.Head)+"^{tree}", j.repo.orEmpty(j.Start)+"^{tree}")
	if err != nil {
		return err
	}
	head := treeID(cmp.Or(trees[0], string(now.headTree)))
	since, err := j.store.diff(ctx, head, now.tree, j.repo.top)
	if err != nil {
		return err
	}
	var dirty []diffEntry
	for _, e := range since {
		path := pathOf(e.path)
		sum := b.Seen.Files[path]
		isIgnored := now.files[path].id != "" && !now.isDirty(path)
		if !isIgnored && !matchesOldSum(filepath.Join(j.repo.top, path), sum) {
			continue
		}
		dirty = append(dirty, e)
		if sum != "" && sum != b.Spared[path] {
			j.ToCommit.add(path)
		} else if now.isUntracked(path) {
			j.Private.Files.add(path)
		}
	}
	for path, isIgnored := range b.Ignored {
		if isIgnored && !strings.Contains(path, runDir) {
			j.Private.Ignored.add(path)
		}
	}

	if j.Seen, err = j.store.overlay(ctx, head, dirty); err != nil {
		return err
	}
	undoing, err := j.store.diff(ctx, j.Seen, treeID(cmp.Or(trees[1], string(j.Seen))), j.repo.top)
	if err != nil {
		return err
	}
	j.Base = j.Seen
	if err := j.moveBase(ctx, keepIf(undoing, func(e diffEntry) bool { return b.isAgents(j, now, e) })); err != nil {
		return err
	}

	for _, f := range j.Doubts {
		if j.isInWork(f.Path) && f.Path != j.List.Path && f.Kind != kindPartlyCommitted {
			j.Pinned = append(j.Pinned, pinnedDoubt{f, j.workByPath[f.Path].newID})
		}
	}
	if v := b.Job.Rejection; v != nil && !j.Disposable {
		j.Rejections = []review{*v}
		j.Rejected = j.sum()
		if b.Job.Revised {
			j.Rejected = "revised"
		}
	}
	return nil
}

// isAgents decides about a file that has changed since the job began. The old record does not say who made
// each commit, so a test or a protected file is the agent's only if something stood against it.
func (b *oldBaseline) isAgents(j *job, now *look, undoing diffEntry) bool {
	path := pathOf(undoing.path)
	want, seen := b.Job.Protected.Want[path], b.Job.Protected.Seen[path]
	switch {
	case want != seen, slices.Contains(j.Doubts.paths(), path):
		return true
	case want != "", slices.Contains(j.Notes.paths(), path):
		return false
	case j.ToCommit[path]:
		return true
	}
	_, isLaid := now.files[path]
	return !isLaid && (!isTestPath(path) || undoing.isRemoval())
}

// matchesOldSum reports whether a file is as it was when it got a sum. That of a huge file or a repository is believed.
func matchesOldSum(path, sum string) bool {
	if target, isLink := strings.CutPrefix(sum, "link "); isLink {
		now, _ := os.Readlink(path)
		return now == target
	}
	if sum == "" || sum == "gone" {
		return sum != "" && !exists(path)
	}
	data, err := readFile(path)
	stored, _, _ := strings.Cut(sum, " ")
	return exists(path) && (err != nil || matchesDigest(data, stored))
}

// matchesDigest reports whether this release or an earlier one stored that digest for data.
func matchesDigest(data []byte, stored string) bool {
	const fnvDigits = 32
	h := sha256.New()
	if len(stored) == fnvDigits {
		h = fnv.New128a()
	}
	h.Write(data)
	return fmt.Sprintf("%x", h.Sum(nil)) == stored
}

// refuseOldConfig fails while the config is as config.json says that an agent left it. -accept deletes that file.
func refuseOldConfig(c *cli) error {
	now := map[string]string{}
	for _, s := range c.config.settings {
		key := joinNonEmpty(".", s.scope, s.name)
		if !slices.Contains([]string{"protect", "mount", "env"}, s.name) {
			delete(now, key)
		}
		now[key] = joinNonEmpty(", ", now[key], jsonString(s.value))
	}

	for _, dir := range []string{cwd(), c.repo.top} {
		file := oldFolderFile(c.repo, dir, "config.json")
		var old struct {
			Running  bool // It was killed, so Seen is out of date.
			Settings oldWatch
		}
		if readJSON(file, &old) != nil {
			continue
		}
		if old.Running {
			old.Settings.Seen = now
		}
		const mayLoosen = `(^|\.)(check|protect|review|strict|sandbox|network|until|tasks|no-sandbox|` +
			`image|mount|env)$|^review\.agent`
		want, seen := old.Settings.Want, old.Settings.Seen
		if c.opts.accept || !slices.ContainsFunc(keptChanges(want, seen, seen), re(mayLoosen).MatchString) {
			os.Remove(file)
		} else if keys := keepIf(keptChanges(want, seen, now), re(mayLoosen).MatchString); len(keys) > 0 {
			return changedConfig(keys, want, now)
		}
	}
	return nil
}

func oldSavedDir(gitDir string) string { return filepath.Join(gitDir, "ralph-saved") }

// adoptOldCopies takes in those that a killed run never looked through.
// One with lost work stays where its user was told.
func (sf *safe) adoptOldCopies() {
	entries, _ := os.ReadDir(oldSavedDir(sf.repo.gitDir))
	for _, entry := range entries {
		old := filepath.Join(oldSavedDir(sf.repo.gitDir), entry.Name())
		head, err := readFile(old + "/head")
		if err != nil || entry.Name() == "partial" || holder(old) != 0 {
			continue
		}
		os.MkdirAll(sf.store.path("saved"), 0o700)
		if dir := unusedName(sf.store.path("saved/" + entry.Name())); os.Rename(old, dir) == nil {
			os.Remove(dir + "/head")
			sf.label(dir, string(head))
		}
	}
}
