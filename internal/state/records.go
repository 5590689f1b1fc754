package state

import (
	"context"
	"net/url"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/state/store"
)

// records is one system's connectors.Store.
type records struct {
	store  *store.Store
	system string
}

func (r *records) key(key string) string {
	return "records." + store.KeyPart(r.system) + ".k" + store.KeyPart(key)
}

func (r *records) Get(ctx context.Context, key string) ([]byte, error) {
	return r.store.Read(ctx, r.key(key))
}

func (r *records) Put(ctx context.Context, key string, value []byte) error {
	kv, err := r.store.Bucket(ctx)
	if err == nil {
		_, err = kv.Put(ctx, r.key(key), value)
	}
	return r.store.ResetOn(err)
}

func (r *records) Delete(ctx context.Context, key string) error {
	kv, err := r.store.Bucket(ctx)
	if err == nil {
		err = kv.Erase(ctx, r.key(key))
	}
	return r.store.ResetOn(err)
}

func (r *records) Keys(ctx context.Context, prefix string) ([]string, error) {
	kv, err := r.store.Bucket(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := kv.Stream(ctx)
	if err != nil {
		return nil, r.store.ResetOn(err)
	}
	start := kv.Subject(r.key(""))
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(strings.TrimSuffix(start, "k")+"*"))
	if err != nil {
		return nil, r.store.ResetOn(err)
	}
	var keys []string
	for subject := range info.State.Subjects {
		key, err := url.PathUnescape(strings.ReplaceAll(strings.TrimPrefix(subject, start), "=", "%"))
		if err == nil && strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
