package ibmmq

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/internal/testing/mqsim"
)

// TestConformance runs on the simulator, or on the real queue manager that
// QBRIDGE_TEST_IBMMQ names; see docs/ibmmq.md.
func TestConformance(t *testing.T) {
	t.Parallel()
	connectortest.Run(t, func(t *testing.T) connectortest.Harness {
		t.Parallel()
		if location := os.Getenv("QBRIDGE_TEST_IBMMQ"); location != "" {
			return harness(t, realSettings(t, location), func(name string, depth int) { defineReal(t, name, depth) })
		}
		qm := mqsim.Start(t, mqsim.Options{})
		h := harness(t, simulated(qm), func(name string, depth int) { qm.DefineQueue(mqsim.Queue{Name: name, MaxDepth: depth}) })
		h.Cut, h.Stall = qm.Cut, qm.Stall
		return h
	})
}

func harness(t *testing.T, s settings, define func(name string, depth int)) connectortest.Harness {
	const ample = 100_000
	bridge, count := "QBTEST."+rand.Text()[:8], 0
	valid := validated(t, s)
	for _, own := range []string{".dead", ".replies", ".state"} {
		define(bridge+own, ample)
	}
	missing := func() connectors.Address {
		count++
		return resolved(t, valid, connectors.UseStandIn, address{Queue: fmt.Sprintf("%s.Q%d", bridge, count)})
	}
	bounded := func(depth int) connectors.Address {
		queue := missing()
		define(queue.String(), depth)
		return queue
	}
	return connectortest.Harness{
		Reserves: true,
		Settings: valid, Env: connectors.Env{Bridge: bridge},
		Missing: missing, Bounded: bounded, Queue: func() connectors.Address { return bounded(ample) },
		WrongLogin: func(password string) connectors.Settings {
			s.Password = connectors.Secret(password)
			return validated(t, s)
		},
		Lacks: connectortest.Lacks{
			Creation:          "queues are the administrator's to define",
			PartialSettlement: "a unit of work is committed whole",
		},
	}
}

// realSettings reads ibmmq://user:password@host:port/QMGR?channel=NAME&library=PATH.
func realSettings(t *testing.T, location string) settings {
	u, err := url.Parse(location)
	if err != nil {
		t.Fatal("QBRIDGE_TEST_IBMMQ is not a URL")
	}
	password, _ := u.User.Password()
	return settings{
		QueueManager: strings.TrimPrefix(u.Path, "/"), Hosts: []string{u.Host}, Channel: u.Query().Get("channel"),
		Login:   connectors.Login{User: u.User.Username(), Password: connectors.Secret(password)},
		Library: connectors.Path(u.Query().Get("library")),
	}
}

// defineReal feeds MQSC to the command in QBRIDGE_TEST_IBMMQ_MQSC, and deletes the
// queue when the test ends.
func defineReal(t *testing.T, name string, depth int) {
	command := strings.Fields(os.Getenv("QBRIDGE_TEST_IBMMQ_MQSC"))
	if len(command) == 0 {
		t.Fatal(`set QBRIDGE_TEST_IBMMQ_MQSC to a command that runs MQSC, such as "runmqsc QM1"`)
	}
	run := func(script string) {
		runmqsc := exec.Command(command[0], command[1:]...) //nolint:noctx // it also runs after the test's context has ended
		runmqsc.Stdin = strings.NewReader(script + "\n")
		if output, err := runmqsc.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", script, err, output)
		}
	}
	run(fmt.Sprintf("DEFINE QLOCAL('%s') MAXDEPTH(%d) SHARE", name, depth))
	t.Cleanup(func() { run(fmt.Sprintf("DELETE QLOCAL('%s') PURGE", name)) })
}
