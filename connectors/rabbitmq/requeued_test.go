package rabbitmq

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

// one is the demand of a pipe whose destination has confirmed nothing yet.
var one = connectors.Demand{Messages: 1, Bytes: 1 << 20, Window: 1, WindowBytes: 64 << 20}

// standInOn declares a queue as an application would, and connects without the management API.
func standInOn(t *testing.T, v *testbroker.VHost, arguments amqp.Table) (*client, *address) {
	t.Helper()
	queue := resolved(t, &address{use: connectors.UseStandIn})
	v.Declare(queue.Queue, arguments)
	return open(t, &settings{URL: urls(v.URL)}), queue
}

// fetchAndHangUp has the queue requeue so many messages each time.
func fetchAndHangUp(t *testing.T, v *testbroker.VHost, queue string, fetched ...int) {
	t.Helper()
	for _, n := range fetched {
		channel := v.Channel()
		must(t, channel.Qos(n, 0, false))
		deliveries, err := channel.Consume(queue, "", false, false, false, false, nil)
		must(t, err)
		for range n {
			<-deliveries
		}
		must(t, channel.Close())
		testbroker.Eventually(t, func() error {
			if state := v.Inspect(queue); state.Messages < n || state.Consumers > 0 {
				return fmt.Errorf("the queue is %+v", state)
			}
			return nil
		})
	}
}

// awaitReady waits until a stand-in and its holding queue have just n messages, and nobody holds any.
func (c *client) awaitReady(queue *address, n int64) {
	c.t.Helper()
	testbroker.Eventually(c.t, func() error {
		info, err := connectors.Inspect(c.t.Context(), c, queue)
		if err == nil && (info.Ready != n || info.Unsettled != 0) {
			err = fmt.Errorf("want %d ready, and the queue is %+v", n, info)
		}
		return err
	})
}

func TestReadersThatAreCutOffLeaveAQuorumQueuesOrder(t *testing.T) {
	t.Parallel()
	const total = 700
	for name, options := range map[string]connectors.SourceOptions{"moved": {}, "in place": {ConfirmSettle: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v, c := connect(t)
			queue := c.queue(quorum)
			c.send(numbered(queue, 1, total, 10)...)
			fetchAndHangUp(t, v, queue.Queue, 600, 1, 130)
			source := func() connectors.Source {
				s, err := c.OpenSource(c.ctx, queue, options)
				must(t, err)
				return s
			}

			// A source that closes before it has received anything loses neither messages nor their order.
			s := source()
			testbroker.Eventually(t, func() error {
				if ready := v.Inspect(queue.Queue).Messages; ready > total-600 {
					return fmt.Errorf("%d are ready", ready)
				}
				return nil
			})
			must(t, s.Close(c.ctx))
			must(t, source().Close(c.ctx))
			c.awaitReady(queue, total)

			s = source()
			c.expect(s, 1, 100, ample)
			must(t, s.Close(c.ctx))
			c.awaitReady(queue, total-100)
			s = source()
			c.expect(s, 101, total, ample)
			must(t, s.Close(c.ctx))
			c.awaitReady(queue, 0)
		})
	}
}

func TestRestartsWithAFullHomeSpendNoDeliveryLimit(t *testing.T) {
	t.Parallel()
	const total = 300
	for name, limit := range map[string]struct {
		argument int
		policy   string
		restarts int
		holding  string
	}{
		"by default":                 {restarts: 24, holding: quorum},
		"an argument of 1":           {argument: 1, restarts: 4, holding: quorum},
		"a policy for the queue":     {policy: "^q-", restarts: 6, holding: quorum},
		"a policy for all the vhost": {policy: ".*", restarts: 8, holding: classic},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v, arguments := newVHost(t), amqp.Table{argumentType: quorum}
			if limit.argument > 0 {
				arguments[argumentDeliveryLimit] = limit.argument
			}
			if limit.policy != "" {
				v.API(http.MethodPut, "policies/{vhost}/limit", fmt.Sprintf(`{"pattern": %q, "definition": {"delivery-limit": 3}}`, limit.policy), nil)
			}
			c, queue := standInOn(t, v, arguments)
			c.send(numbered(queue, 1, total, 10)...)
			fetchAndHangUp(t, v, queue.Queue, 200)
			for range limit.restarts {
				s := c.source(queue)
				if d := c.hold(s, 1, one)[0]; d.Message.ID != "1" || d.NearLimit != "" {
					t.Fatalf("got message %s first, with the warning %q", d.Message.ID, d.NearLimit)
				}
				must(t, s.Close(c.ctx))
			}
			c.awaitReady(queue, total)
			c.expect(c.source(queue), 1, total, ample)
			if kind, _ := c.queueType(c.ctx, c.holdingQueue(queue.Queue)); kind != limit.holding {
				t.Errorf("the holding queue is %q", kind)
			}
		})
	}
}

func TestAReaderAfterManyShortLivesFetchesLittleBeforeItDelivers(t *testing.T) {
	t.Parallel()
	const total, size = 100, 32 << 10
	v := newVHost(t)
	c, queue := standInOn(t, v, amqp.Table{argumentType: quorum, argumentDeliveryLimit: 6})
	c.send(numbered(queue, 1, total, size)...)
	fetchAndHangUp(t, v, queue.Queue, total, total, total)
	s := c.source(queue)
	c.expect(s, 1, 1, one)
	if left := v.Inspect(queue.Queue).Messages; left < total*3/4 {
		t.Errorf("only %d messages were left in the queue", left)
	}
	c.expect(s, 2, total, ample)
}

// All that a reader has fetched lose a delivery if it dies before it has moved them.
func TestMessagesNearTheLimitAreMovedBeforeMoreAreFetched(t *testing.T) {
	t.Parallel()
	const total = 200
	for name, rotation := range map[string][]int{"at the head": nil, "behind a newer one": {total + 1, total}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newVHost(t)
			c, queue := standInOn(t, v, amqp.Table{argumentType: quorum})
			c.send(numbered(queue, 1, total+1, 10)...)
			fetchAndHangUp(t, v, queue.Queue, append(slices.Repeat([]int{total}, 16), rotation...)...)
			s := c.source(queue)
			seen := map[string]bool{c.hold(s, 1, one)[0].Message.ID: true}
			if left := v.Inspect(queue.Queue).Messages; left < total-10 {
				t.Errorf("only %d messages were left in the queue", left)
			}
			for range total {
				must(t, s.Settle(c.ctx, 1))
				seen[c.hold(s, 1, one)[0].Message.ID] = true
			}
			if len(seen) != total+1 {
				t.Errorf("%d different messages came", len(seen))
			}
		})
	}
}

func TestHeldMessagesAreUnchanged(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c, queue := standInOn(t, v, amqp.Table{argumentType: quorum})
	must(t, v.Channel().QueueBind(queue.Queue, "order.#", "amq.topic", false, nil))
	v.PublishTo("amq.topic", "order.paid", amqp.Publishing{
		MessageId: "1", UserId: c.settings.nodes[0].Username, Expiration: "3600000", Body: []byte("1"),
		Headers: amqp.Table{"CC": []any{"order.copy"}, "n": int16(7)},
	})
	fetchAndHangUp(t, v, queue.Queue, 1)
	var got []connectors.Delivery
	for range 2 {
		s := c.source(queue)
		got = append(got, c.hold(s, 1, one)...)
		must(t, s.Close(c.ctx))
	}
	if _, moved, _ := c.lookUpHolding(c.ctx, queue.Queue); !moved {
		t.Fatal("there is no holding queue")
	}
	direct, held := got[0], got[1]
	if late := held.Message.ExpiresAt.Sub(direct.Message.ExpiresAt); late.Abs() > testbroker.Patience {
		t.Errorf("it expires %v later", late)
	}
	held.Message.ExpiresAt = direct.Message.ExpiresAt
	if want, got := fmt.Sprint(*direct.Message, direct.Route), fmt.Sprint(*held.Message, held.Route); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestTheHeldFormatOpens(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c, queue := standInOn(t, v, amqp.Table{argumentType: quorum})
	holding := "qbridge.holding." + queue.Queue
	v.Declare(holding, amqp.Table{argumentType: quorum})
	v.Publish(holding, amqp.Publishing{Body: []byte("body"), Headers: amqp.Table{
		"Qbridge-Held": int32(1), "Qbridge-Held-At": int64(1_700_000_000_000), "Qbridge-Held-Exchange": "events",
		"Qbridge-Held-Routing-Key": "order.paid", "Qbridge-Raw-Properties": []byte("\x01\x80\x045000\x02id"),
	}})
	s := c.source(queue)
	d := c.hold(s, 1, one)[0]
	if m := d.Message; m.ID != "id" || m.ExpiresAt.Unix() != 1_700_000_005 || string(m.Body) != "body" ||
		d.Route != "order.paid" || m.Arrival.Text(fieldExchange) != "events" || m.Headers != nil {
		t.Errorf("got %+v with %+v", d, m)
	}
	v.Publish(holding, amqp.Publishing{Headers: amqp.Table{"Qbridge-Held": int32(2)}})
	_, err := s.Receive(c.ctx, one)
	wantError(t, err, connectors.ErrUnreadable, "later release")
}

func TestAMoveBackReturnsHeldMessages(t *testing.T) {
	t.Parallel()
	const total = 100
	v := newVHost(t)
	c, queue := standInOn(t, v, amqp.Table{argumentType: quorum})
	c.send(numbered(queue, 1, total, 10)...)
	fetchAndHangUp(t, v, queue.Queue, total, total)
	s := c.source(queue)
	c.hold(s, 1, one)
	must(t, s.Close(c.ctx))
	c.awaitReady(queue, total)

	c.Admit(nil)
	must(t, connectors.Probe(c.ctx, c.sink(), resolved(t, &address{Queue: queue.Queue, use: connectors.UseHome})))
	application, err := c.OpenSource(c.ctx, queue, connectors.SourceOptions{Application: true})
	must(t, err)
	c.expect(application, 1, total, ample)
	must(t, application.Close(c.ctx))
	c.awaitReady(queue, 0)
}

func TestHeldMessagesOutlastAStandInThatIsMadeAnewAsAClassicQueue(t *testing.T) {
	t.Parallel()
	for _, autoDelete := range []bool{false, true} {
		v := newVHost(t)
		c, queue := standInOn(t, v, amqp.Table{argumentType: quorum})
		c.send(numbered(queue, 1, 20, 0)...)
		fetchAndHangUp(t, v, queue.Queue, 20, 20)
		s := c.source(queue)
		c.hold(s, 1, one)
		must(t, s.Close(c.ctx))
		c.awaitReady(queue, 20)

		v.Delete(queue.Queue)
		_, err := v.Channel().QueueDeclare(queue.Queue, true, autoDelete, false, false, nil)
		must(t, err)
		c.send(numbered(queue, 21, 40, 0)...)
		s = c.source(queue)
		c.expect(s, 1, 30, ample)
		must(t, s.Close(c.ctx))
		c.awaitReady(queue, 10)
	}
}

func TestMessagesNearTheLimitThatCannotBeMovedAreFetchedSingly(t *testing.T) {
	t.Parallel()
	const total = 100
	v := newVHost(t)
	c, queue := standInOn(t, v, amqp.Table{argumentType: quorum, argumentDeliveryLimit: 4})
	c.send(numbered(queue, 1, total, 0)...)
	fetchAndHangUp(t, v, queue.Queue, total, total, total)
	for range 3 {
		s, err := c.OpenSource(c.ctx, queue, connectors.SourceOptions{ConfirmSettle: true})
		must(t, err)
		c.hold(s, 1, one)
		must(t, s.Close(c.ctx))
	}
	c.awaitReady(queue, total)
}

func TestWithoutAHoldingQueueMessagesNearTheLimitSaySo(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	admin, queue := standInOn(t, v, amqp.Table{argumentType: quorum, argumentDeliveryLimit: 4})
	admin.send(numbered(queue, 1, 1, 0)...)
	c := open(t, &settings{URL: urls(v.NewUser("^q-", "^$", "^q-"))})
	var warnings []string
	for range 5 {
		s := c.source(queue)
		warnings = append(warnings, c.hold(s, 1, one)[0].NearLimit)
		must(t, s.Close(c.ctx))
	}
	if got := strings.Join(warnings, ";"); got != ";;;it has used 3 of its 4 redeliveries;it has used 4 of its 4 redeliveries" {
		t.Errorf("the warnings are %q", got)
	}
}

func TestOnlyTheBrokersHeaderCountsRequeues(t *testing.T) {
	t.Parallel()
	headers := func(fields ...message.Field) *wire.Content {
		b, start := beginLong([]byte{byte(hasHeaders >> 8), 0})
		return &wire.Content{Redelivered: true, Properties: string(endLong(appendEntries(b, fields), start))}
	}
	count := func(name string, n int64) message.Field { return message.Field{Name: name, Value: message.Int64(n)} }
	for want, content := range []*wire.Content{
		headers(message.Field{Name: "upstream", Value: message.Table(count(headerDeliveryCount, 9))}),
		headers(count("Original-"+headerDeliveryCount, 9), count(headerDeliveryCount, 1)),
		headers(count(headerDeliveryCount, 1), count(headerAcquiredCount, 2)),
	} {
		if got := requeuesOf(content); got != want {
			t.Errorf("counted %d in %q, want %d", got, content.Properties, want)
		}
	}
}

func TestAFailedStartHandsOutNothingAheadOfOlderMessages(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c, queue := standInOn(t, v, amqp.Table{argumentType: quorum})
	c.send(numbered(queue, 1, 10, 0)...)
	fetchAndHangUp(t, v, queue.Queue, 10, 10)
	s := c.newSource(queue, connectors.SourceOptions{})
	s.settings.kind = quorum
	must(t, s.main.open(c.ctx))
	must(t, s.main.consume(c.ctx, 1))

	// The move succeeds, and then the holding queue cannot be read.
	holding := c.holdingQueue(queue.Queue)
	v.Declare(holding, amqp.Table{argumentType: quorum})
	_, err := v.Channel().Consume(holding, "", false, false, false, false, nil)
	must(t, err)
	wantError(t, s.prepare(c.ctx), connectors.ErrBusy, holding)
	if s.current != nil {
		t.Error("newer messages can be received")
	}
}

// A crash during a move leaves a message in both queues. An at-most-once pipe knows the second by its higher count.
func TestAHeldMessageCountsFewerRedeliveriesThanItsOriginal(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c, queue := standInOn(t, v, amqp.Table{argumentType: quorum})
	v.Publish(queue.Queue, amqp.Publishing{Body: []byte("1")})
	fetchAndHangUp(t, v, queue.Queue, 1)
	must(t, c.createHolding(c.ctx, queue.Queue, false))
	held := arrival{Content: wire.Content{Body: []byte("1"), Properties: "\x00\x00"}}
	c.send(connectors.Outgoing{To: &address{Queue: c.holdingQueue(queue.Queue)}, Message: held.wrap()})
	s := c.source(queue)
	for want := range 2 {
		if got := c.hold(s, 1, ample)[0].Redeliveries; got != want {
			t.Errorf("copy %d counts %d redeliveries", want+1, got)
		}
		must(t, s.Settle(c.ctx, 1))
	}
}
