package pipe

import (
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
)

// steadyAfter is how long a pipe that keeps failing must work to show as running.
const steadyAfter = time.Second

// health shows one session as running or waiting. It is safe for concurrent use.
type health struct {
	meter     *meter
	onBlocked func(by []string) // gets the names of all systems that block

	mu      sync.Mutex
	blocked map[*client.System]string
	source  *client.WaitReason // why the source can deliver nothing, or nil
	failing bool
	changes int // counts calls to fail and clear, so that a delayed clear can tell that it is stale
	closed  bool
}

// fail shows why the pipe waits.
func (h *health) fail(why *client.WaitReason) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failing = true
	h.changes++
	if len(h.blocked) == 0 && !h.closed {
		h.meter.enter(Waiting, why)
	}
}

// clear shows that the pipe runs: at once, or once it has done so for a while.
func (h *health) clear(delayed bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failing = false
	h.changes++
	if !delayed {
		h.show()
		return
	}
	changes := h.changes
	time.AfterFunc(steadyAfter, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.changes == changes {
			h.show()
		}
	})
}

func (h *health) noteBlocked(by *client.System, reason string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.blocked[by] = reason
	if reason == "" {
		delete(h.blocked, by)
	}
	var names []string
	for system := range h.blocked {
		names = append(names, system.Name)
	}
	h.onBlocked(names)
	h.show()
}

func (h *health) noteSourceBlocked(by *client.System, reason string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.source = nil
	if reason != "" {
		h.source = by.Blocked(reason)
	}
	h.show()
}

func (h *health) show() {
	if h.closed {
		return
	}
	for system, reason := range h.blocked {
		h.meter.enter(Waiting, system.Blocked(reason))
		return
	}
	switch {
	case h.failing:
	case h.source != nil:
		h.meter.enter(Waiting, h.source)
	default:
		h.meter.enter(Running, nil)
	}
}

// isStalled reports whether the session holds messages that it cannot pass on.
func (h *health) isStalled() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.failing || len(h.blocked) > 0
}

func (h *health) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
}
