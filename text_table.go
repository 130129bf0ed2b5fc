package main

// Laying text out within a width.

import (
	"strings"
	"unicode/utf8"
)

// A tableRow has cells, which line up, and remarks, which take what room is left.
type tableRow struct {
	cells   []string
	remarks []string
}

// layOut makes a table, in which the column called flexible is clipped if it must be.
// Remarks that do not fit beside their cells go below them.
func layOut(table []tableRow, flexible, width int) string {
	const (
		gap       = "  "
		indent    = "     "
		narrowest = 12
	)
	widths := make([]int, len(table[0].cells))
	for _, row := range table {
		for i, cell := range row.cells {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	used := -len(gap)
	for _, w := range widths {
		used += w + len(gap)
	}
	if used > width {
		widths[flexible] = max(widths[flexible]-(used-width), narrowest)
	}

	var text strings.Builder
	for _, row := range table {
		var cells string
		for i, cell := range row.cells {
			cell = clip(cell, max(widths[i], 1))
			cells += cell + strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell)) + gap
		}
		whole := strings.TrimRight(cells+strings.Join(row.remarks, "; "), " ")
		if utf8.RuneCountInString(whole) <= width {
			text.WriteString(whole + "\n")
			continue
		}
		text.WriteString(strings.TrimRight(cells, " ") + "\n")
		for _, remark := range row.remarks {
			text.WriteString(indent + strings.ReplaceAll(wrap(remark, width-len(indent)), "\n", "\n"+indent) + "\n")
		}
	}
	return text.String()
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
