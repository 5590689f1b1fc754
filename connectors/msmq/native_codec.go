package msmq

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

// fieldReplyTransactional is a field of an Answer. A response queue is likely to be of the same sort as its request.
const fieldReplyTransactional = "msmq.reply_transactional"

// tokenNumber marks a message id whose GUID is a token in the form of Outgoing.TokenAsUUID. NServiceBus needs it below 2^31.
const tokenNumber = 0x71627267

// writeNative is writeMessage for a queue that turns out to be transactional or not. A request
// gets its token as the correlation id, and the response queue in replyTo.
func writeNative(out *connectors.Outgoing, transactional bool, replyTo string, now time.Time) (w *mqmsg.Message, carried string, err error) {
	to, m, adjusted := *out.To.(*address), *out.Message, *out
	to.Transactional, m.ReplyTo, adjusted.To, adjusted.Message = transactional, replyTo, &to, &m
	if _, isReply := m.Native.Get(fieldReplyTransactional); isReply {
		m.Native = slices.Clone(m.Native)
		m.Native.Delete(fieldReplyTransactional)
	}
	if token, err := uuid.Parse(out.TokenAsUUID); err == nil {
		m.ID = ""
		if to.role != roleCaller { // a reply keeps the correlation id that its caller waits for
			m.CorrelationID = srmp.ID{Source: token, Number: tokenNumber}.String()
		}
	}
	if w, carried, err = writeMessage(&adjusted, now, false); err != nil {
		return nil, "", err
	}
	if _, ok := parseFormatName(w.ResponseQueue); !ok {
		w.ResponseQueue = "" // Windows would refuse the message for it
	}
	return w, carried, nil
}

func previewNative(out *connectors.Outgoing, now time.Time) (connectors.Preview, error) {
	w, carried, err := writeNative(out, out.To.(*address).Transactional, out.Message.ReplyTo, now)
	if err != nil {
		return connectors.Preview{}, err
	}
	w.Destination, w.SentAt, w.DeadLetter = out.To.(*address).name.formatName, nativeTime(now), w.DeadLetter || w.Transactional
	return previewOf(out, w, carried, now), nil
}

// wholePrefix begins the extension property of a message that the bridge sends to itself, and which
// must lose nothing. The rest is the bridge's extension, with every property and header in it.
const (
	wholePrefix  = "qbridge-whole 1\n"
	fieldReplyTo = "msmq.reply_to" // no extension holds that property
)

var holdsNothing = message.Shape{
	Properties: func(message.Properties) message.Properties { return message.Properties{} },
	Header:     func(f message.Field) (message.Field, bool) { return f, false },
}

func writeWhole(original *message.Message, transactional bool) (*mqmsg.Message, error) {
	m := *original
	if m.ReplyTo != "" {
		m.Native = append(slices.Clip(m.Native), message.Field{Name: fieldReplyTo, Value: message.String(m.ReplyTo)})
	}
	packed, err := message.Pack(&m, &holdsNothing)
	if err != nil {
		return nil, connectors.Mark(connectors.ErrRejected, "%w", err)
	}
	if size := len(m.Body) + len(packed.Extension) + envelopeRoom; size > srmp.MaxSize {
		return nil, connectors.Mark(connectors.ErrTooLarge, "the message takes %d bytes with its properties, and MSMQ's limit is %d", size, srmp.MaxSize)
	}
	return &mqmsg.Message{
		Label: nativeLabel(m.Label), ExpiresAt: m.ExpiresAt, Recoverable: true, Transactional: transactional,
		Body: m.Body, Extension: []byte(wholePrefix + packed.Extension),
	}, nil
}

// readWhole returns nil for a message in any other form.
func readWhole(w *mqmsg.Message) *message.Message {
	extension, isWhole := bytes.CutPrefix(w.Extension, []byte(wholePrefix))
	if !isWhole {
		return nil
	}
	m := &message.Message{Body: w.Body}
	message.Unpack(m, string(extension))
	m.ReplyTo, m.ExpiresAt = m.Native.Text(fieldReplyTo), w.ExpiresAt
	m.Native.Delete(fieldReplyTo)
	return m
}

// readNative converts a message of the given address. Its Transactional must be set.
func readNative(stored *mqrt.Stored, from *address) connectors.Delivery {
	// Cloned computers give their messages the same ids, and lookup ids start again when MSMQ is installed anew.
	identity := fmt.Sprintf("%s/%x", stored.ID, stored.LookupID)
	if from.role == roleDead || from.role == roleReplies || from.role == roleReturned {
		if m := readWhole(&stored.Message); m != nil {
			return connectors.Delivery{Message: m, Identity: identity}
		}
	}
	d := readMessage(&stored.Message, from.readsAs(), stored.Arrived)
	d.Identity = identity
	if d.Answer != nil && stored.Transactional && d.Message.ReplyTo != "" {
		d.Answer.Native.Add(fieldReplyTransactional, message.Bool(true))
	}
	// Windows itself acknowledges the arrival in this queue, and the bridge's receiving.
	if d.Reports != nil {
		d.Reports.Arrival, d.Reports.Received = connectors.NoReport, connectors.NoReport
		if stored.Acknowledge&mqmsg.NegativeReceive == 0 || strings.HasSuffix(stored.AdminQueue, returnedSuffix+twinSuffix) {
			d.Reports = nil
		}
	}
	restoreToken(d.Message, from)
	return d
}

// restoreToken reverses what writeNative does to a request's ids, and finds the token in a reply that echoes it.
func restoreToken(m *message.Message, from *address) {
	if !strings.HasSuffix(m.CorrelationID, tokenEnding) {
		return
	}
	m.CorrelationID = strings.TrimSuffix(m.CorrelationID, tokenEnding)
	if from.role != roleReplies && m.ReplyTo != "" {
		m.ID = m.CorrelationID
	}
}

var tokenEnding = fmt.Sprint(`\`, tokenNumber)
