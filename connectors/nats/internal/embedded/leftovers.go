package embedded

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
)

// removeLeftovers deletes what a process that was killed as it started can leave, and the server's health check takes
// for damage: the file that tests whether the directory is writable, and a half-made stream that holds no message.
func removeLeftovers(dir string) error {
	root := filepath.Join(dir, server.JetStreamStoreDir)
	store := os.DirFS(root)
	leftovers, _ := fs.Glob(store, "_test_*") // only a bad pattern fails
	streams, _ := fs.Glob(store, "*/streams/*")
	for _, stream := range streams {
		if isHalfMade(filepath.Join(root, stream)) {
			leftovers = append(leftovers, stream)
		}
	}
	for _, name := range leftovers {
		if err := os.RemoveAll(filepath.Join(root, name)); err != nil {
			return err
		}
	}
	return nil
}

// isHalfMade goes by the checksum of a stream's settings, which the server writes last.
func isHalfMade(stream string) bool {
	if _, err := os.Stat(filepath.Join(stream, server.JetStreamMetaFileSum)); !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	blocks, err := os.ReadDir(filepath.Join(stream, "msgs"))
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	return !slices.ContainsFunc(blocks, func(block fs.DirEntry) bool {
		info, err := block.Info()
		return err != nil || info.Size() > 0
	})
}
