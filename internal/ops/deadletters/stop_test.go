package deadletters

import (
	"context"
	"strconv"
	"testing"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

// hundred is a system with dead letters whose ids are 1 to 50, and the same again.
type hundred struct {
	connectors.Base
	removed *int
}

func (s hundred) Open(connectors.Env) connectors.System { return s }

func (s hundred) Scan(_ context.Context, _ connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	for n := range 100 {
		var m message.Message
		for name, value := range map[string]string{"Version": "1", "Id": strconv.Itoa(n%50 + 1), "Queue": "orders", "Bridge": "test"} {
			m.Headers.Add("Qbridge-Dead-"+name, message.String(value))
		}
		verdict, err := visit(connectors.Delivery{Message: &m})
		if verdict&connectors.Remove != 0 {
			*s.removed++
		}
		if err != nil || verdict&connectors.Stop != 0 {
			return err
		}
	}
	return nil
}

func TestALookStopsAtTheLastLetterThatWasNamedAndADropRemovesEveryCopy(t *testing.T) {
	removed := 0
	systems := map[string]bridge.System{"a": {Kind: "test", Settings: hundred{removed: &removed}}}
	b, err := bridge.New(bridge.Config{Name: "test", Instance: "one", Systems: systems, Catalog: &foreignq.Catalog{}}, bridge.Services{})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Stop()
	seen, chosen := 0, 0
	named := Selection{IDs: []string{"7", "3", "7"}, OnLetter: func() { seen++ }}
	_, shown := Visit(t.Context(), b, named, func(bridge.DeadLetter) bool { chosen++; return true })
	_, dropped := Drop(t.Context(), b, named, func(Result) { chosen++ })
	if shown != nil || dropped != nil || seen != 7+100 || chosen != 2*2 || removed != 4 {
		t.Errorf("two scans looked at %d letters, chose %d and removed %d: %v, %v", seen, chosen, removed, shown, dropped)
	}
	listed := 0
	if _, err := Visit(t.Context(), b, Selection{All: true}, func(bridge.DeadLetter) bool { listed++; return true }); err != nil || listed != 50 {
		t.Errorf("it lists %d letters: %v", listed, err)
	}
}
