package kafka

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/connectors"
)

// Scan visits what the address's group has not read, one partition after another.
func (s *system) Scan(ctx context.Context, at connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	a := addressOf(at)
	t, err := s.topic(ctx, a.Topic, 0)
	if err != nil {
		return err
	}
	log, err := s.readerLog(ctx, a, t)
	if err != nil {
		return err
	}
	if a.Start == startNew && !a.isHome() && !isPlaced(log) {
		return nil
	}
	stable, err := s.edges(ctx, t, stableEnd, t.numbers(a)...)
	if err != nil {
		return err
	}
	var (
		stopped, kept bool
		failure       error
		spent         int64 // visit has removed all before this offset
	)
	for _, n := range t.numbers(a) {
		err := s.readRemaining(ctx, t, n, log.Partitions[n].Position(), stable[n], func(r *kgo.Record) bool {
			var verdict connectors.Verdict
			verdict, failure = visit(decode(r, t.id, a.role))
			kept = kept || failure != nil || verdict&connectors.Remove == 0
			if !kept {
				spent = r.Offset + 1
			}
			stopped = failure != nil || verdict&connectors.Stop != 0
			return !stopped
		})
		if err != nil {
			return err
		}
		if stopped {
			break
		}
	}
	// With more partitions, a tombstone could go before its letter.
	if a.role == roleDead && spent > 0 && len(t.partitions) == 1 {
		if err := s.trim(ctx, t, spent); err != nil { // their tombstones hide them anyway, so the login need not have that right
			s.env.Log.Debug("removed dead letters stay in their topic", "topic", t.name, "error", err)
		}
	}
	return failure
}

// readRemaining is read that passes over what is deleted meanwhile.
func (s *system) readRemaining(ctx context.Context, t *topic, partition int32, from, end int64, visit func(*kgo.Record) bool) error {
	for {
		err := s.read(ctx, t, partition, from, end, readCommitted, func(r *kgo.Record) bool {
			from = r.Offset + 1
			return visit(r)
		})
		if !errors.Is(err, kerr.OffsetOutOfRange) {
			return err
		}
		first, failure := s.edges(ctx, t, logStart, partition)
		if failure != nil || first[partition] <= from {
			return err
		}
		from = first[partition]
	}
}

// trim deletes the records before an offset.
func (s *system) trim(ctx context.Context, t *topic, before int64) error {
	admin, err := s.admin()
	if err != nil {
		return err
	}
	answers, err := admin.DeleteRecords(ctx, kadm.Offsets{t.name: {0: {Topic: t.name, At: before}}})
	return cmp.Or(err, answers.Error())
}

func (s *system) ReadLog(ctx context.Context, at connectors.Address, spans []connectors.Span, visit func(partition int, offset int64, d connectors.Delivery)) error {
	a := addressOf(at)
	t, err := s.topic(ctx, a.Topic, 0)
	if err != nil {
		return err
	}
	for n, span := range spans {
		err := s.read(ctx, t, int32(n), span.From, span.To, readCommitted, func(r *kgo.Record) bool {
			visit(n, r.Offset, decode(r, t.id, a.role))
			return true
		})
		if err != nil {
			return err
		}
	}
	return nil
}
