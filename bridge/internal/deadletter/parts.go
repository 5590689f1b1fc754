package deadletter

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/message"
)

// A letter that its system rejects, for the size of its body or of its headers, is stored in parts.
// Their bodies, joined, are an extension with all of its properties and headers, a newline, and its body.
// Part 1 is written last, so a letter whose first part is there is whole.
const (
	partsVersion  = "2"
	headerPart    = prefix + "Part"     // "2/3"
	headerReplyTo = prefix + "Reply-To" // since no extension carries that property
	headerRemoved = prefix + "Removed"  // marks a tombstone, whose id is the key of its letter

	// Version 1 split only the body, in two, and wrote the second half first.
	headerHalf = prefix + "Half"
)

// holdsNothing makes Pack put everything in the extension.
var holdsNothing = message.Shape{
	Properties: func(message.Properties) message.Properties { return message.Properties{} },
	Header:     func(f message.Field) (message.Field, bool) { return f, false },
}

// flatten returns the whole letter as bytes.
func (l *Letter) flatten() ([]byte, error) {
	m := l.encode()
	if m.ReplyTo != "" {
		m.Headers.Add(headerReplyTo, message.String(m.ReplyTo))
	}
	packed, err := message.Pack(&m, &holdsNothing)
	return slices.Concat([]byte(packed.Extension+"\n"), m.Body), err
}

// envelope returns an empty message of version 2 that belongs to the letter.
func (l *Letter) envelope(header, value string) message.Message {
	const reasonSize = 100
	m := message.Message{Properties: message.Properties{Persistent: true}}
	for _, h := range [][2]string{
		{headerVersion, partsVersion}, {headerID, l.ID}, {headerBridge, l.bridge}, {message.HeaderDeadQueue, l.Queue},
		{message.HeaderDeadReason, clip.Text(l.Reason, reasonSize)}, {message.HeaderDeadAt, l.At.UTC().Format(time.RFC3339)}, {header, value},
	} {
		m.Headers.Add(h[0], message.String(h[1]))
	}
	if l.copyID != "" {
		m.Headers.Add(headerCopy, message.String(l.copyID))
	}
	return m
}

// split returns the parts in the order in which they are written. None is larger than the first.
func (l *Letter) split(flat []byte, count int) (parts []message.Message) {
	size := (len(flat) + count - 1) / count
	for n := count; n > 0; n-- {
		start := max(len(flat)-size, 0)
		part := l.envelope(headerPart, fmt.Sprintf("%d/%d", n, count))
		part.Body, flat = flat[start:], flat[:start]
		parts = append(parts, part)
	}
	return parts
}

// position returns 1 of 1 for a letter that is not split, and 0 for a message that is no letter or part.
func position(headers message.Fields) (n, count int) {
	switch version, half := headers.Text(headerVersion), headers.Text(headerHalf); {
	case version == partsVersion:
		if _, err := fmt.Sscanf(headers.Text(headerPart), "%d/%d", &n, &count); err != nil || n < 1 || n > count {
			return 0, 0
		}
		return n, count
	case version != letterVersion:
		return 0, 0
	case half == "first":
		return 1, 2
	case half == "second":
		return 2, 2
	default:
		return 1, 1
	}
}

var errIncomplete = errors.New("some parts of this dead letter are not in the dead-letter queue")

// join decodes a letter from its first part and the bodies of the others.
func join(system string, first *connectors.Delivery, count int, others map[int][]byte) *Letter {
	l := decode(system, first)
	if count == 1 {
		return l
	}
	bodies := [][]byte{first.Message.Body}
	for n := 2; n <= count; n++ {
		body, found := others[n]
		if !found {
			l.markDamaged(errIncomplete)
			return l
		}
		bodies = append(bodies, body)
	}
	whole := slices.Concat(bodies...)
	if first.Message.Headers.Text(headerVersion) == letterVersion {
		l.Message.Body = whole
		return l
	}
	extension, body, _ := bytes.Cut(whole, []byte("\n"))
	m := message.Message{Body: body}
	message.Unpack(&m, string(extension))
	if m.Headers.Text(headerID) != l.ID {
		l.markDamaged(errors.New("the parts of this dead letter are damaged"))
		return l
	}
	m.ReplyTo = m.Headers.Text(headerReplyTo)
	return decode(system, &connectors.Delivery{Message: &m})
}
