package bridge

import (
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// The files in testdata are what a release has stored. They never change: a new
// format gets a new version, and new files beside them.
func golden(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

var goldenTime = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

func TestDeadLetterVersion1(t *testing.T) {
	want := &letter{
		DeadLetter: DeadLetter{
			ID: "0123456789abcdef", Queue: "events", System: "legacy", Reason: "too late", At: goldenTime, Expired: true,
			Message: &message.Message{
				Properties: message.Properties{ExpiresAt: goldenTime.Add(-time.Millisecond)},
				Headers:    message.Fields{{Name: "tenant", Value: message.String("x")}},
				Arrival:    message.Fields{{Name: "rabbitmq.exchange", Value: message.String("events")}},
			},
		},
		bridge: "qbridge", via: RoleSubscription, to: "cloud", route: "order.created", token: "10ff", addressedTo: []string{"A@QM", "A"},
	}
	stored := message.Message{Properties: message.Properties{Persistent: true}}
	for line := range strings.Lines(golden(t, "dead-letter-1.txt")) {
		var name, value string
		if _, err := fmt.Sscanf(line, "%s %q", &name, &value); err != nil {
			t.Fatal(err)
		}
		stored.Headers.Add(name, message.String(value))
	}
	if got := unseal("legacy", &connectors.Delivery{Message: &stored}); !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v with %+v", got, got.Message)
	}
	if got := want.seal(); !reflect.DeepEqual(got, stored) {
		t.Errorf("wrote %+v", got)
	}
}

type oneRecord []byte

func (oneRecord) Append(context.Context, []byte, time.Duration) (uint64, error) {
	return 0, os.ErrPermission
}
func (r oneRecord) Read(context.Context, uint64) ([]byte, error) { return r, nil }

func TestReturnAddressVersion1(t *testing.T) {
	want := &caller{
		system: "host", replyTo: "ANSWERS@QM1", reportsTo: "REPORTS", expires: goldenTime, repliesByID: true,
		id: "\x00\xff", correlationID: "c", seenID: "seen", seenCorrelationID: "seen c",
		answer: connectors.Answer{ID: "a", CorrelationID: "b", Native: message.Fields{{Name: "ibmmq.MsgType", Value: message.Int32(2)}}},
	}
	r := &record{position: 0x0102, secret: []byte("0123456789abcdef"), callers: []*caller{{system: "other"}, want}}
	written := []string{hex.EncodeToString(r.encode()), r.token(1, inAddress), r.token(1, inID), r.token(1, inCorrelationID)}
	stored := strings.Fields(golden(t, "return-address-1.txt"))
	if !reflect.DeepEqual(written, stored) {
		t.Fatalf("wrote\n%s", strings.Join(written, "\n"))
	}
	encoded, err := hex.DecodeString(stored[0])
	if err != nil {
		t.Fatal(err)
	}
	book := returnBook{log: oneRecord(encoded), timeout: time.Minute}
	for i, token := range stored[1:] {
		got, where, err := book.find(t.Context(), token, goldenTime.Add(-time.Second))
		if err != nil || where != slot(i) || !reflect.DeepEqual(got, want) {
			t.Errorf("token %d: %+v in slot %d, %v", i, got, where, err)
		}
	}
}
