package embedded

import (
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	roomCheckInterval = time.Second

	// refusalMemory ends the alarm where one large message was refused, and there is room for others.
	refusalMemory = time.Minute
)

// Full reports whether this process's server refuses messages, at its limit or for want of disk.
func (s *Server) Full() bool {
	d := s.dir
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.refusedAt.IsZero() || d.server == nil && d.fault != nil && diskIsFull(d.fault.Error())
}

func usage(s *server.Server) int64 {
	stats := s.GlobalAccount().JetStreamUsage()
	return int64(max(stats.Store, stats.Memory))
}

// noteRefusal logs the first of a run of refusals.
func (d *directory) noteRefusal(s *server.Server) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.server != s {
		return
	}
	if d.refusedAt.IsZero() {
		held := usage(s)
		d.Log.Warn("the spool is full, so publishers are refused", "dir", d.Dir, "bytes", held, "limit", d.capacity.Load())
		time.AfterFunc(roomCheckInterval, func() { d.checkRoom(s, held) })
	}
	d.refusedAt = time.Now()
}

// checkRoom waits for a tenth to be free, so that a spool which drains slowly does not flood the log.
func (d *directory) checkRoom(s *server.Server, heldWhenFull int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.server != s {
		return
	}
	mark := heldWhenFull
	if time.Since(d.refusedAt) > refusalMemory {
		mark = d.capacity.Load()
	}
	if held := usage(s); held < mark-mark/10 {
		d.refusedAt = time.Time{}
		d.Log.Info("the spool has room again", "dir", d.Dir, "bytes", held, "limit", d.capacity.Load())
		return
	}
	time.AfterFunc(roomCheckInterval, func() { d.checkRoom(s, heldWhenFull) })
}
