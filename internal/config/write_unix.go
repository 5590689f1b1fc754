//go:build unix

package config

import (
	"io/fs"
	"os"
	"syscall"

	"github.com/gofrs/flock"
)

// lockDirectory makes concurrent edits take turns, without a lock file in the
// user's directory. A file system that has no locks is edited without one.
func lockDirectory(path string) (unlock func()) {
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	_ = lock.Lock()
	return func() { _ = lock.Close() }
}

func mayWrite(path string) bool {
	const writeAccess = 2
	return syscall.Access(path, writeAccess) == nil
}

// copyOwner keeps the file readable to a bridge that runs as another user. Only root
// can give a file away, so for others it is enough to keep the group.
func copyOwner(draft *os.File, of fs.FileInfo) error {
	stat, ok := of.Sys().(*syscall.Stat_t)
	if !ok || draft.Chown(int(stat.Uid), int(stat.Gid)) == nil {
		return nil
	}
	const readableByAll = 0o004
	if err := draft.Chown(-1, int(stat.Gid)); err != nil && of.Mode()&readableByAll == 0 {
		return err
	}
	return nil
}

func replaceFile(draft, path string) error { return os.Rename(draft, path) }
