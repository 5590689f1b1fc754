// Package connectortest checks a connector against the contract in package
// connectors. Every case runs by default, and each skip names what is lacking.
//
//	func TestConformance(t *testing.T) {
//		connectortest.Run(t, func(t *testing.T) connectortest.Harness {
//			t.Parallel()
//			return connectortest.Harness{Settings: ..., Queue: ..., Missing: ...}
//		})
//	}
package connectortest

import (
	"testing"

	"github.com/qbridge/qbridge/connectors"
)

// Harness is a system for one case to use. Its functions are called on the case's
// goroutine, so they may fail the test. Its addresses are resolved.
type Harness struct {
	// Settings are validated. Their BridgeQueues.Dead must be empty, and private to this
	// case. The default names begin with Env.Bridge, and are provisioned.
	Settings connectors.Settings

	// Env is completed by the suite: a Bridge name of its own for each case, an
	// Instance, a System, a Log, and a Store in memory.
	Env connectors.Env

	// Queue returns a new empty queue, which the suite provisions, sends to and reads.
	// On a system that only pushes, what is sent to it must come to its Source.
	Queue func() connectors.Address

	// Missing returns a new address whose queue does not exist.
	Missing func() connectors.Address

	// The functions below are optional. The cases that need a nil one are skipped.

	// Bounded is like Queue, but the queue refuses more than about capacity messages.
	Bounded func(capacity int) connectors.Address

	// Cut breaks every connection that is open. New ones succeed.
	Cut func()

	// Stall makes the broker fall silent, with its connections left open.
	Stall func() (resume func())

	// WrongLogin returns validated settings with this password, which the system refuses.
	WrongLogin func(password string) connectors.Settings

	// Reserves: a Source waits for room in SourceOptions.Budget before it brings a large message into memory.
	Reserves bool

	Lacks Lacks
}

// Lacks gives the reason for each thing that a system cannot do, and that its
// Traits do not tell. An empty reason means that it can.
type Lacks struct {
	// Creation: Provision creates a missing queue.
	Creation string

	// Exclusion: OpenSource can tell that someone else consumes the queue.
	Exclusion string

	// PartialSettlement: a Source delivers more while it holds unsettled messages,
	// and settles part of a batch. One that takes a batch per transaction does not.
	PartialSettlement string

	// Transience: a message that was sent as transient is read back so.
	Transience string
}

// Run runs each case as a subtest, on a Harness that start makes for it. For the
// cases to run in parallel, start calls t.Parallel.
func Run(t *testing.T, start func(t *testing.T) Harness) {
	t.Helper()
	for _, c := range []struct {
		name string
		run  func(*fixture)
	}{
		{"Addresses", addresses},
		{"Order", order},
		{"Backlog", backlog},
		{"SeveralDestinations", severalDestinations},
		{"LookAlikes", lookAlikes},
		{"SettledStayGone", settledStayGone},
		{"CumulativeSettlement", cumulativeSettlement},
		{"Redelivery", redelivery},
		{"ConfirmedSettlement", confirmedSettlement},
		{"Recheck", recheck},
		{"Identity", identity},
		{"DemandMessages", demandMessages},
		{"DemandBytes", demandBytes},
		{"DemandWindow", demandWindow},
		{"Budget", budget},
		{"CancelledReceive", cancelledReceive},
		{"CancelledSend", cancelledSend},
		{"Fidelity", fidelity},
		{"Rejection", rejection},
		{"TooLarge", tooLarge},
		{"MissingSource", missingSource},
		{"MissingDestination", missingDestination},
		{"FullQueue", fullQueue},
		{"Busy", busy},
		{"Deduplication", deduplication},
		{"DeduplicationOfTheOvertaken", deduplicationOfTheOvertaken},
		{"ProvisionCreates", provisionCreates},
		{"ProvisionLeavesAlone", provisionLeavesAlone},
		{"Inspect", inspect},
		{"ScanDeadLetters", scanDeadLetters},
		{"ScanQueue", scanQueue},
		{"ReturnAddress", returnAddress},
		{"TemporaryQueue", temporaryQueue},
		{"Reconnection", reconnection},
		{"Silence", silence},
		{"Secrets", secrets},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(newFixture(t, start(t))) })
	}
}
