package config

import (
	"os"
	"path/filepath"
)

// HasOwnDir reports whether the directory has the default name, and so holds nothing but the state.
func (s State) HasOwnDir() bool { return filepath.Base(s.Dir) == defaultStateDir }

// Environment returns the variables, as NAME=VALUE, that a process started elsewhere needs to find the same directory.
func (s State) Environment() []string {
	dir, err := filepath.Abs(s.Dir)
	if err != nil || os.Getenv(stateDirVariable) == "" {
		return nil
	}
	return []string{stateDirVariable + "=" + dir}
}
