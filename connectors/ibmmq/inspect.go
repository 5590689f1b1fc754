package ibmmq

import (
	"context"
	"errors"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
)

type attributes struct {
	depth, readers int32 // -1 if not known, as for an alias or a remote queue
	volatile       bool  // messages are not persistent unless they say so

	backoutThreshold int32 // below 1 for none
	maxDepth         int32
	byPriority       bool
}

var unknownAttributes = attributes{depth: connectors.Unknown, readers: connectors.Unknown}

// inquire gives unknownAttributes, and no error, to a login that lacks +inq. The bridge works without them.
func inquire(conn *mqi.Conn, a *address) (attributes, error) {
	values, err := conn.Inquire(a.name(), mqi.Depth, mqi.OpenInputCount, mqi.DefaultPersistence, mqi.BackoutThreshold, mqi.MaxDepth, mqi.DeliverySequence)
	if mqi.ReasonOf(err) == mqi.NotAuthorized {
		return unknownAttributes, nil
	} else if err != nil {
		return unknownAttributes, queueError(a, "+inq on it", err)
	}
	return attributes{values[0], values[1], values[2] == 0, values[3], values[4], values[5] == 0}, nil
}

func (s *system) Inspect(ctx context.Context, queue connectors.Address) (connectors.QueueInfo, error) {
	a := queue.(*address)
	found, err := query(ctx, s.pool, func(c *connection) (attributes, error) {
		if err := s.tryUse(c, a); err != nil || a.QueueManager != "" {
			return unknownAttributes, err
		}
		return inquire(c.Conn, a)
	})
	if err != nil {
		return connectors.QueueInfo{}, err
	}
	info := s.countsOf(a, found)
	if a.contextOptional && a.role == roleHome && s.deniesIdentity(ctx, a) {
		info.Warnings = append(info.Warnings, "a message with a label or a trusted user will wait: the login needs +setid on the queue "+
			"and on the queue manager, or set context: none to drop those")
	}
	if found.volatile && a.role == roleStandIn {
		info.Warnings = append(info.Warnings, "DEFPSIST is NO: messages that are put with the default persistence do not survive a restart of the queue manager")
	}
	return info, nil
}

// Count opens the queue only to inquire, so it turns away no application that wants the queue to itself.
func (s *system) Count(ctx context.Context, queue connectors.Address) (connectors.QueueInfo, error) {
	a := queue.(*address)
	if a.QueueManager != "" {
		return s.countsOf(a, unknownAttributes), nil
	}
	found, err := query(ctx, s.pool, func(c *connection) (attributes, error) { return inquire(c.Conn, a) })
	return s.countsOf(a, found), err
}

func (s *system) countsOf(a *address, found attributes) connectors.QueueInfo {
	// MQ's depth leaves out what open units of work have got, and nothing counts those.
	info := connectors.QueueInfo{Ready: int64(found.depth), Unsettled: connectors.Unknown, Consumers: connectors.Unknown, Shared: a.Shared}
	if found.depth >= 0 {
		info.Limits = &connectors.Limits{MaxMessages: int64(found.maxDepth), RefusesWhenFull: true, Priorities: found.byPriority}
	} else {
		info.Advice = "MQ counts only a local queue on which the login has +inq"
	}
	if found.readers >= 0 {
		ours, held := s.reading(a)
		info.Consumers = max(int(found.readers)-ours, 0)
		if info.Consumers == 0 {
			info.Unsettled = int64(held)
		}
	}
	return info
}

// SizeLimit knows the limit of a local queue on which the login has +inq.
func (s *system) SizeLimit(ctx context.Context, queue connectors.Address) (connectors.SizeLimit, error) {
	a := queue.(*address)
	if a.QueueManager != "" {
		return connectors.SizeLimit{}, nil
	}
	return query(ctx, s.pool, func(c *connection) (connectors.SizeLimit, error) {
		values, err := c.Inquire(a.name(), mqi.MaxLength)
		if err != nil || values[0] <= 0 {
			return connectors.SizeLimit{}, queueError(a, "+inq on it", err)
		}
		return connectors.SizeLimit{Bytes: int64(values[0]), Setting: "the queue's MAXMSGL"}, nil
	})
}

func (s *system) deniesIdentity(ctx context.Context, a *address) bool {
	_, err := query(ctx, s.pool, func(c *connection) (struct{}, error) {
		return struct{}{}, putError(a, mqi.IdentityContext, c.try(a.name(), mqi.Output|mqi.OpenOptions(mqi.IdentityContext)))
	})
	return errors.Is(err, connectors.ErrDenied)
}

// tryUse returns what would keep the bridge from using the queue.
func (s *system) tryUse(c *connection, a *address) error {
	if a.role == roleHome || a.role == roleReply || a.role == roleDead {
		return c.tryOutput(a)
	}
	s.mu.Lock()
	tested := s.readable[a.Key()]
	s.mu.Unlock()
	if tested {
		return nil // opening it again could turn away a pipe that is starting
	}
	if err := c.try(a.name(), mqi.InputShared); mqi.ReasonOf(err) != mqi.ObjectInUse {
		return queueError(a, "+get on it", err)
	}
	return nil
}

// reading counts this system's own sources on a queue, and the messages they hold.
func (s *system) reading(a *address) (sources, held int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for source := range s.sources {
		if source.from.Key() == a.Key() {
			sources, held = sources+1, held+source.unsettled()
		}
	}
	return sources, held
}
