package rabbitmq

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// awaitFull waits until the broker has sent all that it may, and returns how many that is.
func awaitFull(c *client, s *source) (held int, inMemory int64) {
	c.t.Helper()
	testbroker.Eventually(c.t, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if held, inMemory = len(s.main.unsettled), s.main.bytes-s.main.intake.Bytes(); !s.main.mayResize() {
			return fmt.Errorf("%d held with a prefetch of %d", held, s.main.consumer.prefetch)
		}
		return nil
	})
	return held, inMemory
}

func TestPrefetchFollowsDemandInOrder(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{classic, quorum} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			_, c := connect(t)
			queue := c.queue(kind)
			c.send(numbered(queue, 1, 1500, 1000)...)
			s, next := c.source(queue), 1
			for _, step := range []struct {
				window      int
				bytes       int64
				least, most int
			}{{20, 1 << 20, 15, 20}, {200, 1 << 20, 150, 200}, {200, 10_000, 5, 10}, {100, 1 << 20, 75, 100}} {
				demand := connectors.Demand{Bytes: 1 << 20, Window: step.window, WindowBytes: step.bytes}
				for range 25 {
					c.expect(s, next, next+9, demand)
					next += 10
					awaitFull(c, s)
				}
				if held, _ := awaitFull(c, s); held < step.least || held > step.most {
					t.Errorf("%d held for %+v", held, step)
				}
			}
			// Several consumers now hold messages, and all must go back in order.
			c.hold(s, 1, connectors.Demand{Bytes: 1, Window: 300, WindowBytes: 1 << 20})
			must(t, s.Close(c.ctx))
			must(t, c.source(queue).Close(c.ctx))
			c.expect(c.source(queue), next, 1500, ample)
		})
	}
}

func TestSuddenlyLargeMessagesStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	_, c := connect(t)
	queue := c.queue(classic)
	c.send(append(numbered(queue, 1, 1, 0), numbered(queue, 2, 60, 256<<10)...)...)
	s := c.source(queue)
	demand := connectors.Demand{Bytes: 1 << 20, Window: 40, WindowBytes: 1 << 20}
	c.expect(s, 1, 1, demand)
	if held, inMemory := awaitFull(c, s); held < 39 || inMemory > 3<<20 {
		t.Errorf("%d messages are held, with %d bytes in memory", held, inMemory)
	}
	c.expect(s, 2, 60, demand)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.main.consumer.prefetch > 4 || s.main.intake.Bytes() != 0 {
		t.Errorf("the prefetch is %d, and %d bytes are still spilled", s.main.consumer.prefetch, s.main.intake.Bytes())
	}
}

func TestExistingQueuesAreReadAsTheyAre(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	for name, arguments := range map[string]amqp.Table{
		"auto-delete":           nil,
		"single-active":         {"x-single-active-consumer": true, "x-max-priority": 3},
		"single-active, quorum": {"x-single-active-consumer": true, argumentType: quorum, "x-delivery-limit": 0},
	} {
		_, err := v.Channel().QueueDeclare(name, true, arguments == nil, false, false, arguments)
		must(t, err)
		queue := resolved(t, &address{Queue: name})
		if did := c.provision(queue); did != "" {
			t.Errorf("provisioned %s", did)
		}
		c.send(numbered(queue, 1, 50, 0)...)
		c.expect(c.source(queue), 1, 50, ample)
	}
}

func TestWhatCannotBeRead(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	v.Declare("log", amqp.Table{argumentType: stream})
	_, err := c.OpenSource(c.ctx, resolved(t, &address{Queue: "log"}), connectors.SourceOptions{})
	wantError(t, err, errors.ErrUnsupported, "stream")

	queue := c.queue(classic)
	queue.Shared = true
	_, err = v.Channel().Consume(queue.Queue, "", false, true, false, false, nil)
	must(t, err)
	_, err = c.OpenSource(c.ctx, queue, connectors.SourceOptions{})
	wantError(t, err, connectors.ErrBusy, "exclusive")
}

func TestADeletedQueueFailsItsSource(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	queue := c.queue(classic)
	s := c.source(queue)
	v.Delete(queue.Queue)
	_, err := s.Receive(c.ctx, ample)
	wantError(t, err, nil, "deleted")
}

func TestScanUsesUpNoDeliveryLimit(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	v.Declare("dead", amqp.Table{argumentType: quorum, "x-delivery-limit": 0})
	dead := connectors.BridgeQueuesOf(c.settings, connectors.BridgeQueueNames{Dead: "dead"}).Dead
	c.send(numbered(dead, 1, 5, 0)...)
	for _, verdict := range []connectors.Verdict{connectors.Stop, connectors.Keep, connectors.Remove | connectors.Stop} {
		must(t, connectors.Scan(c.ctx, c, dead, func(connectors.Delivery) (connectors.Verdict, error) { return verdict, nil }))
	}
	wantError(t, connectors.Scan(c.ctx, c, resolved(t, &address{Queue: "dead"}), nil), errors.ErrUnsupported, "delivery limit")
	c.expect(c.source(dead), 2, 5, ample)
}

// When a node dies, a quorum queue requeues nothing that a cancelled consumer holds.
func TestNoCancelledConsumerKeepsAQuorumQueuesMessages(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	if !strings.HasPrefix(v.Version(), "4.") {
		t.Skip("needs RabbitMQ 4, where a consumer can be resumed")
	}
	queue := c.queue(quorum)
	c.send(numbered(queue, 1, 300, 10)...)
	s := c.source(queue)
	for _, step := range []struct{ window, settle, held int }{{100, 0, 100}, {5, 10, 90}, {5, 10, 80}, {200, 10, 200}} {
		demand := connectors.Demand{Bytes: 1 << 20, Window: step.window, WindowBytes: 1 << 20}
		c.hold(s, 20, demand)
		must(t, s.Settle(c.ctx, step.settle))
		testbroker.Eventually(t, func() error {
			if held, _ := awaitFull(c, s); held != step.held {
				return fmt.Errorf("%d are held, want %d", held, step.held)
			}
			return nil
		})
		if consumers := v.Inspect(queue.Queue).Consumers; consumers > 1 {
			t.Fatalf("with a window of %d, the queue counts %d consumers", step.window, consumers)
		}
	}
}

// While a consumer is cancelled, a node that dies keeps its messages. That must not last a round trip.
func TestAConsumerResumesWithoutWaitingForTheBroker(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	if !strings.HasPrefix(v.Version(), "4.") {
		t.Skip("needs RabbitMQ 4, where a consumer can be resumed")
	}
	c := open(t, &settings{URL: urls(strings.Replace(v.URL, v.Addr, muteAfterCancel(t, v.Addr), 1))})
	queue := c.queue(quorum)
	c.send(numbered(queue, 1, 10, 10)...)
	s := c.source(queue)
	c.hold(s, 1, ample)
	defer func() { // the close gets no answer either
		ended, cancel := context.WithCancel(c.ctx)
		cancel()
		_ = s.Close(ended)
	}()
	testbroker.Eventually(t, func() error {
		if ready := v.Inspect(queue.Queue).Messages; ready >= 9 {
			return fmt.Errorf("%d of 10 are ready, so the consumer is still cancelled", ready)
		}
		return nil
	})
}

// muteAfterCancel returns the address of a proxy that drops a connection's answers from its first basic.cancel.
func muteAfterCancel(t *testing.T, broker string) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(to, from net.Conn, pass func([]byte) bool) {
		defer func() { _ = to.Close() }()
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if pass(buffer[:n]) {
				_, _ = to.Write(buffer[:n])
			}
		}
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := new(net.Dialer).DialContext(t.Context(), "tcp", broker)
			if err != nil {
				_ = near.Close()
				return
			}
			context.AfterFunc(t.Context(), func() { _ = far.Close() })
			var muted atomic.Bool
			go relay(near, far, func([]byte) bool { return !muted.Load() })
			go relay(far, near, func(sent []byte) bool {
				muted.CompareAndSwap(false, bytes.Contains(sent, []byte{0, 60, 0, 30}))
				return true
			})
		}
	}()
	return listener.Addr().String()
}

// A message that is on its way when its consumer is cancelled is requeued, and a later reader takes it for an older one.
func TestChangesOfPrefetchRequeueNothing(t *testing.T) {
	t.Parallel()
	for _, confirmSettle := range []bool{false, true} {
		t.Run(fmt.Sprint("ConfirmSettle=", confirmSettle), func(t *testing.T) {
			t.Parallel()
			const total = 1500
			_, c := connect(t)
			queue := c.queue(quorum)
			c.send(numbered(queue, 1, total, 10)...)
			opened, err := c.OpenSource(c.ctx, queue, connectors.SourceOptions{ConfirmSettle: confirmSettle})
			must(t, err)
			s, _ := opened.(*source)
			received, settled := make(chan struct{}, 3), make(chan error, 1)
			go func() {
				var err error
				for range received {
					err = cmp.Or(err, s.Settle(c.ctx, 1))
				}
				settled <- err
			}()
			for n := range total {
				window := []int{1, 16, 2, 64, 4, 1, 8}[n/3%7]
				d := c.hold(s, 1, connectors.Demand{Bytes: 1 << 20, Window: window, WindowBytes: 1 << 20})[0]
				redelivered := s.converter.redelivered
				if want := numbered(queue, n+1, n+1, 10)[0].Message; redelivered || !bytes.Equal(d.Message.Body, want.Body) {
					t.Errorf("got %q (redelivered: %t), want the first delivery of %q", d.Message.Body, redelivered, want.Body)
					break
				}
				received <- struct{}{}
			}
			close(received)
			must(t, <-settled)
		})
	}
}

func TestAConfirmedSettleBringsNoMessageBeyondThePrefetch(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	if !strings.HasPrefix(v.Version(), "4.") {
		t.Skip("needs RabbitMQ 4, where a consumer can be resumed")
	}
	queue := c.queue(quorum)
	c.send(numbered(queue, 1, 100, 10)...)
	opened, err := c.OpenSource(c.ctx, queue, connectors.SourceOptions{ConfirmSettle: true})
	must(t, err)
	s, _ := opened.(*source)
	c.hold(s, 18, connectors.Demand{Bytes: 1 << 20, Window: 20, WindowBytes: 1 << 20})
	full, _ := awaitFull(c, s)
	c.hold(s, 1, connectors.Demand{Bytes: 1 << 20, Window: 2, WindowBytes: 1 << 20})
	must(t, s.Settle(c.ctx, 1))

	s.mu.Lock()
	s.main.resizeAfter = time.Now().Add(resizeRetry) // as when the queue had no leader
	s.mu.Unlock()
	must(t, s.Settle(c.ctx, 1))
	if ready := v.Inspect(queue.Queue).Messages; ready != 100-full {
		t.Errorf("%d are ready, want %d", ready, 100-full)
	}
}
