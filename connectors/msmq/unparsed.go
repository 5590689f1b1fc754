package msmq

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// isFromMSMQ tells a queue manager's post from whatever else reaches the port.
func isFromMSMQ(r *http.Request) bool {
	return strings.Trim(r.Header.Get("SOAPAction"), `" `) == "MSMQMessage"
}

// parse returns the message. If that fails, it sets a.fault, and returns what can be salvaged.
func (a *arrival) parse() (m *srmp.Message) {
	m, a.fault = srmp.Parse(a.ContentType, a.entity)
	if a.fault != nil {
		m = srmp.Salvage(a.entity)
	}
	if m == nil {
		m = &srmp.Message{ID: srmp.Anonymous, Priority: srmp.DefaultPriority, Durable: true}
	}
	return m
}

// identity is what a repeat of the request has too, or "".
func (a *arrival) identity(m *srmp.Message) string {
	if a.fault != nil && m.Stream == nil {
		return "unparsed/" + digest(string(a.entity), 16)
	}
	return identityOf(m)
}

// acceptUnparsed spools a request that cannot be parsed, to be parked. Its sender must then go on to its next
// message. A receipt does that for one that has its place in a stream, and only a 400 does for any other.
func (s *system) acceptUnparsed(ctx context.Context, r *http.Request, a *arrival, salvaged *srmp.Message) (status int, err error) {
	if salvaged.Stream != nil {
		return http.StatusInternalServerError, s.accept(ctx, a, salvaged)
	}
	queue := path.Base(strings.ReplaceAll(r.URL.Path, `\`, "/"))
	if strings.EqualFold(queue, srmp.OrderQueue) || strings.EqualFold(queue, receiptQueue) {
		return http.StatusBadRequest, a.fault // a receipt, for which the bridge asks again
	}
	salvaged.To = queueURL(s.settings.advertised, queue)
	if err := s.accept(ctx, a, salvaged); err != nil {
		return http.StatusInternalServerError, err
	}
	return http.StatusBadRequest, fmt.Errorf("%w; the bridge keeps the message as a dead letter", a.fault)
}

// What requests that cannot be parsed may add to the dead letters in one period, in bytes.
const (
	unparsedPeriod  = time.Hour
	unparsedEach    = 128 << 10 // the least that one counts for
	unparsedFromOne = 64 * unparsedEach
	unparsedFromAll = 8 * unparsedFromOne
)

// unparsedQuota keeps junk from filling the disk. A sender that it refuses keeps its message, and tries again.
type unparsedQuota struct {
	mu       sync.Mutex
	since    time.Time
	used     int
	bySender map[netip.Addr]int
}

func (q *unparsedQuota) take(a *arrival) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if a.At.Sub(q.since).Abs() >= unparsedPeriod {
		q.since, q.used, q.bySender = a.At, 0, map[netip.Addr]int{}
	}
	size := max(len(a.entity), unparsedEach)
	if q.bySender[a.sender]+size > unparsedFromOne || q.used+size > unparsedFromAll {
		return connectors.Mark(connectors.ErrDenied, "too many messages that cannot be parsed have come within an hour, so %s must keep this one for now", a.sender)
	}
	q.used += size
	q.bySender[a.sender] += size
	return nil
}
