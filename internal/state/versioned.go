package state

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
)

var errDamaged = errors.New("damaged")

// decodeVersioned reads the JSON of a record that has a "version". With no data, or with an error, the record is empty.
func decodeVersioned[Record any](of string, version int, data []byte) (empty Record, _ error) {
	if len(data) == 0 {
		return empty, nil
	}
	var head struct{ Version int }
	var record Record
	err := cmp.Or(json.Unmarshal(data, &head), json.Unmarshal(data, &record))
	switch {
	case head.Version > version:
		return empty, fmt.Errorf("the record of %s has version %d and this release reads version %d", of, head.Version, version)
	case err != nil:
		return empty, fmt.Errorf("the record of %s is %w: %w", of, errDamaged, err)
	case head.Version != version:
		return empty, fmt.Errorf("the record of %s is %w: it has version %d", of, errDamaged, head.Version)
	default:
		return record, nil
	}
}
