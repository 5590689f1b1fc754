package amqp1

import (
	"slices"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

func TestRequeuedMessagesKeepTheirOrderOnASlowNetwork(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	vhost.Declare("orders", amqp091.Table{"x-queue-type": "quorum"})
	proxy := testbroker.NewProxy(t, hostOf(t, vhost.URL))
	c := connect(t, proxy.URL(vhost.URL))
	want := []string{"1", "2", "3"}
	for _, body := range want {
		check(t, c.send("orders", &message.Message{Body: []byte(body)}))
	}
	hold := func(n int) connectors.Source {
		source, err := c.OpenSource(c.ctx, c.standIn("orders"), connectors.SourceOptions{})
		check(t, err)
		for range n {
			_, err := source.Receive(c.ctx, connectors.Demand{Messages: 1, Bytes: 1 << 20, Window: n, WindowBytes: 1 << 20})
			check(t, err)
		}
		return source
	}
	check(t, hold(3).Close(c.ctx))
	slow := hold(1)
	proxy.Delay(quietPeriods*quietPeriod + 200*time.Millisecond)
	check(t, slow.Close(c.ctx))

	var got []string
	for _, d := range connect(t, vhost.URL).take("orders", len(want)) {
		got = append(got, string(d.Message.Body))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
