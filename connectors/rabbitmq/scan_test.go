package rabbitmq

import (
	"testing"

	"github.com/qbridge/qbridge/connectors"
)

func TestAScanSeesWhatCameBackAfterTheCount(t *testing.T) {
	t.Parallel()
	_, c := connect(t)
	queue := c.queue(classic)
	c.send(numbered(queue, 1, 3, 0)...)
	const counted = 2
	seen := 0
	must(t, browse(c.ctx, &c.reading, queue.Queue, counted, 1, connectors.OneByOne(func(connectors.Delivery) (connectors.Verdict, error) {
		seen++
		return connectors.Keep, nil
	})))
	if seen != 3 {
		t.Errorf("the scan saw %d of 3 messages", seen)
	}
}
