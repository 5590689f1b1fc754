package message

import (
	"math/bits"
	"time"
)

// Property names one of the Properties. Each is a bit, so that a Property can
// also be a set of them. The bits' positions are part of the extension's format.
type Property uint16

// The properties.
const (
	PropertyID Property = 1 << iota
	PropertyCorrelationID
	PropertyLabel
	PropertyContentType
	PropertyContentEncoding
	PropertyReplyTo
	PropertyPriority
	PropertyPersistent
	PropertyExpiresAt
	PropertySentAt
	PropertyUser
	PropertyApp
)

var propertyNames = [...]string{
	"id", "correlation_id", "label", "content_type", "content_encoding", "reply_to",
	"priority", "persistent", "expires_at", "sent_at", "user", "app",
}

// AllProperties lists the properties in a fixed order.
func AllProperties() []Property {
	all := make([]Property, len(propertyNames))
	for i := range all {
		all[i] = 1 << i
	}
	return all
}

// String returns the name that rules use.
func (p Property) String() string {
	if i := p.position(); i < len(propertyNames) {
		return propertyNames[i]
	}
	return "unknown"
}

func (p Property) position() int { return bits.TrailingZeros16(uint16(p)) }

// Kind returns the kind of the property's values.
func (p Property) Kind() Kind {
	switch p {
	case PropertyPriority:
		return KindUint8
	case PropertyPersistent:
		return KindBool
	case PropertyExpiresAt, PropertySentAt:
		return KindTimestamp
	default:
		return KindString
	}
}

// Property returns the value of p, or null if it is absent.
func (ps *Properties) Property(p Property) Value {
	if text := ps.text(p); text != nil && *text != "" {
		return String(*text)
	}
	if at := ps.time(p); at != nil && !at.IsZero() {
		return Timestamp(*at)
	}
	switch {
	case p == PropertyPriority && ps.HasPriority:
		return Uint8(ps.Priority)
	case p == PropertyPersistent:
		return Bool(ps.Persistent)
	default:
		return Value{}
	}
}

// Has reports whether p is present, at less cost than Property.
func (ps *Properties) Has(p Property) bool {
	if text := ps.text(p); text != nil {
		return *text != ""
	}
	if at := ps.time(p); at != nil {
		return !at.IsZero()
	}
	return p == PropertyPriority && ps.HasPriority || p == PropertyPersistent
}

// SetProperty sets p to v, which must be of p's kind. Any other value clears p.
func (ps *Properties) SetProperty(p Property, v Value) {
	present := v.kind == p.Kind()
	if !present {
		v = Value{}
	}
	switch text, at := ps.text(p), ps.time(p); {
	case text != nil:
		*text = v.str
	case at != nil && present:
		*at = v.Time()
	case at != nil:
		*at = time.Time{}
	case p == PropertyPriority:
		ps.Priority, ps.HasPriority = uint8(v.num), present
	case p == PropertyPersistent:
		ps.Persistent = v.Bool()
	}
}

func (ps *Properties) text(p Property) *string {
	switch p {
	case PropertyID:
		return &ps.ID
	case PropertyCorrelationID:
		return &ps.CorrelationID
	case PropertyLabel:
		return &ps.Label
	case PropertyContentType:
		return &ps.ContentType
	case PropertyContentEncoding:
		return &ps.ContentEncoding
	case PropertyReplyTo:
		return &ps.ReplyTo
	case PropertyUser:
		return &ps.User
	case PropertyApp:
		return &ps.App
	default:
		return nil
	}
}

func (ps *Properties) time(p Property) *time.Time {
	switch p {
	case PropertyExpiresAt:
		return &ps.ExpiresAt
	case PropertySentAt:
		return &ps.SentAt
	default:
		return nil
	}
}
