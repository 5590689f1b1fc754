package tracing

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/qbridge/qbridge/internal/wait"
)

const (
	attempts = 3

	// warningInterval keeps a collector that is down, or comes and goes, from filling the log.
	warningInterval = 10 * time.Minute
)

var errStopping = errors.New("the process is stopping, and the collector has not answered")

// collector is the otlptrace.Client. It stands in for otlptracehttp, which links all of gRPC
// and so adds megabytes to the memory of every bridge, with or without spans.
type collector struct {
	*settings
	client  http.Client
	log     *slog.Logger
	open    context.Context
	hangUp  context.CancelFunc
	failing atomic.Bool

	// The SDK uploads one batch at a time.
	warnedAt time.Time
	warned   bool // and has not yet said that it is over
}

func newCollector(s *settings, log *slog.Logger) *collector {
	c := &collector{settings: s, log: log, client: http.Client{
		Timeout:   s.timeout,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: s.tls, IdleConnTimeout: time.Minute},

		// The headers may hold a key, which must reach no other host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	open, cancel := context.WithCancelCause(context.Background())
	c.open, c.hangUp = open, func() {
		cancel(errStopping)
		c.client.CloseIdleConnections()
	}
	return c
}

func (*collector) Start(context.Context) error { return nil }
func (*collector) Stop(context.Context) error  { return nil }

// UploadTraces logs when uploads begin to fail and when they work again. It returns no error, since the SDK would print each.
func (c *collector) UploadTraces(ctx context.Context, spans []*tracepb.ResourceSpans) error {
	err := context.Cause(c.open)
	if err == nil {
		err = c.upload(ctx, spans)
	}
	switch {
	case err != nil && time.Since(c.warnedAt) >= warningInterval:
		c.warnedAt, c.warned = time.Now(), true
		c.log.Warn("spans cannot be exported, so they are dropped", "error", err)
	case err == nil && c.warned:
		c.warned = false
		c.log.Info("spans are exported again")
	}
	return nil
}

func (c *collector) upload(ctx context.Context, spans []*tracepb.ResourceSpans) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.open, func() { cancel(errStopping) })()

	body, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: spans}) // the same bytes as an export request
	if err != nil {
		return err
	}
	if c.gzip {
		body = compress(body)
	}
	for attempt := 1; ; attempt++ {
		retryAfter, err := c.post(ctx, body)
		c.failing.Store(err != nil)
		if retryAfter == 0 || attempt == attempts || !wait.Sleep(ctx, time.Duration(attempt)*retryAfter) {
			return err
		}
	}
}

// post makes one attempt. retryAfter is 0 unless OTLP allows another.
func (c *collector) post(ctx context.Context, body []byte) (retryAfter time.Duration, _ error) {
	const longestAnswer = 64 << 10
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return 0, withoutURL(err)
	}
	request.Header = c.headers.Clone()
	request.Header.Set("Content-Type", "application/x-protobuf")
	if c.gzip {
		request.Header.Set("Content-Encoding", "gzip")
	}
	response, err := c.client.Do(request)
	if err != nil {
		return time.Second, withoutURL(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, longestAnswer) // so that the connection can serve again
	switch code := response.StatusCode; {
	case code/100 == 2:
		return 0, nil
	case code == http.StatusTooManyRequests, code >= http.StatusBadGateway && code <= http.StatusGatewayTimeout:
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
		retryAfter = time.Duration(max(seconds, 1)) * time.Second
	}
	return retryAfter, fmt.Errorf("%s answered %d %s", request.URL.Host, response.StatusCode, http.StatusText(response.StatusCode))
}

// withoutURL leaves out what may hold a secret.
func withoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}

func compress(data []byte) []byte {
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, _ = w.Write(data) // a buffer does not fail
	_ = w.Close()
	return compressed.Bytes()
}
