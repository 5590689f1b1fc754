package nats

import (
	"context"
	"errors"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

var errPayloadRaised = errors.New("connecting to NATS again, since its max_payload has been raised")

func (s *system) SizeLimit(ctx context.Context, at connectors.Address) (connectors.SizeLimit, error) {
	l, err := s.link(ctx, readConn)
	if err != nil {
		return connectors.SizeLimit{}, err
	}
	limit := connectors.SizeLimit{Bytes: l.conn.MaxPayload(), Setting: "the server's max_payload"}
	if s.settings.Embedded != nil {
		limit.Setting = "the embedded server's limit"
	}
	if addressOf(at).isPlain() {
		return limit, nil
	}
	streams, err := l.streamsOf(ctx, addressOf(at))
	if err != nil && !errors.Is(err, connectors.ErrNoQueue) {
		return connectors.SizeLimit{}, err
	}
	for _, stream := range streams {
		lower := func(bytes int64, setting string) {
			if bytes > 0 && bytes < limit.Bytes {
				limit = connectors.SizeLimit{Bytes: bytes, Setting: setting + " of stream " + stream.Config.Name}
			}
		}
		lower(int64(stream.Config.MaxMsgSize), "max_msg_size")
		lower(stream.Config.MaxBytes, "max_bytes")
	}
	return limit, nil
}

// followMaxPayload closes the sink's link if a new one would take a message that this one does
// not. A server that reloads its configuration does not tell the clients that it has.
func (k *sink) followMaxPayload(size int) {
	const interval = 2 * time.Second
	if int64(size) <= k.link.conn.MaxPayload() || k.system.settings.Embedded != nil || time.Since(k.payloadAsked) < interval {
		return
	}
	k.payloadAsked = time.Now()
	go func() {
		fresh, err := k.system.connect(writeConn)
		if err != nil {
			return // the next attempt asks again
		}
		defer fresh.close(errClosed)
		if fresh.conn.MaxPayload() >= int64(size) {
			k.link.close(errPayloadRaised)
		}
	}()
}
