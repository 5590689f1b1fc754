package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/message"
)

// Request sends m, and returns the temporary queue on which the replies will arrive.
func Request(ctx context.Context, system connectors.System, to connectors.Address, m *message.Message) (connectors.Source, error) {
	requester, ok := system.(connectors.Requester)
	if !ok {
		return nil, errors.New("this kind of system has no temporary queues; use 'qbridge send --reply-to'")
	}
	opening, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	replies, replyTo, err := requester.OpenTemporary(opening)
	if err != nil {
		return nil, err
	}
	m.ReplyTo, m.CorrelationID = replyTo, cmp.Or(m.CorrelationID, uuid.NewString())
	out := &Sender{System: system, To: to, Timeout: ops.Timeout}
	defer out.Close()
	if err := out.sendOne(ctx, m); err != nil {
		return nil, errors.Join(err, ops.Close(replies))
	}
	return replies, nil
}

// ErrUnanswerable means that a request has no caller to answer, so that another attempt would fail too.
var ErrUnanswerable = errors.New("not answered")

// Reply answers a request in its system's ordinary way. It changes s.To.
func (s *Sender) Reply(ctx context.Context, settings connectors.Settings, d connectors.Delivery, body []byte) error {
	request := d.Message
	if request.ReplyTo == "" {
		return fmt.Errorf("%w: the message has no reply address", ErrUnanswerable)
	}
	to, err := connectors.ReplyAddress(settings, request.ReplyTo)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnanswerable, err)
	}
	reply := &message.Message{Body: body}
	reply.CorrelationID = cmp.Or(request.CorrelationID, request.ID)
	reply.Persistent = request.Persistent && !to.Traits().Temporary
	if d.Answer != nil {
		reply.CorrelationID = cmp.Or(d.Answer.CorrelationID, reply.CorrelationID)
		reply.ID, reply.Native = d.Answer.ID, d.Answer.Native
	}
	s.To = to
	switch err := s.sendOne(ctx, reply); {
	case errors.Is(err, connectors.ErrNoQueue), errors.Is(err, connectors.ErrRejected):
		return fmt.Errorf("%w: %w", ErrUnanswerable, err)
	case err != nil:
		return fmt.Errorf("answer to %s: %w", to, err)
	}
	return nil
}
