package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/connectors"
)

var errIncomplete = errors.New("the broker's answer leaves out what was asked for")

// subject is what a request was about, for the text of its failure.
type subject struct {
	verb               string // what was to be done to the topic: "read", "write to"
	topic              string
	group, transaction string
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// explain gives a failed request its class, and an operator's words. It is not for a write whose outcome is in doubt.
func (s *system) explain(err error, about subject) error {
	mark := connectors.Mark
	switch {
	case err == nil, connectors.Refused(err):
		return err
	case isAny(err, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID):
		return mark(connectors.ErrNoQueue, "topic %s does not exist", about.topic)
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return mark(connectors.ErrDenied, "the login may not %s topic %s", about.verb, about.topic)
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		return mark(connectors.ErrDenied, "the login may not use consumer group %s", about.group)
	case errors.Is(err, kerr.TransactionalIDAuthorizationFailed):
		return mark(connectors.ErrDenied, "the login may not use the transactional id %s, which it needs to commit offsets, and for exactly once", about.transaction)
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		return mark(connectors.ErrDenied, "the login lacks a right on the cluster to %s topic %s", about.verb, about.topic)
	case isAny(err, kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.StaleMemberEpoch):
		return mark(connectors.ErrBusy, "consumer group %s has members, and the bridge reads topic %s only once they have left", about.group, about.topic)
	case errors.Is(err, kerr.GroupIDNotFound):
		return mark(connectors.ErrUnreadable, "group %s is not a consumer group: the bridge cannot read through a share group", about.group)
	case errors.Is(err, kerr.NotEnoughReplicas):
		return mark(connectors.ErrUnavailable, "topic %s has fewer replicas in sync than its min.insync.replicas", about.topic)
	case kerr.IsRetriable(err):
		return mark(connectors.ErrUnavailable, "cannot %s topic %s just now: %s", about.verb, about.topic, err.Error())
	}
	if _, answered := errors.AsType[*kerr.Error](err); answered && !isLoginRefused(err) {
		return fmt.Errorf("cannot %s topic %s: %w", about.verb, about.topic, err)
	}
	return s.explainConnection(err)
}

func isLoginRefused(err error) bool {
	return isAny(err, kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState)
}

// explainConnection says why no broker answered. The result has no class.
func (s *system) explainConnection(err error) error {
	_, firstRead := errors.AsType[*kgo.ErrFirstReadEOF](err)
	network, _ := errors.AsType[*net.OpError](err)
	brokers := strings.Join(s.settings.Brokers, ", ")
	switch {
	case network != nil && network.Op == "dial":
		return fmt.Errorf("cannot reach Kafka: %w", network)
	case isAny(err, errNoTLS, errNoLogin, context.Canceled, context.DeadlineExceeded, errClosed):
		return err
	case errors.Is(err, kerr.IllegalSaslState):
		return fmt.Errorf("the listener at %s takes no SASL login: leave sasl out, or give the port of one that does", brokers)
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return fmt.Errorf("the listener at %s does not offer sasl: %s", brokers, s.settings.SASL)
	case isLoginRefused(err):
		return fmt.Errorf("the login to Kafka at %s was refused: %w", brokers, err)
	case firstRead && s.settings.TLS == nil && s.settings.SASL == "":
		return fmt.Errorf("the broker at %s closed the connection at once: its listener may need tls or sasl", brokers)
	case firstRead, errors.Is(err, io.EOF):
		return fmt.Errorf("the broker at %s closed the connection: if it does so every time, check tls and sasl against its listener (%w)", brokers, err)
	default:
		return fmt.Errorf("no answer from Kafka at %s: %w", brokers, err)
	}
}
