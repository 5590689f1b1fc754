package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const callers = 50

var answerPrefix = []byte("re: ")

func requests(r *rig) {
	total := 4 * r.messages
	r.report.table(fmt.Sprintf("%s requests from %d callers", figure(float64(total)), callers),
		"Route", "Requests/s", "CPU, µs each", "Peak MiB after a quarter", "Peak MiB at the end")
	for _, on := range r.bothWays() {
		l := r.newLane(on)
		bridge := r.startBridge("", l)
		bridge.awaitPipes()
		calls := r.newCalls(l)
		cpu, started := bridge.cpu(), time.Now()
		calls.until(total / 4)
		early := bridge.peakMiB()
		calls.until(total)
		took, late := time.Since(started), bridge.peakMiB()
		r.report.row(on.String(), figure(float64(total)/took.Seconds()), figure(microseconds(bridge.cpu()-cpu)/float64(total)), figure(early), figure(late))
		r.report.atMost(fmt.Sprintf("%s, %s requests answered: memory against the first quarter", on, figure(float64(total))), late/early, flat)
		bridge.stop()
		calls.stopAnswering()
		l.remove()
	}
}

// calls are callers on a lane's source, each with a reply address of its own, and a responder at its destination.
type calls struct {
	rig           *rig
	lane          lane
	callers       []caller
	made          int
	stopAnswering func()
	errs          chan error
}

type caller struct {
	inbox   string
	answers chan parcel
}

func (r *rig) newCalls(l lane) *calls {
	c := &calls{rig: r, lane: l, callers: make([]caller, callers), errs: make(chan error, 1)}
	for i := range c.callers {
		answers := make(chan parcel, 1)
		c.callers[i] = caller{l.from.(inboxes).openInbox(func(p parcel) { answers <- p }), answers}
	}
	c.stopAnswering = l.to.consume(l.destination, func(p parcel) {
		if err := l.to.send(p.replyTo, parcel{id: "answer", correlation: p.correlation, body: slices.Concat(answerPrefix, p.body)[:usualSize]}); err != nil {
			select {
			case c.errs <- err:
			default:
			}
		}
	})
	return c
}

// until returns once so many requests in all have had their own answers.
func (c *calls) until(total int) {
	var next atomic.Int64
	next.Store(int64(c.made))
	group, ctx := errgroup.WithContext(context.Background())
	for _, who := range c.callers {
		group.Go(func() (err error) {
			body := backlog{size: usualSize}.body()
			for n := int(next.Add(1)); n <= total && err == nil; n = int(next.Add(1)) {
				err = c.call(ctx, who, numbered(body, n))
			}
			return err
		})
	}
	c.rig.must(group.Wait())
	c.made = total
}

func (c *calls) call(ctx context.Context, who caller, request parcel) error {
	request.correlation, request.replyTo = "call-"+request.id, who.inbox
	if err := c.lane.from.send(c.lane.source, request); err != nil {
		return err
	}
	select {
	case answer := <-who.answers:
		echo, ok := bytes.CutPrefix(answer.body, answerPrefix)
		if !ok || answer.correlation != request.correlation || !bytes.Equal(echo, request.body[:usualSize-len(answerPrefix)]) {
			return fmt.Errorf("%s got a wrong answer, with the correlation id %q", request.correlation, answer.correlation)
		}
		return nil
	case err := <-c.errs:
		return fmt.Errorf("the responder: %w", err)
	case <-time.After(testbroker.Patience):
		return fmt.Errorf("%s got no answer", request.correlation)
	case <-ctx.Done():
		return ctx.Err()
	}
}
