package amqp1

import (
	"context"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
)

const (
	// maxCredit bounds what may arrive unseen, as credit counts messages and not bytes.
	maxCredit = 1024

	// stallPeriod is how long a pipe may neither receive nor settle, and keep its credit.
	// Twice this is less than the shortest lock on Service Bus.
	stallPeriod = time.Second
)

// credit keeps a receiver's link credit at what the window has room for, and withdraws
// it while the pipe waits. Otherwise a broker whose locks expire would deliver the held
// messages into it again and again, until their deliveries were used up.
type credit struct {
	receiver *amqp.Receiver
	onDemand bool // credit is given only while Receive waits

	mu     sync.Mutex
	demand connectors.Demand
	given  int   // and not yet seen as messages
	held   int   // received and not settled
	seen   int   // messages so far, up to maxCredit
	size   int64 // of a large recent message

	state      creditState
	canDrain   bool        // brokers built on Proton never answer the library's drain
	receiving  bool        // Receive has found no message at hand, and waits for one
	progressed bool        // since the last check
	stallCheck *time.Timer // nil unless one is due
}

type creditState uint8

const (
	creditOpen     creditState = iota
	creditDraining             // the broker has yet to answer
	creditDrained              // given still counts what arrived before that answer
	creditClosed
)

func (c *credit) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.topUp()
	if c.canDrain && c.stallCheck == nil && c.mayStall() {
		c.stallCheck = time.AfterFunc(stallPeriod, c.checkStall)
	}
}

func (c *credit) setDemand(demand connectors.Demand) {
	c.update(func() { c.demand, c.progressed = demand, true })
}

func (c *credit) setReceiving(receiving bool) { c.update(func() { c.receiving = receiving }) }

func (c *credit) settled(n int) { c.update(func() { c.held, c.progressed = c.held-n, true }) }

func (c *credit) received(size int64, locked bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held++
	c.given = max(c.given-1, 0)
	c.seen = min(c.seen+1, maxCredit)
	c.size = max(size, c.size-c.size/16)
	c.canDrain = c.canDrain || locked
}

// topUp starts with little, since the sizes are not known yet, and then gives credit
// in lumps. The caller holds mu.
func (c *credit) topUp() {
	if c.state == creditDrained && c.receiving && c.progressed {
		c.state, c.given = creditOpen, 0
	}
	if c.state != creditOpen || c.onDemand && !c.receiving {
		return
	}
	window := max(1, min(int64(c.demand.Window), c.demand.WindowBytes/max(c.size, 1)))
	want := min(int(window)-c.held, 4*c.seen+1, maxCredit)
	if more := want - c.given; more > 0 && more >= c.given/3 {
		_ = c.receiver.IssueCredit(uint32(more)) // it fails only during a drain
		c.given = want
	}
}

// mayStall is false for a pipe that only waits for its next message. The caller holds mu.
func (c *credit) mayStall() bool {
	return c.state == creditOpen && c.given > 0 && (c.held > 0 || !c.receiving)
}

func (c *credit) checkStall() {
	stalled := false
	c.update(func() {
		stalled = c.mayStall() && !c.progressed
		c.stallCheck, c.progressed = nil, false
		if stalled {
			c.state = creditDraining
		}
	})
	if !stalled {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), silenceLimit)
	defer cancel()
	if err := c.receiver.DrainCredit(ctx, nil); err != nil {
		_ = c.receiver.Close(context.Background()) // it can get no more credit, so Receive must fail
		return
	}
	c.update(func() {
		if c.state == creditDraining {
			c.state = creditDrained
		}
	})
}

// close reports whether messages may still be on their way.
func (c *credit) close() (outstanding bool) {
	c.update(func() { c.state, outstanding = creditClosed, c.given > 0 })
	return outstanding
}
