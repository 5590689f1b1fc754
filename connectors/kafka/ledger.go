package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"maps"
	"math/bits"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
)

// The keys of the messages that a pipe has stored are in a compacted topic, written in the same
// transactions as the messages. They fill numbered pages, which take turns in a fixed number of slots:
//
//	partition  CRC-32 of the transactional id, modulo ledgerPartitions
//	key        the transactional id, "/", and the page's number modulo the slots
//	value      ledgerVersion, the page's number in 8 bytes, big-endian, and up to pageKeys keys of 16 bytes
//
// A page replaces any earlier one of its number, even in the same transaction.
const (
	ledgerVersion    = 1
	ledgerPartitions = 8
	pageKeys         = 100
	pageHead         = 1 + 8
	leastSlots       = 256
)

// digest is a deduplication key without the pipe's name.
type digest [16]byte

func digestOf(key string) (d digest, ok bool) {
	const pipeDigits = 8
	if len(key) != pipeDigits+hex.EncodedLen(len(d)) {
		return d, false
	}
	_, err := hex.Decode(d[:], []byte(key[pipeDigits:]))
	return d, err == nil
}

// ledger is one pipe's last keys.
type ledger struct {
	name   string // the transactional id
	keep   int
	recent []digest // oldest first
	known  map[digest]struct{}
	loaded int    // how many of recent were restored; those stay known
	count  uint64 // of all keys ever added
}

func newLedger(name string, window int) *ledger {
	return &ledger{name: name, keep: 2*window + pageKeys, known: map[digest]struct{}{}}
}

func (l *ledger) partition() int32 {
	return int32(crc32.ChecksumIEEE([]byte(l.name)) % ledgerPartitions)
}

// slots is a power of two, so that with a larger window no page overwrites one that the smaller would have kept.
func (l *ledger) slots() uint64 { return max(uint64(1)<<bits.Len(uint(l.keep/pageKeys+1)), leastSlots) }

func (l *ledger) has(d digest) bool {
	_, found := l.known[d]
	return found
}

// pages returns the pages that adding the keys would change, and then empty ones until there are at least so many.
func (l *ledger) pages(keys []digest, least int) (pages []*item) {
	rest := slices.Concat(l.recent[len(l.recent)-int(l.count%pageKeys):], keys)
	for number := l.count / pageKeys; len(rest) > 0 || len(pages) < least; number++ {
		page := rest[:min(len(rest), pageKeys)]
		value := binary.BigEndian.AppendUint64(append(make([]byte, 0, pageHead+len(page)*len(digest{})), ledgerVersion), number)
		for i := range page {
			value = append(value, page[i][:]...)
		}
		it := &item{record: record{key: some(l.name + "/" + strconv.FormatUint(number%l.slots(), 10)), value: value}}
		it.size, pages, rest = it.contentSize(), append(pages, it), rest[len(page):]
	}
	return pages
}

func (l *ledger) add(keys []digest) {
	l.recent, l.count = append(l.recent, keys...), l.count+uint64(len(keys))
	l.index(keys)
}

// index notes the newest keys, and forgets the oldest.
func (l *ledger) index(newest []digest) {
	for _, d := range newest {
		l.known[d] = struct{}{}
	}
	old := max(len(l.recent)-l.keep, 0)
	for _, d := range l.recent[min(l.loaded, old):old] {
		delete(l.known, d)
	}
	l.recent, l.loaded = l.recent[old:], max(l.loaded-old, 0)
}

// replay rebuilds a ledger from its partition.
//
// That is read uncommitted, since another pipe's open transaction would hide all behind it.
// So the pipe's own pages are held back until the marker that ends their transaction.
type replay struct {
	prefix  []byte
	open    map[int64][][]byte // the values of pages, by producer id
	pages   map[uint64][]byte  // keys, by the page's number
	damaged bool
}

func (l *ledger) newReplay() *replay {
	return &replay{prefix: []byte(l.name + "/"), open: map[int64][][]byte{}, pages: map[uint64][]byte{}}
}

func (r *replay) read(record *kgo.Record) {
	switch {
	case record.Attrs.IsControl():
		var marker kmsg.ControlRecordKey
		if len(r.open) > 0 && marker.ReadFrom(record.Key) == nil && marker.Type == kmsg.ControlRecordKeyTypeCommit {
			for _, value := range r.open[record.ProducerID] {
				r.apply(value)
			}
		}
		delete(r.open, record.ProducerID)
	case !bytes.HasPrefix(record.Key, r.prefix):
	case record.Attrs.IsTransactional():
		r.open[record.ProducerID] = append(r.open[record.ProducerID], bytes.Clone(record.Value))
	default: // the topic was restored from a copy
		r.apply(bytes.Clone(record.Value))
	}
}

func (r *replay) apply(value []byte) {
	size := len(value) - pageHead
	switch {
	case value == nil:
	case size < 0 || value[0] != ledgerVersion || size%len(digest{}) != 0 || size > pageKeys*len(digest{}):
		r.damaged = true
	case size == 0: // its messages were refused, so the next keys go where theirs would have
		delete(r.pages, binary.BigEndian.Uint64(value[1:]))
	default:
		r.pages[binary.BigEndian.Uint64(value[1:])] = value[pageHead:]
	}
}

func (l *ledger) restore(r *replay) error {
	if r.damaged {
		return errors.New("a record is damaged, or from a later release")
	}
	for _, number := range slices.Sorted(maps.Keys(r.pages)) {
		l.count = number * pageKeys
		for key := range slices.Chunk(r.pages[number], len(digest{})) {
			l.recent, l.count = append(l.recent, digest(key)), l.count+1
		}
	}
	wanted := max(l.keep, 2*maxWindow+pageKeys) // the window may have been lowered since a crash
	l.recent = slices.Clone(l.recent[max(len(l.recent)-wanted, 0):])
	l.loaded = len(l.recent)
	l.index(l.recent)
	return nil
}

func (s *system) ledgerAddress() *address {
	a := ownAddress(s.env.Bridge+".state.keys", roleLedger)
	a.Partitions = ledgerPartitions
	return a
}

// ledgerTopic creates the topic if it is missing. No error is ErrNoQueue, which would be taken for the destination's.
func (s *system) ledgerTopic(ctx context.Context) (*topic, error) {
	t, _, err := s.ensureLedger(ctx, false)
	if errors.Is(err, connectors.ErrNoQueue) {
		err = connectors.Mark(connectors.ErrDenied, "exactly-once delivery keeps its keys in a topic, which 'qbridge provision' creates: %s", err.Error())
	}
	return t, err
}

func (s *system) ensureLedger(ctx context.Context, dryRun bool) (t *topic, change connectors.Change, err error) {
	a := s.ledgerAddress()
	t, err = s.topic(ctx, a.Topic, 0)
	if errors.Is(err, connectors.ErrNoQueue) {
		var plan *topicPlan
		if plan, err = s.planTopic(ctx, a, 0); err != nil {
			return nil, change, err
		}
		change.Description, change.Created = plan.String(), true
		if dryRun {
			return nil, change, nil
		}
		t, _, err = s.createTopic(ctx, plan)
	}
	switch {
	case err != nil:
		return nil, connectors.Change{}, err
	case len(t.partitions) < ledgerPartitions:
		return nil, change, connectors.Mark(connectors.ErrNoQueue, "topic %s must have %d partitions, and has %d", t.name, ledgerPartitions, len(t.partitions))
	case t.forbids(kmsg.ACLOperationRead) || t.forbids(kmsg.ACLOperationWrite):
		return nil, change, connectors.Mark(connectors.ErrDenied, "the login may not both read and write topic %s, which exactly-once delivery needs", t.name)
	}
	return t, change, nil
}

func (s *system) PrepareDeduplication(ctx context.Context, _ connectors.Address, dryRun bool) (connectors.Change, error) {
	t, change, err := s.ensureLedger(ctx, dryRun)
	if err != nil || change.Created {
		return change, err
	}
	if config, err := s.config(ctx, t.name); err == nil && config["cleanup.policy"] != ledgerConfig["cleanup.policy"] {
		return change, connectors.Mark(errors.ErrUnsupported, "topic %s must have cleanup.policy=compact, or retention removes its keys", t.name)
	}
	return change, nil
}
