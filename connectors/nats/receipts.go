package nats

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

// A consumed message leaves no trace in a work queue, so the proof that it was stored is kept
// in a stream of the bridge's own. That stream takes in the reply subjects of keyed messages:
// the server itself files each acknowledgment there, whether or not the bridge lives to see it.
// A receipt can be missing, and the message is then stored again. None can be false.
//
//	<root>.<pipe>.sent.<link>.<round>          a keyRecord of a round, published ahead of it
//	<root>.<pipe>.ack.<link>.<round>.<suffix>  the destination's answers to that round
//	<root>.<pipe>.stored                       a keyRecord that replaces all earlier receipts
const (
	receiptsPrefix  = "_QBRIDGE.$RECEIPTS."
	receiptsVersion = 1
)

// keyRecord is a list of keys, or a part of one.
type keyRecord struct {
	keyRecordHead
	keys []digest
}

// keyRecordHead is stored big-endian, ahead of the keys.
type keyRecordHead struct {
	Version uint8
	Created int64  // when the destination stream was, in nanoseconds
	After   uint64 // a sequence number that the destination had reached by then
	Offset  uint32 // of the first key within the list
}

func (r *keyRecord) encode() []byte {
	data := make([]byte, 0, binary.Size(r.keyRecordHead)+len(r.keys)*len(digest{}))
	data, _ = binary.Append(data, binary.BigEndian, r.keyRecordHead) // its size is fixed
	for i := range r.keys {
		data = append(data, r.keys[i][:]...)
	}
	return data
}

func decodeKeyRecord(data []byte) (r keyRecord, ok bool) {
	n, err := binary.Decode(data, binary.BigEndian, &r.keyRecordHead)
	if err != nil || r.Version != receiptsVersion || (len(data)-n)%len(digest{}) != 0 {
		return keyRecord{}, false
	}
	for key := range slices.Chunk(data[n:], len(digest{})) {
		r.keys = append(r.keys, digest(key))
	}
	return r, true
}

// receiptsAddress is where the bridge keeps its receipts in a domain. Subjects cross
// leaf links, so each domain has its own.
func (s *system) receiptsAddress(domain string) *address {
	root := receiptsPrefix + checksumOf(s.env.Bridge + " " + domain)[1:]
	return &address{Subject: root + ".>", Stream: nameFor(s.env.Bridge + ".receipts"), role: roleReceipts, settings: s.settings}
}

func rootOf(receipts *address) string { return strings.TrimSuffix(receipts.Subject, ">") }

// ensureReceipts creates the stream of receipts if it is missing, and checks the rights to use it.
func (s *system) ensureReceipts(ctx context.Context, l *link, a *address, dryRun bool) (created bool, err error) {
	if err := l.checkPublish(ctx, a.Subject); err != nil {
		return false, err
	}
	if err := l.checkPublish(ctx, l.apiPrefix+"STREAM.PURGE."+a.Stream); err != nil {
		return false, err
	}
	if err := l.subscribeToReceipts(ctx, rootOf(a)); err != nil {
		return false, err
	}
	switch info, err := l.stream(ctx, a.Stream); {
	case errors.Is(err, connectors.ErrNoQueue):
	case err == nil && !anyCovers(info.Config.Subjects, a.Subject):
		return false, notTakenIn(a, a.Subject)
	default:
		return false, err
	}
	if err := l.checkPublish(ctx, l.apiPrefix+"STREAM.CREATE."+a.Stream); err != nil {
		return false, fmt.Errorf("stream %s is missing, which 'qbridge provision' creates, and %w", a.Stream, err)
	}
	_, err = s.createStream(ctx, l, a, connectors.ProvisionOptions{DryRun: dryRun})
	if errors.Is(err, connectors.ErrUnavailable) { // no receipt exists yet that would be worth waiting for
		err = connectors.Mark(connectors.ErrNoQueue, "%s", err.Error())
	}
	return err == nil, err
}

// subscribeToReceipts lets the link's listeners hear the answers that are filed as receipts.
func (l *link) subscribeToReceipts(ctx context.Context, root string) error {
	l.receiptsMu.Lock()
	defer l.receiptsMu.Unlock()
	if l.receiptsRoot == root {
		return nil
	}
	infix := ".ack." + l.id + "."
	_, err := l.subscribe(ctx, root+"*"+infix+">", "", func(m *nats.Msg) {
		_, rest, _ := strings.Cut(m.Subject[len(root):], infix)
		l.dispatch(m, rest)
	})
	if err == nil {
		l.receiptsRoot = root
	}
	return err
}

// receiptLog is one pipe's receipts for one address.
type receiptLog struct {
	system  *system
	link    *link
	address *address // of all pipes' receipts
	prefix  string   // of this log's subjects; ends with a dot
	home    *stream
	reached uint64 // a sequence number that home is known to have reached

	purgeDenied atomic.Pointer[error]
}

// openReceipts returns nil where receipts cannot be kept.
func (k *sink) openReceipts(ctx context.Context, to *address, home *stream, reached uint64) (*receiptLog, error) {
	if to.role != roleQueue && to.role != roleTopic {
		return nil, nil
	}
	a := k.system.receiptsAddress(home.domain)
	switch _, err := k.system.ensureReceipts(ctx, k.link, a, false); {
	case connectors.NeedsOperator(err):
		k.warnOfNoReceipts(home, err)
		return nil, nil
	case err != nil:
		return nil, err
	}
	prefix := logPrefix(a, k.options.Pipe, home, to)
	return &receiptLog{system: k.system, link: k.link, address: a, prefix: prefix, home: home, reached: reached}, nil
}

func logPrefix(receipts *address, pipe string, home *stream, to *address) string {
	return rootOf(receipts) + pipe + checksumOf(home.config.Name+" "+to.Subject) + "."
}

func (k *sink) warnOfNoReceipts(home *stream, cause error) {
	k.link.log.Warn("cannot keep receipts: a message that is consumed before it is settled may be stored again after a long outage",
		"stream", home.config.Name, "error", cause)
}

// records splits a list of keys into messages. An empty list is one message.
func (r *receiptLog) records(keys []digest) (bodies [][]byte) {
	const head, largest = 32, 256 << 10
	perRecord := max(int(min(r.link.conn.MaxPayload(), largest)-head)/len(digest{}), 1)
	for offset := 0; offset == 0 || offset < len(keys); offset += perRecord {
		record := keyRecord{
			keyRecordHead{receiptsVersion, r.home.created.UnixNano(), r.reached, uint32(offset)},
			keys[offset:min(offset+perRecord, len(keys))],
		}
		bodies = append(bodies, record.encode())
	}
	return bodies
}

// announce publishes a round's keys, on the link that the round is about to take. It returns
// how the round's reply subjects must begin, for the listener with that id to hear the answers.
func (r *receiptLog) announce(ctx context.Context, l *link, listener string, round []*item) (inbox string, err error) {
	if err := l.subscribeToReceipts(ctx, rootOf(r.address)); err != nil {
		return "", err
	}
	keys := make([]digest, len(round))
	for i, it := range round {
		keys[i] = it.digest
	}
	name := l.id + "." + listener
	for _, body := range r.records(keys) {
		if err := l.publish(&nats.Msg{Subject: r.prefix + "sent." + name, Data: body}); err != nil {
			return "", err
		}
	}
	return r.prefix + "ack." + name + ".", nil
}

func (r *receiptLog) noteSequence(sequence uint64) {
	if r != nil {
		r.reached = max(r.reached, sequence)
	}
}

// checkpoint stores the keys, and then deletes the receipts that came before.
func (r *receiptLog) checkpoint(ctx context.Context, keys []digest) error {
	if denied := r.purgeDenied.Load(); denied != nil {
		return *denied
	}
	first, err := r.store(ctx, keys)
	switch {
	case err == nil:
		go func() { _ = r.purge(r.link.life, jetstream.WithPurgeSequence(first)) }() // else the next checkpoint does it
		return nil
	case hasCode(err, codeAccountFull, codeServerFull): // the receipts must not be what keeps it full
		err = r.purge(ctx)
	case errors.Is(err, jetstream.ErrNoStreamResponse):
		_, err = r.system.ensureReceipts(ctx, r.link, r.address, false)
	}
	if err == nil {
		_, err = r.store(ctx, keys)
	}
	return err
}

// store returns the sequence number of the first record.
func (r *receiptLog) store(ctx context.Context, keys []digest) (first uint64, _ error) {
	subject := r.prefix + "stored"
	for _, body := range r.records(keys) {
		ack, err := exchange(ctx, r.link, subject, requestTimeout, func(ctx context.Context) (*jetstream.PubAck, error) {
			return r.link.js.Publish(ctx, subject, body, jetstream.WithRetryAttempts(0))
		})
		if err != nil {
			return 0, err
		}
		if first == 0 {
			first = ack.Sequence
		}
	}
	return first, nil
}

func (r *receiptLog) purge(ctx context.Context, options ...jetstream.StreamPurgeOpt) error {
	stream, err := r.link.handle(ctx, r.address.Stream)
	if err == nil {
		err = r.link.do(ctx, "STREAM.PURGE."+r.address.Stream, func(ctx context.Context) error {
			return stream.Purge(ctx, append(options, jetstream.WithPurgeSubject(r.prefix+">"))...)
		})
	}
	if errors.Is(err, connectors.ErrDenied) {
		r.purgeDenied.Store(&err)
	}
	return err
}

// read returns what the receipts prove.
func (r *receiptLog) read(ctx context.Context, onProgress func()) (evidence, error) {
	replay := newReplay(r.home, r.reached)
	visit := func(m *storedMessage) bool {
		if onProgress != nil {
			onProgress()
		}
		replay.add(strings.TrimPrefix(m.Subject, r.prefix), m.Data)
		return true
	}
	name, filter := r.address.Stream, r.prefix+">"
	err := r.link.browse(ctx, name, jetstream.ConsumerConfig{FilterSubject: filter}, browseBatch, visit)
	if cannotBrowse(err) {
		replay = newReplay(r.home, r.reached)
		var m *storedMessage
		for m, err = r.link.get(ctx, name, 1, filter); m != nil; m, err = r.link.get(ctx, name, m.Sequence+1, filter) {
			visit(m)
		}
	}
	if err != nil {
		return evidence{}, fmt.Errorf("cannot read the receipts in stream %s: %w", name, err)
	}
	return replay.evidence(), nil
}
