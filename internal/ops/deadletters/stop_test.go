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

// hundred is a system with dead letters whose ids are 1 to 100.
type hundred struct{ connectors.Base }

func (s hundred) Open(connectors.Env) connectors.System { return s }

func (hundred) Scan(_ context.Context, _ connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	for id := 1; id <= 100; id++ {
		var m message.Message
		for name, value := range map[string]string{"Version": "1", "Id": strconv.Itoa(id), "Queue": "orders", "Bridge": "test"} {
			m.Headers.Add("Qbridge-Dead-"+name, message.String(value))
		}
		if verdict, err := visit(connectors.Delivery{Message: &m}); err != nil || verdict&connectors.Stop != 0 {
			return err
		}
	}
	return nil
}

func TestAScanStopsAtTheLastLetterThatWasNamed(t *testing.T) {
	systems := map[string]bridge.System{"a": {Kind: "test", Settings: hundred{}}}
	b, err := bridge.New(bridge.Config{Name: "test", Instance: "one", Systems: systems, Catalog: &foreignq.Catalog{}}, bridge.Services{})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Stop()
	seen, chosen := 0, 0
	named := Selection{IDs: []string{"7", "3", "7"}, OnLetter: func() { seen++ }}
	_, shown := Visit(t.Context(), b, named, func(bridge.DeadLetter) bool { chosen++; return true })
	_, dropped := Drop(t.Context(), b, named, func(Result) { chosen++ })
	if shown != nil || dropped != nil || seen != 2*7 || chosen != 2*2 {
		t.Errorf("two scans looked at %d letters and chose %d: %v, %v", seen, chosen, shown, dropped)
	}
}
