package ibmmq

import (
	"cmp"
	"errors"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/header"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

// An envelope is a message whose headers are being taken off. Its Content describes
// the data that is left.
type envelope struct {
	mqmd.Descriptor
	data    []byte
	folders []folder

	transmitted, parked         bool
	remoteQName, remoteQMgrName string
}

// open takes off headers in whatever order they come, up to one that it cannot read.
func (e *envelope) open(from *address) (err error) {
	for err == nil {
		switch {
		case e.Format == mqmd.FormatTransmission && !e.transmitted:
			err = e.openTransmission()
		case e.Format == mqmd.FormatDead && !e.parked && from.role == roleDead:
			err = e.openDeadLetter()
		case e.hasProperties():
			err = e.openProperties()
		case from.role == roleTransmission && !e.transmitted:
			return errors.New("the message is on a transmission queue, but has no MQXQH")
		default:
			return nil
		}
	}
	return err
}

// hasProperties leaves a segment as it is, since the offsets of the others count
// its every byte. A report keeps its original's Format even with none of the data.
func (e *envelope) hasProperties() bool {
	return e.Format == mqmd.FormatRFH2 && !e.IsSegment() && (e.MsgType != mqmd.TypeReport || len(e.data) > 0)
}

func (e *envelope) openTransmission() error {
	h, rest, err := header.ParseTransmission(e.data, e.CCSID)
	if err != nil {
		return err
	}
	// The outer descriptor is the queue manager's own, and knows only these better.
	h.Descriptor.Expiry, h.Descriptor.BackoutCount = e.Expiry, e.BackoutCount
	e.Descriptor, e.data = h.Descriptor, rest
	e.transmitted, e.remoteQName, e.remoteQMgrName = true, h.RemoteQName, h.RemoteQMgrName
	return nil
}

func (e *envelope) openDeadLetter() error {
	h, rest, err := header.ParseDeadLetter(e.data, e.CCSID)
	if err == nil {
		e.Content, e.data, e.parked = h.Content, rest, true
	}
	return err
}

func (e *envelope) openProperties() error {
	h, rest, err := header.ParseRFH2(e.data, e.CCSID)
	if err != nil {
		return err
	}
	folders, err := parseFolders(h.Folders)
	if err == nil {
		e.Content, e.data, e.folders = h.Content, rest, append(e.folders, folders...)
	}
	return err
}

// jmsCorrelation returns the JMS folder's correlation id. If that disagrees with the
// descriptor, an application that knows no JMS has changed the descriptor, and there is none.
func (e *envelope) jmsCorrelation() string {
	for _, f := range e.folders {
		if id := f.properties.Text("Cid"); f.name == "jms" && isJMSCorrelation(id) && (mqmd.JMSID(id) == e.CorrelID || mqmd.CorrelID(id) == e.CorrelID) {
			return id
		}
	}
	return ""
}

// decode turns what MQGET returned into a Delivery. Headers that cannot be read stay
// in the body, so that the message is parked whole.
func decode(from *address, d *mqmd.Descriptor, data []byte, now time.Time) connectors.Delivery {
	e := envelope{Descriptor: *d, data: data}
	fault := e.open(from)
	m := &message.Message{Properties: e.Properties(now), Native: e.Native(), Body: e.data}
	m.ReplyTo = mqmd.JoinName(e.ReplyToQ, from.settings.remote(e.ReplyToQMgr))
	m.Arrival = message.Fields{
		{Name: fieldQueue, Value: message.String(from.Queue)}, {Name: fieldBackoutCount, Value: message.Int32(e.BackoutCount)},
	}
	m.CorrelationID = cmp.Or(e.jmsCorrelation(), m.CorrelationID)
	extension := readFolders(m, e.folders)
	delivery := connectors.Delivery{Message: m, Fault: fault}
	if e.transmitted {
		m.Arrival.Add(fieldRemoteQName, message.String(e.remoteQName))
		m.Arrival.Add(fieldRemoteQMgrName, message.String(e.remoteQMgrName))
		delivery.AddressedTo = []string{mqmd.JoinName(e.remoteQName, e.remoteQMgrName), e.remoteQName}
	}
	if m.ReplyTo != "" {
		delivery.Answer, delivery.Reports = e.expectedAnswer(m.CorrelationID), reportsOwed(e.Report, m.ReplyTo, e.transmitted)
	}
	if _, stated := m.Headers.Get(message.HeaderFeedback); e.MsgType == mqmd.TypeReport && !stated {
		m.Headers.Add(message.HeaderFeedback, message.String(feedbackText(e.Feedback)))
	}
	message.Unpack(m, extension)
	return delivery
}
