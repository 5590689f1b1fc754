package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// totals are a queue's own counts, which do not pass through the statistics.
type totals struct {
	Name           string `json:"name"`
	Messages       int64  `json:"messages"`
	Unacknowledged *int64 `json:"messages_unacknowledged"` // nil if the queue did not answer
}

func (s *system) Survey(ctx context.Context, known []connectors.Address, since time.Time) (survey connectors.Survey, err error) {
	if s.settings.ManagementURL == "" {
		return survey, errNoManagement
	}
	if survey.NoHistory, err = s.awaitStatistics(ctx); err != nil {
		return survey, err
	}
	sampled := samplingSince(since)
	t, topologyErr := s.fetchTopology(ctx)
	counters, countersErr := s.queueCounters(ctx, sampled)
	listed, totalsErr := listQueues[totals](ctx, s, "name,messages,messages_unacknowledged", "disable_stats=true&enable_queue_totals=true")
	if err := cmp.Or(topologyErr, countersErr, totalsErr); err != nil {
		return survey, err
	}
	others, err := s.othersThan(ctx, t, known)
	if err != nil {
		return survey, err
	}
	held := map[string]totals{}
	survey.Unsettled = map[string]int64{} // with basic.get, or by a consumer whose node has died
	for _, row := range listed {
		held[row.Name] = row
		if row.Unacknowledged != nil {
			survey.Unsettled[(&address{Queue: row.Name}).Key()] = *row.Unacknowledged
		}
	}

	routes := t.deadLetterRoutes()
	survey.Queues = make([]connectors.SurveyedQueue, len(others))
	var group errgroup.Group
	group.SetLimit(maxCalls / 2)
	for i, q := range others {
		found := &survey.Queues[i]
		*found = connectors.SurveyedQueue{Name: q.Name, Own: s.isOwn(q), Feeds: routes.keysReachedFrom(q.Name)}
		var used connectors.Traffic
		if c := counters[q.Name]; c != nil {
			used = mergeTraffic(sampled.arrivals(&c.Stats), sampled.traffic(c.Stats.GetEmpty, c.Stats.Polling))
		}
		found.LastUsed = used.Last
		if recorded := wait.Latest(used.QuietSince, t.restarted); recorded.After(since.Add(sampled.step)) { // samples are no finer
			found.RecordedSince = recorded
		}
		group.Go(func() error {
			found.Info, found.Err = s.countWhole(ctx, q, held[q.Name])
			return nil
		})
	}
	_ = group.Wait() // each queue has its own error
	survey.Queues = slices.DeleteFunc(survey.Queues, func(q connectors.SurveyedQueue) bool { return errors.Is(q.Err, connectors.ErrNoQueue) })
	survey.Unseen, survey.Notes = t.delayedMessages(), s.notesOnBroker(ctx, t)
	if survey.Clients, err = s.clients(ctx, sampled); err != nil {
		survey.NoHistory = cmp.Or(survey.NoHistory, fmt.Sprintf("its connections cannot be listed, so run this again (%v)", err))
	}
	return survey, nil
}

// delayedMessages names the exchanges that can hold messages, which then are in no queue's count.
func (t *topology) delayedMessages() (unseen []string) {
	for _, e := range t.Exchanges {
		if e.Type == delayedExchange {
			unseen = append(unseen, fmt.Sprintf(
				"the exchange %q may hold delayed messages, which no queue counts: move its producers, wait for their longest delay, and delete it", e.Name))
		}
	}
	return unseen
}

// othersThan fails if the API lacks a queue that AMQP has, since it then describes some other broker.
func (s *system) othersThan(ctx context.Context, t *topology, known []connectors.Address) (others []*queueFacts, err error) {
	isKnown := map[string]bool{}
	for _, at := range known {
		a, ok := at.(*address)
		if !ok || !a.hasQueue() {
			continue
		}
		isKnown[a.Queue] = true
		if t.queues[a.Queue] != nil {
			continue
		}
		if _, err := s.lookUp(ctx, a.Queue); err == nil {
			return nil, fmt.Errorf("the management API at %s does not list the queue %q, which exists: check that it belongs to the same broker as url",
				s.settings.ManagementURL, a.Queue)
		}
	}
	for i := range t.Queues {
		if !isKnown[t.Queues[i].Name] {
			others = append(others, &t.Queues[i])
		}
	}
	return others, nil
}

// countWhole adds what AMQP does not tell: unacknowledged messages, and a stream's readers.
func (s *system) countWhole(ctx context.Context, q *queueFacts, held totals) (connectors.QueueInfo, error) {
	info, err := s.Inspect(ctx, &address{Queue: q.Name})
	if q.Exclusive && !errors.Is(err, connectors.ErrNoQueue) {
		return info, connectors.Mark(connectors.ErrBusy, "it is exclusive to one connection")
	}
	switch {
	case err != nil, info.Ready == connectors.Unknown:
	case q.kind() == stream:
		info.Ready, info.Unsettled, info.Consumers = max(info.Ready, held.Messages), 0, max(info.Consumers, q.Consumers)
	case held.Unacknowledged == nil:
		info.Unsettled, info.Advice = connectors.Unknown, "the management API has no count for it yet, so ask again"
	default:
		info.Unsettled = *held.Unacknowledged
	}
	return info, err
}

// keysReachedFrom follows a queue's dead letters through any number of queues.
func (d *deadLetterRoutes) keysReachedFrom(queue string) (keys []string) {
	seen := map[string]bool{queue: true}
	for pending := []string{queue}; len(pending) > 0; pending = pending[1:] {
		for _, target := range d.targets[pending[0]] {
			if !seen[target] {
				seen[target], pending, keys = true, append(pending, target), append(keys, (&address{Queue: target}).Key())
			}
		}
	}
	return keys
}

// clients are those that the login may see. At its default rates_mode, RabbitMQ does not record where a channel publishes.
func (s *system) clients(ctx context.Context, sampled sampling) (clients []connectors.Client, _ error) {
	// With statistics turned off, these fail or tell little.
	connections, connectionsErr := s.listConnections(ctx)
	channels, channelsErr := sampled.read(func(query string) (all []counted, err error) {
		err = s.get(ctx, "vhosts", "channels", strings.TrimSuffix("columns=name,connection_details,"+statsColumns+"&"+query, "&"), &all)
		return all, err
	})
	published := map[string]connectors.Traffic{}
	for _, c := range channels {
		name, _ := c.Connection.text("name")
		published[name] = mergeTraffic(published[name], sampled.traffic(c.Stats.Publish, c.Stats.Publishing))
	}
	for _, c := range connections {
		if !connectors.IsBridgeConnectionName(s.env.Bridge, c.Given) {
			name := fmt.Sprintf("%s (user %s, from %s)", cmp.Or(c.Given, c.Name), c.User, cmp.Or(c.Host, "inside the broker"))
			clients = append(clients, connectors.Client{Name: name, Published: published[c.Name]})
		}
	}
	return clients, cmp.Or(connectionsErr, channelsErr)
}

func (s *system) notesOnBroker(ctx context.Context, t *topology) (notes []string) {
	if t.restarted.IsZero() {
		notes = append(notes, "without the monitoring tag and statistics, the management login may not see every connection or virtual host")
	}
	vhosts, _ := s.virtualHosts(ctx)
	var others []string
	for _, v := range vhosts {
		if v.Name != s.vhost() {
			others = append(others, v.Name)
		}
	}
	if len(others) > 0 {
		notes = append(notes, "the broker has other virtual hosts, each of which must be retired as a system of its own: "+strings.Join(others, ", "))
	}
	return notes
}
