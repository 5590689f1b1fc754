package rabbitmq

import (
	"context"
	"time"
)

// An auto-delete queue goes, with its messages, when its last consumer leaves. So it is
// read with basic.get, which makes no consumer.

const (
	maxGets       = 256 // unanswered at once
	shortestPause = 2 * time.Millisecond
	longestPause  = 100 * time.Millisecond
)

type poller struct {
	asked int           // gets that have no answer yet
	burst int           // how many may have none; 0 during a pause
	pause time.Duration // the last one
}

func (r *reader) startPolling(ctx context.Context) error {
	r.source.mu.Lock()
	r.poller = &poller{burst: 1}
	r.poll()
	r.source.mu.Unlock()
	return classify(r.channel.Call(ctx, roundTrip))
}

func (r *reader) poll() {
	p := r.poller
	for ; !r.closing && p.asked < min(p.burst, r.wanted()-len(r.unsettled)); p.asked++ {
		_ = r.channel.Get(r.queue) // the channel's end fails the source
	}
}

func (p *poller) found() {
	p.asked, p.pause = p.asked-1, 0
	if p.burst > 0 {
		p.burst = min(p.burst+1, maxGets)
	}
}

func (r *reader) foundEmpty() {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	p := r.poller
	if p == nil {
		return
	}
	p.asked--
	if p.burst == 0 {
		return
	}
	p.burst, p.pause = 0, min(max(2*p.pause, shortestPause), longestPause)
	time.AfterFunc(p.pause, func() {
		r.source.mu.Lock()
		defer r.source.mu.Unlock()
		p.burst = 1
		r.poll()
	})
}
