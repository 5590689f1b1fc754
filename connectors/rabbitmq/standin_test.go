package rabbitmq

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAnAutoDeleteStandInOutlivesItsReaders(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c := open(t, &settings{URL: urls(v.URL)})
	for name, durable := range map[string]bool{"durable": true, "transient": false, strings.Repeat("long", 60): true} {
		_, err := v.Channel().QueueDeclare(name, durable, true, false, false, nil)
		must(t, err)
		queue := resolved(t, &address{Queue: name, use: connectors.UseStandIn})
		c.send(numbered(queue, 1, 300, 0)...)
		s := c.source(queue)
		c.expect(s, 1, 100, ample)
		must(t, s.Recheck(c.ctx))
		must(t, s.Close(c.ctx))
		c.awaitReady(queue, 200)

		s = c.source(queue)
		c.expect(s, 101, 300, ample)
		c.send(numbered(queue, 301, 302, 0)...)
		c.expect(s, 301, 302, ample)
	}
}

func TestAStandInThatWaitsDoesNotExpire(t *testing.T) {
	t.Parallel()
	const expires = 6 * time.Second
	v := newVHost(t)
	readers := map[*address]*client{} // one each, so that the classic queue does not wait while a busy broker makes quorum queues
	for _, kind := range []string{classic, quorum} {
		c, queue := open(t, &settings{URL: urls(v.URL)}), resolved(t, &address{Queue: kind})
		v.Declare(kind, amqp.Table{argumentType: kind, argumentExpires: expires.Milliseconds()})
		c.send(numbered(queue, 1, 50, 0)...)
		c.Admit([]connectors.Address{queue})
		readers[queue] = c
	}
	time.Sleep(2 * expires) // a quorum queue looks at its expiry every five seconds
	for queue, c := range readers {
		c.expect(c.source(queue), 1, 50, ample)
	}
}

func TestAPolledStandInWhosePipeIsFullDoesNotExpire(t *testing.T) {
	t.Parallel()
	const expires = 6 * time.Second
	v := newVHost(t)
	c, queue := open(t, &settings{URL: urls(v.URL)}), resolved(t, &address{use: connectors.UseStandIn})
	_, err := v.Channel().QueueDeclare(queue.Queue, true, true, false, false, amqp.Table{argumentExpires: expires.Milliseconds()})
	must(t, err)
	c.send(numbered(queue, 1, 50, 0)...)
	c.Admit([]connectors.Address{queue})
	s := c.source(queue)
	c.hold(s, 1, one)
	time.Sleep(2 * expires)
	must(t, s.Settle(c.ctx, 1))
	c.expect(s, 2, 50, ample)
}

// The argument stands for a policy that matches every queue.
func TestDeadLettersAndHeldMessagesDoNotExpire(t *testing.T) {
	t.Parallel()
	const expires = 8 * time.Second
	v, c := connect(t)
	queue := c.queue(quorum)
	dead, holding := &address{Queue: "qbridge.dead"}, &address{Queue: c.holdingQueue(queue.Queue)}
	arguments := amqp.Table{argumentType: quorum, argumentExpires: expires.Milliseconds()}
	must(t, c.declareDurable(c.ctx, declaration{queue: holding.Queue, own: true, unlimited: true, arguments: arguments}))
	v.Declare(dead.Queue, amqp.Table{argumentExpires: expires.Milliseconds()})
	c.Admit([]connectors.Address{queue})
	c.send(append(numbered(holding, 1, 100, 0), text(dead, "letter"))...)
	time.Sleep(2 * expires) // a quorum queue looks at its expiry every five seconds
	v.Take(dead.Queue, 1)
	c.expect(c.source(queue), 1, 100, ample)
}

func TestASubscriptionThatNobodyReadsIsBoundAgain(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	events := resolved(t, &topic{Exchange: "events"})
	subscription := c.settings.Subscription(events, "qbridge.events")
	c.provision(events)
	c.provision(subscription)
	must(t, v.Channel().ExchangeDelete("events", false, false))
	c.provision(events)
	c.Admit([]connectors.Address{subscription})
	producer := v.Channel()
	testbroker.Eventually(t, func() error {
		must(t, producer.Publish("events", "paid", false, false, amqp.Publishing{}))
		if v.Inspect("qbridge.events").Messages == 0 {
			return errors.New("no event reaches the subscription")
		}
		return nil
	})
}

func TestRecheckNamesAConsumerThatJoins(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{classic, quorum} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			v, c := connect(t)
			queue := c.queue(kind)
			c.send(numbered(queue, 1, 100, 0)...)
			s := c.source(queue)
			c.hold(s, 100, ample) // on several consumers of its own
			must(t, s.Recheck(c.ctx))

			_, err := v.Channel().Consume(queue.Queue, "billing-worker", false, false, false, false, nil)
			must(t, err)
			wantError(t, s.Recheck(c.ctx), connectors.ErrBusy, "another consumer")
			testbroker.Eventually(t, func() error {
				if err := c.busy(c.ctx, queue.Queue); !strings.Contains(err.Error(), "billing-worker") {
					return err
				}
				return nil
			})
		})
	}
}

func TestRecheckRestoresASubscription(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	events := resolved(t, &topic{Exchange: "events"})
	subscription := c.settings.Subscription(events, "qbridge.events")
	c.provision(events)
	c.provision(subscription)
	s := c.source(subscription)
	must(t, v.Channel().ExchangeDelete("events", false, false))
	wantError(t, s.Recheck(c.ctx), connectors.ErrNoQueue, "events")
	c.provision(events)
	must(t, s.Recheck(c.ctx))
	v.PublishTo("events", "paid", amqp.Publishing{MessageId: "1", Body: []byte("1")})
	c.expect(s, 1, 1, ample)
}

func TestAConfirmedSettlementSurvivesACut(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{classic, quorum} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			v := newVHost(t)
			c, queue := standInOn(t, v, amqp.Table{argumentType: kind})
			c.send(numbered(queue, 1, 400, 0)...)
			for first := 1; first < 400; first += 50 {
				testbroker.Eventually(t, func() error {
					s, err := c.OpenSource(c.ctx, queue, connectors.SourceOptions{ConfirmSettle: true})
					if err == nil {
						c.expect(s, first, first+49, ample)
						src, _ := s.(*source)
						src.main.channel.Conn().Abort(errors.New("killed"))
					}
					return err
				})
			}
			c.awaitReady(queue, 0)
		})
	}
}

func TestMoreStandInsThanChannelsAllFlow(t *testing.T) {
	t.Parallel()
	const queues = 25
	v := newVHost(t)
	c := open(t, &settings{URL: urls(v.URL + "?channel_max=6")})
	results := make(chan error)
	for i := range queues {
		queue := resolved(t, &address{Queue: fmt.Sprint("q", i)})
		v.Declare(queue.Queue, nil)
		go func() {
			defer func() { results <- nil }()
			results <- connectors.SendOne(c.ctx, c.sink(), text(queue, "1"))
			s, err := c.OpenSource(c.ctx, queue, connectors.SourceOptions{})
			if err == nil {
				_, err = s.Receive(c.ctx, one)
			}
			results <- err
		}()
	}
	for range 3 * queues {
		must(t, <-results)
	}
}

func TestAStandInsSettingsAreLearntWithoutTheManagementAPI(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	v.API(http.MethodPut, "vhosts/{vhost}", `{"default_queue_type": "quorum"}`, nil)
	c, queue := standInOn(t, v, amqp.Table{argumentType: quorum, argumentDeliveryLimit: 7, argumentExpires: 600_000, "x-overflow": "reject-publish"})
	got, err := c.readableSettings(c.ctx, queue)
	if want := (queueSettings{kind: quorum, limit: 7, expires: 10 * time.Minute}); err != nil || got != want {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
	_, err = c.redeclare(c.ctx, "deleted")
	wantError(t, err, nil, "x-max-age")
	_, err = c.lookUp(c.ctx, "deleted")
	wantError(t, err, connectors.ErrNoQueue, "deleted")
}

func TestRecheckRestoresAStandInsBinding(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"paid", ""} {
		v, c := connect(t)
		queue := resolved(t, &address{Exchange: "billing", RoutingKey: key, use: connectors.UseStandIn})
		c.provision(queue)
		s := c.source(queue)
		must(t, v.Channel().ExchangeDelete("billing", false, false))
		if key == "" {
			must(t, s.Recheck(c.ctx))
		}
		must(t, c.exchangeStep(&topic{Exchange: "billing"}).create(c.ctx))
		must(t, s.Recheck(c.ctx))
		v.PublishTo("billing", queue.defaultKey(), amqp.Publishing{MessageId: "1", Body: []byte("1")})
		c.expect(s, 1, 1, ample)
	}
}

// The broker logs each refusal, and closes its channel.
func TestRetriesAndRechecksCauseNoRefusals(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	wantNoRefusal := func(c *client, f func()) {
		t.Helper()
		f()
		_, err := c.lookUp(c.ctx, "busy") // leaves a channel idle
		must(t, err)
		var channels []*wire.Channel
		for range len(c.control.idle) {
			ch := <-c.control.idle
			channels = append(channels, ch)
			c.control.idle <- ch
		}
		f()
		for _, ch := range channels {
			must(t, ch.Err())
		}
	}
	v.Declare("busy", nil)
	application := v.Channel()
	_, err := application.Consume("busy", "", false, false, false, false, nil)
	must(t, err)
	c, queue := standInOn(t, v, amqp.Table{argumentType: quorum})
	busy := resolved(t, &address{Queue: "busy"})
	wantNoRefusal(c, func() {
		_, err := c.OpenSource(c.ctx, busy, connectors.SourceOptions{})
		wantError(t, err, connectors.ErrBusy, "another consumer")
	})
	must(t, application.Close())
	c.source(busy)

	v.Declare(c.holdingQueue(queue.Queue), amqp.Table{argumentType: quorum})
	c.send(numbered(queue, 1, 1, 0)...)
	s := c.source(queue)
	c.expect(s, 1, 1, ample)
	_, err = v.Channel().QueueDelete(c.holdingQueue(queue.Queue), false, false, false)
	must(t, err)
	wantNoRefusal(c, func() { must(t, s.Recheck(c.ctx)) })
}

func TestAQuorumQueueOfDeadLettersDoesNotExpire(t *testing.T) {
	t.Parallel()
	const expires = 8 * time.Second
	v, c := connect(t)
	dead := &address{Queue: "qbridge.dead"}
	arguments := amqp.Table{argumentType: quorum, argumentExpires: expires.Milliseconds()}
	must(t, c.declareDurable(c.ctx, declaration{queue: dead.Queue, own: true, unlimited: true, arguments: arguments}))
	c.Admit(nil)
	c.send(text(dead, "first"), text(dead, "second"))
	time.Sleep(2 * expires) // a quorum queue looks at its expiry every five seconds
	must(t, c.Close(c.ctx))
	if letters := v.Take(dead.Queue, 2); string(letters[0].Body) != "first" {
		t.Errorf("the first letter is %q", letters[0].Body)
	}
}

// RabbitMQ 4.2.6 and 4.3.0 ask the right to configure for a passive declaration too. The proxy imitates that.
func TestAPipeRunsOnQueuesThatItMayNotLookUp(t *testing.T) {
	t.Parallel()
	v, admin := connect(t)
	standIn, home := admin.queue(quorum), resolved(t, &address{use: connectors.UseHome})
	v.Declare(home.Queue, nil)
	admin.send(numbered(standIn, 1, 3, 0)...)
	proxy := changeFrames(t, v.Addr, func() (request, answer frameChange) {
		return func(f frame) []frame {
			const nameAt, passive = 6, 1
			if f.method() == queueDeclare && !strings.HasPrefix(string(f.payload[nameAt+1:]), "qbridge.") {
				f.payload[nameAt+1+int(f.payload[nameAt])] &^= passive
			}
			return []frame{f}
		}, func(f frame) []frame { return []frame{f} }
	})
	c := open(t, &settings{URL: urls(strings.Replace(v.NewUser("^qbridge", ".*", ".*"), v.Addr, proxy, 1))})
	_, err := c.lookUp(c.ctx, standIn.Queue)
	wantError(t, err, connectors.ErrDenied, standIn.Queue)

	c.provision(standIn)
	must(t, connectors.Probe(c.ctx, c.sink(), home))
	c.expect(c.source(standIn), 1, 3, ample)
	c.send(text(home, "1"))
	v.Take(home.Queue, 1)
}

func TestAPolicysExpiryOutlastsAFailureOfTheManagementAPI(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	queue := &renewal{address: c.queue(quorum)}
	v.API(http.MethodPut, "policies/{vhost}/tidy", `{"pattern": ".*", "apply-to": "queues", "definition": {"expires": 3600000}}`, nil)
	learn := func() error {
		queue.learnt = time.Time{}
		must(t, c.renew(c.ctx, queue))
		if queue.settings.expires != time.Hour {
			return fmt.Errorf("the queue is taken to expire after %v", queue.settings.expires)
		}
		return nil
	}
	testbroker.Eventually(t, learn)
	down := testbroker.NewProxy(t, v.Addr)
	down.Down()
	c.settings.ManagementURL = connectors.URL("http://" + down.Addr)
	must(t, learn())
}
