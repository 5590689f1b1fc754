package daemon

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/wait"
)

// Reload puts the file on disk in force. If that fails, it logs why and the old configuration stays.
func (d *Daemon) Reload(ctx context.Context) error {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	return d.reload(ctx)
}

func (d *Daemon) followFiles(ctx context.Context) {
	for wait.Sleep(ctx, pollInterval) {
		d.reloading.Lock()
		if d.watch.changed() {
			_ = d.reload(ctx) // it is logged, and shown in the status
		}
		d.reloading.Unlock()
	}
}

func (d *Daemon) reload(ctx context.Context) error {
	if !d.Ready() {
		return errors.New("the bridge is starting or stopping")
	}
	log, old := d.options.Log, d.inForce.Load()
	next, err := d.load()
	if err == nil {
		if fixed := keepFixedSettings(old.file, next); len(fixed) > 0 {
			log.Warn("some changes take effect only after a restart", "settings", fixed)
		}
		// A caller who hangs up must not leave the change half made.
		err = d.unlessRenamed(ctx, next, func() error { return d.engine.Update(context.WithoutCancel(ctx), next.BridgeConfig()) })
	}
	if err != nil {
		d.inForce.Store(&inForce{old.file, old.token, err})
		log.Error("configuration not reloaded; the old one stays in force", "error", err)
		return err
	}
	d.inForce.Store(&inForce{file: next, token: d.token(next)})
	d.serveBookmarks(ctx, next)
	log.Info("configuration reloaded", "queues", len(next.Catalog.Queues()), "topics", len(next.Catalog.Topics()))
	return nil
}

// serveBookmarks opens the embedded store before a move needs it. Otherwise the command would serve the
// store, and the bridge would lose its connection when the command exits.
func (d *Daemon) serveBookmarks(ctx context.Context, file *config.File) {
	bookmarked := func(q *foreignq.Queue) bool { return q.Addresses[q.Home].Traits().Bookmarked }
	if file.State.System != "" || !slices.ContainsFunc(file.Catalog.Queues(), bookmarked) {
		return
	}
	if err := d.engine.State.Open(ctx); err != nil {
		d.options.Log.Warn("cannot open the state", "error", err)
	}
}

// load reads the configuration, and from then on watches the files that it came from, or that it failed in.
func (d *Daemon) load() (file *config.File, err error) {
	d.watch.around(func() (files, globs []string) {
		file, err = config.Load(d.options.Path, d.options.Kinds)
		if err == nil {
			return file.Files, file.Globs
		}
		files = slices.Clone(d.watch.files)
		problems, _ := errors.AsType[config.Problems](err)
		for _, problem := range problems {
			files = append(files, problem.File)
		}
		slices.Sort(files)
		return slices.Compact(files), d.watch.globs
	})
	return file, err
}

// keepFixedSettings undoes in next what a running process cannot change, and returns those keys.
func keepFixedSettings(old, next *config.File) (keys []string) {
	keep := func(key string, changed bool) {
		if changed {
			keys = append(keys, key)
		}
	}
	keep("name", next.Name != old.Name)
	keep("instance", next.Instance != old.Instance && (next.InstanceFile == "" || old.InstanceFile == ""))
	keep("state", next.State != old.State || next.Systems[old.State.System].Revision != old.Systems[old.State.System].Revision)
	keep("http.listen", next.HTTP.Listen != old.HTTP.Listen)
	keep("http.tls", !reflect.DeepEqual(next.HTTP.TLS, old.HTTP.TLS))
	next.Name, next.Instance, next.InstanceFile, next.State = old.Name, old.Instance, old.InstanceFile, old.State
	next.HTTP.Listen, next.HTTP.TLS = old.HTTP.Listen, old.HTTP.TLS
	return keys
}
