package migrate

import (
	"context"
	"crypto/sha256"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// homeHolding is a system whose queue has a message for each letter.
type homeHolding struct {
	connectors.Base
	letters string
}

func (h homeHolding) Scan(_ context.Context, _ connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	for _, letter := range []byte(h.letters) {
		if _, err := visit(connectors.Delivery{Message: &message.Message{Body: []byte{letter}}}); err != nil {
			return err
		}
	}
	return nil
}

func TestCompareHome(t *testing.T) {
	for _, c := range []struct {
		delivered, held string
		found, absent   int64
	}{
		{"abcd", "cd", 2, 2},
		{"abcd", "bd", 2, 2},
		{"abab", "abz", 2, 2},
		{"ab", "aab", 2, 0},
	} {
		h := newHistory("b", nil)
		for _, letter := range []byte(c.delivered) {
			h.arrivals = append(h.arrivals, arrival{hash: sha256.Sum256([]byte{letter})})
		}
		p := &place{name: "b", isHome: true, system: homeHolding{letters: c.held}}
		p.compare(t.Context(), h)
		if p.found != c.found || p.absent != c.absent {
			t.Errorf("%+v: %d were found and %d absent", c, p.found, p.absent)
		}
	}
}
