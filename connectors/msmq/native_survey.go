package msmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/message"
)

// localQueues leaves out MSMQ's own. If the public ones cannot be listed, unlisted says why.
func localQueues() (queues []queueName, unlisted, err error) {
	private, err := mqrt.PrivateQueues()
	if mqrt.CodeOf(err) == mqrt.AccessDenied {
		return nil, nil, connectors.Mark(connectors.ErrDenied, "%s may not list this computer's queues: run this as an administrator (%w)", account(), err)
	} else if err != nil {
		return nil, nil, explainOutage(err, "list the private queues")
	}
	for _, pathName := range private {
		if name := pathName[strings.LastIndex(pathName, `\`)+1:]; !strings.HasSuffix(strings.ToLower(name), "_queue$") {
			queues = append(queues, privateName(name))
		}
	}
	public, unlisted := mqrt.PublicQueues()
	for _, pathName := range public {
		if host, name, _ := strings.Cut(pathName, `\`); isThisComputer(host) {
			queues = append(queues, localName(name))
		}
	}
	slices.SortFunc(queues, func(a, b queueName) int { return strings.Compare(a.key(), b.key()) })
	return queues, unlisted, nil
}

// Discover implements connectors.Discoverer.
func (s *nativeSystem) Discover(ctx context.Context, dump io.Reader) ([]connectors.Discovered, error) {
	if dump != nil {
		return nil, connectors.Mark(errors.ErrUnsupported, "MSMQ has no export to read: run this on its computer, without --file")
	}
	return wait.Result(ctx, func() (found []connectors.Discovered, _ error) {
		queues, unlisted, err := localQueues()
		if err != nil {
			return nil, err
		}
		if unlisted != nil {
			found = append(found, connectors.Discovered{Skipped: fmt.Sprintf("the public queues, which Active Directory did not list: %v", unlisted)})
		}
		for _, name := range queues {
			d, err := s.discover(name)
			if connectors.InDoubt(err) {
				return nil, err
			} else if err != nil {
				d.Skipped = err.Error()
			}
			found = append(found, d)
		}
		return found, nil
	}, nil)
}

func (s *nativeSystem) discover(name queueName) (connectors.Discovered, error) {
	d := connectors.Discovered{Name: name.bare()}
	if s.ownQueueKind(name) != "" {
		d.Skipped = "the bridge's own"
		return d, nil
	}
	properties, err := localProperties(name)
	if err != nil {
		return d, err
	}
	d.Label = properties.Label
	if properties.Type != uuid.Nil {
		d.Type = properties.Type.String()
	}
	d.Address.Add("queue", message.String(name.bare()))
	if !name.isPrivate() {
		d.Address.Set("queue", message.String(name.String()))
	}
	if properties.Transactional {
		d.Address.Add("transactional", message.Bool(true))
	}
	if format := frameworkOf(name); format != "" {
		d.Address.Add("extension", message.String(string(format)))
	}
	if len(d.Address) == 1 && name.isPrivate() {
		d.Address = nil
	}
	if err := wouldDrop(s.settings.caller(name), &properties, true); err != nil {
		d.Notes = append(d.Notes, err.Error())
	}
	if properties.Journal {
		d.Notes = append(d.Notes, "it keeps a journal, which will also get a copy of each message that the bridge takes")
	}
	if properties.Quota > 0 {
		d.Notes = append(d.Notes, fmt.Sprintf("its quota of %d KB applies on MSMQ alone", properties.Quota/1024))
	}
	return d, nil
}

// frameworkOf goes by a queue's first message. It returns "" if that shows nothing.
func frameworkOf(name queueName) extensionFormat {
	q, err := mqrt.Open(name.formatName, mqrt.ForPeek)
	if err != nil {
		return ""
	}
	defer q.Close()
	if first, _ := q.Read(mqrt.First); first != nil {
		if f := formatAny.read(first.Extension).framework; f != nil {
			return f.format
		}
	}
	return ""
}

// Survey implements connectors.Surveyor.
func (s *nativeSystem) Survey(ctx context.Context, known []connectors.Address, _ time.Time) (connectors.Survey, error) {
	roles := map[string]*address{}
	for _, a := range known {
		for _, p := range a.(*address).parts() {
			roles[p.key()] = a.(*address)
		}
	}
	return wait.Result(ctx, func() (survey connectors.Survey, _ error) {
		queues, unlisted, err := localQueues()
		if err != nil {
			return survey, err
		}
		if unlisted != nil {
			survey.Unseen = append(survey.Unseen, fmt.Sprintf("Active Directory did not list the public queues: mend that, and run this again (%v)", unlisted))
		}
		for _, name := range queues {
			switch a := cmp.Or(roles[name.key()], roles[registeredKey(name)]); {
			case a == nil:
				survey.Queues = append(survey.Queues, s.surveyQueue(name))
			case a.role == roleStandIn && !a.Shared && hasSharedConsumer(name):
				survey.Unseen = append(survey.Unseen, fmt.Sprintf("an application has %s open for receiving: stop or move it", name))
			}
		}
		return survey, surveyTransit(&survey)
	}, nil)
}

// registeredKey is the Key of an address that gives a local queue as PUBLIC= or PRIVATE=.
func registeredKey(name queueName) string {
	formatName, _ := mqrt.FormatNameOf(name.String()) // without it, the queue counts as outside the catalog
	return strings.ToLower(formatName)
}

// hasSharedConsumer tells applications from the bridge, which has a queue to itself.
func hasSharedConsumer(name queueName) bool {
	if n, _ := consumersOf(name); n <= 0 {
		return false
	}
	q, err := mqrt.Open(name.formatName, mqrt.ForReceive)
	q.Close()
	return err == nil
}

func (s *nativeSystem) surveyQueue(name queueName) connectors.SurveyedQueue {
	word := s.ownQueueKind(name)
	q := connectors.SurveyedQueue{Name: name.String(), Own: word != "", RecordedSince: time.Now()} // MSMQ keeps no record of use
	if word == stateSuffix[1:] {
		return q // its records are no messages
	}
	q.Err = count(name, &q.Info, true)
	if q.Err == nil {
		q.Info.Consumers, q.Err = consumersOf(name)
	}
	return q
}

// surveyTransit adds the outgoing queues, the subqueues and Windows' own dead-letter queues, where they hold anything.
func surveyTransit(survey *connectors.Survey) error {
	active, err := mqrt.ActiveQueues()
	for _, formatName := range active {
		q := connectors.SurveyedQueue{Name: formatName}
		usage, err := mqrt.UsageOf(formatName)
		switch code := mqrt.CodeOf(err); {
		case code == mqrt.QueueNotActive, code == mqrt.Unspecified, strings.HasSuffix(strings.ToUpper(formatName), ";JOURNAL"):
			continue
		case err != nil:
			q.Err = err
		case usage.Outgoing && usage.Messages == 0:
			survey.Notes = append(survey.Notes, "a program on this computer has lately sent through MSMQ to "+formatName)
			continue
		case usage.Outgoing:
			q.Info.Ready, q.Info.NotConsumed = usage.Messages, "is an outgoing queue, whose messages have yet to reach another computer"
		case usage.System && usage.Messages > 0:
			q.Info.Ready, q.Info.NotConsumed = usage.Messages, "is one of Windows' own dead-letter queues"
		case strings.Contains(formatName, ";") && usage.Messages > 0: // its queue's count leaves these out
			q.Info.Ready, q.Info.NotConsumed = usage.Messages, "is a subqueue, which the bridge does not read"
		default:
			continue
		}
		survey.Queues = append(survey.Queues, q)
	}
	return explainOutage(err, "list the outgoing queues")
}

var _ connectors.Surveyor = (*nativeSystem)(nil)

func (*nativeSystem) Traffic(context.Context, []connectors.Address, time.Time) ([]connectors.Traffic, error) {
	return nil, connectors.Mark(errors.ErrUnsupported, "this kind of system cannot tell when a queue last had a message")
}

// Unsubscribe has nothing to delete, since MSMQ has no topics.
func (*nativeSystem) Unsubscribe(context.Context, connectors.Address) error { return nil }

// RemoveLeftovers implements connectors.Surveyor.
func (s *nativeSystem) RemoveLeftovers(ctx context.Context, dryRun bool) ([]string, error) {
	type outcome struct {
		removed []string
		kept    error
	}
	o, err := wait.Result(ctx, func() (o outcome, _ error) {
		queues, _, err := localQueues()
		for _, name := range queues {
			if s.ownQueueKind(name) == "" {
				continue
			}
			if kept := s.removeLeftover(name, dryRun); kept != nil {
				o.kept = errors.Join(o.kept, kept)
			} else {
				o.removed = append(o.removed, "queue "+name.String())
			}
		}
		return o, err
	}, nil)
	return o.removed, cmp.Or(err, o.kept)
}

func (s *nativeSystem) removeLeftover(name queueName, dryRun bool) error {
	if dryRun {
		return nil
	}
	q, err := openQueue(name, mqrt.ForExclusivePeek, rightPeek) // a pipe, or a sink with its ledger, keeps it
	if err != nil {
		return err
	}
	defer q.Close()
	if held := s.surveyQueue(name); held.Err != nil {
		return held.Err
	} else if held.Info.Ready != 0 {
		return fmt.Errorf("%s was kept, since it holds messages", name)
	}
	return explain(mqrt.Delete(name.formatName), name, rightDelete)
}
