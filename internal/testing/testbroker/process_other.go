//go:build !unix

package testbroker

import (
	"errors"
	"os/exec"
)

func isolate(*exec.Cmd) error {
	return errors.New("test brokers need a Unix system")
}

// Freeze is never reached, since no program starts here.
func (*Program) Freeze() (thaw func()) { return nil }
