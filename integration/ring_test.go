//go:build !noibmmq

package integration

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestRingOfFiveSystems(t *testing.T) {
	t.Parallel()
	for _, between := range [][]string{{"nats", "ibmmq", "amqp1", "msmq"}, {"msmq", "amqp1", "ibmmq", "nats"}} {
		t.Run(strings.Join(between, ">"), func(t *testing.T) {
			t.Parallel()
			ring(t, slices.Concat([]string{"rabbitmq"}, between, []string{"rabbitmq"}))
		})
	}
}

// ring carries a message along the systems, which are named by their kinds. Two bridges take turns, so that the home
// of one's queue is the stand-in of the other's. Only MSMQ, which cannot be read, needs an application in between.
func ring(t *testing.T, path []string) {
	rabbit, bus, server, qm := testbroker.NewVHost(t), testbroker.NewVHost(t), testbroker.StartNATS(t), mqsim.Start(t, mqsim.Options{})
	ctx, windows := msmqPeer(t)
	qm.Define("RING")
	bus.Declare("RING", nil)
	windows.CreateTransactionalQueue("RING")

	var queues [2]string
	for hop := range len(path) - 1 {
		from, to := path[hop], path[hop+1]
		home := map[string]string{"rabbitmq": "END", "msmq": "{queue: RING, transactional: true}"}[to]
		if home == "" {
			home = "RING"
		}
		queues[hop%2] += fmt.Sprintf("  hop%d: {home: %s, foreign_in: [%s], addresses: {%s: %s, %s: RING}}\n", hop, to, from, to, home, from)
	}
	listen := [2]string{testbroker.FreeAddr(t), testbroker.FreeAddr(t)}
	var sites [2]*site
	for i, name := range []string{"east", "west"} {
		qm.DefineOwn(name, "ring")
		bus.Declare(name+".dead", nil)
		sites[i] = newSite(t, `
name: %s
instance: ring
systems:
  rabbitmq: {kind: rabbitmq, url: %q}
  nats: {kind: nats, url: %q}
  ibmmq: %s
  amqp1: {kind: amqp1, url: %q}
  msmq: {kind: msmq, listen: %q, url: %q}
queues:
%s`, name, rabbit.URL, server.URL, qm.YAML(), bus.URL, listen[i], windows.URL(), queues[i])
		sites[i].mustRun("provision")
	}
	for _, s := range sites {
		s.start()
	}

	sent := amqp.Publishing{
		Type: "Order from Zürich, with a label too long for ApplIdentityData", MessageId: "order-7", CorrelationId: "a correlation id of some length",
		ContentType: "application/json", ContentEncoding: "identity", AppId: "shop", Timestamp: time.Unix(1700000000, 0),
		Priority: 7, DeliveryMode: amqp.Persistent, Body: []byte(`{"city":"東京"}`),
		Headers: amqp.Table{
			"city": "Zürich £ 東京", "my key": "a\r\nb: c", "Nats-Rollup": "all", "yes": true, "nothing": nil,
			"int8": int8(-8), "int16": int16(-16), "int32": int32(-1), "int64": int64(1<<53 + 1), "float32": float32(0.1), "float64": 1.5,
			"decimal": amqp.Decimal{Scale: 2, Value: -1999}, "at": time.Unix(1700000000, 0), "bytes": []byte{0, 0xFF, 0x80},
			"nested": amqp.Table{"b": []any{int32(1), "x"}},
		},
	}
	rabbit.Publish("RING", sent)

	onWindows, err := windows.Receive(ctx, "RING")
	noError(t, err)
	if onWindows.Label != sent.Type || string(onWindows.Body) != string(sent.Body) {
		t.Errorf("on Windows the label is %q and the body %q", onWindows.Label, onWindows.Body)
	}
	windows.SendTransactional(msmqpeer.Message{
		To:    msmqpeer.QueueURL(listen[slices.Index(path, "msmq")%2], "RING"),
		Label: onWindows.Label, Correlation: onWindows.Correlation, BodyType: onWindows.BodyType, Body: onWindows.Body, Extension: onWindows.Extension,
	})

	d := rabbit.Take("END", 1)[0]
	maps.DeleteFunc(d.Headers, func(name string, _ any) bool { return strings.HasPrefix(name, "Qbridge-") })
	delete(d.Headers, "User-Id") // IBM MQ names the bridge's login as the sender
	back := amqp.Publishing{
		Type: d.Type, MessageId: d.MessageId, CorrelationId: d.CorrelationId, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
		AppId: d.AppId, Timestamp: d.Timestamp, Priority: d.Priority, DeliveryMode: d.DeliveryMode, Body: d.Body, Headers: d.Headers,
		ReplyTo: d.ReplyTo, Expiration: d.Expiration, UserId: d.UserId,
	}
	if diff := cmp.Diff(sent, back); diff != "" {
		t.Errorf("the message changed on its way (-sent +back):\n%s", diff)
	}
}
