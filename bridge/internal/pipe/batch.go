package pipe

import (
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
)

// batch is transfers that were sent together, or could not be.
type batch struct {
	transfers []*convert.Transfer
	sent      client.Sent
	sentAt    time.Time
	err       error
}

// batchQueue passes batches from the reader to the goroutine that confirms. Unlike a
// channel with room for a whole window, it costs an idle pipe nothing.
type batchQueue struct {
	mu      sync.Mutex
	filled  sync.Cond
	batches []batch
	closed  bool
}

func newBatchQueue() *batchQueue {
	q := &batchQueue{}
	q.filled.L = &q.mu
	return q
}

func (q *batchQueue) push(b batch) {
	q.mu.Lock()
	q.batches = append(q.batches, b)
	q.mu.Unlock()
	q.filled.Signal()
}

func (q *batchQueue) close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.filled.Signal()
}

func (q *batchQueue) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.batches) == 0
}

// pop waits for a batch and adds those behind it, up to about limit transfers. It
// returns nil once the queue is closed and empty.
func (q *batchQueue) pop(limit int) []batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.batches) == 0 && !q.closed {
		q.filled.Wait()
	}
	var popped []batch
	for transfers := 0; len(q.batches) > 0 && transfers < limit; q.batches = q.batches[1:] {
		transfers += len(q.batches[0].transfers)
		popped, q.batches[0] = append(popped, q.batches[0]), batch{}
	}
	return popped
}
