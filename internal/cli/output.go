package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/qbridge/qbridge/internal/text"
)

// printJSON writes one object on one line.
func (a *app) printJSON(object any) error {
	encoder := json.NewEncoder(safeJSON{a.Stdout})
	encoder.SetEscapeHTML(false)
	return encoder.Encode(object)
}

// printf writes one line of results, made safe. It adds the line break.
func (a *app) printf(format string, args ...any) {
	fmt.Fprintln(a.Stdout, safe(fmt.Sprintf(format, args...)))
}

// printResult writes the object with --json, and otherwise the line.
func (a *app) printResult(object any, format string, args ...any) error {
	if a.json {
		return a.printJSON(object)
	}
	a.printf(format, args...)
	return nil
}

// notef is printf for a remark that is no part of the results, and goes to standard error.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.Stderr, safe(fmt.Sprintf(format, args...)))
}

// sayf is printf for what has no form in JSON, and then goes to standard error.
func (a *app) sayf(format string, args ...any) {
	if a.json {
		a.notef(format, args...)
	} else {
		a.printf(format, args...)
	}
}

// sayLines is sayf for text that has its own line breaks, such as a diff.
func (a *app) sayLines(text string) {
	for line := range strings.Lines(safeLines(text)) {
		a.sayf("%s", strings.TrimSuffix(line, "\n"))
	}
}

// onTerminal reports whether a person is watching standard output.
func (a *app) onTerminal() bool {
	file, ok := a.Stdout.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// table aligns rows in columns, and prints them when flushed.
type table struct{ w *tabwriter.Writer }

// newTable starts a table, which has no heading if no columns are named.
func newTable(w io.Writer, columns ...string) table {
	t := table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	if len(columns) > 0 {
		t.row(columns...)
	}
	return t
}

// row adds a row, made safe.
func (t table) row(cells ...string) {
	escaped := make([]string, len(cells))
	for i, cell := range cells {
		escaped[i] = safe(cell)
	}
	fmt.Fprintln(t.w, strings.TrimRight(strings.Join(escaped, "\t"), "\t"))
}

func (t table) flush() error { return t.w.Flush() }

// safe spells out, as Go would in a string, whatever a terminal would act on or hide: line breaks, escape sequences,
// changes of direction and bytes that are not UTF-8.
func safe(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(text[:size])
		} else {
			quoted := strconv.Quote(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return b.String()
}

// safeLines is safe for text that may keep its own line breaks and indentation.
func safeLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = safe(strings.ReplaceAll(line, "\t", "    "))
	}
	return strings.Join(lines, "\n")
}

// safeJSON escapes the invisible characters that JSON encoders let through. Each Write must hold whole characters.
type safeJSON struct{ w io.Writer }

func (s safeJSON) Write(line []byte) (int, error) {
	escaped := make([]byte, 0, len(line))
	for _, r := range string(line) {
		if r == '\n' || unicode.IsGraphic(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	if _, err := s.w.Write(escaped); err != nil {
		return 0, err
	}
	return len(line), nil
}

func count[N int | int64 | uint64](n N, noun string) string { return text.Count(n, noun) }

// printEach is printJSON for a list.
func printEach[T any](a *app, objects []T) error {
	return printEachAs(a, objects, func(object T) T { return object })
}

// printEachAs is printEach for items that have another form in JSON.
func printEachAs[T, Object any](a *app, items []T, toObject func(T) Object) error {
	for _, item := range items {
		if err := a.printJSON(toObject(item)); err != nil {
			return err
		}
	}
	return nil
}
