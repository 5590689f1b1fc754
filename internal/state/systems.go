package state

import "context"

// A record is the JSON of storedSystems, which testdata pins.
const systemsKey, systemsVersion = "systems", 1

type storedSystems struct {
	Version int `json:"version"`
	Names
}

// Names are those under which a running bridge keeps positions or subscriptions.
type Names struct {
	Systems map[string]string   `json:"kinds"`            // the kind of each
	Topics  map[string][]string `json:"topics,omitempty"` // the addresses at which each is read
}

// Names returns those of the configuration that was last in force.
func (s *State) Names(ctx context.Context) (Names, error) {
	data, err := s.main.Read(ctx, systemsKey)
	if err != nil {
		return Names{}, err
	}
	stored, err := decodeVersioned[storedSystems]("the systems' names", systemsVersion, data)
	return stored.Names, err
}

// SetNames replaces what Names returns.
func (s *State) SetNames(ctx context.Context, names Names) error {
	return s.main.UpdateJSON(ctx, systemsKey, func([]byte) (any, error) { return storedSystems{systemsVersion, names}, nil })
}
