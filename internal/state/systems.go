package state

import "context"

// A record is the JSON of storedSystems, which testdata pins.
const systemsKey, systemsVersion = "systems", 1

type storedSystems struct {
	Version int               `json:"version"`
	Kinds   map[string]string `json:"kinds"`
}

// PositionedSystems returns the kind of each system under whose name a running bridge last kept positions or subscriptions.
func (s *State) PositionedSystems(ctx context.Context) (map[string]string, error) {
	data, err := s.main.Read(ctx, systemsKey)
	if err != nil {
		return nil, err
	}
	stored, err := decodeVersioned[storedSystems]("the systems' names", systemsVersion, data)
	return stored.Kinds, err
}

// SetPositionedSystems replaces what PositionedSystems returns.
func (s *State) SetPositionedSystems(ctx context.Context, kinds map[string]string) error {
	return s.main.UpdateJSON(ctx, systemsKey, func([]byte) (any, error) { return storedSystems{systemsVersion, kinds}, nil })
}
