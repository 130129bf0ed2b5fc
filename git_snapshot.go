package main

// Snapshots: what is in the work tree at one moment.

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A snapshot is a work tree's content: a commit, and a sum for each file that
// differs from it. Paths are relative to the top; watched files are absolute.
// A nested repository has its own HEAD for a sum.
type snapshot struct {
	Head, Branch string
	Files        map[string]string
	codes        map[string]string // git's two letters, for the index and the file; ?? if it is untracked
	isStale      bool              // The files are those of an earlier look.
}

const (
	gitlinkMode  = "160000"     // the mode of a nested repository's entry
	detachedHead = "(detached)" // a snapshot's Branch when there is none
)

func newSnapshot() snapshot { return snapshot{Files: map[string]string{}, codes: map[string]string{}} }

// modified lists the files that git tracks and that have changed.
func (s snapshot) modified() []string {
	paths := slices.Sorted(maps.Keys(s.codes))
	return slices.DeleteFunc(paths, func(path string) bool { return s.codes[path] == "??" })
}

// uncommitted lists the files that are dirty, and not as they were found.
func (s snapshot) uncommitted(found map[string]string) []string {
	return slices.DeleteFunc(differing(s.Files, found), func(path string) bool {
		return s.Files[path] == "" || filepath.IsAbs(path)
	})
}

// snapshot looks at the tree, and at the watched files even if git ignores them.
// If ctx has ended and that takes too long, it gives the files of the last look
// with the HEAD of this moment, so that the agent's commits are still recorded.
func (r *repo) snapshot(ctx context.Context, watch []string) (snapshot, error) {
	s, err := r.look(ctx, watch)
	if err == nil {
		r.lastLook = &s
		return s, nil
	}
	if ctx.Err() == nil || r.lastLook == nil {
		return s, err
	}
	s = *r.lastLook
	s.isStale = true
	if head := r.resolve("HEAD"); r.isGit() && head != "" {
		s.Head = head
	}
	return s, nil
}

func (r *repo) look(ctx context.Context, watch []string) (snapshot, error) {
	s := newSnapshot()
	if r.isGit() {
		if err := r.status(ctx, &s, ""); err != nil {
			return s, err
		}
	}
	late, cancel := withGrace(ctx, lateGrace)
	defer cancel()
	if !r.isGit() {
		r.walk(late, &s, ".")
	}
	for _, path := range watch {
		if real, err := filepath.EvalSymlinks(path); err == nil {
			s.Files[path] = r.sum(late, real)
		}
	}
	return s, context.Cause(late)
}

// A statusReport is what git status says of one repository.
type statusReport struct {
	head, branch string
	codes        map[string]string
}

func (r *repo) readStatus(ctx context.Context, dir string) (statusReport, error) {
	var args []string
	if r.lastLook != nil { // The first look may refresh the index, which speeds up the rest.
		args = append(args, "--no-optional-locks")
	}
	args = append(args, "status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-z", "-uall", "--no-renames")
	if r.guarded && r.inside == nil {
		args = append(args, "--ignore-submodules=dirty") // Or git would read the agent's config in them.
	} else {
		args = append(args, "--ignore-submodules=none")
	}
	late, cancel := withGrace(ctx, lateGrace)
	defer cancel()
	out, err := r.work(late, dir, "", args...)
	return parseStatus(out), err
}

func parseStatus(out string) statusReport {
	report := statusReport{codes: map[string]string{}}
	fieldCounts := map[byte]int{'#': 3, '?': 2, '1': 9, 'u': 11} // The last field may hold spaces.
	for _, line := range splitZ(out) {
		count := fieldCounts[line[0]]
		fields := strings.SplitN(line, " ", count)
		if count == 0 || len(fields) < count {
			continue
		}
		last := fields[count-1]
		path := filepath.Clean(last)
		switch {
		case fields[1] == "branch.oid" && line[0] == '#':
			report.head = last
		case fields[1] == "branch.head" && line[0] == '#':
			report.branch = last
		case line[0] == '#' || !filepath.IsLocal(path):
		case line[0] != '?':
			report.codes[path] = fields[1]
		case report.codes[path] == "D.": // Git lists a file twice after rm --cached.
			report.codes[path] = "D?"
		default:
			report.codes[path] = "??"
		}
	}
	return report
}

// status adds the repository in the folder prefix to s, and those nested in it.
func (r *repo) status(ctx context.Context, s *snapshot, prefix string) error {
	report, err := r.readStatus(ctx, filepath.Join(r.top, prefix))
	if err != nil {
		return err
	}
	if prefix == "" {
		s.Head = strings.TrimPrefix(report.head, "(initial)")
		s.Branch = report.branch
		s.codes = report.codes
	} else if report.head != "" {
		s.Files[prefix] = report.head
	}

	late, cancel := withGrace(ctx, lateGrace)
	defer cancel()
	for name, code := range report.codes {
		if late.Err() != nil {
			break
		}
		if code == "AD" { // It was staged and then deleted, so the tree is as HEAD has it.
			continue
		}
		path := filepath.Join(prefix, name)
		if r.include(late, s, path) == sumFolder && r.isRepository(path) {
			r.status(ctx, s, path) // A broken nested repository is not our concern.
		}
	}
	return context.Cause(late)
}

// include adds a file to s unless it is ralph's own, and returns its sum.
func (r *repo) include(ctx context.Context, s *snapshot, path string) string {
	sum := r.sum(ctx, filepath.Join(r.top, path))
	if sum != "" && !strings.Contains("/"+path, "/"+runDir+"/") {
		s.Files[path] = sum
	}
	return sum
}

// walk adds to s the files of a plain directory that a pattern matches.
func (r *repo) walk(ctx context.Context, s *snapshot, pattern string) {
	wildcards := strings.NewReplacer(`\*`, ".*", `\?`, ".")
	glob := re("^" + wildcards.Replace(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "?"))) + "(/|$)")
	filepath.WalkDir(r.top, func(path string, d fs.DirEntry, err error) error {
		rel, _ := within(r.top, path)
		switch {
		case err != nil:
		case d.IsDir() && (d.Name() == ".git" || strings.HasSuffix(path, "/"+runDir)):
			return filepath.SkipDir
		case !d.IsDir() && (pattern == "." || glob.MatchString(rel)):
			r.include(ctx, s, rel)
		}
		return ctx.Err()
	})
}

// matching sums the files that pathspecs match, as seen from dir.
func (r *repo) matching(ctx context.Context, dir string, specs []string) (map[string]string, error) {
	s := newSnapshot()
	if len(specs) == 0 {
		return s.Files, nil
	}
	late, cancel := withGrace(ctx, lateGrace)
	defer cancel()
	for _, spec := range specs {
		spec = pathFrom(dir, spec)
		pattern, _ := within(r.top, spec)
		if info, err := os.Stat(spec); err == nil && !info.IsDir() { // It counts even if git ignores it.
			s.Files[pattern] = r.sum(late, spec)
		} else if !r.isGit() {
			r.walk(late, &s, pattern)
		}
	}
	if r.isGit() {
		args := []string{"-C", dir, "ls-files", "-z", "-co", "--exclude-standard", "--full-name", "--"}
		listed, err := r.host(late, "", append(args, specs...)...)
		if err != nil {
			return nil, err
		}
		for _, path := range splitZ(listed) {
			sum := r.include(late, &s, path)
			if sum == sumGone {
				delete(s.Files, path)
			} else if sum == sumFolder && r.isNested(path) && late.Err() == nil {
				r.status(ctx, &s, path)
			}
		}
	}
	for path, sum := range s.Files {
		if strings.HasPrefix(sum, sumLink) { // Writing through a link changes only its target.
			target, _ := filepath.EvalSymlinks(pathFrom(r.top, path))
			s.Files[path] += r.sum(late, target)
		}
	}
	return s.Files, context.Cause(late)
}

// ignored is the files that git ignores, or their folder if it ignores all of that.
func (r *repo) ignored() map[string]bool {
	paths := map[string]bool{}
	if !r.isGit() {
		return paths
	}
	out, _ := r.git("ls-files", "-z", "-oi", "--exclude-standard", "--directory")
	entries := splitZ(out)
	for i, path := range entries {
		// A folder that merely holds nothing else is listed too, just before what it holds.
		merelyHolds := strings.HasSuffix(path, "/") && strings.HasPrefix(first(entries[i+1:]), path)
		paths[filepath.Clean(path)] = !merelyHolds
	}
	return paths
}

// gitlinks lists the nested repositories that git status would enter.
func (r *repo) gitlinks() (paths []string) {
	out, _ := r.git("ls-files", "-z", "--stage")
	for _, entry := range splitZ(out) {
		if _, path, _ := strings.Cut(entry, "\t"); strings.HasPrefix(entry, gitlinkMode) {
			paths = append(paths, path)
		}
	}
	return paths
}

// isRepository reports whether a folder of this repository is the top of another.
func (r *repo) isRepository(dir string) bool { return exists(filepath.Join(r.top, dir, ".git")) }

// isNested reports whether a path belongs to a repository inside this one.
func (r *repo) isNested(path string) bool { return anyAbove(path, r.isRepository) }
