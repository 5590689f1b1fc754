package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/internal/wait"
)

const (
	stallCheckEvery = time.Second
	longestStall    = 30 * time.Second // the bridge keeps no time limit meanwhile
)

// watchForStall tells the bridge if a stream has read a round and does nothing with it. A server
// whose disk is full freezes the stream, and sends no refusal.
func (k *sink) watchForStall(l *link, s *stream) (stop func()) {
	if s == nil || k.options.OnBlocked == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(k.life)
	done := make(chan struct{})
	timer := time.AfterFunc(stallCheckEvery, func() {
		defer close(done)
		if l.flush(ctx) == nil { // until then, it may only be the network that is slow
			k.reportStall(ctx, l, s.config.Name)
		}
	})
	return func() {
		cancel()
		if !timer.Stop() {
			<-done
		}
	}
}

func (k *sink) reportStall(ctx context.Context, l *link, stream string) {
	const stalledAfter = 2 // checks that see no change
	var last uint64
	reason, unchanged, movedAt := "", -1, time.Now()
	setReason := func(to string) {
		if to != reason {
			reason = to
			k.options.OnBlocked(reason)
		}
	}
	defer setReason("")
	for ; time.Since(movedAt) < longestStall || reason == ""; unchanged++ {
		switch info, err := l.stream(ctx, stream); {
		case ctx.Err() != nil:
			return
		case err != nil:
			setReason(fmt.Sprintf("stream %s has not confirmed: %v", stream, err))
		case info.State.LastSeq != last:
			last, unchanged, movedAt = info.State.LastSeq, 0, time.Now()
			setReason("")
		case unchanged >= stalledAfter:
			setReason(fmt.Sprintf("stream %s neither stores nor refuses messages: is the server's disk full?", stream))
		}
		if !wait.Sleep(ctx, stallCheckEvery) {
			return
		}
	}
	k.fail(errors.New(reason))
}
