package nats

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

const (
	metadataPrefix = "qbridge."
	metadataQueue  = metadataPrefix + "queue"

	changeTheStream = "change the stream, since the address's setting applies only to a new one"
)

// streamUpdate holds the settings that the bridge may change. An empty one stays as it is.
type streamUpdate struct {
	Subjects    []string          `json:"subjects,omitempty"`
	MaxBytes    int64             `json:"max_bytes,omitempty"`
	MaxMsgs     int64             `json:"max_msgs,omitempty"`
	MaxAge      *time.Duration    `json:"max_age,omitempty"`
	Duplicates  time.Duration     `json:"duplicate_window,omitempty"`
	AllowDirect bool              `json:"allow_direct,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`

	Sources []*jetstream.StreamSource `json:"sources,omitzero"` // an empty list that is not nil removes them
}

// update is not the library's UpdateStream, which would drop the settings that it does not know.
func (l *link) update(ctx context.Context, stream string, change streamUpdate) (*jetstream.StreamInfo, error) {
	var present struct{ Config map[string]json.RawMessage }
	if err := l.call(ctx, "STREAM.INFO."+stream, nil, &present); err != nil {
		return nil, err
	}
	changes, err := json.Marshal(change)
	if err == nil {
		err = json.Unmarshal(changes, &present.Config)
	}
	info := new(jetstream.StreamInfo)
	if err == nil {
		err = l.call(ctx, "STREAM.UPDATE."+stream, present.Config, info)
	}
	return info, err
}

// bringUpToDate changes a stream that the bridge created for this same address, in ways that
// cost no message, and leaves every other stream alone. It describes a change of a limit.
func (l *link) bringUpToDate(ctx context.Context, stream *jetstream.StreamInfo, a *address, options connectors.ProvisionOptions) (string, error) {
	config := &stream.Config
	queue := options.Metadata[metadataQueue]
	if config.Metadata[metadataOwn] == "" && (queue == "" || config.Metadata[metadataQueue] != queue) {
		return "", nil
	}
	change := streamUpdate{AllowDirect: !config.AllowDirect && l.throughLeaf()}
	metadata := maps.Clone(config.Metadata)
	maps.DeleteFunc(metadata, func(key, _ string) bool { return strings.HasPrefix(key, metadataPrefix) && key != metadataOwn })
	maps.Copy(metadata, options.Metadata)
	if !maps.Equal(metadata, config.Metadata) {
		change.Metadata = metadata
	}
	var limits []string
	if config.MaxBytes > 0 && int64(a.MaxBytes) > config.MaxBytes { // a lower limit would delete messages
		change.MaxBytes = int64(a.MaxBytes)
		limits = append(limits, fmt.Sprint("max_bytes ", change.MaxBytes))
	}
	maxAge, maxMessages := limitsDue(stream, a)
	if maxMessages != config.MaxMsgs {
		change.MaxMsgs, limits = maxMessages, append(limits, fmt.Sprint("max_msgs ", maxMessages))
	}
	if maxAge != config.MaxAge { // the server refuses a duplicate window that is longer
		change.MaxAge, change.Duplicates, limits = &maxAge, min(config.Duplicates, maxAge), append(limits, fmt.Sprint("max_age ", maxAge))
	}
	description := ""
	if limits != nil {
		description = strings.Join(limits, ", ") + " on stream " + config.Name
	}
	if options.DryRun || !change.AllowDirect && change.Metadata == nil && limits == nil {
		return description, nil
	}
	updated, err := l.update(ctx, config.Name, change)
	if err != nil {
		return "", err
	}
	*stream = *updated
	return description, nil
}

// differenceFrom names a setting of the address that its stream does not have, or returns "".
func differenceFrom(config *jetstream.StreamConfig, a *address) string {
	switch wanted := int64(a.MaxBytes); {
	case wanted > 0 && config.MaxBytes <= 0:
		return fmt.Sprintf("stream %s has no max_bytes, and the address says %d: %s", config.Name, wanted, changeTheStream)
	case wanted > config.MaxBytes && wanted > 0 && config.Metadata[metadataQueue] != "":
		return fmt.Sprintf("stream %s has max_bytes %d, and the address says %d: 'qbridge provision' raises it", config.Name, config.MaxBytes, wanted)
	case wanted > 0 && config.MaxBytes != wanted:
		return fmt.Sprintf("stream %s has max_bytes %d, and the address says %d: %s", config.Name, config.MaxBytes, wanted, changeTheStream)
	case a.Replicas > 0 && config.Replicas != a.Replicas:
		return fmt.Sprintf("stream %s has replicas %d, and the address says %d: %s", config.Name, config.Replicas, a.Replicas, changeTheStream)
	default:
		return limitDifference(config, a)
	}
}

// adoptFormer adds the address's subject to the stream that holds what was sent to its former
// subject, so that both are read. It returns nil if there is no such stream.
func (l *link) adoptFormer(ctx context.Context, a *address, dryRun bool) (*jetstream.StreamInfo, error) {
	if a.former == nil || a.role == roleDead { // Scan reads both dead-letter streams
		return nil, nil
	}
	streams, err := l.streamsOf(ctx, a.former)
	if err != nil || len(streams) != 1 || !holdsOnly(&streams[0].Config, a.former) {
		return nil, err
	}
	if dryRun {
		return streams[0], nil
	}
	config := &streams[0].Config
	return l.update(ctx, config.Name, streamUpdate{Subjects: append(slices.Clone(config.Subjects), a.filter())})
}
