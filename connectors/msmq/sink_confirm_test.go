package msmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// sendUntilBlocked gives up as soon as the sink says why it waits.
func (s *site) sendUntilBlocked(batch []connectors.Outgoing) (reason string, results []error) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	sink := s.sink(func(told string) {
		reason += told
		cancel()
	})
	results = sink.Send(ctx, batch).Wait(ctx)
	return reason, results
}

func TestAMessageThatWindowsDropsAfterA200IsNotConfirmed(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.windows.CreateQueue("q")
	s.windows.Drop(1)
	reason, results := s.sendUntilBlocked(keyed(s.home("q", false), "1", "2"))
	if len(results) != 2 || results[0] == nil || results[1] == nil || !strings.Contains(reason, "quota") {
		t.Errorf("got %v, and the reason %q", results, reason)
	}
	s.wantOnWindows("q")
}

func TestADroppedMessageIsPostedAgainInItsPlace(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.windows.CreateQueue("q")
	home := s.home("q", false)
	s.wantResults(s.ctx, s.sink(nil), keyed(home, "1"), nil)
	s.system.awaited.firstPause = 20 * time.Millisecond
	s.windows.Drop(2)
	s.wantResults(s.ctx, s.sink(nil), keyed(home, "2", "3"), nil, nil)
	order := ""
	for _, m := range s.windows.Peek("q") {
		if !strings.HasSuffix(order, string(m.Body)) { // a slow receipt makes a repeat
			order += string(m.Body)
		}
	}
	if order != "123" {
		t.Errorf("the queue holds %s", order)
	}
}

func TestAWindowsThatCannotReachTheListenerGetsNoStreamOfCopies(t *testing.T) {
	wrong := "http://" + testbroker.FreeAddr(t)
	s := newSite(t, msmqpeer.Options{}, func(s *settings) { s.Advertise = wrong })
	s.windows.CreateQueue("q")
	s.system.awaited.firstPause = time.Nanosecond
	if reason, _ := s.sendUntilBlocked(keyed(s.home("q", false), "1")); !strings.Contains(reason, "can Windows reach "+wrong) {
		t.Errorf("the reason is %q", reason)
	}
	byPost := resolved(t, s.settings, connectors.UseHome, address{Queue: "q", Confirm: confirmByPost})
	s.wantResults(s.ctx, s.sink(nil), keyed(byPost, "2"), nil)
	s.wantOnWindows("q", "1", "2")
	for to, want := range map[*address]int{byPost: 1, s.home("q", false): 0} {
		if info, err := s.system.Inspect(s.ctx, to); err != nil || len(info.Warnings) != want {
			t.Errorf("confirm %q warns %q, %v", to.Confirm, info.Warnings, err)
		}
	}
}

func TestAReplyThatWindowsDropsIsParkedAndHoldsUpNoOther(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.windows.CreateQueue("answers")
	caller, err := connectors.ReplyAddress(s.settings, s.windows.QueueURL("answers"))
	s.must(err)
	sink := s.sink(nil)
	s.windows.Drop(1)
	s.system.awaited.replyLimit = 0
	dropped := sink.Send(s.ctx, keyed(caller, "1"))
	s.system.awaited.replyLimit = time.Hour
	s.wantResults(s.ctx, sink, keyed(caller, "2"), nil)
	s.wantOnWindows("answers", "2")
	if err := errors.Join(dropped.Wait(s.ctx)...); !errors.Is(err, connectors.ErrRejected) || !strings.Contains(err.Error(), "no receipt") {
		t.Errorf("the dropped reply has the result %v", err)
	}
}

func TestReceiptsAreAskedForOnlyWhereTheyCanCome(t *testing.T) {
	for listen, want := range map[string]bool{"": false, "8080": false, "10.0.0.1:8080": true} {
		s := valid(t, &settings{URL: "http://win", Listen: listen})
		demanding := &address{Queue: "q", Confirm: "receipt", settings: s}
		if found := demanding.Resolve(""); resolved(t, s, connectors.UseHome, address{Queue: "q"}).getsReceipts() != want || len(found) == 0 != want {
			t.Errorf("listen %q: the mistakes are %v", listen, found)
		}
	}
}

func TestAPublicQueueIsAHome(t *testing.T) {
	s := valid(t, &settings{URL: "http://win"})
	for queue, want := range map[string]string{
		`.\Orders`: "DIRECT=http://win/msmq/Orders Public -Name 'Orders'", "Orders": "DIRECT=http://win/msmq/private$/Orders Private -Name 'Orders'",
	} {
		a := resolved(t, s, connectors.UseHome, address{Queue: queue})
		_, script, _ := strings.Cut(creationScript(a), "-QueueType")
		if got := fmt.Sprint(a) + script; !strings.HasPrefix(got, want) || !strings.Contains(got, "'ANONYMOUS LOGON','Everyone'") {
			t.Errorf("%s: got %s", queue, got)
		}
	}
}
