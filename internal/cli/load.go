package cli

import (
	"errors"
	"io/fs"

	"github.com/qbridge/qbridge/internal/config"
)

// load reads the configuration. Its errors make the command exit 2.
func (a *app) load() (*config.File, error) {
	file, err := config.Load(a.configPath, a.Kinds)
	if err != nil {
		return nil, a.badConfiguration(err)
	}
	return file, nil
}

func (a *app) badConfiguration(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return usageErrorf("%s does not exist: name a configuration with -c, or write one with 'qbridge init'", a.configPath)
	}
	return usageErrorf("%w", err)
}
