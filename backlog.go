package main

// The backlog's files, which are the truth: ours in .ralph/backlog, or wreckit's.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

const ourBacklog = ".ralph/backlog"

type itemState string

const (
	raw          itemState = "raw"
	researched   itemState = "researched"
	planned      itemState = "planned"
	implementing itemState = "implementing"
	inPR         itemState = "in_pr"
	merged       itemState = "done"
)

var (
	itemStates = []itemState{raw, researched, planned, implementing, inPR, merged}
	spellings  = map[itemState]itemState{"idea": raw, "critique": implementing} // wreckit's
)

func (s itemState) before(other itemState) bool {
	return slices.Index(itemStates, s) < slices.Index(itemStates, other)
}

type item struct {
	Title, Overview, Section, Branch string
	State                            itemState
	URL                              string   `json:"pr_url"`
	Number                           int      `json:"pr_number"`
	LastError                        string   `json:"last_error"`
	DependsOn                        []string `json:"depends_on"`
	Head                             string   `json:"head_sha"` // the finished branch
	Review                           review

	id, dir string // the id is the folder's, whatever the file says
	number  int
	broken  error
}

func (it *item) path(name string) string { return filepath.Join(it.dir, name) }

// name is the id as one word, for branches and folders.
func (it *item) name() string { return strings.ReplaceAll(it.id, "/", "-") }

// text is one of the item's files. A link is not followed: an agent may have made it.
func (it *item) text(name string) string {
	if info, err := os.Lstat(it.path(name)); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := readText(it.path(name))
	return text
}

func (it *item) stories() (*taskList, error) { return readTasks(it.path("prd.json")) }

func (it *item) load() {
	*it = item{id: it.id, dir: it.dir, number: it.number}
	err := readJSON(it.path("item.json"), it)
	it.State, it.Title = cmp.Or(spellings[it.State], it.State), oneLine(it.Title)
	if err == nil && !slices.Contains(itemStates, it.State) {
		err = fmt.Errorf("%s: %q is no state", relative(it.path("item.json")), it.State)
	}
	if err != nil {
		it.broken = hinted(errors.New(firstLine(err)), "mend the file, or restore it from git")
	}
}

var noError = member{"last_error", json.RawMessage("null")}

func timestamp() string { return time.Now().UTC().Format("2006-01-02T15:04:05.000Z") }

// edit rewrites item.json, starting from what is now on disk.
func (it *item) edit(change func(object) object) error {
	o, err := readObject(it.path("item.json"))
	if err == nil {
		err = it.write(change(o))
	}
	it.load()
	return cmp.Or(it.broken, err)
}

func (it *item) write(o object) error {
	return writeFile(it.path("item.json"), encode(o.with(field("updated_at", timestamp())), "  "), 0o644)
}

func (it *item) set(changes ...member) error {
	return it.edit(func(o object) object { return o.with(changes...) })
}

// restore undoes edits to the keys that say how far an item has come, in
// whatever case they are spelled. A file that has been broken is put back whole.
func (it *item) restore(old object, out *printer) error {
	isRecord := func(m member) bool {
		return oneOf(strings.ToLower(m.key), "state branch head_sha review pr_url pr_number")
	}
	it.load()
	if it.broken != nil && exists(it.dir) {
		backup := unusedName(it.path("item.json.bak"))
		if err := unlessAbsent(os.Rename(it.path("item.json"), backup)); err != nil {
			return err
		}
		out.warn("%s; ralph has put it back, and kept any broken copy as %s", firstLine(it.broken), filepath.Base(backup))
		if err := it.write(old); err != nil {
			return err
		}
	}
	return it.edit(func(now object) object {
		added := func(m member) bool {
			return !slices.ContainsFunc(old, func(was member) bool { return was.key == m.key })
		}
		kept := slices.DeleteFunc(now, func(m member) bool { return isRecord(m) && added(m) })
		return object{}.with(kept...).with(keepIf(old, isRecord)...) // which also drops a key's second copy
	})
}

type backlog struct {
	dir   string
	flat  bool // wreckit's current layout: every item is in items/
	items []*item
	byID  map[string]*item
}

// backlogDir is the backlog's folder, if there is one.
func (c *cli) backlogDir() string {
	return firstExisting(c.repo.top+"/.wreckit", c.repo.top+"/"+ourBacklog)
}

func (c *cli) openBacklog() (*backlog, error) {
	b := &backlog{dir: c.backlogDir(), byID: map[string]*item{}}
	if b.dir == "" {
		return b, errors.New("there is no backlog here\nhint: ralph ideas < FILE starts one")
	}
	folders, _ := fs.Glob(os.DirFS(b.dir), "*/[0-9]*-*")
	for _, folder := range folders {
		it := &item{id: strings.TrimPrefix(folder, "items/"), dir: filepath.Join(b.dir, folder)}
		if entries, _ := os.ReadDir(it.dir); len(entries) > 0 && !re(`^(backups|prompts|media)/`).MatchString(folder) {
			it.number, _ = strconv.Atoi(strings.Split(filepath.Base(folder), "-")[0])
			it.load()
			b.items, b.byID[it.id] = append(b.items, it), it
		}
	}
	slices.SortStableFunc(b.items, func(x, y *item) int { return x.number - y.number })
	b.flat = filepath.Base(b.dir) == ".wreckit" && (len(b.items) == 0 || exists(b.dir+"/items"))
	return b, nil
}

// spell gives a state as this backlog's other readers expect it.
func (b *backlog) spell(state itemState) member {
	return field("state", either(b.flat && state == raw, "idea", string(state)))
}

// find takes a full id, a folder's name, a number or a slug.
func (b *backlog) find(word string) (*item, error) {
	if it := b.byID[strings.TrimSuffix(word, "/")]; it != nil {
		return it, nil
	}
	var ids []string
	section, short := filepath.Split(strings.ToLower(word))
	for _, it := range b.items {
		_, slug, _ := strings.Cut(filepath.Base(it.id), "-")
		if n, err := strconv.Atoi(short); strings.HasPrefix(it.id, section) &&
			(err == nil && n == it.number || slices.Contains([]string{slug, filepath.Base(it.id), it.name()}, short)) {
			ids = append(ids, it.id)
		}
	}
	if len(ids) == 1 {
		return b.byID[ids[0]], nil
	}
	if len(ids) == 0 {
		return nil, usagef("no item is called %q\nhint: ralph status lists them", word)
	}
	return nil, usagef("%q could be %s\nhint: give the whole id", word, strings.Join(ids, ", "))
}

// awaits lists the items that must be merged before this one can start.
func (b *backlog) awaits(it *item) []string {
	return keepIf(it.DependsOn, func(id string) bool {
		other, err := b.find(id)
		return err != nil || other.State != merged
	})
}

func backlogStarters(top string) (list []starter) {
	if exists(top + "/.wreckit") { // prompts put there would replace wreckit's own
		return nil
	}
	for _, name := range []string{"research", "plan", "implement", "critique"} {
		list = append(list, starter{path: relative(filepath.Join(top, ourBacklog, "prompts", name+".md")), text: builtIn("backlog/" + name)})
	}
	return list
}

type itemRow struct {
	ID        string    `json:"id"`
	State     itemState `json:"state"`
	Title     string    `json:"title"`
	URL       nullable  `json:"pr_url"`
	Stories   *progress `json:"stories,omitempty"`
	LastError string    `json:"last_error,omitempty"`
}

func (it *item) row() itemRow {
	row := itemRow{it.id, it.State, it.Title, nullable(it.URL), nil, it.LastError}
	if list, err := it.stories(); err == nil {
		row.Stories = list.progress()
	}
	if it.broken != nil {
		row.State, row.LastError = "broken", firstLine(it.broken)
	}
	return row
}

func (b *backlog) rows() []itemRow {
	rows := []itemRow{}
	for _, it := range b.items {
		rows = append(rows, it.row())
	}
	return rows
}

func itemTable(rows []itemRow) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "ID\tSTATE\tSTORIES\tPULL REQUEST\tLAST ERROR")
	for _, r := range rows {
		stories := "-"
		if r.Stories != nil {
			stories = fmt.Sprint(r.Stories.Done, "/", r.Stories.Total)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", oneLine(r.ID), r.State, stories, cmp.Or(oneLine(string(r.URL)), "-"),
			cmp.Or(clip(oneLine(r.LastError), 100), "-"))
	}
	w.Flush()
	return text.String()
}

// examineBacklog is doctor's look at the items, their claims and their worktrees.
func (c *cli) examineBacklog() []diagnosis {
	b, err := c.openBacklog()
	if err != nil {
		return nil
	}
	found := []diagnosis{{topic: "backlog", good: count(len(b.items), "item") + " in " + relative(b.dir)}}
	report := func(it *item, problem error, fix func() error) {
		if problem != nil {
			found = append(found, diagnosis{topic: it.id, problem: problem, fix: fix})
		}
	}
	visited := map[*item]bool{} // true while its dependencies are being followed
	var follow func(it *item)
	follow = func(it *item) {
		visited[it] = true
		for _, id := range it.DependsOn {
			other, err := b.find(id)
			if open, seen := visited[other]; err != nil {
				report(it, fmt.Errorf("it depends on %s, which is no one item\nhint: mend depends_on", id), nil)
			} else if open {
				report(it, fmt.Errorf("it depends on %s, which makes a cycle\nhint: mend depends_on", id), nil)
			} else if !seen {
				follow(other)
			}
		}
		visited[it] = false
	}
	for _, it := range b.items {
		if _, seen := visited[it]; !seen {
			follow(it)
		}
		_, unread := it.stories()
		supported := raw
		if unread == nil && (it.text("plan.md") != "" || it.State == implementing) {
			supported = implementing
		} else if it.text("research.md") != "" {
			supported = researched
		}
		switch {
		case it.broken != nil:
			report(it, it.broken, nil)
		case unread != nil && exists(it.path("prd.json")):
			report(it, unread, nil)
		case it.State == inPR && it.URL == "":
			report(it, fmt.Errorf("it is in_pr, but names no pull request\nhint: ralph complete %s looks for one, and ralph pr -force opens one", it.id), nil)
		case it.State.before(inPR) && supported.before(it.State):
			report(it, fmt.Errorf("it is %s, but its files support only %s", it.State, supported), func() error {
				backup := filepath.Join(b.dir, "backups", time.Now().Format("20060102-150405"), it.name(), "item.json")
				if err := writeFile(unusedName(backup), []byte(it.text("item.json")), 0o644); err != nil {
					return err
				}
				return it.set(b.spell(supported))
			})
		}
	}
	return append(found, c.examineWork(b)...)
}
