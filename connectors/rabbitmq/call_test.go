package rabbitmq

import (
	"errors"
	"net/http"
	"net/url"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestProbeReusesItsChannelAndNoticesADeletedHome(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	home, s := c.queue(classic), c.sink()
	for range 10 {
		must(t, connectors.Probe(c.ctx, s, home))
	}
	if idle := len(c.control.idle); idle != 1 {
		t.Errorf("%d channels are kept for look-ups, want 1", idle)
	}
	v.Delete(home.Queue)
	wantError(t, connectors.Probe(c.ctx, s, home), connectors.ErrNoQueue, home.Queue)
}

func TestLookingHarmsNoQueue(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	_, err := v.Channel().QueueDeclare("auto-delete", true, true, false, false, nil)
	must(t, err)
	v.Declare("one-delivery", amqp.Table{argumentType: quorum, argumentDeliveryLimit: 0})
	for _, queue := range []string{"auto-delete", "one-delivery"} {
		v.Publish(queue, amqp.Publishing{})
		a := resolved(t, &address{Queue: queue, use: connectors.UseStandIn})
		must(t, connectors.Probe(c.ctx, c.sink(), a))
		_, err := c.Inspect(c.ctx, a)
		must(t, err)
		err = c.Scan(c.ctx, a, func(connectors.Delivery) (connectors.Verdict, error) { return connectors.Keep, nil })
		if !errors.Is(err, errors.ErrUnsupported) {
			must(t, err)
		}
		v.Take(queue, 1)
	}
}

func TestAUsersChannelLimitClosesAConnectionOnlyOnce(t *testing.T) {
	t.Parallel()
	v, admin := connect(t)
	queue := admin.queue(classic)
	login, _ := url.Parse(v.NewUser(".*", ".*", ".*"))
	v.API(http.MethodPut, "user-limits/"+login.User.Username()+"/max-channels", `{"value": 6}`, nil)
	c := open(t, &settings{URL: urls(login.String())})
	fill := func() (sinks []connectors.Sink) {
		for range 100 {
			s := c.sink()
			if err := c.try(s, text(queue, ""))[0]; err != nil {
				wantError(t, err, connectors.ErrUnavailable, "raise that limit")
				return sinks
			}
			sinks = append(sinks, s)
		}
		t.Fatal("the limit was never reached")
		return nil
	}
	fill()
	var sinks []connectors.Sink
	for len(sinks) == 0 && c.ctx.Err() == nil { // until the broker has freed the closed connection's channels
		sinks = fill()
	}
	for _, s := range sinks {
		s, _ := s.(*sink)
		must(t, s.publisher.channel.Err())
	}
	c.awaitProbe(sinks[0], queue)
}

func TestChannelsShareAConnectionAgainOnceTheLimitIsRaised(t *testing.T) {
	t.Parallel()
	v, admin := connect(t)
	queue := admin.queue(classic)
	login, _ := url.Parse(v.NewUser(".*", ".*", ".*"))
	limit := "user-limits/" + login.User.Username() + "/max-channels"
	v.API(http.MethodPut, limit, `{"value": 3}`, nil)
	c := open(t, &settings{URL: urls(login.String())})
	testbroker.Eventually(t, func() error {
		if c.try(c.sink(), text(queue, ""))[0] == nil {
			return errors.New("the limit is not reached")
		}
		return nil
	})
	v.API(http.MethodPut, limit, `{"value": 100}`, nil)
	for range 30 {
		must(t, c.try(c.sink(), text(queue, ""))[0])
	}
	if n := len(c.publishing.inUse()); n > 7 {
		t.Errorf("30 sinks have %d connections", n)
	}
}
