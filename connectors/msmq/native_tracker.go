package msmq

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// copyDelay is how long an acknowledgment waits for its copy, which is kept only after the send.
const copyDelay = 15 * time.Second

// A tracker reads the acknowledgments of what the bridge has sent. The source of the returned queue runs it.
type tracker struct {
	system                       *nativeSystem
	acknowledgments, copies, out *mqrt.Queue

	places  map[[20]byte]mqrt.LookupID // of the copies, by their messages' ids
	indexed bool                       // during this pass
	waiting int                        // acknowledgments that the last pass left

	awaiting atomic.Bool

	arrived, read []mqrt.LookupID // copies and acknowledgments that are to be removed
}

func (s *nativeSystem) openTracker() (_ *tracker, err error) {
	t := &tracker{system: s, places: map[[20]byte]mqrt.LookupID{}}
	t.acknowledgments, err = openQueue(s.returned.twin(), mqrt.ForExclusiveReceive, rightReceive)
	if err == nil {
		t.copies, err = openQueue(s.returned.copies(), mqrt.ForExclusiveReceive, rightReceive)
	}
	if err == nil {
		t.out, err = openQueue(s.returned.name, mqrt.ForSend, rightSend)
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *tracker) close() {
	t.acknowledgments.Close()
	t.copies.Close()
	t.out.Close()
}

// pass deals with the acknowledgments that have come, and then with the copies that have waited too long for one.
func (t *tracker) pass(ctx context.Context) error {
	const mostPending = 256
	began := time.Now()
	t.indexed, t.waiting = false, 0
	var failure error
	err := t.acknowledgments.Walk(func(ack mqrt.Summary) (bool, error) {
		failure = t.take(ctx, ack)
		if failure == nil && len(t.read) >= mostPending {
			failure = t.flush()
		}
		return failure == nil && ctx.Err() == nil, nil
	})
	switch {
	case err != nil:
		return explain(err, t.system.returned.twin(), rightReceive)
	case failure != nil:
		return failure
	}
	if err := t.flush(); err != nil || ctx.Err() != nil {
		return err
	}
	limit := t.system.settings.TimeToReachQueue
	return t.giveUpBefore(ctx, began.Add(-limit-min(limit, time.Hour)-time.Second))
}

// flush removes the copies first, since one that outlived its acknowledgment would become a dead letter.
func (t *tracker) flush() error {
	arrived, read := t.arrived, t.read
	t.arrived, t.read = nil, nil
	if err := removeAll(t.copies, t.system.returned.copies(), true, arrived); err != nil {
		return err
	}
	return removeAll(t.acknowledgments, t.system.returned.twin(), false, read)
}

func (t *tracker) take(ctx context.Context, ack mqrt.Summary) (err error) {
	const receiveStage = 0x4000
	place, err := t.placeOf(ack.Correlation)
	switch {
	case err != nil:
		return err
	case ack.Class&receiveStage != 0:
	case place != 0 && ack.Class == srmp.ClassReachedQueue:
		t.arrived = append(t.arrived, place)
		delete(t.places, ack.Correlation)
	case place != 0:
		err = t.giveUp(place, ack.Class)
	case time.Since(ack.Arrived) < t.system.copyDelay:
		t.waiting++
		return nil
	case ack.Class != srmp.ClassReachedQueue:
		err = t.salvage(ack.LookupID)
	}
	if err == nil && ack.Class != srmp.ClassReachedQueue && ack.Class != classMessageNotTransactional {
		err = t.forward(ctx, ack)
	}
	if err == nil {
		t.read = append(t.read, ack.LookupID)
	}
	return err
}

// placeOf returns 0 for a message that has no copy. The newest copies are indexed once in a pass.
func (t *tracker) placeOf(id [20]byte) (mqrt.LookupID, error) {
	if t.places[id] != 0 || t.indexed {
		return t.places[id], nil
	}
	if err := t.flush(); err != nil { // or the copies that have arrived would be indexed again
		return 0, err
	}
	s, err := t.copies.Peek(mqrt.Last)
	for ; s.LookupID != 0 && t.places[s.Correlation] != s.LookupID; s, err = t.copies.Peek(mqrt.Before(s.LookupID)) {
		t.places[s.Correlation] = s.LookupID
	}
	t.indexed = true
	return t.places[id], explain(err, t.system.returned.copies(), rightReceive)
}

func (t *tracker) giveUpBefore(ctx context.Context, sent time.Time) error {
	for ctx.Err() == nil {
		oldest, err := t.copies.Peek(mqrt.First)
		if oldest.LookupID == 0 || oldest.Arrived.After(sent) {
			return explain(err, t.system.returned.copies(), rightReceive)
		}
		if err := t.giveUp(oldest.LookupID, srmp.ClassNormal); err != nil {
			return err
		}
	}
	return nil
}

// giveUp moves a copy to the returned queue.
func (t *tracker) giveUp(place mqrt.LookupID, class srmp.Class) error {
	name := t.system.returned.copies()
	stored, err := t.copies.Read(mqrt.At(place))
	if stored == nil {
		return explain(err, name, rightReceive)
	}
	returned := &mqmsg.Message{Body: stored.Body, Extension: stored.Extension}
	if m, r, err := originalOf(&stored.Message); err == nil { // or else its reader names the fault
		returned = copyOf(&m, copyRecord{To: r.To, Class: class})
	}
	delete(t.places, stored.Correlation)
	return transact(func(together *mqrt.Transaction) error {
		if _, err := t.copies.Remove(place, together); err != nil {
			return explain(err, name, rightReceive)
		}
		return explain(t.out.Send(returned, "", together), t.system.returned.name, rightSend)
	})
}

// salvage returns what a negative acknowledgment has of a message with no copy. Its response queue is where that was sent.
func (t *tracker) salvage(id mqrt.LookupID) error {
	ack, err := t.acknowledgments.Read(mqrt.At(id))
	if ack == nil {
		return explain(err, t.system.returned.twin(), rightReceive)
	}
	m := ack.Message
	m.ID, m.Correlation, m.ResponseQueue, m.Journal = srmp.IDFromBytes(ack.Correlation), [20]byte{}, "", false
	returned := copyOf(&m, copyRecord{To: ack.ResponseQueue, Class: ack.Class, Partial: true})
	return transact(func(together *mqrt.Transaction) error {
		return explain(t.out.Send(returned, "", together), t.system.returned.name, rightSend)
	})
}

// forward passes an acknowledgment on, if the message's sender asked for reports.
func (t *tracker) forward(ctx context.Context, ack mqrt.Summary) error {
	request, err := t.system.requests.find(ctx, srmp.IDFromBytes(ack.Correlation))
	if err != nil || request.ReportsTo == "" {
		return err
	}
	to, err := parseQueueName(request.ReportsTo)
	if t.system.takesReplies(to) {
		to = t.system.settings.own(to.bare(), roleReplies).twin()
	}
	var q *mqrt.Queue
	if err == nil {
		q, err = openQueue(to, mqrt.ForSend, rightSend)
	} else {
		err = connectors.Mark(connectors.ErrNoQueue, "%w", err)
	}
	if err == nil {
		defer q.Close()
		report := mqmsg.Message{Class: ack.Class, Correlation: ack.Correlation, Recoverable: true, Priority: srmp.DefaultPriority}
		err = explain(q.Send(&report, "", nil), to, rightSend)
	}
	if connectors.NeedsOperator(err) { // one sender's queue must hold up no other's
		t.system.env.Log.Warn("could not pass on an acknowledgment", "error", err)
		return nil
	}
	return err
}
