package retire

import (
	"context"
	"errors"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/text"
)

// checkCallers looks for replies that are owed to the system, or on their way there.
func (c *check) checkCallers(ctx context.Context) {
	for _, p := range c.Bridge.RetryQueuesFor(c.system) {
		if p.Address.Traits().PushOnly {
			continue
		}
		switch retry := c.inspect(ctx, p.System, p.Address); {
		case connectors.NeedsOperator(retry.err): // then the bridge has none either
		case retry.err != nil:
			c.need(p.Address.String(), "replies for %s may wait in it on %s, which cannot be asked: mend that, and run this again (%v)", c.system, p.System, retry.err)
		case heldBy(&retry.QueueInfo) > 0:
			c.need(p.Address.String(), "it holds %s on %s for callers on %s: let the bridge carry them", text.Count(heldBy(&retry.QueueInfo), "message"), p.System, c.system)
		}
	}

	waiting, err := c.waitingCallers(ctx)
	if err != nil {
		c.need("", "the reply addresses in use on %s cannot be read: %v", c.system, err)
	}
	var callers []bridge.WaitingCaller
	var addresses []connectors.Address
	for _, w := range waiting {
		if address, err := connectors.ReplyAddress(c.File.Systems[c.system].Settings, w.ReplyTo); err == nil { // else no reply could go there
			callers, addresses = append(callers, w), append(addresses, address)
		}
	}
	for i, queue := range c.inspectAll(ctx, addresses) {
		if w := callers[i]; !errors.Is(queue.err, connectors.ErrNoQueue) {
			c.need(w.ReplyTo, "this reply address on %s is in use, by %s with no reply yet: wait for the replies or until %s, or delete the queue if its callers have gone",
				c.system, text.Count(w.Requests, "request"), clock(w.Until))
		}
	}
}

func (c *check) waitingCallers(ctx context.Context) ([]bridge.WaitingCaller, error) {
	if _, bridgeRuns := c.Pipes(ctx); !bridgeRuns && c.State.Exists() && c.State.BelongsToAnotherUser() {
		return nil, errors.New("the state belongs to another user: run this as the bridge's, or while the bridge runs")
	}
	ctx, cancel := context.WithTimeout(ctx, 10*ops.Timeout) // a day of requests may be millions
	defer cancel()
	return c.Bridge.WaitingCallers(ctx, c.system)
}
