package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// need is a line of "retire --json".
type need struct{ Queue, Problem string }

// wantNeeds takes, by queue, a fragment of each problem that there must be, and allows no other.
func wantNeeds(r commandResult, want ...need) {
	r.t.Helper()
	got := jsonLines[need](r.want(1))
	for _, w := range want {
		i := slices.IndexFunc(got, func(n need) bool { return n.Queue == w.Queue && strings.Contains(n.Problem, w.Problem) })
		if i < 0 {
			r.t.Fatalf("nothing says %q of %q:\n%s", w.Problem, w.Queue, r.stdout)
		}
		got = slices.Delete(got, i, i+1)
	}
	if len(got) > 0 {
		r.t.Fatalf("it also says %v", got)
	}
}

// eventually repeats a command until it succeeds.
func (s *site) eventually(args ...string) (result commandResult) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error {
		if result = s.run(args...); result.code != 0 {
			return fmt.Errorf("qbridge %q: %s%s", args, result.stdout, result.stderr)
		}
		return nil
	})
	return result
}

// awaitRefusal repeats a command that must fail, until a broker's statistics let it name something.
func (s *site) awaitRefusal(fragment string, args ...string) (result commandResult) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error {
		if result = s.run(args...).want(1); !strings.Contains(result.stdout, fragment) {
			return fmt.Errorf("qbridge %q does not name %s: %s", args, fragment, result.stdout)
		}
		return nil
	})
	return result
}

func namedConnection(t *testing.T, v *testbroker.VHost, name string) (*amqp.Connection, *amqp.Channel) {
	t.Helper()
	conn, err := amqp.DialConfig(v.URL, amqp.Config{Properties: amqp.Table{"connection_name": name}})
	noError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	noError(t, err)
	return conn, ch
}

// repeat calls work every few milliseconds, until stop is called or the test ends.
func repeat(t *testing.T, work func()) (stop func()) {
	quit, done := make(chan struct{}, 2), make(chan struct{})
	go func() {
		defer close(done)
		for len(quit) == 0 {
			work()
			time.Sleep(20 * time.Millisecond)
		}
	}()
	stop = func() { quit <- struct{}{}; <-done }
	t.Cleanup(stop)
	return stop
}

func namesOn(v *testbroker.VHost, collection string) (names []string) {
	var items []struct{ Name string }
	v.API(http.MethodGet, collection+"/{vhost}", "", &items)
	for _, item := range items {
		names = append(names, item.Name)
	}
	slices.Sort(names)
	return names
}

const twoBrokers = `
systems:
  legacy: {kind: rabbitmq, url: %q, management_url: %q}
  cloud: {kind: nats, url: %q}
`

func TestRetireListsAllThatNeedsRabbitMQ(t *testing.T) {
	t.Parallel()
	v, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	conn, js := server.Connect()
	s := newSite(t, twoBrokers+`queues:
  stays: {home: legacy}
  orders: {home: cloud, foreign_in: [legacy]}
  paused: {home: cloud, foreign_in: [legacy]}
  polled: {home: cloud, foreign_in: [legacy]}
  rpc: {home: cloud, foreign_in: [legacy]}
`, v.URL, v.ManagementURL, server.URL)
	s.mustRun("provision")
	v.Declare("orders.retry", amqp.Table{"x-message-ttl": 3600000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders"})
	v.Declare("forgotten", amqp.Table{"x-queue-type": "quorum"})
	for _, queue := range []string{"read", "taken", "empty", "answered", "unanswered", "qbridge.holding.gone"} {
		v.Declare(queue, nil)
	}
	for _, queue := range []string{"orders.retry", "forgotten", "taken", "polled", "qbridge.holding.gone"} {
		sendRabbitNumbers(v, queue, 1, 1)
	}
	_, worker := namedConnection(t, v, "old-worker")
	_, err := worker.Consume("read", "", false, false, false, false, nil)
	noError(t, err)
	for _, queue := range []string{"taken", "polled"} {
		_, _, err = worker.Get(queue, false)
		noError(t, err)
	}
	exclusive, err := worker.QueueDeclare("", false, true, true, false, nil)
	noError(t, err)

	s.start()
	s.awaitRunning()
	s.mustRun("pause", "paused")
	sendRabbitNumbers(v, "paused", 1, 2)
	v.Publish("qbridge.connector", amqp.Publishing{Body: []byte("for nobody")})
	testbroker.Eventually(t, func() error { return s.haveDeadLetters(1) })
	v.Publish("rpc", amqp.Publishing{ReplyTo: "answered"}, amqp.Publishing{ReplyTo: "unanswered"}, amqp.Publishing{ReplyTo: "gone"})
	noError(t, conn.Publish(storedOn(t, js, "rpc", 3)[0].Header.Get("Reply-To"), nil))
	v.Take("answered", 1)

	before := s.readFile("qbridge.yaml")
	wantNeeds(s.run("retire", "legacy", "--quiet-for", "0", "--json"),
		need{"stays", "its home is on legacy"},
		need{"paused", "holds 2 messages"},
		need{"polled", "taken and not acknowledged"},
		need{"qbridge.connector", "1 dead letter"},
		need{"orders.retry", "a delay queue on legacy with 1 message for orders"},
		need{"forgotten", "outside the catalog, and holds 1 message"},
		need{"taken", "holds 1 message"},
		need{"read", "1 consumer"},
		need{exclusive.Name, "keeps this queue to itself"},
		need{"qbridge.holding.gone", "the bridge has left 1 message"},
		need{"unanswered", "1 request with no reply yet"},
	)
	wantNeeds(s.run("queue", "remove", "orders", "--quiet-for", "0", "--json"), need{"orders.retry", "a delay queue"})
	if s.readFile("qbridge.yaml") != before {
		t.Error("the file has changed")
	}
}

func TestRetireTakesRabbitMQOutOfUse(t *testing.T) {
	t.Parallel()
	v, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	conn, js := server.Connect()
	link := testbroker.NewProxy(t, v.Addr)
	s := newSite(t, twoBrokers+`include: [shop.yaml]
topics:
  news: {addresses: {legacy: amq.topic, cloud: "news.>"}}
`, link.URL(v.URL), v.ManagementURL, server.URL)
	s.writeFile("shop.yaml", "queues:\n  orders: # ours\n    home: cloud\n    foreign_in: [legacy]\n    addresses: {legacy: {queue_type: quorum}}\n"+
		"  log: {home: cloud, foreign_in: [legacy], addresses: {legacy: {start: all}}}\n")
	v.Declare("log", amqp.Table{"x-queue-type": "stream"})
	sendRabbitNumbers(v, "log", 1, 2)
	s.mustRun("provision")
	v.Declare("qbridge.holding.orders", amqp.Table{"x-queue-type": "quorum"})
	bridge := s.start()
	s.awaitRunning()
	sendRabbitNumbers(v, "orders", 1, 3)
	s.awaitSettled("orders", 3, 0)
	s.awaitSettled("log", 2, 0)
	// Each of these comes back through the bridge's subscription on RabbitMQ, and is no reason to keep that.
	repeat(t, func() { _ = conn.Publish("news.today", nil) })

	s.eventually("retire", "legacy", "--quiet-for", "1s", "--dry-run").want(0, "+retired: [legacy]", "would delete queue qbridge.dead on legacy")
	if got := namesOn(v, "policies"); len(got) != 1 && strings.HasPrefix(v.Version(), "4") {
		t.Fatalf("after a dry run the policies are %v", got)
	}
	s.run("retire", "legacy", "--quiet-for", "1s").want(0, "legacy is retired")
	if got, want := s.readFile("shop.yaml"), "queues:\n  orders: # ours\n    home: cloud\n    foreign_in: []\n  log: {home: cloud, foreign_in: []}\n"; got != want {
		t.Errorf("the included file is:\n%s", got)
	}
	stream, err := js.Stream(t.Context(), "news_all")
	noError(t, err)
	if n := stream.CachedInfo().State.Consumers; n != 0 {
		t.Errorf("the topic's stream still has %d consumers", n)
	}

	v.Delete("log")
	sendRabbitNumbers(v, "orders", 4, 4)
	wantNeeds(s.run("retire", "legacy", "--quiet-for", "0", "--json"), need{"orders", "holds 1 message"})
	if got := slices.Concat(namesOn(v, "queues"), namesOn(v, "policies")); !slices.Equal(got, []string{"orders"}) {
		t.Errorf("RabbitMQ still has %v", got)
	}

	link.Down()
	bridge.restart()
	s.run("check", "--connect").want(0)
	s.awaitRunning()
	s.run("move", "orders", "--to", "legacy").want(2, "legacy is retired")
}

func TestQueueRemoveNamesALiveProducer(t *testing.T) {
	t.Parallel()
	v, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	s := newSite(t, twoBrokers+"collections: {shop: {home: cloud, foreign_in: [legacy]}}\nqueues: {shop/orders: , shop/mail: }\n", v.URL, v.ManagementURL, server.URL)
	s.mustRun("provision")
	s.start()
	s.awaitRunning()
	_, producer := namedConnection(t, v, "checkout")
	stop := repeat(t, func() { _ = producer.Publish("", "shop.orders", false, false, amqp.Publishing{}) })
	s.awaitPipe("shop/orders", func(p pipeStatus) bool { return p.Delivered > 0 })
	s.awaitRefusal("checkout", "queue", "remove", "shop/orders").want(1, "had a message at", "Nothing was removed")
	stop()
	s.eventually("queue", "remove", "--collection", "shop", "--quiet-for", "1s").want(0, "removed shop/orders, shop/mail")
}

func TestTimeThatNobodyWatchedIsNotQuiet(t *testing.T) {
	t.Parallel()
	v, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	const queues = "queues: {orders: {home: cloud, foreign_in: [legacy]}, idle: {home: cloud, foreign_in: [legacy]}}\n"
	s := newSite(t, twoBrokers+queues, v.URL, "", server.URL)
	s.mustRun("provision")
	remove := func(quietFor time.Duration) commandResult {
		return s.run("queue", "remove", "orders", "--dry-run", "--json", "--quiet-for", quietFor.String())
	}
	wantNeeds(remove(time.Second), need{"orders", "nothing shows"})

	bridge := s.start()
	sendRabbitNumbers(v, "orders", 1, 1)
	s.awaitSettled("orders", 1, 0)
	bridge.restart()
	s.awaitRunning()
	wantNeeds(remove(time.Hour), need{"orders", "had a message at"})
	s.run("retire", "legacy", "--quiet-for", "0").want(1, "management_url")

	bridge.kill()
	crashed := time.Now()
	s.start()
	s.awaitRunning()
	_, since, _ := strings.Cut(s.run("queue", "remove", "idle").want(1, "quiet only since").stdout, "quiet only since ")
	if at, err := time.Parse(time.RFC3339, since[:len("2006-01-02T15:04:05Z")]); err != nil || at.Before(crashed) {
		t.Errorf("after a crash at %v it is quiet since %s", crashed, since)
	}
	s.eventually("queue", "remove", "orders", "--dry-run", "--quiet-for", "1s")
}

func TestTheBrokerVouchesForTheTimeThatNobodyWatched(t *testing.T) {
	t.Parallel()
	v, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	s := newSite(t, twoBrokers+"queues: {used: {home: cloud, foreign_in: [legacy]}, idle: {home: cloud, foreign_in: [legacy]}}\n", v.URL, v.ManagementURL, server.URL)
	s.mustRun("provision")
	_, application := namedConnection(t, v, "unseen")
	noError(t, application.Publish("", "used", false, false, amqp.Publishing{}))
	v.Take("used", 1)
	s.awaitRefusal("used on legacy had a message within 1h, and the publishers on legacy are unseen", "retire", "legacy")
	s.eventually("retire", "legacy", "--quiet-for", "1s")
}

func TestRetireWaitsForABridgeThatItCannotAsk(t *testing.T) {
	t.Parallel()
	v, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	s := newSite(t, twoBrokers+"http: off\nqueues: {orders: {home: cloud, foreign_in: [legacy]}}\n", v.URL, v.ManagementURL, server.URL)
	s.mustRun("provision")
	s.background("run").awaitLog("pipe running", 5) // the queue's, and two of its own on each system
	s.eventually("retire", "legacy", "--quiet-for", "0")
	if got := namesOn(v, "queues"); !slices.Equal(got, []string{"orders"}) || v.Inspect("orders").Consumers > 0 {
		t.Errorf("RabbitMQ still has %v, or a reader", got)
	}
}

func TestRetireCountsWhatItCannotSee(t *testing.T) {
	t.Parallel()
	v, other, server := testbroker.NewVHost(t), testbroker.NewVHost(t), testbroker.StartNATS(t)
	elsewhere := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, v.ManagementURL+strings.Replace(r.RequestURI, v.Name, other.Name, 1), http.StatusFound)
	})
	const text = twoBrokers + "  windows: {kind: msmq, url: %q}\nqueues: {orders: {home: cloud, foreign_in: [legacy]}}\n"
	s := newSite(t, text, v.URL, elsewhere, server.URL, elsewhere)
	v.Declare("orders", nil)
	s.run("retire", "legacy", "--quiet-for", "0").want(1, "the same broker")
	s.run("retire", "windows", "--quiet-for", "0").want(1, "kind msmq cannot list its queues")
	s.configure(text, "amqp://"+testbroker.FreeAddr(t), v.ManagementURL, server.URL, elsewhere)
	s.run("retire", "legacy", "--quiet-for", "0").want(1, "legacy cannot be asked")
}

func TestStatisticsThatStandStillProveNoQuiet(t *testing.T) {
	t.Parallel()
	v, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	stale := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/api/nodes" {
			fmt.Fprint(w, `[{"name": "rabbit", "running": true, "uptime": 86400000}]`)
		} else {
			http.Redirect(w, r, v.ManagementURL+r.RequestURI, http.StatusFound)
		}
	})
	s := newSite(t, twoBrokers+"queues: {orders: {home: cloud, foreign_in: [legacy]}}\n", v.URL, stale, server.URL)
	v.Declare("orders", nil)
	wantNeeds(s.run("retire", "legacy", "--json"), need{"orders", "statistics have stood still"}, need{"", "who has published"})
}

// The management API is the real one, but for an exchange of a plugin that the broker lacks, and a listing that fails.
func TestRetireCountsWhatRabbitMQDoesNotShow(t *testing.T) {
	t.Parallel()
	v, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	api := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Path, "/api/exchanges/"):
			fmt.Fprint(w, `[{"name": "later", "type": "x-delayed-message"}]`)
		case strings.HasSuffix(r.URL.Path, "/channels"):
			w.WriteHeader(http.StatusInternalServerError)
		default:
			http.Redirect(w, r, v.ManagementURL+r.RequestURI, http.StatusFound)
		}
	})
	s := newSite(t, twoBrokers, v.URL, api, server.URL)
	v.Declare("nightly", nil)
	wantNeeds(s.run("retire", "legacy", "--quiet-for", "3650d", "--json"),
		need{"", `the exchange "later" may hold delayed messages`}, need{"", "who has published"}, need{"nightly", "records of its use go back only to"})
}

func TestRetireNATS(t *testing.T) {
	t.Parallel()
	old, far := testbroker.StartNATS(t), testbroker.StartNATS(t)
	conn, js := old.Connect()
	const text = `
systems:
  old: {kind: nats, url: %q}
  far: {kind: nats, url: %q}
queues:
  orders: {home: far, foreign_in: [old]}
  back: {home: %s}
topics:
  news: {addresses: {old: "news.>", far: "news.>"}}
exchanges:
  events: {type: topic, bindings: {orders: "order.*"}}
%s`
	s := newSite(t, text, old.URL, far.URL, "old, foreign_in: [far]", "state: {system: old}")
	s.mustRun("provision")
	sendNATSNumbers(t, js, "orders", 1, 1)
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "AUDIT", Subjects: []string{"audit"}})
	noError(t, err)
	sendNATSNumbers(t, js, "audit", 1, 2)
	service, err := conn.Subscribe("prices.*", func(*nats.Msg) {})
	noError(t, err)
	noError(t, conn.Flush())
	s.run("retire", "old", "--quiet-for", "0").want(1,
		"back: its home is on old", "state and journal", "orders on old holds 1 message", "AUDIT: it is on old outside the catalog, and holds 2", "subscribes to prices.*")

	noError(t, service.Unsubscribe())
	noError(t, js.DeleteStream(t.Context(), "AUDIT"))
	noError(t, js.DeleteKeyValue(t.Context(), "qbridge_state"))
	s.configure(text, old.URL, far.URL, "far, foreign_in: [old]", "")
	s.start()
	s.awaitSettled("orders", 1, 0)
	farConn, _ := far.Connect()
	repeat(t, func() { _ = farConn.Publish("news.today", nil) })
	s.run("retire", "old", "--quiet-for", "7d").want(1, "orders on old had a message", "after 168h")
	s.run("retire", "old", "--quiet-for", "-1h").want(2, "negative")
	s.eventually("retire", "old", "--quiet-for", "1s", "--dry-run")
	s.run("retire", "old", "--quiet-for", "1s").want(0, "deleted stream qbridge_receipts on old")
	for stream := range js.ListStreams(t.Context()).Info() {
		if strings.HasPrefix(stream.Config.Name, "qbridge") || stream.State.Consumers > 0 && stream.Config.Name != "exchange_events" {
			t.Errorf("stream %s is left, with %d consumers", stream.Config.Name, stream.State.Consumers)
		}
	}
}

// The bridge is played by a server that sends a message when it is asked to reload, which is after the checks.
func TestAMessageThatComesLateTakesTheEditBack(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"retire old", "queue remove orders"} {
		old, far := testbroker.StartNATS(t), testbroker.StartNATS(t)
		_, js := old.Connect()
		bridge := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/reload") {
				_, _ = js.Publish(r.Context(), "orders", []byte("late"))
			}
			fmt.Fprint(w, `{"name": "qbridge"}`)
		})
		s := newSite(t, "http: {listen: %q, token: secret}\nsystems: {old: {kind: nats, url: %q}, far: {kind: nats, url: %q}}\nqueues: {orders: {home: far, foreign_in: [old]}}\n",
			strings.TrimPrefix(bridge, "http://"), old.URL, far.URL)
		s.mustRun("provision")
		before := s.readFile("qbridge.yaml")
		s.run(strings.Fields(command+" --quiet-for 0")...).want(1, "a message reached the stand-in of orders", "taken back")
		if got := s.readFile("qbridge.yaml"); got != before {
			t.Errorf("after %s the file is:\n%s", command, got)
		}
	}
}

func serveHTTP(t *testing.T, handler http.HandlerFunc) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}
