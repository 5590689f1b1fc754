package daemon

import "testing"

func TestHeapGoal(t *testing.T) {
	const MiB, roots = 1 << 20, 1 << 20
	for live, want := range map[int64]struct{ least, most int64 }{
		4 * MiB:   {23 * MiB, 24 * MiB},
		12 * MiB:  {23 * MiB, 24 * MiB},
		20 * MiB:  {31 * MiB, 32 * MiB},
		80 * MiB:  {120 * MiB, 121 * MiB},
		300 * MiB: {345 * MiB, 348 * MiB},
		900 * MiB: {990 * MiB, 991 * MiB},
	} {
		if goal := live + (live+roots)*int64(gcPercent(live, roots, live))/100; goal < want.least || goal > want.most {
			t.Errorf("with %d MiB alive, the heap may reach %d MiB", live/MiB, goal/MiB)
		}
	}
}

func TestAHeapOfBodiesGrowsByAFifth(t *testing.T) {
	if got := gcPercent(100<<20, 1<<20, 5<<20); got != 20 {
		t.Errorf("it grows by %d percent", got)
	}
}
