package msmq

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/message"
)

// A nativeSink confirms a message once the local queue manager has it on disk, in such a way that it comes back if it gets no further.
type nativeSink struct {
	system  *nativeSystem
	options connectors.SinkOptions

	mu            sync.Mutex // is held for all calls into MSMQ, which may outlast their callers
	destinations  map[queueName]*destination
	latches       map[queueName]*connectors.Latch // of the queues that have failed
	ledger        *ledger
	provisionedAt time.Time // when the queues for what comes back were last seen
}

// A posting is one message of a batch.
type posting struct {
	to      *address
	via     *destination
	message *mqmsg.Message
	key     string
	request *requestRecord // nil unless an answer will need it
	result  error
}

func (s *nativeSystem) OpenSink(_ context.Context, options connectors.SinkOptions) (connectors.Sink, error) {
	return s.newSink(options), nil
}

func (s *nativeSystem) newSink(options connectors.SinkOptions) *nativeSink {
	return &nativeSink{
		system: s, options: options, ledger: s.newLedger(options.Pipe),
		destinations: map[queueName]*destination{}, latches: map[queueName]*connectors.Latch{},
	}
}

// locked does nothing once ctx has ended, since the sink may be closed by then.
func (k *nativeSink) locked(ctx context.Context, work func() error) error {
	return wait.Call(ctx, func() error {
		k.mu.Lock()
		defer k.mu.Unlock()
		if err := ctx.Err(); err != nil {
			return err
		}
		return work()
	})
}

func (k *nativeSink) Probe(ctx context.Context, to connectors.Address) error {
	a := to.(*address)
	return k.locked(ctx, func() error {
		clear(k.latches)
		k.forget(a.name)
		d, err := k.destination(a)
		if err != nil {
			return err
		}
		if err := wouldDrop(a, &d.properties, k.system.isTransactional(d, a.Transactional)); err != nil || !k.options.Deduplicate || !a.Transactional {
			return err
		}
		k.ledger.turn.Lock()
		defer k.ledger.turn.Unlock()
		return k.ledger.prepare(1) // so that idle pipes leave little for the others to read past
	})
}

func (k *nativeSink) Close(ctx context.Context) error {
	return wait.Call(ctx, func() error {
		k.close()
		return nil
	})
}

func (k *nativeSink) close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for name := range k.destinations {
		k.forget(name)
	}
	k.ledger.close()
}

func (k *nativeSink) forget(name queueName) {
	if d := k.destinations[name]; d != nil {
		d.queue.Close()
		delete(k.destinations, name)
	}
}

// forgetOld must not come between the opening of a batch's destinations and its sending.
func (k *nativeSink) forgetOld() {
	for name, d := range k.destinations {
		if time.Since(d.opened) > destinationLife {
			k.forget(name)
		}
	}
}

func (k *nativeSink) destination(to *address) (*destination, error) {
	if d := k.destinations[to.name]; d != nil {
		return d, nil
	}
	if word := k.system.ownQueueKind(to.name); to.role == roleCaller && word != "" && !k.system.takesReplies(to.name) {
		return nil, connectors.Mark(connectors.ErrRejected, "%s is one of the bridge's own queues, and takes no replies", to)
	}
	if to.role != roleDead && time.Since(k.provisionedAt) > destinationLife {
		if _, err := provision(k.system.returned, connectors.ProvisionOptions{}); err != nil {
			return nil, withoutNoQueue(err)
		}
		k.provisionedAt = time.Now()
	}
	d, err := openDestination(to.name)
	if err == nil {
		k.destinations[to.name] = d
	}
	return d, err
}

// Send touches the batch only on the caller's goroutine, since that may reuse it as soon as ctx ends.
func (k *nativeSink) Send(ctx context.Context, batch []connectors.Outgoing) connectors.Receipt {
	postings := make([]*posting, len(batch))
	for i := range batch {
		postings[i] = &posting{to: batch[i].To.(*address), key: batch[i].DedupKey}
	}
	err := k.locked(ctx, func() error {
		k.forgetOld()
		for i, p := range postings {
			if i > 0 && p.to.name == postings[i-1].to.name && p.to.role == postings[i-1].to.role {
				p.via, p.result = postings[i-1].via, postings[i-1].result
			} else {
				p.via, p.result = k.destination(p.to)
			}
		}
		return nil
	})
	if err != nil {
		return connectors.Failed(len(batch), err)
	}
	now := time.Now()
	for i, p := range postings {
		if p.result == nil {
			p.result = connectors.HoldTooLarge(batch[i].WaitIfTooLarge, k.encode(p, &batch[i], now))
		}
	}
	if err := k.locked(ctx, func() error { return k.post(ctx, postings) }); err != nil {
		return connectors.Failed(len(batch), err)
	}
	if !slices.ContainsFunc(postings, func(p *posting) bool { return p.result != nil }) {
		return connectors.Results(nil)
	}
	results := make(connectors.Results, len(batch))
	for i, p := range postings {
		results[i] = p.result
	}
	return results
}

func (k *nativeSink) encode(p *posting, out *connectors.Outgoing, now time.Time) (err error) {
	s, m := k.system, out.Message
	_, isReport := m.Headers.Get(message.HeaderFeedback) // an administration queue is never transactional
	_, answersTransactional := m.Native.Get(fieldReplyTransactional)
	transactional := s.isTransactional(p.via, p.to.Transactional || answersTransactional && !isReport)
	if err := wouldDrop(p.to, &p.via.properties, transactional); err != nil {
		return err
	}
	if p.to.role == roleDead || p.to.role == roleCaller && s.takesReplies(p.to.name) {
		p.message, err = writeWhole(m, transactional)
		return err
	}
	replyTo, ours := s.responseQueue(m.ReplyTo, p.to, transactional)
	if p.message, _, err = writeNative(out, transactional, replyTo, now); err != nil {
		return err
	}
	var request requestRecord
	if out.Reports != nil {
		request.ReportsTo, request.Acknowledge = out.Reports.To, p.message.Acknowledge
	}
	if ours || request.ReportsTo != "" {
		request.Token = out.TokenAsUUID
	}
	if request != (requestRecord{}) {
		p.request = &request
	}
	s.askForAcknowledgments(p.message, p.via)
	return nil
}

// responseQueue picks the twin of one of the bridge's reply queues, unless the responder is likely to answer in a transaction.
func (s *nativeSystem) responseQueue(replyTo string, to *address, transactional bool) (_ string, ours bool) {
	if !strings.HasPrefix(replyTo, directOS) {
		return replyTo, false
	}
	name, err := parseQueueName(replyTo)
	if err != nil || !s.takesReplies(name) {
		return replyTo, false
	}
	replyTo = strings.TrimSuffix(replyTo, twinSuffix)
	if !*cmp.Or(to.TransactionalReplies, &transactional) {
		replyTo += twinSuffix
	}
	return replyTo, true
}

// post gives each message its result. It sends them in runs that can share a transaction.
func (k *nativeSink) post(ctx context.Context, postings []*posting) error {
	k.ledger.turn.Lock()
	defer k.ledger.turn.Unlock()
	if slices.ContainsFunc(postings, func(p *posting) bool { return p.request != nil }) {
		k.system.requests.sending.RLock()
		defer k.system.requests.sending.RUnlock()
	}
	for rest := postings; len(rest) > 0 && ctx.Err() == nil; {
		first, n := rest[0], 1
		switch latch := k.latches[first.to.name]; {
		case errors.Is(first.result, connectors.ErrRejected):
		case latch != nil:
			first.result = latch.Err()
		case first.result == nil:
			for n < len(rest) && rest[n].joins(first) {
				n++
			}
			n = k.postRun(ctx, rest[:n])
		}
		k.noteResult(rest[n-1])
		rest = rest[n:]
	}
	return ctx.Err()
}

// joins is false for another time limit, since a transaction gives all its messages that of the first.
func (p *posting) joins(first *posting) bool {
	return p.result == nil && p.via == first.via && p.message.Transactional == first.message.Transactional &&
		(!p.message.Transactional || p.message.ExpiresAt.Equal(first.message.ExpiresAt))
}

func (k *nativeSink) noteResult(p *posting) {
	if p.result == nil || k.latches[p.to.name] != nil {
		return
	}
	latch := new(connectors.Latch)
	_ = latch.Note(p.result)
	if latch.Err() == nil {
		return
	}
	k.provisionedAt = time.Time{}
	if p.via != nil {
		p.via.opened = time.Time{} // its handle may be stale
	}
	if p.to.role != roleCaller || connectors.InDoubt(p.result) { // each reply meets its caller's refusal by itself
		k.latches[p.to.name] = latch
	}
}

// postRun gives results to one or more of the first messages, and returns how many. If any has failed, the last has.
func (k *nativeSink) postRun(ctx context.Context, run []*posting) int {
	transactional := run[0].message.Transactional
	if transactional && slices.ContainsFunc(run, func(p *posting) bool { return p.key != "" }) {
		run[0].result = k.ledger.prepare(ledgerRecords)
		if run[0].result != nil {
			return 1
		}
		seen := make(map[string]bool, len(run))
		for i, p := range run {
			if i == 0 && k.ledger.has(p.key) {
				p.result = connectors.ErrDuplicate
				return 1
			} else if p.key != "" && (k.ledger.has(p.key) || seen[p.key]) {
				run = run[:i]
				break
			}
			seen[p.key] = true
		}
	}
	n, err := run[0].via.fitting(run)
	if n == 0 {
		run[0].result = err
		return 1
	}
	if transactional {
		return k.postTogether(ctx, run[:n])
	}
	return k.postEach(ctx, run[:n])
}

func (p *posting) send(deadLetterQueue string, t *mqrt.Transaction) error {
	err := p.via.queue.Send(p.message, deadLetterQueue, t)
	if mqrt.CodeOf(err) == mqrt.IllegalFormatName {
		return connectors.Mark(connectors.ErrRejected, "Windows refuses the response queue %.200q: %w", p.message.ResponseQueue, err)
	}
	return explain(err, p.via.name, rightSend)
}

func (k *nativeSink) postTogether(ctx context.Context, run []*posting) int {
	deadLetterQueue := k.system.returned.name.String()
	if run[0].to.role == roleDead || k.system.takesReplies(run[0].to.name) {
		deadLetterQueue = ""
	}
	var keys []string
	refused := 0 // the message whose send failed
	err := transact(func(t *mqrt.Transaction) error {
		for i, p := range run {
			if err := p.send(deadLetterQueue, t); err != nil {
				refused = i
				return err
			}
			if p.key != "" {
				keys = append(keys, p.key)
			}
		}
		if err := k.ledger.write(keys, run[0].message.ExpiresAt, t); err != nil {
			return err
		}
		if len(keys) > 0 && k.options.Owned != nil && !k.options.Owned() {
			return errors.New("another instance has taken the pipe over")
		}
		return cmp.Or(k.saveRequests(ctx, run), ctx.Err())
	})
	switch {
	case err == nil:
		if len(keys) > 0 {
			k.ledger.note(keys)
		}
		return len(run)
	case refused > 0 && connectors.Refused(err):
		return k.postTogether(ctx, run[:refused])
	case connectors.Refused(err):
		run = run[:1]
	}
	k.ledger.close() // it may have more keys than are known
	return failAll(run, err)
}

func (k *nativeSink) postEach(ctx context.Context, run []*posting) int {
	sent, failure := 0, error(nil)
	for sent < len(run) && failure == nil {
		failure = ctx.Err()
		if failure == nil {
			failure = run[sent].send("", nil)
		}
		if failure == nil {
			sent++
		}
	}
	if err := cmp.Or(k.keepCopies(run[:sent]), k.saveRequests(ctx, run[:sent])); err != nil {
		return failAll(run[:min(sent+1, len(run))], errors.New(err.Error())) // they are on their way, whatever its class says
	}
	if failure != nil {
		run[sent].result = failure
		return sent + 1
	}
	return sent
}

func (k *nativeSink) saveRequests(ctx context.Context, sent []*posting) error {
	if !slices.ContainsFunc(sent, func(p *posting) bool { return p.request != nil }) {
		return nil
	}
	return k.system.requests.save(ctx, sent)
}

func failAll(run []*posting, err error) int {
	for _, p := range run {
		p.result = err
	}
	return len(run)
}
