// Package state keeps what the bridge must remember: return addresses, the journal,
// paused queues, leases, and the connectors' own records and spools.
//
// It lives in JetStream: embedded in a directory, or on a NATS system that several
// instances share. Nothing is opened until something needs it. docs/state.md
// describes the layout.
package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

// Options say where the state is.
type Options struct {
	Bridge   string
	Instance string
	Dir      string

	// Shared, if set, is the NATS system that holds all but what belongs to one
	// instance: its connectors' records and spools stay in Dir.
	Shared     connectors.Settings
	SharedName string

	// NATS is the kind that embeds a server in Dir.
	NATS connectors.Kind

	JournalMaxAge   time.Duration // by default a week
	JournalMaxBytes int64         // by default 256 MiB

	Log *slog.Logger
}

// State is safe for concurrent use, also by several processes.
type State struct {
	options Options
	local   *site
	main    *site // local, unless the state is shared
	returns *returnLog
	journal *journal
	leases  *leases // nil unless the state is shared

	spooling sync.Mutex
	spools   map[string]connectors.Address
}

// New returns the state without touching it.
func New(options Options) (*State, error) {
	options.Bridge = cmp.Or(options.Bridge, "qbridge")
	options.JournalMaxAge = cmp.Or(options.JournalMaxAge, 7*24*time.Hour)
	options.JournalMaxBytes = cmp.Or(options.JournalMaxBytes, 256<<20)
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))

	s := &State{options: options, spools: map[string]connectors.Address{}}
	embedded, err := s.embeddedSettings()
	if err != nil {
		return nil, err
	}
	s.local = newSite(&options, embedded, "state")
	s.main = s.local
	if options.Shared != nil {
		s.main = newSite(&options, options.Shared, options.SharedName)
		s.leases = newLeases(s.main, options.Instance, defaultTiming)
	}
	s.returns = &returnLog{site: s.main}
	s.journal = &journal{site: s.main, maxAge: options.JournalMaxAge, maxBytes: options.JournalMaxBytes}
	return s, nil
}

func (s *State) storeDir() string { return filepath.Join(s.options.Dir, "store") }

func (s *State) embeddedSettings() (connectors.Settings, error) {
	if s.options.NATS.NewSettings == nil {
		return nil, errors.New("the state store needs the NATS connector")
	}
	settings := s.options.NATS.NewSettings()
	embedder, ok := settings.(interface{ Embed(dir string) })
	if !ok {
		return nil, fmt.Errorf("a system of kind %s cannot hold the state", s.options.NATS.Name)
	}
	embedder.Embed(s.storeDir())
	if problems := connectors.Validate(settings); len(problems) > 0 {
		return nil, fmt.Errorf("state.dir: %s", problems[0].Message)
	}
	return settings, nil
}

// Services returns what a bridge needs of the state.
func (s *State) Services() bridge.Services {
	services := bridge.Services{
		Log: s.options.Log, Returns: s.returns, Journal: s.journal, Spool: s.spool,
		Store: func(system string) connectors.Store { return &records{site: s.local, system: system} },
	}
	if s.leases != nil {
		services.Leases = s.leases
	}
	return services
}

func (s *State) spool(ctx context.Context, system, name string) (connectors.System, connectors.Address, error) {
	subject := s.local.subject("spool", keyPart(system), keyPart(name))
	s.spooling.Lock()
	defer s.spooling.Unlock()
	if address := s.spools[subject]; address != nil {
		return s.local.system, address, nil
	}
	if _, err := s.local.bucket(ctx); err != nil { // which checks the layout's version
		return nil, nil, err
	}
	address, err := connectors.ParseAddress(s.local.settings, connectors.UseStandIn, subject)
	if err != nil {
		return nil, nil, err
	}
	if _, err := connectors.Provision(ctx, s.local.system, address, connectors.ProvisionOptions{}); err != nil {
		return nil, nil, err
	}
	s.spools[subject] = address
	return s.local.system, address, nil
}

// Close comes after the bridge has stopped. It hands this instance's queues over.
func (s *State) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if s.leases != nil {
		s.leases.close(ctx)
		_ = s.main.system.Close(ctx) // every write was confirmed when it was made
	}
	_ = s.local.system.Close(ctx)
}

// jetStreamer is a System that lends its JetStream.
type jetStreamer interface {
	JetStream(ctx context.Context) (jetstream.JetStream, error)
}
