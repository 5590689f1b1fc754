package state

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/state/store"
)

// returnLog is the bridge.ReturnLog: a stream whose messages last as long as the
// longest reply_ttl that it has been asked for.
type returnLog struct {
	store  *store.Store
	opened atomic.Pointer[openLog]
}

type openLog struct {
	js     jetstream.JetStream
	stream jetstream.Stream
	maxAge time.Duration
}

func (l *returnLog) open(ctx context.Context, keep time.Duration) (*openLog, error) {
	if o := l.opened.Load(); o != nil && o.maxAge >= keep {
		return o, nil
	}
	js, stream, err := l.store.Stream(ctx, jetstream.StreamConfig{
		Name: l.store.Name("returns"), Subjects: []string{l.store.Subject("returns")}, MaxAge: keep,
	})
	if err != nil {
		return nil, err
	}
	config := stream.CachedInfo().Config
	if config.MaxAge < keep {
		config.MaxAge = keep
		if stream, err = js.UpdateStream(ctx, config); err != nil {
			return nil, err
		}
	}
	o := &openLog{js: js, stream: stream, maxAge: config.MaxAge}
	l.opened.Store(o)
	return o, nil
}

const shortestKeep = time.Second // JetStream refuses much less

func (l *returnLog) Append(ctx context.Context, record []byte, keep time.Duration) (uint64, error) {
	o, err := l.open(ctx, max(keep, shortestKeep))
	if err != nil {
		return 0, err
	}
	ack, err := o.js.Publish(ctx, l.store.Subject("returns"), record)
	if err != nil {
		return 0, l.failed(err)
	}
	return ack.Sequence, nil
}

func (l *returnLog) Read(ctx context.Context, position uint64) ([]byte, error) {
	if position == 0 {
		return nil, nil
	}
	o, err := l.open(ctx, shortestKeep)
	if err != nil {
		return nil, err
	}
	stored, err := o.stream.GetMsg(ctx, position)
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return nil, nil
	case err != nil:
		return nil, l.failed(err)
	default:
		return stored.Data, nil
	}
}

func (l *returnLog) failed(err error) error {
	if err != nil {
		l.opened.Store(nil)
	}
	return l.store.ResetOn(err)
}
