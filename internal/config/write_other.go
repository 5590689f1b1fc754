//go:build !unix

package config

import (
	"io/fs"
	"os"
	"time"
)

// lockDirectory cannot lock here, which leaves Write's check for a stale file.
func lockDirectory(string) (unlock func()) { return func() {} }

func mayWrite(string) bool { return true }

// copyOwner has nothing to do: a new file takes its rights from the directory.
func copyOwner(*os.File, fs.FileInfo) error { return nil }

// replaceFile tries for a while: Windows replaces no file that is open, as it is when a bridge or a virus scanner reads it.
func replaceFile(draft, path string) error {
	err := os.Rename(draft, path)
	for pause := 5 * time.Millisecond; err != nil && pause < 2*time.Second; pause *= 2 {
		time.Sleep(pause)
		err = os.Rename(draft, path)
	}
	return err
}
