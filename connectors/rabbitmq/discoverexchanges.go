package rabbitmq

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/sentence"
	"github.com/qbridge/qbridge/message"
)

const insteadOfAlternate = `bind the queue that collects what is unroutable with "#", or give up those events`

// delayedExchange is the type of a plugin's exchange, which holds each message until its time has come.
const delayedExchange = "x-delayed-message"

// builtInTypes are the exchanges that every virtual host has, and a definitions file leaves out.
var builtInTypes = map[string]string{
	"amq.direct": amqp.ExchangeDirect, "amq.topic": amqp.ExchangeTopic, "amq.fanout": amqp.ExchangeFanout,
	"amq.headers": amqp.ExchangeHeaders, "amq.match": amqp.ExchangeHeaders,
}

// describeOddType is for an exchange that does not route by key alone.
func describeOddType(kind string) string {
	switch kind {
	case "":
		return "an exchange that the definitions do not declare: export them again"
	case amqp.ExchangeHeaders:
		return "a headers exchange, which has no form elsewhere: have its producers put those values into the routing key of a topic exchange"
	case delayedExchange:
		return "a plugin's exchange that delays messages, which has no form elsewhere: have its producers publish when the time has come, or its consumers ask for a later delivery"
	default:
		return fmt.Sprintf("an exchange of the plugin type %q, which has no form elsewhere: have its producers choose the queue, through a direct exchange", kind)
	}
}

// applicationExchanges returns those that applications have declared or bound, sorted by name.
func (t *topology) applicationExchanges() []exchange {
	byName := map[string]exchange{}
	for name := range t.boundFrom {
		byName[name] = exchange{Name: name}
	}
	for _, e := range t.Exchanges {
		if _, bound := byName[e.Name]; bound || e.Name != "" && !strings.HasPrefix(e.Name, reservedPrefix) && !isBridgeExchange(e.Name) {
			byName[e.Name] = e
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b exchange) int { return strings.Compare(a.Name, b.Name) })
}

func (s *system) discoverExchanges(all *definitions) (found []connectors.DiscoveredExchange) {
	t, shovels := all.topology, map[string][]string{}
	all.addShovelNotes(shovels, s.vhost(), "exchange")
	for _, e := range t.applicationExchanges() {
		d := connectors.DiscoveredExchange{Name: e.Name}
		switch kind := t.exchangeTypes[e.Name]; {
		case strings.HasPrefix(e.Name, "amq.rabbitmq.") || strings.HasPrefix(e.Name, "federation: "):
			d.Skipped = "RabbitMQ or a plugin publishes there"
		case isCeleryReplyExchange(e.Name):
			d.Skipped = "Celery's workers answer its commands there"
		case e.Internal:
			d.Skipped = "internal, so their queues count as bound to the exchanges that feed them"
		case !isRoutedByKey(kind):
			d.Inexact = []string{"it is " + describeOddType(kind)}
		default:
			d = s.discoverExchange(t, e)
			d.Broadcast = celeryCommands(e)
		}
		d.Reaches, d.Notes = t.reach(e.Name, nil).queues, append(d.Notes, shovels[e.Name]...)
		found = append(found, d)
	}
	return found
}

func (s *system) discoverExchange(t *topology, e exchange) connectors.DiscoveredExchange {
	f := t.flatten(e.Name)
	d := connectors.DiscoveredExchange{Name: e.Name, Type: connectors.ExchangeType(f.kind), Inexact: f.inexact}
	for _, queue := range slices.Sorted(maps.Keys(f.keys)) {
		d.Bindings = append(d.Bindings, connectors.DiscoveredBinding{Queue: queue, Keys: f.keys[queue], Incidental: s.whyIncidental(t, e.Name, queue)})
	}
	if alternate, ok := t.alternates[e.Name]; ok {
		d.Inexact = append(d.Inexact, fmt.Sprintf("its alternate exchange %q has no form elsewhere: %s", alternate, insteadOfAlternate))
	}
	if e.Durable != nil && !*e.Durable {
		d.Address = message.Fields{{Name: "exchange", Value: message.String(e.Name)}, {Name: "durable", Value: message.Bool(false)}}
	}
	var notes sentence.List
	notes.AddIf(len(f.through) > 0, "its bindings include the queues that it reaches through %q", slices.Sorted(maps.Keys(f.through)))
	notes.AddIf(e.AutoDelete, "it is auto-delete, and one that the bridge creates is not: on another RabbitMQ, let its application declare it first")
	if p, _ := t.Policies.governing(e.Name, anExchange); p.Definition["federation-upstream"] != nil || p.Definition["federation-upstream-set"] != nil {
		notes.Add("the policy %q federates it, and those events arrive only on this broker", p.Name)
	}
	d.Notes = notes
	return d
}

// whyIncidental is "" for a queue that must get what is published on any system.
func (s *system) whyIncidental(t *topology, exchange, queue string) string {
	q := t.queues[queue]
	if q == nil {
		return ""
	}
	if reason := s.reasonToSkip(q); reason != "" {
		return reason + ", so its application has to subscribe where the producers are"
	}
	d := t.deadLetterRoutes()
	if notConsumed, _ := t.purpose(q); q.Consumers == 0 && notConsumed != "" && d.exchanges[exchange] && len(d.sources[queue]) > 0 {
		return "RabbitMQ dead-letters into it"
	}
	return ""
}
