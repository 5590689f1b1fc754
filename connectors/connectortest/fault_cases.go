package connectortest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

func reconnection(f *fixture) {
	f.skipIf(f.Cut == nil, "a way to cut connections", "the harness has no Cut")
	queue := f.queue()
	f.needStorage(queue)
	r, s := f.reader(queue), f.sender()
	for _, body := range numbers(1, 8) {
		s.store(outgoing(queue, body))
	}
	r.hold(4)

	f.Cut()
	// The old Sink may fail or recover. If it fails, the outcome is unknown.
	if err := s.try(outgoing(queue, "9"))[0]; err != nil {
		f.wantClass("sending after a cut", err, nil)
		f.must("sending again", func(ctx context.Context) error {
			f.insist(ctx, outgoing(queue, "9"))
			return ctx.Err()
		})
	}
	s.close()
	r.abandon(call)
	f.send(outgoing(queue, "10"))

	var arrivals []string
	for r = f.reader(queue); !slices.Contains(arrivals, "10"); {
		if body := bodies(r.take(1))[0]; !slices.Contains(arrivals, body) {
			arrivals = append(arrivals, body)
		}
	}
	if !slices.Equal(arrivals, numbers(1, 10)) {
		f.t.Errorf("first arrivals after a cut: got %q, want 1 to 10", arrivals)
	}
}

// silence checks that no call outlasts its context when the broker does not answer.
func silence(f *fixture) {
	f.skipIf(f.Stall == nil, "a way to silence the broker", "the harness has no Stall")
	queue := f.queue()
	f.needStorage(queue)
	r, s := f.reader(queue), f.sender()
	s.store(outgoing(queue, "1"))
	r.expect("1")

	defer f.Stall()()
	briefly := func(what string, do func(context.Context) error) error {
		f.t.Helper()
		done := make(chan error, 1)
		go func() { done <- callWithin(moment, do) }()
		select {
		case err := <-done:
			return err
		case <-time.After(waitLimit / 6): // less than any library's own time-out
			f.t.Fatalf("%s outlasts its context", what)
			return nil
		}
	}
	// These are enough to fill the socket's buffers, so that a write blocks too.
	batch := outgoing(queue, slices.Repeat([]string{strings.Repeat("x", 512<<10)}, min(24, sendWindow(queue)))...)
	var results []error
	_ = briefly("Send", func(ctx context.Context) error {
		results = s.Send(ctx, batch).Wait(ctx)
		return nil
	})
	if len(results) != len(batch) {
		f.t.Fatalf("a silent broker gave %d results for %d messages", len(results), len(batch))
	}
	for _, err := range results {
		f.wantClass("sending to a silent broker", err, nil)
	}

	// What these return is open, as long as they do return.
	_ = briefly("Receive", func(ctx context.Context) error { return errorOf(r.Receive(ctx, r.demand)) })
	_ = briefly("Inspect", func(ctx context.Context) error { return errorOf(connectors.Inspect(ctx, f.system, queue)) })
	r.abandon(func(do func(context.Context) error) error { return briefly("closing the Source", do) })
	s.closed = true
	_ = briefly("closing the Sink", s.Close)
}

func errorOf[T any](_ T, err error) error { return err }

func secrets(f *fixture) {
	f.skipIf(f.WrongLogin == nil, "a login", "the harness has no WrongLogin")
	const password = "hunter2Wr0ngPassw0rd"
	queue := f.Queue()
	var output lockedText
	env := f.Env
	env.Log = slog.New(slog.NewTextHandler(&output, &slog.HandlerOptions{Level: slog.LevelDebug}))
	system := f.WrongLogin(password).Open(env)
	closeSystem := f.closeLater(system.Close)

	for what, do := range map[string]func(context.Context) error{
		"OpenSource": func(context.Context) error { return f.tryOpen(system, queue) },
		"Inspect":    func(ctx context.Context) error { return errorOf(connectors.Inspect(ctx, system, queue)) },
		"Send": func(ctx context.Context) error {
			return sendOnNewSink(ctx, system, outgoing(queue, "1")[0])
		},
	} {
		err := call(do)
		if err == nil && (what == "Send" || !queue.Traits().PushOnly) || errors.Is(err, connectors.ErrRejected) {
			f.t.Errorf("%s with a wrong password: got %v, want an error that parks nothing", what, err)
		}
		_, _ = fmt.Fprintf(&output, "%s: %+v\n", what, err)
	}
	closeSystem()
	if text := output.String(); strings.Contains(text, password) {
		f.t.Errorf("the password shows in an error or the log:\n%s", text)
	}
}

// lockedText collects what several goroutines write.
type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
