package main

// The baseline answers two questions: how did ralph find this work tree, and
// whose change is that? It is stored, so the answers outlast the run.

import (
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
)

const baselineVersion = 1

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
	Ignored   map[string]bool   `json:"ignored"`          // what git ignored before the agent came
	Protected map[string]string `json:"protected"`        // the -protect files, as they must stay
	Frozen    *snapshot         `json:"frozen,omitempty"` // the code, while a step may change none

	Unanswered string `json:"unanswered,omitempty"` // a failure of the check that no agent has dealt with

	// In an item's worktree the user's edits are part of the work, since the worktree will be removed.
	disposable bool
	byHand     []string // those edits, if made at a pause
}

// A change is what differs between two looks at the tree.
type change struct {
	paths   []string // without the diaries
	exposed []string // files that git ignored at the start, and now does not
}

// baselineFile is where the baseline for runs in dir is kept. Each folder of a
// repository has its own, since each may have its own check.
func baselineFile(r *repo, dir string) string {
	if folder, _ := within(r.top, dir); folder != "." {
		return r.own("baselines/" + url.PathEscape(folder) + ".json")
	}
	return r.own("baseline.json")
}

// readBaseline gives an empty baseline if there is none, or if it is damaged.
func readBaseline(path string, out *printer) (*baseline, error) {
	b := &baseline{}
	err := unlessAbsent(readJSON(path, b))
	if b.Version > baselineVersion {
		return nil, fmt.Errorf("%s %w\nhint: upgrade ralph", relative(path), errNewer)
	}
	if err != nil {
		out.warn("starting afresh: %s", firstLine(err))
		b = &baseline{}
	}
	b.Version = baselineVersion
	if b.Spared == nil {
		b.Spared = map[string]string{}
	}
	return b, nil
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

// enter takes in what has happened to the tree while no loop was running.
func (b *baseline) enter(r *repo, now snapshot) {
	switch {
	case b.Actor == byScript:
		b.spare(now)
	case b.Actor == byAgent:
		b.spareExposed(now)
	case !b.disposable:
		agents := b.agentsUncommitted()
		b.Spared = maps.Clone(now.Files)
		for _, path := range agents {
			if now.Files[path] == b.Seen.Files[path] {
				delete(b.Spared, path)
			}
		}
		b.Ignored = nil
	}
	b.Seen = now
}

// leave hands the tree back to the user.
func (b *baseline) leave(r *repo) {
	b.Actor = byUser
	if touched, err := b.touched(r); len(touched) == 0 && err == nil {
		b.Frozen = nil
	}
}

// advance moves the baseline on to a new look at the tree.
func (b *baseline) advance(r *repo, now snapshot, who actor) (c change, err error) {
	c.exposed = b.spareExposed(now)
	c.paths, err = r.changes(b.Seen, now)
	if who == byUser && b.disposable {
		b.byHand = append(b.byHand, c.paths...)
	} else if who != byAgent {
		b.spare(now)
	}
	b.Seen = now
	return c, err
}

// spare puts the files that have changed down to someone else, unless they hold the agent's work too.
func (b *baseline) spare(now snapshot) {
	for _, path := range differing(b.Seen.Files, now.Files) {
		if b.Seen.Files[path] == b.Spared[path] {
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
