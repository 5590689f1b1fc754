package ibmmq

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
)

// Scan browses, which changes nothing about a message. It visits in the order of
// delivery, which puts higher priorities first.
func (s *system) Scan(ctx context.Context, queue connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	from := queue.(*address)
	conn, err := s.pool.connect(ctx)
	if err != nil {
		return err
	}
	b := &browser{from: from, conn: conn}
	defer func() {
		_ = b.call(ctx, func() error { conn.Disconnect(); return nil }) // it disconnects later, if not now
	}()
	if err := b.call(ctx, b.open); err != nil {
		return err
	}
	// Stopping at the depth keeps a scan from chasing messages that keep coming.
	for mode, left := mqi.BrowseFirst, b.depth; left != 0; mode, left = mqi.BrowseNext, left-1 {
		if err := b.call(ctx, func() error { return b.next(mode) }); mqi.ReasonOf(err) == mqi.NoMessage {
			break
		} else if err != nil {
			return err
		}
		verdict, err := visit(decode(from, &b.current.Descriptor, b.current.Data, time.Now()))
		if err == nil && verdict&connectors.Remove != 0 {
			err = b.call(ctx, b.remove)
		}
		if err != nil || verdict&connectors.Stop != 0 {
			return err
		}
	}
	return nil
}

type browser struct {
	calling       sync.Mutex
	from          *address
	conn          *mqi.Conn
	cursor, input *mqi.Queue
	buffer        mqi.Buffer
	depth         int32 // negative if not known
	current       mqi.Message
}

func (b *browser) call(ctx context.Context, work func() error) error {
	return awaitDone(ctx, func() error {
		b.calling.Lock()
		defer b.calling.Unlock()
		return work()
	})
}

func (b *browser) open() (err error) {
	if b.cursor, err = b.conn.Open(b.from.name(), mqi.Browse); err != nil {
		return queueError(b.from, "+browse on it", err)
	}
	found, err := inquire(b.conn, b.from)
	b.depth = found.depth
	return err
}

func (b *browser) next(mode mqi.Mode) (err error) {
	b.current, err = b.cursor.Get(&b.buffer, mode, mqi.Selector{}, 0)
	return queueError(b.from, "+browse on it", err)
}

// remove opens the queue for input only now, so that looking needs no right to take.
func (b *browser) remove() (err error) {
	selector := b.current.Selector()
	if !selector.Exact() {
		return errors.New("the queue manager gave no token for the message, so it cannot be told from others with its MsgId")
	}
	if b.input == nil {
		b.input, err = b.conn.Open(b.from.name(), mqi.InputShared)
	}
	if err == nil {
		_, err = b.input.Get(&b.buffer, mqi.Take, selector, 0)
	}
	if err == nil || mqi.ReasonOf(err) == mqi.NoMessage {
		err = b.conn.Commit()
	}
	return queueError(b.from, "+get on it", err)
}
