package rabbitmq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

func (s *system) Discover(ctx context.Context, dump io.Reader) ([]connectors.Discovered, error) {
	d, err := s.definitions(ctx, dump)
	if err != nil {
		return nil, err
	}
	found := s.discoverQueues(d, d.boundTo)
	if n := len(d.applicationExchanges()); n > 0 {
		found = append(found, connectors.Discovered{Skipped: fmt.Sprintf("the exchanges (%d), since --foreign-in names no system that has exchanges", n)})
	}
	return found, nil
}

func (s *system) DiscoverRouting(ctx context.Context, dump io.Reader) ([]connectors.Discovered, []connectors.DiscoveredExchange, error) {
	d, err := s.definitions(ctx, dump)
	if err != nil {
		return nil, nil, err
	}
	return s.discoverQueues(d, nil), s.discoverExchanges(d), nil
}

func (s *system) definitions(ctx context.Context, dump io.Reader) (*definitions, error) {
	switch {
	case dump != nil:
		return readDefinitions(dump, s.vhost())
	case s.settings.ManagementURL == "":
		return nil, errors.New("AMQP cannot list queues: set management_url on the system, or give a file from rabbitmqctl export_definitions")
	default:
		return s.fetchDefinitions(ctx)
	}
}

// discoverQueues adds a note for each binding in staying, which has those that stay on RabbitMQ, by queue.
func (s *system) discoverQueues(d *definitions, staying map[string][]binding) (found []connectors.Discovered) {
	vhost := s.vhost()
	bridges, notes := d.bridges(), d.unroutableNotes()
	d.addShovelNotes(notes, vhost, "queue")
	for i := range d.Queues {
		q := &d.Queues[i]
		if reason := s.reasonToSkip(q); reason != "" {
			found = append(found, connectors.Discovered{Name: q.Name, Skipped: reason})
			continue
		}
		next := d.discovered(q, staying[q.Name])
		next.Notes = append(next.Notes, notes[q.Name]...)
		if name, _, _ := strings.Cut(q.Name, "."); bridges[name] && connectors.IsBridgeQueueName(name, q.Name) {
			next.NotConsumed = fmt.Sprintf("it seems to belong to another bridge, named %s", name)
		}
		found = append(found, next)
	}
	return append(found, d.notRead(vhost)...)
}

// fetchDefinitions asks for each part, since only an administrator may export the whole.
func (s *system) fetchDefinitions(ctx context.Context) (*definitions, error) {
	t, err := s.fetchTopology(ctx)
	if err != nil {
		return nil, err
	}
	d := &definitions{topology: t}
	if d.Vhosts, err = s.virtualHosts(ctx); err != nil {
		d.unseen = append(d.unseen, "other virtual hosts, which the management API would not list")
	}
	if err := s.getPath(ctx, "parameters", &d.Parameters); err != nil {
		d.unseen = append(d.unseen, "shovels and the policies of exchanges, which only a login with the policymaker tag may list")
	}
	s.recountConsumers(ctx, t)
	return d, nil
}

// recountConsumers asks over AMQP where it matters, since the API's count is seconds old, or turned off.
func (s *system) recountConsumers(ctx context.Context, t *topology) {
	for i := range t.Queues {
		q := &t.Queues[i]
		notConsumed, doubt := t.purpose(q)
		if q.Consumers > 0 || notConsumed+doubt == "" || s.reasonToSkip(q) != "" {
			continue
		}
		state, err := s.lookUp(ctx, q.Name)
		if err != nil && !errors.Is(err, connectors.ErrNoQueue) {
			break // the API's counts will do
		}
		q.Consumers = state.Consumers
	}
	t.dead = t.followDeadLetters()
}

// reasonToSkip is "" for a queue that belongs in a catalog.
func (s *system) reasonToSkip(q *queueFacts) string {
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(q.Name, prefix) }
	switch {
	case hasPrefix(s.env.Bridge+".") || q.Name == s.settings.DeadLetter:
		return "the bridge's own"
	case q.forwardsFor() != "":
		return "a bridge's forwarding queue for replies"
	case q.Exclusive:
		return "exclusive to one connection"
	case q.Name == "aliveness-test" || slices.ContainsFunc([]string{reservedPrefix, "federation: ", "mqtt-subscription-", "stomp-subscription-"}, hasPrefix):
		return "named by RabbitMQ or a plugin"
	case q.AutoDelete:
		return "auto-delete"
	case checkQueueName(q.Name) != nil:
		return "not a legal name"
	default:
		return ""
	}
}

// notRead names what lies outside the virtual host, or out of the login's sight.
func (d *definitions) notRead(vhost string) (skipped []connectors.Discovered) {
	others := map[string]bool{}
	for _, v := range d.Vhosts {
		others[v.Name] = true
	}
	delete(others, vhost)
	if len(others) > 0 {
		reason := fmt.Sprintf("other virtual hosts, each of which needs a system of its own: %q", slices.Sorted(maps.Keys(others)))
		skipped = append(skipped, connectors.Discovered{Skipped: reason})
	}
	for _, what := range d.unseen {
		skipped = append(skipped, connectors.Discovered{Skipped: what})
	}
	return skipped
}

// unroutableNotes returns, by queue, a note on each alternate exchange that leads there.
func (t *topology) unroutableNotes() map[string][]string {
	served := map[string][]string{}
	for exchange, alternate := range t.alternates {
		served[alternate] = append(served[alternate], exchange)
	}
	notes := map[string][]string{}
	for _, alternate := range slices.Sorted(maps.Keys(served)) {
		whose := fmt.Sprintf("exchange %q", slices.Min(served[alternate]))
		if more := len(served[alternate]) - 1; more > 0 {
			whose += fmt.Sprintf(" and %d more", more)
		}
		for _, queue := range t.reach(alternate, nil).queues {
			notes[queue] = append(notes[queue], fmt.Sprintf("it collects what %s cannot route, through the alternate exchange %q", whose, alternate))
		}
	}
	return notes
}

// addShovelNotes is for each "queue" or each "exchange". It never quotes a shovel's URI, which may hold a password.
func (d *definitions) addShovelNotes(notes map[string][]string, vhost, kind string) {
	formats := map[string]string{
		"src-queue":     "shovel %q takes messages from a queue of this name, and would compete with the bridge",
		"dest-queue":    "shovel %q delivers to a queue of this name, and stays on RabbitMQ",
		"src-exchange":  "shovel %q takes events from an exchange of this name, and will miss those that are published elsewhere",
		"dest-exchange": "shovel %q publishes to an exchange of this name, and stays on RabbitMQ",
	}
	for _, p := range d.Parameters {
		var shovel jsonObject
		if p.Component != "shovel" || json.Unmarshal(p.Value, &shovel) != nil {
			continue
		}
		for _, end := range []string{"src-", "dest-"} {
			name, named := shovel.text(end + kind)
			if named && (p.Vhost == "" || p.Vhost == vhost || namesVhost(shovel[end+"uri"], vhost)) {
				notes[name] = append(notes[name], fmt.Sprintf(formats[end+kind], p.Name))
			}
		}
	}
}

// namesVhost reports whether a shovel's URI, or one of its list of URIs, is in the virtual host.
func namesVhost(uris any, vhost string) bool {
	if list, ok := uris.([]any); ok {
		return slices.ContainsFunc(list, func(uri any) bool { return namesVhost(uri, vhost) })
	}
	u, err := url.Parse(fmt.Sprint(uris))
	return err == nil && (u.Path == "/"+vhost || u.Path == "" && vhost == "/")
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

func (t *topology) discovered(q *queueFacts, staying []binding) connectors.Discovered {
	d := connectors.Discovered{Name: q.Name, Notes: q.notes(staying), Behaviour: &behaviour{queue: q, neighbours: t}}
	if q.Consumers == 0 {
		var doubt string
		d.NotConsumed, doubt = t.purpose(q)
		if doubt != "" {
			d.Notes = slices.Insert(d.Notes, 0, doubt)
		}
	}
	switch q.kind() {
	case quorum:
		d.Address = message.Fields{{Name: "queue", Value: message.String(q.Name)}, {Name: "queue_type", Value: message.String(quorum)}}
	case stream:
		d.Address = message.Fields{{Name: "queue", Value: message.String(q.Name)}, {Name: "start", Value: message.String(startAll)}}
		d.Notes = append(d.Notes, "it is a stream: a move carries all that it holds, and with start: new leaves that history behind")
	}
	return d
}
