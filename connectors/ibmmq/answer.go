package ibmmq

import (
	"slices"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

// Fields of an Answer. They are stored with return addresses, and never put.
const (
	fieldReplyPersistent = mqmd.Prefix + "ReplyPersistent"
	fieldReplyJMS        = mqmd.Prefix + "ReplyJMS"
)

// expectedAnswer gives the ids that the sender's Report asks for, and the form that its
// own message had. correlationID is the one that was read from that message.
func (e *envelope) expectedAnswer(correlationID string) *connectors.Answer {
	answer := &connectors.Answer{CorrelationID: e.MsgID.String()}
	if e.Report&passMsgID != 0 {
		answer.ID = answer.CorrelationID
	}
	answer.Native.Add(mqmd.FieldMsgType, message.Int32(mqmd.TypeReply))
	answer.Native.Add(fieldReplyPersistent, message.Bool(e.Persistence == 1))
	expected, inFolder := e.MsgID, false
	if e.Report&passCorrelID != 0 {
		answer.CorrelationID, expected, inFolder = correlationID, e.CorrelID, e.jmsCorrelation() != ""
	}
	if slices.ContainsFunc(e.folders, func(f folder) bool { return f.name == "mcd" || f.name == "jms" }) {
		answer.Native.Add(fieldReplyJMS, message.Bool(true))
		if !inFolder && isJMSCorrelation(answer.CorrelationID) {
			answer.CorrelationID = expected.JMS() // the caller knows these bytes as no text
		}
	}
	return answer
}

// asCallerExpects applies those fields to a reply or report, and says whether its caller uses JMS.
func asCallerExpects(to *address, reply *message.Message) (_ *message.Message, jms bool) {
	m := *reply
	m.Native = slices.Clone(m.Native)
	if persistent, known := m.Native.Get(fieldReplyPersistent); known {
		m.Persistent = persistent.Bool()
	}
	if to.QueueManager != "" && to.Traits().Temporary {
		m.Persistent = false // the put would succeed, and the far channel would then dead-letter the reply
	}
	_, jms = m.Native.Get(fieldReplyJMS)
	m.Native.Delete(fieldReplyPersistent)
	m.Native.Delete(fieldReplyJMS)
	return &m, jms
}
