package rabbitmq

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// A delay queue and a work queue with a time limit have the same settings, and RabbitMQ does not
// record which is which. The evidence is who consumes, where dead letters go, and names.
var (
	delayWords   = wordsIn("delay|delays|delayed|retry|retries|wait|waiting|later|scheduled|defer|deferred|backoff")
	failureWords = wordsIn("dl|dlq|dlx|dead|deadletters?|deadletterqueue|fail|failed|failures?|errors?|poison|parking|parkinglot|parked|rejected|expired")
	wordStart    = regexp.MustCompile(`([a-z])([A-Z])`)
)

func wordsIn(words string) *regexp.Regexp {
	return regexp.MustCompile(`(?i)(^|[^a-z])(` + words + `)($|[^a-z])`)
}

// hint is what a name suggests.
type hint struct{ delay, failure bool }

func hintOf(name string) hint {
	name = wordStart.ReplaceAllString(name, "$1 $2")
	return hint{delay: delayWords.MatchString(name), failure: failureWords.MatchString(name)}
}

// deadLetterRoutes say which queues dead-letter into which, and what that makes of each.
type deadLetterRoutes struct {
	*topology
	targets   map[string][]string   // by source, sorted; they may include the source
	sources   map[string][][]string // by target, in groups that share a route
	exchanges map[string]bool       // those that dead letters pass through
	hints     map[string]hint
	working   map[string]bool
	delaying  map[string]bool
}

// purpose is for a queue that has no consumer. It says why the queue is meant to have none,
// or else why it may be. Both are "" for an ordinary queue.
func (t *topology) purpose(q *queueFacts) (notConsumed, doubt string) {
	if t.queues[q.Name] == nil {
		return q.purposeAlone()
	}
	d := t.deadLetterRoutes()
	if d.delaying[q.Name] {
		return q.describeDelay(), ""
	}
	for _, group := range d.sources[q.Name] {
		for _, source := range group {
			switch {
			case source == q.Name || d.delaying[source]: // messages that leave a delay queue are to be consumed
			case d.collects(q, d.queues[source]):
				return fmt.Sprintf("it collects the dead letters of %q", source), ""
			case doubt == "":
				doubt = fmt.Sprintf("it receives the dead letters of %q: if it only collects them, leave it where it is", source)
			}
		}
	}
	return "", cmp.Or(d.mayDelay(q), doubt)
}

// purposeAlone is purpose where the other queues are not known, as without the management API.
func (q *queueFacts) purposeAlone() (notConsumed, doubt string) {
	switch named, hasTTL := hintOf(q.Name).delay, q.has("message-ttl"); {
	case !q.has("dead-letter-exchange") || !named && !hasTTL:
		return "", ""
	case named && hasTTL:
		return q.describeDelay(), ""
	default:
		return "", "it may be a delay queue" + unlessConsumed
	}
}

const unlessConsumed = ": if no application consumes it, leave it where it is"

func (q *queueFacts) describeDelay() string {
	if ttl, ok := q.setting("message-ttl"); ok {
		return fmt.Sprintf("it is a delay queue: it holds each message for %s ms, then dead-letters it", ttl)
	}
	return "it is a delay queue: it holds each message until that expires, then dead-letters it"
}

func (t *topology) deadLetterRoutes() *deadLetterRoutes {
	t.followOnce.Do(func() { t.dead = t.followDeadLetters() })
	return t.dead
}

func (t *topology) followDeadLetters() *deadLetterRoutes {
	d := &deadLetterRoutes{
		topology: t, targets: map[string][]string{}, sources: map[string][][]string{}, exchanges: map[string]bool{},
		hints: map[string]hint{}, working: map[string]bool{}, delaying: map[string]bool{},
	}
	// One policy may give thousands of queues the same route, which is followed once.
	byRoute := map[string][]string{}
	for i := range t.Queues {
		q := &t.Queues[i]
		d.hints[q.Name] = hintOf(q.Name)
		if exchange, ok := q.setting("dead-letter-exchange"); ok {
			route := fmt.Sprintf("%q %q", exchange, t.deadLetterKeys(q))
			byRoute[route] = append(byRoute[route], q.Name)
		}
	}
	for _, route := range slices.Sorted(maps.Keys(byRoute)) {
		group := byRoute[route]
		first := t.queues[group[0]]
		exchange, _ := first.setting("dead-letter-exchange")
		r := t.reach(exchange, t.deadLetterKeys(first))
		maps.Copy(d.exchanges, r.exchanges)
		for _, source := range group {
			d.targets[source] = r.queues
		}
		for _, target := range r.queues {
			d.sources[target] = append(d.sources[target], group)
		}
	}
	for name, q := range t.queues {
		d.working[name] = d.holdsWork(q)
	}
	for name := range d.targets {
		d.delaying[name] = d.delays(t.queues[name])
	}
	return d
}

// deadLetterKeys returns the routing keys that a queue's dead letters can have, or nil for any.
func (t *topology) deadLetterKeys(q *queueFacts) []string {
	if key, ok := q.setting("dead-letter-routing-key"); ok {
		return []string{key}
	}
	keys := []string{q.Name} // as sent through the default exchange
	for _, b := range t.boundTo[q.Name] {
		kind := t.exchangeTypes[b.Source]
		if kind != "direct" && (kind != "topic" || strings.ContainsAny(b.Key, "*#")) {
			return nil
		}
		keys = append(keys, b.Key)
	}
	return keys
}

// others returns the queues that q's dead letters reach, except q itself.
func (d *deadLetterRoutes) others(q *queueFacts) []string {
	return slices.DeleteFunc(slices.Clone(d.targets[q.Name]), func(name string) bool { return name == q.Name })
}

// holdsWork is true where there is a sign that applications work on the queue's messages.
func (d *deadLetterRoutes) holdsWork(q *queueFacts) bool {
	switch name := d.hints[q.Name]; {
	case name.failure:
		return false
	case q.Consumers > 0:
		return true
	case name.delay:
		return false
	default:
		publishedTo := slices.ContainsFunc(d.boundTo[q.Name], func(b binding) bool { return !d.exchanges[b.Source] })
		return publishedTo || !q.has("message-ttl") && len(d.others(q)) > 0
	}
}

// delays is true only where the evidence is good.
func (d *deadLetterRoutes) delays(q *queueFacts) bool {
	targets := d.others(q)
	ttl, hasTTL := q.limit("message-ttl")
	switch name := d.hints[q.Name]; {
	case q.Consumers > 0:
		return false
	case d.onlyFailures(targets) && !name.failure: // "failed-payments.retry" may feed "failed-payments"
		return false
	case name.delay:
		return hasTTL || len(targets) > 0
	case !hasTTL:
		return false
	case len(targets) == 0:
		// The default exchange takes each message to the queue that its sender named.
		exchange, _ := q.setting("dead-letter-exchange")
		return exchange == "" && d.deadLetterKeys(q) == nil
	}
	// In a retry loop, the queue with the shorter time limit is the one that delays.
	for _, name := range targets {
		if _, returns := slices.BinarySearch(d.targets[name], q.Name); returns {
			other, limited := d.queues[name].limit("message-ttl")
			return !d.hints[name].delay && (!limited || ttl < other)
		}
	}
	return slices.ContainsFunc(targets, func(name string) bool { return d.working[name] })
}

// onlyFailures is true of queues that are all named as dead-letter queues, and that nobody consumes.
func (d *deadLetterRoutes) onlyFailures(queues []string) bool {
	return len(queues) > 0 && !slices.ContainsFunc(queues, func(name string) bool { return !d.hints[name].failure || d.queues[name].Consumers > 0 })
}

// collects is true where the evidence is good that q only keeps what has failed in source.
func (d *deadLetterRoutes) collects(q, source *queueFacts) bool {
	exchange, _ := source.setting("dead-letter-exchange")
	switch {
	case d.hints[q.Name].failure:
		return true
	case d.working[q.Name]:
		return false
	default:
		// A delay may be set on each message, and then the default exchange is the usual way back.
		return source.Consumers > 0 || exchange != "" && !source.has("message-ttl")
	}
}

// mayDelay says why a queue that is not known to delay messages might, or is "".
func (d *deadLetterRoutes) mayDelay(q *queueFacts) string {
	for _, name := range d.others(q) {
		target := d.queues[name]
		// Expired messages that an application consumes may be delayed ones, whatever their queue is called.
		suspect := d.hints[q.Name].delay || target.Consumers > 0 && q.has("message-ttl")
		if !d.delaying[name] && (suspect || !d.collects(target, q)) {
			return fmt.Sprintf("it may be a delay queue that feeds %q%s", name, unlessConsumed)
		}
	}
	return ""
}
