package amqp1

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// traceHeaders are the W3C trace context.
var traceHeaders = [...]string{"traceparent", "tracestate"}

// decode reads a message, which goes on sharing raw. The named bridge's own requests may come back to it.
func (p product) decode(bridge string, raw []byte, now time.Time) connectors.Delivery {
	d := decoder{m: &message.Message{}, now: now, product: p}
	for rest := raw; len(rest) > 0; {
		var err error
		if rest, err = d.section(rest); err != nil {
			return undecodable(raw, err)
		}
	}
	d.body.finish(d.m)
	d.liftUser()
	if p == artemis {
		d.m.Headers = slices.DeleteFunc(d.m.Headers, isArtemisStamp)
		if isRepliesQueue(d.m.ReplyTo, bridge) {
			forgetUUIDType(d.m, fieldMessageIDType)
		}
	}
	hadContentType := d.m.ContentType != ""
	if d.m.ContentType == inferredText {
		d.m.ContentType = ""
	}
	extension := d.m.Headers.Text(message.HeaderExtension)
	d.m.Headers.Delete(message.HeaderExtension)
	message.Unpack(d.m, extension)
	d.liftTraceContext()
	if p.isActiveMQ() {
		d.readJMS(hadContentType)
	}
	return connectors.Delivery{Message: d.m, Answer: answerFor(d.m)}
}

// undecodable keeps the whole encoded message as the body.
func undecodable(raw []byte, cause error) connectors.Delivery {
	return connectors.Delivery{
		Message: &message.Message{Properties: message.Properties{Persistent: true}, Body: raw},
		Fault:   fmt.Errorf("cannot decode the AMQP 1.0 message: %w", cause),
	}
}

type decoder struct {
	m    *message.Message
	now  time.Time
	body bodyReader

	product   product
	replyType int // an index of replyPrefixes
}

func (d *decoder) section(b []byte) (rest []byte, err error) {
	kind, value, rest, err := cutDescribed(b)
	isMap := value.code == codeMap8
	switch {
	case err != nil:
	case kind == sectionData, kind == sectionSequence, kind == sectionValue:
		err = d.body.add(kind, value, b, rest)
	case kind < sectionHeader || kind > sectionFooter:
		err = fmt.Errorf("0x%x is not a known section", kind)
	case value.code == codeNull:
	case kind == sectionHeader && value.isList():
		err = d.header(value)
	case kind == sectionProperties && value.isList():
		err = d.properties(value)
	case kind == sectionApplicationProperties && isMap:
		err = d.applicationProperties(value)
	case kind == sectionDeliveryAnnotations && isMap:
		err = readAnnotations(&d.m.Native, prefixDeliveryAnnotations, value)
	case kind == sectionAnnotations && isMap:
		err = readAnnotations(&d.m.Native, prefixAnnotations, value)
		if d.product == artemis {
			d.replyType = replyTypeIn(value)
		}
	case kind == sectionFooter && isMap:
		err = readAnnotations(&d.m.Native, prefixFooter, value)
	default:
		err = fmt.Errorf("section 0x%x holds a value of the wrong type", kind)
	}
	return rest, err
}

// readFields fills values from the start of a list.
func readFields(list item, values []message.Value) (err error) {
	fields := list.members()
	for i := 0; i < len(values) && fields.more(); i++ {
		if values[i], err = fields.next().scalar(); err != nil {
			return fmt.Errorf("field %d of its header or properties: %w", i+1, err)
		}
	}
	return fields.err
}

func (d *decoder) header(list item) error {
	var h [headerFields]message.Value
	err := readFields(list, h[:])
	d.m.Persistent = h[headerDurable].Bool()
	d.m.SetProperty(message.PropertyPriority, h[headerPriority])
	if ttl := h[headerTTL]; ttl.Kind() == message.KindUint32 && ttl.Uint() > 0 && d.m.ExpiresAt.IsZero() {
		d.m.ExpiresAt = d.now.Add(time.Duration(ttl.Uint()) * time.Millisecond)
	}
	if count := h[headerDeliveryCount]; count.Uint() > 0 {
		d.m.Arrival.Add(fieldDeliveryCount, count)
	}
	return err
}

func (d *decoder) properties(list item) error {
	var p [propertyFields]message.Value
	err := readFields(list, p[:])
	m := d.m
	m.ID = d.id(p[propertyMessageID], fieldMessageIDType)
	m.CorrelationID = d.id(p[propertyCorrelationID], fieldCorrelationIDType)
	m.User = string(p[propertyUserID].Bytes())
	m.Label, m.ReplyTo = p[propertySubject].Text(), p[propertyReplyTo].Text()
	m.ContentType, m.ContentEncoding = p[propertyContentType].Text(), p[propertyContentEncoding].Text()
	m.SentAt = instant(p[propertyCreationTime])
	if deadline := instant(p[propertyAbsoluteExpiryTime]); !deadline.IsZero() {
		m.ExpiresAt = deadline
	}
	for _, native := range nativeProperties {
		if value := p[native.position]; value.Kind() != message.KindNull {
			m.Native.Add(native.name, value)
		}
	}
	return err
}

func (d *decoder) id(id message.Value, typeField string) string {
	text, idType := idText(id)
	if text != "" && idType != "" {
		d.m.Native.Add(typeField, message.String(idType))
	}
	return text
}

// instant takes a time of 0 for none, which is how some clients write that.
func instant(v message.Value) time.Time {
	if v.Kind() != message.KindTimestamp || v.Time().UnixMilli() == 0 {
		return time.Time{}
	}
	return v.Time()
}

func (d *decoder) applicationProperties(section item) error {
	entries := section.members()
	if d.m.Headers == nil && entries.more() {
		d.m.Headers = make(message.Fields, 0, min(entries.left/2, 64))
	}
	for entries.more() {
		key, it := entries.next(), entries.next()
		if key.code != codeString8 && key.code != codeSymbol8 {
			return cmp.Or(entries.err, errors.New("the name of an application property is not text"))
		}
		name := string(key.data)
		value, err := it.value(message.MaxDepth)
		if err != nil {
			return fmt.Errorf("application property %.80q: %w", name, err)
		}
		d.m.Headers.Add(name, value)
		if !it.simple() {
			d.m.Native.Add(prefixEncoded+name, message.Bytes(it.raw))
		}
	}
	return entries.err
}

// liftUser takes the user from its header, where the broker vouches for none.
func (d *decoder) liftUser() {
	shown, _ := d.m.Headers.Get(headerUser)
	_, encoded := d.m.Native.Get(prefixEncoded + headerUser)
	if d.m.User == "" && !encoded && shown.Kind() == message.KindString && shown.Text() != "" {
		d.m.Headers.Delete(headerUser)
		d.m.SetCarriedUser(shown.Text())
	}
}

// liftTraceContext gives other systems a context that came only in annotations,
// where an intermediary puts it.
func (d *decoder) liftTraceContext() {
	if len(d.m.Native) == 0 {
		return
	}
	for _, name := range traceHeaders {
		value, _ := d.m.Native.Get(prefixAnnotations + name)
		if _, present := d.m.Headers.Get(name); !present && value.Kind() == message.KindString {
			d.m.Headers.Add(name, value)
		}
	}
}

// answerFor has a reply's correlation id take the type that the caller will look for.
func answerFor(request *message.Message) *connectors.Answer {
	field := fieldCorrelationIDType
	if request.CorrelationID == "" {
		field = fieldMessageIDType
	}
	idType, typed := request.Native.Get(field)
	if !typed {
		return nil
	}
	return &connectors.Answer{Native: message.Fields{{Name: fieldCorrelationIDType, Value: idType}}}
}
