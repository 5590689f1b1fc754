package tracing

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// settings say how to reach the collector.
type settings struct {
	url     string
	headers http.Header
	gzip    bool
	timeout time.Duration
	tls     *tls.Config
}

const (
	anySignal  = "OTEL_EXPORTER_OTLP_"
	onlyTraces = "OTEL_EXPORTER_OTLP_TRACES_"
)

// environment is os.Getenv.
type environment func(name string) string

func (e environment) choice(name string) string { return strings.ToLower(strings.TrimSpace(e(name))) }

// otlp returns the variable that gives one of the exporter's settings, and its value.
func (e environment) otlp(setting string) (name, value string) {
	if value := strings.TrimSpace(e(onlyTraces + setting)); value != "" {
		return onlyTraces + setting, value
	}
	return anySignal + setting, strings.TrimSpace(e(anySignal + setting))
}

// readSettings returns nil if spans are off. Its errors quote no URL or header, since those may hold secrets.
func readSettings(env environment) (*settings, error) {
	exporters := strings.ReplaceAll(env.choice("OTEL_TRACES_EXPORTER"), " ", "")
	if _, endpoint := env.otlp("ENDPOINT"); env.choice("OTEL_SDK_DISABLED") == "true" || exporters == "none" || exporters == "" && endpoint == "" {
		return nil, nil
	}
	if !slices.Contains(strings.Split(cmp.Or(exporters, "otlp"), ","), "otlp") {
		return nil, errors.New("OTEL_TRACES_EXPORTER must be otlp or none")
	}
	if name, protocol := env.otlp("PROTOCOL"); protocol != "" && !strings.EqualFold(protocol, "http/protobuf") {
		return nil, fmt.Errorf("%s must be http/protobuf, which a collector usually takes on port 4318", name)
	}
	s := &settings{headers: http.Header{}}
	if err := errors.Join(s.readURL(env), s.readHeaders(env), s.readCompression(env), s.readTimeout(env), s.readTLS(env)); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *settings) readURL(env environment) error {
	name, value := env.otlp("ENDPOINT")
	u, err := url.Parse(cmp.Or(value, "http://localhost:4318"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return fmt.Errorf("%s must be a URL such as http://localhost:4318", name)
	}
	if !strings.HasPrefix(name, onlyTraces) {
		u = u.JoinPath("v1/traces")
	}
	s.url = u.String()
	return nil
}

func (s *settings) readHeaders(env environment) error {
	name, list := env.otlp("HEADERS")
	for i, pair := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' }) {
		key, escaped, found := strings.Cut(pair, "=")
		value, err := url.PathUnescape(strings.TrimSpace(escaped))
		key = strings.TrimSpace(key)
		if !found || err != nil || key == "" || strings.ContainsAny(key, " :") {
			return fmt.Errorf("%s: item %d must be NAME=VALUE, with the value percent-encoded", name, i+1)
		}
		s.headers.Set(key, value)
	}
	return nil
}

func (s *settings) readCompression(env environment) error {
	name, value := env.otlp("COMPRESSION")
	s.gzip = strings.EqualFold(value, "gzip")
	if !s.gzip && value != "" && !strings.EqualFold(value, "none") {
		return fmt.Errorf("%s must be gzip or none", name)
	}
	return nil
}

func (s *settings) readTimeout(env environment) error {
	name, value := env.otlp("TIMEOUT")
	milliseconds, err := strconv.ParseUint(cmp.Or(value, "10000"), 10, 32)
	if err != nil {
		return fmt.Errorf("%s must be a number of milliseconds", name)
	}
	s.timeout = time.Duration(milliseconds) * time.Millisecond
	return nil
}

func (s *settings) readTLS(env environment) (err error) {
	caName, ca := env.otlp("CERTIFICATE")
	certName, cert := env.otlp("CLIENT_CERTIFICATE")
	_, key := env.otlp("CLIENT_KEY")
	files := connectors.TLS{CAFile: connectors.Path(ca), CertFile: connectors.Path(cert), KeyFile: connectors.Path(key)}
	if s.tls, err = files.Client(); err != nil {
		return fmt.Errorf("%s or %s: %w", caName, certName, err)
	}
	return nil
}
