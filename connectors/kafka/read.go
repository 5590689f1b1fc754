package kafka

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// fetchBytes is the most that one fetch asks for, and partitionBytes the most of one partition.
// A broker sends the first batch whole, even if it is larger.
const (
	fetchBytes     = 4 << 20
	partitionBytes = 1 << 20
)

type isolation int8

const (
	readEverything isolation = iota // aborted and open transactions too, and their markers
	readCommitted
)

// Where the fields of a record batch's header begin.
const (
	batchLength     = 8
	batchEpoch      = 12
	batchMagic      = 16
	batchChecksum   = 17
	batchAttributes = 21
	batchLastDelta  = 23
	batchProducer   = 43
	batchRecords    = 61
)

// Bits of a batch's attributes.
const (
	attributeTransactional = 1 << 4
	attributeControl       = 1 << 5
)

var decompressor = kgo.DefaultDecompressor()

// fetched is what one fetch brought of a partition. It is decoded a batch at a time,
// since compressed batches may grow many times over.
type fetched struct {
	data    []byte // whole batches
	aborted []kmsg.FetchResponseTopicPartitionAbortedTransaction
	from    int64    // the first offset that is wanted
	end     position // after the last batch
}

// batchEnd returns the size of the first batch in data, or 0 if that is cut off, and the position after it.
func batchEnd(data []byte) (size int, end position) {
	if len(data) <= batchMagic {
		return 0, end
	}
	size = batchEpoch + int(binary.BigEndian.Uint32(data[batchLength:]))
	if size > len(data) || size <= batchMagic {
		return 0, end
	}
	end = position{offset: int64(binary.BigEndian.Uint64(data)) + 1, epoch: noEpoch} // older formats begin with their last offset
	if data[batchMagic] >= 2 && size >= batchRecords {
		end.offset += int64(binary.BigEndian.Uint32(data[batchLastDelta:]))
		end.epoch = int32(binary.BigEndian.Uint32(data[batchEpoch:]))
	}
	return size, end
}

// newFetched returns nil if the answer has no whole batch from that offset on.
func newFetched(answer *kmsg.FetchResponseTopicPartition, from int64) *fetched {
	f, whole := &fetched{aborted: answer.AbortedTransactions, from: from}, 0
	for {
		size, end := batchEnd(answer.RecordBatches[whole:])
		if size == 0 {
			break
		}
		whole, f.end = whole+size, end
	}
	if whole == 0 || f.end.offset <= from {
		return nil
	}
	f.data = answer.RecordBatches[:whole]
	return f
}

// next decodes the first batch and removes it. The records share its memory.
func (f *fetched) next(t *topic, partition int32, level isolation) (records []*kgo.Record, end position, _ error) {
	size, end := batchEnd(f.data)
	batch := f.data[:size]
	options := kgo.ProcessFetchPartitionOpts{Topic: t.name, Partition: partition, Offset: f.from, KeepControlRecords: level == readEverything}
	if level == readCommitted {
		options.IsolationLevel = kgo.ReadCommitted()
	}
	decoded, after := kgo.ProcessFetchPartition(options, &kmsg.FetchResponseTopicPartition{
		Partition: partition, RecordBatches: batch, AbortedTransactions: f.aborted,
	}, decompressor, nil)
	if decoded.Err == nil && after < end.offset {
		decoded.Err = kerr.CorruptMessage
	}
	if decoded.Err != nil {
		return nil, end, connectors.Mark(connectors.ErrUnreadable, "cannot decode the batch that ends at offset %d of %s: %s",
			end.offset-1, t.describe(partition), decoded.Err.Error())
	}
	if batch[batchMagic] >= 2 && binary.BigEndian.Uint16(batch[batchAttributes:])&attributeControl != 0 { // a transaction ends here
		producer := int64(binary.BigEndian.Uint64(batch[batchProducer:]))
		f.aborted = slices.DeleteFunc(f.aborted, func(a kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			return a.ProducerID == producer && a.FirstOffset < end.offset
		})
	}
	f.data = f.data[size:]
	return decoded.Records, end, nil
}

func newFetchRequest(level isolation) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.MinBytes, request.MaxBytes, request.IsolationLevel = 1, fetchBytes, int8(level)
	return request
}

// addToFetch asks for a partition after those that the request has. Given the epoch of the last
// record that was read, the broker says if it no longer has that record.
func addToFetch(request *kmsg.FetchRequest, t *topic, partition int32, from position, bytes int32) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.LastFetchedEpoch, p.PartitionMaxBytes = partition, from.offset, from.epoch, bytes
	p.CurrentLeaderEpoch = t.partitions[partition].LeaderEpoch
	if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != t.name || request.Topics[n-1].TopicID != t.id {
		request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: t.name, TopicID: t.id})
	}
	last := &request.Topics[len(request.Topics)-1]
	last.Partitions = append(last.Partitions, p)
}

// read visits the records of a partition from one offset up to another, until visit returns false.
// It touches no consumer group. With readCommitted, end must not be past the stableEnd.
func (s *system) read(ctx context.Context, t *topic, partition int32, from, end int64, level isolation, visit func(*kgo.Record) bool) error {
	const maxFailures = 8
	for failures := 0; from < end; {
		f, err := s.fetchOnce(ctx, t, partition, from, level)
		if err != nil {
			failures++
			if failures > maxFailures || !kerr.IsRetriable(err) || !wait.Sleep(ctx, backOff(failures)) {
				return s.explain(err, subject{verb: "read", topic: t.name})
			}
			if fresh, err := s.topic(ctx, t.name, 0); err == nil && fresh.id == t.id {
				t = fresh
			}
			continue
		}
		if f == nil {
			return nil // compaction has removed the rest
		}
		for len(f.data) > 0 {
			records, _, err := f.next(t, partition, level)
			if err != nil {
				return err
			}
			for _, r := range records {
				if r.Offset >= end || !visit(r) {
					return nil
				}
			}
		}
		from, failures = f.end.offset, 0
	}
	return nil
}

// fetchOnce returns nil if the partition has nothing from that offset on, though its leader knows of later offsets.
func (s *system) fetchOnce(ctx context.Context, t *topic, partition int32, from int64, level isolation) (*fetched, error) {
	client, err := s.control()
	if err != nil {
		return nil, err
	}
	leader, err := t.leader(partition)
	if err != nil {
		return nil, err
	}
	request := newFetchRequest(level)
	addToFetch(request, t, partition, position{offset: from, epoch: noEpoch}, partitionBytes)
	response, err := request.RequestWith(ctx, client.Broker(int(leader)))
	switch {
	case err != nil:
		return nil, err
	case response.ErrorCode != 0:
		return nil, kerr.ErrorForCode(response.ErrorCode)
	case len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1:
		return nil, kerr.ThrottlingQuotaExceeded // a broker that throttles a client answers with nothing
	}
	answer := &response.Topics[0].Partitions[0]
	f := newFetched(answer, from)
	switch {
	case answer.ErrorCode != 0:
		return nil, kerr.ErrorForCode(answer.ErrorCode)
	case f == nil && (answer.HighWatermark <= from || level == readCommitted && answer.LastStableOffset <= from):
		return nil, kerr.OffsetNotAvailable // a new leader has not caught up yet
	}
	return f, nil
}
