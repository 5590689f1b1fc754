package kafka

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

const (
	// writingClients is how many connections to a broker all sinks share.
	writingClients = 4

	// metadataAge is how long a sink goes by what it knows of a topic, such as its number of partitions.
	metadataAge = 10 * time.Second

	// A round is at most this large. A transaction costs the same whatever its size, so that may be larger.
	roundBytes       = defaultBatchBytes
	transactionBytes = 8 << 20
)

// sink writes in rounds. Each takes all that was sent during the one before, and ends when the
// brokers have answered. So batches grow with the load, and nothing overtakes a record that fails.
type sink struct {
	system     *system
	options    connectors.SinkOptions
	client     *kgo.Client
	compressor kgo.Compressor // nil for none
	life       context.Context
	end        context.CancelFunc
	latch      connectors.Latch
	sent       chan struct{} // wakes gather

	mu         sync.Mutex
	waiting    []*receipt
	idle       chan struct{} // closed when the rounds have stopped; nil if they are not running
	delayCause error         // why the round is taking long, if that is known

	// Owned by the rounds, and by Probe while there are none.
	plain       *producer
	once        *transactor
	limits      map[string]*sizeLimits // by topic
	partitioner kgo.TopicPartitioner
	keyed       kgo.Record // for the partitioner
	lastRound   int        // how many messages it had
}

// item is a record on its way.
type item struct {
	record
	size           int // see contentSize
	to             *address
	digest         digest
	hasDigest      bool
	waitIfTooLarge bool

	decided bool
	result  error
}

func (it *item) decide(result error) { it.decided, it.result = true, result }

type receipt struct {
	*arena // until its round has ended

	sink         *sink
	count, bytes int
	results      []error // nil unless one has failed
	done         chan struct{}
}

// arena holds a batch's items and their headers.
type arena struct {
	items   []item
	headers []byte
}

var arenas = sync.Pool{New: func() any { return new(arena) }}

// finish ends a receipt whose items are all decided.
func (r *receipt) finish() {
	for i := range r.items {
		if err := r.items[i].result; err != nil {
			if r.results == nil {
				r.results = make([]error, r.count)
			}
			r.results[i] = err
		}
	}
	clear(r.items)
	arenas.Put(r.arena)
	r.arena = nil
	close(r.done)
}

func (s *system) OpenSink(_ context.Context, options connectors.SinkOptions) (connectors.Sink, error) {
	client, err := s.client(fmt.Sprint("writing ", crc32.ChecksumIEEE([]byte(options.Pipe))%writingClients+1))
	if err != nil {
		return nil, err
	}
	compressor, err := kgo.DefaultCompressor(compressions[s.settings.Compression])
	if err != nil {
		return nil, err
	}
	k := &sink{
		system: s, options: options, client: client, compressor: compressor,
		sent: make(chan struct{}, 1), limits: map[string]*sizeLimits{}, partitioner: kgo.StickyKeyPartitioner(nil).ForTopic(""),
	}
	k.life, k.end = context.WithCancel(s.life)
	return k, nil
}

func (k *sink) Probe(ctx context.Context, to connectors.Address) error {
	a := addressOf(to)
	k.latch.Reset()
	clear(k.limits)
	t, err := k.system.topic(ctx, a.Topic, 0)
	if err != nil {
		return err
	}
	for _, partition := range t.numbers(a) { // one that can be written is enough
		if err = t.checkWritable(partition); err == nil {
			break
		}
	}
	if err == nil && k.options.Deduplicate && k.once == nil {
		_, err = k.system.ledgerTopic(ctx)
	}
	return err
}

func (t *topic) checkWritable(partition int32) error {
	if t.forbids(kmsg.ACLOperationWrite) {
		return connectors.Mark(connectors.ErrDenied, "the login may not write to topic %s", t.name)
	}
	_, err := t.leader(partition)
	return err
}

func (k *sink) Send(ctx context.Context, batch []connectors.Outgoing) connectors.Receipt {
	if err := ctx.Err(); err != nil || len(batch) == 0 {
		return connectors.Failed(len(batch), k.latch.Note(err))
	}
	r := &receipt{sink: k, count: len(batch), arena: arenas.Get().(*arena), done: make(chan struct{})}
	const usualHeaderBytes = 256
	r.items = slices.Grow(r.items[:0], len(batch))[:len(batch)]
	r.headers = slices.Grow(r.headers[:0], len(batch)*usualHeaderBytes)
	for i := range batch {
		out, it := &batch[i], &r.items[i]
		var err error
		if it.record, err = encode(out, &r.headers); err != nil {
			it.decide(err)
			continue
		}
		it.size, it.to, it.waitIfTooLarge = it.contentSize(), addressOf(out.To), out.WaitIfTooLarge
		it.digest, it.hasDigest = digestOf(out.DedupKey)
		r.bytes += it.sizeAt(len(batch))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.waiting = append(k.waiting, r)
	wait.Signal(k.sent)
	if k.idle == nil {
		k.idle = make(chan struct{})
		go k.run()
	}
	return r
}

func (r *receipt) Wait(ctx context.Context) []error {
	select {
	case <-r.done:
		return r.results
	case <-ctx.Done():
	}
	k := r.sink
	k.end()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.delayCause != nil {
		return connectors.Failed(r.count, fmt.Errorf("%w: %s", ctx.Err(), k.delayCause.Error()))
	}
	return connectors.Failed(r.count, ctx.Err())
}

func (k *sink) run() {
	var items []*item
	for round := k.nextRound(); round != nil; round = k.nextRound() {
		items = items[:0]
		for _, r := range round {
			for i := range r.items {
				items = append(items, &r.items[i])
			}
		}
		if slices.ContainsFunc(items, func(it *item) bool { return it.hasDigest }) {
			k.writeOnce(k.life, items)
		} else {
			k.writePlain(k.life, items)
		}
		for _, it := range items {
			_ = k.latch.Note(it.result)
		}
		k.lastRound = len(items)
		clear(items)
		for _, r := range round {
			r.finish()
		}
	}
}

// gather lets a transaction fill up to half the window, for as long as a backlog keeps coming.
// A large one holds up the source, so the first few messages after it get a moment to prove a backlog too.
func (k *sink) gather() {
	const backlog, lull = 128, 5 * time.Millisecond
	var resumed <-chan time.Time
	if k.lastRound >= max(k.options.Window/4, backlog) {
		resumed = time.After(lull)
	}
	for {
		messages, bytes := k.waitingWithKeys()
		timeout := resumed
		if messages >= backlog {
			timeout = time.After(lull)
		}
		if timeout == nil || messages == 0 || messages >= k.options.Window/2 || bytes >= transactionBytes/2 {
			return
		}
		select {
		case <-k.sent:
		case <-timeout:
			return
		}
	}
}

func (k *sink) waitingWithKeys() (messages, bytes int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, r := range k.waiting {
		if r.items[0].hasDigest {
			messages, bytes = messages+len(r.items), bytes+r.bytes
		}
	}
	return messages, bytes
}

// nextRound returns nil, and marks the sink as idle, if nothing is waiting.
func (k *sink) nextRound() (round []*receipt) {
	k.gather()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.delayCause = nil
	if len(k.waiting) == 0 {
		close(k.idle)
		k.idle = nil
		return nil
	}
	room := roundBytes - k.waiting[0].bytes
	if k.waiting[0].items[0].hasDigest {
		room += transactionBytes - roundBytes
	}
	n := 1
	for ; n < len(k.waiting) && k.waiting[n].bytes <= room; n++ {
		room -= k.waiting[n].bytes
	}
	round = slices.Clone(k.waiting[:n])
	k.waiting = slices.Delete(k.waiting, 0, n)
	return round
}

func (k *sink) writePlain(ctx context.Context, items []*item) {
	lanes := k.route(ctx, items)
	if len(lanes) == 0 {
		return
	}
	if k.plain == nil {
		p, err := k.system.newProducer(ctx)
		if err != nil {
			failUndecided(items, k.system.explain(err, subject{verb: "write to", topic: lanes[0].topic.name}))
			return
		}
		k.plain = p
	}
	if k.write(ctx, k.plain, lanes) != nil {
		k.plain = nil
	}
}

func failUndecided(items []*item, err error) {
	for _, it := range items {
		if !it.decided {
			it.decide(err)
		}
	}
}

// route sorts the undecided items by partition, and decides those that cannot be sent.
func (k *sink) route(ctx context.Context, items []*item) (lanes []*lane) {
	var t *topic
	var l *lane // of the last item, and mostly of the next
	byPartition := map[partitionOf]*lane{}
	for _, it := range items {
		if it.decided {
			continue
		}
		err := k.latch.Err()
		if err == nil && (t == nil || t.name != it.to.Topic) {
			t, err = k.system.topic(ctx, it.to.Topic, metadataAge)
		}
		if err == nil {
			err = k.checkSize(ctx, it)
		}
		if err != nil {
			it.decide(k.latch.Note(err))
			continue
		}
		place := partitionOf{name: t.name, partition: k.partitionFor(it, t)}
		if l == nil || l.place() != place {
			l = byPartition[place]
		}
		if l == nil {
			if err := t.checkWritable(place.partition); err != nil {
				it.decide(k.latch.Note(err))
				continue
			}
			l = &lane{topic: t, partition: place.partition}
			byPartition[place], lanes = l, append(lanes, l)
		}
		l.items = append(l.items, it)
	}
	return lanes
}

// partitionFor places a key as Java's producer does. Records with no key all go to the first partition, and so stay in order.
func (k *sink) partitionFor(it *item, t *topic) int32 {
	switch {
	case it.to.partition != everyPartition:
		return it.to.partition
	case !it.key.present || len(t.partitions) == 1:
		return 0
	}
	if k.keyed.Key == nil {
		k.keyed.Key = []byte{}
	}
	k.keyed.Key = append(k.keyed.Key[:0], it.key.bytes...)
	return int32(k.partitioner.Partition(&k.keyed, len(t.partitions)))
}

func (k *sink) noteDelay(err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.delayCause = err
}

func (k *sink) noteProgress() {
	if k.options.OnProgress != nil {
		k.options.OnProgress()
	}
}

// Close aborts a transaction that is still open, since that would hold up the topic's consumers.
func (k *sink) Close(ctx context.Context) error {
	k.end()
	k.mu.Lock()
	idle := k.idle
	k.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if k.once == nil {
		return nil
	}
	return k.once.abort(ctx)
}
