// Package admin is the bridge's HTTP server, for health checks, metrics, the console and the admin API,
// and a client of that API.
package admin

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/admin/console"
	"github.com/qbridge/qbridge/internal/admin/metrics"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/deadletters"
	"github.com/qbridge/qbridge/internal/ops/monitor"
	"github.com/qbridge/qbridge/internal/ops/progress"
)

const (
	maxHeaderBytes = 32 << 10
	maxBodyBytes   = 1 << 20
	readTimeout    = 10 * time.Second
	workTimeout    = 2 * time.Minute // allows for a pause or a reload that waits for pipes to drain
	idleTimeout    = time.Minute
	closeTimeout   = time.Second
)

// Host is the running process that a Server speaks for. Its methods are safe for concurrent use.
type Host interface {
	ops.Running
	Env() ops.Env
	Bridge() *bridge.Bridge

	// File is the configuration in force.
	File() *config.File

	// Token is "" if there is none, which shuts the routes that need it.
	Token() connectors.Secret

	// Ready reports whether the bridge has started, and is not yet stopping.
	Ready() bool

	// ReloadError says why the last reload failed, if it did.
	ReloadError() error
}

// Server serves one Host.
type Server struct {
	host   Host
	listen string // as configured
	log    *slog.Logger

	monitor  *monitor.Monitor
	progress *progress.Tracker
	listings deadletters.Listings

	server   *http.Server
	listener net.Listener
	served   chan struct{}
}

// Listen serves until Close.
func Listen(settings config.HTTP, host Host, log *slog.Logger) (*Server, error) {
	listener, err := net.Listen("tcp", settings.Listen)
	if err != nil {
		return nil, fmt.Errorf("http: %w (is another bridge running? 'http' takes another address, or off)", err)
	}
	if settings.TLS != nil {
		secure, err := serverTLS(settings.TLS)
		if err != nil {
			return nil, errors.Join(err, listener.Close())
		}
		listener = tls.NewListener(listener, secure)
	}
	s := &Server{host: host, listen: settings.Listen, log: log, listener: listener, served: make(chan struct{})}
	s.monitor = monitor.New(host.Bridge())
	s.progress = progress.New(host.Env, s.monitor)
	s.server = &http.Server{
		Handler:        withSafeHeaders(s.routes()),
		MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout:    readTimeout,
		WriteTimeout:   workTimeout + readTimeout,
		IdleTimeout:    idleTimeout,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelDebug), // any unauthenticated client can cause these
	}
	go func() {
		defer close(s.served)
		if err := s.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the HTTP server has stopped", "error", err)
		}
	}()
	return s, nil
}

func (s *Server) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", s.readiness)
	sources := metrics.Sources{Look: s.monitor.Look, Exchanges: s.host.Bridge().Exchanges, ReloadError: s.host.ReloadError}
	mux.Handle("GET /metrics", s.guardOnLoopback(metrics.Handler(sources, s.log)))
	console.Register(mux)

	mux.Handle("GET /api/v1/status", s.api(anyone, s.status))
	mux.Handle("GET /api/v1/flows", s.api(anyone, s.flows))
	mux.Handle("GET /api/v1/token", s.api(tokenHolder, s.tokenAccepted))
	mux.Handle("GET /api/v1/queues", s.api(anyone, s.queues))
	mux.Handle("GET /api/v1/queues/{name...}", s.api(tokenHolder, s.queue))
	mux.Handle("GET /api/v1/exchanges/{name...}", s.api(anyone, s.exchange))
	mux.Handle("GET /api/v1/migration", s.api(anyone, s.migration))
	mux.Handle("POST /api/v1/migration/verify", s.api(tokenHolder, s.verify))
	mux.Handle("POST /api/v1/migration/check", s.api(tokenHolder, s.checkRetirement))
	mux.Handle("GET /api/v1/dead", s.api(tokenHolder, s.deadLetters))
	mux.Handle("GET /api/v1/dead/search", s.api(tokenHolder, s.searchDead))
	mux.Handle("GET /api/v1/dead/{id}", s.api(tokenHolder, s.deadLetter))
	mux.Handle("POST /api/v1/dead/replay", s.api(tokenHolder, s.replay))
	mux.Handle("POST /api/v1/dead/drop", s.api(tokenHolder, s.drop))
	mux.Handle("POST /api/v1/pause", s.api(tokenHolder, s.pause))
	mux.Handle("POST /api/v1/resume", s.api(tokenHolder, s.resume))
	mux.Handle("POST /api/v1/reload", s.api(tokenHolder, s.reload))
	return mux
}

// Addr is the host and port that the server listens on.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// LeaveBrokers ends all counting and checking, so that a scrape opens no connection to a system that is closing.
func (s *Server) LeaveBrokers() {
	s.monitor.Close()
	s.progress.Close()
}

// Close gives the requests in progress a moment to finish.
func (s *Server) Close() {
	s.LeaveBrokers()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if s.server.Shutdown(ctx) != nil {
		_ = s.server.Close()
	}
	<-s.served
}

// readiness ignores the pipes unless asked: a far outage must not take a sidecar's pod out of service.
func (s *Server) readiness(w http.ResponseWriter, r *http.Request) {
	if !s.host.Ready() {
		http.Error(w, "starting or stopping", http.StatusServiceUnavailable)
		return
	}
	if r.URL.Query().Has("pipes") {
		for _, pipe := range s.host.Bridge().Status() {
			if pipe.State != bridge.Running && pipe.State != bridge.Standby {
				reason := "a pipe is " + string(pipe.State)
				if s.admitMonitor(r) == nil {
					reason = fmt.Sprintf("%s from %s is %s", pipe.Queue, pipe.From, pipe.State)
				}
				http.Error(w, reason, http.StatusServiceUnavailable)
				return
			}
		}
	}
	fmt.Fprintln(w, "ok")
}
