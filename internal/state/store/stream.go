package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// JetStream's error codes that the client library has no name for.
const (
	codeAccountFull      jetstream.ErrorCode = 10002
	codeNoPeers          jetstream.ErrorCode = 10005
	codeServerFull       jetstream.ErrorCode = 10023
	codeNoStorage        jetstream.ErrorCode = 10047
	codeWrongSequence    jetstream.ErrorCode = 10071
	codeNotClustered     jetstream.ErrorCode = 10074
	codeStoreFailed      jetstream.ErrorCode = 10077
	codeMaxBytesRequired jetstream.ErrorCode = 10113
	codeMaxBytesTooHigh  jetstream.ErrorCode = 10122
	codeWriteInFlight    jetstream.ErrorCode = 10164
)

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, refusal.ErrorCode)
}

// NoSpace reports whether the server or the account has too little room for a message, or for a stream's limit.
func NoSpace(err error) bool {
	return hasCode(err, codeAccountFull, codeServerFull, codeNoStorage, codeMaxBytesTooHigh) ||
		hasCode(err, codeNoPeers) && strings.Contains(err.Error(), "insufficient storage")
}

// StreamFull reports whether a stream refused a message because of its own MaxBytes.
func StreamFull(err error) bool {
	return hasCode(err, codeStoreFailed) && strings.Contains(err.Error(), "maximum bytes")
}

// Stream returns the stream of that name. A missing one is created as configured, with a
// lower MaxBytes if the server has no room for that.
func (s *Store) Stream(ctx context.Context, config jetstream.StreamConfig) (jetstream.JetStream, jetstream.Stream, error) {
	b, err := s.Bucket(ctx)
	if err != nil {
		return nil, nil, err
	}
	stream, err := b.JS.Stream(ctx, config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = fit(config.MaxBytes, leastMaxBytes, func(maxBytes int64) error {
			return replicated(b.JS, func(replicas int) (err error) {
				config.MaxBytes, config.Replicas = maxBytes, replicas
				stream, err = b.JS.CreateStream(ctx, config)
				return err
			})
		})
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // another pipe was first
		stream, err = b.JS.Stream(ctx, config.Name)
	}
	if err != nil {
		return nil, nil, s.ResetOn(fmt.Errorf("stream %s: %w", config.Name, err))
	}
	return b.JS, stream, nil
}

// Update changes a stream. Where the server has no room for its MaxBytes, the stream gets
// a lower one, but not below least.
func Update(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig, least int64) (stream jetstream.Stream, err error) {
	err = fit(config.MaxBytes, max(least, leastMaxBytes), func(maxBytes int64) (err error) {
		config.MaxBytes = maxBytes
		stream, err = js.UpdateStream(ctx, config)
		return err
	})
	return stream, err
}

const leastMaxBytes = 64 << 10

// fit halves a limit until there is room for it. A server does not say how much it has.
func fit(maxBytes, least int64, try func(maxBytes int64) error) error {
	for {
		if err := try(maxBytes); !NoSpace(err) || maxBytes <= least {
			return err
		}
		maxBytes = max(maxBytes/2, least)
	}
}

// replicated creates something on three servers where there is a cluster of them. It falls
// back to one if the cluster is too small, but not while a server is down or short of room.
func replicated(js jetstream.JetStream, create func(replicas int) error) error {
	if js.Conn().ConnectedClusterName() == "" {
		return create(1)
	}
	err := create(3)
	if hasCode(err, codeServerFull, codeNotClustered) || hasCode(err, codeNoPeers) && !NoSpace(err) && !strings.Contains(err.Error(), "offline") {
		return create(1)
	}
	return err
}
