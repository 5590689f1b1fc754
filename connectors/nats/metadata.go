package nats

import (
	"context"
	"encoding/json"
	"maps"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	metadataPrefix = "qbridge."
	metadataQueue  = metadataPrefix + "queue"
)

// describe brings the metadata up to date on a stream that was created for this same
// queue, whose home may have moved since. It leaves every other stream alone.
func (l *link) describe(ctx context.Context, stream *jetstream.StreamConfig, wanted map[string]string) error {
	if queue := wanted[metadataQueue]; queue == "" || stream.Metadata[metadataQueue] != queue {
		return nil
	}
	metadata := maps.Clone(stream.Metadata)
	maps.DeleteFunc(metadata, func(key, _ string) bool { return strings.HasPrefix(key, metadataPrefix) })
	maps.Copy(metadata, wanted)
	if maps.Equal(metadata, stream.Metadata) {
		return nil
	}
	// An update replaces the whole configuration, with settings that the library may not know.
	var info struct {
		Config map[string]json.RawMessage `json:"config"`
	}
	if err := l.call(ctx, "STREAM.INFO."+stream.Name, nil, &info); err != nil || info.Config == nil {
		return err
	}
	info.Config["metadata"], _ = json.Marshal(metadata) // text always encodes
	return l.call(ctx, "STREAM.UPDATE."+stream.Name, info.Config, nil)
}
