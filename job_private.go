package main

// What was the user's and not in git never reaches a remote through ralph.

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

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
		isOthers := !j.isAgents(path) && !j.Left[path] && !j.Made[path]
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
	for _, path := range slices.Concat(j.repo.ignored(), now.hidden) {
		// What is new since the job began, and was there at the last look, is the agent's.
		path = filepath.Clean(path)
		isKnown := p.wasIgnored(path) || slices.Contains(now.hidden, path)
		if isKnown || isWrittenSince(pathFrom(j.repo.top, path), j.Looked) {
			ignored.add(path)
		}
	}
	j.Private.Files, j.Private.Ignored = files, ignored
	maps.DeleteFunc(p.Staged, func(path string, _ bool) bool { return !files[path] || !now.isStaged(path) })

	clear(p.Contents)
	for _, path := range slices.Concat(files.sorted(), ignored.sorted()) {
		const shortest = 16 // Less than this may be in another file by chance.
		full := filepath.Join(j.repo.top, path)
		if info, err := os.Lstat(full); err == nil && info.Size() >= shortest && !info.IsDir() && !j.isPaper(path) {
			p.Contents.add(j.lens.idOf(path))
		}
	}
	if len(p.Leaked) > 0 {
		j.Private.Leaked = pathSet{}
		j.Private.Leaked.add(j.unpushed(p.Leaked)...)
	}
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
		if e.isAddition() && j.Private.Contents[e.newID] {
			paths = append(paths, e.path)
		}
	}
	for commit, maker := range j.Stashes {
		if maker == byAgent {
			continue
		}
		if _, isRead := j.stashed[commit]; !isRead {
			j.stashed[commit] = j.repo.stashed(commit)
		}
		isKept := slices.ContainsFunc(j.now.stashes, func(s stash) bool { return s.commit == commit })
		stashed := byPath(j.stashed[commit])
		for _, e := range edits {
			s, isStashed := stashed[e.path]
			if isStashed && !e.isRemoval() && (!isKept || s.newID == e.newID || s.isAddition() && e.isAddition()) {
				paths = append(paths, e.path)
			}
		}
	}
	return paths
}

// noteLeaks adds to p the private files among what the agent has committed.
func (j *job) noteLeaks(p privateFiles, committed []diffEntry) {
	for _, e := range committed {
		if p.has(e.path) && !e.isRemoval() {
			p.Leaked.add(e.path)
		}
	}
}

// unpushed picks the paths that are in a commit which no remote has.
func (j *job) unpushed(paths pathSet) []string {
	committed, err := j.repo.logChanges("HEAD", "--not", "--remotes")
	inCommits := byPath(committed)
	return keepIf(paths.sorted(), func(path string) bool { return err != nil || inCommits[path].path != "" })
}

// leak fails if a push would publish a private file.
func (j *job) leak() error {
	if len(j.Private.Leaked) == 0 {
		return nil
	}
	paths := slices.DeleteFunc(j.unpushed(j.Private.Leaked), j.isPaper)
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
