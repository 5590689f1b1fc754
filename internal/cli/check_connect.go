package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
)

// role is what an address is to the bridge.
type role string

const (
	roleHome    role = "home"
	roleStandIn role = "stand-in"
	roleTopic   role = "topic"
	roleOwn     role = "own queue"
)

// place is an address that check --connect looks at.
type place struct {
	role     role
	title    string // "the home of orders"
	address  connectors.Address
	position config.Position
}

// placesBySystem lists the addresses on each system, its dead-letter queue first.
func placesBySystem(file *config.File) map[string][]place {
	places := map[string][]place{}
	for name, system := range file.Systems {
		add := func(title string, address connectors.Address) {
			if address != nil {
				places[name] = append(places[name], place{roleOwn, title, address, system.Position})
			}
		}
		own := system.Settings.Own(file.OwnNames())
		add("the dead-letter queue", own.Dead)
		add("the queue for replies", own.Replies)
		for _, inlet := range own.Inlets {
			add("the connector queue", inlet)
		}
	}
	for _, queue := range file.Catalog.Queues() {
		for _, system := range queue.Systems() {
			r := roleStandIn
			if system == queue.Home {
				r = roleHome
			}
			title := fmt.Sprintf("the %s of %s", r, queue.Name)
			places[system] = append(places[system], place{r, title, queue.Addresses[system], file.Position(queue.Name)})
		}
	}
	for _, topic := range file.Catalog.Topics() {
		for system, address := range topic.Addresses {
			places[system] = append(places[system], place{roleTopic, "the topic " + topic.Name, address, file.Position(topic.Name)})
		}
	}
	return places
}

// inspectSystems looks at every queue on every system, and changes nothing.
func (a *app) inspectSystems(ctx context.Context, file *config.File) []finding {
	systems := a.systems(file)
	defer systems.close()
	names, places := file.SystemNames(), placesBySystem(file)
	found := make([][]finding, len(names))
	var all sync.WaitGroup
	for i, name := range names {
		all.Go(func() { found[i] = inspector{name, systems.open(name)}.inspectAll(ctx, places[name]) })
	}
	all.Wait()
	return slices.Concat(found...)
}

type inspector struct {
	name   string
	system connectors.System
}

func (in inspector) inspectAll(ctx context.Context, places []place) []finding {
	// A system that is down, or refuses the login, is one finding rather than one for each queue.
	if err := in.reach(ctx, places[0].address); err != nil {
		return []finding{newFinding(levelError, places[0].position, "cannot use system %s: %v", in.name, err)}
	}
	const atOnce = 8
	var group errgroup.Group
	group.SetLimit(atOnce)
	found := make([][]finding, len(places))
	for i, p := range places {
		group.Go(func() error {
			found[i] = in.inspect(ctx, p)
			return nil
		})
	}
	_ = group.Wait() // failures are findings
	return slices.Concat(found...)
}

func (in inspector) reach(ctx context.Context, address connectors.Address) error {
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	_, err := in.system.Inspect(ctx, address)
	if errors.Is(err, connectors.ErrNoQueue) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

func (in inspector) inspect(ctx context.Context, p place) (found []finding) {
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	report := func(level level, format string, args ...any) {
		found = append(found, newFinding(level, p.position, "%s (%s on %s) %s", p.title, p.address, in.name, fmt.Sprintf(format, args...)))
	}

	info, err := in.system.Inspect(ctx, p.address)
	if err == nil && p.role == roleHome {
		err = in.probe(ctx, p.address)
	}
	switch {
	case errors.Is(err, connectors.ErrNoQueue):
		level, advice := in.judgeMissing(ctx, p, err)
		if level != levelNote || p.role != roleOwn {
			report(level, "is missing: %s", advice)
		}
	case errors.Is(err, errors.ErrUnsupported):
		report(levelNote, "was not checked: %v", err)
	case errors.Is(err, connectors.ErrFull):
		report(levelWarning, "is full: %v", err)
	case err != nil && p.address.Traits().Optional:
		report(levelWarning, "cannot be used, so the bridge runs without it: %v", err)
	case err != nil:
		report(levelError, "cannot be used: %v", err)
	case p.role == roleStandIn && info.Consumers > 0:
		who := count(info.Consumers, "consumer")
		if len(info.ConsumerNames) > 0 {
			who += " (" + strings.Join(info.ConsumerNames, ", ") + ")"
		}
		report(levelWarning, "has %s: the bridge waits for any but itself to leave, unless the address says 'shared: true'", who)
	}
	for _, warning := range info.Warnings {
		report(levelWarning, "may lose messages: %s", warning)
	}
	return found
}

func (in inspector) probe(ctx context.Context, address connectors.Address) error {
	sink, err := in.system.OpenSink(ctx, connectors.SinkOptions{Pipe: randomPipeName(), Window: 1})
	if err != nil {
		return err
	}
	defer func() { _ = closeSoon(sink) }() // nothing was sent
	return sink.Probe(ctx, address)
}

// judgeMissing says how much a missing queue matters, and who will create it.
func (in inspector) judgeMissing(ctx context.Context, p place, cause error) (level, string) {
	change, err := in.system.Provision(ctx, p.address, connectors.ProvisionOptions{DryRun: true})
	creatable := err == nil && change.Script == "" && change.Description != ""
	switch {
	case creatable && p.role == roleHome:
		return levelError, "'qbridge provision' creates it"
	case creatable:
		return levelNote, "the bridge creates it when it starts"
	case p.address.Traits().Optional:
		return levelWarning, "the bridge cannot create it, and runs without it"
	case change.Script != "":
		return levelError, "'qbridge provision --dry-run' prints its definition for an administrator"
	default:
		return levelError, fmt.Sprintf("the bridge cannot create it: %v", cause)
	}
}
