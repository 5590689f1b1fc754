package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/internal/text/sentence"
	"github.com/qbridge/qbridge/internal/wait"
)

func (s *system) Survey(ctx context.Context, known []connectors.Address, since time.Time) (survey connectors.Survey, _ error) {
	names, err := s.topicNames(ctx)
	if err != nil {
		return survey, err
	}
	all, err := s.applications(ctx)
	if err == nil {
		survey.Unseen, err = s.unseen(ctx, names, all)
	}
	if errors.Is(err, connectors.ErrDenied) {
		survey.Unseen = append(survey.Unseen, "other topics and groups may be in use, since "+err.Error())
	} else if err != nil {
		return survey, err
	}
	byTopic := map[string]*address{}
	for _, a := range known {
		byTopic[addressOf(a).Topic] = addressOf(a)
	}
	for _, name := range names {
		if a := byTopic[name]; a != nil {
			survey.Unseen = append(survey.Unseen, s.unfinished(ctx, a, all.reading(name))...)
		} else if q := s.surveyTopic(ctx, name, all.reading(name), since); !errors.Is(q.Err, connectors.ErrNoQueue) {
			survey.Queues = append(survey.Queues, q)
		}
	}
	for _, app := range all.known {
		for _, m := range app.members {
			client := connectors.Client{Name: m.name, Subscriptions: slices.DeleteFunc(slices.Clone(m.topics), func(topic string) bool {
				return byTopic[topic] == nil || byTopic[topic].Group == app.group // its queue's line names it
			})}
			if len(m.topics) == 0 {
				client.Subscriptions = []string{"topics that the bridge cannot see"}
			}
			survey.Clients = append(survey.Clients, client)
		}
	}
	survey.Notes = append(survey.Notes, "Kafka does not list its connections, so a consumer that joins no group and commits no offset is not seen")
	return survey, nil
}

// unseen names what the login's rights hide. Kafka leaves such topics out of a listing without a word, but not out of its disks' contents.
func (s *system) unseen(ctx context.Context, visible []string, all applications) ([]string, error) {
	admin, err := s.admin()
	if err != nil {
		return nil, err
	}
	brokers, err := admin.DescribeAllLogDirs(ctx, nil)
	if err != nil {
		return nil, s.explainListing(err, "brokers' disks")
	}
	hidden := map[string]bool{}
	brokers.Each(func(dir kadm.DescribedLogDir) {
		for name := range dir.Topics {
			if _, found := slices.BinarySearch(visible, name); !found && !strings.HasPrefix(name, "__") {
				_, err := s.topic(ctx, name, 0)
				hidden[name] = !errors.Is(err, connectors.ErrNoQueue)
			}
		}
	})
	maps.DeleteFunc(hidden, func(_ string, exists bool) bool { return !exists })
	var r sentence.List
	r.AddIf(len(hidden) > 0, "the topics %s could not be looked at: give the login Describe on them, and run this again", strings.Join(slices.Sorted(maps.Keys(hidden)), ", "))
	r.AddIf(len(all.hidden) > 0, "the groups %s could not be looked at: give the login Describe on them", strings.Join(all.hidden, ", "))
	return r, nil
}

// unfinished names the groups that have stopped before the end of a topic in the catalog, and whose work no pipe takes over.
func (s *system) unfinished(ctx context.Context, a *address, readers []application) (r sentence.List) {
	for _, app := range readers {
		if app.group == a.Group || len(app.readers(a.Topic)) > 0 {
			continue
		}
		unread, err := s.unreadBy(ctx, a.Topic, app)
		r.AddIf(err != nil, "group %s may not have finished topic %s: %v", app.group, a.Topic, err)
		r.AddIf(unread > 0, "group %s has not read up to %s of topic %s: let it finish, or delete the group", app.group, text.Count(unread, "record"), a.Topic)
	}
	return r
}

// unreadBy counts all of a partition in which the application's offset is not known.
func (s *system) unreadBy(ctx context.Context, name string, app application) (int64, error) {
	log, err := s.wholeLog(ctx, name, "")
	if err != nil {
		return 0, err
	}
	for n := range log.Partitions {
		if at, found := app.offsets.Lookup(name, int32(n)); found && at.Err == nil {
			log.Partitions[n].Next = at.At
		}
	}
	return log.Waiting(), nil
}

// unread counts all that a topic holds if the group is "".
func (s *system) unread(ctx context.Context, name, group string) (int64, error) {
	log, err := s.wholeLog(ctx, name, group)
	if err != nil {
		return 0, err
	}
	return log.Waiting(), nil
}

func (s *system) wholeLog(ctx context.Context, name, group string) (*connectors.Log, error) {
	t, err := s.topic(ctx, name, 0)
	if err != nil {
		return nil, err
	}
	return s.log(ctx, t, group, t.all()...)
}

// surveyTopic counts a topic's history too, since an application may count on reading it again.
func (s *system) surveyTopic(ctx context.Context, name string, readers []application, since time.Time) connectors.SurveyedQueue {
	q := connectors.SurveyedQueue{Name: name, Own: s.isOwnTopic(name)}
	if q.Own {
		q.Info.Ready, q.Err = s.leftIn(ctx, name)
		return q
	}
	for _, app := range readers {
		q.Info.ConsumerNames = append(q.Info.ConsumerNames, namesOf(app.readers(name))...)
	}
	q.Info.Consumers = len(q.Info.ConsumerNames)
	q.Info.Ready, q.Err = s.unread(ctx, name, "")
	if q.Err != nil || q.Info.Ready > 0 {
		return q
	}
	var traffic connectors.Traffic
	traffic, q.Err = s.traffic(ctx, name, since)
	if traffic.QuietSince.IsZero() {
		q.RecordedSince = time.Now() // its records were deleted, and nothing says when
	}
	return q
}

func (s *system) Traffic(ctx context.Context, queues []connectors.Address, since time.Time) ([]connectors.Traffic, error) {
	all := make([]connectors.Traffic, len(queues))
	for i, queue := range queues {
		a := addressOf(queue)
		traffic, err := s.traffic(ctx, a.Topic, since)
		switch {
		case connectors.NeedsOperator(err): // it proves nothing
		case err != nil:
			return nil, err
		case a.role == roleSubscription: // the last event may be one that the bridge has copied there
			all[i].QuietSince = traffic.QuietSince
		default:
			all[i] = traffic
		}
	}
	return all, nil
}

// traffic goes by each partition's last record. Producers choose its time stamp, so only one that the broker has set proves quiet.
func (s *system) traffic(ctx context.Context, name string, since time.Time) (traffic connectors.Traffic, _ error) {
	const logAppendTime = 1
	t, err := s.topic(ctx, name, 0)
	if err != nil {
		return traffic, err
	}
	log, err := s.log(ctx, t, "", t.all()...)
	if err != nil {
		return traffic, err
	}
	proved := true
	for n, p := range log.Partitions {
		byBroker := p.End == 0
		err := s.read(ctx, t, int32(n), max(p.End-1, p.First), p.End, readEverything, func(r *kgo.Record) bool {
			byBroker = r.Attrs.TimestampType() == logAppendTime || r.Attrs.IsControl()
			if byBroker || r.Timestamp.Before(time.Now()) {
				traffic.Last = wait.Latest(traffic.Last, r.Timestamp)
			}
			return false
		})
		if err != nil {
			return connectors.Traffic{}, err
		}
		proved = proved && byBroker
	}
	switch {
	case !proved:
		traffic.Advice = fmt.Sprintf("topic %s would need message.timestamp.type=LogAppendTime", name)
	case traffic.Last.IsZero():
		traffic.QuietSince = since
	default:
		traffic.QuietSince = traffic.Last
	}
	return traffic, nil
}
