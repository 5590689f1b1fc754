package msmq

import (
	"bytes"
	"crypto/sha256"
	"strings"
	"unicode/utf16"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

const maxNeutralPriority = 9

// The two scales are rounded to each other, so MSMQ's default of 3 is AMQP's of 4.
func nativePriority(neutral uint8) uint8 {
	return (min(neutral, maxNeutralPriority)*srmp.MaxPriority + maxNeutralPriority/2) / maxNeutralPriority
}

func neutralPriority(native uint8) uint8 {
	return (native*maxNeutralPriority + srmp.MaxPriority/2) / srmp.MaxPriority
}

// bridgeMark ends every GUID that the bridge makes up, so that it knows one again
// in a reply with nothing stored.
const bridgeMark = "qbrg"

func marked(guid uuid.UUID) uuid.UUID {
	copy(guid[len(guid)-len(bridgeMark):], bridgeMark)
	return guid
}

// isBridgeGenerated reports whether a correlation id is an id that the bridge gave a message
// on its way to Windows, or its digest of one. Neither means anything to the caller.
func isBridgeGenerated(correlationID string) bool {
	id, err := srmp.ParseID(correlationID)
	return err == nil && id.Source == marked(id.Source)
}

// nativeCorrelation keeps MSMQ's own ids and short text exactly. Anything else
// becomes a digest, so that ids that begin alike stay distinct.
func nativeCorrelation(text string) (native [20]byte) {
	copy(native[:], text)
	if neutralCorrelation(native) == text {
		return native
	}
	if id, err := srmp.ParseID(text); err == nil {
		return id.Bytes()
	}
	sum := sha256.Sum256([]byte(text))
	id := srmp.IDFromBytes([20]byte(sum[:]))
	id.Source = marked(id.Source)
	return id.Bytes()
}

func neutralCorrelation(native [20]byte) string {
	text := bytes.TrimRight(native[:], "\x00")
	if bytes.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return srmp.IDFromBytes(native).String()
	}
	return string(text)
}

// nativeLabel cuts a label to MSMQ's length, and replaces what XML cannot hold.
func nativeLabel(label string) string {
	units := 0
	return strings.Map(func(r rune) rune {
		units += utf16.RuneLen(r)
		if units > srmp.MaxLabel {
			return -1
		}
		return srmp.XMLRune(r)
	}, label)
}

// classOf returns the class that stands for a feedback, or ClassNormal for one
// that MSMQ does not know.
func classOf(feedback string) srmp.Class {
	switch feedback {
	case message.FeedbackArrival:
		return srmp.ClassReachedQueue
	case message.FeedbackReceived:
		return srmp.ClassReceived
	case message.FeedbackExpiry:
		return srmp.ClassReceiveTimeout
	case message.FeedbackFailure:
		return srmp.ClassDeleted
	default:
		return srmp.ClassNormal
	}
}

// feedbackOf returns "" for a class that is no acknowledgment's.
func feedbackOf(class srmp.Class) string {
	switch {
	case class == srmp.ClassReachedQueue:
		return message.FeedbackArrival
	case class == srmp.ClassReceived:
		return message.FeedbackReceived
	case class == srmp.ClassReceiveTimeout, class == srmp.ClassReachQueueTimeout, class == srmp.ClassTimeoutAtSender:
		return message.FeedbackExpiry
	case class.Negative():
		return message.FeedbackFailure
	default:
		return ""
	}
}

// chooseClass returns only classes that MSMQ accepts over HTTP: it drops a message
// of any other, and answers 200 all the same.
func chooseClass(m *message.Message) srmp.Class {
	class := classOf(m.Headers.Text(message.HeaderFeedback))
	v, _ := m.Native.Get(fieldClass)
	if own := srmp.Class(v.Uint()); class == srmp.ClassDeleted && (own == srmp.ClassQueueDeleted || own == srmp.ClassQueuePurged) {
		return own
	}
	return class
}
