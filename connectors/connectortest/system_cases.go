package connectortest

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/qbridge/qbridge/connectors"
)

func addresses(f *fixture) {
	own := f.own()
	if own.Dead == nil {
		f.t.Fatal("there is no address for dead letters")
	}
	all := append([]connectors.Address{f.Queue(), f.Queue(), own.Dead}, own.ConnectorQueues...)
	if own.Replies != nil {
		all = append(all, own.Replies)
	}
	keys := map[string]bool{}
	for _, address := range all {
		if address.String() == "" || address.Key() == "" || keys[address.Key()] {
			f.t.Errorf("the address %q has the key %q: want neither empty, and the key its own", address, address.Key())
		}
		keys[address.Key()] = true
	}
	if again := f.own().Dead; again.Key() != own.Dead.Key() {
		f.t.Errorf("one queue has the keys %q and %q", own.Dead.Key(), again.Key())
	}
	if address, err := connectors.ParseAddress(f.Settings, connectors.UseStandIn, ""); err == nil {
		f.t.Errorf("an empty name resolved to %q", address)
	}
}

func provisionCreates(f *fixture) {
	missing := f.Missing()
	f.skipIf(missing.Traits().Volatile, "queues that can be missing", "the address is Volatile")
	f.skipIf(missing.Traits().PushOnly, "queues that can be missing", "the address is PushOnly")
	dryRun := connectors.ProvisionOptions{DryRun: true}
	plan, err := f.provision(missing, dryRun)
	if err != nil && (f.Lacks.Creation == "" || !errors.Is(err, connectors.ErrNoQueue)) {
		f.t.Fatalf("a dry run: %v", err)
	}
	if err == nil && plan == (connectors.Change{}) {
		f.t.Error("a dry run found nothing missing")
	}
	_, err = f.inspect(missing)
	f.wantClass("Inspect after a dry run", err, connectors.ErrNoQueue)

	change, err := f.provision(missing, connectors.ProvisionOptions{Metadata: map[string]string{"qbridge.home": "elsewhere"}})
	if f.Lacks.Creation != "" {
		f.wantClass("Provision", err, connectors.ErrNoQueue)
		return
	}
	if err != nil || change.Description == "" || change.Description != plan.Description {
		f.t.Fatalf("Provision did %q with the error %v, and had planned %q", change.Description, err, plan.Description)
	}
	f.reader(missing).expectOnly()
}

func provisionLeavesAlone(f *fixture) {
	queue := f.queue()
	f.needStorage(queue)
	f.send(outgoing(queue, "1", "2"))
	for _, options := range []connectors.ProvisionOptions{{}, {DryRun: true}, {Memory: true}} {
		if change, err := f.provision(queue, options); err != nil || change.Description != "" {
			f.t.Errorf("Provision with %+v of a queue that exists did %q, with the error %v", options, change.Description, err)
		}
	}
	f.reader(queue).expectOnly("1", "2")
}

func (f *fixture) inspect(queue connectors.Address) (info connectors.QueueInfo, err error) {
	err = call(func(ctx context.Context) error {
		info, err = connectors.Inspect(ctx, f.system, queue)
		return err
	})
	return info, err
}

func inspect(f *fixture) {
	queue := f.queue()
	f.needStorage(queue)
	wantReady := func(ready int64) {
		f.t.Helper()
		f.eventually("Inspect", func(ctx context.Context) error {
			info, err := connectors.Inspect(ctx, f.system, queue)
			if err != nil {
				f.t.Fatalf("Inspect: %v", err)
			}
			if info.Ready != ready && info.Ready != connectors.Unknown || info.Unsettled > 0 || info.Consumers > 0 {
				return fmt.Errorf("got %+v, want %d ready, and none unsettled or consuming", info, ready)
			}
			if info, err = connectors.Count(ctx, f.system, queue); err != nil || info.Ready != ready && info.Ready != connectors.Unknown {
				return errors.Join(fmt.Errorf("counted %+v, want %d ready", info, ready), err)
			}
			return nil
		})
	}
	wantReady(0)
	f.send(outgoing(queue, "1", "2", "3"))
	wantReady(3)
	r := f.reader(queue)
	r.expect("1")
	r.close()
	wantReady(2)
	f.reader(queue).expectOnly("2", "3")
}

func scanDeadLetters(f *fixture) {
	dead := f.own().Dead
	f.skipIf(dead.Traits().AppendOnly, "the removal of single messages", "the address is AppendOnly")
	scan(f, f.provisioned(dead))
}

func scanQueue(f *fixture) {
	queue := f.queue()
	f.needStorage(queue)
	if _, err := f.scan(queue, nil); errors.Is(err, errors.ErrUnsupported) {
		f.t.Skipf("needs Scan of any queue: %v", err)
	}
	left := scan(f, queue)
	f.reader(queue).expectOnly(left...)
}

// scan returns what it leaves in the queue, which is everything if that is AppendOnly.
func scan(f *fixture, queue connectors.Address) (left []string) {
	expect := func(what string, verdicts map[string]connectors.Verdict, want ...string) {
		f.t.Helper()
		visited, err := f.scan(queue, verdicts)
		if err != nil {
			f.t.Fatalf("%s: %v", what, err)
		}
		f.wantBodies(what, visited, want...)
	}
	expect("a scan of an empty queue", nil)
	s := f.sender()
	for _, body := range numbers(1, 6) {
		s.store(outgoing(queue, body))
	}
	expect("a first scan", nil, numbers(1, 6)...)
	expect("a scan that stops", map[string]connectors.Verdict{"3": connectors.Stop}, "1", "2", "3")
	expect("a scan that removes", map[string]connectors.Verdict{"2": connectors.Remove, "4": connectors.Remove}, numbers(1, 6)...)
	expect("a scan that removes and stops", map[string]connectors.Verdict{"1": connectors.Remove | connectors.Stop}, "1")

	refusal := errors.New("the visitor failed")
	err := call(func(ctx context.Context) error {
		return connectors.Scan(ctx, f.system, queue, func(connectors.Delivery) (connectors.Verdict, error) { return connectors.Keep, refusal })
	})
	if !errors.Is(err, refusal) {
		f.t.Errorf("Scan returned %v, want the visitor's error", err)
	}
	left = []string{"3", "5", "6"}
	if queue.Traits().AppendOnly {
		left = numbers(1, 6)
	}
	expect("a last scan", nil, left...)
	return left
}

// scan gives each message the verdict for its body.
func (f *fixture) scan(queue connectors.Address, verdicts map[string]connectors.Verdict) (visited []connectors.Delivery, err error) {
	err = call(func(ctx context.Context) error {
		return connectors.Scan(ctx, f.system, queue, func(d connectors.Delivery) (connectors.Verdict, error) {
			visited = append(visited, d)
			return verdicts[string(d.Message.Body)], d.Fault
		})
	})
	return visited, err
}

// returnAddress plays a responder, which answers at the request's reply address.
func returnAddress(f *fixture) {
	replies := f.own().Replies
	f.skipIf(replies == nil, "a queue for replies", "BridgeQueues has none")
	f.skipIf(replies.Traits().PushOnly, "a responder that reads", "BridgeQueues.Replies is PushOnly")
	_, err := f.provision(replies, connectors.ProvisionOptions{})
	f.skipIf(errors.Is(err, connectors.ErrNoQueue) && replies.Traits().Optional, "a queue for replies", "it is Optional, and the harness made none")
	queue := f.queue()
	requests, answers := f.reader(queue), f.reader(replies)

	token := strings.Repeat("0123456789abcdef", 3)
	request := outgoing(queue, "question")
	replyTo, holdsToken := connectors.ReturnAddress(f.Settings, replies, token)
	request[0].Message.ReplyTo = replyTo
	f.send(request)
	f.answer(requests.take(1)[0].Message.ReplyTo)

	reply := answers.take(1)
	f.wantBodies("the reply", reply, "answer")
	if holdsToken && reply[0].Token != token {
		f.t.Errorf("the reply has the token %q, want %q", reply[0].Token, token)
	}
}

func temporaryQueue(f *fixture) {
	requester, ok := f.system.(connectors.Requester)
	f.skipIf(!ok, "temporary queues", "the System is no Requester")
	var source connectors.Source
	var replyTo string
	err := call(func(ctx context.Context) (err error) {
		source, replyTo, err = requester.OpenTemporary(ctx)
		return err
	})
	if errors.Is(err, errors.ErrUnsupported) {
		f.t.Skipf("needs temporary queues: %v", err)
	} else if err != nil {
		f.t.Fatalf("OpenTemporary: %v", err)
	}
	r := f.reading(source, f.replyAddress(replyTo))
	f.answer(replyTo)
	r.expect("answer")
	r.close()
}

func (f *fixture) replyAddress(replyTo string) connectors.Address {
	f.t.Helper()
	address, err := connectors.ReplyAddress(f.Settings, replyTo)
	if err != nil {
		f.t.Fatalf("ReplyAddress(%q): %v", replyTo, err)
	}
	return address
}

func (f *fixture) answer(replyTo string) {
	f.t.Helper()
	f.send(outgoing(f.replyAddress(replyTo), "answer"))
}
