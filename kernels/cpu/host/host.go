// Package host asks the operating system for cores and memory. It is one of the
// engine's parts, not an API.
package host

import (
	"math"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/pbnjay/memory"
)

// Memory is the machine's memory in bytes, or the cgroup's limit if lower.
func Memory() int64 {
	total := uint64(math.MaxInt64)
	if physical := memory.TotalMemory(); physical > 0 {
		total = physical
	}
	if limit, err := memlimit.FromCgroup(); err == nil && limit > 0 {
		total = min(total, limit)
	}
	return int64(total)
}

// Mapping is zeroed memory outside Go's heap, where it does not count towards
// the collector's pacing. It takes up room only once it is touched.
type Mapping struct {
	Bytes []byte
	// Unmap frees the memory.
	Unmap func() error
}

// Place is the processors of some NUMA nodes. The system puts memory on the node of the thread that first
// touches it, so threads that keep to a place keep their memory there too. An empty place is anywhere.
type Place []int
