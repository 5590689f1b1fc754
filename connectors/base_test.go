package connectors_test

import (
	"errors"
	"reflect"
	"testing"

	"github.com/qbridge/qbridge/connectors"
)

type plain struct{ connectors.Base }

func (p plain) Open(connectors.Env) connectors.System { return p }

func TestAPlainConnectorHasDefaults(t *testing.T) {
	queue := plain{}.NewAddress(connectors.UseHome)
	if queue.Resolve("") == nil || queue.Resolve("orders") != nil || queue.Key() != "orders" {
		t.Errorf("the address is %q", queue)
	}
	own := connectors.BridgeQueuesOf(plain{}, connectors.BridgeQueueNames{Dead: "dead", Replies: "replies"})
	if own.Dead.String() != "dead" || own.Replies != nil || own.ConnectorQueues != nil {
		t.Errorf("the bridge's queues are %+v", own)
	}
	if err := connectors.Scan(t.Context(), plain{}, queue, nil); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a scan gave %v", err)
	}
	if info, err := connectors.Inspect(t.Context(), plain{}, queue); err != nil || info.Ready != connectors.Unknown {
		t.Errorf("Inspect gave %+v and %v", info, err)
	}
}

func TestTheContractStaysSmall(t *testing.T) {
	methods := 0
	for _, required := range []reflect.Type{
		reflect.TypeFor[connectors.Settings](), reflect.TypeFor[connectors.Address](), reflect.TypeFor[connectors.System](),
		reflect.TypeFor[connectors.Source](), reflect.TypeFor[connectors.Sink](), reflect.TypeFor[connectors.Receipt](),
	} {
		methods += required.NumMethod()
	}
	if methods > 15 {
		t.Errorf("a connector must implement %d methods, want at most 15", methods)
	}
}
