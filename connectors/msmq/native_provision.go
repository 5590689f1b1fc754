package msmq

import (
	"context"
	"errors"
	"strings"
	"unicode/utf16"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
	"github.com/qbridge/qbridge/internal/wait"
)

// Provision implements connectors.Provisioner.
func (*nativeSystem) Provision(ctx context.Context, queue connectors.Address, options connectors.ProvisionOptions) (connectors.Change, error) {
	return wait.Result(ctx, func() (connectors.Change, error) { return provision(queue.(*address), options) }, nil)
}

// PrepareDeduplication implements connectors.Deduplicator.
func (s *nativeSystem) PrepareDeduplication(ctx context.Context, _ connectors.Address, dryRun bool) (connectors.Change, error) {
	return s.Provision(ctx, s.state, connectors.ProvisionOptions{DryRun: dryRun})
}

func provision(a *address, options connectors.ProvisionOptions) (change connectors.Change, err error) {
	var created []string
	for _, p := range a.parts() {
		switch properties, _, err := propertiesOf(p.queueName); {
		case errors.Is(err, errElsewhere):
			return connectors.Change{Script: remoteCreationScript(a)}, nil
		case err == nil && a.role != roleHome && a.role != roleStandIn && properties.Transactional != p.transactional:
			return change, connectors.Mark(connectors.ErrUnreadable, "%s must be %s: delete it, and the bridge makes it anew", p, queueKind(p.transactional))
		case err == nil, errors.Is(err, connectors.ErrDenied):
			continue
		case mqrt.CodeOf(err) != mqrt.QueueNotFound || p.reach != reachLocal:
			return change, err
		}
		if !options.DryRun {
			if err := create(p, options.Metadata); err != nil {
				return change, err
			}
		}
		created = append(created, queueKind(p.transactional)+" queue "+p.String())
	}
	return connectors.Change{Description: strings.Join(created, ", "), Created: len(created) > 0}, nil
}

func queueKind(transactional bool) string {
	if transactional {
		return "transactional"
	}
	return "non-transactional"
}

func create(p part, metadata map[string]string) error {
	label := utf16.Encode([]rune(metadata["qbridge.label"]))
	guid, _ := uuid.Parse(metadata["qbridge.type"]) // with none, it is MSMQ's default of zeros
	err := mqrt.Create(mqrt.QueueProperties{
		PathName: p.String(), Transactional: p.transactional, Type: guid, Label: string(utf16.Decode(label[:min(len(label), mqrt.MaxQueueLabel)])),
	}, p.anyoneSends)
	if mqrt.CodeOf(err) == mqrt.QueueExists {
		return nil
	}
	return explain(err, p.queueName, rightCreate)
}

// remoteCreationScript returns "" for a name that stands for no one queue by its path.
func remoteCreationScript(a *address) string {
	if a.name.reach != reachRemote {
		return ""
	}
	there := *a
	if !strings.Contains(strings.ToLower(a.name.formatName), privateStep) {
		there.Queue = publicPrefix + a.Queue
	}
	return "# On the computer that has " + a.String() + ":\n" + creationScript(&there)
}
