package main

import (
	"context"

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
	return connectors.Kind{Name: "handler", NewSettings: func() connectors.Settings { return &handler{handle: h.handle} }}
}

func (h handler) Open(connectors.Env) connectors.System { return h }

func (h handler) OpenSink(context.Context, connectors.SinkOptions) (connectors.Sink, error) {
	return connectors.SinkFunc(func(ctx context.Context, out connectors.Outgoing) error {
		return h.handle(ctx, out.To.String(), out.Message)
	}), nil
}
