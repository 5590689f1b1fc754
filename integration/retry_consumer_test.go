package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func consume(ctx context.Context, stream jetstream.Stream, delays []time.Duration, work func([]byte) error) (jetstream.ConsumeContext, error) {
	workers, err := stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable:       "workers",
		MaxDeliver:    len(delays) + 1,
		MaxAckPending: 100_000, // the messages that wait for a retry count too
	})
	if err != nil {
		return nil, err
	}
	return workers.Consume(func(m jetstream.Msg) {
		if work(m.Data()) == nil {
			_ = m.Ack() // if that is lost, the message comes again
		} else if meta, err := m.Metadata(); err == nil {
			_ = m.NakWithDelay(delays[min(int(meta.NumDelivered), len(delays))-1])
		}
	})
}

func TestTheGuidesConsumerDoesARetryChainsJob(t *testing.T) {
	t.Parallel()
	source, err := os.ReadFile("retry_consumer_test.go")
	noError(t, err)
	if !slices.ContainsFunc(guide(t, "go"), func(block string) bool {
		return strings.HasPrefix(block, "func consume(") && strings.Contains(string(source), block)
	}) {
		t.Error("the guide does not show the consumer that this test runs")
	}
	c := newCutover(t, "\n  orders: {home: bare}\n")
	c.rabbit.Declare("orders", delayInto("orders.retry"))
	sendRabbitNumbers(c.rabbit, "orders", 1, 3)
	c.start()
	c.mustRun("move", "orders", "--to", "cloud", "--provision", "--accept-changes")

	var mu sync.Mutex
	attempts := map[string][]time.Time{}
	delays := []time.Duration{200 * time.Millisecond, 600 * time.Millisecond}
	stream := c.stream("orders")
	consuming, err := consume(t.Context(), stream, delays, func(body []byte) error {
		mu.Lock()
		defer mu.Unlock()
		number := string(body)
		attempts[number] = append(attempts[number], time.Now())
		if number == "1" || number == "2" && len(attempts[number]) == 1 {
			return errors.New("failed")
		}
		return nil
	})
	noError(t, err)
	defer consuming.Stop()
	testbroker.Eventually(t, func() error {
		workers, err := stream.Consumer(t.Context(), "workers")
		noError(t, err)
		if info := workers.CachedInfo(); info.Delivered.Consumer < 6 || info.NumAckPending > 0 {
			return fmt.Errorf("the consumer is %+v", info)
		}
		return nil
	})

	mu.Lock()
	defer mu.Unlock()
	failing := attempts["1"]
	if len(failing) != 3 || len(attempts["2"]) != 2 || len(attempts["3"]) != 1 {
		t.Fatalf("the attempts are %v", attempts)
	}
	for i, delay := range delays {
		if waited := failing[i+1].Sub(failing[i]); waited < delay*9/10 {
			t.Errorf("retry %d came after %v, want %v", i+1, waited, delay)
		}
	}
	wantNumbers(t, storedNumbers(t, c.js, "orders", 1), 1, 1)
}
