package kafka

import (
	"encoding/binary"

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

// headerBlock is a record's headers as they stand on the wire, so that a batch only has to copy them.
type headerBlock struct {
	count int
	wire  []byte
}

func (h *headerBlock) add(name string, value nullable) {
	h.count, h.wire = h.count+1, value.appendTo(some(name).appendTo(h.wire))
}

// record is a message in Kafka's terms. It has no time stamp: the batch gets the time at which
// it is written, since retention would soon remove a backlog that bore its own old times.
type record struct {
	key       nullable
	value     []byte
	tombstone bool // the value is null
	headers   headerBlock
}

// encode appends the record's headers to arena, which a batch shares.
func encode(out *connectors.Outgoing, arena *[]byte) (record, error) {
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

	headers := headerBlock{wire: *arena}
	for _, p := range propertyHeaders {
		if packed.Has(p.property) {
			headers.add(p.name, some(packed.Property(p.property).Text()))
		}
	}
	headers.addReply(packed.ReplyTo, to.correlation)
	for i := range packed.Headers {
		headers.add(packed.Headers[i].Name, nullableOf(packed.Headers[i].Value))
	}
	if packed.Extension != "" {
		headers.add(message.HeaderExtension, some(packed.Extension))
	}
	r.headers = headerBlock{headers.count, headers.wire[len(*arena):]}
	*arena = headers.wire
	return r, nil
}

// addReply says where a reply to the record goes, and which request the record answers.
// Spring has one header for the correlation of both, so a reply's own address is only in Reply-To.
func (h *headerBlock) addReply(address, answers string) {
	if answers != "" {
		h.add(headerCorrelation, some(answers))
	}
	if address == "" {
		return
	}
	r, err := parseReplyTo(address)
	if err != nil || answers != "" {
		h.add(headerReplyTo, some(address))
		return
	}
	h.add(headerReplyTo, some(r.topic))
	h.add(headerReplyTopic, some(r.topic))
	if r.partition != everyPartition {
		h.add(headerReplyPartition, some(string(binary.BigEndian.AppendUint32(nil, uint32(r.partition)))))
	}
	if r.correlation != "" {
		h.add(headerCorrelation, some(r.correlation))
	}
}
