package kafka

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/qbridge/qbridge/connectors"
)

// Spring Kafka's headers for requests and replies.
const (
	headerReplyTopic     = "kafka_replyTopic"
	headerReplyPartition = "kafka_replyPartition" // four bytes, big-endian
	headerCorrelation    = "kafka_correlationId"  // any bytes, which the responder gives back
)

// temporaryInfix is in the name of a topic that the request command makes for one request.
const temporaryInfix = ".temporary-replies."

// replyTo is what those three headers say. As a Message.ReplyTo it is TOPIC[:PARTITION][#CORRELATION],
// with a correlation that is not plain text as "=" and hexadecimal digits. The state stores that form.
type replyTo struct {
	topic       string
	partition   int32
	correlation string
}

func (r replyTo) String() string {
	text := r.topic
	if r.partition != everyPartition {
		text += ":" + strconv.Itoa(int(r.partition))
	}
	switch {
	case r.correlation == "":
		return text
	case r.correlation == legalTopic(r.correlation):
		return text + "#" + r.correlation
	default:
		return text + "#=" + hex.EncodeToString([]byte(r.correlation))
	}
}

// parseReplyTo accepts only what String gives, so that an address reads back as it was written.
func parseReplyTo(text string) (replyTo, error) {
	place, correlation, _ := strings.Cut(text, "#")
	topic, digits, _ := strings.Cut(place, ":")
	r := replyTo{topic: topic, partition: everyPartition, correlation: correlation}
	if n, err := strconv.ParseUint(digits, 10, 24); err == nil {
		r.partition = int32(n)
	}
	if encoded, ok := strings.CutPrefix(correlation, "="); ok {
		raw, _ := hex.DecodeString(encoded) // a mistake shows below
		r.correlation = string(raw)
	}
	if err := checkTopic(topic); err != nil {
		return r, err
	}
	if r.String() != text {
		return r, fmt.Errorf("%.300q is no reply address: give TOPIC or TOPIC:PARTITION", text)
	}
	return r, nil
}

func (*settings) ReplyAddress(text string) (connectors.Address, error) {
	r, err := parseReplyTo(text)
	if err != nil {
		return nil, err
	}
	return &address{Topic: r.topic, role: roleCaller, partition: r.partition, correlation: r.correlation}, nil
}

func (*settings) ReturnAddress(replies connectors.Address, token string) (text string, holdsToken bool) {
	return replyTo{topic: addressOf(replies).Topic, partition: everyPartition, correlation: token}.String(), true
}
