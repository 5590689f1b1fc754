package faults

import (
	"fmt"
	"testing"
)

// The verdicts of verify.
const (
	proved   = "ok"
	failed   = "failed"
	unproven = "unproven"
)

type verifyReport struct {
	Queue, Verdict          string
	OK                      bool
	Dropped, Unaccounted    int
	Problems, Doubts, Notes []string
}

// truth is what the test knows of a route by itself.
type truth struct {
	lost     int
	provable bool   // the broker's counts show the loss, and it has not restarted since the last ok
	obscured string // what has destroyed the evidence that nothing was lost, if anything
}

func (t truth) allows(verdict string) bool {
	switch verdict {
	case proved:
		return t.lost == 0
	case failed:
		return t.lost > 0
	case unproven:
		return t.lost > 0 && !t.provable || t.lost == 0 && t.obscured != ""
	default:
		return false
	}
}

// compare fails unless the truth allows what verify says.
func (f *flow) compare(in *instance, reports []verifyReport, failure error) {
	t := f.rig.t
	t.Helper()
	report := verifyReport{Problems: []string{fmt.Sprint("no report: ", failure)}}
	for _, candidate := range reports {
		if candidate.Queue == f.name {
			report = candidate
		}
	}
	known := f.truth(report)
	// A broker that was slow to answer leaves a queue unproven, which is true. It must not stay so.
	for try := 0; try < 2 && report.Verdict == unproven && !known.allows(unproven); try++ {
		t.Logf("%s: verify runs again, having said %+v", f.name, report)
		if again, _ := command[verifyReport](in, "verify", f.name); len(again) == 1 {
			report = again[0]
		}
		known = f.truth(report)
	}
	f.verdict = report.Verdict
	switch {
	case report.OK != (report.Verdict == proved):
		t.Errorf("%s: the fields of verify disagree: %+v", f.name, report)
	case !known.allows(report.Verdict):
		t.Errorf("%s: %d messages are lost, and verify says %+v", f.name, known.lost, report)
	case report.OK && f.to == single:
		f.homeKilled, f.uncountedAtOK = false, f.uncountedDeliveries()
	case !report.OK && known.lost == 0:
		t.Logf("%s: %s, and verify says %q", f.name, known.obscured, report.Doubts)
	}
}

func (f *flow) truth(report verifyReport) truth {
	known := truth{lost: len(f.checker.missing(f.producer.sent(), 0))}
	known.provable = f.purged && f.to == single && f.verdict == proved && !f.homeKilled
	if known.lost == 0 && report.Verdict == unproven {
		known.obscured = f.obscured(report)
	}
	return known
}

// obscured names the event that makes a whole route look as it also would after a loss, or returns "".
func (f *flow) obscured(report verifyReport) string {
	switch nodeKilled := f.rig.rabbitKilled; {
	case f.guarantee == atMostOnce && report.Dropped+report.Unaccounted > 0:
		return "a fault has cut off the one confirmation of an at-most-once message"
	case f.from == rabbit && !f.quorum && nodeKilled && report.Unaccounted > 0 && report.Unaccounted <= f.unconfirmed():
		return "the killed node's classic queue had delivered messages that it had not yet stored and confirmed"
	case f.to == rabbit && nodeKilled:
		return "a killed RabbitMQ node has lost its counts"
	case f.concerns(rabbit) && !nodeKilled && f.miscounted():
		return "RabbitMQ's totals are wrong"
	case f.homeKilled && f.uncountedDeliveries() > f.uncountedAtOK:
		return "the killed NATS server has forgotten deliveries"
	default:
		return ""
	}
}

func (f *flow) unconfirmed() int { return len(f.producer.sent()) - int(f.producer.stored.Load()) }

// miscounted reads RabbitMQ's totals for the route's idle queue. They include what the queue refused or was sent
// while it had no leader, and now and then lack the last seconds of a channel that was closed.
func (f *flow) miscounted() bool {
	var queue struct {
		Totals struct{ Publish, Ack int } `json:"message_stats"`
	}
	f.rig.rabbit.Live().API("GET", "queues/{vhost}/"+f.name, "", &queue)
	return f.totalsAreWrong(queue.Totals.Publish, queue.Totals.Ack, f.checker.count())
}

// totalsAreWrong goes by acknowledgments only where the test's consumer has made some. The journal has the bridge's.
func (r route) totalsAreWrong(published, acknowledged, arrived int) bool {
	return published < arrived || (r.to == rabbit || r.name == moving) && published != acknowledged
}

// uncountedDeliveries is by how many the single server's count of deliveries falls short of the home's messages.
// It saves that count up to 100 ms after it has deleted what was acknowledged. Redeliveries make up for some.
func (f *flow) uncountedDeliveries() (short int) {
	home := &natsClient{url: f.rig.single.URL, name: f.name}
	defer home.close()
	f.await("its consumer's counts", func() error {
		consumer, err := home.consumer(f.rig.t.Context())
		if err == nil {
			short = int(consumer.CachedInfo().Delivered.Stream) - int(consumer.CachedInfo().Delivered.Consumer)
		}
		return err
	})
	return short
}

func TestWhichVerdictsTheTruthAllows(t *testing.T) {
	for known, want := range map[truth]string{
		{}:                             "[ok]",
		{obscured: "a crash"}:          "[ok unproven]",
		{lost: 1}:                      "[unproven failed]",
		{lost: 1, obscured: "a crash"}: "[unproven failed]",
		{lost: 1, provable: true}:      "[failed]",
	} {
		var allowed []string
		for _, verdict := range []string{proved, unproven, failed, ""} {
			if known.allows(verdict) {
				allowed = append(allowed, verdict)
			}
		}
		if got := fmt.Sprint(allowed); got != want {
			t.Errorf("%+v allows %s, want %s", known, got, want)
		}
	}
}

func TestMissingAcknowledgmentsExcuseOnlyAQueueThatHasBeenAHome(t *testing.T) {
	for _, r := range routes {
		wasHome := r.to == rabbit || r.name == moving
		if r.totalsAreWrong(900, 900, 600) || r.totalsAreWrong(900, 600, 600) != wasHome {
			t.Errorf("%s: its totals should be wrong only if acknowledgments are missing and it has been a home (%t)", r.name, wasHome)
		}
	}
}
