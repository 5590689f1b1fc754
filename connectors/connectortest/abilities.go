package connectortest

import (
	"reflect"
	"testing"

	"github.com/qbridge/qbridge/connectors"
)

// wantWholeAbilities fails for a connector that has only some methods of an optional
// interface, since the bridge would then use none of them.
func wantWholeAbilities(t *testing.T, value any, abilities ...reflect.Type) {
	t.Helper()
	got := reflect.TypeOf(value)
	for _, ability := range abilities {
		for method := range ability.Methods() {
			if _, has := got.MethodByName(method.Name); has && !got.Implements(ability) {
				t.Errorf("%s has %s, but does not implement %s", got, method.Name, ability)
			}
		}
	}
}

func checkAbilities(t *testing.T, settings connectors.Settings, system connectors.System) {
	t.Helper()
	wantWholeAbilities(t, settings, reflect.TypeFor[connectors.Replier](), reflect.TypeFor[connectors.ExchangeSettings]())
	wantWholeAbilities(t, system, reflect.TypeFor[connectors.Router](), reflect.TypeFor[connectors.Surveyor](), reflect.TypeFor[connectors.LogSystem]())
}
