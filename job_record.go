package main

// A job as the store keeps it: one JSON file for each branch and folder.

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

// Paths in a jobRecord are relative to the top, so that the project can move.
type jobRecord struct {
	ID string `json:"id"`
	jobKey
	Open       bool      `json:"open"`
	Builds     bool      `json:"builds"` // A loop that writes code has been part of it.
	Iterations int       `json:"iterations"`
	Settled    []string  `json:"settled,omitempty"` // the ids of jobs that have succeeded on this branch
	Looked     time.Time `json:"looked"`

	// The work tree will be removed, so the user's edits in it are committed too, and the job lasts as long as it does.
	Disposable bool `json:"disposable,omitempty"`

	Base   treeID  `json:"base"`
	Seen   treeID  `json:"seen"`
	Holder actor   `json:"turn"`  // who may have changed the tree since; after a kill, this is not the user
	Watch  pathSet `json:"watch"` // files that are in the trees even if git ignores them

	Start   string           `json:"start"` // the commit that the work began on
	Tip     string           `json:"tip"`   // HEAD, as the user last left it
	Head    string           `json:"head"`  // HEAD at the last look
	Stashes map[string]actor `json:"stashes,omitempty"`

	ToCommit    pathSet      `json:"left"`  // dirty files that are for -commit to take, though they are not in the diff
	MadeByCheck pathSet      `json:"made"`  // untracked files that the check has made
	Swept       pathSet      `json:"swept"` // the id and path of each of the user's files that the agent has committed
	Uncommitted bool         `json:"uncommitted,omitempty"`
	Private     privateFiles `json:"private"`

	SetAside     []string    `json:"set_aside,omitempty"`     // the keys of tasks
	AcceptedKeys []string    `json:"accepted_keys,omitempty"` // digests of settled changes to the config
	Merge        mergeRecord `json:"merge,omitzero"`
	caseFile
}

// A jobKey is what a job belongs to.
type jobKey struct {
	Branch string `json:"branch"`
	Folder string `json:"folder"`
}

func keyOf(r *repo, dir, branch string) jobKey { return jobKey{branch, relativeTo(r.top, dir)} }

// A caseFile is what the gates remember beside the trees. -accept forgets it.
type caseFile struct {
	Protect      []string    `json:"protect,omitempty"` // pathspecs
	List         listRecord  `json:"list,omitzero"`
	Check        checkRecord `json:"check,omitzero"`
	Commits      []string    `json:"commits,omitempty"`       // the agent's and ralph's
	AgentCommits bool        `json:"agent_commits,omitempty"` // Some of those are the agent's own.
	Dropped      []string    `json:"dropped,omitempty"`       // the commits of Tip that HEAD lacks

	Shelved pathSet           `json:"shelved"`           // the id and path of each of the agent's changes that the user has undone
	Fullest map[string]string `json:"fullest,omitempty"` // for each test, the blob that had the most assertions
	Pinned  []pinnedDoubt     `json:"pinned,omitempty"`
	Remarks findings          `json:"remarks,omitempty"` // notes on what has happened, which no tree shows

	Rejections []review `json:"rejections,omitempty"`
	Rejected   string   `json:"rejected,omitempty"` // the sum of the work, if the last verdict was a rejection
	Approved   string   `json:"approved,omitempty"` // the same, if it was an approval
	HasMerged  bool     `json:"merged,omitempty"`   // Taking a merge in is work, even if the diff does not show it.
	IsAccepted bool     `json:"accepted,omitempty"`

	// These are as last computed. They serve the commands that take no look, and give each finding its iteration.
	Doubts findings `json:"doubts,omitempty"`
	Notes  findings `json:"notes,omitempty"`
}

// A checkRecord is what a job knows of its check.
type checkRecord struct {
	Guess     string   `json:"guess,omitempty"`      // the test command, once it has been seen to run
	HasPassed bool     `json:"has_passed,omitempty"` // of the guess
	Failure   string   `json:"failure,omitempty"`    // the end of the output of one that no agent has dealt with
	Red       treeID   `json:"red,omitempty"`        // where it last failed, until it passes
	Eased     []string `json:"eased,omitempty"`      // the tests that changed as it turned green
}

// A pinnedDoubt stands for as long as its file has the same content.
type pinnedDoubt struct {
	finding
	ID string `json:"id"`
}

// A mergeRecord is what an item's branch has yet to take in.
type mergeRecord struct {
	Base      string   `json:"base,omitempty"`   // a commit that it must come to contain
	Theirs    string   `json:"theirs,omitempty"` // the commit whose merge has conflicts
	Conflicts []string `json:"conflicts,omitempty"`
	Staged    []string `json:"staged,omitempty"` // what git had staged when it stopped at the conflicts
	Links     []string `json:"links,omitempty"`  // and its index entries for submodules, which may not be checked out
}

// fillIn makes the maps that are missing.
func (r *jobRecord) fillIn() {
	p := &r.Private
	sets := []*pathSet{&r.Watch, &r.ToCommit, &r.MadeByCheck, &r.Swept, &r.Shelved}
	for _, set := range append(sets, &p.Files, &p.Ignored, &p.Staged, &p.Leaked, &p.Contents) {
		if *set == nil {
			*set = pathSet{}
		}
	}
	if r.Fullest == nil {
		r.Fullest = map[string]string{}
	}
}

// findings are the doubts and the notes, with their levels, which JSON does not keep.
func (r *jobRecord) findings() findings {
	return slices.Concat(r.Doubts.as(levelDoubt), r.Notes.as(levelNote))
}

// rejection is the last verdict, if that still stands against the work.
func (r *jobRecord) rejection() *review {
	if r.Rejected == "" || len(r.Rejections) == 0 {
		return nil
	}
	return &r.Rejections[len(r.Rejections)-1]
}

// isInQuestion reports whether a job had doubts, a rejection or a changed protected path when it was last looked at.
func (r *jobRecord) isInQuestion(ctx context.Context, s *store) bool {
	altered, _ := s.diff(ctx, r.Base, r.Seen, pathFrom(s.project.top, r.Folder), r.Protect...)
	return len(r.Doubts) > 0 || r.rejection() != nil || len(r.Protect) > 0 && len(altered) > 0
}

// remark adds a note, unless it is there.
func (r *jobRecord) remark(f finding) {
	const most = 50
	if !r.Remarks.has(f) && len(r.Remarks) < most {
		r.Remarks = append(r.Remarks, f)
	}
}

// lastCommit is where the job's branch got to. After a kill, that may be past the last look.
func (r *jobRecord) lastCommit(project *repo) string {
	if tip := project.resolve("refs/heads/" + r.Branch); r.Holder == byAgent && tip != "" {
		return tip
	}
	return r.Head
}

// isSettled reports whether a job has succeeded on some branch whose work HEAD has.
func isSettled(project *repo, id string, all []*jobRecord) bool {
	return slices.ContainsFunc(all, func(r *jobRecord) bool {
		return slices.Contains(r.Settled, id) && project.isAncestor(r.Head, "HEAD")
	})
}

// A pathSet is stored with Go's escapes, since JSON would change a name that is not UTF-8.
type pathSet map[string]bool

func (s pathSet) add(paths ...string) {
	for _, path := range paths {
		s[path] = true
	}
}

func (s pathSet) sorted() []string { return slices.Sorted(maps.Keys(s)) }

func (s pathSet) MarshalJSON() ([]byte, error) {
	escaped := []string{}
	for _, path := range s.sorted() {
		quoted := strconv.Quote(path)
		escaped = append(escaped, quoted[1:len(quoted)-1])
	}
	return json.Marshal(escaped)
}

func (s *pathSet) UnmarshalJSON(data []byte) error {
	var escaped []string
	if err := json.Unmarshal(data, &escaped); err != nil {
		return err
	}
	*s = pathSet{}
	for _, text := range escaped {
		path, err := strconv.Unquote(`"` + text + `"`)
		if err != nil {
			return err
		}
		s.add(path)
	}
	return nil
}

// lastJobIn is for the commands that only look. It gives the record of a folder's job on
// a branch or, failing that, of its latest job on any. With no branch it takes the current one.
func lastJobIn(r *repo, dir, branch string) (*jobRecord, error) {
	s, err := findStore(r)
	if err != nil {
		return &jobRecord{}, err
	}
	if old := oldCheckout(r, dir); old != nil {
		return old.record(r), old.err
	}
	folder, _ := within(r.top, dir)
	all, damage := s.readJobs()
	all = keepIf(all, func(job *jobRecord) bool { return job.Folder == folder })
	if len(all) == 0 {
		return &jobRecord{}, damage
	}
	own, err := s.readJob(jobKey{cmp.Or(branch, r.currentBranch()), folder})
	if own.ID != "" || err != nil {
		return own, err
	}
	all[0].Open = false // Only a run can tell whether its work is on this branch.
	return all[0], nil
}

// openJobsList is the list of the open job in a folder, or nothing.
func openJobsList(r *repo, dir, branch string) string {
	job, _ := lastJobIn(r, dir, branch)
	if !job.Open || job.List.Path == "" {
		return ""
	}
	return pathFrom(r.top, job.List.Path)
}

// privateFiles were untracked, ignored or stashed when the user handed the tree over, or were written by -setup.
type privateFiles struct {
	Files    pathSet `json:"files"`    // those that git shows as dirty
	Ignored  pathSet `json:"ignored"`  // files and folders
	Contents pathSet `json:"contents"` // their ids, by which a copy is known
	Staged   pathSet `json:"staged"`   // those that the agent has staged, which is not the user's git add
	Leaked   pathSet `json:"leaked"`   // those that the agent has committed
}

func (p privateFiles) wasIgnored(path string) bool {
	return filepath.IsLocal(path) && anyAbove(path, func(part string) bool { return p.Ignored[part] })
}

func (p privateFiles) has(path string) bool { return p.Files[path] || p.wasIgnored(path) }

// release lets go of what the agent has put into git.
func (p privateFiles) release() {
	for _, path := range slices.Concat(p.Staged.sorted(), p.Leaked.sorted()) {
		delete(p.Files, path)
		delete(p.Ignored, path)
	}
	clear(p.Staged)
	clear(p.Leaked)
}
