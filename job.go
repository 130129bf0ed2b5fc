package main

// A job is the work from its first run to the run that succeeds. It stores two trees:
//
//	seen   the work tree at the last look
//	base   the same, without the agent's work
//
// Their diff is the agent's work, and what stands against the job is computed from
// that. So a change that is undone needs no code: it has left the diff.

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// lookGrace is how long ralph goes on looking at the work of an agent that was interrupted.
	lookGrace = 3 * time.Second

	// clockSkew allows for a sandbox whose clock is behind, when commits are picked by their dates.
	clockSkew = 10 * time.Minute
)

// An actor is someone who changes a work tree.
type actor string

const (
	byUser  actor = ""
	byAgent actor = "agent"
	byCheck actor = "check" // or one of git's hooks
	bySetup actor = "setup"
	byMerge actor = "merge" // one that ralph makes
)

// A change is what differs between two looks.
type change struct {
	by    actor
	edits []diffEntry // without the diaries, and without what the check writes
}

type job struct {
	*jobRecord
	store *store
	repo  *repo
	lens  *lens
	dir   string       // where the agent works
	old   *oldBaseline // what an earlier release left, until it has been upgraded

	diaries diaryFolders
	papers  []string // the prompt, the lists and what init wrote, which may be published; absolute

	now        *look                // It is nil before the first look.
	work       []diffEntry          // the diff of base and seen
	workByPath map[string]diffEntry // the same, by path
	isSeen     bool                 // Nobody has changed the tree since the last look.

	tips       []string // the commits that were there before this loop
	newCommits []string // the agent's and ralph's in this loop, oldest first

	stashed map[string][]diffEntry // what each stash holds, once that has been asked
}

// openJob takes up the record for a branch and a folder, and looks at nothing yet.
// With accept, a damaged record counts as none.
func openJob(r *repo, dir string, key jobKey, accept bool) (*job, error) {
	s, err := findStore(r)
	if err != nil {
		return nil, err
	}
	record, err := s.readJob(key)
	if err != nil && !accept {
		return nil, err
	}
	j := &job{jobRecord: record, store: s, repo: r, lens: newLens(s), dir: dir}
	j.stashed = map[string][]diffEntry{}
	return j, nil
}

// resume takes a loop's first look, and starts a job unless one is open. It gives what has changed
// since the last run, which after a kill is the agent's doing. watch has absolute paths.
func (j *job) resume(ctx context.Context, watch []string, accept bool) (change, error) {
	if err := j.store.create(); err != nil {
		return change{}, err
	}
	if err := j.upgrade(ctx, watch, accept); err != nil {
		return change{}, err
	}
	previous, err := j.takeUp(ctx, watch, accept)
	if err != nil {
		return change{}, err
	}
	who := j.Holder
	if accept && who == byAgent && !j.Disposable {
		who = byUser
	}
	if who == byCheck { // ralph was killed, so some of what has changed may be the user's own files.
		who = bySetup
	}

	j.tips = nil
	var c change
	if j.Open {
		if who == byAgent && j.repo.isGit() { // Since the kill, the user may have added a secret.
			j.Private.Ignored.add(j.usersIgnored()...)
		}
		j.setWatch(watch)
		c, err = j.look(ctx, who)
	} else {
		err = j.begin(ctx, watch, previous)
	}
	if err == nil && accept {
		j.accept()
	}
	j.newCommits = nil
	if j.repo.isGit() {
		tips, _ := j.repo.git("for-each-ref", "--format=%(objectname)", "refs/heads", "refs/remotes")
		j.tips = strings.Fields(tips)
	}
	return c, err
}

// takeUp makes the record that of the open job whose work is here, if there is one, on
// whichever branch that began. Otherwise it gives the last job that this one may follow on.
func (j *job) takeUp(ctx context.Context, watch []string, accept bool) (previous *jobRecord, err error) {
	if j.now != nil && j.Open {
		return nil, nil
	}
	if j.Disposable {
		return j.jobRecord, j.checkTrees(ctx, accept)
	}
	j.setWatch(watch)
	now, err := j.lens.look(ctx)
	if err != nil {
		return nil, err
	}
	all, damage := j.store.readJobs()
	all = keepIf(all, func(r *jobRecord) bool { return r.Folder == j.Folder })
	isOpen := func(r *jobRecord) bool { return r.Open && !isSettled(j.repo, r.ID, all) }
	others := keepIf(all, func(r *jobRecord) bool { return r.Branch != j.Branch && isOpen(r) })

	j.Open = isOpen(j.jobRecord) && (!j.isOnRemadeBranch() || j.hasWorkOf(ctx, j.jobRecord, now))
	if j.Open {
		for _, other := range others { // If the user has merged its branch, that is an agent's work too.
			theirs, _ := j.store.edits(ctx, other.Base, other.Seen)
			j.shelve(theirs)
		}
		return j.jobRecord, j.checkTrees(ctx, accept)
	}
	if damage != nil {
		if !accept {
			return nil, damage
		}
		j.store.forgetDamagedJobs()
	}

	for _, other := range others {
		if isCutOff := j.followsKilled(other); isCutOff || j.hasWorkOf(ctx, other, now) {
			err := j.carryOn(ctx, other, now, isCutOff)
			return j.jobRecord, cmp.Or(j.checkTrees(ctx, accept), err)
		}
	}
	if j.ID == "" && len(all) > 0 {
		return all[0], context.Cause(ctx)
	}
	return j.jobRecord, context.Cause(ctx)
}

// isOnRemadeBranch reports whether the job's branch has been deleted, and another made with its name.
func (j *job) isOnRemadeBranch() bool {
	moves := j.repo.reflog("refs/heads/"+j.Branch, time.Unix(0, 0))
	return strings.Contains(moves, " branch: Created") && !strings.Contains(moves, j.Head)
}

// followsKilled reports whether this branch is that of a killed job, renamed since, or has been made from it.
func (j *job) followsKilled(other *jobRecord) bool {
	if other.Holder != byAgent {
		return false
	}
	moves := j.repo.reflog("refs/heads/"+j.Branch, other.Looked)
	isRenamed := strings.Contains(moves, "renamed refs/heads/"+other.Branch+" to ")
	isMadeFrom := strings.Contains(moves, other.lastCommit(j.repo)+" branch: Created")
	return isRenamed || isMadeFrom
}

// checkTrees fails if an open job's trees are gone. With accept, that ends the job.
func (j *job) checkTrees(ctx context.Context, accept bool) error {
	trees, _ := j.store.lookUp(ctx, string(j.Base)+"^{tree}", string(j.Seen)+"^{tree}")
	if !j.Open || !slices.Contains(trees, "") {
		return nil
	}
	if accept {
		j.Open = false
		return context.Cause(ctx)
	}
	return damaged(j.store.jobFile(j.jobKey), "git has pruned the files that the job began with")
}

// hasWorkOf reports whether HEAD has a job's commits, perhaps rebased, or the work tree a file as its agent left it.
func (j *job) hasWorkOf(ctx context.Context, other *jobRecord, now *look) bool {
	if tip := other.lastCommit(j.repo); tip != other.Start {
		if gone, _, err := j.repo.compare(tip, now.head); err == nil && len(gone) == 0 {
			return true
		}
	}

	// A job whose trees are gone can be known only by its commits.
	theirs, _ := j.store.edits(ctx, other.Base, other.Seen)
	apart, err := j.store.edits(ctx, other.Seen, now.tree)
	differs := byPath(apart)
	return err == nil && slices.ContainsFunc(theirs, func(e diffEntry) bool {
		return differs[e.path].path == "" && !j.isDiary(e.path)
	})
}

// carryOn makes another branch's job this branch's too. If that one was killed, the agent's last commits
// there are its work. Of what else has happened since, only an uncommitted edit of a test or a protected
// file is, and only if the tree has come straight from that job, which isCutOff says.
func (j *job) carryOn(ctx context.Context, other *jobRecord, now *look, isCutOff bool) (err error) {
	tip := other.lastCommit(j.repo)
	if j.repo.resolve("refs/heads/"+other.Branch) == "" {
		j.store.forgetJob(other.jobKey)
		if isCutOff {
			tip = now.head
		}
	}
	other.Holder, other.Branch, other.Settled = byUser, j.Branch, j.Settled
	*j.jobRecord = *other

	unseen, _ := j.repo.diff(j.Head, tip)
	j.noteLeaks(unseen)
	if isCutOff {
		dirty, _ := j.store.diff(ctx, now.headTree, now.tree, j.repo.top)
		protected, _ := j.protectedIn(ctx, now.headTree, now.tree)
		unseen = append(unseen, keepIf(dirty, func(e diffEntry) bool {
			return !e.isAddition() && (isTestPath(e.path) || slices.Contains(protected, e))
		})...)
	}
	j.Head = tip
	j.Seen, err = j.store.overlay(ctx, j.Seen, unseen)
	return err
}

// begin starts a job on the tree as it is. What the previous one left uncommitted is still for -commit to take.
func (j *job) begin(ctx context.Context, watch []string, previous *jobRecord) error {
	last := *previous
	*j.jobRecord = jobRecord{
		ID:          newJobID(),
		jobKey:      j.jobKey,
		Disposable:  j.Disposable,
		Settled:     j.Settled,
		Merge:       j.Merge,
		ToCommit:    last.ToCommit,
		MadeByCheck: last.MadeByCheck,
		Swept:       last.Swept,
		Private:     last.Private,
	}
	j.Check.Failure = last.Check.Failure
	if j.Disposable && last.ID != "" { // Its log goes on through all that is done in the work tree.
		j.ID, j.Iterations = last.ID, last.Iterations
	}
	j.setWatch(watch)
	now, err := j.lens.look(ctx)
	if err != nil {
		return err
	}

	var since []diffEntry
	if last.Seen != "" {
		since, err = j.store.edits(ctx, last.Seen, now.tree)
	}
	if last.Seen == "" || err != nil { // With no earlier tree, every dirty file is the user's.
		for path := range now.codes {
			since = append(since, diffEntry{path: path})
		}
	}

	j.Open = true
	j.Base, j.Seen = now.tree, now.tree
	j.Start, j.Head = now.head, now.head
	j.now = now
	j.setWork(nil)
	for _, e := range since {
		if j.ToCommit[e.path] && len(now.stashes) > 0 { // The user may have stashed what the last job left.
			j.Shelved.add(e.oldID + e.path)
		}
	}
	j.noteWhoseIsDirty(byUser, since, nil)
	j.notePrivate(byUser, since)
	j.noteHistory(byUser, nil)
	j.isSeen = true
	return nil
}

func newJobID() string { return fmt.Sprintf("%08x", rand.Uint32()) }

// setWatch adds to the files that count even if git ignores them. It follows links, since a look does not.
func (j *job) setWatch(paths []string) {
	j.fillIn()
	for _, path := range paths {
		j.Watch.add(j.pathOf(path))
	}
	j.lens.setWatch(j.Watch)
}

// pathOf gives the path by which a look knows the file that an absolute path leads to.
func (j *job) pathOf(path string) string {
	return relativeTo(j.repo.top, realPath(path))
}

// look puts what has changed since the last look down to who. After an error the job is as it was.
func (j *job) look(ctx context.Context, who actor) (change, error) {
	ctx, release := withGrace(ctx, lookGrace)
	defer release()
	j.isSeen = false
	if j.workByPath == nil {
		if err := j.moveBase(ctx, nil); err != nil {
			return change{}, err
		}
	}

	now, err := j.lens.look(ctx)
	if err != nil {
		if j.repo.isGit() { // There was no time for the files, but revert must know the commits.
			moved, _ := j.moveTo(j.repo.resolve("HEAD"), who)
			j.newCommits = append(j.newCommits, moved.own...)
		}
		return change{}, err
	}
	moved, err := j.moveTo(now.head, who)
	if err != nil {
		return change{}, err
	}
	names, err := j.store.diff(ctx, j.Seen, now.tree, j.repo.top)
	if err != nil {
		return change{}, j.unreadable(ctx, err)
	}
	base, err := j.nextBase(ctx, who, names, now, moved)
	if err != nil {
		return change{}, err
	}
	work := j.work
	if len(names) > 0 {
		if work, err = j.store.edits(ctx, base, now.tree); err != nil {
			return change{}, j.unreadable(ctx, err)
		}
	}
	if err := j.followBranch(now, who); err != nil {
		return change{}, err
	}

	edits := asFiles(names)
	c := change{by: who}
	c.edits = keepIf(edits, func(e diffEntry) bool { return !j.isDiary(e.path) && !j.isMade(e, now) })
	if who == byUser {
		j.noteUndone(work)
	}
	j.noteSwept(moved.changes, edits)
	j.Base, j.Seen, j.Head = base, now.tree, now.head
	j.now = now
	j.setWork(work)
	j.noteWhoseIsDirty(who, edits, moved.changes)
	j.notePrivate(who, slices.Concat(edits, moved.changes))
	j.noteHistory(who, &moved)
	j.noteLeaks(moved.changes)
	j.isSeen = true
	return c, nil
}

// noteSwept remembers the user's uncommitted files that a commit has taken along unchanged, as git add -A does.
func (j *job) noteSwept(committed, edits []diffEntry) {
	edited := byPath(edits)
	for _, e := range committed {
		isUsers := edited[e.path].path == "" && !j.isInWork(e.path) && !j.ToCommit[e.path] && !j.MadeByCheck[e.path]
		if isUsers && j.now != nil && j.now.isDirty(e.path) {
			j.Swept.add(e.newID + e.path)
		}
	}
}

// noteUndone remembers what the user has taken out of the work, since git stash pop may bring it back.
func (j *job) noteUndone(work []diffEntry) {
	left := byPath(work)
	j.shelve(keepIf(j.work, func(e diffEntry) bool { return left[e.path].path == "" }))
	if len(work) == 0 && len(j.work) > 0 {
		j.Rejected = ""
	}
}

// shelve remembers some work as an agent's, whoever brings it into the tree.
func (j *job) shelve(work []diffEntry) {
	for _, e := range work {
		j.Shelved.add(e.newID + e.path)
	}
}

// unreadable explains a failure to compare trees.
func (j *job) unreadable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return err
	}
	return damaged(j.store.jobFile(j.jobKey), "its trees cannot be read: "+firstLine(err))
}

func (j *job) setWork(work []diffEntry) {
	j.work = work
	j.workByPath = byPath(work)
}

func (j *job) isInWork(path string) bool { return j.workByPath[path].path != "" }

// nextBase copies into base the changes that are not the agent's. A path that the agent has changed stays its own.
func (j *job) nextBase(ctx context.Context, who actor, names []diffEntry, now *look, moved movement) (treeID, error) {
	// A check runs what the agent wrote, so it is no way round -protect.
	var held []string
	if (who == byCheck || who == bySetup) && len(j.work) > 0 && len(names) > 0 {
		protected, err := j.protectedIn(ctx, j.Seen, now.tree)
		if err != nil {
			return "", err
		}
		held = pathsOf(slices.DeleteFunc(protected, diffEntry.isAddition))
	}

	others := keepIf(names, func(e diffEntry) bool {
		e.path = pathOf(e.path)
		switch {
		case j.isInWork(e.path), j.Shelved[e.newID+e.path]:
			return false
		case j.isMade(e, now):
			return true
		case j.now != nil && j.now.isDirty(e.path) && e.oldID == j.store.idOf(pathFrom(j.repo.top, e.path)):
			return true // The file is as it was, and a commit has only stored it another way, as autocrlf does.
		case who == byAgent:
			theirs, wasPulled := moved.pulled[e.path]
			return wasPulled && theirs.newID == e.newID
		}
		return !slices.Contains(held, e.path)
	})
	if j.Base == j.Seen && len(others) == len(names) {
		return now.tree, nil
	}
	return j.store.overlay(ctx, j.Base, others)
}

// isMade reports whether a change is to a report or a cache, which anyone who runs the tests writes again.
func (j *job) isMade(e diffEntry, now *look) bool {
	isReport := j.MadeByCheck[e.path] || j.Private.Files[e.path] && isLitter(e.path)
	return isReport && (now.isUntracked(e.path) || e.isRemoval())
}

// isLitter reports whether a file is of a kind that tools leave behind.
func isLitter(path string) bool {
	const litter = `\.(log|pyc)$|(^|/)(\.DS_Store$|\.coverage$|\.pytest_cache/)`
	return re(litter).MatchString(path)
}

// noteWhoseIsDirty keeps up the two things about a dirty file that the trees cannot tell.
func (j *job) noteWhoseIsDirty(who actor, edits, committed []diffEntry) {
	for _, e := range edits {
		switch {
		case j.isInWork(e.path):
		case who == byUser && j.Disposable && !j.MadeByCheck[e.path]:
			j.ToCommit.add(e.path)
		case who == byCheck && e.isAddition():
			j.MadeByCheck.add(e.path)
		case who != byCheck:
			delete(j.ToCommit, e.path)
		}
		if who == byUser || who == byMerge {
			delete(j.Fullest, e.path)
		}
	}

	// A file that the agent has committed and then put back is out of the diff, and HEAD still has the change.
	restored := keepIf(pathsOf(slices.Concat(edits, committed)), func(path string) bool {
		return who == byAgent && j.now.isDirty(path) && !j.isInWork(path)
	})
	if len(restored) > 0 {
		sinceStart, _ := j.repo.diff(j.Start, j.Head)
		inHead := byPath(sinceStart)
		j.ToCommit.add(keepIf(restored, func(path string) bool { return inHead[path].path != "" })...)
	}
	maps.DeleteFunc(j.ToCommit, func(path string, _ bool) bool { return !j.now.isDirty(path) })
	maps.DeleteFunc(j.MadeByCheck, func(path string, _ bool) bool { return !j.now.isUntracked(path) })
}

// A movement is what has happened to HEAD between two looks.
type movement struct {
	own      []string             // the commits that were made here, oldest first
	changes  []diffEntry          // in those
	pulled   map[string]diffEntry // what other people's commits have brought
	rewrites bool                 // Some commit is gone.
}

// moveTo tells the agent's new commits from those that it has pulled, checked out or rebased.
func (j *job) moveTo(head string, who actor) (m movement, err error) {
	if head == j.Head || who == byUser || who == byMerge {
		return m, nil
	}
	gone, come, err := j.repo.compare(j.Head, head)
	if err != nil {
		return m, j.unreadable(j.repo.ctx, err)
	}
	m.rewrites = len(gone) > 0
	if len(come) == 0 {
		return m, nil
	}
	since := j.Looked.Add(-clockSkew)
	fresh, err := j.repo.beyond(head, slices.Concat([]string{j.Head}, j.tips, j.repo.fetchedSince(since)))
	if err != nil {
		return m, err
	}

	var theirs string
	for _, c := range come {
		if fresh[c.hash] && !c.isMerge() && c.authored.After(since) {
			m.own = append(m.own, c.hash)
		} else if !fresh[c.hash] && !slices.Contains(j.Commits, c.hash) {
			theirs = c.hash
		}
	}
	if theirs != "" {
		fork, _ := j.repo.git("merge-base", j.Head, theirs)
		brought, _ := j.repo.diff(fork, theirs)
		m.pulled = byPath(brought)
	}
	m.changes, err = j.repo.logChanges(append([]string{head}, negated(j.Head, theirs)...)...)

	// A commit that takes the place of one of the user's may hold their work, so revert must not know it.
	isUsers := func(c pastCommit) bool { return !slices.Contains(j.Commits, c.hash) }
	if slices.ContainsFunc(gone, isUsers) && j.repo.currentBranch() == j.Branch {
		m.own = nil
	}
	return m, err
}

func negated(commits ...string) (revisions []string) {
	for _, commit := range commits {
		if commit != "" {
			revisions = append(revisions, "^"+commit)
		}
	}
	return revisions
}

// followBranch moves the job to the branch that HEAD is now on. The old branch keeps it too, as it last stood.
func (j *job) followBranch(now *look, who actor) error {
	if now.branch == j.Branch || now.branch == detachedHead || !j.repo.isGit() || j.Disposable {
		return nil
	}
	there, err := j.store.readJob(jobKey{now.branch, j.Folder})
	if err != nil {
		return err
	}
	if there.Open && there.ID != j.ID {
		return halt{because(reasonBlocked, "HEAD has moved to the branch %s, which has a job of its own\n"+
			"hint: run ralph again, here or on %s", now.branch, j.Branch)}
	}
	if err := j.handTo(byUser); err != nil {
		return err
	}
	j.Holder = who
	j.Branch = now.branch
	j.Settled = there.Settled
	j.Tip, j.Dropped = now.head, nil
	return nil
}

// noteHistory follows the commits and the stashes.
func (j *job) noteHistory(who actor, moved *movement) {
	const keptCommits = 1000
	j.Looked = time.Now()
	if moved != nil {
		j.newCommits = append(j.newCommits, moved.own...)
		j.AgentCommits = j.AgentCommits || who == byAgent && len(moved.own) > 0
		j.Commits = append(j.Commits, moved.own...)
		j.Commits = j.Commits[max(0, len(j.Commits)-keptCommits):]
	}

	mayHaveDropped := len(j.Dropped) > 0 || moved != nil && moved.rewrites
	if mayHaveDropped && (j.now.branch == j.Branch || strings.HasPrefix(j.Branch, detachedHead)) {
		if gone, _, err := j.repo.compare(j.Tip, j.Head); err == nil {
			j.Dropped = nil
			for _, c := range gone {
				if !slices.Contains(j.Commits, c.hash) {
					j.Dropped = append(j.Dropped, c.hash)
				}
			}
		}
	}
	if (who == byUser || who == byMerge) && len(j.Dropped) == 0 && j.Tip != j.Head {
		j.Tip = j.Head
		if len(j.work) == 0 || j.Start == j.Head {
			j.Start = j.Head
		} else if j.Start != "" { // The user has pulled, rebased or reset, and Start must stay below HEAD.
			fork, _ := j.repo.git("merge-base", j.Start, j.Head)
			j.Start = cmp.Or(fork, j.Head)
		}
	}

	stashes := map[string]actor{}
	for _, s := range j.now.stashes {
		maker, isKnown := j.Stashes[s.commit]
		if !isKnown && who == byAgent && s.isOn(j.now.branch) {
			maker = byAgent
		}
		stashes[s.commit] = maker
	}
	j.Stashes = stashes
}

// takeTheirs is for a merge that ralph has made: in these files, the agent's work is what differs from theirs.
func (j *job) takeTheirs(ctx context.Context, theirs string, paths []string) error {
	names, err := j.store.diff(ctx, j.Base, treeID(theirs), j.repo.top)
	if err != nil {
		return err
	}
	return j.moveBase(ctx, keepIf(names, func(e diffEntry) bool { return slices.Contains(paths, e.path) }))
}

// moveBase lays entries over base.
func (j *job) moveBase(ctx context.Context, entries []diffEntry) error {
	base, err := j.store.overlay(ctx, j.Base, entries)
	if err != nil {
		return err
	}
	work, err := j.store.edits(ctx, base, j.Seen)
	if err == nil {
		j.Base = base
		j.setWork(work)
	}
	return err
}

// approve settles the doubts about the work as it is, which stay on record as notes.
func (j *job) approve() {
	j.Approved, j.Rejected = j.sum(), ""
	j.Doubts, j.Notes = nil, slices.Concat(j.Doubts, j.Notes)
}

// accept takes things as they stand.
func (j *job) accept() {
	j.ToCommit.add(j.uncommitted()...)
	leaks := j.leaks()
	j.Private.release(append(j.Private.Staged.sorted(), leaks...))
	for _, other := range j.others() {
		if len(other.Private.Leaked) > 0 {
			other.Private.release(leaks)
			j.store.writeJob(other) // If this fails, the push stays held.
		}
	}
	j.Base, j.Start, j.Tip = j.Seen, j.Head, j.Head
	j.setWork(nil)
	j.caseFile = caseFile{IsAccepted: true}
	j.fillIn()
	for commit := range j.Stashes {
		j.Stashes[commit] = byUser
	}
}

// handTo notes on disk who may change the tree from now on, in case ralph is killed.
func (j *job) handTo(who actor) error {
	j.Holder = who
	j.ID = cmp.Or(j.ID, newJobID())
	if j.now != nil {
		j.Uncommitted = len(j.uncommitted()) > 0
	}
	return j.store.writeJob(j.jobRecord)
}

// lend gives the tree to someone else while do runs. Their changes are not the
// agent's, even if they fail or are interrupted.
func (j *job) lend(ctx context.Context, who actor, do func() error) (change, error) {
	if err := j.handTo(who); err != nil {
		return change{}, err
	}
	doErr := do()
	c, err := j.look(ctx, who)
	if err == nil {
		err = j.handTo(byAgent)
	}
	return c, cmp.Or(doErr, err)
}

// leave hands the tree back to the user. If ralph could not look at it after
// the last turn, it leaves the job as a kill would.
func (j *job) leave(isOver bool) error {
	const keptIDs = 50
	if j.now == nil {
		return nil
	}
	if !j.isSeen {
		return j.handTo(j.Holder) // The agent may have deleted the record.
	}
	if isOver {
		j.Open = false
		j.ToCommit.add(j.uncommitted()...)
		j.Settled = append(j.Settled[max(0, len(j.Settled)-keptIDs):], j.ID)
	}
	return j.handTo(byUser)
}

// uncommitted lists the files that -commit would take.
func (j *job) uncommitted() []string {
	if j.now == nil {
		return nil
	}
	paths := slices.Concat(pathsOf(j.work), j.ToCommit.sorted())
	slices.Sort(paths)
	return keepIf(slices.Compact(paths), func(path string) bool { return j.now.isDirty(path) && !j.isPrivate(path) })
}

// unshipped is uncommitted without the lists, the diaries and litter, which a push can do without.
func (j *job) unshipped() []string {
	return keepIf(j.uncommitted(), func(path string) bool { return j.isCode(path) && !j.Watch[path] && !isLitter(path) })
}

// leftovers lists the uncommitted files that could be why a check passes.
func (j *job) leftovers() []string {
	return keepIf(j.unshipped(), func(path string) bool { return filepath.Ext(path) != ".md" })
}

func (j *job) isDiary(path string) bool { return j.diaries.has(pathFrom(j.repo.top, path)) }

// isCode reports whether a path is in the project, and is neither the list nor a diary.
func (j *job) isCode(path string) bool {
	return !filepath.IsAbs(path) && path != j.List.Path && !j.isDiary(path)
}

// sum stands for the agent's work in the project, so that an approval or a rejection can be known again.
func (j *job) sum() string {
	return sumOf(keepIf(j.work, func(e diffEntry) bool { return !filepath.IsAbs(e.path) }), j.isDiary)
}

// sumOf stands for the result of some edits, other than those to pass over.
func sumOf(edits []diffEntry, isPassedOver func(path string) bool) string {
	var text strings.Builder
	for _, e := range edits {
		if !isPassedOver(e.path) {
			fmt.Fprintln(&text, e.path, e.newID, e.newMode == executableMode)
		}
	}
	return digest(strings.NewReader(text.String()))
}

// protect sets the pathspecs that the agent must leave alone. What it has already changed
// stays protected, whatever the flags now say.
func (j *job) protect(ctx context.Context, specs, files []string) error {
	altered, err := j.protectedIn(ctx, j.Base, j.Seen)
	j.Protect = slices.Clone(specs)
	for _, path := range files {
		if real := realPath(path); real != path {
			j.Protect = append(j.Protect, j.literalSpec(real))
		}
	}
	for _, e := range altered {
		j.Protect = append(j.Protect, j.literalSpec(e.path))
	}
	return err
}

func (j *job) literalSpec(path string) string { return ":(top,literal)" + j.store.name(path) }

// protectedFiles gives the absolute paths of what pathspecs would miss: a file that
// one names and that git may ignore, and what a link that one matches leads to.
func (j *job) protectedFiles(specs []string) (paths []string) {
	for _, spec := range specs {
		if info, err := os.Stat(pathFrom(j.dir, spec)); err == nil && !info.IsDir() {
			paths = append(paths, pathFrom(j.dir, spec))
		}
	}
	if len(specs) > 0 && j.repo.isGit() {
		for _, link := range j.repo.tracksAs(linkMode, j.dir, specs...) {
			paths = append(paths, pathFrom(j.repo.top, link))
		}
	}
	return paths
}

// protectedIn gives the protected files that differ between two trees.
func (j *job) protectedIn(ctx context.Context, old, new treeID) ([]diffEntry, error) {
	if len(j.Protect) == 0 {
		return nil, nil
	}
	names, err := j.store.diff(ctx, old, new, j.dir, j.Protect...)
	return asFiles(names), err
}

// diaries are the files in which agents take notes. Writing one is no progress.
var diaries = []string{"progress.txt", ".agent/NOTES.md", ".agent/STATUS.md"}

// diaryFolders are the places where agents keep them: the top, the run's folder, and beside the prompt and the lists.
type diaryFolders []string

func (folders diaryFolders) has(path string) bool {
	for _, diary := range diaries {
		if dir, ok := strings.CutSuffix(path, "/"+diary); ok {
			return slices.Contains(folders, dir) || slices.Contains(folders, strings.TrimSuffix(dir, "/.ralph"))
		}
	}
	return false
}

// What was the user's and not in git never reaches a remote through ralph. The methods below keep track of it.

// isPrivate reports whether a dirty file must stay out of ralph's commits.
func (j *job) isPrivate(path string) bool {
	return j.Private.has(path) && !j.Private.Leaked[path] && !j.isPaper(path)
}

// isPaper reports whether a file belongs to the loop itself, and so may be published though nobody has added it.
func (j *job) isPaper(path string) bool {
	const (
		specification = `^(specs|tasks)/.*\.md$`
		archived      = `(^|/)(archive/\d{4}-\d\d-\d\d-[^/]*/(prd\.json|progress\.txt)|\.last-branch)$`
	)
	full := pathFrom(j.repo.top, path)
	inFolder, _ := within(j.dir, full)
	return path == j.List.Path || j.isDiary(path) || slices.Contains(j.papers, full) ||
		re(specification).MatchString(path) || re(specification).MatchString(inFolder) || re(archived).MatchString(path)
}

// notePrivate brings the private files up to date after a turn that made these edits.
func (j *job) notePrivate(who actor, edits []diffEntry) {
	p := j.Private
	switch {
	case !j.repo.isGit():
	case who == byUser || who == bySetup:
		j.findPrivate(who, edits)
	default:
		p.Files.add(j.copiesIn(edits)...)
		for path := range j.now.codes {
			if j.now.isStaged(path) && p.has(path) {
				p.Staged.add(path)
			}
		}
	}
}

// findPrivate takes stock after the user's turn or -setup's. A file that the user has added to git is private no more.
func (j *job) findPrivate(who actor, edits []diffEntry) {
	p := j.Private
	now := j.now
	edited := byPath(edits)
	files := pathSet{}
	for path := range now.codes {
		isOthers := !j.isInWork(path) && !j.ToCommit[path] && !j.MadeByCheck[path]
		isEdited := edited[path].path != ""
		isAdded := now.isStaged(path) && !p.Staged[path] || !now.isUntracked(path) && !now.isStaged(path) && isEdited
		isStill := p.has(path) && !p.Leaked[path] && !isAdded
		if isStill || isOthers && (now.isUntracked(path) || who == bySetup && isEdited) {
			files.add(path)
		}
	}
	ignored := pathSet{}
	for path := range files {
		if p.wasIgnored(path) {
			ignored.add(path)
		}
	}
	for path := range p.Ignored {
		if !exists(filepath.Join(j.repo.top, path)) { // The agent may write it again, with the same secret.
			ignored.add(path)
		}
	}
	ignored.add(j.usersIgnored()...)
	ignored.add(now.hidden...)
	j.Private.Files, j.Private.Ignored = files, ignored
	maps.DeleteFunc(p.Staged, func(path string, _ bool) bool { return !files[path] || !now.isStaged(path) })

	clear(p.Contents)
	for _, path := range slices.Concat(files.sorted(), ignored.sorted()) {
		const shortest = 16 // Less than this may be in another file by chance.
		full := filepath.Join(j.repo.top, path)
		if info, err := os.Lstat(full); err == nil && info.Size() >= shortest && !info.IsDir() && !j.isPaper(path) {
			p.Contents.add(j.store.idOf(full))
		}
	}
	if len(p.Leaked) > 0 {
		leaks := j.leaks()
		maps.DeleteFunc(p.Leaked, func(path string, _ bool) bool { return !slices.Contains(leaks, path) })
	}
}

// usersIgnored lists what git ignores, except what came in this job and was there at the last look.
func (j *job) usersIgnored() (paths []string) {
	for _, path := range j.repo.ignored() {
		path = filepath.Clean(path)
		if j.Private.wasIgnored(path) || isWrittenSince(pathFrom(j.repo.top, path), j.Looked) {
			paths = append(paths, path)
		}
	}
	return paths
}

// isWrittenSince reports whether a file, or any in a folder, has changed after a time.
func isWrittenSince(path string, since time.Time) (isWritten bool) {
	const clockTick = 10 * time.Millisecond // Files get their times from a coarse clock.
	filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if isWritten = err != nil || changeTime(info) > since.Add(-clockTick).UnixNano(); isWritten {
			return filepath.SkipAll
		}
		return nil
	})
	return isWritten
}

// copiesIn lists the files to which the agent has brought private content, from another file or from a stash.
func (j *job) copiesIn(edits []diffEntry) (paths []string) {
	if len(edits) == 0 {
		return nil
	}
	for _, e := range edits {
		if e.isAddition() && j.Private.Contents[e.newID] && !j.repo.hasHeld(j.Start, e.newID) {
			paths = append(paths, e.path)
		}
	}
	for commit, maker := range j.Stashes {
		if maker == byAgent {
			continue
		}
		if _, isRead := j.stashed[commit]; !isRead {
			untracked := commit + "^3"
			j.stashed[commit], _ = j.repo.logChanges("--no-walk", "--first-parent", commit, untracked)
		}
		isKept := slices.ContainsFunc(j.now.stashes, func(s stash) bool { return s.commit == commit })
		stashed := byPath(j.stashed[commit])
		for _, e := range edits {
			s, isStashed := stashed[e.path]
			if !isStashed || e.isRemoval() || j.Shelved[s.newID+e.path] {
				continue
			}
			if !isKept || s.newID == e.newID || j.repo.isApplied(commit, e.path) {
				paths = append(paths, e.path)
			}
		}
	}
	return paths
}

// noteLeaks remembers the private files among what the agent has committed.
func (j *job) noteLeaks(committed []diffEntry) {
	for _, e := range committed {
		if j.Private.has(e.path) && !e.isRemoval() {
			j.Private.Leaked.add(e.path)
		}
	}
}

// leaks lists the private files that an agent has put into a commit of HEAD which no remote has.
// Those of other jobs count too, since their commits may have been merged or built on.
func (j *job) leaks() []string {
	theirs := pathSet{}
	for _, other := range j.others() {
		maps.Copy(theirs, other.Private.Leaked)
	}
	if len(theirs)+len(j.Private.Leaked) == 0 {
		return nil
	}
	committed, err := j.repo.logChanges("HEAD", "--not", "--remotes")
	if err != nil {
		return j.Private.Leaked.sorted()
	}
	isLeak := func(e diffEntry) bool { return j.Private.Leaked[e.path] || theirs[e.path] && e.isAddition() }
	return distinct(pathsOf(keepIf(committed, isLeak)))
}

// others are the jobs of other branches and folders.
func (j *job) others() []*jobRecord {
	all, _ := j.store.readJobs()
	return keepIf(all, func(other *jobRecord) bool { return other.jobKey != j.jobKey })
}

// refuseLeaks fails if a push would publish a private file.
func (j *job) refuseLeaks() error {
	paths := slices.DeleteFunc(j.leaks(), j.isPaper)
	if len(paths) == 0 {
		return nil
	}
	return fmt.Errorf("the agent has committed %s, which you had not put in git\n"+
		"hint: take that out of the commits; or -accept, if it may be published", abbreviate(paths))
}

// privateEdits lists the agent's changes that -commit cannot take, other than to what git ignored.
func (j *job) privateEdits() []string {
	return keepIf(pathsOf(j.work), func(path string) bool {
		return j.now.isDirty(path) && j.isPrivate(path) && !j.Private.wasIgnored(path)
	})
}

// privateNames lists the private files, first those that git add -A would take. It leaves out ignored folders.
func (j *job) privateNames() []string {
	ignored := keepIf(j.Private.Ignored.sorted(), func(path string) bool {
		info, err := os.Lstat(filepath.Join(j.repo.top, path))
		return err == nil && !info.IsDir() && !isLitter(path) && !j.Private.Files[path]
	})
	return slices.DeleteFunc(append(j.Private.Files.sorted(), ignored...), j.isPaper)
}

// A jobRecord is a job as the store keeps it: one JSON file for each branch and folder.
// Its paths are relative to the top, so that the project can move.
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

	Shelved pathSet           `json:"shelved"`           // the ids and paths of an agent's work that is not here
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

// owesList reports whether the agent has removed tasks or, if doubts count, changed them.
func (r *jobRecord) owesList(doubtsCount bool) bool {
	return len(r.List.lost()) > 0 || doubtsCount && slices.Contains(r.Doubts.paths(), r.List.Path)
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

// release lets go of some files that the agent has put into git.
func (p privateFiles) release(paths []string) {
	for _, path := range paths {
		for _, set := range []pathSet{p.Files, p.Ignored, p.Staged, p.Leaked} {
			delete(set, path)
		}
	}
}
