package ibmmq

import (
	"errors"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/header"
	"github.com/qbridge/qbridge/internal/mqmd"
	"github.com/qbridge/qbridge/message"
)

// A letter is a message with its envelopes taken off.
type letter struct {
	mqmd.Descriptor
	data                        []byte
	transmitted                 bool
	remoteQName, remoteQMgrName string
}

// open takes off a transmission header, or the dead-letter queue's header. One that
// cannot be read stays on.
func (l *letter) open(from *address) error {
	switch {
	case l.Format == mqmd.FormatTransmission:
		h, rest, err := header.ParseTransmission(l.data, l.CCSID)
		if err != nil {
			return err
		}
		// The outer descriptor is the queue manager's own, and knows only these better.
		h.Descriptor.Expiry, h.Descriptor.BackoutCount = l.Expiry, l.BackoutCount
		*l = letter{h.Descriptor, rest, true, h.RemoteQName, h.RemoteQMgrName}
	case from.role == roleTransmission:
		return errors.New("the message is on a transmission queue, but has no MQXQH")
	case from.role == roleDead && l.Format == mqmd.FormatDead:
		h, rest, err := header.ParseDeadLetter(l.data, l.CCSID)
		if err != nil {
			return err
		}
		l.Content, l.data = h.Content, rest
	}
	return nil
}

// decode turns what MQGET returned into a Delivery. Headers that cannot be read stay
// in the body, so that the message is parked whole.
func decode(from *address, d *mqmd.Descriptor, data []byte, now time.Time) connectors.Delivery {
	l := letter{Descriptor: *d, data: data}
	fault := l.open(from)
	m, extension, err := l.read(now)
	if err != nil {
		m, fault = l.message(now), errors.Join(fault, err)
	}
	m.ReplyTo = mqmd.JoinName(l.ReplyToQ, from.settings.remote(l.ReplyToQMgr))
	m.Arrival = message.Fields{
		{Name: fieldQueue, Value: message.String(from.Queue)}, {Name: fieldBackoutCount, Value: message.Int32(l.BackoutCount)},
	}
	delivery := connectors.Delivery{Message: m, Fault: fault}
	if l.transmitted {
		m.Arrival.Add(fieldRemoteQName, message.String(l.remoteQName))
		m.Arrival.Add(fieldRemoteQMgrName, message.String(l.remoteQMgrName))
		delivery.AddressedTo = []string{mqmd.JoinName(l.remoteQName, l.remoteQMgrName), l.remoteQName}
	}
	if m.ReplyTo != "" {
		delivery.Answer, delivery.Reports = expectedAnswer(l.Report, &m.Properties), reportsOwed(l.Report, m.ReplyTo, l.transmitted)
	}
	if _, stated := m.Headers.Get(message.HeaderFeedback); l.MsgType == mqmd.TypeReport && !stated {
		m.Headers.Add(message.HeaderFeedback, message.String(feedbackText(l.Feedback)))
	}
	message.Unpack(m, extension)
	return delivery
}

func (l *letter) message(now time.Time) *message.Message {
	return &message.Message{Properties: l.Properties(now), Native: l.Native(), Body: l.data}
}

// read takes in any MQRFH2, and leaves l as it was.
func (l *letter) read(now time.Time) (m *message.Message, extension string, err error) {
	// A report keeps its original's Format even if it has none of the data.
	if l.Format != mqmd.FormatRFH2 || l.MsgType == mqmd.TypeReport && len(l.data) == 0 {
		return l.message(now), "", nil
	}
	h, body, err := header.ParseRFH2(l.data, l.CCSID)
	if err != nil {
		return nil, "", err
	}
	inner := *l
	inner.Content, inner.data = h.Content, body
	m = inner.message(now)
	extension, err = readFolders(m, h.Folders, &l.Descriptor)
	return m, extension, err
}
