package amqp1

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// The native names of the header's and the properties' fields, and what rules call them.
var (
	headerNames = [headerFields]connectors.NativeField{
		headerDurable:  {Name: "durable", From: "persistent"},
		headerPriority: {Name: "priority", From: "priority"},
		headerTTL:      {Name: "ttl", From: "expires_at"},
	}
	propertyNames = [propertyFields]connectors.NativeField{
		propertyMessageID:          {Name: "message-id", From: "id"},
		propertyUserID:             {Name: "user-id", From: "user"},
		propertyTo:                 {Name: "to", From: fieldTo},
		propertySubject:            {Name: "subject", From: "label"},
		propertyReplyTo:            {Name: "reply-to", From: "reply_to"},
		propertyCorrelationID:      {Name: "correlation-id", From: "correlation_id"},
		propertyContentType:        {Name: "content-type", From: "content_type"},
		propertyContentEncoding:    {Name: "content-encoding", From: "content_encoding"},
		propertyAbsoluteExpiryTime: {Name: "absolute-expiry-time", From: "expires_at"},
		propertyCreationTime:       {Name: "creation-time", From: "sent_at"},
		propertyGroupID:            {Name: "group-id", From: fieldGroupID},
		propertyGroupSequence:      {Name: "group-sequence", From: fieldGroupSequence},
		propertyReplyToGroupID:     {Name: "reply-to-group-id", From: fieldReplyToGroupID},
	}
)

// Preview does not connect, so it cannot show what is done only for ActiveMQ.
func (*settings) Preview(out connectors.Outgoing) (connectors.Preview, error) {
	d, err := otherProduct.newDraft(out)
	if err != nil {
		return connectors.Preview{}, err
	}
	now := time.Now()
	pieces := d.encode(now)
	back := otherProduct.decode("", bytes.Join(pieces[:], nil), now)
	return connectors.Preview{Native: d.describe(now), Carried: message.Carried(d.Extension), Back: *back.Message}, back.Fault
}

func (d *draft) describe(now time.Time) (fields []connectors.NativeField) {
	add := func(from, name string, value message.Value) {
		fields = append(fields, connectors.NativeField{From: from, Name: name, Value: value.Text()})
	}
	addSection := func(names []connectors.NativeField, values []message.Value) {
		for i, value := range values {
			switch {
			case value.Kind() != message.KindBytes:
			case names[i].From == "user":
				value = message.String(string(value.Bytes()))
			default: // an id, shown as other systems show it
				value = message.String(hex.EncodeToString(value.Bytes()))
			}
			if value.Kind() != message.KindNull {
				add(names[i].From, names[i].Name, value)
			}
		}
	}
	header, properties := d.headerSection(now), d.propertiesSection()
	addSection(headerNames[:], header[:])
	addSection(propertyNames[:], properties[:])

	const section = "application-properties."
	original := map[string]string{}
	for _, h := range d.m.Headers {
		if shown := d.headerName(h.Name); shown == h.Name || original[shown] == "" {
			original[shown] = h.Name
		}
	}
	for _, h := range d.Headers {
		add("headers."+original[h.Name], section+h.Name, h.Value)
	}
	for _, h := range d.ownHeaders() {
		add(map[string]string{headerUser: "user"}[h.Name], section+h.Name, h.Value)
	}
	for _, n := range d.Native {
		shown := slices.ContainsFunc(propertyNames[:], func(p connectors.NativeField) bool { return p.From == n.Name })
		if !shown && !strings.HasPrefix(n.Name, prefixEncoded) {
			add(n.Name, strings.TrimPrefix(n.Name, kindName+"."), n.Value)
		}
	}
	return fields
}
