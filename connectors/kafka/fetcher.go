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

// A fetch waits at the broker for records, and holds up its connection meanwhile. So partitions that come to want
// more during a long poll are read over a second connection, in polls too short to delay the next long one.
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

// fetcher reads a broker's partitions, and leaves out those whose sources have enough.
type fetcher struct {
	fetcherID
	system *system
	wake   chan struct{}

	cursors []*cursor // guarded by fetchers.mu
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
	c.topic, f.cursors = t, append(f.cursors, c)
	c.fetcher.Store(f)
	wait.Signal(f.wake)
}

func (s *system) detach(c *cursor) {
	s.fetchers.mu.Lock()
	defer s.fetchers.mu.Unlock()
	if f := c.fetcher.Swap(nil); f != nil {
		f.cursors = slices.DeleteFunc(f.cursors, func(other *cursor) bool { return other == c })
		wait.Signal(f.wake)
	}
}

func (f *fetcher) members() []*cursor {
	f.system.fetchers.mu.Lock()
	defer f.system.fetchers.mu.Unlock()
	return slices.Clone(f.cursors)
}

// retire does so only if the fetcher has no cursors left.
func (f *fetcher) retire() bool {
	all := &f.system.fetchers
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(f.cursors) == 0 {
		delete(all.running, f.fetcherID)
	}
	return len(f.cursors) == 0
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
	for life := f.system.life; !f.retire(); {
		cursors := f.members()
		switch request, askers := planFetch(cursors, longestPoll); {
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
		default:
			polled := make(chan struct{})
			go func() {
				defer close(polled)
				f.poll("reading", request, askers)
			}()
			f.serveOthers(askers, polled)
		}
	}
}

// serveOthers fetches for the cursors that a long poll has left out, until that ends.
func (f *fetcher) serveOthers(polling []asked, polled <-chan struct{}) {
	inPoll := make(map[*cursor]bool, len(polling))
	for _, a := range polling {
		inPoll[a.cursor] = true
	}
	for {
		select {
		case <-polled:
		case <-f.wake:
		}
		select {
		case <-polled: // this comes first, if both are ready
			return
		default:
		}
		others := slices.DeleteFunc(f.members(), func(c *cursor) bool { return inPoll[c] })
		if request, askers := planFetch(others, shortestPoll); len(askers) > 0 {
			f.poll("catching up", request, askers)
			wait.Signal(f.wake) // they may want more
		}
	}
}

func planFetch(cursors []*cursor, longest time.Duration) (*kmsg.FetchRequest, []asked) {
	// Only the first partition with records gets a batch that is over its limit, so they take turns at being first.
	slices.SortStableFunc(cursors, func(a, b *cursor) int { return a.servedAt.Compare(b.servedAt) })
	request, askers := newFetchRequest(readCommitted), make([]asked, 0, len(cursors))
	request.MaxWaitMillis = int32(longest.Milliseconds())
	for _, c := range cursors {
		if from, room := c.ask(); room > 0 {
			addToFetch(request, c.topic, c.partition, from, int32(room))
			askers = append(askers, asked{c, from.offset})
		}
	}
	return request, askers
}

// poll pauses if the broker answers at once and with nothing.
func (f *fetcher) poll(purpose string, request *kmsg.FetchRequest, askers []asked) {
	if began := time.Now(); !f.fetch(purpose, request, askers) {
		wait.Sleep(f.system.life, shortestPoll/2-time.Since(began))
	}
}

// fetch reports whether it brought any records.
func (f *fetcher) fetch(purpose string, request *kmsg.FetchRequest, askers []asked) (brought bool) {
	response, failure := f.request(purpose, request)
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

func (f *fetcher) request(purpose string, request *kmsg.FetchRequest) ([]kmsg.FetchResponseTopic, error) {
	client, err := f.system.client(fmt.Sprint(purpose, " ", f.number+1))
	if err != nil {
		return nil, err
	}
	response, err := request.RequestWith(f.system.life, client.Broker(int(f.broker)))
	if err != nil {
		return nil, err
	}
	return response.Topics, kerr.ErrorForCode(response.ErrorCode)
}
