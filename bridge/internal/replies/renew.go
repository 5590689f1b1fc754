package replies

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

const (
	renewInterval = 10 * time.Second
	renewPause    = 100 * time.Millisecond // between two queues, so that thousands are no load
)

// Renew keeps the forwarding queues that lead to replies from expiring while a request through them
// is valid, until ctx ends. A broker's policy may delete an unused queue sooner than it was asked to.
func (fs *Forwarders) Renew(ctx context.Context, on *client.System, replies *client.OwnQueue, log Log) {
	settings, forwards := on.Settings.(connectors.Forwarder)
	records, searchable := log.(SearchableLog)
	if !forwards || !searchable {
		return
	}
	var position uint64
	for known, gone := false, map[*caller]bool{}; ; {
		if !known || on.SharedState { // to learn of the requests of earlier runs and other instances
			known = fs.index.readLatest(ctx, records, &position) == nil
		}
		valid := fs.index.validOn(on.Name, time.Now())
		maps.DeleteFunc(gone, func(who *caller, _ bool) bool { return valid[who.forwarder] != who })
		for _, who := range valid {
			if gone[who] {
				continue
			}
			err := fs.renew(ctx, on, settings, replies, who.forwarder)
			gone[who] = errors.Is(err, connectors.ErrNoQueue) // the replies pipe reports an outage
			if !wait.Sleep(ctx, renewPause) {
				return
			}
		}
		if !wait.Sleep(ctx, renewInterval) {
			return
		}
	}
}

func (fs *Forwarders) renew(ctx context.Context, on *client.System, settings connectors.Forwarder, replies *client.OwnQueue, name string) error {
	token := strings.TrimPrefix(name, forwarderName(on.Name, ""))
	address, err := settings.ForwardingQueue(connectors.Forwarding{Bridge: on.Env.Bridge, To: replies.Address, Token: token})
	if err != nil {
		return err
	}
	if _, err := on.Provision(ctx, address, connectors.ProvisionOptions{ExpireUnused: mirrorLife(on), RenewOnly: true}); err != nil {
		return err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range fs.all {
		if f.name == name && !f.refused {
			f.gone = time.Now().Add(f.queue.Options.ExpireUnused)
		}
	}
	return nil
}

// readLatest notes each forwarding queue's latest request among the records after a position, which it advances.
// It leaves the places of ids alone, which a whole log could crowd out.
func (x *index) readLatest(ctx context.Context, log SearchableLog, after *uint64) error {
	_, last, err := log.Span(ctx)
	if err != nil || last == *after {
		return err
	}
	if last < *after { // a log that was lost starts again
		*after = 0
	}
	return log.ScanAfter(ctx, *after, func(position uint64, data []byte) error {
		*after = position
		if r, err := decodeRecord(position, data); err == nil {
			x.mu.Lock()
			defer x.mu.Unlock()
			for _, who := range r.callers {
				x.noteLatest(who, time.Now())
			}
		}
		return nil
	})
}
