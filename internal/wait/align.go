package wait

import "time"

// Aligned shortens a wait of several seconds so that it ends on a whole second. The timers of
// thousands of idle pipes then fire together, and waking the process costs more than their work.
func Aligned(d time.Duration) time.Duration {
	if d < 2*time.Second {
		return d
	}
	return d - time.Duration(time.Now().Add(d).Nanosecond())
}
