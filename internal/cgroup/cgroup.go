// Package cgroup finds the limit that a container or a systemd unit puts on the process's memory.
package cgroup

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// MemoryLimit is in bytes, and math.MaxInt64 where there is none.
func MemoryLimit() int64 { return memoryLimit(os.DirFS("/")) }

// memoryLimit takes the least of the process's group and those above it. A container
// may see its own group at the root, whatever path the process is told.
func memoryLimit(root fs.FS) int64 {
	limit := int64(math.MaxInt64)
	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // only Linux has it
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		mount, file := "sys/fs/cgroup", "memory.max"
		switch {
		case len(fields) < 3:
			continue
		case slices.Contains(strings.Split(fields[1], ","), "memory"): // version 1
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		case fields[1] != "":
			continue
		}
		for group, last := path.Clean("/"+fields[2]), false; !last; group, last = path.Dir(group), group == "/" {
			text, _ := fs.ReadFile(root, path.Join(mount, group, file))
			if bytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && bytes > 0 {
				limit = min(limit, bytes)
			}
		}
	}
	return limit
}
