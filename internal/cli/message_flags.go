package cli

import (
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/message"
)

// messageFlags describe the message of send and request.
type messageFlags struct {
	message.Properties
	headers   []string
	route     string
	file      string
	ttl       time.Duration
	transient bool
}

func (d *messageFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&d.file, "file", "f", "", "read the body from this `file`")
	flags.StringArrayVarP(&d.headers, "header", "H", nil, "add a header, as `name=value`; may be repeated")
	flags.StringVar(&d.ID, "id", "", "the message's id")
	flags.StringVar(&d.CorrelationID, "correlation-id", "", "its correlation id")
	flags.StringVar(&d.Label, "label", "", "its label")
	flags.StringVar(&d.ContentType, "content-type", "", "its content type")
	flags.Uint8Var(&d.Priority, "priority", 0, "its priority")
	flags.DurationVar(&d.ttl, "ttl", 0, "its time to live")
	flags.BoolVar(&d.transient, "transient", false, "do not make it persistent")
	flags.StringVar(&d.route, "route", "", "its routing `key` or subject, where the address covers several")
}

// template returns the message without its body.
func (d *messageFlags) template(cmd *cobra.Command) (*message.Message, error) {
	m := &message.Message{Properties: d.Properties, Route: d.route}
	m.Persistent, m.HasPriority = !d.transient, cmd.Flags().Changed("priority")
	if cmd.Flags().Changed("ttl") && d.ttl <= 0 {
		return nil, usageErrorf("--ttl must be positive")
	}
	for _, header := range d.headers {
		name, value, ok := strings.Cut(header, "=")
		if !ok || name == "" {
			return nil, usageErrorf("--header takes name=value, not %q", header)
		}
		m.Headers.Add(name, message.String(value))
	}
	return m, nil
}

// fill returns a copy of the template with a body, whose time to live starts now.
func (d *messageFlags) fill(template *message.Message, body []byte) *message.Message {
	m := template.Clone()
	m.Body = body
	if d.ttl > 0 {
		m.ExpiresAt = time.Now().Add(d.ttl)
	}
	return &m
}

// openBody returns the argument, if there is one, or else the file or standard input.
func (d *messageFlags) openBody(stdin io.Reader, args []string) (io.ReadCloser, error) {
	switch {
	case len(args) > 0 && d.file != "":
		return nil, usageErrorf("give a body or --file, not both")
	case len(args) > 0:
		return io.NopCloser(strings.NewReader(args[0])), nil
	case d.file == "" || d.file == "-":
		return io.NopCloser(stdin), nil
	}
	file, err := os.Open(d.file)
	if err != nil {
		return nil, usageErrorf("--file: %w", err)
	}
	return file, nil
}

func addOnFlag(cmd *cobra.Command, on *string) {
	cmd.Flags().StringVar(on, "on", "", "act on this `system` (default: the queue's home)")
}
