package msmq

import (
	"net"
	"testing"
	"time"

	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

func TestOneProbeAnswersForAServerUntilAPostFails(t *testing.T) {
	t.Parallel()
	server, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	c := newClient(&settings{})
	c.probeLife = time.Hour
	orders, invoices := msmqpeer.QueueURL(server.Addr().String(), "orders"), msmqpeer.QueueURL(server.Addr().String(), "invoices")
	if err := c.probe(t.Context(), orders); err != nil {
		t.Fatal(err)
	}
	_ = server.Close()
	if err := c.probe(t.Context(), invoices); err != nil {
		t.Errorf("the second queue's probe connected again: %v", err)
	}
	if c.post(t.Context(), orders, &srmp.Message{To: orders}) == nil || c.probe(t.Context(), orders) == nil {
		t.Error("a server that has gone passed for reachable")
	}
}
