//go:build !unix

package testbroker

import (
	"errors"
	"os/exec"
)

func isolate(*exec.Cmd) error {
	return errors.New("test brokers need a Unix system")
}
