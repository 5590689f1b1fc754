package nats

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

func (s *system) Inspect(ctx context.Context, at connectors.Address) (connectors.QueueInfo, error) {
	a := addressOf(at)
	l, err := s.link(ctx, readConn)
	if err == nil && a.use == connectors.UseHome {
		err = l.checkPublish(ctx, a.filter())
	}
	if err != nil {
		return connectors.QueueInfo{}, err
	}
	if a.Core || a.mayBePlain() {
		return s.inspectPlain(ctx, l, a)
	}
	stream, err := l.streamOf(ctx, a)
	if err != nil {
		return connectors.QueueInfo{}, err
	}
	return s.inspectStream(ctx, l, stream, a)
}

func (s *system) inspectPlain(ctx context.Context, l *link, a *address) (connectors.QueueInfo, error) {
	info := connectors.QueueInfo{Ready: int64(s.waitingAt(a)), Consumers: connectors.Unknown}
	if a.Core {
		streams, err := l.streamsOf(ctx, a)
		for _, stream := range streams {
			if !stream.Config.NoAck {
				info.Warnings = append(info.Warnings, fmt.Sprintf(
					"stream %s takes in the core subject %s, so a caller gets the stream's acknowledgment as its answer",
					stream.Config.Name, a.Subject))
			}
		}
		return info, err
	}
	stream, _, err := l.topicStream(ctx, a)
	switch {
	case stream != nil && a.role == roleSubscription:
		return s.inspectStream(ctx, l, stream, a)
	case stream == nil && a.role != roleCaller:
		info.Warnings = []string{fmt.Sprintf(
			"no one stream keeps the history of %s, so the topic is best effort: events published while the bridge is down do not cross. "+
				"If no stream takes in any of it, 'qbridge provision' creates one", a.Subject)}
	}
	return info, err
}

func (s *system) inspectStream(ctx context.Context, l *link, stream *jetstream.StreamInfo, a *address) (info connectors.QueueInfo, err error) {
	config := &stream.Config
	workQueue := config.Retention == jetstream.WorkQueuePolicy
	if a.use == connectors.UseStandIn && !workQueue {
		if _, _, err := s.findConsumer(ctx, l, stream, a, false); err != nil {
			return info, err
		}
	}
	consumers, err := l.consumersOf(ctx, stream, a)
	if err != nil {
		return info, err
	}
	info.Warnings = warningsOf(config, consumers, a)
	info.History = config.Retention == jetstream.LimitsPolicy && a.Consumer == "" && a.Start == "" && len(info.Warnings) == 0
	if a.role == roleDead {
		info.NotConsumed = "it collects dead letters"
	}
	var position *jetstream.ConsumerInfo
	for _, c := range consumers {
		reads := workQueue || c.Name == s.positionName(a)
		if reads && !s.wereGivenBack(ctx, l, c) {
			info.Unsettled += int64(c.NumAckPending)
		}
		if reads && !workQueue {
			position = c
		}
		if reads || a.Consumer == "" && a.role != roleSubscription {
			if err := s.countApplication(ctx, l, c, a, &info); err != nil {
				return info, err
			}
		}
	}
	switch {
	case position != nil:
		info.Ready = unsettledBy(position) - info.Unsettled
	case !workQueue && a.Start == startNew:
	default:
		count, err := l.count(ctx, stream, a)
		if err != nil {
			return info, err
		}
		info.Ready = max(count-info.Unsettled, 0)
	}
	info.Shared, info.Limits = a.Shared, queueLimits(config, consumers, a)
	if info.Ready+info.Unsettled > 0 {
		info.Bytes = int64(stream.State.Bytes/max(stream.State.Msgs, 1)) * (info.Ready + info.Unsettled)
		info.Oldest = l.storedAt(ctx, stream, a, firstUnsettled(stream, position))
	}
	return info, nil
}

// wereGivenBack reports whether a consumer's pending messages are the next reader's. A server before
// 2.14 cannot reset a consumer, and goes on counting as pending what the last reader gave back.
func (s *system) wereGivenBack(ctx context.Context, l *link, c *jetstream.ConsumerInfo) bool {
	const levelWithReset = 4
	level, _ := strconv.Atoi(c.Config.Metadata["_nats.level"]) // absent before 2.11
	if c.NumAckPending == 0 || level >= levelWithReset || hasActiveReader(c) {
		return false
	}
	who, err := s.readerOf(ctx, l, c.Stream, c.Name)
	return err == nil && who == noReader
}

// storedAt returns when an address's next message from a sequence number on was
// stored, or zero if that cannot be learnt.
func (l *link) storedAt(ctx context.Context, stream *jetstream.StreamInfo, a *address, from uint64) time.Time {
	if holdsOnly(&stream.Config, a) && from == stream.State.FirstSeq {
		return stream.State.FirstTime
	}
	if m, _ := l.get(ctx, stream.Config.Name, from, filterIn(&stream.Config, a)); m != nil {
		return m.Time
	}
	return time.Time{}
}

// countApplication counts a consumer if anyone but a bridge reads through it.
func (s *system) countApplication(ctx context.Context, l *link, c *jetstream.ConsumerInfo, a *address, info *connectors.QueueInfo) error {
	who, err := s.readerOf(ctx, l, c.Stream, c.Name)
	if who == commandReader || who == noReader && hasActiveReader(c) && c.Name != s.ownConsumer(a, false) {
		info.Consumers++
		info.ConsumerNames = append(info.ConsumerNames, c.Name)
	}
	return err
}

// count returns how many of a stream's messages belong to an address. The library would first
// ask for the stream's handle, which doubles the requests.
func (l *link) count(ctx context.Context, stream *jetstream.StreamInfo, a *address) (total int64, err error) {
	if stream.State.Msgs == 0 || holdsOnly(&stream.Config, a) {
		return int64(stream.State.Msgs), nil
	}
	request := struct {
		Offset int    `json:"offset"`
		Filter string `json:"subjects_filter"`
	}{Filter: a.filter()}
	for {
		var response struct {
			Total int
			State jetstream.StreamState
		}
		err := l.call(ctx, "STREAM.INFO."+stream.Config.Name, request, &response)
		for _, n := range response.State.Subjects {
			total += int64(n)
		}
		request.Offset += len(response.State.Subjects)
		if err != nil || len(response.State.Subjects) == 0 || request.Offset >= response.Total {
			return total, err
		}
	}
}

// warningsOf names the settings that lose messages without telling the sender.
func warningsOf(config *jetstream.StreamConfig, consumers []*jetstream.ConsumerInfo, a *address) (warnings []string) {
	warn := func(format string, args ...any) {
		warnings = append(warnings, "stream "+config.Name+" "+fmt.Sprintf(format, args...))
	}
	if config.Discard == jetstream.DiscardOld && (config.MaxMsgs > 0 || config.MaxBytes > 0) {
		warn("discards old messages when it is full, read or not: set discard to new")
	}
	if replacesBySubject(config) {
		warn("discards all but the last %d messages of a subject, read or not", config.MaxMsgsPerSubject)
	}
	if config.MaxAge > 0 && a.role != roleReplies { // nobody waits for a reply that old
		warn("deletes messages after %s, read or not (max_age)", config.MaxAge)
	}
	if config.Retention == jetstream.InterestPolicy && len(consumers) == 0 {
		warn("has interest retention and no consumer for %s, so it confirms messages and keeps none", a.filter())
	}
	if isBound(config) && len(consumers) > 0 && !slices.ContainsFunc(consumers, func(c *jetstream.ConsumerInfo) bool { return !leavesEvents(&c.Config, a) }) {
		warn("%s", describeNarrow(consumers[0]))
	}
	if config.PersistMode == jetstream.AsyncPersistMode {
		warn("confirms messages before it writes them (persist_mode async)")
	}
	if c := limitedConsumer(config, consumers, a); c != nil && (a.use != connectors.UseStandIn || a.Shared) { // see liftLimits
		warn("has consumer %s, which skips a message after %d deliveries (max_deliver)", c.Name, c.Config.MaxDeliver)
	}
	return warnings
}

// limitedConsumer returns a consumer with max_deliver that the address is read through, or nil.
func limitedConsumer(config *jetstream.StreamConfig, consumers []*jetstream.ConsumerInfo, a *address) *jetstream.ConsumerInfo {
	for _, c := range consumers {
		if c.Config.MaxDeliver > 0 && (c.Name == a.Consumer || config.Retention == jetstream.WorkQueuePolicy) {
			return c
		}
	}
	return nil
}

func queueLimits(config *jetstream.StreamConfig, consumers []*jetstream.ConsumerInfo, a *address) *connectors.Limits {
	limits := &connectors.Limits{
		MaxMessages: max(config.MaxMsgs, 0), MaxBytes: max(config.MaxBytes, 0), MaxAge: config.MaxAge,
		RefusesWhenFull: config.Discard == jetstream.DiscardNew,
		KeepsHistory:    config.Retention == jetstream.LimitsPolicy,
		KeepsNothing:    config.Retention == jetstream.InterestPolicy && len(consumers) == 0,
	}
	if n := config.MaxMsgsPerSubject; replacesBySubject(config) && (limits.MaxMessages == 0 || n < limits.MaxMessages) {
		if limits.RefusesWhenFull {
			limits.MaxBytes = 0 // only this limit discards
		}
		limits.MaxMessages, limits.RefusesWhenFull = n, false
	}
	if c := limitedConsumer(config, consumers, a); c != nil {
		limits.MaxDeliveries = int64(c.Config.MaxDeliver)
	}
	return limits
}
