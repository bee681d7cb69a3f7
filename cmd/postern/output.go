package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"

	postern "github.com/postern/postern/sdk/go"
	"github.com/postern/postern/sdk/go/api"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// isControl reports whether a terminal would act on r rather than show it.
func isControl(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// printable writes control characters, and bytes that are not UTF-8, as Go's escapes.
func printable(text string) string {
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if isControl(r) || r == utf8.RuneError && size == 1 {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}

// printableError keeps only the line ends of an error, which can quote users' text.
type printableError struct{ error }

func (e printableError) Error() string {
	lines := strings.Split(e.error.Error(), "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n")
}

func (e printableError) Unwrap() error { return e.error }

func printJSON(value any) error {
	var plain, escaped bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// JSON itself escapes only the controls below a space.
	for _, r := range plain.String() {
		if r > ' ' && isControl(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	_, err := escaped.WriteTo(os.Stdout)
	return err
}

// report prints value for a script, or else a line for a person.
func (c *client) report(value any, format string, args ...any) error {
	if c.JSON {
		return printJSON(value)
	}
	_, err := fmt.Println(printable(fmt.Sprintf(format, args...)))
	return err
}

// printMessage gives a pipe or a file the body as it is.
func (c *consumer) printMessage(m *postern.Received) (err error) {
	switch {
	case c.JSON:
		err = printJSON(m)
	case isTerminal(os.Stdout):
		_, err = fmt.Println(printable(m.Text()))
	case m.BodyType == api.BodyTypeBytes:
		_, err = os.Stdout.Write(m.Bytes())
	case c.Raw:
		_, err = fmt.Print(m.Text())
	default:
		_, err = fmt.Println(m.Text())
	}
	return err
}

// table prints rows for a person, or with --json the values that they stand for.
type table struct {
	json   bool
	writer *tabwriter.Writer
	rows   int
	limit  int // for eachItem; 0 is none
}

// tableRows is how many rows are aligned together, and so kept in memory.
const tableRows = 1000

func (c *client) table(headings ...string) *table {
	t := &table{json: c.JSON, writer: tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	if !c.JSON && len(headings) > 0 {
		fmt.Fprintln(t.writer, strings.Join(headings, "\t"))
	}
	return t
}

func (t *table) row(value any, cells ...any) error {
	if t.json {
		return printJSON(value)
	}
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = printable(fmt.Sprint(cell))
	}
	if _, err := fmt.Fprintln(t.writer, strings.Join(texts, "\t")); err != nil {
		return err
	}
	if t.rows++; t.rows%tableRows == 0 {
		return t.flush()
	}
	return nil
}

func (t *table) flush() error { return t.writer.Flush() }

// printFields prints a JSON object with a row for each field.
func (c *client) printFields(object json.RawMessage) error {
	if c.JSON {
		return printJSON(object)
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(object, &fields); err != nil {
		return err
	}
	t := c.table()
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		text := string(fields[name])
		_ = json.Unmarshal(fields[name], &text) // takes the quotes off a string, and leaves the rest
		if err := t.row(nil, name, text); err != nil {
			return err
		}
	}
	return t.flush()
}

func localTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Local().Format(time.DateTime)
}

func countOfMessages(n int64) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprintf("%d messages", n)
}
