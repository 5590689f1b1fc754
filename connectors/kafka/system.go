package kafka

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
)

var errClosed = errors.New("the connection to Kafka is closed")

type system struct {
	settings *settings
	env      connectors.Env
	life     context.Context // ends with Close
	end      context.CancelFunc
	topics   topicCache
	groups   applicationCache
	seeding  sync.Mutex // keeps the partitions of one topic from each seeding it
	fetchers fetchers
	ousted   sync.Map // has the copyKey of each partition that another reader took from this process

	mu      sync.Mutex
	clients map[string]*kgo.Client // by purpose
}

func (s *settings) Open(env connectors.Env) connectors.System {
	if env.Log == nil {
		env.Log = slog.New(slog.DiscardHandler)
	}
	sys := &system{settings: s, env: env, clients: map[string]*kgo.Client{}}
	sys.life, sys.end = context.WithCancel(context.Background())
	return sys
}

// client returns the shared client for a purpose. A broker answers the requests of a connection
// one at a time, so those that may wait have clients of their own.
func (s *system) client(purpose string) (*kgo.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return nil, errClosed
	}
	if client := s.clients[purpose]; client != nil {
		return client, nil
	}
	client, err := s.newClient(purpose)
	if err == nil {
		s.clients[purpose] = client
	}
	return client, err
}

// control returns the client for metadata, offsets and administration.
func (s *system) control() (*kgo.Client, error) { return s.client("control") }

// Request makes the system a kmsg.Requestor, which sends through the control client.
func (s *system) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	client, err := s.control()
	if err != nil {
		return nil, err
	}
	return client.Request(ctx, request)
}

func (s *system) Close(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end()
	for _, client := range s.clients {
		client.Close()
	}
	clear(s.clients)
	return nil
}

func (s *system) Partitions(ctx context.Context, queue connectors.Address) ([]connectors.Address, error) {
	a := addressOf(queue)
	t, err := s.topic(ctx, a.Topic, 0)
	if err != nil {
		return nil, err
	}
	// What is new counts from now, and not from when the destination first lets a source open. Members leave their own offsets.
	if a.Start == startNew {
		if _, err := s.placeReader(ctx, a, t, false); err != nil && !errors.Is(err, connectors.ErrBusy) {
			return nil, err
		}
	}
	partitions := make([]connectors.Address, len(t.partitions))
	for i := range partitions {
		partitions[i] = a.onePartition(int32(i))
	}
	return partitions, nil
}
