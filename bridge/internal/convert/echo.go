package convert

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/qbridge/qbridge/message"
)

// headerAudience lists the systems that have an event, as "CHECKSUM a,b". The bridge's own
// subscription receives what the bridge published, and this keeps it from echoing that back.
const headerAudience = "Qbridge-Audience"

// publication returns the checksum of one event on one system.
func (c *Converter) publication(system, key string, m *message.Message, sentAt time.Time) string {
	texts := []string{c.Bridge, system, key}
	if m.ID != "" || m.CorrelationID != "" {
		texts = append(texts, m.ID, m.CorrelationID)
	}
	if !sentAt.IsZero() {
		texts = append(texts, strconv.FormatInt(sentAt.UnixMicro(), 10))
	}
	return fmt.Sprintf("%08x ", checksum(m.Body, texts...))
}

// audience returns the systems that are known to have an incoming event.
func (c *Converter) audience(t *Transfer) []string {
	m := t.In.Message
	header := m.Headers.Text(headerAudience)
	if header == "" {
		return nil
	}
	// A broker may stamp an event that was published with no time.
	for _, sentAt := range []time.Time{m.SentAt, {}} {
		if systems, ok := strings.CutPrefix(header, c.publication(c.Source.System, t.In.Route, m, sentAt)); ok {
			return strings.Split(systems, ",")
		}
	}
	return nil
}

func (c *Converter) markAudience(t *Transfer) {
	to, m := t.Target, &t.Message
	key := m.Route
	if !to.Traits.RoutesPerMessage && len(to.Traits.Patterns) > 0 {
		key = to.Traits.Patterns[0]
	}
	systems := append(c.audience(t), to.Audience...)
	slices.Sort(systems)
	m.Headers.Set(headerAudience, message.String(c.publication(to.System, key, m, m.SentAt)+strings.Join(slices.Compact(systems), ",")))
}
