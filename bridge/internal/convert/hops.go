package convert

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/qbridge/qbridge/message"
)

// Qbridge-Hops reads "3; since=1700000000; of=5f3a09c1": three crossings since that Unix time, by the message whose ids
// and body have that checksum. The count restarts after a minute, so only a fast loop reaches the limit, and then waits
// out the minute. It also restarts if the header was copied to another message. A first crossing omits the checksum.
const (
	maxHops   = 16
	hopPeriod = 60 // seconds
	hopsSince = "; since="
	hopsOf    = "; of="
)

// ErrLoop says that a message has crossed too often, and must wait.
var ErrLoop = errors.New("loop")

type hops struct {
	count, since int64
	looping      bool
}

// firstHop keeps the header that all first crossings in one second share.
type firstHop struct {
	second int64
	header string
}

// nextHop counts one more crossing of m, which came with the header.
func nextHop(header string, m *message.Message, now time.Time) hops {
	second := now.Unix()
	first := hops{count: 1, since: second}
	if header == "" {
		return first
	}
	header, owner, tied := strings.Cut(header, hopsOf)
	countText, sinceText, _ := strings.Cut(header, hopsSince)
	count, countErr := strconv.ParseInt(countText, 10, 32)
	since, sinceErr := strconv.ParseInt(sinceText, 10, 64)
	recent := since > second-hopPeriod && since <= second+hopPeriod
	if countErr != nil || sinceErr != nil || count <= 0 || !recent || tied && owner != hopOwner(m) {
		return first
	}
	// A clock that runs a little ahead must not make the wait any longer.
	return hops{count: count + 1, since: min(since, second), looping: count >= maxHops && since <= second}
}

func hopOwner(m *message.Message) string {
	return fmt.Sprintf("%08x", checksum(m.Body, m.ID, m.CorrelationID))
}

func (c *Converter) formatHops(h hops, m *message.Message) string {
	if h.count > 1 {
		return fmt.Sprint(h.count, hopsSince, h.since, hopsOf, hopOwner(m))
	}
	if c.firstHop.second != h.since {
		c.firstHop = firstHop{h.since, fmt.Sprint(1, hopsSince, h.since)}
	}
	return c.firstHop.header
}
