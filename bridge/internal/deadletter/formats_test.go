package deadletter

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/convert"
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
	want := &Letter{
		Summary: Summary{
			ID: "0123456789abcdef", Queue: "events", System: "legacy", Reason: "too late", At: goldenTime, Expired: true,
			Message: &message.Message{
				Properties: message.Properties{ExpiresAt: goldenTime.Add(-time.Millisecond)},
				Headers:    message.Fields{{Name: "tenant", Value: message.String("x")}},
				Arrival:    message.Fields{{Name: "rabbitmq.exchange", Value: message.String("events")}},
			},
		},
		bridge: "qbridge", Via: convert.RoleSubscription, To: "cloud", route: "order.created", token: "10ff", addressedTo: []string{"A@QM", "A"},
	}
	wantStoredAs(t, want, "dead-letter-1.txt")
}

func TestALetterWithItsMessagesID(t *testing.T) {
	wantStoredAs(t, &Letter{
		Summary: Summary{
			ID: "0123456789abcdef", System: "legacy", At: goldenTime,
			Message: &message.Message{Properties: message.Properties{Persistent: true}, Headers: message.Fields{}},
		},
		copyID: "fedcba9876543210", bridge: "qbridge",
	}, "dead-letter-copy-1.txt")
}

func wantStoredAs(t *testing.T, want *Letter, file string) {
	t.Helper()
	stored := message.Message{Properties: message.Properties{Persistent: true}}
	for line := range strings.Lines(golden(t, file)) {
		var name, value string
		if _, err := fmt.Sscanf(line, "%s %q", &name, &value); err != nil {
			t.Fatal(err)
		}
		stored.Headers.Add(name, message.String(value))
	}
	if got := decode("legacy", &connectors.Delivery{Message: &stored}); !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v with %+v", got, got.Message)
	}
	if got := want.encode(); !reflect.DeepEqual(got, stored) {
		t.Errorf("wrote %+v", got)
	}
}

func TestPartsVersion2(t *testing.T) {
	want := &Letter{
		Summary: Summary{
			ID: "0123456789abcdef", Queue: "orders", System: "legacy", Reason: "too large", At: goldenTime,
			Message: &message.Message{
				Properties: message.Properties{ID: "7", ReplyTo: "me", Persistent: true},
				Headers:    message.Fields{{Name: "n", Value: message.Int16(3)}}, Body: []byte("one\ntwo"),
			},
		},
		Via: convert.RoleStandIn, bridge: "qbridge",
	}
	flat, err := want.flatten()
	if err != nil {
		t.Fatal(err)
	}
	var written strings.Builder
	for _, part := range want.split(flat, 2) {
		for _, h := range part.Headers {
			fmt.Fprintf(&written, "%s %q\n", h.Name, h.Value.Text())
		}
		fmt.Fprintf(&written, "Body %q\n", part.Body)
	}
	stored := golden(t, "dead-letter-parts-2.txt")
	if written.String() != stored {
		t.Errorf("wrote\n%s", &written)
	}

	parts := []message.Message{{}}
	for line := range strings.Lines(stored) {
		var name, value string
		if _, err := fmt.Sscanf(line, "%s %q", &name, &value); err != nil {
			t.Fatal(err)
		}
		if last := &parts[len(parts)-1]; name == "Body" {
			last.Body = []byte(value)
			parts = append(parts, message.Message{})
		} else {
			last.Headers.Add(name, message.String(value))
		}
	}
	if got := join("legacy", &connectors.Delivery{Message: &parts[1]}, 2, map[int][]byte{2: parts[0].Body}); !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v with %+v", got, got.Message)
	}
}
