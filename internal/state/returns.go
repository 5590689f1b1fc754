package state

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/state/store"
)

const (
	shortestKeep = time.Second // JetStream refuses much less

	// keepKey holds the longest time that any instance has asked the stream to keep records.
	keepKey = "returns_max_age"

	// The stream starts small, because a server reserves all of a stream's MaxBytes.
	firstReturnBytes = 16 << 20
)

// returnLog keeps return addresses in a stream, for the longest reply_ttl that it has been
// asked for. The stream never pushes one out: it grows to half of the store, and then refuses.
type returnLog struct {
	store    *store.Store
	opened   atomic.Pointer[openLog]
	changing sync.Mutex
	answers  answers
}

type openLog struct {
	js     jetstream.JetStream
	stream jetstream.Stream
	config jetstream.StreamConfig
}

func (l *returnLog) open(ctx context.Context, keep time.Duration) (*openLog, error) {
	if o := l.opened.Load(); o != nil && o.config.MaxAge >= keep {
		return o, nil
	}
	l.changing.Lock()
	defer l.changing.Unlock()
	o, err := l.load(ctx, keep)
	if err == nil && o.config.MaxAge < keep {
		o, err = l.update(ctx, keep, 0)
	}
	if err == nil {
		l.opened.Store(o)
	}
	return o, err
}

// load reads the stream's configuration, and creates the stream if it is missing.
func (l *returnLog) load(ctx context.Context, keep time.Duration) (*openLog, error) {
	size, err := l.store.Share(ctx, firstReturnBytes, 16)
	if err != nil {
		return nil, err
	}
	js, stream, err := l.store.Stream(ctx, jetstream.StreamConfig{
		Name: l.store.Name("returns"), Subjects: []string{l.store.Subject("returns")},
		MaxAge: keep, MaxBytes: size, Discard: jetstream.DiscardNew,
	})
	if err != nil {
		return nil, err
	}
	return &openLog{js: js, stream: stream, config: stream.CachedInfo().Config}, nil
}

// update raises the stream's limits. JetStream has no compare-and-set for them, so keepKey
// is written before and after, and an instance that was overtaken meanwhile goes round again.
func (l *returnLog) update(ctx context.Context, keep time.Duration, maxBytes int64) (*openLog, error) {
	for {
		o, err := l.updateOnce(ctx, &keep, &maxBytes)
		if !errors.Is(err, store.ErrConflict) {
			return o, err
		}
	}
}

func (l *returnLog) updateOnce(ctx context.Context, keep *time.Duration, maxBytes *int64) (*openLog, error) {
	kv, err := l.store.Bucket(ctx)
	if err != nil {
		return nil, err
	}
	value, revision, err := kv.Read(ctx, keepKey)
	if err != nil {
		return nil, err
	}
	o, err := l.load(ctx, *keep)
	if err != nil {
		return nil, err
	}
	asked, _ := time.ParseDuration(string(value))
	*keep, *maxBytes = max(*keep, asked, o.config.MaxAge), max(*maxBytes, o.config.MaxBytes)
	value = []byte(keep.String())
	if revision, err = kv.Swap(ctx, keepKey, value, revision); err != nil {
		return nil, err
	}
	config := o.config
	config.MaxAge = *keep
	if config.MaxBytes > 0 { // a stream with no limit keeps none
		config.MaxBytes = *maxBytes
	}
	if o.stream, err = store.Update(ctx, o.js, config, o.config.MaxBytes); err != nil {
		return nil, err
	}
	o.config = o.stream.CachedInfo().Config
	_, err = kv.Swap(ctx, keepKey, value, revision)
	return o, err
}

// grow doubles the MaxBytes of a stream that was found full.
func (l *returnLog) grow(ctx context.Context, full *openLog) (*openLog, error) {
	l.changing.Lock()
	defer l.changing.Unlock()
	size, err := l.store.Share(ctx, 2*full.config.MaxBytes, 2)
	if err != nil {
		return nil, err
	}
	o, err := l.update(ctx, full.config.MaxAge, size)
	if err != nil {
		return nil, err
	}
	if o.config.MaxBytes <= full.config.MaxBytes {
		return nil, fmt.Errorf("stream %s is full of return addresses, at %d bytes: give the state more room, or wait for them to reach their reply_ttl",
			o.config.Name, o.config.MaxBytes)
	}
	l.opened.Store(o)
	return o, nil
}

func (l *returnLog) Append(ctx context.Context, record []byte, keep time.Duration) (uint64, error) {
	o, err := l.open(ctx, max(keep, shortestKeep))
	for err == nil {
		ack, refusal := o.js.Publish(ctx, l.store.Subject("returns"), record)
		switch {
		case refusal == nil:
			return ack.Sequence, nil
		case store.StreamFull(refusal):
			o, err = l.grow(ctx, o)
		default:
			err = refusal
		}
	}
	return 0, l.failed(err)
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

func (l *returnLog) Span(ctx context.Context) (first, last uint64, err error) {
	stream, err := l.current(ctx)
	if stream == nil {
		return 0, 0, err
	}
	return stream.CachedInfo().State.FirstSeq, stream.CachedInfo().State.LastSeq, nil
}

func (l *returnLog) ScanAfter(ctx context.Context, position uint64, visit func(position uint64, data []byte) error) error {
	stream, err := l.current(ctx)
	if stream == nil {
		return err
	}
	return readStream(ctx, stream, "", position, visit)
}

// current returns the stream as it is now, or nil if there is none yet.
func (l *returnLog) current(ctx context.Context) (jetstream.Stream, error) {
	if l.store.Untouched() {
		return nil, nil
	}
	js, err := l.store.System.JetStream(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, l.store.Name("returns"))
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	return stream, l.failed(err)
}
