package rabbitmq

import (
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// lowestPriority lets any policy that an administrator adds later take precedence.
const lowestPriority = -1000

const liftingInfix = ".no-delivery-limit."

func isLiftingPolicy(name string) bool { return strings.Contains(name, liftingInfix) }

// liftLimitByPolicy frees a quorum queue that is about to be created of its delivery limit, and
// reports whether it could. Unlike an argument, a policy does not make RabbitMQ refuse an
// application's own declaration. It needs the policymaker tag, and a queue has only one policy.
func (s *system) liftLimitByPolicy(ctx context.Context, d declaration) bool {
	if s.settings.ManagementURL == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, limitsWait)
	defer cancel()
	if d.kind != quorum && s.defaultType(ctx) != quorum {
		return false
	}
	var existing policies
	if err := s.get(ctx, "policies", "", "", &existing); err != nil {
		return false
	}
	own := "^" + regexp.QuoteMeta(d.queue) + "$"
	competes := func(p policy) bool { return p.mayGovern(d.queue) && (p.Pattern != own || p.Priority != lowestPriority) }
	if slices.ContainsFunc(existing, competes) {
		return false
	}
	body, err := json.Marshal(policy{
		Pattern: own, ApplyTo: "quorum_queues", Priority: lowestPriority, Definition: jsonObject{"delivery-limit": noDeliveryLimit},
	})
	if err != nil {
		return false
	}
	return s.manage(ctx, http.MethodPut, s.pathOf("policies", s.env.Bridge+liftingInfix+d.queue), body, nil) == nil
}

// mayGovern is also true of a pattern that cannot be read.
func (p policy) mayGovern(quorumQueue string) bool {
	matched, known := compilePCRE(p.Pattern).match(quorumQueue)
	return (matched || !known) && p.appliesTo(quorum)
}
