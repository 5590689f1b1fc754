package kafka

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// decode reads a record of a topic that plays a role. The message shares no memory with the
// record, so one that waits for hours does not hold on to all that was fetched with it.
func decode(r *kgo.Record, id topicID, role role) connectors.Delivery {
	// One allocation holds both.
	held := &struct {
		message message.Message
		arrival [2]message.Field
	}{arrival: [2]message.Field{{Name: fieldPartition, Value: message.Int32(r.Partition)}, {Name: fieldOffset, Value: message.Int64(r.Offset)}}}
	m := &held.message
	m.Body, m.Arrival, m.Persistent = bytes.Clone(r.Value), held.arrival[:], true
	if r.Key != nil {
		m.Native.Add(fieldKey, valueOf(string(r.Key)))
	}
	if r.Value == nil {
		m.Native.Add(fieldTombstone, message.Bool(true))
	}
	extension := readHeaders(m, r.Headers)

	d := connectors.Delivery{Message: m, Identity: identity(r, id)}
	if role == roleReplies {
		d.Token, _ = takeLast(&m.Headers, headerCorrelation, isAnything)
	}
	readReplyTo(m)
	message.Unpack(m, extension)
	if _, unreadable := m.Headers.Get(headerSentAt); m.SentAt.IsZero() && !unreadable && r.Timestamp.UnixMilli() > 0 {
		m.SentAt = r.Timestamp.UTC()
	}
	return d
}

// readHeaders sets the properties and headers, and returns the extension.
func readHeaders(m *message.Message, headers []kgo.RecordHeader) (extension string) {
	var all strings.Builder // so that the values share one allocation
	size := 0
	for i := range headers {
		size += len(headers[i].Value)
	}
	all.Grow(size)
	var seen message.Property
	verbatim := false
	for i, h := range headers {
		all.Write(h.Value)
		raw := all.String()[all.Len()-len(h.Value):]
		if h.Key == message.HeaderExtension {
			extension = raw
			continue
		}
		if p := propertyNamed(h.Key); p != 0 {
			v, first := parseProperty(p, raw), seen&p == 0
			seen |= p
			if first && v.Kind() != message.KindNull {
				m.SetProperty(p, v)
				continue
			}
			verbatim = true
		}
		if m.Headers == nil {
			m.Headers = make(message.Fields, 0, len(headers)-i)
		}
		if h.Value == nil {
			m.Headers.Add(h.Key, message.Value{})
		} else {
			m.Headers.Add(h.Key, valueOf(raw))
		}
	}
	if verbatim {
		m.Native.Add(fieldVerbatim, message.Bool(true))
	}
	return extension
}

// readReplyTo takes the reply address out of the headers: Spring's if there is one, or else Reply-To.
func readReplyTo(m *message.Message) {
	topic, found := takeLast(&m.Headers, headerReplyTopic, func(name string) bool { return checkTopic(name) == nil })
	if !found {
		m.ReplyTo, _ = takeLast(&m.Headers, headerReplyTo, isAnything)
		return
	}
	r := replyTo{topic: topic, partition: everyPartition}
	takeLast(&m.Headers, headerReplyTo, func(name string) bool { return name == topic })
	if raw, found := takeLast(&m.Headers, headerReplyPartition, func(raw string) bool { return len(raw) == 4 && raw[0] == 0 }); found {
		r.partition = int32(binary.BigEndian.Uint32([]byte(raw)))
	}
	r.correlation, _ = takeLast(&m.Headers, headerCorrelation, isAnything)
	m.ReplyTo = r.String()
}

func isAnything(string) bool { return true }

// takeLast removes the last header of a name, which is the one that Spring reads, if it is usable and not empty.
func takeLast(headers *message.Fields, name string, usable func(raw string) bool) (raw string, found bool) {
	for i := len(*headers) - 1; i >= 0; i-- {
		if (*headers)[i].Name != name {
			continue
		}
		raw = rawOf((*headers)[i].Value)
		if raw == "" || !usable(raw) {
			break
		}
		*headers = slices.Delete(*headers, i, i+1)
		return raw, true
	}
	return "", false
}

// identity names a record. The epoch tells it from one that had its offset before the log was cut back,
// and the time stamp does so on brokers that have neither epochs nor topic ids. Destinations store its hash.
func identity(r *kgo.Record, id topicID) string {
	var buffer [96]byte
	b := id.appendTo(buffer[:0])
	for _, n := range [...]int64{int64(r.Partition), r.Offset, int64(r.LeaderEpoch), r.Timestamp.UnixMilli()} {
		b = strconv.AppendInt(append(b, '/'), n, 10)
	}
	return string(b)
}
