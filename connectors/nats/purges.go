package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// A purge leaves no trace in a stream or its consumers. So a no_ack stream records the requests to purge a stream or delete a
// message, and keeps the last for each stream. Only one stream of an account can have those subjects, so all bridges share it.
const (
	purgesStream  = "qbridge_purges"
	purgeRequest  = "$JS.API.STREAM.PURGE."
	deleteRequest = "$JS.API.STREAM.MSG.DELETE."
)

func (s *system) RecordPurges(ctx context.Context, dryRun bool) (connectors.Change, error) {
	l, err := s.link(ctx, readConn)
	if err != nil {
		return connectors.Change{}, err
	}
	if _, err := l.stream(ctx, purgesStream); !errors.Is(err, connectors.ErrNoQueue) {
		return connectors.Change{}, err
	}
	a := &address{Subject: purgeRequest + "*", Stream: purgesStream, role: rolePurges, settings: s.settings}
	if _, err := s.createStream(ctx, l, a, connectors.ProvisionOptions{DryRun: dryRun}); err != nil {
		return connectors.Change{}, err
	}
	return connectors.Change{Description: fmt.Sprintf("stream %s, which records purges for verify", purgesStream)}, nil
}

func configurePurges(config *jetstream.StreamConfig) {
	config.Subjects = []string{purgeRequest + "*", deleteRequest + "*"}
	config.Retention, config.Discard, config.MaxMsgsPerSubject = jetstream.LimitsPolicy, jetstream.DiscardOld, 1
	config.NoAck, config.DenyPurge, config.DenyDelete = true, true, true
	config.AllowAtomicPublish, config.AllowBatchPublish = false, false
	config.Metadata[metadataOwn] = "true"
}

// purgesOf returns since when purges are on record, and the last of one stream. Both are zero if the record cannot be read.
func (l *link) purgesOf(ctx context.Context, stream string) (since, last time.Time) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout) // the counters are of use without it
	defer cancel()
	record, err := l.stream(ctx, purgesStream)
	if err != nil {
		return time.Time{}, time.Time{}
	}
	if record.State.Msgs == 0 {
		return record.Created, time.Time{}
	}
	for _, request := range []string{purgeRequest, deleteRequest} {
		m, err := l.get(ctx, purgesStream, 1, request+stream)
		if err != nil {
			return time.Time{}, time.Time{}
		}
		if m != nil {
			last = wait.Latest(last, m.Time)
		}
	}
	if limit := record.Config.MaxBytes; limit > 0 && int64(record.State.Bytes) > limit/2 { // it may have discarded its oldest
		return record.State.FirstTime, last
	}
	return record.Created, last
}
