package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/admin/view"
	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/message"
)

// printer prints messages in the form that the flags ask for.
type printer struct {
	*app
	raw     bool
	printed int

	// mostBody, if set, shortens a body in the form for people. It is only for messages that stay on the broker.
	mostBody int
}

func (p *printer) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&p.raw, "raw", false, "print only the body, byte for byte, with a line break between messages")
}

func (p *printer) printDelivery(d connectors.Delivery) error {
	if d.Fault != nil {
		p.notef("qbridge: this message could not be read in full: %v", d.Fault)
	}
	if p.json {
		p.printed++
		return p.printJSON(view.NewMessage(d.Message, len(d.Message.Body)))
	}
	return p.printText(d.Message)
}

// printText prints the lines of heading, then the message.
func (p *printer) printText(m *message.Message, heading ...string) error {
	w := bufio.NewWriter(p.Stdout)
	p.printed++
	if p.printed > 1 && (!p.raw || !p.onTerminal()) {
		fmt.Fprintln(w)
	}
	switch {
	case p.raw && p.onTerminal():
		fmt.Fprintln(w, safeLines(string(m.Body)))
	case p.raw:
		_, _ = w.Write(m.Body) // Flush reports the error
	default:
		for _, line := range slices.Concat(heading, fieldLines(m)) {
			fmt.Fprintln(w, safe(line))
		}
		writeBody(w, m.Body, cmp.Or(p.mostBody, len(m.Body)))
	}
	return w.Flush()
}

// fieldLines lists a message's fields under the names that rules use.
func fieldLines(m *message.Message) []string {
	var lines []string
	for _, property := range message.AllProperties() {
		if value := m.Property(property); value.Kind() != message.KindNull {
			lines = append(lines, property.String()+": "+value.Text())
		}
	}
	add := func(prefix string, fields message.Fields) {
		for _, f := range fields.Sorted() {
			text := f.Value.String()
			if f.Value.Kind() == message.KindString {
				text = f.Value.Text()
			}
			lines = append(lines, prefix+f.Name+": "+text)
		}
	}
	add("headers.", m.Headers)
	add("", m.Native)
	return lines
}

// writeBody indents a body of several lines, so that none of them can pass for a field.
func writeBody(w io.Writer, body []byte, most int) {
	text := clip.Text(string(body), most)
	if len(body) > most {
		defer fmt.Fprintf(w, "(the body has %s; --raw prints all of it)\n", count(len(body), "byte"))
	}
	switch {
	case !utf8.Valid(body) || bytes.IndexByte(body, 0) >= 0:
		fmt.Fprintf(w, "body: %s\n", count(len(body), "byte"))
		text = hex.Dump(body[:min(len(body), most)])
	case strings.Contains(text, "\n"):
		fmt.Fprintln(w, "body:")
	default:
		fmt.Fprintln(w, "body:", safe(text))
		return
	}
	for line := range strings.Lines(text) {
		fmt.Fprintln(w, " ", safe(strings.TrimSuffix(line, "\n")))
	}
}
