package bridge

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// Config says what a bridge does. The zero value of each setting selects its default.
type Config struct {
	Name     string // prefixes all that the bridge creates; "qbridge"
	Instance string // tells apart processes of one Name; the host's name

	Systems map[string]System
	Catalog *foreignq.Catalog

	DrainTimeout   time.Duration // how long a stopping pipe may finish its work; 25 s
	ConfirmTimeout time.Duration // how long a system may stay silent; 20 s
	MaxInFlight    int64         // bytes, over all pipes; 64 MiB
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
	host, _ := os.Hostname()
	c.Name = cmp.Or(c.Name, "qbridge")
	c.Instance = strings.Map(safeInNames, cmp.Or(c.Instance, host, "default"))
	c.Catalog = cmp.Or(c.Catalog, &foreignq.Catalog{})
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 25*time.Second)
	c.ConfirmTimeout = cmp.Or(c.ConfirmTimeout, 20*time.Second)
	c.MaxInFlight = cmp.Or(c.MaxInFlight, 64<<20)
	return c
}

func safeInNames(r rune) rune {
	if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '_' {
		return r
	}
	return '-'
}

// Services are what a process lends to its bridge. Each may be nil.
type Services struct {
	Log *slog.Logger

	// Store and Spool become each system's connectors.Env.
	Store func(system string) connectors.Store
	Spool func(ctx context.Context, system, name string) (connectors.System, connectors.Address, error)

	// Without Returns, reply addresses are not translated.
	Returns ReturnLog

	// Leases is set if, and only if, all instances share one Returns.
	Leases Leases

	// Without Journal, no queue keeps one.
	Journal Journal
}

// ReturnLog keeps the records behind return addresses.
type ReturnLog interface {
	// Append stores a record for at least the given time, and returns its position,
	// which is below 1<<48, once it would survive a crash.
	Append(ctx context.Context, record []byte, keep time.Duration) (position uint64, err error)

	// Read returns nil, and no error, if there is no record at the position.
	Read(ctx context.Context, position uint64) ([]byte, error)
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
