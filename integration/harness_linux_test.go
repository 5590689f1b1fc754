package integration

import "syscall"

// dieWithParent leaves nothing running even if the tests time out or are killed.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
