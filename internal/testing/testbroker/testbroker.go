// Package testbroker starts real, throwaway brokers on loopback for tests and benchmarks.
//
// Everything it starts ends with the test, or with the process however that dies. A broker that cannot be had fails
// the test; only -short skips the tests that need RabbitMQ or Kafka.
package testbroker

import (
	"crypto/rand"
	"fmt"
	"log"
	mathrand "math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Patience is how long this package waits for anything. It is generous because test machines are often overloaded.
const Patience = 3 * time.Minute

// TB is the part of testing.TB that this package needs. Outside a test, use a Scope.
type TB interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// Scope stands in for a test in an ordinary program. The zero value is ready to use.
type Scope struct {
	mu       sync.Mutex
	cleanups []func()
}

// Helper does nothing.
func (*Scope) Helper() {}

// Cleanup has Close call f.
func (s *Scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

// Fatalf closes the scope and ends the program.
func (s *Scope) Fatalf(format string, args ...any) {
	log.Printf(format, args...)
	s.Close()
	os.Exit(1)
}

// Close stops everything that was started in the scope, last first.
func (s *Scope) Close() {
	s.mu.Lock()
	cleanups := s.cleanups
	s.cleanups = nil
	s.mu.Unlock()
	for _, f := range slices.Backward(cleanups) {
		f()
	}
}

// Eventually waits until check returns nil, and fails with its last error if that takes longer than Patience.
func Eventually(t TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up after %v: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}

// FreePort reserves a loopback TCP port until the test ends, so a server can stop and come back on it.
//
// The port lies below the range that the kernel gives to outgoing connections, and a UDP socket with the same number
// keeps other test processes from choosing it.
func FreePort(t TB) int {
	t.Helper()
	const first, count = 10000, 22000
	var err error
	for range 200 {
		port := first + mathrand.IntN(count)
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", loopback(port)); err != nil {
			continue
		}
		var probe net.Listener
		if probe, err = net.Listen("tcp", loopback(port)); err != nil {
			_ = claim.Close()
			continue
		}
		_ = probe.Close()
		t.Cleanup(func() { _ = claim.Close() })
		return port
	}
	t.Fatalf("no free port: %v", err)
	return 0
}

// FreeAddr is FreePort as host:port.
func FreeAddr(t TB) string {
	t.Helper()
	return loopback(FreePort(t))
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

func uniqueName(prefix string) string { return prefix + strings.ToLower(rand.Text()[:10]) }

func must(t TB, err error, doing string) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", doing, err)
	}
}

func writeFile(t TB, path, format string, args ...any) {
	t.Helper()
	must(t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600), "write a file")
}
