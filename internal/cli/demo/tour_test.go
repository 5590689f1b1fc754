package demo

import (
	"context"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/kinds"
)

// damaging alters whatever it reads.
type damaging struct{ application }

func (d damaging) receive(ctx context.Context, queue string) (appMessage, error) {
	n, err := d.application.receive(ctx, queue)
	n.label = "altered"
	return n, err
}

func TestTheTourNoticesDamage(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	defer cancel()
	d, err := Start(ctx, Options{Kinds: kinds.All()})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	d.shop = damaging{d.shop}
	var steps []Step
	if d.Tour(ctx, func(s Step) { steps = append(steps, s) }) || len(steps) != 2 || steps[0].Failed() || !strings.Contains(steps[1].Seen, "altered") {
		t.Errorf("got %+v", steps)
	}
}
