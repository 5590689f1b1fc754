// Embed runs the bridge inside a program, with a connector of its own. Orders that
// a NATS client publishes arrive, converted by the file's rules, at a Go function.
//
//	cd examples/embed && go run .
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

func main() {
	if err := run(context.Background(), "qbridge.yaml", os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, config string, out io.Writer) error {
	ctx, finish := context.WithCancel(ctx)
	defer finish()

	printer := handler{handle: func(_ context.Context, queue string, m *message.Message) error {
		if m.Label == "" {
			return connectors.Mark(connectors.ErrRejected, "an order needs a tenant")
		}
		if string(m.Body) == "the bill" {
			finish()
		}
		_, err := fmt.Fprintf(out, "%s: %s wants %s\n", queue, m.Label, m.Body)
		return err
	}}
	instance, err := qbridge.Start(ctx, config, qbridge.Options{Kinds: []connectors.Kind{printer.kind()}})
	if err != nil {
		return err
	}
	defer instance.Stop()

	if err := placeOrders(); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// placeOrders is an application that knows only NATS.
func placeOrders() error {
	shop, err := nats.Connect(cmp.Or(os.Getenv("SHOP_ADDR"), "127.0.0.1:4333"))
	if err != nil {
		return err
	}
	defer shop.Close()
	js, err := shop.JetStream()
	if err != nil {
		return err
	}
	for _, order := range []*nats.Msg{
		{Subject: "orders", Header: nats.Header{"Tenant": {"acme"}}, Data: []byte("an anvil")},
		{Subject: "orders", Data: []byte("a free lunch")},
		{Subject: "orders", Header: nats.Header{"Tenant": {"acme"}}, Data: []byte("the bill")},
	} {
		if _, err := js.PublishMsg(order, nats.RetryAttempts(40)); err != nil {
			return err
		}
	}
	return nil
}
