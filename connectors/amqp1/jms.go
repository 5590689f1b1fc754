package amqp1

import (
	"bytes"
	"math"
	"mime"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/qbridge/qbridge/message"
)

// This file fits messages to ActiveMQ, whose readers are JMS applications. Both brokers convert a message for their
// own clients, and give up on the whole message over one value that JMS lacks.

// The annotations with which Qpid JMS and the brokers say what a message and its reply address are.
const (
	annotationMessageType = "x-opt-jms-msg-type"
	annotationReplyType   = "x-opt-jms-reply-to"

	fieldJMSType = prefixAnnotations + annotationMessageType
)

// The values of annotationMessageType.
const (
	jmsMap   = 2
	jmsBytes = 3
	jmsText  = 5
)

// The prefixes with which Classic says what an address is.
const (
	prefixQueue          = "queue://"
	prefixTopic          = "topic://"
	prefixTemporaryQueue = "temp-queue://"
	prefixTemporaryTopic = "temp-topic://"
)

// replyPrefixes is indexed by the value of annotationReplyType. A reply address from Artemis gets one too, as a
// reply for a topic would otherwise go to a queue that nobody reads.
var replyPrefixes = [...]string{prefixQueue, prefixTopic, prefixTemporaryQueue, prefixTemporaryTopic}

// cutReplyPrefix returns the index of an address's prefix, which is 0 if it has none.
func cutReplyPrefix(address string) (name string, kind int) {
	for kind, prefix := range replyPrefixes {
		if name, ok := strings.CutPrefix(address, prefix); ok {
			return name, kind
		}
	}
	return address, 0
}

// inferredText is the content type of text that had none. A JMS client makes a TextMessage of it, other clients get
// the data section that they got before, and decode takes it away again.
const inferredText = "text/plain; charset=utf-8; inferred=true"

// looksLikeText is true of UTF-8 with no control character but those of white space.
func looksLikeText(body []byte) bool {
	isControl := func(b byte) bool { return b < ' ' && b != '\t' && b != '\n' && b != '\r' || b == 0x7f }
	return len(body) > 0 && !slices.ContainsFunc(body, isControl) && utf8.Valid(body)
}

// isUntypedText reports whether nothing but its body says that a message is text.
func isUntypedText(m *message.Message) bool {
	_, formed := m.Native.Get(fieldBodyForm)
	_, typed := m.Native.Get(fieldJMSType)
	return m.ContentType == "" && !formed && !typed && looksLikeText(m.Body)
}

// textualType returns the content type under which every JMS client reads the same text, if there is one.
func textualType(contentType string, body []byte) string {
	if !strings.Contains(contentType, "yaml") && !strings.Contains(contentType, "=") {
		return contentType
	}
	media, parameters, err := mime.ParseMediaType(contentType)
	if err != nil {
		return contentType
	}
	charset := strings.ToLower(parameters["charset"])
	extendsASCII := charset == "us-ascii" || strings.HasPrefix(charset, "iso-8859-") || strings.HasPrefix(charset, "windows-125")
	switch {
	case extendsASCII && !bytes.ContainsFunc(body, func(r rune) bool { return r >= utf8.RuneSelf }):
		parameters["charset"] = "utf-8"
		return mime.FormatMediaType(media, parameters)
	case media == "application/yaml" || media == "application/x-yaml":
		return mime.FormatMediaType("text/yaml", parameters)
	default:
		return contentType
	}
}

// jmsType returns the value for annotationMessageType, or 0 where Qpid JMS needs none or can keep the one that is there.
func (d *draft) jmsType() int8 {
	_, typed := d.Native.Get(fieldJMSType)
	switch form := d.Native.Text(fieldBodyForm); {
	case form == formMap:
		return jmsMap // otherwise it would be an ObjectMessage
	case form == formString && typed:
		return jmsText // a rule may have set the form
	case form == "" && !typed && d.ContentEncoding != "" && !utf8.Valid(d.m.Body):
		return jmsBytes // compressed text would be a TextMessage that cannot be read
	default:
		return 0
	}
}

// fitToJMS finishes a draft for ActiveMQ. A dead letter gets nothing that decode would not take away.
func (d *draft) fitToJMS(to *address) {
	if kind := d.jmsType(); kind != 0 && !to.deadLetters {
		d.Native.Set(fieldJMSType, message.Int8(kind))
	}
	if isUntypedText(d.m) {
		d.ContentType = inferredText
	}
	if name, kind := cutReplyPrefix(d.ReplyTo); kind != 0 && d.product == artemis {
		d.ReplyTo, d.replyType = name, int8(kind)
	}
}

// jmsValue returns the nearest value that the broker can pass to its own clients. Artemis widens unsigned
// numbers by itself, and leaves them alone for AMQP's clients.
func (p product) jmsValue(v message.Value) message.Value {
	switch kind := v.Kind(); {
	case kind == message.KindTimestamp, kind == message.KindUUID:
		return message.String(v.Text())
	case p == artemis:
		return v
	case kind == message.KindUint8:
		return message.Int16(int16(v.Uint()))
	case kind == message.KindUint16:
		return message.Int32(int32(v.Uint()))
	case kind.Unsigned() && v.Uint() <= math.MaxInt64:
		return message.Int64(int64(v.Uint()))
	case kind.Unsigned(), kind == message.KindSymbol, kind == message.KindBytes:
		return message.String(v.Text())
	default:
		return v
	}
}

// isArtemisStamp is true of the properties that Artemis leaves on a message from its own client.
func isArtemisStamp(h message.Field) bool {
	return h.Name == "JMSXDeliveryCount" || h.Name == "_AMQ_LARGE_SIZE"
}

// readJMS keeps what only this broker knew of a message, which has been unpacked.
func (d *decoder) readJMS(hadContentType bool) {
	if !hadContentType && isUntypedText(d.m) {
		d.m.Native.Add(fieldJMSType, message.Int8(jmsBytes)) // so that it does not return as text
	}
	if _, kind := cutReplyPrefix(d.m.ReplyTo); d.product == artemis && d.m.ReplyTo != "" && kind == 0 && d.replyType != 0 {
		d.m.ReplyTo = replyPrefixes[d.replyType] + d.m.ReplyTo
	}
}

// replyTypeIn returns an index of replyPrefixes.
func replyTypeIn(annotations item) int {
	for entries := annotations.members(); entries.more(); {
		key, value := entries.next(), entries.next()
		if string(key.data) == annotationReplyType && value.unsigned() < uint64(len(replyPrefixes)) {
			return int(value.unsigned())
		}
	}
	return 0
}
