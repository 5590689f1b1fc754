package integration

import (
	"bufio"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// cutBefore relays connections to a NATS server until a client sends a body, which the server
// does not get. It then takes no new connection, and closes cut once the server has read the rest.
func cutBefore(t *testing.T, upstream, body string) (url string, cut <-chan struct{}) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	noError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	done := make(chan struct{})
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", upstream)
		if err != nil {
			return
		}
		defer server.Close()
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			_, _ = io.Copy(client, server)
		}()
		for lines := bufio.NewReader(client); err == nil; {
			var line string
			line, err = lines.ReadString('\n')
			if line == body+"\r\n" {
				if listener.Close() == nil {
					defer close(done)
				}
				_ = server.(*net.TCPConn).CloseWrite()
				<-ended
				return
			}
			_, _ = io.WriteString(server, line) // the client finds out by itself
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return "nats://" + listener.Addr().String(), done
}

func TestDefaultPipeRepeatsNothingAfterACutBatchConsumptionAndARestartOfNATS(t *testing.T) {
	t.Parallel()
	const total = 600
	for _, cutAt := range []int{130, 333} {
		t.Run(strconv.Itoa(cutAt), func(t *testing.T) {
			t.Parallel()
			s := newTwoNATS(t, ordersToFar)
			// It takes no atomic batches, which a busy machine would favour, and of which a cut leaves nothing.
			natsStream(t, s.far, jetstream.StreamConfig{
				Name: "orders", Subjects: []string{"orders"}, Retention: jetstream.WorkQueuePolicy, AllowBatchPublish: true,
			})
			s.mustRun("provision")
			sendNATSNumbers(t, s.near, "orders", 1, total)
			url, cut := cutBefore(t, s.farServer.Addr, strconv.Itoa(cutAt))
			const systems = "systems:\n  near: {kind: nats, url: %q}\n  far: {kind: nats, url: %q}\n%s"
			s.configure(systems, s.nearServer.URL, url, ordersToFar)
			bridge := s.start()
			select {
			case <-cut:
			case <-time.After(testbroker.Patience):
				t.Fatalf("message %d was not sent", cutAt)
			}
			bridge.kill()

			// Each stream answers after it has stored what came before.
			_, err := s.far.Publish(t.Context(), "orders", []byte("0"))
			noError(t, err)
			receipts, err := s.far.Stream(t.Context(), "qbridge_receipts")
			noError(t, err)
			_, err = s.far.Publish(t.Context(), strings.Replace(receipts.CachedInfo().Config.Subjects[0], ">", "end", 1), nil)
			noError(t, err)

			consumed := storedNumbers(t, s.far, "orders", cutAt)[:cutAt-1]
			home, err := s.far.Stream(t.Context(), "orders")
			noError(t, err)
			noError(t, home.Purge(t.Context()))
			s.farServer.Stop()
			s.farServer.Start()

			s.reconfigure(ordersToFar)
			s.start()
			natsAwaitEmpty(t, s.near, "orders")
			wantNumbers(t, append(consumed, storedNumbers(t, s.far, "orders", total-len(consumed))...), 1, total)
		})
	}
}
