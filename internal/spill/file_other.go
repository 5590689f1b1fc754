//go:build !windows

package spill

import "os"

// createUnnamed makes a file that goes when it is closed, or the process is killed.
func createUnnamed(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, filePrefix)
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		_ = file.Close() // it is empty
		return nil, err
	}
	return file, nil
}
