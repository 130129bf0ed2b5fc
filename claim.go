package main

// What clones share through the remote: the base branch, each item's branch, and a claim on each item, which is a ref.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	claimRefs = "refs/ralph/claims/"
	freshAge  = time.Minute
	staleAge  = 24 * time.Hour
)

var errTaken = errors.New("taken")

// A ticket is a claim. Each is a commit on top of the last, so a plain push is
// an atomic test that nobody else came first.
type ticket struct {
	Holder string    `json:"holder"` // the machine and the folder
	Clone  string    `json:"clone"`  // a random word that only the holder has stored; empty once released
	At     time.Time `json:"at"`
	State  itemState `json:"state"`

	// These are about an open pull request.
	URL      string   `json:"pr_url,omitempty"`
	Number   int      `json:"pr_number,omitempty"`
	Branch   string   `json:"branch,omitempty"`
	Answered []string `json:"answered,omitempty"`
	Revising bool     `json:"revising,omitempty"`
	Tries    tries    `json:"tries,omitzero"`

	commit string
}

// isAtWork is false once the pull request is open, until someone revises it.
func (t ticket) isAtWork() bool { return t.Clone != "" && (t.State != inPR || t.Revising) }

type remote struct {
	ctx      context.Context
	repo     *repo
	name     string // empty if the repository has none
	baseName string // the branch that items start from
	base     string // and its ref

	mu      sync.Mutex
	tickets map[string]ticket // by item name, as last fetched
}

func openRemote(ctx context.Context, r *repo, opts *options) (*remote, error) {
	if !r.isGit() || r.resolve("HEAD") == "" {
		return nil, errors.New("a backlog needs a git repository with a commit\nhint: git init, then commit")
	}
	m := &remote{ctx: ctx, repo: r, name: r.remote(cmp.Or(opts.base, "main")), baseName: opts.base}
	usual, _ := r.git("symbolic-ref", "-q", m.tracking("HEAD"))
	current, _ := r.git("branch", "--show-current")
	for _, name := range []string{strings.TrimPrefix(usual, m.tracking("")), "main", "master", current} {
		if m.baseName == "" && name != "" && r.tip(m.name, name) != "" {
			m.baseName = name
		}
	}
	m.base = "refs/heads/" + m.baseName
	if m.name != "" {
		m.base = m.tracking(m.baseName)
	}
	return m, hinted(r.checkBranch(m.baseName), "set base-branch in ralph.toml")
}

// tracking is the ref that holds a branch as the remote was last seen to have it.
func (m *remote) tracking(branch string) string { return "refs/remotes/" + m.name + "/" + branch }

// keptBranches are never pushed or deleted.
func (m *remote) keptBranches(opts *options) []string {
	return append(slices.Clone(opts.protectedBranches), m.baseName)
}

// fetch learns the base and the claims, and the branches whose names begin so.
func (m *remote) fetch(branches ...string) error {
	if m.name == "" {
		return nil
	}
	args := []string{"fetch", "-q", "--prune", "--no-tags", "--no-write-fetch-head", "--no-auto-gc",
		"--no-recurse-submodules", "--", m.name,
		"+refs/heads/" + m.baseName + ":" + m.base, "+" + claimRefs + "*:" + claimRefs + "*"}
	for _, branch := range branches { // Unlike a name, a pattern need not match anything.
		args = append(args, "+refs/heads/"+branch+"*:"+m.tracking(branch)+"*")
	}
	return gitSlot.during(m.ctx, m.repo.common, func() error {
		if _, err := m.repo.host(m.ctx, "", args...); err != nil {
			return fmt.Errorf("cannot fetch %s and the claims from %s: %w\n"+
				"hint: check the remote, and that the branch is pushed", m.baseName, m.name, err)
		}
		return m.readClaims()
	})
}

// readClaims reads the claims as they were last fetched.
func (m *remote) readClaims() error {
	const claimLine = `(?m)^(\S+) (\w+) (.*)`
	refs, err := m.repo.git("for-each-ref", "--format=%(refname:lstrip=3) %(objectname) %(subject)", claimRefs)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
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
	t = m.tickets[name]
	m.mu.Unlock()
	return t, t.Clone != "" && !m.holds(name, t)
}

// holds reports whether this clone made a claim. A copy of the clone has the claim's word too, so
// the claim must also name this folder, or one that no longer has the word because the clone has moved.
func (m *remote) holds(name string, t ticket) bool {
	machine, _ := os.Hostname()
	top, isThisMachine := strings.CutPrefix(t.Holder, machine+":")
	if !isThisMachine || !hasStored(m.repo, name, t.Clone) {
		return false
	}
	if top == m.repo.top {
		return true
	}
	there, err := findRepo(top)
	return err != nil || !there.isGit() || there.common == m.repo.common || !hasStored(there, name, t.Clone)
}

// holder is how tickets name this clone.
func (m *remote) holder() string {
	machine, _ := os.Hostname()
	return machine + ":" + m.repo.top
}

// release frees an item. What the claim knows of an open pull request stays, or the item would be built again.
func (m *remote) release(ctx context.Context, name string, last ticket) error {
	if last.State != inPR {
		return m.post(ctx, name, ticket{State: raw}, last)
	}
	if !last.Revising {
		return nil
	}
	last.Revising = false
	return m.post(ctx, name, last, last)
}

// post pushes a ticket on top of last. That must be the very one that the caller
// judged by, since another item's fetch may bring in a newer one at any time.
func (m *remote) post(ctx context.Context, name string, t, last ticket) (err error) {
	t.Holder = m.holder()
	t.At = time.Now().UTC().Round(time.Second)
	emptyTree, _ := m.repo.git("mktree")
	args := []string{"-c", "user.name=ralph", "-c", "user.email=ralph", "commit-tree", "--no-gpg-sign", emptyTree}
	if last.commit != "" {
		args = append(args, "-p", last.commit)
	}
	if t.commit, err = m.repo.gitWith(string(encode(t, "")), args...); err != nil {
		return err
	}
	if err := m.repo.send(ctx, "--no-verify", m.name, t.commit+":"+claimRefs+name); err != nil {
		return err
	}

	// A fetch that began before the push would otherwise bring back the ticket before this one.
	return gitSlot.during(ctx, m.repo.common, func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.tickets[name] = t
		return nil
	})
}

// answered gives the keys of an item's feedback that this clone or another has made stories of.
func (m *remote) answered(it *item) []string {
	t, _ := m.claimOn(it.name())
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.Answered, it.Answered))))
}

// claimFile has the word of every claim that this clone has tried to push for an item. None is
// replaced, since a push that is refused may have lost to another run of this same clone.
func claimFile(r *repo, name string) string { return filepath.Join(r.common, "ralph-claims", name) }

func hasStored(r *repo, name, word string) bool {
	own, _ := readText(claimFile(r, name))
	ofAllClaims, _ := readText(filepath.Join(r.common, "ralph-clone")) // Earlier releases had one word for all.
	return slices.Contains(strings.Fields(own), word) || word == ofAllClaims
}

// An itemClaim is this clone's hold on one item.
type itemClaim struct {
	item   *item
	branch *itemBranch

	isHeld    bool // and the item is not yet handed over in a pull request
	isResumed bool // The claim was this clone's before this run.
}

// take claims the item, or renews its claim unless that is fresh.
func (c *itemClaim) take() error {
	it := c.item
	last, foreign := c.branch.remote.claimOn(it.name())
	if c.isHeld && !foreign && last.isAtWork() && time.Since(last.At) < freshAge {
		return nil
	}
	t := ticket{State: it.State}
	if it.State == inPR {
		t = ticket{State: inPR, URL: it.URL, Number: int(it.Number), Branch: c.branch.name, Revising: true}
		t.Answered = last.Answered // What this clone answers counts for others only once it is pushed.
		t.Tries = last.Tries
	}
	if err := c.push(t); err != nil {
		return err
	}
	if !c.isHeld {
		c.isResumed = last.Clone != "" && !foreign
	}
	c.isHeld = true
	return nil
}

// push makes a ticket this clone's claim. An item whose pull request is open may be
// taken from another clone, if nobody is at work on it.
func (c *itemClaim) push(t ticket) (err error) {
	m := c.branch.remote
	name := c.item.name()
	if m.name == "" {
		return nil
	}
	for range 3 {
		last, foreign := m.claimOn(name)
		if foreign && (last.isAtWork() || t.State != inPR) {
			return fmt.Errorf("%w by %s at %s", errTaken, oneLine(last.Holder), stamp(last.At))
		}
		t.Clone = last.Clone
		stored, _ := readText(claimFile(m.repo, name))
		if foreign || !slices.Contains(strings.Fields(stored), last.Clone) {
			t.Clone = fmt.Sprintf("%016x", rand.Uint64())
			if err := writeFile(claimFile(m.repo, name), []byte(stored+t.Clone+"\n"), 0o644); err != nil {
				return err
			}
		}
		if err = m.post(m.ctx, name, t, last); err == nil {
			return nil
		}
		// The push may have been refused because another clone came first.
		if err := m.fetch(); err != nil {
			return err
		}
	}
	return hinted(err, "an item is claimed by pushing "+claimRefs+"NAME to the remote")
}

// releaseIfIdle gives the claim back, even after an interruption, unless
// this clone has commits or files that another would have to make again.
func (c *itemClaim) releaseIfIdle(out *printer) {
	m := c.branch.remote
	it := c.item
	last, foreign := m.claimOn(it.name())
	if !c.isHeld || m.name == "" || foreign {
		return
	}
	beyond := []string{"rev-list", "-1", "--ignore-missing", c.branch.ref(), "--not", m.base}
	if it.State == inPR {
		beyond = append(beyond, c.branch.tracking())
	} else if c.isResumed && it.text("research.md")+it.text("plan.md")+it.text("prd.json") != "" {
		return
	}
	// Git is not run long after an interruption, and without its answer the claim is kept.
	if commit, err := m.repo.git(beyond...); commit != "" || err != nil {
		return
	}

	ctx, cancel := withGrace(m.ctx, 5*time.Second)
	defer cancel()
	if err := m.release(ctx, it.name(), last); err != nil {
		out.warn("cannot release the claim: %s", firstLine(err))
	}
}

// An itemBranch is the branch that an item is built on, here and on the remote.
type itemBranch struct {
	remote *remote
	name   string
}

func (b *itemBranch) ref() string       { return "refs/heads/" + b.name }
func (b *itemBranch) tracking() string  { return b.remote.tracking(b.name) }
func (b *itemBranch) tip() string       { return b.remote.repo.resolve(b.ref()) }
func (b *itemBranch) pushedTip() string { return b.remote.repo.resolve(b.tracking()) }
func (b *itemBranch) fetch() error      { return b.remote.fetch(b.name) }

// isUnpushed reports whether the branch has commits that the remote has never had.
func (b *itemBranch) isUnpushed() bool {
	repo := b.remote.repo
	tip := b.tip()
	if tip == "" || repo.isAncestor(tip, b.tracking()) || repo.isAncestor(tip, b.remote.base) {
		return false
	}
	return !repo.wasOn(b.tracking(), tip)
}

// createAt makes the branch. Git refuses if this clone has it, or if there is no start.
func (b *itemBranch) createAt(start string) {
	b.remote.repo.git("branch", "-q", "--no-track", b.name, start)
}

// avoidEarlierWork gives a new item's branch another name, if an earlier item with the same name has left work on it.
func (b *itemBranch) avoidEarlierWork(kept []string) {
	repo := b.remote.repo
	if repo.isAncestor(b.ref(), b.remote.base) && !slices.Contains(kept, b.name) {
		repo.git("branch", "-q", "-D", b.name)
	}
	usual := b.name
	for n := 2; b.tip() != "" || b.pushedTip() != ""; n++ {
		b.name = fmt.Sprint(usual, "-", n)
	}
	if s, err := findStore(repo); err == nil {
		s.forgetJob(jobKey{b.name, itemFolder})
	}
}

// deleteAt deletes the branch here, and if asked on the remote, wherever its last commit is the given one.
func (b *itemBranch) deleteAt(commit string, onRemote bool) {
	m := b.remote
	if b.tip() == commit {
		m.repo.git("branch", "-q", "-D", b.name)
	}
	if m.name == "" || !onRemote {
		return
	}
	if there, _ := m.repo.host(m.ctx, "", "ls-remote", "--", m.name, b.ref()); strings.HasPrefix(there, commit+"\t") {
		m.repo.send(m.ctx, "--no-verify", m.name, ":"+b.ref())
	}
}
