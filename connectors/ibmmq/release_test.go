package ibmmq

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

// releasedMessages are what the encoder of release 6eb7193 was given, for an address with
// context: all and trust_user. Each file holds what it wrote: an MQMD, and then the data.
func releasedMessages() map[string]*message.Message {
	const (
		guid = "0f8fad5b-d9cb-469f-a165-70867728950e"
		msmq = `7c9e6679-7425-40de-944b-e07fc1f90ae7\20503`
	)
	text := func(name, value string) message.Field { return message.Field{Name: name, Value: message.String(value)} }
	messages := map[string]*message.Message{
		"bare": {Properties: message.Properties{ID: "order-7", CorrelationID: "ORDER-17", Label: "Order"}},
		"uuid": {Properties: message.Properties{ID: guid, CorrelationID: guid}},
		"msmq": {Properties: message.Properties{ID: msmq, CorrelationID: msmq}},
		"hyphens": {Properties: message.Properties{ID: "order-7"}, Headers: message.Fields{
			text("x-request-id", "r1"), text("x_request_id", "r2"), text("my key", "k"), {Name: "x-retries", Value: message.Uint8(3)},
			text(message.HeaderHops, "1; since=1700000000"),
		}},
		"jms": {
			Properties: message.Properties{ID: "order-7", CorrelationID: guid},
			Headers:    message.Fields{text("JMSType", "order"), text("JMSXGroupID", "g"), {Name: "JMSXGroupSeq", Value: message.Int32(2)}},
			Native:     message.Fields{text(fieldMsd, "jms_text"), {Name: fieldFolders, Value: message.Array(message.String("<own><a>1</a></own>"))}},
		},
		"dead": {Properties: message.Properties{ID: guid, Label: "Order"}, Headers: message.Fields{
			text(message.HeaderDeadQueue, "orders"), text(message.HeaderDeadReason, "no tenant"), text(message.HeaderDeadAt, "2026-01-02T03:04:05Z"),
		}},
	}
	for _, m := range messages {
		m.Body, m.ContentType, m.Persistent, m.Priority, m.HasPriority = []byte("body"), "text/plain; charset=utf-8", true, 4, true
		m.SentAt, m.User, m.App = time.Unix(1700000000, 0).UTC(), "alice", "shop"
		m.Native.Add(mqmd.FieldPutApplType, message.Int32(2))
	}
	return messages
}

func TestWhatTheReleaseWroteStillReads(t *testing.T) {
	t.Parallel()
	s := validated(t, settings{QueueManager: "QM1"})
	for name, want := range releasedMessages() {
		text, err := os.ReadFile("testdata/release-6eb7193/" + name + ".hex")
		must(t, err)
		stored, err := hex.DecodeString(strings.ReplaceAll(string(text), "\n", ""))
		must(t, err)
		d, err := mqmd.Parse(stored, 0)
		must(t, err)
		got := decode(s.ownAddress(roleDead, "Q"), &d, stored[mqmd.Size2:], time.Now())
		m := got.Message
		diff := cmp.Diff(want.Properties, m.Properties) + cmp.Diff(want.Headers.Sorted(), m.Headers.Sorted()) + cmp.Diff(want.Native.Sorted(), m.Native.Sorted())
		if got.Fault != nil || diff != "" || string(m.Body) != "body" {
			t.Errorf("%s: %v, body %q\n%s", name, got.Fault, m.Body, diff)
		}
	}
}
