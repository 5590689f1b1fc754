package rabbitmq

import (
	"strconv"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/message"
)

// Preview assumes the default frame_max, and no limit on the body.
func (*settings) Preview(out connectors.Outgoing) (connectors.Preview, error) {
	r, err := routeOf(&out)
	if err != nil {
		return connectors.Preview{}, err
	}
	if key, ok := keptKey(&out); ok {
		r = route{exchange: "<name>" + keyedInfix + r.key, key: key}
	}
	now := time.Now()
	properties, err := encode(nil, &out, now)
	if err != nil {
		return connectors.Preview{}, err
	}
	if len(properties) > wire.DefaultMaxProperties {
		return connectors.Preview{}, overFrameMax(len(properties), wire.DefaultMaxProperties)
	}
	content := wire.Content{Exchange: r.exchange, Key: r.key, Properties: string(properties), Body: out.Message.Body}
	var n native
	if err := n.parse(content.Properties); err != nil {
		return connectors.Preview{}, rejected("%w", err)
	}
	return connectors.Preview{
		Native:  n.describe(r, out.Message),
		Carried: message.Carried(n.headers.Text(message.HeaderExtension)),
		Back:    *new(converter).delivery(&content, now).Message,
	}, nil
}

func (n *native) describe(r route, sent *message.Message) (fields []connectors.NativeField) {
	add := func(from, name, value string) {
		if value != "" {
			fields = append(fields, connectors.NativeField{From: from, Name: name, Value: value})
		}
	}
	property := func(p message.Property, name string) { add(p.String(), name, n.Property(p).Text()) }
	mode := modeTransient
	if n.Persistent {
		mode = modePersistent
	}
	add("", "exchange", r.exchange)
	add(fieldRoutingKey, "routing_key", r.key)
	property(message.PropertyID, "message_id")
	property(message.PropertyCorrelationID, "correlation_id")
	property(message.PropertyLabel, "type")
	property(message.PropertyContentType, "content_type")
	property(message.PropertyContentEncoding, "content_encoding")
	property(message.PropertyReplyTo, "reply_to")
	property(message.PropertyPriority, "priority")
	add(message.PropertyPersistent.String(), "delivery_mode", strconv.Itoa(mode))
	add(message.PropertyExpiresAt.String(), "expiration", n.expiration)
	property(message.PropertySentAt, "timestamp")
	property(message.PropertyUser, "user_id")
	property(message.PropertyApp, "app_id")

	origins := map[string]string{headerUser: message.PropertyUser.String()}
	for _, h := range sent.Headers {
		if shown, _ := fitHeader(h); h.Name != message.HeaderExtension && (shown.Name == h.Name || origins[shown.Name] == "") {
			origins[shown.Name] = "headers." + h.Name
		}
	}
	for _, h := range n.headers {
		value := h.Value.String()
		if h.Value.Kind() == message.KindString {
			value = h.Value.Text()
		}
		fields = append(fields, connectors.NativeField{From: origins[h.Name], Name: "headers." + h.Name, Value: value})
	}
	return fields
}
