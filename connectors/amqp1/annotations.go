package amqp1

import (
	"encoding/hex"
	"strings"

	"github.com/qbridge/qbridge/message"
)

// stamped are the annotations that a broker adds to say how it handled a message.
// They would be false on the next broker, so they end here.
var stamped = map[string]bool{
	"x-exchange": true, "x-routing-key": true, "x-stream-offset": true, // RabbitMQ
	"x-delivery-count": true, "x-acquired-count": true, "x-opt-rabbitmq-received-time": true,
	"x-opt-ingress-time": true, "x-opt-routing-type": true, // Artemis, which discards a message that is not of its queue's type
	"x-opt-jms-dest": true, annotationReplyType: true, // JMS: the types of two addresses that do not travel
	"x-opt-sequence-number": true, "x-opt-enqueue-sequence-number": true, // Service Bus
	"x-opt-enqueued-time": true, "x-opt-locked-until": true, "x-opt-lock-token": true,
	"x-opt-offset": true, "x-opt-message-state": true,
}

// commands are the annotations that make a broker copy or delay a message. They
// ride in the extension.
var commands = map[string]bool{
	"x-cc": true, "x-delay": true, "x-opt-delivery-time": true, "x-opt-delivery-delay": true,
	"x-opt-scheduled-enqueue-time": true, "x-opt-delivery-repeat": true, "x-opt-delivery-period": true, "x-opt-delivery-cron": true,
}

// commandPrefix begins the annotations with which Artemis brokers mirror and federate each other.
const commandPrefix = "x-opt-amq-"

const (
	// A key that is not a symbol is named by this and its encoding in hexadecimal.
	encodedKeyMark = "#"

	// A value that is not simple is a table with its encoding under this name.
	encodedValueName = "encoded"
)

// readAnnotations adds each entry of a map to native, with the prefix before its key.
func readAnnotations(native *message.Fields, prefix string, section item) error {
	entries := section.members()
	for entries.more() {
		key, it := entries.next(), entries.next()
		name := annotationName(key)
		if stamped[name] {
			continue
		}
		value, err := it.scalar()
		if err != nil || !it.simple() {
			value = message.Table(message.Field{Name: encodedValueName, Value: message.Bytes(it.raw)})
		}
		native.Add(prefix+name, value)
	}
	return entries.err
}

func annotationName(key item) string {
	if name := string(key.data); key.code == codeSymbol8 && key.simple() && !strings.HasPrefix(name, encodedKeyMark) {
		return name
	}
	return encodedKeyMark + hex.EncodeToString(key.raw)
}

// appendAnnotation undoes readAnnotations for one entry. It reports false for one
// that may not be written, or that would be read back changed.
func appendAnnotation(b []byte, name string, value message.Value) ([]byte, bool) {
	key := appendSized(nil, codeSymbol8, name)
	if digits, encoded := strings.CutPrefix(name, encodedKeyMark); encoded {
		key, _ = hex.DecodeString(digits) // a mistake shows in the name below
	}
	it, ok := wholeItem(key)
	if !ok || annotationName(it) != name || stamped[string(it.data)] || commands[string(it.data)] || strings.HasPrefix(string(it.data), commandPrefix) {
		return b, false
	}
	if simplified(value).Equal(value) {
		return appendValue(append(b, key...), value), true
	}
	encoded, _ := value.Fields().Get(encodedValueName)
	it, ok = wholeItem(encoded.Bytes())
	if !ok || it.simple() || len(value.Fields()) != 1 || encoded.Kind() != message.KindBytes {
		return b, false
	}
	return append(append(b, key...), it.raw...), true
}

// wholeItem returns the one well-formed item that b holds.
func wholeItem(b []byte) (item, bool) {
	it, rest, err := cutItem(b)
	return it, err == nil && len(rest) == 0 && it.wellFormed(message.MaxDepth)
}

// appendAnnotations writes those of the native fields that have the prefix, and then the bridge's own.
func appendAnnotations(b []byte, section byte, prefix string, native message.Fields, own ...message.Field) []byte {
	if len(native)+len(own) == 0 {
		return b
	}
	b, start := openSection(b, section, codeMap8)
	count := 0
	for _, f := range native {
		if name, ok := strings.CutPrefix(f.Name, prefix); ok {
			b, _ = appendAnnotation(b, name, f.Value) // the shape has let through only what can be written
			count += 2
		}
	}
	for _, f := range own {
		b = appendValue(appendSized(b, codeSymbol8, f.Name), f.Value)
	}
	return closeSection(b, start, count+2*len(own))
}
