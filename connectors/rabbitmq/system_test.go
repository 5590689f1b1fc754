package rabbitmq

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestTLS(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	files := connectors.TLS{CAFile: connectors.Path(v.Certs.CA), CertFile: connectors.Path(v.Certs.ClientCert), KeyFile: connectors.Path(v.Certs.ClientKey)}
	for _, url := range []string{v.TLSURL, "amqps://" + v.TLSAddr + "/" + v.Name, "amqp://" + v.TLSAddr + "/" + v.Name} {
		c := open(t, &settings{URL: urls(url), TLS: &files})
		queue := c.queue(classic)
		c.send(numbered(queue, 1, 3, 300<<10)...)
		c.expect(c.source(queue), 1, 3, ample)
	}

	files.CAFile = connectors.Path(testbroker.NewCerts(t).CA)
	c := open(t, &settings{URL: urls(v.TLSURL), TLS: &files})
	_, err := c.lookUp(c.ctx, "any")
	wantError(t, err, nil, "unknown authority")
}

func TestLoginFailuresSayWhy(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	for url, fragment := range map[string]string{
		v.URL + "-missing": "-missing not found",
		strings.Replace(v.URL, "amqp://", "amqp://no", 1): "refused the login",
	} {
		c := open(t, &settings{URL: urls(url)})
		_, err := c.lookUp(c.ctx, "any")
		wantError(t, err, connectors.ErrDenied, fragment)
	}
}

func TestAWrongPortIsNamed(t *testing.T) {
	t.Parallel()
	c := open(t, &settings{URL: urls("amqp://" + testbroker.StartNATS(t).Addr)})
	_, err := c.lookUp(c.ctx, "any")
	wantError(t, err, nil, "does not speak AMQP")
}

func TestMissingHeartbeatsEndAConnection(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	proxy := testbroker.NewProxy(t, v.Addr)
	c := open(t, &settings{URL: urls(proxy.URL(v.URL) + "?heartbeat=2")})
	s := c.source(c.queue(classic))
	proxy.Mute()
	_, err := s.Receive(c.ctx, ample)
	wantError(t, err, nil, "no heartbeat")
}

func TestAnotherNodeTakesOver(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	first, second := testbroker.NewProxy(t, v.Addr), testbroker.NewProxy(t, v.Addr)
	c := open(t, &settings{URL: urls(first.URL(v.URL), second.URL(v.URL))})
	queue := c.queue(classic)
	first.Down()
	testbroker.Eventually(t, func() error { return connectors.Probe(c.ctx, c.sink(), queue) })
}

func TestThePasswordFileIsReadAtEachConnection(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	file := filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(file, []byte("stale\n"), 0o600))
	c := open(t, &settings{URL: urls(v.URL), Login: connectors.Login{PasswordFile: connectors.Path(file)}})
	events := resolved(t, &topic{Exchange: "amq.topic"})
	wantError(t, connectors.Probe(c.ctx, c.sink(), events), connectors.ErrDenied, "login")
	must(t, os.WriteFile(file, []byte(c.settings.nodes[0].Password+"\n"), 0o600))
	testbroker.Eventually(t, func() error { return connectors.Probe(c.ctx, c.sink(), events) })
}

func TestChannelsShareConnections(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c := open(t, &settings{URL: urls(v.URL + "?channel_max=10")})
	queue := c.queue(classic)
	opened := make(chan error)
	for range 25 {
		go func() {
			_, err := c.OpenSource(c.ctx, queue, connectors.SourceOptions{Application: true})
			opened <- err
		}()
	}
	for range 25 {
		must(t, <-opened)
	}
	if n := len(c.reading.conns); n != 3 {
		t.Errorf("25 channels took %d connections of 10", n)
	}
}

func TestMissingRightsAreNamed(t *testing.T) {
	t.Parallel()
	v, admin := connect(t)
	queue := admin.queue(classic)
	c := open(t, &settings{URL: urls(v.NewUser("^$", "^$", "^$"))})
	s := c.sink()
	wantError(t, connectors.Probe(c.ctx, s, queue), connectors.ErrDenied, "amq.default")
	wantError(t, c.try(s, text(queue, "1"))[0], connectors.ErrDenied, "amq.default")
	_, err := c.OpenSource(c.ctx, queue, connectors.SourceOptions{})
	wantError(t, err, connectors.ErrDenied, queue.Queue)
	_, err = connectors.Inspect(c.ctx, c, queue)
	wantError(t, err, connectors.ErrDenied, queue.Queue)
}

func TestLeastRights(t *testing.T) {
	t.Parallel()
	v, admin := connect(t)
	from, to := admin.queue(quorum), admin.queue(classic)
	admin.send(numbered(from, 1, 5, 0)...)
	c := open(t, &settings{URL: urls(v.NewUser("^$", `^amq\.default$`, "^"+from.Queue+"$"))})
	c.provision(from)
	c.expect(c.source(from), 1, 5, ample)
	must(t, connectors.Probe(c.ctx, c.sink(), to))
	c.send(text(to, "1"))
	_, err := connectors.Provision(c.ctx, c, resolved(t, &address{}), connectors.ProvisionOptions{})
	wantError(t, err, connectors.ErrNoQueue, "ACCESS_REFUSED")
}

func TestProvisionInMemory(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	for kind, wantDurable := range map[string]bool{"": false, quorum: true} {
		queue := resolved(t, &address{QueueType: kind})
		_, err := connectors.Provision(c.ctx, c, queue, connectors.ProvisionOptions{Memory: true})
		must(t, err)
		var q queueFacts
		v.API(http.MethodGet, "queues/{vhost}/"+queue.Queue, "", &q)
		if q.Durable != wantDurable {
			t.Errorf("the %q queue has durable = %v", kind, q.Durable)
		}
	}
}
