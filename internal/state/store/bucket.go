package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
)

// Bucket is a store's key-value bucket, and the client that reaches it.
type Bucket struct {
	jetstream.KeyValue
	JS jetstream.JetStream
}

// Subject returns the subject that a key is stored under.
func (b *Bucket) Subject(key string) string { return "$KV." + b.Bucket() + "." + key }

// Stream returns the stream behind the bucket.
func (b *Bucket) Stream(ctx context.Context) (jetstream.Stream, error) {
	return b.JS.Stream(ctx, "KV_"+b.Bucket())
}

// Erase removes a key. Unlike the bucket's own Delete, it leaves no marker behind.
func (b *Bucket) Erase(ctx context.Context, key string) error {
	stream, err := b.Stream(ctx)
	if err != nil {
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSubject(b.Subject(key)))
}

// Read returns a key's value and revision, which is 0 if the key is absent. On a
// cluster it may be stale, so only a write at that revision proves anything.
func (b *Bucket) Read(ctx context.Context, key string) ([]byte, uint64, error) {
	entry, err := b.Get(ctx, key)
	switch {
	case errors.Is(err, jetstream.ErrKeyNotFound):
		return nil, 0, nil
	case err != nil:
		return nil, 0, err
	default:
		return entry.Value(), entry.Revision(), nil
	}
}

// ErrConflict says that someone else wrote first.
var ErrConflict = errors.New("another instance wrote at the same time")

// Swap writes a key if it is still at the revision.
func (b *Bucket) Swap(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	revision, err := b.Update(ctx, key, value, revision)
	if hasCode(err, codeWrongSequence, codeWriteInFlight) {
		return 0, ErrConflict
	}
	return revision, err
}

// Read returns a key's value, or nil if it is absent. It makes no store where there is none yet.
func (s *Store) Read(ctx context.Context, key string) ([]byte, error) {
	if s.Untouched() {
		return nil, nil
	}
	kv, err := s.Bucket(ctx)
	if err != nil {
		return nil, err
	}
	value, revision, err := kv.Read(ctx, key)
	if revision == 0 {
		return nil, s.ResetOn(err)
	}
	return append([]byte{}, value...), nil // an empty value is not an absent one
}

// UpdateJSON stores as JSON what change makes of a key's value, unless that is the same.
// It calls change again if someone else wrote meanwhile.
func (s *Store) UpdateJSON(ctx context.Context, key string, change func([]byte) (any, error)) error {
	kv, err := s.Bucket(ctx)
	if err != nil {
		return err
	}
	for {
		old, revision, err := kv.Read(ctx, key)
		if err != nil {
			return s.ResetOn(err)
		}
		value, err := change(old)
		if err != nil {
			return err
		}
		data, err := json.Marshal(value)
		if err == nil && !bytes.Equal(data, old) {
			_, err = kv.Swap(ctx, key, data, revision)
		}
		if !errors.Is(err, ErrConflict) {
			return s.ResetOn(err)
		}
	}
}
