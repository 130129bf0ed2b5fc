package main

// Merges, and what they bring in.

import (
	"context"
	"slices"
	"strings"
)

// mergeHead is the commit that is being merged, or nothing.
func (r *repo) mergeHead() string {
	return r.resolve("MERGE_HEAD")
}

// unmerged lists the files that the index has as conflicts.
func (r *repo) unmerged() (paths []string) {
	out, _ := r.git("ls-files", "-z", "--unmerged")
	for _, entry := range splitZ(out) {
		_, path, _ := strings.Cut(entry, "\t")
		paths = append(paths, path)
	}
	return slices.Compact(paths)
}

// withConflictMarkers picks the files that have markers, unless they had such lines in a commit already.
func (r *repo) withConflictMarkers(paths []string, commit string) []string {
	const marker = `^(<{7}|>{7}) `
	if len(paths) == 0 {
		return nil
	}
	search := []string{"--literal-pathspecs", "grep", "--no-color", "--no-recurse-submodules", "-lzE", marker}
	now, _ := r.git(slices.Concat(search, []string{"--"}, paths)...)
	then, _ := r.git(slices.Concat(search, []string{commit, "--"}, paths)...)
	return keepIf(splitZ(now), func(path string) bool { return !slices.Contains(splitZ(then), commit+":"+path) })
}

// commitMerge concludes a merge, with its conflicts resolved as the work tree has them.
func (r *repo) commitMerge(ctx context.Context, conflicts []string) error {
	if err := r.updateIndex(ctx, conflicts, "--add", "--remove", "--replace", "--stdin"); err != nil {
		return err
	}
	_, err := r.work(ctx, r.top, "", "commit", "-q", "--no-edit", "--cleanup=strip")
	return err
}

// wasOn reports whether ref holds a commit, or did before someone rewrote it.
func (r *repo) wasOn(ref, commit string) bool {
	point, _ := r.git("merge-base", "--fork-point", ref, commit)
	return point == commit
}
