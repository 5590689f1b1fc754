package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// replicationTimeout is how long a leader waits for the other replicas before it answers that it does not know.
const replicationTimeout = 10 * time.Second

// producer is an identity under which a broker stores a batch only once, however often it is sent.
type producer struct {
	id          int64
	epoch       int16
	transaction string                // its transactional id, or ""
	sequences   map[partitionOf]int32 // of each partition's next record
}

func (s *system) newProducer(ctx context.Context) (*producer, error) {
	response, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, s)
	if err != nil {
		return nil, err
	}
	return &producer{id: response.ProducerID, epoch: response.ProducerEpoch, sequences: map[partitionOf]int32{}}, kerr.ErrorForCode(response.ErrorCode)
}

// lane is a round's records for one partition. It has one batch in flight at a time.
type lane struct {
	topic     *topic
	partition int32
	items     []*item // not decided yet, oldest first

	batch *[]byte // of the first count items; it is sent again as it is, until its outcome is known
	count int
	most  int // if not 0, bounds count while a record that the broker refuses is being singled out

	answer       error
	inDoubt      bool // an attempt may have stored the batch
	failures     int
	failingSince time.Time
}

var batchBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (l *lane) place() partitionOf { return partitionOf{name: l.topic.name, partition: l.partition} }

func (l *lane) dropBatch() {
	if l.batch != nil && cap(*l.batch) <= 2*defaultBatchBytes {
		batchBuffers.Put(l.batch)
	}
	l.batch, l.inDoubt, l.failures = nil, false, 0
}

// fail decides all of the lane's items: so many get err, and the others are behind them.
func (l *lane) fail(count int, err error) {
	failUndecided(l.items[:count], err)
	failUndecided(l.items[count:], connectors.Mark(connectors.ErrBehind, "an earlier message failed: %s", err.Error()))
	l.items = nil
	l.dropBatch()
}

// write decides every item of the lanes. With an error, the outcome of some batch is unknown, and the producer is of no more use.
func (k *sink) write(ctx context.Context, from *producer, lanes []*lane) (doubt error) {
	lanes = slices.Clone(lanes)
	for len(lanes) > 0 {
		k.sendBatches(ctx, from, lanes)
		failures := 0
		for _, l := range lanes {
			doubt = cmp.Or(doubt, k.handleAnswer(ctx, from, l))
			failures = max(failures, l.failures)
		}
		lanes = slices.DeleteFunc(lanes, func(l *lane) bool { return len(l.items) == 0 })
		if failures > 1 {
			wait.Sleep(ctx, backOff(failures))
		}
	}
	return doubt
}

// sendBatches sends a batch of each lane, to all their leaders at once, and leaves the answers in the lanes.
func (k *sink) sendBatches(ctx context.Context, from *producer, lanes []*lane) {
	byLeader := map[int32][]*lane{}
	for _, l := range lanes {
		if l.batch == nil {
			k.fillBatch(from, l)
		}
		var leader int32
		leader, l.answer = l.topic.leader(l.partition)
		if l.answer == nil {
			byLeader[leader] = append(byLeader[leader], l)
		}
	}
	var requests sync.WaitGroup
	for leader, its := range byLeader {
		if len(byLeader) == 1 {
			k.produce(ctx, from, leader, its)
		} else {
			requests.Go(func() { k.produce(ctx, from, leader, its) })
		}
	}
	requests.Wait()
}

func (k *sink) fillBatch(from *producer, l *lane) {
	limit, size := k.limitsOf(l.topic.name).batch, batchRecords+l.items[0].sizeAt(0)
	most := min(cmp.Or(l.most, len(l.items)), len(l.items))
	for l.count = 1; l.count < most && size+l.items[l.count].sizeAt(l.count) <= limit; l.count++ {
		size += l.items[l.count].sizeAt(l.count)
	}
	l.batch = batchBuffers.Get().(*[]byte)
	if cap(*l.batch) < size { // with room to spare, since no two batches have the same size
		*l.batch = make([]byte, 0, max(size, min(2*size, defaultBatchBytes)))
	}
	*l.batch = appendBatch(*l.batch, l.items[:l.count], from, from.sequences[l.place()], k.compressor)
}

func (k *sink) produce(ctx context.Context, from *producer, leader int32, lanes []*lane) {
	const allInSync = -1
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.TimeoutMillis = allInSync, int32(replicationTimeout.Milliseconds())
	if from.transaction != "" {
		request.TransactionID = &from.transaction
	}
	byPlace := make(map[partitionOf]*lane, len(lanes))
	for _, l := range lanes {
		i := slices.IndexFunc(request.Topics, func(t kmsg.ProduceRequestTopic) bool { return t.Topic == l.topic.name })
		if i < 0 {
			i, request.Topics = len(request.Topics), append(request.Topics, kmsg.ProduceRequestTopic{Topic: l.topic.name})
		}
		request.Topics[i].Partitions = append(request.Topics[i].Partitions, kmsg.ProduceRequestTopicPartition{Partition: l.partition, Records: *l.batch})
		byPlace[l.place()] = l
	}
	response, err := request.RequestWith(ctx, k.client.Broker(int(leader)))
	for _, l := range lanes {
		l.answer = cmp.Or(err, errIncomplete)
	}
	if err != nil {
		return
	}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if l := byPlace[partitionOf{name: t.Topic, partition: p.Partition}]; l != nil {
				l.answer = errorOf(p)
			}
		}
	}
}

// errorOf adds the broker's own words, where it has some for a record.
func errorOf(p kmsg.ProduceResponseTopicPartition) error {
	err, words := kerr.ErrorForCode(p.ErrorCode), p.ErrorMessage
	if len(p.ErrorRecords) > 0 {
		words = cmp.Or(p.ErrorRecords[0].ErrorMessage, words)
	}
	if words != nil && isAny(err, kerr.InvalidRecord, kerr.InvalidTimestamp) {
		return connectors.Mark(err, "%s", *words)
	}
	return err
}

// handleAnswer acts on the answer to a lane's batch. It returns an error if the outcome will stay unknown.
func (k *sink) handleAnswer(ctx context.Context, from *producer, l *lane) (doubt error) {
	about := subject{verb: "write to", topic: l.topic.name, transaction: from.transaction}
	switch err := l.answer; {
	case err == nil, errors.Is(err, kerr.DuplicateSequenceNumber):
		failUndecided(l.items[:l.count], nil)
		from.sequences[l.place()] = (from.sequences[l.place()] + int32(l.count)) & math.MaxInt32
		l.items, l.most = l.items[l.count:], min(2*l.most, math.MaxInt16)
		l.dropBatch()
		k.noteProgress()
		return nil
	case !l.inDoubt && isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord):
		k.singleOut(ctx, l)
		return nil
	case !l.inDoubt && isAny(err, kerr.NotEnoughReplicas, kerr.TopicAuthorizationFailed):
		l.fail(l.count, k.system.explain(err, about))
		return nil
	case errors.Is(err, kerr.OutOfOrderSequenceNumber):
		k.system.env.Log.Error("the partition lacks records that Kafka had confirmed: it was made anew, or a leader was elected that did not have them",
			"topic", l.topic.name, "partition", l.partition)
	}
	cause := k.prepareRetry(ctx, l, about)
	switch {
	case cause == nil:
		return nil
	case l.inDoubt:
		cause = errors.New(cause.Error()) // no class, since the batch may be stored
	case !connectors.Refused(cause) && ctx.Err() == nil:
		cause = connectors.Mark(connectors.ErrUnavailable, "%s", cause.Error())
	}
	l.fail(l.count, cause)
	return cause
}

// singleOut halves a batch that was refused for what it holds, until that is one record.
func (k *sink) singleOut(ctx context.Context, l *lane) {
	invalid, count, size := errors.Is(l.answer, kerr.InvalidRecord), l.count, len(*l.batch)
	l.dropBatch()
	k.noteProgress()
	if count > 1 {
		l.most = count / 2
		if limits := k.limitsOf(l.topic.name); !invalid {
			limits.batch = min(limits.batch, size/2)
		}
		return
	}
	refusal := connectors.Mark(connectors.ErrRejected, "topic %s refuses the record: %s", l.topic.name, l.answer.Error())
	if !invalid {
		refusal = k.tooLarge(ctx, l.items[0], l.topic.name)
	}
	if !errors.Is(refusal, connectors.ErrRejected) {
		l.fail(1, refusal)
		return
	}
	l.items[0].decide(refusal)
	l.items = l.items[1:]
}

// prepareRetry looks for the partition's leader, and returns nil if the batch should be sent again. One that may be
// stored already is, for as long as the partition has a leader, since only this producer can send it without a copy.
func (k *sink) prepareRetry(ctx context.Context, l *lane, about subject) error {
	network, _ := errors.AsType[*net.OpError](l.answer)
	neverArrived := network != nil && network.Op == "dial" || connectors.Refused(l.answer) || isAny(l.answer, errNoTLS, errNoLogin, kerr.UnknownTopicOrPartition)
	l.inDoubt = l.inDoubt || !neverArrived
	cause := k.system.explain(l.answer, about)
	if ctx.Err() != nil || !canPass(l.answer) {
		return cause
	}
	l.failures++
	if l.failures == 1 {
		l.failingSince = time.Now()
	}
	late := time.Since(l.failingSince) > retryTime
	t, err := k.system.topic(ctx, l.topic.name, min(time.Since(l.topic.seen), shortestPoll))
	if err == nil {
		l.topic = t
		err = t.checkWritable(l.partition)
	}
	switch {
	case err != nil && (late || isFinal(err) || !l.inDoubt):
		return err
	case late && !l.inDoubt:
		return connectors.Mark(connectors.ErrUnavailable, "the leader of %s does not answer: %s", l.topic.describe(l.partition), cause.Error())
	}
	k.noteDelay(fmt.Errorf("%s: %w", l.topic.describe(l.partition), cmp.Or(err, cause)))
	return nil
}
