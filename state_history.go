package main

// Noticing that a loop has come back to a tree that it has seen.

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
)

// A treeHistory knows trees by their content, whatever commits led to them.
type treeHistory struct {
	committed map[string]blobChange // how HEAD differs from the first one, by path
	seen      map[[sha256.Size]byte]bool
}

// visit reports whether the tree that a change led to has been seen before.
func (h *treeHistory) visit(r *repo, b *baseline, c change) bool {
	if h.seen == nil {
		h.committed = map[string]blobChange{}
		h.seen = map[[sha256.Size]byte]bool{}
	}
	for _, blob := range c.committed {
		if earlier, ok := h.committed[blob.path]; ok {
			blob.old = earlier.old
		}
		h.committed[blob.path] = blob
	}
	contents := map[string]string{}
	for path, blob := range h.committed {
		if blob.old != blob.new {
			contents[path] = blob.new
		}
	}
	for path, sum := range b.Seen.Files {
		if b.Spared[path] != sum { // What the check writes may differ every time.
			contents[path] = sum
		}
	}

	hash := sha256.New()
	for _, path := range slices.Sorted(maps.Keys(contents)) {
		if !r.isDiary(path) {
			fmt.Fprintf(hash, "%s\x00%s\x00", path, contents[path])
		}
	}
	tree := [sha256.Size]byte(hash.Sum(nil))
	known := h.seen[tree]
	h.seen[tree] = true
	return known
}
