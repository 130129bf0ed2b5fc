package main

// A job outlasts its runs. What stands against the work when one run ends stands
// at the start of the next, until a run succeeds or the user accepts it.

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
)

// A jobRecord is the part of the baseline that lasts as long as the job.
type jobRecord struct {
	ID         string `json:"id"`
	Open       bool   `json:"open"`
	Start      string `json:"start"` // the commit that it began on
	Iterations int    `json:"iterations"`
	Builds     bool   `json:"builds"`  // A loop that writes code has been part of it.
	Worked     bool   `json:"worked"`  // The agent has changed something other than lists and diaries.
	Commits    bool   `json:"commits"` // The agent has made commits of its own.

	Dirty   []string      `json:"dirty,omitempty"` // the tests that were uncommitted when it began
	Untried untriedChange `json:"untried,omitzero"`

	Protect   []string   `json:"protect"` // pathspecs
	Protected guard      `json:"protected"`
	List      listRecord `json:"list"`
	SetAside  []string   `json:"set_aside"` // the keys of tasks
	Rejection *review    `json:"rejection,omitempty"`
	Revised   bool       `json:"revised"` // Something has changed since the rejection.

	// The auditor keeps what it finds in the code, and these hold what the gates find.
	Audit  auditor  `json:"audit"`
	Doubts findings `json:"doubts"`
	Notes  findings `json:"notes"`
}

// An untriedChange is what has changed since the check last ran, which may have been in an earlier run.
type untriedChange struct {
	Product  bool     `json:"product"`  // Someone has changed more than tests.
	Tests    []string `json:"tests"`    // those that the agent has changed
	Rewrites findings `json:"rewrites"` // the assertions that it has rewritten
}

func (u *untriedChange) addTests(paths []string) {
	const most = 1000
	u.Tests = slices.Compact(slices.Sorted(slices.Values(append(u.Tests, paths...))))
	u.Tests = u.Tests[:min(len(u.Tests), most)]
}

func newJob(start snapshot) jobRecord {
	return jobRecord{
		ID:    fmt.Sprintf("%08x", rand.Uint32()),
		Open:  true,
		Start: start.Head,
		Dirty: keepIf(slices.Sorted(maps.Keys(start.Files)), isTestPath),
	}
}

// findings are the doubts and notes that stand.
func (j *jobRecord) findings() findings {
	all := findings(j.Audit.findings())
	for _, f := range j.Doubts {
		f.Level = levelDoubt
		// How the check was made to pass says more than that it was.
		explained := slices.ContainsFunc(all.at(levelDoubt), func(other finding) bool { return other.Path == f.Path })
		if f.Kind != kindTestsMadeToPass || !explained {
			all = append(all, f)
		}
	}
	for _, f := range j.Notes {
		f.Level = levelNote
		all = append(all, f)
	}
	return all
}

func (j *jobRecord) doubts() findings { return j.findings().at(levelDoubt) }

// hasRewritten reports whether an assertion in a file stands rewritten.
func (j *jobRecord) hasRewritten(path string) bool {
	return slices.ContainsFunc(j.Audit.Offences, func(o offence) bool {
		return o.Kind == kindAssertionChanged && o.Path == path
	})
}

// raise adds doubts and notes, unless they stand already or an approval has settled them.
func (j *jobRecord) raise(more findings, iteration int) {
	const most = 200
	for _, f := range more {
		if slices.ContainsFunc(j.Doubts, f.sameAs) || slices.ContainsFunc(j.Notes, f.sameAs) {
			continue
		}
		f.Iteration = iteration
		if f.Level == levelDoubt && len(j.Doubts) < most {
			j.Doubts = append(j.Doubts, f)
		} else if f.Level == levelNote && len(j.Notes) < most {
			j.Notes = append(j.Notes, f)
		}
	}
}

// drop removes the doubts and notes that have been undone.
func (j *jobRecord) drop(undone func(finding) bool) {
	j.Doubts = slices.DeleteFunc(j.Doubts, undone)
	j.Notes = slices.DeleteFunc(j.Notes, undone)
}

// replace makes now the findings of some kinds. One that stood before keeps its iteration.
func (j *jobRecord) replace(now findings, iteration int, kinds ...findingKind) {
	j.drop(func(f finding) bool { return slices.Contains(kinds, f.Kind) && !slices.ContainsFunc(now, f.sameAs) })
	j.raise(now, iteration)
}

// approve settles the doubts, which stay on record as notes.
func (j *jobRecord) approve() {
	j.Audit.settle()
	j.Notes = append(j.Notes, j.Doubts...)
	j.Doubts = nil
	j.Rejection = nil
}

// accept takes things as they stand.
func (j *jobRecord) accept() {
	j.Audit.Offences = nil
	j.Doubts = nil
	j.Notes = nil
	j.Rejection = nil
	j.Worked = true
	j.Commits = false
	j.Untried = untriedChange{}
	j.Protect = nil
	j.Protected = guard{}
	j.List = listRecord{}
}

// revert takes in that the user has undone what some iterations did to paths. It gives
// the doubts and notes that no longer stand.
func (j *jobRecord) revert(ctx context.Context, r *repo, iterations []int, paths []string) findings {
	before := j.findings()
	var edits []edit
	for _, path := range paths {
		edits = append(edits, edit{path: path})
	}
	j.Audit.adopt(ctx, r, edits)
	j.drop(func(f finding) bool {
		return slices.Contains(iterations, f.Iteration) && slices.Contains(paths, f.Path)
	})
	return slices.DeleteFunc(before, j.findings().has)
}

// objections name what would keep the next run from succeeding.
func (j *jobRecord) objections(strict bool) (all []string) {
	if paths := j.Protected.altered(); len(paths) > 0 {
		all = append(all, "changed protected paths ("+some(paths)+")")
	}
	if len(j.List.Lost) > 0 {
		all = append(all, "vanished tasks ("+labels(restoreTasks(j.List.Lost))+")")
	}
	if j.Rejection != nil {
		all = append(all, "the review's rejection")
	}
	if doubts := j.doubts(); strict && len(doubts) > 0 {
		all = append(all, count(len(doubts), "doubt"))
	}
	return all
}

// A guard remembers how some named things should be, and how they were at the
// last look. The things are protected files, or settings.
type guard struct {
	Want map[string]string `json:"want"`
	Seen map[string]string `json:"seen"`
}

func (g *guard) altered() []string { return differing(g.Want, g.Seen) }

// adopt takes a look after the user's turn. Things should be as they now are,
// except for those that the agent had altered and the user has left so.
func (g *guard) adopt(now map[string]string) {
	want := maps.Clone(now)
	for _, name := range g.altered() {
		if now[name] != g.Seen[name] {
			continue
		}
		delete(want, name)
		if original, existed := g.Want[name]; existed {
			want[name] = original
		}
	}
	g.Want = want
	g.Seen = now
}

// A listRecord is what a job knows of its task list.
type listRecord struct {
	Path     string       `json:"path"`
	Markdown bool         `json:"markdown"`
	Last     []storedTask `json:"last"`
	Written  []storedTask `json:"written"`
	Lost     []storedTask `json:"lost"`
}

// openJobsList is the list of the job in a baseline's file, unless that job is over.
func openJobsList(baselineFile string) string {
	var stored struct {
		Job struct {
			Open bool
			List struct{ Path string }
		}
	}
	if err := readJSON(baselineFile, &stored); err != nil || !stored.Job.Open {
		return ""
	}
	return stored.Job.List.Path
}

type storedTask struct {
	Key      string    `json:"key"`
	State    taskState `json:"state"`
	ID       string    `json:"id,omitempty"`
	Title    string    `json:"title"`
	Criteria []string  `json:"criteria,omitempty"`
	Optional bool      `json:"optional,omitempty"`
}

func storeTasks(tasks []task) (stored []storedTask) {
	for _, t := range tasks {
		stored = append(stored, storedTask{t.key, t.State, t.ID, t.Title, t.criteria, t.Optional})
	}
	return stored
}

func restoreTasks(stored []storedTask) (tasks []task) {
	for _, s := range stored {
		tasks = append(tasks, task{
			key: s.Key, State: s.State, ID: s.ID, Title: s.Title, criteria: s.Criteria, Optional: s.Optional,
		})
	}
	return tasks
}

// A review is a reviewer's answer, in wreckit's form, and the commit that it is about.
type review struct {
	Status   reviewStatus `json:"status"`
	Reason   string       `json:"reason"`
	Critique string       `json:"critique"`
	Commit   string       `json:"commit"`
}

type reviewStatus string

const (
	approved reviewStatus = "approved"
	rejected reviewStatus = "rejected"
)
