package amqp1

import (
	"errors"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/testing/testproton"
	"github.com/qbridge/qbridge/message"
)

func (c *client) to(name, label string) connectors.Outgoing {
	return connectors.Outgoing{To: c.home(name), Message: &message.Message{Properties: message.Properties{Label: label}}}
}

func TestQueuesThatReadingWouldHarmAreRefused(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("events", amqp091.Table{"x-queue-type": "stream"})
	_, err := vhost.Channel().QueueDeclare("fleeting", true, true, false, false, nil)
	check(t, err)
	vhost.Declare("expiring", amqp091.Table{"x-expires": int32(3_600_000)})
	c := connect(t, vhost.URL)
	for queue, reason := range map[string]string{"events": "is a RabbitMQ stream", "fleeting": "auto-delete", "expiring": "x-expires"} {
		c.fill(queue, "1")
		_, err := c.OpenSource(c.ctx, c.standIn(queue), connectors.SourceOptions{})
		wantError(t, err, connectors.ErrUnreadable, reason)
		wantError(t, c.inspect(c.standIn(queue)), connectors.ErrUnreadable, reason)
		check(t, c.inspect(c.home(queue)))
	}
	vhost.Take("fleeting", 1)
	check(t, c.inspect(c.settings.BridgeQueues(connectors.BridgeQueueNames{Replies: "expiring"}).Replies))
}

func TestRabbitMQDescribesItsQueues(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("orders", amqp091.Table{"x-max-length": int32(50), "x-message-ttl": int64(3_600_000)})
	vhost.Declare("empty", quorum)
	c := connect(t, vhost.URL)
	c.fill("orders", "1", "2")
	info, err := c.Inspect(c.ctx, c.home("orders"))
	check(t, err)
	if want := (connectors.Limits{MaxMessages: 50, MaxAge: time.Hour, Unseen: "its policies"}); info.Ready != 2 || info.Consumers != 0 || *info.Limits != want {
		t.Errorf("got %+v with %+v", info, info.Limits)
	}
	info, err = c.Inspect(c.ctx, c.home("empty"))
	check(t, err)
	if info.Ready != connectors.Unknown || info.Limits.MaxDeliveries != 20 {
		t.Errorf("a quorum queue that may have no leader gave %+v with %+v", info, info.Limits)
	}
}

func TestAConsumerThatJoinsIsNoticed(t *testing.T) {
	t.Parallel()
	for _, queueType := range []string{"classic", "quorum"} {
		t.Run(queueType, func(t *testing.T) {
			t.Parallel()
			vhost := testbroker.NewVHost(t)
			vhost.Declare("orders", amqp091.Table{"x-queue-type": queueType})
			c := connect(t, vhost.URL)
			alone := c.source("orders", connectors.SourceOptions{})
			check(t, alone.(connectors.Rechecker).Recheck(c.ctx))

			application := vhost.Channel()
			_, err := application.Consume("orders", "", false, false, false, false, nil)
			check(t, err)
			wantError(t, alone.(connectors.Rechecker).Recheck(c.ctx), connectors.ErrBusy, "orders has another consumer")
			c.stop(alone)
			_, err = c.OpenSource(c.ctx, c.standIn("orders"), connectors.SourceOptions{})
			wantError(t, err, connectors.ErrBusy, "shared: true")

			sharing, err := c.OpenSource(c.ctx, &address{Address: "orders", Shared: true}, connectors.SourceOptions{})
			check(t, err)
			check(t, sharing.(connectors.Rechecker).Recheck(c.ctx))
			c.stop(sharing)

			check(t, application.Close())
			c.source("orders", connectors.SourceOptions{})
		})
	}
}

func TestAnIdleProbeNoticesAMissingQueue(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("orders", nil)
	c := connect(t, vhost.URL)
	sink := c.sink()
	for range 2 {
		check(t, connectors.Probe(c.ctx, sink, c.home("orders")))
	}
	vhost.Delete("orders")
	wantError(t, connectors.Probe(c.ctx, sink, c.home("orders")), connectors.ErrNoQueue, "orders")
}

func TestALinkDetachedForIdlenessCostsNoMessage(t *testing.T) {
	t.Parallel()
	c := connect(t, testproton.StartPeer(t))
	idle := c.newSink(connectors.SinkOptions{})
	for range 2 {
		check(t, connectors.SendOne(c.ctx, idle, c.to("idling", "")))
		testbroker.Eventually(t, func() error {
			if !detached(idle.targets["idling"].link.sender) {
				return errors.New("the link is still attached")
			}
			return nil
		})
	}
}

func TestARejectionIsNotBlamedOnTheNextMessage(t *testing.T) {
	t.Parallel()
	c := connect(t, testproton.StartPeer(t))
	bad, good := c.to("judge", "rejected-then-detach amqp:decode-error"), c.to("judge", "accepted")
	sink := c.sink()
	wantError(t, connectors.SendOne(c.ctx, sink, bad), connectors.ErrRejected, "decode-error")
	check(t, connectors.SendOne(c.ctx, sink, good))
	wantError(t, sink.Send(c.ctx, []connectors.Outgoing{bad, good}).Wait(c.ctx)[1], nil, "decode-error")
}

func TestARefusedAddressHasAClassAndHarmsNoOther(t *testing.T) {
	t.Parallel()
	c := connect(t, testproton.StartPeer(t))
	sink := c.sink()
	for condition, class := range map[string]error{
		"amqp:invalid-field": connectors.ErrNoQueue, "amqp:not-allowed": connectors.ErrNoQueue, "shop:unheard-of": connectors.ErrNoQueue,
		"amqp:internal-error": connectors.ErrUnavailable,
	} {
		results := sink.Send(c.ctx, []connectors.Outgoing{c.to("queue", ""), c.to("refused-"+condition, ""), c.to("queue", "")}).Wait(c.ctx)
		wantError(t, results[1], class, condition)
		check(t, errors.Join(results[0], results[2]))
	}
	wantError(t, c.inspect(c.standIn("refused-amqp:not-allowed")), connectors.ErrUnreadable, "not-allowed")

	t.Run("one that closes the connection does so once", func(t *testing.T) {
		wantError(t, c.send("fatal-amqp:not-allowed", &message.Message{}), nil, "not-allowed")
		testbroker.Eventually(t, func() error { return c.send("queue", &message.Message{}) })
		healthy, err := c.writers.openSender(c.ctx, c.home("queue").(*address))
		check(t, err)
		wantError(t, c.send("fatal-amqp:not-allowed", &message.Message{}), connectors.ErrNoQueue, "not-allowed")
		check(t, healthy.roundTrip(c.ctx, c.home("queue").(*address)))
	})

	t.Run("on RabbitMQ", func(t *testing.T) {
		c := connect(t, testbroker.NewVHost(t).URL)
		wantError(t, c.send("/exchanges/a/b/c", &message.Message{}), connectors.ErrNoQueue, "invalid-field")
	})
}

func TestRabbitMQRespondersGetAnAddressOfTheNewForm(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("requests", nil)
	c := connect(t, vhost.URL)
	for _, replyTo := range []string{"qbridge.replies.a", "theirs", "qbridge.replies.a"} {
		check(t, c.send("requests", &message.Message{Properties: message.Properties{ReplyTo: replyTo}}))
	}
	got := testproton.Application{T: t, URL: vhost.URL}.Receive("/queues/requests", 2)
	if got[0]["reply_to"] != "'/queues/qbridge.replies.a'" || got[1]["reply_to"] != "'theirs'" {
		t.Errorf("an AMQP 1.0 responder got %v", got)
	}
	if got := vhost.Take("requests", 1)[0].ReplyTo; got != "qbridge.replies.a" {
		t.Errorf("an AMQP 0-9-1 responder got the reply address %q", got)
	}
}

func TestJMSFieldsStayPlainData(t *testing.T) {
	t.Parallel()
	m := &message.Message{Headers: message.Fields{{Name: "JMSExpiration", Value: message.Int64(1000)}}}
	native := toLibrary(t, m)
	if _, acts := native.ApplicationProperties["JMSExpiration"]; acts || native.ApplicationProperties["Original-JMSExpiration"] != int64(1000) {
		t.Errorf("the application properties are %v", native.ApplicationProperties)
	}
	if back := fromLibrary(t, native).Message.Headers; len(back) != 1 || back.Text("JMSExpiration") != "1000" {
		t.Errorf("the headers came back as %v", back)
	}
}
