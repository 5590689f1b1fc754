package nats

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const (
	// keyPrefix tells the bridge's Nats-Msg-Id from an application's, and is its version.
	keyPrefix = "qb1."

	// goneSuffix ends a reply subject that only serves to learn that a caller has gone.
	goneSuffix = ".$GONE"

	headerBlockStart = "NATS/1.0\r\n"
	maxHeaderBlock   = 65535
)

// wire is a message in NATS's terms. It shares nothing that can change.
type wire struct {
	subject string
	reply   string
	pairs   []string // each header's name, then its value
	body    []byte
}

// encode appends the message's headers to arena, which a batch shares.
func encode(out *connectors.Outgoing, subject string, stored bool, arena *[]string) (wire, error) {
	m := out.Message
	packed, err := message.Pack(m, &shapes[addressOf(out.To).settings.formOf(m, stored)])
	if err != nil {
		return wire{}, connectors.Mark(connectors.ErrRejected, "%w", err)
	}
	w := wire{subject: subject, body: m.Body}
	if !stored && usableAsReply(packed.ReplyTo) {
		w.reply, packed.ReplyTo = packed.ReplyTo, ""
	}
	pairs := *arena
	start := len(pairs)
	if stored && out.DedupKey != "" {
		pairs = append(pairs, headerMsgID, keyPrefix+out.DedupKey)
	}
	for i := range propertyHeaders {
		if h := &propertyHeaders[i]; packed.Has(h.property) {
			pairs = append(pairs, h.name, packed.Property(h.property).Text())
		}
	}
	for i := range packed.Headers {
		pairs = append(pairs, packed.Headers[i].Name, packed.Headers[i].Value.Text())
	}
	if packed.Extension != "" {
		pairs = append(pairs, message.HeaderExtension, packed.Extension)
	}
	*arena, w.pairs = pairs, slices.Clip(pairs[start:])
	return w, nil
}

// usableAsReply is false for what the server refuses as a reply subject.
func usableAsReply(subject string) bool {
	return subject != "" && checkLiteral(subject) == nil &&
		!strings.HasPrefix(subject, "_R_.") && !strings.HasPrefix(subject, "_GR_.")
}

func (w *wire) headerSize() int {
	if len(w.pairs) == 0 {
		return 0
	}
	n := len(headerBlockStart) + len("\r\n") + len(w.pairs)/2*len(": \r\n")
	for _, text := range w.pairs {
		n += len(text)
	}
	return n
}

// headerMap puts headers in the form that the client library takes. A queue's messages
// mostly have the same names, and then it only replaces the values.
type headerMap struct {
	pairs  []string
	header nats.Header // its values point into pairs, unless a name is repeated
}

// of returns a map of both lists of pairs, which is valid until the next call.
func (h *headerMap) of(pairs []string, more ...string) nats.Header {
	reusable := len(h.pairs) == len(pairs)+len(more) && len(h.pairs) == 2*len(h.header) &&
		beginsWithNames(h.pairs, pairs) && beginsWithNames(h.pairs[len(pairs):], more)
	h.pairs = append(append(h.pairs[:0], pairs...), more...)
	if reusable {
		return h.header
	}
	if h.header == nil {
		h.header = nats.Header{}
	}
	clear(h.header)
	for i := 0; i < len(h.pairs); i += 2 {
		if earlier, repeated := h.header[h.pairs[i]]; repeated {
			h.header[h.pairs[i]] = append(earlier, h.pairs[i+1])
		} else {
			h.header[h.pairs[i]] = h.pairs[i+1 : i+2 : i+2]
		}
	}
	return h.header
}

func beginsWithNames(pairs, first []string) bool {
	for i := 0; i < len(first); i += 2 {
		if pairs[i] != first[i] {
			return false
		}
	}
	return true
}

// decoder reads the messages of one address.
type decoder struct {
	from   *address
	stored bool

	subject string // of the last message, whose Arrival the next can share
	arrival message.Fields

	names  []string   // of the last message's headers, in order
	values [][]string // under each of those names
}

// sortHeaders sets names and values. A queue's messages mostly have the same names, which are then in order already.
func (d *decoder) sortHeaders(header nats.Header) {
	if len(header) != len(d.names) || !d.lookUp(header) {
		d.names = slices.AppendSeq(slices.Delete(d.names, 0, len(d.names)), maps.Keys(header))
		slices.Sort(d.names)
		d.lookUp(header)
	}
}

func (d *decoder) lookUp(header nats.Header) (foundAll bool) {
	d.values = d.values[:0]
	for _, name := range d.names {
		values, found := header[name]
		if !found {
			return false
		}
		d.values = append(d.values, values)
	}
	return true
}

// decode reads a message. Reply is the sender's own reply subject, if it has one.
func (d *decoder) decode(subject, reply string, header nats.Header, body []byte) connectors.Delivery {
	if subject != d.subject {
		d.subject, d.arrival = subject, message.Fields{{Name: fieldSubject, Value: message.String(subject)}}
	}
	m := &message.Message{Body: body, Arrival: d.arrival}
	m.Persistent = d.stored
	extension, ascii, verbatim := "", true, false
	d.sortHeaders(header)
	for done, name := range d.names {
		values := d.values[done]
		if name == message.HeaderExtension {
			extension = values[0]
			continue
		}
		property := propertyIn(name)
		for i, value := range values {
			if !isASCII(value) {
				ascii = ascii && property == message.PropertyReplyTo
				verbatim = verbatim || !utf8.ValidString(value)
			}
			if i == 0 && property != 0 && setProperty(m, property, value) || isPlumbing(name, value) {
				continue
			}
			verbatim = verbatim || property != 0
			if m.Headers == nil {
				m.Headers = make(message.Fields, 0, len(d.names)-done)
			}
			m.Headers.Add(name, message.String(value))
		}
	}
	if reply != "" && !strings.HasSuffix(reply, goneSuffix) {
		m.ReplyTo = reply
	}
	if !ascii && !d.from.settings.UTF8Headers {
		m.Native.Add(fieldUTF8, message.Bool(true))
	}
	if verbatim {
		m.Native.Add(fieldVerbatim, message.Bool(true))
	}
	message.Unpack(m, extension)

	delivery := connectors.Delivery{Message: m, Route: subject}
	if token := subject[strings.LastIndexByte(subject, '.')+1:]; d.from.role == roleReplies && token != noToken {
		delivery.Token = token
	}
	return delivery
}

// setProperty reports false for a value that is no such property, and so stays a header.
func setProperty(m *message.Message, p message.Property, text string) bool {
	switch p.Kind() {
	case message.KindUint8:
		n, err := strconv.ParseUint(text, 10, 8)
		if err == nil {
			m.SetProperty(p, message.Uint8(uint8(n)))
		}
		return err == nil
	case message.KindTimestamp:
		at, err := time.Parse(time.RFC3339Nano, text)
		if err == nil {
			m.SetProperty(p, message.Timestamp(at))
		}
		return err == nil
	default:
		m.SetProperty(p, message.String(text))
		return text != ""
	}
}

// isPlumbing reports whether a header served only to get the message into the stream or out of it.
func isPlumbing(name, value string) bool {
	return strings.HasPrefix(name, "Nats-") && (strings.HasPrefix(name, "Nats-Batch-") || name == "Nats-Pin-Id" ||
		name == headerMsgID && strings.HasPrefix(value, keyPrefix))
}

// identity names a stored message. A stream that is made anew reuses sequence
// numbers, but not the times at which they were stored.
func identity(sequence uint64, storedAt int64) string {
	var buffer [41]byte
	return string(strconv.AppendInt(append(strconv.AppendUint(buffer[:0], sequence, 10), '-'), storedAt, 10))
}
