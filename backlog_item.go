package main

// One item of the backlog: a folder with an item.json, and what its phases have written.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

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

// A looseNumber is a whole number that other tools may have written as "12" or 12.0.
type looseNumber int

func (n *looseNumber) UnmarshalJSON(data []byte) error {
	text := strings.Trim(string(data), `"# `)
	if text == "" || text == "null" {
		return nil
	}
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || value != float64(int(value)) {
		return fmt.Errorf("pr_number cannot be %s", clip(oneLine(string(data)), 40))
	}
	*n = looseNumber(value)
	return nil
}

// progressKeys say how far an item has come, so an agent may not change them.
var progressKeys = []string{
	"state", "branch", "head_sha", "review", "pr_url", "pr_number", "issue", "dropped_at",
	"revising", "answered", "tries",
}

// noError is the change that clears an item's last error.
var noError = member{"last_error", json.RawMessage("null")}

// timestamp gives the time in the form that wreckit writes.
func timestamp() string { return time.Now().UTC().Format("2006-01-02T15:04:05.000Z") }

func (it *item) path(name string) string { return filepath.Join(it.dir, name) }

// name is the id as one word, for branches and folders.
func (it *item) name() string { return strings.ReplaceAll(it.id, "/", "-") }

// answersTo reports whether word is short for this item. For features/001-dark-mode,
// that is 1, dark-mode, 001-dark-mode or features-001-dark-mode, with or without
// "features/" in front, or else its pull request's address or #7.
func (it *item) answersTo(word string) bool {
	if wanted := re(pullURL).FindStringSubmatch(word); wanted != nil {
		own := re(pullURL).FindStringSubmatch(it.URL)
		return own != nil && slices.EqualFunc(own[1:], wanted[1:], strings.EqualFold)
	}
	if digits, isPull := strings.CutPrefix(word, "#"); isPull {
		return it.Number > 0 && digits == fmt.Sprint(it.Number) || strings.HasSuffix(it.URL, "/pull/"+digits)
	}
	section, short := filepath.Split(strings.ToLower(word))
	if !strings.HasPrefix(it.id, section) {
		return false
	}
	if number, err := strconv.Atoi(short); err == nil && number == it.number {
		return true
	}
	folder := filepath.Base(it.id)
	_, slug, _ := strings.Cut(folder, "-")
	return short == slug || short == folder || short == it.name()
}

// text gives one of the item's files, or "" if there is none. It follows no link,
// because an agent in a sandbox could point one at a file outside.
func (it *item) text(name string) string {
	info, err := os.Lstat(it.path(name))
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := readText(it.path(name))
	return text
}

func (it *item) stories() (*taskList, error) { return readTasks(it.path("prd.json")) }

func (it *item) hasOpenStories() bool {
	list, err := it.stories()
	return err == nil && slices.ContainsFunc(list.tasks, task.unfinished)
}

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

// load reads item.json afresh. A fault is kept in it.broken, so that one bad item
// does not stop the others.
func (it *item) load() {
	*it = item{id: it.id, dir: it.dir, number: it.number}
	file := it.path("item.json")
	err := readJSON(file, it)
	if err != nil && !strings.Contains(err.Error(), "item.json") {
		err = fmt.Errorf("%s: %w", relative(file), err)
	}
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

func writeObject(path string, o object) error { return writeFile(path, encode(o, "  "), 0o644) }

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
	if issue := from.issue(); issue != "" {
		o = append(o, field("issue", issue))
	}
	return o
}
