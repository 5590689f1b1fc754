package config

import (
	"math"
	"testing"
)

func TestALimitOnMemoryLowersTheDefaultInFlight(t *testing.T) {
	for limit, want := range map[int64]int64{math.MaxInt64: 64 << 20, 288 << 20: 64 << 20, 128 << 20: 24 << 20, 16 << 20: 1 << 20} {
		if got := defaultMaxInFlight(limit); got != want {
			t.Errorf("under a limit of %d it is %d, want %d", limit, got, want)
		}
	}
}
