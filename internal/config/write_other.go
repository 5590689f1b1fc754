//go:build !unix

package config

import (
	"io/fs"
	"os"
)

// lockDirectory cannot lock here, which leaves Write's check for a stale file.
func lockDirectory(string) (unlock func()) { return func() {} }

func mayWrite(string) bool { return true }

// copyOwner has nothing to do: a new file takes its rights from the directory.
func copyOwner(*os.File, fs.FileInfo) error { return nil }
