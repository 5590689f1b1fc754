package pipe

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
)

// meter keeps a pipe's state and counts. It outlives a reload of its pipe.
type meter struct {
	log *slog.Logger

	mu     sync.Mutex
	status Status
}

func newMeter(log *slog.Logger) *meter {
	return &meter{log: log, status: Status{
		State: Waiting, Reason: starting.Text, Since: time.Now(),
		Latency: Histogram{Bounds: latencyBounds, Counts: make([]int64, len(latencyBounds)+1)},
	}}
}

// enter changes the state. It logs a change of state or of the kind of reason,
// and so never a mere retry.
func (m *meter) enter(state State, why *client.WaitReason) {
	if why == nil {
		why = &client.WaitReason{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s := &m.status
	news := s.State != state || s.Advice != why.Advice
	if s.State != state {
		s.Since = time.Now()
	}
	s.State, s.Reason, s.Advice = state, why.Text, why.Advice
	if !news || why == starting {
		return
	}
	level, details := slog.LevelInfo, []slog.Attr{slog.String("state", string(state))}
	if state == Waiting {
		level = slog.LevelWarn
	}
	if why.Text != "" {
		details = append(details, slog.String("reason", why.Text))
	}
	m.log.LogAttrs(context.Background(), level, "pipe "+string(state), details...)
}

func (m *meter) state() State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status.State
}

func (m *meter) snapshot() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.status
	s.InFlight, s.Latency.Counts = s.open(), slices.Clone(s.Latency.Counts)
	return s
}

func (m *meter) took(transfers []*convert.Transfer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.status.open() == 0 {
		m.status.OldestInFlight = transfers[0].TakenAt
	}
	m.status.Taken += int64(len(transfers))
	m.status.AwaitsMemory = false
	for _, t := range transfers {
		m.status.Bytes.Taken += int64(len(t.In.Message.Body))
	}
}

// settled counts transfers that are gone from the source.
func (m *meter) settled(transfers []*convert.Transfer, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := &m.status
	for _, t := range transfers {
		s.add(t.Fate, 1)
		s.Bytes.add(t.Fate, int64(len(t.In.Message.Body)))
		s.Latency.observe(now.Sub(t.TakenAt))
		if t.Fate != convert.Duplicate || t.Target.Via != convert.RoleSubscription {
			s.LastMessage = t.TakenAt
		}
		if t.Unidentified {
			s.Unidentified++
		}
		if t.Unanswerable {
			s.Unanswerable++
		}
	}
	if s.open() == 0 {
		s.OldestInFlight = time.Time{}
	}
}

// holdsSince notes when the oldest message that is still in flight was taken.
func (m *meter) holdsSince(takenAt time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status.OldestInFlight = takenAt
}

// gaveBack counts all that is in flight as returned to the source.
func (m *meter) gaveBack() {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := &m.status
	s.Returned += s.open()
	s.Bytes.Returned += s.Bytes.open()
	s.OldestInFlight, s.AwaitsMemory = time.Time{}, false
}

func (m *meter) setAwaitsMemory(awaits bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status.AwaitsMemory = awaits
}

func (m *meter) reconnected() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status.Reconnects++
}

// lostAtSource counts messages that the source dropped before the pipe could take them.
func (m *meter) lostAtSource(messages int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status.Taken += messages
	m.status.Dropped += messages
	m.status.LastMessage = time.Now()
}

func (m *meter) gap(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status.Gaps++
	m.log.Error("messages may be lost: the source stores nothing, and the pipe was cut off from it", "error", cause)
}
