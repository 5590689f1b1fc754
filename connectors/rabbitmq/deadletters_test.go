package rabbitmq

import (
	"context"
	"net/http"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
)

func (c *client) scanIDs(a connectors.Address) (ids []string) {
	c.t.Helper()
	must(c.t, c.Scan(c.ctx, a, func(d connectors.Delivery) (connectors.Verdict, error) {
		ids = append(ids, d.Message.ID)
		return connectors.Keep, nil
	}))
	return ids
}

func TestDeadLettersKeepTheirOrderAcrossQueues(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{classic, quorum} {
		v, c := connect(t)
		dead := c.settings.BridgeQueues(ownNames).Dead
		v.Declare("qbridge.dead", amqp.Table{argumentType: kind, "x-max-length": 100})
		v.Publish("qbridge.dead", amqp.Publishing{MessageId: "1"}, amqp.Publishing{MessageId: "2"})
		v.Declare("qbridge.dead.fallback-1", nil)
		v.Publish("qbridge.dead.fallback-1", amqp.Publishing{MessageId: "3"})
		c.send(numbered(dead, 4, 4, 0)...)
		for range 2 {
			if got := c.scanIDs(dead); !slices.Equal(got, []string{"1", "2", "3", "4"}) {
				t.Errorf("with a %s queue, the letters are %v", kind, got)
			}
		}
	}
}

func TestAQuorumDeadLetterQueueSpendsNoDeliveryAndKeepsItsOrder(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	v.API(http.MethodPut, "policies/{vhost}/strict", `{"pattern": ".*", "apply-to": "queues", "definition": {"delivery-limit": 1}}`, nil)
	c := open(t, &settings{URL: urls(v.URL, v.URL)})
	dead := c.settings.BridgeQueues(ownNames).Dead
	if got := c.provision(dead); got != "quorum queue qbridge.dead" {
		t.Fatalf("provisioned %q", got)
	}
	c.send(numbered(dead, 1, 4, 0)...)
	must(t, c.Scan(c.ctx, dead, func(d connectors.Delivery) (connectors.Verdict, error) {
		if d.Message.ID != "2" {
			return connectors.Keep, nil
		}
		c.send(numbered(dead, 5, 5, 0)...)
		return connectors.Remove | connectors.Stop, nil
	}))
	for range 3 {
		if got := c.scanIDs(dead); !slices.Equal(got, []string{"1", "3", "4", "5"}) {
			t.Fatalf("the letters are %v", got)
		}
	}
}

func TestAScanDoesNotMissLettersThatAnotherHolds(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	dead := c.settings.BridgeQueues(ownNames).Dead
	c.provision(dead)
	c.send(numbered(dead, 1, 1, 0)...)
	other := open(t, &settings{URL: urls(v.URL)})
	must(t, c.Scan(c.ctx, dead, func(connectors.Delivery) (connectors.Verdict, error) {
		ctx, cancel := context.WithTimeout(c.ctx, time.Second)
		defer cancel()
		if other.Scan(ctx, dead, nil) == nil {
			t.Error("a second scan found the queue empty")
		}
		return connectors.Keep, nil
	}))
	if got := other.scanIDs(dead); len(got) != 1 {
		t.Errorf("the letters are %v", got)
	}
}

func TestReservedNamesAreRefused(t *testing.T) {
	if problems := new(topic).Resolve("amq.default"); len(problems) != 1 {
		t.Errorf("a topic on amq.default has the problems %v", problems)
	}
	_, err := new(settings).ReplyAddress("qbridge.dead.fallback-1")
	wantError(t, err, nil, "own queues")
}
