package deadletters

import (
	"context"
	"errors"
	"testing"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

// lostAcks is a system that shows one dead letter, and fails before it confirms the removal.
type lostAcks struct{ connectors.Base }

func (s lostAcks) Open(connectors.Env) connectors.System { return s }

func (lostAcks) Scan(_ context.Context, _ connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	var m message.Message
	for name, value := range map[string]string{"Version": "1", "Id": "1", "Queue": "orders", "Bridge": "test"} {
		m.Headers.Add("Qbridge-Dead-"+name, message.String(value))
	}
	_, _ = visit(connectors.Delivery{Message: &m})
	return errors.New("the connection was lost")
}

func TestAnUnconfirmedDropIsNoSuccess(t *testing.T) {
	systems := map[string]bridge.System{"a": {Kind: "test", Settings: lostAcks{}}}
	b, err := bridge.New(bridge.Config{Name: "test", Instance: "one", Systems: systems, Catalog: &foreignq.Catalog{}}, bridge.Services{})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Stop()
	var results []Result
	_, err = Drop(t.Context(), b, Selection{All: true}, func(r Result) { results = append(results, r) })
	if err == nil || len(results) != 1 || results[0].Fate != Failed {
		t.Errorf("got %+v, %v", results, err)
	}
}
