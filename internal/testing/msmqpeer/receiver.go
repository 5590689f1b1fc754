package msmqpeer

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// receiptDelay lets one stream receipt cover several messages.
const receiptDelay = 5 * time.Millisecond

type incomingStream struct {
	id         srmp.StreamID
	last       uint32
	receiptsTo string
	receiptDue bool
}

func (p *Peer) serve(w http.ResponseWriter, r *http.Request) {
	entity, err := io.ReadAll(http.MaxBytesReader(w, r.Body, srmp.MaxSize))
	var m *Message
	if err == nil {
		m, err = srmp.Parse(r.Header.Get("Content-Type"), entity)
	}
	if err != nil || r.Method != http.MethodPost || r.Header.Get("SOAPAction") != `"MSMQMessage"` {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	var status int
	var hangUp bool
	p.change(func() {
		status = p.faults.status
		if status == 0 {
			status = p.accept(m)
			hangUp = status == http.StatusOK && m.StreamReceipt == nil && takeOne(&p.faults.lostAnswers)
		}
	})
	if hangUp {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(status)
}

func (p *Peer) accept(m *Message) (status int) {
	to, err := srmp.ParseQueueURL(m.To)
	if err != nil || !to.Private {
		return http.StatusBadRequest
	}
	if m.StreamReceipt != nil {
		p.takeStreamReceipt(m)
		return http.StatusOK
	}
	q := p.queues[strings.ToLower(to.Name)]
	switch {
	case q == nil || q.transactional != (m.Stream != nil):
		return http.StatusBadRequest
	case !classFits(m):
		return http.StatusOK
	case q.limit > 0 && len(q.messages) >= q.limit:
		return http.StatusInternalServerError
	}
	kept := stored{Message: *m}
	if m.Stream != nil {
		stream, isNext := p.advance(q, m)
		if !isNext {
			return http.StatusOK
		}
		kept.receiptsTo = stream.receiptsTo
	}
	if p.seen[m.ID] && m.ID != srmp.Anonymous {
		return http.StatusOK
	}
	p.seen[m.ID] = true
	if takeOne(&p.faults.dropped) {
		return http.StatusOK
	}
	q.messages = append(q.messages, kept)
	if m.Requests.DeliveryTo != "" {
		p.acknowledge(m, m.Requests.DeliveryTo, srmp.ClassReachedQueue)
	}
	if !m.ExpiresAt.IsZero() {
		time.AfterFunc(time.Until(m.ExpiresAt)+time.Millisecond, func() { p.change(func() { p.expire(q) }) })
	}
	return http.StatusOK
}

// classFits reports whether the class and the receipt entry agree. MSMQ silently ignores the rest.
func classFits(m *Message) bool {
	negative := []srmp.Class{srmp.ClassDeleted, srmp.ClassQueueDeleted, srmp.ClassQueuePurged, srmp.ClassReceiveTimeout}
	switch r := m.CommitmentReceipt; {
	case m.DeliveryReceipt != nil:
		return r == nil && m.Class == srmp.ClassReachedQueue
	case r != nil && r.Negative:
		return slices.Contains(negative, m.Class)
	case r != nil:
		return m.Class == srmp.ClassReceived
	default:
		return m.Class == srmp.ClassNormal
	}
}

// advance applies the three rules by which a stream message is the next one.
func (p *Peer) advance(q *queue, m *Message) (stream *incomingStream, isNext bool) {
	s := m.Stream
	stream = q.streams[s.ID.Source]
	known := stream != nil && stream.id == s.ID
	switch {
	case !known && s.Current == 1 && s.ReceiptsTo != "":
		stream = &incomingStream{id: s.ID, receiptsTo: s.ReceiptsTo}
		q.streams[s.ID.Source] = stream
	case known && s.Current > stream.last && s.Previous <= stream.last:
	default:
		if known && !p.options.SilentOnRepeats {
			p.receiptSoon(stream, m.To)
		}
		return stream, false
	}
	stream.last = s.Current
	p.receiptSoon(stream, m.To)
	return stream, true
}

func (p *Peer) receiptSoon(stream *incomingStream, from string) {
	if stream.receiptDue {
		return
	}
	stream.receiptDue = true
	time.AfterFunc(receiptDelay, func() {
		p.change(func() {
			stream.receiptDue = false
			if !takeOne(&p.faults.lostReceipts) {
				p.enqueue(*srmp.NewStreamReceipt(stream.receiptsTo, from, stream.id, stream.last), false)
			}
		})
	})
}
