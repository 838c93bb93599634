//go:build cuda

package device

import (
	"github.com/stoic-llm/stoic/kernels"
	"github.com/stoic-llm/stoic/kernels/cuda"
	"github.com/stoic-llm/stoic/kernels/shard"
)

const hasCUDA = true

var errNoGPU = cuda.ErrNoGPU

func newCUDA(memoryShare float64, shards int) (kernels.Device, error) {
	opts := cuda.Options{MemoryShare: memoryShare}
	if shards == 1 {
		return cuda.New(opts)
	}
	team, err := cuda.NewTeam(opts, shards)
	if err != nil {
		return nil, err
	}
	return shard.Group(team), nil
}
