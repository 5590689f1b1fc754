package msmq

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
	"github.com/qbridge/qbridge/internal/wait"
)

// Inspect implements connectors.Inspector.
func (s *nativeSystem) Inspect(ctx context.Context, queue connectors.Address) (connectors.QueueInfo, error) {
	return wait.Result(ctx, func() (connectors.QueueInfo, error) { return s.inspect(queue.(*address)) }, nil)
}

// Examine implements connectors.Examiner. It looks for consumers on a queue that the bridge is to read.
func (s *nativeSystem) Examine(ctx context.Context, queue connectors.Address) (connectors.QueueInfo, error) {
	a := queue.(*address)
	return wait.Result(ctx, func() (connectors.QueueInfo, error) {
		info, err := s.inspect(a)
		switch {
		case errors.Is(err, connectors.ErrNoQueue):
			info.Limits = &connectors.Limits{Priorities: !a.Transactional}
		case err == nil && a.role == roleStandIn && info.Consumers == connectors.Unknown:
			info.Consumers, err = consumersOf(a.name)
		}
		return info, err
	}, nil)
}

// consumersOf returns 1 for any number. MSMQ tells only by refusing an exclusive open, and one that
// succeeds would refuse an application that came in that instant. So it is not for frequent use.
func consumersOf(queue queueName) (int, error) {
	q, err := openQueue(queue, mqrt.ForExclusivePeek, rightPeek)
	q.Close()
	switch {
	case errors.Is(err, connectors.ErrBusy):
		return 1, nil
	case errors.Is(err, connectors.ErrDenied):
		return connectors.Unknown, nil
	default:
		return 0, err
	}
}

func (s *nativeSystem) inspect(a *address) (connectors.QueueInfo, error) {
	info := connectors.QueueInfo{Consumers: connectors.Unknown, Shared: a.Shared}
	properties, err := localProperties(a.name)
	if a.role == roleHome && (errors.Is(err, errors.ErrUnsupported) || errors.Is(err, connectors.ErrDenied)) {
		return inspectElsewhere(a)
	} else if err != nil {
		return info, err
	}
	if a.role == roleHome {
		q, err := openQueue(a.name, mqrt.ForSend, rightSend) // which also lets MSMQ count it
		if err != nil {
			return info, err
		}
		defer q.Close()
	}
	held, open := s.heldBy(a)
	for _, p := range a.parts() {
		if err := count(p.queueName, &info, a.role != roleHome); err != nil {
			return info, err
		}
	}
	if info.Ready != connectors.Unknown && info.Unsettled != connectors.Unknown {
		info.Unsettled = min(held, info.Ready)
		info.Ready -= info.Unsettled
	}
	if open && !a.Shared {
		info.Consumers = 0
	}
	info.Limits = &connectors.Limits{MaxBytes: properties.Quota, RefusesWhenFull: properties.Quota > 0, Priorities: !properties.Transactional}
	if properties.Quota > 0 && a.role == roleStandIn {
		info.Warnings = append(info.Warnings, fmt.Sprintf("Windows drops what applications send to %s while it holds its quota of %d KB", a, properties.Quota/1024))
	}
	return info, nil
}

// count adds what a local queue holds to info. Unless mustPeek, the caller has it open.
//
// MSMQ counts only a queue that is open or holds messages. A pipe that has it open may keep out even those who peek.
func count(queue queueName, info *connectors.QueueInfo, mustPeek bool) error {
	err := countOnce(queue, info, mustPeek)
	if code := mqrt.CodeOf(err); code == mqrt.QueueNotActive || code == mqrt.Unspecified { // the pipe has just closed it
		return countOnce(queue, info, mustPeek)
	}
	return err
}

func countOnce(queue queueName, info *connectors.QueueInfo, mustPeek bool) error {
	var first mqrt.Summary
	q, err := openQueue(queue, mqrt.ForPeek, rightPeek)
	if err == nil {
		defer q.Close()
		first, err = q.Peek(mqrt.First)
		err = explain(err, queue, rightPeek)
	}
	peeked := err == nil
	if excused := errors.Is(err, connectors.ErrBusy) || !mustPeek && errors.Is(err, connectors.ErrDenied); !peeked && !excused {
		return err
	}
	if first.LookupID != 0 && (info.Oldest.IsZero() || first.Arrived.Before(info.Oldest)) {
		info.Oldest = first.Arrived
	}
	switch usage, err := mqrt.UsageOf(queue.formatName); {
	case mqrt.CodeOf(err) == mqrt.AccessDenied:
		info.Unsettled, info.Advice = connectors.Unknown, "run this as an administrator"
		if first.LookupID != 0 || !peeked {
			info.Ready = connectors.Unknown
		}
	case err != nil:
		return explainOutage(err, "count the messages of "+queue.String())
	case info.Ready != connectors.Unknown:
		info.Ready, info.Bytes = info.Ready+usage.Messages, info.Bytes+usage.Bytes
	}
	return nil
}

func inspectElsewhere(a *address) (connectors.QueueInfo, error) {
	info := connectors.QueueInfo{
		Ready: connectors.Unknown, Unsettled: connectors.Unknown, Consumers: connectors.Unknown, Advice: "count the queue's messages on its own computer",
	}
	if !a.Transactional && (a.name.reach == reachHTTP || a.name.reach == reachMany) {
		info.Warnings = []string{"a message that is not transactional, and that its queue refuses, comes back from such a format name only if that computer says so"}
	}
	q, err := openQueue(a.name, mqrt.ForSend, rightSend)
	q.Close()
	return info, err
}

// Review implements connectors.Reviewer.
func (*nativeSystem) Review(ctx context.Context, queue connectors.Address) ([]string, error) {
	a := queue.(*address)
	if a.role != roleHome {
		return nil, nil
	}
	return wait.Result(ctx, func() ([]string, error) {
		switch properties, _, err := propertiesOf(a.name); {
		case errors.Is(err, errElsewhere):
			return []string{fmt.Sprintf("%s is on another computer, so only a dead letter will show if it is missing", a)}, nil
		case err != nil:
			return nil, err
		case properties.Transactional && !a.Transactional:
			return []string{fmt.Sprintf("%s is transactional: say transactional: true in its address, and messages can arrive exactly once", a)}, nil
		default:
			if err := wouldDrop(a, &properties, properties.Transactional); err != nil {
				return []string{err.Error()}, nil
			}
			return nil, nil
		}
	}, nil)
}

// Scan implements connectors.Scanner.
func (s *nativeSystem) Scan(ctx context.Context, queue connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	a := queue.(*address)
	parts := a.parts()
	if a.role == roleReturned {
		parts = parts[:1]
	}
	var visiting sync.Mutex // so that no visit outlasts Scan
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		visiting.Lock()
		defer visiting.Unlock()
	}()
	return wait.Call(ctx, func() (err error) {
		verdict := connectors.Keep
		for i := 0; i < len(parts) && err == nil && verdict&connectors.Stop == 0; i++ {
			err = scan(parts[i].queueName, func(stored *mqrt.Stored) (connectors.Verdict, error) {
				d, err := s.read(ctx, stored, a)
				visiting.Lock()
				defer visiting.Unlock()
				err = errors.Join(err, ctx.Err())
				if err == nil {
					verdict, err = visit(d)
				}
				return verdict, err
			})
		}
		return err
	})
}

// scan opens the queue for receiving only if a message is to be removed, so that it keeps no pipe from opening it.
func scan(name queueName, visit func(*mqrt.Stored) (connectors.Verdict, error)) error {
	properties, err := localProperties(name)
	if err != nil {
		return err
	}
	q, err := openQueue(name, mqrt.ForPeek, rightPeek)
	if errors.Is(err, connectors.ErrBusy) {
		return fmt.Errorf("%w; if that is the bridge, pause the queue first", err)
	} else if err != nil {
		return err
	}
	var receiver *mqrt.Queue
	defer func() {
		q.Close()
		receiver.Close()
	}()
	var failure error
	err = q.Walk(func(s mqrt.Summary) (bool, error) {
		stored, err := q.Read(mqrt.At(s.LookupID))
		if stored == nil {
			return true, err
		}
		stored.Transactional = properties.Transactional
		var verdict connectors.Verdict
		verdict, failure = visit(stored)
		if failure == nil && verdict&connectors.Remove != 0 {
			if receiver == nil {
				receiver, failure = openQueue(name, mqrt.ForReceive, rightReceive)
			}
			if failure == nil {
				failure = removeAll(receiver, name, properties.Transactional, []mqrt.LookupID{s.LookupID})
			}
		}
		return failure == nil && verdict&connectors.Stop == 0, nil
	})
	if failure != nil {
		return failure
	}
	return explain(err, name, rightPeek)
}
