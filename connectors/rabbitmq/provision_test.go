package rabbitmq

import (
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

var ownNames = connectors.BridgeQueueNames{Dead: "qbridge.dead", Connector: "qbridge.connector", Replies: "qbridge.replies"}

// declared is what the management API says of a queue's declaration.
func declared(v *testbroker.VHost, queue string) (q struct {
	Type      string
	Arguments map[string]any
}) {
	v.API(http.MethodGet, "queues/{vhost}/"+queue, "", &q)
	return q
}

// requeue takes a queue's only message and gives it back, more often than RabbitMQ 4 allows by default.
func requeue(t *testing.T, v *testbroker.VHost, queue string) {
	t.Helper()
	v.Publish(queue, amqp.Publishing{})
	ch := v.Channel()
	deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
	must(t, err)
	for n := range 25 {
		select {
		case d := <-deliveries:
			must(t, d.Reject(true))
		case <-time.After(testbroker.Patience):
			t.Fatalf("%s discarded the message after %d deliveries", queue, n)
		}
	}
}

func TestCreatedQuorumQueuesHaveNoDeliveryLimit(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	v.API(http.MethodPut, "vhosts/{vhost}", `{"default_queue_type": "quorum"}`, nil)
	c := open(t, &settings{URL: urls(v.URL)})
	own := c.settings.BridgeQueues(ownNames)
	for _, a := range []connectors.Address{
		resolved(t, &address{QueueType: quorum, use: connectors.UseStandIn}),
		resolved(t, &address{use: connectors.UseStandIn}),
		c.settings.Subscription(resolved(t, &topic{Exchange: "amq.topic"}), "qbridge.topic.t"),
		own.Replies, own.ConnectorQueues[0],
	} {
		c.provision(a)
		requeue(t, v, a.String())
	}
}

func TestAPolicyLetsAnApplicationDeclareAnUnlimitedStandIn(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	typed := c.queue(quorum)
	v.Declare(typed.Queue, amqp.Table{argumentType: quorum})
	requeue(t, v, typed.Queue)

	v.API(http.MethodPut, "vhosts/{vhost}", `{"default_queue_type": "quorum"}`, nil)
	untyped := c.queue("")
	v.Declare(untyped.Queue, nil)
	requeue(t, v, untyped.Queue)

	v.API(http.MethodPut, "policies/{vhost}/theirs", `{"pattern": ".*", "definition": {"max-length": 1000}}`, nil)
	requeue(t, v, c.queue(quorum).Queue)
}

func TestAStandInCanKeepTheApplicationsArguments(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c := open(t, &settings{URL: urls(v.URL)})
	v.Declare(c.queue("").Queue, nil)
	for _, limit := range []message.Value{{}, message.Int64(7)} {
		a := resolved(t, &address{QueueType: quorum, use: connectors.UseStandIn, Arguments: message.Fields{{Name: argumentDeliveryLimit, Value: limit}}})
		c.provision(a)
		arguments := amqp.Table{argumentType: quorum}
		if limit.Kind() != message.KindNull {
			arguments[argumentDeliveryLimit] = limit.Int()
		}
		v.Declare(a.Queue, arguments)
	}
}

func TestOwnQueuesOnAClusterAreReplicatedAndMayExpire(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c := open(t, &settings{URL: urls(v.URL, v.URL)})
	own, options := c.settings.BridgeQueues(ownNames), connectors.ProvisionOptions{ExpireUnused: time.Hour}
	v.Declare(ownNames.Connector, nil)
	for _, a := range []connectors.Address{own.Replies, own.ConnectorQueues[0]} {
		_, err := c.Provision(c.ctx, a, options)
		must(t, err)
	}
	if q := declared(v, ownNames.Replies); q.Type != quorum || q.Arguments[argumentExpires] != 3.6e6 {
		t.Errorf("the new queue is %+v", q)
	}
	if q := declared(v, ownNames.Connector); q.Type != classic || q.Arguments[argumentExpires] != nil {
		t.Errorf("the queue that existed is %+v", q)
	}
}

func TestRebind(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	events := resolved(t, &topic{Exchange: "events", Keys: []string{"a.#", "b.#"}})
	subscription, _ := c.settings.Subscription(events, "qbridge.topic.events").(*address)
	c.provision(events)
	c.provision(subscription)
	must(t, v.Channel().ExchangeDelete("events", false, false))
	wantError(t, c.rebind(c.ctx, subscription), connectors.ErrNoQueue, "events")
	c.provision(events)
	must(t, c.rebind(c.ctx, subscription))
	for _, key := range events.Keys {
		v.PublishTo("events", strings.TrimSuffix(key, ".#"), amqp.Publishing{})
	}
	v.Take(subscription.Queue, 2)
}
