// Package demo runs a bridge between three systems in a temporary directory, with
// applications that use each system's own client.
package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/daemon"
)

// Catalog is the part of the demo's configuration that says what the bridge does.
const Catalog = `queues:
  orders:    {home: cloud, foreign_in: [shop, windows], mapping: tenant}
  prices:    {home: cloud, foreign_in: [windows]}
  shipments: {home: shop, foreign_in: [cloud]}
  invoices:  {home: windows, foreign_in: [cloud], addresses: {windows: {transactional: true}}}
mappings:
  tenant:
    - {copy: headers.tenant, to: label}
    - {reject: no tenant, when: 'label == ""'}
`

// Options shape a demo.
type Options struct {
	Kinds    []connectors.Kind
	Log      *slog.Logger
	RabbitMQ connectors.URL // if set, the system "shop" is this broker
	Console  bool           // serve HTTP
	Listen   string         // the console's host and port; "" for a free port on loopback
}

// System describes one of the demo's systems.
type System struct {
	Name    string `json:"system"`
	Kind    string `json:"kind"`
	Address string `json:"address"`
}

// Demo is a running bridge, with its systems and their applications.
type Demo struct {
	Systems []System
	Daemon  *daemon.Daemon

	options     Options
	name        string // the bridge's
	shop, cloud application
	windows     *windowsApplication
	cleanups    []func() error
}

// Start returns once every pipe can take messages. After an error nothing is left behind.
func Start(ctx context.Context, options Options) (*Demo, error) {
	for attempt := 1; ; attempt++ {
		d := &Demo{options: options, name: "qbridge-demo-" + strings.ToLower(rand.Text()[:6])}
		err := d.start(ctx)
		if err == nil {
			return d, nil
		}
		// Another program can take a free port before the bridge opens it.
		failure, isNetwork := errors.AsType[*net.OpError](err)
		err = errors.Join(err, d.Close())
		if !isNetwork || failure.Op != "listen" || attempt == 3 {
			return nil, err
		}
	}
}

// Close stops everything, and removes all that the demo made.
func (d *Demo) Close() (err error) {
	for _, cleanup := range slices.Backward(d.cleanups) {
		err = errors.Join(err, cleanup())
	}
	d.cleanups = nil
	return err
}

func (d *Demo) onClose(cleanup func()) {
	d.cleanups = append(d.cleanups, func() error { cleanup(); return nil })
}

// addresses are where the bridge listens, as host:port.
type addresses struct{ shop, cloud, msmq, http string }

func freeAddresses() (a addresses, _ error) {
	for _, address := range []*string{&a.shop, &a.cloud, &a.msmq, &a.http} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return a, fmt.Errorf("find a free port: %w", err)
		}
		defer listener.Close() // only at the end, so that the four differ
		*address = listener.Addr().String()
	}
	return a, nil
}

func (d *Demo) start(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "qbridge-demo-")
	if err != nil {
		return err
	}
	d.cleanups = append(d.cleanups, func() error { return os.RemoveAll(dir) })
	var rabbit *rabbitApplication
	if d.options.RabbitMQ != "" {
		if rabbit, err = connectRabbit(d.options.RabbitMQ, d.name+"."); err != nil {
			return err
		}
		d.shop, d.cleanups = rabbit, append(d.cleanups, rabbit.close) // after the bridge has stopped
	}
	at, err := freeAddresses()
	if err != nil {
		return err
	}
	at.http = cmp.Or(d.options.Listen, at.http)
	if d.windows, err = d.startWindows(at.msmq); err != nil {
		return err
	}
	d.Systems = []System{
		{"shop", "NATS JetStream, embedded", "nats://" + at.shop},
		{"cloud", "NATS JetStream, embedded", "nats://" + at.cloud},
		{"windows", "MSMQ over HTTP, simulated", d.windows.url},
	}

	path := filepath.Join(dir, "qbridge.yaml")
	if err := os.WriteFile(path, []byte(d.configuration(at, d.windows.url)), 0o600); err != nil {
		return err
	}
	if d.Daemon, err = daemon.Start(ctx, daemon.Options{Path: path, Kinds: d.options.Kinds, Log: d.options.Log}); err != nil {
		return err
	}
	d.onClose(d.Daemon.Stop)
	if rabbit != nil {
		d.Systems[0] = System{"shop", "RabbitMQ", d.options.RabbitMQ.String()}
		for _, place := range d.Daemon.Bridge().Places() {
			if place.System == "shop" {
				rabbit.queues = append(rabbit.queues, place.Address.String())
			}
		}
	} else if d.shop, err = d.connectNATS(at.shop); err != nil {
		return err
	}
	if d.cloud, err = d.connectNATS(at.cloud); err != nil {
		return err
	}
	return d.provision(ctx)
}

func (d *Demo) configuration(at addresses, windowsURL string) string {
	shop, catalog := fmt.Sprintf("{kind: nats, embedded: {listen: %q, dir: shop}}", at.shop), Catalog
	if url := string(d.options.RabbitMQ); url != "" {
		shop = "{kind: rabbitmq, url: " + strconv.Quote(strings.ReplaceAll(url, "${", "%24%7B")) + "}"
		// On a broker that others use, the demo's queues get names that nothing else has.
		catalog = strings.NewReplacer(
			"mapping: tenant}", "mapping: tenant, addresses: {shop: "+d.name+".orders}}",
			"{home: shop, ", "{home: shop, addresses: {shop: "+d.name+".shipments}, ",
		).Replace(catalog)
	}
	if !d.options.Console {
		at.http = "off"
	}
	return fmt.Sprintf(`version: 1
name: %s
instance: demo
http: %q
drain_timeout: 2s
state: {dir: state}
systems:
  shop: %s
  cloud: {kind: nats, embedded: {listen: %q, dir: cloud}}
  windows: {kind: msmq, listen: %q, url: %q}
%s`, d.name, at.http, shop, at.cloud, at.msmq, windowsURL, catalog)
}

// provision does what the provision command does, and waits for the pipes.
func (d *Demo) provision(ctx context.Context) error {
	b := d.Daemon.Bridge()
	for _, place := range b.Places() {
		if place.Role != bridge.RoleHome {
			continue
		}
		if _, err := connectors.Provision(ctx, b.System(place.System), place.Address, place.Options); err != nil {
			return fmt.Errorf("create %s on %s: %w", place.Address, place.System, err)
		}
	}
	return eventually(ctx, func() error {
		for _, pipe := range b.Status() {
			if pipe.State != bridge.Running {
				return fmt.Errorf("the pipe of %s from %s is %s: %s", pipe.Queue, pipe.From, pipe.State, pipe.Reason)
			}
		}
		return nil
	})
}
