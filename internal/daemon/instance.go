package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/config"
)

// holdInstanceName writes a default instance name to the state directory, so that the
// instance finds its reply queues again under another host name. It locks the name until Stop.
func (d *Daemon) holdInstanceName(file *config.File) error {
	if file.InstanceFile == "" {
		return nil
	}
	if err := os.MkdirAll(file.State.Dir, 0o700); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(file.State.Dir, file.Name+".lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return err
	}
	if !locked {
		// Without shared state, the running bridge has the very return addresses that this one will
		// use, as in a rolling update. With it, the two only share a volume.
		if file.State.System != "" {
			file.Instance = bridge.InstanceName("")
		}
		return nil
	}
	d.instanceLock = lock
	if text, _ := os.ReadFile(file.InstanceFile); len(text) > 0 { // the name came from there
		return nil
	}
	return writeDurably(file.InstanceFile, file.Instance)
}

func (d *Daemon) releaseInstanceName() {
	if d.instanceLock != nil {
		_ = d.instanceLock.Unlock() // at worst it goes with the process
	}
}

func writeDurably(path, line string) error {
	draft, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(draft, line)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
