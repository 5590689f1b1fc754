package wire

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// These tests hold what this package relies on in amqp091-go, which promises none of it.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// heartbeatSocket tells when a heartbeat is written.
type heartbeatSocket struct {
	net.Conn
	beats chan struct{}
}

func (s heartbeatSocket) Write(p []byte) (int, error) {
	if bytes.Equal(p, []byte{frameHeartbeat, 0, 0, 0, 0, 0, 0, frameEnd}) && len(s.beats) == 0 {
		s.beats <- struct{}{}
	}
	return s.Conn.Write(p)
}

func connect(t *testing.T, config amqp.Config) *Conn {
	t.Helper()
	v := testbroker.NewVHost(t)
	uri, err := amqp.ParseURI(v.URL)
	must(t, err)
	socket, err := net.Dial("tcp", v.Addr)
	must(t, err)
	config.SASL, config.Vhost, config.Locale = []amqp.Authentication{uri.PlainAuth()}, uri.Vhost, "en_US"
	c, err := Open(t.Context(), heartbeatSocket{socket, make(chan struct{}, 1)}, config)
	must(t, err)
	t.Cleanup(func() { c.Abort(ErrClosed) })
	return c
}

func next[T any](t *testing.T, events <-chan T) (event T) {
	t.Helper()
	select {
	case event = <-events:
	case <-time.After(testbroker.Patience):
		t.Fatalf("no %T came", event)
	}
	return event
}

func TestTheLibraryTellsWhatWasNegotiatedAndSendsHeartbeats(t *testing.T) {
	t.Parallel()
	c := connect(t, amqp.Config{Heartbeat: 5 * time.Second, FrameSize: 8192, ChannelMax: 7})
	if c.frameSize != 8192 || c.silence.Load() != int64(10*time.Second) || c.library.Config.ChannelMax != 7 || c.Release() < 3 {
		t.Errorf("release %d negotiated %+v", c.Release(), c.library.Config)
	}
	socket, _ := c.socket.(heartbeatSocket)
	next(t, socket.beats)
}

func TestTheLibraryNumbersChannelsWithinTheLimitAndReusesThem(t *testing.T) {
	t.Parallel()
	c := connect(t, amqp.Config{ChannelMax: 2})
	ended := make(chan error, 3)
	handler := Handler{Ended: func(cause error) { ended <- cause }}
	first, err := c.Channel(t.Context(), handler)
	must(t, err)
	second, err := c.Channel(t.Context(), handler)
	must(t, err)
	if first.number == 0 || second.number == 0 || first.number == second.number {
		t.Fatalf("the channels are numbered %d and %d", first.number, second.number)
	}
	if _, err := c.Channel(t.Context(), handler); !errors.Is(err, amqp.ErrChannelMax) || len(ended) > 0 {
		t.Fatalf("a third channel got %v, and %d handlers heard of it", err, len(ended))
	}

	err = first.Call(t.Context(), func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive("missing", false, false, false, false, nil)
		return err
	})
	if refused, ok := errors.AsType[*ChannelError](err); !ok || refused.Code != amqp.NotFound || !errors.Is(next(t, ended), err) {
		t.Fatalf("a refused call got %v", err)
	}
	must(t, second.Close(t.Context()))
	for range 2 {
		testbroker.Eventually(t, func() error {
			_, err := c.Channel(t.Context(), Handler{})
			return err
		})
	}
}

func TestTheLibraryDoesWithoutTheFramesThatCarryMessages(t *testing.T) {
	t.Parallel()
	c := connect(t, amqp.Config{FrameSize: 8192})
	events := make(chan string, 8)
	body := bytes.Repeat([]byte("0123456789"), 2000)
	ch, err := c.Channel(t.Context(), Handler{
		Delivered: func(c Content) { events <- fmt.Sprint("delivered ", c.Tag, bytes.Equal(c.Body, body)) },
		Returned:  func(c Content) { events <- "returned " + c.Key },
		Confirmed: func(tag uint64, _, stored bool) { events <- fmt.Sprint("confirmed ", tag, stored) },
		Empty:     func() { events <- "empty" },
		Cancelled: func() { events <- "cancelled" },
	})
	must(t, err)
	call := func(f func(*amqp.Channel) error) { t.Helper(); must(t, ch.Call(t.Context(), f)) }
	expect := func(wanted ...string) {
		t.Helper()
		ch.Flush()
		for _, want := range wanted {
			if got := next(t, events); got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	}
	publication := &Publication{Key: "q", Mandatory: true, Properties: []byte{0, 0}, Body: body}

	call(func(ch *amqp.Channel) error { return ch.Confirm(false) })
	must(t, ch.Publish(publication))
	expect("returned q", "confirmed 1 true")
	call(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare("q", true, false, false, false, nil)
		return err
	})
	must(t, ch.Get("q"))
	expect("empty")
	must(t, ch.Publish(publication))
	expect("confirmed 2 true")
	call(func(ch *amqp.Channel) error {
		_, err := ch.Consume("q", "tag", false, false, false, false, nil)
		return err
	})
	expect("delivered 1 true")
	call(func(ch *amqp.Channel) error { return ch.Reject(1, true) })
	expect("delivered 2 true")
	must(t, ch.Ack(2, true))
	call(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete("q", false, false, false)
		return err
	})
	expect("cancelled")
	must(t, ch.Close(t.Context()))
}

func TestAReplyThatNoCallAskedForEndsTheConnection(t *testing.T) {
	t.Parallel()
	c := connect(t, amqp.Config{})
	ended := make(chan error, 1)
	ch, err := c.Channel(t.Context(), Handler{Ended: func(cause error) { ended <- cause }})
	must(t, err)
	const basicQos method = classBasic<<16 | 10
	must(t, ch.send(basicQos, make([]byte, 7)))
	err = ch.Call(t.Context(), func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive("amq.topic", "topic", true, false, false, false, nil)
	})
	if !errors.Is(err, errStrayReply) {
		t.Fatalf("the call got %v", err)
	}
	if cause := next(t, ended); !errors.Is(cause, errStrayReply) {
		t.Errorf("the channel ended with %v", cause)
	}
}
