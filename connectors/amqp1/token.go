package amqp1

import (
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// readReply gives a token back as it was issued, whichever JMS client has returned it.
func (p product) readReply(d *connectors.Delivery) {
	if p.isActiveMQ() {
		// Each broker's own client shows a request's id with this before it, and a responder returns what it sees.
		d.Message.CorrelationID = strings.TrimPrefix(d.Message.CorrelationID, "ID:")
	}
	if p == artemis && forgetUUIDType(d.Message, fieldCorrelationIDType) {
		d.Answer = nil // it asked for that type
	}
}

// forgetUUIDType keeps the type of Outgoing.TokenAsUUID from passing to the caller's id, which will replace it.
func forgetUUIDType(m *message.Message, field string) bool {
	isUUID := m.Native.Text(field) == idUUID
	if isUUID {
		m.Native.Delete(field)
	}
	return isUUID
}

func isRepliesQueue(replyTo, bridge string) bool {
	rest, own := strings.CutPrefix(replyTo, bridge)
	return own && (rest == ".replies" || strings.HasPrefix(rest, ".replies.") || strings.HasPrefix(rest, ".local-replies."))
}
