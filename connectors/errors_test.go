package connectors_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/qbridge/qbridge/connectors"
)

func TestMarkKeepsClassAndCause(t *testing.T) {
	err := connectors.Mark(connectors.ErrFull, "queue %s: %w", "orders", io.EOF)
	if err.Error() != "queue orders: EOF" || !errors.Is(err, connectors.ErrFull) || !errors.Is(err, io.EOF) || errors.Is(err, connectors.ErrRejected) {
		t.Errorf("got %#v", err)
	}
}

type scriptedSink struct {
	connectors.Sink
	results connectors.Results
}

func (s scriptedSink) Send(context.Context, []connectors.Outgoing) connectors.Receipt {
	return s.results
}

func TestSendOneReturnsTheMessagesResult(t *testing.T) {
	if err := connectors.SendOne(t.Context(), scriptedSink{}, connectors.Outgoing{}); err != nil {
		t.Errorf("no results gave %v", err)
	}
	full := scriptedSink{results: connectors.Failed(1, connectors.ErrFull)}
	if err := connectors.SendOne(t.Context(), full, connectors.Outgoing{}); !errors.Is(err, connectors.ErrFull) {
		t.Errorf("a failed batch gave %v", err)
	}
}
