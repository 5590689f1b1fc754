package state

import (
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// records is one system's connectors.Store.
type records struct {
	site   *site
	system string
}

func (r *records) key(key string) string { return "records." + keyPart(r.system) + ".k" + keyPart(key) }

func (r *records) Get(ctx context.Context, key string) ([]byte, error) {
	kv, err := r.site.bucket(ctx)
	if err != nil {
		return nil, err
	}
	entry, err := kv.Get(ctx, r.key(key))
	switch {
	case errors.Is(err, jetstream.ErrKeyNotFound):
		return nil, nil
	case err != nil:
		return nil, r.site.failed(err)
	default:
		return append([]byte{}, entry.Value()...), nil
	}
}

func (r *records) Put(ctx context.Context, key string, value []byte) error {
	kv, err := r.site.bucket(ctx)
	if err == nil {
		_, err = kv.Put(ctx, r.key(key), value)
	}
	return r.site.failed(err)
}

func (r *records) Delete(ctx context.Context, key string) error {
	kv, err := r.site.bucket(ctx)
	if err == nil {
		err = kv.erase(ctx, r.key(key))
	}
	return r.site.failed(err)
}

func (r *records) Keys(ctx context.Context, prefix string) ([]string, error) {
	kv, err := r.site.bucket(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := kv.stream(ctx)
	if err != nil {
		return nil, r.site.failed(err)
	}
	start := kv.subject(r.key(""))
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(strings.TrimSuffix(start, "k")+"*"))
	if err != nil {
		return nil, r.site.failed(err)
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

func (o *opened) subject(key string) string { return "$KV." + o.Bucket() + "." + key }

func (o *opened) stream(ctx context.Context) (jetstream.Stream, error) {
	return o.js.Stream(ctx, "KV_"+o.Bucket())
}

// erase removes a key. Unlike the bucket's own Delete, it leaves no marker behind.
func (o *opened) erase(ctx context.Context, key string) error {
	stream, err := o.stream(ctx)
	if err != nil {
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSubject(o.subject(key)))
}

// read returns a key's value and revision, which is 0 if the key is absent. On a
// cluster it may be stale, so only a write at that revision proves anything.
func (o *opened) read(ctx context.Context, key string) ([]byte, uint64, error) {
	entry, err := o.Get(ctx, key)
	switch {
	case errors.Is(err, jetstream.ErrKeyNotFound):
		return nil, 0, nil
	case err != nil:
		return nil, 0, err
	default:
		return entry.Value(), entry.Revision(), nil
	}
}

// errOutrun says that someone else wrote first.
var errOutrun = errors.New("another instance wrote at the same time")

// swap writes a key if it is still at the revision.
func (o *opened) swap(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	const wrongSequence, writeInFlight = 10071, 10164
	revision, err := o.Update(ctx, key, value, revision)
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && (refusal.ErrorCode == wrongSequence || refusal.ErrorCode == writeInFlight) {
		return 0, errOutrun
	}
	return revision, err
}
