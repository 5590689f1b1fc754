package spill

import (
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/qbridge/qbridge/connectors"
)

// Prefetch finds a place for each message that a broker pushes to a source: in memory if the
// budget has room, and else on disk. Giving it back would use up a delivery, and not reading
// it would stall the whole connection. It is safe for concurrent use.
type Prefetch struct {
	Store
	Budget connectors.Budget
	Log    *slog.Logger

	roomless atomic.Int64 // places with nothing reserved
	warning  sync.Once
}

// Place is where one message is. It ends with Load or Drop.
type Place struct {
	Size     int64
	reserved bool
	disk     *Body
}

// HasRoom reports whether room is reserved for the message.
func (at *Place) HasRoom() bool { return at.reserved }

// Admit reserves room for an arrival if it can. None gets room before an earlier one, which is needed first.
func (p *Prefetch) Admit(size int64) Place {
	if p.roomless.Load() == 0 && p.Budget.TryReserve(size) {
		return Place{Size: size, reserved: true}
	}
	return p.Defer(size)
}

// Defer is Admit for an arrival that is to get no room now.
func (p *Prefetch) Defer(size int64) Place {
	p.roomless.Add(1)
	return Place{Size: size}
}

// Keep moves the body to disk, unless it has room. If the disk fails, it stays in memory.
func (p *Prefetch) Keep(at *Place, body *[]byte) {
	if at.reserved || len(*body) < Smallest {
		return
	}
	var err error
	if at.disk, err = p.Put(*body); err != nil {
		p.warn(err)
		return
	}
	*body = nil
}

// Divert is Keep for a body that has yet to arrive. It returns where to write that, or nil for memory.
func (p *Prefetch) Divert(at *Place, bodySize int) *Body {
	if at.reserved {
		return nil
	}
	var err error
	if at.disk, err = p.Create(bodySize); err != nil {
		p.warn(err)
	}
	return at.disk
}

// Undivert says that the disk failed during Divert, and that the body is in memory after all.
func (p *Prefetch) Undivert(at *Place, why error) {
	at.disk = nil
	p.warn(why)
}

func (p *Prefetch) warn(err error) {
	if !errors.Is(err, os.ErrClosed) {
		p.warning.Do(func() { Warn(p.Log, err) })
	}
}

// Warn says that bodies stay in memory because of an error from a Store.
func Warn(log *slog.Logger, err error) {
	log.Warn("messages cannot wait on disk, so memory may exceed max_in_flight: set TMPDIR to a writable directory", "error", err)
}

// Spill takes a message's room away. Its body may be on disk still.
func (p *Prefetch) Spill(at *Place, body *[]byte) {
	if !at.reserved {
		return
	}
	at.reserved = false
	p.roomless.Add(1)
	p.Keep(at, body)
	p.Budget.Release(at.Size)
}

// Claim reports whether the message has room, which it reserves if it can.
func (p *Prefetch) Claim(at *Place) bool {
	if !at.reserved && p.Budget.TryReserve(at.Size) {
		p.Granted(at)
	}
	return at.reserved
}

// Granted says that the caller has reserved the room for a message that had none.
func (p *Prefetch) Granted(at *Place) {
	at.reserved = true
	p.roomless.Add(-1)
}

// Load brings the body back into memory. It returns the room that the caller now holds, if any.
func (p *Prefetch) Load(at *Place, body *[]byte) (reserved int64, err error) {
	if at.reserved {
		reserved = at.Size
	} else {
		p.roomless.Add(-1)
	}
	if at.disk != nil {
		*body, err = at.disk.Load(nil)
	}
	return reserved, err
}

// Drop forgets a message.
func (p *Prefetch) Drop(at *Place) {
	if at.reserved {
		p.Budget.Release(at.Size)
	} else {
		p.roomless.Add(-1)
	}
	if at.disk != nil {
		at.disk.Free()
	}
}
