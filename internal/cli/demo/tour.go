package demo

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/bridge"
)

const (
	// Timeout bounds each part of the demo. It is long, for overloaded machines.
	Timeout = time.Minute

	burst = 100
)

// A Step is one thing that the demo shows, and what came of it.
type Step struct {
	Queue   string `json:"queue"`
	From    string `json:"from"`
	To      string `json:"to"`
	Outcome string `json:"outcome"` // "arrived", "answered", "parked" or "failed"
	Seen    string `json:"seen"`    // what the far end read, or the error
	Remark  string `json:"remark"`  // what the step shows

	run func(context.Context) (seen string, err error)
}

// Failed reports whether the step's check did.
func (s Step) Failed() bool { return s.Outcome == "failed" }

// Tour takes the steps in turn and shows each, up to the first that fails.
func (d *Demo) Tour(ctx context.Context, show func(Step)) (passed bool) {
	for _, step := range d.steps() {
		limited, cancel := context.WithTimeout(ctx, Timeout)
		seen, err := step.run(limited)
		cancel()
		step.Seen = seen
		if err != nil {
			step.Outcome, step.Seen, step.Remark = "failed", err.Error(), d.waitReason(step.Queue)
		}
		show(step)
		if err != nil {
			return false
		}
	}
	return true
}

func (d *Demo) steps() []Step {
	order := appMessage{body: `{"order":1001,"item":"kettle"}`, tenant: "acme"}
	labelled := order
	labelled.label = order.tenant
	shipment := appMessage{body: `{"shipment":77,"order":1001}`, label: "shipped", tenant: "acme"}
	oldOrder := appMessage{body: `<order id="1002" item="lamp"/>`, label: "contoso"}
	invoice := appMessage{body: `<invoice order="1002" due="49"/>`, label: "invoice"}
	return []Step{
		{
			Queue: "orders", From: "shop", To: "cloud", Outcome: "arrived", run: crossing(d.shop, d.cloud, "orders", order, labelled),
			Remark: "a rule copied the header tenant to the label",
		},
		{
			Queue: "shipments", From: "cloud", To: "shop", Outcome: "arrived", run: crossing(d.cloud, d.shop, "shipments", shipment, shipment),
			Remark: "the other way, with a plain body and plain headers",
		},
		{
			Queue: "orders", From: "windows", To: "cloud", Outcome: "arrived", run: crossing(d.windows, d.cloud, "orders", oldOrder, oldOrder),
			Remark: "an MSMQ application changed only its format name",
		},
		{
			Queue: "invoices", From: "cloud", To: "windows", Outcome: "arrived", run: crossing(d.cloud, d.windows, "invoices", invoice, invoice),
			Remark: "into a transactional MSMQ queue, exactly once",
		},
		{
			Queue: "prices", From: "windows", To: "cloud", Outcome: "answered", run: d.askPrice,
			Remark: "a NATS service's reply came to the MSMQ response queue",
		},
		{
			Queue: "orders", From: "shop", To: "cloud", Outcome: "parked", run: d.sendBadOrder,
			Remark: "it waits, whole, in the dead-letter queue on shop",
		},
		{
			Queue: "orders", From: "shop", To: "cloud", Outcome: "arrived", run: d.sendBurst,
			Remark: "the parked message held up nothing",
		},
	}
}

// waitReason says what the bridge knows of a queue that did not deliver.
func (d *Demo) waitReason(queue string) string {
	for _, pipe := range d.Daemon.Bridge().Status() {
		if pipe.Queue == queue && pipe.Reason != "" {
			return fmt.Sprintf("the pipe from %s is %s: %s", pipe.From, pipe.State, pipe.Reason)
		}
	}
	return ""
}

func crossing(from, to application, queue string, sent, want appMessage) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		if err := from.send(ctx, queue, sent); err != nil {
			return "", fmt.Errorf("send: %w", err)
		}
		got, err := expect(ctx, to, queue, want)
		return fmt.Sprintf("%s  label %s", got.body, got.label), err
	}
}

func expect(ctx context.Context, at application, queue string, want appMessage) (appMessage, error) {
	got, err := at.receive(ctx, queue)
	switch {
	case err != nil:
		return got, fmt.Errorf("nothing arrived: %w", err)
	case got != want:
		return got, fmt.Errorf("%+v arrived, not %+v", got, want)
	default:
		return got, nil
	}
}

func (d *Demo) askPrice(ctx context.Context) (string, error) {
	const question, price = "price of lamp?", "49 EUR"
	service, ctx := errgroup.WithContext(ctx)
	service.Go(func() error {
		request, err := d.cloud.receive(ctx, "prices")
		if err != nil {
			return fmt.Errorf("no request arrived: %w", err)
		}
		return d.cloud.send(ctx, request.replyTo, appMessage{body: price})
	})
	var answer string
	service.Go(func() (err error) {
		answer, err = d.windows.ask(ctx, "prices", question)
		if err == nil && answer != price {
			err = fmt.Errorf("the answer is %q, not %q", answer, price)
		}
		return err
	})
	err := service.Wait()
	return question + "  " + answer, err
}

func (d *Demo) sendBadOrder(ctx context.Context) (string, error) {
	bad := appMessage{body: `{"order":1003,"item":"clock"}`}
	if err := d.shop.send(ctx, "orders", bad); err != nil {
		return "", fmt.Errorf("send: %w", err)
	}
	var parked []bridge.DeadLetter
	err := eventually(ctx, func() error {
		parked = nil
		err := d.Daemon.Bridge().DeadLetters(ctx, func(letter bridge.DeadLetter) bridge.DeadAction {
			parked = append(parked, letter)
			return bridge.DeadKeep
		})
		if err == nil && (len(parked) != 1 || string(parked[0].Message.Body) != bad.body || parked[0].System != "shop") {
			err = fmt.Errorf("%d messages are parked, not just the one without a tenant", len(parked))
		}
		return err
	})
	if err != nil {
		return "", err
	}
	_, reason, rejected := strings.Cut(parked[0].Reason, "rejected: ") // after the rule's file and line
	if !rejected {
		return "", fmt.Errorf("the message is parked for another reason: %s", parked[0].Reason)
	}
	return fmt.Sprintf("%s  rejected: %s", parked[0].Message.Body, reason), nil
}

func (d *Demo) sendBurst(ctx context.Context) (string, error) {
	for i := range burst {
		if err := d.shop.send(ctx, "orders", appMessage{body: strconv.Itoa(i), tenant: "acme"}); err != nil {
			return "", fmt.Errorf("send: %w", err)
		}
	}
	for i := range burst {
		if _, err := expect(ctx, d.cloud, "orders", appMessage{body: strconv.Itoa(i), tenant: "acme", label: "acme"}); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%d more, each once and in order", burst), nil
}
