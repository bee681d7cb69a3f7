package report

import (
	"cmp"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// Chart draws a column of each table as bars, longest first, with a line over
// the range of the rounds. Each table has its own scale.
func Chart(tables []*Table, column, highlighted string) string {
	const left, longest, step = 250.0, 420.0, 22
	var b strings.Builder
	y := 8
	for _, t := range tables {
		rows := slices.DeleteFunc(slices.Clone(t.Rows), func(row string) bool { return math.IsNaN(t.Median(row, column)) })
		slices.SortFunc(rows, func(a, b string) int { return cmp.Compare(t.Median(b, column), t.Median(a, column)) })
		scale := math.Inf(1)
		for _, row := range rows {
			scale = min(scale, longest/slices.Max(t.samples[[2]string{row, column}]))
		}
		y += step
		fmt.Fprintf(&b, `<text x="12" y="%d" font-weight="bold">%s (%s)</text>`+"\n", y, html.EscapeString(t.Title), html.EscapeString(column))
		y += 10
		for _, row := range rows {
			samples, median, fill := t.samples[[2]string{row, column}], t.Median(row, column), "#aab2bd"
			if row == highlighted {
				fill = "#2f6feb"
			}
			low, high := left+samples[0]*scale, left+slices.Max(samples)*scale
			fmt.Fprintf(&b, `<text x="%.0f" y="%d" text-anchor="end">%s</text>`, left-8, y+12, html.EscapeString(row))
			fmt.Fprintf(&b, `<rect x="%.0f" y="%d" width="%.1f" height="16" fill="%s"/>`, left, y, median*scale, fill)
			fmt.Fprintf(&b, `<path d="M%.1f %dH%.1f" stroke="#1f2328"/>`, low, y+8, high)
			fmt.Fprintf(&b, `<text x="%.1f" y="%d">%s</text>`+"\n", high+6, y+12, Number(median))
			y += step
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="750" height="%[1]d" viewBox="0 0 750 %[1]d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, y+10, b.String())
}
