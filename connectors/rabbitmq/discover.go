package rabbitmq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

func (s *system) Discover(ctx context.Context, dump io.Reader) ([]connectors.Discovered, error) {
	var t *topology
	var err error
	switch {
	case dump != nil:
		t, err = readDefinitions(dump, s.settings.nodes[0].Vhost)
	case s.settings.ManagementURL == "":
		err = errors.New("AMQP cannot list queues: set management_url on the system, or give a file from rabbitmqctl export_definitions")
	default:
		t, err = s.fetchTopology(ctx)
	}
	if err != nil {
		return nil, err
	}
	var found []connectors.Discovered
	bridges := t.bridges()
	for i := range t.Queues {
		q := &t.Queues[i]
		if !s.isApplications(q) {
			continue
		}
		d := t.discovered(q)
		if name, rest, _ := strings.Cut(q.Name, "."); bridges[name] && isOwnSuffix(rest) {
			d.NotConsumed = fmt.Sprintf("it seems to belong to another bridge, named %s", name)
		}
		found = append(found, d)
	}
	slices.SortFunc(found, func(a, b connectors.Discovered) int { return strings.Compare(a.Name, b.Name) })
	// Pages are no snapshot, and may overlap.
	return slices.CompactFunc(found, func(a, b connectors.Discovered) bool { return a.Name == b.Name }), nil
}

// isApplications leaves out temporary queues, the broker's own and the bridge's own.
func (s *system) isApplications(q *queueFacts) bool {
	prefixes := []string{reservedPrefix, "federation: ", "mqtt-subscription-", "stomp-subscription-", s.env.Bridge + "."}
	return !q.Exclusive && !q.AutoDelete && q.Name != s.settings.DeadLetter && q.Name != "aliveness-test" &&
		checkQueueName(q.Name) == nil &&
		!slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(q.Name, prefix) })
}

// bridges returns each name that has both a connector queue and a queue for replies.
func (t *topology) bridges() map[string]bool {
	connector, replies := map[string]bool{}, map[string]bool{}
	for i := range t.Queues {
		name, rest, _ := strings.Cut(t.Queues[i].Name, ".")
		connector[name] = connector[name] || rest == "connector"
		replies[name] = replies[name] || strings.HasPrefix(rest+".", "replies.")
	}
	maps.DeleteFunc(connector, func(name string, _ bool) bool { return !replies[name] })
	return connector
}

// isOwnSuffix is true of what follows a bridge's name in the names of its own queues.
func isOwnSuffix(rest string) bool {
	word, _, _ := strings.Cut(rest, ".")
	return rest == "connector" || rest == "dead" || word == "replies" || word == "topic"
}

func (t *topology) discovered(q *queueFacts) connectors.Discovered {
	d := connectors.Discovered{Name: q.Name, Notes: q.notes(t.boundTo[q.Name]), NotConsumed: t.notConsumed(q)}
	switch q.kind() {
	case quorum:
		d.Address = message.Fields{{Name: "queue", Value: message.String(q.Name)}, {Name: "queue_type", Value: message.String(quorum)}}
	case stream:
		d.NotConsumed = "it is a RabbitMQ stream, which the bridge can write to but not read"
	}
	return d
}

func readDefinitions(dump io.Reader, vhost string) (*topology, error) {
	data, err := io.ReadAll(dump)
	if err != nil {
		return nil, err
	}
	t := &topology{}
	if err := json.Unmarshal(data, t); err != nil {
		return nil, fmt.Errorf("not a RabbitMQ definitions file: %w", err)
	}
	if t.Queues == nil {
		return nil, errors.New(`not a RabbitMQ definitions file: it has no "queues"`)
	}
	others := map[string]bool{}
	for i := range t.Queues {
		others[t.Queues[i].Vhost] = true
	}
	t.Queues, t.Exchanges = within(vhost, t.Queues), within(vhost, t.Exchanges)
	t.Bindings, t.Policies = within(vhost, t.Bindings), within(vhost, t.Policies)
	if len(t.Queues) == 0 && len(others) > 0 {
		return nil, fmt.Errorf("the definitions have no queue in the url's virtual host %q, only in %q", vhost, slices.Sorted(maps.Keys(others)))
	}
	t.index()
	return t, nil
}

func within[T interface{ vhost() string }](vhost string, items []T) []T {
	return slices.DeleteFunc(items, func(item T) bool { return item.vhost() != "" && item.vhost() != vhost })
}
