package rabbitmq

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

// streamOn declares a stream, and returns its address as a stand-in and as a home.
func streamOn(t *testing.T, v *testbroker.VHost, start string, arguments amqp.Table) (standIn, home *address) {
	t.Helper()
	standIn = resolved(t, &address{Start: start, use: connectors.UseStandIn})
	arguments[argumentType] = stream
	v.Declare(standIn.Queue, arguments)
	return standIn, resolved(t, &address{Queue: standIn.Queue, Start: start})
}

func (c *client) stream(a *address) connectors.Source {
	c.t.Helper()
	s, err := c.OpenSource(c.ctx, a, connectors.SourceOptions{})
	must(c.t, err)
	return s
}

func (c *client) wantWaiting(a *address, n int64) connectors.Offsets {
	c.t.Helper()
	info, err := c.Inspect(c.ctx, a)
	must(c.t, err)
	if info.Ready != n {
		c.t.Fatalf("%d are waiting, want %d: %+v", info.Ready, n, info.Offsets)
	}
	return *info.Offsets
}

func TestAStreamGoesOnFromWhatWasSettled(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	log, _ := streamOn(t, v, startAll, amqp.Table{})
	c.wantWaiting(log, 0)
	c.send(numbered(log, 1, 6000, 10)...)
	c.wantWaiting(log, 6000)
	s := c.stream(log)
	c.expect(s, 1, 5000, ample)
	held := c.hold(s, 10, ample)
	c.wantWaiting(log, 1000)

	again := c.stream(log) // the first was never closed, as after a crash
	for i, d := range c.hold(again, 10, ample) {
		if d.Message.ID != strconv.Itoa(5001+i) || d.Identity == "" || d.Identity != held[i].Identity || len(d.Message.Headers) > 0 {
			t.Fatalf("got %+v as %q, which was %q before", d.Message, d.Identity, held[i].Identity)
		}
	}
	must(t, again.Settle(c.ctx, 10))
	c.send(numbered(log, 6001, 6012, 1<<20)...) // more than a reader may hold
	c.expect(again, 5011, 6012, one)
	if offsets := c.wantWaiting(log, 0); offsets != (connectors.Offsets{Next: 6012, End: 6012}) {
		t.Errorf("got %+v", offsets)
	}
}

func TestWhereAStreamBegins(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	log, _ := streamOn(t, v, "", amqp.Table{})
	c.send(numbered(log, 1, 3, 0)...)
	_, err := c.Inspect(c.ctx, log)
	wantError(t, err, connectors.ErrUnreadable, "start: all")
	_, err = c.OpenSource(c.ctx, log, connectors.SourceOptions{})
	wantError(t, err, connectors.ErrUnreadable, "start: all")

	log.Start = startNew
	c.Admit(nil)
	c.provision(log)
	forged := numbered(log, 4, 5, 0)
	forged[0].Message.Headers.Add(headerStreamOffset, message.Int64(1000))
	c.send(forged...)
	c.provision(log)
	c.expect(c.stream(log), 4, 5, ample)

	queue := c.queue(classic)
	queue.Start = startAll
	_, err = c.OpenSource(c.ctx, queue, connectors.SourceOptions{})
	wantError(t, err, connectors.ErrUnreadable, "for a stream")
}

func TestAStreamThatComesAfterItsPipeIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	c := open(t, &settings{URL: urls(v.NewUser("^qbridge", ".*", ".*"))})
	log := resolved(t, &address{Start: startNew, use: connectors.UseStandIn})
	c.Admit(nil)
	_, err := c.Provision(c.ctx, log, connectors.ProvisionOptions{})
	wantError(t, err, connectors.ErrNoQueue, "cannot create")
	v.Declare(log.Queue, amqp.Table{argumentType: stream})
	c.send(numbered(log, 1, 3, 0)...)
	c.provision(log)
	c.send(numbered(log, 4, 6, 0)...)
	c.expect(c.stream(log), 1, 3, ample)
}

func TestAStreamThatIsMadeAnewIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	for _, length := range []int{0, 2, 9} {
		t.Run(strconv.Itoa(length), func(t *testing.T) {
			t.Parallel()
			v, c := connect(t)
			log, _ := streamOn(t, v, startAll, amqp.Table{})
			c.send(numbered(log, 1, 5, 0)...)
			s := c.stream(log)
			c.expect(s, 1, 5, ample)
			v.Delete(log.Queue)
			_, err := s.Receive(c.ctx, ample)
			wantError(t, err, nil, log.Queue)

			v.Declare(log.Queue, amqp.Table{argumentType: stream})
			c.send(numbered(log, 101, 100+length, 0)...)
			s = c.stream(log)
			c.send(numbered(log, 101+length, 110, 0)...)
			c.expect(s, 101, 110, ample)
			if offsets := c.wantWaiting(log, 0); !offsets.Replaced || offsets.Lost > 0 {
				t.Errorf("got %+v", offsets)
			}
		})
	}
}

func TestRetentionThatOvertakesTheBridgeIsCounted(t *testing.T) {
	t.Parallel()
	for name, reopen := range map[string]bool{"while it is stopped": true, "while it waits": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const total, size = 120, 200_000
			v, c := connect(t)
			log, _ := streamOn(t, v, startAll, amqp.Table{"x-max-length-bytes": 10 * size, "x-stream-max-segment-size-bytes": 2 * size})
			c.send(numbered(log, 1, 1, size)...)
			s := c.stream(log)
			c.expect(s, 1, 1, one)
			for n := 2; n <= total; n++ {
				c.send(numbered(log, n, n, size)...)
			}
			testbroker.Eventually(t, func() error {
				if info, err := c.Inspect(c.ctx, log); err != nil || info.Offsets.Lost < total-15 || len(info.Warnings) == 0 {
					return fmt.Errorf("got %+v and %w", info.Offsets, err)
				}
				return nil
			})
			if reopen {
				s = c.stream(log)
			}
			read := int64(1)
			for last := ""; last != strconv.Itoa(total); read++ {
				last = c.hold(s, 1, one)[0].Message.ID
				must(t, s.Settle(c.ctx, 1))
			}
			if offsets := c.wantWaiting(log, 0); offsets.Lost < total-read || offsets.Lost+offsets.Single != offsets.End-read || offsets.Unreadable > 0 || offsets.Replaced {
				t.Errorf("%d of %d were read, and the offsets are %+v", read, total, offsets)
			}
		})
	}
}

func TestAStreamsOwnRecordsAreNoLoss(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	log, _ := streamOn(t, v, startAll, amqp.Table{"x-stream-max-segment-size-bytes": 10_000})
	for n := 1; n <= 10; n++ {
		c.send(numbered(log, n, n, 6000)...)
	}
	c.expect(c.stream(log), 1, 10, ample)
	if offsets := c.wantWaiting(log, 0); offsets != (connectors.Offsets{Next: offsets.End, End: offsets.End, Single: offsets.End - 10}) {
		t.Errorf("got %+v", offsets)
	}
}

func TestMessagesThatComeBackToTheirStreamAreNotWrittenAgain(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	log, home := streamOn(t, v, startAll, amqp.Table{})
	c.send(numbered(log, 1, 6, 0)...)
	s := c.stream(log)
	carried := c.hold(s, 6, ample)
	must(t, s.Settle(c.ctx, 6))
	must(t, s.Close(c.ctx))

	var back []connectors.Outgoing
	for _, n := range []int{2, 5, 6} {
		m := carried[n-1].Message.Clone()
		m.Arrival = nil
		back = append(back, connectors.Outgoing{To: home, Message: &m})
	}
	results := c.try(c.sink(), append(back, numbered(home, 7, 7, 0)...)...)
	if want := []error{connectors.ErrDuplicate, connectors.ErrDuplicate, connectors.ErrDuplicate, nil}; !reflect.DeepEqual(results, want) {
		t.Fatalf("got %v", results)
	}
	c.wantWaiting(log, 4)
	s = c.stream(log)
	if d := c.hold(s, 1, ample)[0]; d.Message.ID != "2" || d.Identity == carried[1].Identity {
		t.Fatalf("got message %s as %q, which its home would take for a duplicate", d.Message.ID, d.Identity)
	}
	must(t, s.Settle(c.ctx, 1))
	c.expect(s, 5, 7, ample)
	if offsets := c.wantWaiting(log, 0); offsets != (connectors.Offsets{Next: 7, End: 7}) {
		t.Errorf("got %+v", offsets)
	}

	v.Delete(log.Queue)
	v.Declare(log.Queue, amqp.Table{argumentType: stream})
	c.send(numbered(home, 101, 110, 0)...)
	c.send(back...) // another stream of that name lacks them
}

func TestPositionsOfVersion1Open(t *testing.T) {
	t.Parallel()
	golden, err := os.ReadFile("testdata/position-v1.json")
	must(t, err)
	c := open(t, &settings{URL: urls("amqp://localhost/")})
	must(t, c.env.SharedStore.Put(c.ctx, "stream log", golden))
	got, err := c.loadPosition(c.ctx, "log")
	want := streamPosition{Version: 1, Stream: "K3T7QW2MZ5XA", Next: 900, Sum: 77, MovedBack: []span{{5, 6}, {600, 900}}, Turn: 2, gaps: gaps{3, 4, 5, true}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v", got, err)
	}
	for _, damage := range []func(*streamPosition){
		func(p *streamPosition) { p.Version = 2 }, func(p *streamPosition) { p.Next = -1 }, func(p *streamPosition) { p.MovedBack = []span{{9, 3}} },
	} {
		damaged := want
		damage(&damaged)
		data, _ := json.Marshal(damaged)
		must(t, c.env.SharedStore.Put(c.ctx, "stream log", data))
		_, err = c.loadPosition(c.ctx, "log")
		wantError(t, err, nil, "damaged, or from a later release")
	}
}

func TestScatteredReturnsAreJoinedAndNoneIsForgotten(t *testing.T) {
	t.Parallel()
	p := newPosition(100_000)
	var offsets []int64
	for offset := int64(0); offset < 3*maxSpans*10; offset += 10 {
		offsets = append(offsets, offset, offset/2)
	}
	p.takeBack(offsets)
	if len(p.MovedBack) > maxSpans || !p.isValid() {
		t.Fatalf("it has %d spans", len(p.MovedBack))
	}
	for _, offset := range offsets {
		rest := p
		if rest.skipTo(offset); rest.oldest() != offset {
			t.Fatalf("%d would not be carried again", offset)
		}
	}
}

func TestAStreamKeepsRoutingKeys(t *testing.T) {
	t.Parallel()
	v, c := connect(t)
	log, home := streamOn(t, v, startAll, amqp.Table{})
	must(t, v.Channel().QueueBind(log.Queue, "#", "amq.topic", false, nil))
	v.PublishTo("amq.topic", "order.paid", amqp.Publishing{})
	c.send(withKey(home, "refund"), text(home, "plain"))
	want := []connectors.Origin{{Exchange: "amq.topic", Key: "order.paid"}, {Exchange: "events", Key: "refund"}, {}}
	for i, d := range c.hold(c.stream(log), len(want), ample) {
		if got, _ := c.settings.Origin(d.Message); got != want[i] {
			t.Errorf("message %d came through %+v, want %+v", i+1, got, want[i])
		}
	}
}

func TestAGapIsLostOnlyAsFarAsRetentionHasCome(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		offset, first int64
		want          gaps
	}{{10, 0, gaps{}}, {11, 0, gaps{Single: 1}}, {15, 10, gaps{Unreadable: 5}}, {15, 12, gaps{Lost: 2, Unreadable: 3}}, {15, 20, gaps{Lost: 5}}} {
		p := newPosition(10)
		if p.miss(c.offset, c.first); p.gaps != c.want || p.Next != c.offset {
			t.Errorf("%+v: got %+v", c, p)
		}
	}
}
