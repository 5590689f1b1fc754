package bridge

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// parkAll puts the errands that owe it into the source's dead-letter queue.
func (s *session) parkAll(errands []*errand) error {
	var owing []*errand
	for _, e := range errands {
		if e.owesPark {
			owing = append(owing, e)
		}
	}
	if len(owing) == 0 {
		return nil
	}
	err := s.from.dead.ensure(s.working)
	if err == nil {
		err = s.sendDeadLetters(owing)
	}
	if err != nil {
		s.from.dead.doubt()
		return at(s.from, err).while("cannot park a message (" + oneLine(owing[0].reason) + ")")
	}
	return nil
}

func (s *session) sendDeadLetters(owing []*errand) error {
	letters, carriers := make([]*letter, len(owing)), make([]*errand, len(owing))
	for i, e := range owing {
		letters[i] = s.letterFor(e)
		carriers[i] = s.toDeadQueue(letters[i].seal())
		carriers[i].message.Arrival = e.in.Message.Arrival // a system's own dead-letter header may say where it was
	}
	trouble := s.aside.deliver(carriers)
	for i, e := range owing {
		if carriers[i].fate != pending {
			s.noteParked(e, letters[i])
		}
	}
	switch first := owing[0]; {
	case !first.owesPark:
		return trouble
	case len(owing) > 1:
		return firstOf(s.sendDeadLetters(owing[:1]), connectors.ErrBehind) // to learn whose fault it is
	case errors.Is(trouble, connectors.ErrRejected) && !first.halvedInVain:
		return s.sendInHalves(first, letters[0])
	default:
		return trouble
	}
}

// sendInHalves is for a letter that was rejected. The source held its message, so it
// is the reason and the rest that do not fit.
func (s *session) sendInHalves(e *errand, l *letter) error {
	head, tail := l.sealInHalves()
	for _, half := range []message.Message{tail, head} {
		if err := s.aside.deliver([]*errand{s.toDeadQueue(half)}); err != nil {
			e.halvedInVain = errors.Is(err, connectors.ErrRejected)
			return err
		}
	}
	s.noteParked(e, l)
	return nil
}

func (s *session) noteParked(e *errand, l *letter) {
	e.owesPark = false
	s.log.Warn("message parked", "id", l.ID, "reason", l.Reason)
}

func (s *session) toDeadQueue(m message.Message) *errand {
	e := &errand{size: int64(m.Size())}
	e.message, e.target = m, newTarget(RoleDead, s.name, s.from, s.from.dead.address, &plainPolicy)
	e.out = connectors.Outgoing{To: e.target.address, Message: &e.message}
	return e
}

func (s *session) letterFor(e *errand) *letter {
	id := make([]byte, 8)
	_, _ = rand.Read(id) // it never fails
	l := &letter{
		DeadLetter: DeadLetter{
			ID: hex.EncodeToString(id), Queue: s.name, System: s.from.name,
			Reason: oneLine(e.reason), At: time.Now(), Expired: e.fate == Expired, Message: e.in.Message,
		},
		bridge: s.bridge.world.Load().config.Name, via: s.role,
		route: e.in.Route, token: e.in.Token, addressedTo: e.in.AddressedTo,
	}
	switch {
	case e.reportTo != "":
		l.via, l.to = viaReport, e.reportTo
	case s.role == RoleSubscription:
		l.to = s.to()
	case s.role == RoleInlet && e.target != nil:
		l.via, l.Queue, l.route = RoleStandIn, e.target.name, "" // its route led only to the inlet
	}
	return l
}
