package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// temporary reads a topic that it deletes when it is closed.
type temporary struct {
	connectors.Source
	system *system
	topic  string
}

func (s *system) OpenTemporary(ctx context.Context) (replies connectors.Source, replyTo string, err error) {
	a := ownAddress(s.env.Bridge+temporaryInfix+shortID(), roleCaller)
	plan, err := s.planTopic(ctx, a, time.Hour)
	if err == nil {
		_, _, err = s.createTopic(ctx, plan)
	}
	if err != nil {
		return nil, "", err
	}
	t := &temporary{system: s, topic: a.Topic}
	if t.Source, err = s.OpenSource(ctx, a, connectors.SourceOptions{}); err != nil {
		return nil, "", errors.Join(err, s.deleteTopic(ctx, a.Topic))
	}
	return t, a.Topic, nil
}

func (t *temporary) Close(ctx context.Context) error {
	_ = t.Source.Close(ctx) // its offsets go with the topic
	return t.system.deleteTopic(ctx, t.topic)
}
