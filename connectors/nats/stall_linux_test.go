package nats

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// A limit on the size of its files fails the server's writes as a full disk does.
func TestFullDiskIsAnnounced(t *testing.T) {
	t.Parallel()
	server := testbroker.StartNATSProcess(t)
	b := &bench{T: t, ctx: t.Context(), settings: valid(t, at(server.URL))}
	b.system = b.open(b.settings)
	home := b.home(address{})
	b.provision(home)
	reasons := make(chan string, 16)
	sink := must(b.system.OpenSink(b.ctx, connectors.SinkOptions{Pipe: testPipe, OnBlocked: func(reason string) { reasons <- reason }}))
	defer func() { _ = sink.Close(b.ctx) }()
	b.check(unix.Prlimit(server.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{}, nil))

	results := make(chan []error, 1)
	go func() { results <- b.send(sink, numbered(home, span(1, 3), false)) }()
	select {
	case reason := <-reasons:
		if !strings.Contains(reason, "disk full") {
			t.Errorf("the reason is %q", reason)
		}
	case got := <-results:
		t.Errorf("got %v", got)
	}
}
