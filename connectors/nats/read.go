package nats

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// storedMessage is a message that was read without being consumed.
type storedMessage struct {
	Subject  string
	Sequence uint64
	Header   nats.Header // nil for a block that cannot be parsed
	Data     []byte
	Time     time.Time
}

// directOverhead is more than the headers that a direct get adds to a message, besides its subject.
const directOverhead = 512

// get returns the message with a sequence number or, given a filter, the first match from there
// on. It returns nil if there is none.
//
// A leader answers in base64, and a leaf node drops its link to the hub, for all its clients, if an answer
// exceeds max_payload. So through a leaf node the leader is asked only if the largest message would fit.
func (l *link) get(ctx context.Context, stream string, sequence uint64, filter string) (*storedMessage, error) {
	request := getRequest{sequence, filter}
	if !l.throughLeaf() {
		return l.getFromLeader(ctx, stream, request)
	}
	if _, direct := l.allowDirect.Load(stream); direct {
		return l.getDirect(ctx, stream, request)
	}
	info, err := l.stream(ctx, stream)
	if err != nil {
		return nil, err
	}
	largest := int64(info.State.Bytes)
	if info.Config.MaxMsgSize > 0 {
		largest = min(largest, int64(info.Config.MaxMsgSize))
	}
	switch {
	case largest*4/3+maxSubject+directOverhead < l.conn.MaxPayload():
		return l.getFromLeader(ctx, stream, request)
	case info.Config.AllowDirect:
		l.allowDirect.Store(stream, true)
		return l.getDirect(ctx, stream, request)
	case info.Config.Retention == jetstream.LimitsPolicy:
		return l.getByConsumer(ctx, stream, request)
	default:
		return nil, connectors.Mark(errors.ErrUnsupported,
			"reading a large message of stream %s would break the leaf node's link: set allow_direct on the stream", stream)
	}
}

// throughLeaf reports whether the link's JetStream is not the connected server's own.
func (l *link) throughLeaf() bool {
	hasJetStream, _ := l.conn.ConnectedServerJetStream()
	return !hasJetStream || l.domainSetting != "" && l.domainSetting != l.conn.ConnectedDomain()
}

type getRequest struct {
	Sequence uint64 `json:"seq"`
	Filter   string `json:"next_by_subj,omitempty"`
}

// getFromLeader is not the library's GetMsg, which fails on a header block that cannot
// be parsed, and prefers a replica that may lag.
func (l *link) getFromLeader(ctx context.Context, stream string, request getRequest) (*storedMessage, error) {
	var response struct {
		Message struct {
			Subject    string
			Seq        uint64
			Hdrs, Data []byte
			Time       time.Time
		}
	}
	switch err := l.call(ctx, "STREAM.MSG.GET."+stream, request, &response); {
	case hasCode(err, jetstream.JSErrCodeMessageNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	}
	m := &response.Message
	header, _ := nats.DecodeHeadersMsg(m.Hdrs)
	return &storedMessage{m.Subject, m.Seq, header, m.Data, m.Time}, nil
}

// getDirect is not the library's GetMsg, which takes a message's own headers for the
// server's if they have the same names, as those of a republished message do.
func (l *link) getDirect(ctx context.Context, stream string, request getRequest) (*storedMessage, error) {
	answer, err := l.send(ctx, "DIRECT.GET."+stream, request)
	if err != nil {
		l.allowDirect.Delete(stream)
		return nil, err
	}
	header := answer.Header
	if header.Get(jetstream.SequenceHeader) == "" {
		if statusOf(answer) == statusNotFound {
			return nil, nil
		}
		return nil, fmt.Errorf("stream %s gave no readable message for sequence %d %s", stream, request.Sequence, header.Get("Description"))
	}
	takeLast := func(name string) (value string) {
		if values := header[name]; len(values) > 0 {
			value, header[name] = values[len(values)-1], values[:len(values)-1]
		}
		if len(header[name]) == 0 {
			delete(header, name)
		}
		return value
	}
	takeLast(jetstream.StreamHeader)
	m := &storedMessage{Subject: takeLast(jetstream.SubjectHeader), Header: header, Data: answer.Data}
	var sequenceErr, timeErr error
	m.Sequence, sequenceErr = strconv.ParseUint(takeLast(jetstream.SequenceHeader), 10, 64)
	m.Time, timeErr = time.Parse(time.RFC3339Nano, takeLast(jetstream.TimeStampHeaer))
	if err := errors.Join(sequenceErr, timeErr); err != nil {
		return nil, fmt.Errorf("stream %s gave no readable message for sequence %d: %w", stream, request.Sequence, err)
	}
	return m, nil
}

func (l *link) getByConsumer(ctx context.Context, stream string, request getRequest) (found *storedMessage, err error) {
	config := jetstream.ConsumerConfig{FilterSubject: request.Filter, OptStartSeq: request.Sequence}
	err = l.browse(ctx, stream, config, 1, func(m *storedMessage) bool {
		if request.Filter != "" || m.Sequence == request.Sequence {
			found = m
		}
		return false
	})
	return found, err
}

// browseBatch is how many small messages browse should ask for at once.
const browseBatch = 4096

// browse visits the messages that config selects, until there are no more or visit returns false.
// It is far faster than get. The stream must have limits retention: on any other, its
// short-lived consumer would count as a reader of the messages.
func (l *link) browse(ctx context.Context, stream string, config jetstream.ConsumerConfig, batch int, visit func(*storedMessage) bool) error {
	config.Name, config.AckPolicy = "qbridge-browse-"+rand.Text(), jetstream.AckNonePolicy
	config.InactiveThreshold, config.MemoryStorage, config.Replicas = requestTimeout, true, 1
	if config.OptStartSeq > 0 {
		config.DeliverPolicy = jetstream.DeliverByStartSequencePolicy
	}
	c, err := l.createConsumer(ctx, stream, config)
	if err != nil {
		return err
	}
	defer func() { _ = l.deleteConsumer(ctx, stream, c.Name) }() // else it expires
	for more := c.NumPending > 0; more; {
		var messages []*storedMessage
		if messages, more, err = l.fetch(ctx, stream, c.Name, batch); err != nil {
			return err
		}
		for _, m := range messages {
			if !visit(m) {
				return nil
			}
		}
	}
	return nil
}

// fetch is not the library's, which drops an empty message that has a header named Status.
func (l *link) fetch(ctx context.Context, stream, consumer string, batch int) (_ []*storedMessage, more bool, _ error) {
	inbox := l.conn.NewInbox()
	sub, err := l.conn.SubscribeSync(inbox)
	if err != nil {
		return nil, false, lost(err)
	}
	defer func() { _ = sub.Unsubscribe() }() // it fails only on a connection that is gone
	type page struct {
		messages []*storedMessage
		more     bool
	}
	operation := "CONSUMER.MSG.NEXT." + stream + "." + consumer
	result, err := api(ctx, l, operation, func(ctx context.Context) (p page, _ error) {
		ask := func() error {
			return l.conn.PublishRequest(l.apiPrefix+operation, inbox, fmt.Appendf(nil, `{"batch":%d,"no_wait":true}`, batch))
		}
		err := ask()
		for p.more = true; err == nil && p.more && len(p.messages) < batch; {
			var m *nats.Msg
			m, err = sub.NextMsgWithContext(ctx)
			// A cluster confirms a new consumer before each of its servers knows the way to it.
			if errors.Is(err, nats.ErrNoResponders) && wait.Sleep(ctx, 50*time.Millisecond) {
				err = ask()
				continue
			} else if err != nil {
				break
			}
			at, isDelivery := parsePosition(m.Reply)
			p.more = isDelivery && at.behind > 0
			if isDelivery {
				p.messages = append(p.messages, &storedMessage{m.Subject, at.stream, m.Header, m.Data, time.Unix(0, int64(at.storedAt))})
			} else if status := statusOf(m); status != statusNotFound && status != statusExpired {
				err = fmt.Errorf("cannot read stream %s: %s %s", stream, status, m.Header.Get("Description"))
			}
		}
		return p, err
	})
	return result.messages, result.more, err
}

// cannotBrowse reports whether browse failed because the login or the stream allows no further consumer.
func cannotBrowse(err error) bool {
	_, refused := errors.AsType[*jetstream.APIError](err)
	return refused || errors.Is(err, connectors.ErrDenied)
}
