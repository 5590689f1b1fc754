package ibmmq

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
	"github.com/qbridge/qbridge/internal/testing/mqsim"
)

func TestCloseRemovesJustWhatWasSettled(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	batch := numbered(r.standIn("IN"), 1, 10)
	for _, out := range batch {
		out.Message.ID = "twin"
	}
	must(t, errors.Join(r.send(batch...)...))
	source := r.source(r.standIn("IN"))
	if got, err := source.Receive(r.ctx(), plenty); len(got) != 10 {
		t.Fatal(len(got), err)
	}
	must(t, source.Settle(r.ctx(), 4))
	info, err := connectors.Inspect(r.ctx(), r.system, r.standIn("IN"))
	if err != nil || info.Ready != 0 || info.Unsettled != 6 || info.Consumers != 0 || r.Depth("IN") != 10 {
		t.Errorf("with 4 of 10 settled: %+v, %v, and %d not committed", info, err, r.Depth("IN"))
	}
	must(t, source.Close(r.ctx()))
	r.wantNumbers("IN", 5, 10)
}

func TestSmallUnitsOfWork(t *testing.T) {
	r := newRig(t, mqsim.Options{MaxUncommitted: 8})
	must(t, errors.Join(r.send(keyed(r.standIn("IN"), 1, 50)...)...))
	r.wantNumbers("IN", 1, 50)
	if got, err := r.source(r.standIn("IN")).Receive(r.ctx(), plenty); len(got) != 8 {
		t.Error(len(got), err)
	}
}

func TestEachPutCountsAsProgress(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	told := 0
	sink, err := r.system.OpenSink(r.ctx(), connectors.SinkOptions{OnProgress: func() { told++ }})
	must(t, err)
	if results := sink.Send(r.ctx(), numbered(r.home(address{Queue: "OUT"}), 1, 5)).Wait(r.ctx()); results != nil || told != 5 {
		t.Errorf("got %v, and the bridge was told of %d puts", results, told)
	}
}

func TestFullQueueKeepsWhatFitsAndHoldsUpTheRest(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	r.DefineQueue(mqsim.Queue{Name: "OUT", MaxDepth: 3, MaxLength: 10})
	batch := numbered(r.home(address{Queue: "OUT"}), 0, 5)
	batch[0].Message.Body = make([]byte, 11)
	want := []error{connectors.ErrRejected, nil, nil, nil, connectors.ErrFull, connectors.ErrBehind}
	results := r.send(batch...)
	if !slices.EqualFunc(results, want, errors.Is) {
		t.Error(results)
	}
	wantError(t, results[4], "OUT", "MQRC_Q_FULL (2053)")
	r.wantNumbers("OUT", 1, 3)
}

func TestDenialNamesTheAuthority(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	r.Deny("OUT", mqsim.AuthoritySetID|mqsim.AuthoritySetAll|mqsim.AuthorityGet|mqsim.AuthorityInquire)
	for context, authority := range map[string]string{"identity": "+setid", "all": "+setall"} {
		_, err := connectors.Inspect(r.ctx(), r.system, r.home(address{Queue: "OUT", Context: context}))
		if wantError(t, err, "MQRC_NOT_AUTHORIZED (2035)", authority); !errors.Is(err, connectors.ErrDenied) {
			t.Error(err)
		}
	}
	_, err := connectors.Inspect(r.ctx(), r.system, r.standIn("OUT"))
	wantError(t, err, "+get")
	_, err = connectors.Inspect(r.ctx(), r.system, r.home(address{Queue: "OUT", Context: "none"}))
	must(t, err)
}

func TestSinkFindsAQueueThatWasMadeAnew(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	for n := range 2 {
		r.Delete("OUT")
		r.Define("OUT")
		must(t, r.send(numbered(r.home(address{Queue: "OUT"}), n, n)...)[0])
		r.wantNumbers("OUT", n, n)
	}
}

func TestSinksShareAFewConnections(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	var senders sync.WaitGroup
	for n := range 300 {
		name := fmt.Sprint("Q", n)
		r.Define(name)
		senders.Go(func() {
			if err := r.send(numbered(r.home(address{Queue: name}), 1, 1)...)[0]; err != nil {
				t.Error(err)
			}
		})
	}
	senders.Wait()
	if made := r.CallCount("MQCONNX"); made > poolSize {
		t.Errorf("300 sinks made %d connections", made)
	}
}

func TestAskingForAnAbsentStandInCostsNoConnection(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	for _, queue := range []string{"ABSENT", "FAR.ORDERS", "ORDERS@FAR", "ABSENT"} {
		if _, err := r.system.OpenSource(r.ctx(), r.standIn(queue), connectors.SourceOptions{}); !errors.Is(err, connectors.ErrNoQueue) {
			t.Errorf("%s: %v", queue, err)
		}
	}
	if made := r.CallCount("MQCONNX"); made != 1 {
		t.Errorf("%d connections", made)
	}
}

func keyed(to connectors.Address, first, last int) []connectors.Outgoing {
	batch := numbered(to, first, last)
	for i := range batch {
		batch[i].DedupKey = fmt.Sprintf("0badcafe%032x", first+i)
	}
	return batch
}

// Every call of a keyed batch fails in turn, before or after it has done its work.
func TestExactlyOnceThroughAnyFailedCall(t *testing.T) {
	for _, call := range []string{"MQCONNX", "MQOPEN", "MQGET", "MQPUT", "MQCMIT"} {
		for _, fault := range []mqsim.Fault{
			{Reason: mqsim.ConnectionBroken}, {Reason: mqsim.ConnectionBroken, Performed: true}, {Reason: mqsim.BackedOut}, {Reason: 2195},
		} {
			fault.Call = call
			t.Run(fmt.Sprintf("%s-%d-%v", call, fault.Reason, fault.Performed), func(t *testing.T) {
				r := newRig(t, mqsim.Options{})
				for fault.Skip = 0; strikes(r, fault); fault.Skip++ {
				}
				if fault.Skip == 0 {
					t.Error("the call was never made")
				}
			})
		}
	}
}

// strikes sends three messages until they are confirmed, and reports whether the fault struck.
func strikes(r *rig, fault mqsim.Fault) bool {
	for _, queue := range []string{"OUT", "qbridge.state"} {
		r.Delete(queue)
		r.Define(queue)
	}
	r.system = open(r.t, r.settings)
	fired := r.Fail(fault)
	unconfirmed := func(err error) bool { return err != nil && !errors.Is(err, connectors.ErrDuplicate) }
	for attempt := 1; slices.ContainsFunc(r.send(keyed(r.home(address{Queue: "OUT"}), 1, 3)...), unconfirmed); attempt++ {
		if attempt == 3 {
			r.t.Fatalf("%+v: the sink does not recover", fault)
		}
	}
	r.wantNumbers("OUT", 1, 3)
	select {
	case <-fired:
		return true
	default:
		return false
	}
}

func TestDedupLogIsBoundedAndRemembersTwoWindows(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	out := r.home(address{Queue: "OUT"})
	must(t, errors.Join(r.send(keyed(out, 1, 3000)...)...))
	for i, err := range r.send(keyed(out, 3000-511, 3000)...) {
		if !errors.Is(err, connectors.ErrDuplicate) {
			t.Fatalf("resent message %d: %v", i, err)
		}
	}
	if r.wantNumbers("OUT", 1, 3000); r.Depth("qbridge.state") > 5 {
		t.Errorf("the state queue holds %d records", r.Depth("qbridge.state"))
	}
}

func TestDedupLogWaitsForWorkThatIsInDoubt(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	out := r.home(address{Queue: "OUT"})
	must(t, r.send(keyed(out, 1, 1)...)[0])

	// A connection that the queue manager believes alive has put message 2, and not committed.
	old, ok := open(t, r.settings).(*system)
	if !ok {
		t.Fatal("not a system")
	}
	c, err := old.pool.take(r.ctx())
	must(t, err)
	defer c.Disconnect()
	w := writer{dedup: newDedupLog(old.stateQueue, connectors.SinkOptions{Pipe: "0badcafe", Window: 256})}
	must(t, w.dedup.begin(c))
	must(t, w.putOnce(c, new((&sink{system: old}).prepare(&keyed(out, 2, 2)[0], time.Now()))))

	wantError(t, r.send(keyed(out, 1, 2)...)[0], "another connection holds")
	must(t, w.dedup.commit(c))
	if results := r.send(keyed(out, 1, 3)...); !slices.EqualFunc(results, []error{connectors.ErrDuplicate, connectors.ErrDuplicate, nil}, errors.Is) {
		t.Error(results)
	}
	r.wantNumbers("OUT", 1, 3)
}

func TestStateRecordFormat(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	golden, err := os.ReadFile("testdata/state-head-1.txt")
	must(t, err)
	must(t, errors.Join(r.send(keyed(r.home(address{Queue: "OUT"}), 1, 2)...)...))
	head := r.Browse("qbridge.state")[1]
	if string(head.Body) != string(golden) || head.CorrelID.String() != "qbridge.0badcafe.head" || head.Persistence != 1 {
		t.Errorf("%q with %+v", head.Body, head.Descriptor)
	}
	if _, err := parsePage([]byte("qbridge-state 2\n1\n")); err == nil {
		t.Error("a later format was read as this one")
	}
}

func TestMissingStateQueueParksNothing(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	r.Delete("qbridge.state")
	err := r.send(keyed(r.home(address{Queue: "OUT"}), 1, 1)...)[0]
	if wantError(t, err, "state queue qbridge.state", "exactly-once"); connectors.Refused(err) || mqi.ReasonOf(err) != mqi.UnknownObjectName || r.Depth("OUT") != 0 {
		t.Error(err)
	}
}
