package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testapps"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAppSpringAMQP(t *testing.T) {
	testapps.Need(t)
	t.Parallel()
	java := testbroker.Java(t, "testdata/SpringRPC.java", "org.springframework.amqp:spring-rabbit:4.2.0")
	p := startRPCPair(t, "")
	var want strings.Builder
	for _, way := range []string{"direct", "fixed", "exchange", "temporary"} {
		fmt.Fprintf(&want, "%[1]s-lamp: lamp costs 49\n%[1]s-desk: desk costs 49\n", way)
	}
	wantOutput(t, want.String(), append(java, p.fresh.URL, p.legacy.URL)...)
	noError(t, p.haveDeadLetters(0))
}
