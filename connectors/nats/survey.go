package nats

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// Traffic goes by the time of a stream's last message, which outlasts the message.
func (s *system) Traffic(ctx context.Context, queues []connectors.Address, _ time.Time) ([]connectors.Traffic, error) {
	l, err := s.link(ctx, readConn)
	if err != nil {
		return nil, err
	}
	all := make([]connectors.Traffic, len(queues))
	for i, at := range queues {
		a := addressOf(at)
		stream, err := l.streamOf(ctx, a)
		switch {
		case a.Core, errors.Is(err, connectors.ErrNoQueue):
		case err != nil:
			all[i].Advice = err.Error()
		case stream.State.LastSeq > 0 && stream.State.LastTime.Unix() <= 0: // a restart can lose it, once the stream is empty
		default:
			all[i].QuietSince = wait.Latest(stream.Created, stream.State.LastTime)
			if allWithin(stream.Config.Subjects, a.filter()) {
				all[i].Last = lastStored(stream)
			}
		}
	}
	return all, nil
}

func lastStored(stream *jetstream.StreamInfo) time.Time {
	if stream.State.LastSeq == 0 {
		return time.Time{}
	}
	return stream.State.LastTime
}

func (s *system) Survey(ctx context.Context, known []connectors.Address, _ time.Time) (survey connectors.Survey, err error) {
	l, err := s.link(ctx, readConn)
	if err != nil {
		return survey, err
	}
	names, err := l.streamNames(ctx, "")
	if err != nil && !errors.Is(err, errNoJetStream) {
		return survey, err
	}
	if err != nil {
		survey.Unseen = []string{"its streams cannot be listed: " + err.Error()}
	}
	knownIn := map[string][]*address{} // by stream
	for _, at := range known {
		if a := addressOf(at); !a.Core {
			if stream, err := l.streamOf(ctx, a); err == nil { // the caller hears of the others from Inspect
				knownIn[stream.Config.Name] = append(knownIn[stream.Config.Name], a)
			}
		}
	}
	for _, name := range names {
		found := connectors.SurveyedQueue{Name: name}
		found.Err = s.surveyStream(ctx, l, &found, knownIn[name])
		if !errors.Is(found.Err, connectors.ErrNoQueue) {
			survey.Queues = append(survey.Queues, found)
		}
	}
	if survey.Clients, err = s.clients(ctx, l); err != nil {
		survey.Unseen = append(survey.Unseen, "its plain subscribers cannot be listed: let the login publish to "+connectionsSubject+" ("+err.Error()+")")
	}
	return survey, nil
}

// surveyStream describes the part of a stream that none of the known addresses covers.
func (s *system) surveyStream(ctx context.Context, l *link, found *connectors.SurveyedQueue, known []*address) error {
	stream, err := l.stream(ctx, found.Name)
	if err != nil {
		return err
	}
	found.Own = s.isOwnStream(&stream.Config)
	if found.Own && !holdsMessages(&stream.Config) {
		return nil
	}
	found.Info.Ready = int64(stream.State.Msgs)
	if len(known) == 0 {
		found.LastUsed = lastStored(stream)
	}
	counted := map[string]bool{}
	for _, a := range known {
		n, err := l.count(ctx, stream, a)
		if err != nil {
			return err
		}
		if !counted[a.filter()] { // each destination of a topic has a subscription
			found.Info.Ready, counted[a.filter()] = max(found.Info.Ready-n, 0), true
		}
	}
	consumers, err := l.consumers(ctx, found.Name)
	for _, c := range consumers {
		isKnown := slices.ContainsFunc(known, func(a *address) bool { return a.Consumer == c.Name })
		// One with messages left may belong to an application that is only restarting.
		if !isKnown && !s.isOwnConsumer(c, &stream.Config) && !isSourcing(c) && (hasActiveReader(c) || unsettledBy(c) > 0) {
			found.Info.Consumers++
			found.Info.ConsumerNames = append(found.Info.ConsumerNames, c.Name)
		}
	}
	return err
}

// isSourcing is true of a consumer through which the server copies one stream into another.
func isSourcing(c *jetstream.ConsumerInfo) bool {
	return strings.HasPrefix(c.Config.DeliverSubject, "$JS.S.") && c.NumPending == 0
}
