package amqp1

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/testing/testproton"
	"github.com/qbridge/qbridge/message"
)

var quorum = amqp091.Table{"x-queue-type": "quorum"}

func window(n int) connectors.Demand {
	return connectors.Demand{Messages: n, Bytes: 1 << 20, Window: n, WindowBytes: 1 << 20}
}

func numbers(first, last int) (bodies []string) {
	for n := first; n <= last; n++ {
		bodies = append(bodies, strconv.Itoa(n))
	}
	return bodies
}

func bodies(deliveries []connectors.Delivery) (texts []string) {
	for _, d := range deliveries {
		texts = append(texts, string(d.Message.Body))
	}
	return texts
}

func (c *client) fill(name string, bodies ...string) {
	c.t.Helper()
	sink := c.sink()
	defer sink.Close(c.ctx)
	var batch []connectors.Outgoing
	for _, body := range bodies {
		batch = append(batch, connectors.Outgoing{To: c.home(name), Message: &message.Message{
			Properties: message.Properties{Persistent: true}, Body: []byte(body),
		}})
	}
	check(c.t, errors.Join(sink.Send(c.ctx, batch).Wait(c.ctx)...))
}

func (c *client) source(name string, options connectors.SourceOptions) (source connectors.Source) {
	c.t.Helper()
	testbroker.Eventually(c.t, func() (err error) {
		source, err = c.OpenSource(c.ctx, c.standIn(name), options)
		if !errors.Is(err, connectors.ErrBusy) { // the last reader may linger
			check(c.t, err)
		}
		return err
	})
	return source
}

func (c *client) hold(source connectors.Source, n int, demand connectors.Demand) (held []connectors.Delivery) {
	c.t.Helper()
	for len(held) < n {
		demand.Messages = n - len(held)
		batch, err := source.Receive(c.ctx, demand)
		check(c.t, err)
		held = append(held, batch...)
	}
	return held
}

// rest takes all that is in a queue.
func (c *client) rest(name string) (taken []string) {
	c.t.Helper()
	c.fill(name, "the end")
	source := c.source(name, connectors.SourceOptions{})
	for {
		body := bodies(c.hold(source, 1, window(100)))[0]
		check(c.t, source.Settle(c.ctx, 1))
		if body == "the end" {
			check(c.t, source.Close(c.ctx))
			return taken
		}
		taken = append(taken, body)
	}
}

// shortLives plays a bridge whose home is full: after one life with a wide window, each
// takes one message, and parks it if it is near its limit. No message may be lost.
func shortLives(t *testing.T, c *client, queue string, lives int, end func(connectors.Source)) (parked []string) {
	t.Helper()
	want := numbers(1, 3)
	c.fill(queue, want...)
	source := c.source(queue, connectors.SourceOptions{})
	c.hold(source, len(want), window(100))
	end(source)
	for life := 0; life < lives && len(parked) < len(want); life++ {
		source = c.source(queue, connectors.SourceOptions{ConfirmSettle: true})
		if d := c.hold(source, 1, window(1))[0]; d.NearLimit != "" {
			parked = append(parked, string(d.Message.Body))
			check(t, source.Settle(c.ctx, 1))
		}
		end(source)
	}
	if got := slices.Sorted(slices.Values(append(c.rest(queue), parked...))); !slices.Equal(got, want) {
		t.Errorf("of %q, only %q are left or parked", want, got)
	}
	return parked
}

func (c *client) stop(source connectors.Source) { check(c.t, source.Close(c.ctx)) }

// crash ends a source as the end of the process would.
func (c *client) crash(s connectors.Source) {
	conn := s.(*source).link.conn
	conn.abort()
	<-conn.Done()
}

func TestQuorumQueueLosesNothingToRestarts(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("orders", quorum)
	vhost.Declare("strict", amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(5)})
	vhost.Declare("classic", nil)
	c := connect(t, vhost.URL)
	if parked := shortLives(t, c, "orders", 23, c.stop); len(parked) > 0 {
		t.Errorf("%q were parked, though their deliveries together are enough", parked)
	}
	if parked := shortLives(t, c, "strict", 23, c.crash); len(parked) != 3 {
		t.Errorf("only %q were parked", parked)
	}
	if parked := shortLives(t, c, "classic", 23, c.crash); len(parked) > 0 {
		t.Errorf("%q were parked from a queue with no limit", parked)
	}
}

func TestQuorumQueueSaysWhenTheLimitIsNear(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("orders", quorum)
	c := connect(t, vhost.URL)
	c.fill("orders", "1")
	for used := range 16 {
		source := c.source("orders", connectors.SourceOptions{})
		want := map[int]string{15: "it has used 15 of its 20 deliveries"}[used]
		if got := c.hold(source, 1, window(1))[0].NearLimit; got != want {
			t.Fatalf("after %d deliveries, NearLimit is %q, want %q", used, got, want)
		}
		c.crash(source)
	}
}

func TestLockingQueueLosesNothingToRestarts(t *testing.T) {
	t.Parallel()
	c := connect(t, testproton.StartPeer(t))
	c.fill("locking", "1")
	for range 12 {
		source := c.source("locking", connectors.SourceOptions{})
		c.hold(source, 1, window(1))
		c.stop(source)
	}
	if parked := shortLives(t, c, "locking-crashes", 12, c.crash); len(parked) == 0 {
		t.Error("no message came near its limit")
	}
}

// Messages whose locks expire go back to the queue, and must stay there while the pipe waits.
func TestCreditIsWithdrawnWhileThePipeWaits(t *testing.T) {
	t.Parallel()
	for broker, start := range map[string]func(*testing.T) string{
		"Proton": func(t *testing.T) string { return testproton.StartPeer(t) },
		"RabbitMQ": func(t *testing.T) string {
			vhost := testbroker.NewVHost(t)
			vhost.Declare("locking", quorum)
			return vhost.URL
		},
	} {
		t.Run(broker, func(t *testing.T) {
			t.Parallel()
			c := connect(t, start(t))
			c.fill("locking", "1")
			waiting := c.source("locking", connectors.SourceOptions{}).(*source)
			c.hold(waiting, 1, window(100))
			check(t, waiting.Settle(c.ctx, 1))
			c.fill("locking", "2")
			c.hold(waiting, 1, window(100))
			testbroker.Eventually(t, func() error {
				waiting.credit.mu.Lock()
				defer waiting.credit.mu.Unlock()
				if waiting.credit.state == creditOpen {
					return errors.New("the credit is still open")
				}
				return nil
			})

			c.fill("locking", "3")
			other := c.source("locking", connectors.SourceOptions{Application: true})
			for bodies(c.hold(other, 1, window(1)))[0] != "3" { // the lock on 2 may have expired
				check(t, other.Settle(c.ctx, 1))
			}
			c.stop(other)
			if broker == "Proton" {
				return // it takes back the credit, but never answers as Service Bus does
			}

			check(t, waiting.Settle(c.ctx, 1))
			for bodies(c.hold(waiting, 1, window(100)))[0] != "3" {
				check(t, waiting.Settle(c.ctx, 1))
			}
		})
	}
}

// scanOften demands that looking at dead letters neither loses nor reorders them.
func scanOften(t *testing.T, c *client, name string, times int) {
	t.Helper()
	dead := connectors.BridgeQueuesOf(c.settings, connectors.BridgeQueueNames{Dead: name}).Dead
	want := numbers(1, 3)
	c.fill(name, want...)
	for scan := range times {
		var seen []connectors.Delivery
		check(t, c.Scan(c.ctx, dead, func(d connectors.Delivery) (connectors.Verdict, error) {
			seen = append(seen, d)
			return connectors.Keep, nil
		}))
		if !slices.Equal(bodies(seen), want) {
			t.Fatalf("scan %d found %q, want %q", scan+1, bodies(seen), want)
		}
	}
}

func TestLookingAtDeadLettersLosesNone(t *testing.T) {
	t.Parallel()
	t.Run("quorum queue", func(t *testing.T) {
		t.Parallel()
		vhost := testbroker.NewVHost(t)
		vhost.Declare("dead", amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(6)})
		scanOften(t, connect(t, vhost.URL), "dead", 9)
	})
	t.Run("locking queue", func(t *testing.T) {
		t.Parallel()
		scanOften(t, connect(t, testproton.StartPeer(t)), "locking", 11)
	})
}

// confirmedSettlement ends the connection right after each settlement.
func confirmedSettlement(t *testing.T, url, queue string) {
	t.Helper()
	proxy := testbroker.NewProxy(t, hostOf(t, url))
	direct, c := connect(t, url), connect(t, proxy.URL(url))
	direct.fill(queue, numbers(1, 6)...)
	source := c.source(queue, connectors.SourceOptions{ConfirmSettle: true})
	c.hold(source, 6, window(6))
	check(t, source.Settle(c.ctx, 4))

	proxy.BlackHole()
	brief, cancel := context.WithTimeout(c.ctx, 200*time.Millisecond)
	defer cancel()
	if err := source.Settle(brief, 1); err == nil {
		t.Error("a settlement passed for confirmed that never reached the broker")
	}
	proxy.Cut()
	if got := bodies(direct.hold(direct.source(queue, connectors.SourceOptions{}), 2, window(2))); !slices.Equal(got, numbers(5, 6)) {
		t.Errorf("%q came again, want 5 and 6", got)
	}
}

func TestConfirmedSettlement(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("orders", quorum)
	confirmedSettlement(t, vhost.URL, "orders")
	peer := testproton.StartPeer(t)
	confirmedSettlement(t, peer, "queue")
	confirmedSettlement(t, peer, "locking")
}
