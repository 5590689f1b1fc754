package testbroker

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
)

func TestNATSKeepsItsStoreAcrossARestart(t *testing.T) {
	for name, start := range map[string]func(TB, ...string) *NATS{"in process": StartNATS, "child": StartNATSProcess} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := start(t, "jetstream.sync_interval: always", "max_payload: 4096")
			_, js := n.Connect()
			_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S"})
			must(t, err, "create a stream")
			n.Stop()
			if accepts(n.Addr) == nil {
				t.Fatal("still listening after Stop")
			}
			n.Start()
			conn, js := n.Connect()
			_, err = js.Stream(t.Context(), "S")
			must(t, err, "find the stream")
			if got := conn.MaxPayload(); got != 4096 {
				t.Errorf("max_payload = %d, want 4096", got)
			}
		})
	}
}

func TestClusterReplacesAKilledLeader(t *testing.T) {
	t.Parallel()
	c := StartNATSCluster(t)
	_, js := c.Connect()
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Replicas: 3})
	must(t, err, "create a stream")
	first := c.Leader("S")
	first.Kill()
	if c.Leader("S") == first {
		t.Error("the killed node still leads")
	}
}

func TestProxyCutsAndHeals(t *testing.T) {
	t.Parallel()
	n := StartNATS(t)
	p := NewProxy(t, n.Addr)
	conn, _ := connectNATS(t, p.URL(n.URL), nil)
	p.BlackHole()
	if err := conn.FlushTimeout(nats.DefaultTimeout / 10); !errors.Is(err, nats.ErrTimeout) {
		t.Fatalf("through a black hole: %v, want a timeout", err)
	}
	p.Heal()
	p.Cut()
	Eventually(t, conn.Flush)
}

func TestVHostOverTLS(t *testing.T) {
	t.Parallel()
	v := NewVHost(t)
	v.Declare("q", nil)
	v.Publish("q", amqp.Publishing{Body: []byte("one")}, amqp.Publishing{Body: []byte("two")})
	if got := string(v.Take("q", 1)[0].Body); got != "one" {
		t.Errorf("took %q, want one", got)
	}
	conn, err := amqp.DialTLS_ExternalAuth(v.TLSURL, v.Certs.ClientTLS(t))
	must(t, err, "log in with a certificate")
	hangUp(conn)
}

func TestNothingOutlivesAKilledTest(t *testing.T) {
	const victimEnv = "QBRIDGE_TESTBROKER_VICTIM"
	if os.Getenv(victimEnv) != "" {
		n := StartNATSProcess(t)
		fmt.Println(n.Addr, n.dir)
		_, _ = bufio.NewReader(os.Stdin).ReadByte()
		return
	}
	t.Parallel()
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), victimEnv+"=1")
	out, err := victim.StdoutPipe()
	must(t, err, "open a pipe")
	startTethered(t, victim)
	var addr, dir string
	_, err = fmt.Fscan(out, &addr, &dir)
	must(t, err, "hear from the victim")
	must(t, accepts(addr), "reach its broker")

	_ = victim.Process.Kill()
	_ = victim.Wait()
	Eventually(t, func() error {
		if accepts(addr) == nil || exists(dir) {
			return errors.New("the broker or its directory is still there")
		}
		return nil
	})
}
