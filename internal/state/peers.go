package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/state/lease"
	"github.com/qbridge/qbridge/internal/wait"
)

// pipesAtOnce keeps an answer well below a NATS server's default limit.
const pipesAtOnce = 200

const resubscribeInterval = 500 * time.Millisecond

// peerAnswer is one part of an instance's answer.
type peerAnswer struct {
	Pipes []bridge.PipeStatus `json:"pipes"`
	Last  bool                `json:"last"`
}

// withStandby asks for the pipes that stand by too. One that has not heard of a pause takes over from one that has.
const withStandby = "standby"

// AnswerPeers tells commands, wherever they run, of this instance's pipes until ctx
// ends. Where the state is not shared, it returns at once.
func (s *State) AnswerPeers(ctx context.Context, pipes func() []bridge.PipeStatus) {
	if !s.isShared() {
		return
	}
	answer := func(question *nats.Msg) {
		all := pipes()
		if string(question.Data) != withStandby {
			all = slices.DeleteFunc(all, func(p bridge.PipeStatus) bool { return p.State == bridge.Standby })
		}
		for last := false; !last; {
			n := min(len(all), pipesAtOnce)
			last = n == len(all)
			data, _ := json.Marshal(peerAnswer{all[:n], last})
			_ = question.Respond(data) // the command asks again
			all = all[n:]
		}
	}
	var listener *nats.Subscription
	for {
		if kv := s.main.Opened(); kv != nil && !listener.IsValid() {
			listener, _ = kv.JS.Conn().Subscribe(s.main.Subject("pipes"), answer)
		}
		if !wait.Sleep(ctx, resubscribeInterval) {
			_ = listener.Unsubscribe()
			return
		}
	}
}

// PeerPipes returns the pipes of all instances that share the state, except those
// that stand by. It reports false if none answers.
func (s *State) PeerPipes(ctx context.Context) (pipes []bridge.PipeStatus, answered bool) {
	if !s.isShared() {
		return nil, false
	}
	pipes, answered, _ = s.askPeers(ctx, "")
	return pipes, answered
}

// askPeers fails unless every member answers.
func (s *State) askPeers(ctx context.Context, question string) (pipes []bridge.PipeStatus, answered bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	kv, err := s.main.Bucket(ctx)
	if err != nil {
		return nil, false, err
	}
	members, err := lease.Members(ctx, kv)
	if err != nil {
		return nil, false, err
	}
	conn := kv.JS.Conn()
	inbox, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, false, err
	}
	defer func() { _ = inbox.Unsubscribe() }()
	err = conn.PublishRequest(s.main.Subject("pipes"), inbox.Subject, []byte(question))
	for silent := max(members, 1); err == nil && silent > 0; {
		var part *nats.Msg
		var answer peerAnswer
		part, err = inbox.NextMsgWithContext(ctx)
		if err == nil && json.Unmarshal(part.Data, &answer) == nil {
			pipes = append(pipes, answer.Pipes...)
			if answer.Last {
				silent, answered = silent-1, true
			}
		}
	}
	return pipes, answered, err
}

// AwaitPaused returns once every instance that shares the state has paused, or resumed, the named queues.
// Where the state is not shared, it returns at once.
func (s *State) AwaitPaused(ctx context.Context, names []string, paused bool) error {
	if !s.isShared() {
		return nil
	}
	named := map[string]bool{}
	for _, name := range names {
		named[name] = true
	}
	behind := func(p bridge.PipeStatus) bool {
		// A single pipe that is resumed may still be paused with its queue.
		return (named[p.Queue] || paused && named[bridge.PipeName(p.Queue, p.From)]) && (p.State == bridge.Paused) != paused
	}
	for {
		pipes, _, err := s.askPeers(ctx, withStandby)
		if errors.Is(err, nats.ErrNoResponders) || err == nil && !slices.ContainsFunc(pipes, behind) {
			return nil
		}
		if !wait.Sleep(ctx, 100*time.Millisecond) {
			return fmt.Errorf("it is recorded in the state, but not every instance has confirmed it: %w", context.Cause(ctx))
		}
	}
}
