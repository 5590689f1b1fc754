package tracing

import (
	"cmp"
	"compress/gzip"
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// variables reads NAME=VALUE pairs, in which "~" stands for the exporter's prefix.
func variables(pairs string) environment {
	values := map[string]string{}
	for pair := range strings.FieldsSeq(pairs) {
		name, value, _ := strings.Cut(pair, "=")
		values[strings.Replace(name, "~", anySignal, 1)] = value
	}
	return func(name string) string { return values[name] }
}

func TestWhereTheVariablesSendSpans(t *testing.T) {
	const endpoint = "~ENDPOINT=http://localhost:1/base/ "
	for pairs, want := range map[string]string{
		"":                                      "off",
		"OTEL_SERVICE_NAME=shop ~PROTOCOL=grpc": "off",
		endpoint + "OTEL_SDK_DISABLED=TRUE":     "off",
		endpoint + "OTEL_TRACES_EXPORTER=none":  "off",

		endpoint: "http://localhost:1/base/v1/traces",
		endpoint + "~TRACES_ENDPOINT=https://localhost/own":        "https://localhost/own",
		endpoint + "~PROTOCOL=grpc ~TRACES_PROTOCOL=http/protobuf": "http://localhost:1/base/v1/traces",
		"OTEL_TRACES_EXPORTER=console,otlp":                        "http://localhost:4318/v1/traces",

		endpoint + "OTEL_TRACES_EXPORTER=zipkin":         "OTEL_TRACES_EXPORTER must be otlp",
		endpoint + "~PROTOCOL=grpc":                      "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf",
		"~ENDPOINT=localhost:4318":                       "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL",
		endpoint + "~TRACES_ENDPOINT=http://me:secret@[": "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT must be a URL",
		endpoint + "~HEADERS=a=b,secret":                 "OTEL_EXPORTER_OTLP_HEADERS: item 2",
		endpoint + "~COMPRESSION=zstd":                   "OTEL_EXPORTER_OTLP_COMPRESSION must be",
		endpoint + "~TIMEOUT=5s":                         "OTEL_EXPORTER_OTLP_TIMEOUT must be",
		endpoint + "~CERTIFICATE=missing.pem":            "OTEL_EXPORTER_OTLP_CERTIFICATE or",
	} {
		got := "off"
		if s, err := readSettings(variables(pairs)); err != nil {
			got = err.Error()
		} else if s != nil {
			got = s.url
		}
		if !strings.HasPrefix(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%q gives %q, want %q", pairs, got, want)
		}
	}
}

func collectorFor(t *testing.T, pairs string, log io.Writer) *collector {
	t.Helper()
	s, err := readSettings(variables(pairs))
	if err != nil {
		t.Fatal(err)
	}
	c := newCollector(s, slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(c.hangUp)
	return c
}

func TestSpansGoCompressedOverTLSWithTheHeaders(t *testing.T) {
	sent := &tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{SchemaUrl: "marker"}}}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var got tracepb.TracesData
		if unzipped, err := gzip.NewReader(r.Body); err == nil {
			body, _ := io.ReadAll(unzipped)
			_ = proto.Unmarshal(body, &got)
		}
		if !proto.Equal(&got, sent) || r.Header.Get("Authorization") != "Bearer a=b" || r.Header.Get("Content-Encoding") != "gzip" {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	c := collectorFor(t, "~ENDPOINT="+server.URL+" ~CERTIFICATE="+authority+" ~COMPRESSION=gzip ~HEADERS=authorization=Bearer%20a=b", io.Discard)
	if err := c.upload(t.Context(), sent.GetResourceSpans()); err != nil {
		t.Error(err)
	}
}

// answers is a transport that gives these status codes in turn, for ever. 0 is a refused connection.
type answers struct {
	codes []int
	given int
}

func (a *answers) RoundTrip(*http.Request) (*http.Response, error) {
	code := a.codes[a.given%len(a.codes)]
	if a.given++; code == 0 {
		return nil, errors.New("refused")
	}
	return &http.Response{StatusCode: code, Body: http.NoBody, Header: http.Header{"Location": {"/elsewhere"}}}, nil
}

func TestWhichAnswersAreRetried(t *testing.T) {
	for _, c := range []struct {
		codes    []int
		requests int
		problem  string
	}{
		{[]int{0, 503, 200}, 3, ""},
		{[]int{429}, attempts, "localhost:1 answered 429 Too Many Requests"},
		{[]int{0}, attempts, "refused"},
		{[]int{401}, 1, "localhost:1 answered 401 Unauthorized"},
		{[]int{307}, 1, "localhost:1 answered 307 Temporary Redirect"},
	} {
		synctest.Test(t, func(t *testing.T) {
			to, transport := collectorFor(t, "~ENDPOINT=http://localhost:1/secret", io.Discard), &answers{codes: c.codes}
			to.client.Transport = transport
			if err := to.upload(t.Context(), nil); transport.given != c.requests || cmp.Or(err, errors.New("")).Error() != c.problem {
				t.Errorf("%v: %d requests ended with %v", c.codes, transport.given, err)
			}
		})
	}
}

func TestAFlappingCollectorFloodsNoLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		c := collectorFor(t, "~ENDPOINT=http://localhost:1", &log)
		c.client.Transport = &answers{codes: []int{500, 200}}
		for range time.Hour / time.Second {
			if err := c.UploadTraces(t.Context(), nil); err != nil {
				t.Fatalf("the SDK would print %v", err)
			}
			time.Sleep(time.Second)
		}
		if text := log.String(); strings.Count(text, "answered 500") != 6 || strings.Count(text, "exported again") != 6 {
			t.Errorf("an hour's log is:\n%s", text)
		}
	})
}
