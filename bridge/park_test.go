package bridge_test

import (
	"errors"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// The system refuses the letter in parts too. Each attempt must leave the other letter stored once.
func TestADeadLetterThatDoesNotFitRepeatsNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.Rules = ruleFunc(func(m *message.Message) error {
			if body := string(m.Body); body == "stubborn" || body == "plain" {
				return errors.New("no")
			}
			return nil
		})
		r.a.onSend = func(out connectors.Outgoing) error {
			if out.Message.Headers.Text("padding") != "" || out.Message.Headers.Text("Qbridge-Dead-Part") != "" {
				return connectors.Mark(connectors.ErrRejected, "the headers are too large")
			}
			return nil
		}
		r.start()
		r.warmUp()
		r.a.put("orders", text("stubborn", "padding", "much"), text("plain"))
		r.pass(time.Minute)
		r.wantState(bridge.Waiting, "the headers are too large")
		r.wantBodies(r.a, "qbridge.dead", "plain")

		r.a.do(func() { r.a.onSend = nil })
		r.settle()
		r.wantParked("no", "no")
		r.wantBodies(r.a, "orders")
	})
}
