package connectors_test

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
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

func TestThePackageCommentNamesEveryInterface(t *testing.T) {
	comment, _, _ := strings.Cut(readFile(t, "connectors.go"), "\npackage connectors")
	files, _ := filepath.Glob("*.go")
	for _, file := range files {
		for _, declared := range regexp.MustCompile(`(?m)^type ([A-Z]\w*) interface`).FindAllStringSubmatch(readFile(t, file), -1) {
			if !strings.Contains(comment, "["+declared[1]+"]") {
				t.Errorf("%s declares %s, which the package comment does not name", file, declared[1])
			}
		}
	}
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
