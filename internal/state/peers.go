package state

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/bridge"
)

// pipesAtOnce keeps an answer well below a NATS server's default limit.
const pipesAtOnce = 200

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
	ticker := time.NewTicker(s.leases.timing.beat)
	defer ticker.Stop()
	var listener *nats.Subscription
	for {
		if kv := s.main.opened.Load(); kv != nil && !listener.IsValid() {
			listener, _ = kv.js.Conn().Subscribe(s.main.subject("pipes"), answer)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			_ = listener.Unsubscribe()
			return
		}
	}
}

// PeerPipes returns the pipes of all instances that share the state, but for those
// that stand by. It reports false if none answers.
func (s *State) PeerPipes(ctx context.Context) (pipes []bridge.PipeStatus, answered bool) {
	if s.leases == nil {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	kv, err := s.main.bucket(ctx)
	if err != nil {
		return nil, false
	}
	members, _, err := readTable(ctx, kv)
	if err != nil {
		return nil, false
	}
	conn := kv.js.Conn()
	inbox, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, false
	}
	defer func() { _ = inbox.Unsubscribe() }()
	err = conn.PublishRequest(s.main.subject("pipes"), inbox.Subject, nil)
	for silent := max(len(members), 1); err == nil && silent > 0; {
		var part *nats.Msg
		var answer peerAnswer
		if part, err = inbox.NextMsgWithContext(ctx); err == nil && json.Unmarshal(part.Data, &answer) == nil {
			if pipes = append(pipes, answer.Pipes...); answer.Last {
				silent, answered = silent-1, true
			}
		}
	}
	return pipes, answered
}
