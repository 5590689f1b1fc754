package ibmmq

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

func (r *rig) holding(n int, options connectors.SourceOptions, unitLimit time.Duration) connectors.Source {
	r.t.Helper()
	must(r.t, errors.Join(r.send(numbered(r.standIn("IN"), 1, n)...)...))
	opened, err := r.system.OpenSource(r.ctx(), r.standIn("IN"), options)
	must(r.t, err)
	r.t.Cleanup(func() { _ = opened.Close(r.ctx()) })
	opened.(*source).unitLimit = unitLimit
	if got, err := opened.Receive(r.ctx(), plenty); len(got) != n {
		r.t.Fatal(len(got), err)
	}
	return opened
}

func TestAConfirmedSettlementIsCommitted(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	source := r.holding(10, connectors.SourceOptions{ConfirmSettle: true}, longestUnit)
	must(t, source.Settle(r.ctx(), 4))
	must(t, source.Settle(r.ctx(), 2))
	r.Cut()
	r.wantNumbers("IN", 7, 10)
	if source.Settle(r.ctx(), 1) == nil {
		t.Error("a settlement passed for confirmed on a broken connection")
	}
}

func TestNoUnitOfWorkStaysOpenThroughAnOutage(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	source := r.holding(3, connectors.SourceOptions{}, time.Millisecond)
	testbroker.Eventually(t, func() error {
		if info, err := connectors.Inspect(r.ctx(), r.system, r.standIn("IN")); err != nil || info.Ready != 3 || info.Unsettled != 0 {
			return errors.Join(fmt.Errorf("the batch is not back on the queue: %+v", info), err)
		}
		return nil
	})
	must(t, r.send(numbered(r.standIn("IN"), 4, 4)...)[0])
	must(t, source.Settle(r.ctx(), 3))
	r.wantNumbers("IN", 4, 4)
	if got, err := source.Receive(r.ctx(), plenty); len(got) != 1 || string(got[0].Message.Body) != "4" {
		t.Error(got, err)
	}
}

func TestAMessageNearTheBackoutThresholdSaysSo(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	r.DefineQueue(mqsim.Queue{Name: "GUARDED", BackoutThreshold: 3})
	for queue, last := range map[string]string{"GUARDED": "its BackoutCount is 2, and the queue's BOTHRESH is 3", "IN": ""} {
		must(t, r.send(numbered(r.standIn(queue), 1, 1)...)[0])
		for backouts, want := range []string{"", "", last} {
			source := r.source(r.standIn(queue))
			got, err := source.Receive(r.ctx(), plenty)
			must(t, err)
			if got[0].NearLimit != want {
				t.Errorf("%s after %d backouts: got %q, want %q", queue, backouts, got[0].NearLimit, want)
			}
			must(t, source.Close(r.ctx()))
		}
	}
}

func TestARefusedPutCostsNoConnection(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	for class, reasons := range map[error][]int32{
		connectors.ErrRejected:    {2106, 2135, 2148, 2149, 2235, 2260, 2330, 2365, 2420, 2443, 2478, 2490, 2527},
		connectors.ErrNoQueue:     {2001, 2057, 2184, 2197, 2198, 2199},
		connectors.ErrFull:        {2268},
		connectors.ErrUnavailable: {2101},
	} {
		for _, reason := range reasons {
			r.Fail(mqsim.Fault{Call: "MQPUT", Reason: reason})
			if err := r.send(numbered(r.home(address{Queue: "OUT"}), 1, 1)...)[0]; !errors.Is(err, class) || !strings.Contains(err.Error(), "MQRC_") {
				t.Errorf("reason %d gave %v, want its name and the class %q", reason, err, class)
			}
		}
	}
	if made := r.CallCount("MQCONNX"); made != 1 {
		t.Errorf("%d connections", made)
	}
}

func TestProbe(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	out := r.home(address{Queue: "OUT"})
	sink, err := r.system.OpenSink(r.ctx(), connectors.SinkOptions{Pipe: "0badcafe", Deduplicate: true})
	must(t, err)
	must(t, connectors.SendOne(r.ctx(), sink, numbered(out, 1, 1)[0]))

	// Probes keep the connection in use, but must not keep its queues open.
	pooled := r.system.(*system).pool.idle[0]
	for _, q := range pooled.queues {
		q.lastUsed = q.lastUsed.Add(-2 * idleLife)
	}
	must(t, connectors.Probe(r.ctx(), sink, out))
	if len(pooled.queues) > 0 {
		t.Error("an unused queue is still open")
	}

	for _, missing := range []struct {
		queue string
		class error
	}{{"qbridge.state", connectors.ErrUnavailable}, {"OUT", connectors.ErrNoQueue}} {
		r.Delete(missing.queue)
		if err := connectors.Probe(r.ctx(), sink, out); !errors.Is(err, missing.class) || !strings.Contains(err.Error(), missing.queue) {
			t.Errorf("without %s: %v", missing.queue, err)
		}
	}
	r.Stop()
	wantError(t, connectors.Probe(r.ctx(), sink, out), "cannot connect")
}

func TestInspectGivesTheLimitsOfALocalQueue(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	r.DefineQueue(mqsim.Queue{Name: "SMALL", MaxDepth: 50})
	info, err := connectors.Inspect(r.ctx(), r.system, r.home(address{Queue: "SMALL"}))
	if err != nil || *info.Limits != (connectors.Limits{MaxMessages: 50, RefusesWhenFull: true, Priorities: true}) {
		t.Error(info.Limits, err)
	}
	if info, err := connectors.Inspect(r.ctx(), r.system, r.home(address{Queue: "FAR.ORDERS"})); err != nil || info.Limits != nil {
		t.Error(info.Limits, err)
	}
}

func TestTheGrantsLetReportsArrive(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	r.Delete("qbridge.replies")
	change, err := connectors.Provision(r.ctx(), r.system, r.own.Replies, connectors.ProvisionOptions{DryRun: true})
	if err != nil || !strings.Contains(change.Grants, "AUTHADD(GET,BROWSE,INQ,PUT,PASSID)") {
		t.Error(change.Grants, err)
	}
}

func TestAMessageThatWaitsForTheChannelsLimitGetsANewConnection(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	batch := numbered(r.standIn("IN"), 1, 3)
	batch[1].WaitIfTooLarge = true
	r.Fail(mqsim.Fault{Call: "MQPUT", Skip: 1, Reason: 2218})
	results := r.send(batch...)
	if results[0] != nil || !errors.Is(results[1], connectors.ErrAwaitsLimit) || !errors.Is(results[2], connectors.ErrBehind) {
		t.Fatal(results)
	}
	testbroker.Eventually(t, func() error {
		if n := r.Connections(); n > 0 {
			return fmt.Errorf("%d connections still have the old limit", n)
		}
		return nil
	})
	must(t, errors.Join(r.send(batch[1:]...)...))
	r.wantNumbers("IN", 1, 3)
}

func TestAMessageThatIsAlwaysRefusedIsParkedWhateverTheReason(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	for _, reason := range []int32{2063, 2195, 2374, 2999} {
		r.Delete("OUT")
		r.Define("OUT")
		r.Refuse(func(data []byte) bool { return string(data) == "poison" }, reason)
		out := r.home(address{Queue: "OUT"})
		batch := slices.Insert(keyed(out, 1, 2), 1, connectors.Outgoing{To: out, Message: &message.Message{Body: []byte("poison")}})
		results := r.send(batch...)
		if !slices.EqualFunc(results, []error{nil, connectors.ErrRejected, nil}, errors.Is) || mqi.ReasonOf(results[1]) != mqi.Reason(reason) {
			t.Fatalf("reason %d: %v", reason, results)
		}
		r.wantNumbers("OUT", 1, 2)
		r.Delete("qbridge.state")
		r.Define("qbridge.state")
	}
}

func TestAQueueThatRefusesEverythingParksNothing(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	r.Refuse(func(data []byte) bool { return len(data) > 0 }, 2102)
	if err := r.send(numbered(r.home(address{Queue: "OUT"}), 1, 1)...)[0]; err == nil || connectors.Refused(err) || r.Depth("OUT") != 0 {
		t.Error(err, r.Depth("OUT"))
	}
}

func TestAGetThatOnlyWarnsDeliversItsMessage(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	r.Put("IN", mqsim.Text("body"))
	r.Fail(mqsim.Fault{Call: "MQGET", Reason: 2421, Warning: true})
	if got := r.take(r.standIn("IN")); string(got.Message.Body) != "body" || r.Depth("IN") != 0 {
		t.Errorf("%+v", got)
	}
}

func TestASharedBatchIsGivenUpInAnOutage(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	r.Put("IN", mqsim.Text("1"))
	opened := r.source(resolved(t, r.settings, connectors.UseStandIn, address{Queue: "IN", Shared: true}))
	rechecker, ok := opened.(connectors.Rechecker)
	if !ok || opened.(*source).unitLimit != longestUnit {
		t.Fatal("a shared source has no limit on its unit of work")
	}
	must(t, rechecker.Recheck(r.ctx()))
	opened.(*source).unitLimit = time.Millisecond
	_, err := opened.Receive(r.ctx(), plenty)
	must(t, err)
	r.Get("IN") // as another reader
	testbroker.Eventually(t, func() error {
		if !connectors.Refused(rechecker.Recheck(r.ctx())) {
			return errors.New("the bridge would still send its copy")
		}
		return nil
	})
}

func TestTheScriptCoversEverythingThatTheBridgeUses(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	r.Delete("qbridge.dead")
	for a, wants := range map[connectors.Address][]string{
		r.own.Dead:                           {"MAXMSGL(104857600)", "PROFILE('SYSTEM.DEFAULT.MODEL.QUEUE') OBJTYPE(QUEUE) PRINCIPAL('bridge') AUTHADD(GET,PUT,DSP)"},
		r.home(address{Queue: "ORDERS@QM2"}): {"PROFILE('QM2') OBJTYPE(QUEUE) PRINCIPAL('bridge') AUTHADD(PUT,INQ,SETID)", "AUTHADD(CONNECT,SETID)"},
	} {
		change, err := connectors.Provision(r.ctx(), r.system, a, connectors.ProvisionOptions{DryRun: true})
		must(t, err)
		for _, want := range wants {
			if script := change.Script + change.Grants; !strings.Contains(script, want) {
				t.Errorf("no %s in:\n%s", want, script)
			}
		}
	}
}

func TestAnOrdinaryLoginPutsWhatNeedsNoContext(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	r.Deny("OUT", mqsim.AuthoritySetID)
	out := r.home(address{Queue: "OUT"})
	info, err := connectors.Inspect(r.ctx(), r.system, out)
	if err != nil || len(info.Warnings) != 1 || !strings.Contains(info.Warnings[0], "+setid") {
		t.Error(info.Warnings, err)
	}
	opens := r.CallCount("MQOPEN")
	must(t, errors.Join(r.send(numbered(out, 1, 20)...)...))
	if opens = r.CallCount("MQOPEN") - opens; opens > 2 {
		t.Errorf("%d opens: MQ logs each one that it denies", opens)
	}
	for _, needsContext := range []connectors.Outgoing{
		{To: out, Message: withProperties(message.Properties{Label: "Order"})},
		{To: out, Message: withProperties(message.Properties{User: "alice"}), TrustUser: true},
		numbered(r.home(address{Queue: "OUT", Context: "identity"}), 1, 1)[0],
	} {
		if err := r.send(needsContext)[0]; !errors.Is(err, connectors.ErrDenied) || !strings.Contains(err.Error(), "+setid") {
			t.Errorf("%+v: %v", needsContext.Message.Properties, err)
		}
	}
	r.wantNumbers("OUT", 1, 20)
}
