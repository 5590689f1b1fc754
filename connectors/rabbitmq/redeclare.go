package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// probeMemory grows with the number of queues, or each pass over them all would outlast it.
func (s *system) probeMemory() time.Duration {
	const perQueue = 30 * time.Millisecond
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(probeTTL, time.Duration(len(s.standIns))*perQueue)
}

// probeType also shows that the login may read the queue.
func (s *system) probeType(ctx context.Context, queue string) (string, error) {
	return s.types.get(ctx, queue, s.probeMemory(), func(ctx context.Context) (string, error) { return s.queueType(ctx, queue) })
}

// probeArguments learns a queue's declaration without the management API, as far as the login may.
func (s *system) probeArguments(ctx context.Context, a *address) queueFacts {
	q, err := s.arguments.get(ctx, a.Queue, s.probeMemory(), func(ctx context.Context) (queueFacts, error) { return s.redeclare(ctx, a.Queue) })
	q.unseen, q.probed = "its policies", true
	if err != nil {
		q = *a.facts()
		q.unseen = "its arguments and policies"
		if kind, _ := s.probeType(ctx, a.Queue); kind != "" {
			q.Type = kind
		}
	}
	q.undeclared = err != nil || q.kind() == stream // a stream refuses guardValue before it names other arguments
	q.release, _ = s.release(ctx)                   // 0 if the connection has just failed
	return q
}

const guardValue = "qbridge-reads-the-arguments"

var inequivalentArgument = regexp.MustCompile(`(?s)inequivalent arg '([^']+)' for (?:.* but current is (?:none|'(.*)'|the value '(.*)' of type '(\w+)')$)?`)

// redeclare declares a queue again and again. Each refusal names one difference and the
// queue's own value, which the next attempt uses.
func (s *system) redeclare(ctx context.Context, queue string) (queueFacts, error) {
	if release, err := s.release(ctx); release == 0 { // another product would ignore the guard, and name no difference
		return queueFacts{}, cmp.Or(err, errors.ErrUnsupported)
	}
	// Only a stream compares this argument, and no queue can be created with this value. So
	// one that has just been deleted is not made anew. A type is given, or the default would be assumed.
	const guard, mostAttempts = "x-max-age", 24
	q := queueFacts{Name: queue, Durable: true, Arguments: jsonObject{guard: guardValue, argumentType: quorum}}
	for attempt := 1; ; attempt++ {
		err := s.request(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(queue, q.Durable, q.AutoDelete, false, false, amqp.Table(q.Arguments))
			return err
		})
		if refusal(err) != amqp.PreconditionFailed || attempt == mostAttempts {
			return q, err
		}
		match := inequivalentArgument.FindStringSubmatch(err.Error())
		if match == nil {
			return q, err
		}
		switch name, value, kind := match[1], match[2]+match[3], match[4]; {
		case name == guard:
			return q, nil
		case name == "durable":
			q.Durable = !q.Durable
		case name == "auto_delete":
			q.AutoDelete = !q.AutoDelete
		case value == "" && kind == "" && !strings.HasSuffix(match[0], " none"):
			return q, err // the broker has cut its text short
		case name == argumentType && value == "":
			q.Arguments[name], q.untyped = classic, true
		case kind == "bool":
			q.Arguments[name] = value == "true"
		case kind == "" || kind == "longstr":
			q.Arguments[name] = value
		default:
			q.Arguments[name], _ = strconv.ParseInt(value, 10, 64) // a wrong value is refused again
		}
	}
}
