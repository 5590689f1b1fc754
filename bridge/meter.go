package bridge

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"
)

// meter keeps a pipe's state and counts. It outlives a reload of its pipe.
type meter struct {
	log *slog.Logger

	mu     sync.Mutex
	status PipeStatus
}

func newMeter(log *slog.Logger) *meter {
	return &meter{log: log, status: PipeStatus{
		State: Waiting, Reason: starting.reason, Since: time.Now(),
		Latency: Histogram{Bounds: latencyBounds, Counts: make([]int64, len(latencyBounds)+1)},
	}}
}

// enter changes the state. It logs a change of state or of the kind of obstacle,
// and so never a mere retry.
func (m *meter) enter(state State, why *obstacle) {
	if why == nil {
		why = &obstacle{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s := &m.status
	news := s.State != state || s.Advice != why.advice
	if s.State != state {
		s.Since = time.Now()
	}
	s.State, s.Reason, s.Advice = state, why.reason, why.advice
	if !news || why == starting {
		return
	}
	level, details := slog.LevelInfo, []slog.Attr{slog.String("state", string(state))}
	if state == Waiting {
		level = slog.LevelWarn
	}
	if why.reason != "" {
		details = append(details, slog.String("reason", why.reason))
	}
	m.log.LogAttrs(context.Background(), level, "pipe "+string(state), details...)
}

func (m *meter) snapshot() PipeStatus {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.status
	s.InFlight, s.Latency.Counts = s.open(), slices.Clone(s.Latency.Counts)
	return s
}

func (m *meter) took(errands []*errand) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.status.open() == 0 {
		m.status.OldestInFlight = errands[0].takenAt
	}
	m.status.Taken += int64(len(errands))
	for _, e := range errands {
		m.status.Bytes.Taken += int64(len(e.in.Message.Body))
	}
}

// settled counts errands that are gone from the source.
func (m *meter) settled(errands []*errand, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := &m.status
	for _, e := range errands {
		s.add(e.fate, 1)
		s.Bytes.add(e.fate, int64(len(e.in.Message.Body)))
		s.Latency.observe(now.Sub(e.takenAt))
		if e.unidentified {
			s.Unidentified++
		}
		if e.unanswerable {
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
	s.OldestInFlight = time.Time{}
}

func (m *meter) reconnected() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.status.Reconnects++
}
