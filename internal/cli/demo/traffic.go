package demo

import (
	"context"
	"fmt"
	"math"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/internal/wait"
)

// Traffic keeps the applications busy until ctx ends, or one of them fails. Now and
// then an order has no tenant, so that there are dead letters to look at.
func (d *Demo) Traffic(ctx context.Context) error {
	all, busy := errgroup.WithContext(ctx)
	every := func(pause time.Duration, act func(n int) error) {
		all.Go(func() error {
			for n := 2000; ; n++ {
				if err := act(n); err != nil {
					return err
				}
				swell := 1 + 0.7*math.Sin(float64(time.Now().UnixMilli())/8000) // so that a plot of the rate has a shape
				if !wait.Sleep(busy, time.Duration(float64(pause)*swell)) {
					return nil
				}
			}
		})
	}
	tenants := []string{"acme", "globex", "initech"}
	every(40*time.Millisecond, func(n int) error {
		order := appMessage{body: fmt.Sprintf(`{"order":%d,"item":"kettle"}`, n), tenant: tenants[n%len(tenants)]}
		if n%500 == 499 {
			order.tenant = ""
		}
		return d.shop.send(busy, "orders", order)
	})
	every(250*time.Millisecond, func(n int) error {
		return d.windows.send(busy, "orders", appMessage{body: fmt.Sprintf(`<order id="%d" item="lamp"/>`, n), label: "contoso"})
	})
	every(time.Second, func(int) error {
		_, err := d.askPrice(busy)
		return err
	})
	every(0, func(n int) error {
		order, err := d.cloud.receive(busy, "orders")
		if err != nil {
			return err
		}
		if order.label == "contoso" {
			return d.cloud.send(busy, "invoices", appMessage{body: fmt.Sprintf(`<invoice id="%d"/>`, n), label: "invoice"})
		}
		return d.cloud.send(busy, "shipments", appMessage{body: fmt.Sprintf(`{"shipment":%d}`, n), label: "shipped", tenant: order.tenant})
	})
	for queue, reader := range map[string]application{"shipments": d.shop, "invoices": d.windows} {
		every(0, func(int) error {
			_, err := reader.receive(busy, queue)
			return err
		})
	}
	if err := all.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}
