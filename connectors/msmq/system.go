package msmq

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/semaphore"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// workLimit bounds what the connector does on its own account, with no caller's context.
const workLimit = 30 * time.Second

var errNoState = errors.New("MSMQ needs the bridge's state directory for its spool and streams, and this process has none")

type system struct {
	settings *settings
	env      connectors.Env
	ctx      context.Context // ends with Close
	cancel   context.CancelFunc

	client   *client
	receipts *receiptSender
	incoming incomingStreams
	outgoing outgoingStreams
	awaited  awaitedReceipts
	reading  *semaphore.Weighted // bytes of requests in memory
	history  history
	unparsed unparsedQuota
	warnings warnings

	silenceLimit time.Duration

	// A new GUID for each run means that no message id is ever used twice.
	guid    uuid.UUID
	counter atomic.Uint32

	mu         sync.Mutex
	admitted   map[string]*address // by Key
	listFixed  bool                // Admit has been called
	spools     map[string]*spool
	server     *http.Server
	listening  bool     // on the configured address, as the running bridge
	receiptsAt *url.URL // the directory of whichever listener is open
}

func (s *settings) openHTTP(env connectors.Env) *system {
	sys := &system{
		settings: s, env: env, client: newClient(s), guid: marked(uuid.New()), reading: semaphore.NewWeighted(maxBytesBeingRead),
		admitted: map[string]*address{}, spools: map[string]*spool{}, silenceLimit: silenceLimit,
	}
	sys.ctx, sys.cancel = context.WithCancel(context.Background())
	sys.awaited.firstPause, sys.awaited.replyLimit = firstRepostPause, replyReceiptLimit
	sys.receipts = &receiptSender{system: sys, hosts: map[string]*hostReceipts{}}
	sys.outgoing = outgoingStreams{store: env.Store, byKey: map[string]*outgoingStream{}, bySource: map[uuid.UUID]*outgoingStream{}}
	return sys
}

func (s *system) nextID() srmp.ID { return srmp.ID{Source: s.guid, Number: s.counter.Add(1)} }

// Admit implements connectors.QueueAllowlister.
func (s *system) Admit(queues []connectors.Address) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.admitted, s.listFixed = make(map[string]*address, len(queues)), true
	for _, queue := range queues {
		s.admitted[queue.Key()] = queue.(*address)
	}
}

// route finds the queue that a sender named, and the token if that is a return address.
func (s *system) route(name string) (_ *address, token string) {
	name = strings.ToLower(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	if queue := s.admitted[name]; queue != nil {
		return queue, ""
	}
	name, token, _ = cutToken(name)
	if queue := s.admitted[name]; queue != nil && queue.role == roleReplies {
		return queue, token
	}
	return nil, ""
}

func (s *system) admit(a *address) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.served() && !s.listFixed {
		s.admitted[a.Key()] = a
	}
}

func (s *system) Provision(ctx context.Context, queue connectors.Address, options connectors.ProvisionOptions) (connectors.Change, error) {
	a := queue.(*address)
	if !a.spooled() {
		return connectors.Change{Script: creationScript(a)}, nil
	}
	if options.DryRun {
		return connectors.Change{}, nil
	}
	s.admit(a)
	_, err := s.spool(ctx, a)
	return connectors.Change{}, err
}

// creationScript is PowerShell. SRMP can neither create a queue nor tell whether one exists.
func creationScript(a *address) string {
	transactional := ""
	if a.Transactional {
		transactional = " -Transactional"
	}
	queue, public := strings.CutPrefix(a.Queue, publicPrefix)
	queueType := "Private"
	if public {
		queueType = "Public"
	}
	return fmt.Sprintf("New-MsmqQueue -QueueType %s -Name %s%s | Set-MsmqQueueAcl -UserName 'ANONYMOUS LOGON','Everyone' -Allow WriteMessage\n",
		queueType, quoted(queue), transactional)
}

// quoted puts text in PowerShell's single quotes.
func quoted(text string) string {
	return "'" + strings.NewReplacer("'", "''", "‘", "‘‘", "’", "’’", "‚", "‚‚", "‛", "‛‛").Replace(text) + "'"
}

func (s *system) Inspect(ctx context.Context, queue connectors.Address) (connectors.QueueInfo, error) {
	return s.describe(ctx, queue.(*address), connectors.Inspect)
}

// Examine implements connectors.Examiner.
func (s *system) Examine(ctx context.Context, queue connectors.Address) (connectors.QueueInfo, error) {
	return s.describe(ctx, queue.(*address), connectors.Examine)
}

type describer func(context.Context, connectors.System, connectors.Address) (connectors.QueueInfo, error)

func (s *system) describe(ctx context.Context, a *address, describeSpool describer) (connectors.QueueInfo, error) {
	if a.spooled() {
		sp, err := s.spool(ctx, a)
		if err != nil {
			return connectors.QueueInfo{}, err
		}
		return describeSpool(ctx, sp.system, sp.address)
	}
	info := connectors.QueueInfo{
		Ready: connectors.Unknown, Unsettled: connectors.Unknown, Consumers: connectors.Unknown, Advice: "count the queue's messages on Windows",
	}
	if !a.Transactional && !a.getsReceipts() {
		info.Warnings = []string{"MSMQ answers 200 even when it drops a message for lack of permission or quota; " +
			"to prove that it has a message, it needs confirm: receipt and a listen that Windows can reach"}
	}
	return info, s.client.probe(ctx, a.postTo)
}

func cannotRead(a *address) error {
	return connectors.Mark(errors.ErrUnsupported, "the bridge cannot read the MSMQ queue %s: SRMP only pushes, so only Windows can receive from it", a.Queue)
}

func (s *system) Scan(ctx context.Context, queue connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	a := queue.(*address)
	if !a.spooled() {
		return cannotRead(a)
	}
	sp, err := s.spool(ctx, a)
	if err != nil {
		return err
	}
	return connectors.Scan(ctx, sp.system, sp.address, func(d connectors.Delivery) (connectors.Verdict, error) {
		if a.served() {
			d, _, _ = unspool(d, a.readsAs())
		}
		return visit(d)
	})
}

func (s *system) Close(ctx context.Context) error {
	s.mu.Lock()
	server := s.server
	s.mu.Unlock()
	if server != nil {
		// Senders repeat what they get no answer to, so no request is worth a long wait.
		grace, cancel := context.WithTimeout(ctx, time.Second)
		if server.Shutdown(grace) != nil {
			_ = server.Close()
		}
		cancel()
	}
	s.receipts.flush(ctx)
	s.cancel()
	s.client.transport.CloseIdleConnections()
	s.mu.Lock()
	spools := s.spools
	s.spools = map[string]*spool{}
	s.mu.Unlock()
	var failures []error
	for _, sp := range spools {
		failures = append(failures, sp.close(ctx))
	}
	return errors.Join(failures...)
}

// warnings keeps senders, who retry for days, from flooding the log.
type warnings struct {
	mu    sync.Mutex
	since time.Time
	given map[string]bool
}

// warn logs each distinct warning once in a while.
func (s *system) warn(text string, cause error) {
	const period, most = 10 * time.Minute, 100
	w, key := &s.warnings, text+cause.Error()
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.since) > period {
		w.since, w.given = time.Now(), map[string]bool{}
	}
	if !w.given[key] && len(w.given) < most && s.env.Log != nil {
		w.given[key] = true
		s.env.Log.Warn(text, "reason", cause.Error())
	}
}
