package wait

import (
	"slices"
	"time"
)

// Latest returns the last of one or more times.
func Latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
