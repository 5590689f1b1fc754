package rabbitmq

import (
	"context"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
)

// statsLag covers the five seconds for which the management plugin collects by default.
const statsLag = 6 * time.Second

// queueStats is what the management API reports of a queue in use. It is seconds old.
type queueStats struct {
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

// confirmZero checks that a quorum queue which counted no message and no consumer is really empty: it
// gives the same answer when its leader is missing or slow. It returns "" if so, and otherwise advice.
func (s *system) confirmZero(ctx context.Context, q *queueFacts, answeredIn time.Duration) string {
	if !q.fromAPI {
		return "ask while the bridge reads it, or set a management_url that answers"
	}
	// Only with these parameters does the API ask the members, and not just whether their nodes run.
	var live struct {
		Leader  string   `json:"leader"`
		State   string   `json:"state"`
		Members []string `json:"members"`
		Online  []string `json:"online"`
	}
	switch err := s.get(ctx, "queues", q.Name, "disable_stats=true&enable_queue_totals=true", &live); {
	case err != nil:
		return err.Error()
	case live.State != "running" && live.State != "live", // as 3.10 calls it
		!slices.Contains(live.Online, live.Leader), 2*len(live.Online) <= len(live.Members):
		return "this one has none, so restore a majority of its members"
	case answeredIn >= countTimeout && q.Messages > 0:
		return "this one's was slow to answer, so ask again"
	default:
		return ""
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
		Restarted: t.restarted, Lag: statsLag, CountsRefused: q.refusesWhenFull() && (q.has("max-length") || q.has("max-length-bytes")),
		Received: totals.Publish, Held: int64(state.Messages), Unsettled: q.Unacknowledged,
		Acknowledged: totals.Ack + totals.DeliverNoAck + totals.GetNoAck,
		Margin:       int64((totals.Publishing.PerSecond + totals.Delivering.PerSecond) * 2 * statsLag.Seconds()),
	}
	// A closed channel's last counts are discarded now and then, and a node's when it restarts. So they
	// prove a loss only where there is no sign of a consumer, and every node's uptime is known.
	c.Forgets = c.Acknowledged+totals.Deliver > 0 || state.Consumers > 0 || t.restarted.IsZero()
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
