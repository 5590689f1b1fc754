package cgroup

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestMemoryLimit(t *testing.T) {
	for name, c := range map[string]struct {
		groups string
		files  map[string]string
		want   int64
	}{
		"not Linux":   {"", nil, math.MaxInt64},
		"no limit":    {"0::/\n", map[string]string{"memory.max": "max\n"}, math.MaxInt64},
		"a container": {"0::/\n", map[string]string{"memory.max": "1000\n"}, 1000},
		"a unit in a slice with less": {
			"0::/a.slice/b.service\n", map[string]string{"a.slice/b.service/memory.max": "3000\n", "a.slice/memory.max": "2000\n"}, 2000,
		},
		"version 1, with the host's path": {
			"5:cpu:/x\n4:blkio,memory:/docker/1f\n0::/\n", map[string]string{"memory/memory.limit_in_bytes": "4000\n", "x/memory.max": "1\n"}, 4000,
		},
		"nonsense": {"0\n0::../..\n", map[string]string{"memory.max": "-1"}, math.MaxInt64},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.groups)}}
		for file, text := range c.files {
			root["sys/fs/cgroup/"+file] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := memoryLimit(root); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
