package bridge

import (
	"strconv"
	"strings"
	"time"
)

const (
	maxHops   = 16
	hopPeriod = 60 // seconds
	hopsSince = "; since="
)

// hopCounter writes Qbridge-Hops, as "3; since=1700000000": three crossings since
// that Unix time. The count starts again after a minute, so only a fast circle
// reaches the limit, and waiting out the minute throttles it.
type hopCounter struct {
	second int64
	first  string // the header of a first crossing in that second
}

// after returns the header for one more crossing, or false if that is one too many.
func (h *hopCounter) after(header string, now time.Time) (string, bool) {
	second := now.Unix()
	if count, since, ok := parseHops(header); ok && since > second-hopPeriod && since <= second+hopPeriod {
		// A clock that runs a little ahead must not make the wait any longer.
		return formatHops(count+1, min(since, second)), count < maxHops || since > second
	}
	if h.second != second {
		h.second, h.first = second, formatHops(1, second)
	}
	return h.first, true
}

func parseHops(header string) (count, since int64, ok bool) {
	countText, sinceText, ok := strings.Cut(header, hopsSince)
	if !ok {
		return 0, 0, false
	}
	count, countErr := strconv.ParseInt(countText, 10, 32)
	since, sinceErr := strconv.ParseInt(sinceText, 10, 64)
	return count, since, countErr == nil && sinceErr == nil && count > 0
}

func formatHops(count, since int64) string {
	return strconv.FormatInt(count, 10) + hopsSince + strconv.FormatInt(since, 10)
}
