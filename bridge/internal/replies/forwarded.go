package replies

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const (
	// headerToken keeps a forwarding queue's token while the reply waits in a retry queue.
	headerToken = message.HeaderPrefix + "Return-Token"

	// headerMirrors lists the systems on which a reply has been through a mirror.
	headerMirrors = message.HeaderPrefix + "Mirrors"
)

var forwarderTokenPrefix = fmt.Sprintf("%x", returnsVersion<<4|inQueueName)

func isMirrorToken(token string) bool { return strings.HasPrefix(token, connectors.MirrorToken) }

func isForwarderToken(token string) bool {
	return isMirrorToken(token) || len(token) == 2*tokenSize && strings.HasPrefix(token, forwarderTokenPrefix)
}

// forward gives forwarding queues to the requests that can have them, and sees that those exist.
func (tr *Translator) forward(ctx context.Context, requests []*request, now time.Time) error {
	if _, ok := tr.store.log.(SearchableLog); !ok && !tr.DryRun {
		return nil
	}
	pending := slices.DeleteFunc(slices.Clone(requests), func(q *request) bool {
		_, forwards := q.responder.Settings.(connectors.Forwarder)
		return !forwards || q.Message.ReplyTo == ""
	})
	for len(pending) > 0 { // after a refusal, choose takes the next best
		for _, q := range pending {
			tr.forwarders.choose(q, now)
		}
		if tr.DryRun {
			break
		}
		failures := ensureForwarders(ctx, pending)
		pending = slices.DeleteFunc(pending, func(q *request) bool { return failures[q.via] == nil })
		for _, q := range pending {
			err := failures[q.via]
			if !connectors.Refused(err) && !connectors.NeedsOperator(err) {
				q.NoteFailure(err)
				return q.responder.Explain(err)
			}
			tr.forwarders.noteRefusal(q.via, q.responder, err, now)
		}
	}
	return nil
}

func ensureForwarders(ctx context.Context, requests []*request) map[*forwarder]error {
	var due []*forwarder
	for _, q := range requests {
		if q.via != nil && !q.via.queue.Exists() && !slices.Contains(due, q.via) {
			due = append(due, q.via)
		}
	}
	results := make([]error, len(due))
	var all sync.WaitGroup
	for i, f := range due {
		all.Go(func() { results[i] = f.queue.Ensure(ctx) })
	}
	all.Wait()
	failures := make(map[*forwarder]error, len(due))
	for i, f := range due {
		failures[f] = results[i]
	}
	return failures
}

// findForwarded returns the request that a message through a forwarding queue belongs to, or nil.
// Where the queue serves one address, that is a caller with the message's own ids.
func (tr *Translator) findForwarded(ctx context.Context, token string, m *message.Message, now time.Time) (*caller, error) {
	name, index := forwarderName(tr.from.Name, token), &tr.forwarders.index
	for _, id := range [...]string{m.CorrelationID, m.ID} {
		if who, _, err := tr.store.find(ctx, id, now); err != nil || who != nil && who.forwarder == name {
			return who, err
		}
	}
	latest := index.latestThrough(name)
	if latest == nil || !now.Before(latest.expires) {
		var err error
		latest, err = tr.store.search(ctx, index, false, now, func(who *caller) bool { return who.forwarder == name })
		if latest == nil {
			return nil, err
		}
	}
	if len(latest.keys) > 0 {
		return tr.findByID(ctx, name, cmp.Or(m.CorrelationID, m.ID), now)
	}
	who := *latest
	who.place, who.id, who.correlationID, who.seenID, who.seenCorrelationID = answerKey(name, m.CorrelationID), "", m.CorrelationID, "", m.CorrelationID
	return &who, nil
}

func (tr *Translator) findByID(ctx context.Context, name, id string, now time.Time) (*caller, error) {
	wanted := func(who *caller) bool { return who.forwarder == name && slices.Contains(who.keys, id) }
	if place, known := tr.forwarders.index.placeOf(name, id); known {
		if who, err := tr.store.at(ctx, place, now, func(_ *record, who *caller) bool { return wanted(who) }); err != nil || who != nil {
			return who, err
		}
	}
	return tr.store.search(ctx, &tr.forwarders.index, true, now, wanted)
}

// passMirror parks a reply that has been through the same mirror before, as between two mirrors of each other.
func (tr *Translator) passMirror(t *convert.Transfer) {
	passed := strings.Fields(t.Message.Headers.Text(headerMirrors))
	if slices.Contains(passed, tr.from.Name) {
		t.Park("the caller's queue is gone, and only mirrors of it remain")
	}
	t.Message.Headers.Set(headerMirrors, message.String(strings.Join(append(passed, tr.from.Name), " ")))
}
