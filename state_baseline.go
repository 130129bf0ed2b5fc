package main

// The baseline answers two questions: how did ralph find this work tree, and
// whose change is that? It is stored, so the answers outlast the run.

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// storedVersion is the format of a baseline, and of the config's guard.
const storedVersion = 1

// An actor is someone who changes a work tree.
type actor string

const (
	byUser   actor = ""
	byAgent  actor = "agent"
	byScript actor = "script" // -setup or the check
)

// Paths in a baseline are as in a snapshot, and so are the sums that they map to.
type baseline struct {
	Version int      `json:"version"`
	Seen    snapshot `json:"seen"`  // the tree at the last look
	Actor   actor    `json:"actor"` // who may have changed it since; after a kill, this is not the user

	Spared    map[string]string `json:"spared"`           // uncommitted files that are not the agent's work
	Generated map[string]string `json:"generated"`        // those of them that -setup or the check wrote
	Ignored   map[string]bool   `json:"ignored"`          // what git ignored before the agent came
	Frozen    *snapshot         `json:"frozen,omitempty"` // the code, while a step may change none

	UsersWork []string `json:"users_work,omitempty"` // files with the user's edits, and perhaps the agent's on top

	Unanswered string `json:"unanswered,omitempty"` // a failure of the check that no agent has dealt with

	Job   jobRecord   `json:"job"`
	Merge mergeRecord `json:"merge,omitzero"`

	upstream  string   // a commit whose changes are not the agent's, even if the agent merges them
	broughtIn []string // the files that have come so since the last look at the protected ones

	// In an item's worktree the user's edits are part of the work, since the worktree will be removed.
	disposable bool
	byHand     []string // those edits, if made at a pause
}

// A mergeRecord is what an item's branch has yet to take in.
type mergeRecord struct {
	Base      string   `json:"base,omitempty"`   // a commit that it must come to contain
	Theirs    string   `json:"theirs,omitempty"` // the commit whose merge has conflicts
	Conflicts []string `json:"conflicts,omitempty"`
}

// A change is what differs between two looks at the tree.
type change struct {
	by        actor
	paths     []string // without the diaries
	committed []blobChange
	exposed   []string // files that git ignored at the start, and now does not
	revisited bool     // It led back to a tree that this loop has seen.
}

// folderFile is where something is stored for the runs in dir. Each folder of a
// repository has its own job, since each may have its own check.
func folderFile(r *repo, dir, name string) string {
	if folder, _ := within(r.top, dir); folder != "." {
		return r.own("folders/" + digest(strings.NewReader(folder))[:16] + "/" + name + ".json")
	}
	return r.own(name + ".json")
}

func baselineFile(r *repo, dir string) string { return folderFile(r, dir, "baseline") }

// readStored reads a file that ralph wrote, and leaves version current. One that is
// absent or damaged counts as empty.
func readStored[T any](path string, into *T, version *int, out *printer) error {
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if *version > storedVersion {
		return fmt.Errorf("%s %w\nhint: upgrade ralph", relative(path), errNewer)
	}
	if unlessAbsent(err) != nil {
		out.warn("starting afresh: %s: %v", relative(path), err)
	}
	*version = storedVersion
	return nil
}

func readBaseline(path string, out *printer) (*baseline, error) {
	b := &baseline{}
	err := readStored(path, b, &b.Version, out)
	if b.Spared == nil {
		b.Spared = map[string]string{}
	}
	if b.Generated == nil {
		b.Generated = map[string]string{}
	}
	return b, err
}

// checkoutBaseline is the baseline of the user's own work tree.
func checkoutBaseline(r *repo, file string, out *printer) (*baseline, error) {
	b, err := readBaseline(file, out)
	if err != nil || exists(file) {
		return b, err
	}
	// Before there were baselines, these two were kept in state.json.
	var old struct {
		Uncommitted map[string]string
		Unanswered  string
	}
	readJSON(r.own("state.json"), &old)
	r.upgradeSums(old.Uncommitted)
	b.Seen.Files = old.Uncommitted
	b.Unanswered = old.Unanswered
	return b, nil
}

// worktreeBaseline is the baseline of an item's worktree. It is kept in that
// worktree's git folder, so it lives exactly as long as the worktree does.
func worktreeBaseline(r *repo, out *printer) (b *baseline, file string, err error) {
	file = filepath.Join(r.gitDir, "ralph-baseline.json")
	if b, err = readBaseline(file, out); err != nil {
		return nil, "", err
	}
	b.disposable = true
	if exists(file) {
		return b, file, nil
	}
	// Before there were baselines, a worktree had a memo.
	var memo struct {
		Found    map[string]string
		Ignored  map[string]bool
		Baseline *snapshot
	}
	readJSON(filepath.Join(r.gitDir, "ralph.json"), &memo)
	r.upgradeSums(memo.Found)
	maps.Copy(b.Spared, memo.Found)
	b.Ignored = memo.Ignored
	b.Frozen = memo.Baseline
	if b.Frozen != nil {
		r.upgradeSums(b.Frozen.Files)
	}
	return b, file, nil
}

// accept takes things as they stand, whoever made them so.
func (b *baseline) accept() {
	if b.Actor == byAgent || !b.disposable { // In a worktree, what a script wrote would become part of the work.
		b.Actor = byUser
	}
	b.Frozen = nil
	b.Job.accept()
}

// enter takes in what has happened to the tree while no loop was running, and
// starts a job unless one is open. After a kill, that change is the agent's.
func (b *baseline) enter(ctx context.Context, r *repo, now snapshot) (change, error) {
	if !b.disposable {
		b.Frozen = nil // Only an item has steps that go on in a later run.
	}
	who := b.Actor
	if who == byUser && !b.disposable {
		agents := b.agentsUncommitted()
		b.Spared = maps.Clone(now.Files)
		for _, path := range agents {
			if now.Files[path] == b.Seen.Files[path] {
				delete(b.Spared, path)
			}
		}
		maps.DeleteFunc(b.Generated, func(path, sum string) bool { return now.Files[path] != sum })
		b.Ignored = nil
	}
	if who == byScript {
		b.spare(now, who)
	}
	b.spareExposed(now)

	if b.Job.Open {
		if who == byScript {
			who = byAgent // It is not to be committed, but neither is it to be trusted.
		}
		return b.audit(ctx, r, now, who)
	}
	b.Job = newJob(now)
	b.Seen = snapshot{Head: now.Head}
	_, err := b.audit(ctx, r, now, byUser)
	return change{}, err
}

// outliveHistory carries the job on from the present commit, since the last one seen is gone from the repository.
func (b *baseline) outliveHistory(ctx context.Context, r *repo, now snapshot, who actor) {
	b.Seen.Head = now.Head
	if b.Job.Start != "" && r.resolve(b.Job.Start) == "" {
		b.Job.Start = ""
	}
	if who == byAgent {
		const text = "the history was rewritten and pruned, so the last change cannot be read"
		b.Job.raise(findings{doubt(kindUnaudited, ".", text)}, b.Job.Iterations+1)
		return
	}
	var edits []edit
	for _, path := range findings(b.Job.Audit.findings()).paths() {
		edits = append(edits, edit{path: path, dirty: now.Files[path] != ""})
	}
	b.Job.Audit.adopt(ctx, r, edits)
}

// leave hands the tree back to the user.
func (b *baseline) leave(r *repo) {
	b.Actor = byUser
	if touched, err := b.touched(r); len(touched) == 0 && err == nil {
		b.Frozen = nil
	}
}

// advance moves the baseline on to a new look at the tree.
func (b *baseline) advance(ctx context.Context, r *repo, now snapshot, who actor) (change, error) {
	exposed := b.spareExposed(now)
	isPartOfTheWork := who == byAgent || who == byUser && b.disposable
	if !isPartOfTheWork {
		b.spare(now, who)
	}
	if b.Frozen != nil {
		b.spareRegenerated(now)
	}
	c, err := b.audit(ctx, r, now, who)
	c.exposed = exposed
	if who == byUser && b.disposable {
		b.byHand = append(b.byHand, c.paths...)
	}
	return c, err
}

// audit works out the change since the last look, and has the auditor read it.
// If that fails, the last look stays as it was, so that no change goes unread.
func (b *baseline) audit(ctx context.Context, r *repo, now snapshot, who actor) (c change, err error) {
	c.by = who
	if c.committed, err = r.committedChanges(b.Seen.Head, now.Head); err != nil {
		isGone := b.Seen.Head != "" && r.resolve(b.Seen.Head) == "" && (now.Head == "" || r.resolve(now.Head) != "")
		if !isGone {
			return c, err
		}
		b.outliveHistory(ctx, r, now, who)
	}
	c.paths = differing(b.Seen.Files, now.Files)
	for _, blob := range c.committed {
		c.paths = append(c.paths, blob.path)
	}
	c.paths = slices.DeleteFunc(c.paths, r.isDiary)

	var edits []edit
	for _, path := range c.paths {
		edits = append(edits, edit{path: path, dirty: now.Files[path] != ""})
	}
	if len(edits) > 0 && who == byAgent {
		if err := b.Job.Audit.review(ctx, r, b.Seen.Head, edits, b.Job.Iterations+1); err != nil {
			return c, err
		}
	} else if len(edits) > 0 {
		b.Job.Audit.adopt(ctx, r, edits)
	}
	for _, path := range r.takenFrom(b.upstream, b.Seen.Head, now.Head) {
		if now.Files[path] == "" {
			b.Job.Audit.pardon(path)
			b.broughtIn = append(b.broughtIn, path)
		}
	}
	b.Seen = now
	return c, nil
}

// spare puts the files that have changed down to who, unless they hold the agent's work too.
func (b *baseline) spare(now snapshot, who actor) {
	for _, path := range differing(b.Seen.Files, now.Files) {
		if b.Seen.Files[path] != b.Spared[path] {
			continue
		}
		if who == byScript && b.Spared[path] == b.Generated[path] {
			b.Generated[path] = now.Files[path]
		}
		b.Spared[path] = now.Files[path]
	}
}

// spareRegenerated lets a step that may change no code run the tests, which write their reports again.
func (b *baseline) spareRegenerated(now snapshot) {
	for path, sum := range b.Generated {
		if now.codes[path] == "??" && sum == b.Seen.Files[path] {
			b.Generated[path] = now.Files[path]
			b.Spared[path] = now.Files[path]
		}
	}
}

// spareExposed keeps what a change to .gitignore has exposed out of -commit,
// since it may be the user's secrets. It returns the files that are new to it.
func (b *baseline) spareExposed(now snapshot) (exposed []string) {
	wasIgnored := func(path string) bool { return b.Ignored[path] }
	for path, code := range now.codes {
		isNew := code == "??" || code[0] == 'A'
		if !isNew || !anyAbove(path, wasIgnored) {
			continue
		}
		if b.Spared[path] == "" {
			exposed = append(exposed, path)
		}
		b.Spared[path] = now.Files[path]
	}
	slices.Sort(exposed)
	return exposed
}

// agentsUncommitted lists the files that -commit would take.
func (b *baseline) agentsUncommitted() []string { return b.Seen.uncommitted(b.Spared) }

// touched lists the code that the agent has changed since it was frozen.
func (b *baseline) touched(r *repo) ([]string, error) {
	if b.Frozen == nil {
		return nil, nil
	}
	paths, err := r.changes(*b.Frozen, b.Seen)
	return slices.DeleteFunc(paths, func(path string) bool {
		spared := b.Spared[path] != "" && b.Spared[path] == b.Seen.Files[path]
		isWatched := filepath.IsAbs(path)
		return spared || isWatched || slices.Contains(b.byHand, path)
	}), err
}
