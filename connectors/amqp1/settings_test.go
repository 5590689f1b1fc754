package amqp1

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/qbridge/qbridge/connectors"
)

func TestMistakesInSettings(t *testing.T) {
	good := urls("amqp://host")
	for want, s := range map[string]*settings{
		"url url is missing":              {},
		"url the URL must begin":          {URLs: urls("http://me:hunter2@host")},
		"url the URL has no host":         {URLs: urls("amqp://me:hunter2@")},
		"url this is not a valid URL":     {URLs: urls("amqp://me:hunter2#@host")},
		"url this is not a valid URL: pe": {URLs: urls("amqp://me:12/hunter2@host")},
		"url the URL takes nothing":       {URLs: urls("amqp://host?password=hunter2")},
		"url the URL's port":              {URLs: urls("amqp://host:70000")},
		"tls tls has no effect":           {URLs: good, TLS: &connectors.TLS{CAFile: "ca.pem"}},
		"user a login with a password":    {URLs: good, Login: connectors.Login{Password: "hunter2"}},
		"sasl sasl: external needs":       {URLs: good, SASL: saslExternal},
		"sasl sasl must be":               {URLs: good, SASL: "kerberos"},
		"capabilities a capability is":    {URLs: good, Capabilities: []string{""}},
		"dead_letter the address must be": {URLs: good, DeadLetter: "a\nb"},
	} {
		problems := s.Validate()
		if text := fmt.Sprint(problems); len(problems) != 1 || !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("got %v, want only %q", problems, want)
		}
	}
}

func TestDefaults(t *testing.T) {
	certificate := &connectors.TLS{CertFile: "me.pem", KeyFile: "me.key"}
	for want, s := range map[string]*settings{
		"host:5672 host anonymous":       {URLs: urls("amqp://host/")},
		"[::1]:1 vhost:a/b plain":        {URLs: urls("amqp://me@[::1]:1/a%2Fb")},
		"host:5671 other external":       {URLs: urls("amqps://host/x"), TLS: certificate, Hostname: "other"},
		"bus.test:5671 bus.test plain":   {URLs: urls("amqps://bus.test"), TLS: certificate, Login: connectors.Login{User: "me"}},
		"bus.test:5672 bus.test none":    {URLs: urls("amqp://bus.test"), SASL: "None"},
		"bus.test:5672 vhost:shop plain": {URLs: urls("amqp://me:secret@bus.test/shop")},
	} {
		server := validated(t, s).servers[0]
		if got := fmt.Sprint(server.Host, " ", s.hostname(server), " ", s.mechanism(server)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFormsOfOneQueueShareAKey(t *testing.T) {
	s := &settings{}
	for _, form := range []string{"a b", "queue://a b", "/queues/a%20b"} {
		if key := addressOn(t, s, connectors.UseHome, form).Key(); key != "a b" {
			t.Errorf("%q has the key %q", form, key)
		}
	}
	if topic := (&address{Address: "a b", Capabilities: []string{"topic"}}); topic.Key() == "a b" {
		t.Error("a topic has the key of a queue")
	}
}

func TestOwnQueues(t *testing.T) {
	own := connectors.BridgeQueuesOf((&settings{DeadLetter: "DLQ"}), connectors.BridgeQueueNames{Dead: "q.dead", Connector: "q.connector", Replies: "q.replies"})
	if own.Dead.String() != "DLQ" || own.Dead.Traits().Optional || !own.Replies.Traits().Optional || !own.ConnectorQueues[0].Traits().Optional {
		t.Errorf("got %+v, want DLQ to be required and the others optional", own)
	}
}

func TestCallersShareAnAttemptToConnect(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	var attempts atomic.Int32
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			attempts.Add(1)
			_, _ = conn.Read(make([]byte, frameHeaderSize))
			_, _ = conn.Write([]byte("HTTP/1.1 400 Bad Request\r\n\r\n"))
			_ = conn.Close()
		}
	}()
	c := connect(t, "amqp://"+listener.Addr().String())
	queue, results := c.home("orders"), make([]error, 1000)
	var callers sync.WaitGroup
	for i := range results {
		callers.Go(func() { results[i] = c.inspect(queue) })
	}
	callers.Wait()
	for _, err := range results {
		wantError(t, err, nil, `"HTTP/1.1", which is not AMQP 1.0`)
	}
	if n := attempts.Load(); n > 100 {
		t.Errorf("1000 callers made %d attempts", n)
	}
}
