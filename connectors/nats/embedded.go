package nats

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/nats/internal/embedded"
)

// embeddedSystem is a system whose server runs in this process, or in another
// that uses the same directory.
type embeddedSystem struct{ *system }

func (s embeddedSystem) Listen(ctx context.Context) error {
	server, err := s.embeddedServer(ctx)
	if err != nil || s.settings.Embedded.Listen == "" {
		return err
	}
	options := embedded.ListenOptions{Address: s.settings.Embedded.Listen}
	if s.settings.TLS != nil {
		if options.TLS, err = s.settings.TLS.Server(); err != nil {
			return err
		}
	}
	if s.settings.User != "" || s.settings.Token != "" || s.settings.TokenFile != "" {
		if _, err := s.settings.readLogin(); err != nil {
			return err
		}
		options.Admit = s.settings.admits
	}
	s.serverMu.Lock()
	defer s.serverMu.Unlock()
	if s.life.Err() != nil {
		return errClosed
	}
	if s.listener, err = server.Listen(ctx, options); err != nil {
		return fmt.Errorf("embedded.listen: %w", err)
	}
	return nil
}

func (s embeddedSystem) SpoolUsage(ctx context.Context) (connectors.SpoolUsage, error) {
	server, err := s.embeddedServer(ctx)
	if err != nil {
		return connectors.SpoolUsage{}, err
	}
	var account *jetstream.AccountInfo
	l, err := s.link(ctx, readConn)
	if err == nil {
		account, err = l.account(ctx)
	}
	switch {
	case err == nil:
		bytes, limit := int64(max(account.Store, account.Memory)), server.Capacity()
		return connectors.SpoolUsage{Bytes: bytes, Limit: limit, Full: server.Full() || limit > 0 && bytes >= limit}, nil
	case server.Full(): // a full disk has stopped the server
		return connectors.SpoolUsage{Full: true}, nil
	default:
		return connectors.SpoolUsage{}, err
	}
}

func (s *settings) admits(given embedded.Login) bool {
	want, err := s.readLogin()
	same := func(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
	if want.User != "" {
		return err == nil && same(given.User, want.User) && same(given.Password, want.Password)
	}
	return err == nil && want.Token != "" && same(given.Token, want.Token)
}

func (s *system) embeddedServer(ctx context.Context) (_ *embedded.Server, err error) {
	s.serverMu.Lock()
	defer s.serverMu.Unlock()
	if s.life.Err() != nil {
		return nil, errClosed
	}
	if s.server == nil {
		e := s.settings.Embedded
		s.server, err = embedded.Open(ctx, embedded.Options{Dir: string(e.Dir), MaxBytes: int64(e.MaxBytes), Log: s.env.Log})
	}
	return s.server, err
}

// overdraw makes room for dead letters in an embedded server that is full.
func (s *system) overdraw() (done func()) {
	s.serverMu.Lock()
	defer s.serverMu.Unlock()
	if s.server == nil {
		return func() {}
	}
	return s.server.Overdraw()
}

func (s *system) closeEmbedded() (err error) {
	s.serverMu.Lock()
	defer s.serverMu.Unlock()
	if s.listener != nil {
		err = s.listener.Close()
	}
	if s.server != nil {
		err = errors.Join(err, s.server.Close())
	}
	s.listener, s.server = nil, nil
	return err
}
