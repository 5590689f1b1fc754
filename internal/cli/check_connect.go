package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
)

// inspectSystems looks at every queue on every system, and changes nothing.
func inspectSystems(ctx context.Context, file *config.File, b *bridge.Bridge) []finding {
	return eachSystem(b.Places(), func(places []bridge.Place) []finding {
		name := places[0].System
		return inspector{file, name, b.System(name)}.inspectAll(ctx, places)
	})
}

type inspector struct {
	file   *config.File
	name   string
	system connectors.System
}

func (in inspector) inspectAll(ctx context.Context, places []bridge.Place) []finding {
	// A system that is down, or refuses the login, is one finding rather than one for each queue.
	if err := in.reach(ctx, places[0].Address); err != nil {
		return []finding{newFinding(levelError, in.file.Systems[in.name].Position, "cannot use system %s: %v", in.name, err)}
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
	_, err := connectors.Inspect(ctx, in.system, address)
	if errors.Is(err, connectors.ErrNoQueue) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

func (in inspector) inspect(ctx context.Context, p bridge.Place) (found []finding) {
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	title, position := fmt.Sprintf("the %s of %s", p.Role, p.Queue), in.file.Position(p.Queue)
	if p.Queue == "" {
		title, position = fmt.Sprintf("the bridge's %s queue", p.Role), in.file.Systems[in.name].Position
	}
	report := func(level level, format string, args ...any) {
		found = append(found, newFinding(level, position, "%s (%s on %s) %s", title, p.Address, in.name, fmt.Sprintf(format, args...)))
	}

	info, err := connectors.Inspect(ctx, in.system, p.Address)
	if err == nil && p.Role == bridge.RoleHome {
		err = in.probe(ctx, p.Address)
	}
	switch {
	case errors.Is(err, connectors.ErrNoQueue):
		level, advice := in.judgeMissing(ctx, p, err)
		if level != levelNote || p.Queue != "" {
			report(level, "is missing: %s", advice)
		}
	case errors.Is(err, errors.ErrUnsupported):
		report(levelNote, "was not checked: %v", err)
	case errors.Is(err, connectors.ErrFull):
		report(levelWarning, "is full: %v", err)
	case err != nil && p.Address.Traits().Optional:
		report(levelWarning, "cannot be used, so the bridge runs without it: %v", err)
	case err != nil:
		report(levelError, "cannot be used: %v", err)
	case p.Role == bridge.RoleStandIn && info.Consumers > 0:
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
	return connectors.Probe(ctx, sink, address)
}

// judgeMissing says how much a missing queue matters, and who will create it.
func (in inspector) judgeMissing(ctx context.Context, p bridge.Place, cause error) (level, string) {
	change, err := connectors.Provision(ctx, in.system, p.Address, connectors.ProvisionOptions{DryRun: true})
	creatable := err == nil && change.Script == "" && change.Description != ""
	switch {
	case creatable && p.Role == bridge.RoleHome:
		return levelError, "'qbridge provision' creates it"
	case creatable:
		return levelNote, "the bridge creates it when it starts"
	case p.Address.Traits().Optional:
		return levelWarning, "the bridge cannot create it, and runs without it"
	case change.Script != "":
		return levelError, "'qbridge provision --dry-run' prints its definition for an administrator"
	default:
		return levelError, fmt.Sprintf("the bridge cannot create it: %v", cause)
	}
}
