package main

// The items as status shows them.

import (
	"cmp"
	"fmt"
	"os"
	"strings"
)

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

// itemJournal is the folder of an item's state and logs.
func itemJournal(r *repo, it *item) string { return r.own("items/" + it.name()) }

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

// rows is never nil, so that an empty backlog is [] in JSON.
func (b *backlog) rows(r *repo) []itemRow {
	rows := []itemRow{}
	for _, it := range b.items {
		rows = append(rows, it.rowIn(r))
	}
	return rows
}

func costOf(rows []itemRow) (total *float64) {
	for _, row := range rows {
		total = plus(total, row.Cost)
	}
	return total
}

// itemTable fits the terminal, or else 80 columns. It has no column for costs if none is known.
func itemTable(rows []itemRow) string {
	width := widthOf(os.Stdout)
	if width == anyWidth {
		width = 80
	}
	total := costOf(rows)
	table := []tableRow{{cells: []string{"ID", "STATE", "STORIES", "COST"}}}
	for _, row := range rows {
		stories := "-"
		if row.Stories != nil {
			stories = fmt.Sprintf("%d/%d", row.Stories.Done, row.Stories.Total)
		}
		cells := []string{oneLine(row.ID), string(row.State), stories, cmp.Or(dollars(row.Cost), "-")}
		table = append(table, tableRow{cells, row.remarks()})
	}
	if total != nil {
		return layOut(append(table, tableRow{cells: []string{"total", "", "", dollars(total)}}), 0, width)
	}
	for i := range table {
		table[i].cells = table[i].cells[:3]
	}
	return layOut(table, 0, width)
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
func (row itemRow) details(width int) string {
	return fmt.Sprintf("%s: %s\n", oneLine(row.ID), row.State) + rowsWithin(width,
		"title", row.Title,
		"stories", row.Stories.bar(),
		"pull", string(row.URL),
		"worktree", row.Worktree,
		"spent", joinNonEmpty(", ", dollars(row.Cost), row.Tokens.String()),
		"doubts", row.Doubts.lines(shownFindings, ""),
		"error", strings.TrimSpace(row.LastError))
}
