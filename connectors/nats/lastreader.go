package nats

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

const lastReaderVersion = 1

// lastReader names the consumer that has a stand-in's position in a stream that keeps its history. An edit of
// the address's subject or consumer leads to a new one, which must not pass over the backlog. It is stored as JSON.
type lastReader struct {
	Version       int       `json:"version"`
	StreamCreated time.Time `json:"stream_created"`
	Consumer      string    `json:"consumer"`
}

func lastReaderKey(a *address) string { return "reader " + a.queue }

// lastReaders returns nil where no record is kept.
func (s *system) lastReaders(stream *jetstream.StreamInfo, a *address) connectors.Store {
	if a.role != roleQueue || a.use != connectors.UseStandIn || stream.Config.Retention == jetstream.WorkQueuePolicy {
		return nil
	}
	return cmp.Or(s.env.SharedStore, s.env.Store)
}

// loadLastReader returns the consumer's name, or "" if none is known on this stream.
func (s *system) loadLastReader(ctx context.Context, stream *jetstream.StreamInfo, a *address) (string, error) {
	store := s.lastReaders(stream, a)
	if store == nil {
		return "", nil
	}
	var saved lastReader
	switch data, err := store.Get(ctx, lastReaderKey(a)); {
	case err != nil:
		return "", fmt.Errorf("cannot read from the state which consumer has last read %s: %w", a.Subject, err)
	case data != nil && (json.Unmarshal(data, &saved) != nil || saved.Version != lastReaderVersion):
		return "", fmt.Errorf("the state's record of which consumer has last read %s is damaged, or from a later release", a.Subject)
	case !saved.StreamCreated.Equal(stream.Created):
		return "", nil
	}
	return saved.Consumer, nil
}

// noteProvisionedReader is for a pipe that may never open, while its home is down. A named consumer replaces
// another only once the pipe has opened, since an application may be reading through it.
func (s *system) noteProvisionedReader(ctx context.Context, stream *jetstream.StreamInfo, a *address) {
	if a.Consumer != "" {
		if saved, err := s.loadLastReader(ctx, stream, a); saved != "" || err != nil {
			return
		}
	}
	s.saveLastReader(ctx, stream, a)
}

// saveLastReader is called once the address's consumer exists. It only warns of a failure, since the pipe can run without the record.
func (s *system) saveLastReader(ctx context.Context, stream *jetstream.StreamInfo, a *address) {
	store, name := s.lastReaders(stream, a), s.positionName(a)
	if store == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	saved, err := s.loadLastReader(ctx, stream, a)
	if err == nil && saved != name {
		data, _ := json.Marshal(lastReader{lastReaderVersion, stream.Created, name}) // it has only text and a server's time
		err = store.Put(ctx, lastReaderKey(a), data)
	}
	if err != nil {
		s.env.Log.Warn("cannot record in the state which consumer reads a subject", "subject", a.Subject, "error", err)
	} else if saved != "" && saved != name {
		if err := s.deleteIfReplaced(ctx, stream, saved, name); err != nil {
			s.env.Log.Warn("the bridge's consumer from before an edit may be left", "stream", stream.Config.Name, "consumer", saved, "error", err)
		}
	}
}

// deleteIfReplaced deletes a consumer of the bridge's whose successor stands at the same place, and takes all that it
// does. It would keep an interest stream from emptying, and repeat what has crossed since if the edit were undone.
func (s *system) deleteIfReplaced(ctx context.Context, stream *jetstream.StreamInfo, name, successor string) error {
	l, err := s.link(ctx, readConn)
	if err != nil {
		return err
	}
	old, err := l.consumer(ctx, stream.Config.Name, name)
	if old == nil || !s.isOwnConsumer(old, &stream.Config) || hasActiveReader(old) {
		return err
	}
	next, err := l.consumer(ctx, stream.Config.Name, successor)
	if next == nil || next.NumAckPending > 0 && next.AckFloor.Consumer == 0 { // its floor may lie before its start
		return err
	}
	filter, wider := cmp.Or(old.Config.FilterSubject, ">"), explicitFilters(&next.Config)
	from, to := firstUnsettled(stream, old), firstUnsettled(stream, next)
	if to < from || len(wider) > 0 && !anyCovers(wider, filter) {
		return nil
	}
	if first, err := l.get(ctx, stream.Config.Name, from, filter); err != nil || first != nil && first.Sequence < to {
		return err
	}
	return l.deleteConsumer(ctx, stream.Config.Name, name)
}

// resumeAfterLastReader has a new consumer go on from the one that the queue had before an edit, and reports whether it does.
// With start: all, the history of a subject that the other did not take must still cross.
func (s *system) resumeAfterLastReader(ctx context.Context, stream *jetstream.StreamInfo, a *address, config *jetstream.ConsumerConfig) (bool, error) {
	name, err := s.loadLastReader(ctx, stream, a)
	if name == "" || name == config.Name {
		return false, err
	}
	l, err := s.link(ctx, readConn)
	if err != nil {
		return false, err
	}
	last, err := l.consumer(ctx, stream.Config.Name, name)
	if last == nil {
		return false, err
	}
	switch filters := filtersOf(last, &stream.Config); {
	case !anyOverlaps(filters, a.filter()), a.Start == startAll && !anyCovers(filters, a.filter()):
		return false, nil
	case unsettledBy(last) == 0: // its last delivery may be long ago, and other subjects' messages since then are not new
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, max(stream.State.LastSeq, last.Delivered.Stream)+1
	default:
		resumeAfter(last, config)
	}
	return true, nil
}
