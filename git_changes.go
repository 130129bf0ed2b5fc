package main

// What git says has changed: in the work tree, between two commits, and along a branch.

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// These are the modes of a tree's entries.
const (
	regularMode    = "100644"
	executableMode = "100755"
	linkMode       = "120000"
	gitlinkMode    = "160000" // a nested repository
)

// status runs in the repository at dir. With mayRefresh it may write the index, which speeds up later calls.
func (r *repo) status(ctx context.Context, dir string, mayRefresh bool) (gitStatus, error) {
	var args []string
	if !mayRefresh {
		args = append(args, "--no-optional-locks")
	}
	args = append(args, "status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-z", "-uall", "--no-renames")
	if r.guarded && r.inside == nil {
		args = append(args, "--ignore-submodules=dirty") // Or git would read the agent's config in them.
	} else {
		args = append(args, "--ignore-submodules=none")
	}
	out, err := r.work(ctx, dir, "", args...)
	return parseStatus(out), err
}

func parseStatus(out string) gitStatus {
	status := gitStatus{codes: map[string]string{}}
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
			status.head = strings.TrimPrefix(last, "(initial)")
		case fields[1] == "branch.head" && line[0] == '#':
			status.branch = last
		case line[0] == '#' || !filepath.IsLocal(path):
		case line[0] == 'u':
			status.codes[path] = "UU"
			status.unmerged = append(status.unmerged, path)
		case line[0] != '?':
			status.codes[path] = fields[1]
		case status.codes[path] == "D.": // Git lists a file twice after rm --cached.
			status.codes[path] = "D?"
		default:
			status.codes[path] = untracked
		}
	}
	return status
}

// isDeletion reports whether a code of git status says that the file is gone, or is left only as an ignored one.
func isDeletion(code string) bool { return code == "D." || strings.HasSuffix(code, "D") }

// ignored lists the files that git ignores, or their folder, with a slash, if it ignores all of that.
func (r *repo) ignored() (paths []string) {
	out, _ := r.git("ls-files", "-z", "-oi", "--exclude-standard", "--directory")
	entries := splitZ(out)
	for i, path := range entries {
		// A folder that merely holds nothing else is listed too, just before what it holds.
		merelyHolds := strings.HasSuffix(path, "/") && strings.HasPrefix(first(entries[i+1:]), path)
		if !merelyHolds && !strings.Contains("/"+path, "/"+runDir+"/") {
			paths = append(paths, path)
		}
	}
	return paths
}

// tracksAs lists the paths that the index has with a mode, of those that match any pathspecs as seen from dir.
func (r *repo) tracksAs(mode, dir string, specs ...string) (paths []string) {
	out, _ := r.git(append([]string{"-C", dir, "ls-files", "-z", "--stage", "--full-name", "--"}, specs...)...)
	for _, entry := range splitZ(out) {
		if _, path, _ := strings.Cut(entry, "\t"); strings.HasPrefix(entry, mode) {
			paths = append(paths, path)
		}
	}
	return paths
}

// gitlinks lists the nested repositories that git status would enter.
func (r *repo) gitlinks() []string { return r.tracksAs(gitlinkMode, r.top) }

// isRepository reports whether a folder of this repository is the top of another.
func (r *repo) isRepository(dir string) bool { return exists(filepath.Join(r.top, dir, ".git")) }

// isNested reports whether a path belongs to a repository inside this one.
func (r *repo) isNested(path string) bool {
	return filepath.IsLocal(path) && anyAbove(path, r.isRepository)
}

// rawDiff are the options for the output that parseRawDiff reads.
var rawDiff = []string{"-r", "--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none"}

// A diffEntry is one file on two sides. On a side that lacks it, git gives zeros.
type diffEntry struct{ path, oldMode, newMode, oldID, newID string }

func (e diffEntry) isAddition() bool { return strings.Trim(e.oldMode, "0") == "" }
func (e diffEntry) isRemoval() bool  { return strings.Trim(e.newMode, "0") == "" }

// hasSameResult reports whether two edits leave a file the same, however it is stored.
func (e diffEntry) hasSameResult(other diffEntry) bool {
	return e.newID == other.newID && (e.newMode == executableMode) == (other.newMode == executableMode)
}

func parseRawDiff(out string) (entries []diffEntry) {
	for pair := range slices.Chunk(splitZ(out), 2) {
		fields := strings.Fields(strings.TrimLeft(pair[0], "\n:"))
		if len(pair) == 2 && len(fields) == 5 {
			entries = append(entries, diffEntry{pair[1], fields[0], fields[1], fields[2], fields[3]})
		}
	}
	return entries
}

func pathsOf(entries []diffEntry) (paths []string) {
	for _, e := range entries {
		paths = append(paths, e.path)
	}
	return paths
}

func byPath(entries []diffEntry) map[string]diffEntry {
	index := make(map[string]diffEntry, len(entries))
	for _, e := range entries {
		index[e.path] = e
	}
	return index
}

// diff lists the files that differ between two commits. An empty name stands for the time before the first.
func (r *repo) diff(from, to string) ([]diffEntry, error) {
	if from == to {
		return nil, nil
	}
	out, err := r.git(slices.Concat([]string{"diff-tree"}, rawDiff, []string{r.orEmpty(from), r.orEmpty(to), "--"})...)
	return parseRawDiff(out), err
}

// orEmpty gives the empty tree, which git knows in every repository, in place of no commit.
func (r *repo) orEmpty(commit string) string {
	switch {
	case commit != "":
		return commit
	case r.isSHA256:
		return "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321"
	}
	return "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
}

// logChanges lists what each of the commits that these arguments of git log select has changed.
func (r *repo) logChanges(selection ...string) ([]diffEntry, error) {
	args := []string{"log", "--format=", "-m", "--root", "--no-show-signature", "--ignore-missing"}
	out, err := r.git(slices.Concat(args, rawDiff, selection, []string{"--"})...)
	return parseRawDiff(out), err
}

type stash struct{ commit, subject string }

func (r *repo) stashes() (all []stash) {
	out, _ := r.git("log", "-g", "--no-show-signature", "--format=%H %gs", "refs/stash", "--")
	for line := range strings.Lines(out) {
		commit, subject, _ := strings.Cut(strings.TrimSpace(line), " ")
		all = append(all, stash{commit, subject})
	}
	return all
}

// isOn reports whether a stash was made on a branch. One that a rebase or a pull left names none.
func (s stash) isOn(branch string) bool {
	if branch == detachedHead {
		branch = "(no branch)"
	}
	subject := strings.TrimPrefix(strings.TrimPrefix(s.subject, "WIP on "), "On ")
	return strings.HasPrefix(subject, branch+":") || subject == "autostash"
}

// stashed lists the changes in a stash, with those to untracked files.
func (r *repo) stashed(commit string) []diffEntry {
	entries, _ := r.logChanges("--no-walk", "--first-parent", commit, commit+"^3")
	return entries
}

// A pastCommit is known by its author, date and subject too, since a rebase keeps those.
type pastCommit struct {
	hash     string
	isMerge  bool
	authored time.Time
	identity string
}

// compare gives, oldest first, the commits that only from has and those that only to has. A commit
// and its rebased copy are in neither.
func (r *repo) compare(from, to string) (gone, come []pastCommit, err error) {
	span := from + "..." + to
	if from == "" || to == "" {
		span = from + to
	}
	out, err := r.git("log", "--reverse", "--topo-order", "--left-right", "--cherry-pick", "--no-show-signature",
		"--format=%m%x00%H%x00%P%x00%at%x00%ae %s", span, "--")
	for line := range strings.Lines(out) {
		fields := strings.SplitN(line, "\x00", 5)
		if len(fields) < 5 {
			continue
		}
		seconds, _ := strconv.ParseInt(fields[3], 10, 64)
		identity := fields[3] + strings.TrimSpace(fields[4])
		c := pastCommit{fields[1], strings.Contains(fields[2], " "), time.Unix(seconds, 0), identity}
		if fields[0] != "<" && to != "" {
			come = append(come, c)
		} else if !c.isMerge {
			gone = append(gone, c)
		}
	}

	gone = slices.DeleteFunc(gone, func(old pastCommit) bool {
		i := slices.IndexFunc(come, func(c pastCommit) bool { return c.identity == old.identity })
		if i >= 0 {
			come = slices.Delete(come, i, i+1)
		}
		return i >= 0
	})
	return gone, come, err
}

// tips are the commits that the branches are at, here and on the remotes.
func (r *repo) tips() []string {
	out, _ := r.git("for-each-ref", "--format=%(objectname)", "refs/heads", "refs/remotes")
	return strings.Fields(out)
}

// fetchedSince lists the commits that a fetch has put the remotes' branches at.
func (r *repo) fetchedSince(t time.Time) (commits []string) {
	since := fmt.Sprint("--since=@", t.Unix())
	out, _ := r.git("log", "-g", "--remotes", "--no-show-signature", "--format=%H %gs", since)
	for line := range strings.Lines(out) {
		if commit, cause, _ := strings.Cut(line, " "); !strings.HasPrefix(cause, "update by push") {
			commits = append(commits, commit)
		}
	}
	return commits
}

// beyond gives the commits that head has and none of others.
func (r *repo) beyond(head string, others []string) (pathSet, error) {
	revisions := append(negated(others...), head)
	out, err := r.gitWith(strings.Join(revisions, "\n"), "rev-list", "--ignore-missing", "--stdin")
	commits := pathSet{}
	commits.add(strings.Fields(out)...)
	return commits, err
}

// refuseShallowEdge fails if a commit has a parent that this clone lacks.
func (r *repo) refuseShallowEdge(commit string) error {
	edges, _ := readFile(filepath.Join(r.common, "shallow"))
	if !slices.Contains(strings.Fields(string(edges)), commit) {
		return nil
	}
	return fmt.Errorf("this clone is shallow, and lacks what came before %.7s\nhint: git fetch --unshallow", commit)
}
