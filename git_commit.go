package main

// Committing the agent's work, and nothing of the user's.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// canCommit fails if git does not know who the user is.
func (r *repo) canCommit() error {
	for _, role := range []string{"GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"} {
		if _, err := r.git("var", role); err != nil {
			return fmt.Errorf("git has no identity to commit with: %s\n"+
				"hint: git config --global user.name NAME, and the same for user.email", lastLines(err.Error(), 1))
		}
	}
	return nil
}

// canCommitHere fails if every commit in this work tree, on the host, would.
func (r *repo) canCommitHere(ctx context.Context) error {
	lock := filepath.Join(r.gitDir, "index.lock")
	if exists(lock) && time.Since(modTime(lock)) > time.Minute { // A newer one may be an editor's, and soon gone.
		return fmt.Errorf("git's index is locked, so nothing can be committed\n"+
			"hint: if no git is running, delete %s", relative(lock))
	}
	if signs, _ := r.git("config", "--type=bool", "commit.gpgSign"); signs != "true" {
		return nil
	}
	_, err := r.host(ctx, "", "commit-tree", "-S", "-m", "ralph: try the signing key", r.orEmpty(""))
	if errors.As(err, &exitError{}) {
		return fmt.Errorf("git cannot sign a commit: %s\n"+
			"hint: unlock your key first, or git config commit.gpgSign false", oneLine(err.Error()))
	}
	return err
}

// commit commits these paths of s, with the new commits of submodules among them.
// Other work inside a nested repository is out of its reach: it commits the rest,
// and then fails with those paths.
func (r *repo) commit(ctx context.Context, s *look, paths []string, message string) error {
	var taken, nested []string
	for _, path := range paths {
		switch {
		case !r.isNested(path):
			taken = append(taken, path)
		case !r.isSubmodule(s, path):
			nested = append(nested, path)
		case s.nestedHead(path) != r.submoduleCommit(s.head, path):
			taken = append(taken, path)
		}
	}
	if len(taken) > 0 {
		if err := r.commitPaths(ctx, s, taken, message); err != nil {
			return err
		}
	}
	if len(nested) > 0 {
		return fmt.Errorf("a nested repository holds work that cannot be committed from here: %s\n"+
			"hint: commit it inside its submodule, or remove the nested .git, or have git ignore the folder",
			abbreviate(nested))
	}
	return nil
}

// isSubmodule reports whether path is a nested repository that this one keeps track
// of. An entry for any other would leave a clone with an empty folder.
func (r *repo) isSubmodule(s *look, path string) bool {
	if s.codes[path] == "" || !r.isRepository(path) {
		return false
	}
	if r.submoduleCommit(s.head, path) != "" {
		return true
	}
	const pathKeys = `^submodule\..*\.path$`
	listed, _ := r.git("config", "-z", "--file", ".gitmodules", "--get-regexp", pathKeys)
	return strings.Contains(listed, "\n"+path+"\x00")
}

// submoduleCommit is the commit that head records for a nested repository, or nothing.
func (r *repo) submoduleCommit(head, path string) string {
	entry, _ := r.git("--literal-pathspecs", "ls-tree", head, "--", path)
	if fields := strings.Fields(entry); len(fields) > 2 && fields[0] == gitlinkMode {
		return fields[2]
	}
	return ""
}

// commitPaths commits from an index of its own, which has nothing that the user staged.
func (r *repo) commitPaths(ctx context.Context, s *look, paths []string, message string) error {
	stagedBefore, err := r.staged()
	if err != nil {
		return err
	}
	// The real index comes first, so that no crash leaves it behind HEAD.
	err = r.stage(ctx, s, paths)
	if err == nil {
		err = r.commitApart(ctx, s, paths, message)
	}
	if err == nil {
		for _, path := range paths {
			delete(stagedBefore, path)
		}
	}
	// A hook may have put other things into the commit, or refused it. The user's
	// next commit must neither undo the first nor take in the second.
	unstageErr := r.unstageAllBut(ctx, stagedBefore)
	if err != nil {
		return err
	}
	return unstageErr
}

func (r *repo) commitApart(ctx context.Context, s *look, paths []string, message string) error {
	file := filepath.Join(r.gitDir, "ralph-index")
	defer os.Remove(file)
	apart := *r
	apart.index, _ = within(r.top, file) // A relative path is the same inside a sandbox.

	readTree := []string{"read-tree", "--index-output=" + apart.index, "--empty"}
	if s.head != "" {
		readTree = []string{"read-tree", "--index-output=" + apart.index, "-im", s.head}
	}
	if _, err := r.work(ctx, r.top, "", readTree...); err != nil {
		return err
	}
	if err := apart.stage(ctx, s, paths); err != nil {
		return err
	}
	_, err := apart.work(ctx, r.top, "", "commit", "-q", "--allow-empty", "-m", message)
	return err
}

// stage puts paths into the index as s has them.
func (r *repo) stage(ctx context.Context, s *look, paths []string) error {
	var gone, present []string
	for _, path := range paths {
		if isDeletion(s.codes[path]) {
			gone = append(gone, path)
		} else {
			present = append(present, path)
		}
	}
	if err := r.updateIndex(ctx, gone, "--force-remove", "--stdin"); err != nil {
		return err
	}
	return r.updateIndex(ctx, present, "--add", "--remove", "--replace", "--stdin")
}

func (r *repo) updateIndex(ctx context.Context, records []string, options ...string) error {
	if len(records) == 0 {
		return nil
	}
	_, err := r.work(ctx, r.top, joinZ(records), slices.Concat([]string{"update-index", "-z"}, options)...)
	return err
}

// staged gives, by path, the entries in which the index differs from HEAD.
func (r *repo) staged() (map[string]diffEntry, error) {
	against := func(tree string) (string, error) {
		return r.git("diff-index", "--cached", "-z", "--no-renames", "--ignore-submodules=none", tree, "--")
	}
	out, err := against("HEAD")
	if err != nil && r.resolve("HEAD") == "" {
		out, err = against(r.orEmpty(""))
	}
	return byPath(parseRawDiff(out)), err
}

// unstageAllBut makes the index agree with HEAD, except at the paths in spared.
// It is meant to finish even after an interruption.
func (r *repo) unstageAllBut(ctx context.Context, spared map[string]diffEntry) error {
	staged, err := r.staged()
	if err != nil {
		return err
	}
	var records []string
	for path, entry := range staged {
		if _, ok := spared[path]; !ok {
			records = append(records, entry.oldMode+" "+entry.oldID+"\t"+path) // A mode of zeros removes it.
		}
	}
	late, cancel := withGrace(ctx, lateGrace)
	defer cancel()
	return r.updateIndex(late, records, "--index-info")
}
