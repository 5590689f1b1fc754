package kafka

import (
	"encoding/binary"
	"slices"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// nullable is bytes on the wire, where null is not the same as empty.
type nullable struct {
	bytes   string
	present bool
}

func some(bytes string) nullable { return nullable{bytes, true} }

func nullableOf(v message.Value) nullable { return nullable{rawOf(v), v.Kind() != message.KindNull} }

type header struct {
	name  string
	value nullable
}

// record is a message in Kafka's terms. It has no time stamp: the batch gets the time at which
// it is written, since retention would soon remove a backlog that bore its own old times.
type record struct {
	key       nullable
	value     []byte
	tombstone bool // the value is null
	headers   []header
}

// encode appends the record's headers to arena, which a batch shares.
func encode(out *connectors.Outgoing, arena *[]header) (record, error) {
	m, to := out.Message, addressOf(out.To)
	if err := to.checkRoute(m.Route); err != nil {
		return record{}, err
	}
	packed, err := message.Pack(m, &shapes[formOf(m, to)])
	if err != nil {
		return record{}, connectors.Mark(connectors.ErrRejected, "%w", err)
	}
	r := record{value: m.Body}
	for _, f := range packed.Native {
		switch {
		case f.Name == fieldKey:
			r.key = nullableOf(f.Value)
		case f.Name == fieldTombstone && f.Value.Kind() == message.KindBool && f.Value.Bool():
			r.value, r.tombstone = nil, true
		}
	}
	if r.tombstone && len(m.Body) > 0 { // an extension belongs to the body that is stored
		emptied, again := *m, *out
		emptied.Body, again.Message = nil, &emptied
		return encode(&again, arena)
	}

	headers, start := *arena, len(*arena)
	for _, p := range propertyHeaders {
		if v := packed.Property(p.property); v.Kind() != message.KindNull {
			headers = append(headers, header{p.name, some(v.Text())})
		}
	}
	headers = appendReplyHeaders(headers, packed.ReplyTo, to.correlation)
	for i := range packed.Headers {
		headers = append(headers, header{packed.Headers[i].Name, nullableOf(packed.Headers[i].Value)})
	}
	if packed.Extension != "" {
		headers = append(headers, header{message.HeaderExtension, some(packed.Extension)})
	}
	*arena, r.headers = headers, slices.Clip(headers[start:])
	return r, nil
}

// appendReplyHeaders says where a reply to the record goes, and which request the record answers.
// Spring has one header for the correlation of both, so a reply's own address is only in Reply-To.
func appendReplyHeaders(headers []header, address, answers string) []header {
	if answers != "" {
		headers = append(headers, header{headerCorrelation, some(answers)})
	}
	if address == "" {
		return headers
	}
	r, err := parseReplyTo(address)
	if err != nil || answers != "" {
		return append(headers, header{headerReplyTo, some(address)})
	}
	headers = append(headers, header{headerReplyTo, some(r.topic)}, header{headerReplyTopic, some(r.topic)})
	if r.partition != everyPartition {
		headers = append(headers, header{headerReplyPartition, some(string(binary.BigEndian.AppendUint32(nil, uint32(r.partition))))})
	}
	if r.correlation != "" {
		headers = append(headers, header{headerCorrelation, some(r.correlation)})
	}
	return headers
}
