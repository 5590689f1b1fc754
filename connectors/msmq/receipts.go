package msmq

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

const (
	receiptDelay       = 10 * time.Millisecond // lets one receipt cover several messages
	receiptTimeout     = time.Hour             // after which the sender's resend must ask for another
	longestPause       = 5 * time.Second
	maxPendingReceipts = 50_000
)

// A receiptSender posts stream receipts in the background, with a goroutine for each host.
type receiptSender struct {
	system *system

	mu      sync.Mutex
	hosts   map[string]*hostReceipts // those with receipts pending
	pending int
}

type hostReceipts struct {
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

func (c *receiptSender) send(receipt *srmp.Message) {
	to, err := srmp.ParseQueueURL(receipt.To)
	if err == nil {
		err = c.system.settings.checkHost(&to.URL)
	}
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
	if c.pending >= maxPendingReceipts {
		c.system.warn("sent no stream receipt", errors.New("too many are waiting for senders that cannot be reached"))
		return
	}
	queue := c.hosts[to.Host]
	if queue == nil {
		queue = &hostReceipts{receipts: map[receiptKey]*srmp.Message{}, done: make(chan struct{})}
		c.hosts[to.Host] = queue
		go c.run(to.Host, queue)
	}
	if queue.receipts[key] == nil {
		queue.order, c.pending = append(queue.order, key), c.pending+1
	}
	queue.receipts[key] = receipt
}

func (c *receiptSender) run(host string, queue *hostReceipts) {
	defer close(queue.done)
	for pause := receiptDelay; wait.Sleep(c.system.ctx, pause); {
		c.mu.Lock()
		due := len(queue.order)
		if due == 0 {
			delete(c.hosts, host)
		}
		c.mu.Unlock()
		if due == 0 {
			return
		}
		for due > 0 && c.deliverFirst(queue) {
			due--
		}
		pause = min(2*pause, longestPause)
		if due == 0 {
			pause = receiptDelay
		}
	}
}

// deliverFirst reports false if the post failed and is to be tried again later.
func (c *receiptSender) deliverFirst(queue *hostReceipts) bool {
	c.mu.Lock()
	key := queue.order[0]
	receipt := queue.receipts[key]
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(c.system.ctx, workLimit)
	defer cancel()
	err := c.system.client.post(ctx, receipt.To, receipt)
	if err != nil && c.system.ctx.Err() == nil {
		c.system.warn("could not deliver a stream receipt to an MSMQ sender", err)
	}
	finished := err == nil || errors.Is(err, connectors.ErrNoQueue) || time.Since(receipt.SentAt) > receiptTimeout

	c.mu.Lock()
	defer c.mu.Unlock()
	queue.order = queue.order[1:]
	if finished && queue.receipts[key] == receipt {
		delete(queue.receipts, key)
		c.pending--
	} else {
		queue.order = append(queue.order, key)
	}
	return finished
}

// flush gives the pending receipts a moment to leave.
func (c *receiptSender) flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	c.mu.Lock()
	busy := slices.Collect(maps.Values(c.hosts))
	c.mu.Unlock()
	for _, queue := range busy {
		select {
		case <-queue.done:
		case <-ctx.Done():
		}
	}
}
