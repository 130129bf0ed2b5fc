package main

// What stands between an open pull request and its merge.

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// feedback is what holds a pull request up, and has not yet been made a story.
type feedback struct {
	*proposal
	text string // from the user, in place of all the rest

	pull      pull
	conflict  bool
	checks    []checkRun
	comments  []comment
	outsiders []string       // those who have commented, and cannot write to the repository
	givenUp   []string       // the red checks that have had all their tries
	tries     map[string]int // as they will stand after one more revision
}

const mostTries = 3

// tries count, for each check, the revisions in a row that were to mend it.
// They hold while Commit, which ralph pushed, is the last on the branch.
type tries struct {
	Commit string         `json:"commit"`
	Checks map[string]int `json:"checks,omitempty"`
}

func (f *feedback) String() string {
	var parts []string
	if f.conflict {
		parts = append(parts, "a conflict with the base")
	}
	if len(f.checks) > 0 {
		parts = append(parts, count(len(f.checks), "failed check"))
	}
	if len(f.comments) > 0 {
		parts = append(parts, count(len(f.comments), "new comment"))
	}
	return strings.Join(parts, ", ")
}

// A comment is also a review. gh pr view and gh api have different names for its fields.
type comment struct {
	Body        string
	State       string // of a review
	IsMinimized bool
	Path        string
	Line        int

	Author            struct{ Login string }
	AuthorAssociation string
	CreatedAt         string
	SubmittedAt       string

	User            struct{ Login string }
	UserAssociation string `json:"author_association"`
	WrittenAt       string `json:"created_at"`
}

func (c comment) login() string { return cmp.Or(c.Author.Login, c.User.Login) }

// key has the text in it, so that a comment which is edited is new again.
func (c comment) key() string {
	return shortDigest(c.login(), c.CreatedAt, c.SubmittedAt, c.WrittenAt, c.Path, c.Body)
}

func (c comment) asksForWork() bool {
	return !blank(c.Body) && !c.IsMinimized && !slices.Contains([]string{"APPROVED", "DISMISSED", "PENDING"}, c.State)
}

func (c comment) quoted() string {
	heading := c.login() + " wrote:"
	if c.Line > 0 {
		heading = fmt.Sprintf("%s wrote, on line %d of %q:", c.login(), c.Line, c.Path)
	} else if c.Path != "" {
		heading = fmt.Sprintf("%s wrote, on %q:", c.login(), c.Path)
	}
	return quotation(heading, c.Body)
}

// A checkRun is also a commit status, which has the last three fields.
type checkRun struct {
	Name         string
	WorkflowName string
	Conclusion   string
	DetailsURL   string
	StartedAt    string

	Context   string
	State     string
	TargetURL string
}

func (c checkRun) title() string { return joinNonEmpty(" / ", c.WorkflowName, c.Name, c.Context) }

func (c checkRun) link() string { return cmp.Or(c.DetailsURL, c.TargetURL) }

// key makes a failure new once for each commit.
func (c checkRun) key(p pull) string { return shortDigest(c.title(), p.HeadRefOid) }

func (c checkRun) result() string { return cmp.Or(c.Conclusion, c.State) }

// actionsIDs are empty for a check that did not run in GitHub Actions.
func (c checkRun) actionsIDs() (run, ciJob string) {
	if match := re(`/actions/runs/(\d+)(?:/job/(\d+))?`).FindStringSubmatch(c.link()); match != nil {
		return match[1], match[2]
	}
	return "", ""
}

// redResults have the most telling first. A CI job that timed out is CANCELLED,
// but so are the siblings of one that failed.
var redResults = []string{"FAILURE", "ERROR", "STARTUP_FAILURE", "TIMED_OUT", "CANCELLED"}

// redChecks leaves out those that have been run again. A run on push is no second run of one on pull_request.
func (h *hub) redChecks(p pull) (red []checkRun) {
	for _, result := range redResults {
		for _, c := range p.StatusCheckRollup {
			replaces := func(other checkRun) bool {
				return other.title() == c.title() && other.StartedAt > c.StartedAt && h.shareEvent(p, c, other)
			}
			if c.result() == result && !slices.ContainsFunc(p.StatusCheckRollup, replaces) {
				red = append(red, c)
			}
		}
	}
	return red
}

func shortDigest(parts ...string) string { return digest(strings.NewReader(joinZ(parts)))[:12] }

// quotation fences other people's words, so that they cannot pass for the prompt's own, and masks any secret.
func quotation(heading, text string) string {
	return heading + "\n" + fenced(strings.TrimSpace(hide(printable(text))))
}

// find asks git about a conflict, and gh about the rest.
func (f *feedback) find() (err error) {
	if f.text != "" {
		f.pull, err = f.view()
		return err
	}
	f.pull, err = f.view("headRefOid", "mergeable", "reviews", "comments", "statusCheckRollup")
	if isRefusal(err) {
		if f.pull, err = f.view("headRefOid", "mergeable", "reviews", "comments"); err == nil {
			f.out.warn("gh's token may not read checks, so failed ones go unseen\n" +
				"hint: let it read checks, statuses and actions")
		}
	}
	if err != nil || f.pull.isOver() {
		return err
	}
	f.pull.HeadRefOid = cmp.Or(f.pull.HeadRefOid, f.branch.pushedTip())
	f.conflict = conflictsWithBase(f.branch, f.pull)

	answered := f.hub.remote.answered(f.item)
	if err := f.addComments(answered); err != nil {
		return err
	}
	f.addChecks(answered)
	return nil
}

// addChecks takes the failures that are new, unless the check has had all its tries.
func (f *feedback) addChecks(answered []string) {
	t, _ := f.hub.remote.claimOn(f.item.name())
	before := t.Tries.Checks
	if t.Tries.Commit != f.branch.pushedTip() || len(f.comments) > 0 { // A person has pushed or commented.
		before = nil
	}
	f.tries = map[string]int{}
	maps.Copy(f.tries, before)

	for _, c := range f.pull.StatusCheckRollup {
		if c.result() == "SUCCESS" {
			delete(f.tries, c.title())
		}
	}
	for _, c := range f.hub.redChecks(f.pull) {
		f.tries[c.title()] = before[c.title()] + 1
		if before[c.title()] >= mostTries {
			f.givenUp = append(f.givenUp, oneLine(c.title()))
		} else if !slices.Contains(answered, c.key(f.pull)) {
			f.checks = append(f.checks, c)
		}
	}
}

func (f *feedback) givenUpText() string {
	return fmt.Sprintf("three revisions in a row have left %s red, so ralph has stopped trying\n"+
		"hint: comment on the pull request, push to it, or give text to ralph revise %s -",
		abbreviate(distinct(f.givenUp)), f.item.id)
}

// addComments takes the new comments of those who are shown to have write access. The agent
// acts on these words with the user's rights, and anybody can comment on a public repository.
func (f *feedback) addComments(answered []string) error {
	const personsLogin = `^\w[\w-]*$` // An app's ends in [bot].
	inline, err := f.hub.inlineComments(f.pull)
	if err != nil {
		return err
	}
	canWrite := map[string]bool{}
	for _, c := range slices.Concat(f.pull.Reviews, f.pull.Comments, inline) {
		login := c.login()
		if !c.asksForWork() || slices.Contains(answered, c.key()) || !re(personsLogin).MatchString(login) {
			continue
		}
		if cmp.Or(c.AuthorAssociation, c.UserAssociation) == "OWNER" {
			canWrite[login] = true
		}
		if _, isKnown := canWrite[login]; !isKnown {
			canWrite[login], err = f.hub.canWrite(f.pull, login)
			switch {
			case isRefusal(err):
				f.out.say("passed over %s, whose write access cannot be shown: %s", login, firstLine(err))
			case err != nil:
				return fmt.Errorf("cannot tell whether %s has write access: %w", login, err)
			case !canWrite[login]:
				f.outsiders = append(f.outsiders, login)
			}
		}
		if canWrite[login] {
			f.comments = append(f.comments, c)
		}
	}
	return nil
}

// conflictsWithBase tries the merge in memory. Git before 2.38 cannot, and then GitHub's word counts.
func conflictsWithBase(branch *itemBranch, p pull) bool {
	m := branch.remote
	tip := branch.pushedTip()
	if tip == "" || branch.isUnpushed() {
		tip = branch.tip()
	}
	if tip == "" || m.repo.isAncestor(m.base, tip) {
		return false
	}
	tree, err := m.repo.git("merge-tree", "--write-tree", "--no-messages", tip, m.base)
	if tree == "" {
		return p.Mergeable == "CONFLICTING"
	}
	return err != nil
}
