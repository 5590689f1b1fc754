package rabbitmq

import "testing"

func TestAScanSeesWhatTheLastOneHeld(t *testing.T) {
	t.Parallel()
	_, c := connect(t)
	dead := c.settings.BridgeQueues(ownNames).Dead
	c.provision(dead)
	c.send(numbered(dead, 1, 3, 0)...)
	for scan := range 50 {
		if got := c.scanIDs(dead); len(got) != 3 {
			t.Fatalf("scan %d saw the letters %v", scan, got)
		}
	}
}

func TestAQueueIsWholeOnceItsScanHasEnded(t *testing.T) {
	t.Parallel()
	const messages = 2000
	v, c := connect(t)
	queue := c.queue(classic)
	c.send(numbered(queue, 1, messages, 0)...)
	c.scanIDs(queue)
	if got := v.Inspect(queue.Queue).Messages; got != messages {
		t.Errorf("it has %d of %d messages", got, messages)
	}
}
