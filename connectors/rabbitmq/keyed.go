package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// The default exchange routes by the key, so a message that keeps its own key reaches its home
// through a fanout exchange to which only that queue is bound. No key can then lead elsewhere,
// as it could beside a BCC. The exchange is auto-delete: it goes with its binding, so a policy's
// alternate exchange never takes the messages of a queue that is missing.

const keyedInfix = ".keyed-to."

var _ connectors.OriginReader = (*settings)(nil)

func (s *system) keyedExchange(queue string) string {
	return s.settings.LegalName(s.env.Bridge + keyedInfix + queue)
}

// isKeyedExchange recognises those of any bridge.
func isKeyedExchange(name string) bool { return strings.Contains(name, keyedInfix) }

func (*settings) Origin(m *message.Message) (connectors.Origin, bool) {
	exchange := m.Arrival.Text(fieldExchange)
	if exchange == "" {
		return connectors.Origin{}, false
	}
	if isKeyedExchange(exchange) {
		exchange = m.Headers.Text(message.HeaderExchange)
	}
	return connectors.Origin{Exchange: exchange, Key: m.Arrival.Text(fieldRoutingKey)}, true
}

// keepsKeys is false for an address with an exchange, where a key would choose among queues.
func (a *address) keepsKeys() bool {
	return a.use == connectors.UseHome && a.inCatalog && a.Exchange == ""
}

// keptKey returns the key that a message should arrive with, unless the default exchange gives it that.
func keptKey(out *connectors.Outgoing) (string, bool) {
	a, ok := out.To.(*address)
	if !ok || !a.keepsKeys() || out.Message.Route != "" {
		return "", false
	}
	header, ok := out.Message.Headers.Get(message.HeaderRoutingKey)
	if !ok {
		return "", false
	}
	key := header.Text()
	return key, key != a.Queue && checkKey(key) == nil
}

// detour is the keyed exchange and the key with which a message is published, in place of its route's.
type detour struct{ exchange, key string }

// keyedBinding is what a sink knows of one queue's keyed exchange.
type keyedBinding struct {
	exchange string // "" if the broker refused it
	at       time.Time
}

// detourFor returns the zero value for a message that goes by its route.
func (s *sink) detourFor(ctx context.Context, out *connectors.Outgoing, queue string) (detour, error) {
	key, ok := keptKey(out)
	if !ok {
		return detour{}, nil
	}
	if err := s.latch.Err(); err != nil {
		return detour{}, err
	}
	b, known := s.keyed[queue]
	if !known || b.exchange == "" && time.Since(b.at) > probeTTL {
		b = keyedBinding{exchange: s.system.keyedExchange(queue), at: time.Now()}
		switch err := s.system.bindKeyed(ctx, queue); {
		case isHidden(err), refusal(err) == amqp.PreconditionFailed:
			if !known {
				s.system.env.Log.Warn(s.system.keysLost(queue, err), "queue", queue)
			}
			b.exchange = ""
		case err != nil:
			return detour{}, s.latch.Note(err)
		}
		s.keyed[queue] = b
	}
	if b.exchange == "" {
		return detour{}, nil
	}
	return detour{b.exchange, key}, nil
}

// recheckKeyed has the next message bind again, if its queue has been made anew or a message has failed.
func (s *sink) recheckKeyed(ctx context.Context, to connectors.Address) {
	if s.latch.Err() != nil {
		clear(s.keyed)
	}
	if a, ok := to.(*address); ok && s.keyed[a.Queue].exchange != "" {
		if err := s.system.lookUpExchange(ctx, s.keyed[a.Queue].exchange); err != nil {
			delete(s.keyed, a.Queue)
		}
	}
}

// bindKeyed creates nothing unless the login has every right that it takes, and the queue exists.
func (s *system) bindKeyed(ctx context.Context, queue string) error {
	if _, err := s.lookUp(ctx, queue); err != nil && refusal(err) != amqp.AccessRefused {
		return err
	}
	if err := s.mayKeepKeys(ctx, queue); err != nil {
		return err
	}
	exchange := s.keyedExchange(queue)
	return s.request(ctx, func(ch *amqp.Channel) error {
		if err := ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, true, false, false, nil); err != nil {
			return err
		}
		return ch.QueueBind(queue, "", exchange, false, nil)
	})
}

// mayKeepKeys changes nothing: RabbitMQ checks the rights for each of these calls, and then refuses it.
func (s *system) mayKeepKeys(ctx context.Context, queue string) error {
	if release, err := s.release(ctx); release == 0 {
		return err
	}
	exchange := s.keyedExchange(queue)
	declare := func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, true, false, false, amqp.Table{"alternate-exchange": 0})
	}
	bind := func(ch *amqp.Channel) error { return ch.QueueBind(queue, "", exchange, false, nil) }
	_, err := s.rights.get(ctx, exchange, probeTTL, func(ctx context.Context) (none struct{}, _ error) {
		if err := s.request(ctx, declare); err != nil && refusal(err) != amqp.PreconditionFailed {
			return none, err
		}
		if err := s.tryPublish(ctx, exchange, ""); err != nil && !errors.Is(err, connectors.ErrNoQueue) {
			return none, err
		}
		if err := s.request(ctx, bind); err != nil && !errors.Is(err, connectors.ErrNoQueue) {
			return none, err
		}
		return none, nil
	})
	return err
}

func (s *system) keysLost(queue string, cause error) string {
	return fmt.Sprintf("messages that came through an exchange get the queue's name as their routing key, and have their own only in the header %s;"+
		" to keep it, the login needs configure, write and read on %q, and write on %q: %v", message.HeaderRoutingKey, s.keyedExchange(queue), queue, cause)
}

// Review warns of a home whose messages cannot keep their keys.
func (s *system) Review(ctx context.Context, at connectors.Address) ([]string, error) {
	a, ok := at.(*address)
	if !ok || !a.keepsKeys() {
		return nil, nil
	}
	err := s.mayKeepKeys(ctx, a.Queue)
	if errors.Is(err, connectors.ErrDenied) {
		return []string{s.keysLost(a.Queue, err)}, nil
	}
	return nil, err
}
