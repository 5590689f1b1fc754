package srmp

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// OrderQueue is the private queue in which a queue manager takes stream receipts.
const OrderQueue = "order_queue$"

// A QueueURL is where a queue takes messages: scheme://host/directory/[private$/]name.
type QueueURL struct {
	url.URL
	Name    string
	Private bool
}

// ParseQueueURL reads a queue's URL, or a direct format name that holds one.
// MSMQ allows backslashes in it, and need not escape the queue's name.
func ParseQueueURL(text string) (QueueURL, error) {
	rest, query, _ := strings.Cut(TrimFormatName(text), "?")
	scheme, rest, _ := strings.Cut(strings.ReplaceAll(rest, `\`, "/"), "://")
	host, path, _ := strings.Cut(rest, "/")
	if unescaped, err := url.PathUnescape(path); err == nil {
		path = unescaped
	}
	steps := strings.Split(path, "/")
	u, err := url.Parse(scheme + "://" + host)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.Host != host ||
		len(steps) < 2 || slices.Contains(steps, "") || slices.Contains(steps, "..") || strings.ContainsFunc(query, unicode.IsControl) {
		return QueueURL{}, fmt.Errorf("%.200q is not of the form http://host/msmq/private$/queue", text)
	}
	u.Path, u.RawQuery = "/"+path, query
	last := len(steps) - 1
	return QueueURL{URL: *u, Name: steps[last], Private: strings.EqualFold(steps[last-1], "private$")}, nil
}

// TrimFormatName removes "MSMQ:" and "DIRECT=" from the front of an address.
func TrimFormatName(text string) string {
	for _, prefix := range [...]string{"MSMQ:", "DIRECT="} {
		if len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix) {
			text = text[len(prefix):]
		}
	}
	return text
}

// NewRequest returns the request that carries an entity, with the headers and
// the lower-case target that Windows sends.
func NewRequest(ctx context.Context, to QueueURL, contentType string, entity []byte) *http.Request {
	target := to.URL
	target.Path, target.RawQuery = strings.ToLower(target.Path), strings.ToLower(target.RawQuery)
	body := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(entity)), nil }
	request := &http.Request{
		Method: http.MethodPost, URL: &target, Host: target.Host,
		Body: io.NopCloser(bytes.NewReader(entity)), GetBody: body, ContentLength: int64(len(entity)),
		Header: http.Header{
			"Content-Type": {contentType},
			"SOAPAction":   {`"MSMQMessage"`},
			"Proxy-Accept": {"NonInteractiveClient"},
			"User-Agent":   {""},
		},
	}
	return request.WithContext(ctx)
}
