package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/internal/wait"
)

// topicPlan is a topic that the bridge would create.
type topicPlan struct {
	name                 string
	partitions, replicas int
	config               topicConfig
}

func (p *topicPlan) String() string {
	return fmt.Sprintf("topic %s with %s and %s", p.name, text.Count(p.partitions, "partition"), text.Count(p.replicas, "replica"))
}

// planTopic chooses the settings that the address leaves open. Messages are kept for retention, unless that is 0.
func (s *system) planTopic(ctx context.Context, a *address, retention time.Duration) (*topicPlan, error) {
	const safeReplicas = 3
	plan := &topicPlan{name: a.Topic, partitions: cmp.Or(a.Partitions, 1), replicas: a.Replicas, config: topicConfig{"cleanup.policy": "delete"}}
	if plan.replicas == 0 {
		admin, err := s.admin()
		if err != nil {
			return nil, err
		}
		cluster, err := admin.BrokerMetadata(ctx)
		if err != nil {
			return nil, s.explain(err, subject{verb: "create", topic: a.Topic})
		}
		// A broker that is down is not listed, and can be given a replica all the same.
		plan.replicas = safeReplicas
		for plan.replicas > len(cluster.Brokers) && s.tryPlan(ctx, plan) != nil {
			plan.replicas--
		}
	}
	plan.config["min.insync.replicas"] = strconv.Itoa(min(max(plan.replicas-1, 1), safeReplicas-1))
	switch {
	case a.role == roleDead:
		plan.config["retention.ms"] = "-1"
	case a.role == roleLedger:
		maps.Copy(plan.config, ledgerConfig)
	case retention > 0:
		plan.config["retention.ms"] = strconv.FormatInt(retention.Milliseconds(), 10)
	}
	return plan, nil
}

// ledgerConfig keeps each pipe's last keys for ever, and little else, since a sink reads a whole partition.
var ledgerConfig = topicConfig{"cleanup.policy": "compact", "segment.bytes": "4194304", "delete.retention.ms": "600000"}

// createTopic returns once every partition has a leader. It reports false if someone else was first.
func (s *system) createTopic(ctx context.Context, plan *topicPlan) (t *topic, created bool, _ error) {
	err := s.askToCreate(ctx, plan, (*kadm.Client).CreateTopics)
	created = err == nil
	if !created && !errors.Is(err, kerr.TopicAlreadyExists) {
		return nil, false, err
	}
	for failures := 0; ; failures++ {
		t, err = s.topic(ctx, plan.name, 0)
		if err == nil {
			_, err = s.edges(ctx, t, logEnd, t.all()...)
		}
		if !isAny(err, connectors.ErrNoQueue, connectors.ErrUnavailable) || !wait.Sleep(ctx, backOff(failures)) {
			return t, created, err
		}
	}
}

// tryPlan returns the error that createTopic would.
func (s *system) tryPlan(ctx context.Context, plan *topicPlan) error {
	if err := s.askToCreate(ctx, plan, (*kadm.Client).ValidateCreateTopics); !errors.Is(err, kerr.TopicAlreadyExists) {
		return err
	}
	return nil
}

var errMayNotCreate = connectors.Mark(connectors.ErrNoQueue, "the login may not create it")

type createRequest func(*kadm.Client, context.Context, int32, int16, map[string]*string, ...string) (kadm.CreateTopicResponses, error)

func (s *system) askToCreate(ctx context.Context, plan *topicPlan, request createRequest) error {
	admin, err := s.admin()
	if err != nil {
		return err
	}
	config := map[string]*string{}
	for name, value := range plan.config {
		config[name] = &value
	}
	answers, err := request(admin, ctx, int32(plan.partitions), int16(plan.replicas), config, plan.name)
	answer := answers[plan.name]
	err = cmp.Or(err, answer.Err)
	switch {
	case err == nil, errors.Is(err, kerr.TopicAlreadyExists):
		return err
	case isAny(err, kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed):
		return fmt.Errorf("topic %s does not exist, and %w", plan.name, errMayNotCreate)
	case answer.Err != nil && !kerr.IsRetriable(answer.Err):
		return connectors.Mark(connectors.ErrNoQueue, "cannot create %v: %s", plan, cmp.Or(answer.ErrMessage, answer.Err.Error()))
	default:
		return s.explain(err, subject{verb: "create", topic: plan.name})
	}
}
