package msmq

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/srmp"
	"github.com/qbridge/qbridge/message"
)

// A source reads the requests that the listener spooled for one queue.
type source struct {
	connectors.Source
	system *system

	mu                sync.Mutex
	received, settled int
	finals            []finalReceipt
}

// A finalReceipt is owed to a stream's sender when the message at some place leaves the queue.
type finalReceipt struct {
	place   int
	receipt *srmp.Message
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
	return &source{Source: spooled, system: s}, nil
}

func (s *source) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	batch, err := s.Source.Receive(ctx, demand)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range batch {
		var final *srmp.Message
		batch[i], final = unspool(batch[i])
		if s.received++; final != nil {
			s.finals = append(s.finals, finalReceipt{s.received, final})
		}
	}
	return batch, err
}

func (s *source) Settle(ctx context.Context, n int) error {
	if err := s.Source.Settle(ctx, n); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.settled += n; len(s.finals) > 0 && s.finals[0].place <= s.settled; s.finals = s.finals[1:] {
		s.system.courier.send(s.finals[0].receipt)
	}
	return nil
}

// unspool converts a spooled request. It also returns the final stream receipt, if the sender waits for one.
func unspool(spooled connectors.Delivery) (d connectors.Delivery, final *srmp.Message) {
	if spooled.Fault != nil {
		return spooled, nil
	}
	a, w, err := unmarshalArrival(spooled.Message.Body)
	if err != nil {
		spooled.Fault = fmt.Errorf("read from the spool: %w", err)
		return spooled, nil
	}
	d = decode(w, a.At)
	d.Identity, d.Token = cmp.Or(d.Identity, spooled.Identity), a.Token
	if d.Token != "" && isMadeUp(d.Message.CorrelationID) {
		d.Message.CorrelationID = "" // the bridge fills in the one that the caller expects
	}
	if w.UnknownPart != "" {
		d.Fault = fmt.Errorf("the message has the unknown attachment %.60q, so its whole HTTP entity is kept as the body", w.UnknownPart)
		d.Message.Body, d.Message.ContentType = a.entity, a.ContentType
	}
	if w.Stream != nil && w.DeadLetter {
		final = srmp.NewStreamReceipt(a.ReceiptsTo, w.To, w.Stream.ID, w.Stream.Current)
		final.Acknowledge(w.ID, srmp.ClassReceived, time.Now())
	}
	return d, final
}

// spoolRequest returns once the request is on disk, or is known to be a repeat.
func (s *system) spoolRequest(ctx context.Context, queue *address, a *arrival, w *srmp.Message) error {
	sp, err := s.spool(ctx, queue)
	if err != nil {
		return err
	}
	m := &message.Message{Properties: message.Properties{Persistent: true}, Body: a.marshal()}
	err = sp.add(m, identityOf(w)).wait(ctx)
	s.forgetSpool(ctx, queue, err)
	return err
}
