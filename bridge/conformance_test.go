package bridge_test

import (
	"fmt"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
)

// The other tests here are worth only as much as the broker in memory keeps the contract.
func TestConformanceOfTheBrokerInMemory(t *testing.T) {
	connectortest.Run(t, func(t *testing.T) connectortest.Harness {
		t.Parallel()
		b, count := newBroker(), 0
		b.tokenInAddress = true
		next := func() connectors.Address {
			count++
			return &address{fmt.Sprint("queue", count), connectors.Traits{Identifies: true, Deduplication: connectors.DeduplicatesByDefault}}
		}
		return connectortest.Harness{
			Settings: b, Queue: next, Missing: next,
			Bounded: func(capacity int) connectors.Address {
				a := next()
				b.do(func() { b.queues[a.String()] = &queue{limit: capacity} })
				return a
			},
			Cut: func() {
				b.do(func() {
					for _, q := range b.queues {
						q.takeBack()
					}
				})
			},
			Stall: func() (resume func()) {
				b.do(func() { b.onStored = func() error { return errSilent } })
				return func() { b.do(func() { b.onStored = nil }) }
			},
		}
	})
}
