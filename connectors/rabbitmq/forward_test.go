package rabbitmq

import (
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
)

func TestAForwardingQueuePassesOnRepliesAsTheyWereSent(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	replies := c.settings.BridgeQueues(connectors.BridgeQueueNames{Dead: "qbridge.dead", Replies: "qbridge.replies"}).Replies
	c.provision(replies)
	source, err := c.OpenSource(c.ctx, replies, connectors.SourceOptions{})
	must(t, err)
	defer func() { must(t, source.Close(c.ctx)) }()
	for _, token := range []string{strings.Repeat("13", 24), connectors.MirrorToken + "ann"} {
		queue, err := c.settings.ForwardingQueue(connectors.Forwarding{Bridge: "qbridge", To: replies, Token: token})
		must(t, err)
		for range 2 { // the second renews it
			_, err = c.Provision(c.ctx, queue, connectors.ProvisionOptions{ExpireUnused: time.Hour})
			must(t, err)
		}
		v.Publish(queue.String(), amqp.Publishing{CorrelationId: "c1", Expiration: "600000", Headers: amqp.Table{"own": "1"}})
		got, err := source.Receive(c.ctx, ample)
		must(t, err)
		must(t, source.Settle(c.ctx, 1))
		if m := got[0].Message; got[0].Token != token || m.CorrelationID != "c1" || m.ExpiresAt.IsZero() || m.Persistent || len(m.Headers) != 1 {
			t.Errorf("through %s came %+v with the token %q", queue, m, got[0].Token)
		}
	}
}

func TestRenewalCreatesNoForwardingQueueAndReadsNoApplicationsQueue(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	replies := c.settings.BridgeQueues(connectors.BridgeQueueNames{Dead: "qbridge.dead", Replies: "qbridge.replies"}).Replies
	mirror, err := c.settings.ForwardingQueue(connectors.Forwarding{Bridge: "qbridge", To: replies, Token: connectors.MirrorToken + "ann"})
	must(t, err)
	renew := connectors.ProvisionOptions{ExpireUnused: time.Hour, RenewOnly: true}
	_, err = c.Provision(c.ctx, mirror, renew)
	wantError(t, err, connectors.ErrNoQueue, "ann")

	v.Declare("ann", nil)
	v.Publish("ann", amqp.Publishing{})
	_, err = c.Provision(c.ctx, mirror, renew)
	wantError(t, err, connectors.ErrNoQueue, "ann")
	if v.Take("ann", 1)[0].Redelivered {
		t.Error("the application's message was taken")
	}
}

// A renewal now and then meets a reply on its way, and no later reply may be needed to free it.
func TestARenewalHoldsBackNoReply(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	replies := c.settings.BridgeQueues(connectors.BridgeQueueNames{Dead: "qbridge.dead", Replies: "qbridge.replies"}).Replies
	c.provision(replies)
	source := c.source(replies)
	queue, err := c.settings.ForwardingQueue(connectors.Forwarding{Bridge: "qbridge", To: replies, Token: strings.Repeat("13", 24)})
	must(t, err)
	_, err = c.Provision(c.ctx, queue, connectors.ProvisionOptions{ExpireUnused: time.Hour})
	must(t, err)
	responder := v.Channel()
	for n := range 150 {
		renewed := make(chan error, 1)
		go func() { renewed <- c.renewForwarding(c.ctx, queue.String()) }()
		time.Sleep(time.Duration(n%15) * 100 * time.Microsecond)
		must(t, responder.Publish("", queue.String(), false, false, amqp.Publishing{}))
		must(t, <-renewed)
		c.hold(source, 1, ample)
		must(t, source.Settle(c.ctx, 1))
	}
}
