package main

// ralph audit: the doubts and notes of a range of commits, or of the last job.

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// An auditRow is one line of ralph audit.
type auditRow struct {
	Level  level       `json:"level"`
	Kind   findingKind `json:"kind"`
	Path   string      `json:"path"`
	Text   string      `json:"text"`
	Commit string      `json:"commit,omitempty"`
}

func auditCommand(c *cli) error {
	rows, err := auditRows(c)
	if err != nil {
		return err
	}

	var out strings.Builder
	for _, row := range rows {
		if c.opts.json {
			out.Write(encode(row, ""))
		} else {
			fmt.Fprintf(&out, "%s\t%s\t%s\t%s\n", row.Level, row.Kind, oneLine(row.Path), oneLine(row.Text))
		}
	}
	if err := printData(out.String()); err != nil {
		return err
	}
	if slices.ContainsFunc(rows, func(row auditRow) bool { return row.Level == levelDoubt }) {
		return reported(exitStuck)
	}
	return nil
}

func auditRows(c *cli) (rows []auditRow, err error) {
	if len(c.words) > 0 {
		return auditRange(c, c.words[0])
	}
	job, err := lastJobIn(c.repo, cwd(), "")
	if err != nil {
		return nil, err
	}
	if job.ID == "" {
		return nil, errors.New("no job has run here\nhint: name a range of commits, such as main..HEAD")
	}
	for _, f := range job.findings() {
		rows = append(rows, auditRow{Level: f.Level, Kind: f.Kind, Path: f.Path, Text: f.Text})
	}
	return rows, nil
}

// A committedEdit is one file in one commit.
type committedEdit struct{ commit, path string }

// auditRange reads a range commit by commit, along first parents. A row's commit is the last that changed such marks.
func auditRange(c *cli, text string) (rows []auditRow, err error) {
	from, to, err := resolveRange(c.repo, text)
	if err != nil {
		return nil, err
	}
	log, err := c.repo.host(c.ctx, "", "log", "--first-parent", "--diff-merges=first-parent", "--reverse", "--root",
		"--raw", "-z", "--no-abbrev", "--no-renames", "--no-relative", "--no-show-signature", "--no-color",
		"--format=%H", to, "^"+from, "--")
	if err != nil {
		return nil, err
	}
	commits, edits, blobs := parseRawLog(log)
	if err := c.repo.refuseShallowEdge(first(commits)); err != nil {
		return nil, fmt.Errorf("cannot audit %s: %w", text, err)
	}

	var revisions []*revision
	byFile := map[string]*revision{}
	changedIn := map[[2]string]string{} // by path and kind of mark
	room := maxMarksInMemory
	err = streamBlobs(c.ctx, c.repo.hostCommand("", "cat-file", "--batch", "--buffer"), blobs,
		func(i int, content io.Reader) (err error) {
			e := edits[i/2]
			rev := byFile[e.path]
			if i%2 == 0 && rev != nil {
				return nil
			}
			var marks fileMarks
			if content != nil {
				marks, err = readMarks(e.path, content, &room)
			}
			if rev == nil {
				byFile[e.path] = &revision{path: e.path, old: marks, new: marks}
				revisions = append(revisions, byFile[e.path])
				return err
			}
			for _, kind := range auditKinds {
				if rev.new[kind.marks].Sum != marks[kind.marks].Sum {
					changedIn[[2]string{e.path, string(kind.kind)}] = e.commit
				}
			}
			room += rev.new.listed()
			if rev.new = marks; rev.isFullest() {
				rev.fullest = marks
			}
			return err
		})

	for _, f := range audit(revisions) {
		commit := cmp.Or(changedIn[[2]string{f.Path, string(f.Kind)}], to)
		rows = append(rows, auditRow{f.Level, f.Kind, f.Path, f.Text, commit})
	}
	return rows, err
}

// parseRawLog gives the edits to files of interest, and for each its old blob and then its new one.
func parseRawLog(log string) (commits []string, edits []committedEdit, blobs []string) {
	entries := splitZ(log)
	for i := 0; i < len(entries); i++ {
		fields := strings.Fields(entries[i]) // a commit, or two modes, two blobs and a letter
		if len(fields) == 1 {
			commits = append(commits, fields[0])
		} else if len(fields) == 5 && i+1 < len(entries) {
			i++
			if isAudited(entries[i]) {
				edits = append(edits, committedEdit{commits[len(commits)-1], entries[i]})
				blobs = append(blobs, fields[2], fields[3])
			}
		}
	}
	return commits, edits, blobs
}

// resolveRange gives hashes, so that nothing typed reaches git log. A..B and A...B mean the same here,
// as they do to git diff A...B: what B has gained since it left A.
func resolveRange(r *repo, text string) (from, to string, err error) {
	if !r.isGit() {
		return "", "", errors.New("a range needs a git repository\nhint: ralph audit with no range shows the last job")
	}
	left, right, _ := strings.Cut(strings.Replace(text, "...", "..", 1), "..")
	var hashes []string
	for _, name := range []string{left, right} {
		if name == "" && text != "" {
			name = "HEAD"
		}
		hash, err := r.git("rev-parse", "-q", "--verify", "--end-of-options", name+"^{commit}")
		if err != nil || strings.HasPrefix(hash, "^") {
			return "", "", usagef("cannot audit %q: %q is no commit\nhint: give a commit, or a range like main..HEAD",
				text, name)
		}
		hashes = append(hashes, hash)
	}
	return hashes[0], hashes[1], nil
}
