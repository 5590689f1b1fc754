package kafka

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/internal/wait"
)

// A fetch waits at the broker for records, and no other can begin meanwhile. So it waits
// only briefly while a partition that it leaves out may soon want more.
const (
	shortestPoll = 10 * time.Millisecond
	longestPoll  = 500 * time.Millisecond
)

// fetchers has a fetcher for each broker that leads a partition which is being read. A fetch can name
// a partition only once, so a broker has more of them if several subscriptions read one topic.
type fetchers struct {
	mu      sync.Mutex
	running map[fetcherID]*fetcher
}

type fetcherID struct{ broker, number int32 }

// fetcher reads a broker's partitions over one connection, and leaves out those whose sources have enough.
type fetcher struct {
	fetcherID
	system *system
	wake   chan struct{}

	// Guarded by fetchers.mu.
	cursors  []*cursor
	joinedAt time.Time // when the last was added
}

// attach hands a cursor to a fetcher at its partition's leader, which t must have.
func (s *system) attach(c *cursor, t *topic) {
	all := &s.fetchers
	all.mu.Lock()
	defer all.mu.Unlock()
	if c.source.hasEnded() {
		return
	}
	same := func(other *cursor) bool { return other.partition == c.partition && other.source.topic.name == t.name }
	id := fetcherID{broker: t.partitions[c.partition].Leader}
	for all.running[id] != nil && slices.ContainsFunc(all.running[id].cursors, same) {
		id.number++
	}
	f := all.running[id]
	if f == nil {
		f = &fetcher{fetcherID: id, system: s, wake: make(chan struct{}, 1)}
		if all.running == nil {
			all.running = map[fetcherID]*fetcher{}
		}
		all.running[id] = f
		go f.run()
	}
	c.topic, f.cursors, f.joinedAt = t, append(f.cursors, c), time.Now()
	c.fetcher.Store(f)
	signal(f.wake)
}

func (s *system) detach(c *cursor) {
	s.fetchers.mu.Lock()
	defer s.fetchers.mu.Unlock()
	if f := c.fetcher.Swap(nil); f != nil {
		f.cursors = slices.DeleteFunc(f.cursors, func(other *cursor) bool { return other == c })
		signal(f.wake)
	}
}

// members retires the fetcher if it has none.
func (f *fetcher) members() (cursors []*cursor, joinedAt time.Time) {
	all := &f.system.fetchers
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(f.cursors) == 0 {
		delete(all.running, f.fetcherID)
	}
	return slices.Clone(f.cursors), f.joinedAt
}

// partitionOf names a partition in an answer, which has either the topic's name or its id.
type partitionOf struct {
	name      string
	id        topicID
	partition int32
}

type asked struct {
	*cursor
	offset int64
}

func (f *fetcher) run() {
	life := f.system.life
	for cursors, joinedAt := f.members(); len(cursors) > 0; cursors, joinedAt = f.members() {
		request, askers := planFetch(cursors, joinedAt)
		switch began := time.Now(); {
		case life.Err() != nil:
			for _, c := range cursors {
				f.system.detach(c)
				c.source.end(errClosed)
			}
		case len(askers) == 0:
			select {
			case <-f.wake:
			case <-life.Done():
			}
		case !f.fetch(request, askers): // a broker may answer at once and with nothing
			wait.Sleep(life, shortestPoll/2-time.Since(began))
		}
	}
}

func planFetch(cursors []*cursor, busyAt time.Time) (*kmsg.FetchRequest, []asked) {
	// Only the first partition with records gets a batch that is over its limit, so they take turns at being first.
	slices.SortStableFunc(cursors, func(a, b *cursor) int { return a.servedAt.Compare(b.servedAt) })
	request, askers := newFetchRequest(readCommitted), make([]asked, 0, len(cursors))
	for _, c := range cursors {
		if from, room := c.ask(); room > 0 {
			addToFetch(request, c.topic, c.partition, from, int32(room))
			askers = append(askers, asked{c, from.offset})
		} else if c.servedAt.After(busyAt) {
			busyAt = c.servedAt
		}
	}
	request.MaxWaitMillis = int32(min(max(time.Since(busyAt)/4, shortestPoll), longestPoll).Milliseconds())
	return request, askers
}

// fetch reports whether it brought any records.
func (f *fetcher) fetch(request *kmsg.FetchRequest, askers []asked) (brought bool) {
	response, failure := f.request(request)
	answers, withRecords := make(map[partitionOf]*kmsg.FetchResponseTopicPartition, len(askers)), 0
	for _, t := range response {
		for i := range t.Partitions {
			answers[partitionOf{t.Topic, t.TopicID, t.Partitions[i].Partition}] = &t.Partitions[i]
			withRecords += min(len(t.Partitions[i].RecordBatches), 1)
		}
	}
	for _, a := range askers {
		answer, err := answers[partitionOf{id: a.topic.id, partition: a.partition}], failure
		if answer == nil {
			answer = answers[partitionOf{name: a.topic.name, partition: a.partition}]
		}
		switch {
		case answer == nil: // a broker that throttles a client leaves everything out
		case answer.ErrorCode == kerr.OffsetOutOfRange.Code, answer.DivergingEpoch.EndOffset >= 0:
			err = unreadable("%s no longer has offset %d", a.topic.describe(a.partition), a.offset)
		case answer.ErrorCode != 0:
			err = kerr.ErrorForCode(answer.ErrorCode)
		default:
			brought = a.accept(answer, a.offset, withRecords > 1) || brought
		}
		if err != nil {
			f.system.detach(a.cursor)
			go a.relocate(err)
		}
	}
	return brought
}

func (f *fetcher) request(request *kmsg.FetchRequest) ([]kmsg.FetchResponseTopic, error) {
	client, err := f.system.client(fmt.Sprint("reading ", f.number+1))
	if err != nil {
		return nil, err
	}
	response, err := request.RequestWith(f.system.life, client.Broker(int(f.broker)))
	if err != nil {
		return nil, err
	}
	return response.Topics, kerr.ErrorForCode(response.ErrorCode)
}
