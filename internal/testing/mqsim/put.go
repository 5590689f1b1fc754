package mqsim

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/internal/text/charset"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

// accept checks a put, completes its descriptor, and stores the message hidden.
func (qm *QueueManager) accept(to route, d *mqmd.Descriptor, data []byte) (*stored, reason) {
	if r := cmp.Or(checkDescriptor(d), checkHeaders(d, data)); r != 0 {
		return nil, r
	}
	qm.complete(to.opened, d)
	m := &stored{Descriptor: *d, data: data, hidden: true}
	if to.remoteManager != "" {
		m.Descriptor, m.data = qm.transmit(to, *d, data)
	}
	switch q := to.target; {
	case q.deleted:
		return nil, queueDeleted
	case q.Transmission && m.Format != mqmd.FormatTransmission:
		return nil, transmissionHeaderError
	case q.temporary && m.Persistence == 1:
		return nil, persistentNotAllowed
	case len(m.data) > q.MaxLength:
		return nil, tooBigForQueue
	case q.depth() >= q.MaxDepth:
		return nil, queueFull
	}
	if m.Expiry != mqmd.Unlimited {
		m.deadline = time.Now().Add(time.Duration(m.Expiry) * 100 * time.Millisecond)
	}
	qm.serial++
	m.serial = qm.serial
	to.target.insert(m)
	return m, 0
}

func checkDescriptor(d *mqmd.Descriptor) reason {
	const asksForReports = 0x07E03F03
	switch {
	case d.Expiry == 0 || d.Expiry < mqmd.Unlimited || d.Expiry > mqmd.MaxNumber:
		return expiryError
	case d.MsgType < 1 || d.MsgType > mqmd.MaxNumber:
		return messageTypeError
	case d.Feedback < 0 || d.Feedback > mqmd.MaxNumber:
		return feedbackError
	case d.Persistence < 0 || d.Persistence > 2:
		return persistenceError
	case d.Priority < mqmd.QueuePriority:
		return priorityError
	case d.ReplyToQ == "" && (d.MsgType == mqmd.TypeRequest || d.Report&asksForReports != 0):
		return missingReplyToQ
	case d.MsgSeqNumber < 1:
		return sequenceNumberError
	case d.Offset < 0:
		return offsetError
	}
	return 0
}

func checkHeaders(d *mqmd.Descriptor, data []byte) reason {
	if d.Offset > 0 {
		return 0 // a later segment begins anywhere
	}
	_, r := unwrap(d.Content, data)
	return r
}

func (qm *QueueManager) complete(opened *queue, d *mqmd.Descriptor) {
	if d.MsgID == (mqmd.ID{}) {
		d.MsgID = qm.newID()
	}
	if d.Persistence == 2 {
		d.Persistence = 0
		if opened.Persistent {
			d.Persistence = 1
		}
	}
	d.Priority, d.BackoutCount = max(d.Priority, 0), 0
	d.CCSID, d.ReplyToQMgr = cmp.Or(d.CCSID, 819), cmp.Or(d.ReplyToQMgr, qm.Name)
}

func (qm *QueueManager) newID() mqmd.ID {
	qm.serial++
	return mqmd.ID(binary.BigEndian.AppendUint64(fmt.Appendf(nil, "AMQ %-12.12s", qm.Name), 0xC0DE<<48|qm.serial))
}

func setIdentityOf(d *mqmd.Descriptor, user string) {
	d.UserIdentifier, d.AccountingToken, d.ApplIdentityData = user, [32]byte{3, '4', '9', '6', 31: 6}, ""
}

func setOriginOf(d *mqmd.Descriptor, applType int32, applName string) {
	d.PutApplType, d.PutApplName, d.ApplOriginData = applType, applName, ""
	d.PutDate, d.PutTime = mqmd.Stamp(time.Now())
}

const (
	applTypeUnix         = 6
	applTypeQueueManager = 7
)

// transmit puts an MQXQH before the data, and returns the outer descriptor.
func (qm *QueueManager) transmit(to route, inner mqmd.Descriptor, data []byte) (mqmd.Descriptor, []byte) {
	w, own := mqmd.Writer{}, mqmd.Content{Encoding: 546, CCSID: 819, Format: mqmd.FormatTransmission}
	if qm.options.Mainframe {
		w.Layout, own.Encoding, own.CCSID = mqmd.Layout{BigEndian: true, Charset: charset.IBM500}, 785, 500
	}
	outer := inner
	outer.Content, outer.Group, outer.Report = own, mqmd.NoGroup, inner.Report&^0x3FF00
	outer.MsgID, outer.CorrelID = qm.newID(), inner.MsgID
	setOriginOf(&outer, applTypeQueueManager, qm.Name)

	w.Text("XQH", 4)
	w.Int(1)
	w.Text(to.remoteName, 48)
	w.Text(to.remoteManager, 48)
	var extension []byte
	if inner.Group != mqmd.NoGroup {
		extension = (&mqmd.Extension{Content: inner.Content, Group: inner.Group}).Append(nil, w.Layout)
		inner.Content, inner.Format = own, mqmd.FormatExtension
	}
	return outer, append(append(inner.Append(w.Data, w.Layout, 1), extension...), data...)
}

// publish makes a put final.
func (qm *QueueManager) publish(m *stored) {
	m.hidden = false
	m.queue.wake()
	qm.report(m, ReportCOA, FeedbackCOA)
}

// consume makes a get final.
func (qm *QueueManager) consume(m *stored) {
	m.remove()
	qm.report(m, ReportCOD, FeedbackCOD)
}

// report issues the report of one kind, if m asks for it. The two bits above the
// kind's own ask for 100 bytes of data, and for all.
func (qm *QueueManager) report(m *stored, kind, feedback int32) {
	if m.Report&kind == 0 {
		return
	}
	d := answering(&m.Descriptor)
	d.MsgType, d.Feedback, d.Content = mqmd.TypeReport, feedback, m.Content
	d.UserIdentifier, d.ApplIdentityData = m.UserIdentifier, m.ApplIdentityData
	setOriginOf(&d, applTypeQueueManager, qm.Name)
	original, _ := unwrap(m.Content, m.data)
	size := len(m.data) - len(original.Body) // headers always come along
	switch {
	case m.Report&(kind<<2) != 0:
		size = len(m.data)
	case m.Report&(kind<<1) != 0:
		size = min(size+100, len(m.data))
	}
	// A real queue manager dead-letters a report that it cannot deliver.
	_ = qm.putNow(m.ReplyToQ, m.ReplyToQMgr, &d, m.data[:size])
}

// answering returns the descriptor of a reply or report, with the ids that the
// original's options ask for.
func answering(original *mqmd.Descriptor) mqmd.Descriptor {
	d := mqmd.New()
	d.MsgType, d.Priority, d.Persistence, d.CorrelID = mqmd.TypeReply, original.Priority, original.Persistence, original.MsgID
	if original.Report&ReportPassMsgID != 0 {
		d.MsgID = original.MsgID
	}
	if original.Report&ReportPassCorrelID != 0 {
		d.CorrelID = original.CorrelID
	}
	return d
}

func (qm *QueueManager) putNow(name, manager string, d *mqmd.Descriptor, data []byte) reason {
	to, r := qm.resolve(name, manager)
	if r != 0 {
		return r
	}
	m, r := qm.accept(to, d, data)
	if r == 0 {
		qm.publish(m)
	}
	return r
}

// find returns the first available message that is wanted, discarding the expired. It begins at a cursor, if that is still queued.
func (qm *QueueManager) find(q *queue, cursor *stored, wanted func(*stored) bool) *stored {
	e := q.messages.Front()
	if cursor != nil && cursor.element.Prev() != nil {
		e = cursor.element
	}
	for e != nil {
		m := messageAt(e)
		e = e.Next()
		switch {
		case m.hidden:
		case !m.deadline.IsZero() && time.Now().After(m.deadline):
			m.remove()
			qm.report(m, ReportExpiration, FeedbackExpiration)
		case wanted(m):
			return m
		}
	}
	return nil
}
