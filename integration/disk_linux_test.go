package integration

import (
	"testing"

	"golang.org/x/sys/unix"
)

// A limit on the size of its files fails the bridge's writes as a full disk does, and needs no privileges.
func TestADiskThatRefusesWritesLosesNoMessage(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, "confirm_timeout: 3s\n"+journaledOrders)
	bridge := s.provisionAndStart()
	sendNATSNumbers(t, s.near, "orders", 1, 10)
	natsAwaitEmpty(t, s.near, "orders")

	var usual unix.Rlimit
	noError(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &usual))
	noError(t, unix.Prlimit(bridge.pid(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 0, Max: usual.Max}, nil))
	sendNATSNumbers(t, s.near, "orders", 11, 20)
	sendNATSNumbers(t, s.near, "refunds", 1, 10)
	s.awaitState("orders", "waiting", "file too large")
	wantNumbers(t, storedNumbers(t, s.far, "refunds", 10), 1, 10)
	wantNumbers(t, storedNumbers(t, s.near, "orders", 10), 11, 20)

	noError(t, unix.Prlimit(bridge.pid(), unix.RLIMIT_FSIZE, &usual, nil))
	natsAwaitEmpty(t, s.near, "orders")
	wantNumbers(t, storedNumbers(t, s.far, "orders", 20), 1, 20)
	s.run("verify", "orders").want(0, "taken 20 = delivered 20")
}
