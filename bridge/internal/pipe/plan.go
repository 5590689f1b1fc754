package pipe

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/deadletter"
	"github.com/qbridge/qbridge/bridge/internal/journal"
	"github.com/qbridge/qbridge/bridge/internal/replies"
	"github.com/qbridge/qbridge/bridge/internal/spans"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// Env is what all the pipes of a bridge share.
type Env struct {
	Topology
	Log     *slog.Logger
	Budget  Budget
	Returns replies.Log     // may be nil
	Leases  Leases          // may be nil
	Journal journal.Log     // may be nil
	Spans   *spans.Recorder // may be nil

	forwarders replies.Forwarders

	StandInProvisioned func(ctx context.Context, queue, system string, created bool) // may be nil
}

// Topology is the current configuration, which a reload may change between two calls.
type Topology interface {
	convert.Homes
	System(name string) *client.System
	SystemNames() []string
	DrainTimeout() time.Duration
	PipeCount() int
}

// Leases give each queue one owner among the instances.
type Leases interface {
	// Acquire waits until this instance owns the name, or ctx ends. Callers in one
	// process share ownership. Meanwhile it tells waiting who the owner is, or why
	// that is not known. A name that begins with a slash is one of the bridge's own
	// queues, which do not count when work is spread over the instances.
	Acquire(ctx context.Context, name string, waiting func(owner string, err error)) (Lease, error)
}

// Lease is one caller's share in the ownership of a name.
type Lease interface {
	// Held reports whether no other instance can have become the owner.
	Held() bool

	// Ending is closed when the lease is lost, or should be handed over.
	Ending() <-chan struct{}

	// Release says that the caller has stopped working under the lease.
	Release()
}

// Plan says what one pipe does.
type Plan struct {
	convert.Source
	From        *client.System
	DeadLetters *deadletter.Queue
	Policy      *foreignq.Policy
	Options     connectors.ProvisionOptions // how to create the source
	Needs       Needs

	// Replies is the queue that a pipe of replies reads.
	Replies *client.OwnQueue

	partition string // the Key of the one partition that the pipe reads
	lease     string // set on a child, whose parent names it
}

// Needs is what all the destinations of a pipe ask of it.
type Needs struct {
	MaxWindow   int // 0 for any
	Deduplicate bool
	AtMostOnce  bool
}

// Add takes in one more destination of messages from a source.
func (n *Needs) Add(from connectors.Traits, to *convert.Target) {
	if limit := to.Traits.MaxWindow; limit > 0 {
		n.MaxWindow = min(limit, cmp.Or(n.MaxWindow, limit))
	}
	if to.AtMostOnce() { // a source may undo the settlements of a whole window, and a sent.Record must hold those
		n.MaxWindow = min(MaxWindow, cmp.Or(n.MaxWindow, MaxWindow))
	}
	n.Deduplicate = n.Deduplicate || to.Keyed(from)
	n.AtMostOnce = n.AtMostOnce || to.AtMostOnce()
}

// To returns the destination system, or "" where each message names its own.
func (p *Plan) To() string {
	if p.Target == nil {
		return ""
	}
	return p.Target.System
}

// ID names a pipe across reloads, restarts and instances.
func (p *Plan) ID() string {
	id := strings.Join([]string{string(p.Role), p.Name, p.System, p.To()}, "\x00")
	if p.partition != "" {
		id += "\x00" + p.partition
	}
	return id
}

// leaseName is the same for all directions of a queue, so that instances which
// disagree about its home cannot pass its messages back and forth. It is empty for a
// pipe that runs on every instance.
func (p *Plan) leaseName() string {
	switch {
	case p.Traits.Local || p.Target != nil && p.Target.Traits.Local:
		return ""
	case p.lease != "":
		return p.lease
	case p.Target == nil:
		return "/" + p.System + "/" + p.Name
	default:
		return p.Name
	}
}

func (p *Plan) guarantee(volatileSource bool) foreignq.Delivery {
	if p.Target == nil {
		return foreignq.AtLeastOnce
	}
	from := p.Traits
	from.Volatile = volatileSource
	return foreignq.Guarantee(p.Policy.Delivery, from, p.Target.Traits)
}

// NewConverter returns a converter for a source, and the translator of replies that it uses.
func (e *Env) NewConverter(source *convert.Source, keyPrefix string) (*convert.Converter, *replies.Translator) {
	translator := replies.NewTranslator(source, e.System, e.Returns, &e.forwarders)
	translator.InCatalog = func(system string, address connectors.Address) bool {
		return e.Catalog().At(system, address.Key()) != nil
	}
	return &convert.Converter{
		Source: source, Bridge: e.System(source.System).Env.Bridge, Replies: translator, Homes: e.Topology, KeyPrefix: keyPrefix,
	}, translator
}
