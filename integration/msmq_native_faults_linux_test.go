package integration

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/msmqsim"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// A circuit takes numbered messages off MSMQ, through real RabbitMQ and back to MSMQ, on queues of each sort.
// A third route, through real NATS, is exactly once.
type circuit struct {
	*nativeSite
	sent int
}

// The ways through the circuit.
var circuitRoutes = []struct {
	from, to            string
	transactional, once bool
}{
	{private("a"), private("a-back"), true, false},
	{private("b"), `far\private$\b-back`, false, false},
	{private("c"), private("c-back"), true, true},
}

func newCircuit(t *testing.T) *circuit {
	c := &circuit{nativeSite: newNativeSite(t).installMSMQ()}
	for _, route := range circuitRoutes {
		c.msmq.Create(route.from, msmqsim.Queue{Transactional: route.transactional})
		c.msmq.Create(route.to, msmqsim.Queue{Transactional: route.transactional})
	}
	c.rabbit.Declare("a", nil)
	c.rabbit.Declare("b", nil)
	c.setUp("", fmt.Sprintf(`
  same-rabbit: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %[2]q}
  same-cloud: {kind: nats, url: %[2]q}
queues:
  a: {home: rabbit, foreign_in: [windows]}
  b: {home: rabbit, foreign_in: [windows]}
  c: {home: cloud, foreign_in: [windows]}
  c-back: {home: windows, foreign_in: [same-cloud], addresses: {same-cloud: c, windows: {transactional: true}}}
  a-back: {home: windows, foreign_in: [same-rabbit], addresses: {same-rabbit: a, windows: {transactional: true}}}
  b-back: {home: windows, foreign_in: [same-rabbit], addresses: {same-rabbit: b, windows: 'far\private$\b-back'}}`, c.rabbit.URL, testbroker.StartNATS(t).URL))
	c.mustRun("provision", "--on", "cloud")
	return c
}

func (c *circuit) send() {
	const each = 2
	for _, route := range circuitRoutes {
		c.sendNumbers(route.from, route.transactional, c.sent+1, c.sent+each)
	}
	c.sent += each
}

// awaitAll waits until all that was sent has arrived, and demands that it came in order.
func (c *circuit) awaitAll(fault string) {
	c.t.Helper()
	for _, route := range circuitRoutes {
		testbroker.Eventually(c.t, func() error {
			arrived := c.numbersOf(c.msmq.Messages(route.to))
			if !route.once {
				arrived = firstArrivals(arrived)
			}
			if left := len(c.msmq.Messages(route.from)); left > 0 || !slices.Equal(arrived, numbersFrom(1, c.sent)) {
				return fmt.Errorf("after %s, %d are left and %s has %d of %d, ending %v", fault, left, route.to, len(arrived), c.sent, arrived[max(len(arrived)-8, 0):])
			}
			return nil
		})
	}
	c.awaitMessages(private("qbridge.returned.copies"), 0)
}

// strike sends messages until the nth use of a call has met the fault, and reports false if the call is not used so often.
func (c *circuit) strike(call string, nth int64, fault func(takeEffect func()) string) (struck bool) {
	var uses atomic.Int64
	c.msmq.Intercept(func(name string, takeEffect func()) string {
		if name == call && uses.Add(1) == nth {
			return fault(takeEffect)
		}
		takeEffect()
		return ""
	})
	c.send()
	c.awaitAll(fmt.Sprintf("a fault in use %d of %s", nth, call))
	c.msmq.Intercept(nil)
	return uses.Load() >= nth
}

func TestWindowsLosesNothingWhenACallFails(t *testing.T) {
	c := newCircuit(t)
	c.start()
	c.send()
	c.awaitAll("no fault")
	for _, f := range []struct {
		call, code string
		late       bool // the call takes effect all the same
		opening    bool
		most       int64
	}{
		{call: "MQSendMessage", code: "MQ_ERROR_INSUFFICIENT_RESOURCES", most: 12},
		{call: "MQSendMessage", code: "MQ_ERROR_SERVICE_NOT_AVAILABLE", late: true, most: 12},
		{call: "MQBeginTransaction", code: "MQ_ERROR", most: 8},
		{call: "Commit", code: "MQ_ERROR_INSUFFICIENT_RESOURCES", most: 8},
		{call: "Commit", code: "MQ_ERROR_SERVICE_NOT_AVAILABLE", late: true, most: 8},
		{call: "MQReceiveMessageByLookupId", code: "MQ_ERROR_SERVICE_NOT_AVAILABLE", late: true, most: 30},
		{call: "MQReceiveMessage", code: "MQ_ERROR_STALE_HANDLE", most: 4},
		{call: "MQCreateCursor", code: "MQ_ERROR", most: 1},
		{call: "MQCloseCursor", code: "MQ_ERROR", most: 1},
		{call: "MQOpenQueue", code: "MQ_ERROR_ACCESS_DENIED", opening: true, most: 4},
		{call: "MQGetQueueProperties", code: "MQ_ERROR", opening: true, most: 4},
		{call: "MQCloseQueue", code: "MQ_ERROR", opening: true, most: 1},
		{call: "Abort", code: "MQ_ERROR", opening: true, most: 1}, // of a send on a stale handle
	} {
		strike := func(nth int64) bool {
			if f.opening {
				c.msmq.Restart()
			}
			return c.strike(f.call, nth, func(takeEffect func()) string {
				if f.late {
					takeEffect()
				}
				return f.code
			})
		}
		testbroker.Eventually(t, func() error { // whether a round needs a cursor depends on its timing
			if !strike(1) {
				return fmt.Errorf("%s was never called", f.call)
			}
			return nil
		})
		struck := 1
		for nth := int64(2); nth <= f.most; nth++ {
			if strike(nth) {
				struck++
			}
		}
		t.Logf("%s failed %d times with %s", f.call, struck, f.code)
	}
	noError(t, c.haveDeadLetters(0))
}

func TestWindowsLosesNothingWhenKilled(t *testing.T) {
	c := newCircuit(t)
	bridge := c.start()
	for _, k := range []struct {
		call string
		nth  int64
		late bool
	}{
		{"MQSendMessage", 1, true}, {"MQSendMessage", 3, true}, {"MQSendMessage", 6, false},
		{"Commit", 1, false}, {"Commit", 1, true}, {"Commit", 2, true}, {"Commit", 3, false}, {"Commit", 4, true},
	} {
		c.send()
		c.awaitAll("a restart")
		var uses atomic.Int64
		reached, killed := make(chan struct{}), make(chan struct{})
		release := sync.OnceFunc(func() { close(killed) })
		t.Cleanup(release)
		c.msmq.Intercept(func(name string, takeEffect func()) string {
			fatal := name == k.call && uses.Add(1) == k.nth
			if !fatal || k.late {
				takeEffect()
			}
			if !fatal {
				return ""
			}
			close(reached)
			<-killed
			return "MQ_ERROR"
		})
		testbroker.Eventually(t, func() error {
			select {
			case <-reached:
				return nil
			default:
				c.send()
				return fmt.Errorf("%s has been used %d times", k.call, uses.Load())
			}
		})
		bridge.kill()
		release()
		bridge.restart()
		c.awaitAll(fmt.Sprintf("a kill at %+v", k))
	}
	noError(t, c.haveDeadLetters(0))
}

// failEachUse runs a command once for each use that it makes of a call, with just that use failing.
func (s *nativeSite) failEachUse(call string, judge func(commandResult), args ...string) (struck int64) {
	defer s.msmq.Intercept(nil)
	for ; ; struck++ {
		var uses atomic.Int64
		nth := struck + 1
		s.msmq.Intercept(func(name string, takeEffect func()) string {
			if name == call && uses.Add(1) == nth {
				return "MQ_ERROR"
			}
			takeEffect()
			return ""
		})
		if judge(s.run(args...)); uses.Load() < nth {
			return struck
		}
	}
}

func TestWindowsCommandsOverlookNothingWhenACallFails(t *testing.T) {
	s := newNativeSite(t).installMSMQ()
	s.rabbit.Declare("orders", nil)
	s.setUp("", "\nqueues: {orders: {home: rabbit, foreign_in: [windows]}}")
	struck := map[string]int64{}
	struck["MQCreateQueue"] = s.failEachUse("MQCreateQueue", func(r commandResult) {
		if queues := s.msmq.Queues(); r.code == 0 && !slices.Contains(slices.Collect(maps.Keys(queues)), private("orders")) {
			t.Errorf("provision succeeded, and there are only %v", queues)
		}
	}, "provision")
	s.mustRun("provision")

	retire := []string{"retire", "windows", "--quiet-for", "0", "--dry-run"}
	for _, forgotten := range []string{private("forgotten"), `.\forgotten`} {
		s.msmq.Create(forgotten, msmqsim.Queue{})
		s.sendNumbers(forgotten, false, 1, 1)
		for _, call := range []string{"MQMgmtGetInfo", "MQPathNameToFormatName", "MQGetPrivateComputerInformation", "MQLocateBegin", "MQLocateNext", "MQLocateEnd"} {
			struck[call] += s.failEachUse(call, func(r commandResult) {
				if r.code == 0 {
					t.Errorf("with %s failing, retire overlooked %s", call, forgotten)
				}
			}, retire...)
			struck[call] += s.failEachUse(call, func(r commandResult) {
				if r.code == 0 && !strings.Contains(r.stdout, "forgotten") && !strings.Contains(r.stderr, "Passed over the public queues") {
					t.Errorf("with %s failing, discover overlooked %s in silence: %s", call, forgotten, r.stderr)
				}
			}, "discover", "windows")
		}
		s.msmq.Delete(forgotten)
	}
	s.mustRun(retire...)

	s.msmq.Intercept(func(name string, takeEffect func()) string {
		if name == "MQDeleteQueue" {
			return "MQ_ERROR"
		}
		takeEffect()
		return ""
	})
	s.run(retire[:4]...).want(1, "MQ_ERROR")
	for call, n := range struck {
		if t.Logf("%s failed %d times", call, n); n == 0 {
			t.Errorf("%s was never called", call)
		}
	}
}
