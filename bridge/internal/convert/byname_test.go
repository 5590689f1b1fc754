package convert

import (
	"errors"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

// pausedHome is a catalog of one queue.
type pausedHome struct {
	catalog foreignq.Catalog
	home    Target
}

func (h *pausedHome) Catalog() *foreignq.Catalog  { return &h.catalog }
func (h *pausedHome) Home(string) (*Target, bool) { return &h.home, true }

func TestAReturnedMessageIsADeadLetterOfItsQueue(t *testing.T) {
	homes, address := new(pausedHome), connectors.Base{}.NewAddress(connectors.UseHome)
	address.Resolve("native-orders")
	if err := homes.catalog.Add(&foreignq.Queue{Name: "orders", Home: "a", Addresses: map[string]connectors.Address{"a": address}}); err != nil {
		t.Fatal(err)
	}
	c := Converter{Source: &Source{Endpoint: Endpoint{System: "a"}, Role: RoleConnectorQueue}, Homes: homes}
	for _, test := range []struct {
		fault error
		to    string
		want  *Target
	}{
		{connectors.ErrReturned, "native-orders", &homes.home},
		{connectors.ErrReturned, "a caller's queue", nil},
		{errors.New("unreadable"), "native-orders", nil},
	} {
		transfer := NewTransfer(connectors.Delivery{Message: new(message.Message), Fault: test.fault, AddressedTo: []string{test.to}}, time.Now())
		if err := c.convert(t.Context(), transfer, time.Now()); err != nil || !transfer.NeedsPark || transfer.Target != test.want {
			t.Errorf("%+v: got %+v for %v, and the error %v", test, transfer.Outcome, transfer.Target, err)
		}
	}
}
