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
	stored := message.Message{Properties: message.Properties{Persistent: true}}
	for line := range strings.Lines(golden(t, "dead-letter-1.txt")) {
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
