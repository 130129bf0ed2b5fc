package main

// Undoing commits with new ones. They are made apart from the user's index and files,
// so a conflict leaves nothing to clear up.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var errConflict = errors.New("later changes conflict")

// revertedSince lists the commits that the history after one says it has reverted,
// unless it has reverted that in turn.
func (r *repo) revertedSince(commit string) (undone []string) {
	const revertNote = `This reverts commit ([0-9a-f]{40,64})`
	if commit == "" {
		return nil
	}
	log, _ := r.git("log", "-z", "--no-show-signature", "--format=%H %B", "--grep=This reverts commit",
		"--ignore-missing", "HEAD", "^"+commit, "--")
	for _, entry := range splitZ(log) {
		hash, message, _ := strings.Cut(entry, " ")
		if slices.Contains(undone, hash) {
			continue
		}
		for _, m := range re(revertNote).FindAllStringSubmatch(message, -1) {
			undone = append(undone, m[1])
		}
	}
	return undone
}

// subjects gives a line for each commit, with its short hash and its subject.
func (r *repo) subjects(commits []string) string {
	var lines []string
	for _, hash := range commits {
		line, err := r.git("show", "-s", "--no-show-signature", "--format=%h %s", "--end-of-options", hash, "--")
		if err != nil {
			line = fmt.Sprintf("%.7s (no longer in the repository)", hash)
		}
		lines = append(lines, oneLine(line))
	}
	return strings.Join(lines, "\n")
}

// A reversal is a line of new commits that no branch has yet.
type reversal struct {
	git     *repo // with an index of its own
	scratch string
	spares  func(path string) bool

	head   string
	undone []string // the commits that there was something to undo in
	spared []string // the paths that they changed, and that stay as they are
}

// reverse makes, on top of head, a commit that undoes each of commits, except at the paths that it spares.
func (r *repo) reverse(head string, commits []string, spares func(path string) bool) (*reversal, error) {
	scratch, err := os.MkdirTemp("", "ralph-revert-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	apart := *r
	apart.index = filepath.Join(scratch, "index")
	v := &reversal{git: &apart, scratch: scratch, spares: spares, head: head}
	for _, hash := range commits {
		if err := v.undo(hash); err != nil {
			return nil, err
		}
	}
	return v, nil
}

func (v *reversal) undo(commit string) error {
	before, err := v.treeBefore(commit)
	if err != nil {
		return err
	}
	tree, err := v.merge(commit, before)
	if err != nil {
		return err
	}
	if current, _ := v.git.git("rev-parse", v.head+"^{tree}"); tree == current {
		return nil
	}
	subject, err := v.git.git("show", "-s", "--no-show-signature", "--format=%s", commit, "--")
	if err != nil {
		return err
	}
	args := []string{"commit-tree", "-p", v.head, tree}
	if signs, _ := v.git.git("config", "--type=bool", "commit.gpgSign"); signs == "true" {
		args = append(args, "-S")
	}
	message := fmt.Sprintf("Revert \"%s\"\n\nThis reverts commit %s.\n", subject, commit)
	if v.head, err = v.git.gitWith(message, args...); err != nil {
		return err
	}
	v.undone = append(v.undone, commit)
	return nil
}

// treeBefore is the tree of a commit's first parent, with the spared paths as the commit has them.
func (v *reversal) treeBefore(commit string) (string, error) {
	if err := v.git.refuseShallowEdge(commit); err != nil {
		return "", err
	}
	parent := v.git.orEmpty(v.git.resolve(commit + "^"))
	changes, err := v.git.diff(parent, commit)
	if err != nil {
		return "", err
	}
	var records []string
	for _, entry := range changes {
		if v.spares(entry.path) {
			v.spared = append(v.spared, entry.path)
			records = append(records, entry.newMode+" "+entry.newID+"\t"+entry.path)
		}
	}
	if _, err := v.git.git("read-tree", parent); err != nil {
		return "", err
	}
	if _, err := v.git.gitWith(joinZ(records), "update-index", "-z", "--index-info"); err != nil {
		return "", err
	}
	return v.git.git("write-tree")
}

// merge gives head's tree with the change from base to other. Git writes the files
// that it merges, so it gets an empty folder for a work tree.
func (v *reversal) merge(base, other string) (string, error) {
	files, err := os.MkdirTemp(v.scratch, "")
	if err != nil {
		return "", err
	}
	if _, err := v.git.git("read-tree", v.head); err != nil {
		return "", err
	}
	if _, err := v.git.git("--work-tree="+files, "merge-recursive", base, "--", v.head, other); err != nil {
		unmerged, _ := v.git.git("diff-index", "--cached", "-z", "--name-only", "--diff-filter=U", v.head, "--")
		if unmerged == "" {
			return "", err
		}
		return "", fmt.Errorf("%w with %.7s in %s", errConflict, base, abbreviate(splitZ(unmerged)))
	}
	return v.git.git("write-tree")
}

// fastForward moves the branch, the index and the files on to a commit, or changes
// nothing. What is staged or edited at other paths stays so.
func (r *repo) fastForward(commit string) error {
	_, err := r.git("-c", "core.hooksPath=/dev/null", "merge", "-q", "--ff-only", "--no-squash", "--no-autostash",
		"--no-verify-signatures", "--no-overwrite-ignore", commit)
	return err
}
