package msmq

import (
	"errors"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
)

// A destination is a queue that is open for sending. It does not change, but is opened anew from time to time.
//
// MQSendMessage succeeds for a message that its queue will drop. So a local queue's properties are checked beforehand.
type destination struct {
	name   queueName
	queue  *mqrt.Queue
	opened time.Time

	described  bool // properties are known
	local      bool // and it is on this computer
	properties mqrt.QueueProperties
}

// destinationLife is for how long a sink believes a queue's properties.
const destinationLife = 10 * time.Second

func openDestination(name queueName) (*destination, error) {
	queue, err := openQueue(name, mqrt.ForSend, rightSend)
	if err != nil {
		return nil, err
	}
	d := &destination{name: name, queue: queue, opened: time.Now()}
	switch properties, local, err := propertiesOf(name); {
	case err == nil:
		d.described, d.local, d.properties = true, local, properties
	case errors.Is(err, errElsewhere), errors.Is(err, connectors.ErrDenied), errors.Is(err, connectors.ErrUnavailable):
		// It is treated as a queue on another computer.
	default:
		queue.Close()
		return nil, err
	}
	return d, nil
}

// isTransactional goes by the best evidence: the queue's properties, a refusal, and last the guess.
func (s *nativeSystem) isTransactional(d *destination, guess bool) bool {
	if d.described {
		return d.properties.Transactional
	}
	if transactional, known := s.cachedTransactional(d.name); known {
		return transactional
	}
	return guess
}

// wouldDrop says why a queue would drop all that the bridge sends, or break the promise of its address.
func wouldDrop(to *address, properties *mqrt.QueueProperties, transactional bool) error {
	switch {
	case properties.NeedsSignature:
		return connectors.Mark(connectors.ErrDenied, "%s takes only signed messages, and the bridge signs none: clear Authenticated in the queue's properties", to)
	case properties.NeedsEncryption:
		return connectors.Mark(connectors.ErrDenied, "%s takes only encrypted messages, and the bridge encrypts none: set the queue's privacy level to Optional", to)
	case to.Transactional && !transactional:
		return connectors.Mark(connectors.ErrUnreadable, "%s is not transactional, though its address says so: remove transactional: true, or make the queue anew", to)
	default:
		return nil
	}
}

// packetSize is no less than what a message takes of a quota.
func packetSize(m *mqmsg.Message) int64 {
	const headers = 768
	return int64(headers + len(m.Body) + len(m.Extension) + 2*(len(m.Label)+len(m.ResponseQueue)+len(m.AdminQueue)))
}

// fitting returns how many of the first messages a local queue's quota has room for, and an error for the next.
// If another sender takes that room first, they come back as dead letters.
func (d *destination) fitting(run []*posting) (int, error) {
	if !d.local || d.properties.Quota == 0 {
		return len(run), nil
	}
	usage, err := mqrt.UsageOf(d.name.formatName)
	if mqrt.CodeOf(err) == mqrt.AccessDenied {
		return len(run), nil
	} else if err != nil {
		return 0, explainOutage(err, "measure "+d.name.String())
	}
	used := usage.Bytes
	for i, p := range run {
		used += packetSize(p.message)
		if used > d.properties.Quota {
			return i, connectors.Mark(connectors.ErrFull, "the quota of %s, %d KB, has no room for the next message: consume from the queue, or run Get-MsmqQueue -Name %s | Set-MsmqQueue -QueueQuota KB",
				d.name, d.properties.Quota/1024, quoted(d.name.bare()))
		}
	}
	return len(run), nil
}
