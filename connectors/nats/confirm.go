package nats

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
)

var (
	// errStorageFull marks an ErrFull that is the account's or the server's, not the stream's.
	errStorageFull = errors.New("JetStream has no storage left")

	// errIDReserved: a replicated stream knows the message's id, but not whether it stored the message.
	errIDReserved = errors.New("the message's id is reserved")
)

// publishAnswer is any of a stream's answers to a publication. Those that have a Type
// belong to a fast batch, and do not say which stream sent them.
type publishAnswer struct {
	Type      string              `json:"type"` // "ack", "gap" or "err"
	Stream    string              `json:"stream"`
	Domain    string              `json:"domain"`
	Sequence  uint64              `json:"seq"` // in the stream or, with a Type, in the batch
	Duplicate bool                `json:"duplicate"`
	Batch     string              `json:"batch"`
	Count     int                 `json:"count"`
	Error     *jetstream.APIError `json:"error"`
}

// ackPrefixOf returns how a stream's plain acknowledgments begin.
func ackPrefixOf(stream, domain string) []byte {
	if domain == "" {
		return fmt.Appendf(nil, `{"stream":%q,"seq":`, stream)
	}
	return fmt.Appendf(nil, `{"stream":%q,"domain":%q,"seq":`, stream, domain)
}

// parseAnswer reads the two usual answers without the cost of JSON. Anything that is not
// a stream's answer gives the zero value.
func (s *stream) parseAnswer(data []byte) publishAnswer {
	if rest, ok := bytes.CutPrefix(data, s.ackPrefix); ok {
		if sequence, err := strconv.ParseUint(string(bytes.TrimSuffix(rest, []byte("}"))), 10, 64); err == nil {
			return publishAnswer{Stream: s.config.Name, Domain: s.domain, Sequence: sequence}
		}
	} else if rest, ok := bytes.CutPrefix(data, []byte(`{"type":"ack","seq":`)); ok {
		digits, _, _ := bytes.Cut(rest, []byte(","))
		if sequence, err := strconv.ParseUint(string(digits), 10, 64); err == nil {
			return publishAnswer{Type: "ack", Sequence: sequence}
		}
	}
	var a publishAnswer
	if json.Unmarshal(data, &a) != nil {
		return publishAnswer{}
	}
	return a
}

// isOthers reports whether a stream in another domain, which takes in the same subject,
// gave the answer. A refusal names no domain.
func (s *stream) isOthers(a *publishAnswer) bool {
	return a.Stream != "" && (a.Stream != s.config.Name || a.Error == nil && a.Domain != s.domain)
}

// numberIn returns the place in the round, from 1, that a reply subject's suffix names.
func numberIn(suffix string) int {
	if _, rest, fast := strings.Cut(suffix, ".fail."); fast {
		suffix = rest
	}
	word, _, _ := strings.Cut(suffix, ".")
	n, _ := strconv.Atoi(word)
	return n
}

// flowAcks sums up the running acknowledgments of a fast batch.
type flowAcks struct {
	streams int // each stream that takes the batch begins by acknowledging 0 messages
	stored  int
}

func (f *flowAcks) note(a *publishAnswer) {
	if a.Sequence == 0 {
		f.streams++
	}
	f.stored = max(f.stored, int(a.Sequence))
}

// confirmations collects the answers to a round.
type confirmations struct {
	round    []*item
	stream   *stream // nil for plain subjects
	fast     bool
	complete chan struct{}
	broken   signal // a fast batch has met a refusal

	mu        sync.Mutex
	results   []error
	known     []bool
	open      int
	sequence  uint64 // the stream's, as last confirmed
	batchSize int    // as the stream confirmed it
	flow      flowAcks
	refusals  map[int]error // within a fast batch; the stream's last answer says which is its own
}

func newConfirmations(round []*item, fast bool) *confirmations {
	c := &confirmations{
		round: round, stream: round[0].stream, fast: fast, complete: make(chan struct{}),
		results: make([]error, len(round)), known: make([]bool, len(round)), open: len(round),
	}
	if fast {
		c.broken, c.refusals = newSignal(), map[int]error{}
	}
	return c
}

func (c *confirmations) answer(m *nats.Msg, suffix string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := numberIn(suffix) - 1
	if i < 0 || i >= len(c.round) || c.open == 0 {
		return
	}
	if statusOf(m) == statusNoResponders {
		c.refuse(i, c.noResponder(c.round[i]))
		return
	}
	if c.stream == nil {
		return
	}
	switch a := c.stream.parseAnswer(m.Data); {
	case a.Type == "ack" && c.fast:
		c.flow.note(&a)
	case a.Type == "err" && c.fast && a.Error != nil:
		c.refusals[i] = c.classify(a.Error)
		c.broken.raise()
	case a.Stream == "": // a gap, or a plain subscriber's answer
	case c.stream.isOthers(&a):
		c.stream.shared.Store(true)
	case a.Error != nil:
		c.refuse(i, c.classify(a.Error))
	case c.fast && a.Batch != "":
		c.closeBatch(a)
	case a.Sequence == 0: // release 2.10 calls a message a duplicate of one that it refused
		c.set(i, c.idReserved())
	case a.Duplicate:
		c.set(i, connectors.ErrDuplicate)
	default:
		c.sequence, c.batchSize = a.Sequence, a.Count
		c.set(i, nil)
	}
}

func (c *confirmations) closeBatch(a publishAnswer) {
	c.sequence = a.Sequence
	c.confirmFirst(a.Count)
	if refusal := c.refusals[a.Count]; refusal != nil {
		c.set(a.Count, refusal)
	} else if a.Count == 0 {
		c.set(0, fmt.Errorf("stream %s dropped a batch", a.Stream))
	}
	c.setFrom(0, errNotSent)
}

// confirmFlow is for a fast batch that gets no last answer. Its running acknowledgments
// count only where no stream but the destination can have sent them.
func (c *confirmations) confirmFlow() {
	if c.flow.streams == 1 && !c.stream.amongDomains && !c.stream.shared.Load() {
		c.confirmFirst(c.flow.stored)
	}
}

func (c *confirmations) confirmFirst(n int) {
	for i := range min(n, len(c.round)) {
		c.set(i, nil)
	}
}

func (c *confirmations) set(i int, err error) {
	if c.known[i] {
		return
	}
	c.results[i], c.known[i] = err, true
	c.open--
	if c.open == 0 {
		close(c.complete)
	}
}

func (c *confirmations) setFrom(first int, err error) {
	for i := first; i < len(c.round); i++ {
		c.set(i, err)
	}
}

func (c *confirmations) refuse(i int, err error) {
	c.set(i, err)
	if c.fast {
		c.confirmFlow()
		c.setFrom(i+1, errNotSent)
		c.broken.raise()
	}
}

func (c *confirmations) denied(subject string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 0; i < len(c.round) && c.open > 0; i++ {
		if !c.known[i] && c.round[i].subject == subject {
			c.refuse(i, mayNotPublish(subject))
		}
	}
}

// close gives err to the messages that have no result yet.
func (c *confirmations) close(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open > 0 {
		c.confirmFlow()
		c.setFrom(0, err)
	}
}

func (c *confirmations) noResponder(it *item) error {
	if c.stream == nil {
		return connectors.Mark(connectors.ErrNoQueue, "nobody is listening on %s", it.subject)
	}
	// If it has been deleted, the next attempt finds out. A stream between leaders
	// looks the same, and its messages must not be taken for unroutable.
	c.stream.stale.Store(true)
	if c.stream.config.Replicas > 1 || routing.HasWildcard(it.to.Subject) {
		return connectors.Mark(connectors.ErrUnavailable, "stream %s does not answer: it has no leader, or has been deleted", c.stream.config.Name)
	}
	return connectors.Mark(connectors.ErrNoQueue, "stream %s has been deleted, or is offline", c.stream.config.Name)
}

func (c *confirmations) idReserved() error {
	return connectors.Mark(errIDReserved, "stream %s has not said whether it stored the message: it may have been full", c.stream.config.Name)
}

func (c *confirmations) classify(refusal *jetstream.APIError) error {
	name, why := c.stream.config.Name, refusal.Description
	switch code := refusal.ErrorCode; {
	case code == codeMessageTooLarge, code == codeHeadersTooLarge,
		code == codeStoreFailed && (strings.Contains(why, "too large") || strings.Contains(why, "to large")):
		c.stream.stale.Store(true)
		return connectors.Mark(connectors.ErrTooLarge, "the message is too large for stream %s: %s", name, why)
	case code == codeAccountFull, code == codeServerFull, code == codeStoreFailed && strings.Contains(why, "no space left"):
		return connectors.Mark(connectors.ErrFull, "stream %s is full: %w", name, connectors.Mark(errStorageFull, "%s", why))
	case code == codeStoreFailed && strings.Contains(why, "maximum"), code == codeIngestFull, code == codeSealed:
		return connectors.Mark(connectors.ErrFull, "stream %s is full: %s", name, why)
	case code == codeIDInProcess:
		return c.idReserved()
	default:
		c.stream.stale.Store(true)
		return fmt.Errorf("stream %s: %w", name, refusal)
	}
}
