package main

import (
	"context"
	"errors"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// handler is a connector whose queues are a Go function. A nil result confirms the
// message, connectors.ErrRejected parks it, and any other has it sent again.
type handler struct {
	connectors.Base
	handle func(ctx context.Context, queue string, m *message.Message) error
}

func (h handler) kind() connectors.Kind {
	return connectors.Kind{Name: h.Kind(), NewSettings: func() connectors.Settings { return &handler{handle: h.handle} }}
}

func (handler) Kind() string                            { return "handler" }
func (h handler) Open(connectors.Env) connectors.System { return h }

func (h handler) OpenSink(context.Context, connectors.SinkOptions) (connectors.Sink, error) {
	return &sink{handler: h}, nil
}

// sink keeps order: once a message must be sent again, so must all behind it.
type sink struct {
	handler
	failed bool
}

// Probe comes before the bridge sends again.
func (s *sink) Probe(context.Context, connectors.Address) error {
	s.failed = false
	return nil
}

func (s *sink) Send(ctx context.Context, batch []connectors.Outgoing) connectors.Receipt {
	results := connectors.Failed(len(batch), connectors.ErrBehind)
	for i := 0; i < len(batch) && !s.failed; i++ {
		results[i] = s.handle(ctx, batch[i].To.String(), batch[i].Message)
		s.failed = results[i] != nil && !errors.Is(results[i], connectors.ErrRejected)
	}
	return results
}
