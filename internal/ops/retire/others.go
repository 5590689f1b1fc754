package retire

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/text"
)

// checkSurvey covers all that is on the system and not in the catalog.
func (c *check) checkSurvey() {
	if _, lists := c.Bridge.System(c.system).(connectors.Surveyor); !lists {
		c.need("", "a system of kind %s cannot list its queues, so others may be in use: check that with its own tools, "+
			"then take %s out of the configuration by hand", c.File.Systems[c.system].Kind, c.system)
	} else if c.surveyErr != nil {
		c.need("", "the other queues on %s cannot be listed: %v", c.system, c.surveyErr)
	}
	for i := range c.survey.Queues {
		c.checkOther(&c.survey.Queues[i])
	}
	var idle []string
	for _, client := range c.survey.Clients {
		switch {
		case len(client.Subscriptions) > 0:
			c.need("", "%s subscribes to %s on %s: move or stop it", client.Name, listed(client.Subscriptions), c.system)
		case client.Published.Last.After(c.cutoff):
			c.need("", "%s has published on %s within %s: move or stop it", client.Name, c.system, span(c.quietFor))
		default:
			idle = append(idle, client.Name)
		}
	}
	for _, unseen := range c.survey.Unseen {
		c.need("", "on %s, %s", c.system, unseen)
	}
	if c.survey.NoHistory != "" && c.quietFor > 0 {
		c.need("", "nothing shows who has published on %s lately, or used its other queues: %s", c.system, c.survey.NoHistory)
	}
	if len(idle) > 0 {
		c.note("still connected to %s: %s", c.system, listed(idle))
	}
	c.Notes = append(c.Notes, c.survey.Notes...)
}

func heldBy(info *connectors.QueueInfo) int64 { return max(info.Ready, 0) + max(info.Unsettled, 0) }

func (c *check) checkOther(q *connectors.SurveyedQueue) {
	const adopt = "add it with 'qbridge discover' and move it"
	held, fed := text.Count(heldBy(&q.Info), "message"), c.fedBy(q)
	switch {
	case errors.Is(q.Err, connectors.ErrBusy):
		c.need(q.Name, "an application on %s keeps this queue to itself, as callers do for their replies: move or stop that application", c.system)
	case q.Err != nil:
		c.need(q.Name, "it is on %s outside the catalog, and cannot be asked: mend that, and run this again (%v)", c.system, q.Err)
	case q.Info.Consumers > 0 && !q.Own:
		c.need(q.Name, "it is on %s outside the catalog, with %s and %s: %s, or stop them", c.system, held, consumers(&q.Info), adopt)
	case heldBy(&q.Info) > 0 && q.Own:
		c.need(q.Name, "the bridge has left %s in it on %s: run the instance or restore the queue or topic that it served, or purge it", held, c.system)
	case heldBy(&q.Info) > 0 && len(fed) > 0:
		c.need(q.Name, "it is a delay queue on %s with %s for %s: wait until they have come back, and the bridge has carried them", c.system, held, listed(fed))
	case heldBy(&q.Info) > 0 && q.Info.NotConsumed != "":
		c.need(q.Name, "it holds %s on %s, and %s: deal with them there, or purge it", held, c.system, q.Info.NotConsumed)
	case heldBy(&q.Info) > 0:
		c.need(q.Name, "it is on %s outside the catalog, and holds %s: %s, or delete it", c.system, held, adopt)
	case q.Info.Ready == connectors.Unknown || q.Info.Unsettled == connectors.Unknown:
		c.need(q.Name, "it does not tell how many messages it holds on %s: %s", c.system, cmp.Or(q.Info.Advice, "delete it if it is not needed"))
	case q.LastUsed.After(c.cutoff) && !q.Own:
		c.need(q.Name, "it is on %s outside the catalog, and was in use within %s: %s, or run this again after that much quiet", c.system, span(c.quietFor), adopt)
	case !q.RecordedSince.IsZero() && c.quietFor > 0 && !q.Own:
		c.need(q.Name, "it is on %s outside the catalog, and the broker's records of its use go back only to %s: delete it if nothing uses it, or lower --quiet-for",
			c.system, clock(q.RecordedSince))
	}
}

// fedBy names the checked queues that a queue's messages reach by themselves.
func (c *check) fedBy(q *connectors.SurveyedQueue) (queues []string) {
	for _, key := range q.Feeds {
		fed := c.File.Catalog.At(c.system, key)
		if fed != nil && slices.ContainsFunc(c.sources, func(p bridge.Place) bool { return p.Queue == fed.Name }) {
			queues = append(queues, fed.Name)
		}
	}
	return queues
}

// checkFeeders is the part of checkSurvey that concerns some stand-ins. Where a system has no listing,
// their quiet is all the evidence that there can be, and no broker is about to be deleted on it.
func (c *check) checkFeeders() {
	if errors.Is(c.surveyErr, errors.ErrUnsupported) {
		c.note("delay queues on %s were not looked for: %v", c.system, c.surveyErr)
	} else if c.surveyErr != nil {
		c.need("", "the delay queues on %s cannot be listed: %v", c.system, c.surveyErr)
	}
	for i := range c.survey.Queues {
		q := &c.survey.Queues[i]
		if len(c.fedBy(q)) > 0 && (q.Err != nil || q.Info.Consumers > 0 || q.Info.Ready != 0 || q.Info.Unsettled != 0) {
			c.checkOther(q)
		}
	}
}

// checkDeadLetters counts those of the checked queues, or all if the dead-letter queue itself is checked.
func (c *check) checkDeadLetters(ctx context.Context) {
	checked, all := map[string]bool{}, false
	for _, p := range c.places {
		checked[p.Queue], all = true, all || p.Role == bridge.RoleDead
	}
	watch, parked := ops.NewWatchdog(ctx), map[string]int{}
	defer watch.Stop()
	err := c.Bridge.DeadLettersOn(watch.Context, c.system, func(letter bridge.DeadLetter) bridge.DeadAction {
		watch.Reset()
		if all || checked[letter.Queue] {
			parked[letter.Queue]++
		}
		return bridge.DeadKeep
	})
	switch {
	case err != nil && len(c.sources) == 0: // only a home, which may be gone for good
		c.note("the dead letters on %s cannot be read: %v", c.system, watch.Explain(err))
	case err != nil:
		c.need("", "the dead letters on %s cannot be read: mend that, and run this again (%v)", c.system, watch.Explain(err))
	}
	for _, queue := range slices.Sorted(maps.Keys(parked)) {
		c.need(queue, "it has %s on %s: see 'qbridge dead list', and replay or drop them", text.Count(parked[queue], "dead letter"), c.system)
	}
	if err == nil && len(parked) == 0 {
		c.checkDeadQueueEmpty(ctx)
	}
}

// checkDeadQueueEmpty finds what is there besides this bridge's dead letters.
func (c *check) checkDeadQueueEmpty(ctx context.Context) {
	for _, p := range c.places {
		if p.Role != bridge.RoleDead || p.Address.Traits().AppendOnly {
			continue
		}
		if dead := c.inspect(ctx, c.system, p.Address); dead.err == nil && heldBy(&dead.QueueInfo) > 0 {
			c.need(p.Address.String(), "it holds %s on %s that this bridge did not park: deal with them there, or purge it",
				text.Count(heldBy(&dead.QueueInfo), "message"), c.system)
		}
	}
}
