package kafka

import (
	"encoding/hex"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

func (*settings) Preview(out connectors.Outgoing) (connectors.Preview, error) {
	r, err := encode(&out, new([]byte))
	if err != nil {
		return connectors.Preview{}, err
	}
	to := addressOf(out.To)
	preview := connectors.Preview{Native: []connectors.NativeField{{Name: "topic", Value: to.Topic}}}
	show := func(from, name, value string) {
		preview.Native = append(preview.Native, connectors.NativeField{From: from, Name: name, Value: value})
	}
	stored := &kgo.Record{Key: r.key.slice(), Timestamp: time.Now().Truncate(time.Millisecond)}
	if r.key.present {
		show(fieldKey, "key", r.key.String())
	}
	if r.tombstone {
		show(fieldTombstone, "value", nullable{}.String())
	} else {
		stored.Value = append([]byte{}, r.value...)
	}
	origins := headerOrigins(out.Message, formOf(out.Message, to))
	headers := kbin.Reader{Src: r.headers.wire}
	for range r.headers.count {
		h := kgo.RecordHeader{Key: headers.VarintString(), Value: headers.VarintBytes()}
		stored.Headers = append(stored.Headers, h)
		show(origins[h.Key], h.Key, nullable{string(h.Value), h.Value != nil}.String())
		if h.Key == message.HeaderExtension {
			preview.Carried = message.Carried(string(h.Value))
		}
	}
	preview.Back = *decode(stored, topicID{}, to.role).Message
	return preview, nil
}

// headerOrigins says what rules call the source of each header of a record.
func headerOrigins(m *message.Message, f form) map[string]string {
	origins := map[string]string{}
	if m.ReplyTo != "" {
		for _, name := range []string{headerReplyTo, headerReplyTopic, headerReplyPartition, headerCorrelation} {
			origins[name] = message.PropertyReplyTo.String()
		}
	}
	for _, h := range m.Headers {
		if shown := f.name(h.Name); shown == h.Name || origins[shown] == "" {
			origins[shown] = "headers." + h.Name
		}
	}
	for _, p := range propertyHeaders {
		if m.Has(p.property) {
			origins[p.name] = p.property.String()
		}
	}
	return origins
}

func (n nullable) slice() []byte {
	if !n.present {
		return nil
	}
	return append([]byte{}, n.bytes...)
}

func (n nullable) String() string {
	switch {
	case !n.present:
		return "(null)"
	case !utf8.ValidString(n.bytes) || strings.ContainsRune(n.bytes, 0):
		return "0x" + hex.EncodeToString([]byte(n.bytes))
	default:
		return n.bytes
	}
}
