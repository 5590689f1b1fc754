package daemon

import (
	"context"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops/migrate"
	"github.com/qbridge/qbridge/internal/wait"
)

// followLogs records the offsets of the journaled queues that are logs, so that verify can tell what retention has removed unread.
func (d *Daemon) followLogs(ctx context.Context) {
	due := map[logPlace]time.Time{}
	var file *config.File
	var places []logPlace
	for wait.Sleep(ctx, standInInterval) {
		if inForce := d.File(); inForce != file {
			file, places = inForce, d.logPlaces(inForce)
		}
		for _, at := range places {
			if time.Now().After(due[at]) && wait.Sleep(ctx, standInSpacing) {
				env := migrate.Env{Env: d.Env()}
				due[at] = time.Now().Add(env.RecordLog(ctx, file.Catalog.Queue(at.queue), at.system))
			}
		}
	}
}

type logPlace struct{ queue, system, home string }

func (d *Daemon) logPlaces(file *config.File) (places []logPlace) {
	for _, q := range file.Catalog.Queues() {
		for _, system := range q.Systems() {
			if _, isLog := d.engine.System(system).(connectors.LogSystem); isLog && q.Journal {
				places = append(places, logPlace{q.Name, system, q.Home})
			}
		}
	}
	return places
}
