package bridge

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/pipe"
	"github.com/qbridge/qbridge/bridge/internal/replies"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// The defaults.
const (
	DefaultName           = "qbridge"
	DefaultDrainTimeout   = 25 * time.Second
	DefaultConfirmTimeout = 20 * time.Second
	DefaultMaxInFlight    = 64 << 20
	DefaultReplyTTL       = replies.DefaultTTL

	// MaxWindow is the most messages in flight on a pipe whose window sizes itself.
	MaxWindow = pipe.MaxWindow
)

// Config says what a bridge does. The zero value of each setting selects its default.
type Config struct {
	Name     string // prefixes all that the bridge creates
	Instance string // tells apart processes of one Name; the host's name

	Systems map[string]System
	Catalog *foreignq.Catalog

	DrainTimeout   time.Duration // how long a stopping pipe may finish its work
	ConfirmTimeout time.Duration // how long a system may stay silent
	MaxInFlight    int64         // bytes, over all pipes
}

// System is an entry of Config.Systems.
type System struct {
	Kind     string              // the name of its connectors.Kind, for rules
	Settings connectors.Settings // validated already

	// Revision changes whenever Settings do. Update keeps a system's connections
	// if its Revision is set and unchanged.
	Revision string
}

func (c Config) withDefaults() Config {
	c.Name = cmp.Or(c.Name, DefaultName)
	c.Instance = InstanceName(c.Instance)
	c.Catalog = cmp.Or(c.Catalog, &foreignq.Catalog{})
	c.DrainTimeout = cmp.Or(c.DrainTimeout, DefaultDrainTimeout)
	c.ConfirmTimeout = cmp.Or(c.ConfirmTimeout, DefaultConfirmTimeout)
	c.MaxInFlight = cmp.Or(c.MaxInFlight, DefaultMaxInFlight)
	return c
}

// InstanceName returns name, or the host's name for "", with "-" for each character that some system forbids in a queue's name.
func InstanceName(name string) string {
	host, _ := os.Hostname()
	return client.SafeName(cmp.Or(name, host, "local"))
}

// QueueNames returns the default names of a bridge's own queues.
func QueueNames(name, instance string, sharedState bool) connectors.BridgeQueueNames {
	return client.QueueNames(name, instance, sharedState)
}

// ReplyQueueNames returns each name that can take the place of QueueNames' Replies, among the given systems.
func ReplyQueueNames(name, instance string, sharedState bool, systems []string) []string {
	return client.ReplyQueueNames(name, instance, sharedState, systems)
}

// Services are what the process provides to its bridge. Each may be nil.
type Services struct {
	Log *slog.Logger

	// These become each system's connectors.Env. Without the stores, an at-most-once message
	// can be repeated if its source forgets that it was settled.
	SharedStore func(system string) connectors.Store
	Store       func(system string) connectors.Store
	Spool       func(ctx context.Context, system, name string) (connectors.System, connectors.Address, error)

	// Without Returns, reply addresses are not translated.
	Returns ReturnLog

	// Leases is set if, and only if, all instances share one Returns.
	Leases Leases

	// Without Journal, no queue keeps one.
	Journal Journal

	// With Tracing, each crossing is a span in its message's trace.
	Tracing trace.TracerProvider

	// StandInProvisioned is told when a journaled queue's pipe has found its stand-in, or had to create it.
	StandInProvisioned func(ctx context.Context, queue, system string, created bool)
}
