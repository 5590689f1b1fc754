package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

// metadataOwn marks the streams that are the bridge's own, for Discover to pass over.
const metadataOwn = "qbridge.own"

// An account may demand max_bytes, and sets that much aside for the stream. So a stream whose
// address gives none takes a share of the account's storage, within these bounds.
const (
	accountShare                    = 16
	smallestMaxBytes, usualMaxBytes = 1 << 20, 256 << 20
)

func (s *system) createStream(ctx context.Context, l *link, a *address, options connectors.ProvisionOptions) (*jetstream.StreamInfo, error) {
	config := streamConfig(l, a, options)
	if options.DryRun {
		if config.MaxBytes == 0 && l.requiresMaxBytes(ctx, config.Replicas) {
			config.MaxBytes = l.shareOfAccount(ctx, &config)
		}
		return &jetstream.StreamInfo{Config: config}, nil
	}
	for {
		info, err := l.createStream(ctx, config)
		refusal, refused := errors.AsType[*jetstream.APIError](err)
		switch {
		case !refused, errors.Is(err, connectors.ErrUnavailable):
			return info, err
		case refusal.ErrorCode == jetstream.JSErrCodeStreamNameInUse:
			// Another instance was first, or another subject has the name.
			stream, err := l.streamOf(ctx, a)
			unique := uniqueNameFor(a.Subject)
			if !errors.Is(err, connectors.ErrNoQueue) || a.Stream != "" || config.Name == unique {
				return stream, err
			}
			config.Name = unique
		case refusal.ErrorCode == codeNoPeers && strings.Contains(refusal.Description, "offline"):
			return nil, connectors.Mark(connectors.ErrUnavailable, "cannot create stream %s while a server is down: %w", config.Name, err)
		case !l.adapt(ctx, &config, a, refusal):
			return nil, connectors.Mark(connectors.ErrNoQueue, "cannot create stream %s for %s: %w", config.Name, a.filter(), err)
		}
	}
}

// adapt changes a setting that was refused and that the address leaves open, or reports false.
// Through a leaf node, a refusal is the only way to learn what the hub's release and account allow.
func (l *link) adapt(ctx context.Context, config *jetstream.StreamConfig, a *address, refusal *jetstream.APIError) bool {
	switch {
	case hasCode(refusal, codeNoPeers, codeNotClustered) && a.Replicas == 0 && config.Replicas > 1:
		if refusal.ErrorCode == codeNoPeers {
			l.log.Warn("too few servers for three replicas: the stream gets one", "stream", config.Name)
		}
		config.Replicas = 1
	case hasCode(refusal, codeInvalidJSON) && config.AllowBatchPublish: // before release 2.14
		config.AllowBatchPublish = false
	case hasCode(refusal, codeInvalidJSON) && config.AllowAtomicPublish: // before release 2.12
		config.AllowAtomicPublish = false
	case hasCode(refusal, codeMaxBytesRequired) && config.MaxBytes == 0:
		config.MaxBytes = l.shareOfAccount(ctx, config)
	case hasCode(refusal, codeNoStorageLeft, codeNoMemoryLeft, codeMaxBytesTooLarge) && a.MaxBytes == 0 && config.MaxBytes > smallestMaxBytes:
		config.MaxBytes = max(config.MaxBytes/4, smallestMaxBytes)
	default:
		return false
	}
	return true
}

// requiresMaxBytes is false where the login may not ask.
func (l *link) requiresMaxBytes(ctx context.Context, replicas int) bool {
	account, err := l.account(ctx)
	return err == nil && tierOf(account, replicas).Limits.MaxBytesRequired
}

func (l *link) shareOfAccount(ctx context.Context, config *jetstream.StreamConfig) int64 {
	if config.Name == purgesStream {
		return smallestMaxBytes
	}
	account, err := l.account(ctx)
	if err != nil {
		return usualMaxBytes
	}
	limits := tierOf(account, config.Replicas).Limits
	total, each := limits.MaxStore, limits.StoreMaxStreamBytes
	if config.Storage == jetstream.MemoryStorage {
		total, each = limits.MaxMemory, limits.MemoryMaxStreamBytes
	}
	share := int64(usualMaxBytes)
	if total > 0 {
		share = min(share, max(total/accountShare/int64(max(config.Replicas, 1)), smallestMaxBytes))
	}
	if each > 0 {
		share = min(share, each)
	}
	return share
}

func streamConfig(l *link, a *address, options connectors.ProvisionOptions) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name:               cmp.Or(a.Stream, nameFor(a.Subject)),
		Subjects:           []string{a.filter()},
		Retention:          jetstream.WorkQueuePolicy,
		Discard:            jetstream.DiscardNew,
		MaxBytes:           int64(a.MaxBytes),
		MaxMsgs:            a.MaxMessages,
		MaxAge:             cmp.Or(options.ExpireUnused, a.maxAge()),
		Replicas:           a.Replicas,
		AllowDirect:        l.throughLeaf(), // elsewhere it would only add headers to what applications get
		AllowAtomicPublish: true,
		AllowBatchPublish:  true,
		Metadata:           map[string]string{},
	}
	maps.Copy(config.Metadata, options.Metadata)
	if config.Replicas == 0 && (l.conn.ConnectedClusterName() != "" || l.throughLeaf()) {
		config.Replicas = 3
	}
	if options.Memory {
		config.Storage = jetstream.MemoryStorage
	}
	switch a.role {
	case roleQueue:
	case roleSubscription:
		config.Retention = jetstream.InterestPolicy
	case rolePurges:
		configurePurges(&config)
	case roleReceipts: // not persist_mode async: a killed server would lose the receipts of messages that are consumed already
		config.Retention, config.Discard = jetstream.LimitsPolicy, jetstream.DiscardOld
		config.AllowAtomicPublish, config.AllowBatchPublish = false, false
		fallthrough
	default:
		config.Metadata[metadataOwn] = "true"
	}
	return config
}

func describeCreated(config *jetstream.StreamConfig, a *address) string {
	kind, limit := "work-queue", ""
	if config.Retention == jetstream.InterestPolicy {
		kind = "interest"
	}
	if a.MaxBytes == 0 && config.MaxBytes > 0 {
		limit = fmt.Sprintf(" (max_bytes %d, since the account requires a limit)", config.MaxBytes)
	}
	return fmt.Sprintf("%s stream %s for %s%s", kind, config.Name, a.filter(), limit)
}
