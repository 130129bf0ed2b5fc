package main

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
)

// The items as status shows them.

// An itemRow is one line of the table of items, or one element of status -json.
type itemRow struct {
	ID        string    `json:"id"`
	State     itemState `json:"state"`
	Title     string    `json:"title"`
	URL       nullable  `json:"pr_url"`
	Stories   *progress `json:"stories,omitempty"`
	LastError string    `json:"last_error,omitempty"`
}

// row is the item as status shows it.
func (it *item) row() itemRow {
	row := itemRow{ID: it.id, State: it.State, Title: it.Title, URL: nullable(it.URL), LastError: it.LastError}
	if list, err := it.stories(); err == nil {
		row.Stories = list.progress()
	}
	if it.broken != nil {
		row.State = "broken"
		row.LastError = firstLine(it.broken)
	}
	return row
}

// rows is never nil, so that an empty backlog is [] in JSON.
func (b *backlog) rows() []itemRow {
	rows := []itemRow{}
	for _, it := range b.items {
		rows = append(rows, it.row())
	}
	return rows
}

func itemTable(rows []itemRow) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tSTATE\tSTORIES\tPULL REQUEST\tLAST ERROR")
	for _, row := range rows {
		stories := "-"
		if row.Stories != nil {
			stories = fmt.Sprintf("%d/%d", row.Stories.Done, row.Stories.Total)
		}
		url := cmp.Or(oneLine(string(row.URL)), "-")
		lastError := cmp.Or(clip(oneLine(row.LastError), 100), "-")
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", oneLine(row.ID), row.State, stories, url, lastError)
	}
	table.Flush()
	return text.String()
}
