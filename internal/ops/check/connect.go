package check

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
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/text"
)

// Connect is Plan, and also looks at every queue on every system. It changes nothing.
func Connect(ctx context.Context, file *config.File, b *bridge.Bridge) Report {
	report := Plan(file, b)
	report.add(ops.EachSystem(b.Places(), func(name string, places []bridge.Place) []Finding {
		return inspector{file, name, b.System(name)}.inspectAll(ctx, places)
	}))
	return report
}

type inspector struct {
	file   *config.File
	name   string
	system connectors.System
}

func (in inspector) inspectAll(ctx context.Context, places []bridge.Place) []Finding {
	// A system that is down, or refuses the login, is one finding rather than one for each queue.
	if err := ops.Reach(ctx, in.system, places); err != nil {
		return []Finding{newFinding(Error, in.file.Systems[in.name].Position, "cannot use system %s: %v", in.name, err)}
	}
	const atOnce = 8
	var group errgroup.Group
	group.SetLimit(atOnce)
	found := make([][]Finding, len(places))
	for i, p := range places {
		group.Go(func() error {
			found[i] = in.inspect(ctx, p)
			return nil
		})
	}
	_ = group.Wait() // failures are findings
	return slices.Concat(found...)
}

func (in inspector) inspect(ctx context.Context, p bridge.Place) (found []Finding) {
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	title, position := fmt.Sprintf("the %s of %s", p.Role, p.Queue), in.file.Position(p.Queue)
	if p.Queue == "" {
		title, position = fmt.Sprintf("the bridge's %s queue", p.Role), in.file.Systems[in.name].Position
	}
	report := func(level Level, format string, args ...any) {
		found = append(found, newFinding(level, position, "%s (%s on %s) %s", title, p.Address, in.name, fmt.Sprintf(format, args...)))
	}

	info, err := connectors.Inspect(ctx, in.system, p.Address)
	if err == nil && p.Role == bridge.RoleHome {
		err = in.probe(ctx, p.Address)
	}
	switch {
	case errors.Is(err, connectors.ErrNoQueue):
		level, advice := in.explainMissing(ctx, p, err)
		if level != Note || p.Queue != "" {
			report(level, "is missing: %s", advice)
		}
	case errors.Is(err, errors.ErrUnsupported):
		report(Note, "was not checked: %v", err)
	case errors.Is(err, connectors.ErrFull):
		report(Warning, "is full: %v", err)
	case err != nil && p.Address.Traits().Optional:
		report(Warning, "cannot be used, so the bridge runs without it: %v", err)
	case err != nil:
		report(Error, "cannot be used: %v", err)
	case p.Role == bridge.RoleStandIn && info.Consumers > 0:
		who := text.Count(info.Consumers, "consumer")
		if len(info.ConsumerNames) > 0 {
			who += " (" + strings.Join(info.ConsumerNames, ", ") + ")"
		}
		report(Warning, "has %s: the bridge waits for any but itself to leave, unless the address says 'shared: true'", who)
	}
	for _, warning := range info.Warnings {
		report(Warning, "may lose messages: %s", warning)
	}
	return found
}

func (in inspector) probe(ctx context.Context, address connectors.Address) error {
	sink, err := ops.OpenSink(ctx, in.system, 1)
	if err != nil {
		return err
	}
	defer func() { _ = ops.Close(sink) }() // nothing was sent
	return connectors.Probe(ctx, sink, address)
}

// explainMissing says how much a missing queue matters, and who will create it.
func (in inspector) explainMissing(ctx context.Context, p bridge.Place, cause error) (Level, string) {
	change, err := connectors.Provision(ctx, in.system, p.Address, connectors.ProvisionOptions{DryRun: true})
	creatable := err == nil && change.Script == "" && change.Description != ""
	switch {
	case creatable && p.Role == bridge.RoleHome:
		return Error, "'qbridge provision' creates it"
	case creatable:
		return Note, "the bridge creates it when it starts"
	case p.Address.Traits().Optional:
		return Warning, "the bridge cannot create it, and runs without it"
	case change.Script != "":
		return Error, "'qbridge provision --dry-run' prints its definition for an administrator"
	default:
		return Error, fmt.Sprintf("the bridge cannot create it: %v", cause)
	}
}
