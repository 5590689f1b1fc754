package connectors_test

import (
	"errors"
	"testing"

	"github.com/qbridge/qbridge/connectors"
)

func TestBaseScansOnlyItsDeadLetters(t *testing.T) {
	var base connectors.Base
	if err := base.Scan(t.Context(), base.Own(connectors.OwnNames{Dead: "dead"}).Dead, nil); err != nil {
		t.Errorf("the dead letters gave %v", err)
	}
	queue := base.NewAddress(connectors.UseHome)
	if queue.Resolve("") == nil || queue.Resolve("orders") != nil || queue.Key() != "orders" {
		t.Errorf("the address is %q", queue)
	}
	if err := base.Scan(t.Context(), queue, nil); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a queue gave %v", err)
	}
}
