package main

// Laying text out within a width.

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode/utf8"
)

// A tableRow has cells, which line up, and remarks, which take what room is left.
type tableRow struct {
	cells   []string
	remarks []string
}

const tableGap = 2

// layOut makes a table, in which the column with the index flexible is clipped if it must be.
// Remarks that do not fit beside their cells go below them.
func layOut(table []tableRow, flexible, width int) string {
	const (
		indent    = "     "
		narrowest = 12
	)
	lines := alignCells(table, flexible, anyWidth)
	if excess := utf8.RuneCountInString(lines[0]) - tableGap - width; excess > 0 {
		widest := 0
		for _, row := range table {
			widest = max(widest, utf8.RuneCountInString(row.cells[flexible]))
		}
		lines = alignCells(table, flexible, max(widest-excess, narrowest))
	}

	var text strings.Builder
	for i, row := range table {
		whole := strings.TrimRight(lines[i]+strings.Join(row.remarks, "; "), " ")
		if utf8.RuneCountInString(whole) <= width {
			text.WriteString(whole + "\n")
			continue
		}
		text.WriteString(strings.TrimRight(lines[i], " ") + "\n")
		for _, remark := range row.remarks {
			text.WriteString(indent + strings.ReplaceAll(wrap(remark, width-len(indent)), "\n", "\n"+indent) + "\n")
		}
	}
	return text.String()
}

// alignCells gives each row's cells as a line, with those of one column clipped to so many runes.
func alignCells(table []tableRow, column, runes int) []string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, tableGap, ' ', 0)
	for _, row := range table {
		cells := slices.Clone(row.cells)
		cells[column] = clip(cells[column], runes)
		fmt.Fprint(w, strings.Join(cells, "\t"), "\t\n")
	}
	w.Flush()
	return strings.Split(text.String(), "\n")
}

// wrap breaks long lines at spaces, and indents what it has moved down. A word that is
// too long stays whole, since it may be a path or an address.
func wrap(text string, width int) string {
	var lines []string
	for line := range strings.SplitSeq(text, "\n") {
		if len(line) <= width {
			lines = append(lines, line)
			continue
		}
		words := strings.Split(line, " ")
		current := words[0]
		for _, word := range words[1:] {
			if utf8.RuneCountInString(current+" "+word) > width && !blank(current) {
				lines = append(lines, current)
				current = " "
			}
			current += " " + word
		}
		lines = append(lines, current)
	}
	return strings.Join(lines, "\n")
}
