package rabbitmq

import (
	"context"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// A stream keeps its messages and, over AMQP 0-9-1, no reader's offset. So the bridge keeps its own
// position, and sets that against the stream whenever it begins to read or is asked what is waiting.

const (
	startAll = "all"
	startNew = "new"

	// replicaLag is how long a node's replica gets to catch up with what was read on another.
	replicaLag = 3 * time.Second
)

var _ connectors.Bookmarker = (*system)(nil)

// streamStatus is a stream, and where the bridge would go on reading it now.
type streamStatus struct {
	streamPosition
	saved streamPosition // of Version 0 if none is stored
	last  *entry         // nil if the stream is empty
}

// end is one past the newest message.
func (v *streamStatus) end() int64 {
	if v.last == nil {
		return v.Next
	}
	return v.last.offset + 1
}

// streamStatus compares the stored position with the stream. It does not save the result.
func (s *system) streamStatus(ctx context.Context, a *address) (v streamStatus, err error) {
	if v.saved, err = s.loadPosition(ctx, a.Queue); err != nil {
		return v, err
	}
	v.streamPosition = v.saved
	v.last, err = s.lastEntry(ctx, a.Queue)
	for began := time.Now(); err == nil && v.end() < v.Next && time.Since(began) < replicaLag; {
		wait.Sleep(ctx, streamSilence)
		v.last, err = s.lastEntry(ctx, a.Queue)
	}
	switch {
	case err != nil:
		return v, err
	case v.saved.Version == 0:
		v.streamPosition, err = s.firstPosition(ctx, a, v.last)
		return v, err
	case v.last == nil, v.oldest() == v.end() && v.Sum == v.last.sum():
		return v, nil
	}
	first, err := s.firstOffset(ctx, a.Queue)
	if err != nil {
		return v, err
	}
	same, err := s.isSameStream(ctx, a.Queue, &v, first)
	if !same {
		v.streamPosition = newPosition(0)
		v.gaps = v.saved.gaps
		v.Replaced = true
	}
	v.miss(first, first)
	return v, err
}

// firstPosition is where the address says to begin. On an empty stream both choices are the same.
func (s *system) firstPosition(ctx context.Context, a *address, last *entry) (streamPosition, error) {
	p := newPosition(0)
	switch {
	case last == nil:
	case a.Start == startNew:
		p.pass(last)
	case a.Start == startAll:
		first, err := s.firstOffset(ctx, a.Queue)
		return newPosition(first), err
	default:
		return p, connectors.Mark(connectors.ErrUnreadable,
			"%q is a stream, which keeps what its consumers have read: give its address 'start: all' to carry that too, or 'start: new' to leave it", a.Queue)
	}
	return p, nil
}

// firstOffset is for a stream that has had messages.
func (s *system) firstOffset(ctx context.Context, queue string) (int64, error) {
	first, err := s.entryAt(ctx, queue, firstMessage)
	if first == nil && err == nil {
		err = fmt.Errorf("stream %q has just become empty", queue)
	}
	if err != nil {
		return 0, err
	}
	return first.offset, nil
}

// isSameStream looks for the message that was read last, unless retention has removed it.
func (s *system) isSameStream(ctx context.Context, queue string, v *streamStatus, first int64) (bool, error) {
	if v.end() < v.Next || v.Sum == 0 || first >= v.Next {
		return v.end() >= v.Next, nil
	}
	e, err := s.entryAt(ctx, queue, v.Next-1)
	if err != nil || e == nil {
		return true, err
	}
	if e.offset >= v.Next { // retention may have moved on since
		first, err = s.firstOffset(ctx, queue)
		return first >= v.Next, err
	}
	return e.sum() == v.Sum, nil
}

// Bookmark counts nothing as lost: while the stream was a home, its consumers were the ones to read it.
func (s *system) Bookmark(ctx context.Context, standIn connectors.Address) error {
	a, err := queueAt(standIn)
	if err != nil {
		return err
	}
	v, err := s.streamStatus(ctx, a)
	if err != nil {
		return err
	}
	if a.Start == startNew && v.last != nil {
		v.Next, v.Sum = v.end(), v.last.sum()
	}
	v.gaps = v.saved.gaps
	return s.savePosition(ctx, a.Queue, &v.streamPosition)
}

// ensurePosition stores the starting offset for "start: new" when the bridge first runs, even if the home is not ready yet.
func (s *system) ensurePosition(ctx context.Context, a *address) error {
	if !s.readsFromEnd(a) {
		return nil
	}
	if kind, err := s.probeType(ctx, a.Queue); kind != stream {
		return err
	}
	if saved, err := s.loadPosition(ctx, a.Queue); saved.Version != 0 || err != nil {
		return err
	}
	return s.Bookmark(ctx, a)
}

// awaitStream is ensurePosition for a stream that is missing. Whoever creates it, all that it gets is new.
func (s *system) awaitStream(ctx context.Context, a *address) error {
	if !s.readsFromEnd(a) {
		return nil
	}
	if saved, err := s.loadPosition(ctx, a.Queue); saved.Version != 0 || err != nil {
		return err
	}
	return s.savePosition(ctx, a.Queue, new(newPosition(0)))
}

func (s *system) readsFromEnd(a *address) bool {
	return a.use == connectors.UseStandIn && a.Start == startNew && s.running.Load()
}

// countStream replaces the broker's count of all that a stand-in holds with what is yet to be carried.
func (s *system) countStream(ctx context.Context, a *address, info *connectors.QueueInfo) error {
	v, err := s.streamStatus(ctx, a)
	if err != nil {
		return err
	}
	info.Offsets = &connectors.Offsets{
		Next: v.oldest(), End: v.end(), Lost: v.Lost, Unreadable: v.Unreadable, Single: v.Single,
		Replaced: v.Replaced || v.last == nil && v.Next > 0, FromEnd: a.Start == startNew,
	}
	info.Ready, info.Unsettled, info.Consumers, info.Shared = 0, 0, connectors.Unknown, true
	if v.last != nil {
		info.Ready = v.skipTo(v.end())
	}
	if v.Lost > 0 {
		info.Warnings = append(info.Warnings, fmt.Sprintf("the stream's retention has removed up to %d that the bridge had not read", v.Lost))
	}
	return nil
}
