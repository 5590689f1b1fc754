package retire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/state"
	"github.com/qbridge/qbridge/internal/text"
)

// source is a queue that a pipe reads, as it is now.
type source struct {
	bridge.Place
	inspection
	name     string // as its pipe has it
	piped    bool   // a bridge has a pipe for it, in whatever state
	running  bool
	inFlight int64
}

func (s *source) String() string {
	what := map[bridge.Role]string{
		bridge.RoleStandIn: "the stand-in of " + s.name, bridge.RoleSubscription: "the bridge's subscription to " + s.name,
		bridge.RoleConnectorQueue: "the connector queue", bridge.RoleReplies: "the bridge's reply queue",
	}[s.Role]
	return what + " on " + s.System
}

// look counts the sources, and then asks the bridge, so that a message that leaves one meanwhile shows in the other.
func (c *check) look(ctx context.Context) ([]*source, []bridge.PipeStatus) {
	inspections := c.inspectAll(ctx, addressesOf(c.sources))
	pipes, _ := c.Pipes(ctx)
	byKey := map[state.QuietKey][]*bridge.PipeStatus{}
	for i := range pipes {
		if p := &pipes[i]; p.From == c.system {
			key := state.QuietKeyOf(p.Role, p.Queue)
			byKey[key] = append(byKey[key], p)
		}
	}
	sources := make([]*source, len(c.sources))
	for i, place := range c.sources {
		s := &source{Place: place, inspection: inspections[i], name: cmp.Or(place.Queue, place.Address.String())}
		for _, p := range byKey[s.key()] {
			s.addPipe(p)
		}
		sources[i] = s
	}
	return sources, pipes
}

func (s *source) addPipe(p *bridge.PipeStatus) {
	s.piped, s.running, s.inFlight = true, s.running || p.State == bridge.Running, s.inFlight+p.Held()
}

func (s *source) key() state.QuietKey { return state.QuietKeyOf(s.Role, s.name) }

// absent is true of a source that is missing, or that the bridge was never allowed to make for itself.
func (s *source) absent() bool {
	return errors.Is(s.err, connectors.ErrNoQueue) || s.Queue == "" && !s.running && connectors.NeedsOperator(s.err)
}

func (s *source) held() int64 { return max(s.Ready, 0) + max(s.Unsettled, s.inFlight) }

// applications leaves out the pipe's consumer, which a broker may not tell from theirs.
func (s *source) applications() bool {
	return len(s.ConsumerNames) > 0 || s.Consumers > 1 || s.Consumers == 1 && !s.running && s.inFlight == 0
}

// problem is "" for a source that is proved to be empty, and that no application reads.
func (s *source) problem() string {
	switch {
	case s.absent():
		return ""
	case s.err != nil:
		return fmt.Sprintf("%s cannot be asked: mend that, and run this again (%v)", s, s.err)
	case s.applications():
		return fmt.Sprintf("%s has %s: stop or move them", s, consumers(&s.QueueInfo))
	case s.Role == bridge.RoleSubscription && s.running: // what it holds may be echoes, and the last look decides
		return ""
	case s.Ready == 0 && s.inFlight == 0 && s.Unsettled > 0:
		return fmt.Sprintf("%s holds %s that a reader has taken and not acknowledged: let it finish, or stop it", s, text.Count(s.Unsettled, "message"))
	case s.held() > 0:
		return fmt.Sprintf("%s holds %s: let the bridge carry them, and see 'qbridge status' if it does not", s, text.Count(s.held(), "message"))
	case s.Log() != nil && s.Log().Lost() > 0:
		return fmt.Sprintf("retention removed up to %d from %s before the bridge had read them: check that against its producers' records, "+
			"then give its address on_gap: skip", s.Log().Lost(), s)
	case s.Offsets != nil && s.Offsets.Unreadable > 0:
		return fmt.Sprintf("%s has %s that the bridge could not read, where compressed messages may be: "+
			"check that against its producers' records, then take %s out of its foreign_in and delete the stream", s, text.Count(s.Offsets.Unreadable, "offset"), s.System)
	case s.Address.Traits().Volatile:
		return ""
	case s.Ready == connectors.Unknown:
		return fmt.Sprintf("%s does not tell how many messages it holds: %s", s, cmp.Or(s.Advice, "count them with the system's own tools"))
	case s.Unsettled == connectors.Unknown && !s.running:
		return fmt.Sprintf("%s does not tell what its readers hold: ask while the bridge runs and answers over HTTP, or once it has stopped", s)
	default:
		return ""
	}
}

func consumers(info *connectors.QueueInfo) string {
	n := text.Count(max(info.Consumers, len(info.ConsumerNames)), "consumer")
	if len(info.ConsumerNames) == 0 {
		return n
	}
	return n + ", " + listed(info.ConsumerNames)
}

// checkSources demands that each is empty, unread by applications, and quiet.
func (c *check) checkSources(ctx context.Context) {
	sources, pipes := c.look(ctx)
	live := watched(pipes, c.system, time.Now())
	limited, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	recorded, err := c.State.Quiet(limited, c.system)
	if err != nil {
		c.note("what the bridge remembers of %s cannot be read: %v", c.system, err)
	}
	for i, s := range sources {
		var traffic connectors.Traffic
		if c.trafficErr == nil {
			traffic = c.traffic[i]
		}
		if unseen, counted := c.survey.Unsettled[s.Address.Key()]; counted {
			s.Unsettled = max(s.Unsettled, unseen)
		}
		problem := s.problem()
		if problem != "" {
			c.need(s.name, "%s", problem)
		}
		if c.quietFor > 0 && (s.err == nil || s.absent()) {
			c.checkQuiet(s, live[s.key()], recorded[s.key()], traffic, problem != "")
		}
	}
	c.Needs = slices.Compact(c.Needs) // a topic has a subscription for each destination
}

// checkQuiet reports a mere lack of proof only if nothing else is known to be wrong.
func (c *check) checkQuiet(s *source, live, recorded state.Quiet, traffic connectors.Traffic, needed bool) {
	if s.Shared && s.Offsets == nil { // applications may have taken what the bridge did not see
		live, recorded = state.Quiet{Last: live.Last}, state.Quiet{Last: recorded.Last}
	}
	seen := join(live, recorded)
	all := join(join(live, proven(traffic, c.began, seen.Last)), recorded)
	switch {
	case seen.Last.After(c.cutoff):
		c.need(s.name, "%s had a message at %s%s: move its producers, and run this again after %s of quiet", s, clock(seen.Last), c.publishers(), span(c.quietFor))
	case !all.Until.Before(c.began) && !all.Since.After(c.cutoff), s.absent():
	case traffic.Last.After(c.cutoff):
		c.need(s.name, "%s had a message within %s%s: move its producers, and run this again after that much quiet", s, span(c.quietFor), c.publishers())
	case needed:
	case all.Until.Before(c.began):
		c.need(s.name, "nothing shows that %s has been quiet for %s: let its pipe run for that long%s", s, span(c.quietFor), c.advice(traffic))
	default:
		var publishers string
		if s.Queue != "" { // few applications send to the bridge's own queues
			publishers = c.publishers()
		}
		c.need(s.name, "%s is known to be quiet only since %s%s: run this again at %s, or lower --quiet-for%s",
			s, clock(all.Since), publishers, clock(all.Since.Add(c.quietFor)), c.advice(traffic))
	}
}

func (c *check) advice(traffic connectors.Traffic) string {
	switch {
	case c.trafficErr != nil:
		return fmt.Sprintf(" (the broker's own record is missing: %v)", c.trafficErr)
	case traffic.Advice != "":
		return fmt.Sprintf(" (for the broker's own record, %s)", traffic.Advice)
	default:
		return ""
	}
}

// publishers names the connections that may have published lately. Brokers do not tell to which queue.
func (c *check) publishers() string {
	var names []string
	for _, client := range c.survey.Clients {
		if client.Published.QuietSince.After(c.cutoff) {
			names = append(names, client.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf(", and the publishers on %s are %s", c.system, listed(names))
}
