// Package state keeps what the bridge must remember: return addresses, the journal,
// paused queues, leases, and the connectors' own records and spools.
//
// It lives in JetStream: embedded in a directory, or on a NATS system that several
// instances share. Nothing is opened until something needs it. An embedded store syncs
// each write, and a shared one has three replicas on a cluster. For a bridge named NAME:
//
//	stream NAME_returns      return addresses, and lists of those that were answered
//	stream NAME_journal      pages, with a subject for each queue
//	bucket NAME_state        version (of this layout; a later one is refused), paused, owners,
//	                         members.*, history.*, standin.*, quiet.*, and the connectors' records.*
//	NAME.state.spool.>       the connectors' spools, always in the directory
//	file NAME.quiet.SYSTEM   in place of the keys quiet.*, where the store is embedded
package state

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/nats"
	"github.com/qbridge/qbridge/internal/state/lease"
	"github.com/qbridge/qbridge/internal/state/store"
)

// Options say where the state is.
type Options struct {
	Bridge   string
	Instance string
	Dir      string

	// Shared, if set, is the NATS system that holds all but what belongs to one
	// instance: its connectors' records and spools stay in Dir.
	Shared     nats.JetStreamSettings
	SharedName string

	JournalMaxAge   time.Duration // by default a week
	JournalMaxBytes int64         // by default 256 MiB

	Log *slog.Logger
}

// State is safe for concurrent use, also by several processes.
type State struct {
	options  Options
	embedded nats.JetStreamSettings // of local
	local    *store.Store
	main     *store.Store // local, unless the state is shared
	returns  *returnLog
	journal  *journal
	leases   *lease.Leases // nil unless the state is shared

	spooling sync.Mutex
	spools   map[string]connectors.Address
}

// New returns the state without touching it.
func New(options Options) *State {
	options.Bridge = cmp.Or(options.Bridge, bridge.DefaultName)
	options.JournalMaxAge = cmp.Or(options.JournalMaxAge, bridge.DefaultJournalMaxAge)
	options.JournalMaxBytes = cmp.Or(options.JournalMaxBytes, bridge.DefaultJournalMaxBytes)
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))

	dir := filepath.Join(options.Dir, "store")
	s := &State{options: options, embedded: nats.Embedded(dir), spools: map[string]connectors.Address{}}
	s.local = store.New(options.Bridge, "state", s.embedded, options.Log)
	s.local.Dir = dir
	s.main = s.local
	if s.isShared() {
		s.main = store.New(options.Bridge, options.SharedName, options.Shared, options.Log)
		s.leases = lease.New(s.main, options.Instance)
	}
	s.returns = &returnLog{store: s.main}
	s.journal = &journal{
		store: s.main, maxAge: options.JournalMaxAge, maxBytes: options.JournalMaxBytes, log: options.Log,
		opening: make(chan struct{}, 1),
	}
	return s
}

func (s *State) isShared() bool { return s.options.Shared != nil }

// Exists reports whether anything has been stored yet.
func (s *State) Exists() bool { return !s.main.Untouched() }

// BelongsToAnotherUser reports whether files that this process made in the store would lock out its owner.
func (s *State) BelongsToAnotherUser() bool {
	return !s.isShared() && hasAnotherOwner(s.options.Dir)
}

// Services returns what a bridge needs of the state.
func (s *State) Services() bridge.Services {
	services := bridge.Services{
		Log: s.options.Log, Returns: s.returns, Journal: s.journal, Spool: s.spool, StandInProvisioned: s.standInProvisioned,
		SharedStore: func(system string) connectors.Store { return &records{store: s.main, system: system} },
		Store:       func(system string) connectors.Store { return &records{store: s.local, system: system} },
	}
	if s.isShared() {
		services.Leases = s.leases
	}
	return services
}

// Open creates the store if there is none. Unless another process is serving it, this one does from then on.
func (s *State) Open(ctx context.Context) error {
	_, err := s.main.Bucket(ctx)
	return err
}

func (s *State) spool(ctx context.Context, system, name string) (connectors.System, connectors.Address, error) {
	subject := s.local.Subject("spool", store.KeyPart(system), store.KeyPart(name))
	s.spooling.Lock()
	defer s.spooling.Unlock()
	if address := s.spools[subject]; address != nil {
		return s.local.System, address, nil
	}
	if _, err := s.local.Bucket(ctx); err != nil { // which checks the layout's version
		return nil, nil, err
	}
	address, err := connectors.ParseAddress(s.embedded, connectors.UseStandIn, subject)
	if err != nil {
		return nil, nil, err
	}
	if _, err := connectors.Provision(ctx, s.local.System, address, connectors.ProvisionOptions{}); err != nil {
		return nil, nil, err
	}
	s.spools[subject] = address
	return s.local.System, address, nil
}

// Close comes after the bridge has stopped. It hands this instance's queues over.
func (s *State) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	s.returns.flushAnswers(ctx)
	if s.isShared() {
		s.leases.Close(ctx)
		_ = s.main.System.Close(ctx) // every write was confirmed when it was made
	}
	_ = s.local.System.Close(ctx)
}
