package rabbitmq

import (
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
)

// statsLag covers the five seconds for which the management plugin collects by default.
const statsLag = 6 * time.Second

// queueStats is what the management API reports of a queue in use. All but the members are seconds old.
type queueStats struct {
	Leader string   `json:"leader"`
	Online []string `json:"online"`
	State  string   `json:"state"`

	Messages       int64 `json:"messages"`
	Unacknowledged int64 `json:"messages_unacknowledged"`
	MessageBytes   int64 `json:"message_bytes"`

	Totals struct {
		Publish      int64 `json:"publish"`
		Deliver      int64 `json:"deliver"`
		Ack          int64 `json:"ack"`
		DeliverNoAck int64 `json:"deliver_no_ack"`
		GetNoAck     int64 `json:"get_no_ack"`

		Publishing statsRate `json:"publish_details"`
		Delivering statsRate `json:"deliver_get_details"`
	} `json:"message_stats"`
}

type statsRate struct {
	PerSecond float64 `json:"rate"`
}

func (t *topology) countsNothing() bool { return t.DisableStats || t.RatesMode == "none" }

// confirms reports whether a quorum queue's answer to a passive declare came from its
// leader. With no leader, or none that answers in time, both counts are 0.
func (q *queueFacts) confirms(state amqp.Queue, answeredIn time.Duration) bool {
	const leaderTimeout = 250 * time.Millisecond
	return state.Messages > 0 || state.Consumers > 0 || q.hasLeader() && (answeredIn < leaderTimeout || q.Messages == 0)
}

func (q *queueFacts) hasLeader() bool {
	return q.State == "running" && slices.Contains(q.Online, q.Leader)
}

// leaderAdvice takes the advice for a management API that cannot be asked.
func (q *queueFacts) leaderAdvice(forAPI string) string {
	switch {
	case !q.fromAPI:
		return "ask while the bridge reads it, or " + forAPI
	case q.hasLeader():
		return "this one's was slow to answer, so ask again"
	default:
		return "this one has none, so restore a majority of its members"
	}
}

// bytes is 0 where the statistics have not caught up with the queue.
func (q *queueFacts) bytes(state amqp.Queue) int64 {
	if q.Messages == 0 || int64(state.Messages) > 2*q.Messages {
		return 0
	}
	return max(q.MessageBytes, q.MessageBytes/q.Messages*int64(state.Messages))
}

func (q *queueFacts) counters(state amqp.Queue, t *topology) *connectors.Counters {
	if !q.fromAPI || t.Version == "" || t.countsNothing() || q.kind() == stream {
		return nil
	}
	totals := &q.Totals
	c := &connectors.Counters{
		Restarted: t.restarted, Lag: statsLag,
		Received: totals.Publish, Held: int64(state.Messages), Acknowledged: totals.Ack + totals.DeliverNoAck + totals.GetNoAck,
		Margin: int64((totals.Publishing.PerSecond + totals.Delivering.PerSecond) * 2 * statsLag.Seconds()),
	}
	if state.Consumers > 0 {
		c.Held += q.Unacknowledged
	} else {
		c.Margin += q.Unacknowledged // given back since, or taken with basic.get
	}
	if q.has("dead-letter-exchange") {
		c.Rejected = max(totals.Deliver-totals.Ack, 0) // rejections are not counted
	}
	return c
}
