package rabbitmq

import (
	"fmt"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestReadersThatAreCutOffLeaveAQuorumQueuesOrder(t *testing.T) {
	t.Parallel()
	const total = 700
	v, c := connect(t)
	queue := c.queue(quorum)
	c.send(numbered(queue, 1, total, 10)...)
	awaitAllReady := func(n int) {
		testbroker.Eventually(t, func() error {
			if state := v.Inspect(queue.Queue); state.Messages != n || state.Consumers > 0 {
				return fmt.Errorf("the queue is %+v", state)
			}
			return nil
		})
	}
	for _, fetched := range []int{600, 1, 30} {
		channel := v.Channel()
		must(t, channel.Qos(fetched, 0, false))
		deliveries, err := channel.Consume(queue.Queue, "", false, false, false, false, nil)
		must(t, err)
		for range fetched {
			<-deliveries
		}
		must(t, channel.Close())
		awaitAllReady(total)
	}

	// A source that closes before it has received anything gives all back.
	s := c.source(queue)
	testbroker.Eventually(t, func() error {
		if ready := v.Inspect(queue.Queue).Messages; ready > total-600 {
			return fmt.Errorf("%d are ready", ready)
		}
		return nil
	})
	must(t, s.Close(c.ctx))
	must(t, c.source(queue).Close(c.ctx))
	awaitAllReady(total)

	s = c.source(queue)
	c.expect(s, 1, 10, ample)
	must(t, s.Close(c.ctx))
	awaitAllReady(total - 10)
	s = c.source(queue)
	c.expect(s, 11, total, ample)
	must(t, s.Close(c.ctx))
	awaitAllReady(0)
}
