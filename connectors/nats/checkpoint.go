package nats

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const checkpointVersion = 1

// checkpoint says where to go on reading a stream that keeps its history, should its
// consumer be missing. It is stored in Env.Store, as JSON.
type checkpoint struct {
	Version int `json:"version"`

	// StreamCreated is zero while a topic has no stream. Any other stream than this one
	// is younger than the pipe, and so is read from its start.
	StreamCreated time.Time `json:"stream_created,omitzero"`

	// Next is the first sequence number that may be unsettled. It is kept only for a
	// consumer that expires, or that is yet to be made.
	Next uint64 `json:"next,omitempty"`

	// Consumer is the configuration of an application's consumer that expires.
	Consumer *jetstream.ConsumerConfig `json:"consumer,omitempty"`
}

func checkpointKey(a *address) string { return "checkpoint " + a.Key() + " " + a.Consumer }

// loadCheckpoint returns one of Version 0 if there is none.
func (s *system) loadCheckpoint(ctx context.Context, a *address) (saved checkpoint, _ error) {
	if s.env.Store == nil {
		return saved, nil
	}
	data, err := s.env.Store.Get(ctx, checkpointKey(a))
	if err != nil {
		return saved, fmt.Errorf("cannot read from the state where to go on reading %s: %w", a.Subject, err)
	}
	if data != nil && (json.Unmarshal(data, &saved) != nil || saved.Version != checkpointVersion) {
		return checkpoint{}, fmt.Errorf("the state's record of where to go on reading %s is damaged, or from a later release", a.Subject)
	}
	return saved, nil
}

// resumingConfig is the configuration for a consumer that is missing. It goes on from the
// consumer that a queue or topic had before an edit, or from the address's checkpoint, if there is one.
func (s *system) resumingConfig(ctx context.Context, stream *jetstream.StreamInfo, a *address, application bool) (jetstream.ConsumerConfig, error) {
	config := s.consumerConfig(stream, a, application)
	if application || stream.Config.Retention == jetstream.WorkQueuePolicy {
		return config, nil
	}
	former, err := s.formerConsumers(ctx, stream, a)
	if err != nil {
		return config, err
	} else if len(former) > 0 {
		resumeAfter(former[0], &config)
		return config, nil
	}
	if resumed, err := s.resumeAfterLastReader(ctx, stream, a, &config); resumed || err != nil {
		return config, err
	}
	saved, err := s.loadCheckpoint(ctx, a)
	switch {
	case saved.Version == 0:
	case !saved.StreamCreated.Equal(stream.Created):
		config.DeliverPolicy = jetstream.DeliverAllPolicy
	case saved.Next > 0:
		if saved.Consumer != nil {
			config = *saved.Consumer
		}
		config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = jetstream.DeliverByStartSequencePolicy, saved.Next, nil
	}
	return config, err
}

// checkpointer stores one address's checkpoint whenever it changes.
type checkpointer struct {
	system *system
	from   *address

	mu     sync.Mutex
	saved  checkpoint // its Version is 0 until one has been loaded or stored
	warned bool
}

// save only warns of a failure, since the pipe needs no checkpoint to run. Recheck tries again.
func (c *checkpointer) save(ctx context.Context, next checkpoint) {
	c.update(ctx, func(checkpoint) checkpoint { return next })
}

// ensure saves a checkpoint with no stream, unless there is one already.
func (c *checkpointer) ensure(ctx context.Context) {
	c.update(ctx, func(saved checkpoint) checkpoint { return saved })
}

func (c *checkpointer) update(ctx context.Context, change func(saved checkpoint) checkpoint) {
	if c.system.env.Store == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.write(ctx, change); err != nil && !c.warned {
		c.warned = true
		c.system.env.Log.Warn("cannot record in the state how far a subject has been read", "subject", c.from.Subject, "error", err)
	}
}

func (c *checkpointer) write(ctx context.Context, change func(saved checkpoint) checkpoint) error {
	if c.saved.Version == 0 {
		loaded, err := c.system.loadCheckpoint(ctx, c.from)
		if err != nil {
			return err
		}
		c.saved = loaded
	}
	old := c.saved
	next := change(old)
	next.Version = checkpointVersion
	if next.Version == old.Version && next.StreamCreated.Equal(old.StreamCreated) && next.Next == old.Next {
		return nil
	}
	data, err := json.Marshal(next)
	if err == nil {
		err = c.system.env.Store.Put(ctx, checkpointKey(c.from), data)
	}
	if err == nil {
		c.saved = next
	}
	return err
}

// firstUncrossed returns where a topic's plain subscription stopped, or 0. A consumer that
// "provision" made while that ran begins earlier.
func (src *streamSource) firstUncrossed(ctx context.Context, c *jetstream.ConsumerInfo) uint64 {
	if src.from.role != roleSubscription || c.Delivered.Consumer > 0 || c.NumPending == 0 {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	saved, _ := src.system.loadCheckpoint(ctx, src.from) // without it, a few events cross twice
	if !saved.StreamCreated.Equal(src.stream.Created) {
		return 0
	}
	return saved.Next
}

// expires reports whether the server may delete the consumer, and its position with it.
func (src *streamSource) expires() bool {
	return src.checkpoints != nil && src.config.InactiveThreshold > 0
}

// saveCheckpoint records a consumer's position if it expires, and its stream if a new
// consumer would skip what is stored.
func (src *streamSource) saveCheckpoint(ctx context.Context, c *jetstream.ConsumerInfo) {
	switch {
	case src.expires() && c.NumAckPending == 0:
		src.checkpoints.save(ctx, src.checkpointAt(c.Delivered.Stream+1))
	case src.expires():
		src.advanceCheckpoint(ctx, c.AckFloor.Stream+1)
	case src.checkpoints != nil && src.from.Start == startNew:
		src.checkpoints.save(ctx, checkpoint{StreamCreated: src.stream.Created})
	}
}

// advanceCheckpoint never moves back: until its first acknowledgment, a consumer's floor
// may lie before its start.
func (src *streamSource) advanceCheckpoint(ctx context.Context, next uint64) {
	src.checkpoints.update(ctx, func(saved checkpoint) checkpoint {
		if saved.StreamCreated.Equal(src.stream.Created) {
			return src.checkpointAt(max(next, saved.Next))
		}
		return src.checkpointAt(next)
	})
}

func (src *streamSource) checkpointAt(next uint64) checkpoint {
	at := checkpoint{StreamCreated: src.stream.Created, Next: next}
	if src.from.Consumer != "" {
		at.Consumer = &src.config
	}
	return at
}
