package integration

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// A numbered message has its number as its body, in decimal.

// numbersFrom returns first to last.
func numbersFrom(first, last int) []int {
	var numbers []int
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

func numberIn(t testing.TB, body []byte) int {
	t.Helper()
	n, err := strconv.Atoi(strings.TrimRight(string(body), " ")) // a large message is padded
	if err != nil {
		t.Fatalf("%.80q is not a numbered message", body)
	}
	return n
}

// wantNumbers demands exactly first to last, in order.
func wantNumbers(t testing.TB, got []int, first, last int) {
	t.Helper()
	for i, n := range got {
		if n != first+i {
			t.Fatalf("arrival %d is number %d, want %d; around it: %v", i+1, n, first+i, got[max(0, i-5):min(len(got), i+6)])
		}
	}
	if want := last - first + 1; len(got) != want {
		t.Fatalf("%d messages arrived, want %d", len(got), want)
	}
}

// firstArrivals leaves out the duplicates.
func firstArrivals(numbers []int) []int {
	seen := map[int]bool{}
	return slices.DeleteFunc(slices.Clone(numbers), func(n int) bool {
		repeat := seen[n]
		seen[n] = true
		return repeat
	})
}

// sendRabbitNumbers publishes first to last as persistent messages, and waits for their confirmations.
func sendRabbitNumbers(v *testbroker.VHost, queue string, first, last int) {
	var messages []amqp.Publishing
	for _, n := range numbersFrom(first, last) {
		messages = append(messages, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(strconv.Itoa(n))})
	}
	v.Publish(queue, messages...)
}

// takeRabbitNumbers waits for the next n messages and removes them.
func takeRabbitNumbers(t testing.TB, v *testbroker.VHost, queue string, n int) []int {
	t.Helper()
	var numbers []int
	for _, d := range v.Take(queue, n) {
		numbers = append(numbers, numberIn(t, d.Body))
	}
	return numbers
}

// createStream makes a stream that keeps its history.
func createStream(t testing.TB, js jetstream.JetStream, name string, subjects ...string) jetstream.Stream {
	t.Helper()
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Subjects: subjects})
	noError(t, err)
	return stream
}

// sendNATSNumbers publishes first to last, and waits until a stream has stored them.
func sendNATSNumbers(t testing.TB, js jetstream.JetStream, subject string, first, last int) {
	t.Helper()
	for batch := range slices.Chunk(numbersFrom(first, last), 500) {
		var futures []jetstream.PubAckFuture
		for _, n := range batch {
			future, err := js.PublishAsync(subject, []byte(strconv.Itoa(n)), jetstream.WithRetryAttempts(0))
			noError(t, err)
			futures = append(futures, future)
		}
		for _, future := range futures {
			select {
			case <-future.Ok():
			case err := <-future.Err():
				t.Fatalf("publish to %s: %v", subject, err)
			case <-time.After(testbroker.Patience):
				t.Fatalf("publish to %s: no confirmation", subject)
			}
		}
	}
}

// storedOn waits until a stream holds at least n messages on the subject, and returns all that it holds there. It
// uses no consumer, so it takes nothing and works on a work queue too.
func storedOn(t testing.TB, js jetstream.JetStream, subject string, n int) []*jetstream.RawStreamMsg {
	t.Helper()
	var (
		stream jetstream.Stream
		held   int
	)
	testbroker.Eventually(t, func() error {
		name, err := js.StreamNameBySubject(t.Context(), subject)
		if err != nil {
			return err
		}
		if stream, err = js.Stream(t.Context(), name); err != nil {
			return err
		}
		info, err := stream.Info(t.Context(), jetstream.WithSubjectFilter(subject))
		if err != nil {
			return err
		}
		held = 0
		for _, count := range info.State.Subjects {
			held += int(count)
		}
		if held < n {
			return fmt.Errorf("%s holds %d messages, want %d", subject, held, n)
		}
		return nil
	})
	var messages []*jetstream.RawStreamMsg
	for next := uint64(1); len(messages) < held; {
		m, err := stream.GetMsg(t.Context(), next, jetstream.WithGetMsgSubject(subject))
		noError(t, err)
		messages, next = append(messages, m), m.Sequence+1
	}
	return messages
}

// storedNumbers is storedOn for numbered messages.
func storedNumbers(t testing.TB, js jetstream.JetStream, subject string, n int) []int {
	t.Helper()
	var numbers []int
	for _, m := range storedOn(t, js, subject, n) {
		numbers = append(numbers, numberIn(t, m.Data))
	}
	return numbers
}
