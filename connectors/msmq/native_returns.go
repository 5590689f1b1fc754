package msmq

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// What Windows accepts and then gives up on ends in the returned queue, which a pipe reads and parks.
//
//   - Windows itself moves a transactional message there.
//   - Of any other, it returns at most a negative acknowledgment, which lacks some properties, and another computer
//     returns nothing if the queue is missing or forbidden. So the sink keeps a copy of what it sends there, and the
//     tracker removes that copy when its arrival is acknowledged, or else moves it to the returned queue.

// copyPrefix begins the extension property of a copy. A line with its copyRecord follows, and then the message's own extension.
const copyPrefix = "qbridge-copy "

// askForAcknowledgments makes the returned queue's twin the administration queue. The tracker passes on those that a sender asked for.
func (s *nativeSystem) askForAcknowledgments(m *mqmsg.Message, via *destination) {
	if m.IsAcknowledgment() {
		return // MSMQ acknowledges none
	}
	if limit := time.Now().Add(s.settings.TimeToReachQueue); !via.local && (m.ReachBy.IsZero() || limit.Before(m.ReachBy)) {
		m.ReachBy = limit
	}
	m.Acknowledge &= mqmsg.PositiveReceive | mqmsg.NegativeReceive
	switch {
	case m.Transactional:
	case via.local:
		m.Acknowledge |= mqmsg.NegativeArrival
	case via.name.reach == reachHTTP || via.name.reach == reachMany: // no acknowledgment is sure to come, or just one
		m.Acknowledge, m.DeadLetter = m.Acknowledge|mqmsg.NegativeArrival, true
	default:
		m.Acknowledge |= mqmsg.NegativeArrival | mqmsg.PositiveArrival
	}
	m.AdminQueue = ""
	if m.Acknowledge != 0 {
		m.AdminQueue = s.returned.twin().forOthers()
	}
}

// copyOf returns a message that holds another, and has that one's id as its correlation id.
func copyOf(m *mqmsg.Message, r copyRecord) *mqmsg.Message {
	r.Correlation, r.Priority, r.ExpiresAt, r.Journal = m.Correlation[:], m.Priority, m.ExpiresAt.UTC(), m.Journal
	return &mqmsg.Message{
		Correlation: m.ID.Bytes(), Label: m.Label, ResponseQueue: m.ResponseQueue, AppSpecific: m.AppSpecific, BodyType: m.BodyType, Body: m.Body,
		Extension: fmt.Appendf(nil, "%s%s\n%s", copyPrefix, marshalRecord(&r), m.Extension),
	}
}

// originalOf reverses copyOf. For a message that Windows has returned, it makes up the record.
func originalOf(returned *mqmsg.Message) (m mqmsg.Message, r copyRecord, err error) {
	m = *returned
	m.Class, m.DeadLetter, m.AdminQueue, m.Acknowledge = srmp.ClassNormal, false, "", 0
	rest, isCopy := bytes.CutPrefix(returned.Extension, []byte(copyPrefix))
	if !isCopy {
		return m, copyRecord{To: returned.Destination, Class: returned.Class}, nil
	}
	line, extension, _ := bytes.Cut(rest, []byte("\n"))
	if err := unmarshalRecord(line, &r); err != nil {
		return m, r, err
	}
	m.ID, m.Destination, m.Extension, m.Transactional = srmp.IDFromBytes(returned.Correlation), r.To, extension, false
	m.Correlation, m.Priority, m.ExpiresAt, m.Journal, m.Recoverable = [20]byte{}, min(r.Priority, srmp.MaxPriority), r.ExpiresAt, r.Journal, true
	copy(m.Correlation[:], r.Correlation)
	return m, r, nil
}

// keepCopies follows the sending, since only that gives a message its id.
func (k *nativeSink) keepCopies(sent []*posting) error {
	var copies []*mqmsg.Message
	for _, p := range sent {
		if p.message.Acknowledge&mqmsg.PositiveArrival != 0 {
			copies = append(copies, copyOf(p.message, copyRecord{To: p.via.name.formatName}))
		}
	}
	if len(copies) == 0 {
		return nil
	}
	name := k.system.returned.copies()
	q, err := openQueue(name, mqrt.ForSend, rightSend)
	if err != nil {
		return err
	}
	defer q.Close()
	return transact(func(t *mqrt.Transaction) error {
		for _, m := range copies {
			if err := q.Send(m, "", t); err != nil {
				return explain(err, name, rightSend)
			}
		}
		return nil
	})
}

// readReturned converts a message in the returned queue into one that the pipe parks.
func (s *nativeSystem) readReturned(stored *mqrt.Stored) connectors.Delivery {
	original := *stored
	m, r, err := originalOf(&stored.Message)
	original.Message = m
	d := readNative(&original, s.returned)
	d.Answer, d.Reports = nil, nil
	to, nameErr := parseQueueName(r.To)
	err = cmp.Or(err, nameErr)
	if err != nil {
		d.Fault = fmt.Errorf("read from %s: %w", s.returned, err)
		return d
	}
	why := describeClass(r.Class)
	if r.Partial {
		why += "; Windows did not return its correlation id or response queue"
	}
	d.AddressedTo, d.Fault = []string{to.key()}, connectors.Mark(connectors.ErrReturned, "Windows could not deliver it to %s: %s", to, why)
	return d
}

// resend sends a returned message again, if it failed only for being transactional or for not being so.
// That is how the bridge learns which sort of queue another computer has.
func (s *nativeSystem) resend(ctx context.Context, stored *mqrt.Stored) (resent bool, _ error) {
	m, r, err := originalOf(&stored.Message)
	name, nameErr := parseQueueName(r.To)
	if err != nil || nameErr != nil || r.Partial || name.reach == reachMany || r.Class != classQueueNotTransactional && r.Class != classMessageNotTransactional {
		return false, nil
	}
	if !m.ExpiresAt.IsZero() && m.ExpiresAt.Before(time.Now()) {
		return false, nil
	}
	m.Transactional = r.Class == classMessageNotTransactional
	if !m.Transactional {
		m.Priority = srmp.DefaultPriority
	}
	s.cacheTransactional(name, m.Transactional)
	p := &posting{to: s.settings.caller(name), message: &m}
	if request, err := s.requests.find(ctx, m.ID); err != nil {
		return false, err
	} else if request.Version != 0 {
		p.request, m.Acknowledge = &request, request.Acknowledge
	}
	k := s.newSink(connectors.SinkOptions{Pipe: "returned"})
	defer k.close()
	p.via, p.result = k.destination(p.to)
	if p.result == nil {
		s.askForAcknowledgments(&m, p.via)
		if err := k.post(ctx, []*posting{p}); err != nil {
			return false, err
		}
	}
	if connectors.InDoubt(p.result) {
		return false, p.result
	}
	return p.result == nil, nil
}
