package main

// ralph audit: the doubts and notes of a range of commits, or of the last job.

import (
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
	var standing []finding
	var commits []string
	var err error
	if len(c.words) == 0 {
		standing, err = lastJobFindings(c)
	} else {
		standing, commits, err = auditRange(c, c.words[0])
	}
	if err != nil {
		return err
	}
	var out strings.Builder
	for _, f := range standing {
		row := auditRow{Level: f.Level, Kind: f.Kind, Path: f.Path, Text: f.Text}
		if commits != nil {
			row.Commit = commits[f.Iteration]
		}
		if c.opts.json {
			out.Write(encode(row, ""))
		} else {
			fmt.Fprintf(&out, "%s\t%s\t%s\t%s\n", row.Level, row.Kind, oneLine(row.Path), oneLine(row.Text))
		}
	}
	if err := printData(out.String()); err != nil {
		return err
	}
	if slices.ContainsFunc(standing, func(f finding) bool { return f.Level == levelDoubt }) {
		return reported(4)
	}
	return nil
}

// A committedEdit is one file in one commit.
type committedEdit struct {
	commit int
	path   string
}

// auditRange goes through a range commit by commit. A finding's iteration is an index into the commits.
func auditRange(c *cli, text string) (standing []finding, commits []string, err error) {
	from, to, err := resolveRange(c.repo, text)
	if err != nil {
		return nil, nil, err
	}
	log, err := c.repo.host(c.ctx, "", "log", "--first-parent", "--diff-merges=first-parent", "--reverse", "--root",
		"--raw", "-z", "--no-abbrev", "--no-renames", "--no-relative", "--no-show-signature", "--no-color",
		"--format=%H", to, "^"+from, "--")
	if err != nil {
		return nil, nil, err
	}
	commits, edits, blobs := parseRawLog(log)

	var a auditor
	var revisions []*revision
	room := maxMarksInMemory
	err = readBlobs(c.ctx, c.repo, blobs, func(i int, content io.Reader) (err error) {
		e := edits[i/2]
		var marks fileMarks
		if content != nil {
			if marks, err = readMarks(e.path, content, &room); err != nil {
				return err
			}
		}
		if i%2 == 0 {
			revisions = append(revisions, &revision{edit: edit{path: e.path}, old: marks})
			return nil
		}
		revisions[len(revisions)-1].new = marks
		if i == len(blobs)-1 || edits[i/2+1].commit != e.commit {
			a.apply(revisions, e.commit, true)
			revisions = nil
			room = maxMarksInMemory
		}
		return nil
	})
	return a.findings(), commits, err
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
			if _, traits := classify(entries[i]); traits != 0 {
				edits = append(edits, committedEdit{len(commits) - 1, entries[i]})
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

func lastJobFindings(c *cli) ([]finding, error) {
	b, err := readBaseline(baselineFile(c.repo, cwd()), c.out)
	if err != nil {
		return nil, err
	}
	if b.Job.ID == "" {
		return nil, errors.New("no job has run here\nhint: name a range of commits, such as main..HEAD")
	}
	return b.Job.findings(), nil
}
