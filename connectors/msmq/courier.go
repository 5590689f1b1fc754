package msmq

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

const (
	receiptDelay    = 10 * time.Millisecond // lets one receipt cover several messages
	receiptPatience = time.Hour             // after which the sender's resend must ask for another
	longestPause    = 5 * time.Second
	maxOwedReceipts = 50_000
)

// A courier posts stream receipts in the background, to each host apart.
type courier struct {
	system *system

	mu    sync.Mutex
	lanes map[string]*lane // by host, while it is owed anything
	owed  int
}

type lane struct {
	order    []receiptKey
	receipts map[receiptKey]*srmp.Message
	done     chan struct{}
}

// A later receipt replaces an unsent one with the same key.
type receiptKey struct {
	stream srmp.StreamID
	from   string
	final  uint32 // the message that a final receipt is for; 0 for a cumulative one
}

func (c *courier) send(receipt *srmp.Message) {
	to, err := c.system.client.checkedTarget(receipt.To)
	if err != nil {
		c.system.warn("sent no stream receipt, so the MSMQ sender keeps its messages and sends them again", err)
		return
	}
	receipt.ID, receipt.SentAt = c.system.nextID(), time.Now()
	key := receiptKey{stream: receipt.StreamReceipt.ID, from: receipt.ResponseQueue}
	if receipt.CommitmentReceipt != nil {
		key.final = receipt.StreamReceipt.Last
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.owed >= maxOwedReceipts {
		c.system.warn("sent no stream receipt", errors.New("too many are waiting for senders that cannot be reached"))
		return
	}
	l := c.lanes[to.Host]
	if l == nil {
		l = &lane{receipts: map[receiptKey]*srmp.Message{}, done: make(chan struct{})}
		c.lanes[to.Host] = l
		go c.run(to.Host, l)
	}
	if l.receipts[key] == nil {
		l.order, c.owed = append(l.order, key), c.owed+1
	}
	l.receipts[key] = receipt
}

func (c *courier) run(host string, l *lane) {
	defer close(l.done)
	for pause := receiptDelay; ; {
		select {
		case <-time.After(pause):
		case <-c.system.ctx.Done():
			return
		}
		c.mu.Lock()
		due := len(l.order)
		if due == 0 {
			delete(c.lanes, host)
		}
		c.mu.Unlock()
		if due == 0 {
			return
		}
		for due > 0 && c.deliverFirst(l) {
			due--
		}
		if pause = min(2*pause, longestPause); due == 0 {
			pause = receiptDelay
		}
	}
}

// deliverFirst reports false if the host should be left alone for a while.
func (c *courier) deliverFirst(l *lane) bool {
	c.mu.Lock()
	key := l.order[0]
	receipt := l.receipts[key]
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(c.system.ctx, workLimit)
	defer cancel()
	err := c.system.client.post(ctx, receipt.To, receipt)
	if err != nil && c.system.ctx.Err() == nil {
		c.system.warn("could not deliver a stream receipt to an MSMQ sender", err)
	}
	finished := err == nil || errors.Is(err, connectors.ErrNoQueue) || time.Since(receipt.SentAt) > receiptPatience

	c.mu.Lock()
	defer c.mu.Unlock()
	l.order = l.order[1:]
	if finished && l.receipts[key] == receipt {
		delete(l.receipts, key)
		c.owed--
	} else {
		l.order = append(l.order, key)
	}
	return finished
}

// flush gives the receipts that are owed a moment to leave.
func (c *courier) flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	c.mu.Lock()
	var busy []*lane
	for _, l := range c.lanes {
		busy = append(busy, l)
	}
	c.mu.Unlock()
	for _, l := range busy {
		select {
		case <-l.done:
		case <-ctx.Done():
		}
	}
}
