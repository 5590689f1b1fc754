package msmq

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// A nativeSystem is the queue manager of the computer that the bridge runs on. It holds no connection.
// No call into MSMQ can be interrupted, so each runs on a goroutine that its caller may abandon.
type nativeSystem struct {
	settings        *settings
	env             connectors.Env
	returned, state *address
	requests        requestLog
	copyDelay       time.Duration

	mu           sync.Mutex
	sources      map[string]*nativeSource // the pipes', by Key
	ledgers      map[string]*sync.Mutex   // by pipe
	remoteQueues map[string]remoteQueue   // by Key
}

// A remoteQueue records whether a queue on another computer is transactional. Only a refusal tells that.
type remoteQueue struct {
	transactional bool
	until         time.Time
}

func (s *settings) openNative(env connectors.Env) *nativeSystem {
	env.Log = cmp.Or(env.Log, slog.New(slog.DiscardHandler))
	return &nativeSystem{
		settings: s, env: env, returned: s.own(env.Bridge+returnedSuffix, roleReturned), state: s.own(env.Bridge+stateSuffix, roleState),
		requests: requestLog{store: cmp.Or(env.SharedStore, env.Store)}, copyDelay: copyDelay,
		sources: map[string]*nativeSource{}, ledgers: map[string]*sync.Mutex{}, remoteQueues: map[string]remoteQueue{},
	}
}

func (*nativeSystem) Close(context.Context) error { return nil }

func (*nativeSystem) SizeLimit(context.Context, connectors.Address) (connectors.SizeLimit, error) {
	return connectors.SizeLimit{Bytes: srmp.MaxSize, Setting: "MSMQ's fixed limit"}, nil
}

func (s *nativeSystem) cacheTransactional(queue queueName, transactional bool) {
	const life, most = 10 * time.Minute, 10_000
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.remoteQueues) >= most {
		clear(s.remoteQueues)
	}
	s.remoteQueues[queue.key()] = remoteQueue{transactional, time.Now().Add(life)}
}

func (s *nativeSystem) cachedTransactional(queue queueName) (transactional, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.remoteQueues[queue.key()]
	return l.transactional, time.Now().Before(l.until)
}

// ownQueueKind returns the word after the bridge's name in one of its own queues, such as "dead", or else "".
func (s *nativeSystem) ownQueueKind(queue queueName) string {
	name, bridge := strings.ToLower(queue.bare()), strings.ToLower(s.env.Bridge)
	name = strings.TrimSuffix(strings.TrimSuffix(name, twinSuffix), copiesSuffix)
	switch {
	case !queue.isPrivate():
		return ""
	case isTemporary(name):
		return "temporary"
	case connectors.IsBridgeQueueName(bridge, name), name == bridge+returnedSuffix, name == bridge+stateSuffix:
		word, _, _ := strings.Cut(name[len(bridge)+1:], ".")
		return word
	default:
		return ""
	}
}

// takesReplies reports whether a queue is one of the bridge's for replies, or its twin.
func (s *nativeSystem) takesReplies(queue queueName) bool {
	word := s.ownQueueKind(queue)
	return word == "temporary" || strings.Contains(word, "replies")
}

var errElsewhere = errors.New("the queue is on another computer")

// propertiesOf fails with errElsewhere for a queue that MSMQ cannot describe from here. Its other errors are explained.
func propertiesOf(queue queueName) (properties mqrt.QueueProperties, local bool, err error) {
	formatName := queue.formatName
	switch {
	case queue.reach != reachLocal && queue.reach != reachRegistered:
		return properties, false, errElsewhere
	case queue.reach == reachLocal && !queue.isPrivate():
		formatName, err = mqrt.FormatNameOf(queue.String())
	}
	if err == nil {
		properties, err = mqrt.Describe(formatName)
	}
	if queue.reach == reachRegistered && mqrt.CodeOf(err) == mqrt.NotForFormatName {
		return properties, false, errElsewhere
	}
	host, _, _ := strings.Cut(properties.PathName, `\`)
	return properties, queue.reach == reachLocal || isThisComputer(host), explain(err, queue, rightProperties)
}

// localProperties is propertiesOf for a queue that is to be read.
func localProperties(queue queueName) (mqrt.QueueProperties, error) {
	properties, local, err := propertiesOf(queue)
	if errors.Is(err, errElsewhere) || err == nil && !local {
		err = connectors.Mark(errors.ErrUnsupported, "the bridge reads only the queues of the computer that it runs on, and %s is elsewhere", queue)
	}
	return properties, err
}

func openQueue(queue queueName, access mqrt.Access, needed right) (*mqrt.Queue, error) {
	q, err := mqrt.Open(queue.formatName, access)
	return q, explain(err, queue, needed)
}

// transact commits what work has done, unless work fails.
func transact(work func(*mqrt.Transaction) error) error {
	t, err := mqrt.Begin()
	if err != nil {
		return explainOutage(err, "begin a transaction")
	}
	defer t.Abort()
	if err := work(t); err != nil {
		return err
	}
	return explainOutage(t.Commit(), "commit a transaction")
}

// removeAll takes messages out of a queue, with one write to disk if it is transactional. Those that have left already are no error.
func removeAll(q *mqrt.Queue, name queueName, transactional bool, ids []mqrt.LookupID) error {
	remove := func(t *mqrt.Transaction) error {
		for _, id := range ids {
			if _, err := q.Remove(id, t); err != nil {
				return explain(err, name, rightReceive)
			}
		}
		return nil
	}
	if transactional && len(ids) > 0 {
		return transact(remove)
	}
	return remove(nil)
}

// OpenTemporary implements connectors.Requester.
func (s *nativeSystem) OpenTemporary(ctx context.Context) (connectors.Source, string, error) {
	a := s.settings.own(temporaryPrefix+strings.ToLower(rand.Text()), roleReplies)
	source, err := wait.Result(ctx, func() (*nativeSource, error) {
		_, err := provision(a, connectors.ProvisionOptions{})
		var source *nativeSource
		if err == nil {
			source, err = s.openSource(a, connectors.SourceOptions{})
		}
		if err != nil {
			deleteParts(a)
			return nil, err
		}
		source.afterClose = func() { deleteParts(a) }
		return source, nil
	}, (*nativeSource).close)
	if err != nil {
		return nil, "", err
	}
	return source, a.name.forOthers(), nil
}

func deleteParts(a *address) {
	for _, p := range a.parts() {
		_ = mqrt.Delete(p.formatName) // retire removes what is left
	}
}
