package msmq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

// A temporary queue is a few records in the store, which the request command
// shares with the running bridge: that one's listener takes the replies.
const (
	temporaryPrefix = "qbridge.temporary."
	temporaryLife   = 24 * time.Hour // of what a killed command leaves behind
	temporaryPoll   = 25 * time.Millisecond
)

func isTemporary(queue string) bool {
	return strings.HasPrefix(strings.ToLower(queue), temporaryPrefix)
}

// OpenTemporary implements connectors.Requester.
func (s *system) OpenTemporary(ctx context.Context) (connectors.Source, string, error) {
	if s.settings.Listen == "" {
		return nil, "", connectors.Mark(errors.ErrUnsupported, "replies from MSMQ come to the bridge's listener, and this system has no listen")
	}
	if s.env.Store == nil {
		return nil, "", errNoState
	}
	name := temporaryPrefix + strings.ToLower(rand.Text())
	t := &temporarySource{store: s.env.Store, key: keyTemporary + name, taken: map[string]bool{}}
	if err := t.store.Put(ctx, t.key, marshalRecord(newTemporaryRecord(nil))); err != nil {
		return nil, "", fmt.Errorf("make a temporary queue: %w", err)
	}
	return t, queueURL(s.settings.advertised, name), nil
}

func newTemporaryRecord(arrival []byte) *temporaryRecord {
	return &temporaryRecord{expiring{Until: time.Now().UTC().Add(temporaryLife)}, arrival}
}

// acceptTemporary drops a reply whose caller has gone: its sender would otherwise retry for days.
func (s *system) acceptTemporary(ctx context.Context, name string, a *arrival, m *srmp.Message) error {
	if s.env.Store == nil {
		return errNoState
	}
	key := keyTemporary + strings.ToLower(name)
	marker, err := s.env.Store.Get(ctx, key)
	if err == nil && marker != nil {
		place := fmt.Sprintf("%s/%020d-%d", key, a.At.UnixNano(), s.counter.Add(1))
		err = s.env.Store.Put(ctx, place, marshalRecord(newTemporaryRecord(a.marshal())))
	}
	if stream := m.Stream; err == nil && stream != nil && stream.ReceiptsTo != "" {
		s.receipts.send(srmp.NewStreamReceipt(stream.ReceiptsTo, m.To, stream.ID, stream.Current))
	}
	return err
}

type temporarySource struct {
	store connectors.Store
	key   string
	taken map[string]bool
}

func (t *temporarySource) Receive(ctx context.Context, _ connectors.Demand) ([]connectors.Delivery, error) {
	for {
		keys, err := t.store.Keys(ctx, t.key+"/")
		if err != nil {
			return nil, err
		}
		keys = slices.DeleteFunc(keys, func(key string) bool { return t.taken[key] })
		if len(keys) > 0 {
			var r temporaryRecord
			first := slices.Min(keys)
			if err := loadRecord(ctx, t.store, first, &r); err != nil {
				return nil, err
			}
			t.taken[first] = true
			d, _, _ := unspool(connectors.Delivery{Message: &message.Message{Body: r.Arrival}}, replyDialect)
			return []connectors.Delivery{d}, nil
		}
		if !wait.Sleep(ctx, temporaryPoll) {
			return nil, ctx.Err()
		}
	}
}

// Settle has nothing to do, since Close removes every reply.
func (*temporarySource) Settle(context.Context, int) error { return nil }

func (t *temporarySource) Close(ctx context.Context) error {
	keys, err := t.store.Keys(ctx, t.key)
	for _, key := range keys {
		err = errors.Join(err, t.store.Delete(ctx, key))
	}
	return err
}
