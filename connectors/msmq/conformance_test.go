package msmq

import (
	"fmt"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// A queue on Windows cannot be read, so the suite's queues are homes whose url
// leads, through a proxy, to the same system's listener.
func conform(t *testing.T, transactional bool) {
	t.Parallel()
	connectortest.Run(t, func(t *testing.T) connectortest.Harness {
		t.Parallel()
		listen := testbroker.FreeAddr(t)
		proxy := testbroker.NewProxy(t, listen)
		s := valid(t, &settings{Listen: listen, URL: connectors.URL("http://" + proxy.Addr), ReceiptHosts: []string{listen}})
		queues := 0
		home := func() *address {
			queues++
			return resolved(t, s, connectors.UseHome, address{Queue: fmt.Sprintf("Queue %d", queues), Transactional: transactional})
		}
		queue := func() connectors.Address {
			a := home()
			a.role = roleStandIn
			return a
		}
		lent := newDisk()
		return connectortest.Harness{
			Settings: s,
			Env:      connectors.Env{Spool: lent.spool},
			Queue:    queue,
			Bounded: func(capacity int) connectors.Address {
				lent.with(func() { lent.capacity = capacity })
				return queue()
			},
			Missing: func() connectors.Address { return home() },
			Cut:     proxy.Cut,
			Stall: func() func() {
				proxy.BlackHole()
				return proxy.Heal
			},
		}
	})
}

func TestConformance(t *testing.T)              { conform(t, false) }
func TestConformanceTransactional(t *testing.T) { conform(t, true) }

func valid(t testing.TB, s *settings) *settings {
	t.Helper()
	if found := s.Validate(); len(found) > 0 {
		t.Fatal(found)
	}
	return s
}

func resolved(t testing.TB, s *settings, use connectors.Use, keys address) *address {
	t.Helper()
	a := s.NewAddress(use).(*address)
	a.Queue, a.Transactional, a.MQMD = keys.Queue, keys.Transactional, keys.MQMD
	a.Extension, a.BodyTypes, a.Confirm = keys.Extension, keys.BodyTypes, keys.Confirm
	if found := a.Resolve(""); len(found) > 0 {
		t.Fatal(found)
	}
	return a
}
