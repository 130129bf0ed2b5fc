package main

// The backlog is a folder of items: ours in .ralph/backlog, or wreckit's in .wreckit. An item is a folder with an
// item.json and what its phases have written. These files are the only record, so the user may edit them at any time.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	ourBacklog     = ".ralph/backlog"
	wreckitBacklog = ".wreckit"
)

// nonSections are the folders of a backlog that hold no items.
var nonSections = []string{"backups", "prompts", "media"}

type backlog struct {
	dir   string
	flat  bool    // wreckit's current layout, which has every item in items/ and not in a section
	items []*item // in the order of their numbers
}

// findBacklogDir is the backlog's folder, or "" if there is none.
func findBacklogDir(c *cli) string {
	return firstExisting(filepath.Join(c.repo.top, wreckitBacklog), filepath.Join(c.repo.top, ourBacklog))
}

func openBacklog(c *cli) (*backlog, error) {
	dir := findBacklogDir(c)
	if dir == "" {
		return nil, errors.New("there is no backlog here\nhint: ralph ideas < FILE starts one")
	}
	return readBacklog(dir), nil
}

// readBacklog loads the items in dir. A folder that does not exist is an empty backlog.
func readBacklog(dir string) *backlog {
	b := &backlog{dir: dir}
	folders, _ := fs.Glob(os.DirFS(dir), "*/[0-9]*-*")
	for _, folder := range folders {
		section, name, _ := strings.Cut(folder, "/")
		if slices.Contains(nonSections, section) {
			continue
		}
		it := &item{id: itemID(folder), dir: filepath.Join(dir, folder)}
		if entries, _ := os.ReadDir(it.dir); len(entries) == 0 {
			continue
		}
		digits, _, _ := strings.Cut(name, "-")
		it.number, _ = strconv.Atoi(digits)
		it.load()
		b.items = append(b.items, it)
	}
	slices.SortStableFunc(b.items, func(x, y *item) int { return cmp.Compare(x.number, y.number) })
	b.flat = b.isWreckits() && (len(b.items) == 0 || exists(filepath.Join(dir, "items")))
	return b
}

// itemID gives the id of the item in a folder, such as bugs/001-crash or items/001-crash.
func itemID(folder string) string { return strings.TrimPrefix(folder, "items/") }

// stateField gives the change to item.json that sets a state. In its flat layout, wreckit calls raw "idea".
func (b *backlog) stateField(state itemState) member {
	if b.flat && state == raw {
		return field("state", "idea")
	}
	return field("state", state)
}

// find gives the one item that word names: by its whole id, by a short form, or by its pull request.
func (b *backlog) find(word string) (*item, error) {
	named := keepIf(b.items, func(it *item) bool { return it.answersTo(strings.TrimSuffix(word, "/")) })
	if len(named) == 0 {
		return nil, usagef("no item is called %q\nhint: ralph status lists them", word)
	}
	if len(named) > 1 {
		return nil, usagef("%q could be %s or %s\nhint: give the whole id", word, named[0].id, named[1].id)
	}
	return named[0], nil
}

// awaits lists the items that must be merged before this one can start.
func (b *backlog) awaits(it *item) []string {
	return keepIf(it.DependsOn, func(id string) bool {
		other, err := b.find(id)
		return err != nil || other.State != merged
	})
}

func (b *backlog) isWreckits() bool { return filepath.Base(b.dir) == wreckitBacklog }

// rows is never nil, so that an empty backlog is [] in JSON.
func (b *backlog) rows(r *repo) []itemRow {
	rows := []itemRow{}
	for _, it := range b.items {
		rows = append(rows, it.rowIn(r))
	}
	return rows
}

// itemVersion is the schema_version of the item.json that ralph reads and writes.
const itemVersion = 1

type itemState string

const (
	raw          itemState = "raw"
	researched   itemState = "researched"
	planned      itemState = "planned"
	implementing itemState = "implementing"
	inPR         itemState = "in_pr"
	merged       itemState = "done"
	dropped      itemState = "dropped" // The file says done, with a dropped_at, since wreckit has no such state.
	broken       itemState = "broken"  // It is only shown, for an item.json that cannot be used.
)

// itemStates are in the order in which an item reaches them.
var itemStates = []itemState{raw, researched, planned, implementing, inPR, merged, dropped}

// wreckitStates gives our name for each state that wreckit calls otherwise.
var wreckitStates = map[itemState]itemState{"idea": raw, "critique": implementing}

func (s itemState) before(other itemState) bool {
	return slices.Index(itemStates, s) < slices.Index(itemStates, other)
}

// progressKeys say how far an item has come, so an agent may not change them.
var progressKeys = []string{
	"state", "branch", "head_sha", "review", "pr_url", "pr_number", "issue", "dropped_at",
	"revising", "answered", "tries",
}

// noError is the change that clears an item's last error.
var noError = member{"last_error", json.RawMessage("null")}

// An item has the keys of item.json that ralph reads. It is never encoded, because
// that would lose the other keys; set and edit change the file.
type item struct {
	Version   any         `json:"schema_version"`
	Title     string      `json:"title"`
	Overview  string      `json:"overview"`
	Section   string      `json:"section"`
	DependsOn []string    `json:"depends_on"`
	State     itemState   `json:"state"`
	Branch    string      `json:"branch"`
	Head      string      `json:"head_sha"` // the last commit of the finished branch
	Review    review      `json:"review"`
	URL       string      `json:"pr_url"`
	Number    looseNumber `json:"pr_number"`
	LastError string      `json:"last_error"`
	DroppedAt string      `json:"dropped_at"`
	Priority  any         `json:"priority"` // a number or a word, as in a task
	Issue     any         `json:"issue"`    // the number or address of the issue that it came from

	Revising bool           `json:"revising"` // The pull request has yet to get the stories that revise wrote.
	Answered []string       `json:"answered"` // the keys of the feedback that has stories
	Tries    map[string]int `json:"tries"`    // what the claim will say of each red check, once this revision is pushed

	id     string // taken from the folder's path, whatever the file says
	dir    string
	number int   // the one that the folder's name starts with
	broken error // why item.json cannot be used
}

func (it *item) path(name string) string { return filepath.Join(it.dir, name) }

// name is the id as one word, for branches and folders.
func (it *item) name() string { return strings.ReplaceAll(it.id, "/", "-") }

// answersTo reports whether word names this item. For features/001-dark-mode, that
// is also 1, dark-mode, 001-dark-mode or its name, or else its pull request's address or #7.
func (it *item) answersTo(word string) bool {
	if wanted := re(pullURL).FindStringSubmatch(word); wanted != nil {
		own := re(pullURL).FindStringSubmatch(it.URL)
		return own != nil && slices.EqualFunc(own[1:], wanted[1:], strings.EqualFold)
	}
	if digits, isPull := strings.CutPrefix(word, "#"); isPull {
		return it.Number > 0 && digits == fmt.Sprint(it.Number) || strings.HasSuffix(it.URL, "/pull/"+digits)
	}
	word = strings.TrimPrefix(word, filepath.Dir(it.id)+"/")
	number, err := strconv.Atoi(word)
	folder := filepath.Base(it.id)
	_, slug, _ := strings.Cut(folder, "-")
	return word == it.name() || word == folder || strings.EqualFold(word, slug) || err == nil && number == it.number
}

// text gives one of the item's files with its secrets masked, or "" if there is none. It follows
// no link, because an agent in a sandbox could point one at a file outside.
func (it *item) text(name string) string {
	info, err := os.Lstat(it.path(name))
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := readText(it.path(name))
	return hide(text)
}

func (it *item) stories() (*taskList, error) { return readTasks(it.path("prd.json")) }

func (it *item) hasOpenStories() bool {
	list, err := it.stories()
	return err == nil && slices.ContainsFunc(list.tasks, task.unfinished)
}

// load reads item.json afresh. A fault is kept in it.broken, so that one bad item
// does not stop the others.
func (it *item) load() {
	*it = item{id: it.id, dir: it.dir, number: it.number}
	file := it.path("item.json")
	err := readJSON(file, it)
	it.Title = oneLine(it.Title)
	it.Overview = printable(it.Overview)
	if ours, ok := wreckitStates[it.State]; ok {
		it.State = ours
	}
	if it.State == merged && it.DroppedAt != "" {
		it.State = dropped
	}
	if err == nil && !slices.Contains(itemStates, it.State) {
		err = fmt.Errorf("%s: %q is no state", relative(file), it.State)
	}
	if err != nil {
		it.broken = hinted(errors.New(firstLine(err)), "mend the file, or restore it from git")
	}
	if version, _ := strconv.ParseFloat(scalar(it.Version), 64); version > itemVersion {
		it.broken = fmt.Errorf("%s %w\nhint: upgrade ralph", relative(file), errNewer)
	}
}

// set changes some keys of item.json, and keeps the others.
func (it *item) set(changes ...member) error {
	return it.edit(func(o object) object { return o.with(changes...) })
}

func (it *item) markDropped() error {
	return it.set(field("state", merged), field("dropped_at", timestamp()), noError)
}

// edit rewrites item.json. It starts from what is on disk, because the user or an
// agent may have changed the file since it was loaded.
func (it *item) edit(change func(object) object) error {
	o, err := readObject(it.path("item.json"))
	if err == nil {
		o = change(o).with(field("updated_at", timestamp()))
		err = writeObject(it.path("item.json"), o)
	}
	it.load()
	return cmp.Or(it.broken, err) // A broken file is the cause of err too, and comes with a hint.
}

// restore undoes an agent's edits to the progress keys, given the file as it was
// before the agent ran. A file that has been broken is put back whole.
func (it *item) restore(old object, out *printer) error {
	it.load()
	if it.broken != nil && exists(it.dir) {
		backup := unusedName(it.path("item.json.bak"))
		if err := os.Rename(it.path("item.json"), backup); unlessAbsent(err) != nil {
			return err
		}
		out.warn("%s; ralph has put it back, and kept any broken copy as %s",
			firstLine(it.broken), filepath.Base(backup))
		if err := writeObject(it.path("item.json"), old); err != nil {
			return err
		}
	}

	// encoding/json matches keys in any case, so "State" would be read as the state.
	isProgress := func(m member) bool { return slices.Contains(progressKeys, strings.ToLower(m.key)) }
	isAdded := func(m member) bool { return isProgress(m) && valueOf(old, m.key) == nil }
	return it.edit(func(edited object) object {
		edited = object{}.with(edited...) // One copy of each key stays, so that no second one overrides the old value.
		return slices.DeleteFunc(edited, isAdded).with(keepIf(old, isProgress)...)
	})
}

// rowIn gives what an item's files say of it, what its runs in a repository
// have spent and found, and what a live run is doing.
func (it *item) rowIn(r *repo) itemRow {
	row := itemRow{ID: it.id, State: it.State, Title: it.Title, URL: nullable(it.URL), LastError: it.LastError}
	if list, err := it.stories(); err == nil {
		row.Stories = list.progress()
	}
	if it.broken != nil {
		row.State = broken
		row.LastError = firstLine(it.broken)
	}

	dir := itemJournal(r, it)
	s, err := readState(dir)
	if err != nil || s.Version == 0 {
		return row
	}
	spent := s.spentInAll(dir)
	row.Cost = spent.cost
	row.Tokens = spent.tokens
	if it.broken == nil && it.State.before(merged) {
		row.Doubts = s.ItemDoubts
	}
	if s.Reason == "" && s.isRunBy(holder(it.dir)) {
		row.liveStatus = s.Activity.status()
	}
	return row
}

// A looseNumber is a whole number that other tools may have written as "12" or 12.0.
type looseNumber int

func (n *looseNumber) UnmarshalJSON(data []byte) error {
	text := strings.TrimSuffix(strings.Trim(string(data), `"# `), ".0")
	if json.Unmarshal([]byte(cmp.Or(text, "null")), (*int)(n)) != nil {
		return fmt.Errorf("item.json: pr_number cannot be %s", clip(oneLine(string(data)), 40))
	}
	return nil
}

// timestamp gives the time in the form that wreckit writes.
func timestamp() string { return time.Now().UTC().Format("2006-01-02T15:04:05.000Z") }

// issueReference gives an issue's number or address as a pull request would name it, and nothing for other text.
func issueReference(value any) string {
	const (
		issueNumber = `^#?[1-9]\d*$`
		issueURL    = `^https?://[\w.:-]+/[\w.-]+/[\w.-]+/issues/\d+$`
	)
	text := scalar(value)
	if re(issueNumber).MatchString(text) {
		return "#" + strings.TrimPrefix(text, "#")
	}
	return re(issueURL).FindString(text)
}

func writeObject(path string, o object) error { return writeFile(path, encode(o, "  "), 0o644) }

// valueOf gives what an object has under this very key, or nil.
func valueOf(o object, key string) json.RawMessage {
	for _, m := range o {
		if m.key == key {
			return m.value
		}
	}
	return nil
}

// newItemJSON has the keys that wreckit writes for a new item, so that wreckit can read ours.
func newItemJSON(b *backlog, id string, from idea) object {
	const null = nullable("")
	now := timestamp()
	o := object{
		field("schema_version", itemVersion),
		field("id", id),
		field("title", from.title()),
		field("section", from.section()),
		b.stateField(raw),
		field("overview", from.overview()),
		field("branch", null),
		field("pr_url", null),
		field("pr_number", null),
		field("last_error", null),
		field("created_at", now),
		field("updated_at", now),
	}
	// An address is better than a number, since the issue may be in another repository.
	issue := cmp.Or(issueReference(from.HTMLURL), issueReference(from.URL), issueReference(from.Number))
	if issue != "" {
		o = append(o, field("issue", issue))
	}
	return o
}

const (
	wreckitStories = "user_stories"
	reviewStory    = "Address the review: " // begins the title of each story that the critic adds
	revisionStory  = "Revise: "             // begins the title of each story that revise adds
)

// A storyFile is an item's prd.json, held so that stories can be added and the rest kept as it is.
type storyFile struct {
	item    *item
	prd     object
	key     string // that the stories are under; empty if there is none that can be added to
	stories []json.RawMessage
}

func readStories(it *item) *storyFile {
	const listOfObjects = `^\[\s*\{`
	f := &storyFile{item: it}
	f.prd, _ = readObject(it.path("prd.json"))
	for _, name := range listKeys {
		for _, m := range f.prd {
			if fold(m.key) == name && re(listOfObjects).Match(m.value) && json.Unmarshal(m.value, &f.stories) == nil {
				f.key = m.key
				return f
			}
		}
	}
	return f
}

// A story has the keys of one that ralph adds.
type story struct {
	Title    string
	Criteria []string `json:"acceptance_criteria"`
}

// feedback gives the criteria of the stories that revise has added and that are not done.
func (f *storyFile) feedback() (criteria []string) {
	for _, entry := range f.stories {
		var s story
		var value any
		json.Unmarshal(entry, &s)
		json.Unmarshal(entry, &value)
		if strings.HasPrefix(s.Title, revisionStory) && stateOf(fields(value)) != taskDone {
			criteria = append(criteria, s.Criteria...)
		}
	}
	return criteria
}

// rejections counts the critic's stories since the last revision, since each revision has its own chances.
func (f *storyFile) rejections() (n int) {
	for _, entry := range f.stories {
		var s story
		json.Unmarshal(entry, &s)
		if strings.HasPrefix(s.Title, revisionStory) {
			n = 0
		} else if strings.HasPrefix(s.Title, reviewStory) {
			n++
		}
	}
	return n
}

// add writes the file with one more story, in wreckit's form.
func (f *storyFile) add(s story) error {
	if path := f.item.path("prd.json"); f.key == "" && exists(path) {
		return fmt.Errorf("a story cannot be added to %s\nhint: it needs a list under \"user_stories\"", relative(path))
	}
	if f.key == "" { // A clone that did not build the item has no prd.json.
		f.key = wreckitStories
		f.prd = f.heading()
	}
	f.stories = append(f.stories, encode(object{
		field("id", f.freeID(len(f.stories)+1)),
		field("title", s.Title),
		field("acceptance_criteria", s.Criteria),
		field("priority", 1),
		field("status", "pending"),
		field("notes", ""),
	}, ""))
	return writeObject(f.item.path("prd.json"), f.prd.with(field(f.key, f.stories)))
}

// heading has the keys that wreckit requires beside the stories.
func (f *storyFile) heading() object {
	return object{field("schema_version", 1), field("id", f.item.id), field("branch_name", f.item.Branch)}
}

// freeID gives an id that the file does not have.
func (f *storyFile) freeID(n int) string {
	text := string(encode(f.stories, ""))
	for strings.Contains(text, fmt.Sprintf(`"US-%03d"`, n)) {
		n++
	}
	return fmt.Sprintf("US-%03d", n)
}

// fitForWreckit gives the file the keys and types that wreckit requires, and changes no story's meaning.
func (f *storyFile) fitForWreckit() error {
	list, err := f.item.stories()
	if err != nil || len(list.tasks) != len(f.stories) || f.key == "" {
		return nil // The loop reports a list that it cannot read.
	}
	last := 4.0 // A story with no priority comes last.
	for _, t := range list.tasks {
		if !math.IsInf(t.priority, 0) {
			last = max(last, t.priority)
		}
	}
	for i, t := range list.tasks {
		t.ID = cmp.Or(t.ID, f.freeID(i+1))
		t.priority = min(t.priority, last)
		f.stories[i] = encode(asWreckitStory(f.stories[i], t), "")
	}
	f.prd = slices.DeleteFunc(f.prd, func(m member) bool { return m.key == f.key && m.key != wreckitStories })
	return writeObject(f.item.path("prd.json"), f.prd.with(f.heading()...).with(field(wreckitStories, f.stories)))
}

// asWreckitStory sets the keys of a story that are missing or have another type, from how ralph reads it.
func asWreckitStory(entry json.RawMessage, t task) object {
	o, _ := parseObject(entry)
	o = withDefault(o, "id", t.ID)
	o = withDefault(o, "title", t.Title)
	o = withDefault(o, "acceptance_criteria", append([]string{}, t.criteria...))
	o = withDefault(o, "priority", t.priority)
	o = withDefault(o, "notes", strings.TrimPrefix(oneLine(string(valueOf(o, "notes"))), "null"))

	if t.State == taskDone {
		return o.with(field("status", "done"))
	}
	if t.State == taskBlocked { // wreckit has no such status.
		o = o.with(field("blocked", true))
	}
	return o.with(field("status", "pending"))
}

// withDefault sets a key, unless it already has a value of the same type.
func withDefault[T any](o object, key string, value T) object {
	var held *T
	if json.Unmarshal(valueOf(o, key), &held) == nil && held != nil {
		return o
	}
	return o.with(field(key, value))
}

// An itemRow is one line of the table of items, or one element of status -json.
type itemRow struct {
	ID        string    `json:"id"`
	State     itemState `json:"state"`
	Title     string    `json:"title"`
	URL       nullable  `json:"pr_url"`
	Stories   *progress `json:"stories,omitempty"`
	LastError string    `json:"last_error,omitempty"`
	Cost      *float64  `json:"cost_usd,omitempty"` // of all its runs in this clone
	Tokens    tokens    `json:"tokens,omitzero"`
	Doubts    findings  `json:"doubts,omitempty"`
	Worktree  string    `json:"worktree,omitempty"` // only in status ID
	liveStatus
}

func (row itemRow) remarks() (remarks []string) {
	if row.Quiet != nil {
		doing := clip(oneLine(joinNonEmpty(": ", row.Task, row.Doing)), 100)
		remarks = append(remarks, fmt.Sprintf("%s (quiet for %s)", doing, span(*row.Quiet)))
	}
	if row.URL != "" {
		remarks = append(remarks, oneLine(string(row.URL)))
	}
	if len(row.Doubts) > 0 {
		remarks = append(remarks, count(len(row.Doubts), "doubt")+" in "+clip(abbreviate(row.Doubts.paths()), 60))
	}
	if row.LastError != "" {
		remarks = append(remarks, clip(oneLine(row.LastError), 140))
	}
	return remarks
}

// details is the row in full, for status ID.
func (row itemRow) details() string {
	return fmt.Sprintf("%s: %s\n", oneLine(row.ID), row.State) + rows(
		"title", row.Title,
		"stories", row.Stories.bar(),
		"pull", string(row.URL),
		"worktree", row.Worktree,
		"spent", joinNonEmpty(", ", dollars(row.Cost), row.Tokens.String()),
		"doubts", row.Doubts.lines(shownFindings, ""),
		"error", strings.TrimSpace(row.LastError))
}

// itemJournal is the folder of an item's state and logs.
func itemJournal(r *repo, it *item) string { return r.own("items/" + it.name()) }

func costOf(rows []itemRow) (total *float64) {
	for _, row := range rows {
		total = plus(total, row.Cost)
	}
	return total
}

// itemTable fits the terminal, or else 80 columns.
func itemTable(rows []itemRow) string {
	width := widthOf(os.Stdout)
	if width == anyWidth {
		width = 80
	}
	table := []tableRow{{cells: []string{"ID", "STATE", "STORIES", "COST"}}}
	for _, row := range rows {
		stories := "-"
		if row.Stories != nil {
			stories = fmt.Sprintf("%d/%d", row.Stories.Done, row.Stories.Total)
		}
		cells := []string{oneLine(row.ID), string(row.State), stories, cmp.Or(dollars(row.Cost), "-")}
		table = append(table, tableRow{cells, row.remarks()})
	}
	if total := costOf(rows); total != nil {
		table = append(table, tableRow{cells: []string{"total", "", "", dollars(total)}})
	}
	return layOut(table, 0, width)
}
