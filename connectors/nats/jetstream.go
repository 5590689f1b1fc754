package nats

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

// JetStreamSettings are the settings of a system that can hold the bridge's state.
// Those of Kind are.
type JetStreamSettings interface {
	connectors.Settings

	// OpenJetStream is Open, with a more precise result.
	OpenJetStream(env connectors.Env) JetStreamSystem
}

// JetStreamSystem is a System whose JetStream can be used directly.
type JetStreamSystem interface {
	connectors.System

	// JetStream returns a client that reconnects by itself, and is closed with the system.
	JetStream(ctx context.Context) (jetstream.JetStream, error)

	// Capacity returns how many bytes all streams together may hold, or 0 if that is not known.
	Capacity(ctx context.Context) (int64, error)
}

// Embedded returns the settings of a server in dir that only the bridge uses.
func Embedded(dir string) JetStreamSettings {
	return &settings{Embedded: &embeddedSettings{Dir: connectors.Path(dir)}, InboxPrefix: "_INBOX"}
}

func (s *system) JetStream(ctx context.Context) (jetstream.JetStream, error) {
	l, err := s.link(ctx, stateConn)
	if err != nil {
		return nil, err
	}
	if l.conn.IsReconnecting() { // the library would say only that its buffer is full
		return nil, fmt.Errorf("cannot reconnect: %w", cmp.Or(l.dialer.lastError(), nats.ErrDisconnected))
	}
	if s.settings.Domain != "" {
		return jetstream.NewWithDomain(l.conn, s.settings.Domain)
	}
	return jetstream.New(l.conn)
}

func (s *system) Capacity(ctx context.Context) (int64, error) {
	if s.settings.Embedded != nil {
		server, err := s.embeddedServer(ctx)
		if err != nil {
			return 0, err
		}
		return server.Capacity(), nil
	}
	js, err := s.JetStream(ctx)
	if err != nil {
		return 0, err
	}
	account, err := js.AccountInfo(ctx)
	if err != nil {
		return 0, err
	}
	capacity := account.Limits.MaxStore
	if js.Conn().ConnectedClusterName() != "" {
		capacity /= 3 // each replica counts, except in a tier
	}
	for _, tier := range []string{"R1", "R3"} {
		if limit := account.Tiers[tier].Limits.MaxStore; limit != 0 {
			capacity = limit
		}
	}
	return max(capacity, 0), nil
}

// stateOptions make a connection that outlives outages, for a client that keeps it.
func stateOptions(d *dialer) []nats.Option {
	return []nats.Option{
		nats.ReconnectErrHandler(d.noteError),
		func(o *nats.Options) error { o.AllowReconnect = true; return nil },
		nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond), nats.ReconnectBufSize(-1),
		nats.IgnoreAuthErrorAbort(), nats.PingInterval(2 * time.Second),
	}
}
