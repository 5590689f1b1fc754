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

// Request sends m, and has r take the replies.
func (e Endpoint) Request(ctx context.Context, m *message.Message, r Receiver) error {
	replies, err := e.sendRequest(ctx, m)
	if err != nil {
		return e.explain("send a request to", err)
	}
	return e.explain("get a reply from", r.run(ctx, replies))
}

// sendRequest returns the temporary queue on which the replies will arrive.
func (e Endpoint) sendRequest(ctx context.Context, m *message.Message) (connectors.Source, error) {
	requester, ok := e.system().(connectors.Requester)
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
	out := e.newSender(ops.Timeout)
	defer out.close()
	if err := out.sendOne(ctx, m); err != nil {
		return nil, errors.Join(err, ops.Close(replies))
	}
	return replies, nil
}

// errUnanswerable means that a request has no caller to answer, so that another attempt would fail too.
var errUnanswerable = errors.New("not answered")

// reply answers a request in its system's ordinary way. It changes s.to.
func (s *sender) reply(ctx context.Context, settings connectors.Settings, d connectors.Delivery, body []byte) error {
	request := d.Message
	if request.ReplyTo == "" {
		return fmt.Errorf("%w: the message has no reply address", errUnanswerable)
	}
	to, err := connectors.ReplyAddress(settings, request.ReplyTo)
	if err != nil {
		return fmt.Errorf("%w: %w", errUnanswerable, err)
	}
	reply := &message.Message{Body: body}
	reply.CorrelationID = cmp.Or(request.CorrelationID, request.ID)
	reply.Persistent = request.Persistent && !to.Traits().Temporary
	if d.Answer != nil {
		reply.CorrelationID = cmp.Or(d.Answer.CorrelationID, reply.CorrelationID)
		reply.ID, reply.Native = d.Answer.ID, d.Answer.Native
	}
	s.to = to
	switch err := s.sendOne(ctx, reply); {
	case errors.Is(err, connectors.ErrNoQueue), errors.Is(err, connectors.ErrRejected):
		return fmt.Errorf("%w: %w", errUnanswerable, err)
	case err != nil:
		return fmt.Errorf("answer to %s: %w", to, err)
	}
	return nil
}
