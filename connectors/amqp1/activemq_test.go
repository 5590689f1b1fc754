package amqp1

import (
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/internal/testing/testapps"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

func TestAppArtemis(t *testing.T) {
	testapps.Need(t)
	// All other addresses are at the broker's defaults.
	broker := testbroker.StartArtemis(t,
		`addressSettings."missing.#".autoCreateAddresses=false`, `addressSettings."missing.#".autoCreateQueues=false`)
	testActiveMQ(t, broker.URL, "missing.")
	t.Run("the reply to a caller that has gone is kept", func(t *testing.T) {
		c := connect(t, broker.URL)
		to, err := c.settings.ReplyAddress("temp-queue://gone")
		check(t, err)
		check(t, connectors.SendOne(c.ctx, c.sink(), connectors.Outgoing{To: to, Message: &message.Message{Body: []byte("1")}}))
		if got := c.rest("gone"); !slices.Equal(got, numbers(1, 1)) {
			t.Errorf("its queue holds %q", got)
		}
	})
}

func TestAppClassic(t *testing.T) {
	testapps.Need(t)
	const missing = "temp-queue://ID:gone-1:1:" // it creates any other queue
	t.Run("defaults", func(t *testing.T) {
		url := testbroker.StartClassic(t).URL
		testActiveMQ(t, url, missing)
		t.Run("a caller that has gone", func(t *testing.T) {
			c := connect(t, url)
			source, replyTo, err := c.OpenTemporary(c.ctx)
			check(t, err)
			reply := func(sink connectors.Sink, replyTo string) error {
				to, err := c.settings.ReplyAddress(replyTo)
				check(t, err)
				return connectors.SendOne(c.ctx, sink, connectors.Outgoing{To: to, Message: &message.Message{}})
			}
			attached := c.sink()
			check(t, reply(attached, replyTo))
			c.stop(source)
			wantError(t, reply(attached, replyTo), connectors.ErrNoQueue, replyTo)
			wantError(t, reply(c.sink(), replyTo), connectors.ErrNoQueue, replyTo)
			wantError(t, reply(c.sink(), "mine,qbridge.dead"), connectors.ErrDenied, "a list of queues")
		})
	})
	t.Run("converting", func(t *testing.T) { testActiveMQ(t, testbroker.StartClassic(t, testbroker.ConvertToJMS).URL, missing) })
}

// testActiveMQ takes the beginning of the names that the broker will not create.
func testActiveMQ(t *testing.T, url, missing string) {
	t.Helper()
	run := func(name string, test func(*testing.T, *client)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, connect(t, url))
		})
	}

	t.Run("Conformance", func(t *testing.T) {
		connectortest.Run(t, func(t *testing.T) connectortest.Harness {
			t.Parallel()
			h, s := harness(t, url)
			named := func(prefix string) connectors.Address {
				return addressOn(t, s, connectors.UseStandIn, prefix+strconv.Itoa(int(rand.Int32())))
			}
			h.Queue = func() connectors.Address { return named("queue.") }
			h.Missing = func() connectors.Address {
				if strings.HasPrefix(missing, prefixTemporaryQueue) && path.Base(t.Name()) != "MissingDestination" {
					t.Skip("Classic creates any queue that can be read")
				}
				return named(missing)
			}
			return h // with no Bounded: a full address gives no credit, rather than refuse
		})
	})
	run("a home that nobody has created keeps its messages", func(t *testing.T, c *client) {
		c.fill("home", "1", "2")
		if got := c.rest("home"); !slices.Equal(got, numbers(1, 2)) {
			t.Errorf("it holds %q", got)
		}
	})
	run("nothing acts as a command", func(t *testing.T, c *client) {
		later := message.Int64(time.Now().Add(time.Hour).UnixMilli())
		headers := message.Fields{
			{Name: "_AMQ_DUPL_ID", Value: message.String("same")}, {Name: "_AMQ_SCHED_DELIVERY", Value: later},
			{Name: "_AMQ_ROUTING_TYPE", Value: message.Int8(0)}, {Name: "AMQ_SCHEDULED_DELAY", Value: later},
			{Name: "JMSExpiration", Value: message.Int64(1000)}, {Name: "JMSReplyTo", Value: message.String("elsewhere")},
			{Name: "JMSType", Value: message.String("type")}, {Name: "JMSXGroupID", Value: message.String("group")},
			{Name: "JMSXGroupSeq", Value: message.Int32(-1)}, {Name: "JMSXUserID", Value: message.String("root")},
			{Name: "JMS_AMQP_NATIVE", Value: message.Bool(true)}, {Name: "scheduledJobId", Value: message.String("1")},
			{Name: "__HDR_BROKER_IN_TIME", Value: later}, {Name: "__AMQ_CID", Value: message.String("1")},
		}
		annotations := message.Fields{
			{Name: "x-opt-delivery-time", Value: later}, {Name: "x-opt-delivery-cron", Value: message.String("0 0 1 1 *")},
			{Name: "x-opt-routing-type", Value: message.Int8(0)}, {Name: "x-opt-jms-dest", Value: message.Int8(1)},
		}
		var sent []*message.Message
		for _, h := range slices.Concat(headers, headers) {
			sent = append(sent, &message.Message{Headers: message.Fields{h}, Body: []byte(h.Name)})
		}
		for _, a := range annotations {
			sent = append(sent, &message.Message{Native: message.Fields{{Name: prefixAnnotations + a.Name, Value: a.Value}}, Body: []byte(a.Name)})
		}
		for _, m := range sent {
			m.Persistent = true // Classic keeps the others in another order
			check(t, c.send("commands", m))
			c.fill("commands", "next")
			got := c.take("commands", 1)[0].Message
			if string(got.Body) == "next" {
				t.Errorf("the message with %s did not arrive", m.Body)
				continue
			}
			c.take("commands", 1)
			_, grouped := got.Native.Get(fieldGroupID)
			if grouped || got.Label+got.ReplyTo+got.User != "" || len(got.Headers) != len(m.Headers) {
				t.Errorf("the message with %s arrived as %+v", m.Body, got)
			}
		}
	})
	run("dead letters", func(t *testing.T, c *client) { scanOften(t, c, "qbridge.dead", 12) })
	run("restarts use no delivery", func(t *testing.T, c *client) {
		if parked := shortLives(t, c, "restarts", 25, c.stop); len(parked) > 0 {
			t.Errorf("%q were parked", parked)
		}
	})
	run("crashes", func(t *testing.T, c *client) {
		if parked := shortLives(t, c, "crashes", 60, c.crash); len(parked) != 3 { // it stops once all are parked
			t.Errorf("only %q were parked", parked)
		}
	})
	run("confirmed settlement", func(t *testing.T, _ *client) { confirmedSettlement(t, url, "settled") })
}
