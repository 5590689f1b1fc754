package nats

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
)

// confirmations collects a round's answers.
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
	sequence  uint64 // of the last message that was stored
	batchSize int    // as the stream confirmed it
}

func newConfirmations(round []*item, fast bool) *confirmations {
	t := &confirmations{
		round: round, stream: round[0].stream, fast: fast, complete: make(chan struct{}),
		results: make([]error, len(round)), known: make([]bool, len(round)), open: len(round),
	}
	if fast {
		t.broken = newSignal()
	}
	return t
}

// publishAnswer is any of a stream's answers to a publication.
type publishAnswer struct {
	Type      string              `json:"type"` // of a fast batch's "ack", "gap" or "err"
	Stream    string              `json:"stream"`
	Sequence  uint64              `json:"seq"`
	Duplicate bool                `json:"duplicate"`
	Batch     string              `json:"batch"`
	Count     int                 `json:"count"`
	Error     *jetstream.APIError `json:"error"`
}

// parseAnswer reads the usual answer without the cost of JSON.
func parseAnswer(data []byte, stream string) (a publishAnswer, ok bool) {
	rest, usual := bytes.CutPrefix(data, []byte(`{"stream":"`))
	if usual && len(rest) > len(stream) && string(rest[:len(stream)]) == stream {
		rest, usual = bytes.CutPrefix(rest[len(stream):], []byte(`","seq":`))
		if digits, closed := bytes.CutSuffix(rest, []byte("}")); usual && closed {
			if sequence, err := strconv.ParseUint(string(digits), 10, 64); err == nil {
				return publishAnswer{Stream: stream, Sequence: sequence}, true
			}
		}
	}
	var unusual publishAnswer
	err := json.Unmarshal(data, &unusual)
	return unusual, err == nil
}

// number returns the place in the round, from 1, that a reply subject's suffix names.
func (t *confirmations) number(suffix string) int {
	if t.fast {
		_, suffix, _ = strings.Cut(suffix, ".fail.")
	}
	word, _, _ := strings.Cut(suffix, ".")
	n, _ := strconv.Atoi(word)
	return n
}

func (t *confirmations) answer(m *nats.Msg, suffix string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := t.number(suffix) - 1
	if i < 0 || i >= len(t.round) || t.open == 0 {
		return
	}
	if statusOf(m) == statusNoResponders {
		t.refuse(i, t.noResponder(t.round[i]))
		return
	}
	if t.stream == nil {
		return
	}
	a, ok := parseAnswer(m.Data, t.stream.config.Name)
	switch {
	case !ok, a.Type == "gap":
	case a.Type == "ack" && t.fast:
		t.confirmFirst(int(a.Sequence))
	case a.Type == "err" && t.fast && a.Error != nil:
		t.refuse(i, t.classify(a.Error))
	case a.Stream == "": // a plain subscriber has answered
	case a.Error != nil:
		t.refuse(i, t.classify(a.Error))
	case t.fast && a.Batch != "":
		t.closeBatch(a)
	case a.Sequence == 0: // some releases call a message a duplicate of one that they refused
		t.set(i, fmt.Errorf("stream %s has not said whether it stored the message", a.Stream))
	case a.Duplicate:
		t.set(i, connectors.ErrDuplicate)
	default:
		t.sequence, t.batchSize = a.Sequence, a.Count
		t.set(i, nil)
	}
}

func (t *confirmations) closeBatch(a publishAnswer) {
	if a.Count == 0 {
		t.set(0, fmt.Errorf("stream %s dropped a batch", a.Stream))
	}
	t.confirmFirst(a.Count)
	t.setFrom(0, errNotSent)
}

func (t *confirmations) confirmFirst(n int) {
	for i := range min(n, len(t.round)) {
		t.set(i, nil)
	}
}

func (t *confirmations) set(i int, err error) {
	if t.known[i] {
		return
	}
	t.results[i], t.known[i] = err, true
	if t.open--; t.open == 0 {
		close(t.complete)
	}
}

func (t *confirmations) setFrom(first int, err error) {
	for i := first; i < len(t.round); i++ {
		t.set(i, err)
	}
}

func (t *confirmations) refuse(i int, err error) {
	t.set(i, err)
	if t.fast {
		t.setFrom(i+1, errNotSent)
		t.broken.raise()
	}
}

func (t *confirmations) denied(subject string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := 0; i < len(t.round) && t.open > 0; i++ {
		if !t.known[i] && t.round[i].subject == subject {
			t.refuse(i, mayNotPublish(subject))
		}
	}
}

// close gives err to the messages that have no result yet.
func (t *confirmations) close(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.setFrom(0, err)
}

func (t *confirmations) noResponder(it *item) error {
	if t.stream == nil {
		return connectors.Mark(connectors.ErrNoQueue, "nobody is listening on %s", it.subject)
	}
	// If it has been deleted, the next attempt finds out. A stream between leaders
	// looks the same, and its messages must not be taken for unroutable.
	t.stream.stale.Store(true)
	if t.stream.config.Replicas > 1 || routing.HasWildcard(it.to.Subject) {
		return connectors.Mark(connectors.ErrFull, "stream %s does not answer: it has no leader, or has been deleted", t.stream.config.Name)
	}
	return connectors.Mark(connectors.ErrNoQueue, "stream %s has been deleted, or is offline", t.stream.config.Name)
}

func (t *confirmations) classify(refusal *jetstream.APIError) error {
	name, why := t.stream.config.Name, refusal.Description
	switch code := refusal.ErrorCode; {
	case code == codeMessageTooLarge, code == codeHeadersTooLarge,
		code == codeStoreFailed && (strings.Contains(why, "too large") || strings.Contains(why, "to large")):
		t.stream.stale.Store(true)
		return connectors.Mark(connectors.ErrRejected, "the message is too large for stream %s: %s", name, why)
	case code == codeStoreFailed && strings.Contains(why, "maximum"),
		code == codeAccountFull, code == codeServerFull, code == codeIngestFull, code == codeSealed:
		return connectors.Mark(connectors.ErrFull, "stream %s is full: %s", name, why)
	default:
		t.stream.stale.Store(true)
		return fmt.Errorf("stream %s: %w", name, refusal)
	}
}
