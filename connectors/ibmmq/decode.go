package ibmmq

import (
	"errors"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/header"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

// A letter is a message whose headers are being taken off. Its Content describes
// the data that is left.
type letter struct {
	mqmd.Descriptor
	data    []byte
	folders []folder

	transmitted, parked         bool
	remoteQName, remoteQMgrName string
}

// open takes off headers in whatever order they come, up to one that it cannot read.
func (l *letter) open(from *address) (err error) {
	for err == nil {
		switch {
		case l.Format == mqmd.FormatTransmission && !l.transmitted:
			err = l.openTransmission()
		case l.Format == mqmd.FormatDead && !l.parked && from.role == roleDead:
			err = l.openDeadLetter()
		case l.hasProperties():
			err = l.openProperties()
		case from.role == roleTransmission && !l.transmitted:
			return errors.New("the message is on a transmission queue, but has no MQXQH")
		default:
			return nil
		}
	}
	return err
}

// hasProperties leaves a segment as it is, since the offsets of the others count
// its every byte. A report keeps its original's Format even with none of the data.
func (l *letter) hasProperties() bool {
	return l.Format == mqmd.FormatRFH2 && !l.IsSegment() && (l.MsgType != mqmd.TypeReport || len(l.data) > 0)
}

func (l *letter) openTransmission() error {
	h, rest, err := header.ParseTransmission(l.data, l.CCSID)
	if err != nil {
		return err
	}
	// The outer descriptor is the queue manager's own, and knows only these better.
	h.Descriptor.Expiry, h.Descriptor.BackoutCount = l.Expiry, l.BackoutCount
	l.Descriptor, l.data = h.Descriptor, rest
	l.transmitted, l.remoteQName, l.remoteQMgrName = true, h.RemoteQName, h.RemoteQMgrName
	return nil
}

func (l *letter) openDeadLetter() error {
	h, rest, err := header.ParseDeadLetter(l.data, l.CCSID)
	if err == nil {
		l.Content, l.data, l.parked = h.Content, rest, true
	}
	return err
}

func (l *letter) openProperties() error {
	h, rest, err := header.ParseRFH2(l.data, l.CCSID)
	if err != nil {
		return err
	}
	folders, err := parseFolders(h.Folders)
	if err == nil {
		l.Content, l.data, l.folders = h.Content, rest, append(l.folders, folders...)
	}
	return err
}

// decode turns what MQGET returned into a Delivery. Headers that cannot be read stay
// in the body, so that the message is parked whole.
func decode(from *address, d *mqmd.Descriptor, data []byte, now time.Time) connectors.Delivery {
	l := letter{Descriptor: *d, data: data}
	fault := l.open(from)
	m := &message.Message{Properties: l.Properties(now), Native: l.Native(), Body: l.data}
	m.ReplyTo = mqmd.JoinName(l.ReplyToQ, from.settings.remote(l.ReplyToQMgr))
	m.Arrival = message.Fields{
		{Name: fieldQueue, Value: message.String(from.Queue)}, {Name: fieldBackoutCount, Value: message.Int32(l.BackoutCount)},
	}
	extension := readFolders(m, l.folders, &l.Descriptor)
	delivery := connectors.Delivery{Message: m, Fault: fault}
	if l.transmitted {
		m.Arrival.Add(fieldRemoteQName, message.String(l.remoteQName))
		m.Arrival.Add(fieldRemoteQMgrName, message.String(l.remoteQMgrName))
		delivery.AddressedTo = []string{mqmd.JoinName(l.remoteQName, l.remoteQMgrName), l.remoteQName}
	}
	if m.ReplyTo != "" {
		delivery.Answer, delivery.Reports = expectedAnswer(l.Report, &m.Properties), reportsOwed(l.Report, m.ReplyTo, l.transmitted)
		if !m.Persistent && from.settings.remote(l.ReplyToQMgr) != "" {
			delivery.Answer.Native.Add(fieldVolatileReply, message.Bool(true))
		}
	}
	if _, stated := m.Headers.Get(message.HeaderFeedback); l.MsgType == mqmd.TypeReport && !stated {
		m.Headers.Add(message.HeaderFeedback, message.String(feedbackText(l.Feedback)))
	}
	message.Unpack(m, extension)
	return delivery
}
