package main

// The backlog is a folder of items: ours in .ralph/backlog, or wreckit's in .wreckit.
// Its files are the only record, so the user may edit them at any time.

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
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
	byID  map[string]*item
}

// readBacklog loads the items in dir. A folder that does not exist is an empty backlog.
func readBacklog(dir string) *backlog {
	b := &backlog{dir: dir, byID: map[string]*item{}}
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
		b.byID[it.id] = it
	}
	slices.SortStableFunc(b.items, func(x, y *item) int { return cmp.Compare(x.number, y.number) })
	if b.isWreckits() {
		b.flat = len(b.items) == 0 || exists(filepath.Join(dir, "items"))
	}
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
	if it := b.byID[strings.TrimSuffix(word, "/")]; it != nil {
		return it, nil
	}
	var ids []string
	for _, it := range b.items {
		if it.answersTo(word) {
			ids = append(ids, it.id)
		}
	}
	if len(ids) == 0 {
		return nil, usagef("no item is called %q\nhint: ralph status lists them", word)
	}
	if len(ids) > 1 {
		return nil, usagef("%q could be %s\nhint: give the whole id", word, strings.Join(ids, ", "))
	}
	return b.byID[ids[0]], nil
}

// dependencies are the items that an item names in depends_on, less any unknown name.
func (b *backlog) dependencies(it *item) (items []*item) {
	for _, id := range it.DependsOn {
		if other, err := b.find(id); err == nil {
			items = append(items, other)
		}
	}
	return items
}

// awaits lists the items that must be merged before this one can start.
func (b *backlog) awaits(it *item) []string {
	return keepIf(it.DependsOn, func(id string) bool {
		other, err := b.find(id)
		return err != nil || other.State != merged
	})
}

func (b *backlog) isWreckits() bool { return filepath.Base(b.dir) == wreckitBacklog }

// readyItems are those that could be taken to a pull request.
func (b *backlog) readyItems() []*item {
	return keepIf(b.items, func(it *item) bool {
		return it.broken == nil && it.State.before(inPR) && len(b.awaits(it)) == 0
	})
}
