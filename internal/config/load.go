package config

import (
	"errors"

	"github.com/qbridge/qbridge/connectors"
)

// Load reads the file at path and those that it includes. The error is Problems,
// unless path itself cannot be read.
func Load(path string, kinds []connectors.Kind) (*File, error) {
	return nil, errors.ErrUnsupported
}
