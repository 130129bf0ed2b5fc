package main

// GitHub, through gh and nothing else.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

const (
	// pullURL captures the host, the repository and the number, whichever tab the link is to.
	pullURL = `^https?://([\w.:-]+)/([\w.-]+/[\w.-]+)/pull/(\d+)(?:[/?#].*)?$`

	// remoteURL captures the scheme if there is one, the host and the repository.
	remoteURL = `^(?:(\w+)://)?(?:[^/]*@)?(\w[\w.-]*)(?::\d+/|:/?|/)(\w[\w.-]*/[\w.-]+?)(?:\.git)?/?$`
)

// A hub is the repository on GitHub that items are pushed to.
type hub struct {
	remote *remote
	name   string // as gh's --repo takes it; empty if the remote's address does not tell
}

// openHub names the repository, since in a fork gh would choose the remote called upstream.
func openHub(m *remote) *hub {
	used, _ := m.repo.git("remote", "get-url", "--push", "--", m.name)
	written, _ := m.repo.git("config", "remote."+m.name+".url")
	return &hub{remote: m, name: cmp.Or(repositoryAt(m.ctx, used), repositoryAt(m.ctx, written))}
}

func repositoryAt(ctx context.Context, address string) string {
	match := re(remoteURL).FindStringSubmatch(address)
	if match == nil || !strings.Contains(address, ":") {
		return ""
	}
	scheme, host, path := match[1], match[2], match[3]
	if !strings.HasPrefix(scheme, "http") && host != "github.com" { // It may be an alias in ssh's config.
		settings, _ := cmd{argv: []string{"ssh", "-G", host}, limit: 10 * time.Second}.output(ctx, execute)
		if resolved := re(`(?m)^hostname (\S+)`).FindStringSubmatch(settings); resolved != nil {
			host = resolved[1]
		}
	}

	// An alias stays unresolved if git gives ssh another config, with core.sshCommand.
	if strings.HasPrefix(host, "github.com-") || strings.HasSuffix(host, ".github.com") {
		return "github.com/" + path
	}
	if !strings.HasPrefix(scheme, "http") && !strings.Contains(host, ".") {
		return path
	}
	return host + "/" + path
}

// gh runs gh with plain output, whatever the user's variables ask for.
func (h *hub) gh(stdin string, args ...string) (string, error) {
	if h.name != "" && args[0] != "api" {
		args = append(args, "--repo", h.name)
	}
	return cmd{
		argv:  append([]string{"gh"}, args...),
		stdin: stdin,
		dir:   h.remote.repo.top,
		env:   []string{"GH_PROMPT_DISABLED=1", "NO_COLOR=1", "CLICOLOR_FORCE=", "GH_FORCE_TTY="},
		limit: 2 * time.Minute,
	}.output(h.remote.ctx, execute)
}

// isRefusal reports whether gh failed because its token may not see something, so that to try again is no use.
func isRefusal(err error) bool {
	return err != nil && re(`not accessible|HTTP 40[34]`).MatchString(err.Error()) &&
		!strings.Contains(err.Error(), "rate limit")
}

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

// reach fails unless gh is there, is logged in, and can see the repository's pull requests.
func (h *hub) reach() error {
	if h.remote.name == "" {
		return nil
	}
	if _, err := h.gh("", "pr", "list", "--limit", "1", "--json", "number"); err != nil {
		return fmt.Errorf("no pull request can be opened, so finished work stays on its branch: %s\n"+
			"hint: install gh and run gh auth login, or see gh auth status", firstLine(err))
	}
	return nil
}

// api asks about a path below the repository that a pull request is in.
func (h *hub) api(p pull, stdin, path string, flags ...string) (string, error) {
	match := re(pullURL).FindStringSubmatch(p.URL)
	if match == nil {
		return "", fmt.Errorf("gh gives %q as a pull request's address\nhint: see gh pr view", p.URL)
	}
	args := append([]string{"api", "repos/" + match[2] + "/" + path}, flags...)
	if match[1] != "github.com" {
		args = append(args, "--hostname", match[1])
	}
	return h.gh(stdin, args...)
}

// view takes a pull request's number, address or branch, and any fields besides the usual ones.
func (h *hub) view(which string, more ...string) (p pull, err error) {
	wanted := append([]string{"url", "number", "state", "baseRefName", "mergeCommit", "mergedAt"}, more...)
	out, err := h.gh("", "pr", "view", which, "--json", strings.Join(wanted, ","))
	if err != nil {
		return p, err
	}
	err = parseJSON("gh's answer", out, &p)
	return p, err
}

// inlineComments gives the comments on lines of the diff, which gh pr view leaves out.
func (h *hub) inlineComments(p pull) (all []comment, err error) {
	out, err := h.api(p, "", fmt.Sprint("pulls/", p.Number, "/comments"), "--paginate")
	if err != nil {
		return nil, err
	}
	// Some releases of gh print an array for each page, and others join them.
	for pages := json.NewDecoder(strings.NewReader(out)); ; {
		var page []comment
		if err := pages.Decode(&page); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, fmt.Errorf("gh's answer cannot be read: %w", err)
		}
		all = append(all, page...)
	}
}

// canWrite asks GitHub, since a member or a collaborator may have leave only to read.
func (h *hub) canWrite(p pull, login string) (bool, error) {
	out, err := h.api(p, "", "collaborators/"+login+"/permission")
	var answer struct{ Permission string }
	json.Unmarshal([]byte(out), &answer)
	return slices.Contains([]string{"admin", "maintain", "write"}, answer.Permission), err
}

// shareEvent reports whether the same kind of event, such as push, is known to have started two checks.
func (h *hub) shareEvent(p pull, a, b checkRun) bool {
	eventOf := func(run string) string {
		out, _ := h.api(p, "", "actions/runs/"+run)
		var answer struct{ Event string }
		json.Unmarshal([]byte(out), &answer)
		return cmp.Or(answer.Event, run)
	}
	runA, _ := a.actionsIDs()
	runB, _ := b.actionsIDs()
	return runA == runB || eventOf(runA) == eventOf(runB)
}

// checkLog gives a check's whole log, or nothing if it did not run in GitHub Actions.
// gh run view --log-failed needs a log for each step, which GitHub does not always keep.
func (h *hub) checkLog(p pull, c checkRun) (string, error) {
	_, id := c.actionsIDs()
	if id == "" {
		return "", nil
	}
	path := "actions/jobs/" + id + "/logs"
	log, err := h.api(p, "", path)

	// From 2.97 on, gh refuses a log with colours unless it is given a flag that older releases do not know.
	const colours = "--allow-escape-sequences"
	if err != nil && strings.Contains(err.Error(), colours) {
		return h.api(p, "", path, colours)
	}
	return log, err
}

// A pull is a pull request, as gh describes it. It has only the fields that were asked for.
type pull struct {
	URL         string
	Number      int
	State       pullState
	BaseRefName string
	MergedAt    string
	MergeCommit struct{ Oid string }

	Body              string
	HeadRefOid        string
	Mergeable         string
	Reviews           []comment
	Comments          []comment
	StatusCheckRollup []checkRun
}

type pullState string

const (
	pullClosed pullState = "CLOSED"
	pullMerged pullState = "MERGED"
)

func (p pull) isOver() bool { return p.State == pullClosed || p.State == pullMerged }

// A comment is also a review. gh pr view and gh api have different names for its fields.
type comment struct {
	Body        string
	State       string // of a review
	IsMinimized bool
	Path        string
	Line        json.Number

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

func (c comment) quoted() string {
	heading := c.login() + " wrote:"
	if c.Path != "" {
		heading = fmt.Sprintf("%s wrote, on line %s of %q:", c.login(), cmp.Or(c.Line.String(), "?"), c.Path)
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
func (c checkRun) link() string  { return cmp.Or(c.DetailsURL, c.TargetURL) }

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

func shortDigest(parts ...string) string { return digest(strings.NewReader(joinZ(parts)))[:12] }
