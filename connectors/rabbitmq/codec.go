package rabbitmq

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/message"
)

// The flags say which properties follow, in this order.
const (
	hasContentType uint16 = 0x8000 >> iota
	hasContentEncoding
	hasHeaders
	hasDeliveryMode
	hasPriority
	hasCorrelationID
	hasReplyTo
	hasExpiration
	hasMessageID
	hasTimestamp
	hasType
	hasUserID
	hasAppID
)

const (
	modeTransient  = 1
	modePersistent = 2

	maxExpiration = 315_360_000_000 // milliseconds

	headerUser       = "User-Id"
	headerProperties = message.HeaderPrefix + "Raw-Properties" // of a message that cannot be read
	inertPrefix      = "Original-"

	// A quorum queue adds these to a delivery. They are no part of the message.
	headerDeliveryCount = "x-delivery-count"
	headerAcquiredCount = "x-acquired-count"
)

var shape = message.Shape{Properties: fitProperties, Header: fitHeader, KeepsText: keepsText}

func fitProperties(p message.Properties) message.Properties {
	for _, text := range [...]*string{&p.ID, &p.CorrelationID, &p.Label, &p.ContentType, &p.ContentEncoding, &p.App} {
		*text = clip.Text(*text, maxShort)
	}
	// Cut short, it would name another queue; and the broker refuses the bare pseudo-queue.
	if len(p.ReplyTo) > maxShort || p.ReplyTo == directReplyTo {
		p.ReplyTo = ""
	}
	p.SentAt = wholeSeconds(p.SentAt)
	return p
}

func fitHeader(f message.Field) (message.Field, bool) {
	if hasEffect(f.Name) {
		f.Name = inertPrefix + f.Name
	}
	ok := len(f.Name) <= maxShort
	if ok && f.Value.Kind() != message.KindString {
		f.Value, ok = fitValue(f.Value)
	}
	return f, ok
}

func keepsText(name, _ string) bool { return len(name) <= maxShort && !hasEffect(name) }

// hasEffect reports whether the broker or the bridge would act on a header of this name.
func hasEffect(name string) bool {
	switch name {
	case "CC", "BCC", "x-delay", "x-deduplication-header", headerDeliveryCount, headerAcquiredCount, headerUser:
		return true
	default:
		return false
	}
}

// assertsUser reports whether the sender goes in user_id, which the broker checks against the login.
func assertsUser(out *connectors.Outgoing) bool {
	m := out.Message
	return out.TrustUser && m.User != "" && len(m.User) <= maxShort && !m.UserIsCarried()
}

type encoder struct {
	b     []byte
	flags uint16
}

func (e *encoder) text(flag uint16, s string) {
	if s != "" {
		e.b, e.flags = appendShort(e.b, s), e.flags|flag
	}
}

func (e *encoder) headers(p *message.Packed, user string) {
	if len(p.Headers) == 0 && p.Extension == "" && user == "" {
		return
	}
	b, start := beginLong(e.b)
	b = appendEntries(b, p.Headers)
	if user != "" {
		b = appendText(appendShort(b, headerUser), user)
	}
	if p.Extension != "" {
		b = appendText(appendShort(b, message.HeaderExtension), p.Extension)
	}
	e.b, e.flags = endLong(b, start), e.flags|hasHeaders
}

// encode writes a message's properties over buffer.
func encode(buffer []byte, out *connectors.Outgoing, now time.Time) ([]byte, error) {
	p, err := message.Pack(out.Message, &shape)
	if err != nil {
		return buffer, rejected("%w", err)
	}
	userID, userHeader := "", p.User
	if assertsUser(out) {
		userID, userHeader = p.User, ""
	}
	mode := byte(modeTransient)
	if p.Persistent {
		mode = modePersistent
	}

	e := encoder{b: append(buffer[:0], 0, 0)}
	e.text(hasContentType, p.ContentType)
	e.text(hasContentEncoding, p.ContentEncoding)
	e.headers(&p, userHeader)
	e.b, e.flags = append(e.b, mode), e.flags|hasDeliveryMode
	if p.HasPriority {
		e.b, e.flags = append(e.b, p.Priority), e.flags|hasPriority
	}
	e.text(hasCorrelationID, p.CorrelationID)
	e.text(hasReplyTo, p.ReplyTo)
	if !p.ExpiresAt.IsZero() {
		e.text(hasExpiration, expiration(p.ExpiresAt.Sub(now)))
	}
	e.text(hasMessageID, p.ID)
	if !p.SentAt.IsZero() {
		e.b, e.flags = binary.BigEndian.AppendUint64(e.b, uint64(p.SentAt.Unix())), e.flags|hasTimestamp
	}
	e.text(hasType, p.Label)
	e.text(hasUserID, userID)
	e.text(hasAppID, p.App)
	binary.BigEndian.PutUint16(e.b, e.flags)
	return e.b, nil
}

// expiration rounds up, for "0" discards a message unless a consumer is waiting.
func expiration(left time.Duration) string {
	left = min(max(left, 0), maxExpiration*time.Millisecond)
	return strconv.FormatInt((left + time.Millisecond - 1).Milliseconds(), 10)
}

// native is a message's properties as they stand on the wire.
type native struct {
	message.Properties // except ExpiresAt
	headers            message.Fields
	expiration         string
}

// parse reads properties, and appends the headers to n.headers.
func (n *native) parse(properties string) error {
	d := decoder{rest: properties}
	flags := uint16(d.uint(2))
	text := func(flag uint16) string {
		if flags&flag == 0 {
			return ""
		}
		return d.short()
	}
	n.ContentType = text(hasContentType)
	n.ContentEncoding = text(hasContentEncoding)
	if flags&hasHeaders != 0 {
		n.headers = d.fields(n.headers, true, message.MaxDepth)
	}
	n.Persistent = flags&hasDeliveryMode != 0 && d.uint(1) == modePersistent
	if flags&hasPriority != 0 {
		n.Priority, n.HasPriority = uint8(d.uint(1)), true
	}
	n.CorrelationID = text(hasCorrelationID)
	n.ReplyTo = text(hasReplyTo)
	n.expiration = text(hasExpiration)
	n.ID = text(hasMessageID)
	if flags&hasTimestamp != 0 {
		n.SentAt = time.Unix(int64(d.uint(8)), 0).UTC()
	}
	n.Label = text(hasType)
	n.User = text(hasUserID)
	n.App = text(hasAppID)

	switch {
	case d.malformed:
		n.headers = message.Fields{{Name: headerProperties, Value: message.Bytes([]byte(properties))}}
		return errors.New("its properties are not valid AMQP 0-9-1")
	case d.tooDeep:
		return fmt.Errorf("a header nests more than %d arrays and tables", message.MaxDepth)
	}
	return nil
}

// converter turns deliveries into messages. It keeps what one has in common with the next.
type converter struct {
	scratch     message.Fields
	arrival     message.Fields
	exchange    string
	key         string
	redelivered bool

	repliesOf string // the bridge, if this reads its replies

	onStream bool
	offset   message.Value // of the last delivery from a stream
}

func (c *converter) delivery(content *wire.Content, received time.Time) connectors.Delivery {
	n := native{headers: c.scratch[:0]}
	fault := n.parse(content.Properties)
	var token string
	if c.repliesOf != "" {
		token = n.unforward(c.repliesOf)
	}
	c.scratch = n.headers

	m := &message.Message{Properties: n.Properties, Arrival: c.arrivalOf(content), Body: content.Body}
	if n.expiration != "" {
		left, _ := strconv.ParseInt(n.expiration, 10, 64) // the broker has checked it
		m.ExpiresAt = received.Add(time.Duration(min(left, maxExpiration)) * time.Millisecond)
	}
	var extension string
	c.offset = message.Value{}
	for i := range n.headers {
		switch f := &n.headers[i]; {
		case f.Name == message.HeaderExtension:
			extension = f.Value.Text()
		case f.Name == headerDeliveryCount, f.Name == headerAcquiredCount:
		case c.onStream && f.Name == headerStreamOffset:
			c.offset = f.Value
		case f.Name == headerUser && m.User == "" && f.Value.Kind() == message.KindString && f.Value.Text() != "":
			m.SetCarriedUser(f.Value.Text())
		case m.Headers == nil:
			m.Headers = append(make(message.Fields, 0, len(n.headers)-i), *f)
		default:
			m.Headers = append(m.Headers, *f)
		}
	}
	message.Unpack(m, extension)
	return connectors.Delivery{Message: m, Fault: fault, Route: content.Key, Token: token}
}

func (c *converter) arrivalOf(content *wire.Content) message.Fields {
	if c.arrival == nil || content.Key != c.key || content.Exchange != c.exchange || content.Redelivered != c.redelivered {
		c.key, c.exchange, c.redelivered = content.Key, content.Exchange, content.Redelivered
		c.arrival = message.Fields{
			{Name: fieldRoutingKey, Value: message.String(c.key)},
			{Name: fieldExchange, Value: message.String(c.exchange)},
			{Name: fieldRedelivered, Value: message.Bool(c.redelivered)},
		}
	}
	return c.arrival
}
