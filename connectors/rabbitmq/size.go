package rabbitmq

import (
	"context"

	"github.com/qbridge/qbridge/connectors"
)

// SizeLimit gives the release's default, since neither AMQP 0-9-1 nor the management API tells the setting.
func (s *system) SizeLimit(ctx context.Context, _ connectors.Address) (connectors.SizeLimit, error) {
	const setting = "max_message_size, if it is at its default"
	switch release, err := s.release(ctx); {
	case release == 0:
		return connectors.SizeLimit{}, err
	case release < 4:
		return connectors.SizeLimit{Bytes: 128 << 20, Setting: setting}, nil
	default:
		return connectors.SizeLimit{Bytes: 16 << 20, Setting: setting}, nil
	}
}
