// Package daemon runs a bridge from a configuration file, with its state, its HTTP server and reloading.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/admin"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/migrate"
)

// pollInterval is how often the daemon looks at its files.
const pollInterval = 500 * time.Millisecond

// Options say what to run.
type Options struct {
	Path  string
	Kinds []connectors.Kind
	Log   *slog.Logger
}

// Daemon is a running bridge. It is safe for concurrent use.
type Daemon struct {
	options Options
	engine  *Engine
	server  *admin.Server // nil with "http: off"

	instanceLock *flock.Flock // nil unless this process holds the remembered name

	inForce atomic.Pointer[inForce]
	ready   atomic.Bool

	reloading sync.Mutex
	watch     watch

	pausing sync.Mutex
	paused  []string

	stopBackground context.CancelFunc
	background     sync.WaitGroup
}

// inForce is what a reload changes.
type inForce struct {
	file        *config.File
	token       connectors.Secret
	reloadError error
}

// Start returns once the listeners are open. The bridge then runs until Stop, whatever becomes of ctx.
// A configuration that is bad, or cannot be read, is an ops.ErrUsage.
func Start(ctx context.Context, options Options) (*Daemon, error) {
	d := &Daemon{options: options}
	file, err := d.load()
	if err != nil {
		return nil, ops.Usagef("%w", err)
	}
	if err := d.holdInstanceName(file); err != nil {
		options.Log.Warn("the instance's name cannot be remembered, so replies may be missed if the host name changes; set instance", "error", err)
	}
	d.engine, err = Open(file, options.Log)
	if err != nil {
		d.releaseInstanceName()
		return nil, err
	}
	d.inForce.Store(&inForce{file: file, token: d.token(file)})
	var background context.Context
	background, d.stopBackground = context.WithCancel(context.WithoutCancel(ctx))

	// The HTTP server comes first, so that a second bridge on the same file fails before it touches a queue.
	if file.HTTP.Listen != "" {
		d.server, err = admin.Listen(file.HTTP, d, options.Log)
		if err != nil {
			d.Stop()
			return nil, err
		}
	}
	unread := d.readPauses(ctx)
	if unread != nil {
		options.Log.Warn("the list of paused queues cannot be read yet", "error", unread)
	}
	if err := d.unlessRenamed(ctx, file, func() error { return d.engine.Start(ctx) }); err != nil {
		d.Stop()
		if _, renamed := errors.AsType[config.Problems](err); renamed {
			err = ops.Usagef("%w", err)
		}
		return nil, err
	}
	d.serveBookmarks(ctx, file)
	d.ready.Store(true)
	d.background.Go(func() { d.followFiles(background) })
	d.background.Go(func() { d.followStandIns(background) })
	d.background.Go(func() { d.followLogs(background) })
	d.background.Go(func() { d.prepareEvidence(background, migrate.Env.RecordPurges) })
	d.background.Go(func() { d.prepareEvidence(background, migrate.Env.MarkQueues) })
	d.background.Go(func() { d.followQuiet(background) })
	d.background.Go(func() { d.followPauses(background, unread == nil) })
	d.background.Go(func() { d.engine.State.AnswerPeers(background, d.engine.Status) })
	return d, nil
}

// token does not stop a bridge whose state directory is read-only: it may never need that for anything else.
func (d *Daemon) token(file *config.File) connectors.Secret {
	if file.HTTP.Listen == "" {
		return ""
	}
	token, err := admin.EnsureToken(file)
	if err != nil {
		d.options.Log.Warn("the admin API has no token, so it shows only status and queues; set http.token", "error", err)
	}
	return token
}

// Stop drains the pipes, within the configuration's drain_timeout. Health checks are answered until the end.
func (d *Daemon) Stop() {
	d.ready.Store(false)
	d.stopBackground()
	if d.server != nil {
		d.server.LeaveBrokers()
	}
	d.engine.Stop()
	d.background.Wait()
	if d.server != nil {
		d.server.Close()
	}
	d.engine.Close()
	d.releaseInstanceName()
}

// HTTPAddr is where the HTTP server listens, or "" if it is off.
func (d *Daemon) HTTPAddr() string {
	if d.server == nil {
		return ""
	}
	return d.server.Addr()
}

// Bridge implements admin.Host.
func (d *Daemon) Bridge() *bridge.Bridge { return d.engine.Bridge }

// Env implements admin.Host.
func (d *Daemon) Env() ops.Env {
	log := d.options.Log
	notef := func(format string, args ...any) { log.Warn(fmt.Sprintf(format, args...)) }
	return ops.Env{File: d.File(), Bridge: d.engine.Bridge, State: d.engine.State, Running: d, Log: log, Notef: notef}
}

// Pipes implements admin.Host.
func (d *Daemon) Pipes(context.Context) ([]bridge.PipeStatus, error) { return d.engine.Status(), nil }

// File implements admin.Host.
func (d *Daemon) File() *config.File { return d.inForce.Load().file }

// Token implements admin.Host.
func (d *Daemon) Token() connectors.Secret { return d.inForce.Load().token }

// ReloadError implements admin.Host.
func (d *Daemon) ReloadError() error { return d.inForce.Load().reloadError }

// Ready implements admin.Host.
func (d *Daemon) Ready() bool { return d.ready.Load() }
