package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// transactionTimeout is how long a bridge that has died with no successor can hold up a topic's consumers.
const transactionTimeout = time.Minute

var errNotOwned = errors.New("this instance no longer owns the queue")

// transactor writes a pipe's messages and their keys in transactions. After any failure it is replaced:
// its successor fences it, which ends its transaction one way or the other, and then reads which it was.
type transactor struct {
	producer
	client      *kgo.Client
	coordinator *kgo.Broker // nil until it is found
	ledger      *ledger
	open        bool // a transaction may have begun and not ended
}

// writeOnce decides the items of a round in which some have keys.
func (k *sink) writeOnce(ctx context.Context, items []*item) {
	err := cmp.Or(ctx.Err(), k.latch.Err())
	if err == nil && k.once == nil {
		k.once, err = k.takeOver(ctx)
	}
	if err != nil {
		failUndecided(items, err)
		return
	}
	repeats := k.once.ledger.sift(items)
	if lanes := k.route(ctx, items); len(lanes) > 0 {
		sent := slices.DeleteFunc(slices.Clone(items), func(it *item) bool { return it.decided })
		if err := k.transact(ctx, lanes, sent); err != nil {
			for _, it := range sent {
				it.decide(err)
			}
			if ctx.Err() == nil { // or else Close does it
				_ = k.once.abort(ctx) // the next transactor would too, but may be long in coming
				k.once = nil
			}
		}
	}
	for repeat, first := range repeats {
		if first.result != nil {
			repeat.decide(connectors.Mark(connectors.ErrBehind, "an earlier message with the same key failed"))
		}
	}
}

// sift decides the items whose keys are known, or come earlier in the round. It returns the latter, each with the earlier item.
func (l *ledger) sift(items []*item) map[*item]*item {
	firsts, repeats := make(map[digest]*item, len(items)), map[*item]*item{}
	for _, it := range items {
		switch {
		case it.decided || !it.hasDigest:
		case l.has(it.digest):
			it.decide(connectors.ErrDuplicate)
		case firsts[it.digest] != nil:
			it.decide(connectors.ErrDuplicate)
			repeats[it] = firsts[it.digest]
		default:
			firsts[it.digest] = it
		}
	}
	return repeats
}

// takeOver waits for the first message, since a pipe that only probes must not fence one that works.
func (k *sink) takeOver(ctx context.Context) (*transactor, error) {
	s, owned := k.system, func() bool { return k.options.Owned == nil || k.options.Owned() }
	name := fmt.Sprintf("%s.%s.%s", s.env.Bridge, s.env.System, k.options.Pipe)
	tx := &transactor{producer: producer{transaction: name, sequences: map[partitionOf]int32{}}, client: k.client, ledger: newLedger(name, k.options.Window)}
	t, err := s.ledgerTopic(ctx)
	if err != nil {
		return nil, err
	}
	if !owned() {
		return nil, errNotOwned
	}
	if err := tx.fence(ctx); err != nil {
		return nil, k.explainTransaction(err, name, t.name)
	}
	if !owned() { // it was frozen meanwhile, and others may have stored more than the ledger remembers
		return nil, errNotOwned
	}
	if err := k.readLedger(ctx, t, tx.ledger); err != nil {
		return nil, asOutage(fmt.Errorf("cannot read the keys in topic %s: %w", t.name, err))
	}
	return tx, nil
}

func (k *sink) readLedger(ctx context.Context, t *topic, l *ledger) error {
	partition, replay, seen := l.partition(), l.newReplay(), 0
	starts, err := k.system.edges(ctx, t, logStart, partition)
	if err != nil {
		return err
	}
	ends, err := k.system.edges(ctx, t, logEnd, partition)
	if err != nil {
		return err
	}
	err = k.system.read(ctx, t, partition, starts[partition], ends[partition], readEverything, func(r *kgo.Record) bool {
		seen++
		if seen%1024 == 0 {
			k.noteProgress()
		}
		replay.read(r)
		return true
	})
	switch {
	case err != nil:
		return err
	case len(replay.open) > 0:
		return errors.New("a transaction of this pipe is still open, as if another bridge of the same name were running")
	}
	return l.restore(replay)
}

// transact stores those of the items that their partitions accept, together with their keys.
// With an error it has stored all of those or none, and only an error that has a class says none.
func (k *sink) transact(ctx context.Context, lanes []*lane, items []*item) error {
	tx := k.once
	t, err := k.system.topic(ctx, k.system.ledgerAddress().Topic, metadataAge)
	if err != nil {
		return asOutage(err)
	}
	keysLane := &lane{topic: t, partition: tx.ledger.partition()}
	if topic, err := tx.begin(ctx, append(slices.Clip(lanes), keysLane)); err != nil {
		return k.explainTransaction(err, tx.transaction, topic)
	}
	// The keys share a request with their messages. If a message is refused, the same pages are written again without its key.
	sent := keysOf(items)
	pages := tx.ledger.pages(sent, 1)
	err = k.writePages(ctx, keysLane, pages, lanes...)
	stored := keysOf(items)
	if err == nil && len(stored) < len(sent) {
		err = k.writePages(ctx, keysLane, tx.ledger.pages(stored, len(pages)))
	}
	if err != nil {
		return asOutage(err)
	}
	tx.ledger.add(stored)
	if err := tx.finish(ctx, true); err != nil {
		return fmt.Errorf("the outcome of a transaction is unknown: %s", k.explainTransaction(err, tx.transaction, lanes[0].topic.name).Error())
	}
	return nil
}

// keysOf returns the keys of the items that have not failed.
func keysOf(items []*item) []digest {
	keys := make([]digest, 0, len(items))
	for _, it := range items {
		if it.result == nil && it.hasDigest {
			keys = append(keys, it.digest)
		}
	}
	return keys
}

// writePages is write, and fails too if a page is refused.
func (k *sink) writePages(ctx context.Context, keysLane *lane, pages []*item, others ...*lane) error {
	keysLane.items = pages
	err := k.write(ctx, &k.once.producer, append(slices.Clip(others), keysLane))
	for _, page := range pages {
		err = cmp.Or(err, page.result)
	}
	return err
}

// asOutage keeps the failure of a whole transaction from being taken for a verdict on each of its messages.
func asOutage(err error) error {
	if connectors.Refused(err) && !errors.Is(err, connectors.ErrDenied) {
		return connectors.Mark(connectors.ErrUnavailable, "%s", err.Error())
	}
	return err
}

func (k *sink) explainTransaction(err error, name, topic string) error {
	if isAny(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch) {
		return fmt.Errorf("the transactional id %s has a new owner, or its transaction has timed out", name)
	}
	return asOutage(k.system.explain(err, subject{verb: "run a transaction on", topic: topic, transaction: name}))
}

// fence returns once no earlier producer of the same name can write, and its last transaction has ended.
func (tx *transactor) fence(ctx context.Context) error {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = &tx.transaction, int32(transactionTimeout.Milliseconds())
	return tx.ask(ctx, func() error {
		response, err := request.RequestWith(ctx, tx.coordinator)
		if err != nil {
			return err
		}
		tx.id, tx.epoch = response.ProducerID, response.ProducerEpoch
		return kerr.ErrorForCode(response.ErrorCode)
	})
}

// begin starts a transaction on the lanes' partitions. With an error, it names the topic at fault.
func (tx *transactor) begin(ctx context.Context, lanes []*lane) (topic string, _ error) {
	request := kmsg.NewPtrAddPartitionsToTxnRequest()
	request.TransactionalID, request.ProducerID, request.ProducerEpoch = tx.transaction, tx.id, tx.epoch
	for _, l := range lanes {
		i := slices.IndexFunc(request.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) bool { return t.Topic == l.topic.name })
		if i < 0 {
			i, request.Topics = len(request.Topics), append(request.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: l.topic.name})
		}
		request.Topics[i].Partitions = append(request.Topics[i].Partitions, l.partition)
	}
	topic, tx.open = lanes[0].topic.name, true
	err := tx.ask(ctx, func() error {
		response, err := request.RequestWith(ctx, tx.coordinator)
		if err != nil {
			return err
		}
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode != 0 && (err == nil || errors.Is(err, kerr.OperationNotAttempted)) {
					topic, err = t.Topic, kerr.ErrorForCode(p.ErrorCode)
				}
			}
		}
		return err
	})
	return topic, err
}

func (tx *transactor) finish(ctx context.Context, commit bool) error {
	request := kmsg.NewPtrEndTxnRequest()
	request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Commit = tx.transaction, tx.id, tx.epoch, commit
	err := tx.ask(ctx, func() error {
		response, err := request.RequestWith(ctx, tx.coordinator)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.ErrorCode)
	})
	tx.open = err != nil
	return err
}

func (tx *transactor) abort(ctx context.Context) error {
	const limit = 2 * time.Second
	if !tx.open {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return tx.finish(ctx, false)
}

// ask repeats a request for as long as the coordinator answers that it is busy or has moved. It never repeats
// one that got no answer: that may still arrive, and a late commit would end the next transaction halfway.
func (tx *transactor) ask(ctx context.Context, request func() error) error {
	began := time.Now()
	for {
		err := tx.findCoordinator(ctx)
		if err == nil {
			err = request()
		}
		pause := time.Since(began) / 4
		switch {
		case errors.Is(err, kerr.ConcurrentTransactions): // the markers of the last one are being written
			pause = max(pause, time.Millisecond)
		case isAny(err, kerr.NotCoordinator, kerr.CoordinatorNotAvailable, kerr.CoordinatorLoadInProgress):
			pause, tx.coordinator = max(pause, 20*time.Millisecond), nil
		default:
			return err
		}
		if time.Since(began) > 2*retryTime || !wait.Sleep(ctx, pause) {
			return coordinatorNotReady(err)
		}
	}
}

func coordinatorNotReady(cause error) error {
	var advice string
	if errors.Is(cause, kerr.CoordinatorNotAvailable) {
		advice = " (on fewer than three brokers, lower transaction.state.log.replication.factor and transaction.state.log.min.isr)"
	}
	return connectors.Mark(connectors.ErrUnavailable, "the transaction coordinator is not ready: %s%s", cause.Error(), advice)
}

func (tx *transactor) findCoordinator(ctx context.Context) error {
	const ofTransactions = 1
	if tx.coordinator != nil {
		return nil
	}
	request := kmsg.NewPtrFindCoordinatorRequest()
	request.CoordinatorType, request.CoordinatorKey = ofTransactions, tx.transaction
	response, err := request.RequestWith(ctx, tx.client)
	if err != nil {
		return err
	}
	code, node := response.ErrorCode, response.NodeID
	if len(response.Coordinators) == 1 {
		code, node = response.Coordinators[0].ErrorCode, response.Coordinators[0].NodeID
	}
	if code == 0 {
		tx.coordinator = tx.client.Broker(int(node))
	}
	return kerr.ErrorForCode(code)
}
