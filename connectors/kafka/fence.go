package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// Kafka stores a plain commit however late it comes, and another bridge or the application may read on while a source is
// frozen. So a source commits in a transaction, and checks its claim between writing the offsets and ending that. A commit
// that came before the write shows in the check, and Kafka ranks one that comes after it above the transaction's.

var errFenced = connectors.Mark(connectors.ErrUnavailable, "a commit of offsets was refused: another reader has begun, or its transaction has timed out")

// fence ends any transaction that an earlier reader of the partitions has left open, and refuses its later ones.
func (s *source) fence(ctx context.Context) error {
	client, err := s.system.control()
	if err != nil {
		return err
	}
	tx := &transactor{producer: producer{transaction: s.transactionalID()}, client: client}
	if err := tx.fence(ctx); err != nil {
		return s.explainTransaction(err)
	}
	s.transactor = tx
	return nil
}

// checkCanCommit looks for the coordinator of a reader's transactions, which fences nobody.
func (s *system) checkCanCommit(ctx context.Context, a *address, t *topic) error {
	client, err := s.control()
	if err != nil {
		return err
	}
	reader := &source{system: s, address: a.onePartition(0), topic: t, group: a.group(s.env.Bridge)}
	tx := &transactor{producer: producer{transaction: reader.transactionalID()}, client: client}
	return reader.explainTransaction(tx.ask(ctx, func() error { return nil }))
}

func (s *source) transactionalID() string {
	return fmt.Sprintf("%s.offsets.%s.%s", s.system.env.Bridge, s.group, s.address.Key())
}

func (s *source) explainTransaction(err error) error {
	if isAny(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.InvalidProducerIDMapping, kerr.TransactionAbortable) {
		return errFenced
	}
	return s.system.explain(err, subject{verb: "read", topic: s.topic.name, group: s.group, transaction: s.transactionalID()})
}

// commitFenced stores the positions only if the source still has its claim, and the group no members.
func (s *source) commitFenced(ctx context.Context, positions map[int32]position) error {
	if s.transactor == nil {
		if err := s.checkClaim(ctx); err != nil { // or it would fence its successor
			return err
		}
		if err := s.fence(ctx); err != nil {
			return err
		}
	}
	err := s.transact(ctx, positions)
	if err != nil {
		_ = s.transactor.abort(ctx) // the next fence would too, but may be long in coming
		s.transactor = nil
	}
	if errors.Is(err, errFenced) {
		return cmp.Or(s.checkClaim(ctx), err)
	}
	return err
}

func (s *source) transact(ctx context.Context, positions map[int32]position) error {
	if err := s.transactor.writeOffsets(ctx, s.group, s.topic, positions); err != nil {
		return s.explainTransaction(err)
	}
	// Members commit as they leave, so they are looked for first.
	switch members, err := s.system.members(ctx, s.group, s.topic.name); {
	case err != nil:
		return err
	case len(members) > 0:
		return s.explainTransaction(kerr.UnknownMemberID) // as a plain commit would get
	}
	if err := s.checkClaim(ctx); err != nil {
		return err
	}
	return s.explainTransaction(s.transactor.finish(ctx, true))
}

// awaitVisible waits for a transaction's offsets to show, which is a moment after its commit.
func (s *source) awaitVisible(ctx context.Context) {
	const attempts = 7
	for failures := range attempts {
		_, err := s.system.fetchPositions(ctx, s.group, s.topic, stableOffsets, s.topic.numbers(s.address))
		if !errors.Is(err, errUnstable) || !wait.Sleep(ctx, backOff(failures)) {
			return
		}
	}
}

// writeOffsets begins a transaction, which has the positions.
func (tx *transactor) writeOffsets(ctx context.Context, group string, t *topic, positions map[int32]position) error {
	add := kmsg.NewPtrAddOffsetsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = tx.transaction, tx.id, tx.epoch, group
	tx.open = true
	err := tx.ask(ctx, func() error {
		response, err := add.RequestWith(ctx, tx.coordinator)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.ErrorCode)
	})
	if err != nil {
		return err
	}

	write := kmsg.NewPtrTxnOffsetCommitRequest()
	write.TransactionalID, write.ProducerID, write.ProducerEpoch, write.Group = tx.transaction, tx.id, tx.epoch, group
	write.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: t.name}}
	for partition, at := range positions {
		write.Topics[0].Partitions = append(write.Topics[0].Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
			Partition: partition, Offset: at.offset, LeaderEpoch: at.epoch, Metadata: new(at.mark.encode(t)),
		})
	}
	return tx.ask(ctx, func() error {
		response, err := write.RequestWith(ctx, tx.client)
		if err != nil {
			return err
		}
		if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != len(positions) {
			return errIncomplete
		}
		for _, p := range response.Topics[0].Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
		}
		return err
	})
}
