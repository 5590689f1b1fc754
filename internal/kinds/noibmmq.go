//go:build noibmmq

package kinds

import "github.com/qbridge/qbridge/connectors"

// Loading IBM's library at run time needs the dynamic linker, so a fully static binary leaves the connector out.
func ibmMQ() []connectors.Kind { return nil }
