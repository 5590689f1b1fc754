// Package winservice runs the bridge under Windows' service manager, and installs it there.
package winservice

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
)

// DefaultName is the name of the service, and of its source in the event log.
const DefaultName = "qbridge"

// Flag names the flag that an Installation gives the program. Uninstall removes no service without it.
const Flag = "service"

// ErrNotWindows is what everything here returns on another operating system.
var ErrNotWindows = errors.New("only Windows has such services; on Linux, the .deb has a systemd unit")

// A Program is what runs as the service. The end of ctx asks it to finish. It returns its exit code.
type Program func(ctx context.Context, session Session) int

// A Session is the program's link to the service manager.
type Session struct {
	Log     *slog.Logger    // writes to the event log
	Reloads <-chan struct{} // from "sc control NAME paramchange"
	Started func()          // until it is called, the service shows as starting
}

// A LogFormat makes a handler that writes each record in one call.
type LogFormat func(io.Writer) slog.Handler

// An Installation describes a service. Its paths are absolute.
type Installation struct {
	Name        string
	Program     string
	Args        []string
	Environment []string // NAME=VALUE, besides the system's variables

	Account  string // "" for the service's own virtual account
	Password connectors.Secret

	ConfigDirs   []string // it may read the files in these
	StateDir     string
	OwnsStateDir bool // nothing else is in it, so other users can be kept out
	DrainTimeout time.Duration
}

// FillFrom sets the paths, variables and time limit with which this program runs a configuration, whose Path must be absolute.
func (in *Installation) FillFrom(file *config.File) (err error) {
	in.DrainTimeout, in.OwnsStateDir, in.Environment = file.DrainTimeout, file.State.HasOwnDir(), file.State.Environment()
	for _, path := range file.Files {
		if dir := filepath.Dir(path); !slices.Contains(in.ConfigDirs, dir) {
			in.ConfigDirs = append(in.ConfigDirs, dir)
		}
	}
	if in.StateDir, err = filepath.Abs(file.State.Dir); err != nil {
		return err
	}
	in.Program, err = os.Executable()
	return err
}

// OwnAccount returns the virtual account that Windows gives a service.
func OwnAccount(name string) string { return `NT SERVICE\` + name }
