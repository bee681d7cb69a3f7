// Package report turns rounds of figures into Markdown and a chart.
package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Figure is one measurement. Its column names its unit.
type Figure struct {
	Column string
	Value  float64
}

// Table holds a suite's samples, and what is concluded from them.
type Table struct {
	Title string
	// Rows are shown in this order; Add appends those that are missing.
	Rows     []string
	Failures []string
	// Notes are Markdown blocks.
	Notes []string

	columns []string
	samples map[[2]string][]float64
	checks  []string
}

// Add records one round's figures for a row.
func (t *Table) Add(row string, figures ...Figure) {
	if t.samples == nil {
		t.samples = map[[2]string][]float64{}
	}
	if !slices.Contains(t.Rows, row) {
		t.Rows = append(t.Rows, row)
	}
	for _, figure := range figures {
		if !slices.Contains(t.columns, figure.Column) {
			t.columns = append(t.columns, figure.Column)
		}
		cell := [2]string{row, figure.Column}
		t.samples[cell] = append(t.samples[cell], figure.Value)
		slices.Sort(t.samples[cell])
	}
}

// Median is NaN for a cell that was not measured.
func (t *Table) Median(row, column string) float64 {
	return Median(t.samples[[2]string{row, column}])
}

// Median takes samples in any order, and is NaN if there are none.
func Median(samples []float64) float64 {
	samples = slices.Sorted(slices.Values(samples))
	if len(samples) == 0 {
		return math.NaN()
	}
	return (samples[(len(samples)-1)/2] + samples[len(samples)/2]) / 2
}

// Target is a bound on a value. The zero Target only shows the value.
type Target struct {
	text string
	met  func(float64) bool
}

// AtLeast is a lower bound.
func AtLeast(bound float64) Target {
	return Target{fmt.Sprint("at least ", bound), func(v float64) bool { return v >= bound }}
}

// AtMost is an upper bound.
func AtMost(bound float64) Target {
	return Target{fmt.Sprint("at most ", bound), func(v float64) bool { return v <= bound }}
}

// Under is an upper bound that the value may not reach.
func Under(bound float64) Target {
	return Target{fmt.Sprint("under ", bound), func(v float64) bool { return v < bound }}
}

// Check records whether a value meets its target.
func (t *Table) Check(label string, value float64, target Target) {
	shown, verdict := Number(value), "**missed**"
	switch {
	case math.IsNaN(value):
		shown, verdict = "", "not measured"
	case target.met == nil:
		verdict = ""
	case target.met(value):
		verdict = "met"
	}
	t.checks = append(t.checks, line(label, shown, target.text, verdict))
}

// Ratio checks one row's median over another's.
func (t *Table) Ratio(row, base, column string, target Target) {
	t.Check(fmt.Sprintf("%s ÷ %s (%s)", row, base, column), t.Median(row, column)/t.Median(base, column), target)
}

// Markdown shows each cell's median, with the least and greatest of its rounds.
func (t *Table) Markdown() string {
	var b strings.Builder
	b.WriteString("### " + t.Title + "\n\n")
	if len(t.columns) > 0 {
		b.WriteString(line(append([]string{""}, t.columns...)...) + "|---|" + strings.Repeat("--:|", len(t.columns)) + "\n")
		for _, row := range t.Rows {
			cells := []string{row}
			for _, column := range t.columns {
				cells = append(cells, t.cell(row, column))
			}
			b.WriteString(line(cells...))
		}
		b.WriteString("\n")
	}
	if len(t.checks) > 0 {
		b.WriteString("| | Measured | Target | |\n|---|--:|---|---|\n" + strings.Join(t.checks, "") + "\n")
	}
	for _, failure := range t.Failures {
		b.WriteString("**Failed:** " + failure + "\n\n")
	}
	for _, note := range t.Notes {
		b.WriteString(note + "\n\n")
	}
	return b.String()
}

func (t *Table) cell(row, column string) string {
	switch samples := t.samples[[2]string{row, column}]; len(samples) {
	case 0:
		return ""
	case 1:
		return Number(samples[0])
	default:
		return fmt.Sprintf("%s (%s–%s)", Number(t.Median(row, column)), Number(samples[0]), Number(samples[len(samples)-1]))
	}
}

func line(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// Number shows about three figures, or a whole number with its thousands marked.
func Number(value float64) string {
	switch size := math.Abs(value); {
	case size < 10:
		return strconv.FormatFloat(value, 'f', 2, 64)
	case size < 100:
		return strconv.FormatFloat(value, 'f', 1, 64)
	}
	text := strconv.FormatFloat(value, 'f', 0, 64)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
