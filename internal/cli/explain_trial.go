package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/config/sample"
	"github.com/qbridge/qbridge/internal/routing"
	"github.com/qbridge/qbridge/mapping"
	"github.com/qbridge/qbridge/message"
)

// rehearsal takes messages along one pipe with no broker, for explain and test.
type rehearsal struct {
	file     *config.File
	queue    *foreignq.Queue
	crossing message.Crossing
	samples  sample.Reader
}

func (a *app) sampleReader() sample.Reader {
	reader := sample.Reader{Now: time.Now().Truncate(time.Second)}
	for _, kind := range a.Kinds {
		reader.Fields = append(reader.Fields, kind.Fields...)
	}
	return reader
}

// findRehearsed is findQueue that also takes a topic, as a queue that is foreign where the topic is published. Its home
// is the first other system, by name.
func findRehearsed(file *config.File, name, from string) (*foreignq.Queue, error) {
	topic := file.Catalog.Topic(name)
	if topic == nil {
		return findQueue(file, name)
	}
	systems := slices.Sorted(maps.Keys(topic.Addresses))
	queue := &foreignq.Queue{Name: name, ForeignIn: topic.From, Addresses: topic.Addresses, Policy: topic.Policy}
	if len(topic.From) == 0 {
		queue.ForeignIn = systems
	}
	from = cmp.Or(from, queue.ForeignIn[0])
	queue.Home = systems[slices.IndexFunc(systems, func(system string) bool { return system != from })]
	return queue, nil
}

// newRehearsal takes "" for the only system that the queue is foreign in.
func newRehearsal(file *config.File, samples sample.Reader, queue *foreignq.Queue, from string) (rehearsal, error) {
	switch {
	case len(queue.ForeignIn) == 0:
		return rehearsal{}, fmt.Errorf("queue %q is foreign in no system", queue.Name)
	case from == "" && len(queue.ForeignIn) > 1:
		return rehearsal{}, fmt.Errorf("say which system the message is from: %s", strings.Join(queue.ForeignIn, ", "))
	case from == "":
		from = queue.ForeignIn[0]
	case !slices.Contains(queue.ForeignIn, from):
		return rehearsal{}, fmt.Errorf("queue %q is not foreign in %q%s", queue.Name, from, config.Hint(from, queue.ForeignIn))
	}
	return rehearsal{file, queue, message.Crossing{
		Queue: queue.Name, Source: from, Destination: queue.Home,
		SourceKind: file.Systems[from].Kind, DestinationKind: file.Systems[queue.Home].Kind,
	}, samples}, nil
}

// routeField returns the name that rules use for a kind's routing key or subject, or "".
func (r rehearsal) routeField(kind string) string {
	for _, spec := range r.samples.Fields {
		if spec.Role == message.RoleRoute && strings.HasPrefix(spec.Name, kind+".") {
			return spec.Name
		}
	}
	return ""
}

// trial is what would become of one message.
type trial struct {
	given, converted message.Message // before and after the rules
	steps            []mapping.Step
	preview          connectors.Preview
	returnAddress    bool  // the reply address is replaced by one of the bridge's
	stopped          error // why the message would not be delivered
}

func (r rehearsal) try(given *message.Message) trial {
	from, to := r.queue.Addresses[r.crossing.Source], r.queue.Addresses[r.queue.Home]
	t := trial{given: given.Clone()}
	key := r.arrive(&t.given, from)
	t.converted = t.given.Clone()
	if to.Traits().RoutesPerMessage {
		t.converted.Route = routing.Translate(key, from.Traits().Patterns, to.Traits().Patterns)
	}
	if rules, ok := r.queue.Rules.(*mapping.Mapping); ok {
		if t.steps, t.stopped = rules.Trace(&t.converted, r.crossing); t.stopped != nil {
			return t
		}
	}
	if deadline := t.converted.ExpiresAt; !deadline.IsZero() && !deadline.After(time.Now()) {
		t.stopped = fmt.Errorf("it expired at %s", deadline.Format(time.RFC3339))
		return t
	}
	home, sent := r.file.Systems[r.queue.Home].Settings, t.converted
	if replies := connectors.BridgeQueuesOf(home, r.file.BridgeQueueNames()).Replies; replies != nil && !r.queue.NoReplies && given.ReplyTo != "" && sent.ReplyTo == given.ReplyTo {
		const tokenDigits = 48
		sent.ReplyTo, _ = connectors.ReturnAddress(home, replies, strings.Repeat("0", tokenDigits))
		t.returnAddress = true
	}
	t.preview, t.stopped = connectors.PreviewOf(home, connectors.Outgoing{To: to, Message: &sent, TrustUser: r.queue.TrustUser})
	return t
}

// arrive gives m a routing key or subject unless its sample has one, and returns that.
func (r rehearsal) arrive(m *message.Message, at connectors.Address) string {
	name := r.routeField(r.crossing.SourceKind)
	if key, given := m.Arrival.Get(name); given || name == "" {
		return key.Text()
	}
	key := at.String()
	if patterns := at.Traits().Patterns; len(patterns) > 0 {
		key = routing.Example(patterns[0])
	}
	m.Arrival = append(slices.Clone(m.Arrival), message.Field{Name: name, Value: message.String(key)})
	return key
}

// delivered lists the fields that the bridge would read back at the home. Expiry and the reply address are as the rules
// left them, because their native forms differ from one run to the next.
func (r rehearsal) delivered(t *trial) message.Fields {
	back := t.preview.Back
	if !back.ExpiresAt.IsZero() {
		back.ExpiresAt = t.converted.ExpiresAt
	}
	if back.ReplyTo != "" {
		back.ReplyTo = t.converted.ReplyTo
	}
	return append(sample.Flatten(&back), r.route(t)...)
}

func (r rehearsal) route(t *trial) message.Fields {
	name, key := r.routeField(r.crossing.DestinationKind), t.converted.Route
	if home := r.queue.Addresses[r.queue.Home].Traits(); key == "" && !home.RoutesPerMessage && len(home.Patterns) == 1 {
		key = home.Patterns[0]
	}
	if name == "" || key == "" {
		return nil
	}
	return message.Fields{{Name: name, Value: message.String(key)}}
}

func valuesNamed(fields message.Fields, name string) (values []message.Value) {
	for _, f := range fields {
		if f.Name == name {
			values = append(values, f.Value)
		}
	}
	return values
}

func distinctNames(fields message.Fields) (names []string) {
	seen := map[string]bool{}
	for _, f := range fields {
		if !seen[f.Name] {
			seen[f.Name], names = true, append(names, f.Name)
		}
	}
	return names
}

// spellValues shows a type only where the field does not imply it.
func spellValues(name string, values []message.Value) string {
	texts := make([]string, len(values))
	for i, v := range values {
		switch kind := v.Kind(); {
		case name == sample.Body:
			texts[i] = message.String(string(v.Bytes())).String()
		case kind == message.KindString, kind == message.KindBytes, strings.HasPrefix(name, sample.HeadersPrefix):
			texts[i] = v.String()
		default:
			texts[i] = v.Text()
		}
	}
	return strings.Join(texts, ", ")
}

// placed turns mistakes in a sample into problems in its file.
func placed(path string, err error) (problems config.Problems) {
	for _, mistake := range sample.Mistakes(err) {
		problems = append(problems, config.Problem{
			Position: config.Position{File: path, Line: mistake.Line, Column: mistake.Column}, Message: mistake.Message,
		})
	}
	return problems
}
