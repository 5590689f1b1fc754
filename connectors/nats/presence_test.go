package nats

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// A successor opens its source within confirm_timeout, which may be as short as the usual wait for a reader's answer.
func TestAFrozenReaderIsKnownWithinAShortTimeout(t *testing.T) {
	b := newBench(t)
	const subject = presencePrefix + "S.reader"
	must(b.conn.SubscribeSync(subject))
	b.check(b.conn.Flush())
	l := must(b.system.link(b.ctx, readConn))
	testbroker.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		if found, err := l.findReader(ctx, subject); found != frozenReader {
			return fmt.Errorf("found the reader %q and the error %w", found, err)
		}
		return nil
	})
}
