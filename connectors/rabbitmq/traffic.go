package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// By default, RabbitMQ keeps a sample of each counter every 5 seconds for 10 minutes, and every minute for an hour.
const (
	fineSample, fineHistory     = 5 * time.Second, 10 * time.Minute
	coarseSample, coarseHistory = time.Minute, time.Hour

	// statsTimeout is how long statistics may stand still before they count as stale.
	statsTimeout = 20 * time.Second
)

var errNoManagement = connectors.Mark(errors.ErrUnsupported, "RabbitMQ tells that only through its management API: set the system's management_url")

// sampling asks the management API for the history of counters.
type sampling struct{ age, step time.Duration }

func samplingSince(since time.Time) sampling {
	const samples = 30
	age := time.Since(since) + statsLag
	step := (age / samples).Truncate(fineSample) + fineSample
	return sampling{age.Truncate(step) + 2*step, step}
}

func (s sampling) query() string {
	return fmt.Sprintf("msg_rates_age=%d&msg_rates_incr=%d", s.age/time.Second, s.step/time.Second)
}

// messageStats are the counters of a queue or channel. One is absent until it has counted.
type messageStats struct {
	Publish    int64   `json:"publish"`
	Publishing samples `json:"publish_details"`
	Deliver    int64   `json:"deliver_get"`
	Delivering samples `json:"deliver_get_details"`
	GetEmpty   int64   `json:"get_empty"`
	Polling    samples `json:"get_empty_details"`
}

const statsColumns = "message_stats.publish,message_stats.publish_details,message_stats.deliver_get,message_stats.deliver_get_details," +
	"message_stats.get_empty,message_stats.get_empty_details"

type samples struct {
	Newest []struct { // first
		Count int64 `json:"sample"`
		At    int64 `json:"timestamp"`
	} `json:"samples"`
}

// traffic finds a counter's last change. The times are zero if it has never counted.
func (s sampling) traffic(total int64, history samples) (t connectors.Traffic) {
	if total == 0 {
		return t
	}
	delay := fineSample // from a message to its sample
	if s.age > fineHistory {
		delay = coarseSample + fineSample
	}
	t.QuietSince = time.Now()
	for _, sample := range history.Newest {
		at := time.UnixMilli(sample.At)
		if sample.Count == total {
			t.QuietSince = at
			continue
		}
		if time.Since(at) < coarseHistory { // beyond that, a zero may stand for samples that were dropped
			t.Last = at.Add(-delay)
		}
		break
	}
	return t
}

// arrivals also goes by deliveries, since only what comes over AMQP 0-9-1 is counted as published.
func (s sampling) arrivals(stats *messageStats) connectors.Traffic {
	return mergeTraffic(s.traffic(stats.Publish, stats.Publishing), s.traffic(stats.Deliver, stats.Delivering))
}

func mergeTraffic(a, b connectors.Traffic) connectors.Traffic {
	return connectors.Traffic{Last: wait.Latest(a.Last, b.Last), QuietSince: wait.Latest(a.QuietSince, b.QuietSince)}
}

// counted is a queue or a channel.
type counted struct {
	Name       string       `json:"name"`
	Connection jsonObject   `json:"connection_details"` // of a channel
	Stats      messageStats `json:"message_stats"`
}

// read lists twice, since beside samples the API gives each total only as of the last whole step.
func (s sampling) read(list func(query string) ([]counted, error)) (map[string]*counted, error) {
	sampled, err := list(s.query())
	if err != nil {
		return nil, err
	}
	current, err := list("")
	byName := make(map[string]*counted, len(current))
	for i := range current {
		byName[current[i].Name] = &current[i]
	}
	for i := range sampled {
		if now, then := byName[sampled[i].Name], &sampled[i].Stats; now != nil {
			now.Stats.Publishing, now.Stats.Delivering, now.Stats.Polling = then.Publishing, then.Delivering, then.Polling
		}
	}
	return byName, err
}

func (s *system) queueCounters(ctx context.Context, sampled sampling) (map[string]*counted, error) {
	return sampled.read(func(query string) ([]counted, error) { return listQueues[counted](ctx, s, "name,"+statsColumns, query) })
}

// awaitStatistics lets the statistics reach the present. It returns advice unless it has seen
// them move on every node, since counters that nobody collects look like silence.
func (s *system) awaitStatistics(ctx context.Context) (advice string, err error) {
	t, err := s.recentTopology(ctx)
	if err != nil {
		return "", err
	}
	before, denied := s.listNodes(ctx)
	deadline := time.Now().Add(statsTimeout)
	for pause := statsLag; wait.Sleep(ctx, pause); pause = time.Second {
		switch {
		case t.countsNothing():
			return s.adviceOnCounters(t, nil), nil
		case denied != nil:
			return "give the management login the monitoring tag, which shows other users' connections and each node's restarts", nil
		}
		now, err := s.listNodes(ctx)
		switch {
		case err != nil:
			return "", err
		case !slices.ContainsFunc(now, func(n nodeFacts) bool { return slices.Contains(before, n) }):
			return "", nil
		case time.Now().After(deadline):
			return fmt.Sprintf("RabbitMQ's statistics have stood still for %v: start any node that is down, or lower collect_statistics_interval", statsTimeout), nil
		}
	}
	return "", context.Cause(ctx)
}

func (s *system) Traffic(ctx context.Context, queues []connectors.Address, since time.Time) ([]connectors.Traffic, error) {
	if s.settings.ManagementURL == "" {
		return nil, errNoManagement
	}
	advice, err := s.awaitStatistics(ctx)
	if err != nil {
		return nil, err
	}
	sampled := samplingSince(since)
	counters, err := s.queueCounters(ctx, sampled)
	if err != nil {
		return nil, err
	}
	t, err := s.fetchTopology(ctx) // afterwards, so that it knows of any restart that they hide
	if err != nil {
		return nil, err
	}
	all := make([]connectors.Traffic, len(queues))
	for i, at := range queues {
		a, ok := at.(*address)
		if !ok || counters[a.Queue] == nil || t.queues[a.Queue] == nil {
			continue
		}
		stats, q := &counters[a.Queue].Stats, t.queues[a.Queue]
		seen := sampled.arrivals(stats)
		if q.kind() == stream { // which delivers old messages too, even to Inspect
			seen.Last = sampled.traffic(stats.Publish, stats.Publishing).Last
		}
		all[i] = connectors.Traffic{Last: seen.Last, Advice: advice}
		// A queue that deletes itself takes its counters with it.
		if advice == "" && !t.restarted.IsZero() && !q.AutoDelete && (a.own || !q.has("expires")) {
			all[i].QuietSince = wait.Latest(seen.QuietSince, t.restarted)
		}
	}
	return all, nil
}
