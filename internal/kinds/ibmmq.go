//go:build !noibmmq

package kinds

import (
	"github.com/qbridge/qbridge/connectors"
)

func ibmMQ() []connectors.Kind { return []connectors.Kind{} }
