package nats

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

const (
	requestTimeout     = 10 * time.Second
	concurrentRequests = 32
)

// link is one connection. Once it is lost, so is all that used it.
type link struct {
	conn      *nats.Conn
	js        jetstream.JetStream // for use through api
	dialer    dialer
	log       *slog.Logger
	apiPrefix string
	life      context.Context // its cause says why the connection ended
	end       context.CancelCauseFunc
	turns     chan struct{} // bounds the requests to JetStream that are under way
	suspected atomic.Bool
	rights    rights
	roundTrip time.Duration // as measured on connecting

	domainSetting string
	domain        atomic.Pointer[string] // see domainOf
	allowDirect   sync.Map               // the names of streams; see get

	searches    atomic.Int64 // see guessStream
	mayNotGuess atomic.Bool
	found       sync.Map // by subject, the streams that are not named after it

	id           string // unique among all processes' links
	receiptsMu   sync.Mutex
	receiptsRoot string // see subscribeToReceipts

	inbox     string // ends with a dot
	mu        sync.Mutex
	listeners map[string]listener // by the word after inbox
	lastID    uint64
	questions map[readerKind]chan *nats.Msg // see questionsFor
}

// listener awaits answers. Its methods must not block.
type listener interface {
	// answer is given a message, and what follows the listener's inbox in its subject.
	answer(m *nats.Msg, suffix string)
	// denied is told of every subject that the server refuses to the connection.
	denied(subject string)
}

func newLink(s *system) *link {
	l := &link{
		log: s.env.Log, apiPrefix: "$JS.API.", domainSetting: s.settings.Domain, id: rand.Text()[:12],
		turns: make(chan struct{}, concurrentRequests), listeners: map[string]listener{}, questions: map[readerKind]chan *nats.Msg{},
	}
	if s.settings.Domain != "" {
		l.apiPrefix = "$JS." + s.settings.Domain + ".API."
	}
	l.life, l.end = context.WithCancelCause(s.life)
	l.dialer.life = l.life
	context.AfterFunc(l.life, l.dialer.hangUp)
	return l
}

func (l *link) start(ctx context.Context) (err error) {
	if l.js, err = jetstream.NewWithAPIPrefix(l.conn, l.apiPrefix); err != nil {
		return err
	}
	l.inbox = l.conn.NewInbox() + "."
	started := time.Now()
	_, err = l.subscribe(ctx, l.inbox+">", "", func(m *nats.Msg) {
		l.dispatch(m, strings.TrimPrefix(m.Subject, l.inbox))
	})
	l.roundTrip = time.Since(started)
	return err
}

// dispatch gives a message to the listener whose id begins the rest of its subject.
func (l *link) dispatch(m *nats.Msg, rest string) {
	id, suffix, _ := strings.Cut(rest, ".")
	l.mu.Lock()
	to := l.listeners[id]
	l.mu.Unlock()
	if to != nil {
		to.answer(m, suffix)
	}
}

// listen returns an inbox, which ends with a dot, whose messages go to the listener.
func (l *link) listen(to listener) (inbox string, stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastID++
	id := strconv.FormatUint(l.lastID, 36)
	l.listeners[id] = to
	return l.inbox + id + ".", func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.listeners, id)
	}
}

var violation = regexp.MustCompile(`Violation for (?:Publish|Subscription) to ("(?:[^"\\]|\\.)*")`)

// onError hears what the server says outside any request, which is the only way
// that it reports a missing permission.
func (l *link) onError(_ *nats.Conn, _ *nats.Subscription, err error) {
	match := violation.FindStringSubmatch(err.Error())
	if match == nil {
		l.log.Debug("NATS connection", "error", err)
		return
	}
	subject, _ := strconv.Unquote(match[1]) // the server quoted it the same way
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, to := range l.listeners {
		to.denied(subject)
	}
}

func (l *link) onClosed(conn *nats.Conn) {
	l.end(lost(cmp.Or(conn.LastError(), nats.ErrConnectionClosed)))
}

func lost(cause error) error { return fmt.Errorf("the connection to NATS was lost: %w", cause) }

func mayNotPublish(subject string) error {
	return connectors.Mark(connectors.ErrDenied, "the login may not publish to %s", subject)
}

func (l *link) close(cause error) {
	l.end(cause)
	l.conn.Close()
}

// publish ends the link if it fails, because earlier messages may have gone with it.
func (l *link) publish(m *nats.Msg) error {
	err := l.conn.PublishMsg(m)
	if err == nil {
		return nil
	}
	l.close(lost(err))
	return context.Cause(l.life)
}

// flush returns once the server has seen all that was sent before.
func (l *link) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // the library demands a deadline
	defer cancel()
	return within(ctx, func() error { return l.conn.FlushWithContext(ctx) })
}

// suspect closes the link unless the server soon shows that it is there.
func (l *link) suspect() {
	if l.suspected.Swap(true) {
		return
	}
	go func() {
		defer l.suspected.Store(false)
		ctx, cancel := context.WithTimeout(l.life, 5*time.Second)
		defer cancel()
		if l.flush(ctx) != nil {
			l.close(lost(errors.New("the server does not answer")))
		}
	}()
}

// denialWatch is a listener that only waits for the server to refuse one subject.
type denialWatch struct {
	subject  string
	onDenied func()
}

func (*denialWatch) answer(*nats.Msg, string) {}

func (w *denialWatch) denied(subject string) {
	if subject == w.subject {
		w.onDenied()
	}
}

// subscribe returns once the server has accepted the subscription. The handler
// must not block: nothing else bounds what waits for it.
func (l *link) subscribe(ctx context.Context, subject, group string, handle nats.MsgHandler) (*nats.Subscription, error) {
	return l.subscribeBy(ctx, subject, func() (*nats.Subscription, error) {
		sub, err := l.conn.QueueSubscribe(subject, group, handle)
		if err == nil {
			err = sub.SetPendingLimits(-1, -1)
		}
		return sub, err
	})
}

// subscribeBy is subscribe for any kind of subscription.
func (l *link) subscribeBy(ctx context.Context, subject string, open func() (*nats.Subscription, error)) (*nats.Subscription, error) {
	refused := make(chan struct{})
	_, stop := l.listen(&denialWatch{subject, sync.OnceFunc(func() { close(refused) })})
	defer stop()
	var sub *nats.Subscription
	err := within(ctx, func() (err error) {
		before := l.conn.LastError()
		if sub, err = open(); err != nil {
			return lost(err)
		}
		err = errors.Join(l.flush(ctx), ctx.Err())
		if err == nil && l.refusedSince(before) {
			select {
			case <-refused:
				err = connectors.Mark(connectors.ErrDenied, "the login may not subscribe to %s", subject)
			case <-time.After(refusalDelay):
			}
		}
		if err != nil {
			_ = sub.Unsubscribe() // it fails only on a connection that is gone
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return sub, nil
}

// refusalDelay is ample time for the client library to pass on an error that it has read.
const refusalDelay = 250 * time.Millisecond

// refusedSince reports whether the server has refused anything since LastError was before.
func (l *link) refusedSince(before error) bool {
	last := l.conn.LastError()
	return errors.Is(last, nats.ErrPermissionViolation) && !errors.Is(last, before)
}

var errNoAnswer = errors.New("no answer")

// request fails with nats.ErrNoResponders, errNoAnswer, ErrDenied, or a lost link.
func (l *link) request(ctx context.Context, subject string, body []byte, timeout time.Duration) (*nats.Msg, error) {
	return exchange(ctx, l, subject, timeout, func(ctx context.Context) (*nats.Msg, error) {
		return l.conn.RequestWithContext(ctx, subject, body)
	})
}

// exchange runs a call that makes a request on a subject. It returns as soon as the server
// denies that subject, the link is lost or the time is up, even if a write is stuck.
func exchange[T any](ctx context.Context, l *link, subject string, timeout time.Duration, call func(context.Context) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ctx, stopTimer := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%w to %s within %s", errNoAnswer, subject, timeout))
	defer stopTimer()
	_, stop := l.listen(&denialWatch{subject, func() { cancel(mayNotPublish(subject)) }})
	defer stop()
	defer context.AfterFunc(l.life, func() { cancel(context.Cause(l.life)) })()

	result, err := wait.Result(ctx, func() (T, error) { return call(ctx) }, nil)
	switch {
	case err == nil:
		return result, nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		l.suspect()
	case errors.Is(err, nats.ErrConnectionClosed):
		l.onClosed(l.conn)
		return none, context.Cause(l.life)
	}
	return none, cmp.Or(context.Cause(ctx), err)
}

const (
	statusNotFound     = "404"
	statusExpired      = "408"
	statusNoResponders = "503"
)

// statusOf returns the code of a message from the server itself, or "".
func statusOf(m *nats.Msg) string {
	if len(m.Data) > 0 || m.Reply != "" {
		return ""
	}
	return m.Header.Get(headerStatus)
}

// atLeast reports whether the server is of release 2.minor or later.
func (l *link) atLeast(minor int) bool {
	var x, y int
	_, err := fmt.Sscanf(l.conn.ConnectedServerVersion(), "%d.%d", &x, &y)
	return err == nil && (x > 2 || x == 2 && y >= minor)
}
