//go:build !noibmmq

package kinds

import (
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq"
)

func ibmMQ() []connectors.Kind { return []connectors.Kind{ibmmq.Kind()} }
