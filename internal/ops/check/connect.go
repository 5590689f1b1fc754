package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/text"
)

// Connect is Plan, and also looks at every queue on every system. It changes nothing.
func Connect(ctx context.Context, file *config.File, b *bridge.Bridge) Report {
	report := plan(file, b, Error)
	sizes := &sizeLimits{known: map[queueOn]connectors.SizeLimit{}}
	report.add(ops.EachSystem(append(topicPlaces(file, b), b.Places()...), func(name string, places []bridge.Place) []Finding {
		return inspector{file, name, b.System(name), sizes}.inspectAll(ctx, places, report.Pipes)
	}))
	report.add(sizes.compare(file))
	return report
}

// roleTopic is a topic to which the bridge publishes.
const roleTopic bridge.Role = "topic"

func topicPlaces(file *config.File, b *bridge.Bridge) (places []bridge.Place) {
	seen := map[[2]string]bool{}
	for _, p := range b.Status() {
		if key := [2]string{p.Queue, p.To}; p.Role == bridge.RoleSubscription && !seen[key] {
			seen[key] = true
			places = append(places, bridge.Place{Role: roleTopic, Queue: p.Queue, System: p.To, Address: file.Catalog.Topic(p.Queue).Addresses[p.To]})
		}
	}
	return places
}

type inspector struct {
	file   *config.File
	name   string
	system connectors.System
	sizes  *sizeLimits
}

func (in inspector) inspectAll(ctx context.Context, places []bridge.Place, pipes []Pipe) []Finding {
	// A system that is down, or refuses the login, is one finding rather than one for each queue.
	if err := ops.Reach(ctx, in.system, places); err != nil {
		return []Finding{newFinding(Error, in.file.Systems[in.name].Position, "cannot use system %s: %v", in.name, err)}
	}
	found := findEach(places, func(p bridge.Place) []Finding { return in.inspect(ctx, p) })
	return slices.Concat(found, in.checkExactlyOnce(ctx, pipes), in.inspectExchanges(ctx))
}

func findEach[T any](items []T, find func(T) []Finding) []Finding {
	const atOnce = 8
	return slices.Concat(ops.Gather(items, atOnce, find)...)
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

	info, err := in.look(ctx, p)
	switch {
	case errors.Is(err, connectors.ErrNoQueue):
		level, advice := in.explainMissing(ctx, p, err)
		if level != Note || p.Queue != "" {
			report(level, "is missing: %s", advice)
		}
	case errors.Is(err, connectors.ErrFull):
		report(Warning, "is full: %v", err)
	case p.Address.Traits().Optional && connectors.NeedsOperator(err):
		report(Warning, "cannot be used, so the bridge runs without it: %v", err)
	case errors.Is(err, errors.ErrUnsupported):
		report(Error, "could not be checked: %v", err)
	case err != nil:
		report(Error, "cannot be used: %v", err)
	case p.Role == bridge.RoleStandIn && info.Consumers > 0 && info.Log() != nil:
		report(Warning, "has %s in group %q: the bridge waits for them to leave", text.Count(info.Consumers, "consumer"), info.Log().Group)
	case p.Role == bridge.RoleStandIn && info.Consumers > 0 && info.Offsets == nil:
		who := text.Count(info.Consumers, "consumer")
		if len(info.ConsumerNames) > 0 {
			who += " (" + strings.Join(info.ConsumerNames, ", ") + ")"
		}
		report(Warning, "has %s: the bridge waits for any but itself to leave, unless the address says 'shared: true'", who)
	}
	if err == nil || errors.Is(err, connectors.ErrNoQueue) || errors.Is(err, connectors.ErrFull) {
		in.sizes.ask(ctx, in.system, p)
	}
	for _, warning := range info.Warnings {
		report(Warning, "may lose messages: %s", warning)
	}
	warnings, _ := connectors.Review(ctx, in.system, p.Address) // Inspect has met the same failure
	for _, warning := range warnings {
		report(Warning, "needs attention: %s", warning)
	}
	if n := in.overlap(ctx, p, info); n > 0 {
		report(Warning, "was read by a bridge that has not stopped cleanly, so its consumers may get up to %s that it had carried", text.Count(n, "message"))
	}
	return found
}

// overlap is what move refuses, for a home that was a stand-in until a forced move or an edit of the file.
func (in inspector) overlap(ctx context.Context, p bridge.Place, info connectors.QueueInfo) int64 {
	const aliveTimeout = 2 * time.Second // for a bridge that still reads it to show that it is alive
	logs, ok := in.system.(connectors.LogSystem)
	if !ok || p.Role != bridge.RoleHome || info.Log() == nil {
		return 0
	}
	n, _ := logs.Overlap(ctx, p.Address, aliveTimeout) // Inspect has just read the same offsets
	return n
}

// look tries what the bridge will do with a place, short of taking or sending a message.
func (in inspector) look(ctx context.Context, p bridge.Place) (info connectors.QueueInfo, err error) {
	if p.Role == roleTopic {
		return info, in.probe(ctx, p.Address)
	}
	if _, ok := in.system.(connectors.Inspector); !ok && p.Queue != "" && p.Role != bridge.RoleHome {
		return info, connectors.Mark(errors.ErrUnsupported, "this kind of system cannot look at a queue without reading it")
	}
	info, err = connectors.Inspect(ctx, in.system, p.Address)
	if err == nil && p.Role == bridge.RoleHome {
		err = in.probe(ctx, p.Address)
	}
	return info, err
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
	case creatable && (p.Role == bridge.RoleHome || p.Role == roleTopic):
		return Error, "'qbridge provision' creates it"
	case creatable:
		return Note, "the bridge creates it when it starts"
	case p.Address.Traits().Optional:
		return Warning, "the bridge cannot create it, and runs without it"
	case change.Script != "":
		return Error, "'qbridge provision --dry-run' prints its definition for an administrator"
	default:
		return Error, fmt.Sprintf("the bridge cannot create it: %v", cmp.Or(err, cause))
	}
}

// checkExactlyOnce names each pipe into the system that cannot keep that promise.
func (in inspector) checkExactlyOnce(ctx context.Context, pipes []Pipe) (found []Finding) {
	for _, p := range pipes {
		if p.To != in.name || p.Guarantee != foreignq.ExactlyOnce {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, ops.Timeout)
		_, err := connectors.PrepareDeduplication(limited, in.system, p.destination, true)
		cancel()
		if connectors.NeedsOperator(err) {
			found = append(found, newFinding(Warning, in.file.Position(p.Queue), "%s from %s to %s is not always exactly once: %v", p.Queue, p.From, p.To, err))
		} else if err != nil {
			break // the system is down, which is a finding already
		}
	}
	return found
}
