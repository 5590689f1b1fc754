package msmq

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// disk is what a process lends: a store and spools, which outlive the systems that use them.
type disk struct {
	mu        sync.Mutex
	records   map[string][]byte
	queues    map[string]*memoryQueue
	putFails  bool
	sendFails bool
	capacity  int // of each spool; 0 for no limit
}

var errDisk = errors.New("no space left on /secret/path")

func newDisk() *disk { return &disk{records: map[string][]byte{}, queues: map[string]*memoryQueue{}} }

func (d *disk) with(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

func (d *disk) Get(_ context.Context, key string) (value []byte, _ error) {
	d.with(func() { value = d.records[key] })
	return value, nil
}

func (d *disk) Put(_ context.Context, key string, value []byte) (err error) {
	d.with(func() {
		if d.putFails {
			err = errDisk
		} else {
			d.records[key] = value
		}
	})
	return err
}

func (d *disk) Delete(_ context.Context, key string) error {
	d.with(func() { delete(d.records, key) })
	return nil
}

func (d *disk) Keys(_ context.Context, prefix string) (keys []string, _ error) {
	d.with(func() {
		for key := range d.records {
			if strings.HasPrefix(key, prefix) {
				keys = append(keys, key)
			}
		}
	})
	return keys, nil
}

func (d *disk) spool(_ context.Context, name string) (q connectors.System, _ connectors.Address, _ error) {
	d.with(func() {
		if d.queues[name] == nil {
			d.queues[name] = &memoryQueue{disk: d, keys: map[string]bool{}, grown: make(chan struct{})}
		}
		q = d.queues[name]
	})
	return q, nil, nil
}

// memoryQueue is a System of one queue, and its Sink.
type memoryQueue struct {
	connectors.System
	disk       *disk
	deliveries []connectors.Delivery
	keys       map[string]bool
	count      int
	grown      chan struct{}
}

func (q *memoryQueue) OpenSink(context.Context, connectors.SinkOptions) (connectors.Sink, error) {
	return q, nil
}
func (*memoryQueue) Probe(context.Context, connectors.Address) error { return nil }
func (*memoryQueue) Close(context.Context) error                     { return nil }

func (q *memoryQueue) Send(_ context.Context, batch []connectors.Outgoing) connectors.Receipt {
	results := make(connectors.Results, len(batch))
	q.disk.with(func() {
		for i, out := range batch {
			switch {
			case q.disk.sendFails, q.disk.capacity > 0 && len(q.deliveries) >= q.disk.capacity:
				results[i] = errDisk
			case q.keys[out.DedupKey]:
				results[i] = connectors.ErrDuplicate
			default:
				q.keys[out.DedupKey] = out.DedupKey != ""
				q.count++
				q.deliveries = append(q.deliveries, connectors.Delivery{Message: out.Message, Identity: strconv.Itoa(q.count)})
			}
		}
		close(q.grown)
		q.grown = make(chan struct{})
	})
	return results
}

func (q *memoryQueue) Inspect(context.Context, connectors.Address) (info connectors.QueueInfo, _ error) {
	q.disk.with(func() { info.Ready = int64(len(q.deliveries)) })
	return info, nil
}

func (q *memoryQueue) Scan(_ context.Context, _ connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	var all []connectors.Delivery
	q.disk.with(func() { all = slices.Clone(q.deliveries) })
	for _, d := range all {
		verdict, err := visit(d)
		if verdict&connectors.Remove != 0 {
			q.disk.with(func() {
				q.deliveries = slices.DeleteFunc(q.deliveries, func(e connectors.Delivery) bool { return e.Identity == d.Identity })
			})
		}
		if err != nil || verdict&connectors.Stop != 0 {
			return err
		}
	}
	return nil
}

func (q *memoryQueue) OpenSource(context.Context, connectors.Address, connectors.SourceOptions) (connectors.Source, error) {
	return &memorySource{queue: q}, nil
}

type memorySource struct {
	queue *memoryQueue
	held  int
}

func (s *memorySource) Receive(ctx context.Context, demand connectors.Demand) (batch []connectors.Delivery, _ error) {
	for q := s.queue; ; {
		var grown chan struct{}
		q.disk.with(func() {
			for size := int64(0); s.held < len(q.deliveries) && len(batch) < demand.Messages && size < demand.Bytes; s.held++ {
				batch = append(batch, q.deliveries[s.held])
				size += int64(q.deliveries[s.held].Message.Size())
			}
			grown = q.grown
		})
		if len(batch) > 0 {
			return batch, nil
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *memorySource) Settle(_ context.Context, n int) error {
	s.queue.disk.with(func() { s.queue.deliveries, s.held = s.queue.deliveries[n:], s.held-n })
	return nil
}

func (*memorySource) Close(context.Context) error { return nil }

func text(body string) *message.Message { return &message.Message{Body: []byte(body)} }
