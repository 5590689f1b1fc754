package nats

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

// stream is what a sink knows of a destination.
type stream struct {
	config       jetstream.StreamConfig
	created      time.Time
	domain       string
	amongDomains bool // the stream or the connected server has one
	inCluster    bool // it is replicated in the connected server's own cluster
	ackPrefix    []byte

	stale  atomic.Bool // it has answered as if it had changed
	shared atomic.Bool // a stream in another domain has answered too
	silent atomic.Bool // a caller's, which has not confirmed in time

	// Only the work goroutine uses these.
	room            room
	mode            modeChooser
	warnedOfSharing bool
}

// target is what was found for an address.
type target struct {
	streams []*stream
	err     error // a caller's stream is unavailable
	foundAt time.Time
}

// targets finds the stream for each message. Only Probe and Send use it.
type targets struct {
	link  *link
	known map[string]*target // by subject

	last       *address
	lastTarget *target
	batchBegan time.Time
}

const (
	// A look-up that is older than this is repeated before it fails a message.
	targetValidFor = 500 * time.Millisecond
	// A plain subject is checked this often for a stream that has come to take it in.
	plainValidFor = 5 * time.Second
	// A caller's stream has this long to answer, since the replies to others wait meanwhile.
	callerTimeout = 3 * time.Second
	// Callers come and go, so only so many addresses are remembered.
	maxTargets = 4096
)

func (ts *targets) lookUp(ctx context.Context, a *address) (*target, error) {
	if a.role != roleCaller {
		t, _, err := ts.refresh(ctx, a)
		return t, err
	}
	limited, cancel := context.WithTimeout(ctx, callerTimeout)
	defer cancel()
	t, _, err := ts.refresh(limited, a)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		err = connectors.Mark(connectors.ErrUnavailable, "JetStream has not said within %s which stream takes in %s", callerTimeout, a.Subject)
	}
	if errors.Is(err, connectors.ErrUnavailable) {
		ts.known[a.Subject] = &target{err: err, foundAt: time.Now()}
	}
	return t, err
}

// refresh returns the address's target, and the present state of each of its streams.
func (ts *targets) refresh(ctx context.Context, a *address) (*target, []*jetstream.StreamInfo, error) {
	if ts.known == nil || len(ts.known) >= maxTargets {
		ts.known = map[string]*target{}
	}
	old := ts.known[a.Subject]
	delete(ts.known, a.Subject)
	ts.last = nil
	infos, err := ts.streamsOf(ctx, a, old)
	if err != nil {
		return nil, nil, err
	}
	l := ts.link
	t := &target{foundAt: time.Now()}
	for _, info := range infos {
		domain, err := l.domainOf(ctx, info.Config.Name)
		if err != nil {
			return nil, nil, err
		}
		fresh := &stream{
			config: info.Config, created: info.Created, mode: modeChooser{roundTrip: l.roundTrip},
			domain: domain, amongDomains: domain != "" || l.conn.ConnectedDomain() != "", ackPrefix: ackPrefixOf(info.Config.Name, domain),
			inCluster: info.Config.Replicas > 1 && info.Cluster != nil && info.Cluster.Name == l.conn.ConnectedClusterName(),
		}
		s := old.keep(fresh)
		if difference := differenceFrom(&info.Config, a); s == fresh && difference != "" {
			l.log.Warn(difference)
		}
		t.streams = append(t.streams, s)
	}
	ts.known[a.Subject] = t
	return t, infos, nil
}

// streamsOf first tries the stream that took in the whole address before, since a
// search by subject makes the server go through all its streams.
func (ts *targets) streamsOf(ctx context.Context, a *address, old *target) ([]*jetstream.StreamInfo, error) {
	if old != nil && len(old.streams) == 1 && anyCovers(old.streams[0].config.Subjects, a.filter()) {
		switch info, err := ts.link.stream(ctx, old.streams[0].config.Name); {
		case err == nil && anyCovers(info.Config.Subjects, a.filter()):
			return []*jetstream.StreamInfo{info}, nil
		case err != nil && !connectors.NeedsOperator(err):
			return nil, err
		}
	}
	return ts.link.streamsOf(ctx, a)
}

// keep returns t's entry for the stream, with what was learnt by using it, or fresh if the stream has changed.
func (t *target) keep(fresh *stream) *stream {
	if t != nil {
		for _, s := range t.streams {
			if !s.stale.Load() && s.created.Equal(fresh.created) && reflect.DeepEqual(s.config, fresh.config) {
				return s
			}
		}
	}
	return fresh
}

func (t *target) recentError() error {
	if t == nil || t.err == nil || time.Since(t.foundAt) > plainValidFor {
		return nil
	}
	return t.err
}

func (t *target) streamFor(subject string) *stream {
	for _, s := range t.streams {
		if anyCovers(s.config.Subjects, subject) {
			return s
		}
	}
	return nil
}

// probe returns the streams that take in any of the address.
func (ts *targets) probe(ctx context.Context, a *address) (streams []*stream, _ error) {
	if a.isPlain() || a.role == roleCaller && a.Stream == "" {
		return nil, nil
	}
	t, infos, err := ts.refresh(ctx, a)
	if err != nil {
		return nil, err
	}
	for _, s := range t.streams {
		if anyOverlaps(s.config.Subjects, a.filter()) {
			streams = append(streams, s)
		}
	}
	switch {
	case len(streams) == 0 && a.mayBePlain() && a.Stream == "":
		return nil, nil
	case len(streams) == 0:
		return nil, notTakenIn(a, a.filter())
	}
	if err := checkWritable(&streams[0].config); err != nil || len(infos) > 1 || !anyCovers(streams[0].config.Subjects, a.filter()) {
		return streams, err
	}
	return streams, ts.link.checkRoom(ctx, infos[0], a)
}

func notTakenIn(a *address, subject string) error {
	if a.Stream != "" {
		return connectors.Mark(connectors.ErrNoQueue, "stream %s does not take in the subject %s", a.Stream, subject)
	}
	return noStream(subject)
}

func checkWritable(config *jetstream.StreamConfig) error {
	switch {
	case config.Sealed:
		return connectors.Mark(connectors.ErrFull, "stream %s is sealed", config.Name)
	case config.NoAck:
		return connectors.Mark(connectors.ErrNoQueue, "stream %s confirms nothing (no_ack): address it with core: true", config.Name)
	default:
		return nil
	}
}

// find returns the stream that takes in a subject, or nil if it is to be published plainly.
//
// A request to a core subject is checked too: if a stream took it in, the stream's
// acknowledgment would go to the reply subject and pass for the answer.
func (ts *targets) find(ctx context.Context, a *address, subject string, isRequest bool) (_ *stream, err error) {
	if a.isPlain() && (!isRequest || !a.Core) {
		return nil, nil
	}
	t := ts.lastTarget
	if a != ts.last {
		t = ts.known[a.Subject]
	}
	if err := t.recentError(); err != nil {
		return nil, err
	}
	optional := a.Core || a.mayBePlain() && a.Stream == ""
	validFor := targetValidFor
	if optional {
		validFor = plainValidFor
	}
	// A caller may have made its stream just before it asked, and only a stream confirms.
	outdated := t != nil && a.role == roleCaller && t.foundAt.Before(ts.batchBegan)
	var s *stream
	if t != nil {
		s = t.streamFor(subject)
	}
	switch {
	case t == nil, s != nil && s.stale.Load(),
		s == nil && (outdated || time.Since(t.foundAt) > validFor || !optional && len(t.streams) == 0):
		if t, err = ts.lookUp(ctx, a); err != nil {
			return nil, err
		}
		s = t.streamFor(subject)
	}
	ts.last, ts.lastTarget = a, t
	switch {
	case optional && (s == nil || s.config.NoAck):
		return nil, nil
	case s == nil:
		return nil, notTakenIn(a, subject)
	}
	if err := checkWritable(&s.config); err != nil {
		s.stale.Store(true)
		return nil, err
	}
	return s, nil
}

// checkSize rejects a message that is too large. A limit that was read a while ago
// is read again first, since a dead letter is replayed after it has been raised.
func (ts *targets) checkSize(ctx context.Context, it *item) error {
	limit := ts.link.conn.MaxPayload()
	if int64(it.size) > limit {
		return tooLarge(it, limit, "the server's max_payload")
	}
	if it.stream == nil {
		return nil
	}
	// A dead letter must stay readable, and a leaf link carries no more than max_payload.
	if readable := limit - directOverhead - int64(len(it.subject)); it.to.role == roleDead && int64(it.size) > readable && ts.link.throughLeaf() {
		return tooLarge(it, readable, "the most that can be read back through a leaf node")
	}
	if size := it.size - len(it.body); size > maxHeaderBlock {
		return headersTooLarge(size)
	}
	if it.stream.checkSize(it) != nil && time.Since(ts.lastTarget.foundAt) > targetValidFor {
		t, err := ts.lookUp(ctx, it.to)
		if err != nil {
			return err
		}
		if s := t.streamFor(it.subject); s != nil {
			it.stream = s
		}
	}
	return it.stream.checkSize(it)
}

func (s *stream) checkSize(it *item) error {
	if limit := int64(s.config.MaxMsgSize); limit > 0 && int64(it.size) > limit {
		return tooLarge(it, limit, "max_msg_size of stream "+s.config.Name)
	}
	if limit := s.config.MaxBytes; limit > 0 && storedSize(it) > limit {
		return tooLarge(it, limit, "max_bytes of stream "+s.config.Name)
	}
	return nil
}

// storedSize is at least what a message counts against a stream's max_bytes.
func storedSize(it *item) int64 {
	const record = 34
	return int64(record + len(it.subject) + it.size)
}

func tooLarge(it *item, limit int64, setting string) error {
	size := fmt.Sprintf("%d bytes", it.size)
	if int64(len(it.body)) <= limit {
		size += " with its headers"
	}
	return connectors.Mark(connectors.ErrTooLarge, "the message is too large: %s, and %s is %d", size, setting, limit)
}

func headersTooLarge(size int) error {
	return connectors.Mark(connectors.ErrTooLarge, "the headers are too large: %d bytes, and a stream takes %d", size, maxHeaderBlock)
}
