package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/qbridge/qbridge/connectors"
)

// positionCopy is a position as the bridge's state holds it. Kafka forgets offsets after a week
// without a commit, and with their topic, and takes none while it is down. The mark has its version.
type positionCopy struct {
	mark
	Offset int64 `json:"offset"`
	Epoch  int32 `json:"epoch"`
}

func copyKey(group string, t *topic, partition int32) string {
	return copyPrefix(group, t.name) + strconv.Itoa(int(partition))
}

func copyPrefix(group, topic string) string { return "offset/" + group + "/" + topic + "/" }

// copies returns nil if the process has no state, or the address is a command's own.
func (s *system) copies(a *address) connectors.Store {
	if a.role == roleCaller {
		return nil
	}
	return cmp.Or(s.env.SharedStore, s.env.Store)
}

func (s *system) copyKeys(ctx context.Context, a *address) ([]string, error) {
	if s.copies(a) == nil {
		return nil, nil
	}
	return s.copies(a).Keys(ctx, copyPrefix(a.group(s.env.Bridge), a.Topic))
}

func (s *system) deleteCopies(ctx context.Context, a *address) error {
	keys, err := s.copyKeys(ctx, a)
	if m, _ := s.loadMemo(ctx, a); m.Version != 0 {
		keys = append(keys, s.memoKey(a))
	}
	for _, key := range keys {
		err = cmp.Or(err, s.copies(a).Delete(ctx, key))
	}
	return err
}

// loadCopy returns nil if there is none.
func loadCopy(ctx context.Context, store connectors.Store, key string) (*position, error) {
	if store == nil {
		return nil, nil
	}
	data, err := store.Get(ctx, key)
	if err != nil || data == nil {
		return nil, err
	}
	var stored positionCopy
	if json.Unmarshal(data, &stored) != nil || stored.Version != markVersion {
		return nil, fmt.Errorf("the record %s is damaged, or from a later release", key)
	}
	return &position{offset: stored.Offset, epoch: stored.Epoch, mark: stored.mark}, nil
}

func saveCopy(ctx context.Context, store connectors.Store, key string, t *topic, at position) error {
	if store == nil {
		return nil
	}
	data, _ := json.Marshal(positionCopy{at.mark.of(t), at.offset, at.epoch}) // it has only text and numbers
	return store.Put(ctx, key, data)
}
