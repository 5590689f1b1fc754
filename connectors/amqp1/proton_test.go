package amqp1

import (
	"context"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/testing/testproton"
	"github.com/qbridge/qbridge/message"
)

var protonSamples = []string{
	`body=b"\x00\xff", inferred=True, durable=True, priority=7, id="a", correlation_id="b", subject="s", address="t",
		reply_to="r", content_type="a/b", content_encoding="gzip", creation_time=1700000000.123,
		group_id="g", group_sequence=3, reply_to_group_id="h"`,
	`body="Zürich", id=ulong(7), correlation_id=UUID(int=1<<100), priority=0`,
	`body=b"a value", id=b"\x00\xff\x80", correlation_id=ulong(0)`,
	`body={"z": [1, "x", None], symbol("s"): char("é"), b"binary key": Described(ulong(0x1234), 1.5), 7: decimal64(99)}`,
	`body=[int32(1), {"a": short(2)}], inferred=True`,
	`body=Array(UNDESCRIBED, Data.INT, 1, 2, 3)`,
	`body=timestamp(1700000000000)`,
	`body=b"x" * 200000, inferred=True`,
	`body="", properties={"null": None, "bool": True, "byte": byte(-1), "ubyte": ubyte(255), "short": short(-2),
		"ushort": ushort(2), "int": int32(-1), "uint": uint(0), "long": 2**53 + 1, "small": -5, "ulong": ulong(2**64 - 1),
		"float": float32(0.5), "double": 1.5, "time": timestamp(1700000000001), "uuid": UUID(int=5), "bytes": b"\xff",
		"symbol": symbol("s"), "text": "東京" * 100}`,
	`body="", properties={"char": char("é"), "d32": decimal32(0x31800001), "d64": decimal64(0x31800000000007cf),
		"d128": decimal128(bytes(range(16))), "list": [1, symbol("s")], "map": {"a": {"b": [1, "x"]}}}`,
	`body="", annotations={symbol("x-opt-jms-msg-type"): byte(5), symbol("x-opt-list"): [char("c"), {1: 2}]}`,
}

// A Proton application sends, the connector reads and writes, and Proton reads again.
func TestProtonGetsBackWhatItSent(t *testing.T) {
	t.Parallel()
	for broker, start := range map[string]func(*testing.T) (url, prefix string, samples []string){
		"RabbitMQ": func(t *testing.T) (string, string, []string) {
			vhost := testbroker.NewVHost(t)
			vhost.Declare("queue-out", nil)
			vhost.Declare("queue-back", nil)
			return vhost.URL, "/queues/", protonSamples
		},
		"Proton": func(t *testing.T) (string, string, []string) {
			oneHop := `instructions={symbol("x-opt-hop"): 1}, annotations={ulong(9): "numbered"}`
			return testproton.StartPeer(t), "", append([]string{oneHop}, protonSamples...)
		},
	} {
		t.Run(broker, func(t *testing.T) {
			t.Parallel()
			url, prefix, samples := start(t)
			app, c := testproton.Application{T: t, URL: url}, connect(t, url)
			app.Send(prefix+"queue-out", samples...)
			for _, d := range c.take("queue-out", len(samples)) {
				check(t, d.Fault)
				check(t, c.send("queue-back", elsewhere(t, d.Message)))
			}
			got := app.Receive(prefix+"queue-back", len(samples))
			for _, m := range got {
				delete(m, "annotations.x-exchange")
				delete(m, "annotations.x-routing-key")
			}
			if diff := cmp.Diff(app.Describe(samples...), got); diff != "" {
				t.Errorf("-sent +received:\n%s", diff)
			}
		})
	}
}

func TestOnlyAcceptedCounts(t *testing.T) {
	t.Parallel()
	c := connect(t, testproton.StartPeer(t))
	verdict := func(subject string) connectors.Outgoing {
		return connectors.Outgoing{To: c.home("judge"), Message: &message.Message{Properties: message.Properties{Label: subject}}}
	}
	for _, test := range []struct {
		subject  string
		class    error
		fragment string
	}{
		{"released", connectors.ErrFull, "released"},
		{"modified", connectors.ErrFull, "gave the message back"},
		{"undeliverable", connectors.ErrRejected, "undeliverable"},
		{"none", nil, "no outcome"},
		{"rejected", connectors.ErrRejected, "no reason"},
		{"rejected shop:bad-order", connectors.ErrRejected, "by order (shop:bad-order)"},
		{"rejected amqp:decode-error", connectors.ErrRejected, "decode-error"},
		{"rejected amqp:resource-limit-exceeded", connectors.ErrFull, "limit"},
		{"rejected amqp:unauthorized-access", connectors.ErrDenied, "unauthorized"},
		{"rejected amqp:not-found", connectors.ErrNoQueue, "not-found"},
		{"rejected amqp:internal-error", nil, "internal"},
		{"rejected com.microsoft:operation-cancelled", nil, "cancelled"},
		{"rejected com.microsoft:entity-disabled", connectors.ErrUnavailable, "disabled"},
		{"detach amqp:link:message-size-exceeded", connectors.ErrRejected, "size"},
		{"detach amqp:resource-deleted", connectors.ErrNoQueue, "deleted"},
		{"detach amqp:link:detach-forced", nil, "forced"},
	} {
		t.Run(test.subject, func(t *testing.T) {
			sink := c.sink()
			defer sink.Close(c.ctx)
			wantError(t, connectors.SendOne(c.ctx, sink, verdict(test.subject)), test.class, test.fragment)
			if !errors.Is(test.class, connectors.ErrRejected) {
				wantError(t, connectors.SendOne(c.ctx, sink, verdict("accepted")), connectors.ErrBehind, "earlier")
			}
			check(t, connectors.Probe(c.ctx, sink, c.home("judge")))
			check(t, connectors.SendOne(c.ctx, sink, verdict("accepted")))
		})
	}

	t.Run("no message is blamed for a link that ends with several in flight", func(t *testing.T) {
		sink := c.sink()
		defer sink.Close(c.ctx)
		batch := []connectors.Outgoing{verdict("ignored"), verdict("detach amqp:decode-error")}
		results := sink.Send(c.ctx, batch).Wait(c.ctx)
		wantError(t, results[0], nil, "decode-error")
		wantError(t, results[1], nil, "decode-error")
	})
}

func TestNoCreditIsAnnounced(t *testing.T) {
	t.Parallel()
	c := connect(t, testproton.StartPeer(t))
	ctx, cancel := context.WithCancel(c.ctx)
	var reasons []string
	sink, err := c.OpenSink(ctx, connectors.SinkOptions{OnBlocked: func(reason string) {
		reasons = append(reasons, reason)
		cancel()
	}})
	check(t, err)
	err = connectors.SendOne(ctx, sink, connectors.Outgoing{To: c.home("starved"), Message: &message.Message{}})
	wantError(t, err, nil, "waiting for the broker")
	if diff := cmp.Diff([]string{"the broker gives no credit to send", ""}, reasons); diff != "" {
		t.Error(diff)
	}
	check(t, sink.Close(c.ctx))
	check(t, c.send("queue", &message.Message{}))
}

func TestRabbitMQ3IsRefused(t *testing.T) {
	t.Parallel()
	c := open(t, &settings{URLs: urls(testproton.StartPeer(t)), Hostname: "RabbitMQ 3.10.8"})
	wantError(t, c.send("queue", &message.Message{}), nil, "RabbitMQ 3.10.8 confirms messages that reach no queue")
}

func TestCapabilitiesAndRefusals(t *testing.T) {
	t.Parallel()
	peer := testproton.StartPeer(t)
	c := open(t, &settings{URLs: urls(peer), SASL: saslNone})
	wantError(t, c.inspect(c.home("typed")), connectors.ErrNoQueue, "sending to typed: no node is called typed")
	wantError(t, c.inspect(c.standIn("forbidden")), connectors.ErrDenied, "reading forbidden: not for you")

	own := &address{Capabilities: []string{"queue"}, read: true, written: true}
	if problems := own.Resolve("typed"); problems != nil {
		t.Fatal(problems)
	}
	check(t, c.inspect(own))

	c = open(t, &settings{URLs: urls(peer), Capabilities: []string{"queue"}})
	check(t, c.inspect(c.home("typed")))
	check(t, c.inspect(connectors.BridgeQueuesOf(c.settings, connectors.BridgeQueueNames{Dead: "typed.dead"}).Dead))
}
