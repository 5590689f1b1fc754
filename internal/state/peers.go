package state

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/state/lease"
)

// pipesAtOnce keeps an answer well below a NATS server's default limit.
const pipesAtOnce = 200

const resubscribeInterval = 500 * time.Millisecond

// peerAnswer is one part of an instance's answer.
type peerAnswer struct {
	Pipes []bridge.PipeStatus `json:"pipes"`
	Last  bool                `json:"last"`
}

// AnswerPeers tells commands, wherever they run, of this instance's pipes until ctx
// ends. Where the state is not shared, it returns at once.
func (s *State) AnswerPeers(ctx context.Context, pipes func() []bridge.PipeStatus) {
	if s.leases == nil {
		return
	}
	answer := func(question *nats.Msg) {
		all := slices.DeleteFunc(pipes(), func(p bridge.PipeStatus) bool { return p.State == bridge.Standby })
		for last := false; !last; {
			n := min(len(all), pipesAtOnce)
			last = n == len(all)
			data, _ := json.Marshal(peerAnswer{all[:n], last})
			_ = question.Respond(data) // the command asks again
			all = all[n:]
		}
	}
	ticker := time.NewTicker(resubscribeInterval)
	defer ticker.Stop()
	var listener *nats.Subscription
	for {
		if kv := s.main.Opened(); kv != nil && !listener.IsValid() {
			listener, _ = kv.JS.Conn().Subscribe(s.main.Subject("pipes"), answer)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			_ = listener.Unsubscribe()
			return
		}
	}
}

// PeerPipes returns the pipes of all instances that share the state, except those
// that stand by. It reports false if none answers.
func (s *State) PeerPipes(ctx context.Context) (pipes []bridge.PipeStatus, answered bool) {
	if s.leases == nil {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	kv, err := s.main.Bucket(ctx)
	if err != nil {
		return nil, false
	}
	members, err := lease.Members(ctx, kv)
	if err != nil {
		return nil, false
	}
	conn := kv.JS.Conn()
	inbox, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, false
	}
	defer func() { _ = inbox.Unsubscribe() }()
	err = conn.PublishRequest(s.main.Subject("pipes"), inbox.Subject, nil)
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
	return pipes, answered
}
