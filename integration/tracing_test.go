//go:build !noibmmq

package integration

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// TestTraceContextArrivesWhereLibrariesLook sends it from RabbitMQ to each system and back. The tests with Qpid Proton
// do so for AMQP 1.0.
func TestTraceContextArrivesWhereLibrariesLook(t *testing.T) {
	t.Parallel()
	const parent, state = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "rojo=00f067aa0ba902b7,t@v=a b"
	want := func(where string, gotParent, gotState any) {
		t.Helper()
		if gotParent != parent || gotState != state {
			t.Errorf("%s: traceparent is %#v and tracestate %#v", where, gotParent, gotState)
		}
	}
	rabbit, server, qm := testbroker.NewVHost(t), testbroker.StartNATS(t), mqsim.Start(t, mqsim.Options{})
	_, js := server.Connect()
	ctx, windows := msmqPeer(t)
	listen, others := testbroker.FreeAddr(t), []string{"nats", "ibmmq", "msmq"}
	qm.DefineOwn("qbridge", "one")
	qm.Define("OUT")
	qm.Define("BACK")
	windows.CreateQueue("OUT")
	var queues string
	for _, kind := range others {
		queues += fmt.Sprintf("  to-%[1]s: {home: %[1]s, foreign_in: [rabbitmq], addresses: {%[1]s: OUT}}\n", kind)
		queues += fmt.Sprintf("  from-%[1]s: {home: rabbitmq, foreign_in: [%[1]s], addresses: {%[1]s: BACK}}\n", kind)
	}
	s := newSite(t, `
instance: one
systems:
  rabbitmq: {kind: rabbitmq, url: %q}
  nats: {kind: nats, url: %q}
  ibmmq: %s
  msmq: {kind: msmq, listen: %q, url: %q}
queues:
%s`, rabbit.URL, server.URL, qm.YAML(), listen, windows.URL(), queues)
	s.mustRun("provision")
	s.start()
	s.awaitRunning()
	for _, kind := range others {
		rabbit.Publish("to-"+kind, amqp.Publishing{Body: []byte("x"), Headers: amqp.Table{"traceparent": parent, "tracestate": state}})
	}

	onNATS := storedOn(t, js, "OUT", 1)[0].Header
	want("NATS headers", onNATS.Get("traceparent"), onNATS.Get("tracestate"))
	_, err := js.PublishMsg(ctx, &nats.Msg{Subject: "BACK", Header: nats.Header{"traceparent": {parent}, "tracestate": {state}}})
	noError(t, err)

	onMQ := qm.Get("OUT").Properties
	want("MQ message properties", onMQ["traceparent"], onMQ["tracestate"])
	fromMQ := mqsim.Text("x")
	fromMQ.Properties = map[string]string{"traceparent": parent, "tracestate": state}
	qm.Put("BACK", fromMQ)

	// MSMQ has no headers. The context survives an application that passes the extension property on.
	onWindows, err := windows.Receive(ctx, "OUT")
	noError(t, err)
	windows.Send(msmqpeer.Message{To: msmqpeer.QueueURL(listen, "BACK"), Body: onWindows.Body, Extension: onWindows.Extension})

	for _, kind := range others {
		headers := rabbit.Take("from-"+kind, 1)[0].Headers
		want("RabbitMQ headers, from "+kind, headers["traceparent"], headers["tracestate"])
	}
}
