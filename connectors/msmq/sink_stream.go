package msmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

const (
	longestResendPause = 30 * time.Second

	// Windows holds back a receipt while more of the stream is coming, for 10 s at most.
	longestReceiptDelay = 12 * time.Second
)

// sendStreamed posts messages for one transactional queue, without waiting for their receipt.
func (k *sink) sendStreamed(ctx context.Context, current *attempt, transfers []*transfer) {
	to := transfers[0].to
	posted, err := k.postStreamed(ctx, current, transfers)
	if err == nil {
		return
	}
	k.fail(current, to, err)
	k.fail(current, to, connectors.ErrBehind) // in a stream, a rejection stops those behind it too
	for _, t := range transfers[posted:] {
		t.result, err = err, cmp.Or(ctx.Err(), connectors.ErrBehind)
	}
}

func (k *sink) postStreamed(ctx context.Context, current *attempt, transfers []*transfer) (posted int, err error) {
	to := transfers[0].to
	if err := k.failure(current, to); err != nil {
		return 0, err
	}
	directory, listening, err := k.system.receiptDirectory(ctx)
	if err != nil {
		return 0, err
	}
	stream, err := k.system.outgoing.get(ctx, keyOutgoing+k.options.Pipe+"/"+to.url, listening)
	if err != nil {
		return 0, err
	}
	if err := stream.posting.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer stream.posting.Release(1)
	if err := stream.number(ctx, k, current, transfers, queueURL(directory, srmp.OrderQueue)); err != nil {
		return 0, err
	}
	for i, t := range transfers {
		t.stream = stream
		if t.repeat || t.pending.isConfirmed() {
			continue
		}
		if err := k.post(ctx, to.postTo, t.message); err != nil {
			stream.withdraw(t.pending)
			return i, connectors.HoldTooLarge(t.waits, err)
		}
		stream.lastPost = time.Now()
	}
	return len(transfers), nil
}

// awaitReceipt resends the stream until a receipt covers the transfer. It tells the
// bridge that it is blocked, because a time-out would only make duplicates.
func (k *sink) awaitReceipt(ctx context.Context, t *transfer) error {
	began, pause := time.Now(), k.system.settings.ResendAfter
	reason := func() string {
		return fmt.Sprintf("MSMQ answered 200 for the queue %s but sent no stream receipt; can Windows reach %s?", t.to.Queue, t.stream.receiptsTo())
	}
	for resends := 0; ; resends++ {
		select {
		case <-t.pending.confirmed:
			return nil
		case <-ctx.Done():
			return fmt.Errorf("%s (%w)", reason(), ctx.Err())
		case <-time.After(pause):
		}
		resent, err := k.resend(ctx, t, time.Since(began) > longestReceiptDelay)
		if err != nil && !t.pending.isConfirmed() {
			// Whatever the refusal says, the first copy may be stored.
			return errors.New("resend for lack of a stream receipt: " + err.Error())
		}
		if !resent {
			resends--
			continue
		}
		if resends == 1 && k.options.OnBlocked != nil {
			k.options.OnBlocked(reason())
			defer k.options.OnBlocked("")
		}
		pause = min(2*pause, max(pause, longestResendPause))
	}
}

// resend posts every unconfirmed message again, unless the stream is so busy that no receipt is due yet.
func (k *sink) resend(ctx context.Context, t *transfer, overdue bool) (resent bool, err error) {
	if err := t.stream.posting.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer t.stream.posting.Release(1)
	if !overdue && time.Since(t.stream.lastPost) < k.system.settings.ResendAfter/2 {
		return false, nil
	}
	for _, pending := range t.stream.unconfirmed() {
		if pending.isConfirmed() {
			continue
		}
		// While the sink is blocked, the bridge keeps no time limit.
		limited, cancel := context.WithTimeout(ctx, workLimit)
		err := k.system.client.post(limited, t.to.postTo, pending.message)
		cancel()
		if err != nil {
			return true, err
		}
	}
	return true, nil
}
