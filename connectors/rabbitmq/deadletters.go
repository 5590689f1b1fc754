package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/internal/wait"
)

// The dead-letter queue is a quorum queue on a cluster, and otherwise a classic one, which is
// cheaper to browse. A cluster may have a classic one all the same, and while its node is down
// letters go to a fallback queue. Read in turn, the queues give them in the order of their parking.

const (
	fallbackInfix = ".dead.fallback-"

	deadLetterChoiceTTL = 30 * time.Second
	scanLockRetry       = 200 * time.Millisecond
)

// deadLetterQueues are the queues that belong to a dead-letter address, besides its own.
type deadLetterQueues struct {
	fallbacks []string
	lock      string // an exclusive queue that exists during a scan
}

// deadLetterAddress derives the other names from the default one, which the login's rights cover.
func deadLetterAddress(queue, defaultQueue string) *address {
	prefix := strings.TrimSuffix(defaultQueue, ".dead") + fallbackInfix
	return &address{Queue: queue, QueueType: classic, own: true, deadLetters: &deadLetterQueues{
		fallbacks: []string{prefix + "1", prefix + "2"}, lock: defaultQueue + ".lock",
	}}
}

// deadLetterQueue returns the queue in which to park now.
func (s *system) deadLetterQueue(ctx context.Context, a *address) (string, error) {
	return s.parkingIn.get(ctx, "", deadLetterChoiceTTL, func(ctx context.Context) (string, error) { return s.chooseDeadLetterQueue(ctx, a) })
}

// chooseDeadLetterQueue keeps to a fallback queue until that is empty, which keeps the order.
func (s *system) chooseDeadLetterQueue(ctx context.Context, a *address) (string, error) {
	var spare string
	for _, queue := range slices.Backward(a.deadLetters.fallbacks) {
		switch state, err := s.lookUp(ctx, queue); {
		case connectors.InDoubt(err):
			return "", err
		case state.Messages > 0:
			return queue, nil
		case !errors.Is(err, connectors.ErrUnavailable):
			spare = queue
		}
	}
	_, err := s.lookUp(ctx, a.Queue)
	switch {
	case connectors.InDoubt(err):
		return "", err
	case !errors.Is(err, connectors.ErrUnavailable):
		return a.Queue, nil
	case spare == "":
		return "", err
	}
	if _, err := s.Provision(ctx, &address{Queue: spare, QueueType: classic, own: true}, connectors.ProvisionOptions{}); err != nil {
		return "", err
	}
	s.env.Log.Warn("the dead-letter queue is unreachable, so messages are parked in another", "queue", a.Queue, "fallback", spare)
	return spare, nil
}

// probeDeadLetters chooses again if the queue in use is down or gone.
func (s *system) probeDeadLetters(ctx context.Context, a *address) (err error) {
	for range 2 {
		var queue string
		queue, err = s.deadLetterQueue(ctx, a)
		if err != nil {
			return err
		}
		_, err = s.lookUp(ctx, queue)
		if !connectors.Refused(err) || isHidden(err) {
			break
		}
		s.parkingIn.forget("")
	}
	return err
}

// scanDeadLetters visits every queue that it can reach, and then fails if there was one that it could not.
func (s *system) scanDeadLetters(ctx context.Context, a *address, visit connectors.BatchVisitor) error {
	private := &pool{system: s, purpose: "dead letters"}
	defer private.close(ctx)
	if err := s.lockScan(ctx, private, a.deadLetters.lock); err != nil {
		return err
	}
	var unreachable, missing error
	found, stopped := false, false
	for _, queue := range append([]string{a.Queue}, a.deadLetters.fallbacks...) {
		_, err := s.lookUp(ctx, queue)
		switch {
		case errors.Is(err, connectors.ErrNoQueue), isHidden(err) && queue != a.Queue:
			missing = cmp.Or(missing, err)
			continue
		case errors.Is(err, connectors.ErrUnavailable):
			unreachable = cmp.Or(unreachable, err)
			continue
		case err != nil:
			return err
		}
		found = true
		err = s.scanDeadLetterQueue(ctx, private, queue, func(batch []connectors.Delivery, verdicts []connectors.Verdict) error {
			err := visit(batch, verdicts)
			stopped = connectors.Stops(verdicts)
			return err
		})
		if err != nil {
			return err
		}
		if stopped {
			break
		}
	}
	if found {
		return unreachable
	}
	return cmp.Or(unreachable, missing)
}

func (s *system) scanDeadLetterQueue(ctx context.Context, on *pool, queue string, visit connectors.BatchVisitor) error {
	switch kind, err := s.queueType(ctx, queue); {
	case err != nil:
		return err
	case kind == classic:
		return browse(ctx, on, queue, scanMessages, visit)
	case kind == stream:
		return notBrowsable(queue)
	default:
		return s.rotate(ctx, on, queue, visit)
	}
}

// lockScan waits for any other process's scan, which hides the letters that it holds. The
// lock lasts as long as the pool's connection. A login that may not create it goes without.
func (s *system) lockScan(ctx context.Context, on *pool, lock string) error {
	for {
		err := callOnce(ctx, on, wire.Handler{}, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(lock, false, false, true, false, amqp.Table{argumentType: classic})
			return err
		})
		if connectors.InDoubt(err) {
			return err
		}
		if !errors.Is(err, connectors.ErrBusy) {
			return nil
		}
		if _, err := s.lookUp(ctx, lock); errors.Is(err, connectors.ErrUnavailable) {
			return nil // it was left on a node that died, along with its holder's connection
		}
		if !wait.Sleep(ctx, scanLockRetry) {
			return connectors.Mark(connectors.ErrBusy, "another process is reading the dead letters: %w", context.Cause(ctx))
		}
	}
}
