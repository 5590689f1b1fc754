package nats

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
	"github.com/qbridge/qbridge/internal/wait"
)

// JetStream's error codes that the client library has no name for.
const (
	codeAccountFull        jetstream.ErrorCode = 10002
	codeNoPeers            jetstream.ErrorCode = 10005
	codeClusterUnavailable jetstream.ErrorCode = 10008
	codeServerFull         jetstream.ErrorCode = 10023
	codeInvalidJSON        jetstream.ErrorCode = 10025
	codeNoMemoryLeft       jetstream.ErrorCode = 10028
	codeNoStorageLeft      jetstream.ErrorCode = 10047
	codeMessageTooLarge    jetstream.ErrorCode = 10054
	codeNotClustered       jetstream.ErrorCode = 10074
	codeStoreFailed        jetstream.ErrorCode = 10077
	codeHeadersTooLarge    jetstream.ErrorCode = 10097
	codeSealed             jetstream.ErrorCode = 10109
	codeMaxBytesRequired   jetstream.ErrorCode = 10113
	codeStreamOffline      jetstream.ErrorCode = 10118
	codeMaxBytesTooLarge   jetstream.ErrorCode = 10122
	codeIDInProcess        jetstream.ErrorCode = 10158
	codeIngestFull         jetstream.ErrorCode = 10167
	codeStreamOfflineFor   jetstream.ErrorCode = 10194
)

var errNoJetStream = errors.New("JetStream does not answer: is it enabled for this account?")

// api makes one call of the client library, whose request goes to the operation's subject.
// The library alone would meet a missing permission as a time-out with no cause.
func api[T any](ctx context.Context, l *link, operation string, call func(context.Context) (T, error)) (result T, err error) {
	select {
	case l.turns <- struct{}{}:
		defer func() { <-l.turns }()
	case <-ctx.Done():
		return result, context.Cause(ctx)
	}
	result, err = exchange(ctx, l, l.apiPrefix+operation, requestTimeout, call)
	return result, classifyAPI(err)
}

// do is api for a call that gives only an error.
func (l *link) do(ctx context.Context, operation string, call func(context.Context) error) error {
	_, err := api(ctx, l, operation, func(ctx context.Context) (struct{}, error) { return struct{}{}, call(ctx) })
	return err
}

func classifyAPI(err error) error {
	switch {
	case errors.Is(err, nats.ErrNoResponders), hasCode(err, jetstream.JSErrCodeJetStreamNotEnabled, jetstream.JSErrCodeJetStreamNotEnabledForAccount):
		return errNoJetStream
	case hasCode(err, jetstream.JSErrCodeStreamNotFound):
		return connectors.Mark(connectors.ErrNoQueue, "%w", err)
	case hasCode(err, codeClusterUnavailable, codeStreamOffline, codeStreamOfflineFor):
		return connectors.Mark(connectors.ErrUnavailable, "%w", err)
	default:
		return err
	}
}

// send makes a request that the client library cannot. Each caller says why.
func (l *link) send(ctx context.Context, operation string, request any) (_ *nats.Msg, err error) {
	var body []byte
	if request != nil {
		if body, err = json.Marshal(request); err != nil {
			return nil, err
		}
	}
	return api(ctx, l, operation, func(ctx context.Context) (*nats.Msg, error) {
		return l.conn.RequestWithContext(ctx, l.apiPrefix+operation, body)
	})
}

// call is send for a request whose answer is JSON.
func (l *link) call(ctx context.Context, operation string, request, response any) error {
	answer, err := l.send(ctx, operation, request)
	if err != nil {
		return err
	}
	return decodeAnswer(operation, answer, response)
}

func decodeAnswer(operation string, answer *nats.Msg, response any) error {
	var outcome struct{ Error *jetstream.APIError }
	if err := json.Unmarshal(answer.Data, &outcome); err != nil {
		return fmt.Errorf("the answer to %s is not JetStream's: %w", operation, err)
	}
	if outcome.Error != nil {
		return classifyAPI(outcome.Error)
	}
	return json.Unmarshal(answer.Data, response)
}

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, refusal.ErrorCode)
}

// handle returns the library's handle of a stream, with fresh information.
func (l *link) handle(ctx context.Context, name string) (jetstream.Stream, error) {
	stream, err := api(ctx, l, "STREAM.INFO."+name, func(ctx context.Context) (jetstream.Stream, error) {
		return l.js.Stream(ctx, name)
	})
	return stream, aboutStream(name, err)
}

// aboutStream names the stream in an error that concerns it.
func aboutStream(name string, err error) error {
	switch {
	case errors.Is(err, connectors.ErrNoQueue):
		return connectors.Mark(connectors.ErrNoQueue, "stream %s does not exist", name)
	case errors.Is(err, connectors.ErrUnavailable):
		return fmt.Errorf("stream %s is unavailable: %w", name, err)
	default:
		return err
	}
}

func (l *link) stream(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	stream, err := l.handle(ctx, name)
	if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	if info.Config.Replicas > 1 && info.Cluster != nil && info.Cluster.Leader == "" { // a follower has answered
		return nil, connectors.Mark(connectors.ErrUnavailable, "stream %s has no leader", name)
	}
	return info, nil
}

// domainOf returns the domain that the link's streams are in, as one of them tells it. The
// library leaves it out of a stream's information.
func (l *link) domainOf(ctx context.Context, stream string) (string, error) {
	if known := l.domain.Load(); known != nil {
		return *known, nil
	}
	var info struct{ Domain string }
	if err := l.call(ctx, "STREAM.INFO."+stream, nil, &info); err != nil {
		return "", err
	}
	l.domain.Store(&info.Domain)
	return info.Domain, nil
}

// streamNames lists the streams that take in any of a pattern, or all streams.
func (l *link) streamNames(ctx context.Context, pattern string) ([]string, error) {
	return api(ctx, l, "STREAM.NAMES", func(ctx context.Context) ([]string, error) {
		list := l.js.StreamNames(ctx, jetstream.WithStreamListSubject(pattern))
		var names []string
		for name := range list.Name() {
			names = append(names, name)
		}
		return names, list.Err()
	})
}

func (l *link) account(ctx context.Context) (*jetstream.AccountInfo, error) {
	return api(ctx, l, "INFO", l.js.AccountInfo)
}

func (l *link) createStream(ctx context.Context, config jetstream.StreamConfig) (*jetstream.StreamInfo, error) {
	stream, err := api(ctx, l, "STREAM.CREATE."+config.Name, func(ctx context.Context) (jetstream.Stream, error) {
		return l.js.CreateStream(ctx, config)
	})
	if err != nil {
		return nil, err
	}
	return stream.CachedInfo(), nil
}

// streamsOf returns the streams that may hold an address's messages. A topic or a
// caller needs neither JetStream nor the right to use it.
func (l *link) streamsOf(ctx context.Context, a *address) (streams []*jetstream.StreamInfo, err error) {
	names := []string{a.Stream}
	if a.Stream == "" {
		if guessed := l.guessStream(ctx, a); guessed != nil {
			return []*jetstream.StreamInfo{guessed}, nil
		}
		names, err = l.streamNames(ctx, a.filter())
		if len(names) == 1 && a.role == roleQueue && names[0] != nameFor(a.Subject) {
			l.found.Store(a.Subject, names[0])
		}
	}
	for i := 0; err == nil && i < len(names); i++ {
		var info *jetstream.StreamInfo
		info, err = l.stream(ctx, names[i])
		streams = append(streams, info)
	}
	optional := a.Core || a.role == roleCaller
	switch {
	case err == nil:
		return streams, nil
	case errors.Is(err, errNoJetStream) && a.Stream == "" && (optional || a.mayBePlain()),
		errors.Is(err, connectors.ErrDenied) && optional:
		return nil, nil
	default:
		return nil, err
	}
}

// manySearches is how often a link searches for a queue's stream before it tries guessing.
const manySearches = 500

// guessStream tries the stream last found for a queue's subject, or else the one named after it, and returns it if
// it covers the whole subject. That avoids a search by subject, which is slow on a server with thousands of streams.
func (l *link) guessStream(ctx context.Context, a *address) *jetstream.StreamInfo {
	if a.role != roleQueue || a.Core || l.searches.Add(1) <= manySearches || l.mayNotGuess.Load() {
		return nil
	}
	found, _ := l.found.Load(a.Subject)
	name, _ := found.(string)
	info, err := l.stream(ctx, cmp.Or(name, nameFor(a.Subject)))
	if err == nil && anyCovers(info.Config.Subjects, a.filter()) {
		return info
	}
	if errors.Is(err, connectors.ErrDenied) { // which the server logs
		l.mayNotGuess.Store(true)
	}
	return nil
}

func noStream(subject string) error {
	return connectors.Mark(connectors.ErrNoQueue, "no stream takes in the subject %s", subject)
}

// streamOf returns the one stream that an address is read from.
func (l *link) streamOf(ctx context.Context, a *address) (*jetstream.StreamInfo, error) {
	streams, err := l.streamsOf(ctx, a)
	switch {
	case err != nil:
		return nil, err
	case len(streams) == 0:
		return nil, noStream(a.filter())
	case len(streams) > 1:
		return nil, fmt.Errorf("streams %s and %s both take in part of %s: name one with stream",
			streams[0].Config.Name, streams[1].Config.Name, a.filter())
	}
	config := &streams[0].Config
	copies := config.Mirror != nil || copiesOthers(config) || config.SubjectTransform != nil
	if a.Consumer == "" && !copies && !anyOverlaps(config.Subjects, a.filter()) {
		return nil, connectors.Mark(connectors.ErrNoQueue, "stream %s takes in %s, not %s",
			config.Name, strings.Join(config.Subjects, ", "), a.filter())
	}
	return streams[0], nil
}

func anyOverlaps(patterns []string, pattern string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool { return routing.Overlap(p, pattern) })
}

func anyCovers(patterns []string, inner string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool { return routing.Includes(p, inner) })
}

func allWithin(patterns []string, outer string) bool {
	return len(patterns) > 0 && !slices.ContainsFunc(patterns, func(p string) bool { return !routing.Includes(outer, p) })
}

// holdsOnly reports whether all of a stream's messages belong to the address.
func holdsOnly(config *jetstream.StreamConfig, a *address) bool {
	return !copiesOthers(config) && allWithin(config.Subjects, a.filter()) || adopted(config, a)
}

// adopted reports whether a stream takes in just the address and its former subject.
func adopted(config *jetstream.StreamConfig, a *address) bool {
	return a.former != nil && slices.Equal(config.Subjects, []string{a.former.filter(), a.filter()})
}

// filterIn returns the filter that selects an address's messages in a stream,
// which may store them under other subjects.
func filterIn(config *jetstream.StreamConfig, a *address) string {
	if (config.SubjectTransform != nil || isBound(config)) && holdsOnly(config, a) || adopted(config, a) {
		return ">"
	}
	return a.filter()
}

// consumer returns nil for one that does not exist. The library's look-up fails unless
// it is told beforehand whether the consumer pulls or is pushed to.
func (l *link) consumer(ctx context.Context, stream, name string) (*jetstream.ConsumerInfo, error) {
	var info *jetstream.ConsumerInfo
	err := l.call(ctx, "CONSUMER.INFO."+stream+"."+name, nil, &info)
	if hasCode(err, jetstream.JSErrCodeConsumerNotFound) {
		return nil, nil
	}
	return info, err
}

// consumers is not the library's listing, which first asks for the stream.
func (l *link) consumers(ctx context.Context, name string) (all []*jetstream.ConsumerInfo, _ error) {
	for {
		request := struct {
			Offset int `json:"offset"`
		}{len(all)}
		var page struct {
			Total     int
			Consumers []*jetstream.ConsumerInfo
		}
		if err := l.call(ctx, "CONSUMER.LIST."+name, request, &page); err != nil {
			return nil, aboutStream(name, err)
		}
		all = append(all, page.Consumers...)
		if len(page.Consumers) == 0 || len(all) >= page.Total {
			return all, nil
		}
	}
}

// filtersOf returns the subjects that a consumer receives.
func filtersOf(c *jetstream.ConsumerInfo, stream *jetstream.StreamConfig) []string {
	switch {
	case c.Config.FilterSubject != "" && c.Config.FilterSubject != ">":
		return []string{c.Config.FilterSubject}
	case len(c.Config.FilterSubjects) > 0:
		return c.Config.FilterSubjects
	case len(stream.Subjects) > 0 && !copiesOthers(stream):
		return stream.Subjects
	default:
		return []string{">"}
	}
}

// consumersIn saves the request for a stream that has none.
func (l *link) consumersIn(ctx context.Context, stream *jetstream.StreamInfo) ([]*jetstream.ConsumerInfo, error) {
	if stream.State.Consumers == 0 {
		return nil, nil
	}
	return l.consumers(ctx, stream.Config.Name)
}

// consumersOf returns the consumers that receive any of an address's messages.
func (l *link) consumersOf(ctx context.Context, stream *jetstream.StreamInfo, a *address) ([]*jetstream.ConsumerInfo, error) {
	all, err := l.consumersIn(ctx, stream)
	return slices.DeleteFunc(all, func(c *jetstream.ConsumerInfo) bool {
		return c.Name != a.Consumer && !anyOverlaps(filtersOf(c, &stream.Config), filterIn(&stream.Config, a))
	}), err
}

// createConsumer needs only the right to CONSUMER.CREATE.*.*. The library would add the
// filter to that subject.
func (l *link) createConsumer(ctx context.Context, stream string, config jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	request := struct {
		Stream string                   `json:"stream_name"`
		Config jetstream.ConsumerConfig `json:"config"`
	}{stream, config}
	info := new(jetstream.ConsumerInfo)
	if err := l.call(ctx, "CONSUMER.CREATE."+stream+"."+config.Name, request, info); err != nil {
		return nil, fmt.Errorf("cannot create consumer %s on stream %s: %w", config.Name, stream, err)
	}
	return info, nil
}

func (l *link) deleteConsumer(ctx context.Context, stream, name string) error {
	err := l.do(ctx, "CONSUMER.DELETE."+stream+"."+name, func(ctx context.Context) error { return l.js.DeleteConsumer(ctx, stream, name) })
	if hasCode(err, jetstream.JSErrCodeConsumerNotFound, jetstream.JSErrCodeStreamNotFound) {
		return nil
	}
	return err
}

// removalGrace lets an interrupted replay remove the letters that it has sent.
const removalGrace = 5 * time.Second

func (l *link) remove(ctx context.Context, name string, sequences ...uint64) error {
	if len(sequences) == 0 {
		return nil
	}
	ctx, cancel := wait.Grace(ctx, removalGrace)
	defer cancel()
	stream, err := l.handle(ctx, name)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(concurrentRequests / 2) // pipes need turns too
	for _, sequence := range sequences {
		group.Go(func() error {
			err := l.do(ctx, "STREAM.MSG.DELETE."+name, func(ctx context.Context) error { return stream.DeleteMsg(ctx, sequence) })
			if errors.Is(err, jetstream.ErrMsgDeleteUnsuccessful) {
				if m, getErr := l.get(ctx, name, sequence, ""); m == nil && getErr == nil {
					return nil // someone else was first
				}
			}
			return err
		})
	}
	return group.Wait()
}
