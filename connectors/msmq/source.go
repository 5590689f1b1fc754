package msmq

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

// A source reads the requests that the listener spooled for one queue.
type source struct {
	connectors.Source
	system *system
	queue  *address

	mu                sync.Mutex
	received, settled int
	streamed          []streamedMessage // those that are not settled
}

// A streamedMessage is what must be done about a transactional message when it leaves the spool.
type streamedMessage struct {
	place int // among all that the source has received
	key   string
	state incomingRecord
	final *srmp.Message // the receipt that its sender waits for, if any
}

func (s *system) OpenSource(ctx context.Context, from connectors.Address, options connectors.SourceOptions) (connectors.Source, error) {
	a := from.(*address)
	if !a.spooled() {
		return nil, cannotRead(a)
	}
	s.admit(a)
	sp, err := s.spool(ctx, a)
	if err != nil {
		return nil, err
	}
	spooled, err := sp.system.OpenSource(ctx, sp.address, options)
	if err != nil || !a.served() {
		s.forgetSpool(ctx, a, err)
		return spooled, err
	}
	return &source{Source: spooled, system: s, queue: a}, nil
}

func (s *source) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	batch, err := s.Source.Receive(ctx, demand)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range batch {
		d, a, w := unspool(batch[i], s.queue.readsAs())
		batch[i] = d
		s.received++
		if w == nil || w.Stream == nil {
			continue
		}
		m := streamedMessage{place: s.received, state: incomingRecord{Number: w.Stream.ID.Number, Last: w.Stream.Current, ReceiptsTo: a.ReceiptsTo}}
		m.key, m.state.Until = streamKey(s.queue, a, w)
		if w.DeadLetter {
			m.final = srmp.NewStreamReceipt(a.ReceiptsTo, w.To, w.Stream.ID, w.Stream.Current)
			m.final.Acknowledge(w.ID, srmp.ClassReceived, time.Now())
		}
		s.streamed = append(s.streamed, m)
	}
	return batch, err
}

func (s *source) Settle(ctx context.Context, n int) error {
	leaving := s.take(n)
	for i, m := range leaving {
		if i+1 < len(leaving) && leaving[i+1].key == m.key {
			continue
		}
		if err := s.system.advanceStream(ctx, m.key, m.state); err != nil {
			return err
		}
	}
	if err := s.Source.Settle(ctx, n); err != nil {
		return err
	}
	for _, m := range leaving {
		if m.final != nil {
			s.system.receipts.send(m.final)
		}
	}
	return nil
}

// take returns the streamed messages among the oldest n.
func (s *source) take(n int) (leaving []streamedMessage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settled += n
	for ; len(s.streamed) > 0 && s.streamed[0].place <= s.settled; s.streamed = s.streamed[1:] {
		leaving = append(leaving, s.streamed[0])
	}
	return leaving
}

// unspool converts a spooled request. It also returns its parts, unless they cannot be read.
func unspool(spooled connectors.Delivery, in dialect) (d connectors.Delivery, a *arrival, w *srmp.Message) {
	if spooled.Fault != nil {
		return spooled, nil, nil
	}
	a, w, err := unmarshalArrival(spooled.Message.Body)
	if err != nil {
		spooled.Fault = fmt.Errorf("read from the spool: %w", err)
		return spooled, nil, nil
	}
	d = decode(w, in, a.At)
	d.Identity, d.Token = cmp.Or(a.identity(w), spooled.Identity), a.Token
	if d.Token != "" && isBridgeGenerated(d.Message.CorrelationID) {
		d.Message.CorrelationID = "" // the bridge fills in the one that the caller expects
	}
	switch {
	case a.fault != nil:
		d.Fault = fmt.Errorf("the message cannot be parsed (%w)", a.fault)
	case w.UnknownPart != "":
		d.Fault = fmt.Errorf("the message has the unknown attachment %.60q", w.UnknownPart)
	case w.Unreadable != "":
		d.Fault = fmt.Errorf("the message has a property that is not valid (%s)", w.Unreadable)
	}
	if d.Fault != nil {
		d.Fault = fmt.Errorf("%w, so its whole HTTP entity is kept as the body", d.Fault)
		d.Message.Body, d.Message.ContentType = a.entity, a.ContentType
	}
	return d, a, w
}

// spoolRequest returns once the request is on disk, or is known to be a repeat.
func (s *system) spoolRequest(ctx context.Context, queue *address, a *arrival, w *srmp.Message) error {
	identity := a.identity(w)
	if s.history.has(queue, identity, a.At) {
		return nil
	}
	if a.fault != nil {
		if err := s.unparsed.take(a); err != nil {
			return err
		}
	}
	sp, err := s.spool(ctx, queue)
	if err != nil {
		return err
	}
	m := &message.Message{Properties: message.Properties{Persistent: true}, Body: a.marshal()}
	if err := sp.add(m, identity).wait(ctx); err != nil {
		s.forgetSpool(ctx, queue, err)
		return err
	}
	s.history.add(queue, identity, a.At)
	return nil
}
