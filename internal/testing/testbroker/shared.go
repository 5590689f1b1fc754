package testbroker

import (
	"fmt"
	"net/url"
	"os"
	"runtime"
	"sync"
)

// shared gives each release one node for the whole process.
//
// The environment can name a node that is already running instead, in the form
// amqp://USER:PASSWORD@HOST:PORT?management=HOST:PORT&tls=HOST:PORT&certs=DIR. The user must be an administrator. Only
// TLS tests need the last two.
var shared = map[Release]func() (endpoints, error){
	RabbitMQ4:   sync.OnceValues(func() (endpoints, error) { return sharedNode(RabbitMQ4) }),
	RabbitMQ313: sync.OnceValues(func() (endpoints, error) { return sharedNode(RabbitMQ313) }),
	RabbitMQ3:   sync.OnceValues(func() (endpoints, error) { return sharedNode(RabbitMQ3) }),
}

// NewVHost returns a fresh virtual host on the RabbitMQ4 node that this process shares.
func NewVHost(t TB) *VHost {
	t.Helper()
	return NewVHostOn(t, RabbitMQ4)
}

// NewVHostOn is NewVHost for a chosen release.
func NewVHostOn(t TB, release Release) *VHost {
	t.Helper()
	skipIfShort(t)
	node, err := shared[release]()
	must(t, err, "start the shared RabbitMQ")
	return node.newVHost(t)
}

// Share starts a node that lasts as long as t, unless the environment names one. It returns the NAME=VALUE setting
// that makes other processes use that node.
func Share(t TB, release Release) string {
	t.Helper()
	variable := release.variable()
	if running := os.Getenv(variable); running != "" {
		return variable + "=" + running
	}
	n := StartRabbitMQ(t, RabbitOptions{Release: release})
	return fmt.Sprintf("%s=amqp://%s@%s?management=%s&tls=%s&certs=%s", variable,
		url.UserPassword(n.user, n.password), n.Addr, n.managementAddr, n.TLSAddr, url.QueryEscape(n.Certs.Dir))
}

func (r Release) variable() string {
	switch r {
	case RabbitMQ3:
		return "QBRIDGE_TEST_RABBITMQ3"
	case RabbitMQ313:
		return "QBRIDGE_TEST_RABBITMQ313"
	default:
		return "QBRIDGE_TEST_RABBITMQ"
	}
}

func sharedNode(release Release) (endpoints, error) {
	variable := release.variable()
	if running := os.Getenv(variable); running != "" {
		u, err := url.Parse(running)
		if err != nil || !u.Query().Has("management") {
			return endpoints{}, fmt.Errorf("%s must look like amqp://USER:PASSWORD@HOST:PORT?management=HOST:PORT", variable)
		}
		password, _ := u.User.Password()
		return endpoints{
			Addr: u.Host, TLSAddr: u.Query().Get("tls"), Certs: certsIn(u.Query().Get("certs")),
			managementAddr: u.Query().Get("management"), user: u.User.Username(), password: password,
		}, nil
	}
	return outliveTests(func(owner TB) endpoints { return StartRabbitMQ(owner, RabbitOptions{Release: release}).endpoints })
}

// outliveTests starts what lasts as long as this process.
func outliveTests[T any](start func(owner TB) T) (T, error) {
	var started T
	owner := &processScope{Scope: &lifetime, done: make(chan error)}
	go func() {
		started = start(owner)
		close(owner.done)
	}()
	err := <-owner.done
	return started, err
}

// lifetime is never closed. It keeps the shared nodes' ports and pipes from being collected.
var lifetime Scope

// processScope owns what outlives the test that first asked for it, and hands a failure to every test that asks.
type processScope struct {
	*Scope
	done chan error
}

func (s *processScope) Fatalf(format string, args ...any) {
	s.done <- fmt.Errorf(format, args...)
	runtime.Goexit()
}
