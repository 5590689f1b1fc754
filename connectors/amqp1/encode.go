package amqp1

import (
	"math"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// The positions of the fields in the header section.
const (
	headerDurable = iota
	headerPriority
	headerTTL
	headerFirstAcquirer
	headerDeliveryCount
	headerFields
)

// The positions of the fields in the properties section.
const (
	propertyMessageID = iota
	propertyUserID
	propertyTo
	propertySubject
	propertyReplyTo
	propertyCorrelationID
	propertyContentType
	propertyContentEncoding
	propertyAbsoluteExpiryTime
	propertyCreationTime
	propertyGroupID
	propertyGroupSequence
	propertyReplyToGroupID
	propertyFields
)

// nativeProperties are those that have no neutral equal.
var nativeProperties = [...]struct {
	name     string
	position int
	kind     message.Kind
}{
	{fieldTo, propertyTo, message.KindString},
	{fieldGroupID, propertyGroupID, message.KindString},
	{fieldGroupSequence, propertyGroupSequence, message.KindUint32},
	{fieldReplyToGroupID, propertyReplyToGroupID, message.KindString},
}

// encoded is a message in pieces: what comes before the body's bytes, those bytes,
// and the footer.
type encoded [3][]byte

func (e encoded) size() int { return len(e[0]) + len(e[1]) + len(e[2]) }

// draft is a message that has been fitted to the sections.
type draft struct {
	message.Packed
	*fitter
	replyType int8 // for annotationReplyType, unless it is 0
}

func (p product) newDraft(out connectors.Outgoing) (draft, error) {
	if route := out.Message.Route; route != "" && route != out.To.String() {
		return draft{}, connectors.Mark(connectors.ErrRejected, "the route %q is outside the address %s", route, out.To)
	}
	f := newFitter(out, p)
	packed, err := message.Pack(f.m, &message.Shape{Properties: f.properties, Header: f.header, Native: f.holds})
	if err != nil {
		return draft{}, connectors.Mark(connectors.ErrRejected, "%w", err)
	}
	d := draft{Packed: packed, fitter: f}
	if p.isActiveMQ() {
		d.fitToJMS(out.To.(*address))
	}
	return d, nil
}

func (d *draft) encode(now time.Time) encoded {
	const roomForSections = 192
	b := make([]byte, 0, roomForSections+d.m.Size()-len(d.m.Body)+len(d.Extension))
	header, properties := d.headerSection(now), d.propertiesSection()
	b = appendFields(b, sectionHeader, header[:])
	b = appendAnnotations(b, sectionDeliveryAnnotations, prefixDeliveryAnnotations, d.Native)
	b = appendAnnotations(b, sectionAnnotations, prefixAnnotations, d.Native, d.ownAnnotations()...)
	b = appendFields(b, sectionProperties, properties[:])
	b = d.appendApplicationProperties(b)
	body := d.m.Body
	if d.mapSection != nil {
		body = d.mapSection
	}
	b, body = appendBody(b, body, d.Native)
	return encoded{b, body, appendAnnotations(nil, sectionFooter, prefixFooter, d.Native)}
}

// headerSection always says whether the message is durable: brokers differ on the default.
func (d *draft) headerSection(now time.Time) (h [headerFields]message.Value) {
	h[headerDurable] = message.Bool(d.Persistent)
	h[headerPriority] = d.Property(message.PropertyPriority)
	if left := d.ExpiresAt.Sub(now).Milliseconds(); !d.ExpiresAt.IsZero() && left <= math.MaxUint32 {
		h[headerTTL] = message.Uint32(uint32(max(left, 1))) // to some brokers 0 means for ever
	}
	return h
}

func (d *draft) propertiesSection() (p [propertyFields]message.Value) {
	p[propertyMessageID] = typedID(d.ID, d.Native.Text(fieldMessageIDType))
	if d.uuid != "" {
		p[propertyMessageID] = typedID(d.uuid, idUUID)
	}
	p[propertyCorrelationID] = typedID(d.CorrelationID, d.Native.Text(fieldCorrelationIDType))
	p[propertySubject] = d.Property(message.PropertyLabel)
	p[propertyReplyTo] = d.Property(message.PropertyReplyTo)
	p[propertyAbsoluteExpiryTime] = d.Property(message.PropertyExpiresAt)
	p[propertyCreationTime] = d.Property(message.PropertySentAt)
	if d.User != "" && !d.showUser {
		p[propertyUserID] = message.Bytes([]byte(d.User))
	}
	if d.ContentType != "" && (d.mapSection == nil || d.ContentType != jsonType) { // a map is JSON only elsewhere
		p[propertyContentType] = message.Symbol(d.ContentType)
	}
	if d.ContentEncoding != "" {
		p[propertyContentEncoding] = message.Symbol(d.ContentEncoding)
	}
	for _, native := range nativeProperties {
		p[native.position], _ = d.Native.Get(native.name)
	}
	return p
}

// appendFields writes a section that is a list, without the nulls that end it.
func appendFields(b []byte, section byte, values []message.Value) []byte {
	for len(values) > 0 && values[len(values)-1].Kind() == message.KindNull {
		values = values[:len(values)-1]
	}
	b, start := openSection(b, section, codeList8)
	for i := range values {
		b = appendValue(b, values[i])
	}
	return closeSection(b, start, len(values))
}

func (d *draft) ownAnnotations() (own message.Fields) {
	if d.replyType != 0 {
		own.Add(annotationReplyType, message.Int8(d.replyType))
	}
	return own
}

// ownHeaders are the application properties that the bridge adds.
func (d *draft) ownHeaders() (own message.Fields) {
	if d.showUser {
		own.Add(headerUser, message.String(d.User))
	}
	if d.Extension != "" {
		own.Add(message.HeaderExtension, message.String(d.Extension))
	}
	return own
}

func (d *draft) appendApplicationProperties(b []byte) []byte {
	b, start := openSection(b, sectionApplicationProperties, codeMap8)
	own := d.ownHeaders()
	for _, headers := range [...]message.Fields{d.Headers, own} {
		for i := range headers {
			b = appendSized(b, codeString8, headers[i].Name)
			if encoding, exact := d.encoded[headers[i].Name]; exact {
				b = append(b, encoding.Bytes()...)
			} else {
				b = appendValue(b, headers[i].Value)
			}
		}
	}
	return closeSection(b, start, 2*(len(d.Headers)+len(own)))
}
