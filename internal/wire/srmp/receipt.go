package srmp

import "time"

// Acknowledge makes m the acknowledgment, of the given class, of the message original.
func (m *Message) Acknowledge(original ID, class Class, at time.Time) {
	m.Class, m.Correlation = class, original.Bytes()
	receipt := &Receipt{For: original, At: at, Negative: class.Negative()}
	if class == ClassReachedQueue {
		m.DeliveryReceipt = receipt
	} else {
		m.CommitmentReceipt = receipt
	}
}

// NewStreamReceipt returns the message that confirms a stream up to last. It is
// addressed to the URL to, and comes from the queue at the URL from.
func NewStreamReceipt(to, from string, stream StreamID, last uint32) *Message {
	return &Message{
		To: to, ResponseQueue: from, Label: OrderAckLabel, Class: ClassOrderAck,
		StreamReceipt: &StreamReceipt{ID: stream, Last: last},
	}
}

// FirstStreamNumber numbers a sender's first stream as Windows does, by the time.
func FirstStreamNumber(now time.Time) uint64 { return uint64(now.Unix())<<32 | 1 }
