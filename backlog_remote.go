package main

// What clones share: the base branch, and a claim on each item, which is a ref on the remote.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	claimRefs = "refs/ralph/claims/"
	staleAge  = 24 * time.Hour
)

var errTaken = errors.New("taken")

// A ticket is a claim. Each is a commit on top of the last, so a plain push is
// an atomic test that nobody else came first.
type ticket struct {
	Holder string    `json:"holder"`
	Clone  string    `json:"clone"` // empty once released
	At     time.Time `json:"at"`
	State  itemState `json:"state"`
	URL    string    `json:"pr_url,omitempty"`
	Number int       `json:"pr_number,omitempty"`

	commit string
}

type remote struct {
	ctx      context.Context
	repo     *repo
	name     string // empty if the repository has none
	baseName string // the branch that items start from
	base     string // and its ref

	mu      sync.Mutex
	clone   string            // this clone's id in claims
	tickets map[string]ticket // by item name, as last fetched
}

func openRemote(ctx context.Context, r *repo, opts *options) (*remote, error) {
	if !r.isGit() || r.resolve("HEAD") == "" {
		return nil, errors.New("a backlog needs a git repository with a commit\nhint: git init, then commit")
	}
	m := &remote{ctx: ctx, repo: r, name: r.remote(cmp.Or(opts.base, "main")), baseName: opts.base}
	if m.baseName == "" {
		m.baseName = m.defaultBranch()
	}
	m.base = "refs/heads/" + m.baseName
	if m.name != "" {
		m.base = m.tracking(m.baseName)
	}
	return m, hinted(r.checkBranch(m.baseName), "set base-branch in ralph.toml")
}

// tracking is the ref that holds a branch as the remote was last seen to have it.
func (m *remote) tracking(branch string) string { return "refs/remotes/" + m.name + "/" + branch }

func (m *remote) defaultBranch() string {
	usual, _ := m.repo.git("symbolic-ref", "-q", m.tracking("HEAD"))
	current, _ := m.repo.git("branch", "--show-current")
	for _, name := range []string{strings.TrimPrefix(usual, m.tracking("")), "main", "master", current} {
		if name != "" && m.repo.tip(m.name, name) != "" {
			return name
		}
	}
	return ""
}

func (m *remote) cloneFile() string { return filepath.Join(m.repo.common, "ralph-clone") }

// fetch learns the base and the claims, and gives this clone its id if it has none.
func (m *remote) fetch() error {
	if m.name == "" {
		return nil
	}
	return gitSlot.during(m.ctx, m.repo.common, func() error {
		if !exists(m.cloneFile()) {
			if err := writeFile(m.cloneFile(), fmt.Appendf(nil, "%016x", rand.Uint64()), 0o644); err != nil {
				return err
			}
		}
		_, err := m.repo.host(m.ctx, "", "fetch", "-q", "--prune", "--no-tags", "--no-write-fetch-head", "--no-auto-gc",
			"--no-recurse-submodules", "--", m.name, "+refs/heads/"+m.baseName+":"+m.base, "+"+claimRefs+"*:"+claimRefs+"*")
		if err != nil {
			return fmt.Errorf("cannot fetch %s and the claims from %s: %w\n"+
				"hint: check the remote, and that the branch is pushed", m.baseName, m.name, err)
		}
		return m.readClaims()
	})
}

// readClaims reads the claims as they were last fetched.
func (m *remote) readClaims() error {
	const claimLine = `(?m)^(\S+) (\w+) (.*)`
	clone, err := readText(m.cloneFile())
	if err := unlessAbsent(err); err != nil {
		return err
	}
	refs, err := m.repo.git("for-each-ref", "--format=%(refname:lstrip=3) %(objectname) %(subject)", claimRefs)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.clone = clone
	m.tickets = map[string]ticket{}
	for _, match := range re(claimLine).FindAllStringSubmatch(refs, -1) {
		t := ticket{commit: match[2]}
		parseJSON("a claim", match[3], &t) // One that cannot be read counts as released.
		m.tickets[match[1]] = t
	}
	return nil
}

// claimOn gives an item's claim, and whether another clone holds it.
func (m *remote) claimOn(name string) (t ticket, foreign bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t = m.tickets[name]
	return t, t.Clone != "" && t.Clone != m.clone
}

// claim takes an item or renews its claim. With takeOver it also takes one whose
// pull request is open, since nobody is at work on that.
func (m *remote) claim(name string, t ticket, takeOver bool) (err error) {
	if m.name == "" {
		return nil
	}
	for range 3 {
		last, foreign := m.claimOn(name)
		if foreign && !(takeOver && last.State == inPR) {
			return fmt.Errorf("%w by %s at %s", errTaken, oneLine(last.Holder), stamp(last.At))
		}
		m.mu.Lock()
		t.Clone = m.clone
		m.mu.Unlock()
		if err = m.post(name, t, last); err == nil {
			return nil
		}
		// The push may have been refused because another came first.
		if err := m.fetch(); err != nil {
			return err
		}
	}
	return hinted(err, "an item is claimed by pushing "+claimRefs+"NAME to the remote")
}

func (m *remote) release(name string, last ticket) error {
	return m.post(name, ticket{State: raw}, last)
}

// post pushes a ticket on top of last. That must be the very one that the caller
// judged by, since another item's fetch may bring in a newer one at any time.
func (m *remote) post(name string, t, last ticket) (err error) {
	machine, _ := os.Hostname()
	t.Holder = machine + ":" + m.repo.top
	t.At = time.Now().UTC().Round(time.Second)
	emptyTree, _ := m.repo.git("mktree")
	args := []string{"-c", "user.name=ralph", "-c", "user.email=ralph",
		"commit-tree", "--no-gpg-sign", "-m", string(encode(t, "")), emptyTree}
	if last.commit != "" {
		args = append(args, "-p", last.commit)
	}
	if t.commit, err = m.repo.git(args...); err != nil {
		return err
	}
	if err := m.repo.send(m.ctx, "--no-verify", m.name, t.commit+":"+claimRefs+name); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tickets[name] = t
	return nil
}
