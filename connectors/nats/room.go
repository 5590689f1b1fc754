package nats

import (
	"context"
	"math"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

// room is what a stream can take before it refuses a message, or discards one that nobody has read.
type room struct {
	messages, bytes int64
	reader          string // the consumer that has the most to read, on a stream that keeps its history
	measuredAt      time.Time
}

// roomValidFor bounds how long other writers go unnoticed in a stream that would not refuse.
const roomValidFor = time.Second

// evicts reports whether a stream would push an address's unread messages out to take new ones.
// A topic's or a caller's stream may: one slow subscriber must not hold up the others.
func evicts(config *jetstream.StreamConfig, a *address) bool {
	return config.Discard == jetstream.DiscardOld && (config.MaxMsgs > 0 || config.MaxBytes > 0) && !a.mayBePlain()
}

func (l *link) roomIn(ctx context.Context, info *jetstream.StreamInfo, a *address) (room, error) {
	r := room{messages: math.MaxInt64, bytes: math.MaxInt64, measuredAt: time.Now()}
	config, state := &info.Config, &info.State
	unread, bytes := state.Msgs, state.Bytes
	switch {
	case config.Discard == jetstream.DiscardNew:
	case !evicts(config, a):
		return r, nil
	case config.Retention == jetstream.LimitsPolicy && state.Msgs > 0:
		consumers, err := l.consumersOf(ctx, info, a)
		if err != nil && !connectors.NeedsOperator(err) {
			return r, err
		}
		unread = 0
		for _, c := range consumers {
			left := min(state.LastSeq+1-min(firstUnsettled(info, c), state.LastSeq+1), state.Msgs)
			counts := c.Config.Durable != "" && (a.Consumer == "" || a.Consumer == c.Name)
			if counts && c.NumPending+uint64(c.NumAckPending) > 0 && left > unread {
				unread, r.reader = left, c.Name
			}
		}
		bytes = uint64(float64(state.Bytes) * float64(unread) / float64(state.Msgs))
	}
	if config.MaxMsgs > 0 {
		r.messages = config.MaxMsgs - int64(unread)
	}
	if config.MaxBytes > 0 {
		r.bytes = config.MaxBytes - int64(bytes)
	}
	return r, nil
}

func (r *room) fit(round []*item) int {
	var bytes int64
	for n, it := range round {
		bytes += storedSize(it)
		if int64(n) >= r.messages || bytes > r.bytes {
			return n
		}
	}
	return len(round)
}

func (r *room) errFull(config *jetstream.StreamConfig) error {
	switch {
	case r.reader != "":
		return connectors.Mark(connectors.ErrFull, "stream %s is full, and would discard messages that consumer %s has not read", config.Name, r.reader)
	case config.Discard == jetstream.DiscardOld:
		return connectors.Mark(connectors.ErrFull, "stream %s is full, and would discard messages that nobody has read", config.Name)
	case r.messages <= 0:
		return connectors.Mark(connectors.ErrFull, "stream %s is full: maximum messages exceeded", config.Name)
	default:
		return connectors.Mark(connectors.ErrFull, "stream %s is full: maximum bytes exceeded", config.Name)
	}
}

// replacesBySubject reports whether a full stream may still take a message, in place of one with the same subject.
func replacesBySubject(config *jetstream.StreamConfig) bool {
	return config.MaxMsgsPerSubject > 0 && !config.DiscardNewPerSubject
}

// checkRoom fails only if not even an empty message would fit.
func (l *link) checkRoom(ctx context.Context, info *jetstream.StreamInfo, a *address) error {
	const smallestMessage = 17
	r, err := l.roomIn(ctx, info, a)
	if err == nil && (r.messages <= 0 || r.bytes < smallestMessage) && !replacesBySubject(&info.Config) {
		err = r.errFull(&info.Config)
	}
	return err
}

// fitting returns the messages at the front that the stream has room for, at least one. Sent
// beyond that, a later one could take the place that a consumer frees, or push out an older one.
func (k *sink) fitting(round []*item) ([]*item, error) {
	first := round[0]
	s, config := first.stream, &first.stream.config
	evicts := evicts(config, first.to)
	if config.DiscardNewPerSubject {
		round = round[:1]
	}
	if !evicts && (config.Discard != jetstream.DiscardNew || config.MaxMsgs <= 0 && config.MaxBytes <= 0) {
		return round, nil
	}
	if s.room.fit(round) < len(round) || evicts && time.Since(s.room.measuredAt) > roomValidFor {
		info, err := k.link.stream(k.life, config.Name)
		if err == nil {
			s.room, err = k.link.roomIn(k.life, info, first.to)
		}
		if err != nil || info.Config.MaxMsgs != config.MaxMsgs || info.Config.MaxBytes != config.MaxBytes {
			s.stale.Store(true)
		}
		if err != nil {
			return round[:1], err
		}
	}
	n := s.room.fit(round)
	s.room.messages -= int64(n)
	s.room.bytes -= sizeOf(round[:n])
	// A message that seems not to fit is still sent, for the stream to decide, unless the attempt does harm:
	// it would evict a message, reach a topic's plain subscribers, or reserve its id in a replicated stream.
	harmful := evicts || first.to.role == roleTopic || first.key != "" && config.Replicas > 1
	if n == 0 && harmful && !replacesBySubject(config) {
		return round[:1], s.room.errFull(config)
	}
	return round[:max(n, 1)], nil
}
