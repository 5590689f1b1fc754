package amqp1

import (
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

func TestLogins(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("orders", nil)
	withoutLogin := func(text string) []connectors.URL {
		u, err := url.Parse(text)
		check(t, err)
		u.User = nil
		return urls(u.String())
	}
	try := func(s *settings) error {
		c := open(t, s)
		return c.inspect(c.home("orders"))
	}
	certs := vhost.Certs
	stranger := &connectors.TLS{CAFile: connectors.Path(testbroker.NewCerts(t).CA)}
	mutual := &connectors.TLS{CAFile: connectors.Path(certs.CA), CertFile: connectors.Path(certs.ClientCert), KeyFile: connectors.Path(certs.ClientKey)}

	check(t, try(&settings{URLs: withoutLogin(vhost.URL)}))
	check(t, try(&settings{URLs: urls(vhost.TLSURL), TLS: mutual}))
	check(t, try(&settings{URLs: withoutLogin(vhost.TLSURL), TLS: mutual, SASL: saslExternal}))
	check(t, try(&settings{URLs: urls("amqp://"+testbroker.FreeAddr(t), vhost.URL)}))
	check(t, try(&settings{URLs: urls("amqp://" + hostOf(t, vhost.URL)), Hostname: "vhost:" + vhost.Name}))

	wantError(t, try(&settings{URLs: urls(vhost.TLSURL), TLS: stranger}), nil, "unknown authority")
	wantError(t, try(&settings{URLs: urls(strings.Replace(vhost.TLSURL, "amqps", "amqp", 1))}), nil, "connecting to")
	wantError(t, try(&settings{URLs: urls(vhost.URL), Hostname: "vhost:absent"}), nil, `check the virtual host "vhost:absent"`)

	t.Run("the password file is read at each connection", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "password")
		check(t, os.WriteFile(file, []byte("stale\n"), 0o600))
		c := open(t, &settings{URLs: withoutLogin(vhost.URL), Login: connectors.Login{User: "guest", PasswordFile: connectors.Path(file)}})
		wantError(t, c.inspect(c.home("orders")), connectors.ErrDenied, `refused the PLAIN login as "guest"`)
		check(t, os.WriteFile(file, []byte("guest\n"), 0o600))
		testbroker.Eventually(t, func() error { return c.inspect(c.home("orders")) })
	})
}

func TestLeastRights(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("orders", nil)
	vhost.Declare("secret", nil)
	c := connect(t, vhost.NewUser("^$", `^amq\.default$`, "^orders$"))
	check(t, c.send("orders", &message.Message{}))
	c.take("orders", 1)
	wantError(t, c.inspect(c.standIn("secret")), connectors.ErrDenied, "secret")

	_, _, err := c.OpenTemporary(c.ctx)
	wantError(t, err, connectors.ErrDenied, "configure")
	c = connect(t, vhost.NewUser(`^amq\.dyn-`, "^$", `^amq\.dyn-`))
	_, _, err = c.OpenTemporary(c.ctx)
	check(t, err)
	wantError(t, c.send("orders", &message.Message{}), connectors.ErrDenied, "orders")
}

func TestUser(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("orders", nil)
	c := connect(t, vhost.URL)
	sink := c.sink()
	send := func(user string, trust bool) error {
		m := &message.Message{Properties: message.Properties{User: user}}
		return connectors.SendOne(c.ctx, sink, connectors.Outgoing{To: c.home("orders"), Message: m, TrustUser: trust})
	}
	check(t, send("alice", false))
	check(t, send("guest", true))
	got := vhost.Take("orders", 2)
	if got[0].UserId != "" || got[0].Headers["User-Id"] != "alice" || got[1].UserId != "guest" || len(got[1].Headers) > 0 {
		t.Errorf("got the users %q and %q, with the headers %v and %v", got[0].UserId, got[1].UserId, got[0].Headers, got[1].Headers)
	}
	wantError(t, send("alice", true), connectors.ErrDenied, "alice")
}

func TestPlainNamesAreQueuesThatExist(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	const name = "a b/c+d%e é"
	vhost.Declare(name, nil)
	c := connect(t, vhost.URL)
	check(t, c.send(name, &message.Message{Body: []byte("x")}))
	c.take(name, 1)
	wantError(t, c.send("absent", &message.Message{}), connectors.ErrNoQueue, "absent")
	wantError(t, c.send("/exchanges/amq.direct/unbound", &message.Message{}), connectors.ErrNoQueue, "reached no queue")
}

func TestDeletedQueue(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("orders", nil)
	c := connect(t, vhost.URL)
	source, err := c.OpenSource(c.ctx, c.standIn("orders"), connectors.SourceOptions{})
	check(t, err)
	sink, out := c.sink(), connectors.Outgoing{To: c.home("orders"), Message: &message.Message{}}
	demand := connectors.Demand{Messages: 1, Window: 10, WindowBytes: 1 << 20}
	check(t, connectors.SendOne(c.ctx, sink, out))
	_, err = source.Receive(c.ctx, demand)
	check(t, err)

	vhost.Delete("orders")
	_, err = source.Receive(c.ctx, demand)
	wantError(t, err, connectors.ErrNoQueue, "reading orders")
	wantError(t, connectors.SendOne(c.ctx, sink, out), connectors.ErrNoQueue, "sending to orders")

	vhost.Declare("orders", nil)
	check(t, connectors.Probe(c.ctx, sink, out.To))
	check(t, connectors.SendOne(c.ctx, sink, out))
}

func TestTooLargeIsRejectedAlone(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("orders", nil)
	c := connect(t, vhost.URL)
	small := connectors.Outgoing{To: c.home("orders"), Message: &message.Message{}}
	large := connectors.Outgoing{To: small.To, Message: &message.Message{Body: make([]byte, message.MaxSize)}}
	results := c.sink().Send(c.ctx, []connectors.Outgoing{small, large, small}).Wait(c.ctx)
	check(t, errors.Join(results[0], results[2]))
	wantError(t, results[1], connectors.ErrTooLarge, "at most")

	limit, err := c.SizeLimit(c.ctx, small.To)
	check(t, err)
	large.Message.Body, large.WaitIfTooLarge = large.Message.Body[:limit.Bytes], true
	results = c.sink().Send(c.ctx, []connectors.Outgoing{small, large, small}).Wait(c.ctx)
	check(t, results[0])
	wantError(t, results[1], connectors.ErrAwaitsLimit, "at most")
	wantError(t, results[2], connectors.ErrBehind, "earlier")
}

func TestUndecodableMessageBlocksNothing(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("orders", nil)
	c := connect(t, vhost.URL)
	var deep any
	for range message.MaxDepth + 1 {
		deep = []any{deep}
	}
	bad := &amqp.Message{ApplicationProperties: map[string]any{"deep": deep}, Value: "bad"}
	l, err := c.writers.openSender(c.ctx, c.home("orders").(*address))
	check(t, err)
	for _, m := range []*amqp.Message{amqp.NewMessage([]byte("1")), bad, amqp.NewMessage([]byte("2"))} {
		check(t, l.sender.Send(c.ctx, m, nil))
	}

	got := c.take("orders", 3)
	check(t, errors.Join(got[0].Fault, got[2].Fault))
	wantError(t, got[1].Fault, nil, `application property "deep": it nests more than 32`)
	var kept amqp.Message
	if check(t, kept.UnmarshalBinary(got[1].Message.Body)); kept.Value != "bad" || kept.ApplicationProperties["deep"] == nil {
		t.Errorf("the faulty delivery's body holds %+v, want the whole message", kept)
	}
}

func TestCreditFollowsTheWindow(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	c := connect(t, vhost.URL)
	for queue, demand := range map[string]connectors.Demand{
		"by-count": {Messages: 1, Window: 5, WindowBytes: 1 << 20},
		"by-bytes": {Messages: 1, Window: 100, WindowBytes: 5500},
	} {
		vhost.Declare(queue, nil)
		for range 4 {
			m := amqp091.Publishing{Body: make([]byte, 1000)}
			vhost.Publish(queue, m, m, m, m, m)
		}
		opened, err := c.OpenSource(c.ctx, c.standIn(queue), connectors.SourceOptions{})
		check(t, err)
		for range 5 {
			_, err = opened.Receive(c.ctx, demand)
			check(t, err)
		}
		// By the answer to a drain, all credit has had its effect. The source may be making one of its own.
		testbroker.Eventually(t, func() error { return opened.(*source).link.receiver.DrainCredit(c.ctx, nil) })
		if ready := vhost.Inspect(queue).Messages; ready != 15 {
			t.Errorf("%s: the broker has %d of 20 messages left, want 15", queue, ready)
		}
	}
}

// RabbitMQ allows 64 sessions on a connection.
func TestManyLinksShareFewConnections(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("orders", nil)
	c := connect(t, vhost.URL)
	var opening sync.WaitGroup
	for range 90 {
		opening.Go(func() {
			if _, err := c.OpenSource(c.ctx, c.standIn("orders"), connectors.SourceOptions{Application: true}); err != nil {
				t.Error(err)
			}
			if err := c.inspect(c.standIn("absent")); !errors.Is(err, connectors.ErrNoQueue) {
				t.Errorf("got %v, want ErrNoQueue", err)
			}
		})
	}
	opening.Wait()
	if n := len(c.readers.connections); n > 180/sessionsPerConnection+1 || vhost.Inspect("orders").Consumers != 90 {
		t.Errorf("%d connections have %d consumers, want a few with 90", n, vhost.Inspect("orders").Consumers)
	}
}

func TestRepliesToManyAddressesKeepFewLinks(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("all", nil)
	check(t, vhost.Channel().QueueBind("all", "", "amq.fanout", false, nil))
	c := connect(t, vhost.URL)
	replies := c.sink()
	for n := range maxTargets + 20 {
		to := c.home("/exchanges/amq.fanout/" + strconv.Itoa(n))
		check(t, connectors.SendOne(c.ctx, replies, connectors.Outgoing{To: to, Message: &message.Message{}}))
	}
	if n := len(replies.(*sink).targets); n != maxTargets {
		t.Errorf("the sink has %d links, want %d", n, maxTargets)
	}
	vhost.Take("all", maxTargets+20)
}

func TestTemporaryQueueGoesWithItsSource(t *testing.T) {
	t.Parallel()
	c := connect(t, testbroker.NewVHost(t).URL)
	source, replyTo, err := c.OpenTemporary(c.ctx)
	check(t, err)
	reply, err := connectors.ReplyAddress(c.settings, replyTo)
	if check(t, err); !reply.Traits().Temporary {
		t.Errorf("%s is not taken for temporary", reply)
	}
	check(t, c.inspect(reply))
	check(t, source.Close(c.ctx))
	testbroker.Eventually(t, func() error {
		if err := c.inspect(reply); !errors.Is(err, connectors.ErrNoQueue) {
			return errors.Join(errors.New("the queue is still there"), err)
		}
		return nil
	})
}
