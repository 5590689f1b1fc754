package state

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

const (
	layoutVersion = "1"
	versionKey    = "version"
)

// site is one JetStream that holds state.
type site struct {
	bridge   string
	settings connectors.Settings
	system   connectors.System
	opened   atomic.Pointer[opened]
}

type opened struct {
	js jetstream.JetStream
	jetstream.KeyValue
}

func newSite(options *Options, settings connectors.Settings, name string) *site {
	env := connectors.Env{Bridge: options.Bridge, Instance: "state", System: name, Log: options.Log.With("system", name)}
	return &site{bridge: keyPart(options.Bridge), settings: settings, system: settings.Open(env)}
}

// name names a stream or bucket.
func (s *site) name(what string) string { return strings.ReplaceAll(s.bridge, "=", "-") + "_" + what }

func (s *site) subject(words ...string) string {
	return s.bridge + ".state." + strings.Join(words, ".")
}

// bucket returns the key-value bucket, creating it if need be, once it has seen that
// this release can read the layout.
func (s *site) bucket(ctx context.Context) (*opened, error) {
	if o := s.opened.Load(); o != nil {
		return o, nil
	}
	lender, ok := s.system.(jetStreamer)
	if !ok {
		return nil, errors.New("this kind of system cannot hold the state")
	}
	js, err := lender.JetStream(ctx)
	if err != nil {
		return nil, err
	}
	kv, err := js.KeyValue(ctx, s.name("state"))
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		err = replicated(js, func(replicas int) (err error) {
			kv, err = js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: s.name("state"), Replicas: replicas})
			return err
		})
	}
	if err != nil {
		return nil, fmt.Errorf("bucket %s: %w", s.name("state"), err)
	}
	if err := checkLayout(ctx, kv); err != nil {
		return nil, err
	}
	o := &opened{js: js, KeyValue: kv}
	s.opened.Store(o)
	return o, nil
}

func checkLayout(ctx context.Context, kv jetstream.KeyValue) error {
	entry, err := kv.Get(ctx, versionKey)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		if _, err = kv.Create(ctx, versionKey, []byte(layoutVersion)); !errors.Is(err, jetstream.ErrKeyExists) {
			return err
		}
		entry, err = kv.Get(ctx, versionKey)
	}
	if err != nil {
		return err
	}
	if version := string(entry.Value()); version != layoutVersion {
		return fmt.Errorf("its layout has version %q and this release reads version %s: run a later qbridge", version, layoutVersion)
	}
	return nil
}

// failed passes on an error. The next use opens the site anew, in case it was wiped.
func (s *site) failed(err error) error {
	if err != nil {
		s.opened.Store(nil)
	}
	return err
}

// replicated creates something on three servers where there is a cluster of them.
func replicated(js jetstream.JetStream, create func(replicas int) error) error {
	const tooFewServers = 10023
	if js.Conn().ConnectedClusterName() != "" {
		err := create(3)
		// With a server down, one replica would be a lasting weakness; with none to be had, it must do.
		if refusal, ok := errors.AsType[*jetstream.APIError](err); !ok || refusal.ErrorCode != tooFewServers && !standsAlone(refusal) {
			return err
		}
	}
	return create(1)
}

func standsAlone(refusal *jetstream.APIError) bool {
	const notClustered = 10074
	return refusal.ErrorCode == notClustered || strings.Contains(refusal.Description, "no suitable peers") && !strings.Contains(refusal.Description, "offline")
}

// stream returns the stream of that name, creating it as configured if it is missing.
func (s *site) stream(ctx context.Context, config jetstream.StreamConfig) (jetstream.JetStream, jetstream.Stream, error) {
	o, err := s.bucket(ctx)
	if err != nil {
		return nil, nil, err
	}
	stream, err := o.js.Stream(ctx, config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = replicated(o.js, func(replicas int) (err error) {
			config.Replicas = replicas
			stream, err = o.js.CreateStream(ctx, config)
			return err
		})
	}
	if err != nil {
		return nil, nil, s.failed(fmt.Errorf("stream %s: %w", config.Name, err))
	}
	return o.js, stream, nil
}

func publish(ctx context.Context, js jetstream.JetStream, subject string, data []byte) (uint64, error) {
	ack, err := js.PublishMsg(ctx, &nats.Msg{Subject: subject, Data: data})
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// keyPart writes any bytes as one word of a key or subject.
func keyPart(text string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		if c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '_' || c == '-' {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "=%02X", c)
		}
	}
	return b.String()
}
