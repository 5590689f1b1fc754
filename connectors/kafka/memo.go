package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
)

// memo is what the state holds of a topic besides offsets, so that an address's start does not pass over a backlog.
type memo struct {
	Version int    `json:"qbridge"`
	Awaited bool   `json:"awaited,omitempty"` // the topic was missing when its pipe started, so all of it is new
	Group   string `json:"group,omitempty"`   // the application's group in which the bridge has last read
	Former  string `json:"former,omitempty"`  // the one before that
}

// memoKey stays the same when a queue's group changes.
func (s *system) memoKey(a *address) string {
	return "memo/" + cmp.Or(a.subscription, ownGroup(s.env.Bridge, a.Topic)) + "/" + a.Topic
}

// loadMemo returns one of Version 0 if there is none.
func (s *system) loadMemo(ctx context.Context, a *address) (m memo, _ error) {
	if s.copies(a) == nil {
		return m, nil
	}
	data, err := s.copies(a).Get(ctx, s.memoKey(a))
	if data != nil && (json.Unmarshal(data, &m) != nil || m.Version != markVersion) {
		return memo{}, fmt.Errorf("the record %s is damaged, or from a later release", s.memoKey(a))
	}
	return m, err
}

// saveMemo only warns of a failure, since the pipe needs no memo to run.
func (s *system) saveMemo(ctx context.Context, a *address, m memo) {
	m.Version = markVersion
	saved, err := s.loadMemo(ctx, a)
	m.Former = cmp.Or(m.Former, saved.Former)
	if m.Group != saved.Group && saved.Group != "" {
		m.Former = saved.Group
	}
	if err == nil && saved != m && s.copies(a) != nil {
		data, _ := json.Marshal(m) // it has only text and numbers
		err = s.copies(a).Put(ctx, s.memoKey(a), data)
	}
	if err != nil {
		s.env.Log.Warn("cannot record in the state where to begin reading a topic", "topic", a.Topic, "error", err)
	}
}
