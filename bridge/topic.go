package bridge

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/message"
)

// headerAudience lists the systems that have an event, as "CHECKSUM a,b". The bridge
// sees again what it published itself, and this keeps it from echoing that back.
// The checksum ties the list to one publication, because frameworks copy headers
// onto new events.
const headerAudience = "Qbridge-Audience"

func (c *converter) publication(system, key string, body []byte) string {
	sum := crc32.Checksum(appendTexts(nil, c.bridge.world.Load().config.Name, system, key), castagnoli)
	return fmt.Sprintf("%08x ", crc32.Update(sum, castagnoli, body))
}

// audience returns the systems that are known to have an incoming event.
func (c *converter) audience(e *errand) []string {
	header := e.in.Message.Headers.Text(headerAudience)
	if header == "" {
		return nil
	}
	if systems, ok := strings.CutPrefix(header, c.publication(c.from.name, e.in.Route, e.in.Message.Body)); ok {
		return strings.Split(systems, ",")
	}
	return nil
}

func (c *converter) isEcho(e *errand) bool {
	return slices.Contains(c.audience(e), e.target.system.name)
}

func (c *converter) markAudience(e *errand) {
	t, m := e.target, &e.message
	key := m.Route
	if !t.traits.RoutesPerMessage && len(t.traits.Patterns) > 0 {
		key = t.traits.Patterns[0]
	}
	systems := append(c.audience(e), t.audience...)
	slices.Sort(systems)
	m.Headers.Set(headerAudience, message.String(c.publication(t.system.name, key, m.Body)+strings.Join(slices.Compact(systems), ",")))
}
