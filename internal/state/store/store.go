// Package store opens the JetStream that holds the state, and names and creates its bucket and streams.
package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/nats"
)

const (
	layoutVersion = "1"
	versionKey    = "version"
)

// Store is one JetStream that holds state. It is safe for concurrent use.
type Store struct {
	System nats.JetStreamSystem
	Dir    string // "" unless it is embedded

	bridge string
	opened atomic.Pointer[Bucket]
}

// New returns a bridge's store on a system, without connecting to it.
func New(bridge, system string, settings nats.JetStreamSettings, log *slog.Logger) *Store {
	env := connectors.Env{Bridge: bridge, Instance: "state", System: system, Log: log.With("system", system)}
	return &Store{System: settings.OpenJetStream(env), bridge: KeyPart(bridge)}
}

// Untouched reports whether an embedded store has yet to be made. Reading should not make it.
func (s *Store) Untouched() bool {
	if s.Dir == "" {
		return false
	}
	_, err := os.Stat(s.Dir)
	return errors.Is(err, fs.ErrNotExist)
}

// Name names a stream or bucket.
func (s *Store) Name(what string) string { return strings.ReplaceAll(s.bridge, "=", "-") + "_" + what }

// Subject returns one of the state's subjects.
func (s *Store) Subject(words ...string) string {
	return s.bridge + ".state." + strings.Join(words, ".")
}

// Bucket returns the key-value bucket, creating it if need be, once it has seen that
// this release can read the layout.
func (s *Store) Bucket(ctx context.Context) (*Bucket, error) {
	if o := s.opened.Load(); o != nil {
		return o, nil
	}
	js, err := s.System.JetStream(ctx)
	if err != nil {
		return nil, err
	}
	kv, err := js.KeyValue(ctx, s.Name("state"))
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		kv, err = s.createBucket(ctx, js)
	}
	if err != nil {
		return nil, fmt.Errorf("bucket %s: %w", s.Name("state"), err)
	}
	if err := checkLayout(ctx, kv); err != nil {
		return nil, err
	}
	o := &Bucket{JS: js, KeyValue: kv}
	s.opened.Store(o)
	return o, nil
}

func (s *Store) createBucket(ctx context.Context, js jetstream.JetStream) (kv jetstream.KeyValue, err error) {
	const sizeIfRequired = 16 << 20 // ample for the owners of 10,000 queues
	create := func(maxBytes int64) error {
		return replicated(js, func(replicas int) (err error) {
			kv, err = js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: s.Name("state"), Replicas: replicas, MaxBytes: maxBytes})
			return err
		})
	}
	err = create(0)
	if !hasCode(err, codeMaxBytesRequired) {
		return kv, err
	}
	size, err := s.Share(ctx, sizeIfRequired, 16)
	if err == nil {
		err = fit(size, leastMaxBytes, create)
	}
	return kv, err
}

// Share returns bytes, or one of so many parts of all that the store can hold if that is less.
func (s *Store) Share(ctx context.Context, bytes, parts int64) (int64, error) {
	capacity, err := s.System.Capacity(ctx)
	if capacity > 0 {
		bytes = min(bytes, max(capacity/parts, leastMaxBytes))
	}
	return bytes, err
}

func checkLayout(ctx context.Context, kv jetstream.KeyValue) error {
	entry, err := kv.Get(ctx, versionKey)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		_, err = kv.Create(ctx, versionKey, []byte(layoutVersion))
		if !errors.Is(err, jetstream.ErrKeyExists) {
			return err
		}
		entry, err = kv.Get(ctx, versionKey)
	}
	if err != nil {
		return err
	}
	if version := string(entry.Value()); version != layoutVersion {
		return fmt.Errorf("its layout has version %q and this release reads version %s: run a later qbridge", version, layoutVersion)
	}
	return nil
}

// Opened returns the bucket if it is open, and otherwise nil.
func (s *Store) Opened() *Bucket { return s.opened.Load() }

// ResetOn returns err. If that is not nil, the next use opens the store anew, in case it was wiped.
func (s *Store) ResetOn(err error) error {
	if err != nil {
		s.opened.Store(nil)
	}
	return err
}

// KeyPart writes any bytes as one word of a key or subject.
func KeyPart(text string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		if c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '_' || c == '-' {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "=%02X", c)
		}
	}
	return b.String()
}
